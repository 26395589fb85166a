"""Squared distances between given pairs of points, by subtraction in float64."""

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.space import Points


@jit_kernel
def compute_squared_distance(left: FloatArray, i: int, right: FloatArray, j: int) -> float:
    """Return ‖left[i] − right[j]‖². Four accumulators let the additions overlap."""
    a = b = c = d = 0.0
    width = left.shape[1]
    for quad in range(width // 4):
        column = 4 * quad
        a += (left[i, column] - right[j, column]) ** 2
        b += (left[i, column + 1] - right[j, column + 1]) ** 2
        c += (left[i, column + 2] - right[j, column + 2]) ** 2
        d += (left[i, column + 3] - right[j, column + 3]) ** 2
    for column in range(width - width % 4, width):
        a += (left[i, column] - right[j, column]) ** 2
    return (a + b) + (c + d)


def measure_distances(queries: Points, pool: Points, indices: IntArray) -> FloatArray:
    """Return the squared distance from query i to each pool point in ``indices[i]``, or inf for -1."""
    squared_distances = np.full(indices.shape, np.inf)

    def measure_block(block: slice) -> None:
        coordinates = queries.get_sparse(block) if pool.is_sparse else queries.get_dense(block)
        for slot in range(indices.shape[1]):
            rows = np.flatnonzero(indices[block, slot] >= 0)
            neighbors = indices[block, slot][rows]
            if pool.is_sparse:
                distances = (coordinates[rows] - pool.get_sparse(neighbors)).power(2).sum(axis=1)
            else:
                distances = _measure_pairs(coordinates, rows, pool.get_dense(neighbors))
            squared_distances[block.start + rows, slot] = distances

    thread_map(measure_block, queries.split_blocks())
    return squared_distances


@jit_kernel
def _measure_pairs(left: FloatArray, rows: IntArray, right: FloatArray) -> FloatArray:
    distances = np.empty(len(rows))
    for pair in range(len(rows)):
        distances[pair] = compute_squared_distance(left, rows[pair], right, pair)
    return distances
