"""Confidence bounds on a model's error, from the validation labels and the rows' confidences.

The total probability of a false claim is one alpha budget. Each look gets a fraction of it, which is split between
the upper bound, the lower bound and the confidence band of the certificates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.evaluation.arguments import validate_fraction
from sparseharmonic.evaluation.certification import LOCAL_LEVEL_RATIO, compute_band
from sparseharmonic.evaluation.confidence_bounds import (
    approximate_upper_bound,
    compute_lower_bound,
    compute_upper_bound,
)
from sparseharmonic.evaluation.platt import fit_platt
from sparseharmonic.evaluation.validation_sample import (
    MIN_LOOK_GROWTH,
    Look,
    ValidationSample,
    compute_alpha_fraction,
)
from sparseharmonic.likelihoods.base import Likelihood
from sparseharmonic.likelihoods.categorical import Categorical

UPPER_ALPHA_FRACTION, BAND_ALPHA_FRACTION, LOWER_ALPHA_FRACTION = 0.6, 0.3, 0.1


@dataclass(frozen=True, eq=False)
class Predictions:
    """The predictions under evaluation. They must be independent of the validation labels."""

    classes: Sequence[Any]  # The possible labels: sorted classes, tuples of tags, or numbers.
    codes: IntArray  # Each row's index into ``classes``, or −1 for no prediction, which counts as an error.
    confidence: FloatArray
    labeled_rows: IntArray  # The rows with a hard training label, which can be wrong too.
    target: Likelihood = field(default=Categorical(()))  # Defines when a prediction is wrong.

    @property
    def size(self) -> int:
        return len(self.confidence)

    @property
    def missing(self) -> BoolArray:
        """A mask of the rows without a prediction."""
        return self.codes < 0

    @cached_property
    def ranking(self) -> IntArray:
        """The rows, by descending confidence."""
        return np.argsort(-self.confidence, kind="stable")

    def get_label(self, row: int) -> Any:
        return None if self.codes[row] < 0 else self.classes[self.codes[row]]

    def find_errors(self, true_labels: Mapping[int, Any]) -> BoolArray:
        """Return, for each entry of ``true_labels``, whether the row's prediction is wrong."""
        pairs = zip(map(self.get_label, true_labels), true_labels.values(), strict=True)
        return np.array(
            [label is None or self.target.differ(label, true) for label, true in pairs], dtype=bool
        )

    def mask_rows(self, mask: BoolArray) -> "Predictions":
        """Return these predictions with those of the masked rows removed."""
        return replace(
            self, codes=np.where(mask, -1, self.codes), confidence=np.where(mask, 0, self.confidence)
        )


class Interval(NamedTuple):
    """A point estimate of a proportion, and its confidence bounds."""

    value: float | None  #: None if no check is informative, or if unanswered checks would bias it
    low: float
    high: float


class Certificate(NamedTuple):
    """The certified rows, and a forecast of what more checks would certify."""

    is_certified: BoolArray
    # The approximate number that would certify clearly more rows; None if none would.
    additional_check_count: int | None
    forecast_fraction: (
        float | None
    )  # The approximate fraction of the pool that is certified with those checks.
    advice: str | None  # The forecast as a sentence, if under half of the unchecked rows are certified.


class Assessment:
    """Evaluates the predictions of a model with ``label_count`` training labels, with each check's label substituted.

    Each bound assumes the worst case for a sampled row without a label. Looking before a batch is complete, or
    skipping its hard rows, therefore never gives a tighter bound than the complete batch would.
    """

    def __init__(self, checks: ValidationSample, predictions: Predictions, label_count: int = 0) -> None:
        self.checks, self.predictions, self.size = checks, predictions, predictions.size
        self.checked, self.failed = np.zeros((2, self.size), dtype=bool)
        self.checked[rows := list(checks.labels)] = True
        self.failed[rows] = predictions.find_errors(checks.labels)
        self.looks = [look.adjust_for_reuse(label_count) for look in checks.looks]
        self.sample = checks.get_prefix(self.looks[-1].sample_size if self.looks else 0, self.size)
        self._sample_sizes = np.array([look.sample_size for look in self.looks], dtype=np.intp)
        self._error_counts = self._count_per_look(self.failed)
        self._unanswered_counts = self._count_per_look(~self.checked)
        self._bounds: dict[float, tuple[int, IntArray, int]] = {}
        self._bands: dict[float, IntArray] = {}

    def estimate_error(self, level: float) -> Interval:
        """Return the fraction of wrong labels in the pool."""
        low, highs, best = self._compute_bounds(level)
        high, estimate = int(highs[best]), None
        if self.checked.all():
            estimate = 0.0
        elif not (self._unanswered_counts[best] or self._has_selective_responses):
            sample_size = self._sample_sizes[self._unanswered_counts == 0][-1]
            total = self.failed[self.sample[:sample_size]].mean() * self.size
            estimate = float(np.clip(total - self.failed.sum(), low, high) / self.size)
        return Interval(estimate, low / self.size, high / self.size)

    def is_goal_met(self, max_error: float, level: float) -> bool:
        """Return whether a look with no row left to request bounds the error by ``max_error``."""
        if not self.checks.labels:
            return False
        is_unanswered = np.zeros(self.size, dtype=bool)
        is_unanswered[self.checks.unanswered_rows] = True
        highs = self._compute_bounds(level)[1][self._count_per_look(is_unanswered) == 0]
        return bool((highs / self.size <= max_error).any())

    def get_best_look(self, level: float) -> Look:
        """Return the look with the lowest upper bound. All metrics but the error use this look alone."""
        return self.looks[self._compute_bounds(level)[2]]

    def select_certified(self, max_error: float, level: float) -> BoolArray:
        """Return a mask of the checked rows and the most confident ones, with an error of at most ``max_error``."""
        validate_fraction(max_error, "max_error")
        validate_fraction(level, "level")
        is_certified = self.checked.copy()
        if is_certified.any():
            ranking, confidence = self.predictions.ranking, self.predictions.confidence
            if level not in self._bands:
                self._bands[level] = self._compute_prefix_bounds(level)
            passes = self._bands[level] <= max_error * (
                is_certified.sum() + np.cumsum(~is_certified[ranking])
            )
            passes[:-1] &= np.diff(confidence[ranking]) < 0  # Ties are never split.
            passes &= ~self.predictions.missing[ranking]
            is_certified[ranking[: np.flatnonzero(passes).max(initial=-1) + 1]] = True
        return is_certified

    def certify(self, max_error: float, level: float) -> BoolArray:
        """Return the mask of certified rows, and log the notes and the advice as warnings."""
        certificate = self.build_certificate(max_error, level)
        for message in filter(None, (*self.notes, certificate.advice)):
            log.warning("%s", message)
        return certificate.is_certified

    def build_certificate(self, max_error: float, level: float) -> Certificate:
        is_certified, checked_count = self.select_certified(max_error, level), int(self.checked.sum())
        if is_certified.all():
            return Certificate(is_certified, None, None, None)
        prefix_sizes = np.unique(np.linspace(1, self.size, 64).astype(np.intp))
        errors = np.cumsum(self.error_probabilities[self.predictions.ranking])[prefix_sizes - 1]
        sample_sizes, alpha = self.list_candidate_looks(level)
        rates = (sample_sizes / self.size)[:, None]
        local_alpha = alpha[:, None] * BAND_ALPHA_FRACTION / LOCAL_LEVEL_RATIO
        bounds = approximate_upper_bound(errors * rates, sample_sizes[:, None], self.size, local_alpha)
        set_sizes = prefix_sizes + rates * (self.size - prefix_sizes)
        certified = np.where(bounds - errors * rates <= max_error * set_sizes, set_sizes, 0).max(
            axis=1, initial=0
        )
        attainable = prefix_sizes[errors <= max_error * prefix_sizes].max(initial=0)
        sufficient = np.flatnonzero(2 * certified >= is_certified.sum() + attainable)
        check_count, fraction, advice = None, None, None
        if attainable > is_certified.sum() and len(sufficient):
            check_count = int(sample_sizes[sufficient[0]]) - len(self.checks.drawn)
            fraction = float(certified[sufficient[0]] / self.size)
        if 2 * (is_certified.sum() - checked_count) < self.size - checked_count:
            advice = (
                f"Only {is_certified.mean():.0%} of the rows are certified at an error of {max_error:g}. "
                + (
                    "More checks are unlikely to help: teach more labels, or allow more error."
                    if check_count is None
                    else f"About {check_count:,} more checks might certify {fraction:.0%}."
                )
            )
        return Certificate(is_certified, check_count, fraction, advice)

    def list_candidate_looks(self, level: float) -> tuple[IntArray, FloatArray]:
        """Return a geometric grid of sample sizes for the next look, and the alpha of each."""
        previous, spent = len(self.sample), self.checks.spent
        minimum = min(max(np.ceil(MIN_LOOK_GROWTH * previous), len(self.checks.drawn) + 1), self.size)
        step_count = int(np.log(self.size / minimum) / 0.04) + 2
        sizes = np.unique(np.geomspace(minimum, self.size, step_count).round().astype(np.intp))
        sizes = sizes[sizes > len(self.checks.drawn)]
        return sizes, (1 - level) * compute_alpha_fraction(spent + previous, spent + sizes)

    @cached_property
    def error_probabilities(self) -> FloatArray:
        """Each prediction's probability of being wrong, calibrated on the checks. For forecasts, never for claims."""
        confidence, known = self.predictions.confidence, self.predictions.labeled_rows
        inferred = self.checked & ~self.predictions.missing
        inferred[known] = False
        probabilities = 1 - fit_platt(confidence[inferred], ~self.failed[inferred])(confidence)
        probabilities[known] = self.failed[known].sum() / (self.checked[known].sum() + 1)
        probabilities[self.predictions.missing] = 1
        return probabilities

    @cached_property
    def undrawn_count(self) -> int:
        """The number of rows in the sample's prefix that were not drawn, because they were added or ineligible."""
        return int((~np.isin(self.sample, self.checks.rows)).sum())

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Messages on what widens the bounds, and what would narrow them."""
        checks, notes = self.checks, []
        if skipped_count := len(checks.skipped):
            notes.append(
                f"Checks that were skipped: {skipped_count:,}. They may be the hard ones, "
                "so the bounds allow for all of them to be wrong. Answer them to narrow the bounds."
            )
        if unanswered_count := len(checks.drawn) - len(checks.labels) - skipped_count:
            notes.append(
                f"Drawn rows that have no answer yet: {unanswered_count:,}. "
                "Until they have one, they count as wrong."
            )
        if self.undrawn_count:
            notes.append(
                f"Rows that belong in the sample but were not drawn, such as added ones: {self.undrawn_count:,}. "
                "The bounds allow for all of them to be wrong. Draw and answer that many more checks."
            )
        if self.predictions.missing.any():
            notes.append("Unreached rows have no label, and count as wrong.")
        return tuple(notes)

    @cached_property
    def _has_selective_responses(self) -> bool:
        """Whether a row was skipped or passed over, so that the answered rows may not be a uniform sample."""
        answered = self.checked[self.checks.rows]
        return bool(self.checks.skipped) or bool((answered[1:] > answered[:-1]).any())

    def _count_per_look(self, mask: BoolArray) -> IntArray:
        return np.cumsum(mask[self.sample])[self._sample_sizes - 1]

    def _compute_bounds(self, level: float) -> tuple[int, IntArray, int]:
        """Return the lower bound on the error count, each look's upper bound, and the index of the best look."""
        validate_fraction(level, "level")
        if not self.checks.labels:
            since = "since the last ones became labels" if self.checks.spent else "yet"
            raise ValueError(
                f"there are no checks {since}: draw rows with sample(), and give their labels to check()"
            )
        if level not in self._bounds:
            alpha = (1 - level) * np.array([look.alpha_fraction for look in self.looks])
            sizes, worst_counts = self._sample_sizes, self._error_counts + self._unanswered_counts
            highs = compute_upper_bound(worst_counts, sizes, self.size, UPPER_ALPHA_FRACTION * alpha)
            lows = compute_lower_bound(self._error_counts, sizes, self.size, LOWER_ALPHA_FRACTION * alpha)
            corrected_count, best = self.failed.sum(), int(highs.argmin())
            highs = np.clip(highs - corrected_count, 0, self.size - self.checked.sum())
            self._bounds[level] = int(np.clip(lows.max() - corrected_count, 0, highs[best])), highs, best
        return self._bounds[level]

    def _compute_prefix_bounds(self, level: float) -> IntArray:
        """Return an upper bound on the error count of each prefix of the confidence ranking."""
        (sample_size, alpha_fraction, _), ranking = self.get_best_look(level), self.predictions.ranking
        possible_errors = np.zeros(self.size, dtype=bool)
        possible_errors[self.sample[:sample_size]] = True
        possible_errors &= self.failed | ~self.checked
        limits = compute_band(sample_size, self.size, (1 - level) * alpha_fraction * BAND_ALPHA_FRACTION)
        bounds = limits[np.cumsum(possible_errors[ranking])] - np.cumsum(self.failed[ranking])
        return np.minimum(bounds, self._compute_bounds(level)[1].min())
