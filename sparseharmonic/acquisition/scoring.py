"""Calling a strategy, and ranking its scores."""

import numpy as np

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.likelihoods.base import Likelihood


def compute_scores(strategy: Strategy, outlook: Outlook) -> FloatArray:
    """Return the strategy's scores, after validating them."""
    scores, name = np.asarray(strategy.score(outlook), dtype=float), type(strategy).__name__
    if scores.shape != outlook.candidates.shape:
        raise ValueError(
            f"{name}.score returned shape {scores.shape} for {len(outlook.candidates)} candidates"
        )
    if np.isnan(scores).any():
        raise ValueError(f"{name}.score returned NaN for row {outlook.candidates[np.isnan(scores)][0]}")
    return scores


def compute_pointwise_scores(
    strategy: Strategy, likelihood: Likelihood, rows: IntArray, mean: FloatArray, variance: FloatArray
) -> FloatArray:
    """Return the scores of a strategy that needs only the candidates' own mean and variance."""
    outlook = Outlook(rows, mean, variance, np.zeros((len(rows), 0)), mean[:0], np.zeros(0), None, likelihood)
    return compute_scores(strategy, outlook)


def find_best_index(scores: FloatArray) -> int:
    """Return the first index whose score is the maximum, up to rounding."""
    maximum = scores.max()
    return int(np.argmax(scores >= (maximum - 1e-11 * abs(maximum) if np.isfinite(maximum) else maximum)))


def find_top_indices(values: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` largest values in descending order. Ties go to the lower index."""
    return np.argsort(-values, kind="stable")[:count]
