"""Tables whose cells have types: data frames and Parquet files."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparseharmonic.app.io import limits
from sparseharmonic.app.io.arrow_columns import convert_to_arrow
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.table import Batch, Projection, Table
from sparseharmonic.app.io.text import quote_text


class FrameTable(Table):
    """A pandas frame, whose named index levels count as columns."""

    def __init__(self, name: str, frame: Any, options: ReadOptions) -> None:
        levels = [
            index for index, level in enumerate(frame.index.names) if level and level not in frame.columns
        ]
        self._frame = frame.reset_index(levels) if levels else frame
        super().__init__(name, [str(column) for column in self._frame.columns], options)
        self.index_columns = range(len(levels))

    def iter_batches(self, projection: Projection, batch_size: int) -> Iterator[Batch]:
        for start in range(0, len(self._frame), batch_size):
            part = self._frame.iloc[start : start + batch_size]
            columns = {index: convert_to_arrow(part.iloc[:, index]) for index in projection.indices}
            yield Batch(range(start + 1, start + len(part) + 1), columns)


class ParquetTable(Table):
    def __init__(self, name: str, stream: IO[bytes], options: ReadOptions) -> None:
        with _report_damage(name):
            # Without a buffer size, Arrow reads a row group's whole column at once.
            self._file = pq.ParquetFile(
                stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            )
            schema = self._file.schema_arrow
            indices = (schema.pandas_metadata or {}).get("index_columns", [])
            # Arrow restores only dictionaries of strings, but the writer's schema records all.
            if original := (self._file.metadata.metadata or {}).get(b"ARROW:schema"):
                original = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(original)))
        self._stored_names = schema.names
        self._categorical = {field.name for field in original or () if pa.types.is_dictionary(field.type)}
        # pandas stores a RangeIndex only as its start, stop and step.
        ranges = [
            each
            for each in indices
            if isinstance(each, dict) and each.get("name") not in (None, *schema.names)
        ]
        self._range_index = (
            range(ranges[0]["start"], ranges[0]["stop"], ranges[0]["step"]) if ranges else None
        )
        super().__init__(name, [*schema.names, *(str(each["name"]) for each in ranges[:1])], options)
        self.index_columns = [index for index, each in enumerate(schema.names) if each in indices] + [
            len(schema)
        ]

    def check_size(self, feature_count: int) -> None:
        metadata = self._file.metadata
        size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        limits.check_pool(metadata.num_rows, feature_count, size if feature_count else 0)

    def iter_batches(self, projection: Projection, batch_size: int) -> Iterator[Batch]:
        names = {
            index: self._stored_names[index]
            for index in projection.indices
            if index < len(self._stored_names)
        }
        row_count, start = self._file.metadata.num_rows, 0
        range_index = self._range_index if len(names) < len(projection.indices) else None
        if range_index is not None and len(range_index) != row_count:
            raise ValueError(
                f"{self.name}: its index {quote_text(self.columns[-1])} is for {len(range_index):,} rows and it has "
                f"{row_count:,}; write it again with the index as a column"
            )
        with _report_damage(self.name):
            selected = list(names.values()) or self._stored_names[:1]
            for batch in self._file.iter_batches(batch_size, columns=selected, use_threads=False):
                batch.validate(full=True)
                stop = start + len(batch)
                columns = {
                    index: batch[name].dictionary_encode() if name in self._categorical else batch[name]
                    for index, name in names.items()
                }
                if range_index is not None:
                    columns[len(self._stored_names)] = list(range_index[start:stop])
                yield Batch(range(start + 1, stop + 1), columns)
                start = stop
            if start != row_count:
                raise ValueError(f"only {start:,} of its {row_count:,} rows can be read")


@contextmanager
def _report_damage(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:  # Arrow reports a corrupt page as an OSError.
        cause = " ".join(str(error).split())
        raise ValueError(f"{name} is damaged or is not a readable Parquet file ({cause})") from None
