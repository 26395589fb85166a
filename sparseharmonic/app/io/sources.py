"""Selection of the reader for a source, and opening of text files."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from sparseharmonic.app.io.delimited import DelimitedTable
from sparseharmonic.app.io.header import HeaderHint
from sparseharmonic.app.io.json_table import JsonTable
from sparseharmonic.app.io.options import DEFAULT_OPTIONS, ReadOptions
from sparseharmonic.app.io.table import Table
from sparseharmonic.app.io.workbook import WorksheetTable
from sparseharmonic.preprocessing.frames import is_frame, to_pandas

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson")

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_BINARY_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".npy", ".npz", ".feather", ".arrow", ".pkl")
_SAVE_AS = "save it as CSV, Parquet, JSON Lines or .xlsx"


def get_suffix(source: object) -> str | None:
    """Return a path's suffix in lower case, or None if ``source`` is not a path."""
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else None


def is_parquet(path: str | os.PathLike[str]) -> bool:
    """Test the suffix and the magic number, because Hive and Trino write files without a suffix."""
    if get_suffix(path) in PARQUET or not os.path.isfile(path):
        return get_suffix(path) in PARQUET
    with open(path, "rb") as stream:
        return stream.read(5) == b"PAR1\x15"


def is_matrix(source: object) -> bool:
    return get_suffix(source) in (None, ".npy", ".npz") and not is_frame(source)


@contextmanager
def open_text(path: str | os.PathLike[str], encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file, which may be gzipped. It is UTF-8 by default, and whenever it has that byte order mark."""
    try:
        with (gzip.open if get_suffix(path) == ".gz" else open)(path, "rb") as raw:
            start = raw.peek(16)[:16]
            encoding_name = "utf-8-sig" if start.startswith(codecs.BOM_UTF8) else encoding or "utf-8"
            if encoding is None and b"\0" in start:  # Binary data and UTF-16 can be valid UTF-8.
                raise UnicodeDecodeError("utf-8", start, 0, 1, "")
            try:
                stream = io.TextIOWrapper(raw, encoding_name, newline="")
            except LookupError:
                raise ValueError(
                    f"there is no encoding {encoding!r}; Excel writes cp1252 or utf-16"
                ) from None
            with stream:
                yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or is not compressed with gzip ({error})") from None
    except UnicodeDecodeError as error:
        context = error.object[max(error.start - 12, 0) : error.end + 12]
        raise ValueError(
            f"{path} is not text, or is in an encoding other than {encoding or 'UTF-8'} (near {repr(context)[1:]}); "
            'save it as "CSV UTF-8", or name its encoding with --encoding: Excel\'s "CSV" is cp1252 in Western '
            'Europe and America, and its "Unicode Text" is utf-16'
        ) from None


@contextmanager
def open_table(
    source: Any,
    expected: Sequence[Collection[str]],
    options: ReadOptions = DEFAULT_OPTIONS,
    *,
    is_edge_list: bool = False,
) -> Iterator[Table]:
    """Open a CSV, TSV, JSON, Parquet or Excel file, or a data frame.

    The header is expected to have one name from each group in ``expected``, which helps to find it below a title.
    """
    suffix, hint = get_suffix(source), HeaderHint(expected, is_edge_list)
    name = "the data frame" if suffix is None else str(source)
    if suffix is None:
        if not is_frame(source):
            raise ValueError(f"expected the path of a table or a data frame, got {type(source).__name__}")
        from sparseharmonic.app.io.typed import FrameTable  # pyarrow is slow to import.

        yield FrameTable(name, to_pandas(source), options)
    elif Path(source).is_dir() and (suffix in PARQUET or any(Path(source).glob("*.parquet"))):
        raise IsADirectoryError(
            f"{name} is a directory of Parquet files, and a table must be one file; to join them, run "
            f"pandas.read_parquet({name!r}).to_parquet('joined.parquet')"
        )
    elif is_parquet(source):
        from sparseharmonic.app.io.typed import ParquetTable

        with open(source, "rb") as binary:
            yield ParquetTable(name, binary, options)
    elif suffix in _WORKBOOK_SUFFIXES:
        yield WorksheetTable(source, hint, options)
    elif suffix in _BINARY_SUFFIXES:
        raise ValueError(f"{name}: a {suffix} file is not read as a table; {_SAVE_AS}")
    else:
        is_json = get_suffix(name.lower().removesuffix(".gz")) in (*JSON_LINES, ".json")
        with open_text(source, options.encoding) as stream:
            yield JsonTable(name, stream, options) if is_json else DelimitedTable(name, stream, hint, options)
