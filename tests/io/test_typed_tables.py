"""Parquet, data frames and JSON Lines, whose cells have types."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparseharmonic.app.io import label_studio, selection
from sparseharmonic.app.io import labels as label_reader
from sparseharmonic.app.io.pool import Columns, read_items, read_pool


@pytest.fixture(params=["frame", "parquet", "jsonl"])
def save_frame(request, tmp_path):
    def save(frame):
        path = tmp_path / f"table.{request.param}"
        if request.param == "parquet":
            frame.to_parquet(path)
        elif request.param == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        return frame if request.param == "frame" else path

    return save


@pytest.mark.parametrize("drop", [True, False])
@pytest.mark.parametrize("ids", [range(1, 61), range(180, 0, -3), [n * n for n in range(60)]])
def test_ids_in_the_index_are_read(tmp_path, ids, drop):
    frame = pd.DataFrame({"x": np.arange(60) / 7, "id": ids, "label": "a"}).set_index("id", drop=drop)
    if isinstance(ids, range):
        frame.index = pd.RangeIndex(ids, name="id")
    frame.to_parquet(tmp_path / "pool.parquet")
    for source in (frame, tmp_path / "pool.parquet"):
        pool = read_pool(source, None, Columns())
        assert (pool.listing.ids, pool.feature_columns) == (list(map(str, ids)), ["x"])
        assert [each.id for each in label_reader.read_label_table(source, "id").answers] == pool.listing.ids


def test_other_index_is_reported_and_stale_index_is_refused(tmp_path, caplog):
    path = tmp_path / "pool.parquet"
    pd.DataFrame({"x": [0.5, 1.5]}, index=pd.RangeIndex(5, 7, name="key")).to_parquet(path)
    assert read_pool(path, None, Columns()).feature_columns == ["x"]
    assert "index 'key' is not used" in caplog.text
    assert read_pool(path, None, Columns("key")).listing.ids == ["5", "6"]
    pq.write_table(pq.read_table(path).slice(1), path)
    with pytest.raises(ValueError, match="index 'key' is for 2 rows"):
        read_pool(path, None, Columns("key"))


def test_tensors_and_nested_lists_are_features(tmp_path):
    values = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    for column in (pa.FixedShapeTensorArray.from_numpy_ndarray(values), pa.array(values.tolist())):
        pq.write_table(pa.table({"image": column}), tmp_path / "pool.parquet")
        assert (
            read_pool(tmp_path / "pool.parquet", None, Columns()).features.tolist()
            == values.reshape(3, 4).tolist()
        )


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ([1.0, np.nan, 0.0], ["1", "", "0"]),
        ([["ham"], ["spam"], []], ["ham", "spam", ""]),
        ([[2.0], None, [None]], ["2", "", ""]),
        ([0.5, 2.0, None], ["0.5", "2", ""]),
        (pd.array([1, None, 0], "Int64"), ["1", "", "0"]),
        (pd.Categorical([1.0, None, 0.0]), ["1", "", "0"]),
        ([True, None, False], ["True", "", "False"]),
        (["nan", "1.0", None], ["nan", "1.0", ""]),
    ],
)
def test_typed_labels_are_converted_to_text(save_frame, column, labels):
    sheet = label_reader.read_label_table(
        save_frame(pd.DataFrame({"id": [7.0, 8.0, 9.0], "label": column})), "id"
    )
    assert [(each.id, each.label) for each in sheet.answers] == list(zip("789", labels, strict=True))


def test_bytes_and_floats_become_plain_keys(tmp_path):
    table = pa.table({"id": [b"r16", b"\xff\x01", b"c"], "label": pa.array([1, 0.1, np.nan], pa.float32())})
    pq.write_table(table, tmp_path / "answers.parquet")
    first, second, third = label_reader.read_label_table(tmp_path / "answers.parquet", "id").answers
    assert (first.id, first.label) == ("r16", "1")
    assert (second.id, second.label, third.label) == ("ff01", "0.1", "")


def test_float_ids_match_their_csv_form(tmp_path):
    items = pd.DataFrame({"id": [2.0, 1.0], "text": ["two", "one"]})
    (tmp_path / "pool.csv").write_text("id,x\n1.0,5\n2.0,6\n")
    assert read_pool(tmp_path / "pool.csv", items, Columns()).listing.shown == {"text": ["one", "two"]}


def test_mixed_type_labels_are_read():
    frame = pd.DataFrame({"id": list("abcd"), "label": [1, "cat", pd.NA, ["dog"]]})
    assert [each.label for each in label_reader.read_label_table(frame, "id").answers] == [
        "1",
        "cat",
        "",
        "dog",
    ]


@pytest.mark.parametrize(
    ("column", "message"),
    [([["a"], ["a", "b"]], "--target tags"), ([None, {"a": 1}], "one value"), ([1.0, 1e17], "too large")],
)
def test_inexact_or_multiple_label_values_are_refused(save_frame, column, message):
    with pytest.raises(ValueError, match=f"(row|line) 2: 'label' .*{message}"):
        label_reader.read_label_table(save_frame(pd.DataFrame({"id": [1, 2], "label": column})), "id")


def test_corrupt_page_and_directory_are_refused(tmp_path):
    path = tmp_path / "pool.parquet"
    pq.write_table(pa.table({"x": np.arange(5000) / 3}), path)
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 200 + content[204:])
    with pytest.raises(ValueError, match=r"pool\.parquet is damaged"):
        read_pool(path, None, Columns())
    (tmp_path / "parts.parquet").mkdir()
    with pytest.raises(IsADirectoryError, match=r"parts\.parquet is a directory"):
        read_pool(tmp_path / "parts.parquet", None, Columns())


def test_json_lines_hold_items_features_and_labels(tmp_path):
    records = [{"id": 10**20 + row, "text": "half \ud83d", "vector": [row, 0.5]} for row in range(300)]
    records[-1]["label"] = ["cat"]
    for name in ("pool.jsonl", "pool.json"):
        (tmp_path / name).write_text("\r\n".join(map(json.dumps, records)) + "\n\n", "utf-8-sig")
    pool = read_pool(tmp_path / "pool.jsonl", None, Columns(shown=["text"]))
    assert (pool.listing.ids[1], pool.listing.shown["text"][0]) == ("100000000000000000001", "half \ufffd")
    assert pool.features.tolist() == [[row, 0.5] for row in range(300)]
    for sheet in (
        label_reader.read_label_table(tmp_path / "pool.jsonl", "id"),
        label_studio.read_export(tmp_path / "pool.json", "id"),
    ):
        assert [each[:3] for each in sheet.answers if each.label] == [("line 300", str(10**20 + 299), "cat")]


@pytest.mark.parametrize("index_name", ["__null_dask_index__", "ticket"])
def test_row_index_is_not_a_feature(tmp_path, index_name):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5]}, index=pd.Index([1, 4, 9], name=index_name))
    frame.to_parquet(tmp_path / "part", index=True)
    for source in (frame, tmp_path / "part"):
        assert read_pool(source, None, Columns()).feature_columns == ["x"]


def test_decimals_and_out_of_range_dates_become_text(tmp_path):
    ids = pa.array([Decimal(0), Decimal(100), Decimal("1.5")], pa.decimal128(38, 10))
    table = pa.table({"id": ids, "x": [1, 2, 3], "due": pa.array([0, 2**63 - 1, None], pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "pool.parquet")
    listing = read_pool(tmp_path / "pool.parquet", None, Columns(shown=["due"])).listing
    first, out_of_range, missing = listing.shown["due"]
    assert (listing.ids, first, missing) == (["0", "100", "1.5"], "1970-01-01 00:00:00", "")
    assert str(2**63 - 1) in out_of_range


def test_rejected_and_ignored_labels_are_dropped(save_frame):
    frame = pd.DataFrame({"id": [1, 2, 3], "label": "cat", "answer": ["accept", "reject", "ignore"]})
    sheet = label_reader.read_label_table(save_frame(frame), "id", pool_columns=["answer"])
    assert [each.label for each in sheet.answers] == ["cat", "", ""]
    assert [record[1] for record in label_reader.read_weak_label_table(save_frame(frame), "id")[1]] == ["1"]
    sheet = label_reader.read_label_table(
        save_frame(frame.assign(suggestion="dog")), "id", pool_columns=["answer"]
    )
    assert [each.label for each in sheet.answers] == ["cat"] * 3


def test_json_table_requires_one_object_per_row(tmp_path):
    frame, path = pd.DataFrame({"id": ["a", "b"], "label": ["cat", "dog"]}), tmp_path / "answers.json"
    frame.to_json(path, orient="records", indent=2)
    assert [each[1:3] for each in label_studio.read_export(path, "id").answers] == [
        ("a", "cat"),
        ("b", "dog"),
    ]
    for orient in ("columns", "index", "table", "values"):
        frame.to_json(path, orient=orient)
        with pytest.raises(ValueError, match=r"an object for each row|each row is an object"):
            read_items(path, Columns(text="label"))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, None, 2.0], "row 2: feature 'x' is missing"),
        ([[1, 2], [1], [3, 4]], "row 2: 'x' holds 1 number.* and most rows 2"),
        ([[1, 2], None, [3, 4]], "row 2: 'x' holds 0 numbers"),
        ([[1, 2], [3, 4], [5, None]], "row 3: feature 'x' is missing"),
        (["a", "b", "c"], "row 1: feature 'x' is 'a'"),
        ([{"a": 1}] * 3, "row 1: .*column of its own"),
    ],
)
def test_invalid_parquet_features_are_located(tmp_path, column, message):
    pq.write_table(pa.table({"id": [1, 2, 3], "x": column}), tmp_path / "pool.parquet")
    with pytest.raises(ValueError, match=message):
        read_pool(tmp_path / "pool.parquet", None, Columns())


@pytest.mark.parametrize("levels", [["3.1", "3.10", "AA", "Aa", "NA"], [1, 2, 30], [2**62, 2**62 + 1]])
@pytest.mark.parametrize("kind", ["pandas", "arrow", "parquet"])
def test_declared_levels_stay_distinct_also_in_a_later_csv_file(tmp_path, monkeypatch, levels, kind):
    monkeypatch.setattr(selection, "DEFAULT_BATCH_SIZE", 4)
    frame = pd.DataFrame({"x": pd.Categorical(sorted(levels * 3))})
    frame.to_parquet(tmp_path / "pool.parquet")
    source = {"pandas": frame, "arrow": pa.table(frame), "parquet": tmp_path / "pool.parquet"}[kind]
    rows = read_pool(source, None, Columns(choose=True))
    assert sorted(rows.encoding.codings[0].levels) == sorted(map(str, levels))
    frame[:6].to_csv(tmp_path / "new.csv", index=False)
    new_rows = read_pool(tmp_path / "new.csv", None, Columns(encoding=rows.encoding))
    np.testing.assert_array_equal(new_rows.features, rows.features[:6])
    assert rows.features.any(axis=1).all()
