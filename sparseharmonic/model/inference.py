"""From labels and hints to a posterior. docs/model.md gives the formulas."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.coarse_posterior import CoarseProcess, Regression
from sparseharmonic.gp.dense_posterior import DensePosterior
from sparseharmonic.gp.kernels import KernelExpansion
from sparseharmonic.gp.posterior import Observations, Posterior
from sparseharmonic.likelihoods.base import LeaveOneOut, Link
from sparseharmonic.likelihoods.label_noise import NoiseModel
from sparseharmonic.model.covariance import MAX_FIT_LABELS, cross_validate, fit_covariance, get_checkpoint
from sparseharmonic.model.pool import GraphPool, Pool
from sparseharmonic.model.prior_mean import HintSource, PriorMean, build_hint_sources
from sparseharmonic.model.training_data import TrainingData

# The noise variance of a confirmed class, as a fraction of that of other labels.
CONFIRMED_NOISE = 1e-4


def fit_inference(pool: Pool, training_data: TrainingData, *, at_checkpoint: bool = False) -> "Inference":
    """Fit the covariance: to the labels of the latest checkpoint, or else to all, independently of their order."""
    labels = get_checkpoint(training_data.labels) if at_checkpoint else training_data.labels
    fit_data = TrainingData(labels, kind=training_data.kind)
    cache_name = "checkpoint" if at_checkpoint else "final"
    # The graph term alone would extend the labelled classes over those that only hints name.
    cold_start = not training_data.hints or set(training_data.likelihood.names) <= set(labels.values)
    process = fit_covariance(pool, fit_data, encode_labels(pool, fit_data), cache_name, cold_start=cold_start)
    return Inference(pool, training_data, process)


def encode_labels(pool: Pool, training_data: TrainingData) -> Observations:
    """Return the targets Y, with the noise of soft labels. The default prior maps duplicates to their first row."""
    labels = training_data.labels
    rows = pool.first_copy[labels.rows] if pool.config.fit_covariance else labels.rows
    noise = pool.compute_label_noise(labels.rows, labels.weights)
    return Observations(rows, training_data.likelihood.encode(labels.values), noise)


@dataclass(frozen=True, eq=False)
class Inference:
    """The lazy stages of inference under a given covariance. Only `exact` needs a sparse solve."""

    pool: Pool
    training_data: TrainingData
    process: CoarseProcess

    @cached_property
    def raw_observations(self) -> Observations:
        """The labels as they were given. Under a fitted covariance, a soft label also has a multiple of the noise."""
        rows, targets, noise = encode_labels(self.pool, self.training_data)
        if self.pool.config.fit_covariance:
            unit = self.process.noise + self.pool.config.noise_variance.median * self.process.typical_variance
            noise = noise + unit / np.maximum(self.training_data.labels.weights, 1e-100)
        return Observations(rows, targets, noise)

    @cached_property
    def prior_mean(self) -> PriorMean:
        weights = self._hint_fit[0] if self._hint_sources else np.zeros(0)
        return PriorMean(self.pool, self.training_data.likelihood, self._hint_sources, weights)

    @property
    def leave_one_out(self) -> LeaveOneOut:
        """The prediction of each label from the hints and the other labels."""
        return self._hint_fit[1]

    @cached_property
    def noise_model(self) -> NoiseModel:
        data = self.training_data
        return data.likelihood.fit_noise_model(self.leave_one_out, data.get_hinted_mask(), self.pool.config)

    @cached_property
    def observations(self) -> Observations:
        """The observations, with probable errors moved towards their leave-one-out predictions."""
        rows, targets, noise = self.raw_observations
        if self.pool.config.discount_errors and len(rows):
            targets = targets + self.noise_model.compute_discounts()[:, None] * (
                self.leave_one_out.mean - targets
            )
        return Observations(rows, targets, noise)

    @cached_property
    def regression(self) -> Regression:
        """The coarse posterior of the residuals from the prior mean."""
        return self.process.fit_regression(self._subtract_prior_mean(self.observations))

    @cached_property
    def expansion(self) -> KernelExpansion | None:
        """The part of the mean that is a function of the features.

        Labels that outnumber the clusters are merged in `regression`, which loses their features. A sample of them
        is used instead.
        """
        process, point_count = self.process, self.process.covariance.size
        if process.kernel is None:
            return None
        if len(self.observations.points) > point_count:
            sample = self.observations.select(self.training_data.labels.subsample_indices(point_count))
            regression = replace(process).fit_regression(self._subtract_prior_mean(sample))
        else:
            regression = self.regression
        return self._expand_kernel(regression)

    @cached_property
    def feature_mean(self) -> FloatArray | None:
        """The values of `expansion` at every row."""
        return self.expansion and self.expansion.evaluate(self.process.sources, np.arange(self.pool.size))

    @cached_property
    def exact(self) -> Posterior:
        """The graph term's posterior on the rows, with the hints and `feature_mean` as its prior mean."""
        mean = self.prior_mean.evaluate()
        if self.feature_mean is not None:
            mean = self.feature_mean if mean is None else mean + self.feature_mean

        def guess_mean(rows: IntArray) -> FloatArray:
            if len(self.observations.points) > self.process.covariance.size:
                return self.predict_coarse(rows)
            return self._interpolate_graph_mean(rows) + (0 if mean is None else mean[rows])

        initial_guess = guess_mean if self.training_data.likelihood.exclusive else None
        return self.pool.condition(self.process, self._exact_observations[0], mean, initial_guess)

    @cached_property
    def point_posterior(self) -> DensePosterior:
        """The posterior of the tabulated process, in which each row has the features of its point."""
        observations, process = self.observations, self.process.tabulated
        if process.partition is None:
            return process.condition_on_rows(observations, self.prior_mean.evaluate())
        if (cluster_mean := self.prior_mean.average_clusters(process.partition)) is not None:
            residuals = self._subtract_prior_mean(observations).targets
            observations = observations._replace(
                targets=residuals + cluster_mean[process.get_points(observations.points)]
            )
        return process.condition_on_rows(observations, cluster_mean)

    @cached_property
    def for_queries(self) -> "Inference":
        """The inference with a capped nugget.

        In high dimensions a label changes the nearby mean only slightly, though enough to decide the class. With the
        full nugget, the look-ahead would keep selecting rows of the same cluster.
        """
        return replace(self, process=self.process.limit_nugget(self.pool.config.query_nugget))

    @property
    def is_coarse_exact(self) -> bool:
        """Whether the coarse process has a point for each row, and is conditioned well enough for the tolerance."""
        pool = self.pool
        if not isinstance(pool, GraphPool) or not pool.is_small:
            return not isinstance(pool, GraphPool)
        condition_number = (self.process.covariance.diagonal(0) * pool.partition.degrees).max()
        return bool(
            1e-16 * condition_number * self.regression.posterior.amplification
            < max(pool.config.tol or 1e-7, 1e-9)
        )

    def predict_coarse(self, rows: IntArray) -> FloatArray:
        """Return the coarse posterior mean at `rows`."""
        mean = self._interpolate_graph_mean(rows)
        if (prior_mean := self.prior_mean.evaluate(rows)) is not None:
            mean += prior_mean
        if self.process.kernel is not None and rows is self.process.representatives:
            mean += self.process.compute_kernel_mean(self.regression)
        elif self._coarse_expansion is not None:
            mean += self._coarse_expansion.evaluate(self.process.sources, rows)
        return mean

    def predict_variance(self, rows: IntArray | slice) -> FloatArray:
        """Return the coarse variance of a label at `rows`, up to a common factor."""
        rows = np.arange(*rows.indices(self.pool.size)) if isinstance(rows, slice) else rows
        return self.point_posterior.variance[self.process.get_points(rows)] + self.process.get_nugget(rows)

    def compute_influence(self, row: int, *, coarse: bool) -> FloatArray:
        """Return the weight of each label in the mean at `row`."""
        if coarse:
            return self.process.compute_influence(self.regression, row)
        _, inverse, weights = self._exact_observations
        return self.exact.shares(row)[inverse] * weights

    def fit_link(self, sample_mean: FloatArray) -> Link:
        """Return the link, given the mean at a sample of the pool."""
        labels, likelihood, config = (
            self.training_data.labels,
            self.training_data.likelihood,
            self.pool.config,
        )
        if likelihood.exclusive and not config.calibrate:
            return likelihood.link_type()
        leave_one_out = self.leave_one_out.select(labels.subsample_indices(MAX_FIT_LABELS))
        return likelihood.fit_link(sample_mean, len(labels), leave_one_out, config)

    @cached_property
    def _hint_sources(self) -> list[HintSource]:
        data = self.training_data
        return build_hint_sources(self.pool, data.prototypes, data.weak_labels, data.likelihood.exclusive)

    @cached_property
    def _hint_fit(self) -> tuple[FloatArray, LeaveOneOut]:
        """The weights of the hint sources, and the leave-one-out predictions under them.

        The labels' leave-one-out residuals are regressed on the sources', with a ridge towards the prior weights.
        The sum is capped at `hint_weight`, because queried rows are typical ones, where hints are most often correct.
        """
        data, observations, sources = self.training_data, self.raw_observations, self._hint_sources
        likelihood = data.likelihood
        result = cross_validate(
            self.process, observations, likelihood, data.labels.confirmed, self.pool.config
        )
        if not sources:
            return np.zeros(0), result
        from scipy.optimize import nnls

        predict = self.process.fit_regression(observations).predict_leave_one_out
        values = [
            likelihood.expand_columns(source.values[observations.points], source.classes)
            for source in sources
        ]
        residuals = np.array([value - predict(value) for value in values])
        design = likelihood.center_targets(residuals).reshape(len(sources), -1).T
        response = np.append(observations.targets - result.mean, [source.prior_weight for source in sources])
        weights = nnls(np.vstack([design, np.eye(len(sources))]), response)[0]
        weights /= max(weights.sum() / self.pool.config.hint_weight, 1)
        return weights, result._replace(mean=result.mean + np.tensordot(weights, residuals, 1))

    @cached_property
    def _exact_observations(self) -> tuple[Observations, IntArray, FloatArray]:
        """The observations with duplicates merged; and each label's index among them and its weight there."""
        observations, config, process = self.observations, self.pool.config, self.process
        if not config.fit_covariance:
            return observations, np.arange(len(observations.points)), np.ones(len(observations.points))
        # The exact process resolves the variation within clusters, but part of the nugget is noise.
        noise = process.noise + config.nugget_noise * (
            process.get_nugget(observations.points) - process.noise
        )
        noise[self.training_data.labels.confirmed & self.training_data.likelihood.exclusive] *= (
            CONFIRMED_NOISE
        )
        noise += observations.noise
        merged = observations._replace(noise=noise).merge_duplicates()
        inverse = np.searchsorted(merged.points, observations.points)
        return merged, inverse, merged.noise[inverse] / noise

    @cached_property
    def _graph_mean(self) -> FloatArray:
        return self.process.compute_graph_mean(self.regression)

    @cached_property
    def _coarse_expansion(self) -> KernelExpansion | None:
        return None if self.process.kernel is None else self._expand_kernel(self.regression)

    def _expand_kernel(self, regression: Regression) -> KernelExpansion:
        kernel = self.process.kernel
        assert kernel is not None
        support = kernel.transform(self.process.sources, regression.rows)
        return KernelExpansion(kernel, support, regression.posterior.coefficients)

    def _subtract_prior_mean(self, observations: Observations) -> Observations:
        mean = self.prior_mean.evaluate(observations.points)
        return observations if mean is None else observations._replace(targets=observations.targets - mean)

    def _interpolate_graph_mean(self, rows: IntArray) -> FloatArray:
        """The mean of the neighbours' clusters is closer to the exact posterior than that of a row's own cluster."""
        if (partition := self.process.partition) is None:
            return self._graph_mean[rows]
        assert self.pool.graph is not None
        return partition.interpolate(self.pool.graph.weights, rows, self._graph_mean)
