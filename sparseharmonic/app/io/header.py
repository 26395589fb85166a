"""The header and the blank rows of CSV files and worksheets, in which any row may be the header."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import multimode
from typing import Any, NamedTuple

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io.text import fold_text, quote_text
from sparseharmonic.preprocessing.column_parsing import MISSING_MARKERS
from sparseharmonic.preprocessing.number_parsing import parse_both_marks

SAMPLE_ROW_COUNT = 100
MIN_ROWS_FOR_CATEGORY = 8
# A record whose values are less probable than this, given the rows below it, may be the header.
MAX_HEADER_PROBABILITY = 0.01


class Record(NamedTuple):
    number: int  # The line or row on which it starts, counted from 1.
    cells: list[str]
    is_spaced: bool = False  # Whether a space follows a delimiter, as in prose.

    @property
    def filled_count(self) -> int:
        """The number of non-empty cells. The first always counts, because it is empty above a row index."""
        return 1 + sum(bool(cell.strip()) for cell in self.cells[1:])


class HeaderHint(NamedTuple):
    """What the caller knows about a table: the header has one name from each group in ``expected``."""

    expected: Sequence[Collection[str]]
    is_edge_list: bool = False


class Header(NamedTuple):
    names: list[str]
    number: int  # The row number of the header or, if there is none, of the first record.
    is_present: bool = True


def find_named_header(sample: Sequence[Record], expected: Sequence[Collection[str]]) -> Record | None:
    """Return the first of the fullest records that have the ``expected`` names."""
    groups, candidates = [set(map(fold_text, group)) for group in expected], []
    for index, record in enumerate(sample):
        matches = [group.intersection(map(fold_text, record.cells)) for group in groups]
        # "ID" alone may be a value, such as the state Idaho, unless only shorter rows are above it.
        is_first = all(above.filled_count < record.filled_count for above in sample[:index])
        if groups and all(matches) and (is_first or set().union(*matches) != {"id"}):
            candidates.append(record)
    return max(candidates, key=lambda record: record.filled_count, default=None)


def find_header(
    name: str, unit: str, sample: Sequence[Record], hint: HeaderHint, skip_rows: int | None
) -> Header:
    """Return the header among the first non-blank records, which start after any ``skip_rows``."""
    if not sample:
        raise ValueError(f"{name} is empty" + (f" after skip_rows={skip_rows}" if skip_rows else ""))
    if named := find_named_header(sample if skip_rows is None else sample[:1], hint.expected):
        return Header(named.cells, named.number)
    if hint.is_edge_list:  # Without known names, there is a header only if it is text above numeric ids.
        first, *others = (all(map(_is_number, record.cells[:2])) for record in sample)
        if others and all(others) and not first:
            return Header(sample[0].cells, sample[0].number)
        width = max(record.filled_count for record in sample)
        names = ["source", "target", "weight", *(f"column {number}" for number in range(4, width + 1))]
        return Header(names[:width], sample[0].number, False)
    if skip_rows is not None:
        return Header(sample[0].cells, sample[0].number)
    first_record, *body = _skip_title(name, unit, sample)
    cells = [cell.strip() for cell in first_record.cells]
    is_number = [not cell or _is_number(cell) for cell in cells]
    is_level = [sum(cell == _get_cell(each, index) for each in body) > 1 for index, cell in enumerate(cells)]
    if all(is_number):  # pandas numbers the columns of a frame that has no names.
        labels = cells if cells[0] else cells[1:]
        is_present = any(labels == [str(start + step) for step in range(len(labels))] for start in (0, 1))
    else:
        repeated_words = sum(level and not number for level, number in zip(is_level, is_number, strict=True))
        # Numbers that name columns, such as years or wavelengths, are integers or increase.
        numbers = [number for cell in cells if (number := parse_both_marks(cell)[0]) is not None]
        is_data = repeated_words or (numbers != sorted(numbers) and any(number % 1 for number in numbers))
        if is_present := not is_data or 2 * (repeated_words + sum(is_number)) <= len(cells):
            return Header(first_record.cells, first_record.number)
    role = "the header" if is_present else "the first item; if they are the header, pass --skip-rows"
    log.warning("%s, %s %d: these values are read as %s", name, unit, first_record.number, role)
    names = cells if is_present else [f"column {index + 1}" for index in range(len(cells))]
    return Header(names, first_record.number, is_present)


def drop_blank_rows(rows: list[Any], row_numbers: Sequence[int], is_blank: list[bool], has_keys: bool) -> Any:
    """Return ``rows`` and ``row_numbers`` without trailing blank rows or, if rows have keys, without any.

    Without keys a row is identified by its position, so an empty row within the table must stay.
    """
    if not any(is_blank):
        return rows, row_numbers
    last = max((index for index, blank in enumerate(is_blank) if not blank), default=-1)
    kept = [index for index in range(last + 1) if not (has_keys and is_blank[index])]
    return [rows[index] for index in kept], [row_numbers[index] for index in kept]


def _skip_title(name: str, unit: str, sample: Sequence[Record]) -> Sequence[Record]:
    """Return the records from the header on, or raise ValueError if two records could be the header."""
    typical_count = max(multimode(record.filled_count for record in sample))
    start = next(index for index, record in enumerate(sample) if 2 * record.filled_count > typical_count)
    records = sample[start:]

    def is_title(index: int) -> bool:
        """A title is formatted unlike the rows: it is shorter, has spaces after commas, or precedes a blank line."""
        record, following, body = records[index], records[index + 1], records[index + 2 :]
        has_blank_line_below = following.number > record.number + 1 and body[0].number == following.number + 1
        is_prose = record.is_spaced and 2 * sum(each.is_spaced for each in body) < len(body)
        return (
            is_prose
            or record.filled_count < typical_count
            or (has_blank_line_below and "\n" not in "".join(record.cells))
        )

    if len(records) < 3:
        return records
    title_count = next((index for index in range(len(records) - 2) if not is_title(index)), len(records) - 2)
    candidate, *body = records[title_count or 1 :]
    if any(map(_is_number, candidate.cells)) or candidate.filled_count < typical_count:
        return records
    probabilities = [
        _estimate_probability(cell.strip(), [_get_cell(each, index) for each in body])
        for index, cell in enumerate(candidate.cells)
    ]
    is_outlier = math.prod(probabilities) < MAX_HEADER_PROBABILITY
    if math.inf in probabilities or not (title_count or is_outlier):
        return records
    if title_count and is_outlier:
        log.warning(
            "%s: %s %d is read as the header, and what is above it as a title", name, unit, candidate.number
        )
        return records[title_count:]
    raise ValueError(
        f"{name}: the header may be {unit} {records[0].number} ({quote_text(records[0].cells[0])}, ...) or {unit} "
        f"{candidate.number} ({quote_text(candidate.cells[0])}, ...); pass --skip-rows {records[0].number - 1} or "
        f"--skip-rows {candidate.number - 1}"
    )


def _estimate_probability(text: str, column: list[str]) -> float:
    """Return the Good–Turing probability of a new word in ``column``, or infinity if ``text`` is evidently data."""
    counts = Counter(filter(None, column))
    if not text:
        return 1
    if text in counts or fold_text(text) in MISSING_MARKERS:
        return math.inf
    if 2 * sum(map(_is_number, counts)) > len(counts):
        return 0
    return list(counts.values()).count(1) / counts.total() if counts.total() >= MIN_ROWS_FOR_CATEGORY else 1


def _get_cell(record: Record, index: int) -> str:
    return record.cells[index].strip() if index < len(record.cells) else ""


def _is_number(text: str) -> bool:
    return parse_both_marks(text) != (None, None)
