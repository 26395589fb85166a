"""Insertion of new points into a pool's neighbor lists."""

from dataclasses import replace

import numpy as np

from sparseharmonic.graph.neighborhood import Neighborhood, get_distinct_rows
from sparseharmonic.neighbors.beam_search import ReverseNeighbors
from sparseharmonic.neighbors.duplicates import find_first_copies, get_duplicate_tolerance
from sparseharmonic.neighbors.exact import find_exact_neighbors
from sparseharmonic.neighbors.index import ExactIndex, GraphIndex
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.space import Points
from sparseharmonic.preprocessing import Features, compute_fingerprint

# A point whose squared distance from a pool row is below this fraction of the row's squared radius is that row
# after a round trip through float32 or text.
COINCIDENCE_TOLERANCE = 1e-8
# In an approximate search, a new point enters at most this many times k old lists.
MAX_REVERSE_NEIGHBOR_RATIO = 4


def extend_neighborhood(
    old: Neighborhood, features: Features, index: ExactIndex | GraphIndex
) -> Neighborhood:
    """Return the neighborhood of ``features``, whose leading rows are those of ``old``."""
    old_row_count = len(old.first_copy)
    pool = Points(features, old.space, old.distinct_rows)
    new_points = Points(features, old.space, np.arange(old_row_count, features.shape[0]))
    new_first_copy = find_first_copies(new_points)
    query_rows = get_distinct_rows(new_first_copy)
    queries, k = new_points.take_rows(query_rows), min(old.n_neighbors, len(pool))
    list_of_row = np.full(old_row_count + 1, -1, dtype=np.int32)
    list_of_row[old.distinct_rows] = np.arange(len(pool))
    squared_radii, reverse = old.lists.get_squared_radii(), None
    if isinstance(index, GraphIndex):
        reverse_lists = NeighborLists.create_empty(len(queries), MAX_REVERSE_NEIGHBOR_RATIO * k)
        reverse = ReverseNeighbors(squared_radii[list_of_row[:-1]], reverse_lists)
        pool_neighbors = index.find_neighbors(queries, k, reverse)
    else:
        pool_neighbors = index.find_neighbors(queries, k)

    _, nearest_rows, nearest_distances = add_coincident_hubs(
        pool_neighbors, queries, old, features
    ).get_nearest()
    is_distinct = nearest_distances > get_duplicate_tolerance(pool)
    first_copy = np.empty(len(new_points), dtype=np.int64)
    first_copy[query_rows] = np.where(is_distinct, old_row_count + query_rows, nearest_rows)
    added = new_points.take_rows(query_rows[is_distinct])

    list_count = len(pool) + len(added)
    k = min(old.n_neighbors, list_count - 1)
    old_lists, new_lists = np.arange(len(pool)), np.arange(len(pool), list_count)
    lists = NeighborLists.create_empty(list_count, k)
    if k == old.lists.indices.shape[1]:
        lists.set_rows(slice(len(pool)), old.lists)
    else:  # The pool was too small to fill the lists.
        lists.insert_candidates(old_lists, *old.lists)
        squared_radii = np.full(len(pool), np.inf)
    if len(added):
        indices, squared_distances = pool_neighbors.take_rows(is_distinct)
        lists.insert_candidates(new_lists, list_of_row[indices], squared_distances)
        added_neighbors = old.search.find_all_neighbors(added, min(k, len(added) - 1))
        lists.insert_candidates(new_lists, *added_neighbors.map_indices(new_lists))
        if reverse:
            indices, squared_distances = reverse.lists.take_rows(is_distinct)
            sources, slots = np.nonzero(indices >= 0)
            lists.insert_candidates(
                list_of_row[indices[sources, slots]],
                new_lists[sources, None],
                squared_distances[sources, slots, None],
            )
        else:
            updates = find_exact_neighbors(pool, added, k, squared_radii=squared_radii)
            lists.insert_candidates(old_lists, *updates.map_indices(new_lists))
    first_copy = np.concatenate([old.first_copy, first_copy[new_first_copy]])
    return replace(old, first_copy=first_copy, lists=lists, fingerprint=compute_fingerprint(features))


def add_coincident_hubs(
    lists: NeighborLists, points: Points, neighborhood: Neighborhood, features: Features
) -> NeighborLists:
    """Return a copy of the lists of ``points``, in which a point that coincides with a hub lists that hub."""
    if not len(neighborhood.hubs):
        return lists
    hub_rows = neighborhood.distinct_rows[neighborhood.hubs]
    hubs, squared_distances = find_exact_neighbors(points, Points(features, neighborhood.space, hub_rows), 1)
    squared_radii = neighborhood.lists.squared_distances[neighborhood.hubs[hubs], 0]
    candidates = np.where(squared_distances <= COINCIDENCE_TOLERANCE * squared_radii, hub_rows[hubs], -1)
    lists = NeighborLists(lists.indices.copy(), lists.squared_distances.copy())
    lists.insert_candidates(np.arange(len(points)), candidates, squared_distances)
    return lists
