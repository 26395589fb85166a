"""The contract of ``Laplacian`` for every solver and backend, against dense linear algebra."""

import pickle

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import cg, lobpcg

import sparseharmonic as sh
from tests.linalg.graphs import (
    CONFIGURATIONS,
    build_dense_laplacian,
    compute_pseudoinverse,
    compute_relative_residual,
    make_connected_graph,
    make_grid,
    make_mixed_graph,
    make_shift,
)

pytestmark = pytest.mark.parametrize("options", CONFIGURATIONS)
quick = settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate])
seeds = st.integers(0, 10**6)


@quick
@given(
    seed=seeds,
    columns=st.sampled_from([1, 3, 16, 17]),
    scale=st.sampled_from([1e-200, 1, 1e200]),
    tol=st.sampled_from([1e-3, 1e-10]),
)
def test_solve_meets_its_tolerance_in_the_true_residual(options, seed, columns, scale, tol):
    rng, weights = np.random.default_rng(seed), make_mixed_graph(seed)
    shift = make_shift(len(weights), rng)
    matrix = build_dense_laplacian(weights, shift)
    b = matrix @ rng.standard_normal((len(weights), columns))
    b[:, 0] *= columns == 1  # A zero column among others.
    L = sh.Laplacian(weights * scale, shift * scale, **options)
    x, _, reported = L.solution(b * scale, tol)
    residuals, norms = np.linalg.norm(b - matrix @ x, axis=0), np.linalg.norm(b, axis=0)
    assert (residuals <= tol * norms).all()
    np.testing.assert_allclose(reported * norms, residuals, rtol=1e-3, atol=1e-13)
    np.testing.assert_allclose(
        compute_pseudoinverse(matrix) @ matrix @ x, x, atol=1e-6
    )  # x is orthogonal to the null space.
    np.testing.assert_allclose(L @ x / scale, matrix @ x, atol=1e-11)
    assert L.solution(b * scale, 2 * tol, x0=x).iterations == 0


@quick
@given(seed=seeds)
def test_green_and_resistance_match_the_pseudoinverse(options, seed):
    rng, weights = np.random.default_rng(seed), make_mixed_graph(seed)
    shift, (first, second) = make_shift(len(weights), rng), rng.integers(len(weights), size=(2, 20))
    L, inverse = (
        sh.Laplacian(weights, shift, **options),
        compute_pseudoinverse(build_dense_laplacian(weights, shift)),
    )
    np.testing.assert_allclose(L.green(first), inverse[:, first], atol=1e-6 * np.abs(inverse).max())
    components = connected_components(sparse.csr_array(weights))[1]
    components = np.where(np.bincount(components, shift) > 0, -1, np.arange(components.max() + 1))[components]
    expected = inverse[first, first] + inverse[second, second] - 2 * inverse[first, second]
    expected[components[first] != components[second]] = np.inf
    np.testing.assert_allclose(L.resistance(first, second), expected, rtol=1e-6, atol=1e-9)


@quick
@given(seed=seeds)
def test_interpolate_gives_the_harmonic_function(options, seed):
    rng, weights = np.random.default_rng(seed), make_mixed_graph(seed)
    rows = np.unique(rng.integers(len(weights), size=5))
    values, components = (
        rng.standard_normal((len(rows), 2)),
        connected_components(sparse.csr_array(weights))[1],
    )
    free = np.setdiff1d(np.flatnonzero(np.isin(components, components[rows])), rows)
    expected = np.full((len(weights), 2), np.nan)
    expected[rows] = values
    expected[free] = np.linalg.solve(
        build_dense_laplacian(weights)[np.ix_(free, free)], weights[np.ix_(free, rows)] @ values
    )
    L = sh.Laplacian(weights, **options)
    for x0 in (None, rng.standard_normal(expected.shape)):
        np.testing.assert_allclose(L.interpolate(rows, values, x0=x0, unreached="nan"), expected, atol=1e-6)
    if np.isnan(expected).any():
        with pytest.raises(ValueError, match="no path to any of the rows"):
            L.interpolate(rows, values)


@quick
@given(seed=seeds, power=st.sampled_from([1, 2]), shift=st.sampled_from([1e-2, 1e-4]))
def test_penalized_interpolation_matches_the_dense_solution(options, seed, power, shift):
    rng, weights = np.random.default_rng(seed), make_mixed_graph(seed)
    rows = np.unique(rng.integers(len(weights), size=8))
    values, penalties = rng.standard_normal(len(rows)), rng.choice([1e-3, 1, 1e4, 1e12, np.inf], len(rows))
    L = sh.Laplacian(weights, **options)
    degrees = L.degrees
    matrix = np.linalg.matrix_power(build_dense_laplacian(weights, shift * degrees) / degrees[:, None], power)
    compliance = np.zeros(len(weights))
    compliance[rows] = 1 / penalties
    matrix[rows] = matrix[rows] * compliance[rows, None] + np.eye(len(weights))[rows]
    actual = L.shifted(shift * degrees).interpolator(rows, penalties, power).extend(values, 1e-10)
    np.testing.assert_allclose(actual, np.linalg.inv(matrix)[:, rows] @ values, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_weights_that_span_thirteen_orders_of_magnitude(options, seed):
    """On a tree, a resistance is the sum along the path, which has no cancellation."""
    rng, n = np.random.default_rng(seed), 600
    parents, conductance = rng.integers(np.arange(1, n)), 10 ** (-13 * rng.random(n - 1))
    weights = sparse.coo_array((conductance, (parents, np.arange(1, n))), (n, n))
    L, depth = sh.Laplacian(weights + weights.T, **options), np.zeros(n)
    for node in range(1, n):
        depth[node] = depth[parents[node - 1]] + 1 / conductance[node - 1]
    np.testing.assert_allclose(L.resistance(0, np.arange(n - 16, n)), depth[-16:], rtol=1e-5)
    path = [n - 1]
    while path[-1]:
        path.append(parents[path[-1] - 1])
    np.testing.assert_allclose(L.interpolate([0, n - 1], [0, 1])[path], depth[path] / depth[-1], atol=1e-5)
    b = L @ rng.standard_normal(n)
    assert np.linalg.norm(
        b - build_dense_laplacian(L.graph.weights.toarray()) @ L.solve(b)
    ) <= 1e-8 * np.linalg.norm(b)


@pytest.mark.parametrize("shift", [0, 0.01])
def test_preconditioner_is_symmetric_and_accelerates_scipy_cg(options, shift):
    weights = sh.knn_graph(np.random.default_rng(0).random((700, 2))).weights.toarray()
    M, matrix, iterates = (
        sh.Laplacian(weights, shift, **options).aspreconditioner(),
        build_dense_laplacian(weights, shift),
        [],
    )
    columns = M @ np.eye(700, 16)
    np.testing.assert_allclose(columns[:16], columns[:16].T, atol=1e-9)
    b = matrix @ np.sin(np.arange(700))
    assert cg(matrix, b, rtol=1e-8, M=M, callback=iterates.append)[1] == 0
    assert len(iterates) < 30


def test_restored_setup_gives_identical_solutions(options, tmp_path):
    weights, b = make_connected_graph(500, 1), np.eye(500, 3)
    L = sh.Laplacian(weights, 0.01, **options)
    np.savez(tmp_path / "set-up.npz", **L.arrays())
    with np.load(tmp_path / "set-up.npz") as arrays:
        restored = sh.Laplacian(weights, 0.01, arrays=arrays, **options)
    np.testing.assert_array_equal(restored.solve(b, 1e-4), L.solve(b, 1e-4))


def test_a_tolerance_below_rounding_raises(options):
    with pytest.raises(sh.ConvergenceError, match="did not converge"):
        sh.Laplacian(make_connected_graph(300, 0), 1e-13, **options).solve(np.cos(np.arange(300)) + 1, 1e-8)


@quick
@given(
    seed=seeds, k=st.sampled_from([1, 3, 8, 20]), normalized=st.booleans(), scale=st.sampled_from([1e-100, 1])
)
def test_eigenpairs_match_the_dense_spectrum(options, seed, k, normalized, scale):
    weights = make_mixed_graph(seed)
    shift, k = make_shift(len(weights), np.random.default_rng(seed)), min(k, len(weights))
    L = sh.Laplacian(weights * scale, shift * scale, **options)
    root = np.sqrt(L.degrees / scale) if normalized else np.ones(len(weights))
    matrix = build_dense_laplacian(weights, shift) / root / root[:, None]
    values, vectors = L.compute_eigenpairs(k, normalized, tol=1e-8)
    values = values if normalized else values / scale
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[:k], atol=1e-9)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-10)
    limit = 1e-8 * (1 if scale == 1 else max(np.median(L.degrees) / scale, 1))
    assert np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() <= limit
    components = connected_components(sparse.csr_array(weights))[1]
    assert np.sum(values == 0) == min(k, np.sum(np.bincount(components, shift) == 0))


def test_scipy_lobpcg_finds_the_zero_eigenvalues(options):
    L = sh.Laplacian(sparse.block_diag([make_grid(20, 1), make_grid(9)]), **options)
    start = np.random.default_rng(0).standard_normal((L.shape[0], 5))
    values = lobpcg(L, start, M=L.aspreconditioner(), largest=False, tol=1e-6, maxiter=100)[0]
    np.testing.assert_allclose(values, np.linalg.eigvalsh(L.tocsr().toarray())[:5], atol=1e-8)


@pytest.mark.parametrize("shift", [1e-4, 1e-10, 1e-16, 1e-30, 1e-200])
@pytest.mark.parametrize("size", [50, 200])
def test_resistance_with_a_negligible_shift(options, size, shift):
    L = sh.Laplacian(1e6 * (1 - np.eye(size)), shift, **options)
    np.testing.assert_allclose(L.resistance(0, [1, 2, 7]), 2e-6 / size, rtol=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_singular_forest_with_weights_over_eight_decades(options, seed):
    rng, size = np.random.default_rng(seed), 200 if options.get("solver") == "pyamg" else 20_000
    edges = sparse.coo_array(
        (10 ** (-8 * rng.random(size // 2)), rng.integers(size, size=(2, size // 2))), (size, size)
    )
    L = sh.Laplacian(edges + edges.T, **options)
    b = L @ rng.standard_normal(size)
    x, iterations, _ = L.solution(b)
    assert compute_relative_residual(L.tocsr(), x, b) <= 1e-8
    assert iterations <= 30


def test_pickling_after_a_solve(options):
    L, b = sh.Laplacian(make_grid(15, 2), **options).shifted(0.1), np.arange(225.0)
    x = L.solve(b)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(L)).solve(b), x)


def test_later_changes_to_the_graph_have_no_effect(options):
    graph, b = sh.Graph(make_grid(15, 2)), np.arange(225.0) - 112
    expected, L = sh.Laplacian(graph, **options).solve(b), sh.Laplacian(graph, **options)
    matrix = L.tocsr().toarray()
    graph.weights.data[:] = 0
    graph.weights.eliminate_zeros()
    L.graph.weights = graph.weights
    np.testing.assert_array_equal(L.solve(b), expected)
    np.testing.assert_array_equal(L.tocsr().toarray(), matrix)
    with pytest.raises(ValueError, match="read-only"):
        L.graph.weights.data[0] = 5
