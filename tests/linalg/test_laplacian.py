"""The interface of ``Laplacian``, independent of the solver."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import LinearOperator, cg, eigsh

import sparseharmonic as sh
from tests.linalg.graphs import (
    DEVICES,
    build_dense_laplacian,
    compute_pseudoinverse,
    compute_relative_residual,
    make_connected_graph,
    make_grid,
)

PATH = np.diag([1.0, 2, 4], 1) + np.diag([1.0, 2, 4], -1)


def test_results_have_the_shape_of_their_arguments():
    L = sh.Laplacian(PATH)
    np.testing.assert_allclose(L.solve([1, 0, 0, -1]), np.array([0, -1, -1.5, -1.75]) + 4.25 / 4)
    np.testing.assert_allclose(L.interpolate([0, 3], [0, 7]), [0, 4, 6, 7])
    np.testing.assert_allclose(L.resistance(0, [[1, 2], [3, 0]]), [[1, 1.5], [1.75, 0]])
    assert L.resistance(1, 2) == pytest.approx(0.5)
    assert (L.green(2).shape, L.green([2]).shape, L.green([]).shape) == ((4,), (4, 1), (4, 0))
    assert L.solve(np.zeros((4, 0))).shape == (4, 0)
    assert L.solution([1, 0, 0, -1]).residual < 1e-8


def test_arguments_are_not_modified():
    b, x0, values = np.array([1.0, 0, 0, -1]), np.arange(4.0), np.array([3.0, 5])
    for array in (b, x0, values):
        array.flags.writeable = False
    L = sh.Laplacian(PATH)
    np.testing.assert_allclose(L @ L.solve(b, x0=x0), b, atol=1e-7)
    np.testing.assert_allclose(L.interpolate([0, 3], values, x0=x0), L.interpolate([0, 3], values))


@pytest.mark.parametrize("shift", [1e-4, 1e-5, 1e-8])
def test_a_smooth_right_hand_side_meets_a_loose_tolerance(shift):
    points = np.random.default_rng(0).random((5000, 2))
    weights, b = sh.knn_graph(points).weights, np.sin(3 * points[:, 0])
    degrees = weights.sum(axis=1)
    x = sh.Laplacian(weights, shift * degrees, "amg").solve(b, 1e-4)
    assert np.linalg.norm(b - (1 + shift) * degrees * x + weights @ x) <= 1e-4 * np.linalg.norm(b)


@pytest.mark.parametrize("solver", ["auto", "amg"])
def test_edge_below_rounding_gives_the_solution_or_raises(solver):
    weights = sparse.block_diag(
        [sparse.csr_array(make_connected_graph(150, seed)) for seed in range(3)]
    ).tolil()
    weights[0, 150] = weights[150, 0] = 1e-20
    weights[151, 300] = weights[300, 151] = 3e-20
    with suppress(sh.ConvergenceError):
        actual = sh.Laplacian(weights, solver=solver).interpolate([1, 301], [0, 1])
        np.testing.assert_allclose(actual, np.repeat([0, 0.75, 1], 150), atol=1e-7)


def test_large_hub_switches_to_float64():
    leaves = np.arange(1, 100_000)
    star = sparse.coo_array((np.ones(len(leaves)), (0 * leaves, leaves)), (100_000, 100_000))
    L = sh.Laplacian(star + star.T)
    b = np.random.default_rng(0).standard_normal(100_000) * L.degrees
    assert L.shifted(1e-6 * L.degrees).solution(b).iterations <= 45


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_from_matrix_distinguishes_shift_from_rounding(dtype):
    weights = make_connected_graph(200, 0).astype(dtype)
    matrix = sparse.csr_array(laplacian(weights))
    assert not sh.Laplacian.from_matrix(matrix).shift.any()
    matrix, b = matrix + sparse.diags_array(np.arange(200, dtype=dtype) % 2), np.arange(200.0)
    np.testing.assert_allclose(
        sh.Laplacian.from_matrix(matrix).solve(b), np.linalg.solve(matrix.toarray(), b), rtol=1e-4
    )


@pytest.mark.parametrize("shift", [0, 0.5])
def test_projected_resistances_are_within_their_tolerance(shift):
    weights = make_connected_graph(400) * 1e-30
    L, (first, second) = sh.Laplacian(weights, shift * 1e-30, "amg"), np.nonzero(np.triu(weights))
    G = L.green(np.arange(400))
    ratios = L.resistance(first, second, rtol=0.2) / (
        G[first, first] + G[second, second] - 2 * G[first, second]
    )
    assert np.mean(np.abs(ratios - 1) < 0.2) > 0.93
    assert abs(ratios.mean() - 1) < 0.01 < ratios.std()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda L: sh.Laplacian(-PATH), "non-negative"),
        (lambda L: sh.Laplacian(np.triu(PATH)), "symmetric"),
        (lambda L: sh.Laplacian(PATH, -1), "shift must not be negative"),
        (lambda L: sh.Laplacian(PATH, np.nan), "shift must be finite"),
        (lambda L: sh.Laplacian(PATH, [1, 2]), "one for each of the 4 nodes"),
        (lambda L: sh.Laplacian(PATH, solver="lu"), "'pyamg'"),
        (lambda L: sh.Laplacian(PATH[:3, :3], arrays=sh.Laplacian(PATH, 0, "amg").arrays()), "another graph"),
        (lambda L: sh.Laplacian(PATH**2, arrays=sh.Laplacian(PATH, 0, "amg").arrays()), "another graph"),
        (lambda L: sh.Laplacian.from_matrix(PATH), "no positive entry"),
        (lambda L: sh.Laplacian.from_matrix(np.eye(4) - PATH), r"diagonally dominant, but A\[1, 1\]"),
        (lambda L: sh.Laplacian.from_matrix(np.ones((2, 3))), "square"),
        (lambda L: L.solve(np.ones(4)), "must sum to zero"),
        (lambda L: L.solve([1, np.nan, 0, 0]), "b must be finite"),
        (lambda L: L.solve([1j, 0, 0, -1j]), "real numbers"),
        (lambda L: L.solve(np.zeros((1, 4))), r"shape \(4,\) or \(4, m\)"),
        (lambda L: L.solve(np.zeros(4), x0=np.zeros((4, 2))), "x0 must have shape"),
        (lambda L: L.solve(np.zeros(4), tol=0), "between 0 and 1"),
        (lambda L: sh.Laplacian(PATH, device="gpu"), "device must be"),
        (lambda L: sh.AMGSolver(max_iterations=0), "max_iterations must be"),
        (lambda L: L.compute_eigenpairs(5), "k must be an integer between 1 and"),
        (lambda L: L.compute_eigenpairs(1.5), "k must be an integer"),
        (lambda L: L.compute_eigenpairs(2, 1e-3), "normalized must be True or False"),
        (lambda L: L.interpolator([0]).respond(np.ones((3, 1))), "sources must have shape"),
        (lambda L: L.green([4]), "between 0 and 3"),
        (lambda L: L.resistance(0, -1), "between 0 and 3"),
        (lambda L: L.interpolate([True, False, False, True], [0, 1]), "for a mask"),
        (lambda L: L.interpolate([1, 1], [0, 1]), "1 occurs 2 times"),
        (lambda L: L.interpolate([0, 1], [0, 1, 2]), "values must have shape"),
        (lambda L: L.interpolator([0], 0), "weights must be positive"),
        (lambda L: L.interpolator([0], power=3), "1 or 2"),
        (lambda L: L.interpolator([0], power=2), "positive shift"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call(sh.Laplacian(PATH))


def test_missing_pyamg_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyamg", None)
    with pytest.raises(ImportError, match=r"sparseharmonic\[pyamg\]"):
        sh.Laplacian(PATH, solver="pyamg")


@pytest.mark.parametrize("loop", [1, 0.7, 30])
@pytest.mark.parametrize(("dtype", "scale"), [(np.float64, 1e-2), (np.float64, 1e-7), (np.float32, 1e-2)])
def test_from_matrix_ignores_the_rounding_of_self_loops(dtype, scale, loop):
    if loop > 1 and scale < 1e-2:
        loop = 1e-3
    for seed in range(5):
        weights = (scale * make_connected_graph(60, seed)).astype(dtype)
        expected = compute_pseudoinverse(build_dense_laplacian(weights.astype(float)))[:, 3]
        nodes = np.arange(60 if seed % 2 else 1)
        weights[nodes, nodes] = loop
        for matrix in (laplacian(sparse.csr_array(weights)), build_dense_laplacian(weights, dtype(0))):
            np.testing.assert_allclose(
                sh.Laplacian.from_matrix(matrix).green(3), expected, atol=1e-6 * expected.max()
            )


@pytest.mark.parametrize("loop", [1e4, 1e5 / 3, 1e7])
def test_from_matrix_ignores_the_rounding_of_a_heavy_self_loop(loop):
    for seed in range(20):
        weights = make_connected_graph(30, seed)
        weights[4, 4] = loop
        for matrix in (laplacian(sparse.csr_array(weights)), build_dense_laplacian(weights)):
            assert not sh.Laplacian.from_matrix(matrix).shift.any()


@pytest.mark.parametrize(
    "matrix",
    [
        [[1e6 + 0.125, -1e6, 0], [-1e6, 1e6 + 1.125, -1], [0, -1, 1.125]],
        [[1e6 + 0.125, -1e6], [-1e6, 1e6 + 0.125]],
    ],
)
def test_from_matrix_keeps_a_float32_diagonal(matrix):
    L = sh.Laplacian.from_matrix(np.float32(matrix))
    np.testing.assert_allclose(L.solve(np.ones(len(matrix))), 8, rtol=1e-7)
    np.testing.assert_array_equal(L.tocsr().toarray(), matrix)


@pytest.mark.parametrize("shift", [1e-6, 2.0**-30, 1e-12])
def test_from_matrix_keeps_a_small_shift(shift):
    matrix = laplacian(make_grid(10)) + shift * sparse.eye_array(100)
    np.testing.assert_allclose(sh.Laplacian.from_matrix(matrix).shift, shift, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shift", [0, 1e-2])
@pytest.mark.parametrize("tol", [1e-4, 1e-10])
def test_residual_is_that_of_the_given_matrix(device, shift, tol):
    matrix = laplacian(make_grid(20, 2).astype(np.float32)).tolil()
    matrix[0, 0] += shift
    b = np.random.default_rng(0).standard_normal((400, 3))
    b -= b.mean(axis=0)
    L = sh.Laplacian.from_matrix(matrix, device=device)
    x, _, reported = L.solution(b, tol)
    actual = compute_relative_residual(matrix.astype(float), x, b)
    assert (actual <= tol).all()
    np.testing.assert_allclose(reported, actual, rtol=0.05, atol=1e-12)
    np.testing.assert_allclose(L @ b, matrix.astype(float) @ b, atol=1e-11)
    if not shift and tol == 1e-4:
        np.testing.assert_allclose(x.sum(axis=0), 0, atol=1e-9)


@pytest.mark.parametrize("device", DEVICES)
def test_linear_operator_interface(device):
    L, matrix = sh.Laplacian(PATH, 0.5, device=device), build_dense_laplacian(PATH, 0.5)
    x = np.random.default_rng(0).standard_normal((2, 3, 4, 5))
    vectors = x[..., 0]
    assert isinstance(L, LinearOperator)
    np.testing.assert_array_equal(L.tocsr().toarray(), matrix)
    for actual, expected in [
        (L @ x, matrix @ x),
        (L.matmat(x), matrix @ x),
        (L.rmatmat(x), matrix @ x),
        (L.matvec(vectors), vectors @ matrix),
        (L.rmatvec(vectors), vectors @ matrix),
        (vectors[0] @ L, vectors[0] @ matrix),
        (L @ (1j * x), 1j * matrix @ x),
        ((2 * L + L.T @ L) @ x, (2 * matrix + matrix @ matrix) @ x),
        (L.solve(x, 1e-12), np.linalg.solve(matrix, x)),
        (L.aspreconditioner() @ x, np.linalg.solve(matrix, x)),
        (L.aspreconditioner() @ (1j * x), 1j * np.linalg.solve(matrix, x)),
        (L.aspreconditioner().matvec(vectors), vectors @ np.linalg.inv(matrix)),
        (L.interpolate([0, 1, 2, 3], x, x0=0 * x), x),
        (cg(L, vectors[0, 0], rtol=1e-12)[0], np.linalg.solve(matrix, vectors[0, 0])),
        (eigsh(L, 2)[0], np.linalg.eigvalsh(matrix)[2:]),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-9, strict=True)
    assert L.solution(x).residual.shape == (2, 3, 5)


def test_networkx_graph_with_a_self_loop():
    networkx = pytest.importorskip("networkx")
    graph = networkx.karate_club_graph()
    graph.add_edge(3, 3, weight=20)
    L, weights = sh.Laplacian(graph), networkx.to_scipy_sparse_array(graph)
    np.testing.assert_allclose(L.tocsr().toarray(), networkx.laplacian_matrix(graph).toarray())
    restart = (1 - 0.85) / 0.85 * weights.sum(axis=1)  # The PageRank recipe of docs/solver.md.
    expected = networkx.pagerank(graph, 0.85, {0: 1}, tol=1e-12, max_iter=1000)
    np.testing.assert_allclose(restart * L.shifted(restart).green(0), list(expected.values()), atol=1e-8)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shift", [0, 1e-12])
def test_stored_arrays_of_release_0_1_load(device, shift):
    """The set-up has several row blocks. The smaller shift makes the solver rebuild the levels in float64."""
    with np.load(Path(__file__).with_name("arrays_0_1.npz")) as file:
        arrays = dict(file)
    weights = sparse.csr_array(tuple(arrays.pop(f"W_{name}") for name in ("data", "indices", "indptr")))
    L = sh.Laplacian(weights, shift, device=device, arrays=arrays)
    b = L @ np.sin(np.arange(L.shape[0]))
    assert L.arrays()["walk0"] is arrays["walk0"]
    x, iterations, _ = L.solution(b)
    assert compute_relative_residual(L.tocsr(), x, b) <= 1e-8
    assert iterations < 25
