"""Platt scaling of each row's highest probability. It preserves the order of the classes."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from sparseharmonic._utils.typing import BoolArray, FloatArray

# Confidences are clipped to this distance from 0 and 1.
CLIP_EPSILON = 1e-4
# The fit is the posterior mean on this grid, under a standard normal prior centered on the identity map.
SHIFT_GRID = np.linspace(-4, 4, 65)
LOG_SLOPE_GRID = np.linspace(-3, 1.5, 37)


class Platt(NamedTuple):
    """An increasing map from confidence to the probability of being correct, linear in log-odds."""

    slope: float = 1.0
    shift: float = 0.0

    def __call__(self, confidence: FloatArray) -> FloatArray:
        if self == Platt():
            return confidence
        return expit(self.slope * _compute_log_odds(confidence) + self.shift)

    def calibrate_maximum(self, confidence: FloatArray, class_count: int) -> FloatArray:
        """Calibrate highest probabilities. They stay above 1 / ``class_count``, or equal to it if they were."""
        uniform = 1 / class_count
        calibrated = np.maximum(self(confidence), uniform + (confidence - uniform) / 1000)
        return np.where(confidence > uniform + 1e-9, calibrated, confidence)

    def calibrate_rows(self, proba: FloatArray) -> FloatArray:
        """Calibrate each row's maximum, by mixing the row with a one-hot or with the uniform distribution."""
        if self == Platt():
            return proba
        rows, best = np.arange(len(proba)), proba.argmax(axis=1)
        maximum, uniform = proba[rows, best], 1 / proba.shape[1]
        target = self.calibrate_maximum(maximum, proba.shape[1])
        is_lower, is_higher = target < maximum, target > maximum
        weights = np.ones(len(proba))
        np.divide(target - uniform, maximum - uniform, out=weights, where=is_lower)
        np.divide(1 - target, 1 - maximum, out=weights, where=is_higher)
        mixed = proba * weights[:, None]
        mixed += (is_lower * (1 - weights) * uniform)[:, None]
        # Rounding must not tie the maximum with a close second.
        mixed[rows, best] = np.where(is_lower, np.nextafter(np.maximum(mixed[rows, best], target), 1), target)
        return mixed


def fit_platt(confidence: FloatArray, is_correct: BoolArray) -> Platt:
    """Fit the map from ``confidence`` to the probability of ``is_correct``."""
    if not len(is_correct):
        return Platt()
    # Binning the log-odds makes the cost independent of the number of checks.
    log_odds, bins = np.unique(np.round(_compute_log_odds(confidence) * 4) / 4, return_inverse=True)
    counts, correct_counts = np.bincount(bins), np.bincount(bins, is_correct)
    slopes = np.exp(LOG_SLOPE_GRID)
    logits = slopes[:, None, None] * log_odds + SHIFT_GRID[:, None]
    log_prior = -(LOG_SLOPE_GRID[:, None] ** 2 + SHIFT_GRID**2) / 2
    log_posterior = logits @ correct_counts - np.logaddexp(0, logits) @ counts + log_prior
    weights = np.exp(log_posterior - log_posterior.max())
    weights /= weights.sum()
    return Platt(float(weights.sum(axis=1) @ slopes), float(weights.sum(axis=0) @ SHIFT_GRID))


def _compute_log_odds(confidence: FloatArray) -> FloatArray:
    return logit(np.clip(confidence, CLIP_EPSILON, 1 - CLIP_EPSILON))
