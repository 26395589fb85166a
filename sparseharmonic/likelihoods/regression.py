"""Numbers, encoded as one standardised column.

A predictive distribution is a value and its spread, which is the expected absolute error. The spread depends on
the posterior variance and on the value, and is scaled to the leave-one-out errors.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax, stdtr

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray, LabelArray
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.likelihoods.base import LeaveOneOut, LeaveOneOutPredictor
from sparseharmonic.likelihoods.label_noise import NoiseModel

# Encoding and decisions have no access to a pool's configuration.
DEFAULTS = ModelConfig()
INTERDECILE_RANGE = 2 * float(ndtri(0.9))  # of the standard normal distribution
# At most one label in this many is treated as an outlier, and at most MAX_OUTLIERS in all.
LABELS_PER_OUTLIER, MAX_OUTLIERS = 8, 32
# Limits, in standard deviations of the labels.
MAX_TARGET, MIN_RESIDUAL_STD, MAX_SPREAD = 1e9, 0.1, 2.0
# The tolerance of error estimates while the user has given none, in the same unit.
DEFAULT_TOLERANCE = 0.5


class NumberLink(NamedTuple):
    """Maps a mean and a variance to a value and its spread, in the labels' unit."""

    center: float
    scale: float
    minimum: float  # Positive labels give positive predictions.
    variance_power: float
    factor: float
    slope: float  # of the log spread against the mean
    mean_range: FloatArray  # within which the slope was fitted
    errors: FloatArray  # the leave-one-out errors, divided by their spreads

    def __call__(self, mean: FloatArray) -> FloatArray:
        value, variance = mean.astype(float).T
        spread = (
            self.factor
            * variance**self.variance_power
            * np.exp(self.slope * np.clip(value, *self.mean_range))
        )
        return np.column_stack(
            [
                np.maximum(self.center + self.scale * value, self.minimum),
                self.scale * np.clip(spread, 1e-9, MAX_SPREAD),
            ]
        )

    def shrink(self, distributions: FloatArray, shrinkage: FloatArray) -> FloatArray:
        value, spread = distributions.T
        return np.column_stack([value, spread * np.maximum(self.scale / spread, 1) ** shrinkage])


@dataclass(frozen=True)
class Numeric:
    """Each row has one number. A prediction is wrong if its error exceeds `tolerance`."""

    width: int = 0  # 1 once there is a label
    center: float = 0.0
    scale: float = 1.0
    fences: tuple[float, ...] = (-MAX_TARGET, MAX_TARGET)  # standardised; labels beyond them are outliers
    deciles: tuple[float, ...] = (0.0, 0.0)  # the first and the last
    smallest: float = 0.0  # the smallest label
    tolerance: float | None = None
    names: tuple[Any, ...] = ()

    exclusive: ClassVar[bool] = False
    continuous: ClassVar[bool] = True
    link_type: ClassVar[Any] = NumberLink

    @classmethod
    def from_labels(
        cls, values: Iterable[Any], names: Iterable[Any] = (), tolerance: float | None = None
    ) -> "Numeric":
        numbers = np.sort(np.fromiter(values, float))
        if not len(numbers):
            return cls(tolerance=tolerance)
        tail_count = -(-len(numbers) // 10) * (len(numbers) >= LABELS_PER_OUTLIER)
        low, high = float(numbers[tail_count]), float(numbers[-1 - tail_count])
        margin = DEFAULTS.outlier_residual * (high - low) / INTERDECILE_RANGE or np.inf
        inliers = numbers[(numbers >= low - margin) & (numbers <= high + margin)]
        center = float(low + (inliers - low).mean())
        scale = float((inliers - low).std()) or abs(center) or 1.0
        fences = np.clip((np.array([low - margin, high + margin]) - center) / scale, -MAX_TARGET, MAX_TARGET)
        return cls(1, center, scale, tuple(fences.tolist()), (low, high), float(numbers[0]), tolerance)

    def list_names(self, label: Any) -> tuple[Any, ...]:
        return ()

    def differ(self, label: Any, expected: Any) -> bool:
        return bool(abs(label - expected) > self._tolerance)

    def encode(self, values: Sequence[Any]) -> FloatArray:
        targets = (np.array(values, dtype=float).reshape(len(values), self.width) - self.center) / self.scale
        return np.clip(targets, -MAX_TARGET, MAX_TARGET)

    def expand_columns(self, matrix: FloatArray, names: tuple[Any, ...]) -> FloatArray:
        return matrix

    def center_targets(self, targets: FloatArray) -> FloatArray:
        """The rounding makes the fit bitwise independent of the labels' unit."""
        return np.round(np.clip(targets, self.fences[0], self.fences[1]), 6)

    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return mean

    def sample_targets(self, mean: FloatArray, rng: np.random.Generator) -> FloatArray:
        """The reduction in variance does not depend on the label, so its expectation suffices."""
        return mean

    def cross_validate(
        self,
        predict: LeaveOneOutPredictor,
        targets: FloatArray,
        variance: FloatArray,
        confirmed: BoolArray,
        config: ModelConfig,
    ) -> LeaveOneOut:
        """Outliers are excluded from the predictions. They are identified by removing the largest residuals in turn."""
        result, excluded = (
            LeaveOneOut(targets, predict(targets), variance, confirmed),
            np.zeros(len(targets), bool),
        )
        if not (outlier_count := _get_max_outliers(len(targets))):
            return result
        for _ in range(outlier_count):
            residuals = _compute_errors(result) / np.sqrt(variance)
            excluded[np.argmax(np.where(excluded | confirmed, -1, residuals))] = True
            result = result._replace(mean=_predict_excluding(predict, targets, excluded))
        is_outlier = (self._standardize_residuals(result, config) > 1) & ~confirmed
        return result._replace(mean=_predict_excluding(predict, targets, is_outlier))

    def fit_noise_model(
        self, leave_one_out: LeaveOneOut, hinted: BoolArray, config: ModelConfig
    ) -> NoiseModel:
        """The odds of an error grow as the inverse of Student's tail, and are even at `outlier_residual`."""
        testable = np.full(len(leave_one_out.targets), len(leave_one_out.targets) >= LABELS_PER_OUTLIER)
        odds = self._standardize_residuals(leave_one_out, config) ** (config.degrees_of_freedom + 1)
        wrong = (odds / config.error_rate.median * ~leave_one_out.confirmed)[None, testable]
        return NoiseModel(testable, np.ones(wrong.shape), wrong, config)

    def score_errors(self, leave_one_out: LeaveOneOut, config: ModelConfig) -> tuple[FloatArray, LabelArray]:
        residuals = self._standardize_residuals(leave_one_out, config)
        return (residuals - 1) / (residuals + 1), self.center + self.scale * leave_one_out.mean[:, 0]

    def fit_link(
        self, sample_mean: FloatArray, label_count: int, leave_one_out: LeaveOneOut, config: ModelConfig
    ) -> NumberLink:
        """The slope is its posterior mean under Laplace-distributed errors."""
        is_inlier = (self._standardize_residuals(leave_one_out, config) <= 1) | leave_one_out.confirmed
        inliers, power = leave_one_out.select(np.flatnonzero(is_inlier)), config.variance_power
        mean, errors = inliers.mean[:, 0], _compute_errors(inliers) / inliers.variance**power
        encoding = self.center, self.scale, self.smallest / 2 if self.smallest > 0 else -np.inf, power
        if not inliers.targets.any() or not errors.any():  # Equal labels give no estimate of the spread.
            factor = 1 / float(len(errors) * np.median(inliers.variance) ** power)
            return NumberLink(*encoding, factor, 0, np.zeros(2), errors[:0])
        slopes = np.linspace(-1, 1, 41)
        log_error_sums = logsumexp(np.outer(-slopes, mean - mean.mean()), axis=1, b=errors)
        slope = float(
            softmax(-len(errors) * log_error_sums - (slopes / config.spread_slope_std) ** 2 / 2) @ slopes
        )
        errors = errors * np.exp(-slope * mean)
        factor = float(errors.mean())
        return NumberLink(*encoding, factor, slope, np.quantile(mean, [0, 1]), errors / factor)

    def to_distributions(self, values: Sequence[Any]) -> FloatArray:
        return np.column_stack([self.to_array(values), np.zeros(len(values))])

    def decide(self, distributions: FloatArray) -> tuple[LabelArray, FloatArray]:
        value, spread = distributions.T
        with np.errstate(divide="ignore", over="ignore"):
            return value, 1 - 2 * stdtr(DEFAULTS.degrees_of_freedom, -self._tolerance / spread)

    def decode_decisions(self, decisions: LabelArray) -> tuple[Any, IntArray]:
        return decisions, np.arange(len(decisions))

    def to_array(self, labels: Sequence[Any]) -> LabelArray:
        return np.array(labels, dtype=float)

    @property
    def _tolerance(self) -> float:
        return self.tolerance or DEFAULT_TOLERANCE * self.scale

    def _standardize_residuals(self, leave_one_out: LeaveOneOut, config: ModelConfig) -> FloatArray:
        """Return the residuals in units of `outlier_residual` standard deviations, so that outliers exceed 1.

        The standard deviation is that of the residuals below the first such outlier. Among positive labels, one that
        is too small by a large factor has a small residual, so its residual on the log scale counts if that is larger.
        """
        errors, deviations = _compute_errors(leave_one_out), np.sqrt(leave_one_out.variance)
        ascending = np.sort(errors / deviations)
        running_std = np.sqrt(np.cumsum(ascending**2) / np.arange(1, len(ascending) + 1))
        is_gap = np.append(ascending[1:] > config.outlier_residual * running_std[:-1], True)
        is_gap[: len(ascending) - 1 - _get_max_outliers(len(ascending))] = False
        residuals = errors / np.maximum(running_std[is_gap.argmax()] * deviations, MIN_RESIDUAL_STD)
        if self.smallest > 0 and self.deciles[0] < self.deciles[1]:
            low, high = np.log(self.deciles)
            log_labels, log_predictions = (
                np.log(np.maximum(self.center + self.scale * values[:, 0], 1e-300))
                for values in (leave_one_out.targets, leave_one_out.mean)
            )
            log_residuals = np.minimum(log_predictions, (low + high) / 2) - log_labels
            residuals = np.maximum(residuals, log_residuals * INTERDECILE_RANGE / (high - low))
        return residuals / config.outlier_residual


def _get_max_outliers(label_count: int) -> int:
    return min(label_count // LABELS_PER_OUTLIER, int(np.sqrt(label_count / 4)), MAX_OUTLIERS)


def _compute_errors(leave_one_out: LeaveOneOut) -> FloatArray:
    return np.abs(leave_one_out.targets - leave_one_out.mean).sum(axis=1)


def _predict_excluding(predict: LeaveOneOutPredictor, targets: FloatArray, excluded: BoolArray) -> FloatArray:
    """Return the leave-one-out means after replacing the `excluded` targets with their own predictions."""
    indicators = 1.0 * (np.arange(len(excluded))[:, None] == np.flatnonzero(excluded))
    mean, weights = np.hsplit(predict(np.hstack([targets * ~excluded[:, None], indicators])), [1])
    return (
        mean
        + weights @ np.linalg.lstsq(indicators[excluded] - weights[excluded], mean[excluded], rcond=None)[0]
    )
