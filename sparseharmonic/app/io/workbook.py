"""Excel workbooks.

python-calamine reads the values. It returns error values and uncalculated formulas as empty cells, and ignores number
formats such as 000, so openpyxl supplies those cells if the workbook's XML shows that there may be any.
"""

import datetime
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any

from sparseharmonic._utils.logging import log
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
from sparseharmonic.app.io.text import quote_text

EXCEL_DIGITS = 15
_NEEDS_OPENPYXL = re.compile(rb't="e"|formatCode="00+"|/(\w+:)?f>(?!\s*<(\w+:)?v>[^<])')
# A program that cannot calculate stores 0 or nothing for a formula, and asks the spreadsheet to recalculate.
_NEEDS_RECALCULATION = re.compile(rb'fullCalcOnLoad="(1|true)"')
# pandas writes any text that starts with = as a formula. A real one calls a function or refers to a cell.
_REAL_FORMULA = re.compile(r"=(?![=>)])($|.*?(\w\(|\b[A-Z]{1,3}\$?[0-9]))", re.DOTALL)


class _CoercedText(str):
    """A date or an error value, which may not be what was typed."""


class _UncalculatedFormula(str):
    """A formula without a stored value."""


def import_excel_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise ImportError(
            f"Excel workbooks need {name}; install it with: pip install 'sparseharmonic[excel]'"
        ) from None


def import_openpyxl() -> Any:
    return import_excel_library("openpyxl")


class WorksheetTable(Table):
    """The first visible worksheet that has the expected columns or, failing that, is not empty."""

    def __init__(self, path: Any, hint: HeaderHint, options: ReadOptions) -> None:
        calamine, _ = import_excel_library("python_calamine"), import_openpyxl()
        offset = options.skip_rows or 0
        with open(path, "rb") as stream, _report_damage(path):
            archive = zipfile.ZipFile(stream)
            limits.check_memory(
                sum(member.file_size for member in archive.infolist()), f"the sheets in {path}"
            )
            xml = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".xml"))
            book = calamine.CalamineWorkbook.from_path(path)
            sheets = [
                book.get_sheet_by_name(each.name, load_merged_cells=True)
                for each in book.sheets_metadata
                if each.visible == calamine.SheetVisibleEnum.Visible
                and each.typ == calamine.SheetTypeEnum.WorkSheet
            ]
            book.close()
        samples = {sheet.name: _sample_records(sheet, offset) for sheet in sheets}
        candidates = [sheet for sheet in sheets if find_named_header(samples[sheet.name], hint.expected)]
        sheet, *others = candidates or [sheet for sheet in sheets if samples[sheet.name]] or [None]
        header = find_header(
            str(path), self.unit, samples[sheet.name] if sheet else [], hint, options.skip_rows
        )
        if others:
            names = ", ".join(quote_text(other.name) for other in others)
            log.warning("%s: only the sheet %s is read, not %s", path, quote_text(sheet.name), names)
        super().__init__(str(path), header.names + [""] * (sheet.end[1] + 1 - len(header.names)), options)
        self.has_header, self._first_number = header.is_present, header.number + header.is_present

        rows = sheet.to_python(skip_empty_area=False)
        is_stale = bool(_NEEDS_RECALCULATION.search(xml) and re.search(rb"/(\w+:)?f>", xml))
        if is_stale or _NEEDS_OPENPYXL.search(xml):
            with _report_damage(path):
                for row, column, value in _iter_special_cells(path, sheet.name, is_stale):
                    rows += [[""] * len(self.columns) for _ in range(row + 1 - len(rows))]
                    if column < len(self.columns):
                        rows[row][column] = value
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for cells in (
                rows[top + 1 : bottom + 1]
                if top >= self._first_number - 1 and left < len(self.columns)
                else ()
            ):
                cells[left] = rows[top][left] if cells.count("") < len(cells) else ""
        self._rows = rows[self._first_number - 1 :]

    def iter_batches(self, projection: Projection, batch_size: int) -> Iterator[Batch]:
        is_blank = [all(isinstance(cell, str) and not cell.strip() for cell in cells) for cells in self._rows]
        numbers = range(self._first_number, self._first_number + len(self._rows))
        rows, numbers = drop_blank_rows(self._rows, numbers, is_blank, bool(projection.keys))
        for start in range(0, len(rows), batch_size):
            span, errors = slice(start, start + batch_size), InputErrors(self.name)
            columns = {
                index: [_convert_cell(cells[index]) for cells in rows[span]] for index in projection.indices
            }
            for index, values in columns.items():
                name, is_key = quote_text(self.columns[index]), index in projection.keys
                for number, value in zip(numbers[span], values, strict=True):
                    if type(value) is _UncalculatedFormula:
                        errors.add(
                            f"row {number}",
                            f"{name} is the formula {quote_text(value)}, which was never calculated; "
                            "open the workbook in a spreadsheet and save it or, if that is text, write a CSV file",
                        )
                    elif is_key and (
                        type(value) is _CoercedText
                        or (type(value) is float and abs(value) >= 10**EXCEL_DIGITS)
                    ):
                        errors.add(
                            f"row {number}",
                            f"{name} is {quote_text(str(value))}, which the spreadsheet holds as a date, an error or a "
                            f"number truncated to {EXCEL_DIGITS} digits; format the column as text and enter it again",
                        )
            errors.raise_if_any()
            yield Batch(numbers[span], columns)


def _convert_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return int(value) if abs(value) < 10**EXCEL_DIGITS and value == int(value) else float(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _CoercedText(value)
    return value or None


def _sample_records(sheet: Any, offset: int) -> list[Record]:
    rows = sheet.to_python(skip_empty_area=False, nrows=offset + SAMPLE_ROW_COUNT + (sheet.start or [0])[0])[
        offset:
    ]
    texts = (["" if cell == "" else str(_convert_cell(cell)) for cell in cells] for cells in rows)
    return [Record(number, cells) for number, cells in enumerate(texts, offset + 1) if "".join(cells).strip()]


def _iter_special_cells(path: Any, sheet_name: str, is_stale: bool) -> Iterator[tuple[int, int, str]]:
    """Yield the row index, column index and text of errors, uncalculated formulas and zero-padded integers."""
    load_workbook = import_openpyxl().load_workbook
    with (
        closing(load_workbook(path, read_only=True, keep_links=False)) as formulas,
        closing(load_workbook(path, read_only=True, keep_links=False, data_only=True)) as values,
    ):
        sheets = formulas[sheet_name], values[sheet_name]
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs declare too small a size, at which openpyxl would stop.
        for row, cell_pairs in enumerate(zip(*sheets, strict=True)):
            for column, (source, cell) in enumerate(zip(*cell_pairs, strict=True)):
                is_missing = cell.value is None and cell.data_type not in ("str", "inlineStr")
                if source.data_type == "f" and (is_missing or (is_stale and cell.value == 0)):
                    text = str(getattr(source.value, "text", source.value))
                    yield row, column, _UncalculatedFormula(text) if _REAL_FORMULA.match(text) else text
                elif cell.data_type == "e":
                    yield row, column, _CoercedText(cell.value)
                elif (
                    type(cell.value) is int
                    and abs(cell.value) < 10**EXCEL_DIGITS
                    and not cell.number_format.strip("0")
                ):
                    yield row, column, str(cell.value).zfill(len(cell.number_format))


@contextmanager
def _report_damage(path: Any) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # The libraries pass on whatever their zip and XML parsers raise.
        raise ValueError(
            f"{path} is damaged, has a password or is not an Excel workbook ({error}); save it again as .xlsx"
        ) from None
