"""The capacitance matrix method for N² with a small shift and few constraints, where CG converges slowly.

The solution is N⁻² E f, where E selects the constrained rows. The multipliers f solve a dense system with the
capacitance matrix Eᵀ N⁻² E + diag(1 ÷ penalties). An approximation of that matrix preconditions iterative refinement.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np
from scipy import linalg, sparse

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import Array
from sparseharmonic.linalg.base import ConvergenceError
from sparseharmonic.linalg.cg import Criterion, State
from sparseharmonic.linalg.dirichlet import DirichletProblem
from sparseharmonic.linalg.interpolation import Comparison, Interpolator, normalize_values
from sparseharmonic.linalg.workspace import Workspace

# CG on N² takes about CG_COST ÷ shift iterations. This method costs as much as BASE_COST + CONSTRAINT_COST × rows.
CG_COST, BASE_COST, CONSTRAINT_COST = 0.05, 30, 0.4
MAX_CONSTRAINTS = 2048
# With more constraints per node, CG from a good initial guess usually stops early whatever the shift.
MAX_CONSTRAINT_DENSITY = 1e-3
# ``approximate`` relaxes until its estimated error, a fraction of the latest change, is small, and the constraint
# residual is small relative to the values. If that fails, it refines to APPROXIMATE_TOLERANCE.
MIN_RELAXATIONS, MAX_RELAXATIONS = 3, 10
ERROR_PER_CHANGE, MAX_RELAXED_RESIDUAL = 0.4, 0.02
APPROXIMATE_TOLERANCE, MAX_SOLVE_TOLERANCE = 0.005, 0.03
# The tolerances of successive capacitance matrices. The next is built unless the constraint residual falls by
# MAX_RESIDUAL_RATIO per refinement step, apart from a transient factor.
MATRIX_TOLERANCES = 2e-3, 1e-6, 1e-10, 1e-13
MAX_RESIDUAL_RATIO, MAX_TRANSIENT_GROWTH = 0.6, 4
# Looser solves skip the check of the true residual.
MIN_UNVERIFIED_TOLERANCE = 1e-4
# Before those, the Gram matrix of a sketch of N⁻¹ E is tried. The sketch has this many rows per constraint.
SKETCH_OVERSAMPLING = 256
MAX_SKETCH_ENTRIES = 1 << 25
# The Richardson steps that approximate N⁻¹ E. Unlike CG they are linear, so the difference between the columns of two
# nearby constraints is accurate too. The reciprocals span the spectrum of a cycle, and include 1 for exact solvers.
RICHARDSON_WEIGHTS = 0.6, 1.6, 1.0


class CapacitanceInterpolator(Interpolator):
    def __init__(self, problem: DirichletProblem, unconstrained: DirichletProblem) -> None:
        super().__init__(problem)
        self._unconstrained, self._lock = unconstrained, Lock()
        self._compliance = np.divide(
            1, problem.penalties, out=np.zeros(len(problem.rows)), where=~problem.is_fixed
        )
        self._factors: dict[float | None, Any] = {}
        self._sketch_size = min(SKETCH_OVERSAMPLING * len(problem.rows), problem.size)
        has_sketch = self._sketch_size * len(problem.rows) <= MAX_SKETCH_ENTRIES
        self._matrix_tolerances = (None, *MATRIX_TOLERANCES) if has_sketch else MATRIX_TOLERANCES

    @staticmethod
    def is_faster(problem: DirichletProblem) -> bool:
        return (
            len(problem.rows) <= MAX_CONSTRAINTS and _estimate_cost(problem) * problem.shift.min() < CG_COST
        )

    @numerical_context()
    def approximate(
        self,
        values: FloatArray,
        get_x0: Callable[[], FloatArray],
        monitored_rows: IntArray,
        is_close: Comparison,
    ) -> FloatArray:
        problem = self._problem
        if len(self._rows) > MAX_CONSTRAINT_DENSITY * problem.size:
            with suppress(ConvergenceError):
                return self._stop_early(values, get_x0(), monitored_rows, is_close, _estimate_cost(problem))
        monitored = problem.backend.upload(problem.system.position[monitored_rows], np.intp)

        def solve_block(span: slice, workspace: Workspace, out: Array) -> int:
            targets, scale = normalize_values(values[:, span], workspace.width)
            previous: Any = 0.0
            for step, (x, residual) in enumerate(self._relax(workspace, targets), 1):
                current = (problem.backend.download(x[monitored]) * scale)[:, : workspace.column_count]
                estimate, previous = current + ERROR_PER_CHANGE * (previous - current), current
                if (
                    step >= MIN_RELAXATIONS
                    and residual <= MAX_RELAXED_RESIDUAL
                    and is_close(span, estimate, current)
                ):
                    iterations = 2 * len(RICHARDSON_WEIGHTS) * step
                    break
            else:
                x = workspace.get_block("solution", np.float64, zero=True)
                iterations = self._enforce_constraints(workspace, x, targets, APPROXIMATE_TOLERANCE)
            problem.scatter(x, scale, out, span)
            return iterations

        return self._set_fixed_rows(self._map_columns(values.shape[1], np.float32, solve_block), values)

    def _relax(self, workspace: Workspace, targets: FloatArray) -> Iterator[tuple[Array, float]]:
        """Yield x and the largest constraint residual after each step on N u = E f, N x = u, until it diverges.

        Each step corrects the errors of the earlier ones, so all its solves can be rough.
        """
        problem, backend, rows = self._unconstrained, workspace.backend, self._problem.device_rows
        factors, multipliers, residual = self._get_factors(self._matrix_tolerances[0]), 0 * targets, targets
        b, u, x = (workspace.get_block(name, problem.dtype, zero=True) for name in ("b", "u", "solution"))
        for _ in range(MAX_RELAXATIONS):
            multipliers += linalg.lu_solve(factors, residual, check_finite=False)
            backend.set_items(b, rows, multipliers)
            for source, target in ((b, u), (u, x)):
                backend.update_direction(-1.0, source, defect := problem.multiply(workspace, target))
                backend.update_direction(
                    1.0, problem.run_richardson(workspace, defect, RICHARDSON_WEIGHTS), target
                )
            residual = targets - backend.download(x[rows]) - multipliers * self._compliance[:, None]
            if not (norm := np.abs(residual).max(initial=0)) <= MAX_TRANSIENT_GROWTH:
                return
            yield x, norm

    def _extend(self, values: FloatArray, tol: float, x0: FloatArray | None) -> FloatArray:
        def solve_block(span: slice, workspace: Workspace, out: Array) -> int:
            targets, scale = normalize_values(values[:, span], workspace.width)
            x = workspace.get_block("solution", np.float64, zero=True)
            iterations = self._enforce_constraints(workspace, x, targets, tol)
            self._problem.scatter(x, scale, out, span)
            return iterations

        return self._set_fixed_rows(self._map_columns(values.shape[1], np.float64, solve_block), values)

    def _solve_sources(self, workspace: Workspace, b: Array, tol: float) -> tuple[Array, int]:
        backend, x = workspace.backend, workspace.get_block("solution", np.float64)
        fixed_rows = backend.upload(self._problem.rows[self._problem.is_fixed])
        b[fixed_rows] = 0
        iterations = self._solve_twice(workspace, b, tol * 1e-4)
        backend.copy_columns(b, x)
        iterations += self._enforce_constraints(workspace, x, 0.0, tol)
        x[fixed_rows] = 0
        return x, iterations

    def _enforce_constraints(self, workspace: Workspace, x: Array, targets: Any, tol: float) -> int:
        """Add N⁻² E f to ``x``, and return the iteration count."""
        backend, rows, iterations = workspace.backend, self._problem.device_rows, 0
        residual, size = targets - backend.download(x[rows]).astype(float), backend.compute_max_abs(x)
        for matrix_tol in self._matrix_tolerances:
            limit: Any = np.inf
            while (is_active := ~((norm := np.abs(residual).max(axis=0, initial=0)) <= tol * size)).any():
                multipliers = linalg.lu_solve(
                    self._get_factors(matrix_tol), residual * is_active, check_finite=False
                )
                if not np.isfinite(multipliers).all():
                    break
                # A correction that is small relative to x needs less relative accuracy. A system that needs an
                # accurate matrix is ill-conditioned, and needs equally accurate corrections.
                solve_tol = np.fmin(tol / 10 * np.fmax(size / norm, 1), matrix_tol or MAX_SOLVE_TOLERANCE)
                correction = workspace.get_block("b", self._select_dtype(solve_tol.min()), zero=True)
                backend.set_items(correction, rows, multipliers)
                iterations += self._solve_twice(workspace, correction, solve_tol)
                remainder = (
                    residual - backend.download(correction[rows]) - multipliers * self._compliance[:, None]
                )
                limit = MAX_RESIDUAL_RATIO * np.minimum(limit, MAX_TRANSIENT_GROWTH * norm)
                if not np.all(np.abs(remainder).max(axis=0) <= limit, where=is_active):
                    break
                backend.copy_columns(correction, increment := workspace.get_block("x", np.float64))
                backend.update_direction(1.0, increment, x)
                residual, size = remainder, backend.compute_max_abs(x)
            else:
                return iterations
        relative = np.max(norm / np.maximum(size, norm), where=is_active, initial=0)
        raise ConvergenceError(
            f"the solve did not converge: its constraint residual is {relative:.1e}, above tol={tol:.1e}"
        )

    def _select_dtype(self, tol: float) -> Any:
        return self._unconstrained.dtype if tol >= MIN_UNVERIFIED_TOLERANCE else np.float64

    def _solve_once(self, workspace: Workspace, b: Array, x: Array, tol: Any) -> int:
        tol = np.maximum(tol, MATRIX_TOLERANCES[-1])
        criterion = Criterion(State.measure_error, tol, is_verified=tol.min() < MIN_UNVERIFIED_TOLERANCE)
        workspace.backend.fill_zero(x)
        return self._unconstrained.solve(workspace, x, criterion, b)[0]

    def _solve_twice(self, workspace: Workspace, block: Array, tol: Any) -> int:
        """Overwrite ``block`` with N⁻² ``block``."""
        x = workspace.get_block("x", np.float32 if block.itemsize == 4 else np.float64)
        return self._solve_once(workspace, block, x, tol) + self._solve_once(workspace, x, block, tol)

    def _get_factors(self, tol: float | None) -> Any:
        with self._lock:
            if tol not in self._factors:
                matrix = self._sketch_matrix() if tol is None else self._compute_matrix(tol)
                self._factors[tol] = linalg.lapack.dgetrf(matrix + np.diag(self._compliance))[:2]
            return self._factors[tol]

    def _get_unit_vectors(self, workspace: Workspace, span: slice, dtype: Any) -> Array:
        block = workspace.get_block("b", dtype, zero=True)
        block[
            self._problem.device_rows[span], workspace.backend.upload(np.arange(workspace.column_count))
        ] = 1
        return block

    def _compute_matrix(self, tol: float) -> FloatArray:
        """Solve twice for each column. Errors are smooth within a column, so symmetrising would amplify them."""

        def solve_block(span: slice, workspace: Workspace) -> FloatArray:
            block = self._get_unit_vectors(workspace, span, self._select_dtype(tol))
            self._solve_twice(workspace, block, tol)
            return workspace.backend.download(block[self._problem.device_rows])[:, : workspace.column_count]

        return np.hstack(self._unconstrained.map_columns(len(self._rows), solve_block), dtype=float)

    def _sketch_matrix(self) -> FloatArray:
        """Approximate one solve for each column: with G = N⁻¹ E, the matrix is (Eᵀ D E)⁻¹ Gᵀ D G.

        A CountSketch of D^½ G preserves its Gram matrix spectrally (Clarkson and Woodruff, 2013).
        """
        problem, backend, dtype = self._unconstrained, self._problem.backend, self._unconstrained.dtype
        size, degrees, sketch_size = problem.size, problem.system.degrees, self._sketch_size
        signs = 2 * np.random.default_rng(0).integers(2, size=size, dtype=np.int8) - 1
        arrays = np.sqrt(degrees).astype(dtype) * signs, np.arange(size) % sketch_size, np.arange(size + 1)
        project = backend.prepare_sparse_product(sparse.csc_array(arrays).tocsr())
        sketch = backend.allocate(sketch_size, len(self._rows), np.float64)

        def solve_block(span: slice, workspace: Workspace) -> None:
            x = problem.run_richardson(
                workspace, self._get_unit_vectors(workspace, span, dtype), RICHARDSON_WEIGHTS
            )
            project(x, projected := workspace.allocate_block(dtype, sketch_size))
            backend.copy_columns(projected, sketch, slice(workspace.column_count), span.start)

        problem.map_columns(len(self._rows), solve_block)
        return backend.download(sketch.T @ sketch) / degrees[self._problem.rows, None]


def _estimate_cost(problem: DirichletProblem) -> int:
    return int(BASE_COST + CONSTRAINT_COST * len(problem.rows))
