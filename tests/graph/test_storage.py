import os
import pickle
import resource
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparseharmonic.graph import Graph, get_neighbor_index, io, knn_graph
from sparseharmonic.graph.graph import get_checksum
from sparseharmonic.preprocessing import FeatureMatrix
from tests.graph.reference import assert_weights, make_gaussian_points, make_sparse_rows

X = make_gaussian_points(40)


@pytest.fixture
def path(tmp_path):
    knn_graph(X, 3).save(tmp_path / "graph")
    return tmp_path / "graph"


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (X[np.r_[:40, 0, 0]], {}),
        (X[:1], {}),
        (np.asfortranarray(100 * X).astype(np.int16), {"weights": "gaussian", "bandwidth": 90}),
        (X, {"weights": "gaussian", "bandwidth": [1, 2, 3, 4, np.inf]}),
        (sparse.csr_array(make_sparse_rows(40)), {"weights": "cosine", "n_neighbors": 4}),
    ],
)
@pytest.mark.parametrize("include_features", [True, False])
def test_save_and_load_round_trip(path, data, options, include_features):
    graph, new = knn_graph(data, **options), data[:7] * 1.5
    graph.save(path, features=include_features)
    assert os.listdir(path.parent) == ["graph"]
    loaded = Graph.load(path, features=None if include_features else data)
    assert loaded.features.dtype == data.dtype
    assert_weights(loaded, graph, rtol=0)
    assert_weights(loaded.extended(new), graph.extended(new), rtol=0)
    assert (loaded.links(new) != graph.links(new)).nnz == 0


def test_omitted_features_must_match_on_load(path, tmp_path):
    Graph.load(path).save(path, features=False)
    Graph.load(path).save(path)
    assert Graph.load(path).features is None
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert Graph.load(path, features=mapped).features is mapped
    for wrong in (X[:-1], X[::-1], X[:, :4]):
        with pytest.raises(ValueError, match="not the ones"):
            Graph.load(path, features=wrong)


@pytest.mark.parametrize("W", [np.zeros((2, 2)), 1 - np.eye(40)])
def test_graph_without_features_round_trips(path, W):
    Graph(W).save(path)
    assert_weights(Graph.load(path), W)
    with pytest.raises(ValueError, match="not built from features"):
        Graph.load(path, features=X)


def test_failed_save_preserves_the_old_file(path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        knn_graph(X[:5]).save(path)
    assert os.listdir(path.parent) == ["graph"]
    assert Graph.load(path).n_points == 40


@pytest.mark.parametrize("limit", [10, 5000, 300_000, -10])
def test_file_size_limit_error_names_the_path(path, limit):
    graph, before = knn_graph(make_gaussian_points(2000)), resource.getrlimit(resource.RLIMIT_FSIZE)
    graph.save(contents := path.with_name("whole"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit % contents.stat().st_size, before[1]))
    try:
        with pytest.raises(OSError, match="File too large") as raised:
            graph.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert str(path) in str(raised.value)
    assert sorted(os.listdir(path.parent)) == ["graph", "whole"]
    assert Graph.load(path).n_points == 40


def test_corruption_at_any_offset_raises_or_has_no_effect(path):
    contents, expected = path.read_bytes(), Graph.load(path).extended(X + 1)
    error_count = 0
    for offset in range(0, len(contents), 29):
        path.write_bytes(contents[:offset] + bytes([contents[offset] ^ 0x55]) + contents[offset + 1 :])
        try:
            graph = Graph.load(path)
        except ValueError as error:
            error_count += "damaged" in str(error)
        else:
            assert_weights(graph.extended(X + 1), expected, rtol=0)
    assert error_count > 0.8 * len(contents) / 29


@pytest.mark.parametrize("name", ["weights_indices", "neighbours", "first"])
def test_out_of_range_indices_raise(path, name):
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays[name].flat[3] = 40
    with path.open("wb") as file:
        np.savez(file, **arrays)
    with pytest.raises(ValueError, match="damaged"):
        Graph.load(path)


@pytest.mark.parametrize(
    "write",
    [lambda file: None, lambda file: file.write(b"a,b"), lambda f: np.save(f, X), lambda f: np.savez(f, X=X)],
)
def test_other_file_types_raise(path, write):
    with path.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match="not a sparseharmonic graph"):
        Graph.load(path)


def test_newer_format_raises(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(io, "VERSION", io.VERSION + 1)
        knn_graph(X).save(path)
    with pytest.raises(ValueError, match=r"newer.*upgrade"):
        Graph.load(path)


def test_format_1_loads():
    graph = Graph.load(Path(__file__).with_name("format1.npz"))
    data = np.array([[0, 0], [1, 0], [0, 2], [4, 4], [1, 0], [7, 3], [3, 1]])
    np.testing.assert_array_equal(graph.features, data[:6])
    assert graph.weights[3, 5] == pytest.approx((np.exp(-4 * 10 / 20) + np.exp(-4 * 10 / 45)) / 2)
    assert_weights(graph.extended(data[6:]), knn_graph(data, 2))


@pytest.fixture
def map_small_files(monkeypatch):
    monkeypatch.setattr(io, "MIN_MAPPED_BYTES", 0)


@pytest.mark.usefixtures("map_small_files")
@pytest.mark.parametrize(
    "data", [X[np.r_[:40, 0]], X[:1], np.asfortranarray(X), sparse.csr_array(make_sparse_rows(40))]
)
def test_unmodified_large_file_is_mapped_without_validation(path, data, monkeypatch):
    graph = knn_graph(data)
    graph.save(path)
    monkeypatch.setattr(io, "_validate_parts", None)
    monkeypatch.setattr(io, "compute_checksum", None)
    loaded = Graph.load(path)
    assert not loaded.weights.data.flags.owndata
    assert loaded.first_copy.ctypes.data % 64 == 0
    assert get_checksum(loaded) == get_checksum(graph)
    np.testing.assert_array_equal(vars(loaded)["components"], graph.components)
    loaded.save(path)
    for candidate in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert_weights(candidate.extended(data * 1.5), graph.extended(data * 1.5), rtol=0)
    loaded.weights.data[:] = 7
    assert_weights(Graph.load(path), graph, rtol=0)


@pytest.mark.usefixtures("map_small_files")
@pytest.mark.parametrize("modification", ["in place", "in a copy that keeps its times"])
def test_modified_large_file_is_validated(path, modification):
    knn_graph(X, 3).save(path)
    contents, status = bytearray(path.read_bytes()), path.stat()
    target = path if modification == "in place" else path.with_name("copy")
    target.write_bytes(contents)
    assert_weights(Graph.load(target), knn_graph(X, 3), rtol=0)
    contents[contents.index(X.tobytes()) + 100] ^= 1
    target.write_bytes(contents)
    if target != path:
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(ValueError, match="damaged"):
        Graph.load(target)


def test_checksum_depends_on_the_weights(path):
    assert get_checksum(Graph.load(path)) == get_checksum(knn_graph(X, 3)) != get_checksum(knn_graph(X, 4))


def test_format_2_with_node_ids_loads():
    graph = Graph.load(Path(__file__).with_name("format2_nodes.npz"))
    assert graph.nodes.tolist() == ["c", "a", "isolated", "b"]
    assert_weights(graph, [[0, 0, 0, 2], [0, 0, 0, 0.5], [0, 0, 0, 0], [2, 0.5, 0, 0]], rtol=0)


def test_format_2_with_table_encoder_loads():
    graph = Graph.load(Path(__file__).with_name("format2_table.npz"))
    links = graph.links(pd.DataFrame({"size": [33.0], "color": ["g"]}))
    expected = [[0.046433, 0.412284, 0.007599, 0.047939, 0.01023, 0.046885, 0.047018, 0.381612]]
    np.testing.assert_allclose(links.toarray(), expected, atol=1e-6)


TABLE = pd.DataFrame(X).rename(columns=str).assign(color=["red", "green"] * 20)
SOURCES = {"vectors": X, "table": TABLE, "words": [f"document number {row % 7}" for row in range(40)]}


@pytest.mark.parametrize(
    "features", [X, sparse.csr_array(make_sparse_rows(40)), TABLE, SOURCES], ids=lambda _: ""
)
@pytest.mark.parametrize("as_node_features", [False, True])
def test_feature_matrix_round_trips(path, features, as_node_features):
    expected = FeatureMatrix.fit(features)
    (Graph(1 - np.eye(40), features=features) if as_node_features else knn_graph(expected)).save(path)
    graph = Graph.load(path)
    actual = graph.node_features if as_node_features else get_neighbor_index(graph).features
    assert (
        abs(actual.values - expected.values).max()
        == abs(actual.transform(features) - expected.values).max()
        == 0
    )
    np.testing.assert_array_equal(actual.feature_groups, expected.feature_groups)
    assert actual.sparse_sources.keys() == expected.sparse_sources.keys()
    for name, source in expected.sparse_sources.items():
        assert (actual.sparse_sources[name] != source).nnz == 0


def test_loaded_graph_rejects_reordered_columns(path):
    frame = pd.DataFrame(X, columns=list("abcde"))
    knn_graph(frame).save(path)
    with pytest.raises(ValueError, match="'b'"):
        Graph.load(path).links(frame[list("bacde")])
