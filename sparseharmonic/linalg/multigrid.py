"""Aggregation multigrid: the solver, its set-up, and the cycle for every backend."""

from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.cache import Arrays
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import Array, Backend, Coefficients, Level, LinearMap
from sparseharmonic.linalg.aggregation import (
    Edges,
    build_hierarchy,
    build_level,
    contract_graph,
    normalize_degrees,
)
from sparseharmonic.linalg.base import Preconditioner, Solver, System
from sparseharmonic.linalg.coarse_operators import CoarseOperators, build_coarse_operators
from sparseharmonic.linalg.workspace import Workspace

# Piecewise constant interpolation overestimates the energy of smooth errors, so corrections are scaled (Braess, 1995).
OVERCORRECTION = 1.25
# Two visits to a level are scaled so that the largest eigenvalue is this. Below 2, the cycle is positive definite.
RELAXATION = 1.8
# A level is visited twice if its cost relative to the finest is then at most COST_DECAY ** depth (Notay, 2010).
COST_DECAY = 0.7
ROW_COST = 4  # in edges
# The cycle for N² smooths twice on levels with at most this many edges per row.
MAX_DEGREE_FOR_SECOND_SWEEP = 24
# The keys of the fields of ``Level`` in stored arrays. They are followed by the level's index.
STORED_KEYS = "indptr", "middle", "indices", "walk", "leak", "border", "mass", "parent", "cuts"


@dataclass(frozen=True)
class AMGSolver(Solver):
    """Aggregation multigrid, whose time and memory are proportional to the number of edges.

    Parameters
    ----------
    max_iterations : int
        The number of iterations after which a solve raises ``ConvergenceError``.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.Laplacian([[0, 1], [1, 0]], 2, sh.AMGSolver(max_iterations=50)).solve([1, 1]).round(6)
    array([0.5, 0.5])
    """

    max_iterations: int = 1000

    def __post_init__(self) -> None:
        if not isinstance(self.max_iterations, Integral) or self.max_iterations < 1:
            raise ValueError(f"max_iterations must be a positive integer, got {self.max_iterations!r:.80}")

    def prepare(self, weights: sparse.csr_array) -> "Multigrid":
        degrees, unit = normalize_degrees(weights)
        edges = Edges.from_csr(weights, unit)
        return Multigrid(edges, *build_hierarchy(edges, degrees, np.float32), self.max_iterations)

    def restore(self, weights: sparse.csr_array, arrays: Arrays) -> "Multigrid":
        if "order" not in arrays:  # Another solver stored them.
            return self.prepare(weights)
        depth = sum(key.startswith("indptr") for key in arrays)
        levels = [Level(*(arrays[f"{key}{index}"] for key in STORED_KEYS)) for index in range(depth)]
        edges = Edges.from_csr(weights, float(arrays["unit"]))
        return Multigrid(edges, arrays["order"], levels, self.max_iterations)


class Multigrid(System):
    """The float32 hierarchy. Float64 copies of its levels are built on demand."""

    is_concurrent, max_penalty = True, 1.0

    def __init__(self, edges: Edges, order: IntArray, levels: list[Level], max_iterations: int) -> None:
        super().__init__(edges, order, levels[0].degrees)
        self.levels, self.max_iterations = levels, max_iterations

    def get_finest_level(self, dtype: Any) -> Level:
        return self.levels[0] if dtype == np.float32 else self._finest_float64_level

    def get_levels(self, dtype: Any) -> list[Level]:
        return self.levels if dtype == np.float32 else self._float64_levels

    def build_preconditioner(self, backend: Backend, shift: FloatArray) -> "Cycle":
        return Cycle(self, shift)

    def to_arrays(self) -> Arrays:
        arrays = {"order": self.order, "unit": np.array(self.edges.unit)}
        for index, level in enumerate(self.levels):
            arrays |= {f"{key}{index}": array for key, array in zip(STORED_KEYS, level, strict=True)}
        return arrays

    @cached_property
    def _finest_float64_level(self) -> Level:
        level = _rebuild_level(self.levels[0], self.edges, self.order, self.position)
        return self.levels[0]._replace(weights=level.weights)

    @cached_property
    def _float64_levels(self) -> list[Level]:
        levels, graph = [self._finest_float64_level], self.edges
        aggregates = levels[0].aggregates[self.position]
        for level in self.levels[1:]:
            graph, aggregates = contract_graph(graph, aggregates), level.aggregates
            identity = np.arange(len(aggregates), dtype=np.uint32)
            levels.append(_rebuild_level(level._replace(indptr=graph.indptr), graph, identity, identity))
        return levels


def _rebuild_level(level: Level, graph: Edges, order: IntArray, position: IntArray) -> Level:
    return build_level(
        graph, order, position, level.indptr, level.degrees, level.aggregates, level.bounds, np.float64
    )


class Cycle(Preconditioner):
    """Smoothing on each level, before and after a correction from the next."""

    def __init__(self, system: Multigrid, shift: FloatArray) -> None:
        self._system, self._shift = system, shift
        self._operators: dict[Any, CoarseOperators] = {}
        with np.errstate(all="ignore"):
            self.min_eigenvalue = self._get_operators(np.float32).min_eigenvalue

    def bind(self, workspace: Workspace, dtype: Any) -> LinearMap:
        """Return a W-cycle on the levels that shrink fast enough to keep its cost bounded, and else a V-cycle."""
        levels, cycle = self._bind_levels(workspace, dtype)
        visit_count, is_repeated = 1, []
        for depth, level in enumerate(levels):
            is_repeated.append(2 * visit_count * level.cost <= COST_DECAY**depth * levels[0].cost)
            visit_count *= 1 + is_repeated[-1]
        scale = bound = 1.0  # The eigenvalues of ``scale × cycle × N`` are between 0 and ``bound``.
        for level, repeat in zip(levels[::-1], is_repeated[::-1], strict=True):
            cycle = partial(level.apply_symmetric, cycle, OVERCORRECTION * scale)
            scale, bound = 1.0, OVERCORRECTION * bound
            if repeat:
                cycle, scale, bound = level.repeat_cycle(cycle, RELAXATION / bound), RELAXATION / bound, 1.0
        return workspace.backend.capture(cycle)

    def bind_squared(self, workspace: Workspace, dtype: Any, scratch: Array) -> LinearMap:
        """Return a cycle that only presmooths, followed by its adjoint.

        N² penalises the jumps between aggregates far more than N does, so smoothing comes last.
        """
        levels, first = self._bind_levels(workspace, dtype)
        second = first
        for level in levels[::-1]:
            first, second = partial(level.apply_presmoothed, first), partial(level.apply_postsmoothed, second)
        return workspace.backend.capture(lambda b, x: (first(b, scratch), second(scratch, x)))

    def _get_operators(self, dtype: Any) -> CoarseOperators:
        if dtype not in self._operators:
            self._operators[dtype] = build_coarse_operators(self._system.get_levels(dtype), self._shift)
        return self._operators[dtype]

    def _bind_levels(self, workspace: Workspace, dtype: Any) -> tuple[list["_CycleLevel"], LinearMap]:
        """Return all levels but the last, and the direct solve on the last."""
        levels, operators = self._system.get_levels(dtype), self._get_operators(dtype)
        backend = workspace.backend
        bound_levels = [
            _CycleLevel(workspace, level, len(coarse.degrees), coefficients)
            for level, coarse, coefficients in zip(levels, levels[1:], operators.coefficients, strict=False)
        ]
        if operators.upper is None:
            return bound_levels, partial(backend.copy_columns, row_scale=backend.upload(1 / operators.pivots))
        return bound_levels, backend.prepare_dense_solve(
            operators.upper, operators.pivots, levels[-1].degrees
        )


class _CycleLevel:
    """One level of a cycle. Each ``apply_`` method approximates x = N⁻¹ b, given ``coarse`` for the next level."""

    def __init__(
        self, workspace: Workspace, level: Level, coarse_size: int, coefficients: Coefficients
    ) -> None:
        backend, size = workspace.backend, len(level.degrees)
        self._backend, self._smoother = backend, backend.prepare_smoother(level, coefficients)
        self._prepare_operator = partial(backend.prepare_operator, level, coefficients.shift)
        self._allocate = partial(backend.allocate, column_count=workspace.width, dtype=level.weights.dtype)
        self._scratch, self._increment = self._allocate(size), self._allocate(size)
        self._coarse_b, self._coarse_x = self._allocate(coarse_size), self._allocate(coarse_size)
        self._has_second_sweep = len(level.weights) <= MAX_DEGREE_FOR_SECOND_SWEEP * size
        self.cost = len(level.weights) + ROW_COST * size + backend.visit_cost

    def apply_symmetric(self, coarse: LinearMap, scale: float, b: Array, x: Array) -> None:
        self._smoother.presmooth(b, x, self._scratch)
        self._solve_coarse(coarse, self._scratch)
        self._postsmooth(b, x, scale, accumulate=True)

    def apply_presmoothed(self, coarse: LinearMap, b: Array, x: Array) -> None:
        self._smoother.presmooth(b, x, self._scratch)
        if self._has_second_sweep:
            self._smoother.presmooth(self._scratch, self._increment, self._scratch)
            self._backend.update_direction(1.0, self._increment, x)
        self._solve_coarse(coarse, self._scratch)
        self._smoother.prolong(self._coarse_x, x, 1.0, True, self._scratch)

    def apply_postsmoothed(self, coarse: LinearMap, b: Array, x: Array) -> None:
        self._solve_coarse(coarse, b)
        self._postsmooth(b, x, 1.0, accumulate=False)
        if self._has_second_sweep:
            self._postsmooth(b, x, 0.0, accumulate=True)

    def repeat_cycle(self, cycle: LinearMap, relaxation: float) -> LinearMap:
        """Return two Richardson steps with ``cycle``, divided by their ``relaxation``."""
        operator, residual = self._prepare_operator(), self._allocate(len(self._scratch))

        def apply_twice(b: Array, x: Array) -> None:
            cycle(b, x)
            operator.compute_residual(b, x, residual, relaxation)
            cycle(residual, self._increment)
            self._backend.update_direction(1.0, self._increment, x)

        return apply_twice

    def _solve_coarse(self, coarse: LinearMap, residual: Array) -> None:
        self._smoother.restrict(residual, self._coarse_b)
        coarse(self._coarse_b, self._coarse_x)

    def _postsmooth(self, b: Array, x: Array, scale: float, accumulate: bool) -> None:
        self._smoother.prolong(self._coarse_x, x, scale, accumulate, self._scratch)
        self._smoother.postsmooth(b, x, self._scratch)
