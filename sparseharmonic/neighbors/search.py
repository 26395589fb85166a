"""Every point's nearest neighbors in its own pool, by an exact search where that is fast.

A wide sparse pool is searched through an inverted index, a low-dimensional one with a k-d tree, and a small dense
one by brute force. All three are exact. A larger dense pool gets an approximate search on 16-bit codes. If its
measured recall is low, the pool is searched exactly or, where that would take too long, a warning gives the recall.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.parallel import thread_map
from sparseharmonic._utils.typing import IntArray
from sparseharmonic.neighbors.approximate import find_approximate_neighbors
from sparseharmonic.neighbors.centering import CenteredFrame
from sparseharmonic.neighbors.distances import measure_distances
from sparseharmonic.neighbors.exact import find_exact_neighbors, is_low_dimensional
from sparseharmonic.neighbors.kmeans import (
    drop_unresolved_centroids,
    group_by_label,
    rank_centroids,
    train_centroids,
)
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.quantization import QuantizedPoints, quantize_points
from sparseharmonic.neighbors.recall import measure_exact_recall
from sparseharmonic.neighbors.space import Points

METHODS = ("auto", "exact", "pynndescent")
# The cost of a search is counted in multiplications, and each pair adds PAIR_COST for the comparison.
MAX_EXACT_COST = 3.5e11
PAIR_COST = 16
# An exact search of up to this many times MAX_EXACT_COST replaces an approximate one with too low a recall.
FALLBACK_COST_FACTOR = 10
MIN_RECALL = 0.95
# An exact search of lower cost ends on the CPU before the points would be on a device.
MIN_DEVICE_COST = 1e10
DEVICE_SPARE_CANDIDATES = 6
# Beyond this many times the resolution of the codes, their squared distances are accurate to 0.1%.
ACCURATE_RESOLUTION_FACTOR = 40


def _estimate_cost(pool: Points, query_count: int | None = None) -> int:
    return len(pool) * (len(pool) if query_count is None else query_count) * (pool.width + PAIR_COST)


@dataclass(frozen=True)
class NeighborSearch:
    """The options of a search for a pool's own neighbors. ``device`` is a result of ``validate_device``."""

    seed: int
    method: str = "auto"
    device: str = "cpu"

    def __post_init__(self) -> None:
        if not isinstance(self.method, str) or self.method not in METHODS:
            raise ValueError(
                f"search must be one of {', '.join(map(repr, METHODS))}, got {self.method!r:.80}"
            )

    def is_exact(self, pool: Points, query_count: int | None = None) -> bool:
        is_cheap = (
            pool.is_sparse or is_low_dimensional(pool) or _estimate_cost(pool, query_count) <= MAX_EXACT_COST
        )
        return self.method == "exact" or is_cheap

    def find_all_neighbors(self, pool: Points, k: int) -> NeighborLists:
        """Return each point's ``k`` nearest other points."""
        has_short_lists = 0 < 4 * k < len(pool)
        if has_short_lists and not self.is_exact(pool):
            log.info("finding approximate neighbors of %d points", len(pool))
            lists, recall = self._search_approximately(pool, k)
            if recall >= MIN_RECALL:
                return lists
            if _estimate_cost(pool) > FALLBACK_COST_FACTOR * MAX_EXACT_COST:
                warnings.warn(
                    f"the approximate search found only about {recall:.0%} of the true neighbors, as happens when the "
                    "features have a high intrinsic dimension: reduce them, for example to principal components, "
                    "or build the graph with knn_graph(X, search='exact')",
                    stacklevel=3,
                )
                return lists
        if len(pool) > 10_000:
            log.info("finding the exact neighbors of %d points", len(pool))
        is_dense_work = (
            not pool.is_sparse and not is_low_dimensional(pool) and _estimate_cost(pool) >= MIN_DEVICE_COST
        )
        if self.device != "cpu" and has_short_lists and is_dense_work:
            return self._search_exactly_on_device(pool, k)
        return find_exact_neighbors(pool, pool, k, excluded=np.arange(len(pool)))

    def find_neighbors_among(self, allowed: IntArray, rows: IntArray, pool: Points, k: int) -> NeighborLists:
        """Return the ``k`` nearest other ``allowed`` points of the points ``rows``. Both arrays must be increasing."""
        targets = pool.take_rows(allowed)
        excluded = np.searchsorted(allowed, rows)
        excluded[np.append(allowed, -1)[excluded] != rows] = -1
        if self.is_exact(targets, len(rows)):
            return find_exact_neighbors(pool.take_rows(rows), targets, k, excluded).map_indices(allowed)
        lists = self.find_all_neighbors(targets, k).take_rows(excluded)
        others = np.flatnonzero(excluded < 0)
        lists.set_rows(others, find_exact_neighbors(pool.take_rows(rows[others]), targets, k))
        return lists.map_indices(allowed)

    def _search_approximately(self, pool: Points, k: int) -> tuple[NeighborLists, float]:
        frame = CenteredFrame.from_points(pool)
        points = quantize_points(pool, frame)
        lists, recall = find_approximate_neighbors(points, k, self.seed, self.method, self.device)
        radii, resolution = lists.squared_distances[:, 0], points.get_resolution()
        unresolved = np.flatnonzero((radii < resolution) | (lists.indices[:, 0] < 0))
        inaccurate = np.flatnonzero(radii < ACCURATE_RESOLUTION_FACTOR * resolution)
        lists.squared_distances[:] /= frame.scale**2
        indices = lists.indices[inaccurate]
        distances = measure_distances(pool.take_rows(inaccurate), pool, indices)
        lists.set_rows(inaccurate, NeighborLists.from_candidates(indices, distances, k))
        if self.is_exact(pool, FALLBACK_COST_FACTOR * len(unresolved)):
            lists.set_rows(unresolved, find_exact_neighbors(pool.take_rows(unresolved), pool, k, unresolved))
            return lists, recall
        self._search_locally(pool, points, unresolved, lists)
        return lists, measure_exact_recall(pool, lists, np.random.default_rng(self.seed))

    def _search_locally(
        self, pool: Points, points: QuantizedPoints, rows: IntArray, lists: NeighborLists
    ) -> None:
        """Replace the lists of ``rows``, whose neighbors are too near for their codes to rank them.

        The lists still locate the true neighbors to within the resolution of the codes, and the centroids are
        farther apart than that. So the rows of each cluster are searched again in the clusters that their lists
        refer to, with coordinates centered there.
        """
        centroids = drop_unresolved_centroids(train_centroids(points, np.random.default_rng(self.seed)))
        labels = rank_centroids(points, centroids, 1)[0]
        members, bounds = group_by_label(labels, centroids.point_count)
        row_order, row_bounds = group_by_label(labels[rows], centroids.point_count)

        def search_cluster(cluster: int) -> None:
            queries = rows[row_order[row_bounds[cluster] : row_bounds[cluster + 1]]]
            listed = lists.indices[queries]
            clusters = np.union1d(labels[listed[listed >= 0]], [cluster])
            allowed = np.sort(
                np.concatenate([members[bounds[other] : bounds[other + 1]] for other in clusters])
            )
            # This runs on worker threads. PyTorch's current GPU is thread-local, and pynndescent is not thread-safe.
            search = NeighborSearch(self.seed, "auto" if len(allowed) < len(pool) else "exact")
            lists.set_rows(queries, search.find_neighbors_among(allowed, queries, pool, listed.shape[1]))

        thread_map(search_cluster, np.flatnonzero(np.diff(row_bounds)).tolist())

    def _search_exactly_on_device(self, pool: Points, k: int) -> NeighborLists:
        """Measure the device's candidates in float64. Rows that quantization may have affected are searched again."""
        from sparseharmonic.neighbors.torch_search import TorchIndex

        frame = CenteredFrame.from_points(pool)
        points = quantize_points(pool, frame)
        index = TorchIndex(points, np.random.default_rng(self.seed), self.device)
        candidates = index.search_exhaustively(min(k + DEVICE_SPARE_CANDIDATES, len(pool) - 1))
        lists = NeighborLists.from_candidates(
            candidates.indices, measure_distances(pool, pool, candidates.indices), k
        )
        radii = np.sqrt(lists.squared_distances[:, 0]) * frame.scale
        is_certain = radii + points.bound_distance_errors(radii) < np.sqrt(candidates.squared_distances[:, 0])
        uncertain = np.flatnonzero(~is_certain)
        lists.set_rows(uncertain, find_exact_neighbors(pool.take_rows(uncertain), pool, k, uncertain))
        return lists
