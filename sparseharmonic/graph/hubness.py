"""Removal of hubs from the other rows' neighbor lists.

In high dimensions, a row near the pool's mean, such as an empty document, is nearer to every row than that row's own
class is. As everyone's neighbor, it would propagate each label everywhere. A hub keeps the edges of its own list,
and the rows that listed it take their next neighbors.
"""

import warnings

import numpy as np

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.neighbors.lists import NeighborLists, count_in_degrees
from sparseharmonic.neighbors.search import NeighborSearch
from sparseharmonic.neighbors.space import Points

# A hub's in-degree exceeds this many times the mean. Ordinary pools of images and texts reach 4 to 17.
HUB_IN_DEGREE_RATIO = 20
# In a pool too small for that, a hub is the nearest neighbor of more than this fraction of the rows.
HUB_NEAREST_FRACTION = 0.9
# Each search can reveal new hubs, and costs as much as the first.
MAX_SEARCH_COUNT = 4


def remove_hubs(
    pool: Points | None, lists: NeighborLists, hubs: IntArray, search: NeighborSearch
) -> IntArray:
    """Remove new hubs from ``lists``, in place, and return them together with the known ``hubs``.

    The lists are not refilled if ``pool`` is None, nor in a large pool if they lose at most a third of their entries.
    """
    row_count, k = lists.indices.shape
    for search_count in range(MAX_SEARCH_COUNT + 1):
        in_degrees = count_in_degrees(lists.indices)
        new_hubs = np.flatnonzero(in_degrees > HUB_IN_DEGREE_RATIO * k)
        if not len(new_hubs) and 0 < 3 * k < row_count < 2 * HUB_IN_DEGREE_RATIO * k:
            nearest_counts = count_in_degrees(lists.get_nearest()[1][:, None])
            new_hubs = np.flatnonzero(nearest_counts > HUB_NEAREST_FRACTION * row_count)
        if not len(new_hubs):
            break
        has_majority = 2 * in_degrees[new_hubs].sum() > in_degrees.sum()
        if has_majority and (search_count == MAX_SEARCH_COUNT or pool is None):
            example = (
                in_degrees.argmax() if pool is None or pool.rows is None else pool.rows[in_degrees.argmax()]
            )
            warnings.warn(
                f"{len(new_hubs):,} rows, such as row {example}, are the nearest neighbors of most of the pool, so "
                "labels will propagate poorly. Such rows usually have a much smaller norm than the others: use "
                "metric='cosine', or remove empty and nearly empty rows",
                stacklevel=5,
            )
            break
        hubs = np.union1d(hubs, new_hubs)
        is_removed = np.isin(lists.indices, new_hubs)
        removed_counts = is_removed.sum(axis=1)
        rows = np.flatnonzero(removed_counts)
        if pool is None:
            shortened = rows[
                removed_counts[rows] < (lists.indices[rows] >= 0).sum(axis=1)
            ]  # No list is emptied.
        else:
            shortened = rows[:0] if search.is_exact(pool) else rows[3 * removed_counts[rows] <= k]
        remaining = np.where(is_removed[shortened], -1, lists.indices[shortened])
        lists.set_rows(
            shortened, NeighborLists.from_candidates(remaining, lists.squared_distances[shortened], k)
        )
        if pool is not None:
            rows, allowed = np.setdiff1d(rows, shortened), np.delete(np.arange(row_count), hubs)
            lists.set_rows(rows, search.find_neighbors_among(allowed, rows, pool, k))
        if not has_majority:
            break
    return hubs
