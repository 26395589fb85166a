"""Exact search of sparse points: each query's dot products with the pool are accumulated column by column."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.lists import NeighborLists, push_candidate
from sparseharmonic.neighbors.space import Points

POOL_BLOCK_ROWS = 1 << 15  # One query's dot products stay in a core's cache.
QUERY_BLOCK_ROWS = 256
# A squared distance below this fraction of the two squared norms has suffered cancellation, and is recomputed.
CANCELLATION_THRESHOLD = 1e-4
ROUNDING_TOLERANCE = 1e-12

# The indptr, indices and data of a CSR or CSC matrix.
CompressedArrays = tuple[IntArray, IntArray, FloatArray]


class _PoolBlock(NamedTuple):
    """Consecutive pool points, by row and by column. The columns are numbered by their index in ``used_columns``."""

    used_columns: IntArray
    rows: CompressedArrays
    columns: CompressedArrays
    squared_norms: FloatArray
    first_row: int


def search_inverted_index(queries: Points, pool: Points, lists: NeighborLists, excluded: IntArray) -> None:
    """Offer every pool point except ``excluded[i]`` to list i."""

    def search_block(pool_block: _PoolBlock, block: slice) -> None:
        matrix, used_columns = queries.get_sparse(block), pool_block.used_columns
        column_ids = np.searchsorted(used_columns, matrix.indices)
        column_ids[used_columns[column_ids] != matrix.indices] = len(used_columns) - 1
        query_arguments = _get_arrays(matrix), column_ids, _compute_squared_norms(matrix)
        _scan_products(*query_arguments, *pool_block[1:], excluded[block], *lists.take_rows(block))

    for block in split_range(len(pool), POOL_BLOCK_ROWS):
        pool_block = _index_block(pool, block)
        thread_map(partial(search_block, pool_block), split_range(len(queries), QUERY_BLOCK_ROWS))


def _index_block(pool: Points, block: slice) -> _PoolBlock:
    matrix = pool.get_sparse(block)
    # Hashed features may have billions of columns. Index those in use, and one empty column for all others.
    used_columns, column_ids = np.unique(matrix.indices, return_inverse=True)
    used_columns = np.append(used_columns, pool.width)
    columns = sparse.csr_array(
        (matrix.data, column_ids, matrix.indptr), (matrix.shape[0], len(used_columns))
    ).tocsc()
    return _PoolBlock(
        used_columns, _get_arrays(matrix), _get_arrays(columns), _compute_squared_norms(matrix), block.start
    )


def _get_arrays(matrix: Any) -> CompressedArrays:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint64), matrix.data


def _compute_squared_norms(matrix: Any) -> FloatArray:
    return np.asarray(matrix.power(2).sum(axis=1))


@jit_kernel
def _scan_products(
    queries: CompressedArrays,
    column_ids: IntArray,
    query_norms: FloatArray,
    pool_rows: CompressedArrays,
    pool_columns: CompressedArrays,
    pool_norms: FloatArray,
    first_row: int,
    excluded: IntArray,
    indices: IntArray,
    squared_distances: FloatArray,
) -> None:
    query_starts, _, query_values = queries
    column_starts, rows, values = pool_columns
    products = np.zeros(len(pool_norms))
    for i in range(len(query_norms)):
        for entry in range(query_starts[i], query_starts[i + 1]):
            column, value = column_ids[entry], query_values[entry]
            for other in range(column_starts[column], column_starts[column + 1]):
                products[rows[np.uint64(other)]] += value * values[np.uint64(other)]
        for j in range(len(pool_norms)):
            norm_sum = query_norms[i] + pool_norms[j]
            distance = norm_sum - 2 * products[j]
            products[j] = 0.0
            if (
                distance - ROUNDING_TOLERANCE * norm_sum <= squared_distances[i, 0]
                and first_row + j != excluded[i]
            ):
                if distance < CANCELLATION_THRESHOLD * norm_sum:
                    distance = _compute_sparse_distance(queries, i, pool_rows, j)
                push_candidate(indices, squared_distances, i, first_row + j, distance)


@jit_kernel
def _compute_sparse_distance(left: CompressedArrays, i: int, right: CompressedArrays, j: int) -> float:
    """Return the squared distance of two sparse rows, by subtraction."""
    a, a_stop, b, b_stop = left[0][i], left[0][i + 1], right[0][j], right[0][j + 1]
    total = 0.0
    while a < a_stop or b < b_stop:
        from_left = b == b_stop or (a < a_stop and left[1][a] <= right[1][b])
        from_right = a == a_stop or (b < b_stop and right[1][b] <= left[1][a])
        total += ((left[2][a] if from_left else 0.0) - (right[2][b] if from_right else 0.0)) ** 2
        a += from_left
        b += from_right
    return total
