"""Exact search in few dimensions, with SciPy's k-d tree."""

import numpy as np

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import IntArray
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.space import Points

QUERY_BLOCK_ROWS = 8192


def search_kd_tree(queries: Points, pool: Points, lists: NeighborLists, excluded: IntArray) -> None:
    """Insert the nearest pool points except ``excluded[i]`` into list i."""
    tree = pool.kd_tree
    ranks = np.arange(1, min(lists.indices.shape[1] + 1, len(pool)) + 1)
    # In the tree's order, consecutive queries visit the same leaves, which stay in the cache.
    order = tree.indices if queries is pool else np.arange(len(queries))

    def search_block(block: slice) -> None:
        rows = order[block]
        max_distance = np.sqrt(lists.squared_distances[rows, 0].max()) * (1 + 1e-9)
        distances, indices = tree.query(queries.get_dense(rows), ranks, distance_upper_bound=max_distance)
        indices[(indices == excluded[rows, None]) | (indices == len(pool))] = -1
        lists.insert_candidates(rows, indices, distances**2)

    thread_map(search_block, split_range(len(queries), QUERY_BLOCK_ROWS))
