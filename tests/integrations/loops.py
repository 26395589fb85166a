"""A small pool, and the direct API's queries on it, which every adapter must repeat."""

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs

import sparseharmonic as sh
from sparseharmonic.acquisition.strategies import STRATEGIES

X, Y = make_blobs(150, n_features=4, centers=3, cluster_std=4.0, random_state=1)
X.flags.writeable = Y.flags.writeable = False
INITIAL_ROWS = np.unique(Y, return_index=True)[1]
NO_ROWS = np.zeros(0, dtype=int)

# Options, starting labels and batch size.
CASES = {
    **{name: ({"strategy": name}, INITIAL_ROWS, 2) for name in STRATEGIES},
    "cold": ({}, NO_ROWS, 1),
    "cold batches": ({"random_state": 7}, NO_ROWS, 4),
    "harmonic": ({"prior": "harmonic", "solver": "amg", "tol": 1e-8}, INITIAL_ROWS, 1),
    "rbf": ({"prior": "rbf", "strategy": "quire"}, INITIAL_ROWS, 1),
}
ROUND_COUNT = 4


def run_direct_loop(data, start, batch, labels=Y, rounds=ROUND_COUNT, **options):
    """Return the batches of a loop over ``ActiveLearner``."""
    learner = create_learner(data, start, labels[start], **options)
    batches = []
    for _ in range(rounds):
        rows = learner.query(batch)
        learner.teach(rows, labels[rows])
        batches.append(rows.tolist())
    return batches


def create_learner(data, rows, labels, **options):
    learner = sh.ActiveLearner(data, **options)
    learner.teach(rows, labels)
    return learner


class CountingBuilder:
    """Builds the default graph, and counts its calls."""

    def __init__(self):
        self.call_count = 0

    def __call__(self, features):
        self.call_count += 1
        return sh.knn_graph(features)


def create_frame():
    """Return the pool as a frame with a shuffled index, an id that must be ignored and a category."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X, columns=list("abcd"), index=rng.permutation(len(X)))
    return frame.assign(id=rng.permutation(len(X)) * 1000, color=rng.choice(["red", "green"], len(X)))
