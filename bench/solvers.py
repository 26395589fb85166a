"""Time the solver against its peers, or time the first `predict`. Each part prints a Markdown table.

Run it on an idle machine. To time `predict` at an earlier commit, put its checkout on PYTHONPATH.
"""

import argparse
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from threadpoolctl import threadpool_limits

import sparseharmonic as sh

TOLERANCE = 1e-8
RELATIVE_SHIFT = 1e-6
COLUMN_COUNT = 16
LABEL_COUNT = 100

#: Solves for one column, and returns the solution and the iteration count.
SolveFunction = Callable[[Any], tuple[Any, int]]


class Timing(NamedTuple):
    one_column: float  # seconds, including the set-up
    all_columns: float
    iterations: int


def make_grid(side: int, dimension: int, decades: float = 0) -> Any:
    edges = path = sparse.eye_array(side, k=1)
    for _ in range(dimension - 1):
        edges = sparse.kronsum(edges, path)
    edges = sparse.csr_array(edges)
    edges.eliminate_zeros()
    edges.data = 10 ** (decades * np.random.default_rng(0).random(edges.nnz))
    return edges + edges.T


def make_citation_graph(size: int) -> Any:
    """Return a preferential-attachment graph with a mean degree of 4.4, in which about 40% of the nodes are leaves."""
    rng, endpoints = np.random.default_rng(0), [0, 1]
    for node in range(2, size):
        for index in rng.integers(len(endpoints), size=1 if rng.random() < 0.65 else rng.integers(2, 8)):
            endpoints += node, endpoints[index]
    return make_unweighted_graph(rng.permutation(size)[np.reshape(endpoints, (-1, 2))])


def make_unweighted_graph(pairs: Any) -> Any:
    edges = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), (pairs.max() + 1,) * 2)
    return (edges + edges.T).sign()


def load_pool(name: str, args: argparse.Namespace) -> tuple[sh.Graph, Any]:
    """Return the graph and the classes that `pools.py` stores."""
    path = args.work / f"{name}.graph.npz"
    if not path.exists():
        import pools

        pools.load_dataset(name, args.data_dir, args.work)
    return sh.Graph.load(path), np.load(args.work / f"{name}.classes.npy")


GRAPHS: dict[str, Callable[[argparse.Namespace], Any]] = {
    "citations, generated": lambda args: make_citation_graph(20_000),
    "Facebook pages": lambda args: make_unweighted_graph(
        np.loadtxt(args.data_dir / "facebook_edges.csv.gz", int, delimiter=",", skiprows=1)
    ),
    "kNN, MNIST": lambda args: load_pool("mnist", args)[0].weights,
    "kNN, skin": lambda args: load_pool("skin", args)[0].weights,
    "kNN, the plane": lambda args: sh.knn_graph(np.random.default_rng(0).random((200_000, 2))).weights,
    "kNN, 12 dimensions": lambda args: (
        sh.knn_graph(np.random.default_rng(0).normal(size=(200_000, 12))).weights
    ),
    "2-D grid": lambda args: make_grid(450, 2),
    "2-D grid, rough": lambda args: make_grid(450, 2, 4),
    "3-D grid": lambda args: make_grid(58, 3),
    "3-D grid, rough": lambda args: make_grid(58, 3, 4),
    "2-D grid, large": lambda args: make_grid(1000, 2),
    "3-D grid, large and rough": lambda args: make_grid(100, 3, 4),
    "kNN, the plane, large": lambda args: sh.knn_graph(np.random.default_rng(0).random((10**6, 2))).weights,
}


def load_graph(name: str, args: argparse.Namespace) -> sh.Graph:
    path = args.work / f"{name.replace(',', '').replace(' ', '-')}.weights.npz"
    if not path.exists():
        sparse.save_npz(path, GRAPHS[name](args), compressed=False)
    return sh.Graph(sparse.load_npz(path))


def solve_with_scipy(matrix: Any, preconditioner: Any, b: Any, deadline: float = np.inf) -> tuple[Any, int]:
    times = []

    def record_iteration(_: Any) -> None:
        times.append(time.perf_counter())
        if times[-1] > deadline:
            raise TimeoutError

    return cg(matrix, b, rtol=TOLERANCE, maxiter=2000, M=preconditioner, callback=record_iteration)[0], len(
        times
    )


def prepare_apxchol(matrix: Any) -> SolveFunction:
    from apxchol import factorize

    factor = factorize(matrix, keep_factor=False)
    return lambda b: ((result := factor.solve(b, rtol=TOLERANCE)).x, result.iters)


def prepare_approx_chol(matrix: Any) -> SolveFunction:
    from approx_chol import factorize

    return partial(solve_with_scipy, matrix, factorize(matrix))


def get_pyamg_methods(graph_name: str) -> list[Callable[[Any], Any]]:
    """Classical and smoothed multigrid cause minutes of fill-in on high-dimensional graphs, and are omitted there."""
    import pyamg

    unsmoothed = partial(
        pyamg.smoothed_aggregation_solver, smooth=None, strength=("classical", {"theta": 0.5})
    )
    if any(word in graph_name for word in ("grid", "plane", "skin")):
        return [pyamg.ruge_stuben_solver, unsmoothed, pyamg.smoothed_aggregation_solver]
    return [unsmoothed]


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def check_residual(solver_name: str, matrix: Any, b: Any, x: Any) -> None:
    """Peers stop on the recursive residual, so they are allowed twice the tolerance."""
    residual = np.max(np.linalg.norm(b - matrix @ x, axis=0) / np.linalg.norm(b, axis=0))
    if not residual <= (TOLERANCE if solver_name == "ours" else 2 * TOLERANCE):
        raise RuntimeError(f"{solver_name} has a true residual of {residual:.1e}")


def time_solvers(graph_name: str, graph: sh.Graph, repeats: int) -> dict[str, Timing]:
    """Return the shortest times of each solver."""
    degrees, timings = graph.weights.sum(axis=1), {}
    matrix = sparse.csr_array(sparse.diags_array(degrees * (1 + RELATIVE_SHIFT)) - graph.weights)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    block = np.random.default_rng(0).standard_normal((len(degrees), COLUMN_COUNT))
    b = block[:, 0].copy()

    def record_timing(name: str, timing: Timing) -> None:
        previous = timings.get(name, timing)
        timings[name] = min(previous, timing)._replace(
            all_columns=min(previous.all_columns, timing.all_columns)
        )

    def time_peer(name: str, prepare: Callable[[Any], SolveFunction]) -> None:
        setup_seconds, solve = time_call(partial(prepare, matrix))
        seconds, (x, iterations) = time_call(partial(solve, b))
        check_residual(name, matrix, b, x)
        record_timing(
            name, Timing(setup_seconds + seconds, setup_seconds + COLUMN_COUNT * seconds, iterations)
        )

    def prepare_pyamg(method: Callable[[Any], Any], matrix: Any) -> SolveFunction:
        deadline = time.perf_counter() + timings.get("pyamg", [np.inf])[0]
        return partial(solve_with_scipy, matrix, method(matrix).aspreconditioner(), deadline=deadline)

    for _ in range(repeats):
        one_column, solution = time_call(
            lambda: sh.Laplacian(graph, RELATIVE_SHIFT * degrees).solution(b, TOLERANCE)
        )
        all_columns, x = time_call(
            lambda: sh.Laplacian(graph, RELATIVE_SHIFT * degrees).solve(block, TOLERANCE)
        )
        check_residual("ours", matrix, b, solution.x)
        check_residual("ours", matrix, block, x)
        record_timing("ours", Timing(one_column, all_columns, solution.iterations))
        time_peer("apxchol", prepare_apxchol)
        time_peer("approx-chol", prepare_approx_chol)
    for method in get_pyamg_methods(graph_name)[: 1 if graph.n_points >= 10**6 else None]:
        with suppress(TimeoutError):  # An earlier method was faster.
            time_peer("pyamg", partial(prepare_pyamg, method))
    return timings


def compare_with_peers(args: argparse.Namespace) -> None:
    time_solvers("warm-up", sh.Graph(make_grid(200, 2)), 1)
    solvers, ratios = ["ours", "apxchol", "approx-chol", "pyamg"], []
    print_header(
        "graph", "nodes", *solvers, "1 column: best peer ÷ ours", f"{COLUMN_COUNT} columns: best peer ÷ ours"
    )
    for name in (name for name in GRAPHS if args.only in name):
        graph = load_graph(name, args)
        timings = time_solvers(name, graph, 1 if graph.n_points >= 10**6 else args.repeats)
        ratios.append(np.min([timings[solver][:2] for solver in solvers[1:]], axis=0) / timings["ours"][:2])
        cells = ["{:.3f} / {:.3f} ({})".format(*timings[solver]) for solver in solvers]
        print_row(name, f"{graph.n_points:,}", *cells, *(f"{ratio:.1f}" for ratio in ratios[-1]))
    print_row("geometric mean", *[""] * 5, *(f"{ratio:.1f}" for ratio in np.exp(np.log(ratios).mean(axis=0))))
    print(
        f"\nSeconds for set-up + 1 column / set-up + {COLUMN_COUNT} columns (iterations), to a true residual of "
        f"{TOLERANCE:g}, with a shift of {RELATIVE_SHIFT:g} × degree and {args.threads} thread(s). Ours starts from a "
        f"`Graph`, and the peers from the assembled matrix. A peer's {COLUMN_COUNT} columns are extrapolated from one. "
        "pyamg has the best of its classical, smoothed and unsmoothed methods: only the unsmoothed one in high "
        "dimensions, and only the classical one at 10⁶ nodes."
    )


def time_predict(args: argparse.Namespace) -> None:
    """The labelled rows are stored, so that every version solves the same problem."""
    for dimension, class_count in [(2, 2), (2, 7), (8, 10)]:  # Load the kernels of every code path.
        learner = sh.ActiveLearner(np.random.default_rng(0).random((20_000, dimension)), solver="amg")
        for label_count in (10, 200):
            learner.teach(np.arange(label_count), np.arange(label_count) % class_count)
            learner.predict()
    print_header("pool", "rows", "first `predict`, seconds", "product, seconds", "products", "accuracy, %")
    for name in (
        name for name in ("synthetic-1e6", "skin", "covertype", "synthetic-1e7") if args.only in name
    ):
        (graph, y), path = load_pool(name, args), args.work / f"{name}.picks.npy"
        if not path.exists():
            learner, queried = sh.ActiveLearner(graph), []
            while len(queried) < LABEL_COUNT:
                queried.append(learner.query()[0])
                learner.teach(queried[-1:], y[queried[-1:]])
            np.save(path, queried)
        learner, rows, x = sh.ActiveLearner(graph), np.load(path), np.random.default_rng(0).random(len(y))
        learner.teach(rows, y[rows])
        learner.query()  # The set-up for queries is not part of the timing.
        product = np.median([time_call(partial(graph.weights.dot, x))[0] for _ in range(15)])
        seconds, predicted = time_call(learner.predict)
        accuracy = 100 * np.mean(predicted == y)
        print_row(
            name,
            f"{len(y):,}",
            f"{seconds:.2f}",
            f"{product:.4f}",
            f"{seconds / product:.0f}",
            f"{accuracy:.2f}",
        )


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="the directory that caches the graphs")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="", help="select the graphs whose name contains this")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    sh.set_threads(args.threads)
    return args


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["peers", "predict"])
    parser.add_argument("--repeats", type=int, default=2)
    args = parse_arguments(parser)
    os.environ["OMP_NUM_THREADS"] = str(args.threads)  # apxchol reads it on import.
    with threadpool_limits(1, "blas"):  # BLAS threads only slow the dot products of SciPy's CG.
        {"peers": compare_with_peers, "predict": time_predict}[args.part](args)
