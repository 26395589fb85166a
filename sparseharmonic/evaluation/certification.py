"""A simultaneous confidence band on the number of errors among the k most confident rows, for all k.

Sort the misclassified rows by confidence. A uniform sample contains some of them, and a set of confident rows with
k sampled errors holds only errors that precede sampled error k + 1. An upper limit on the rank of each sampled error
therefore bounds every such set. The limits are pointwise bounds at one local level (Berk and Jones, 1979), which is
lowered until the exact crossing probability is at most alpha. One event then covers all values of ``max_error``.
"""

from functools import lru_cache

import numpy as np

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.evaluation.confidence_bounds import approximate_upper_bound, compute_binomial_log_pmf

# The approximate ratio of the band's level to the local level. Only forecasts use it.
LOCAL_LEVEL_RATIO = 12
# The truncation of the number of sampled errors between two limits, whose expectation is at most about 20.
_MAX_INCREMENT = 64


@lru_cache(maxsize=64)
def compute_band(sample_size: int, row_count: int, alpha: float) -> IntArray:
    """Return, for k from 0 to ``sample_size``, the upper bound on the errors in a set with k sampled errors.

    Sets with an error rate above one half get only the trivial bound, which tightens the others.
    """
    counts = np.arange(sample_size + 1)
    limits, bounded_counts = row_count - sample_size + counts, counts[: (sample_size + 1) // 2]
    low, high = alpha / 256, alpha
    for _ in range(6):
        local_level = float(np.sqrt(low * high))
        pointwise = approximate_upper_bound(bounded_counts, sample_size, row_count, local_level)
        candidate = np.maximum.accumulate(pointwise.astype(np.intp))
        if compute_crossing_probability(candidate, sample_size, row_count) <= alpha:
            limits[: len(candidate)], low = candidate, local_level
        else:
            high = local_level
    return limits


def compute_crossing_probability(limits: IntArray, sample_size: int, row_count: int) -> float:
    """Return the probability that, for some k, the sample holds at most k of the first ``limits[k]`` + 1 rows.

    Rows are sampled independently, and the result is conditioned on the sample size. Truncated probability mass
    counts as a crossing.
    """
    rate, max_width = sample_size / row_count, int(10 * np.sqrt(sample_size)) + _MAX_INCREMENT
    gaps = np.diff(limits + 1, prepend=0)[:, None]
    surplus = np.ones(1)  # After limit k, the probabilities of k + 1, k + 2, ... sampled rows.
    for increments in np.exp(compute_binomial_log_pmf(np.arange(_MAX_INCREMENT), gaps, rate)):
        surplus = np.convolve(surplus, increments)[1:max_width]
    remaining = sample_size - len(limits) - np.arange(len(surplus))
    log_weights = compute_binomial_log_pmf(remaining[remaining >= 0], row_count - limits[-1] - 1, rate)
    log_weights -= compute_binomial_log_pmf(sample_size, row_count, rate)
    return float(1 - surplus[remaining >= 0] @ np.exp(log_weights))
