"""Excel workbooks, read and written."""

import datetime
import re
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest

from sparseharmonic.app.cli import output
from sparseharmonic.app.io import labels, limits
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.pool import Columns, read_items, read_pool
from sparseharmonic.app.project import Item

COERCIBLE_TEXTS = [
    "007",
    "1000000000000011",
    "1-2",
    "=1+1",
    "'=x",
    "+1",
    "TRUE",
    "_x0041_",
    "<r>a</r>",
    "a,b",
]


def save_workbook(directory, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(directory / "book.xlsx")
    return directory / "book.xlsx"


@pytest.mark.parametrize("decimal_comma", [False, True])
def test_header_is_found_below_a_title_on_the_second_sheet(tmp_path, decimal_comma):
    rows = [["Survey", "wave 2"], [], ["ID", "text", "x"], ["007", "café", 0.5], [], [8.0, None, "3"]]
    pool = read_pool(
        save_workbook(tmp_path, [["Notes"]], rows),
        None,
        Columns(shown=["text"]),
        ReadOptions(decimal_comma=decimal_comma),
    )
    assert (pool.listing.ids, pool.listing.shown) == (["007", "8"], {"text": ["café", ""]})
    assert (pool.features.tolist(), pool.listing.get_location(1)) == ([[0.5], [3]], "row 6")


def test_zero_padding_is_kept_and_other_sheets_are_reported(tmp_path, caplog):
    book = openpyxl.load_workbook(
        path := save_workbook(tmp_path, [["id", "label"], [7, 1.0]], [["id", "label"]])
    )
    book.worksheets[1]["A2"].number_format = "000"
    book.save(path)
    assert [each[:3] for each in labels.read_label_table(path, "id").answers] == [("row 2", "007", "1")]
    assert "only the sheet 'Sheet1' is read, not 'Sheet2'" in caplog.text


@pytest.mark.parametrize("row", [["a", datetime.date(2026, 1, 2)], ["a", "#NAME?"], [10**15 + 10, "cat"]])
def test_coerced_ids_and_labels_are_refused(tmp_path, row):
    with pytest.raises(ValueError, match=r"row 2: .*format the column as text"):
        labels.read_label_table(save_workbook(tmp_path, [["id", "label"], row]), "id")


def test_damaged_sheet_is_refused(tmp_path):
    with (
        zipfile.ZipFile(save_workbook(tmp_path, [["id"], ["a"]])) as good,
        zipfile.ZipFile(tmp_path / "bad.xlsx", "w") as bad,
    ):
        for name in good.namelist():
            bad.writestr(name, good.read(name)[: -30 if "sheet2" in name else None])
    with pytest.raises(ValueError, match=r"bad\.xlsx is damaged"):
        read_items(tmp_path / "bad.xlsx", Columns())


def test_written_sheet_holds_text_and_lists_every_class(tmp_path):
    classes = [*COERCIBLE_TEXTS, *(f"a long name, with a comma, number {number}" for number in range(300))]
    items = [Item(name, {"text": "=A1\x1b" + "é" * 40_000}, name, 0.5) for name in COERCIBLE_TEXTS]
    output.write_items(items, ["text"], None, path := tmp_path / "sheet.xlsx", classes)
    book = openpyxl.load_workbook(path)
    sheet = book.active
    (validation,) = sheet.data_validations.dataValidation
    ((title, cells),) = book.defined_names[validation.formula1].destinations
    assert (str(validation.sqref), validation.type, validation.showErrorMessage) == ("E2:E11", "list", False)
    assert [cell.value.replace("_x005F_", "_") for (cell,) in book[title][cells]] == classes
    assert {cell.data_type for each in book for row in each for cell in row} == {"s", "n"}
    assert {cell.number_format for cell in sheet["A"] + sheet["E"]} == {"@"}
    assert (len(sheet["B2"].value), sheet["B2"].value[-1], sheet["D2"].value) == (32_767, "…", 0.5)
    for row in range(2, 12):
        sheet.cell(row, 5, sheet.cell(row, 3).value).data_type = "s"
    book.save(path)
    assert [(each.id, each.label) for each in labels.read_label_table(path, "id").answers] == [
        (x, x) for x in COERCIBLE_TEXTS
    ]


def test_row_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHEET_ROWS", 2)
    output.write_labels(pd.DataFrame({"id": list("ab")}), tmp_path / "two.xlsx")
    with pytest.raises(ValueError, match="at most 2 rows"):
        output.write_labels(pd.DataFrame({"id": list("abc")}), tmp_path / "three.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["two.xlsx"]


def test_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    path = save_workbook(tmp_path, [["id", "label"]])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    for action in (
        lambda: labels.read_label_table(path, "id"),
        lambda: output.check_new_sheet(tmp_path / "new.xlsx"),
    ):
        with pytest.raises(ImportError, match=r"pip install 'sparseharmonic\[excel\]'"):
            action()


def rewrite_xml(path, *changes):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path.with_name("new.xlsx"), "w") as new:
        for name in old.namelist():
            content = old.read(name).decode()
            for pattern, replacement in changes:
                content = re.sub(pattern, replacement, content)
            new.writestr(name, content)
    return path.with_name("new.xlsx")


@pytest.mark.parametrize("stored", ["<v/>", "<v>0</v>"])  # As openpyxl and as XlsxWriter leave a formula.
def test_uncalculated_formula_is_refused(tmp_path, stored):
    rows = [["id", "text", "x", "y"], ["a", "=== urgent", 1, "=C2*2"], ["b", "=) thanks", 2, 4]]
    path = rewrite_xml(save_workbook(tmp_path, rows), ("<v ?/>|<v></v>", stored))
    pool = read_pool(path, None, Columns(shown=["text"], ignored=["y"]))
    assert pool.listing.shown["text"] == ["=== urgent", "=) thanks"]
    with pytest.raises(ValueError, match=r"row 2: 'y' is the formula '=C2\*2', which was never calculated"):
        read_pool(path, None, Columns(shown=["text"]))


def test_calculated_formula_may_be_zero(tmp_path):
    path = save_workbook(tmp_path, [["id", "x"], ["a", "=SUM(1,-1)"]])
    path = rewrite_xml(path, ("<v ?/>|<v></v>", "<v>0</v>"), ('fullCalcOnLoad="1"', ""))
    assert read_pool(path, None, Columns()).features.tolist() == [[0]]


def test_merged_label_applies_to_each_row(tmp_path):
    book = openpyxl.load_workbook(
        path := save_workbook(tmp_path, [["id", "label"], ["a", "cat"], *zip("bcd")])
    )
    book.worksheets[1].merge_cells("B2:B4")
    book.save(path)
    assert [each.label for each in labels.read_label_table(path, "id").answers] == ["cat", "cat", "cat", ""]


def test_strict_workbook_and_escaped_characters_are_read(tmp_path):
    usual = r"schemas\.openxmlformats\.org/(spreadsheetml|officeDocument)/2006/(main|relationships)"
    path = rewrite_xml(
        save_workbook(tmp_path, [["text"], ["a_x000B_b"]]), (usual, r"purl.oclc.org/ooxml/\1/\2")
    )
    assert read_items(path, Columns(text="text")).text_columns["text"] == ["a\vb"]
