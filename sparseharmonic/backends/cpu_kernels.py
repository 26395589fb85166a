"""Numba kernels on blocks. Each row of a block is one SIMD vector, and ``run_blocks`` supplies ``job``."""

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.simd import load, maximum, prefetch, select_array, store, widen, zeros
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.backends.block_executor import Job, capture_call, fork_job

Width = tuple[int, ...]
# Prefetch distances. Unsigned indices avoid Numba's check for negative ones.
PREFETCH_EDGES = np.uint64(96)
PREFETCH_ROWS = np.uint64(10)
ONE = np.uint64(1)


# fmt: off
@jit_kernel
def sweep_forward(
    indptr: IntArray, lower_start: IntArray, indices: IntArray, weights: FloatArray,
    inverse_diagonal: FloatArray, b: FloatArray, x: FloatArray, width: Width, job: Job,
) -> None:
    """Do a forward Gauss–Seidel sweep from zero within each row block."""
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        total = load(b, row, width)
        for edge in range(lower_start[row], indptr[row + ONE]):
            total = total + load(x, indices[edge], width) * weights[edge]
        store(x, row, total * inverse_diagonal[row])


@jit_kernel
def compute_sweep_residual(
    indptr: IntArray, lower_start: IntArray, indices: IntArray, weights: FloatArray,
    x: FloatArray, residual: FloatArray, width: Width, job: Job,
) -> None:
    """Compute the residual after ``sweep_forward``, which is the sum over the edges that the sweep skipped."""
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        if len(width) > 1 and row + PREFETCH_ROWS < stop:
            for edge in range(indptr[row + PREFETCH_ROWS], lower_start[row + PREFETCH_ROWS]):
                prefetch(x, indices[edge], width)
        total = zeros(x, width)
        for edge in range(indptr[row], lower_start[row]):
            total = total + load(x, indices[edge], width) * weights[edge]
        store(residual, row, total)


@jit_kernel
def restrict(
    aggregates: IntArray, weights: FloatArray, residual: FloatArray, coarse: FloatArray, width: Width, job: Job
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    total, previous = zeros(residual, width), -1
    for row in range(start, stop):
        if aggregates[row] >= 0:
            total = total * (aggregates[row] == previous) + load(residual, row, width) * weights[row]
            previous = aggregates[row]
            store(coarse, previous, total)


@jit_kernel
def prolong(
    aggregates: IntArray, is_boundary: BoolArray, weights: FloatArray, scale: float, accumulate: bool,
    coarse: FloatArray, x: FloatArray, boundary_copy: FloatArray, width: Width, job: Job,
) -> None:
    """Interpolate a correction, and copy to ``boundary_copy`` the rows that other row blocks will read."""
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        value = load(x, row, width) if accumulate else zeros(x, width)
        if scale:
            if aggregates[row] >= 0:
                value = value + load(coarse, aggregates[row], width) * (weights[row] * scale)
            store(x, row, value)
        if len(width) == 1 or is_boundary[row]:  # A scalar store is cheaper than a branch.
            store(boundary_copy, row, value)


@jit_kernel
def sweep_backward(
    indptr: IntArray, indices: IntArray, weights: FloatArray, inverse_diagonal: FloatArray,
    b: FloatArray, x: FloatArray, boundary_copy: FloatArray, width: Width, job: Job,
) -> None:
    """Do a backward Gauss–Seidel sweep within each row block, reading other row blocks from ``boundary_copy``."""
    start, stop, _ = fork_job(job, capture_call())
    size = stop - start
    for offset in range(size):
        row = stop - ONE - offset
        total, edge = load(b, row, width), indptr[row + ONE]
        while edge > indptr[row]:  # Descending addresses throughout, for the hardware prefetcher.
            edge -= ONE
            if len(width) > 1:
                column = indices[edge - min(edge, PREFETCH_EDGES)]
                prefetch(select_array(column - start < size, x, boundary_copy), column, width)
            column = indices[edge]
            total = total + load(select_array(column - start < size, x, boundary_copy), column, width) * weights[edge]
        store(x, row, total * inverse_diagonal[row])


@jit_kernel
def apply_laplacian(
    indptr: IntArray, indices: IntArray, weights: FloatArray, degrees: FloatArray, shift: FloatArray,
    x: FloatArray, out: FloatArray, sums: FloatArray, width: Width, job: Job,
) -> None:
    start, stop, block = fork_job(job, capture_call())
    dot = zeros(sums, width)
    for row in range(start, stop):
        value = load(x, row, width)
        total = value * shift[row]
        for edge in range(indptr[row], indptr[row + ONE]):
            if len(width) > 1:
                prefetch(x, indices[edge + PREFETCH_EDGES], width)
            total = total + (value - load(x, indices[edge], width)) * weights[edge]
        store(out, row, total)
        dot = dot + widen(total) * degrees[row] * widen(value)
    store(sums, block, dot)


@jit_kernel
def multiply_sparse(
    indptr: IntArray, indices: IntArray, data: FloatArray, accumulate: bool,
    x: FloatArray, out: FloatArray, width: Width, job: Job,
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        total = load(out, row, width) if accumulate else zeros(out, width)
        for entry in range(indptr[row], indptr[row + ONE]):
            total = total + load(x, indices[entry], width) * data[entry]
        store(out, row, total)


@jit_kernel
def solve_dense(
    upper: FloatArray, lower: FloatArray, pivots: FloatArray, degrees: FloatArray,
    b: FloatArray, x: FloatArray, scratch: FloatArray, width: Width,
) -> None:
    """Do both substitutions by columns, so that the inner loops have no dependency between iterations."""
    size = len(pivots)
    for row in range(size):
        store(scratch, row, widen(load(b, row, width)) * degrees[row])
    for column in range(size):
        value = load(scratch, column, width)
        for row in range(np.uint64(column + 1), np.uint64(size)):
            store(scratch, row, load(scratch, row, width) - value * upper[column, row])
        store(scratch, column, value / pivots[column])
    for column in range(size - 1, -1, -1):
        value = load(scratch, column, width)
        for row in range(np.uint64(column)):
            store(scratch, row, load(scratch, row, width) - value * lower[column, row])
        store(x, column, value)


@jit_kernel
def compute_dot(weights: FloatArray, a: FloatArray, b: FloatArray, sums: FloatArray, width: Width, job: Job) -> None:
    start, stop, block = fork_job(job, capture_call())
    total = zeros(sums, width)
    for row in range(start, stop):
        total = total + widen(load(a, row, width)) * weights[row] * widen(load(b, row, width))
    store(sums, block, total)


@jit_kernel
def compute_squared_norm(weights: FloatArray, x: FloatArray, sums: FloatArray, width: Width, job: Job) -> None:
    start, stop, block = fork_job(job, capture_call())
    total = zeros(sums, width)
    for row in range(start, stop):
        value = widen(load(x, row, width)) * weights[row]
        total = total + value * value
    store(sums, block, total)


@jit_kernel
def compute_max_abs(x: FloatArray, maxima: FloatArray, width: Width, job: Job) -> None:
    start, stop, block = fork_job(job, capture_call())
    largest = zero = nan_if_not_finite = zeros(x, width)
    for row in range(start, stop):
        value = load(x, row, width)
        largest = maximum(largest, maximum(value, zero - value))
        nan_if_not_finite = nan_if_not_finite + value * zero
    store(maxima, block, widen(largest + nan_if_not_finite))


@jit_kernel
def update_solution(
    weights: FloatArray, alpha: FloatArray, p: FloatArray, q: FloatArray, x: FloatArray, r: FloatArray,
    sums: FloatArray, width: Width, job: Job,
) -> None:
    start, stop, block = fork_job(job, capture_call())
    total, step = zeros(sums, width), load(alpha, 0, width)
    for row in range(start, stop):
        store(x, row, widen(load(x, row, width)) + widen(load(p, row, width)) * widen(step))
        residual = load(r, row, width) - load(q, row, width) * step
        store(r, row, residual)
        value = widen(residual) * weights[row]
        total = total + value * value
    store(sums, block, total)


@jit_kernel
def update_direction(beta: FloatArray, z: FloatArray, p: FloatArray, width: Width, job: Job) -> None:
    start, stop, _ = fork_job(job, capture_call())
    factor = load(beta, 0, width)
    for row in range(start, stop):
        store(p, row, load(z, row, width) + load(p, row, width) * factor)


@jit_kernel
def fill_zero(rows_as_bytes: IntArray, row_size: int, job: Job) -> None:
    start, stop, _ = fork_job(job, capture_call())
    for index in range(start * np.uint64(row_size), stop * np.uint64(row_size)):
        rows_as_bytes[index] = 0


@jit_kernel
def copy_columns(
    source: FloatArray, target: FloatArray, source_start: int, target_start: int,
    rows: IntArray, row_scale: FloatArray, column_scale: FloatArray, job: Job,
) -> None:
    """An empty ``rows`` or ``row_scale`` stands for the identity."""
    start, stop, _ = fork_job(job, capture_call())
    source_offset, target_offset = np.uint64(source_start), np.uint64(target_start)
    for row in range(start, stop):
        if row + PREFETCH_ROWS < len(rows):
            prefetch(source, rows[row + PREFETCH_ROWS] * np.uint64(source.shape[1]) + source_offset, (0,))
        source_row = np.uint64(rows[row]) if len(rows) else row
        scale = row_scale[row] if len(row_scale) else 1.0
        for column in range(np.uint64(len(column_scale))):
            target[row, target_offset + column] = source[source_row, source_offset + column] * column_scale[column] * scale
# fmt: on
