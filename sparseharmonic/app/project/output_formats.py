"""Conversion of the model's predictions to table columns and to suggestions, for each target type."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray, LabelArray
from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.storage.assignments import Assignment

if TYPE_CHECKING:
    from sparseharmonic.model import Model, TrainingData

INTERVAL_LEVEL = 0.9
MAX_SUGGESTED_CLASSES = 5
MAX_SUGGESTED_TAGS = 10


class ClassFormat:
    """The output for one class per row. The subclasses override what differs for numbers and for tags."""

    interval_columns: ClassVar[tuple[str, ...]] = ()

    def __init__(self, codec: LabelCodec) -> None:
        self.codec = codec

    def create_empty_column(self, row_count: int) -> LabelArray:
        return np.full(row_count, None, dtype=object)

    def build_columns(
        self, values: Any, classes: Sequence[str], is_known: BoolArray, interval: Sequence[FloatArray] = ()
    ) -> dict[str, Any]:
        """Return ``label`` and the ``interval_columns``, with missing values where not ``is_known``."""
        return {"label": np.where(is_known, values.astype(object), np.array(None))}

    def format_labels(self, values: Any, data: TrainingData) -> list[str]:
        """Return predictions as label texts."""
        column = self.build_columns(values, data.classes, np.full(len(values), True))["label"]
        return list(map(self.codec.encode, column))

    def can_suggest(self, data: TrainingData) -> bool:
        return data.likelihood.width > 1

    def build_suggestions(self, model: Model, rows: IntArray) -> list[Assignment]:
        """Return an assignment with a suggestion for each row. This uses the coarse model, so it needs no solve."""
        classes = model.training_data.likelihood.names
        rankings = (
            sorted(zip(classes, each, strict=True), key=lambda pair: -pair[1])
            for each in model.suggest(rows).tolist()
        )
        return [
            Assignment(row, "label", self.truncate_ranking(ranking))
            for row, ranking in zip(rows.tolist(), rankings, strict=True)
        ]

    def truncate_ranking(self, ranking: list[tuple[str, float]]) -> tuple[tuple[str, float], ...]:
        return tuple(ranking[:MAX_SUGGESTED_CLASSES])

    def match_class(self, values: Any, classes: Sequence[str], name: str) -> BoolArray:
        """Return which predictions contain the class ``name``."""
        return np.asarray(values == name)

    def count_classes(self, values: Any, classes: Sequence[str]) -> Counter[str]:
        return Counter(values.tolist())


class NumberFormat(ClassFormat):
    interval_columns = "low", "high"

    def create_empty_column(self, row_count: int) -> LabelArray:
        return np.full(row_count, np.nan)

    def build_columns(
        self, values: Any, classes: Sequence[str], is_known: BoolArray, interval: Sequence[FloatArray] = ()
    ) -> dict[str, Any]:
        """Round each row to about 1% of its interval's width. With a tolerance, ``round_predictions`` gives the label."""
        low, high = interval
        scale = np.where(np.isfinite(high - low), high - low, np.abs(values))
        labels, low, high = (round_to_scale(each, scale) for each in (values, low, high))
        if self.codec.tolerance is not None:
            labels = np.where(scale > 0, round_predictions(values, self.codec.tolerance), values)
        columns = {"label": labels, "low": np.minimum(low, labels), "high": np.maximum(high, labels)}
        return {title: np.where(is_known, each, np.nan) for title, each in columns.items()}

    def format_labels(self, values: Any, data: TrainingData) -> list[str]:
        return list(map(self.codec.encode, self._round_suggestions(values, data)))

    def can_suggest(self, data: TrainingData) -> bool:
        return len(set(data.labels.values)) > 1

    def build_suggestions(self, model: Model, rows: IntArray) -> list[Assignment]:
        labels = self.format_labels(model.suggest(rows), model.training_data)
        intervals = self._round_suggestions(
            np.array(model.suggest_interval(rows, INTERVAL_LEVEL)), model.training_data
        )
        return [
            Assignment(row, "label", ((label, 1.0),), (low, high) if np.isfinite(high - low) else None)
            for row, label, (low, high) in zip(rows.tolist(), labels, intervals.T.tolist(), strict=True)
        ]

    def _round_suggestions(self, values: FloatArray, data: TrainingData) -> FloatArray:
        """Round to about 1% of the labels' interquartile range, and keep at least two significant digits."""
        low, high = np.percentile(np.unique(data.labels.values), [25, 75])
        return round_to_scale(values, np.minimum(high - low, 10 * np.abs(values)))


class TagsFormat(ClassFormat):
    def build_columns(
        self, values: Any, classes: Sequence[str], is_known: BoolArray, interval: Sequence[FloatArray] = ()
    ) -> dict[str, Any]:
        names, column = np.array(classes, dtype=object), self.create_empty_column(len(values))
        for row in np.flatnonzero(is_known):
            column[row] = names[values[row]].tolist()
        return {"label": column}

    def can_suggest(self, data: TrainingData) -> bool:
        return data.likelihood.width > 0

    def truncate_ranking(self, ranking: list[tuple[str, float]]) -> tuple[tuple[str, float], ...]:
        return tuple(pair for rank, pair in enumerate(ranking) if rank < MAX_SUGGESTED_TAGS or pair[1] > 0.5)

    def match_class(self, values: Any, classes: Sequence[str], name: str) -> BoolArray:
        return np.asarray(values[:, np.array(classes, dtype=object) == name].any(axis=1))

    def count_classes(self, values: Any, classes: Sequence[str]) -> Counter[str]:
        return Counter(dict(zip(classes, values.sum(axis=0).tolist(), strict=True)))


def create_output_format(codec: LabelCodec) -> ClassFormat:
    return {"class": ClassFormat, "number": NumberFormat, "tags": TagsFormat}[codec.kind](codec)


def round_predictions(values: FloatArray, tolerance: float) -> FloatArray:
    """Round to about 1% of ``tolerance``, and keep three significant digits.

    The checks measure these rounded values, so they must not depend on the checks, as a conformal interval does.
    """
    return round_to_scale(values, np.minimum(tolerance, np.abs(values)))


def round_to_scale(values: FloatArray, scale: FloatArray) -> FloatArray:
    """Round each value to the largest power of ten that is at most 1% of its ``scale``. A scale of 0 keeps it."""
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log10(scale)) - 2
        # Powers of ten with a positive exponent are exact, so both branches give the nearest float to the decimal.
        power = 10.0 ** np.abs(exponent)
        rounded = np.where(exponent < 0, np.rint(values * power) / power, np.rint(values / power) * power)
    return np.where(np.isfinite(rounded), rounded, values) + 0.0
