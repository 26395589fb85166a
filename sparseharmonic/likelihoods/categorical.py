"""Classes, encoded one-hot."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray, LabelArray
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.likelihoods import calibration
from sparseharmonic.likelihoods.base import LeaveOneOut, LeaveOneOutPredictor
from sparseharmonic.likelihoods.calibration import ClassLink, project_to_simplex
from sparseharmonic.likelihoods.label_noise import Z_GRID, NoiseModel

# Time and memory grow as rows × classes. More classes than this are probably ids or free text.
MAX_CLASSES = 10_000
MAX_CLASSES_ON_ANY_POOL = 5000


@dataclass(frozen=True)
class DiscreteLikelihood(ABC):
    """The base of classes and tags, with a column for each of the sorted `names`."""

    names: tuple[Any, ...]

    continuous: ClassVar[bool] = False

    @classmethod
    def from_labels(
        cls, values: Iterable[Any], names: Iterable[Any] = (), tolerance: float | None = None
    ) -> Self:
        distinct = {*values, *names}
        examples = {isinstance(value, str): value for value in distinct}
        if len(examples) > 1:
            raise ValueError(
                f"labels must be all strings or all integers, but there are {examples[True]!r} and {examples[False]!r}"
            )
        return cls(tuple(sorted(distinct)))

    @property
    def width(self) -> int:
        return len(self.names)

    def codes(self, values: Iterable[Any]) -> IntArray:
        """Return the column index of each value."""
        return np.fromiter(map(self._column_indices.__getitem__, values), np.intp)

    def differ(self, label: Any, expected: Any) -> bool:
        return bool(label != expected)

    @abstractmethod
    def encode(self, values: Sequence[Any]) -> FloatArray: ...

    def expand_columns(self, matrix: FloatArray, names: tuple[Any, ...]) -> FloatArray:
        if names == self.names:
            return matrix
        expanded = np.zeros((len(matrix), self.width), matrix.dtype)
        expanded[:, self.codes(names)] = matrix
        return expanded

    def cross_validate(
        self,
        predict: LeaveOneOutPredictor,
        targets: FloatArray,
        variance: FloatArray,
        confirmed: BoolArray,
        config: ModelConfig,
    ) -> LeaveOneOut:
        return LeaveOneOut(targets, predict(targets), variance, confirmed)

    def to_distributions(self, values: Sequence[Any]) -> FloatArray:
        return self.encode(values)

    @cached_property
    def _column_indices(self) -> dict[Any, int]:
        return {name: index for index, name in enumerate(self.names)}


@dataclass(frozen=True)
class Categorical(DiscreteLikelihood):
    """Each row has one class out of `names`."""

    exclusive: ClassVar[bool] = True
    link_type: ClassVar[Any] = ClassLink

    def list_names(self, label: Any) -> tuple[Any, ...]:
        return (label,)

    def encode(self, values: Sequence[Any]) -> FloatArray:
        return self._encode_codes(self.codes(values))

    def center_targets(self, targets: FloatArray) -> FloatArray:
        return targets - targets.sum(axis=-1, keepdims=True) / max(self.width, 1)

    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return project_to_simplex(mean)

    def sample_targets(self, mean: FloatArray, rng: np.random.Generator) -> FloatArray:
        """The samples are stratified."""
        quantiles = (rng.permutation(len(mean)) + rng.random()) / len(mean)
        cumulative = np.cumsum(project_to_simplex(mean), axis=1)
        return self._encode_codes((cumulative[:, :-1] < quantiles[:, None]).sum(axis=1))

    def fit_noise_model(
        self, leave_one_out: LeaveOneOut, hinted: BoolArray, config: ModelConfig
    ) -> NoiseModel:
        """A wrong label is uniform over the other classes. The only label of a class without hints is not testable."""
        targets, mean, _, confirmed = leave_one_out
        codes = targets.argmax(axis=1)
        testable = (hinted | (targets.sum(axis=0) > 1))[codes]
        correct = calibration.compute_label_probabilities(mean[testable], codes[testable], config)
        # By the rule of succession, a correct label is in a region without other labels with this probability.
        correct += (1 / self.width - correct) * 2 / (len(codes) + 2)
        wrong = (1 - correct) / max(self.width - 1, 1) * ~confirmed[testable]
        return NoiseModel(testable, correct, wrong, config, -(Z_GRID**2) / 2)

    def score_errors(self, leave_one_out: LeaveOneOut, config: ModelConfig) -> tuple[FloatArray, LabelArray]:
        """The score is the largest probability of another class, minus that of the label."""
        probabilities, is_label = project_to_simplex(leave_one_out.mean), leave_one_out.targets > 0
        scores = np.where(is_label, 0, probabilities).max(axis=1) - probabilities[is_label]
        codes = np.where(scores > 1e-9, probabilities.argmax(axis=1), is_label.argmax(axis=1))
        return scores, np.array(self.names)[codes]

    def fit_link(
        self, sample_mean: FloatArray, label_count: int, leave_one_out: LeaveOneOut, config: ModelConfig
    ) -> ClassLink:
        codes = leave_one_out.targets.argmax(axis=1)
        testable = np.bincount(codes)[codes] > 1
        return ClassLink(
            calibration.fit_inverse_temperature(leave_one_out.mean[testable], codes[testable], config),
            calibration.compute_balance_factors(sample_mean, label_count, config.overdispersion)
            if config.balance_classes
            else None,
        )

    def decide(self, distributions: FloatArray) -> tuple[LabelArray, FloatArray]:
        codes = distributions.argmax(axis=1)
        return codes, np.take_along_axis(distributions, codes[:, None], axis=1)[:, 0]

    def decode_decisions(self, decisions: LabelArray) -> tuple[Any, IntArray]:
        return self.names, decisions

    def to_array(self, labels: Sequence[Any]) -> LabelArray:
        return np.array(self.names)[self.codes(labels)]

    def _encode_codes(self, codes: IntArray) -> FloatArray:
        return 1.0 * (codes[..., None] == np.arange(self.width))


def check_class_count(class_count: int, row_count: int) -> None:
    if class_count > MAX_CLASSES or class_count > max(MAX_CLASSES_ON_ANY_POOL, row_count // 2):
        raise ValueError(
            f"that would make {class_count:,} classes for {row_count:,} rows. Are the labels ids, or free text? The "
            f"limit is {MAX_CLASSES:,} classes, and past {MAX_CLASSES_ON_ANY_POOL:,} there must be two rows for each"
        )
