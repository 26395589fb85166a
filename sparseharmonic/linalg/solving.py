"""Products and solves with an unconstrained problem, on matrices in the caller's order and units."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import Array
from sparseharmonic.linalg.base import ConvergenceError
from sparseharmonic.linalg.cg import Criterion, State
from sparseharmonic.linalg.dirichlet import DirichletProblem
from sparseharmonic.linalg.workspace import Workspace

MAX_REFINEMENTS = 20
INCONSISTENT_MESSAGE = (
    "L x = b has no solution: L is singular, so b must sum to zero, within tol, on each connected component that "
    "has no shift. Subtract its mean there, or give a positive shift"
)


def multiply_columns(problem: DirichletProblem, x: Any) -> Array:
    backend, x = problem.backend, problem.upload(x)
    out = backend.allocate(problem.size, x.shape[1], np.float64)

    def multiply_block(span: slice, workspace: Workspace) -> None:
        product = problem.multiply(workspace, problem.gather(x, span, workspace.get_block("x", np.float64)))
        backend.copy_columns(product, product, row_scale=problem.degrees)
        problem.scatter(product, problem.system.edges.unit, out, span)

    problem.map_columns(x.shape[1], multiply_block)
    return out


def solve_columns(
    problem: DirichletProblem, b: Any, tol: float, x0: Any = None, *, null_tol: float = 0
) -> tuple[Array, int, FloatArray]:
    """Return x, the iteration count and the relative residuals.

    The part of b in the null space is exempt from ``tol`` if it is at most ``null_tol`` × ‖b‖; 1 gives least squares.
    """
    backend, b, x0 = problem.backend, problem.upload(b), None if x0 is None else problem.upload(x0)
    out, residuals = backend.allocate(problem.size, b.shape[1], np.float64), np.empty(b.shape[1])

    def solve_block(span: slice, workspace: Workspace) -> int:
        rhs = problem.gather(b, span, workspace.get_block("b", np.float64))
        scale = problem.normalize_columns(rhs) / problem.system.edges.unit
        null_norm = problem.null_space.project_out(rhs)
        backend.copy_columns(rhs, rhs, row_scale=problem.inverse_degrees)
        norm = np.hypot(np.sqrt(backend.compute_squared_norm(rhs, problem.degrees)), null_norm)
        counted_null_norm = null_norm * (null_norm > null_tol * norm)
        if (counted_null_norm > tol * norm).any():
            raise ValueError(INCONSISTENT_MESSAGE)
        x = workspace.get_block("x", np.float64, zero=x0 is None)
        if x0 is not None:
            problem.gather(x0, span, x, (norm > 0) / scale)
        reference = np.sqrt(np.maximum(norm**2 - (counted_null_norm / tol) ** 2, 0))
        criterion = Criterion(State.measure_residual, tol, lambda initial: reference)
        iterations, relative = problem.solve(workspace, x, criterion, rhs, zero_mean=True)
        relative = np.hypot(relative * reference, null_norm) / np.maximum(norm, 1e-300)
        residuals[span] = relative[: workspace.column_count]
        problem.scatter(x, scale, out, span)
        return iterations

    return out, max(problem.map_columns(b.shape[1], solve_block), default=0), residuals


def solve_perturbed(
    problem: DirichletProblem, diagonal_error: FloatArray, b: FloatArray, tol: float, x0: FloatArray | None
) -> tuple[FloatArray, int, FloatArray]:
    """Solve with L + diag(diagonal_error) by iterative refinement. The error is nonzero only where L is singular.

    The solution has zero mean on a singular component unless only a constant can bring the residual below ``tol``.
    """
    backend, system, error = problem.backend, problem.system, diagonal_error[:, None]
    labels: IntArray = problem.singular_labels[system.position] + 1
    sizes, scale = np.bincount(labels)[:, None], np.maximum(np.abs(b).max(axis=0, initial=0), 1e-300)
    indicators = sparse.csc_array((1.0 * (labels > 0), labels, np.arange(len(labels) + 1)))
    b_norm = np.maximum(np.linalg.norm(b / scale, axis=0), 1)

    def measure(columns: FloatArray) -> FloatArray:
        return np.linalg.norm(columns / scale, axis=0) / b_norm

    def measure_null_part(sums: FloatArray) -> FloatArray:
        return measure(sums / np.sqrt(np.maximum(sizes, 1)))

    # Where every row is strictly dominant, the matrix is definite as given, and any b has a solution.
    is_definite = indicators @ (error <= 0) == 0
    rounding = np.abs(error).max() / system.edges.unit
    if (measure_null_part((indicators @ b) * ~is_definite) > max(tol, min(rounding, 1e-5))).any():
        raise ValueError(INCONSISTENT_MESSAGE)
    error_sums, iterations = indicators @ error, 0
    x = np.zeros(b.shape) if x0 is None else x0 - (indicators @ x0 / np.maximum(sizes, 1))[labels]
    for step in range(MAX_REFINEMENTS):
        residual = b - backend.download(multiply_columns(problem, x)) - error * x
        if ((relative := measure(residual)) <= tol).all():
            return x, iterations, relative
        if step and (needs_constant := measure_null_part(sums := indicators @ residual) > 0.7 * tol).any():
            constant = np.divide(
                sums * needs_constant, error_sums, out=np.zeros(sums.shape), where=error_sums != 0
            )
            x, residual = x + constant[labels], residual - error * constant[labels]
        step_tol = 0.5 * tol / float(relative.max())
        correction, count, _ = solve_columns(problem, residual, step_tol, null_tol=1)
        x, iterations = x + backend.download(correction), iterations + count
    raise ConvergenceError(
        f"the solve did not converge: its relative residual is {relative.max():.1e}, above {tol:.1e}, because A is "
        "singular only up to the rounding of its diagonal. Increase tol, or pass the weights to Laplacian(W)"
    )


def apply_pseudoinverse(
    problem: DirichletProblem,
    columns: Any,
    invert: Callable[[Workspace, Array, Array], object],
    null_gain: float = 0,
) -> FloatArray:
    """Apply ``invert(workspace, b, x)`` on the range of L, and multiply by ``null_gain`` on its null space."""
    backend, columns, unit = problem.backend, problem.upload(columns), problem.system.edges.unit
    out = backend.allocate(problem.size, columns.shape[1], np.float64)

    def invert_block(span: slice, workspace: Workspace) -> None:
        b = problem.gather(columns, span, workspace.get_block("b", np.float64))
        null_part = b * (null_gain * unit) if null_gain else None
        problem.null_space.project_out(b)
        if null_part is not None:
            null_part -= b * (null_gain * unit)
        backend.copy_columns(b, b, row_scale=problem.inverse_degrees)
        invert(workspace, b, x := workspace.get_block("x", np.float64, zero=True))
        problem.null_space.project_out(x)
        if null_part is not None:
            x += null_part
        problem.scatter(x, 1 / unit, out, span)

    problem.map_columns(columns.shape[1], invert_block)
    return backend.download(out)


def build_approximate_inverse(problem: DirichletProblem) -> Callable[[FloatArray], FloatArray]:
    """Return one float64 cycle, which is positive definite: LOBPCG cannot find a null vector that it annihilates."""

    def apply_cycle(workspace: Workspace, b: Array, x: Array) -> None:
        workspace.get_cached("cycle", lambda: problem.preconditioner.bind(workspace, np.float64))(b, x)

    null_gain = 0.0
    if problem.null_space.dimension:
        # Power iteration estimates the reciprocal of the smallest positive eigenvalue.
        vector: FloatArray = np.random.default_rng(0).standard_normal((problem.size, 1))
        for _ in range(4):
            vector = apply_pseudoinverse(problem, vector / (np.abs(vector).max() or 1), apply_cycle)
        null_gain = np.abs(vector).max() or 1 / problem.system.edges.unit
    return lambda columns: apply_pseudoinverse(problem, columns, apply_cycle, null_gain)
