import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestNeighbors

import sparseharmonic as sh
from sparseharmonic.graph import closed_components
from sparseharmonic.neighbors import search
from tests.graph.reference import assert_weights, assert_well_formed, make_gaussian_points

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def measure_accuracy(graph, y, budget):
    learner = sh.ActiveLearner(graph)
    for _ in range(budget // 10):
        rows = learner.query(10)
        learner.teach(rows, y[rows])
    return np.mean(learner.predict() == y)


def make_documents(n=800):
    """Return unit rows of words from four topics, sparse enough that the origin is the nearest point to each."""
    rng = np.random.default_rng(0)
    y = np.arange(n) % 4
    X = rng.random((n, 2000)) * (
        rng.random((n, 2000)) < np.where(np.arange(2000) // 150 == y[:, None], 0.1, 0.01)
    )
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


DOCUMENTS, TOPICS = make_documents()
HUBS = {
    "empty": (np.zeros((1, 2000)), "euclidean"),
    "empty, repeated": (np.zeros((30, 2000)), "euclidean"),
    "nearly empty": (1e-3 * np.eye(15, 2000), "euclidean"),
    "mean": (DOCUMENTS.mean(axis=0, keepdims=True), "euclidean"),
    "mean under cosine": (DOCUMENTS.mean(axis=0, keepdims=True), "cosine"),
}


@pytest.mark.parametrize("name", HUBS)
@pytest.mark.parametrize("construction", ["built", "hubs added", "rows added"])
def test_hubs_leave_other_edges_unchanged(name, construction):
    extra, metric = HUBS[name]
    X = sparse.csr_array(np.vstack([DOCUMENTS[:500], extra, DOCUMENTS[500:]]))
    split_row = {"built": X.shape[0], "hubs added": 500, "rows added": 600}[construction]
    graph = sh.knn_graph(X[:split_row], metric=metric)
    graph = graph if construction == "built" else graph.extended(X[split_row:])
    assert_well_formed(graph)
    others = np.r_[:500, 500 + len(extra) : X.shape[0]]
    baseline = sh.knn_graph(sparse.csr_array(DOCUMENTS), metric=metric).weights
    np.testing.assert_allclose(graph.weights[others][:, others].toarray(), baseline.toarray(), rtol=1e-9)
    assert not graph.components.any()


def test_empty_document_affects_neither_accuracy_nor_links(tmp_path):
    sh.knn_graph(np.vstack([DOCUMENTS[:750], np.zeros(2000)])).save(tmp_path / "graph")
    graph = sh.Graph.load(tmp_path / "graph")
    assert measure_accuracy(graph, TOPICS[:751], 20) > 0.96
    assert graph.links(DOCUMENTS[750:])[:, [750]].nnz == 0
    assert graph.links(np.zeros((1, 2000)))[0, 750] == 1
    assert graph.extended(np.zeros((1, 2000))).first_copy[-1] == 750


@pytest.mark.parametrize("with_features", [False, True])
def test_hubs_are_removed_from_precomputed_lists(with_features):
    X = np.vstack([DOCUMENTS[:300], np.zeros(2000)])
    distances, indices = NearestNeighbors(n_neighbors=10).fit(X).kneighbors()
    graph = sh.graph_from_neighbors(indices, distances, features=X if with_features else None)
    assert graph.weights[[300]].nnz == 10


def test_hub_is_removed_in_small_pool():
    assert sh.knn_graph(np.vstack([DOCUMENTS[:60], np.zeros(2000)])).weights[[60]].nnz == 10


def test_hub_is_removed_in_large_pool(monkeypatch):
    monkeypatch.setattr(search, "MAX_EXACT_COST", 1e6)
    X = make_gaussian_points(3050, 20) @ make_gaussian_points(20, 60, seed=1)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[0] = 0
    X[1:] += 0.15 * make_gaussian_points(3049, 60, seed=2)
    graph = sh.knn_graph(X[:3000])
    assert graph.links(X[3000:])[:, [0]].nnz == 0
    for candidate in (graph, graph.extended(X[3000:])):
        assert candidate.weights[[0]].nnz == 10
        assert np.diff(candidate.weights.indptr).min() >= 7


def test_hub_removal_never_empties_a_precomputed_list():
    graph = sh.graph_from_neighbors([[1]] + [[0]] * 30 + [[i] for i in range(69)], np.ones((100, 1)))
    assert not graph.components.any()


def test_persistent_hubs_warn():
    with pytest.warns(UserWarning, match="metric='cosine'"):
        sh.knn_graph(sparse.diags_array(np.linspace(1, 2, 400)))


def make_near_duplicates(copy_count, noise):
    X, y = load_digits(return_X_y=True)
    X, y = np.repeat(X[:300], copy_count, axis=0), np.repeat(y[:300], copy_count)
    return X * (1 + noise * make_gaussian_points(*X.shape)), y


@pytest.mark.parametrize(
    ("copy_count", "noise", "min_accuracy"), [(11, 1e-7, 0.97), (8, 1e-3, 0.97), (11, 0.1, 0.94)]
)
def test_near_duplicates_are_classified_accurately(copy_count, noise, min_accuracy):
    X, y = make_near_duplicates(copy_count, noise)
    assert measure_accuracy(sh.knn_graph(X), y, 30) >= min_accuracy


def test_labels_propagate_to_templated_messages():
    rng = np.random.default_rng(0)
    y = np.arange(120) % 6
    templates = (np.arange(600) // 6 == y[:, None]) * (rng.random((120, 600)) < 0.8) | (
        rng.random((120, 600)) < 0.01
    )
    X = np.repeat(templates, 20, axis=0).astype(float)
    X[np.arange(2400), rng.integers(36, 600, 2400)] += 1
    assert measure_accuracy(sh.knn_graph(sparse.csr_array(X), metric="cosine"), np.repeat(y, 20), 30) >= 0.99


@pytest.mark.parametrize("size", [11, 15, 20, 25])
def test_group_of_any_size_is_connected_to_neighboring_groups(size):
    templates = make_gaussian_points(120, 6)
    X = np.hstack([templates.repeat(size, axis=0), 0.01 * np.tile(np.eye(size), (120, 1))])
    edges = sh.knn_graph(X).weights.tocoo()
    is_connected = np.zeros((120, 120), dtype=bool)
    is_connected[edges.row // size, edges.col // size] = True
    nearest = NearestNeighbors(n_neighbors=8).fit(templates).kneighbors(return_distance=False)
    assert np.take_along_axis(is_connected, nearest, axis=1).all()


def test_nested_groups_are_connected():
    X = (
        make_gaussian_points(40)[:, None, None]
        + 1e-3 * make_gaussian_points(480, seed=1).reshape(40, 12, 1, 5)
    ).repeat(12, axis=2)
    graph = sh.knn_graph(X.reshape(-1, 5) + 1e-6 * make_gaussian_points(5760, seed=2))
    assert_well_formed(graph)
    assert not graph.components.any()


def test_appended_groups_match_rebuild():
    X = np.random.default_rng(1).permutation(
        make_gaussian_points(60).repeat(12, axis=0) + 1e-6 * make_gaussian_points(720, seed=1)
    )
    rebuilt = sh.knn_graph(X)
    assert not rebuilt.components.any()
    assert_weights(sh.knn_graph(X[:200]).extended(X[200:]), rebuilt)


@pytest.mark.parametrize("noise", [1e-7, 1e-2])
def test_large_pool_of_groups_is_connected_and_takes_new_points(monkeypatch, noise):
    monkeypatch.setattr(search, "MAX_EXACT_COST", 1e6)
    centers = make_gaussian_points(400, 5) @ make_gaussian_points(5, 20, seed=1)
    X = centers.repeat(12, axis=0) + noise * make_gaussian_points(4800, 20, seed=2)
    graph = sh.knn_graph(X)
    assert not graph.components.any()
    links = graph.links(centers).tocoo()
    np.testing.assert_array_equal(links.col // 12, links.row)
    assert not graph.extended(X[:24] + 100).components.any()


def test_explicit_weights_are_not_modified():
    W = sparse.block_diag([sparse.csr_array(1 - np.eye(3))] * 100 + [sparse.csr_array((400, 400))]).tolil()
    W[300, 301:] = W[301:, 300] = 1
    assert_weights(sh.Graph(W), W.toarray(), rtol=0)


@pytest.mark.parametrize("dimension", [2, 10])
@pytest.mark.parametrize("spread", [1, 1e-3])
def test_outlying_group_is_weakly_connected(dimension, spread):
    X = np.vstack(
        [
            make_gaussian_points(970, dimension),
            10 * np.eye(1, dimension) + spread * make_gaussian_points(30, dimension, seed=1),
        ]
    )
    graph = sh.knn_graph(X)
    assert not graph.components.any()
    assert graph.weights[970:, :970].sum() < 1e-4 * graph.weights[970:].sum()


def test_interior_group_is_strongly_weighted():
    X = np.vstack([make_gaussian_points(970, 10), 0.5 + 1e-3 * make_gaussian_points(30, 10, seed=1)])
    weights = sh.knn_graph(X).weights
    assert weights[970:, :970].sum() > 2e-3 * weights[970:].sum()


@pytest.mark.parametrize("max_sweep_count", [1, 16])
@pytest.mark.parametrize("seed", range(20))
def test_closed_components_match_transitive_closure(monkeypatch, seed, max_sweep_count):
    monkeypatch.setattr(closed_components, "MAX_SWEEP_COUNT", max_sweep_count)
    monkeypatch.setattr(closed_components, "MIN_BLOCK_ROWS", 7)
    rng = np.random.default_rng(seed)
    successors = ((np.arange(60)[:, None] + rng.integers(-3, 4, (60, 2))) % 60).astype(np.int32)
    successors[rng.random((60, 2)) < 0.1] = -1
    sizes, is_reachable = rng.integers(1, 3, 60), np.eye(60, 61)
    np.put_along_axis(is_reachable, successors, 1, axis=1)
    is_reachable = np.linalg.matrix_power(is_reachable[:, :60], 64) > 0
    expected = (is_reachable <= is_reachable.T).all(axis=1) & (is_reachable @ sizes <= 5)
    labels = closed_components.label_closed_components(successors, sizes, 5)
    np.testing.assert_array_equal(labels >= 0, expected)
    np.testing.assert_array_equal(
        labels[expected, None] == labels[expected], is_reachable[expected][:, expected]
    )
