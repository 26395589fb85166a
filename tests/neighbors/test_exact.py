import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from threadpoolctl import threadpool_info

from sparseharmonic._utils.parallel import set_threads
from sparseharmonic.neighbors import brute_force, duplicates, exact, inverted_index, space
from sparseharmonic.neighbors.exact import find_exact_neighbors
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.space import Points, Space
from tests.graph.reference import (
    compute_squared_distances,
    find_reference_neighbors,
    make_gaussian_points,
    make_sparse_rows,
)

quick_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)
small_integers = arrays(
    np.int8, st.tuples(st.integers(1, 30), st.integers(1, 4)), elements=st.integers(-2, 2)
)


def make_points(X, metric="euclidean"):
    return Points(X, Space.from_features(X, metric))


def find_own_neighbors(pool, k):
    return find_exact_neighbors(pool, pool, k, excluded=np.arange(len(pool)))


@pytest.fixture(params=["brute force", "inverted", "tree"])
def convert(request, monkeypatch):
    """Force one search algorithm, with many small blocks, and return the matching conversion of the features."""
    monkeypatch.setattr(brute_force, "POOL_BLOCK_ELEMENTS", 1500)
    monkeypatch.setattr(brute_force, "QUERY_BLOCK_ROWS", 50)
    monkeypatch.setattr(brute_force, "TILE_ROWS", 150)
    monkeypatch.setattr(inverted_index, "POOL_BLOCK_ROWS", 70)
    monkeypatch.setattr(space, "MAX_DENSIFIED_COLUMNS", 0)
    monkeypatch.setattr(exact, "MIN_KD_TREE_PAIRS", 0 if request.param == "tree" else np.inf)
    return sparse.csr_array if request.param == "inverted" else np.asarray


BASE = make_gaussian_points(300)
ILL_CONDITIONED = {
    "plain": BASE,
    "offset": BASE + 1e9,
    "outliers": np.vstack([BASE, 1e12 * BASE[:3], 1e60 * BASE[3:5]]),
    "distant clusters": np.vstack([BASE[:150], BASE[150:] + 1e8]),
    "tight cluster": np.vstack([BASE[:200], 1e-40 * BASE[200:]]),
    "unequal columns": BASE * [1e10, 1, 1e-10, 0, 1],
    "sorted": np.sort(BASE, axis=0),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_exact_searches_find_the_nearest_distances(convert, name):
    X = ILL_CONDITIONED[name]
    pool = make_points(convert(X))
    lists = find_own_neighbors(pool, 7)
    expected = np.take_along_axis(compute_squared_distances(X, X), lists.indices, axis=1)
    np.testing.assert_allclose(lists.squared_distances / pool.space.scale**2, expected, rtol=1e-10)
    np.testing.assert_allclose(np.sort(expected), find_reference_neighbors(X, 7)[1], rtol=1e-10)
    assert (np.diff(np.sort(lists.indices)) > 0).all()


def test_search_respects_squared_radii(convert):
    queries, squared_radii = make_gaussian_points(80, seed=1), np.linspace(0, 3, 80)
    unscaled = Space("euclidean")
    lists = find_exact_neighbors(
        Points(queries, unscaled), Points(convert(BASE), unscaled), 4, squared_radii=squared_radii
    )
    for D, squared_radius, indices in zip(
        compute_squared_distances(queries, BASE), squared_radii, lists.indices, strict=True
    ):
        assert set(indices) - {-1} == {j for j in np.argsort(D)[:4] if D[j] < squared_radius}
    np.testing.assert_array_equal(np.isinf(lists.squared_distances), lists.indices < 0)


@quick_settings
@given(small_integers, st.integers(1, 6))
def test_ties_are_broken_by_lower_index(X, k):
    indices, _ = find_reference_neighbors(X, k)
    wide = sparse.csr_array(np.pad(X, [(0, 0), (0, 300)]))
    for features in (X, wide):
        np.testing.assert_array_equal(
            np.sort(find_own_neighbors(make_points(features), indices.shape[1]).indices), np.sort(indices)
        )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_zero_vector_has_cosine_zero_with_everything(container):
    X = make_sparse_rows(60)
    X[7] = 0
    lists = find_own_neighbors(make_points(container(X), "cosine"), 5)
    np.testing.assert_allclose(
        np.sort(lists.squared_distances), find_reference_neighbors(X, 5, "cosine")[1], rtol=1e-10
    )


def test_sparse_search_needs_no_memory_for_unused_columns():
    narrow = sparse.csr_array(make_sparse_rows(40))
    wide = sparse.csr_array(
        (narrow.data, narrow.indices.astype(np.int64) << 30, narrow.indptr), (40, 1 << 40)
    )
    np.testing.assert_array_equal(
        find_own_neighbors(make_points(wide), 3).indices, find_own_neighbors(make_points(narrow), 3).indices
    )


def test_thread_count_affects_neither_result_nor_blas_settings(convert):
    def get_blas_thread_counts():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}

    before, results = get_blas_thread_counts(), []
    try:
        for threads in (1, 3):
            set_threads(threads)
            results.append(find_own_neighbors(make_points(convert(BASE)), 5))
    finally:
        set_threads(None)
    np.testing.assert_array_equal(results[0], results[1])
    assert before.items() <= get_blas_thread_counts().items()


@quick_settings
@given(arrays(np.int32, (3, 12), elements=st.integers(-1, 9)), st.integers(1, 8))
def test_lists_keep_the_nearest_distinct_candidates(candidates, k):
    lists = NeighborLists.from_candidates(candidates, candidates % 4.0, k)
    for row, indices, squared in zip(candidates, *lists, strict=True):
        assert set(indices) - {-1} == set(sorted(set(row) - {-1}, key=lambda j: (j % 4, j))[:k])
        assert squared[0] == squared.max()


@quick_settings
@given(small_integers)
def test_first_copies_match_linear_search(X):
    expected = [X.tolist().index(row) for row in X.tolist()]
    signed_zeros = X * np.where(X == 0, np.resize([1.0, -1.0, -1.0], X.shape), 1)
    for features in (
        signed_zeros,
        np.pad(X, [(0, 0), (7, 20)]),
        sparse.csr_array(np.pad(X, [(0, 0), (0, 300)])),
    ):
        assert duplicates.find_first_copies(make_points(features)).tolist() == expected


def test_hash_collisions_are_resolved(monkeypatch):
    monkeypatch.setattr(duplicates, "_hash_points", lambda points: np.zeros(len(points), np.uint64))
    assert duplicates.find_first_copies(make_points(np.array([[1], [2], [3], [2], [1]]))).tolist() == [
        0,
        1,
        2,
        1,
        0,
    ]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_multiples_are_duplicates_under_cosine(container):
    X = make_sparse_rows(1) * np.array([[1], [0.1], [-1], [1e200], [0], [0], [1e-200]])
    assert duplicates.find_first_copies(make_points(container(X), "cosine")).tolist() == [0, 0, 2, 0, 4, 4, 0]
