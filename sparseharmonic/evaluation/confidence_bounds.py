"""Exact confidence bounds on the number of positives in a population, from a sample without replacement."""

from typing import Any

import numpy as np
from scipy.special import betainccinv, gammaln, xlog1py, xlogy

from sparseharmonic._utils.typing import FloatArray, IntArray


def compute_hypergeometric_cdf(
    observed: Any, positives: Any, sample_size: Any, population: Any
) -> FloatArray:
    """Return the probability that the sample holds at most ``observed`` of the positives. The arguments broadcast."""
    arrays = np.broadcast_arrays(observed, positives, sample_size, population)
    observed, positives, sample_size, population = (array.ravel().astype(np.int64) for array in arrays)
    minimum, maximum = (
        np.maximum(sample_size - (population - positives), 0),
        np.minimum(positives, sample_size),
    )
    rate = positives / np.maximum(population, 1)
    mean = sample_size * rate
    # By Bernstein's inequality, the counts outside this radius have a total probability below 1e-12.
    radius = 10 * np.sqrt(mean * (1 - rate)) + 20
    first = np.maximum(minimum, mean - radius).astype(np.int64)
    is_certain = observed >= np.minimum(maximum, mean + radius)
    term_counts = np.where(is_certain, 0, np.maximum(observed - first + 1, 0))
    case = np.repeat(np.arange(len(term_counts)), term_counts)
    count = np.arange(len(case)) - (np.cumsum(term_counts) - term_counts - first)[case]
    log_terms = (
        _compute_log_choose(positives[case], count)
        + _compute_log_choose((population - positives)[case], sample_size[case] - count)
        - _compute_log_choose(population, sample_size)[case]
    )
    sums = np.bincount(case, np.exp(log_terms), len(term_counts))
    return np.where(is_certain, 1.0, np.minimum(sums, 1.0)).reshape(arrays[0].shape)


def compute_upper_bound(observed: Any, sample_size: Any, population: Any, alpha: Any) -> IntArray:
    """Return the largest number of positives for which P(at most ``observed``) exceeds ``alpha``."""
    low, high, _ = np.broadcast_arrays(observed, np.asarray(population) - sample_size + observed, alpha)
    while (low < high).any():
        middle = (low + high + 1) // 2
        accepted = (low == high) | (
            compute_hypergeometric_cdf(observed, middle, sample_size, population) > alpha
        )
        low, high = np.where(accepted, middle, low), np.where(accepted, high, middle - 1)
    return low


def compute_lower_bound(observed: Any, sample_size: Any, population: Any, alpha: Any) -> IntArray:
    """Return the smallest number of positives for which P(at least ``observed``) exceeds ``alpha``."""
    return population - compute_upper_bound(
        np.subtract(sample_size, observed), sample_size, population, alpha
    )


def approximate_upper_bound(observed: Any, sample_size: Any, population: int, alpha: Any) -> FloatArray:
    """Approximate ``compute_upper_bound`` by a beta quantile. ``observed`` may be fractional. Not valid for claims."""
    mean = (observed + 1) / (sample_size + 1)
    quantile = betainccinv(observed + 1, np.maximum(sample_size - observed, 1e-9), alpha)
    bound = population * (mean + np.sqrt(1 - sample_size / population) * (quantile - mean))
    return np.clip(bound, observed, population - sample_size + observed)


def compute_binomial_log_pmf(count: Any, trials: Any, probability: float) -> FloatArray:
    """Return the log of the binomial probability, which is −∞ where ``count`` exceeds ``trials``."""
    clipped = np.minimum(count, trials)
    log_pmf = (
        _compute_log_choose(trials, clipped)
        + xlogy(clipped, probability)
        + xlog1py(trials - clipped, -probability)
    )
    return np.where(count <= trials, log_pmf, -np.inf)


def _compute_log_choose(n: IntArray, k: IntArray) -> FloatArray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
