"""Selection among the exact searches."""

import numpy as np

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.brute_force import search_brute_force
from sparseharmonic.neighbors.inverted_index import search_inverted_index
from sparseharmonic.neighbors.kd_tree import search_kd_tree
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.space import Points

MAX_KD_TREE_DIMENSION = 8
MIN_KD_TREE_PAIRS = 10**8  # Comparing fewer pairs takes less time than importing scipy.spatial.


def is_low_dimensional(pool: Points) -> bool:
    return pool.width <= MAX_KD_TREE_DIMENSION


def find_exact_neighbors(
    queries: Points,
    pool: Points,
    k: int,
    excluded: IntArray | None = None,
    squared_radii: FloatArray | None = None,
) -> NeighborLists:
    """Return the ``k`` nearest pool points of each query.

    Query i skips the pool point ``excluded[i]``, and all whose squared distance is not below ``squared_radii[i]``.
    """
    lists = NeighborLists.create_empty(len(queries), k)
    if lists.indices.size == 0 or len(pool) == 0:
        return lists
    if squared_radii is not None:
        lists.squared_distances[:] = squared_radii[:, None]
    if pool.is_sparse:
        search = search_inverted_index
    elif is_low_dimensional(pool) and len(queries) * len(pool) > MIN_KD_TREE_PAIRS:
        search = search_kd_tree
    else:
        search = search_brute_force
    search(queries, pool, lists, np.full(len(queries), -1) if excluded is None else excluded.astype(np.int64))
    if squared_radii is not None:
        lists.squared_distances[lists.indices < 0] = np.inf
    return lists
