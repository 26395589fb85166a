"""The covariance for active search. Its entries need neither a linear solve nor a likelihood fit.

For standardized features x, each centered sparse source s, and each row's unit vector e over itself and its neighbors,

    k = 0.75 exp(−‖x − x′‖) + w x·x′ + Σ w_s s·s′ + 0.15 e·e′.

A graph that was not built from the features adds the biharmonic correlation between clusters.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.covariance import Covariance
from sparseharmonic.neighbors.space import Points, compute_low_median, sample_evenly

SAMPLE_SIZE = 2048
# The effective dimension of a source is estimated from all pairs of this many rows.
PAIR_SAMPLE_SIZE = 1024
# Rows are clipped to this norm, in units of the pool's total standard deviation.
MAX_NORM = 100.0


@dataclass(frozen=True)
class SearchConfig:
    """The statistical constants of active search."""

    # Variances of the kernel's terms, for a graph that was built from the features.
    laplacian_variance: float = 0.75
    edge_variance: float = 0.15
    # A linear term's variance is proportional to its source's effective dimension, within these limits.
    linear_variance_per_dimension: float = 0.0015
    linear_variance_limits: tuple[float, float] = 0.3, 15.0
    # Variances of the graph's terms, and τ of the cluster term, for a graph that was given.
    given_edge_variance: float = 0.6
    cluster_variance: float = 0.4
    cluster_tau: float = 0.02
    # A column's variance among the positives is shrunk toward the pool's with this pseudo-count.
    relevance_pseudo_count: float = 5.0
    # Negatives are noisier than positives: they lie among the positives, and must not mask those beyond them.
    positive_noise: float = 0.03
    negative_noise: float = 1.5
    # The class is rare, so the features of this many random rows are observed as noisy negatives.
    background_count: int = 256
    background_noise: float = 4.0
    # Rows are ranked by the probability that the latent value exceeds this threshold.
    threshold: float = 0.25
    # The weight of hints in the prior mean before any label, which is also its upper limit.
    hint_weight: float = 0.5


@dataclass(frozen=True, eq=False)
class SearchFeatures:
    """Maps the rows of ``points`` to coordinates with a total variance of 1. Sparse features are not centered."""

    points: Points
    center: FloatArray | float
    scales: FloatArray | float

    @classmethod
    def fit(cls, points: Points) -> "SearchFeatures":
        rows = sample_evenly(len(points), SAMPLE_SIZE)
        if points.is_sparse:
            sample = points.get_sparse(rows)
            variance = (sample * sample).sum() / len(rows) - (sample.mean(axis=0) ** 2).sum()
            return cls(points, 0.0, float(variance) ** -0.5 if variance > 1e-12 else 1.0)
        sample = points.get_dense(rows)
        median = compute_low_median(sample)
        norms = np.linalg.norm(sample - median, axis=1)
        inliers = (sample - median)[norms <= (MAX_NORM * np.quantile(norms, 0.9, method="lower") or np.inf)]
        return cls(points, median + inliers.mean(axis=0), 1 / (np.sqrt(inliers.var(axis=0).sum()) or 1.0))

    def weight_columns(self, positive_rows: IntArray, pseudo_count: float) -> "SearchFeatures":
        """Return the map with larger scales for the dense columns that distinguish ``positive_rows``.

        A column's squared scale is multiplied by E(positive − random row)² / E(positive − positive)².
        """
        count = len(positive_rows)
        positives = self.transform(positive_rows)
        pool = self.transform(np.union1d(sample_evenly(len(self.points), SAMPLE_SIZE), positive_rows))
        pool_variance = pool.var(axis=0) + 1e-12
        variance = (count * positives.var(axis=0) + pseudo_count * pool_variance) / (count - 1 + pseudo_count)
        squared_shift = positives.mean(axis=0) ** 2 * count / (count + pseudo_count)
        relevance = (variance + pool_variance + squared_shift) / (2 * variance)
        return replace(self, scales=self.scales * np.sqrt(relevance / (relevance @ pool_variance)))

    def transform(self, rows: IntArray | slice, dtype: Any = np.float64, points: Points | None = None) -> Any:
        """Return the coordinates of ``rows`` of the pool, or of other ``points`` in its space."""
        points = self.points if points is None else points
        if self.points.is_sparse:
            block = points.get_sparse(rows) * self.scales
            block.data.clip(-1e100, 1e100, out=block.data)
            norms = np.sqrt(_sum_squares(block))
            block.data *= np.repeat(MAX_NORM / np.maximum(norms, MAX_NORM), np.diff(block.indptr))
        else:
            block = points.get_dense(rows)
            block -= self.center
            block *= self.scales
            block.clip(-1e100, 1e100, out=block)
            block *= MAX_NORM / np.maximum(np.sqrt(_sum_squares(block)), MAX_NORM)[:, None]
        return block.astype(dtype, copy=False)

    def compute_similarity(self, vectors: Any) -> FloatArray:
        """Return exp(−distance) from each row of the pool to the nearest of ``vectors``."""
        others = self.transform(slice(None), np.float32, Points(vectors, self.points.space))
        blocks = (self.transform(span, np.float32) for span in self.points.split_blocks())
        return np.concatenate([_compute_feature_kernel(others, block, 1, 0).max(axis=0) for block in blocks])


def select_linear_variance(sample: Any, config: SearchConfig) -> float:
    """Return the variance of the linear term for the source that ``sample`` represents.

    The effective dimension is the reciprocal of the variance of x·x′ between distinct rows. It is in the thousands for
    the tf-idf of long texts, whose products are too small to matter without a large variance.
    """
    products = _compute_products(sample, sample)
    variance = products[~np.eye(len(products), dtype=bool)].var() if len(products) > 1 else 1.0
    return float(
        np.clip(config.linear_variance_per_dimension / max(variance, 1e-12), *config.linear_variance_limits)
    )


@dataclass(frozen=True, eq=False)
class SparseLinearTerm:
    """The term ``variance`` × (s − m)·(s′ − m) of a sparse source with mean row m."""

    matrix: sparse.csr_array
    variance: float
    offsets: FloatArray  # s·m − m·m / 2 for each row

    @classmethod
    def fit(cls, matrix: Any, config: SearchConfig) -> "SparseLinearTerm":
        # Most hashed columns are empty, and each product takes time proportional to the column count.
        is_used = np.bincount(matrix.indices, minlength=1) > 0
        indices = (np.cumsum(is_used) - 1).astype(matrix.indices.dtype)[matrix.indices]
        matrix = sparse.csr_array(
            (matrix.data, indices, matrix.indptr), (matrix.shape[0], max(is_used.sum(), 1))
        )
        mean = np.bincount(indices, matrix.data, matrix.shape[1]) / matrix.shape[0]
        variance = select_linear_variance(matrix[sample_evenly(matrix.shape[0], PAIR_SAMPLE_SIZE)], config)
        return cls(matrix, variance, matrix @ mean - mean @ mean / 2)

    def compute_block(self, left_rows: IntArray, right_rows: IntArray, dtype: Any) -> FloatArray:
        block = _compute_products(self.matrix[left_rows].astype(dtype), self.matrix[right_rows].astype(dtype))
        block -= self.offsets[left_rows, None]
        block -= self.offsets[right_rows]
        block *= self.variance
        return block

    def compute_diagonal(self, rows: IntArray) -> FloatArray:
        return self.variance * (_sum_squares(self.matrix[rows]) - 2 * self.offsets[rows])


def compute_cluster_correlation(eigenvalues: FloatArray, eigenvectors: FloatArray, tau: float) -> FloatArray:
    """Return the biharmonic covariance between clusters, scaled to a unit diagonal."""
    factor = eigenvectors / (eigenvalues + np.float32(tau))
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    return factor @ factor.T


@dataclass(frozen=True, eq=False)
class SearchKernel(Covariance):
    """The covariance of the pool's rows, followed by one background point for each of ``background_rows``.

    A background point has the features of its row and none of the other terms. Observing it as a negative therefore
    lowers the mean in a region, and hardly more at that row, which may be a positive.
    """

    explicit: ClassVar[bool] = True

    weights: sparse.csr_array
    config: SearchConfig
    features: SearchFeatures | None
    linear_variance: float
    sparse_terms: tuple[SparseLinearTerm, ...]
    clusters: tuple[IntArray, FloatArray] | None  # (cluster of each row, correlation), for a given graph
    background_rows: IntArray

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.weights.shape[0] + len(self.background_rows)

    def entries(self, columns: IntArray, rows: IntArray, tol: float, dtype: Any = np.float64) -> FloatArray:
        if self.features is None:
            block = np.zeros((len(columns), len(rows)), dtype)
        else:
            left, right = (
                self.features.transform(self._get_rows(points), dtype) for points in (columns, rows)
            )
            block = _compute_feature_kernel(left, right, self.config.laplacian_variance, self.linear_variance)
        left_indices, right_indices = (
            np.flatnonzero(points < self.weights.shape[0]) for points in (columns, rows)
        )
        columns, rows = columns[left_indices], rows[right_indices]
        shared = (self._compute_edge_vectors(columns) @ self._compute_edge_vectors(rows).T).tocoo()
        block[left_indices[shared.row], right_indices[shared.col]] += self._edge_variance * shared.data
        pool_pairs = np.ix_(left_indices, right_indices)
        for term in self.sparse_terms:
            block[pool_pairs] += term.compute_block(columns, rows, dtype)
        if self.clusters is not None:
            clusters, correlation = self.clusters
            block[pool_pairs] += self.config.cluster_variance * correlation[clusters[columns]].take(
                clusters[rows], 1
            )
        return block

    def compute_variance(self, points: IntArray) -> FloatArray:
        """Return the diagonal at ``points``."""
        rows = self._get_rows(points)
        variance = np.full(
            len(rows), self._edge_variance + self.config.cluster_variance * (self.clusters is not None)
        )
        for term in self.sparse_terms:
            variance += term.compute_diagonal(rows)
        variance[points >= self.weights.shape[0]] = 0
        if self.features is not None:
            variance += self.config.laplacian_variance + self.linear_variance * _sum_squares(
                self.features.transform(rows)
            )
        return variance

    @property
    def _edge_variance(self) -> float:
        return self.config.edge_variance if self.clusters is None else self.config.given_edge_variance

    def _get_rows(self, points: IntArray) -> IntArray:
        rows, row_count = points.copy(), self.weights.shape[0]
        rows[points >= row_count] = self.background_rows[points[points >= row_count] - row_count]
        return rows

    def _compute_edge_vectors(self, rows: IntArray) -> sparse.csr_array:
        """Return a unit vector for each row, with half of its squared norm on the row and half on its neighbors."""
        shape = len(rows), self.weights.shape[0]
        indicators = sparse.csr_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)), shape)
        return _normalize_rows(indicators + _normalize_rows(self.weights[rows]))


def _compute_feature_kernel(
    left: Any, right: Any, laplacian_variance: float, linear_variance: float
) -> FloatArray:
    products = _compute_products(left, right)
    block = -2 * products
    block += _sum_squares(left)[:, None]
    block += _sum_squares(right)
    np.sqrt(np.maximum(block, 0, out=block), out=block)
    with np.errstate(under="ignore"):
        np.exp(np.negative(block, out=block), out=block)
        block *= laplacian_variance
    products *= linear_variance
    block += products
    return block


def _compute_products(left: Any, right: Any) -> FloatArray:
    products = left @ right.T
    return products.toarray() if sparse.issparse(products) else products


def _sum_squares(block: Any) -> FloatArray:
    return (block * block).sum(axis=1) if sparse.issparse(block) else np.einsum("ij,ij->i", block, block)


def _normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    row_count = matrix.shape[0]
    rows = np.repeat(np.arange(row_count), np.diff(matrix.indptr))
    # Squaring the raw weights could overflow.
    data = matrix.data / np.bincount(rows, matrix.data, row_count)[rows]
    data /= np.sqrt(np.bincount(rows, data**2, row_count))[rows]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
