"""The graph priors on the coarse graph, where K is small enough to store densely.

The biharmonic K is A⁻¹DA⁻¹ with A = Δ + τD, and the harmonic K is a generalised inverse of Δ.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.gp.covariance import DenseCovariance
from sparseharmonic.gp.partition import Partition

MAX_DOUBLINGS, MAX_HALVINGS = 3, 9


class Spectrum(NamedTuple):
    """The eigenpairs of the coarse graph's normalised Laplacian, in single precision."""

    values: FloatArray
    vectors: FloatArray  # (clusters, modes)

    @classmethod
    def compute(cls, partition: Partition) -> "Spectrum":
        matrix = partition.build_laplacian().astype(np.float32)
        matrix[np.abs(matrix) < 1e-12] = 0  # Their products would be subnormal numbers, which are slow.
        values, vectors = linalg.eigh(matrix, driver="evd", overwrite_a=True, check_finite=False)
        return cls(np.maximum(values, 0), np.ascontiguousarray(vectors))

    def compute_covariance(self, partition: Partition, tau: float) -> FloatArray:
        """Return the biharmonic K between the clusters."""
        root = self.vectors / (self.values + np.float64(tau)) / np.sqrt(partition.volumes)[:, None]
        return root @ root.T

    def count_modes(self, partition: Partition, tau: float, config: ModelConfig) -> float:
        """Return Σ τ²/(λ + τ)², which is about the number of labels that cover the pool.

        The null space is excluded. The nugget represents the modes within clusters.
        """
        values = self.values[partition.components.max() + 1 :]
        within = estimate_nugget(partition, tau, config) * (len(partition.cluster_index) - len(self.values))
        return float(tau**2 * (np.sum((values + np.float64(tau)) ** -2) + within))

    def select_taus(self, partition: Partition, config: ModelConfig) -> FloatArray:
        """Return the long-range and the short-range τ. Each is `max_tau`, halved until there are at most `max_modes`.

        With fewer than `min_modes`, as on an expander, the covariance would be nearly constant, and τ is doubled instead.
        """

        def select_tau(max_tau: float, max_modes: float) -> float:
            for tau in max_tau * 2.0 ** np.arange(MAX_DOUBLINGS, -MAX_HALVINGS - 1, -1):
                if self.count_modes(partition, tau, config) <= (
                    config.min_modes if tau > max_tau else max_modes
                ):
                    break
            return tau

        return np.array(list(map(select_tau, config.max_tau, config.max_modes)))


def estimate_nugget(partition: Partition, tau: float, config: ModelConfig) -> float:
    """Return the biharmonic variance of a row about its cluster's mean, times its degree.

    This is an upper estimate of the mean of 1/(λ + τ)² over the modes within clusters. By Weyl's law, their
    eigenvalues grow as a power of their index, from `typical_eigenvalue` to about 1.
    """
    steps, cluster_size = np.linspace(0, 1, 65), len(partition.cluster_index) / len(partition.volumes)
    variances = (partition.typical_eigenvalue ** (1 - steps) + tau) ** -2
    return max(float(np.average(variances, weights=cluster_size**steps)), config.min_nugget)


def compute_biharmonic_covariance(partition: Partition, tau: float) -> FloatArray:
    """Return K in double precision."""
    root = _invert_shifted_laplacian(partition, tau) / np.sqrt(partition.volumes)
    return root.T @ root


def compute_harmonic_covariance(partition: Partition) -> DenseCovariance:
    """Return K, with a flat prior on each component's mean. Any generalised inverse gives the same posterior."""
    root = np.sqrt(partition.volumes)
    inverse = _invert_shifted_laplacian(
        partition, get_grounding_vector(partition.volumes, partition.components)
    )
    return DenseCovariance(inverse / root / root[:, None], partition.components)


def get_grounding_vector(degrees: FloatArray, components: IntArray) -> FloatArray:
    """Return 1 at the point of largest degree in each component, and 0 elsewhere."""
    ground, order = np.zeros(len(degrees)), np.lexsort((-degrees, components))
    ground[order[np.unique(components[order], return_index=True)[1]]] = 1
    return ground


def _invert_shifted_laplacian(partition: Partition, shift: float | FloatArray) -> FloatArray:
    matrix = partition.build_laplacian()
    for ridge in (1e-15, 1e-12):  # Rounding can disconnect a weakly connected graph.
        matrix[np.diag_indices_from(matrix)] += shift + ridge
        factor, info = linalg.lapack.dpotrf(matrix.T)
        if not info:
            upper = linalg.lapack.dpotri(factor, overwrite_c=True)[0]
            return upper.T + np.triu(upper, 1)
        shift = 0
    raise FloatingPointError("the graph's Laplacian is singular: the weights span too wide a range")
