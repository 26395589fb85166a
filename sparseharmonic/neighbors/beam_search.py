"""Beam search on a neighbor graph: repeatedly expand the nearest point that has been found and not yet expanded."""

from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.jit import jit_kernel, jit_reduction_kernel
from sparseharmonic._utils.simd import prefetch
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.neighbors.lists import NeighborLists, push_candidate
from sparseharmonic.neighbors.space import MAX_SAFE_SQUARE, MIN_SAFE_SQUARE

CACHE_LINE_BYTES = 64
PREFETCH_BYTES = 512  # Of each row. The hardware prefetcher fetches the rest.
MAX_SQUARED_DISTANCE = 1e300


class SearchGraph(NamedTuple):
    """Points, and the edges between them in CSR form, where an index of -1 is padding.

    A point's coordinates are its row of ``features`` times ``scale``, or its unit vector if ``is_cosine``.
    Points that are not ``is_allowed`` are skipped, and an empty array allows all.
    """

    features: Any
    scale: float
    is_cosine: bool
    indptr: IntArray
    indices: IntArray
    is_allowed: BoolArray


class ReverseNeighbors(NamedTuple):
    """List i collects the visited points j that are nearer to query i than ``squared_radii[j]``."""

    squared_radii: FloatArray
    lists: NeighborLists

    def take_rows(self, rows: IntArray | slice) -> "ReverseNeighbors":
        return ReverseNeighbors(self.squared_radii, self.lists.take_rows(rows))


def run_beam_search(
    graph: SearchGraph,
    queries: FloatArray,
    entry_points: IntArray,
    beam_width: int,
    results: tuple[IntArray, FloatArray],
    excluded: IntArray | None = None,
    reverse: ReverseNeighbors | None = None,
) -> None:
    """Fill ``results`` with the indices and squared distances of each query's nearest points, nearest first.

    Query i starts from ``entry_points[i]``, and skips the point ``excluded[i]``.
    """
    squared_radii, reverse_lists = reverse or (np.empty(0), NeighborLists.create_empty(0, 1))
    excluded = np.full(len(queries), -1) if excluded is None else excluded
    beam_width = max(beam_width, results[0].shape[1])
    _search_queries(
        *graph, queries, entry_points, excluded, beam_width, *results, squared_radii, *reverse_lists
    )


@jit_reduction_kernel
def _search_queries(
    features: Any,
    scale: float,
    is_cosine: bool,
    indptr: IntArray,
    indices: IntArray,
    is_allowed: BoolArray,
    queries: FloatArray,
    entry_points: IntArray,
    excluded: IntArray,
    beam_width: int,
    result_indices: IntArray,
    result_distances: FloatArray,
    squared_radii: FloatArray,
    reverse_indices: IntArray,
    reverse_distances: FloatArray,
) -> None:
    width = features.shape[1]
    prefetch_step, prefetch_stop = (
        CACHE_LINE_BYTES // features.itemsize,
        min(width, PREFETCH_BYTES // features.itemsize),
    )
    # The beam is sorted nearest first. It holds point j as 2j, and as 2j + 1 once it has been expanded.
    beam, beam_distances = np.empty(beam_width + 1, dtype=np.int64), np.empty(beam_width + 1)
    # A direct-mapped hash table of visited points. An evicted point is merely measured again.
    hash_mask = 2047
    while hash_mask < 64 * beam_width:
        hash_mask = 2 * hash_mask + 1
    visited = np.full(hash_mask + 1, -1, dtype=np.int64)
    batch = np.empty(max(64, entry_points.shape[1]), dtype=np.int32)
    distances = np.empty(len(batch))
    for i in range(len(queries)):
        beam_size, cursor, edge, edge_stop = 0, 0, 0, 0
        batch_size, excluded_point, max_distance = entry_points.shape[1], excluded[i], np.inf
        for slot in range(batch_size):
            batch[slot] = entry_points[i, slot]
        while True:
            # These loops are separate, and free of unpredictable branches.
            new_count = 0
            for slot in range(batch_size):
                j = np.int64(batch[slot])
                bucket, tag = np.uint64((j * 2654435761 >> 13) & hash_mask), i << 32 | j
                batch[np.uint64(new_count)] = j
                is_new = (j >= 0) & (visited[bucket] != tag) & (j != excluded_point)
                new_count += is_new & (len(is_allowed) == 0 or is_allowed[j])
                visited[bucket] = tag
            for slot in range(new_count):
                for column in range(0, prefetch_stop, prefetch_step):
                    prefetch(features, np.int64(batch[slot]) * width + column, (0,))
            for slot in range(new_count):
                row, factor, distance = np.uint64(batch[slot]), scale, 0.0
                if is_cosine:
                    squared_norm = 0.0
                    for column in range(width):
                        squared_norm += np.float64(features[row, column]) ** 2
                    if not MIN_SAFE_SQUARE < squared_norm < MAX_SAFE_SQUARE:
                        distances[slot] = _compute_rescaled_cosine_distance(features[row], queries[i])
                        continue
                    factor, distance = 1 / np.sqrt(squared_norm), queries[i, width]
                for column in range(width):
                    difference = features[row, column] * factor - queries[i, column]
                    distance += difference * difference
                distances[slot] = distance
            for slot in range(new_count):
                j, distance = batch[slot], distances[slot]
                if len(squared_radii) and distance < squared_radii[j] and distance < reverse_distances[i, 0]:
                    _push_if_absent(reverse_indices, reverse_distances, i, j, distance)
                if not distance < max_distance and beam_size == beam_width:
                    continue
                rank, is_present = beam_size, False
                while rank > 0 and beam_distances[np.uint64(rank - 1)] >= distance:
                    rank -= 1
                    is_present |= beam[np.uint64(rank)] >> 1 == j
                if is_present:
                    continue
                beam_size = min(beam_size + 1, beam_width)
                for other in range(beam_size - 1, rank, -1):
                    target, source = np.uint64(other), np.uint64(other - 1)
                    beam[target], beam_distances[target] = beam[source], beam_distances[source]
                beam[rank], beam_distances[rank] = 2 * np.int64(j), distance
                prefetch(indptr, j, (0,))
                cursor, max_distance = min(cursor, rank), beam_distances[beam_size - 1]
            if edge == edge_stop:
                while cursor < beam_size and beam[cursor] & 1:
                    cursor += 1
                if cursor == beam_size:
                    break
                beam[cursor] += 1
                edge, edge_stop = indptr[beam[cursor] >> 1], indptr[(beam[cursor] >> 1) + 1]
                for upcoming in range(cursor + 1, beam_size):
                    if not beam[upcoming] & 1:
                        prefetch(indices, indptr[beam[upcoming] >> 1], (0,))
                        break
            batch_size = min(edge_stop - edge, len(batch))
            for slot in range(batch_size):
                batch[slot] = indices[np.uint64(edge + slot)]
            edge += batch_size
        for slot in range(result_indices.shape[1]):
            result_indices[i, slot] = beam[slot] >> 1 if slot < beam_size else -1
            result_distances[i, slot] = (
                min(beam_distances[slot], MAX_SQUARED_DISTANCE) if slot < beam_size else np.inf
            )


@jit_kernel
def _compute_rescaled_cosine_distance(row: Any, query: FloatArray) -> float:
    """Return the squared distance under the cosine metric, for a row whose squared norm is out of range."""
    max_magnitude = squared_norm = 0.0
    for value in row:
        max_magnitude = max(max_magnitude, abs(np.float64(value)))
    if max_magnitude == 0:
        return 2.0 - 2.0 * query[len(row)]
    for value in row:
        squared_norm += (value / max_magnitude) ** 2
    total = np.float64(query[len(row)])
    for column in range(len(row)):
        total += (row[column] / max_magnitude / np.sqrt(squared_norm) - query[column]) ** 2
    return total


@jit_kernel
def _push_if_absent(
    indices: IntArray, squared_distances: FloatArray, row: int, index: int, distance: float
) -> None:
    for slot in range(indices.shape[1]):
        if indices[row, slot] == index:
            return
    push_candidate(indices, squared_distances, row, index, distance)
