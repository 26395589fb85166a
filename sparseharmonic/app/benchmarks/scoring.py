"""The metrics for each kind of target."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic.app.benchmarks.datasets import Array

# Probabilities are clipped, as a class without a label has probability 0 under every method.
MIN_PROBABILITY = 1e-6


class Prediction(NamedTuple):
    """Predictions for the whole pool, encoded like ``y``, with a probability for each class or tag."""

    values: Array
    probabilities: Array | None = None


class Metric(NamedTuple):
    key: str  # In results.json.
    title: str
    is_percentage: bool = True


class Scoring(NamedTuple):
    """``metrics[0]`` ranks the methods. ``unlabeled_metric`` compares them with a constant prediction."""

    metrics: tuple[Metric, ...]
    unlabeled_metric: Metric
    caption: str
    constant_title: str
    # Takes the prediction, y and the mask of the unlabeled rows.
    compute_scores: Callable[[Prediction, Array, Array], dict[str, Any]]


def _score_classes(prediction: Prediction, y: Array, unlabeled: Array) -> dict[str, Any]:
    assert prediction.probabilities is not None
    class_count = prediction.probabilities.shape[1]
    expected, predicted = y[unlabeled], prediction.values[unlabeled]
    support, predicted_count, correct_count = (
        np.bincount(labels, minlength=class_count)
        for labels in (expected, predicted, expected[expected == predicted])
    )
    recall = _divide_counts(correct_count, support)
    probabilities = prediction.probabilities[np.flatnonzero(unlabeled), expected]
    return {
        "accuracy": float(np.mean(prediction.values == y)),
        "balanced_accuracy": _average_defined(recall),
        "macro_f1": _average_defined(_divide_counts(2 * correct_count, support + predicted_count)),
        "log_loss": _average_defined(-np.log(np.maximum(probabilities, MIN_PROBABILITY))),
        "recall": _to_list(recall),
    }


def _score_numbers(prediction: Prediction, y: Array, unlabeled: Array) -> dict[str, Any]:
    errors = prediction.values - y
    mean_square = _average_defined(errors[unlabeled] ** 2)
    variance = float(y[unlabeled].var()) if unlabeled.any() else 0.0
    return {
        "r_squared": float(1 - np.mean(errors**2) / y.var()),
        "unlabeled_r_squared": 1 - mean_square / variance if mean_square is not None and variance else None,
        "rmse": mean_square and mean_square**0.5,
        "mae": _average_defined(np.abs(errors[unlabeled])),
    }


def _score_tags(prediction: Prediction, y: Array, unlabeled: Array) -> dict[str, Any]:
    assert prediction.probabilities is not None
    expected, predicted = y[unlabeled], prediction.values[unlabeled]
    correct_count, support = (expected & predicted).sum(axis=0), expected.sum(axis=0)
    total = support + predicted.sum(axis=0)
    probabilities = np.where(y, prediction.probabilities, 1 - prediction.probabilities)[unlabeled]
    return {
        "micro_f1": float(2 * correct_count.sum() / total.sum()) if total.any() else 1.0,
        "accuracy": float((prediction.values == y).all(axis=1).mean()),
        "macro_f1": _average_defined(_divide_counts(2 * correct_count, total)),
        "log_loss": _average_defined(-np.log(np.maximum(probabilities, MIN_PROBABILITY))),
        "recall": _to_list(_divide_counts(correct_count, support)),
    }


def _divide_counts(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0)


def _average_defined(values: Array) -> float | None:
    """Return the mean of the defined values, or None (null in JSON) if there is none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


def _to_list(values: Array) -> list[float | None]:
    return [None if np.isnan(value) else round(value, 4) for value in values.tolist()]


_BALANCED_ACCURACY = Metric("balanced_accuracy", "balanced accuracy")
_UNLABELED_R_SQUARED = Metric("unlabeled_r_squared", "unlabelled R²")
_MICRO_F1, _MACRO_F1 = Metric("micro_f1", "micro-F1"), Metric("macro_f1", "macro-F1")
_LOG_LOSS = Metric("log_loss", "log loss", is_percentage=False)

SCORINGS = {
    "class": Scoring(
        (Metric("accuracy", "accuracy"), _BALANCED_ACCURACY, _MACRO_F1, _LOG_LOSS),
        _BALANCED_ACCURACY,
        "Accuracy is over the whole pool, and the other metrics are over the unlabelled rows.",
        "the majority class",
        _score_classes,
    ),
    "number": Scoring(
        (
            Metric("r_squared", "R²"),
            _UNLABELED_R_SQUARED,
            Metric("rmse", "RMSE", False),
            Metric("mae", "MAE", False),
        ),
        _UNLABELED_R_SQUARED,
        "R² is over the whole pool, and the other metrics are over the unlabelled rows.",
        "the mean of the labels",
        _score_numbers,
    ),
    "tags": Scoring(
        (_MICRO_F1, _MACRO_F1, _LOG_LOSS, Metric("accuracy", "accuracy")),
        _MICRO_F1,
        "Accuracy counts the rows of the whole pool with every tag correct. "
        "The other metrics are over the unlabelled rows.",
        "the majority value of each tag",
        _score_tags,
    ),
}
