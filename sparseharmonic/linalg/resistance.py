"""Effective resistances, by one solve for each pair or by random projection."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import get_threads, split_range
from sparseharmonic._utils.simd import load, make_width, store
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import MAX_WIDTH
from sparseharmonic.backends.block_executor import Job, capture_call, fork_job, run_blocks
from sparseharmonic.backends.cpu import split_by_rows
from sparseharmonic.backends.cpu_kernels import ONE, Width
from sparseharmonic.linalg.aggregation import prefetch_rows
from sparseharmonic.linalg.base import ConvergenceError
from sparseharmonic.linalg.cg import Criterion, State
from sparseharmonic.linalg.dirichlet import DirichletProblem
from sparseharmonic.linalg.workspace import Workspace

# The error of a resistance is the squared energy norm of the error of its solve.
ENERGY_TOLERANCE = 1e-10
MAX_RELATIVE_ERROR = 1e-7
# The regularizations of the preconditioner, in the order of use. With a nearly singular matrix, the first amplifies
# rounding errors into a constant that absorbs the potential differences.
REGULARIZATIONS = 0.0, 1e-19


def compute_resistances(
    get_problem: Callable[[float], DirichletProblem],
    first: IntArray,
    second: IntArray,
    rtol: float | None,
    seed: int,
) -> FloatArray:
    """``get_problem`` returns the unconstrained problem for a regularization."""
    problem = get_problem(REGULARIZATIONS[0])
    first, second = (problem.system.position[nodes].astype(np.intp) for nodes in (first, second))
    is_connected = problem.singular_labels[first] == problem.singular_labels[second]
    result = np.where(is_connected, np.where(first == second, 0.0, np.nan), np.inf)
    # The variance of a squared projection is at most that of χ², so this many give rtol at two standard deviations.
    projection_count = np.inf if rtol is None else MAX_WIDTH * math.ceil(8 / rtol**2 / MAX_WIDTH)
    for regularization in REGULARIZATIONS:
        pending = np.isnan(result)
        estimate = _solve_pairs
        if pending.sum() > projection_count:
            estimate = partial(_project_pairs, projection_count=int(projection_count), seed=seed)
        try:
            result[pending] = estimate(get_problem(regularization), first[pending], second[pending])
        except ConvergenceError:
            if regularization == REGULARIZATIONS[-1]:
                raise
        if not np.isnan(result).any():
            return result / problem.system.edges.unit
    raise ConvergenceError(
        f"the solve did not converge: rounding errors dominate {np.isnan(result).sum()} of the resistances. "
        "Reduce the range of the weights and the shift"
    )


def _solve_pairs(problem: DirichletProblem, first: IntArray, second: IntArray) -> FloatArray:
    """Return NaN where the true residual contradicts the preconditioner's error estimate."""
    result, backend, degrees = np.empty(len(first)), problem.backend, problem.system.degrees

    def solve_block(span: slice, workspace: Workspace) -> None:
        b, x = (workspace.get_block(name, np.float64, zero=True) for name in ("b", "x"))
        columns = backend.upload(np.arange(workspace.column_count))
        sources, sinks = (backend.upload(first[span]), columns), (backend.upload(second[span]), columns)
        backend.set_items(b, sources, 1 / degrees[first[span]])
        backend.set_items(b, sinks, -1 / degrees[second[span]])
        problem.solve(workspace, x, Criterion(State.measure_energy, ENERGY_TOLERANCE), b)
        voltages = backend.download(x[sources] - x[sinks])
        is_accurate = _bound_error(problem, workspace)[: len(voltages)] <= MAX_RELATIVE_ERROR * voltages
        result[span] = np.where(is_accurate, voltages, np.nan)

    problem.map_columns(len(first), solve_block)
    return result


def _bound_error(problem: DirichletProblem, workspace: Workspace) -> FloatArray:
    """Return a lower bound on the squared energy norm of the error of the block "x", without the preconditioner."""
    residual = problem.multiply(workspace, workspace.get_block("x", np.float64))
    problem.backend.update_direction(-1.0, workspace.get_block("b", np.float64), residual)
    weights = workspace.get_cached(
        "bound", lambda: problem.degrees / problem.backend.upload(2 + problem.shift)
    )
    return problem.backend.compute_dot(residual, residual, weights)


def _project_pairs(
    problem: DirichletProblem, first: IntArray, second: IntArray, projection_count: int, seed: int
) -> FloatArray:
    """With a random current of ±√w on each edge, the mean squared voltage of a pair is its resistance."""
    system, backend, total = problem.system, problem.backend, np.zeros(len(first))
    keys = np.random.default_rng(seed).integers(2**64, size=projection_count // MAX_WIDTH, dtype=np.uint64)
    # An error of energy e changes each voltage by at most √e of its standard deviation.
    criterion = Criterion(State.measure_energy, 1 / projection_count, lambda initial: 1.0)

    def solve_block(keys: IntArray, span: slice, workspace: Workspace) -> FloatArray:
        currents, squares = np.empty((problem.size, MAX_WIDTH)), np.empty(len(first))
        arguments: tuple[Any, ...] = (
            *system.edges,
            system.order,
            system.degrees,
            problem.shift,
            keys[span.start // MAX_WIDTH],
        )
        run_blocks(_sample_currents, split_by_rows(problem.size), *arguments, currents)
        b, x = workspace.get_block("b", np.float64), workspace.get_block("x", np.float64, zero=True)
        backend.copy_columns(backend.upload(currents), b)
        problem.solve(workspace, x, criterion, b)
        bounds = split_by_rows(len(first))
        arguments = backend.download(x), first, second, squares, np.empty((len(bounds), MAX_WIDTH))
        run_blocks(_sum_squared_voltages, bounds, *arguments, make_width(MAX_WIDTH))
        return squares if (_bound_error(problem, workspace) <= 10 * criterion.tol).all() else squares * np.nan

    for part in split_range(len(keys), get_threads()):
        for squares in problem.map_columns(MAX_WIDTH * len(keys[part]), partial(solve_block, keys[part])):
            total += squares
    return total / projection_count


@jit_kernel
def _hash_edge(key: int, first: int, second: int) -> np.int64:
    """Return random bits that are symmetric in the endpoints, from the finaliser of SplitMix64."""
    bits = key ^ (np.uint64(min(first, second)) << np.uint64(32) | np.uint64(max(first, second)))
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(64 - MAX_WIDTH))


# fmt: off
@jit_kernel
def _sample_currents(
    indptr: IntArray, indices: IntArray, data: FloatArray, unit: float, order: IntArray, degrees: FloatArray,
    shift: FloatArray, key: int, b: FloatArray, job: Job,
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        prefetch_rows(indptr, indices, data, order, order, np.intp(row))
        node = order[row]
        bits, current = _hash_edge(key, node, node), math.sqrt(max(shift[row], 0) / degrees[row])
        for lane in range(MAX_WIDTH):
            b[row, lane] = current * (2 * (bits >> lane & 1) - 1)
        for edge in range(indptr[node], indptr[node + ONE]):
            bits, current = _hash_edge(key, node, indices[edge]), math.sqrt(data[edge] / unit) / degrees[row]
            bits = ~bits if indices[edge] < node else bits
            for lane in range(MAX_WIDTH):
                b[row, lane] += current * (2 * (bits >> lane & 1) - 1)


@jit_kernel
def _sum_squared_voltages(
    x: FloatArray, first: IntArray, second: IntArray, out: FloatArray, scratch: FloatArray, width: Width, job: Job
) -> None:
    start, stop, block = fork_job(job, capture_call())
    squares = scratch[block]
    for pair in range(start, stop):
        voltage = load(x, first[pair], width) - load(x, second[pair], width)
        store(squares, 0, voltage * voltage)
        out[pair] = squares.sum()
# fmt: on
