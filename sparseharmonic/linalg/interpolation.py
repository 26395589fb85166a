"""Minimum-energy interpolation of values given at some nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import Array
from sparseharmonic.linalg import validation
from sparseharmonic.linalg.cg import Criterion, State
from sparseharmonic.linalg.dirichlet import DirichletProblem
from sparseharmonic.linalg.workspace import Workspace

#: Takes a slice of columns and two approximations of them at the monitored rows, and returns whether they agree.
Comparison = Callable[[slice, FloatArray, FloatArray], bool]

MIN_LOGGED_SIZE = 5_000_000
MIN_ITERATIONS = 3


class Interpolator:
    """Solves with Q = L (D⁻¹ L)^(power − 1) + D diag(weights). ``Laplacian.interpolator`` creates one.

    Attributes
    ----------
    iterations : int
        The largest iteration count of any column in the latest solve.
    """

    def __init__(self, problem: DirichletProblem) -> None:
        self._problem, self.iterations = problem, 0
        self._rows = problem.system.order[problem.rows]

    @property
    def unreached(self) -> IntArray:
        """The nodes whose component has no shift and none of the rows."""
        return np.sort(self._problem.system.order[self._problem.singular_labels >= 0])

    @numerical_context()
    def extend(self, values: Any, tol: float = 1e-8, x0: Any = None) -> FloatArray:
        """Return the minimum-energy function for ``values`` at the rows. It is zero at the ``unreached`` nodes.

        Parameters
        ----------
        values : array_like of shape (len(rows),) or (len(rows), m)
        tol : float
            Bounds the estimated error at every node, relative to the largest value of the column.
        x0 : array_like, optional
            An initial guess with the shape of the result.

        Returns
        -------
        ndarray of shape (n,) or (n, m)

        Raises
        ------
        ConvergenceError
            If ``tol`` is not reached.

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> L = sh.Laplacian([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
        >>> L.interpolator([0, 2]).extend([0, 4]).round(6)
        array([0., 2., 4.])
        """
        values, shape = validation.validate_columns(values, len(self._rows), "values")
        if x0 is not None:
            size = self._problem.size
            x0 = validation.validate_columns(x0, size, "x0", (*shape[:-2], size, *shape[1:][-1:]))[0]
        return validation.restore_shape(
            self._extend(values, validation.validate_tolerance(tol, "tol"), x0), shape
        )

    @numerical_context()
    def respond(self, sources: Any, tol: float = 1e-8) -> FloatArray:
        """Return the X that is zero at the rows of infinite weight, and has Q X = D ``sources`` at all other nodes.

        Parameters
        ----------
        sources : array_like or sparse array of shape (n, m)
            On a component where Q is singular, D ``sources`` must sum to zero.
        tol : float
            Bounds the estimated error at every node, relative to the largest value of the column.

        Returns
        -------
        ndarray of shape (n, m)

        Raises
        ------
        ConvergenceError
            If ``tol`` is not reached.
        """
        problem, tol = self._problem, validation.validate_tolerance(tol, "tol")
        sources = problem.upload(validation.validate_sources(sources, problem.size))

        def solve_block(span: slice, workspace: Workspace, out: Array) -> int:
            b = problem.gather(sources, span, workspace.get_block("b", np.float64))
            scale = problem.normalize_columns(b)
            x, iterations = self._solve_sources(workspace, b, tol)
            problem.scatter(x, scale, out, span)
            return iterations

        return self._map_columns(sources.shape[1], np.float64, solve_block)

    @numerical_context()
    def approximate(
        self,
        values: FloatArray,
        get_x0: Callable[[], FloatArray],
        monitored_rows: IntArray,
        is_close: Comparison,
    ) -> FloatArray:
        """Return a float32 approximation of ``extend(values)``, which is accurate by ``is_close``."""
        return self._stop_early(values, get_x0(), monitored_rows, is_close)

    def _solve_sources(self, workspace: Workspace, b: Array, tol: float) -> tuple[Array, int]:
        x = workspace.get_block("x", np.float64, zero=True)
        return x, self._problem.solve(workspace, x, Criterion(State.measure_error, tol), b)[0]

    def _extend(self, values: FloatArray, tol: float, x0: FloatArray | None) -> FloatArray:
        def get_criterion(span: slice, x: Array, scale: FloatArray) -> Criterion:
            # Small penalty weights give a small solution, whose size the initial error estimates.
            min_size = self._problem.backend.compute_max_abs(x) if x0 is None else 1.0
            return Criterion(State.measure_error, tol, lambda initial: np.clip(initial, min_size, 1))

        return self._iterate(values, x0, get_criterion, np.float64, np.float64)

    def _stop_early(
        self,
        values: FloatArray,
        x0: FloatArray,
        monitored_rows: IntArray,
        is_close: Comparison,
        max_iterations: int | None = None,
    ) -> FloatArray:
        """Run CG until the iterate is close to that of a quarter of the iterations earlier."""
        problem, backend = self._problem, self._problem.backend
        rows = backend.upload(problem.system.position[monitored_rows], np.intp)

        def get_criterion(span: slice, x: Array, scale: FloatArray) -> Criterion:
            history: list[FloatArray] = []

            def measure_change(state: State) -> FloatArray:
                history.append((backend.download(x[rows]) * scale)[:, : span.stop - span.start])
                step = len(history) - 1
                earlier = min(step - 2, (3 * step + 2) // 4)
                has_converged = step >= MIN_ITERATIONS and is_close(span, history[earlier], history[-1])
                return np.full(len(scale), 1.0 - has_converged)

            return Criterion(measure_change, 0.5, lambda initial: 1.0, is_verified=False)

        return self._iterate(values, x0, get_criterion, problem.dtype, np.float32, max_iterations)

    def _iterate(
        self,
        values: FloatArray,
        x0: FloatArray | None,
        get_criterion: Callable[[slice, Array, FloatArray], Criterion],
        dtype: Any,
        out_dtype: Any,
        max_iterations: int | None = None,
    ) -> FloatArray:
        """Run CG on the constrained system."""
        problem, backend = self._problem, self._problem.backend
        starts_at_value = problem.is_fixed | (problem.penalties >= 1)
        start = None if x0 is None else problem.upload(x0)

        def solve_block(span: slice, workspace: Workspace, out: Array) -> int:
            targets, scale = normalize_values(values[:, span], workspace.width)
            x = workspace.get_block("x", dtype, zero=start is None)
            if start is not None:
                problem.gather(start, span, x, targets.any(axis=0) / scale)
                x[backend.upload(np.flatnonzero(problem.singular_labels >= 0))] = 0
            backend.set_items(x, backend.upload(problem.rows[starts_at_value]), targets[starts_at_value])
            criterion = get_criterion(span, x, scale)
            iterations = problem.solve(
                workspace, x, criterion, values=targets, max_iterations=max_iterations
            )[0]
            problem.scatter(x, scale, out, span)
            return iterations

        return self._set_fixed_rows(self._map_columns(values.shape[1], out_dtype, solve_block), values)

    def _set_fixed_rows(self, result: FloatArray, values: FloatArray) -> FloatArray:
        result[self._rows[self._problem.is_fixed]] = values[self._problem.is_fixed]
        return result

    def _map_columns(
        self, column_count: int, dtype: Any, solve_block: Callable[[slice, Workspace, Array], int]
    ) -> FloatArray:
        """Return the matrix that ``solve_block`` fills, and record the iteration counts that it returns."""
        problem = self._problem
        out = problem.backend.allocate(problem.size, column_count, dtype)

        def run_block(span: slice, workspace: Workspace) -> int:
            if problem.size * column_count > MIN_LOGGED_SIZE:
                log.info("solving for column %d of %d", span.start + 1, column_count)
            return solve_block(span, workspace, out)

        self.iterations = max(problem.map_columns(column_count, run_block), default=0)
        return problem.backend.download(out)


def normalize_values(values: FloatArray, width: int) -> tuple[FloatArray, FloatArray]:
    """Return ``values`` padded to ``width`` columns and divided by their largest magnitudes, and the divisors."""
    padded = np.pad(values.astype(float), ((0, 0), (0, width - values.shape[1])))
    scale = np.abs(padded).max(axis=0, initial=0)
    scale = np.where(scale > 0, np.maximum(scale, 1e-300), 1)
    return padded / scale, scale
