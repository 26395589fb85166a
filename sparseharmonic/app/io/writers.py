"""Writers for CSV, JSON Lines, Parquet and Excel, which escape user text against formula injection."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, TextIO

from sparseharmonic._utils.atomic_write import write_file_atomically
from sparseharmonic.app.io import limits
from sparseharmonic.app.io.label_codecs import NumberCodec, TagsCodec
from sparseharmonic.app.io.sources import JSON_LINES, PARQUET, get_suffix
from sparseharmonic.app.io.text import escape_controls, escape_formula, quote_text
from sparseharmonic.app.io.workbook import import_openpyxl

CSV = ("", ".csv", ".txt")
SUFFIXES = (*CSV, *PARQUET, *JSON_LINES, ".xlsx")

_OTHER_DELIMITER = re.compile("[;\t]")
_XML_ESCAPE_PREFIX = re.compile("_(?=x[0-9A-Fa-f]{4}_)")  # Excel reads _x0041_ as A.
_INVALID_XML_CHARACTER = re.compile("[\ud800-\udfff\ufffe\uffff]")
MAX_EXCEL_CELL_LENGTH = 32_767
BATCH_SIZE = 65_536
# Floats in other columns are probabilities, written with four decimals.
_FULL_PRECISION_COLUMNS = ("label", "low", "high")

Rows = Iterable[Sequence[Any]]


def write_chunks(chunks: Iterable[Any], destination: Path | TextIO) -> int:
    """Write data frames that have the same columns as one table, holding one at a time. Return the rows written.

    A path's suffix chooses the format, and the file is written atomically. A stream gets CSV.
    """
    suffix = get_suffix(destination)
    if suffix is not None and suffix not in SUFFIXES:
        raise ValueError(f"{destination}: the name must end in one of {', '.join(filter(None, SUFFIXES))}")
    remaining = iter(chunks)
    first = next(remaining, None)  # Read first, so that an input error does not name the output file.
    if first is None:
        raise ValueError("there is no table to write")
    header, row_count = list(first.columns), 0

    def iter_frames() -> Iterator[Any]:
        nonlocal row_count
        for frame in chain([first], remaining):
            if list(frame.columns) != header:
                raise ValueError(f"a chunk has the columns {list(frame.columns)}, and the first had {header}")
            row_count += len(frame)
            if suffix == ".xlsx":
                limits.check_sheet(row_count)
            yield frame

    rows = chain.from_iterable(map(_iter_rows, iter_frames()))
    if not isinstance(destination, Path):
        write_csv(destination, header, rows)
    elif suffix in PARQUET:
        with open_output_file(destination) as stream:
            _write_parquet(stream, iter_frames())
    elif suffix == ".xlsx":
        with open_output_file(destination) as stream:
            write_workbook(stream, header, rows)
    else:
        with open_text_output(destination) as text:
            (_write_json_lines if suffix in JSON_LINES else write_csv)(text, header, rows)
    return row_count


def open_output_file(path: Path) -> AbstractContextManager[IO[Any]]:
    """Open a file that the user has named. A symbolic link is followed, unlike one among a project's caches."""
    return write_file_atomically(Path(os.path.realpath(path)) if path.is_symlink() else path)


@contextmanager
def open_text_output(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    with open_output_file(path) as stream:
        text = io.TextIOWrapper(stream, encoding, newline="")
        yield text
        text.detach()


def _iter_rows(frame: Any) -> Iterator[Sequence[Any]]:
    """Yield rows of Python values, with None for whatever is missing."""
    for start in range(0, len(frame), BATCH_SIZE):
        columns = (column for _, column in frame.iloc[start : start + BATCH_SIZE].items())
        yield from zip(
            *(each.astype(object).where(each.notna(), None).tolist() for each in columns), strict=True
        )


def write_csv(stream: TextIO, header: Sequence[str], rows: Rows) -> None:
    plain = csv.writer(stream, lineterminator="\n")
    # A spreadsheet may split at semicolons and tabs too, and find a formula in the middle of a cell.
    quoted = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in chain([header], rows):
        cells = [_format_csv_cell(column, value) for column, value in zip(header, row, strict=True)]
        (quoted if _OTHER_DELIMITER.search("".join(cells)) else plain).writerow(cells)


def _format_csv_cell(column: str, value: Any) -> str:
    if isinstance(value, float):
        text = NumberCodec().encode(value) if column in _FULL_PRECISION_COLUMNS else f"{value:.4f}"
        return "" if math.isnan(value) else text
    return "" if value is None else escape_formula(escape_controls(str(_join_tags(value))))


def _join_tags(value: Any) -> Any:
    """Return a list of tags as the text of one cell."""
    return TagsCodec().encode(value) if isinstance(value, list) else value


def _write_json_lines(stream: TextIO, header: Sequence[str], rows: Rows) -> None:
    for row in rows:
        stream.write(
            json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False, allow_nan=False) + "\n"
        )


def _write_parquet(stream: IO[bytes], frames: Iterator[Any]) -> None:
    import pyarrow as pa  # Slow to import.
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    # A column of text has no type as long as all of it is missing.
    untyped = {pa.null(): pa.string(), pa.list_(pa.null()): pa.list_(pa.string())}
    schema = pa.schema((each.name, untyped.get(each.type, each.type)) for each in first.schema)
    with pq.ParquetWriter(stream, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))


def write_workbook(stream: IO[bytes], header: Sequence[str], rows: Rows, classes: Sequence[str] = ()) -> None:
    """Write a sheet in which text is never a formula, a number or a date, and ``label`` offers ``classes``."""
    openpyxl = import_openpyxl()
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("labels")
    sheet.freeze_panes = "A2"
    letters = {column: openpyxl.utils.get_column_letter(index + 1) for index, column in enumerate(header)}
    for letter in letters.values():
        sheet.column_dimensions[letter].width = 24
        sheet.column_dimensions[letter].number_format = "@"

    def create_cell(value: Any, column: str = "label") -> Any:
        value, is_key = _join_tags(value), column in ("id", "label")
        cell = openpyxl.cell.WriteOnlyCell(
            sheet, _format_excel_text(value, is_key) if isinstance(value, str) else value
        )
        if isinstance(value, str):
            cell.data_type = "s"  # openpyxl takes =1+1 for a formula and #N/A for an error.
        if isinstance(value, str | None):
            cell.number_format = "@"  # The text format, which prevents coercion of what is typed.
        elif isinstance(value, float) and column not in _FULL_PRECISION_COLUMNS:
            cell.number_format = "0.0000"
        return cell

    try:
        row_count = 0
        for row in chain([header], rows):
            limits.check_sheet(row_count)
            sheet.append([create_cell(value, column) for column, value in zip(header, row, strict=True)])
            row_count += 1
        if classes and row_count > 1:
            # A list inside the validation holds 255 characters and no comma, so the classes get a sheet.
            class_sheet = book.create_sheet("classes")
            class_sheet.sheet_state = "hidden"
            for name in classes:
                class_sheet.append([create_cell(name)])
            cells = f"classes!$A$1:$A${len(classes)}"
            book.defined_names["classes"] = openpyxl.workbook.defined_name.DefinedName(
                "classes", attr_text=cells
            )
            validation = openpyxl.worksheet.datavalidation.DataValidation(
                "list", formula1="classes", allow_blank=True, showErrorMessage=False
            )  # A new class and ? are valid labels too.
            validation.add(f"{letters['label']}2:{letters['label']}{row_count}")
            sheet.data_validations.append(validation)
    finally:
        book.save(stream)  # Also after a failure: only saving removes openpyxl's temporary files.


def _format_excel_text(text: str, is_key: bool) -> str:
    text = _XML_ESCAPE_PREFIX.sub("_x005F_", _INVALID_XML_CHARACTER.sub("\ufffd", escape_controls(text)))
    units = text.encode("utf-16-le")  # Excel counts an emoji as two characters.
    if len(units) <= 2 * MAX_EXCEL_CELL_LENGTH:
        return text
    if is_key:
        raise ValueError(f"{quote_text(text)} is too long for a cell of a workbook; write a CSV file")
    return units[: 2 * MAX_EXCEL_CELL_LENGTH - 2].decode("utf-16-le", "ignore") + "…"
