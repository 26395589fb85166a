"""The interface of a kind of label.

A label is encoded as a row of *targets*. A *link* maps the posterior mean to a predictive *distribution*: a row of
probabilities, or a value and its spread. A *decision* on that distribution gives the predicted label.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray, LabelArray
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.likelihoods.label_noise import NoiseModel

#: A linear map from values at the labelled rows to the prediction at each from all the others.
LeaveOneOutPredictor = Callable[[FloatArray], FloatArray]


class LeaveOneOut(NamedTuple):
    """The targets of some labels, and their leave-one-out predictions."""

    targets: FloatArray  # (l, width)
    mean: FloatArray  # (l, width)
    variance: FloatArray  # (l,) up to a common factor
    confirmed: BoolArray  # (l,) whether the label was given twice

    def select(self, indices: IntArray) -> "LeaveOneOut":
        return LeaveOneOut._make(array[indices] for array in self)


class Link(Protocol):
    """Maps rows of the posterior mean to predictive distributions. Its fields are numbers and arrays."""

    def __call__(self, mean: FloatArray) -> FloatArray: ...

    def shrink(self, distributions: FloatArray, shrinkage: FloatArray) -> FloatArray:
        """Return less confident distributions with the same decisions. `shrinkage` is between 0 and 1."""


class Likelihood(Protocol):
    """A kind of label. Its targets Y and the mean F have `width` columns."""

    #: Whether the columns are mutually exclusive classes.
    exclusive: ClassVar[bool]
    #: Whether labels are unbounded numbers. The link then takes the variance as an additional column.
    continuous: ClassVar[bool]
    link_type: ClassVar[Any]

    @classmethod
    def from_labels(
        cls, values: Iterable[Any], names: Iterable[Any] = (), tolerance: float | None = None
    ) -> "Likelihood":
        """Return the likelihood of the label `values`, with the additional classes or tags `names`."""

    @property
    def names(self) -> tuple[Any, ...]:
        """The classes or tags, sorted."""

    @property
    def width(self) -> int: ...

    def list_names(self, label: Any) -> tuple[Any, ...]:
        """Return the classes or tags of `label`."""

    def differ(self, label: Any, expected: Any) -> bool:
        """Return whether `label` counts as an error if the true label is `expected`."""

    def encode(self, values: Sequence[Any]) -> FloatArray:
        """Return a row of targets for each label."""

    def expand_columns(self, matrix: FloatArray, names: tuple[Any, ...]) -> FloatArray:
        """Return `matrix`, whose columns are `names`, with a column of zeros for each other name."""

    def center_targets(self, targets: FloatArray) -> FloatArray:
        """Return the targets that the hyperparameters are fitted to."""

    def clip_mean(self, mean: FloatArray) -> FloatArray:
        """Return the expected targets under `mean`, without calibration."""

    def sample_targets(self, mean: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the targets of a random label for each row of `mean`."""

    def cross_validate(
        self,
        predict: LeaveOneOutPredictor,
        targets: FloatArray,
        variance: FloatArray,
        confirmed: BoolArray,
        config: ModelConfig,
    ) -> LeaveOneOut:
        """Predict each label from the others."""

    def fit_noise_model(
        self, leave_one_out: LeaveOneOut, hinted: BoolArray, config: ModelConfig
    ) -> NoiseModel:
        """Return the model of label errors. `hinted` marks the names that have hints."""

    def score_errors(self, leave_one_out: LeaveOneOut, config: ModelConfig) -> tuple[FloatArray, LabelArray]:
        """Return how strongly the other labels contradict each label, from −1 to 1, and what they predict."""

    def fit_link(
        self, sample_mean: FloatArray, label_count: int, leave_one_out: LeaveOneOut, config: ModelConfig
    ) -> Link:
        """Return the link, given the mean at a sample of the pool."""

    def to_distributions(self, values: Sequence[Any]) -> FloatArray:
        """Return the degenerate distributions of rows with known labels."""

    def decide(self, distributions: FloatArray) -> tuple[LabelArray, FloatArray]:
        """Return each row's decision, in the format of `decode_decisions`, and its probability of being correct."""

    def decode_decisions(self, decisions: LabelArray) -> tuple[Any, IntArray]:
        """Return a sequence of labels, and the index into it of each decision."""

    def to_array(self, labels: Sequence[Any]) -> LabelArray:
        """Return labels in the public format: classes, numbers, or a boolean matrix over the tags."""
