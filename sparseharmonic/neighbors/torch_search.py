"""Neighbor search in PyTorch operations, for a GPU: an inverted-file search with large clusters.

Float16 matrix products select candidates, which are reranked in float32. Points whose neighbors are too near for
float16 are searched again in float64. All other products are in float64, which PyTorch's TF32 and autocast settings
do not affect. No operation accumulates atomically, so a device repeats its results.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.quantization import QuantizedPoints
from sparseharmonic.neighbors.recall import RecallSample
from sparseharmonic.neighbors.space import compute_normalizing_scale, sample_evenly

type Tensor = Any

# n points form this many times √n clusters. Smaller clusters would be dominated by the cost of kernel launches.
CLUSTERS_PER_ROOT = 0.25
TRAINING_POINTS_PER_CLUSTER = 128
KMEANS_ITERATIONS = 4
SPARE_CANDIDATES = 6
BLOCK_ELEMENTS = 1 << 25  # A sort or a merge of a block allocates up to about 60 bytes per element.
MAX_PENDING_GROUPS = 1 << 22
# Scores are handled in groups of 8: aligned matrix products are faster, and 8 mask bytes are tested as one int64.
GROUP_SIZE = 8
# Points are scaled to about this median norm. Up to MAX_FLOAT16_NORM, half a squared distance fits in float16.
TYPICAL_NORM = 8.0
MAX_FLOAT16_NORM = 128.0
# Float16 ranks a point's neighbors reliably if their squared distance exceeds this fraction of its squared norm.
FLOAT16_RESOLUTION = 1e-3


class TorchIndex:
    """Points on a device, sorted by k-means cluster. Sorted point i is row ``order[i]`` of the input."""

    def __init__(self, points: QuantizedPoints, rng: np.random.Generator, device: str) -> None:
        self._device, point_count = torch.device(device), points.point_count
        scales, squared_norms = points.terms.T
        self._scale = TYPICAL_NORM * compute_normalizing_scale(
            np.sqrt(squared_norms[sample_evenly(point_count)])
        )
        self._scale = min(self._scale, 2.0**10)  # Keeps the squared norms of clipped points finite.
        coordinates = (
            self._upload(points.codes.view(np.int16)) * self._upload(scales * self._scale).float()[:, None]
        )
        cluster_count = max(1, int(CLUSTERS_PER_ROOT * point_count**0.5))
        sample_size = min(point_count, TRAINING_POINTS_PER_CLUSTER * cluster_count)
        sample = coordinates[self._upload(rng.choice(point_count, sample_size, replace=False))]
        self._centroids = _train_centroids(sample.double(), cluster_count)
        self._labels, self._order = _rank_centroids(coordinates, self._centroids, 1)[:, 0].sort(stable=True)
        self._bounds = [0, *torch.bincount(self._labels, minlength=cluster_count).cumsum(0).tolist()]
        self._coordinates, self._sorted_rows = coordinates[self._order], self._order.argsort()

    def scan_all_points(self, rows: IntArray, k: int) -> tuple[IntArray, FloatArray]:
        """Return the ``k`` nearest points of a few rows, themselves included, and their squared distances, sorted."""
        queries = self._coordinates[self._sorted_rows[self._upload(rows)]].double()
        distances, indices, block_size = [], [], max(k, BLOCK_ELEMENTS // max(queries.shape))
        for number, block in enumerate(self._coordinates.split(block_size)):
            nearest = torch.cdist(queries, block.double()).topk(min(k, len(block)), largest=False)
            distances.append(nearest.values)
            indices.append(nearest.indices + number * block_size)
        nearest = torch.cat(distances, 1).topk(k, largest=False)
        indices = self._order[torch.cat(indices, 1).gather(1, nearest.indices)]
        return indices.cpu().numpy(), (nearest.values / self._scale).square().cpu().numpy()

    def search_approximately(self, k: int, sample: RecallSample) -> NeighborLists:
        """Return each point's ``k`` nearest other points, with as many probes as ``sample`` requires."""
        sample_coordinates = self._coordinates[self._sorted_rows[self._upload(sample.get_all_rows())]]
        ranking = _rank_centroids(sample_coordinates, self._centroids, len(self._centroids))
        probe_count = sample.choose_probe_count(ranking.cpu().numpy(), is_symmetric=False)
        rows = torch.arange(len(self._order), device=self._device)
        with torch.autocast(self._device.type, enabled=False):  # The caller's autocast could select bfloat16.
            indices, distances = self._search_rows(rows, k, probe_count, torch.float16)
        norms, radii = torch.linalg.vector_norm(self._coordinates, dim=1), distances[:, -1]
        is_resolved = radii > FLOAT16_RESOLUTION * norms.square().clamp(min=1)
        rows = rows[~is_resolved | (norms + radii.sqrt() >= MAX_FLOAT16_NORM)]
        if len(rows):
            indices[rows], distances[rows] = self._search_rows(rows, k, probe_count, torch.float64)
        return self._download_lists(indices, distances)

    def search_exhaustively(self, k: int) -> NeighborLists:
        """Return each point's ``k`` nearest other points, by the distances of their codes."""
        rows = torch.arange(len(self._order), device=self._device)
        return self._download_lists(*self._search_rows(rows, k, len(self._centroids), torch.float64))

    def _search_rows(self, rows: Tensor, k: int, probe_count: int, dtype: Any) -> tuple[Tensor, Tensor]:
        """Return the sorted lists of ``rows``, which must be increasing."""
        targets, labels = _augment_targets(self._coordinates, dtype), self._labels[rows]
        queries = _convert_to_queries(targets[rows])
        query_coordinates = self._coordinates if len(rows) == len(self._order) else self._coordinates[rows]
        candidates = _Candidates(len(rows), k + 1 + SPARE_CANDIDATES, dtype, self._device)
        query_bounds = [0, *torch.bincount(labels, minlength=len(self._centroids)).cumsum(0).tolist()]
        for (query_start, query_stop), (start, stop) in zip(
            pairwise(query_bounds), pairwise(self._bounds), strict=True
        ):
            block_targets = _get_padded_rows(targets, start, stop)
            step = max(1, BLOCK_ELEMENTS // max(1, len(block_targets)))
            for block_start in range(query_start, query_stop, step):
                block = slice(block_start, min(block_start + step, query_stop))
                candidates.initialize_rows(
                    block, (queries[block] @ block_targets.T)[:, : stop - start], start
                )

        if probe_count > 1:
            probes = _rank_centroids(query_coordinates, self._centroids, probe_count, labels)[:, 1:].flatten()
            probe_counts = torch.bincount(probes, minlength=len(self._centroids)).tolist()
            groups = probes.argsort(stable=True).floor_divide_(probe_count - 1).split(probe_counts)
            for group, (start, stop) in zip(groups, pairwise(self._bounds), strict=True):
                if start < stop and len(group):
                    block_targets = _get_padded_rows(targets, start, stop)
                    for block in group.split(max(1, BLOCK_ELEMENTS // len(block_targets))):
                        candidates.offer_scores(
                            block, queries.index_select(0, block) @ block_targets.T, start, stop
                        )
            candidates.merge_pending()
        return self._rerank_candidates(rows, query_coordinates, candidates.indices, k)

    def _rerank_candidates(
        self, rows: Tensor, queries: Tensor, candidates: Tensor, k: int
    ) -> tuple[Tensor, Tensor]:
        block_size = max(1, BLOCK_ELEMENTS // (candidates.shape[1] * queries.shape[1]))
        distances = torch.cat(
            [
                torch.linalg.vector_norm(self._coordinates[indices].sub_(block[:, None]), dim=2).square()
                for block, indices in zip(
                    queries.split(block_size), candidates.split(block_size), strict=True
                )
            ]
        )
        distances, slots = distances.masked_fill(
            (candidates < 0) | (candidates == rows[:, None]), torch.inf
        ).sort(stable=True)
        return candidates.gather(1, slots[:, :k]), distances[:, :k].contiguous()

    def _download_lists(self, indices: Tensor, distances: Tensor) -> NeighborLists:
        indices = self._order[indices].masked_fill(distances.isinf(), -1).int()
        arrays = indices, distances.double() / self._scale**2
        return NeighborLists(
            *(array[self._sorted_rows].flip(1).contiguous().cpu().numpy() for array in arrays)
        )

    def _upload(self, array: Any) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._device)


class _Candidates:
    """The best targets of each query so far, sorted by descending score, and the offers not yet merged into them."""

    def __init__(self, query_count: int, length: int, dtype: Any, device: Any) -> None:
        self.indices = torch.full((query_count, length), -1, device=device)
        self._scores = torch.full((query_count, length), -torch.inf, dtype=dtype, device=device)
        self._pending: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
        self._pending_count = 0

    def initialize_rows(self, queries: slice, scores: Tensor, first_target: int) -> None:
        best = scores.topk(length := min(self.indices.shape[1], scores.shape[1]))
        self._scores[queries, :length], self.indices[queries, :length] = (
            best.values,
            best.indices + first_target,
        )

    def offer_scores(self, queries: Tensor, scores: Tensor, start: int, stop: int) -> None:
        """Record each group of columns in which a score beats the query's worst. Column j is target ``start + j``."""
        rows, groups = (scores > self._scores[queries, -1:]).view(torch.int64).nonzero(as_tuple=True)
        group_scores = scores.view(len(scores), -1, GROUP_SIZE)[rows, groups]
        first_targets = groups * GROUP_SIZE + start
        self._pending.append((queries[rows], first_targets, stop - first_targets, group_scores))
        self._pending_count += len(rows)
        if self._pending_count > MAX_PENDING_GROUPS:
            self.merge_pending()

    def merge_pending(self) -> None:
        if not self._pending:
            return
        queries, first_targets, valid_counts, scores = map(torch.cat, zip(*self._pending, strict=True))
        self._pending, self._pending_count = [], 0
        (query_count, length), device = self.indices.shape, scores.device
        is_valid = torch.arange(GROUP_SIZE, device=device) < valid_counts[:, None]
        groups, offsets = (is_valid & (scores > self._scores[queries, -1:])).nonzero(as_tuple=True)
        all_queries = torch.arange(query_count, dtype=torch.int32, device=device)
        queries = torch.cat([all_queries.repeat_interleave(length), queries[groups].int()])
        targets = torch.cat([self.indices.flatten(), first_targets[groups] + offsets])
        scores = torch.cat([self._scores.flatten(), scores[groups, offsets]])
        order = scores.argsort(descending=True, stable=True)
        queries, within_query = queries[order].sort(stable=True)
        slots = torch.searchsorted(queries, all_queries)[:, None] + torch.arange(length, device=device)
        best = order[within_query[slots]]
        self.indices, self._scores = targets[best], scores[best]


def _augment_targets(coordinates: Tensor, dtype: Any) -> Tensor:
    """Return targets whose product with a query is −d²/2, so that its rounding error is relative to the distance.

    The targets have ``GROUP_SIZE`` rows of padding. In float16, a point beyond ``MAX_FLOAT16_NORM`` is replaced by
    one that is about twice that far from all others.
    """
    point_count, dimension = coordinates.shape
    targets = coordinates.new_zeros((point_count + GROUP_SIZE, dimension + GROUP_SIZE), dtype=dtype)
    rounded = targets[:point_count, :dimension].copy_(coordinates)
    norms = torch.linalg.vector_norm(rounded, dim=1, dtype=torch.promote_types(dtype, torch.float32))
    if dtype == torch.float16:
        rounded[norms > MAX_FLOAT16_NORM] = 0
        norms = torch.where(norms > MAX_FLOAT16_NORM, 2 * MAX_FLOAT16_NORM - 1, norms)
    half_norms = -0.5 * norms.square()
    high = half_norms.to(dtype)
    low, ones = (half_norms - high).to(dtype), torch.ones_like(high)
    targets[:point_count, dimension : dimension + 4] = torch.stack([ones, ones, high, low], 1)
    return targets


def _convert_to_queries(targets: Tensor) -> Tensor:
    """Swap the columns of the norm with the columns of ones, in place."""
    columns = targets[:, -GROUP_SIZE:][:, :4]
    columns.copy_(columns.roll(2, dims=1))
    return targets


def _get_padded_rows(targets: Tensor, start: int, stop: int) -> Tensor:
    return targets[start : stop + (start - stop) % GROUP_SIZE]


def _train_centroids(sample: Tensor, cluster_count: int) -> Tensor:
    centroids = sample[:cluster_count]
    for _ in range(KMEANS_ITERATIONS):
        labels = _rank_centroids(sample, centroids, 1)[:, 0]
        membership = (labels == torch.arange(cluster_count, device=sample.device)[:, None]).to(sample.dtype)
        sizes = membership.sum(1, keepdim=True)
        centroids = torch.where(sizes > 0, membership @ sample / sizes, centroids)
    return centroids


def _rank_centroids(
    coordinates: Tensor, centroids: Tensor, count: int, labels: Tensor | None = None
) -> Tensor:
    """Return each point's ``count`` nearest centroids. If ``labels`` is given, it is the first column."""
    squared_norms, block_size = centroids.square().sum(1), max(1, BLOCK_ELEMENTS // max(centroids.shape))
    ranking = coordinates.new_empty((len(coordinates), count), dtype=torch.int32)
    for start in range(0, len(coordinates), block_size):
        block = slice(start, start + block_size)
        distances = torch.addmm(squared_norms, coordinates[block].double(), centroids.T, alpha=-2)
        if labels is not None:
            distances.scatter_(1, labels[block, None].long(), -torch.inf)
        ranking[block] = (
            distances.argmin(1, keepdim=True) if count == 1 else distances.argsort(stable=True)[:, :count]
        )
    return ranking
