"""Iteration counts, determinism, and the selection of a solver."""

import gc
import threading
import time

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.backends import cpu
from sparseharmonic.linalg import AutoSolver, aggregation
from sparseharmonic.linalg.cholmod import CholmodSystem
from sparseharmonic.linalg.multigrid import Multigrid
from sparseharmonic.linalg.workspace import Workspace
from tests.linalg.graphs import DEVICES, make_connected_graph, make_grid, make_knn_graph, requires


def add_leaves(weights):
    """Give columns nodes hundreds of leaves, as duplicate rows do."""
    n = weights.shape[0]
    parents = np.random.default_rng(0).zipf(1.2, 4 * n) * 7919 % n
    leaves = sparse.coo_array((np.ones(4 * n), (parents, np.arange(4 * n))), (n, 4 * n))
    return sparse.block_array([[weights, leaves], [leaves.T, None]])


GRAPHS = {
    "plane": (lambda: make_knn_graph(8000, 2), 22),
    "ten dimensions": (lambda: make_knn_graph(4000, 10), 14),
    "small grid": (lambda: make_grid(100), 30),
    "large grid": (lambda: make_grid(316), 24),
    "rough grid": (lambda: make_grid(100, 4), 27),
    "leaves": (lambda: add_leaves(make_knn_graph(3000, 2)), 27),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", GRAPHS)
def test_multigrid_needs_few_iterations_and_little_memory(name, device):
    weights, max_iterations = GRAPHS[name][0](), GRAPHS[name][1]
    L, b = (
        sh.Laplacian(weights, solver="amg", device=device),
        np.random.default_rng(0).standard_normal(weights.shape[0]),
    )
    assert 3 < L.solution(L @ b).iterations <= max_iterations
    assert 3 < L.shifted(1e-6 * L.degrees).solution(b).iterations <= max_iterations
    assert sum(len(array) for name, array in L.arrays().items() if name.startswith("walk")) < 2 * weights.nnz


def test_results_depend_neither_on_other_columns_nor_on_threads(monkeypatch):
    monkeypatch.setattr(cpu, "MIN_BLOCK_EDGES", 1000)
    weights, b = make_knn_graph(7000, 5), np.random.default_rng(1).standard_normal((7000, 33))
    try:
        sh.set_threads(3)
        L = sh.Laplacian(weights, 0.01, "amg")
        together, alone = L.solve(b), L.solve(b[:, 20])
        eigenvectors = L.compute_eigenpairs(3, tol=1e-3)[1]
        sh.set_threads(1)
        np.testing.assert_array_equal(L.compute_eigenpairs(3, tol=1e-3)[1], eigenvectors)
        np.testing.assert_array_equal(sh.Laplacian(weights, 0.01, "amg").solve(b[:, ::-1]), together[:, ::-1])
    finally:
        sh.set_threads(None)
    np.testing.assert_array_equal(alone, together[:, 20])
    assert len(L.arrays()["cuts0"]) == 9
    columns = L.aspreconditioner() @ np.eye(7000, 16)
    np.testing.assert_allclose(columns[:16], columns[:16].T, atol=1e-12)


def test_interrupt_stops_the_remaining_column_blocks():
    problem, started = sh.Laplacian(make_grid(3), solver="amg")._problem, []
    barrier = threading.Barrier(2, timeout=30)

    def run_block(span, workspace):
        started.append(span)
        if len(started) <= 2:
            barrier.wait()
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.05)

    sh.set_threads(2)
    try:
        with pytest.raises(KeyboardInterrupt):
            problem.map_columns(16 * 100, run_block)
    finally:
        sh.set_threads(None)
    assert len(started) < 50


def test_index_dtype_causes_no_recompilation():
    graph, b = sh.Graph(make_grid(20)), np.ones(400)
    x = sh.Laplacian(graph, 1, "amg").solve(b)
    graph.weights.indices, graph.weights.indptr = (
        graph.weights.indices.astype(int),
        graph.weights.indptr.astype(int),
    )
    graph.weights.data.flags.writeable = False
    np.testing.assert_array_equal(sh.Laplacian(graph, 1, "amg").solve(b), x)
    assert len(aggregation._merge_edges.signatures) == 1


def test_iteration_limit_raises():
    with pytest.raises(sh.ConvergenceError, match=r"after 3 iterations.*max_iterations"):
        sh.Laplacian(make_grid(40), 1e-3, sh.AMGSolver(max_iterations=3)).solve(np.arange(1600))


@requires("sksparse")
def test_auto_factorises_only_where_the_factor_is_small():
    assert isinstance(AutoSolver().prepare(make_knn_graph(300, 1)), CholmodSystem)
    path = sparse.eye_array(20_000, k=1, format="csr")
    assert isinstance(AutoSolver().prepare(path + path.T), CholmodSystem)
    assert isinstance(AutoSolver().prepare(make_knn_graph(300, 10)), Multigrid)


@requires("sksparse")
def test_the_fill_is_counted_exactly_and_a_large_factor_is_refused():
    weights = sh.Graph(make_connected_graph(60, 0)).weights
    system = CholmodSystem(weights, "amd")
    ordered = system.build_matrix(1.0).toarray()[np.ix_(system.permutation, system.permutation)]
    assert system.count_factor_entries(np.inf) == np.count_nonzero(np.linalg.cholesky(ordered))
    with pytest.raises(MemoryError, match="solver='amg'"):
        sh.CholmodSolver(max_bytes=1000).prepare(weights)


@requires("sksparse")
def test_cholmod_index_overflow_raises(monkeypatch):
    from sksparse import cholmod

    def raise_too_large(*_, **__):
        raise cholmod.CholmodError("problem too large")

    monkeypatch.setattr(cholmod, "CholeskyFactor", raise_too_large)
    with pytest.raises(MemoryError, match="solver='amg'"):
        sh.Laplacian(make_grid(5), solver="cholmod")


def test_block_count_grows_with_the_graph():
    assert [cpu.count_blocks(10**power) for power in range(4, 10)] == [1, 4, 16, 64, 256, 512]


@pytest.mark.parametrize("device", DEVICES)
def test_dirichlet_nodes_on_a_high_contrast_grid(device):
    rng, L = np.random.default_rng(0), sh.Laplacian(make_grid(70, -10), solver="amg", device=device)
    interpolator = L.interpolator(rng.choice(4900, 300, replace=False))
    result = interpolator.extend(rng.random(300))
    assert 0 <= result.min() < result.max() <= 1
    assert interpolator.iterations <= 50


def count_workspaces():
    return sum(type(value) is Workspace for value in gc.get_objects())


def run_all_methods(device):
    L = sh.Laplacian(make_grid(30), 1e-4, "amg", device=device)
    L.interpolator([0, 9], power=2).extend([0, 1], 1e-3)
    L.solve(np.ones(900))
    L.compute_eigenpairs(2)


@pytest.mark.parametrize("device", DEVICES)
def test_workspaces_are_freed_without_the_garbage_collector(device):
    run_all_methods(device)  # Compilation creates reference cycles through its stack frames.
    gc.collect()
    gc.disable()
    try:
        before = count_workspaces()
        run_all_methods(device)
        assert count_workspaces() == before
    finally:
        gc.enable()
