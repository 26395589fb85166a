"""The paper's first example: the least certain point is not the best query."""

from typing import NamedTuple

import numpy as np

from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner

A, B = 2, slice(3, None)


class Example(NamedTuple):
    """Rows 0 and 1 are labelled 1 and 0; then come the lone point ``A`` and the cluster ``B``."""

    X: Array
    f: Array
    expected_risk: Array
    query: int


def compute_first_example() -> Example:
    """Work the example on coordinates that follow the paper's description, which gives no numbers."""
    cluster = [(0.1 + across, -1.5 + down) for down in (0.5, 0, -0.5) for across in (-0.5, 0, 0.5)]
    X = np.array([(-2, 0), (2, 0), (0, 1), *cluster])
    learner = ActiveLearner(knn_graph(X, len(X), weights="gaussian", bandwidth=1), "harmonic", tol=1e-10)
    learner.teach([0, 1], [1, 0])
    expected_risk = learner.risk() - learner.utilities(np.arange(len(X)))
    return Example(X, learner.predict_proba()[:, 1], expected_risk, int(learner.query()[0]))
