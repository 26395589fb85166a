"""The Numba backend. Row blocks depend only on the graph, so no result depends on the thread count."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.simd import make_width
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends import cpu_kernels as kernels
from sparseharmonic.backends.base import Array, Backend, Coefficients, Level, LinearMap, Operator, Smoother
from sparseharmonic.backends.block_executor import release_workers, run_blocks

MIN_BLOCK_EDGES = 16_384
CACHE_LINE_BYTES = 64
# A slice of this many rows of a tall matrix stays in the L2 cache between NumPy calls.
DENSE_CHUNK_ROWS = 2048


def count_blocks(edge_count: int) -> int:
    """Return the number of row blocks: a power of two that grows as the square root of ``edge_count``."""
    return 1 << (min(edge_count // MIN_BLOCK_EDGES, math.isqrt(edge_count) // 32) // 2).bit_length()


def split_by_edges(indptr: IntArray, block_count: int | None = None) -> IntArray:
    """Return the bounds of row blocks with similar numbers of edges."""
    edge_count = int(indptr[-1])
    targets = np.linspace(0, edge_count, (block_count or count_blocks(edge_count)) + 1)[1:-1]
    inner_bounds = np.searchsorted(indptr, targets.astype(indptr.dtype))
    return np.unique(np.concatenate([[0], inner_bounds, [len(indptr) - 1]])).astype(np.uint64)


@lru_cache(maxsize=256)
def split_by_rows(row_count: int) -> IntArray:
    """Return the bounds of equal row blocks, for operations that read no edges."""
    return np.linspace(0, row_count, count_blocks(4 * row_count) + 1).astype(np.uint64)


def _run_reduction(kernel: Callable[..., None], bounds: IntArray, *arguments: Any) -> FloatArray:
    """Return one row of results for each row block. The last argument must be a block."""
    width = arguments[-1].shape[1]
    results = np.empty((len(bounds), width))
    run_blocks(kernel, bounds, *arguments, results, make_width(width))
    return results[:-1]


def _sum_in_order(results: FloatArray) -> FloatArray:
    return results.cumsum(axis=0)[-1]  # The order of ``sum`` would depend on the width.


class NumbaOperator(Operator):
    def __init__(self, level: Level, shift: FloatArray) -> None:
        self._bounds = level.bounds
        self._arrays = level.indptr, level.indices, level.weights, level.degrees, shift

    def apply(self, x: Array, out: Array) -> None:
        _run_reduction(kernels.apply_laplacian, self._bounds, *self._arrays, x, out)

    def apply_with_dot(self, x: Array, out: Array) -> FloatArray:
        return _sum_in_order(_run_reduction(kernels.apply_laplacian, self._bounds, *self._arrays, x, out))

    def compute_residual(self, b: Array, x: Array, out: Array, scale: float) -> None:
        self.apply(x, out)
        beta = np.full(x.shape[1], -scale, x.dtype)
        run_blocks(kernels.update_direction, self._bounds, beta, b, out, make_width(len(beta)))


class GaussSeidelSmoother(Smoother):
    """Gauss–Seidel within each row block, and Jacobi between row blocks."""

    def __init__(self, level: Level, coefficients: Coefficients) -> None:
        self._level, self._coefficients = level, coefficients

    def presmooth(self, b: Array, x: Array, residual: Array) -> None:
        self._run(kernels.sweep_forward, *self._level[:4], self._coefficients.inverse_diagonal, b, x)
        self._run(kernels.compute_sweep_residual, *self._level[:4], x, residual)

    def restrict(self, residual: Array, coarse: Array) -> None:
        self._run(kernels.restrict, self._level.aggregates, self._coefficients.restriction, residual, coarse)

    def prolong(self, coarse: Array, x: Array, scale: float, accumulate: bool, scratch: Array) -> None:
        arrays = self._level.aggregates, self._level.is_boundary, self._coefficients.prolongation
        self._run(kernels.prolong, *arrays, scale, accumulate, coarse, x, scratch)

    def postsmooth(self, b: Array, x: Array, scratch: Array) -> None:
        arrays = self._level.indptr, self._level.indices, self._level.weights
        self._run(kernels.sweep_backward, *arrays, self._coefficients.inverse_diagonal, b, x, scratch)

    def _run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        run_blocks(kernel, self._level.bounds, *arguments, make_width(arguments[-1].shape[1]))


class NumbaBackend(Backend):
    visit_cost, is_threaded = 20_000, True

    def upload(self, array: Any, dtype: Any = None) -> Array:
        return np.ascontiguousarray(array, dtype)

    def download(self, array: Array) -> Any:
        return array

    def allocate(self, row_count: int, column_count: int, dtype: Any) -> Array:
        """The array is aligned to a cache line, and its pages take no memory until they are written."""
        size = row_count * column_count * np.dtype(dtype).itemsize
        buffer = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
        start = -buffer.ctypes.data % CACHE_LINE_BYTES
        return buffer[start : start + size].view(dtype).reshape(row_count, column_count)

    def set_items(self, array: Array, key: Any, values: Any) -> None:
        array[key] = values

    def fill_zero(self, block: Array) -> None:
        row_size = block.shape[1] * block.itemsize
        run_blocks(kernels.fill_zero, split_by_rows(len(block)), block.reshape(-1).view(np.uint8), row_size)

    def copy_columns(
        self,
        source: Array,
        target: Array,
        source_columns: slice | None = None,
        target_start: int = 0,
        *,
        rows: Array = None,
        row_scale: Array = None,
        column_scale: FloatArray | None = None,
    ) -> None:
        start, stop, _ = (source_columns or slice(None)).indices(source.shape[1])
        source = source.view()
        source.flags.writeable = False  # One compiled signature then serves read-only inputs too.
        run_blocks(
            kernels.copy_columns,
            split_by_rows(len(target)),
            *(source, target, start, target_start),
            np.empty(0, np.uint32) if rows is None else rows,
            np.empty(0) if row_scale is None else row_scale,
            np.ones(stop - start) if column_scale is None else np.array(column_scale[: stop - start], float),
        )

    def map_rows[Result](self, function: Callable[[slice], Result], row_count: int) -> list[Result]:
        release_workers()
        return thread_map(function, split_range(row_count, DENSE_CHUNK_ROWS))

    def compute_dot(self, a: Array, b: Array, weights: Array) -> FloatArray:
        return _sum_in_order(_run_reduction(kernels.compute_dot, split_by_rows(len(a)), weights, a, b))

    def compute_squared_norm(self, x: Array, weights: Array) -> FloatArray:
        return _sum_in_order(_run_reduction(kernels.compute_squared_norm, split_by_rows(len(x)), weights, x))

    def compute_max_abs(self, x: Array) -> FloatArray:
        return _run_reduction(kernels.compute_max_abs, split_by_rows(len(x)), x).max(axis=0)

    def update_direction(self, beta: float | FloatArray, z: Array, p: Array) -> None:
        beta = np.full(p.shape[1], beta, p.dtype)
        run_blocks(kernels.update_direction, split_by_rows(len(p)), beta, z, p, make_width(len(beta)))

    def update_solution(
        self, alpha: FloatArray, p: Array, q: Array, x: Array, r: Array, weights: Array
    ) -> FloatArray:
        arguments = weights, alpha.astype(p.dtype), p, q, x, r
        return _sum_in_order(_run_reduction(kernels.update_solution, split_by_rows(len(p)), *arguments))

    def prepare_operator(self, level: Level, shift: FloatArray) -> Operator:
        return NumbaOperator(level, shift.astype(level.weights.dtype, copy=False))

    def prepare_smoother(self, level: Level, coefficients: Coefficients) -> Smoother:
        return GaussSeidelSmoother(level, coefficients)

    def prepare_sparse_product(self, matrix: sparse.csr_array, accumulate: bool = False) -> LinearMap:
        arrays = matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data, accumulate
        bounds = split_by_edges(arrays[0])
        return lambda x, out: run_blocks(
            kernels.multiply_sparse, bounds, *arrays, x, out, make_width(x.shape[1])
        )

    def prepare_dense_solve(self, upper: FloatArray, pivots: FloatArray, degrees: FloatArray) -> LinearMap:
        arrays = upper, upper.T.copy(), pivots, degrees
        return lambda b, x: kernels.solve_dense(*arrays, b, x, np.empty(b.shape), make_width(b.shape[1]))
