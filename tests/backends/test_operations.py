"""The operations of each backend against NumPy."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.backends import create_backend
from sparseharmonic.linalg.coarse_operators import build_coarse_operators


def check_operations(backend, width, dtype):
    rng = np.random.default_rng(0)
    edges = sparse.random_array((172, 172), density=0.01, rng=rng)  # It has isolated nodes.
    weights = edges + edges.T
    system, shift = sh.AMGSolver().prepare(sh.Graph(weights).weights), rng.random(172).astype(dtype)
    level, coarse = levels = system.get_levels(dtype)
    transitions = sparse.csr_array((level.weights, level.indices[: len(level.weights)], level.indptr))
    matrix, degrees = np.diag(level.row_sums + shift) - transitions.toarray(), level.degrees[:, None]
    a, b = rng.standard_normal((2, 172, width)).astype(dtype)
    x, y, row_weights = backend.upload(a), backend.upload(b), backend.upload(level.degrees)
    out, scratch, restricted = (
        backend.allocate(size, width, dtype) for size in (172, 172, len(coarse.degrees))
    )

    def assert_close(actual, expected):
        actual = actual if isinstance(actual, np.ndarray) else backend.download(actual)
        np.testing.assert_allclose(actual, expected, atol=1e3 * np.finfo(dtype).eps, rtol=1e-6)

    assert_close(backend.compute_dot(x, y, row_weights), (degrees * a * b).sum(axis=0))
    assert_close(backend.compute_squared_norm(x, row_weights), np.square(degrees * a).sum(axis=0))
    assert_close(backend.compute_max_abs(x), np.abs(a).max(axis=0))
    operator = backend.prepare_operator(level, shift)
    assert_close(operator.apply_with_dot(x, out), (degrees * a * (matrix @ a)).sum(axis=0))
    assert_close(out, matrix @ a)
    operator.compute_residual(y, x, out, 0.5)
    assert_close(out, b - 0.5 * matrix @ a)
    backend.prepare_sparse_product(transitions, accumulate=True)(x, out)
    assert_close(out, b - 0.5 * matrix @ a + transitions @ a)

    coefficients = build_coarse_operators(levels, shift.astype(float)).coefficients[0]
    smoother, membership = (
        backend.prepare_smoother(level, coefficients),
        level.aggregates[:, None] == range(len(restricted)),
    )
    smoother.presmooth(y, out, scratch)
    presmoothed = backend.download(out).copy()
    assert_close(scratch, b - matrix @ presmoothed)
    smoother.restrict(x, restricted)
    assert_close(restricted, expected := (membership.T * coefficients.restriction) @ a)
    smoother.prolong(restricted, out, 2.0, False, scratch)
    assert_close(out, 2 * coefficients.prolongation[:, None] * (membership @ expected))
    backend.fill_zero(restricted)
    smoother.prolong(restricted, out, 1.0, False, scratch)
    smoother.postsmooth(x, out, scratch)
    assert_close(backend.compute_dot(out, y, row_weights), (degrees * a * presmoothed).sum(axis=0))
    out[5, 0] = np.nan
    assert not np.isfinite(backend.compute_max_abs(out)[0])


@pytest.mark.parametrize("device", ["cpu", "cpu:0"])
@pytest.mark.parametrize(("width", "dtype"), [(1, np.float64), (16, np.float32)])
def test_operations_match_numpy(device, width, dtype):
    if device != "cpu":
        pytest.importorskip("torch")
    check_operations(create_backend(device), width, dtype)


def test_triton_kernels_match_numpy_in_the_interpreter():
    pytest.importorskip("triton")
    script = (
        "import numpy, runpy, sys; from sparseharmonic.backends.cuda import CudaBackend; "
        "check = runpy.run_path(sys.argv[1])['check_operations']; "
        "check(CudaBackend('cpu'), 1, numpy.float64), check(CudaBackend('cpu'), 16, numpy.float32)"
    )
    subprocess.run(
        [sys.executable, "-c", script, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


def test_concurrent_callers_share_the_workers():
    backend, x = create_backend("cpu"), np.random.default_rng(0).standard_normal((100_000, 1))
    weights = np.ones(len(x))
    sh.set_threads(4)
    try:
        with ThreadPoolExecutor(3) as callers:
            results = list(callers.map(lambda _: backend.compute_squared_norm(x, weights)[0], range(600)))
    finally:
        sh.set_threads(None)
    assert len(set(results)) == 1
    assert results[0] == pytest.approx(np.square(x).sum())
