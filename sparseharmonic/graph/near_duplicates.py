"""Edges that connect near-duplicate groups to the rest of the pool.

A near-duplicate group is a small set of rows that list only each other, such as messages from one template or frames
of one video. No label from outside propagates into it. Each group is contracted to a representative, which finds its
neighbors among the other groups and the remaining rows, and those edges are distributed among the members. Groups of
groups are connected in the same way.

A rare class can also list only itself. Its representative is then an outlier: much farther from its neighbors than
they are from theirs. Its edges are attenuated, so it stays nearly disconnected.
"""

import numpy as np
from scipy import sparse

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.graph.closed_components import label_closed_components
from sparseharmonic.graph.weights import SELF_TUNED_DECAY, Weighting
from sparseharmonic.neighbors.lists import NeighborLists, count_in_degrees
from sparseharmonic.neighbors.search import NeighborSearch
from sparseharmonic.neighbors.space import Points

# A group with more than this fraction of the pool is a cluster, and there are few enough of those to label each.
MAX_GROUP_FRACTION = 1 / 20
# If the squared distance jumps by this factor within a list, the entries before the jump are near-duplicates.
MIN_GAP_RATIO = 4.0
# In a plane, a jump by a factor g after b entries has probability 1 / g ** b. A gap must be less probable than this.
MAX_GAP_PROBABILITY = 1e-3
# This many members of a group receive each of its edges, at this fraction of the weight. That is enough to propagate
# a label into the group, while a label on one member still determines the rest, as it does among exact duplicates.
CONNECTED_MEMBER_COUNT = 10
CONNECTION_WEIGHT = 0.02
# The edges of an outlying group keep at least this fraction, so that it takes the nearest class until it is labeled.
MIN_ATTENUATION = 1e-2
BLOCK_ROWS = 1 << 14


def connect_groups(
    pool: Points, lists: NeighborLists, hubs: IntArray, weighting: Weighting, search: NeighborSearch
) -> tuple[sparse.csr_array | None, IntArray]:
    """Return the symmetric weights of the edges that leave groups, or None, and each group's representative."""
    row_count, k = lists.indices.shape
    row_of_node = node_of_row = np.arange(row_count)
    edges, representative_rows = [], [row_of_node[:0]]
    while k:
        representatives = _find_representatives(
            lists, np.bincount(node_of_row), MAX_GROUP_FRACTION * row_count
        )
        kept = np.flatnonzero(representatives == np.arange(len(representatives)))
        if len(kept) == len(representatives):
            break
        groups = np.flatnonzero(np.bincount(representatives)[kept] > 1)
        contracted = np.searchsorted(kept, representatives)
        pool, node_of_row, row_of_node = pool.take_rows(kept), contracted[node_of_row], row_of_node[kept]
        neighbors = search.find_neighbors_among(np.flatnonzero(~np.isin(row_of_node, hubs)), groups, pool, k)
        indices, squared_distances = lists.take_rows(kept)
        lists = NeighborLists.from_candidates(np.append(contracted, -1)[indices], squared_distances, k)
        lists.set_rows(groups, neighbors)
        attenuation = _compute_attenuation(neighbors, lists.get_squared_radii())
        weights = np.exp(-weighting.compute_exponents(neighbors)) * attenuation[:, None]
        edges.append(_distribute_edges(node_of_row, groups, neighbors.indices, weights))
        representative_rows.append(row_of_node[groups])
    if not edges:
        return None, representative_rows[0]
    sources, targets, weights = map(np.concatenate, zip(*edges, strict=True))
    directed = sparse.csr_array((weights / 2, (sources, targets)), (row_count, row_count))
    return directed + directed.T, np.unique(np.concatenate(representative_rows))


def _find_representatives(lists: NeighborLists, sizes: IntArray, max_size: float) -> IntArray:
    """Return for each member of a group the member with the largest in-degree, and for any other node itself."""
    successors, squared_radii = np.empty_like(lists.indices), np.empty(len(sizes))
    thread_map(
        lambda block: _truncate_at_gap(*lists.take_rows(block), successors[block], squared_radii[block]),
        split_range(len(sizes), BLOCK_ROWS),
    )
    labels = label_closed_components(successors, sizes, max_size)
    members, representatives = np.flatnonzero(labels >= 0), np.arange(len(sizes))
    if len(members):
        members = members[np.lexsort((-count_in_degrees(successors)[members], labels[members]))]
        _, first_members, groups = np.unique(labels[members], return_index=True, return_inverse=True)
        representatives[members] = members[first_members[groups]]
        _add_peripheral_members(successors, squared_radii, labels >= 0, representatives)
    return representatives


def _compute_attenuation(neighbors: NeighborLists, squared_radii: FloatArray) -> FloatArray:
    """Return 1 for a point as near to its neighbors as they are to theirs, down to MIN_ATTENUATION for an outlier."""
    typical_radii = np.median(np.append(squared_radii, np.inf)[neighbors.indices], axis=1)
    with np.errstate(all="ignore"):
        excess = np.fmax(np.median(neighbors.squared_distances, axis=1) / typical_radii - 1, 0)
        return np.maximum(np.exp(-SELF_TUNED_DECAY * excess), MIN_ATTENUATION)


def _distribute_edges(
    node_of_row: IntArray, groups: IntArray, neighbors: IntArray, weights: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the sources, targets and weights of edges between rows, assigned round-robin at both ends."""
    members, sizes = np.argsort(node_of_row, kind="stable"), np.bincount(node_of_row)
    starts = np.cumsum(sizes) - sizes
    group, slot, member = np.nonzero(
        (neighbors >= 0)[:, :, None] & (np.arange(CONNECTED_MEMBER_COUNT) < sizes[groups, None, None])
    )
    source, target, edge_number = (
        groups[group],
        neighbors[group, slot],
        slot * CONNECTED_MEMBER_COUNT + member,
    )
    return (
        members[starts[source] + edge_number % sizes[source]],
        members[starts[target] + (edge_number + group) % sizes[target]],
        CONNECTION_WEIGHT * weights[group, slot],
    )


@jit_kernel
def _truncate_at_gap(
    indices: IntArray, squared_distances: FloatArray, successors: IntArray, squared_radii: FloatArray
) -> None:
    """Copy each list with -1 for the entries beyond its last gap, and write the squared radius of the rest.

    A single close neighbor does not make a gap.
    """
    row_count, k = indices.shape
    for row in range(row_count):
        limit = np.inf
        for slot in range(k):
            distance = squared_distances[row, slot]
            if MIN_GAP_RATIO * distance < squared_distances[row, 0]:
                nearer_count, next_distance = 0, np.inf
                for other in range(k):
                    if squared_distances[row, other] <= distance:
                        nearer_count += 1
                    else:
                        next_distance = min(next_distance, squared_distances[row, other])
                is_gap = nearer_count > 1 and MIN_GAP_RATIO * distance < next_distance < np.inf
                if is_gap and (distance / next_distance) ** nearer_count < MAX_GAP_PROBABILITY:
                    limit = next_distance if limit == np.inf else max(limit, next_distance)
        squared_radius = 0.0
        for slot in range(k):
            is_kept = squared_distances[row, slot] < limit
            successors[row, slot] = indices[row, slot] if is_kept else -1
            squared_radius = max(squared_radius, squared_distances[row, slot] if is_kept else 0.0)
        squared_radii[row] = squared_radius


@jit_kernel
def _add_peripheral_members(
    successors: IntArray, squared_radii: FloatArray, is_member: BoolArray, representatives: IntArray
) -> None:
    """Add a node to a group if most of its successors are members, at about the distance between the members.

    In a group larger than a list, some rows are in no list. Outside the group, they would be all the neighbors that
    its representative finds.
    """
    k = successors.shape[1]
    for node in range(len(representatives)):
        for slot in range(0 if is_member[node] else k):
            successor = successors[node, slot]
            if successor < 0 or not is_member[successor]:
                continue
            representative = representatives[successor]
            if squared_radii[node] <= MIN_GAP_RATIO * squared_radii[representative]:
                vote_count = successor_count = 0
                for other in successors[node]:
                    successor_count += other >= 0
                    vote_count += (other >= 0) & is_member[other] & (representatives[other] == representative)
                if 2 * vote_count > successor_count:
                    representatives[node] = representative
                    break
