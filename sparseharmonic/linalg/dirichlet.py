"""The linear system behind every solve: a power of the shifted Laplacian, with Dirichlet or penalty constraints."""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import MAX_WIDTH, Array, Backend, LinearMap, Operator
from sparseharmonic.backends.block_executor import release_workers
from sparseharmonic.graph import Graph
from sparseharmonic.linalg.base import Preconditioner, System
from sparseharmonic.linalg.cg import Criterion, Operators, run_cg
from sparseharmonic.linalg.null_space import NullSpace
from sparseharmonic.linalg.workspace import Workspace

# A larger penalty weight is treated as infinite.
MAX_PENALTY = 1e17
# Float32 requires degrees and shifts within this factor of the median degree, and, for each power, a smallest
# eigenvalue of N above this.
MAX_FLOAT32_RANGE = 1e15
MIN_FLOAT32_EIGENVALUE = {1: 1e-9, 2: 3e-6}
STAGNATION_ITERATIONS = {1: 15, 2: 200}
# A workspace takes about 400 bytes per row. Beyond two, concurrent workspaces have at most this many rows in total.
MAX_CONCURRENT_ROWS = 4_000_000


class DirichletProblem:
    """N^power X + penalties × (X − values) = B, on blocks. An infinite penalty weight is a Dirichlet condition.

    The arguments are in the caller's order and units, and the attributes in those of ``system``.
    ``regularization`` is added to the shift of the preconditioner only.

    Attributes
    ----------
    singular_labels : ndarray
        For each node, the index of its component among those with no shift and no constraint, or −1.
    """

    def __init__(
        self,
        graph: Graph,
        system: System,
        backend: Backend,
        shift: FloatArray,
        rows: IntArray | None = None,
        penalties: FloatArray | None = None,
        power: int = 1,
        regularization: float = 0.0,
    ) -> None:
        if rows is None or penalties is None:
            rows, penalties = np.zeros(0, int), np.zeros(0)
        self.system, self.backend, self.power, self.size = system, backend, power, len(shift)
        self._graph, self._regularization = graph, regularization
        self.shift = shift[system.order] / system.edges.unit / system.degrees
        self.rows, self.is_fixed = system.position[rows].astype(np.intp), penalties >= MAX_PENALTY
        self.penalties = np.where(self.is_fixed, 0, penalties)
        # The preconditioner treats a penalty as a shift, up to a limit, and inverts the remainder as a diagonal.
        self._penalty_shift = np.minimum(penalties, system.max_penalty if power == 1 else 1)
        self._cycle_weights = self._penalty_shift / penalties * ~self.is_fixed
        self._diagonal_weights = (1 - self._cycle_weights) * ~self.is_fixed / np.maximum(self.penalties, 1)
        self.singular_labels = np.full(self.size, -1, np.int32)
        if not self.shift.all():
            components = graph.components[system.order]
            is_singular = np.bincount(components, self.shift > 0) == 0
            is_singular[components[self.rows]] = False
            self.singular_labels[:] = np.where(is_singular, np.cumsum(is_singular) - 1, -1)[components]
        self._operators: dict[Any, Operator] = {}
        self._idle_workspaces: dict[int, list[Workspace]] = {}

    @cached_property
    def preconditioner(self) -> Preconditioner:
        """The preconditioner for a shift that includes the penalties, and grounds each singular component."""
        system, shift = self.system, np.maximum(self.shift, 0)
        if self.power == 1:
            shift[self.rows] += self._penalty_shift
        else:
            # On smooth functions, penalties of density ρ act as a shift of √(shift² + ρ). The density is estimated
            # by two steps of the lazy random walk.
            rows, density = self.rows, self._penalty_shift
            for _ in range(2):
                edges = self._graph.weights[system.order[rows]].tocoo()
                neighbors = system.position[edges.col]
                flow = edges.data / system.edges.unit / system.degrees[neighbors] * density[edges.row]
                rows, inverse = np.unique(np.append(rows, neighbors), return_inverse=True)
                density = np.bincount(inverse, np.append(density, flow)) / 2
            shift[rows] = np.hypot(shift[rows], np.sqrt(density))
        if self.singular_labels.max() >= 0:
            shift[_find_max_degree_nodes(system.degrees, self.singular_labels)] = 1
        shift += self._regularization
        return system.build_preconditioner(self.backend, shift)

    @cached_property
    def dtype(self) -> Any:
        """The precision of the CG steps."""
        degrees, max_shift = self.system.degrees, min(self.shift.max(), MAX_FLOAT32_RANGE)
        is_in_range = max(degrees.max(), 1 / degrees.min(), max_shift**self.power) < MAX_FLOAT32_RANGE
        is_well_conditioned = self.preconditioner.min_eigenvalue > MIN_FLOAT32_EIGENVALUE[self.power]
        return np.float32 if is_in_range and is_well_conditioned else np.float64

    @cached_property
    def degrees(self) -> Array:
        return self.backend.upload(self.system.degrees)

    @cached_property
    def inverse_degrees(self) -> Array:
        return 1 / self.degrees

    @cached_property
    def null_space(self) -> NullSpace:
        return NullSpace(self.backend, self.singular_labels)

    @cached_property
    def device_rows(self) -> Array:
        return self.backend.upload(self.rows)

    def map_columns[Result](
        self, column_count: int, function: Callable[[slice, Workspace], Result]
    ) -> list[Result]:
        """Call ``function`` for each block of columns. Threads take blocks first, and then rows within blocks."""
        spans, max_threads = split_range(column_count, MAX_WIDTH), 1
        if self.backend.is_threaded and self.system.is_concurrent and len(spans) > 1:
            max_threads = max(MAX_CONCURRENT_ROWS // self.size, 2)
            release_workers()
        counts = {span.stop - span.start for span in spans}
        idle = {count: self._idle_workspaces.get(count, []) for count in counts}
        if not self.backend.is_threaded:
            self._idle_workspaces = idle

        def run_block(span: slice) -> Result:
            count = span.stop - span.start
            try:
                workspace = idle[count].pop()
            except IndexError:
                workspace = Workspace(self.backend, self.size, count)
            with np.errstate(all="ignore"):  # ``run_cg`` and ``scatter`` detect non-finite values.
                result = function(span, workspace)
            idle[count].append(workspace)
            return result

        return thread_map(run_block, spans, max_threads)

    def upload(self, columns: Any) -> Any:
        """Return a matrix of the caller's in the form that ``gather`` takes."""
        if sparse.issparse(columns):
            return sparse.csc_array(columns)
        return self.backend.upload(columns, None if columns.dtype == np.float32 else np.float64)

    def gather(self, columns: Any, span: slice, block: Array, scale: FloatArray | None = None) -> Array:
        """Copy ``columns[:, span] × scale`` into ``block`` in the system's order, and return ``block``."""
        if sparse.issparse(columns) or span.stop - span.start < block.shape[1]:
            self.backend.fill_zero(block)
        if sparse.issparse(columns):
            entries = columns[:, span].tocoo()
            key = tuple(
                self.backend.upload(index, np.intp)
                for index in (self.system.position[entries.row], entries.col)
            )
            self.backend.set_items(block, key, entries.data * (1.0 if scale is None else scale[entries.col]))
        else:
            self.backend.copy_columns(columns, block, span, rows=self._order, column_scale=scale)
        return block

    def scatter(self, block: Array, scale: Any, out: Array, span: slice) -> None:
        """Copy ``block × scale`` into ``out[:, span]`` in the caller's order."""
        scale, count = np.broadcast_to(scale, block.shape[1]), span.stop - span.start
        self.backend.copy_columns(
            block, out, slice(count), span.start, rows=self._position, column_scale=scale
        )
        # This reduction also waits for the copy, after which another CUDA stream may reuse the workspace.
        max_abs = self.backend.compute_max_abs(block) * scale
        if not (max_abs[:count] <= np.finfo(f"f{out.itemsize}").max).all():
            raise FloatingPointError("the result overflows: rescale the weights and the values")

    def normalize_columns(self, block: Array) -> FloatArray:
        """Divide each column by a power of two near its largest magnitude, and return the divisors."""
        scale = np.ldexp(1.0, np.clip(np.frexp(self.backend.compute_max_abs(block))[1], -1000, 1000))
        self.backend.copy_columns(block, block, column_scale=1 / scale)
        return scale

    def multiply(self, workspace: Workspace, x: Array) -> Array:
        """Return N^power × ``x``, in a block of ``workspace`` that the next call overwrites."""
        dtype = np.float32 if x.itemsize == 4 else np.float64
        for index in range(self.power):
            x, source = workspace.get_block(f"product {index}", dtype), x
            self._get_operator(dtype).apply(source, x)
        return x

    def solve(
        self,
        workspace: Workspace,
        x: Array,
        criterion: Criterion,
        b: Array = None,
        values: FloatArray | None = None,
        *,
        zero_mean: bool = False,
        max_iterations: int | None = None,
    ) -> tuple[int, FloatArray]:
        """Improve the block ``x``, which must satisfy the Dirichlet conditions already. See ``run_cg``.

        ``b`` is a block with the dtype of ``x``, and ``values`` a NumPy array with one row for each constraint.
        """
        backend, rows = self.backend, self.device_rows

        def compute_residual(x: Array, r: Array) -> None:
            residual = b
            if backend.compute_max_abs(x).any():
                if zero_mean:
                    self.null_space.project_out(x)
                residual = self.multiply(workspace, x)
                if b is not None:
                    backend.update_direction(-1.0, b, residual)
            sign = -1.0 if b is None else 1.0
            if residual is None:
                backend.fill_zero(r)
            else:
                backend.copy_columns(residual, r, column_scale=np.full(workspace.width, sign))
            if len(rows):
                error = backend.download(x[rows]) - (0.0 if values is None else values)
                at_rows = 0.0 if residual is None else sign * backend.download(residual[rows])
                backend.set_items(
                    r, rows, (at_rows - self.penalties[:, None] * error) * ~self.is_fixed[:, None]
                )

        def get_operators(dtype: Any) -> Operators:
            return Operators(
                dtype, self.degrees, *self._get_bound_operators(workspace, dtype), compute_residual
            )

        dtypes = [self.dtype] if np.dtype(self.dtype).itemsize == x.itemsize else [np.float32, np.float64]
        max_iterations = min(max_iterations or sys.maxsize, self.system.max_iterations)
        precisions = map(get_operators, dtypes)
        return run_cg(precisions, workspace, x, criterion, max_iterations, STAGNATION_ITERATIONS[self.power])

    def run_richardson(self, workspace: Workspace, b: Array, weights: tuple[float, ...]) -> Array:
        """Approximate N⁻¹ b by Richardson steps, of which the last has weight 1. There must be no constraints."""
        _, precondition = self._get_bound_operators(workspace, self.dtype)
        operator = self._get_operator(self.dtype)
        x, r, z = (workspace.get_block(name, self.dtype) for name in ("x", "r", "z"))
        precondition(b, x)
        for previous, weight in pairwise(weights):  # x holds the iterate divided by the latest weight.
            operator.compute_residual(b, x, r, previous)
            precondition(r, z)
            self.backend.update_direction(previous / weight, z, x)
        return x

    def _get_bound_operators(self, workspace: Workspace, dtype: Any) -> tuple[Any, LinearMap]:
        return workspace.get_cached(("operators", dtype), partial(self._bind_operators, workspace, dtype))

    def _get_operator(self, dtype: Any) -> Operator:
        if dtype not in self._operators:
            self._operators[dtype] = self.backend.prepare_operator(
                self.system.get_finest_level(dtype), self.shift
            )
        return self._operators[dtype]

    def _bind_operators(self, workspace: Workspace, dtype: Any) -> tuple[Any, LinearMap]:
        """Return the system's matrix and its preconditioner, as ``Operators`` takes them."""
        backend, degrees, rows = self.backend, self.degrees, self.device_rows
        operator = self._get_operator(dtype)
        if self.power == 1:
            apply, cycle = operator.apply_with_dot, self.preconditioner.bind(workspace, dtype)
        else:
            scratch = workspace.allocate_block(dtype)
            cycle = self.preconditioner.bind_squared(workspace, dtype, scratch)

            def apply(x: Array, out: Array) -> FloatArray:
                operator.apply(x, scratch)
                operator.apply(scratch, out)
                return backend.compute_dot(scratch, scratch, degrees)

        if not len(rows):
            return apply, cycle
        penalties, is_free, cycle_weights, diagonal_weights, row_degrees = (
            backend.upload(vector[:, None], np.float64)
            for vector in (
                self.penalties,
                ~self.is_fixed,
                self._cycle_weights,
                self._diagonal_weights,
                self.system.degrees[self.rows],
            )
        )

        def apply_constrained(p: Array, q: Array) -> FloatArray:
            curvature, at_rows = apply(p, q), p[rows]
            force = penalties * at_rows
            backend.set_items(q, rows, (q[rows] + force) * is_free)
            return curvature + backend.download((force * at_rows * row_degrees).cumsum(0)[-1])

        def precondition_constrained(r: Array, z: Array) -> None:
            at_rows = r[rows]
            backend.set_items(r, rows, at_rows * cycle_weights)
            cycle(r, z)
            r[rows] = at_rows
            backend.set_items(z, rows, z[rows] * cycle_weights + at_rows * diagonal_weights)

        return apply_constrained, precondition_constrained

    @cached_property
    def _order(self) -> Array:
        return self.backend.upload(self.system.order)

    @cached_property
    def _position(self) -> Array:
        return self.backend.upload(self.system.position)


def _find_max_degree_nodes(degrees: FloatArray, labels: IntArray) -> IntArray:
    """Return a node of maximum degree for each label except −1."""
    maxima, nodes = np.zeros(labels.max() + 2), np.zeros(labels.max() + 2, np.intp)
    np.maximum.at(maxima, labels, degrees)
    candidates = np.flatnonzero(degrees == maxima[labels])
    np.maximum.at(nodes, labels[candidates], candidates)
    return nodes[:-1]
