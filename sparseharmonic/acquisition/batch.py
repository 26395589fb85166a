"""Selecting a batch of rows to label or relabel."""

from dataclasses import replace
from typing import Any

import numpy as np

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.acquisition import active_search
from sparseharmonic.acquisition.candidates import MAX_ROUND_SIZE, Planner
from sparseharmonic.acquisition.scoring import find_top_indices
from sparseharmonic.acquisition.strategies import Risk, Strategy, Variance
from sparseharmonic.gp.coarse_posterior import CoarseProcess
from sparseharmonic.gp.posterior import Posterior
from sparseharmonic.model import Model, fit
from sparseharmonic.model.inference import Inference


class TooFewRowsError(ValueError):
    """Fewer rows are available than were requested."""

    def __init__(self, left: int) -> None:
        super().__init__(f"only {left} rows are left")
        self.left = left


@numerical_context()
def select_batch(
    model: Model,
    strategy: Strategy,
    count: int,
    allowed: BoolArray,
    pending: IntArray,
    *,
    recheck: bool,
    min_count: int = 0,
    find: Any = None,
) -> IntArray:
    """Return up to `count` of the `allowed` rows. Raise TooFewRowsError if there are not at least `min_count`.

    Pending rows are excluded, and so are labelled rows unless `recheck` selects them. Rows with validation labels are
    not excluded, because that would bias the validation sample. With a class or tag to `find`, `strategy` is ignored.
    """
    strategy = strategy.serving(model.training_data.likelihood)
    labelled, available = model.training_data.labels.rows, allowed.copy()
    available[pending] = False
    rechecks = _select_rechecks(model, available, count) if recheck else labelled[:0]
    available[labelled] = False
    if len(rechecks) + (available_count := int(np.count_nonzero(available))) < min_count:
        raise TooFewRowsError(available_count)
    count = min(count - len(rechecks), available_count)
    if find is not None:
        return np.concatenate([rechecks, active_search.select_search_rows(model, find, available, count)])
    return np.concatenate(
        [rechecks, _select_new_rows(model, strategy, available, np.setdiff1d(pending, labelled), count)]
    )


@numerical_context()
def compute_utilities(model: Model, strategy: Strategy, rows: IntArray) -> FloatArray:
    """Return the exact scores of `rows`."""
    if strategy.needs == "nothing" or not len(rows):
        return np.zeros(len(rows))
    strategy = strategy.serving(model.training_data.likelihood)
    if model.training_data.is_empty:
        raise ValueError("there are no labels yet: teach at least one first")
    if not model.training_data.likelihood.width:  # No label has a tag.
        strategy = Variance()
    inference = model.inference
    if inference.is_coarse_exact:
        process = inference.process.tabulated
        posterior: Posterior = inference.point_posterior
    else:
        process, posterior = CoarseProcess(inference.exact.prior), inference.exact
    return _create_planner(inference, strategy, process, posterior).compute_utilities(rows)


def _select_new_rows(
    model: Model, strategy: Strategy, available: BoolArray, pending: IntArray, count: int
) -> IntArray:
    """Return `count` of the `available` rows, and mark them as unavailable."""

    def take_random(random_count: int) -> IntArray:
        rows = model.pool.order[available[model.pool.order]][:random_count] if random_count else pending[:0]
        available[rows] = False
        return rows

    if count == 0 or strategy.needs == "nothing" or np.count_nonzero(available) == 1:
        return take_random(count)
    data, config = model.training_data, model.pool.config
    if data.hints and config.fit_covariance and len(data.labels) < config.cold_start_labels:
        # Queries that trust untested hints would never test them.
        model = fit(model.pool, replace(data, prototypes=None, weak_labels=None))
    selected = take_random(0 if len(data.labels) or len(pending) or model.training_data.hints else 1)
    if count == len(selected):
        return selected
    inference = model.checkpoint_inference.for_queries
    if model.training_data.likelihood.width < max(strategy.min_classes, 1):
        strategy = Variance()
    planner = _create_planner(inference, strategy, inference.process.tabulated, inference.point_posterior)
    unconditioned = np.concatenate([selected, pending])
    while remaining := count - len(selected):
        if len(unconditioned) > MAX_ROUND_SIZE or len(selected) > 1:
            planner, unconditioned = planner.condition_on_fantasies(unconditioned), unconditioned[:0]
        rows = planner.select_rows(available, unconditioned, min(remaining, MAX_ROUND_SIZE))
        selected, unconditioned = np.concatenate([selected, rows]), np.concatenate([unconditioned, rows])
        available[rows] = False
    return selected


def _select_rechecks(model: Model, allowed: BoolArray, count: int) -> IntArray:
    """Return up to `count` labelled rows that are probably wrong, the most probable first."""
    rows = model.training_data.labels.rows
    probabilities = np.where(allowed[rows], model.compute_error_probabilities(), 0)
    indices = find_top_indices(probabilities, count)
    return rows[indices[probabilities[indices] >= model.pool.config.recheck_probability]]


def _create_planner(
    inference: Inference, strategy: Strategy, process: CoarseProcess, posterior: Posterior
) -> Planner:
    pool, data, config = inference.pool, inference.training_data, inference.pool.config
    if isinstance(strategy, Risk) and strategy.novelty is None and config.explore:
        # While many classes have a single label (the Good–Turing estimate), ordinary queries find new classes.
        singleton_rate = np.count_nonzero(inference.raw_observations.targets.sum(axis=0) == 1) / max(
            len(data.labels), 1
        )
        strategy = replace(strategy, novelty=config.novelty * (1 - singleton_rate) ** 2)
    isolation = _compute_isolation(inference)

    def compute_offsets(rows: IntArray) -> FloatArray:
        return inference.predict_coarse(rows) - posterior.mean[process.get_points(rows)]

    return Planner(
        strategy,
        process,
        posterior,
        data.likelihood,
        len(data.labels),
        pool.seed,
        pool.order,
        lambda rows: isolation[inference.process.get_points(rows)],
        compute_offsets
        if process.partition is not None and config.fit_covariance and data.likelihood.width
        else None,
    )


def _compute_isolation(inference: Inference) -> FloatArray:
    """Return each point's weight in the search for unseen classes. It is 1 on a small pool.

    A separate cluster has a high variance. So has a single outlier, and therefore the volume counts too. All weights
    are low while most of the pool is uncertain.
    """
    partition = inference.process.partition
    if partition is None or not inference.training_data.likelihood.width:
        return np.ones(len(inference.process.sizes))
    process, posterior = inference.process, inference.point_posterior
    separation = (
        posterior.variance * np.sqrt(partition.volumes) / (1 if process.scales is None else process.scales**2)
    )
    purity = np.average(
        (inference.training_data.likelihood.clip_mean(posterior.mean) ** 2).sum(axis=1), weights=process.sizes
    )
    return (2 * purity) ** 2 * separation / (separation + np.median(separation) + 1e-300)
