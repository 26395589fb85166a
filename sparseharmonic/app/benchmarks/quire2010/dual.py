"""DUAL (Donmez, Carbonell and Bennett, 2007): density-weighted uncertainty, then mostly uncertainty."""

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit, logsumexp, softmax
from sklearn.cluster import KMeans

from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.quire2010.training_set import TrainingSet
from sparseharmonic.app.benchmarks.svm import argmin_unlabeled

CLUSTER_COUNT = 20
EM_ITERATION_COUNT = 20
# The second phase begins once WINDOW_SIZE queries have lowered the estimated error by less than MIN_ERROR_DECREASE.
WINDOW_SIZE = 5
MIN_ERROR_DECREASE = 0.005


def select_by_dual(pool: TrainingSet, count: int) -> list[int]:
    """For the estimated error e and density p, maximise e p, and later (1 − ε) e + ε p with ε = mean e."""
    centers, membership, density = _fit_mixture(pool)
    # A penalised weight vector lies in the span of the centres, so the fit needs only those coordinates.
    left, lengths, _ = np.linalg.svd(centers - centers.mean(axis=0), full_matrices=False)
    design = np.column_stack([left * lengths, np.ones(len(centers))])
    rows, weights = pool.select_initial_rows(count), np.zeros(design.shape[1])
    error_history, switched = [], False
    while len(rows) < count:
        labels = design, membership[rows], 2.0 * pool.y[rows] - 1
        weights = minimize(_compute_loss, weights, labels, "L-BFGS-B", jac=True, options={"ftol": 1e-6}).x
        positive = membership @ expit(design @ weights)
        error = np.minimum(positive, 1 - positive)
        error_history.append(mean := np.delete(error, rows).mean())
        switched = switched or (
            len(error_history) > WINDOW_SIZE and error_history[-WINDOW_SIZE - 1] - mean < MIN_ERROR_DECREASE
        )
        rows.append(
            argmin_unlabeled(-((1 - mean) * error + mean * density if switched else error * density), rows)
        )
    return rows


def _fit_mixture(pool: TrainingSet) -> tuple[Array, Array, Array]:
    """Return k-means centres and, under equally wide Gaussians on them, P(centre | x) and p(x) / max p."""
    count = min(CLUSTER_COUNT, len(np.unique(pool.X, axis=0)))
    centers = KMeans(count, n_init=1, random_state=pool.seed).fit(pool.X).cluster_centers_
    squares = cdist(pool.X, centers, "sqeuclidean")
    exponents = -squares / (2 * max(squares.min(axis=1).mean() / pool.X.shape[1], 1e-12))
    joint = exponents
    for _ in range(EM_ITERATION_COUNT):
        joint = exponents + np.log(softmax(joint, axis=1).mean(axis=0) + 1e-300)
    log_density = logsumexp(joint, axis=1)
    return centers, softmax(joint, axis=1), np.exp(log_density - log_density.max())


def _compute_loss(weights: Array, design: Array, membership: Array, signs: Array) -> tuple[float, Array]:
    """Return ½‖w‖² − Σ log Σ_k P(k | x) sigmoid(y (w·c_k + b)) and its gradient; b is the last weight."""
    scores = design @ weights
    up, down = expit(scores), expit(-scores)
    likelihood = np.where(signs > 0, membership @ up, membership @ down) + 1e-300
    penalized = np.append(weights[:-1], 0)
    gradient = penalized - ((signs / likelihood) @ membership * up * down) @ design
    return penalized @ penalized / 2 - np.log(likelihood).sum(), gradient
