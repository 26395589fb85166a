"""``compute_eigenpairs`` on graphs whose spectra are known or difficult."""

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from tests.linalg.graphs import DEVICES, make_connected_graph, make_grid


@pytest.mark.parametrize("device", DEVICES)
def test_repeated_eigenvalues_of_a_grid(device):
    path_values = 2 - 2 * np.cos(np.pi * np.arange(50) / 50)
    values, _ = sh.Laplacian(make_grid(50), 3, device=device).compute_eigenpairs(20)
    np.testing.assert_allclose(
        values - 3, np.sort(np.add.outer(path_values, path_values), None)[:20], atol=1e-9
    )


def test_eigenvalues_below_the_tolerance_are_resolved():
    path = sparse.eye_array(20_000, k=1)
    values, _ = sh.Laplacian(path + path.T).compute_eigenpairs(4)
    np.testing.assert_allclose(values, 4 * np.sin(np.pi * np.arange(4) / 40_000) ** 2, rtol=1e-2)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("name", ["complete", "star", "weak cut", "high contrast", "isolated nodes"])
def test_difficult_spectra(name, normalized):
    weights = np.zeros((400, 400))
    if name == "complete":
        weights = 1 - np.eye(400)
    elif name == "star":
        weights[0, 1:] = weights[1:, 0] = 1
    elif name == "weak cut":
        weights[:200, :200] = weights[200:, 200:] = make_connected_graph(200)
        weights[0, 399] = weights[399, 0] = 1e-11
    elif name == "high contrast":
        weights = make_grid(20, -8).toarray()
    else:
        weights[4:, 4:] = make_connected_graph(396)
    L = sh.Laplacian(weights, solver="amg")
    root = np.sqrt(L.degrees) if normalized else np.ones(400)
    matrix, (values, vectors) = (
        L.tocsr().toarray() / root / root[:, None],
        L.compute_eigenpairs(8, normalized),
    )
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix)[:8], rtol=1e-2, atol=1e-12)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(8), atol=1e-10)
    assert np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() <= 1e-6


def test_large_weights_do_not_loosen_the_tolerance():
    L = sh.Laplacian(1e12 * make_grid(17))
    with pytest.raises(sh.ConvergenceError, match="Increase tol"):
        L.compute_eigenpairs(3)
    values, vectors = L.compute_eigenpairs(3, tol=10)
    assert np.linalg.norm(L @ vectors - vectors * values, axis=0).max() <= 10


@pytest.mark.filterwarnings("error")
def test_shift_that_dominates_the_weights():
    L = sh.Laplacian(1e-20 * make_grid(17), 0.3)
    values, _ = L.compute_eigenpairs(5, normalized=True)
    np.testing.assert_allclose(values, 0.3 / 4e-20)


@pytest.mark.parametrize(("tol", "solver"), [(1e-18, "amg"), (1e-6, sh.AMGSolver(max_iterations=2))])
def test_unmet_tolerance_raises(tol, solver):
    with pytest.raises(sh.ConvergenceError, match="largest residual"):
        sh.Laplacian(make_grid(20, 2), solver=solver).compute_eigenpairs(3, tol=tol)
