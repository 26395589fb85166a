"""The support vector machine that both papers compare with: LIBSVM on a precomputed kernel."""

from collections.abc import Sequence

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC

from sparseharmonic.app.benchmarks.datasets import Array


def compute_decision_values(kernel: Array, y: Array, rows: Sequence[int], C: float = 1.0) -> Array:
    """Train on ``rows`` and return a value for each column of ``kernel``, positive for class 1.

    Rows of the kernel are the pool; its columns are the pool and then any further points.
    With only one class among the rows, that class is predicted everywhere.
    """
    train = np.asarray(rows)
    if y[train].min() == y[train].max():
        return np.full(kernel.shape[1], 2.0 * y[train[0]] - 1)
    block = kernel[train]
    with config_context(assume_finite=True, skip_parameter_validation=True):
        # Without a seed of its own, SVC draws one from NumPy's global generator.
        svm = SVC(kernel="precomputed", C=C, random_state=0).fit(block.take(train, axis=1), y[train])
    coefficients = np.zeros(len(train))
    coefficients[svm.support_] = svm.dual_coef_[0]
    return np.asarray(coefficients @ block + svm.intercept_[0])


def argmin_unlabeled(scores: Array, labeled_rows: Sequence[int]) -> int:
    """Return the row with the lowest score outside ``labeled_rows``."""
    scores = scores.astype(float)
    scores[list(labeled_rows)] = np.inf
    return int(scores.argmin())
