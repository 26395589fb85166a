import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparseharmonic.app.benchmarks.inputs import PoolSource, read_labeled_pool
from sparseharmonic.app.benchmarks.suite import discover_pools
from tests.benchmarks.fixtures import save_graph

X = np.array([[1, 0], [2, 0], [1, 5]], dtype=np.uint8)
Y = np.array([0, 1, 1])


def read_file(path, target="class", **options):
    return read_labeled_pool(PoolSource(str(path), **options), target)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet"])
def test_the_label_column_is_never_a_feature(tmp_path, suffix):
    frame = pd.DataFrame({"id": list("abcd"), "x": [1.5, 2.5, 3.0, 4.0], "Kind": [0, 1, 1, 0]})
    path = tmp_path / f"pool{suffix}"
    (frame.to_parquet if suffix == ".parquet" else frame.to_csv)(path, index=False)
    pool = read_file(path, label_column="kind", as_is=True)
    np.testing.assert_array_equal(pool.features.matrix, frame[["x"]])
    assert (pool.y.tolist(), pool.class_names) == ([0, 1, 1, 0], ["0", "1"])
    with pytest.raises(ValueError, match="no column 'label'; pass --label-column with one of id, x, Kind"):
        read_file(path)


def test_unlabeled_rows_are_excluded_and_spellings_are_merged(tmp_path, caplog):
    (tmp_path / "pool.csv").write_text("x,label\n1,Cat\n2,\n3,cat \n4,dog\n5,?\n")
    pool = read_file(tmp_path / "pool.csv", as_is=True)
    assert pool.features.matrix.ravel().tolist() == [1, 3, 4]
    assert (pool.y.tolist(), pool.class_names) == ([0, 0, 1], ["Cat", "dog"])
    assert "2 rows with no label" in caplog.text


@pytest.mark.parametrize(("target", "labels"), [("class", ("none", "-")), ("number", ("1.5", "2"))])
def test_missing_value_markers_are_not_labels(tmp_path, caplog, target, labels):
    (tmp_path / "pool.csv").write_text("x,label\n1,{}\n2,NA\n3,{}\n4,NaN\n".format(*labels))
    assert read_file(tmp_path / "pool.csv", target, as_is=True).features.matrix.ravel().tolist() == [1, 3]
    assert "'NA' or 'NaN' is read as no label" in caplog.text


def test_the_label_column_cannot_be_embedded(tmp_path):
    (tmp_path / "pool.csv").write_text("text,Label\nsoup,food\ngolf,sport\n")
    with pytest.raises(ValueError, match="includes the label column 'label'"):
        read_file(tmp_path / "pool.csv", embed="text, LABEL")


def test_a_class_is_found_under_another_spelling(tmp_path):
    (tmp_path / "pool.csv").write_text("x,label\n1,0.0\n2,1.0\n3,Cat\n")
    pool = read_file(tmp_path / "pool.csv")
    assert [pool.get_class_index(name) for name in ("1", "1.0", "cat", "dog")] == [1, 1, 2, None]


def test_tags_and_numbers_are_parsed(tmp_path):
    (tmp_path / "tags.csv").write_text("x,label\n1,a;b\n2,\n3,b\n4,none\n")
    assert read_file(tmp_path / "tags.csv", "tags").y.tolist() == [[1, 1], [0, 0], [0, 1], [0, 0]]
    numbers = np.arange(30) + 0.25
    pd.DataFrame({"x": np.sin(numbers), "label": numbers}).to_csv(tmp_path / "numbers.csv", index=False)
    np.testing.assert_array_equal(read_file(tmp_path / "numbers.csv", "number").y, numbers)
    for name in ("tags.csv", "numbers.csv"):
        with pytest.raises(ValueError, match="pass --target"):
            read_file(tmp_path / name)


def test_edges_features_and_labels_are_aligned_by_id(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,label\nc,x\na,y\nb,y\n")
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    (tmp_path / "features.csv").write_text("id,size,Label\na,1,y\nb,2,y\nc,3,x\n")
    files = {name: str(tmp_path / f"{name}.csv") for name in ("edges", "features")}
    pool = read_file(tmp_path / "nodes.csv", as_is=True, **files)
    sizes = pool.features.matrix.ravel()
    assert dict(zip(sizes.tolist(), pool.y.tolist(), strict=True)) == {1: 1, 2: 1, 3: 0}
    assert dict(zip(sizes.tolist(), pool.adjacency.sum(axis=1).tolist(), strict=True)) == {1: 1, 2: 2, 3: 1}


def test_an_archive_keeps_both_its_graph_and_its_features(tmp_path):
    W = sparse.csr_array(np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]]))
    save_graph(tmp_path / "both.npz", W, X=X, y=Y)
    pool = read_file(tmp_path / "both.npz", as_is=True)
    np.testing.assert_array_equal(pool.adjacency.toarray(), W.toarray())
    np.testing.assert_array_equal(pool.features.matrix, X)
    assert read_file(tmp_path / "both.npz", only="graph").features is None
    assert read_file(tmp_path / "both.npz", only="features").adjacency is None
    np.savez(tmp_path / "square.npz", X=W.toarray(), y=Y)
    assert read_file(tmp_path / "square.npz").adjacency.nnz == 4
    with pytest.raises(ValueError, match="--only graph needs a graph with features"):
        read_file(tmp_path / "square.npz", only="graph")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X}, "must contain the labels as y"),
        ({"X": X[0], "y": Y}, r"shape \(2,\)"),
        ({"X": X, "y": Y[:2]}, "each of 3 rows"),
        ({"X": X, "y": [0, np.nan, 1]}, "row 1 has nan"),
        ({"X": X, "y": [1, 1, 1]}, "the same label"),
        ({"X": X, "y": Y.astype(object)}, "plain arrays"),
        ({"X": X, "y": Y, "divisor": 0}, "divisor"),
        (
            {"adj_data": [1], "adj_indices": [7], "adj_indptr": [0, 1], "adj_shape": [1, 1], "y": [0]},
            "valid CSR",
        ),
    ],
)
def test_an_invalid_archive_is_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "invalid.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_file(tmp_path / "invalid.npz")


def test_pools_are_discovered_by_file_name(tmp_path):
    for name in (
        "a.csv.gz",
        "b.csv",
        "b.parquet",
        "web_nodes.csv",
        "web_edges.csv.gz",
        "notes.md",
        ".hidden.csv",
    ):
        (tmp_path / name).touch()
    save_graph(tmp_path / "cited.npz", sparse.eye_array(3, format="csr"), X=X, y=Y)
    assert discover_pools(tmp_path) == {
        "a": {"data": "a.csv.gz"},
        "b.csv": {"data": "b.csv"},
        "b.parquet": {"data": "b.parquet"},
        "cited": {"data": "cited.npz"},
        "cited-graph": {"data": "cited.npz", "only": "graph"},
        "web": {"data": "web_nodes.csv", "edges": "web_edges.csv.gz"},
    }
