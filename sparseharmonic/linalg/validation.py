"""Validation of the arguments of ``Laplacian`` and ``Interpolator``."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends import is_tensor
from sparseharmonic.linalg.auto import AutoSolver
from sparseharmonic.linalg.base import Solver
from sparseharmonic.linalg.cholmod import CholmodSolver
from sparseharmonic.linalg.multigrid import AMGSolver
from sparseharmonic.linalg.pyamg import PyamgSolver

SOLVERS: dict[str, type[Solver]] = {
    "auto": AutoSolver,
    "amg": AMGSolver,
    "cholmod": CholmodSolver,
    "pyamg": PyamgSolver,
}


def resolve_solver(solver: Any) -> Solver:
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise ValueError(
            f"solver must be one of {', '.join(map(repr, SOLVERS))} or an instance, got {solver!r:.80}"
        )
    return SOLVERS[solver]()


def validate_tolerance(tol: Any, name: str, limit: float = 1) -> float:
    if not isinstance(tol, Real) or not 0 < float(tol) < limit:
        raise ValueError(f"{name} must be a number between 0 and {limit}, got {tol!r:.80}")
    return float(tol)


def validate_shift(shift: Any, size: int) -> FloatArray:
    """Return a read-only copy with one value for each node."""
    if is_tensor(shift) and shift.requires_grad:
        raise ValueError("shift requires a gradient, but only b is differentiable: pass shift.detach()")
    shift = validate_finite(shift, "shift").astype(float)
    if shift.shape not in ((), (size,)):
        raise ValueError(
            f"shift must be one number, or one for each of the {size} nodes, got shape {shift.shape}"
        )
    if (shift < 0).any():
        raise ValueError(f"shift must not be negative, got {shift.min()}")
    return np.broadcast_to(shift, size)


def validate_columns(
    values: Any, size: int, name: str, shape: tuple[int, ...] | None = None, *, keep_tensor: bool = False
) -> tuple[Any, tuple[int, ...]]:
    """Return ``values`` as a matrix with ``size`` rows, and its shape. Batch dimensions become further columns."""
    if keep_tensor and is_tensor(values) and values.is_floating_point() and values.isfinite().all():
        values = values.detach()
    else:
        values = validate_finite(values.toarray() if sparse.issparse(values) else values, name)
    actual = tuple(values.shape)
    if actual[-2:][:1] != (size,) or actual != (shape or actual):
        expected = shape or f"({size},) or ({size}, m) or (..., {size}, m)"
        raise ValueError(f"{name} must have shape {expected}, got {actual}")
    values = values[:, None] if values.ndim == 1 else values.swapaxes(0, -2)
    return values.reshape(size, int(np.prod(values.shape[1:]))), actual


def restore_shape(columns: Any, shape: tuple[int, ...]) -> Any:
    """Invert the reshaping of ``validate_columns``. The number of rows may have changed."""
    if len(shape) <= 2:
        return columns.reshape(len(columns), *shape[1:])
    return columns.reshape(len(columns), *shape[1:-2], shape[0], shape[-1]).swapaxes(0, -2)


def validate_nodes(nodes: Any, size: int, name: str) -> IntArray:
    nodes = _convert_to_numpy(nodes)
    if nodes.size and nodes.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be node indices, got dtype {nodes.dtype}; for a mask use np.flatnonzero"
        )
    if (is_outside := (nodes < 0) | (nodes >= size)).any():
        raise ValueError(f"{name} must be between 0 and {size - 1}, got {nodes[is_outside][0]}")
    return nodes.astype(np.intp)


def validate_constraints(rows: Any, weights: Any, size: int) -> tuple[IntArray, FloatArray]:
    rows = np.atleast_1d(validate_nodes(rows, size, "rows"))
    weights = _convert_to_numpy(weights).astype(float)
    if rows.ndim != 1 or weights.shape not in ((), rows.shape):
        raise ValueError(
            f"rows must be 1-D, and weights a number or of the same shape, got shapes {rows.shape} and {weights.shape}"
        )
    unique, counts = np.unique(rows, return_counts=True)
    if len(unique) < len(rows):
        raise ValueError(f"rows must be distinct, but {unique[counts.argmax()]} occurs {counts.max()} times")
    if not (weights > 0).all():
        raise ValueError(f"weights must be positive, got {weights.min()}")
    return rows, np.broadcast_to(weights, rows.shape)


def validate_finite(values: Any, name: str) -> FloatArray:
    """Return ``values`` as a NumPy array of finite real numbers."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries: fill them")
    values = _convert_to_numpy(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must contain real numbers, got dtype {values.dtype}")
    if not (is_finite := np.isfinite(values)).all():
        raise ValueError(f"{name} must be finite, but it contains {values[~is_finite][0]}")
    return values


def validate_sources(sources: Any, size: int) -> Any:
    """Return a finite matrix with ``size`` rows, which stays sparse if it is."""
    if sparse.issparse(sources):
        sources = sources.tocsc() if sources.ndim == 2 else sources.tocoo()
        validate_finite(sources.data, "sources")
    else:
        sources = validate_finite(sources, "sources")
    if sources.ndim != 2 or sources.shape[0] != size:
        raise ValueError(f"sources must have shape ({size}, m), got {sources.shape}")
    return sources


def _convert_to_numpy(values: Any) -> Any:
    """A tensor may be on any device, and have a dtype such as bfloat16 that NumPy lacks."""
    if is_tensor(values):
        return (values.double() if values.is_floating_point() else values).numpy(force=True)
    return np.asarray(values)
