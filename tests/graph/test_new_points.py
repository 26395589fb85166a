import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from sparseharmonic.graph import get_neighbor_index, knn_graph, out_of_sample
from sparseharmonic.neighbors import exact, index, search
from sparseharmonic.neighbors.space import Space
from tests.graph.reference import (
    assert_weights,
    assert_well_formed,
    compute_squared_distances,
    make_gaussian_points,
    make_sparse_rows,
)

pytestmark = pytest.mark.filterwarnings("error")
X = make_gaussian_points(150)
OPTIONS = [
    {},
    {"metric": "cosine"},
    {"weights": "unweighted"},
    {"weights": "cosine"},
    {"weights": "gaussian", "bandwidth": 4},
    {"n_neighbors": 1000},
]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("convert_pool", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("convert_new", [np.asarray, sparse.csr_array])
def test_links_match_reference(metric, convert_pool, convert_new, monkeypatch):
    monkeypatch.setattr("sparseharmonic.graph.out_of_sample.BLOCK_LINK_COUNT", 70)
    pool, new = make_sparse_rows(60), make_sparse_rows(20, seed=1)
    D = compute_squared_distances(new, pool, metric)
    radii = np.sort(D)[:, [9]]
    expected = np.exp(-4 * D / radii) * (radii >= D)
    links = knn_graph(convert_pool(pool), metric=metric).links(convert_new(new))
    assert isinstance(links, sparse.csr_array)
    np.testing.assert_allclose(links.toarray(), expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_distant_points_have_links_and_pool_rows_link_to_themselves(options):
    graph = knn_graph(np.vstack([X, X[:5]]), **options)
    distant_links = graph.links(np.vstack([1e6 * X[:3], np.full(5, 1e308), np.zeros(5)]))
    assert (distant_links.data > 0).all()
    np.testing.assert_allclose(distant_links.sum(axis=1), 1)
    np.testing.assert_array_equal(graph.links(X.astype(np.float32)).toarray(), np.eye(150, 155))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("data", [X, sparse.csr_array(make_sparse_rows(150))], ids=["dense", "sparse"])
def test_extending_equals_rebuilding(data, options):
    data = data[np.r_[:120, 3, 3, 118, 120:150, 149, 0]]
    graph = knn_graph(data[:1], **options)
    for start, stop in [(1, 4), (4, 100), (100, 101), (101, 155)]:
        before = graph.weights.toarray()
        extended = graph.extended(data[start:stop])
        assert_weights(extended, knn_graph(data[:stop], **options))
        assert_weights(graph, before, rtol=0)
        assert (graph.features.shape[0], extended.features.shape[0]) == (start, stop)
        graph = extended


def test_extending_with_kd_tree_equals_rebuilding(monkeypatch):
    expected = knn_graph(X)
    monkeypatch.setattr(exact, "MIN_KD_TREE_PAIRS", 0)
    assert_weights(knn_graph(X[:3]).extended(X[3:140]).extended(X[140:]), expected)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(arrays(np.int8, (16, 2), elements=st.integers(-2, 2)), st.integers(1, 15), st.integers(1, 5))
def test_extending_equals_rebuilding_with_ties_and_duplicates(data, split_row, k):
    extended, rebuilt = knn_graph(data[:split_row], k).extended(data[split_row:]), knn_graph(data, k)
    assert_weights(extended, rebuilt)
    np.testing.assert_array_equal(extended.first_copy, rebuilt.first_copy)


@pytest.fixture
def enable_approximate_search(monkeypatch):
    """Return a function that makes the search of a few thousand rows approximate."""

    def lower_thresholds():
        monkeypatch.setattr(search, "MAX_EXACT_COST", 1e7)
        monkeypatch.setattr(index, "LANDMARK_COUNT", 30)
        monkeypatch.setattr(out_of_sample, "ExactIndex", None)

    return lower_thresholds


@pytest.mark.parametrize("options", OPTIONS[:5], ids=str)
def test_large_pool_extends_by_beam_search(enable_approximate_search, options):
    data = make_gaussian_points(3300, 6) @ make_gaussian_points(6, 20, seed=1)
    data[1001:1013] += 100  # A separate group without a landmark, next to the last new point.
    data[-1], data[-2], data[20:90] = data[1001] + 0.1, data[7], data[5]
    graph, rebuilt = knn_graph(data[:3000], **options), knn_graph(data, **options)
    exact_links = copy.copy(graph).links(data[3000:])
    enable_approximate_search()
    extended = graph.extended(data[3000:])
    assert_well_formed(extended)
    assert abs(extended.weights - rebuilt.weights).sum() < 0.01 * rebuilt.weights.sum()
    assert extended.weights[-1, 1001] > 0
    assert extended.first_copy[-2] == 7
    assert abs(graph.links(data[3000:]) - exact_links).sum() < 0.01 * 300


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("convert", [np.float64, np.float16, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("use_beam_search", [False, True])
def test_distances_match_reference_for_any_chunking(
    enable_approximate_search, metric, convert, use_beam_search
):
    data = np.float16(30 * make_gaussian_points(1560, 4) @ make_gaussian_points(4, 20, seed=1)).astype(float)
    data[3] = 0
    pool, new = data[:1500], np.vstack([data[1500:], data[3:5]])
    graph = knn_graph(convert(pool), metric=metric)
    if use_beam_search:
        enable_approximate_search()
    links, distances = get_neighbor_index(graph).link_points(new)
    expected = np.sort(compute_squared_distances(new, pool, metric))[:, :10]
    expected[-2, 0] = 0  # A zero vector equals itself.
    np.testing.assert_allclose(distances[:, :3] ** 2, expected[:, :3], atol=1e-9)
    chunks = [get_neighbor_index(graph).link_points(chunk) for chunk in np.split(new, [1, 20])]
    np.testing.assert_array_equal(np.vstack([chunk.distances for chunk in chunks]), distances)
    assert (sparse.vstack([chunk.links for chunk in chunks]) != links).nnz == 0


def test_cosine_search_finds_rows_of_any_norm(enable_approximate_search):
    data = make_gaussian_points(1500, 4) @ make_gaussian_points(4, 20, seed=1)
    graph = knn_graph(data * np.resize([1e-300, 1, 1e300], 1500)[:, None], metric="cosine")
    enable_approximate_search()
    np.testing.assert_array_equal(graph.links(data[:30]).toarray(), np.eye(30, 1500))


def test_beam_width_adapts_to_high_intrinsic_dimension(enable_approximate_search):
    data = make_gaussian_points(3200, 40)
    graph = knn_graph(data[:3000], 4)
    expected = copy.copy(get_neighbor_index(graph)).link_points(data[3000:]).distances
    enable_approximate_search()
    assert (
        np.mean(get_neighbor_index(graph).link_points(data[3000:]).distances <= expected[:, -1:] * (1 + 1e-9))
        > 0.95
    )


def test_second_query_reads_few_pool_rows(enable_approximate_search, monkeypatch):
    data = make_gaussian_points(3001, 4) @ make_gaussian_points(4, 20, seed=1)
    graph = knn_graph(data[:3000])
    enable_approximate_search()
    graph.links(data[:1])
    row_counts, dense = [], Space.transform_dense
    monkeypatch.setattr(
        Space, "transform_dense", lambda space, rows: row_counts.append(len(rows)) or dense(space, rows)
    )
    graph.links(data[3000:])
    assert 0 < sum(row_counts) < 100


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_copied_graph_can_be_extended(clone):
    assert_weights(clone(knn_graph(X[:100])).extended(X[100:]), knn_graph(X))


@pytest.mark.parametrize("method", ["links", "extended"])
def test_invalid_new_points_and_modified_features_raise(method):
    data = X.copy()
    call_method = getattr(knn_graph(data), method)
    with pytest.raises(ValueError, match="4 features, but the pool has 5"):
        call_method(X[:, :4])
    with pytest.raises(ValueError, match="row 0 has NaN"):
        call_method(X * np.nan)
    data *= 2
    with pytest.raises(ValueError, match="changed in place"):
        call_method(X)
