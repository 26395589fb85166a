"""CSV and TSV files.

The standard library's strict parser defines the format, because it reports line numbers and malformed quoting.
pyarrow parses the batches in which every line is one well-formed record, where the two parsers agree.
"""

import csv
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from statistics import multimode
from typing import Any, TextIO

from sparseharmonic.app.io import limits
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.header import (
    SAMPLE_ROW_COUNT,
    HeaderHint,
    Record,
    drop_blank_rows,
    find_header,
    find_named_header,
)
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.table import Batch, Projection, Table
from sparseharmonic.app.io.text import format_count

MAX_BATCH_CELLS = 2_000_000
# Without features, a batch with fewer lines does not repay the import of pyarrow.
MIN_LINES_FOR_ARROW = 50_000

_DELIMITERS = "\t;|,"  # The comma is last, because it also occurs in the numbers of the other dialects.
_EDGE_LIST_COMMENT = re.compile(
    r"%%|[#%]+(\w+:)?(\s|$)"
)  # An id may start with either sign, as in %C3%89ire.
_CODE = re.compile(r"(?=\D*\d)\s*[-+\w.:/#]+\s*")  # An id, a number or a date.
_FIELD_LIMIT_LOCK = threading.RLock()


class DelimitedTable(Table):
    unit = "line"
    escapes_formulas = True

    def __init__(self, name: str, stream: TextIO, hint: HeaderHint, options: ReadOptions) -> None:
        self.first_line = stream.readline().removeprefix("\ufeff")  # utf-16-le keeps the byte order mark.
        if self.first_line.startswith(('{"', '[{"')):
            raise ValueError(f"{name} holds JSON; end its name in .json")
        lines: Iterator[str] = islice(
            chain([self.first_line], stream), offset := options.skip_rows or 0, None
        )
        if hint.is_edge_list:
            lines = ("\n" if line[:1] in "#%" and _EDGE_LIST_COMMENT.match(line) else line for line in lines)
        sample = list(islice(lines, SAMPLE_ROW_COUNT))
        self._quoting = options.quoting
        self._has_quoted_records = (
            False  # Whether an earlier batch has shown that the file's writer quotes cells.
        )
        samples = {
            each: self._parse_sample(sample, each, offset) for each in _DELIMITERS + " " * hint.is_edge_list
        }
        self._delimiter = _choose_delimiter(samples, hint)
        header = find_header(name, self.unit, samples[self._delimiter], hint, options.skip_rows)
        super().__init__(name, header.names, options)
        self.has_header = header.is_present
        self.number_format = self.number_format._replace(assumes_point=self._delimiter != ";")

        self._line_number = header.number + header.is_present * (1 + "".join(header.names).count("\n"))
        self._lines = chain(sample[self._line_number - 1 - offset :], lines)
        self._estimated_rows = (
            os.fstat(stream.fileno()).st_size * len(sample) // len("".join(sample).encode())
        )
        # Some programs end every row with a delimiter, but not the header. The sample may truncate its last row.
        widths = [len(each.cells) for each in samples[self._delimiter] if each.number >= self._line_number]
        widths = widths[:-1] if len(sample) == SAMPLE_ROW_COUNT else widths
        self._max_width = max(len(self.columns), min(widths) if len(widths) > 1 else 0)

    def check_size(self, feature_count: int) -> None:
        if feature_count:
            limits.check_pool(self._estimated_rows, feature_count, 8 * self._estimated_rows * feature_count)

    def iter_batches(self, projection: Projection, batch_size: int) -> Iterator[Batch]:
        while lines := list(islice(self._lines, min(batch_size, MAX_BATCH_CELLS // len(self.columns) + 1))):
            batch = None
            if projection.features or len(lines) >= MIN_LINES_FOR_ARROW:
                batch = self._parse_with_arrow(lines, projection)
            batches = [batch] if batch else self._parse_with_csv(lines, projection, batch_size)
            self._line_number += len(lines)
            yield from batches

    def _create_reader(self, lines: Iterable[str], delimiter: str, *, strict: bool) -> Any:
        quoting: Any = csv.QUOTE_NONE if self._quoting == "none" else csv.QUOTE_MINIMAL
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting)

    def _parse_sample(self, lines: list[str], delimiter: str, offset: int) -> list[Record]:
        reader, start, records = self._create_reader(lines, delimiter, strict=False), 0, []
        with _raise_field_limit(), suppress(csv.Error):
            for cells in reader:
                if "".join(cells).strip():
                    is_spaced = lines[start].count(f"{delimiter} ") > "\0".join(cells).count(f"{delimiter} ")
                    records.append(Record(offset + start + 1, cells, is_spaced))
                start = reader.line_num
        return records

    def _parse_with_arrow(self, lines: list[str], projection: Projection) -> Batch | None:
        """Return None unless each line is one well-formed, non-blank record of the header's width."""
        import pyarrow as pa
        import pyarrow.compute as pc
        from pyarrow import csv as arrow_csv

        delimiter, data = self._delimiter, "".join([*lines[:-1], lines[-1].rstrip("\r\n"), "\n"]).encode()
        is_quoted = self._quoting != "none" and b'"' in data
        blank = rf'[\pZ\t\v\f\x1c-\x1f\x85"{delimiter}]*'
        blank_line = rf"(\A|\n){blank}[\r\n]|\r[^\n]"  # Or a line that ends in CR alone.
        well_formed = rf'\A(("([^"\r\n]|"")*"|[^"\r\n{delimiter}]*)[\r\n{delimiter}])*\z'
        text = pa.scalar(data, pa.large_string())
        if (
            len(data) > limits.MAX_CELL_LENGTH
            or lines[0].startswith("\ufeff")  # pyarrow would remove it.
            or pc.match_substring_regex(text, blank_line).as_py()
            or (is_quoted and not pc.match_substring_regex(text, well_formed).as_py())
        ):
            return None
        names = [str(index) for index in range(len(self.columns))]
        selected = [names[index] for index in projection.indices] or names[:1]
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                arrow_csv.ParseOptions(
                    delimiter=delimiter, quote_char=is_quoted and '"', ignore_empty_lines=False
                ),
                arrow_csv.ConvertOptions(
                    include_columns=selected, column_types=dict.fromkeys(selected, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        self._has_quoted_records |= is_quoted
        columns = {index: table[names[index]].combine_chunks() for index in projection.indices}
        return Batch(range(self._line_number, self._line_number + len(lines)), columns)

    def _parse_with_csv(self, lines: list[str], projection: Projection, batch_size: int) -> list[Batch]:
        """Parse ``lines``, to which lines are appended until a non-blank record is complete."""
        with _raise_field_limit():
            rows, starts = self._split_records(lines)
        if self._quoting is None and '"' in "".join(lines):
            self._check_multiline_records(lines, rows, starts)
        width, numbers = len(self.columns), [self._line_number + start for start in starts]
        is_blank = [not "".join(cells).strip() for cells in rows]
        if any(is_blank) and not projection.keys and width == 1:  # Programs write an empty cell as "".
            is_blank = [
                blank and '"' not in lines[start] for blank, start in zip(is_blank, starts, strict=True)
            ]
        rows, numbers = drop_blank_rows(rows, numbers, is_blank, bool(projection.keys))
        if any(is_blank) and not projection.keys:  # A line without a delimiter is not a row of empty cells.
            is_empty = [not lines[number - self._line_number].strip(" \r\n") for number in numbers]
            if width == 1 and any(is_empty):
                raise ValueError(
                    f"{self.name}, line {numbers[is_empty.index(True)]} is blank, which only some programs count as a "
                    'row, so the row numbers below it are ambiguous; remove it, write "" there, or add a column of ids'
                )
            rows, numbers = drop_blank_rows(rows, numbers, is_empty, True)
        if set(map(len, rows)) - {width}:
            self._check_widths(rows, numbers, projection)
        columns = {index: [cells[index] for cells in rows] for index in projection.indices}
        spans = [slice(start, start + batch_size) for start in range(0, len(rows), batch_size)]
        return [
            Batch(numbers[span], {index: cells[span] for index, cells in columns.items()}) for span in spans
        ]

    def _split_records(self, lines: list[str]) -> tuple[list[list[str]], list[int]]:
        """Return the records, and the index into ``lines`` at which each starts."""

        def read_more_lines() -> Iterator[str]:
            for line in self._lines:
                lines.append(line)
                yield line

        reader = self._create_reader(chain(lines, read_more_lines()), self._delimiter, strict=True)
        rows, starts = [], [0]
        try:
            for cells in reader:
                rows.append(cells)
                starts.append(reader.line_num)
                if starts[-1] == len(lines) and "".join(cells).strip():
                    break
        except csv.Error as error:
            location = f"{self.name}, line {self._line_number + starts[-1]}"
            if "field limit" in str(error):
                raise ValueError(
                    f"{location}: a cell exceeds {limits.MAX_CELL_LENGTH:,} characters"
                ) from None
            # Many programs never quote the cells of a TSV file or of a single column.
            tab_counts = {line.count("\t") for line in lines if line.strip()}
            if self._quoting is not None or self._delimiter != "\t" or tab_counts != {len(self.columns) - 1}:
                raise ValueError(
                    f"{location}: cannot be read as CSV ({error}); look for a quotation mark that is never closed, "
                    'and write one inside a quoted cell as "", or pass --quoting none if no cell is quoted'
                ) from None
            self._quoting = "none"
            return self._split_records(lines)
        return rows, starts[:-1]

    def _check_multiline_records(self, lines: list[str], rows: list[list[str]], starts: list[int]) -> None:
        """Refuse a quoted cell whose lines have the form of rows, which two stray quotation marks would produce.

        Lines of prose can have that form. So unless ids or numbers align, other quoted records decide for quoting.
        """
        suspects, quoted_count, has_bare_quote = [], 0, False
        for cells, start, stop in zip(rows, starts, [*starts[1:], len(lines)], strict=True):
            if '"' not in (text := "".join(lines[start:stop])):
                continue
            has_bare_quote |= '""' not in text and '"' in "".join(cells)
            if stop > start + 1 and (codes := self._match_row_form(cells, lines[start])) is not None:
                suspects.append((not codes, self._line_number + start, self._line_number + stop - 1))
            else:
                quoted_count += 1
        # In a single column every multiline cell is a suspect, so several of them are evidence too.
        self._has_quoted_records |= bool(quoted_count) or len(suspects) > len(self.columns) == 1
        if suspects:
            is_prose, first, last = min(suspects)
            if has_bare_quote or not (is_prose and self._has_quoted_records):
                raise ValueError(
                    f"{self.name}: lines {first} to {last} may be one row in quotes, or several rows with stray "
                    "quotation marks; pass --quoting standard for one row, or --quoting none for several"
                )

    def _match_row_form(self, cells: list[str], first_line: str) -> list[int] | None:
        """Return the columns in which a record's lines have ids or numbers, or None if they are not like rows."""
        if not (multiline := [index for index, cell in enumerate(cells) if "\n" in cell or "\r" in cell]):
            return None
        # A delimiter before a space is punctuation, unless the file has a space before the opening quotation mark.
        is_spaced = f'{self._delimiter} "' in first_line or self._delimiter == "\t"
        pattern = re.escape(self._delimiter) + ("" if is_spaced else "(?! )")
        rows = [re.split(pattern, line) for line in self._delimiter.join(cells).splitlines() if line]

        def is_typical(matches: list[bool]) -> bool:
            return 2 * sum(matches) > max(2, len(matches)) and matches[0] and matches[-1]

        if not is_typical([len(row) >= len(cells) for row in rows]):
            return None
        return [
            index
            for index in range(
                multiline[-1] + 1 - len(cells), multiline[0]
            )  # Later columns count from the end.
            if is_typical([len(row) >= len(cells) and bool(_CODE.fullmatch(row[index])) for row in rows])
        ]

    def _check_widths(self, rows: list[list[str]], numbers: Sequence[int], projection: Projection) -> None:
        """Refuse rows that may be shifted or truncated, and pad the other short ones."""
        errors, width = InputErrors(self.name), len(self.columns)
        # An unquoted delimiter shifts later cells to the right. The surplus cell is then empty only if the last
        # column may be, and the shift matters only if a column after a text column is read.
        may_shift = width > 2 and width - 1 not in projection.features and set(projection.keys) != {0, 1}
        min_width = max(projection.features, default=-1) + 1
        for number, cells in zip(numbers, rows, strict=True):
            is_long = "".join(cells[width:]).strip() or (may_shift and len(cells) > self._max_width)
            if is_long or (len(cells) < min_width and any(cells)):
                remedy = (
                    "put quotes around text that holds the delimiter, or pass --skip-rows if the header is a title"
                    if is_long
                    else "write a delimiter for each empty cell"
                )
                errors.add(
                    f"line {number}",
                    f"{format_count(len(cells), 'cell')} under a header of {width}; {remedy}",
                )
            cells += [""] * (width - len(cells))
        errors.raise_if_any()


def _choose_delimiter(samples: dict[str, list[Record]], hint: HeaderHint) -> str:
    """Return the delimiter that gives the fullest expected header, splits all lines equally, or splits most."""
    widths = {each: [len(record.cells) for record in sample] for each, sample in samples.items()}
    uniform = [each for each in samples if len(set(widths[each])) == 1 and widths[each][0] > 1]
    candidates = [each for each in samples if each != "|" or each in uniform]  # A bar is common within cells.
    headers = {
        each: header for each in candidates if (header := find_named_header(samples[each], hint.expected))
    }
    if headers:
        return min(headers, key=lambda each: (-headers[each].filled_count, headers[each].number))
    frequent = [each for each in candidates if max(multimode(widths[each]), default=0) > 1]
    return [*uniform, *frequent, ","][0]


@contextmanager
def _raise_field_limit() -> Iterator[None]:
    """Raise the csv module's field size limit, which is global to the process, only while parsing."""
    with _FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit(max(limits.MAX_CELL_LENGTH, csv.field_size_limit()))
        try:
            yield
        finally:
            csv.field_size_limit(previous)
