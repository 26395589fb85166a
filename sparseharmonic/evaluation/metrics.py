"""Per-class precision, recall, prevalence and confusions, from the validation sample.

Each class splits the pool into two strata: the rows predicted positive and the rows predicted negative. Conditional
on its size, the sample within a stratum is uniform. The first bounds the true positives, and the second the false
negatives.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.evaluation.assessment import Assessment, Interval
from sparseharmonic.evaluation.confidence_bounds import compute_lower_bound, compute_upper_bound
from sparseharmonic.evaluation.display import format_interval, format_repr, render_fields, render_table

# From this many sampled rows predicted positive, the bounds on a class's prevalence use Fisher's method.
MIN_FISHER_SAMPLE_SIZE = 60
_FISHER_GRID_SIZE = 12


class Measurement(NamedTuple):
    """The error rate of the labels that ``predict()`` returns, and per-class metrics."""

    error: float | None  #: the estimated error rate; None while unanswered checks would bias it
    low: float
    high: float
    checked: int  #: the number of checks that have a label
    level: float
    precision: dict[Any, Interval]  #: for each class, the ``value``, ``low`` and ``high``
    recall: dict[Any, Interval]
    notes: tuple[str, ...]  #: messages on what widens the intervals
    shares: dict[Any, Interval]  #: each class's prevalence in the pool

    def __repr__(self) -> str:
        return format_repr("Measurement", dict(zip(self._fields[:5], self, strict=False)))

    def _repr_html_(self) -> str:
        summary = {"error": format_interval(*self[:3]), "checked": self.checked, "level": self.level}
        if self.notes:
            summary["notes"] = " ".join(self.notes)
        metrics = (self.precision, self.recall, self.shares)
        rows = [(name, *(format_interval(*metric[name]) for metric in metrics)) for name in self.shares]
        by_class = render_table("By class", ("class", "precision", "recall", "share"), rows) if rows else ""
        return render_fields("Measurement", summary) + by_class


class Confusion(NamedTuple):
    predicted: Any  # None for a row without a prediction.
    answer: Any
    rows: list[int]


class _Stratum(NamedTuple):
    """Per-class counts for one stratum. A positive is a row that truly is in the class."""

    size: IntArray
    sample_size: IntArray
    sampled_positives: IntArray
    unanswered: IntArray  # In the sample.
    checked_positives: IntArray  # Among all checked rows, including those beyond the look.
    unchecked: IntArray

    def compute_lower_bound(self, alpha: Any) -> IntArray:
        return self._clip(compute_lower_bound(self.sampled_positives, self.sample_size, self.size, alpha))

    def compute_upper_bound(self, alpha: Any) -> IntArray:
        worst_counts = self.sampled_positives + self.unanswered
        return self._clip(compute_upper_bound(worst_counts, self.sample_size, self.size, alpha))

    def select_classes(self, indices: IntArray) -> "_Stratum":
        return _Stratum(*(counts[indices] for counts in self))

    def _clip(self, counts: IntArray) -> IntArray:
        return np.clip(counts, self.checked_positives, self.checked_positives + self.unchecked)


def compute_measurement(assessment: Assessment, level: float) -> Measurement:
    error, look = assessment.estimate_error(level), assessment.get_best_look(level)
    predictions, true_labels = assessment.predictions, assessment.checks.labels
    known_classes = predictions.target.from_labels(predictions.classes, predictions.target.names).names
    classes = predictions.target.from_labels(true_labels.values(), known_classes).names
    positive, negative = _build_strata(assessment, classes, look.sample_size)
    alpha, row_count = (1 - level) * look.alpha_fraction, assessment.size
    corrected = negative.checked_positives  # False negatives that a check's label has replaced.
    verified = positive.checked_positives + corrected
    assigned = verified + positive.unchecked
    positive_answered = positive.sample_size - positive.unanswered
    negative_answered = negative.sample_size - negative.unanswered
    true_positives = verified + positive.unchecked * _divide_or_default(
        positive.sampled_positives, positive_answered, 1
    )
    false_negatives = negative.unchecked * _divide_or_default(
        negative.sampled_positives, negative_answered, 0
    )

    def build_intervals(values: Any, lows: Any, highs: Any, informative: Any) -> dict[Any, Interval]:
        defined = informative & (error.value is not None)
        entries = zip(classes, np.clip(values, lows, highs), lows, highs, defined, strict=True)
        return {
            name: Interval(float(value) if is_defined else None, float(low), float(high))
            for name, value, low, high, is_defined in entries
        }

    precision = build_intervals(
        _divide_or_default(true_positives, assigned, 0),
        _divide_or_default(corrected + positive.compute_lower_bound(alpha / 2), assigned, 0),
        _divide_or_default(corrected + positive.compute_upper_bound(alpha / 2), assigned, 1),
        (positive_answered > 0) | ((positive.unchecked == 0) & (assigned > 0)),
    )
    minimum, maximum = positive.compute_lower_bound(alpha / 4), positive.compute_upper_bound(alpha / 4)
    recall = build_intervals(
        _divide_or_default(true_positives, true_positives + false_negatives, 0),
        _divide_or_default(corrected + minimum, minimum + negative.compute_upper_bound(alpha / 4), 0),
        _divide_or_default(corrected + maximum, maximum + negative.compute_lower_bound(alpha / 4), 1),
        (positive.sampled_positives + negative.sampled_positives > 0)
        | (assessment.checked.all() & (verified > 0)),
    )
    # The difference estimator: the predicted count, plus the sampled false negatives less the false positives.
    difference = negative.sampled_positives - (positive_answered - positive.sampled_positives)
    class_sizes = positive.size + difference * row_count / look.sample_size
    lows, highs = _bound_class_sizes(positive, negative, alpha / 2)
    shares = build_intervals(
        class_sizes / row_count, lows / row_count, highs / row_count, np.full(len(classes), True)
    )
    notes = assessment.notes
    if unknown_classes := [name for name in classes if name not in known_classes]:
        listed = ", ".join(map(repr, unknown_classes))
        notes += (f"Classes seen only in checks, which the model cannot predict: {listed}.",)
    return Measurement(*error, len(true_labels), level, precision, recall, notes, shares)


def count_confusions(assessment: Assessment) -> list[Confusion]:
    """Return the misclassified checks, grouped by prediction and true label, the largest group first."""
    groups: dict[tuple[Any, Any], list[int]] = {}
    for row in np.flatnonzero(assessment.failed).tolist():
        groups.setdefault((assessment.predictions.get_label(row), assessment.checks.labels[row]), []).append(
            row
        )
    pairs = sorted(groups, key=lambda pair: (-len(groups[pair]), pair[0] is None, pair))
    return [Confusion(*pair, groups[pair]) for pair in pairs]


def _divide_or_default(numerator: Any, denominator: Any, default: float) -> FloatArray:
    return np.where(denominator > 0, numerator / np.maximum(denominator, 1e-300), default)


def _build_strata(
    assessment: Assessment, classes: tuple[Any, ...], sample_size: int
) -> tuple[_Stratum, _Stratum]:
    """Return the strata of the rows predicted positive and predicted negative, for each class or tag."""
    predictions, true_labels = assessment.predictions, assessment.checks.labels
    columns = {name: index for index, name in enumerate(classes)}

    def build_indicator(labels: Sequence[Any]) -> sparse.csr_array:
        """Return a matrix of the classes in each label. An empty last row stands for no prediction."""
        pairs = [
            (row, columns[name])
            for row, label in enumerate(labels)
            for name in predictions.target.list_names(label)
        ]
        indices = np.array(pairs, np.intp).reshape(-1, 2).T
        return sparse.csr_array(
            (np.ones(len(pairs), np.intp), tuple(indices)), (len(labels) + 1, len(classes))
        )

    indicator, truth = build_indicator(predictions.classes), build_indicator(list(true_labels.values()))[:-1]
    codes, checked_rows = predictions.codes % indicator.shape[0], np.fromiter(true_labels, np.intp)

    def count_predicted(rows: Any) -> IntArray:
        return np.bincount(codes[rows], minlength=indicator.shape[0]) @ indicator

    sample, correct = assessment.sample[:sample_size], truth.multiply(indicator[codes[checked_rows]])
    unanswered_rows = sample[~assessment.checked[sample]]
    in_sample, ones = 1 * np.isin(checked_rows, sample), np.ones_like(checked_rows)
    positive = _Stratum(
        count_predicted(slice(None)),
        count_predicted(sample),
        in_sample @ correct,
        count_predicted(unanswered_rows),
        ones @ correct,
        count_predicted(~assessment.checked),
    )
    negative = _Stratum(
        assessment.size - positive.size,
        sample_size - positive.sample_size,
        in_sample @ truth - positive.sampled_positives,
        len(unanswered_rows) - positive.unanswered,
        ones @ truth - positive.checked_positives,
        (~assessment.checked).sum() - positive.unchecked,
    )
    return positive, negative


def _bound_class_sizes(positive: _Stratum, negative: _Stratum, alpha: float) -> tuple[IntArray, IntArray]:
    """Bound each class's true positives plus false negatives. Each bound fails with probability at most ``alpha``.

    A small class can be much larger only through false negatives, and smaller only through false positives, so that
    stratum gets most of ``alpha``. For a large class the two independent p-values are multiplied (Fisher's method),
    and the bound is the extreme over the factorizations of the critical product.
    """
    lows = positive.compute_lower_bound(0.9 * alpha) + negative.compute_lower_bound(0.1 * alpha)
    highs = positive.compute_upper_bound(0.1 * alpha) + negative.compute_upper_bound(0.9 * alpha)
    large = np.flatnonzero(positive.sample_size >= MIN_FISHER_SAMPLE_SIZE)
    product = alpha
    for _ in range(30):  # For independent uniform U and V, P(UV < c) = c (1 − ln c).
        product = alpha / (1 - np.log(product))
    factors = product ** (np.arange(1, _FISHER_GRID_SIZE + 1)[:, None] / _FISHER_GRID_SIZE)
    positive, negative = positive.select_classes(large), negative.select_classes(large)
    lows[large] = (positive.compute_lower_bound(factors) + negative.compute_lower_bound(factors[::-1])).min(
        axis=0
    )
    highs[large] = (positive.compute_upper_bound(factors) + negative.compute_upper_bound(factors[::-1])).max(
        axis=0
    )
    return lows, highs
