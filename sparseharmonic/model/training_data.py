"""The immutable inputs of a model: training labels, hints and the validation sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.cache import compute_digest
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.evaluation.validation_sample import ValidationSample
from sparseharmonic.labeling import JobState, TrainingLabel
from sparseharmonic.likelihoods.base import Likelihood
from sparseharmonic.likelihoods.kinds import KINDS
from sparseharmonic.model.pool import Pool
from sparseharmonic.model.prior_mean import ClassPrototypes, Hint, WeakLabels


class Label(NamedTuple):
    value: Any
    weight: float = inf  # Infinite for a hard label.
    confirmed: bool = False  # At least two annotations agree with it.
    corrected: bool = False  # An annotation disagrees with it.
    search_class: Any = None  # The class or tag whose active search selected the row.


@dataclass(frozen=True, eq=False)
class LabelSet:
    """The label of each labeled row, in labeling order."""

    by_row: Mapping[int, Label] = field(default_factory=dict)

    @classmethod
    def from_state(
        cls, state: JobState, searches: Mapping[int, Any], decode: Callable[[Any], Any] | None = None
    ) -> "LabelSet":
        """Return a job's training labels. ``searches`` maps a row to the class whose active search selected it."""

        @cache  # Rows with equal labels share one object.
        def convert_label(label: TrainingLabel, search_class: Any) -> Label:
            value, weight, confirmed, corrected = label
            return Label(
                decode(value) if decode else value, weight or inf, confirmed, corrected, search_class
            )

        return cls({row: convert_label(label, searches.get(row)) for row, label in state.labels.items()})

    def update_from_state(self, before: JobState, after: JobState, searches: Mapping[int, Any]) -> "LabelSet":
        """Return ``from_state(after, searches)``, reusing these labels, which must be those of ``before``."""
        if after.labels is before.labels:
            return self
        count, rows, values = len(self), list(after.labels), list(after.labels.values())
        if not count or rows[:count] != list(before.labels) or values[:count] != list(before.labels.values()):
            return self.from_state(after, searches)
        new = self.from_state(
            replace(after, labels=dict(zip(rows[count:], values[count:], strict=True))), searches
        )
        labels = LabelSet({**self.by_row, **new.by_row})
        vars(labels)["values"] = self.values + new.values  # Fills the cached property.
        return labels

    def __len__(self) -> int:
        return len(self.by_row)

    @cached_property
    def rows(self) -> IntArray:
        return np.fromiter(self.by_row, np.intp)

    @cached_property
    def values(self) -> list[Any]:
        return [label.value for label in self.by_row.values()]

    @cached_property
    def weights(self) -> FloatArray:
        return np.array([label.weight for label in self.by_row.values()], dtype=float)

    @property
    def hard(self) -> BoolArray:
        return np.isinf(self.weights)

    @property
    def confirmed(self) -> BoolArray:
        return np.array([label.confirmed for label in self.by_row.values()], dtype=bool)

    @property
    def corrections(self) -> int:
        return sum(label.corrected for label in self.by_row.values())

    def get_search_mask(self, names: Sequence[Any]) -> BoolArray:
        """Return a (labels, names) mask of whether the active search for each name selected the row."""
        columns = {name: index for index, name in enumerate(names)}
        indices = np.array([columns.get(label.search_class, -1) for label in self.by_row.values()], np.intp)
        return indices[:, None] == np.arange(len(names))

    def take_first(self, count: int) -> "LabelSet":
        """Return the earliest ``count`` labels."""
        return LabelSet(dict(islice(self.by_row.items(), count)))

    def subsample_indices(self, count: int) -> IntArray:
        """Return the indices of up to ``count`` labels, selected and ordered by a hash of their rows."""
        return np.argsort(self.rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))[:count]

    @cached_property
    def digest(self) -> str:
        searches = [label.search_class for label in self.by_row.values()]
        return compute_digest(
            self.rows, self.values, self.weights, self.confirmed, self.corrections, searches
        )


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The labels and hints that train a model, and the checks that evaluate and calibrate it."""

    labels: LabelSet = field(default_factory=LabelSet)
    prototypes: ClassPrototypes | None = None
    weak_labels: WeakLabels | None = None
    checks: ValidationSample = field(default_factory=ValidationSample)
    #: The rows with uninformative features, which get no prediction unless they are labeled.
    uninformative_rows: frozenset[int] = frozenset()
    #: The target type: "class", "number", or "tags", whose labels are sorted tuples.
    kind: str = "class"
    #: A predicted number is wrong if its absolute error exceeds this.
    tolerance: float | None = None

    @property
    def hints(self) -> list[Hint]:
        return [hint for hint in (self.prototypes, self.weak_labels) if hint is not None]

    def get_hinted_mask(self, min_count: int = 1) -> BoolArray:
        """Return a mask of the target's names that occur in a hint with at least ``min_count`` classes."""
        names = {name for hint in self.hints if len(hint.classes) >= min_count for name in hint.classes}
        return np.array([name in names for name in self.likelihood.names], dtype=bool)

    @cached_property
    def likelihood(self) -> Likelihood:
        """The likelihood over the classes or tags that occur in a label or a hint."""
        hinted_names = (name for hint in self.hints for name in hint.classes)
        return KINDS[self.kind].from_labels(self.labels.values, hinted_names, self.tolerance)

    @cached_property
    def validation_likelihood(self) -> Likelihood:
        """The same as ``target``, with the classes or tags that occur only in checks."""
        return KINDS[self.kind].from_labels(
            self.checks.labels.values(), self.likelihood.names, self.tolerance
        )

    @property
    def classes(self) -> tuple[Any, ...]:
        return self.validation_likelihood.names

    @property
    def is_empty(self) -> bool:
        """Whether there is neither a label nor a hint."""
        return not (len(self.labels) or self.likelihood.width)

    def require_tolerance(self) -> None:
        if self.likelihood.continuous and self.tolerance is None:
            raise ValueError("give a tolerance: a number counts as wrong if its absolute error exceeds it")

    def compute_reached(self, pool: Pool) -> BoolArray:
        """Return a mask of the rows that are connected to a label or a hint."""
        rows = self.labels.rows
        if self.prototypes is not None:
            mask = np.full(pool.size, True)
        else:
            mask = pool.find_reached_rows(
                rows if self.weak_labels is None else np.append(rows, self.weak_labels.rows)
            )
        mask[list(self.uninformative_rows.difference(rows.tolist()))] = False
        return mask

    @property
    def training_digest(self) -> str:
        return compute_digest(
            self.kind, self.tolerance, self.labels.digest, *(hint.digest for hint in self.hints)
        )

    @property
    def digest(self) -> str:
        """A hash of everything that the predictions depend on."""
        return compute_digest(self.training_digest, sorted(self.checks.labels.items()))
