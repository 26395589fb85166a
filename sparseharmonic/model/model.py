"""The model of a pool and its training data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.cache import Arrays
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray, LabelArray
from sparseharmonic.evaluation.assessment import Assessment
from sparseharmonic.evaluation.conformal import Conformal
from sparseharmonic.evaluation.platt import Platt, fit_platt
from sparseharmonic.gp.dense_posterior import DensePosterior
from sparseharmonic.graph import get_neighbor_index
from sparseharmonic.likelihoods.regression import NumberLink
from sparseharmonic.model.diagnostics import Explanation, Suspects
from sparseharmonic.model.inference import Inference, fit_inference
from sparseharmonic.model.pool import KernelPool, Pool
from sparseharmonic.model.predictive import PosteriorPredictive
from sparseharmonic.model.predictor import (
    IntervalEstimator,
    Prediction,
    Predictor,
    Recalibration,
    mask_unknown,
)
from sparseharmonic.model.sampling_bias import SearchRegion, find_search_region
from sparseharmonic.model.stopping import have_classes_converged
from sparseharmonic.model.training_data import TrainingData


def fit(pool: Pool, training_data: TrainingData) -> "Model":
    """Return the model. Each result is computed on first use, from these two arguments alone."""
    return Model(pool, training_data)


@dataclass(frozen=True, eq=False)
class Model:
    """Confidence is recalibrated on the validation labels. A row with a training or validation label keeps it.

    Coarse results come from the coarse process, and need no solve.
    """

    pool: Pool
    training_data: TrainingData

    @cached_property
    def inference(self) -> Inference:
        return self._get_cached("inference", lambda: fit_inference(self.pool, self.training_data))

    @cached_property
    def checkpoint_inference(self) -> Inference:
        """The inference behind queries and coarse results. It reuses the hyperparameters of the latest checkpoint."""
        return self._get_cached(
            "checkpoint inference", lambda: fit_inference(self.pool, self.training_data, at_checkpoint=True)
        )

    @cached_property
    def reached(self) -> BoolArray:
        """Whether the labels or hints give information about each row."""
        reached, region = self.training_data.compute_reached(self.pool), self._search_region
        return reached if region is None else reached & ~region.unknown

    @cached_property
    def conformal(self) -> IntervalEstimator:
        return self._fit_intervals(self._exact)

    @property
    def predictor(self) -> Predictor:
        def build() -> Arrays:
            return Predictor.from_posterior(
                self._exact, self._recalibration.platt, self.conformal
            ).to_arrays()

        return Predictor.from_arrays(
            self.pool.cache.get_arrays("predictor", build, self.training_data.digest)
        )

    def predict(self, rows: IntArray | None = None) -> tuple[LabelArray, FloatArray]:
        """Return the labels of `rows` or of every row, and the probability that each is correct.

        The labels are classes, numbers, or a boolean matrix over the tags.
        """
        predictions, likelihood = self._exact.predictions, self.training_data.validation_likelihood
        validation_labels = self.training_data.checks.labels
        labels = likelihood.to_array(predictions.classes)[predictions.codes]
        labels = mask_unknown(self.training_data.likelihood, labels, predictions.confidence)
        confidence = np.array(self._recalibration.scale_confidence(predictions.confidence))
        labels[list(validation_labels)] = likelihood.to_array(list(validation_labels.values()))
        confidence[predictions.labeled_rows] = confidence[list(validation_labels)] = 1
        return (labels, confidence) if rows is None else (labels[rows], confidence[rows])

    def predict_interval(self, level: float, rows: IntArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the bounds of the prediction interval of `rows`, or of every row."""
        return self.conformal.compute_interval(self.predict_proba(rows), level)

    @numerical_context()
    def predict_proba(self, rows: IntArray | None = None) -> FloatArray:
        """Return the distributions of `rows` or of every row, over the classes of all labels and hints."""
        distributions = self._exact.predict_distributions(rows)
        labels, validation_labels = self.training_data.labels, self.training_data.checks.labels
        if not validation_labels:
            return distributions
        rows = np.arange(self.pool.size) if rows is None else rows
        scaled, is_known = (
            self._recalibration.scale_distributions(distributions),
            np.isin(rows, labels.rows[labels.hard]),
        )
        scaled[is_known] = distributions[is_known]
        scaled, indices = self._expand_columns(scaled), np.flatnonzero(np.isin(rows, list(validation_labels)))
        scaled[indices] = self.training_data.validation_likelihood.to_distributions(
            [validation_labels[row] for row in rows[indices].tolist()]
        )
        return scaled

    @numerical_context()
    def predict_new(self, X: Any) -> Prediction:
        """Return the results for points that are not in the pool."""
        pool = self.pool
        if isinstance(pool, KernelPool):
            prediction = self._predict_by_kernel(pool, X)
        else:
            assert pool.neighbor_graph is not None
            prediction = self.predictor(get_neighbor_index(pool.neighbor_graph), X)
        values = prediction.values if prediction.values.ndim == 1 else self._expand_columns(prediction.values)
        return prediction._replace(
            values=values, distributions=self._expand_columns(prediction.distributions)
        )

    @numerical_context()
    def suggest(self, rows: IntArray) -> FloatArray:
        """Return the coarse numbers, or probabilities over the likelihood's names, of rows without a hard label."""
        distributions = self._fit_recalibration(self._coarse).scale_distributions(
            self._coarse.predict_distributions(rows)
        )
        return distributions[:, 0] if self.training_data.likelihood.continuous else distributions

    @numerical_context()
    def suggest_interval(self, rows: IntArray, level: float) -> tuple[FloatArray, FloatArray]:
        """Return the bounds of the coarse prediction interval of `rows`."""
        return self._fit_intervals(self._coarse).compute_interval(
            self._coarse.predict_distributions(rows), level
        )

    def assessment(self, withheld: BoolArray | None = None) -> Assessment:
        """Compare the predictions with the validation labels. Rows whose prediction is `withheld` count as errors."""
        self.training_data.require_tolerance()
        predictions = (
            self._exact.predictions if withheld is None else self._exact.predictions.mask_rows(withheld)
        )
        return Assessment(self.training_data.checks, predictions, len(self.training_data.labels))

    @numerical_context()
    def estimate_errors(self, label_counts: list[int]) -> list[float]:
        """Return the coarse estimate of the error rate after each of the increasing `label_counts`."""
        platt, rows, labels = (
            self._fit_recalibration(self._coarse).platt,
            self.pool.sample_rows,
            self.training_data.labels,
        )
        errors = []
        for count in reversed(label_counts):  # Each then reuses the previous factorisation.
            confidence = self._replay_coarse(count).predict_confidence(rows)
            is_known = np.isin(rows, labels.rows[:count][labels.hard[:count]])
            errors.append(float(np.mean(np.where(is_known, 0, 1 - platt(confidence)))))
        return errors[::-1]

    @numerical_context()
    def has_converged(self, min_gain: float = 0.01) -> bool:
        """Return whether the latest third of the labels changed the error by less than `min_gain`, and no class much."""
        data, count = self.training_data, len(self.training_data.labels)
        earlier_count, values, likelihood = 2 * count // 3, data.labels.values, data.likelihood
        if count < self.pool.config.min_stopping_labels or len(set(values)) < 2:
            return False
        if likelihood.from_labels(values).names != likelihood.from_labels(values[:earlier_count]).names:
            return False
        if 1 - self.reached.mean() > min_gain or data.classes != likelihood.names:
            return False
        if np.ptp(self.estimate_errors([earlier_count, (earlier_count + count) // 2, count])) >= min_gain:
            return False
        return likelihood.continuous or have_classes_converged(
            self._coarse, self._replay_coarse(earlier_count), min_gain
        )

    @numerical_context()
    def suspects(self) -> Suspects:
        self._require_labels()
        rows = self.training_data.labels.rows
        scores, suggested = self.training_data.likelihood.score_errors(
            self.inference.leave_one_out, self.pool.config
        )
        order = np.lexsort((rows, -scores))
        suggested = suggested[order] if suggested.ndim == 1 else self._expand_columns(suggested[order])
        return Suspects(rows[order], scores[order], suggested)

    @numerical_context()
    def compute_error_probabilities(self, expected: int = 0) -> FloatArray:
        """Return each label's probability of being wrong, in the order of the labels.

        Corrections count towards the error rate, and so do `expected` additional ones.
        """
        if not len(labels := self.training_data.labels):
            return np.zeros(0)
        return self.checkpoint_inference.noise_model.compute_error_probabilities(
            labels.corrections + expected
        )

    @numerical_context()
    def explain(self, row: int, count: int | None = 5, *, coarse: bool = False) -> Explanation:
        labels, predictive, likelihood = (
            self.training_data.labels,
            self._coarse if coarse else self._exact,
            self.training_data.likelihood,
        )
        influence = predictive.inference.compute_influence(row, coarse=coarse)
        order = np.argsort(-np.abs(influence), kind="stable")[:count]
        order = order[np.abs(influence[order]) > 1e-12]
        decided, (index,) = likelihood.decode_decisions(
            likelihood.decide(predictive.predict_distributions(np.array([row])))[0]
        )
        prediction = self.training_data.checks.labels.get(
            row, float(decided[index]) if likelihood.continuous else decided[index]
        )
        values = self.training_data.validation_likelihood.to_array(labels.values)
        return Explanation(labels.rows[order], values[order], influence[order], prediction)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy recomputes everything."""
        return fit, (self.pool, self.training_data)

    @cached_property
    def _search_region(self) -> SearchRegion | None:
        return self._get_cached("search region", lambda: find_search_region(self.pool, self.training_data))

    @cached_property
    def _exact(self) -> PosteriorPredictive:
        self._require_labels()
        return self._get_cached(
            "exact predictive",
            lambda: PosteriorPredictive.from_exact(self.inference, self._search_region, self.reached),
        )

    @cached_property
    def _coarse(self) -> PosteriorPredictive:
        self._require_labels()
        return self._get_cached(
            "coarse predictive",
            lambda: PosteriorPredictive.from_coarse(
                self.checkpoint_inference, self._search_region, self.reached
            ),
        )

    @cached_property
    def _recalibration(self) -> Recalibration:
        return self._fit_recalibration(self._exact)

    @cached_property
    def _validation_rows(self) -> IntArray:
        """The rows with a validation label and no hard training label."""
        labels = self.training_data.labels
        return np.array(
            sorted(self.training_data.checks.labels.keys() - labels.rows[labels.hard].tolist()), np.intp
        )

    def _predict_by_kernel(self, pool: KernelPool, X: Any) -> Prediction:
        link, posterior, points = self._exact.link, self.inference.exact, pool.features.transform(X)
        assert isinstance(posterior, DensePosterior)
        mean = pool.kernel.extend(points, posterior.observations.points, posterior.coefficients)
        if (prior_mean := self.inference.prior_mean.evaluate()) is not None:
            if pool.neighbor_graph is None:  # The rows of a precomputed kernel are similarities.
                weights = abs(points).astype(float)
                mean += weights @ prior_mean / np.maximum(weights.sum(axis=1), 1e-300)[:, None]
            else:
                mean += pool.neighbor_graph.links(X) @ prior_mean
        if (
            self.training_data.likelihood.continuous
        ):  # The ridge dominates the variance, so its mean over the pool suffices.
            mean = np.column_stack(
                [mean, np.full(len(mean), self.inference.predict_variance(pool.sample_rows).mean())]
            )
        return self._recalibration.create_prediction(
            link(mean), np.zeros(len(mean)), np.full(len(mean), True)
        )

    def _replay_coarse(self, label_count: int) -> PosteriorPredictive:
        """Return the coarse predictive after the first `label_count` labels, under the current hyperparameters."""
        if label_count == len(self.training_data.labels):
            return self._coarse
        earlier = replace(self.training_data, labels=self.training_data.labels.take_first(label_count))
        inference = Inference(self.pool, earlier, self.checkpoint_inference.process)
        return PosteriorPredictive.from_coarse(
            inference, find_search_region(self.pool, earlier), earlier.compute_reached(self.pool)
        )

    @numerical_context()
    def _fit_intervals(self, predictive: PosteriorPredictive) -> IntervalEstimator:
        if not isinstance(link := predictive.link, NumberLink):
            return IntervalEstimator(Conformal(np.zeros(0), np.zeros(0)))
        rows, validation_labels = self._validation_rows, self.training_data.checks.labels
        values, spreads = predictive.predict_distributions(rows).T
        errors = np.abs(values - [validation_labels[row] for row in rows.tolist()]) / spreads
        minimum = 0 if min([link.minimum, *validation_labels.values()]) >= 0 else -np.inf
        return IntervalEstimator(Conformal(link.errors, errors), minimum)

    @numerical_context()
    def _fit_recalibration(self, predictive: PosteriorPredictive) -> Recalibration:
        likelihood, rows, validation_labels = (
            self.training_data.likelihood,
            self._validation_rows,
            self.training_data.checks.labels,
        )
        if not len(rows) or not len(rows := rows[self.reached[rows]]):
            return Recalibration(likelihood, Platt())
        decisions, confidence = likelihood.decide(predictive.predict_distributions(rows))
        labels, indices = likelihood.decode_decisions(decisions)
        is_wrong = [
            likelihood.differ(labels[index], validation_labels[row])
            for row, index in zip(rows.tolist(), indices, strict=True)
        ]
        return Recalibration(likelihood, fit_platt(confidence, ~np.array(is_wrong)))

    def _require_labels(self) -> None:
        if self.training_data.is_empty:
            raise ValueError("there are no labels yet: teach at least one first")

    def _expand_columns(self, matrix: Any) -> Any:
        """Add a column of zeros for each class or tag that occurs only in validation labels."""
        return self.training_data.validation_likelihood.expand_columns(
            matrix, self.training_data.likelihood.names
        )

    @numerical_context()
    def _get_cached[Value](self, name: str, build: Callable[[], Value]) -> Value:
        """The value is reused while only the validation labels change."""
        return self.pool.cache.get(name, build, self.training_data.training_digest)
