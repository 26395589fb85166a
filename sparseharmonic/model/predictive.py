"""The predictive distributions of the pool's rows: probabilities, or values with their spreads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.evaluation.assessment import Predictions
from sparseharmonic.likelihoods.base import Link
from sparseharmonic.likelihoods.calibration import ClassLink
from sparseharmonic.model.inference import Inference
from sparseharmonic.model.pool import SAMPLE_SIZE
from sparseharmonic.model.sampling_bias import SearchRegion

BLOCK_SIZE = 1 << 17  # probabilities per block
# The weight of the model's probabilities beside the label counts of duplicate rows (Jeffreys' pseudo-count).
PSEUDO_COUNT = 0.5


class Decoder(NamedTuple):
    """Maps the posterior mean to distributions. Its fields are arrays, so that it can be stored."""

    link: Link
    labelled_rows: IntArray  # sorted, each the first of its duplicates
    label_sums: FloatArray  # (labelled rows, classes) the sum of the hard targets among those duplicates
    label_counts: IntArray  # (labelled rows,)
    fallback: FloatArray | None  # the distribution of a row that no label reaches

    def __call__(self, mean: FloatArray, first_copy: IntArray, reached: BoolArray) -> FloatArray:
        distributions = self.link(mean)
        if self.fallback is not None:
            distributions[~reached] = self.fallback
        if len(self.labelled_rows):
            indices = np.minimum(np.searchsorted(self.labelled_rows, first_copy), len(self.labelled_rows) - 1)
            duplicates = np.flatnonzero(self.labelled_rows[indices] == first_copy)
            total = self.label_sums[indices[duplicates]] + PSEUDO_COUNT * distributions[duplicates]
            distributions[duplicates] = total / (self.label_counts[indices[duplicates], None] + PSEUDO_COUNT)
        return distributions


@dataclass(frozen=True, eq=False)
class PosteriorPredictive:
    """The model's distributions, before any recalibration on validation labels. A hard label is kept."""

    inference: Inference
    region: SearchRegion | None
    reached: BoolArray
    get_mean: Callable[[IntArray | slice], FloatArray]
    link: Link

    @classmethod
    def from_exact(
        cls, inference: Inference, region: SearchRegion | None, reached: BoolArray
    ) -> "PosteriorPredictive":
        mean = region.restrict_mean(inference.exact.mean, slice(None)) if region else inference.exact.mean
        link = inference.fit_link(mean[:: len(mean) // (4 * SAMPLE_SIZE) + 1])
        return cls(
            inference,
            region,
            reached,
            mean.__getitem__,
            _normalize_class_mass(inference, link, mean, np.arange(len(mean))),
        )

    @classmethod
    def from_coarse(
        cls, inference: Inference, region: SearchRegion | None, reached: BoolArray
    ) -> "PosteriorPredictive":
        """This needs no solve."""

        def compute_mean(rows: IntArray) -> FloatArray:
            mean = inference.predict_coarse(rows)
            return region.restrict_mean(mean, rows) if region else mean

        sample_rows = inference.pool.sample_rows
        sample_mean = compute_mean(sample_rows)
        link = _normalize_class_mass(inference, inference.fit_link(sample_mean), sample_mean, sample_rows)
        return cls(
            inference,
            region,
            reached,
            lambda rows: sample_mean if rows is sample_rows else compute_mean(np.asarray(rows)),
            link,
        )

    @cached_property
    def decoder(self) -> Decoder:
        inference, config = self.inference, self.inference.pool.config
        (rows, targets, _), data = inference.raw_observations, inference.training_data
        # The posterior itself averages the numbers of duplicates.
        is_counted = data.labels.hard & (config.fit_covariance and not data.likelihood.continuous)
        labelled_rows, inverse = np.unique(rows[is_counted], return_inverse=True)
        label_sums = np.zeros((len(labelled_rows), targets.shape[1]))
        np.add.at(label_sums, inverse, targets[is_counted])
        return Decoder(self.link, labelled_rows, label_sums, np.bincount(inverse), self._compute_fallback())

    @cached_property
    @numerical_context()
    def predictions(self) -> Predictions:
        """Each row's label and confidence, computed in blocks."""
        likelihood, size = self.inference.training_data.likelihood, self.inference.pool.size
        known_rows, known_distributions = self._known
        known_decisions = likelihood.decide(known_distributions)[0]
        decisions, confidence = (
            np.empty((size, *known_decisions.shape[1:]), known_decisions.dtype),
            np.empty(size),
        )

        def decide_block(span: slice) -> None:
            decisions[span], confidence[span] = likelihood.decide(self._decode(span))

        self._decode(slice(0))  # This fills the caches before the threads start.
        thread_map(decide_block, split_range(size, max(1, BLOCK_SIZE // max(likelihood.width, 1))))
        decisions[known_rows], confidence[known_rows] = known_decisions, 1
        return Predictions(*likelihood.decode_decisions(decisions), confidence, known_rows, likelihood)

    def predict_distributions(self, rows: IntArray | None = None) -> FloatArray:
        """Return the distributions of `rows`, or of every row."""
        distributions, (known_rows, known_distributions) = (
            self._decode(slice(None) if rows is None else rows),
            self._known,
        )
        if rows is None:
            distributions[known_rows] = known_distributions
            return distributions
        indices, order = np.flatnonzero(np.isin(rows, known_rows)), np.argsort(known_rows)
        distributions[indices] = known_distributions[
            order[np.searchsorted(known_rows, rows[indices], sorter=order)]
        ]
        return distributions

    def predict_confidence(self, rows: IntArray) -> FloatArray:
        """Return the probability that each prediction is correct."""
        return self.inference.training_data.likelihood.decide(self.predict_distributions(rows))[1]

    def get_link_input(self, rows: IntArray | slice) -> FloatArray:
        """Return the mean at `rows`. For numbers, the variance is appended as a column."""
        if not self.inference.training_data.likelihood.continuous:
            return self.get_mean(rows)
        return np.column_stack([self.get_mean(rows), self.inference.predict_variance(rows)])

    def _decode(self, rows: IntArray | slice) -> FloatArray:
        return self.decoder(
            self.get_link_input(rows), self.inference.pool.first_copy[rows], self.reached[rows]
        )

    def _compute_fallback(self) -> FloatArray | None:
        """Return the label frequencies or, for numbers, their mean with the largest spread."""
        inference, config = self.inference, self.inference.pool.config
        targets, likelihood = inference.raw_observations.targets, inference.training_data.likelihood
        if self.region and self.region.unknown.any():
            # A restricted class counts as half a label, beside at least one label of another class.
            frequencies = np.where(self.region.restricted, PSEUDO_COUNT, targets.sum(axis=0))
            other_count = int(np.count_nonzero(~targets[:, self.region.restricted].any(axis=1)))
            return frequencies / (max(other_count, 1) + PSEUDO_COUNT * self.region.restricted.sum())
        if not len(targets) or config.proportions is not None:
            return None
        if likelihood.continuous:
            return self.link(np.array([[0, np.inf]]))[0]
        return targets.mean(axis=0) if config.fit_covariance else None

    @cached_property
    def _known(self) -> tuple[IntArray, FloatArray]:
        labels, likelihood = self.inference.training_data.labels, self.inference.training_data.likelihood
        return labels.rows[labels.hard], likelihood.to_distributions(labels.values)[labels.hard]


def _normalize_class_mass(inference: Inference, link: Link, mean: FloatArray, rows: IntArray) -> Link:
    """Add class mass normalisation (Zhu, Ghahramani and Lafferty, 2003), given the `mean` at `rows`.

    Each class is multiplied by its proportion, and divided by its mass on the unlabelled rows.
    """
    proportions, data = inference.pool.config.proportions, inference.training_data
    if proportions is None:
        return link
    assert isinstance(link, ClassLink)
    if isinstance(proportions, Mapping):
        expected = np.array([proportions[name] for name in data.likelihood.names], dtype=float)
    else:
        expected = inference.raw_observations.targets.sum(axis=0) + 1
    unlabelled = ~np.isin(rows, data.labels.rows)
    mass = sum(unlabelled[span] @ link(mean[span]) for span in split_range(len(mean), BLOCK_SIZE))
    return link._replace(rescaling=expected / np.maximum(mass, 1e-12))
