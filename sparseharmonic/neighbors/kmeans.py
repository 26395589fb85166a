"""k-means clustering of quantized points."""

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.code_scan import scan_range
from sparseharmonic.neighbors.intrinsics import NORM, SCALE
from sparseharmonic.neighbors.quantization import QuantizedPoints, encode_rows, split_into_tasks

# n points form this many times √n clusters, which balances the cost of assignment with that of the scan.
CLUSTERS_PER_ROOT = 2.0
TRAINING_POINTS_PER_CLUSTER = 32
ITERATION_COUNT = 2
MAX_BLOCK_ROWS = 2048


def train_centroids(points: QuantizedPoints, rng: np.random.Generator) -> QuantizedPoints:
    """Run Lloyd's algorithm on a sample. The centroid of an empty cluster is left unchanged."""
    cluster_count = min(int(CLUSTERS_PER_ROOT * points.point_count**0.5), points.point_count, 2**16 - 1)
    sample_size = min(points.point_count, TRAINING_POINTS_PER_CLUSTER * cluster_count)
    sample = points.take_rows(rng.choice(points.point_count, sample_size, replace=False))
    centroids = sample.take_rows(np.arange(cluster_count))
    for _ in range(ITERATION_COUNT):
        _update_centroids(sample, centroids)
    return centroids


def drop_unresolved_centroids(centroids: QuantizedPoints) -> QuantizedPoints:
    """Return a subset of ``centroids`` in which the codes resolve the distance of every pair."""
    codes, resolution = centroids.codes.view(np.int16).astype(np.float64), centroids.get_resolution()
    scales, norms = centroids.terms[:, SCALE], centroids.terms[:, NORM]
    squared_distances = norms[:, None] + norms - 2 * np.outer(scales, scales) * (codes @ codes.T)
    is_resolved = squared_distances >= np.minimum.outer(resolution, resolution)
    is_kept = np.ones(centroids.point_count, dtype=bool)
    for index in range(centroids.point_count):
        is_kept[index] = is_resolved[index, :index][is_kept[:index]].all()
    return centroids.take_rows(np.flatnonzero(is_kept))


def rank_centroids(
    points: QuantizedPoints, centroids: QuantizedPoints, count: int, max_cost: float = np.inf
) -> IntArray:
    """Return a (count, n) uint16 array whose row r holds each point's r-th nearest centroid.

    Where the probe cost exceeds ``max_cost``, the entry is the number of centroids instead.
    """
    ranking = np.empty((count, points.point_count), dtype=np.uint16)

    def rank_block(block: slice) -> None:
        queries = QuantizedPoints(points.codes[block], points.terms[block])
        keys = scan_range(queries, centroids, slice(0, centroids.point_count), count)
        ranking[:, block] = np.where(
            compute_probe_costs(keys) > max_cost, centroids.point_count, keys.view(np.int64)
        ).T

    block_size = min(split_into_tasks(points.point_count, 128)[0].stop, MAX_BLOCK_ROWS)
    thread_map(rank_block, split_range(points.point_count, block_size))
    return ranking


def compute_probe_costs(squared_distances: FloatArray) -> FloatArray:
    """Return rank × (1 − d₁²/d²) for each row of sorted squared distances to centroids.

    A threshold on this cost gives more probes to a point between clusters than to one near a centroid. At equal
    recall, that compares 15–40% fewer pairs than a fixed number of probes.
    """
    return np.arange(1, squared_distances.shape[1] + 1) * (1 - squared_distances[:, :1] / squared_distances)


@jit_kernel
def group_by_label(labels: IntArray, label_count: int) -> tuple[IntArray, IntArray]:
    """Return the stable argsort of ``labels``, and the bounds of each label's range in it."""
    bounds, order = np.zeros(label_count + 1, dtype=np.int64), np.empty(len(labels), dtype=np.int32)
    for label in labels:
        bounds[label + 1] += 1
    for label in range(label_count):
        bounds[label + 1] += bounds[label]
    cursors = bounds.copy()
    for index in range(len(labels)):
        order[cursors[labels[index]]] = index
        cursors[labels[index]] += 1
    return order, bounds


def _update_centroids(sample: QuantizedPoints, centroids: QuantizedPoints) -> None:
    members, bounds = group_by_label(rank_centroids(sample, centroids, 1)[0], centroids.point_count)

    def update_block(block: slice) -> None:
        output = centroids.codes[block].view(np.int16), centroids.terms[block]
        _average_members(sample.codes.view(np.int16), sample.terms, members, bounds[block.start :], *output)

    thread_map(update_block, split_into_tasks(centroids.point_count, 64))


@jit_kernel
def _average_members(
    codes: IntArray,
    terms: FloatArray,
    members: IntArray,
    bounds: IntArray,
    centroid_codes: IntArray,
    centroid_terms: FloatArray,
) -> None:
    dimension = codes.shape[1]
    origin = np.zeros(dimension)
    for cluster in range(len(centroid_codes)):
        total = np.zeros((1, dimension))
        for member in members[bounds[cluster] : bounds[cluster + 1]]:
            scale = terms[member, SCALE]
            for column in range(dimension):
                total[0, column] += scale * codes[member, column]
        size, output = bounds[cluster + 1] - bounds[cluster], slice(cluster, cluster + 1)
        if size:
            encode_rows(total, origin, 1 / size, centroid_codes[output], centroid_terms[output])
