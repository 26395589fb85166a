import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from sparseharmonic.graph import knn_graph
from tests.graph.reference import (
    assert_weights,
    assert_well_formed,
    compute_reference_weights,
    make_gaussian_points,
    make_sparse_rows,
)

pytestmark = pytest.mark.filterwarnings("error")
X = make_gaussian_points(120)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", [np.asfortranarray, pd.DataFrame, sparse.coo_matrix])
@pytest.mark.parametrize("data", [X, make_sparse_rows(80)], ids=["narrow", "wide"])
def test_default_weights_match_reference(data, container, metric):
    assert_weights(knn_graph(container(data), metric=metric), compute_reference_weights(data, metric=metric))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [4, 80, 10**12])
def test_zhu2003_weights_match_reference(container, k):
    data, sigma = make_sparse_rows(80), np.linspace(2, 6, 400)

    def build_graph(**options):
        return knn_graph(container(data), k, **options)

    assert_weights(build_graph(weights="unweighted"), compute_reference_weights(data, k, weight=lambda d2: 1))
    assert_weights(
        build_graph(weights="gaussian", bandwidth=3),
        compute_reference_weights(data, k, weight=lambda d2: np.exp(-d2 / 9)),
    )
    assert_weights(
        build_graph(weights="gaussian", bandwidth=sigma),
        compute_reference_weights(data / sigma, k, weight=lambda d2: np.exp(-d2)),
    )
    assert_weights(
        build_graph(weights="cosine"),
        compute_reference_weights(data, k, "cosine", lambda d2: np.exp(-d2 / 2 / 0.03)),
    )
    assert_weights(
        build_graph(weights="cosine", bandwidth=1),
        compute_reference_weights(data, k, "cosine", lambda d2: np.exp(-d2 / 2)),
    )


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e30, 1e300])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weights_are_scale_invariant(scale, metric):
    for data in (X, sparse.csr_array(make_sparse_rows(50))):
        assert_weights(knn_graph(data * scale, metric=metric), knn_graph(data, metric=metric))


def test_constant_columns_have_no_effect():
    assert_weights(
        knn_graph(np.column_stack([X * 1e-30, np.full(120, 1e300), np.zeros(120)])),
        compute_reference_weights(X),
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.float16, np.float32])
def test_narrow_dtypes_do_not_overflow(dtype):
    data = np.random.default_rng(0).integers(0, 256, (200, 12)).astype(dtype)[::2, ::2]
    assert_weights(knn_graph(data), compute_reference_weights(data))


def test_outliers_are_connected_and_leave_other_edges_unchanged():
    graph = knn_graph(np.vstack([X, np.full(5, 1e20), np.full(5, -1.7e308)]))
    assert_well_formed(graph)
    np.testing.assert_allclose(graph.weights[:120, :120].toarray(), compute_reference_weights(X))
    assert not graph.components.any()


def test_distant_clusters_are_components():
    components = knn_graph(np.vstack([X, X + 100])).components
    assert len(set(components[:120])) == len(set(components[120:])) == 1
    assert set(components) == {0, 1}


@pytest.mark.parametrize("n", [1, 2, 3, 10, 11])
def test_fewer_points_than_neighbors(n):
    assert_weights(knn_graph(X[:n]), compute_reference_weights(X[:n]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("data", [np.zeros((30, 3)), np.ones((30, 3)), sparse.csr_array((30, 500))])
def test_equal_rows_are_one_component(data, metric):
    graph = knn_graph(data, metric=metric)
    assert_well_formed(graph)
    assert not graph.components.any()
    assert not graph.first_copy.any()


@pytest.mark.parametrize("copy_count", [1, 15, 1500])
@pytest.mark.parametrize("weights", ["self-tuned", "unweighted", "cosine"])
def test_duplicates_are_connected_to_their_first_copy(copy_count, weights):
    graph = knn_graph(np.vstack([X, np.tile(X[0], (copy_count, 1))]), weights=weights)
    assert_well_formed(graph)
    assert not graph.components.any()
    assert graph.first_copy.tolist() == [*range(120)] + [0] * copy_count
    baseline = knn_graph(X, weights=weights).weights
    assert graph.weights.nnz == baseline.nnz + 2 * copy_count
    assert (graph.weights[1:120, 1:120] != baseline[1:, 1:]).nnz == 0

    W = graph.weights.toarray()
    group = np.flatnonzero(graph.first_copy == 0)
    transitions = W[np.ix_(group, group)] / W[group].sum(axis=1, keepdims=True)
    escape_times = np.linalg.solve(np.eye(len(group)) - transitions, np.ones(len(group)))
    assert escape_times.max() < 60
    assert W[-1].sum() > baseline[[0]].sum() / 2  # A duplicate has about the degree of an ordinary row.


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    arrays(
        np.float64,
        st.tuples(st.integers(1, 14), st.integers(1, 3)),
        elements=st.floats(allow_nan=False, allow_infinity=False),
    ),
    st.integers(1, 5),
    st.sampled_from(["euclidean", "cosine"]),
    st.booleans(),
)
def test_any_finite_features_give_a_graph_without_isolated_points(data, k, metric, wide):
    data = sparse.csr_array(np.pad(data, [(0, 0), (0, 300)])) if wide else data
    graph = knn_graph(data, k, metric)
    for candidate in (graph, graph.extended(data / 3)):
        assert_well_formed(candidate)
        assert candidate.n_points == 1 or np.diff(candidate.weights.indptr).all()
    np.testing.assert_allclose(graph.links(-data).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 2.5}, "n_neighbors"),
        ({"metric": "manhattan"}, "metric"),
        ({"random_state": "x"}, "random_state"),
        ({"search": "hnsw"}, "search must be one of"),
        ({"weights": "heat"}, "weights must be one of"),
        ({"bandwidth": 1}, "takes no bandwidth"),
        ({"weights": "gaussian"}, "needs a bandwidth"),
        ({"weights": "gaussian", "bandwidth": 0}, "positive"),
        ({"weights": "gaussian", "bandwidth": np.nan}, "positive"),
        ({"weights": "gaussian", "bandwidth": [1, 2]}, r"one per feature \(5\)"),
        ({"weights": "cosine", "bandwidth": [1] * 5}, "needs metric='euclidean'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        knn_graph(X, **options)


def test_small_pool_imports_no_optional_library():
    script = (
        "import sys, numpy; from sparseharmonic.graph import knn_graph;"
        "knn_graph(numpy.random.default_rng(0).random((2000, 3)));"
        "print({'pandas', 'sklearn', 'pynndescent'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout == "set()\n"
