"""Properties of the CSV reader: round trips, and agreement of its fast paths with the reference parsers."""

import csv
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sparseharmonic.app.io import delimited, labels, limits
from sparseharmonic.app.io.arrow_columns import _cast_plain_numbers
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.pool import Columns, read_items, read_pool
from sparseharmonic.app.io.streams import stream_pool
from sparseharmonic.preprocessing import NumberFormat
from sparseharmonic.preprocessing.column_parsing import Column

seeded = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def write_file(directory, text):
    (directory / "table.csv").write_bytes(text.encode())
    return directory / "table.csv"


@seeded
@given(
    rows=st.lists(st.tuples(*[st.text('ab7é,;\t" ', max_size=5)] * 2), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_labels_round_trip(tmp_path, rows, delimiter, newline):
    with open(tmp_path / "labels.csv", "w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=delimiter, lineterminator=newline).writerows([("ID", "Label "), *rows])
    records = labels.read_label_table(tmp_path / "labels.csv", "id").answers
    stripped = [(key.strip(), label.strip()) for key, label in rows]
    assert [(record.id, record.label) for record in records] == [row for row in stripped if any(row)]


@seeded
@given(
    texts=st.lists(st.none() | st.text('ab,"\n', min_size=1, max_size=4).map("x{}x".format), max_size=5),
    names=st.sampled_from([["text"], ["text", "note"]]),
    suffix=st.sampled_from(["csv", "tsv", "xlsx", "parquet", "json"]),
    batch_size=st.integers(1, 7),
)
def test_rows_without_ids_keep_their_pandas_index(tmp_path, texts, names, suffix, batch_size):
    frame, path = pd.DataFrame(dict.fromkeys(names, (*texts, "last"))), tmp_path / f"items.{suffix}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "tsv": lambda: frame.to_csv(path, index=False, sep="\t"),
        "xlsx": lambda: frame.to_excel(path, index=False, engine="openpyxl"),
        "parquet": lambda: frame.to_parquet(path),
        "json": lambda: frame.to_json(path, orient="records", indent=1),
    }[suffix]()
    expected, options = [text or "" for text in (*texts, "last")], ReadOptions(quoting="standard")
    assert read_items(path, Columns(text="text"), options).text_columns["text"] == expected
    chunks = stream_pool(None, path, Columns(text="text"), options, batch_size=batch_size)
    assert [text for chunk in chunks for text in chunk.text_columns["text"]] == expected


CELLS = [
    "a",
    "7",
    "",
    " ",
    " b",
    '"c,d"',
    '"e""f"',
    '""',
    '"g\nh"',
    ' "i"',
    '"j',
    'k"',
    "é",
    "\ufeffl",
    "\u00a0",
]


@settings(seeded, max_examples=400)
@given(
    rows=st.lists(
        st.lists(st.sampled_from(CELLS), min_size=2, max_size=2) | st.sampled_from([[], ["m"]]), max_size=3
    ),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from(["id,text", "note,text"]),
    has_final_newline=st.booleans(),
)
def test_arrow_parser_agrees_with_csv_module(tmp_path, rows, newline, header, has_final_newline):
    path = write_file(tmp_path, newline.join([header, *map(",".join, rows)]) + newline * has_final_newline)

    def read_with_threshold(line_count):
        with mock.patch.object(delimited, "MIN_LINES_FOR_ARROW", line_count):
            try:
                return read_items(path, Columns(text="text"))
            except ValueError as error:
                return str(error)

    assert read_with_threshold(0) == read_with_threshold(100)


NUMBERS = [
    "1",
    "-2",
    "+3",
    "0.5",
    "0,5",
    "1.020",
    "1,020",
    "1.020,5",
    " 7 ",
    "",
    "NA",
    "1e3",
    "1,5e3",
    ".5",
    "0x10",
    "nan",
]


@settings(seeded, max_examples=400)
@given(
    texts=st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=3),
    number_format=st.builds(NumberFormat, st.sampled_from([None, ".", ","]), st.booleans(), st.booleans()),
)
def test_arrow_number_cast_agrees_with_number_parser(texts, number_format):
    if (numbers := _cast_plain_numbers(pa.array(texts), number_format)) is not None:
        column = Column("x", np.array(texts, dtype=object), number_format=number_format)
        np.testing.assert_array_equal(numbers, column.parse_numbers())


def test_long_cells_are_read_and_the_global_limit_is_restored(tmp_path, monkeypatch):
    path, global_limit = write_file(tmp_path, f"id,text,x\na,{'w' * 150_000},1\n"), csv.field_size_limit()
    assert read_items(path, Columns(text="text")).text_columns["text"] == ["w" * 150_000]
    assert csv.field_size_limit() == global_limit < 150_000
    monkeypatch.setattr(limits, "MAX_CELL_LENGTH", 140_000)
    with pytest.raises(ValueError, match="line 2: a cell exceeds 140,000"):
        read_pool(path, None, Columns(shown=["text"]))


def test_file_too_large_for_memory_is_refused_from_its_first_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "get_total_memory", lambda: 1_000_000)
    with pytest.raises(MemoryError, match=r"about 5,0\d\d rows"):
        read_pool(write_file(tmp_path, "aa,b\n" + "1,no\n" * 5000), None, Columns())


def test_confidences_may_have_commas_and_percent_signs(tmp_path):
    path = write_file(tmp_path, "id;label;confidence\na;x;0,9\nb;x;90%\nc;x;12,5 %\nd;x;1,000\n")
    assert [record[3] for record in labels.read_weak_label_table(path, "id")[1]] == [0.9, 0.9, 0.125, 1]


@pytest.mark.parametrize("value", ["#NAME?", "#N/A", "#DIV/0!", "#REF!", "#WERT!", "#¿NOMBRE?", "Err:508"])
def test_error_values_are_refused_as_labels(tmp_path, value):
    with pytest.raises(ValueError, match=r"line 3: .*error value"):
        labels.read_weak_label_table(write_file(tmp_path, f"id,label\na,cat\nb,{value}\n"), "id")
    with pytest.raises(ValueError, match="error value"):
        labels.read_label_mapping({"b": value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip_rows": -1}, "skip_rows must be a non-negative integer, got -1"),
        ({"quoting": "all"}, "quoting must be .* got 'all'"),
        ({"decimal_comma": True, "decimal_point": True}, "mutually exclusive"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ReadOptions(**options)
