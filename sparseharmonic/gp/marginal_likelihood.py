"""The maximum a posteriori fit of the covariance's hyperparameters."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparseharmonic._utils.jit import jit_reduction_kernel
from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.gp.config import LogNormal
from sparseharmonic.gp.coordinates import CoordinateMap, Coordinates
from sparseharmonic.gp.kernels import KernelParameters, evaluate_gaussian, evaluate_laplacian

MAX_ITERATIONS = 20
MAX_Z_SCORE = 5
# This fraction of the total variance is added to the noise. It outweighs the rounding of float32 kernels.
JITTER = 1e-4


class Hyperprior(NamedTuple):
    graph: LogNormal  # the variance of the graph term
    noise: LogNormal  # that of the noise, and of the constant
    nonlinear: LogNormal  # that of the Laplacian and of the Gaussian kernel
    linear: LogNormal  # that of each linear kernel
    scale: LogNormal  # the scale of all ranks, of all values, and of each column group


class Hyperparameters(NamedTuple):
    graph_variance: float
    noise_variance: float
    kernel: KernelParameters


class MarginalLikelihood:
    """The negative log posterior density of the hyperparameters, as a function of their z-scores under the hyperprior.

    Parameters
    ----------
    graph_gram : ndarray of shape (l, l)
        The graph term between the labelled rows, with a variance of about 1.
    coordinates : Coordinates
        The unscaled coordinates of the labelled rows.
    targets : ndarray of shape (l, outputs)
        The centred targets.
    """

    def __init__(
        self,
        graph_gram: FloatArray,
        coordinates: Coordinates,
        coordinate_map: CoordinateMap,
        targets: FloatArray,
        hyperprior: Hyperprior,
    ) -> None:
        self._coordinates, self._map, self._targets = coordinates, coordinate_map, targets
        self._graph_gram = graph_gram
        self._sparse_grams = [(source @ source.T).toarray() for source in coordinates.sparse]
        self._group_count = len(coordinate_map.embedding_norms)
        graph, noise, nonlinear, linear, scale = hyperprior
        priors = [
            graph,
            noise,
            noise,
            nonlinear,
            nonlinear,
            *[linear] * (1 + len(self._sparse_grams)),
            *[scale] * (2 + self._group_count),
        ]
        self._medians, self._log_stds = np.array(priors).T
        self._medians[3] *= coordinates.ranks.shape[1] > 0
        self._medians[4:6] *= coordinates.values.shape[1] > 0
        self.parameter_count = len(priors)

    def maximize(self) -> Hyperparameters:
        """Return the hyperparameters at the posterior mode."""
        from scipy.optimize import minimize

        z_scores = np.zeros(self.parameter_count)
        if self._targets.any():
            z_scores = minimize(
                self.evaluate,
                z_scores,
                jac=True,
                method="L-BFGS-B",
                bounds=[(-MAX_Z_SCORE, MAX_Z_SCORE)] * len(z_scores),
                options={"maxiter": MAX_ITERATIONS, "ftol": 1e-5},
            ).x
        graph, noise, kernel = self.unpack(z_scores)
        return Hyperparameters(graph, noise + JITTER * (graph + sum(kernel[:4])), kernel)

    def unpack(self, z_scores: FloatArray) -> Hyperparameters:
        """Return the hyperparameters. A group's scale multiplies its squared Euclidean and its L1 distances alike."""
        values = self._medians * np.exp(self._log_stds * z_scores)
        variances, sparse, (rank_scale, value_scale), group_scales = np.split(
            values, np.cumsum([6, len(self._sparse_grams), 2])
        )
        graph, noise, constant, laplacian, gaussian, linear = variances.tolist()
        rank_scales = (rank_scale * group_scales[self._map.rank_groups] ** 2).astype(np.float32)
        value_scales = value_scale * group_scales[self._map.value_groups]
        return Hyperparameters(
            graph,
            noise,
            KernelParameters(constant, laplacian, gaussian, linear, sparse, rank_scales, value_scales),
        )

    def evaluate(self, z_scores: FloatArray) -> tuple[float, FloatArray]:
        """Return the objective and its gradient."""
        graph, noise, kernel = self.unpack(z_scores)
        ranks, values = (
            self._coordinates.ranks * kernel.rank_scales,
            self._coordinates.values * kernel.value_scales,
        )
        products = values @ values.T
        laplacian = kernel.laplacian * evaluate_laplacian(ranks, ranks).astype(np.float64)
        gaussian = kernel.gaussian * evaluate_gaussian(products, values, values)
        terms = [
            graph * self._graph_gram,
            noise * np.eye(len(values)),
            np.full(products.shape, kernel.constant),
            laplacian,
            gaussian,
            kernel.linear * products,
            *(variance * gram for variance, gram in zip(kernel.sparse, self._sparse_grams, strict=True)),
        ]
        objective, by_entry = _evaluate_likelihood(sum(terms[1:], terms[0]), self._targets)

        by_distance = by_entry * gaussian
        by_product = kernel.linear * by_entry + by_distance - np.diag(by_distance.sum(axis=1))
        by_value = 2 * np.einsum("ij,ij->j", by_product @ values, values)
        by_rank = -_sum_weighted_distances(
            np.ascontiguousarray(ranks.T), (by_entry * laplacian).astype(np.float32)
        )
        by_group = np.bincount(self._map.value_groups, by_value, self._group_count) + 2 * np.bincount(
            self._map.rank_groups, by_rank, self._group_count
        )
        gradient = np.concatenate(
            [[np.vdot(by_entry, term) for term in terms], [by_rank.sum(), by_value.sum()], by_group]
        )
        return objective + float(z_scores @ z_scores) / 2, self._log_stds * gradient + z_scores


def _evaluate_likelihood(covariance: FloatArray, targets: FloatArray) -> tuple[float, FloatArray]:
    """Return the negative log likelihood per column of `targets`, and its derivative by each entry of `covariance`.

    The overall scale of the covariance is profiled out.
    """
    covariance[np.diag_indices_from(covariance)] *= 1 + 1e-5
    lower = np.linalg.cholesky(covariance)
    weights = linalg.cho_solve((lower, True), targets, check_finite=False)
    energy = np.vdot(weights, targets)
    inverse = linalg.lapack.dpotri(lower, lower=True)[0]
    return (
        float(len(targets) / 2 * np.log(energy) + np.log(lower.diagonal()).sum()),
        (inverse + np.tril(inverse, -1).T - len(targets) / energy * weights @ weights.T) / 2,
    )


@jit_reduction_kernel
def _sum_weighted_distances(columns: FloatArray, weights: FloatArray) -> FloatArray:
    """Return Σ_ik weights_ik |x_i − x_k| for each row x of `columns`. The weights are symmetric."""
    sums = np.zeros(len(columns))
    for first in range(len(weights)):
        for dimension in range(len(columns)):
            value, total = columns[dimension, first], np.float32(0)
            for second in range(first):
                total += abs(value - columns[dimension, second]) * weights[first, second]
            sums[dimension] += 2 * total
    return sums
