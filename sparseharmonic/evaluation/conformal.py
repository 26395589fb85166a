"""Conformal prediction intervals for regression."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.evaluation.arguments import validate_fraction

# The validation scores alone set the width once this many of them are expected to fall outside the interval.
MIN_TAIL_COUNT = 5


class Conformal(NamedTuple):
    """Nonconformity scores: absolute residuals divided by the row's predictive scale."""

    held_out: FloatArray  # Leave-one-out scores of the training labels.
    # Scores of the validation labels, which are exchangeable and so make the level exact.
    checked: FloatArray

    def compute_interval(self, predictive: FloatArray, level: float) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper limits for each (mean, scale) row of ``predictive``."""
        validate_fraction(level, "level")
        half_width = self._compute_quantile(level) * predictive[:, 1]
        return predictive[:, 0] - half_width, predictive[:, 0] + half_width

    def _compute_quantile(self, level: float) -> float:
        is_sufficient = len(self.checked) * (1 - level) >= MIN_TAIL_COUNT - 1e-9
        scores = np.sort(self.checked if is_sufficient else np.concatenate(self))
        if (rank := math.ceil((len(scores) + 1) * level - 1e-9)) <= len(scores):
            return float(scores[max(rank, 1) - 1])
        # There are too few scores for this level, so extrapolate with Student's t distribution.
        return float(max(stdtrit(np.clip(len(scores) - 1, 1, 4), (1 + level) / 2), scores.max(initial=0)))
