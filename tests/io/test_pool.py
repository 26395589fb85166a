"""Matrices, the join of features with items, and the roles of columns."""

import errno
import mmap

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparseharmonic.app.io import limits
from sparseharmonic.app.io.edges import read_edges
from sparseharmonic.app.io.pool import Columns, ItemList, read_items, read_pool
from sparseharmonic.preprocessing.table_encoder import to_dense

IDS, TEXTS = ["007", "NA", "3.0"], ["hello, you", "café", "a;b"]
FEATURES = [[0.5, 1], [1.5, -2], [2, 300]]


def write_file(directory, text, name="pool.csv"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


def assert_expected_pool(rows):
    assert (rows.listing.ids, list(rows.listing.shown.values())) == (IDS, [TEXTS])
    assert to_dense(rows.features).tolist() == FEATURES


@pytest.mark.parametrize("kind", ["npy", "npz", "named npz", "sparse npz", "CSR parts", "array", "sparse"])
def test_matrices_take_ids_and_texts_from_the_items(tmp_path, kind):
    dense, csr, path = np.array(FEATURES), sparse.csr_array(FEATURES), tmp_path / "pool.npz"
    source = {"array": dense, "sparse": csr.tocoo(), "npy": tmp_path / "pool.npy"}.get(kind, path)
    np.save(tmp_path / "pool.npy", dense)
    if kind == "sparse npz":
        sparse.save_npz(path, csr)
    elif kind == "CSR parts":
        np.savez(path, data=csr.data, indices=csr.indices, indptr=csr.indptr, shape=csr.shape, y=[0, 1, 0])
    else:
        np.savez(path, **({"vectors": dense} if kind == "npz" else {"y": np.eye(3), "X": dense}))
    items = write_file(tmp_path, 'id,text,label\n007,"hello, you",a\nNA,café,b\n3.0,a;b,a\n')
    assert_expected_pool(read_pool(source, items, Columns()))


def test_items_are_joined_by_id_when_both_tables_have_ids(tmp_path):
    features = write_file(tmp_path, "key,x,y\n007,0.5,1\nNA,1.5,-2\n3.0,2,300\n")
    items = 'Key,text\nspare,none\n3,a;b\n007,"hello, you"\nNA,café\n'
    assert_expected_pool(read_pool(features, write_file(tmp_path, items, "items.csv"), Columns("key")))
    with pytest.raises(ValueError, match=r"line 3: id 'NA' is not in .*items.csv"):
        read_pool(features, write_file(tmp_path, items.replace("NA", "N/A"), "items.csv"), Columns("key"))
    with pytest.raises(ValueError, match=r"items\.csv has no column 'key'"):
        read_pool(
            features, write_file(tmp_path, "doc,note\n3.0,c\nNA,b\n007,a\n", "items.csv"), Columns("key")
        )


def test_join_by_order_requires_equal_row_counts(tmp_path):
    with pytest.raises(ValueError, match=r"has 2 rows below its header and the array has 3"):
        read_pool(np.array(FEATURES), write_file(tmp_path, "text\none\ntwo\n"), Columns())


def test_a_matrix_has_no_named_columns():
    with pytest.raises(ValueError, match=r"no column 'id'.*--items"):
        read_pool(np.array(FEATURES), None, Columns("id"))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones(3), r"one row for each item, but has shape \(3,\)"),
        (np.array([["a"]]), "must hold numbers"),
        (np.array([[1.0], [np.nan]]), r"row 1 \(counting from 0\)"),
        (sparse.csr_array([[0, 0], [0, 1], [np.inf, 0]]), r"row 2 \(counting from 0\)"),
        (np.empty((0, 2)), "has no rows"),
        (np.empty((2, 0)), "has no features"),
        (np.broadcast_to(np.nan, (limits.MAX_ROWS + 1, 2)), "rows exceed the limit of 100,000,000"),
        (np.broadcast_to(np.nan, (2, limits.MAX_FEATURES + 1)), "features exceed the limit of 100,000"),
    ],
)
def test_invalid_matrices_are_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        read_pool(matrix, None, Columns())


def test_pickled_truncated_and_ambiguous_arrays_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]], dtype=object))
    np.savez(tmp_path / "two.npz", train=np.eye(3), test=np.eye(3))
    (tmp_path / "truncated.npz").write_bytes((tmp_path / "two.npz").read_bytes()[:100])
    for name, message in {
        "objects.npy": "plain numbers",
        "truncated.npz": "damaged",
        "two.npz": "features X",
    }.items():
        with pytest.raises(ValueError, match=message):
            read_pool(tmp_path / name, None, Columns())


def test_arrays_that_exceed_memory_are_refused(tmp_path, monkeypatch):
    def raise_out_of_memory(*_, **__):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    with pytest.raises(MemoryError, match="GB of memory"):
        read_pool(np.broadcast_to(np.nan, (limits.MAX_ROWS, limits.MAX_FEATURES)), None, Columns())
    np.save(tmp_path / "huge.npy", np.eye(3))
    monkeypatch.setattr(mmap, "mmap", raise_out_of_memory)
    with pytest.raises(MemoryError, match=r"huge\.npy is .* GB, more memory"):
        read_pool(tmp_path / "huge.npy", None, Columns())


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("pool.feather", "to_feather", "a .feather file is not read"),
        ("pool.csv", "to_feather", "is not text"),
        ("pool.dat", "to_pickle", "is not text"),
    ],
)
def test_other_binary_formats_are_refused(tmp_path, name, method, message):
    getattr(pd.DataFrame({"x": [1.5]}), method)(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_pool(tmp_path / name, None, Columns())


def test_items_are_read_without_features():
    frame = pd.DataFrame({"id": IDS, "Text": TEXTS, "x": 1, "y": 2})
    items = read_items(frame, Columns(text="text", ignored=["y"]))
    assert (items.ids, items.text_columns["text"], list(items.shown)) == (IDS, TEXTS, ["Text", "x"])
    assert list(read_items(frame, Columns(text="text", shown=["x"])).shown) == ["x"]
    with pytest.raises(ValueError, match="has no rows"):
        read_items(frame[:0], Columns(text="text"))


def test_text_columns_may_be_in_the_table_of_features():
    frame = pd.DataFrame({"title": IDS, "body": TEXTS, "x": [1, 2, 3]})
    rows = read_pool(frame, None, Columns(text=["title", "body"]))
    assert (rows.listing.text_columns, rows.feature_columns) == ({"title": IDS, "body": TEXTS}, ["x"])


def test_features_are_shown_with_their_original_text(tmp_path):
    path = write_file(tmp_path, 'id,price,plan,label\na,"$1,200.50",Pro,x\nb,007,Pro,y\n')
    rows = read_pool(path, None, Columns(choose=True, show_features=True))
    assert rows.listing.shown == {"price": ["$1,200.50", "007"], "plan": ["Pro", "Pro"]}
    wide = pd.DataFrame(np.eye(4, 101)).assign(plan="pro", vector=list(np.eye(4)))
    assert list(read_pool(wide, None, Columns(choose=True, show_features=True)).listing.shown) == ["plan"]


def test_edges_are_matched_with_given_nodes(tmp_path):
    path = write_file(tmp_path, "source,target\n2.0,1\n")
    rows = read_edges(path, ItemList("nodes", ids=["9", "1.0", "2"]), Columns())
    assert rows.features.toarray().tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]
    with pytest.raises(ValueError, match=r"line 2: the source '2\.0' is not an id in nodes"):
        read_edges(path, ItemList("nodes", ids=["1"]), Columns())
    path = write_file(
        tmp_path, "%%MatrixMarket matrix coordinate real general\n2 2 1\n2 1 0.5\n", "graph.mtx"
    )
    assert read_edges(path, pd.DataFrame({"name": ["a", "b"]}), Columns()).features[0, 1] == 0.5
