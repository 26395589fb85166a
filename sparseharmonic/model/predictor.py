"""Predictions for new points, without a solve."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.cache import Arrays
from sparseharmonic._utils.typing import BoolArray, FloatArray, LabelArray
from sparseharmonic.evaluation.conformal import Conformal
from sparseharmonic.evaluation.platt import Platt
from sparseharmonic.gp.kernels import KernelExpansion
from sparseharmonic.graph.out_of_sample import NeighborIndex
from sparseharmonic.likelihoods import kinds
from sparseharmonic.likelihoods.base import Likelihood
from sparseharmonic.model.pool import create_sources
from sparseharmonic.model.predictive import Decoder, PosteriorPredictive
from sparseharmonic.neighbors.space import Points


class Prediction(NamedTuple):
    """The results for new points."""

    values: LabelArray  # classes, numbers, or a boolean matrix over the tags
    confidence: FloatArray  # the probability that the value is correct
    distributions: FloatArray  # a probability for each class or tag, or a number and its spread
    unfamiliar: FloatArray  # the out-of-distribution score
    reached: BoolArray


class IntervalEstimator(NamedTuple):
    """Conformal intervals that are clipped at `minimum`."""

    conformal: Conformal
    minimum: float = -np.inf

    def compute_interval(self, distributions: FloatArray, level: float) -> tuple[FloatArray, FloatArray]:
        low, high = self.conformal.compute_interval(distributions, level)
        return np.maximum(low, self.minimum), high


class Recalibration(NamedTuple):
    """Platt scaling of the confidence, fitted to the validation labels."""

    likelihood: Likelihood
    platt: Platt

    def scale_confidence(self, confidence: FloatArray) -> FloatArray:
        if self.likelihood.exclusive:
            return self.platt.calibrate_maximum(confidence, self.likelihood.width)
        return self.platt(confidence)

    def scale_distributions(self, distributions: FloatArray) -> FloatArray:
        """Only for classes is the confidence an entry of the distribution."""
        return self.platt.calibrate_rows(distributions) if self.likelihood.exclusive else distributions

    def create_prediction(
        self, distributions: FloatArray, unfamiliar: FloatArray, reached: BoolArray
    ) -> Prediction:
        decisions, confidence = self.likelihood.decide(distributions)
        labels, indices = self.likelihood.decode_decisions(decisions)
        values = mask_unknown(self.likelihood, self.likelihood.to_array(labels)[indices], confidence)
        return Prediction(
            values,
            self.scale_confidence(confidence),
            self.scale_distributions(distributions),
            unfamiliar,
            reached,
        )


@dataclass(frozen=True, eq=False)
class Predictor:
    """A new point gets the mean of its neighbours in the pool, and the kernel expansion at its own features."""

    likelihood: Likelihood
    mean: FloatArray  # (n, columns) the input of the link, minus the expansion
    expansion: KernelExpansion | None
    reached: BoolArray  # (n,)
    decoder: Decoder
    platt: Platt
    conformal: IntervalEstimator
    max_shrinkage: float  # Shrinkage starts at this out-of-distribution score, and rises to this fraction.

    @classmethod
    def from_posterior(
        cls, exact: PosteriorPredictive, platt: Platt, intervals: IntervalEstimator
    ) -> "Predictor":
        inference, mean = exact.inference, exact.get_link_input(slice(None))
        likelihood, shrinkage = inference.training_data.likelihood, inference.pool.config.max_shrinkage
        if inference.feature_mean is not None:
            mean = mean.astype(np.result_type(mean, inference.feature_mean))
            mean[:, : likelihood.width] -= inference.feature_mean
        return cls(
            likelihood, mean, inference.expansion, exact.reached, exact.decoder, platt, intervals, shrinkage
        )

    @property
    def classes(self) -> LabelArray:
        return np.array(self.likelihood.names)

    @numerical_context()
    def __call__(self, index: NeighborIndex, X: Any) -> Prediction:
        """Each point's results are independent of the other points."""
        nearest = index.link_points(X)
        links, unfamiliar = nearest.links, index.score_outliers(nearest)
        equal_rows = np.where(np.diff(links.indptr) == 1, links.indices[links.indptr[:-1]], -1)
        linked_rows, columns = np.unique(links.indices, return_inverse=True)
        links = type(links)((links.data, columns, links.indptr), (links.shape[0], len(linked_rows)))
        mean, reached = links @ self.mean[linked_rows], links @ self.reached[linked_rows] > 0.5
        if self.expansion is not None:
            features, pool_points = index.features, index.points
            points = Points(features.transform(X), pool_points.space)
            sources = create_sources(points, pool_points.is_sparse, features.transform_sparse_sources(X))
            mean[:, : self.likelihood.width] += self.expansion.evaluate(
                sources, np.arange(len(mean)), np.float64
            )
        shrinkage = (
            np.interp(unfamiliar, (self.max_shrinkage, 1), (0, self.max_shrinkage))
            * (nearest.distances[:, 0] > 0)
            * reached
        )
        distributions = self.decoder.link.shrink(self.decoder(mean, equal_rows, reached), shrinkage)
        return Recalibration(self.likelihood, self.platt).create_prediction(
            distributions, unfamiliar, reached
        )

    def to_arrays(self) -> Arrays:
        link, (conformal, minimum) = self.decoder.link, self.conformal
        values: dict[str, Any] = {
            "likelihood": kinds.serialize_likelihood(self.likelihood),
            "mean": self.mean,
            "reached": self.reached,
            "platt": self.platt,
            "minimum": minimum,
            "max_shrinkage": self.max_shrinkage,
            **self.decoder._asdict(),
            "link": None,
            **conformal._asdict(),
            **{f"link.{name}": getattr(link, name) for name in self.likelihood.link_type._fields},
        }
        if self.expansion is not None:
            values |= {f"expansion.{name}": value for name, value in self.expansion.to_arrays().items()}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Predictor":
        def select_prefix(prefix: str) -> Arrays:
            return {
                name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)
            }

        likelihood, expansion = (
            kinds.deserialize_likelihood(str(arrays["likelihood"])),
            select_prefix("expansion."),
        )
        link = likelihood.link_type(**{name: value[()] for name, value in select_prefix("link.").items()})
        return cls(
            likelihood,
            arrays["mean"],
            KernelExpansion.from_arrays(expansion) if expansion else None,
            arrays["reached"],
            Decoder(
                link,
                arrays["labelled_rows"],
                arrays["label_sums"],
                arrays["label_counts"],
                arrays.get("fallback"),
            ),
            Platt(*arrays["platt"].tolist()),
            IntervalEstimator(
                Conformal._make(arrays[name] for name in Conformal._fields), float(arrays["minimum"])
            ),
            float(arrays["max_shrinkage"]),
        )


def mask_unknown(likelihood: Likelihood, labels: LabelArray, confidence: FloatArray) -> LabelArray:
    """Replace the only known class where it is improbable: with "" if it is a string, and otherwise with −1."""
    if not likelihood.exclusive or likelihood.width > 1 or (confidence >= 0.5).all():
        return labels
    (name,) = likelihood.names
    return np.where(confidence >= 0.5, labels, "" if isinstance(name, str) else -1 - (name == -1))
