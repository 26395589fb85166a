"""Construction of the multigrid hierarchy, on the host for every device."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import get_threads
from sparseharmonic._utils.simd import prefetch
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.backends.base import Level
from sparseharmonic.backends.block_executor import Job, capture_call, fork_job, run_blocks
from sparseharmonic.backends.cpu import count_blocks, split_by_edges
from sparseharmonic.backends.cpu_kernels import ONE, PREFETCH_EDGES

MAX_COARSE_SIZE = 150
# An edge is strong if its weight is at least this fraction of the strength of both of its endpoints.
STRENGTH_THRESHOLD = 0.4


class Edges(NamedTuple):
    """A CSR graph with the weights ``data ÷ unit``. Array types are fixed, so each kernel is compiled once."""

    indptr: IntArray
    indices: IntArray
    data: FloatArray
    unit: float

    @classmethod
    def from_csr(cls, weights: sparse.csr_array, unit: float) -> "Edges":
        return cls.from_arrays(weights.indptr, weights.indices, weights.data, unit)

    @classmethod
    def from_arrays(cls, indptr: IntArray, indices: IntArray, data: FloatArray, unit: float) -> "Edges":
        indices = indices.view(np.uint32) if indices.itemsize == 4 else indices.astype(np.uint32)
        data = np.asarray(data, float).view()
        indices.flags.writeable = data.flags.writeable = False
        return cls(indptr.astype(np.uint64, copy=False), indices, data, float(unit))


def normalize_degrees(weights: sparse.csr_array) -> tuple[FloatArray, float]:
    """Return the degrees divided by the median degree, and the median degree.

    Isolated nodes get the median degree, and degrees are clipped so that their reciprocals are finite.
    """
    scale = weights.data.max(initial=0.0) or 1.0
    if 1e-100 < scale < 1e100:
        scale = 1.0
    else:
        weights = sparse.csr_array((weights.data / scale, weights.indices, weights.indptr), weights.shape)
    degrees = weights.sum(axis=1)
    median = float(np.median(degrees[degrees > 0], overwrite_input=True)) if degrees.any() else 1.0
    return np.where(degrees > 0, np.maximum(degrees / median, 1e-250), 1.0), median * scale


def build_hierarchy(
    graph: Edges, degrees: FloatArray, dtype: Any, max_coarse_size: float = MAX_COARSE_SIZE
) -> tuple[IntArray, list[Level]]:
    """Return the node order of the finest level, and the levels with weights of type ``dtype``.

    Each level is sorted by the order of the next, which keeps neighbours close in memory at every scale.
    """
    stack = []
    while len(degrees) > max_coarse_size and len(graph.data):
        aggregates = _find_aggregates(graph)
        stack.append((graph, degrees, aggregates))
        graph = contract_graph(graph, aggregates)
        degrees = np.bincount(aggregates + 1, degrees)[1:].astype(float)
    stack.append((graph, degrees, np.full(len(degrees), -1, np.int32)))

    levels: list[Level] = []
    position: IntArray = np.zeros(0, np.uint32)
    while stack:
        graph, degrees, aggregates = stack.pop()
        aggregates = np.append(position.view(np.int32), np.int32(-1))[aggregates]
        order, position, _, indptr = _sort_by_aggregate(aggregates, graph.indptr)
        aggregates = aggregates[order]
        bounds = split_by_edges(indptr)
        inner = bounds[bounds < len(order)]
        inner = np.where(aggregates[inner] < 0, inner, np.searchsorted(aggregates, aggregates[inner]))
        bounds = np.unique(np.append(inner, len(order))).astype(np.uint64)
        levels.insert(
            0, build_level(graph, order, position, indptr, degrees[order], aggregates, bounds, dtype)
        )
    return order, levels


def build_level(
    graph: Edges,
    order: IntArray,
    position: IntArray,
    indptr: IntArray,
    degrees: FloatArray,
    aggregates: IntArray,
    bounds: IntArray,
    dtype: Any,
) -> Level:
    """Return ``graph`` permuted by ``order``. The arguments from ``indptr`` on are already permuted."""
    size, edge_count = len(degrees), len(graph.data)
    indices, weights = np.zeros(edge_count + int(PREFETCH_EDGES), np.uint32), np.empty(edge_count, dtype)
    lower_start, row_sums, is_boundary = np.empty(size, np.uint64), np.empty(size), np.empty(size, bool)
    level = Level(indptr, lower_start, indices, weights, row_sums, is_boundary, degrees, aggregates, bounds)
    run_blocks(_permute_edges, bounds, *graph, order, position, *level[:7])
    return level


def contract_graph(graph: Edges, aggregates: IntArray) -> Edges:
    """Return the graph between aggregates. Edges within an aggregate cancel exactly in a Laplacian."""
    order, _, first_rows, indptr = _sort_by_aggregate(aggregates, graph.indptr)
    offsets, count = indptr[first_rows], len(first_rows) - 1
    # Each block needs a dense accumulator. The result does not depend on the blocks.
    bounds = split_by_edges(offsets, min(count_blocks(len(graph.data)), get_threads()))
    lengths, accumulators = np.zeros(count + 1, np.uint64), np.zeros((len(bounds), count))
    buffers = (
        np.empty(len(graph.data), np.uint32),
        np.empty(len(graph.data)),
    )  # Unwritten pages take no memory.
    run_blocks(
        _merge_edges, bounds, *graph, aggregates, order, first_rows, offsets, accumulators, lengths, *buffers
    )
    indptr = np.cumsum(lengths)
    indices, data = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1])
    run_blocks(_compact_edges, bounds, offsets, indptr, *buffers, indices, data)
    return Edges.from_arrays(indptr, indices, data, 1.0)


def invert_permutation(order: IntArray) -> IntArray:
    position = np.empty(len(order), np.uint32)
    position[order] = np.arange(len(order), dtype=np.uint32)
    return position


def _find_aggregates(graph: Edges) -> IntArray:
    """Group each row with its strong neighbours (after Vaněk, Mandel and Brezina, 1996).

    A row's strength is its largest weight or, for a hub, Σ w²/d over its neighbours. An edge must be strong at
    both endpoints: otherwise an aggregate could join two weakly connected clusters, which no level could separate.
    """
    size, bounds = len(graph.indptr) - 1, split_by_edges(graph.indptr)
    max_weights, degrees, thresholds, heaviest = *np.empty((3, size)), np.empty(size, np.uint32)
    seeds, aggregates = np.full(size, -1, np.int32), np.empty(size, np.int32)
    run_blocks(_find_heaviest_edges, bounds, *graph[:3], max_weights, degrees, heaviest)
    run_blocks(_compute_thresholds, bounds, *graph[:3], max_weights, degrees, thresholds)
    count = _select_seeds(*graph[:3], max_weights, thresholds, seeds)
    run_blocks(
        _join_strong_neighbors, bounds, *graph[:3], max_weights, thresholds, heaviest, seeds, aggregates
    )
    _join_heaviest_neighbors(max_weights, thresholds, heaviest, count, aggregates)
    return aggregates


def _sort_by_aggregate(
    aggregates: IntArray, indptr: IntArray
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Return the stable order, its inverse, the bounds of the aggregates in it, and the permuted ``indptr``."""
    order, position = np.empty(len(aggregates), np.uint32), np.empty(len(aggregates), np.uint32)
    cursors, new_indptr = np.zeros(aggregates.max() + 3, np.uint32), np.zeros(len(indptr), np.uint64)
    _counting_sort(aggregates, indptr, cursors, order, position, new_indptr)
    return order, position, cursors[:-1], new_indptr


# fmt: off
@jit_kernel
def prefetch_rows(
    indptr: IntArray, indices: IntArray, data: FloatArray, lookup: IntArray, order: IntArray, index: int
) -> None:
    """Prefetch the rows that follow ``order[index]``, and the entries of ``lookup`` for their neighbours."""
    if index + 16 < len(order):
        prefetch(indptr, order[index + 16], (0,))
        first, last = indptr[order[index + 8]], indptr[order[index + 8] + ONE]
        prefetch(indices, first, (0,))
        prefetch(indices, last, (0,))
        prefetch(data, first, (0,))
        prefetch(data, (first + last) >> ONE, (0,))
        prefetch(data, last, (0,))
        for edge in range(indptr[order[index + 2]], indptr[order[index + 2] + ONE]):
            prefetch(lookup, indices[edge], (0,))


@jit_kernel
def _find_heaviest_edges(
    indptr: IntArray, indices: IntArray, data: FloatArray,
    max_weights: FloatArray, degrees: FloatArray, heaviest: IntArray, job: Job,
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        max_weight, degree, neighbor = 0.0, 0.0, np.uint32(row)
        for edge in range(indptr[row], indptr[row + ONE]):
            neighbor = indices[edge] if data[edge] > max_weight else neighbor
            max_weight, degree = max(max_weight, data[edge]), degree + data[edge]
        max_weights[row], degrees[row], heaviest[row] = max_weight, degree, neighbor


@jit_kernel
def _compute_thresholds(
    indptr: IntArray, indices: IntArray, data: FloatArray,
    max_weights: FloatArray, degrees: FloatArray, thresholds: FloatArray, job: Job,
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        hub_strength = 0.0
        for edge in range(indptr[row], indptr[row + ONE]):
            hub_strength += data[edge] * (data[edge] / degrees[indices[edge]])
        thresholds[row] = STRENGTH_THRESHOLD * max(max_weights[row], hub_strength)


@jit_kernel
def _select_seeds(
    indptr: IntArray, indices: IntArray, data: FloatArray,
    max_weights: FloatArray, thresholds: FloatArray, seeds: IntArray,
) -> int:
    """Start an aggregate at each hub, and at each row whose strong neighbours are all unassigned. This is serial."""
    count = 0
    for row in range(len(seeds)):
        if seeds[row] < 0:
            is_root = max_weights[row] < thresholds[row]
            for edge in range(indptr[row], indptr[row + 1]):
                if data[edge] >= thresholds[row] and data[edge] >= thresholds[indices[edge]]:
                    is_root = seeds[indices[edge]] < 0
                    if not is_root:
                        break
            if is_root:
                seeds[row] = count
                for edge in range(indptr[row], indptr[row + 1]):
                    if data[edge] >= thresholds[row] and data[edge] >= thresholds[indices[edge]]:
                        seeds[indices[edge]] = count
                count += 1
    return count


@jit_kernel
def _join_strong_neighbors(
    indptr: IntArray, indices: IntArray, data: FloatArray, max_weights: FloatArray, thresholds: FloatArray,
    heaviest: IntArray, seeds: IntArray, aggregates: IntArray, job: Job,
) -> None:
    """Assign each remaining row along its heaviest strong edge to a seeded row."""
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        best, aggregates[row] = 0.0, seeds[row]
        if seeds[row] >= 0:
            continue
        if seeds[heaviest[row]] >= 0 and max_weights[row] >= thresholds[heaviest[row]]:
            aggregates[row] = seeds[heaviest[row]]
            continue
        for edge in range(indptr[row], indptr[row + ONE]):
            weight, neighbor = data[edge], indices[edge]
            if weight > best and weight >= thresholds[row] and weight >= thresholds[neighbor] and seeds[neighbor] >= 0:
                best, aggregates[row] = weight, seeds[neighbor]


@jit_kernel
def _join_heaviest_neighbors(
    max_weights: FloatArray, thresholds: FloatArray, heaviest: IntArray, count: int, aggregates: IntArray
) -> None:
    """Assign each remaining row by following heaviest edges, along which the threshold increases."""
    for row in range(len(aggregates)):
        end = row
        while aggregates[end] < 0 and thresholds[heaviest[end]] > thresholds[end]:
            end = np.intp(heaviest[end])  # type: ignore[assignment]
        if aggregates[end] < 0 and max_weights[end] > 0:  # Only if rounding has made the weights asymmetric.
            aggregates[end] = count
            count += 1
        aggregates[row] = aggregates[end]


@jit_kernel
def _counting_sort(
    aggregates: IntArray, indptr: IntArray, cursors: IntArray, order: IntArray, position: IntArray, new_indptr: IntArray
) -> None:
    for row in range(len(aggregates)):
        cursors[aggregates[row] + 2] += 1
    for index in range(1, len(cursors)):
        cursors[index] += cursors[index - 1]
    for row in range(len(aggregates)):
        index = cursors[aggregates[row] + 1]
        cursors[aggregates[row] + 1] += 1
        order[index], position[row], new_indptr[index + ONE] = row, index, indptr[row + 1] - indptr[row]
    for row in range(len(aggregates)):
        new_indptr[row + 1] += new_indptr[row]


@jit_kernel
def _merge_edges(
    indptr: IntArray, indices: IntArray, data: FloatArray, unit: float, aggregates: IntArray, order: IntArray,
    first_rows: IntArray, offsets: IntArray, accumulators: FloatArray, lengths: IntArray,
    new_indices: IntArray, new_data: FloatArray, job: Job,
) -> None:
    """Sum the edges between aggregates. A block writes its rows consecutively from the offset of its first row."""
    start, stop, block = fork_job(job, capture_call())
    sums, end = accumulators[block], offsets[start]
    for aggregate in range(start, stop):
        begin = end
        for index in range(first_rows[aggregate], first_rows[aggregate + ONE]):
            prefetch_rows(indptr, indices, data, aggregates, order, np.intp(index))
            for edge in range(indptr[order[index]], indptr[order[index] + ONE]):
                neighbor, weight = np.uint32(max(aggregates[indices[edge]], 0)), data[edge] / unit
                new_indices[end] = neighbor
                end += np.uint64((sums[neighbor] == 0) & (weight > 0))
                sums[neighbor] += weight
        candidate_end, end = end, begin
        for entry in range(begin, candidate_end):
            neighbor = new_indices[entry]
            new_indices[end], new_data[end], sums[neighbor] = neighbor, sums[neighbor], 0
            end += np.uint64(neighbor != aggregate)
        lengths[aggregate + ONE] = end - begin


@jit_kernel
def _compact_edges(
    offsets: IntArray, indptr: IntArray, source_indices: IntArray, source_data: FloatArray,
    indices: IntArray, data: FloatArray, job: Job,
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    gap = offsets[start] - indptr[start]
    for entry in range(indptr[start], indptr[stop]):
        indices[entry], data[entry] = source_indices[entry + gap], source_data[entry + gap]


@jit_kernel
def _permute_edges(
    indptr: IntArray, indices: IntArray, data: FloatArray, unit: float, order: IntArray, position: IntArray,
    new_indptr: IntArray, lower_start: IntArray, new_indices: IntArray, weights: FloatArray, row_sums: FloatArray,
    is_boundary: BoolArray, degrees: FloatArray, job: Job,
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        prefetch_rows(indptr, indices, data, position, order, np.intp(row))
        front, back, scale = new_indptr[row], new_indptr[row + ONE] - ONE, 1 / degrees[row]
        total, has_external_edge = 0.0, False
        for edge in range(indptr[order[row]], indptr[order[row] + ONE]):
            neighbor, weight = position[indices[edge]], data[edge] / unit * scale
            is_lower = neighbor - start < row - start
            entry = back if is_lower else front
            new_indices[entry], weights[entry] = neighbor, weight
            front, back = front + np.uint64(not is_lower), back - np.uint64(is_lower)
            total, has_external_edge = total + weight, has_external_edge | (neighbor - start >= stop - start)
        lower_start[row], row_sums[row], is_boundary[row] = front, total, has_external_edge
# fmt: on
