"""The link from the posterior mean to class probabilities."""

import numpy as np
import pytest
from sklearn.datasets import make_moons

import sparseharmonic as sh
from sparseharmonic.likelihoods.calibration import compute_balance_factors
from tests import reference
from tests.support import get_mean


def fit_inverse_temperature(graph, rows, labels, one_by_one=False):
    learner = sh.ActiveLearner(graph)
    for batch in np.split(np.arange(len(rows)), len(rows) if one_by_one else 1)[::-1]:
        learner.teach(rows[batch], labels[batch])
    return learner._model._exact.link.inverse_temperature, learner


def test_inverse_temperature_follows_leave_one_out_accuracy():
    X, y = reference.blobs(1500, 4, 10, spread=1.1)
    graph, rows = sh.knn_graph(X), np.arange(120)
    fitted, learner = fit_inverse_temperature(graph, rows, y[rows])
    assert fitted > 4
    assert (
        fit_inverse_temperature(graph, rows, np.random.default_rng(0).permutation(y[rows]))[0] < 0.6 * fitted
    )
    assert abs(fit_inverse_temperature(graph, rows, y[rows], one_by_one=True)[0] - fitted) < 0.01
    assert 0.4 < learner.risk() / np.sum(learner.predict() != y) < 2.5


@pytest.mark.parametrize("count", [3, 30, 3000])
def test_balance_factors_equal_their_definition(count):
    rng = np.random.default_rng(count)
    proba, copies = rng.dirichlet([3, 1, 1, 0.5], 40), rng.integers(1, 4, 40)
    pool = np.repeat(proba, copies, axis=0)
    mass = pool.mean(axis=0)
    explained = pool.var(axis=0).sum() / (mass * (1 - mass)).sum()
    chi_squares = (count * mass - count / 4) ** 2 / (count / 4)
    strength = np.array([min(1, 9 / chi_squares.sum(), 3 / each) for each in chi_squares])
    with_unreached = np.vstack([pool, np.zeros((5, 4))])
    np.testing.assert_allclose(
        compute_balance_factors(with_unreached, count, 3), (4 * mass) ** -(strength * (1 - explained))
    )


def test_class_with_more_labels_does_not_dominate():
    X, y = reference.blobs(1500, 3, 30, spread=0.35)
    rows = np.concatenate([np.flatnonzero(y == code)[:count] for code, count in enumerate([6, 2, 2])])
    learner = sh.ActiveLearner(X)
    learner.teach(rows, y[rows])
    unbalanced = get_mean(learner).argmax(axis=1)
    assert np.mean(learner.predict() == y) > np.mean(unbalanced == y) + 0.05


@pytest.mark.parametrize("dimension", [2, 6])
@pytest.mark.parametrize("rows", [[0, 999], [0, 1, 2, 999], [0, 1, 2, 997, 998, 999]])
def test_imbalanced_pool_stays_imbalanced(dimension, rows):
    y = np.repeat([0, 1], [950, 50])
    X = 7 * np.eye(2, dimension)[y] + np.random.default_rng(0).standard_normal((1000, dimension))
    learner = sh.ActiveLearner(X)
    learner.teach(rows, y[rows])
    assert np.mean(learner.predict() == y) > 0.99


@pytest.mark.parametrize("solver", ["auto", "amg"])
def test_small_means_keep_their_sign(solver):
    X, y = make_moons(1500, noise=0.05, random_state=0)
    learner = sh.ActiveLearner(X, solver=solver)
    learner.teach([np.argmax(y == 0), np.argmax(y == 1)], [0, 1])
    assert (learner.predict() == y).all()
    chain = sh.ActiveLearner(sh.Graph(np.eye(200, k=1) + np.eye(200, k=-1)))
    chain.teach([19, 20], [0, 1])
    assert (chain.predict() == (np.arange(200) >= 20)).all()
