"""Bounded lists of nearest neighbors, stored as binary max-heaps."""

from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import get_threads, split_range, thread_map
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray

MIN_COUNTED_ROWS = 1 << 15
MAX_COUNTING_THREADS = 8  # Each holds a counter for every row.


class NeighborLists(NamedTuple):
    """Each point's neighbors and their squared distances. An empty slot holds -1 and inf.

    Each row is a max-heap, so ``squared_distances[:, 0]`` is the distance that a candidate must beat. Ties go to
    the lower index, whatever the order of insertion.
    """

    indices: IntArray
    squared_distances: FloatArray

    @classmethod
    def create_empty(cls, row_count: int, k: int) -> "NeighborLists":
        return cls(np.full((row_count, k), -1, dtype=np.int32), np.full((row_count, k), np.inf))

    @classmethod
    def from_candidates(cls, indices: IntArray, squared_distances: FloatArray, k: int) -> "NeighborLists":
        """Keep the nearest ``k`` in each row of candidates, which may repeat or be -1."""
        lists = cls.create_empty(len(indices), k)
        lists.insert_candidates(np.arange(len(indices)), indices, squared_distances)
        return lists

    def insert_candidates(self, rows: IntArray, indices: IntArray, squared_distances: FloatArray) -> None:
        """Insert the candidates in row i of ``indices`` into list ``rows[i]``, in place."""
        if self.indices.size:
            _insert_candidates(
                *self,
                np.ascontiguousarray(rows, dtype=np.int64),
                np.ascontiguousarray(indices, dtype=np.int32),
                np.ascontiguousarray(squared_distances, dtype=np.float64),
            )

    def store_sorted(self, rows: IntArray | slice, indices: IntArray, squared_distances: FloatArray) -> None:
        """Overwrite ``rows`` with lists that are sorted nearest first. In reverse order, such a list is a heap."""
        self.indices[rows], self.squared_distances[rows] = indices[:, ::-1], squared_distances[:, ::-1]

    def set_rows(self, rows: IntArray | slice, lists: "NeighborLists") -> None:
        self.indices[rows], self.squared_distances[rows] = lists

    def take_rows(self, rows: IntArray | BoolArray | slice) -> "NeighborLists":
        return NeighborLists(self.indices[rows], self.squared_distances[rows])

    def map_indices(self, mapping: IntArray) -> "NeighborLists":
        """Return the lists with each neighbor j replaced by ``mapping[j]``, which must increase with j."""
        return NeighborLists(np.append(mapping, -1).astype(np.int32)[self.indices], self.squared_distances)

    def get_nearest(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the slot, the index and the squared distance of each list's nearest entry."""
        rows, slots = np.arange(len(self.indices)), self.squared_distances.argmin(axis=1)
        return slots, self.indices[rows, slots], self.squared_distances[rows, slots]

    def get_squared_radii(self) -> FloatArray:
        """Return the squared distance of each point's farthest listed neighbor, or 0 for an empty list."""
        if not self.indices.size:
            return np.zeros(len(self.indices))
        radii, partial = self.squared_distances[:, 0].copy(), np.flatnonzero(self.indices[:, 0] < 0)
        radii[partial] = self.squared_distances[partial].max(
            axis=1, where=self.indices[partial] >= 0, initial=0.0
        )
        return radii


def count_in_degrees(indices: IntArray) -> IntArray:
    """Return for each row of a pool the number of the pool's lists that contain it."""
    block_size = max(MIN_COUNTED_ROWS, -(-len(indices) // min(get_threads(), MAX_COUNTING_THREADS)))
    counts = thread_map(
        lambda block: _count_indices(indices[block], len(indices)), split_range(len(indices), block_size)
    )
    return sum(counts[1:], counts[0])


@jit_kernel
def push_candidate(
    indices: IntArray, squared_distances: FloatArray, row: int, index: int, distance: float
) -> None:
    """Replace the row's farthest entry with a candidate that is not yet in the list, if the candidate is nearer."""
    if distance > squared_distances[row, 0] or (
        distance == squared_distances[row, 0] and index >= indices[row, 0]
    ):
        return
    k = indices.shape[1]
    slot = 0
    while 2 * slot + 1 < k:
        child = 2 * slot + 1
        if child + 1 < k:
            left, right = squared_distances[row, child], squared_distances[row, child + 1]
            if right > left or (right == left and indices[row, child + 1] > indices[row, child]):
                child += 1
        child_distance = squared_distances[row, child]
        if child_distance < distance or (child_distance == distance and indices[row, child] < index):
            break
        indices[row, slot], squared_distances[row, slot] = indices[row, child], child_distance
        slot = child
    indices[row, slot], squared_distances[row, slot] = index, distance


@jit_kernel
def _insert_candidates(
    indices: IntArray,
    squared_distances: FloatArray,
    rows: IntArray,
    candidates: IntArray,
    distances: FloatArray,
) -> None:
    for i in range(len(rows)):
        row = rows[i]
        for j in range(candidates.shape[1]):
            index = candidates[i, j]
            if index < 0 or distances[i, j] > squared_distances[row, 0]:
                continue
            is_present = False
            for slot in range(indices.shape[1]):
                is_present |= indices[row, slot] == index
            if not is_present:
                push_candidate(indices, squared_distances, row, index, distances[i, j])


@jit_kernel
def _count_indices(indices: IntArray, row_count: int) -> IntArray:
    counts = np.zeros(row_count, dtype=np.int32)
    for index in indices.ravel():
        if index >= 0:
            counts[index] += 1
    return counts
