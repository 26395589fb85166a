"""Time `compute_eigenpairs` against SciPy, scikit-learn's settings and pyamg, and print a Markdown table.

Each method computes the 16 smallest eigenpairs of the normalised Laplacian. A peer runs in a subprocess, which is
stopped at `--timeout-factor` times our time, and counts only if its residuals are at most ten times our tolerance.
"""

import argparse
import multiprocessing
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh, lobpcg
from solvers import load_graph, make_grid, parse_arguments, print_header, print_row, time_call
from threadpoolctl import threadpool_limits

import sparseharmonic as sh

COUNT = 16
TOLERANCE = 1e-6
GRAPH_NAMES = [
    "citations, generated",
    "Facebook pages",
    "kNN, MNIST",
    "kNN, the plane",
    "2-D grid, large",
    "3-D grid, large and rough",
    "kNN, the plane, large",
]


def run_lanczos(matrix: Any) -> tuple[Any, Any]:
    """Find the largest eigenvalues of 2I − L, which is faster than UMAP's `which="SM"`."""
    values, vectors = eigsh(2 * sparse.eye_array(matrix.shape[0]) - matrix, COUNT, which="LA", tol=TOLERANCE)
    return 2 - values, vectors


def run_shift_invert(matrix: Any) -> tuple[Any, Any]:
    return eigsh(matrix.tocsc(), COUNT, sigma=-1e-5, tol=TOLERANCE)


def run_pyamg_lobpcg(matrix: Any) -> tuple[Any, Any]:
    from pyamg import smoothed_aggregation_solver

    hierarchy = smoothed_aggregation_solver(matrix + 1e-5 * sparse.eye_array(matrix.shape[0], format="csr"))
    start = np.random.default_rng(0).standard_normal((matrix.shape[0], COUNT))
    with warnings.catch_warnings(action="ignore"):  # The residual is checked afterwards.
        return lobpcg(
            matrix, start, M=hierarchy.aspreconditioner(), tol=10 * TOLERANCE, maxiter=500, largest=False
        )


PEERS = {"Lanczos": run_lanczos, "shift-invert": run_shift_invert, "LOBPCG with pyamg": run_pyamg_lobpcg}


def time_method(
    method: Callable[[Any], tuple[Any, Any]], matrix: Any, thread_count: int
) -> tuple[float, float]:
    """Return the seconds and the largest residual norm."""
    with threadpool_limits(thread_count):
        seconds, (values, vectors) = time_call(partial(method, matrix))
    return seconds, np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max()


def compare_methods(name: str, args: argparse.Namespace) -> float:
    """Print one row, and return the time of the best peer divided by ours, or the timeout factor if that is less."""
    graph = load_graph(name, args)
    scale = sparse.diags_array(graph.weights.sum(axis=1) ** -0.5)
    matrix = sparse.csr_array(sparse.eye_array(graph.n_points) - scale @ graph.weights @ scale)
    ours, residual = time_method(
        lambda _: sh.Laplacian(graph).compute_eigenpairs(COUNT, True, TOLERANCE), matrix, 1
    )
    assert residual <= TOLERANCE
    cells, best = [], args.timeout_factor * ours
    for method in PEERS.values():
        cell = f"> {best:.2f}"
        # BLAS threads can slow the peers on small graphs.
        for thread_count in {args.threads, 1 if graph.n_points < 10**5 else args.threads}:
            with multiprocessing.get_context("spawn").Pool(1) as pool, suppress(multiprocessing.TimeoutError):
                pool.apply(make_grid, (2, 1))  # Wait for the imports.
                seconds, residual = pool.apply_async(time_method, (method, matrix, thread_count)).get(
                    best + 1
                )
                if seconds < best:
                    cell, best = (
                        f"{seconds:.2f} ({residual:.0e})",
                        seconds if residual <= 10 * TOLERANCE else best,
                    )
        cells.append(cell)
    print_row(name, f"{graph.n_points:,}", f"{ours:.2f}", *cells, f"{best / ours:.1f}")
    return best / ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout-factor", type=float, default=3)
    args = parse_arguments(parser)
    sh.Laplacian(make_grid(100, 2), solver="amg").compute_eigenpairs(COUNT)  # Load the kernels.
    print_header("graph", "nodes", "ours, seconds", *PEERS, "best peer ÷ ours")
    ratios = [compare_methods(name, args) for name in GRAPH_NAMES if args.only in name]
    print(
        f"\nThe geometric mean is {np.exp(np.mean(np.log(ratios))):.1f}. A ratio is capped at {args.timeout_factor:g}."
    )
