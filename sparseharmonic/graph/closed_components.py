"""Small closed components of a directed graph: strongly connected components that no edge leaves.

Finding strong components is serial, and slow on a large graph. A node that can reach many nodes is in no small
closed component, and parallel sweeps rule out most such nodes first.
"""

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import get_threads, split_range, thread_map
from sparseharmonic._utils.typing import BoolArray, IntArray
from sparseharmonic.graph.assembly import convert_lists_to_csr
from sparseharmonic.neighbors.space import sample_evenly

SEED_COUNT = 8
# The sweeps stop when one marks no node, or at this count, as on a graph of large diameter.
MAX_SWEEP_COUNT = 16
MIN_BLOCK_ROWS = 1 << 15


def label_closed_components(successors: IntArray, sizes: IntArray, max_size: float) -> IntArray:
    """Return a label for each node of a closed component with a total size of at most ``max_size``, else -1.

    ``successors[i]`` holds the targets of node i's edges, padded with -1. Each of ``sizes`` is at least 1.
    """
    from scipy.sparse.csgraph import connected_components

    labels = np.full(len(successors), -1)
    nodes = np.flatnonzero(~_mark_far_reaching(successors, int(max_size) + 1))
    if not len(nodes):
        return labels
    # In the subgraph of the remaining nodes, the index len(nodes) stands for every node that was ruled out.
    local_indices = np.append(np.full(len(successors), len(nodes), dtype=np.int32), np.int32(-1))
    local_indices[nodes] = np.arange(len(nodes))
    edges = np.pad(local_indices[successors[nodes]], ((0, 1), (0, 0)), constant_values=-1)
    component_count, components = connected_components(
        convert_lists_to_csr(edges, np.ones(edges.shape), len(edges)), connection="strong"
    )
    is_selected = np.bincount(components[:-1], sizes[nodes], component_count) <= max_size
    is_selected[components[((components[edges] != components[:, None]) & (edges >= 0)).any(axis=1)]] = False
    labels[nodes] = np.where(is_selected[components], components, -1)[:-1]
    return labels


def _mark_far_reaching(successors: IntArray, min_count: int) -> BoolArray:
    """Return a mask of some of the nodes that can reach at least ``min_count`` nodes, themselves included.

    Tasks may or may not see each other's marks within a sweep. That affects only how many nodes are ruled out early.
    """
    is_marked = np.zeros(len(successors), dtype=bool)
    seeds = sample_evenly(len(successors), SEED_COUNT)
    is_marked[seeds] = thread_map(lambda seed: _can_reach(successors, seed, min_count), seeds)
    blocks = split_range(len(successors), max(MIN_BLOCK_ROWS, -(-len(successors) // get_threads())))
    for _ in range(MAX_SWEEP_COUNT):
        if not sum(
            thread_map(
                lambda block: _mark_predecessors(successors, block.start, block.stop, is_marked), blocks
            )
        ):
            break
    return is_marked


@jit_kernel
def _can_reach(successors: IntArray, seed: int, min_count: int) -> bool:
    is_visited, queue = (
        np.zeros(len(successors), dtype=np.bool_),
        np.empty(min_count + successors.shape[1], np.int64),
    )
    queue[0], is_visited[seed], head, size = seed, True, 0, 1
    while head < size < min_count:
        for node in successors[queue[head]]:
            if node >= 0 and not is_visited[node]:
                queue[size], is_visited[node] = node, True
                size += 1
        head += 1
    return size >= min_count


@jit_kernel
def _mark_predecessors(successors: IntArray, start: int, stop: int, is_marked: BoolArray) -> int:
    marked_count = 0
    for node in range(start, stop):
        if not is_marked[np.uint64(node)]:
            has_marked_successor = False
            for slot in range(successors.shape[1]):
                successor = successors[np.uint64(node), slot]
                has_marked_successor |= is_marked[np.uint32(max(successor, 0))] & (successor >= 0)
            if has_marked_successor:
                is_marked[np.uint64(node)] = True
                marked_count += 1
    return marked_count
