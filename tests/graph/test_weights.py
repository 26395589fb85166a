import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from sparseharmonic.graph import Graph, assembly
from sparseharmonic.graph.weights import WEIGHT_KINDS, Weighting
from sparseharmonic.neighbors.lists import NeighborLists
from tests.graph.reference import assert_weights, compute_reference_weights, make_gaussian_points

W = compute_reference_weights(make_gaussian_points(30), 3)


def replace_entry(value):
    matrix = W.copy()
    matrix[2, 5] = value
    return matrix


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array, sparse.coo_matrix])
def test_weights_are_kept_without_the_diagonal(container):
    graph = Graph(container(W + np.eye(30)))
    assert_weights(graph, W, rtol=0)
    assert (graph.n_points, graph.features) == (30, None)


def test_input_matrix_is_neither_modified_nor_aliased():
    indices, starts = np.array([1, 0, 1, 2, 0], dtype=np.int64), np.array([0, 4, 5, 5], dtype=np.int64)
    given = sparse.csr_array((np.array([1.0, 7.0, 2.0, 0.0, 3.0]), indices, starts))
    graph = Graph(given)
    assert given.data.tolist() == [1, 7, 2, 0, 3]
    assert given.indices.tolist() == [1, 0, 1, 2, 0]
    given.data[:] = 9
    assert_weights(graph, [[0, 3, 0], [3, 0, 0], [0, 0, 0]])
    assert graph.components[0] == graph.components[1] != graph.components[2]


@pytest.mark.parametrize("scale", [1e-200, 1, 1e308])
def test_symmetry_check_is_scale_invariant(scale):
    assert_weights(Graph(scale * W * (1 + 1e-7 * make_gaussian_points(30, 30))), scale * W, rtol=1e-6)
    with pytest.raises(ValueError, match=r"symmetric, but W\[2, 5\]"):
        Graph(scale * replace_entry(0.9))


def test_asymmetry_of_weak_edges_is_detected():
    with pytest.raises(ValueError, match=r"W\[32, 35\]"):
        Graph(sparse.block_diag([sparse.csr_array(W), sparse.csr_array(1e-13 * replace_entry(0.9))]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (replace_entry(-1), r"non-negative, but W\[2, 5\] is -1"),
        (replace_entry(np.nan), r"finite, but W\[2, 5\] is nan"),
        (replace_entry(np.inf), "finite"),
        (W[:4], "square"),
        (W[0], "square"),
        ([[0, 1], [1]], "square"),
        (W[:0, :0], "empty"),
        (W + 0j, "real"),
        ([["a"]], "real"),
        (np.ma.masked_equal(W, 0), "masked"),
    ],
)
def test_invalid_input_raises(given, message):
    with pytest.raises(ValueError, match=message):
        Graph(given)


@pytest.mark.parametrize("method", ["links", "extended"])
def test_new_points_need_features(method):
    with pytest.raises(ValueError, match="no features"):
        getattr(Graph(W), method)(make_gaussian_points(2))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 30),
    st.integers(0, 8),
    st.sampled_from(WEIGHT_KINDS),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_merged_lists_equal_the_dense_sum_or_maximum(n, k, kind, threads, seed):
    rng, weighting = np.random.default_rng(seed), Weighting(kind)
    candidates = rng.integers(-1, n, size=(n, k + 1))
    candidates[candidates == np.arange(n)[:, None]] = -1
    lists = NeighborLists.from_candidates(candidates, rng.choice([0, 0.5, 2, 1e4], candidates.shape), k)
    directed = np.zeros((n, n + 1))
    np.put_along_axis(directed, lists.indices, np.exp(-weighting.compute_exponents(lists)), axis=1)
    directed = directed[:, :n]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "BLOCK_ENTRY_COUNT", 20)
        patch.setattr("sparseharmonic._utils.parallel._thread_count", threads)
        W = assembly.build_symmetric_weights(lists, weighting)
    expected = (directed + directed.T) / 2 if weighting.is_averaged else np.maximum(directed, directed.T)
    np.testing.assert_allclose(W.toarray(), expected, rtol=1e-14)
    assert W.has_canonical_format
    assert W.nnz == np.count_nonzero(expected)
