"""Exact search of dense points.

A float32 matrix product gives a lower bound on every distance. The few pairs whose bound beats a list's farthest
entry are measured by subtraction in float64, so rounding never loses a neighbor, and the result does not depend
on the BLAS library.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.blas_threads import limit_blas_threads
from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import get_threads, split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.centering import MIN_FLOAT32_SQUARE, CenteredFrame, center_rows
from sparseharmonic.neighbors.distances import compute_squared_distance
from sparseharmonic.neighbors.lists import NeighborLists, push_candidate
from sparseharmonic.neighbors.space import Points

POOL_BLOCK_ELEMENTS = 1 << 22  # Coordinates of the pool that are held in memory at once.
QUERY_BLOCK_ROWS = 384
MIN_QUERY_BLOCK_ROWS = 32
TILE_ROWS = 512  # One product of QUERY_BLOCK_ROWS × TILE_ROWS stays in a core's cache.
SKIP_LENGTH = 64  # The number of bounds that one vectorized comparison can skip.


class _Tile(NamedTuple):
    """Pool points. ``augmented`` holds their float32 coordinates, and a lower bound on each squared norm."""

    rows: IntArray
    coordinates: FloatArray
    augmented: FloatArray


def search_brute_force(queries: Points, pool: Points, lists: NeighborLists, excluded: IntArray) -> None:
    """Offer every pool point except ``excluded[i]`` to list i."""
    frame, norm_factor = CenteredFrame.from_points(pool), _get_norm_factor(pool.width)

    def prepare_tile(rows: IntArray) -> _Tile:
        coordinates, augmented = pool.get_dense(rows), np.empty((len(rows), pool.width + 1), dtype=np.float32)
        augmented[:, -1] = norm_factor * center_rows(coordinates, *frame, augmented)
        return _Tile(rows, coordinates, augmented)

    def search_block(tiles: list[_Tile], block: slice) -> None:
        coordinates = queries.get_dense(block)
        rounded, squared_norms = frame.to_float32(coordinates)
        norms = norm_factor * squared_norms - MIN_FLOAT32_SQUARE
        augmented = np.column_stack([-2 * rounded, np.ones(len(rounded), dtype=np.float32)])
        block_lists = lists.take_rows(block)
        for tile in tiles:
            bounds = augmented @ tile.augmented.T
            _scan_bounds(
                bounds,
                norms,
                frame.scale**2,
                coordinates,
                tile.coordinates,
                tile.rows,
                excluded[block],
                *block_lists,
            )

    max_rows = max(1, POOL_BLOCK_ELEMENTS // pool.width)
    rows_per_thread = max(MIN_QUERY_BLOCK_ROWS, -(-len(queries) // get_threads()))
    query_blocks = split_range(len(queries), min(QUERY_BLOCK_ROWS, rows_per_thread, max_rows))
    with limit_blas_threads():
        for block in split_range(len(pool), max_rows):
            # In sorted data, each point would be nearer than the previous one, and all would enter the list.
            rows = block.start + np.random.default_rng(0).permutation(block.stop - block.start)
            tiles = thread_map(prepare_tile, [rows[tile] for tile in split_range(len(rows), TILE_ROWS)])
            thread_map(partial(search_block, tiles), query_blocks)


def search_float32(queries: FloatArray, targets: FloatArray, k: int) -> NeighborLists:
    """Return the ``k`` nearest rows of a float32 matrix for a few queries, on the calling thread."""
    lists, excluded = NeighborLists.create_empty(len(queries), k), np.full(len(queries), -1)
    norm_factor, scaled = _get_norm_factor(targets.shape[1]), -2 * queries
    norms = norm_factor * np.einsum("ij,ij->i", queries, queries, dtype=np.float64) - MIN_FLOAT32_SQUARE
    for block in split_range(len(targets), TILE_ROWS):
        tile = targets[block]
        bounds = scaled @ tile.T
        bounds += np.float32(2 * norm_factor - 1) * np.einsum("ij,ij->i", tile, tile)
        _scan_bounds(bounds, norms, 1.0, queries, tile, np.arange(block.start, block.stop), excluded, *lists)
    return lists


def _get_norm_factor(dimension: int) -> float:
    """Return the factor on two squared norms that makes a float32 distance a lower bound despite rounding."""
    return 1 - (2 * dimension + 12) * 2.0**-24


@jit_kernel
def _scan_bounds(
    bounds: FloatArray,
    norms: FloatArray,
    scale: float,
    queries: FloatArray,
    targets: FloatArray,
    target_rows: IntArray,
    excluded: IntArray,
    indices: IntArray,
    squared_distances: FloatArray,
) -> None:
    """``bounds[i, j] + norms[i]`` is at most ``scale`` times the squared distance of query i and target j."""
    target_count = bounds.shape[1]
    for i in range(len(bounds)):
        limit = np.float32(squared_distances[i, 0] * scale - norms[i])
        for start in range(0, target_count, SKIP_LENGTH):
            if start + SKIP_LENGTH <= target_count:
                hit_count = np.int32(0)
                for offset in range(SKIP_LENGTH):
                    hit_count = np.int32(hit_count + (bounds[i, np.uint64(start + offset)] <= limit))
                if hit_count == 0:
                    continue
            for j in range(start, min(start + SKIP_LENGTH, target_count)):
                if bounds[i, np.uint64(j)] <= limit and target_rows[j] != excluded[i]:
                    distance = compute_squared_distance(queries, i, targets, j)
                    push_candidate(indices, squared_distances, i, target_rows[j], distance)
                    limit = np.float32(squared_distances[i, 0] * scale - norms[i])
