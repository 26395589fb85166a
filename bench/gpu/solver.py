"""Check the solver on a GPU against the CPU, and time it on one core, on all cores and on the GPU."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree

import sparseharmonic as sh
from sparseharmonic._utils.parallel import get_threads

TOLERANCE = 1e-8
RELATIVE_SHIFT = 1e-6
NODE_COUNT = 1_000_000


def make_planar_graph(size: int) -> sh.Graph:
    """Return the symmetrised 10-nearest-neighbour graph of random points in the unit square."""
    points = np.random.default_rng(0).random((size, 2))
    distances, neighbors = (array[:, 1:] for array in KDTree(points).query(points, 11, workers=-1))
    data = np.exp(-((distances / distances[:, -1:]) ** 2)).ravel()
    edges = sparse.csr_array((data, neighbors.ravel(), np.arange(0, 10 * size + 1, 10)), (size, size))
    return sh.Graph(edges + edges.T)


def make_grid(size: int) -> sh.Graph:
    path = sparse.eye_array(round(size**0.5), k=1)
    edges = sparse.kronsum(path, path)
    return sh.Graph(edges + edges.T)


def measure_seconds(function: Callable[[], Any], repeats: int = 1) -> float:
    """Return the shortest time of ``repeats`` calls, including the work that they queue on the GPU."""
    times, synchronize = [], torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    for _ in range(repeats):
        synchronize()
        start = time.perf_counter()
        function()
        synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def check_agreement(device: str, size: int) -> None:
    """This also compiles the kernels, so that no timing includes compilation."""
    graph, rng = make_planar_graph(size), np.random.default_rng(0)
    b, rows = rng.standard_normal((size, 17)), np.arange(16)
    b -= b.mean(axis=0)
    operations: dict[str, Callable[[sh.Laplacian], Any]] = {
        "solve": lambda L: L.solve(b),
        "resistance": lambda L: L.resistance(0, rows),
        "interpolate": lambda L: L.interpolate(rows, b[rows]),
        "biharmonic": lambda L: L.shifted(1e-2 * L.degrees).interpolator(rows, power=2).extend(b[rows]),
        "capacitance": lambda L: L.shifted(1e-4 * L.degrees).interpolator(rows, power=2).extend(b[rows]),
        "eigenvalues": lambda L: L.compute_eigenpairs(16, normalized=True)[0],
    }
    on_cpu = sh.Laplacian(graph)
    on_device = sh.Laplacian(graph, device=device, arrays=on_cpu.arrays())
    for name, operation in operations.items():
        expected, actual = operation(on_cpu), operation(on_device)
        np.testing.assert_allclose(actual, expected, atol=1e-6 * np.abs(expected).max(), err_msg=name)
        np.testing.assert_array_equal(operation(on_device), actual, err_msg=f"{name} is not deterministic")
    tensor = torch.tensor(b, device=device, requires_grad=True)
    x = on_device.solve(tensor)
    (x * tensor.detach()).sum().backward()
    assert x.device == tensor.device
    torch.testing.assert_close(tensor.grad, x.detach(), atol=1e-5, rtol=1e-5)
    print(f"{device} agrees with the CPU: {', '.join(operations)}, gradient", flush=True)


def solve_with_jacobi_cg(matrix: Any, inverse_diagonal: Any, b: Any) -> int:
    """Run float64 CG with cuSPARSE products, testing for convergence every 50 steps. Return the iteration count."""
    x, residual, target = torch.zeros_like(b), b.clone(), TOLERANCE * b.norm(dim=0)
    direction = inverse_diagonal * residual
    energy, iterations = (residual * direction).sum(0), 0
    while iterations % 50 or (residual.norm(dim=0) > target).any():
        product = (matrix @ direction[:, 0])[:, None] if b.shape[1] == 1 else matrix @ direction
        step = energy / (direction * product).sum(0)
        x.addcmul_(direction, step)
        residual.addcmul_(product, step, value=-1)
        preconditioned = inverse_diagonal * residual
        energy, previous, iterations = (residual * preconditioned).sum(0), energy, iterations + 1
        torch.addcmul(preconditioned, direction, energy / previous, out=direction)
    return iterations


def time_solves(name: str, graph: sh.Graph, device: str) -> None:
    shift, thread_count = RELATIVE_SHIFT * graph.weights.sum(axis=1), get_threads()
    on_cpu, on_device = sh.Laplacian(graph, shift), sh.Laplacian(graph, shift, device=device)
    csr = on_cpu.tocsr()
    with warnings.catch_warnings(action="ignore"):  # Sparse tensors are in beta.
        matrix = torch.sparse_csr_tensor(csr.indptr, csr.indices, csr.data, csr.shape, device=device)
    inverse_diagonal = torch.tensor(1 / csr.diagonal()[:, None], device=device)

    def set_up_and_solve(b: Any, device: str) -> None:
        sh.Laplacian(graph, shift, device=device).solve(b, TOLERANCE)

    for column_count in (1, 16):
        b = np.random.default_rng(0).standard_normal((graph.n_points, column_count))
        tensor = torch.tensor(b, device=device)
        x, iterations, _ = on_device.solution(tensor, TOLERANCE)
        assert ((tensor - matrix @ x).norm(dim=0) <= TOLERANCE * tensor.norm(dim=0)).all()
        sh.set_threads(1)
        serial = measure_seconds(partial(set_up_and_solve, b, "cpu"))
        sh.set_threads(None)
        parallel = measure_seconds(partial(set_up_and_solve, b, "cpu"), 2)
        cpu_solve = measure_seconds(partial(on_cpu.solve, b, TOLERANCE), 2)
        total = measure_seconds(partial(set_up_and_solve, tensor, device), 2)
        solve = measure_seconds(partial(on_device.solve, tensor, TOLERANCE), 3)
        jacobi = measure_seconds(partial(solve_with_jacobi_cg, matrix, inverse_diagonal, tensor))
        print(
            f"{name}, {column_count} column(s)\n"
            f"  set-up and solve: 1 thread {serial:.3f} s, {thread_count} threads {parallel:.3f} s "
            f"({serial / parallel:.1f}x), GPU {total:.3f} s ({parallel / total:.1f}x {thread_count} threads)\n"
            f"  solve: {thread_count} threads {cpu_solve:.3f} s, GPU {solve:.4f} s in {iterations} iterations "
            f"({cpu_solve / solve:.1f}x)\n"
            f"  Jacobi CG on the GPU: {jacobi:.3f} s ({jacobi / solve:.1f}x the solve, "
            f"{jacobi / total:.1f}x set-up and solve)",
            flush=True,
        )


def main(device: str = "cuda", node_count: int = NODE_COUNT) -> None:
    check_agreement(device, node_count // 50)
    planar = make_planar_graph(node_count)
    time_solves("kNN graph of the plane", planar, device)
    time_solves("2-D grid", make_grid(node_count), device)
    cpu, gpu = (
        measure_seconds(partial(sh.Laplacian(planar, device=name).compute_eigenpairs, 16, normalized=True))
        for name in ("cpu", device)
    )
    print(
        f"16 eigenpairs of the plane: {get_threads()} threads {cpu:.2f} s, GPU {gpu:.2f} s ({cpu / gpu:.1f}x)"
    )
