"""A symmetric inverted-file search: each point is compared with the members of its nearest k-means clusters.

Each comparison is offered to the lists of both points, so a pair is found if either probes the other's cluster.
The probes are the fewest that reach the target recall on a sample with known neighbors.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from sparseharmonic._utils.parallel import get_threads, split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.code_scan import NO_KEYS, merge_keys, scan_range, scan_segments
from sparseharmonic.neighbors.intrinsics import allocate_keys, decode_keys
from sparseharmonic.neighbors.kmeans import (
    compute_probe_costs,
    group_by_label,
    rank_centroids,
    train_centroids,
)
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.quantization import TASKS_PER_THREAD, QuantizedPoints, split_into_tasks
from sparseharmonic.neighbors.recall import RecallSample

MAX_PROBE_COUNT = 256
# A point may have this many times the probes that would reach the target recall if all points had equally many.
PROBE_COUNT_MARGIN = 1.3
# A cluster of more than this many times the mean size is split into segments, of which a query scans one.
# That bounds the work on a large group of points with equal codes.
MAX_SEGMENT_RATIO = 16
# The query-side and target-side lists are merged after this many probes, which tightens the limits of both.
PROBES_PER_MERGE = 16


def search_clusters(
    points: QuantizedPoints, k: int, sample: RecallSample, rng: np.random.Generator
) -> NeighborLists:
    """Return approximate lists of each point's ``k`` nearest other points."""
    centroids = train_centroids(points, rng)
    ranking = rank_centroids(points, centroids, *_plan_probes(points, centroids, sample))
    order, cluster_bounds = group_by_label(ranking[0], centroids.point_count)
    keys = _scan_probes(points.take_rows(order), ranking, order, cluster_bounds, k)

    lists = NeighborLists(np.empty((len(keys), k), dtype=np.int32), np.empty((len(keys), k)))
    original_rows = np.append(order, np.int32(-1))

    def store_block(block: slice) -> None:
        indices, squared_distances = decode_keys(keys[block, :k])
        lists.store_sorted(order[block], original_rows[indices], squared_distances)

    thread_map(store_block, split_range(len(keys), 4096))
    return lists


def _plan_probes(
    points: QuantizedPoints, centroids: QuantizedPoints, sample: RecallSample
) -> tuple[int, float]:
    """Return the maximum number of probes of a point, and the maximum cost of a probe."""
    queries, all_centroids = points.take_rows(sample.get_all_rows()), slice(0, centroids.point_count)
    for limit in (MAX_PROBE_COUNT // 4, MAX_PROBE_COUNT):

        def rank_block(block: slice, count: int = min(limit, centroids.point_count)) -> FloatArray:
            return scan_range(
                QuantizedPoints(queries.codes[block], queries.terms[block]), centroids, all_centroids, count
            )

        keys = np.vstack(thread_map(rank_block, split_into_tasks(queries.point_count, 256)))
        ranking = keys.view(np.int64).astype(np.uint16)
        if (probe_count := math.ceil(PROBE_COUNT_MARGIN * sample.choose_probe_count(ranking))) <= limit:
            break
    ranking, keys = ranking[:, :probe_count], keys[:, :probe_count]
    return keys.shape[1], sample.choose_max_cost(ranking, compute_probe_costs(keys))


def _scan_probes(
    points: QuantizedPoints, ranking: IntArray, order: IntArray, cluster_bounds: IntArray, k: int
) -> FloatArray:
    """Return the keys of ``points``, which are sorted by cluster. ``ranking[:, order[i]]`` belongs to point i.

    One pass handles the probes of one rank. In it, a point is a query in one task and a target in one task, and the
    two roles have separate lists, so no list has two writers.
    """
    point_count, cluster_count = points.point_count, len(cluster_bounds) - 1
    max_size = MAX_SEGMENT_RATIO * -(-point_count // cluster_count)
    segment_counts = np.maximum(-(-np.diff(cluster_bounds) // max_size), 1)
    first_segments = np.append(0, np.cumsum(segment_counts))
    segment_bounds = np.interp(np.arange(first_segments[-1] + 1), first_segments, cluster_bounds).astype(
        np.int64
    )
    query_keys, target_keys = allocate_keys(point_count, k), allocate_keys(point_count, k)

    def group_queries(rank: int) -> tuple[IntArray, IntArray]:
        if rank == 0:
            return np.arange(point_count, dtype=np.int32), segment_bounds
        segments = ranking[rank].take(order)
        if first_segments[-1] > cluster_count:
            segments = first_segments[segments] + order % np.append(segment_counts, 1)[segments]
        rows, row_bounds = group_by_label(segments, int(first_segments[-1]) + 1)
        return rows, row_bounds[:-1]  # The last group holds the points without a probe of this rank.

    def scan_task(rank: int, rows: IntArray, row_bounds: IntArray, segments: slice) -> None:
        arguments = *points, rows, row_bounds[segments], *points, segment_bounds[segments], k, rank == 0
        scan_segments(*arguments, query_keys, target_keys if rank else NO_KEYS)

    def merge_block(block: slice) -> None:
        merge_keys(query_keys[block], target_keys[block], k)

    for start in range(0, len(ranking), PROBES_PER_MERGE):
        ranks = range(start, min(start + PROBES_PER_MERGE, len(ranking)))
        for rank, (rows, row_bounds) in zip(ranks, thread_map(group_queries, ranks), strict=True):
            tasks = _split_by_cost(np.diff(row_bounds) * np.diff(segment_bounds))
            thread_map(partial(scan_task, rank, rows, row_bounds), tasks)
            if rank in (0, 1, 3, ranks[-1]):
                thread_map(merge_block, split_into_tasks(point_count, 16384))
    return query_keys


def _split_by_cost(costs: IntArray) -> list[slice]:
    """Return ranges of segments with about equal cost, most costly first, as slices of their bounds."""
    totals = np.append(0, np.cumsum(costs))
    cuts = np.unique(
        np.searchsorted(totals, np.linspace(0, totals[-1], TASKS_PER_THREAD * get_threads() + 1))
    )
    tasks = [slice(start, stop + 1) for start, stop in pairwise(cuts.tolist())]
    return [tasks[index] for index in np.argsort(-np.diff(totals[cuts]))]
