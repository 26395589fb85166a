"""QUIRE and the five baselines. Each returns ``count`` rows of the pool, in query order."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import laplacian

from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.quire2010.cluster import select_by_cluster
from sparseharmonic.app.benchmarks.quire2010.dual import select_by_dual
from sparseharmonic.app.benchmarks.quire2010.training_set import TrainingSet
from sparseharmonic.app.benchmarks.svm import argmin_unlabeled, compute_decision_values
from sparseharmonic.gp.priors import RBF
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner


def select_by_quire(pool: TrainingSet, count: int) -> list[int]:
    learner = ActiveLearner(pool.kernel, RBF(ridge=1, precomputed=True), "quire", random_state=pool.seed)
    rows: list[int] = []
    for _ in range(count):
        rows.append(int(learner.query()[0]))
        learner.teach(rows[-1:], pool.y[rows[-1:]])
    return rows


def select_at_random(pool: TrainingSet, count: int) -> list[int]:
    return pool.shuffle_rows()[:count]


def select_by_margin(pool: TrainingSet, count: int) -> list[int]:
    """Query the point nearest to the SVM's boundary (Tong and Koller, 2000)."""
    return _select_near_boundary(pool, count, pool.kernel, 0)


def select_by_ide(pool: TrainingSet, count: int) -> list[int]:
    """Minimise |f(x)| + K̃(x, x)/2: the batch rule of Hoi, Jin, Zhu and Lyu (2008) for a batch of one.

    f is an SVM on K̃ = (I + KL)⁻¹K, the kernel deformed by the pool's normalised graph Laplacian L.
    """
    L = laplacian(knn_graph(pool.X).weights, normed=True)
    deformed = np.linalg.solve(np.eye(len(pool.y)) + pool.kernel @ L, pool.kernel)
    deformed = (deformed + deformed.T) / 2
    return _select_near_boundary(pool, count, deformed, deformed.diagonal() / 2)


def _select_near_boundary(pool: TrainingSet, count: int, kernel: Array, penalty: Array | float) -> list[int]:
    rows = pool.select_initial_rows(count)
    values = np.zeros(len(pool.y))
    while len(rows) < count:
        # A point on the right side of the margin would leave the SVM as it is.
        if values[rows[-1]] * (2 * pool.y[rows[-1]] - 1) < 1:
            values = compute_decision_values(kernel, pool.y, rows)
        rows.append(argmin_unlabeled(np.abs(values) + penalty, rows))
    return rows


METHODS: dict[str, Callable[[TrainingSet, int], list[int]]] = {
    "random": select_at_random,
    "margin": select_by_margin,
    "cluster": select_by_cluster,
    "IDE": select_by_ide,
    "DUAL": select_by_dual,
    "QUIRE": select_by_quire,
}
