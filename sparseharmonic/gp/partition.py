"""A partition of the pool into clusters, and the coarse graph between them.

Functions that are constant on each cluster have a Galerkin Laplacian, which is small enough to store densely.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.linalg import normalize_degrees

# The largest components without a seed get a cluster each, up to this number. The others share one cluster.
MAX_EXTRA_CLUSTERS = 512
# The rows of that shared cluster are independent, with about the biharmonic variance of a tiny component.
UNASSIGNED_VARIANCE = 1e4
SWEEP_COUNT = 3
# If the median cluster is wider than MAX_LOCAL_WIDTH edges, centrality comes from a walk of WALK_LENGTH steps.
MAX_LOCAL_WIDTH, WALK_LENGTH = 6, 4


@dataclass(frozen=True, eq=False)
class Partition:
    """Weights and degrees are in units of the mean weight, so they are invariant to the scale of W."""

    cluster_index: IntArray  # (n,)
    members: IntArray  # (n,) rows sorted by cluster, and within a cluster by decreasing centrality
    degrees: FloatArray  # (n,)
    #: (n,) the inverse degree, times the fraction of a row's variance that lies within its cluster.
    within_variance: FloatArray
    components: IntArray  # (clusters,)
    edges: IntArray  # (2, edges) between clusters
    weights: FloatArray  # (edges,)

    @cached_property
    def sizes(self) -> IntArray:
        return np.bincount(self.cluster_index)

    @cached_property
    def volumes(self) -> FloatArray:
        """The sum of the degrees in each cluster."""
        return np.bincount(self.cluster_index, self.degrees).astype(float)

    @cached_property
    def typical_eigenvalue(self) -> float:
        """The median of the Laplacian's diagonal, over the clusters that have edges."""
        diagonal = np.bincount(self.edges[0], self.weights, len(self.volumes)) / self.volumes
        return float(np.median(diagonal[diagonal > 0])) if diagonal.any() else 1.0

    @cached_property
    def representatives(self) -> IntArray:
        """The most central row of each cluster."""
        return self.members[np.cumsum(self.sizes) - self.sizes]

    def build_laplacian(self) -> FloatArray:
        """Return the dense V^−½ Δ V^−½, with V the volumes. Its eigenvalues lie between 0 and 2."""
        (first, second), root = self.edges, np.sqrt(self.volumes)
        matrix = np.diag(np.bincount(first, self.weights, len(root)) / self.volumes)
        matrix[first, second] = -self.weights / root[first] / root[second]
        return matrix

    def average_clusters(self, values: FloatArray) -> FloatArray:
        """Return the mean of (n, c) `values` over each cluster."""
        fractions = (1 / self.sizes).astype(values.dtype)[self.cluster_index]
        return sparse.csc_array((fractions, self.cluster_index, np.arange(len(fractions) + 1))) @ values

    def interpolate(self, weights: sparse.csr_array, rows: IntArray, values: FloatArray) -> FloatArray:
        """Return for each of `rows` the weighted mean of the `values` of its neighbours' clusters.

        An isolated row gets the value of its own cluster.
        """
        csr, values = (weights.indptr, weights.indices, weights.data), np.ascontiguousarray(values)
        out = np.zeros((len(rows), values.shape[1]), values.dtype)
        thread_map(
            lambda span: _average_neighbors(*csr, self.cluster_index, rows[span], values, out[span]),
            split_range(len(rows), 1 << 16),
        )
        return out

    def select_central_rows(self, available: BoolArray, count: int) -> IntArray:
        """Return the `count` most central `available` rows of each cluster."""
        return _select_central_rows(self.members, np.cumsum(self.sizes), available, count)


def create_singleton_partition(weights: sparse.csr_array, components: IntArray) -> Partition:
    """Return the partition with one row in each cluster."""
    (degrees, unit), edges, rows = _compute_degrees(weights), weights.tocoo(), np.arange(len(components))
    return Partition(rows, rows, degrees, 0 * degrees, components, np.array(edges.coords), edges.data / unit)


def partition_graph(weights: sparse.csr_array, components: IntArray, seed: int, count: int) -> Partition:
    """Return about `count` clusters, grown from random rows and refined by label propagation."""
    size = len(components)
    if size <= count:
        return create_singleton_partition(weights, components)
    degrees, unit = _compute_degrees(weights)
    seeds = np.random.default_rng([seed, 4]).choice(size, count, replace=False)
    unseeded_sizes = np.bincount(components)
    unseeded_sizes[components[seeds]] = 0
    extra_count = min(MAX_EXTRA_CLUSTERS, np.count_nonzero(unseeded_sizes))
    component_rows = np.zeros(len(unseeded_sizes), np.intp)
    component_rows[components] = np.arange(size)
    seeds = np.concatenate([seeds, component_rows[np.argsort(-unseeded_sizes, kind="stable")[:extra_count]]])

    csr = weights.indptr, weights.indices, weights.data, 1 / unit
    cluster_index = _grow_clusters(*csr, seeds, SWEEP_COUNT)
    unassigned = cluster_index < 0
    cluster_index[unassigned] = len(seeds)
    coarse_weights, internal_degrees = _contract_clusters(*csr, cluster_index, cluster_index.max() + 1)

    # A jump between clusters overstates the energy of the gradient that it represents, by the width of a cluster
    # in edges. That width is estimated as the inverse of the median conductance.
    volumes = np.bincount(cluster_index, degrees)
    np.fill_diagonal(coarse_weights, 0)
    conductance = coarse_weights.sum(axis=1) / volumes
    width = 1 / np.median(conductance[conductance > 0]) if conductance.any() else 1
    coarse_weights /= width
    edges = np.array(np.nonzero(coarse_weights), np.int32)

    within_variance = np.maximum(1 - degrees / volumes[cluster_index], 1e-3) / degrees
    within_variance[unassigned] = UNASSIGNED_VARIANCE / degrees[unassigned]
    centrality = (
        compute_centrality(weights, cluster_index, degrees) if width > MAX_LOCAL_WIDTH else internal_degrees
    )
    order = np.argsort(-centrality, kind="stable")
    members = order[np.argsort(cluster_index[order].astype(np.int16), kind="stable")]  # a radix sort
    return Partition(
        cluster_index,
        members.astype(cluster_index.dtype),
        degrees,
        within_variance,
        np.unique(np.append(components[seeds], -1)[: len(volumes)], return_inverse=True)[1],
        edges,
        coarse_weights[edges[0], edges[1]],
    )


def compute_centrality(weights: sparse.csr_array, cluster_index: IntArray, degrees: FloatArray) -> FloatArray:
    """Return each row's degree times the probability that a walk of WALK_LENGTH steps stays in its cluster.

    The degree is capped at the cluster's mean degree, so that outliers rank last and hubs gain nothing.
    """
    probability = np.ones(len(cluster_index))
    for _ in range(WALK_LENGTH):
        probability = _step_within_clusters(
            weights.indptr, weights.indices, weights.data, cluster_index, probability
        )
    mean_degrees = np.bincount(cluster_index, degrees) / np.bincount(cluster_index)
    return probability * np.minimum(degrees, mean_degrees[cluster_index])


def _compute_degrees(weights: sparse.csr_array) -> tuple[FloatArray, float]:
    """Return the degrees in units of the mean weight, and that unit."""
    degrees, unit = normalize_degrees(weights)
    mean_weight = float(np.mean(weights.data / unit)) if weights.nnz else 1.0
    return degrees / mean_weight, unit * mean_weight


@jit_kernel
def _grow_clusters(
    indptr: IntArray, indices: IntArray, data: FloatArray, scale: float, seeds: IntArray, sweep_count: int
) -> IntArray:
    """Assign rows breadth first from the seeds, then reassign them in sweeps. Rows without a path to a seed get −1.

    A row joins the cluster that maximises its weight to the cluster / √(cluster size), which balances the sizes.
    """
    size = len(indptr) - 1
    cluster_index, queue = np.full(size, -1, np.int32), np.empty(size, np.int32)
    sizes, affinity, adjacent = np.ones(len(seeds)), np.zeros(len(seeds)), np.empty(len(seeds), np.int32)
    is_queued, queue_length = np.zeros(size, np.bool_), len(seeds)
    for index, row in enumerate(seeds):
        cluster_index[row], queue[index], is_queued[row] = index, row, True
    for sweep in range(sweep_count + 1):
        for position in range(size):
            if sweep == 0 and position == queue_length:
                break
            row = queue[position] if sweep == 0 else position
            current, adjacent_count = cluster_index[row], 0
            for edge in range(indptr[row], indptr[row + 1]):
                neighbor = indices[edge]
                cluster = cluster_index[neighbor]
                if cluster >= 0:
                    if affinity[cluster] == 0:
                        adjacent[adjacent_count] = cluster
                        adjacent_count += 1
                    affinity[cluster] += data[edge] * scale + 1e-300
                elif sweep == 0 and not is_queued[neighbor]:
                    queue[queue_length], is_queued[neighbor] = neighbor, True
                    queue_length += 1
            best, best_score = current, 0.0
            for cluster in adjacent[:adjacent_count]:
                score = affinity[cluster] / np.sqrt(sizes[cluster] + (cluster != current))
                affinity[cluster] = 0
                if score > best_score:
                    best, best_score = cluster, score
            if best != current and (current < 0 or sizes[current] > 1):
                cluster_index[row] = best
                sizes[best] += 1
                if current >= 0:
                    sizes[current] -= 1
    return cluster_index


@jit_kernel
def _contract_clusters(
    indptr: IntArray, indices: IntArray, data: FloatArray, scale: float, cluster_index: IntArray, count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the total weight between each pair of clusters, and each row's weight to its own cluster."""
    coarse_weights, internal_degrees = np.zeros((count, count)), np.zeros(len(cluster_index), np.float32)
    for row in range(len(cluster_index)):
        internal_degree = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            cluster = cluster_index[indices[edge]]
            coarse_weights[cluster_index[row], cluster] += data[edge] * scale
            internal_degree += data[edge] * scale * (cluster == cluster_index[row])
        internal_degrees[row] = internal_degree
    return coarse_weights, internal_degrees


@jit_kernel
def _step_within_clusters(
    indptr: IntArray, indices: IntArray, data: FloatArray, cluster_index: IntArray, values: FloatArray
) -> FloatArray:
    """Return D⁻¹W @ `values`, with the edges between clusters set to zero."""
    out = np.zeros(len(cluster_index))
    for row in range(len(cluster_index)):
        degree = data[indptr[row] : indptr[row + 1]].sum()
        for edge in range(indptr[row], indptr[row + 1] if degree else 0):
            if cluster_index[indices[edge]] == cluster_index[row]:
                out[row] += data[edge] / degree * values[indices[edge]]
    return out


@jit_kernel
def _average_neighbors(
    indptr: IntArray,
    indices: IntArray,
    data: FloatArray,
    cluster_index: IntArray,
    rows: IntArray,
    values: FloatArray,
    out: FloatArray,
) -> None:
    for index, row in enumerate(rows):
        degree = data[indptr[row] : indptr[row + 1]].sum()
        if degree == 0:
            for column in range(values.shape[1]):  # A slice assignment would take seconds to compile.
                out[index, column] = values[cluster_index[row], column]
        for edge in range(indptr[row], indptr[row + 1] if degree else 0):
            weight, cluster = data[edge] / degree, cluster_index[indices[edge]]
            for column in range(values.shape[1]):
                out[index, column] += weight * values[cluster, column]


@jit_kernel
def _select_central_rows(
    members: IntArray, ends: IntArray, available: BoolArray, per_cluster: int
) -> IntArray:
    rows, count, start = np.empty(min(len(ends) * per_cluster, len(members)), np.intp), 0, 0
    for end in ends:
        limit = count + per_cluster
        for row in members[start:end]:
            if available[row]:
                rows[count] = row
                count += 1
                if count == limit:
                    break
        start = end
    return rows[:count]
