"""Fitting the covariance to the labels."""

from dataclasses import replace

import numpy as np

from sparseharmonic._utils.cache import Arrays, compute_digest
from sparseharmonic._utils.typing import BoolArray
from sparseharmonic.gp.coarse_posterior import CoarseProcess
from sparseharmonic.gp.config import LogNormal, ModelConfig
from sparseharmonic.gp.kernels import FeatureKernel, read_parameters
from sparseharmonic.gp.marginal_likelihood import Hyperprior, MarginalLikelihood
from sparseharmonic.gp.posterior import Observations
from sparseharmonic.likelihoods.base import LeaveOneOut, Likelihood
from sparseharmonic.model.pool import GraphPool, Pool
from sparseharmonic.model.training_data import LabelSet, TrainingData

# The hyperparameters and the link are fitted to at most this many labels.
MAX_FIT_LABELS = 384


def fit_covariance(
    pool: Pool, training_data: TrainingData, observations: Observations, cache_name: str, *, cold_start: bool
) -> CoarseProcess:
    """Return the coarse process with fitted hyperparameters. For numbers, the fit is repeated without outliers.

    With `cold_start`, the graph term dominates while there are few labels.
    """
    if not pool.config.fit_covariance:
        return pool.get_process()
    assert isinstance(pool, GraphPool)
    likelihood, labels, config = training_data.likelihood, training_data.labels, pool.config
    hyperprior = _create_hyperprior(pool, likelihood, len(labels) if cold_start else np.inf)
    unfitted = pool.get_process(likelihood.exclusive and likelihood.width > config.max_long_range_classes)
    # The results of a search are near-duplicates, and would dominate the fit.
    indices = labels.subsample_indices(len(labels))
    indices = indices[~labels.get_search_mask(likelihood.names)[indices].any(axis=1)][:MAX_FIT_LABELS]
    observations = observations.select(indices)
    centered = observations._replace(targets=likelihood.center_targets(observations.targets))
    process = _get_fitted_process(pool, unfitted, centered, hyperprior, cache_name)
    if likelihood.continuous and len(indices):
        leave_one_out = cross_validate(process, observations, likelihood, labels.confirmed[indices], config)
        is_inlier = (
            likelihood.fit_noise_model(leave_one_out, np.zeros(0, bool), config).compute_discounts() < 0.5
        )
        if not is_inlier.all():
            return _get_fitted_process(
                pool, unfitted, centered.select(is_inlier), hyperprior, f"{cache_name}-inliers"
            )
    return process


def cross_validate(
    process: CoarseProcess,
    observations: Observations,
    likelihood: Likelihood,
    confirmed: BoolArray,
    config: ModelConfig,
) -> LeaveOneOut:
    """Predict each label from the others, with a zero prior mean."""
    regression = process.fit_regression(observations)
    variances = regression.compute_leave_one_out_variances(
        observations.noise + process.get_nugget(observations.points)
    )
    return likelihood.cross_validate(
        regression.predict_leave_one_out, observations.targets, variances, confirmed, config
    )


def get_checkpoint(labels: LabelSet) -> LabelSet:
    """Return the earliest labels, as many as the largest power of √2 allows. Queries use their hyperparameters."""
    return labels.take_first(int(2 ** (np.floor(2 * np.log2(max(len(labels), 1)) + 1e-9) / 2)))


def _get_fitted_process(
    pool: GraphPool,
    process: CoarseProcess,
    observations: Observations,
    hyperprior: Hyperprior,
    cache_name: str,
) -> CoarseProcess:
    version = compute_digest(*observations, hyperprior, process.tau)

    def build() -> CoarseProcess:
        arrays = pool.cache.get_arrays(
            f"{cache_name}-hyperparameters",
            lambda: _fit_hyperparameters(pool, process, observations, hyperprior),
            version,
        )
        kernel = FeatureKernel(pool.coordinate_map, read_parameters(arrays))
        return replace(process, kernel=kernel, sources=pool.sources, noise=float(arrays["noise"]))

    return pool.cache.get(cache_name, build, version)


def _create_hyperprior(pool: GraphPool, likelihood: Likelihood, label_count: float) -> Hyperprior:
    """The more classes there are, the more likely they are clusters. The first few labels follow the graph alone."""
    config, medians, features = pool.config, pool.config.graph_variance, pool.comparable_features
    if (
        likelihood.continuous or pool.graph.node_features is not None
    ):  # Smoothed node features include the graph.
        graph = medians.secondary
    elif features and any(group.kind == "category" for group in features.column_groups):
        graph = medians.tags  # Categories split the graph, whether or not they are relevant.
    elif likelihood.exclusive:
        cold_start = 1 + (config.cold_start_labels / max(label_count - 1, 1)) ** 12
        graph = (
            medians.per_class
            * (min(max(likelihood.width, 2), config.max_long_range_classes) - 1)
            * cold_start
        )
    else:
        graph = medians.tags
    return Hyperprior(
        LogNormal(graph, medians.log_std),
        config.noise_variance,
        config.term_variance,
        config.linear_variance if likelihood.exclusive else config.term_variance,
        config.kernel_scale,
    )


def _fit_hyperparameters(
    pool: GraphPool, process: CoarseProcess, observations: Observations, hyperprior: Hyperprior
) -> Arrays:
    """Return the kernel's parameters and the noise, in the units of the unfitted graph term."""
    rows, targets, noise = observations
    points, unit = process.get_points(rows), process.typical_variance
    gram = process.covariance.entries(points, points, 0) + np.diag(noise + process.get_nugget(rows))
    coordinate_map = pool.coordinate_map
    objective = MarginalLikelihood(
        gram / unit,
        coordinate_map.transform(pool.sources, rows),
        coordinate_map,
        targets,
        hyperprior,
    )
    graph, noise_variance, parameters = objective.maximize()
    arrays = parameters._asdict() | {"noise": noise_variance}
    return {
        name: np.asarray(value if name.endswith("_scales") else value * unit / graph)
        for name, value in arrays.items()
    }
