"""Tags, encoded as independent binary columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray, LabelArray
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.likelihoods.base import LeaveOneOut
from sparseharmonic.likelihoods.categorical import DiscreteLikelihood
from sparseharmonic.likelihoods.label_noise import NoiseModel

# Leave-one-out means are binned to this width, so that fitting the link costs the same for any number of tags.
BIN_WIDTH = 0.02


class TagLink(NamedTuple):
    """A logistic link that all tags share, as most have too few labels for their own.

    F1 is maximised by predicting a tag from a probability of F1 / 2 (Lipton, Elkan and Narayanaswamy, 2014).
    `offset` moves that probability to one half. It tapers to zero on both sides, where the link stays calibrated.
    """

    threshold: float
    slope: float
    offset: float = 0.0

    def __call__(self, mean: FloatArray) -> FloatArray:
        log_odds = self.slope * (mean.astype(float) - self.threshold)
        return expit(log_odds + np.maximum(self.offset - np.abs(log_odds + self.offset) / 2, 0))

    def shrink(self, distributions: FloatArray, shrinkage: FloatArray) -> FloatArray:
        """Only predicted tags are shrunk, since an outlier is unlikely to have every tag."""
        return distributions - shrinkage[:, None] * np.maximum(distributions - 0.5, 0)


@dataclass(frozen=True)
class Tags(DiscreteLikelihood):
    """Each row has any subset of `names`. A label is a sorted tuple."""

    exclusive: ClassVar[bool] = False
    link_type: ClassVar[Any] = TagLink

    @classmethod
    def from_labels(
        cls, values: Iterable[Any], names: Iterable[Any] = (), tolerance: float | None = None
    ) -> "Tags":
        return super().from_labels(chain.from_iterable(values), names)

    def list_names(self, label: Any) -> tuple[Any, ...]:
        return label

    def encode(self, values: Sequence[Any]) -> FloatArray:
        return 1.0 * self.to_array(values)

    def center_targets(self, targets: FloatArray) -> FloatArray:
        return targets

    def clip_mean(self, mean: FloatArray) -> FloatArray:
        return np.clip(mean, 0, 1)

    def sample_targets(self, mean: FloatArray, rng: np.random.Generator) -> FloatArray:
        return 1.0 * (rng.random(mean.shape) < mean)

    def fit_noise_model(
        self, leave_one_out: LeaveOneOut, hinted: BoolArray, config: ModelConfig
    ) -> NoiseModel:
        """A wrong label omits one of the row's tags, or adds any other."""
        has_tag, opposite = (
            leave_one_out.targets > 0,
            _compute_opposite_probabilities(leave_one_out, hinted, config),
        )
        flip_probabilities = np.where(
            has_tag, 1 / max(self.width, 1), 1 / (has_tag.sum(axis=1, keepdims=True) + 1)
        )
        wrong = (opposite / (1 - opposite) * flip_probabilities).sum(axis=1) / 2 * ~leave_one_out.confirmed
        return NoiseModel(np.full(len(has_tag), True), np.ones((1, len(has_tag))), wrong[None], config)

    def score_errors(self, leave_one_out: LeaveOneOut, config: ModelConfig) -> tuple[FloatArray, LabelArray]:
        opposite = _compute_opposite_probabilities(leave_one_out, np.zeros(self.width, bool), config)
        return 2 * opposite.max(axis=1, initial=0) - 1, (leave_one_out.targets > 0) != (opposite > 0.5)

    def fit_link(
        self, sample_mean: FloatArray, label_count: int, leave_one_out: LeaveOneOut, config: ModelConfig
    ) -> TagLink:
        link = _fit_logistic_link(leave_one_out, config)
        probabilities = link(sample_mean)
        predicted = probabilities > 0.5
        f1 = 2 * probabilities[predicted].sum() / np.maximum(predicted.sum() + probabilities.sum(), 1e-9)
        return link._replace(offset=-float(logit(max(f1, 0.5) / 2)))

    def decide(self, distributions: FloatArray) -> tuple[LabelArray, FloatArray]:
        return distributions > 0.5, np.maximum(distributions, 1 - distributions).prod(axis=1)

    def decode_decisions(self, decisions: LabelArray) -> tuple[Any, IntArray]:
        packed = np.packbits(np.column_stack([decisions, np.zeros(len(decisions), bool)]), axis=1)
        keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return tuple(tuple(compress(self.names, row)) for row in decisions[first].tolist()), inverse

    def to_array(self, labels: Sequence[Any]) -> LabelArray:
        indicators = np.zeros((len(labels), self.width), bool)
        rows = np.repeat(np.arange(len(labels)), np.fromiter(map(len, labels), np.intp))
        indicators[rows, self.codes(chain.from_iterable(labels))] = True
        return indicators


def _compute_opposite_probabilities(
    leave_one_out: LeaveOneOut, hinted: BoolArray, config: ModelConfig
) -> FloatArray:
    """Return for each label and tag the probability of the opposite value. It is 0 for a tag with a single label."""
    targets = leave_one_out.targets
    opposite = np.abs(targets - _fit_logistic_link(leave_one_out, config)(leave_one_out.mean))
    opposite += (0.5 - opposite) * 2 / (len(targets) + 2)  # the rule of succession
    return opposite * (hinted | (targets.sum(axis=0) > 1))


def _fit_logistic_link(leave_one_out: LeaveOneOut, config: ModelConfig) -> TagLink:
    """Return the posterior mean over a grid. Tags with a single label have no leave-one-out prediction."""
    columns = leave_one_out.targets.sum(axis=0) > 1
    means, bins = np.unique(
        np.round(leave_one_out.mean[:, columns].ravel() / BIN_WIDTH) * BIN_WIDTH, return_inverse=True
    )
    totals, positives = np.bincount(bins), np.bincount(bins, leave_one_out.targets[:, columns].ravel())
    z_scores = np.linspace(-4, 4, 65)
    thresholds, slopes = (
        config.tag_threshold.transform(z_scores),
        4 * config.inverse_temperature.transform(z_scores),
    )
    log_odds = slopes[:, None, None] * (means - thresholds[:, None])
    log_prior = -(z_scores[:, None] ** 2 + z_scores**2) / 2
    weights = softmax(log_odds @ positives - np.logaddexp(0, log_odds) @ totals + log_prior)
    return TagLink(float(weights.sum(axis=0) @ thresholds), float(weights.sum(axis=1) @ slopes))
