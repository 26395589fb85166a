"""A sample of points with their exact neighbors, which tunes the approximate search and measures its recall."""

from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.distances import measure_distances
from sparseharmonic.neighbors.exact import find_exact_neighbors
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.quantization import QuantizedPoints
from sparseharmonic.neighbors.space import Points

SAMPLE_SIZE = 512
# The sampling error is about 0.004, so this keeps the true recall near or above 0.97.
TARGET_RECALL = 0.977
# On low-dimensional data, fewer probes can reach the target while missing every edge between two adjacent
# clusters, which would disconnect the graph.
MIN_PROBE_COUNT = 4
MAX_TUNING_NEIGHBORS = 16
# Covers the rounding of one distance by two search methods.
TIE_TOLERANCE = 1e-5


class RecallSample(NamedTuple):
    """``neighbors[i]`` are true neighbors of point ``rows[i]``, whose k-th is at ``squared_radii[i]``."""

    rows: IntArray
    neighbors: IntArray
    squared_radii: FloatArray

    @classmethod
    def from_neighbors(
        cls, points: QuantizedPoints, rows: IntArray, indices: IntArray, squared_distances: FloatArray
    ) -> "RecallSample":
        """Take the sorted exact lists of ``rows``, whose first entry is the point itself or has the same code.

        Points that the codes cannot resolve are left out: any list is right for them, which would inflate the recall.
        """
        squared_radii = squared_distances[:, -1]
        is_kept = squared_radii >= points.get_resolution(rows)
        is_kept |= 4 * is_kept.sum() < len(rows)
        step = -(-(indices.shape[1] - 1) // MAX_TUNING_NEIGHBORS)
        return cls(rows[is_kept], indices[is_kept, :0:-step], squared_radii[is_kept])

    def get_all_rows(self) -> IntArray:
        """Return each sampled point followed by its neighbors, flattened."""
        return np.column_stack([self.rows, self.neighbors]).ravel()

    def choose_max_cost(self, ranking: IntArray, costs: FloatArray, is_symmetric: bool = True) -> float:
        """Return the smallest threshold on ``costs`` whose probes reach ``TARGET_RECALL``, or inf if none does.

        ``ranking`` holds the nearest clusters of each of ``get_all_rows()``, and ``costs`` broadcasts to its shape.
        A cost must not exceed its probe's rank.
        In a symmetric search, a pair is also found if the neighbor probes the cluster of the sampled point.
        """
        shape = len(self.rows), -1, ranking.shape[1]
        ranking, costs = ranking.reshape(shape), np.broadcast_to(costs, ranking.shape).reshape(shape)
        required = np.where(ranking[:, :1] == ranking[:, 1:, :1], costs[:, :1], np.inf)
        if is_symmetric:
            required = np.minimum(
                required, np.where(ranking[:, 1:] == ranking[:, :1, :1], costs[:, 1:], np.inf)
            )
        return max(float(np.quantile(required.min(axis=2), TARGET_RECALL, method="higher")), MIN_PROBE_COUNT)

    def choose_probe_count(self, ranking: IntArray, is_symmetric: bool = True) -> int:
        """Return the number of probes per point that reaches ``TARGET_RECALL``, or all of ``ranking``'s columns."""
        ranks = np.arange(1.0, ranking.shape[1] + 1)
        return int(min(self.choose_max_cost(ranking, ranks, is_symmetric), ranks[-1]))

    def measure_recall(self, lists: NeighborLists) -> float:
        """Return the fraction of the sample's list entries within the true k-th distance, so that ties count."""
        return _compute_recall(lists.squared_distances[self.rows], self.squared_radii)


def sample_rows(row_count: int, rng: np.random.Generator) -> IntArray:
    return rng.choice(row_count, min(row_count, SAMPLE_SIZE), replace=False)


def measure_exact_recall(pool: Points, lists: NeighborLists, rng: np.random.Generator) -> float:
    """Return the recall of a sample of ``lists`` in float64, which includes the points that codes cannot resolve."""
    rows = np.sort(sample_rows(len(pool), rng))
    expected = find_exact_neighbors(pool.take_rows(rows), pool, lists.indices.shape[1], rows)
    return _compute_recall(
        measure_distances(pool.take_rows(rows), pool, lists.indices[rows]), expected.get_squared_radii()
    )


def _compute_recall(squared_distances: FloatArray, squared_radii: FloatArray) -> float:
    return float(np.mean(squared_distances <= squared_radii[:, None] * (1 + TIE_TOLERANCE)))
