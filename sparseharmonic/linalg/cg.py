"""Preconditioned conjugate gradients on a block, for every backend. Each column converges independently.

Steps are computed in float32 where that is safe, and accumulated in the precision of ``x``. The iteration restarts
from the true residual before rounding can dominate, and only the true residual can satisfy a verified criterion.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray
from sparseharmonic.backends.base import Array, LinearMap
from sparseharmonic.linalg.base import ConvergenceError
from sparseharmonic.linalg.workspace import Workspace

# Restart when the recursive residual has fallen to this many machine epsilons of its initial value.
RESTART_EPSILONS = 300
# Aim for this fraction of the tolerance, so that the true residual rarely requires another restart.
SAFETY_FACTOR = 0.8
# The preconditioned residual may underestimate the error by about this factor.
ERROR_FACTOR = 10


class Operators(NamedTuple):
    """The operations of one linear system A x = b on blocks of type ``dtype``."""

    dtype: Any
    degrees: Array  # the weights of the inner product
    apply: Callable[[Array, Array], FloatArray]  # (p, q): set q = A p, and return their inner product
    precondition: LinearMap
    compute_residual: LinearMap  # (x, r): set r = b − A x


class State:
    """The vectors of the iteration. Each error measure is computed at most once per step."""

    def __init__(self, operators: Operators, workspace: Workspace, x: Array) -> None:
        self._operators, self._backend, self._x = operators, workspace.backend, x
        self._r, self._z = (workspace.get_block(name, operators.dtype) for name in ("r", "z"))
        self._p = workspace.get_block("p", operators.dtype, zero=True)
        self.restart()

    def restart(self) -> None:
        self._operators.compute_residual(self._x, self._r)
        self._energy: FloatArray | None = None
        self._squared_norm: FloatArray | None = None
        self._previous_energy = np.full(self._x.shape[1], np.inf)

    def measure_residual(self) -> FloatArray:
        """Return ‖D (b − A x)‖."""
        if self._squared_norm is None:
            self._squared_norm = self._backend.compute_squared_norm(self._r, self._operators.degrees)
        return np.sqrt(self._squared_norm)

    def measure_energy(self) -> FloatArray:
        """Return the preconditioner's estimate of the squared energy norm of the error."""
        if self._energy is None:
            self._operators.precondition(self._r, self._z)
            self._energy = self._backend.compute_dot(self._r, self._z, self._operators.degrees)
        return self._energy

    def measure_error(self) -> FloatArray:
        """Return the preconditioner's estimate of the largest error at any node, regardless of its degree."""
        is_finite = np.isfinite(self.measure_energy())
        return np.where(is_finite, ERROR_FACTOR * self._backend.compute_max_abs(self._z), np.nan)

    def take_step(self, is_active: BoolArray) -> BoolArray:
        """Update the active columns, and return the mask of those in which the iteration has not broken down."""
        backend, p, q, energy = self._backend, self._p, self._z, self.measure_energy()
        backend.update_direction(_divide_active(energy, self._previous_energy, is_active), self._z, p)
        curvature = self._operators.apply(p, q)
        is_active = is_active & (energy > 0) & (curvature > 0)
        alpha = _divide_active(energy, curvature, is_active)
        self._squared_norm = backend.update_solution(alpha, p, q, self._x, self._r, self._operators.degrees)
        self._previous_energy, self._energy = energy, None
        return is_active


class Criterion(NamedTuple):
    """Stop when ``measure`` is at most ``tol × get_reference(initial value of measure)``."""

    measure: Callable[[State], FloatArray]
    tol: Any  # a number, or one for each column
    get_reference: Callable[[FloatArray], Any] = lambda initial: initial
    is_verified: bool = True  # whether the true residual must satisfy it


def run_cg(
    precisions: Iterable[Operators],
    workspace: Workspace,
    x: Array,
    criterion: Criterion,
    max_iterations: int,
    stagnation_iterations: int,
) -> tuple[int, FloatArray]:
    """Improve ``x`` in place. Return the iteration count, and each column's measure divided by its reference.

    ``precisions`` yields the operators in increasing precision. The next is used when a restart does not halve the
    measure, or when ``stagnation_iterations`` float32 steps do not reduce it tenfold.
    """
    iterations = 0
    reference: Any = None
    for operators in precisions:
        state, precision = State(operators, workspace, x), np.finfo(operators.dtype)
        value, at_restart = criterion.measure(state), np.full(workspace.width, np.inf)
        reference = np.maximum(criterion.get_reference(value), 1e-300) if reference is None else reference
        max_reduction = (RESTART_EPSILONS * precision.eps) ** (
            2 if criterion.measure is State.measure_energy else 1
        )
        detects_stagnation = criterion.is_verified and precision.bits < 64
        while (is_active := ~(value <= criterion.tol * reference)).any():
            if iterations >= max_iterations or not np.all(value <= at_restart / 2, where=is_active):
                break
            at_restart, at_checkpoint, first_iteration = value, value, iterations
            target = criterion.tol * reference
            if criterion.is_verified:
                target = np.maximum(SAFETY_FACTOR * target, value * max_reduction)
            while is_active.any() and iterations < max_iterations:
                is_active = state.take_step(is_active)
                value, iterations = criterion.measure(state), iterations + 1
                is_active &= value > target
                if detects_stagnation and (iterations - first_iteration) % stagnation_iterations == 0:
                    if np.any(value > at_checkpoint / 10, where=is_active):
                        at_restart = 0 * at_restart
                        break
                    at_checkpoint = value
            if criterion.is_verified:
                state.restart()
                value = criterion.measure(state)
            else:
                value = value * is_active  # A column that has broken down has a zero residual.
        else:
            return iterations, value / reference
        if iterations >= max_iterations:
            break
    name, relative = criterion.measure.__name__.removeprefix("measure_"), np.max(value / reference)
    status = f"its relative {name} is {relative:.1e}, above {np.max(criterion.tol):.1e},"
    advice = (
        "Increase AMGSolver(max_iterations=...), or use solver='cholmod'"
        if iterations >= max_iterations
        else "Rounding errors dominate: increase tol or shift, or reduce the range of the weights"
    )
    raise ConvergenceError(
        f"the solve did not converge: {status if criterion.is_verified else 'its stopping rule is not met'} "
        f"after {iterations} iterations. {advice}"
    )


def _divide_active(numerator: FloatArray, denominator: FloatArray, is_active: BoolArray) -> FloatArray:
    return np.divide(
        numerator, denominator, out=np.zeros(len(numerator)), where=is_active & (denominator != 0)
    )
