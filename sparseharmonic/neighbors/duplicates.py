"""Detection of duplicate rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import thread_map
from sparseharmonic._utils.typing import BoolArray, IntArray
from sparseharmonic.neighbors.space import Points

# Multiples of one vector have unit vectors that differ by rounding, far below this squared distance.
COSINE_DUPLICATE_TOLERANCE = 1e-24
# Wide dense rows are hashed in full only if the hashes of this many leading columns collide.
PREFIX_COLUMN_COUNT = 8


def find_first_copies(points: Points) -> IntArray:
    """Return for each point the index of the first point with the same coordinates."""
    first_copy = np.arange(len(points))
    pending: IntArray = first_copy.copy()
    if not sparse.issparse(points.features) and points.width > 2 * PREFIX_COLUMN_COUNT:
        pending = _find_collisions(_hash_points(_take_leading_columns(points)))
    if not len(pending):
        return first_copy
    hashes = np.empty(len(points), dtype=np.uint64)
    hashes[pending] = _hash_points(points.take_rows(pending))
    pending = pending[_find_collisions(hashes[pending])]
    while len(pending):  # A second iteration handles only unequal rows with equal hashes.
        _, representatives, groups = np.unique(hashes[pending], return_index=True, return_inverse=True)
        first_copy[pending] = pending[representatives[groups]]
        copies = pending[first_copy[pending] != pending]
        pending = copies[~_are_equal(points, copies, first_copy[copies])]
    return first_copy


def get_duplicate_tolerance(points: Points) -> float:
    """Return the squared distance up to which two points are duplicates."""
    return COSINE_DUPLICATE_TOLERANCE if points.space.metric == "cosine" else 0.0


def _take_leading_columns(points: Points) -> Points:
    space, columns = points.space, slice(PREFIX_COLUMN_COUNT)
    if space.bandwidths is not None:
        space = replace(space, bandwidths=space.bandwidths[columns])
    return Points(points.features[:, columns], space, points.rows)


def _find_collisions(hashes: Any) -> IntArray:
    """Return the indices of the hashes that occur more than once."""
    ordered = np.sort(hashes)
    return np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))


def _hash_points(points: Points) -> Any:
    def hash_block(block: slice) -> Any:
        if not points.is_sparse:
            return _mix_bits(points, points.get_dense(block), np.arange(points.width)).sum(axis=1)
        matrix = points.get_sparse(block)
        totals = np.zeros(matrix.nnz + 1, dtype=np.uint64)
        np.cumsum(_mix_bits(points, matrix.data, matrix.indices), out=totals[1:])
        return np.diff(totals[matrix.indptr])

    return np.concatenate(thread_map(hash_block, points.split_blocks(1 << 17)))


def _mix_bits(points: Points, values: Any, columns: IntArray) -> Any:
    """Hash each value with its column index, in place, so that the sum over a row is a hash of the row."""
    if points.space.metric == "cosine":
        values[:] = values.astype(np.float32)
    values += 0.0  # Converts -0.0 to 0.0.
    bits = values.view(np.uint64)
    bits += columns.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= np.uint64(0xD6E8FEB86659FD93)
    return bits


def _are_equal(points: Points, left_rows: IntArray, right_rows: IntArray) -> BoolArray:
    get_coordinates = points.get_sparse if points.is_sparse else points.get_dense
    is_equal = np.empty(len(left_rows), dtype=bool)

    def compare_block(block: slice) -> None:
        difference = get_coordinates(left_rows[block]) - get_coordinates(right_rows[block])
        is_equal[block] = (difference * difference).sum(axis=1) <= get_duplicate_tolerance(points)

    thread_map(compare_block, points.take_rows(left_rows).split_blocks())
    return is_equal
