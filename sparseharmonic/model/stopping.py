"""The stopping criterion for each class. The error over the whole pool is insensitive to a rare one."""

import numpy as np

from sparseharmonic.model.predictive import PosteriorPredictive


def have_classes_converged(
    current: PosteriorPredictive, previous: PosteriorPredictive, min_gain: float
) -> bool:
    """Return whether every class or tag has nearly the same rows as in `previous`, and a high estimated recall.

    The recall is not required of a class with `min_stopping_labels` labels: it overlaps with others.
    """
    pool, data = current.inference.pool, current.inference.training_data
    rows = np.union1d(pool.sample_rows, data.labels.rows)
    weights = np.where(np.isin(rows, data.labels.rows), 1, pool.size / len(pool.sample_rows))
    probabilities = current.predict_distributions(rows)
    predicted, predicted_before = (
        each == each.max(axis=1, keepdims=True) if data.likelihood.exclusive else each > 0.5
        for each in (probabilities, previous.predict_distributions(rows))
    )
    max_changed, max_missed = min_gain * np.array(pool.config.stopping_factors)
    is_stable = weights @ (predicted ^ predicted_before) <= max_changed * (
        weights @ (predicted | predicted_before)
    )
    has_recall = weights @ (probabilities * ~predicted) <= max_missed * (weights @ probabilities)
    has_labels = current.inference.raw_observations.targets.sum(axis=0) >= pool.config.min_stopping_labels
    return bool((is_stable & (has_recall | has_labels)).all())
