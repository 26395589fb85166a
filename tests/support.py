"""Helpers that create and inspect learners."""

import importlib.util

import numpy as np
import pytest

import sparseharmonic as sh
from tests import reference

needs_cholmod = pytest.mark.skipif(not importlib.util.find_spec("sksparse"), reason="needs scikit-sparse")
SOLVERS = ["amg", "auto", pytest.param("cholmod", marks=needs_cholmod)]
GRAPH_PRIORS = ["harmonic", "biharmonic"]


def create_exact_learner(data, prior, rows=(), labels=(), weight=None, **settings):
    """Return a float64 learner that matches ``reference.Field``."""
    pool = data if prior == "rbf" else sh.Graph(data)
    prior = sh.Biharmonic(reference.TAU) if prior == "biharmonic" else prior
    learner = sh.ActiveLearner(pool, prior, tol=1e-10, **settings)
    learner.teach(rows, labels, weight)
    return learner


def get_inference(learner):
    return learner._model.inference


def get_mean(learner):
    return get_inference(learner).exact.mean


def get_covariance(learner):
    """Return the prior's covariance on the rows."""
    return get_inference(learner).exact.prior


def set_cluster_count(monkeypatch, count):
    """Coarsen small pools, as large ones are."""
    monkeypatch.setattr("sparseharmonic.model.pool.CLUSTER_COUNT", count)


def run_queries(learner, y, steps, batch=1):
    """Query and teach `steps` batches, and return the queried rows."""
    queried = []
    for _ in range(steps):
        rows = learner.query(batch)
        learner.teach(rows, np.asarray(y)[rows])
        queried += rows.tolist()
    return queried
