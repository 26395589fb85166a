"""The sparse posterior against dense and direct reference solutions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import sparseharmonic as sh
from sparseharmonic.gp.posterior import Observations
from sparseharmonic.gp.sparse_posterior import SparsePosterior
from tests import reference
from tests.support import (
    GRAPH_PRIORS,
    SOLVERS,
    create_exact_learner,
    get_covariance,
    get_inference,
    get_mean,
    set_cluster_count,
)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("prior", GRAPH_PRIORS)
def test_posterior_matches_the_dense_reference(prior, solver):
    weights = np.pad(reference.random_weights(230, 0, 2), (0, 20))
    weights[230:, 230:] = reference.random_weights(20, 1, 4)
    rows, codes = np.append(np.arange(15) * 9, 240), np.append(np.arange(15) % 2 + 1, 0)
    label_weights = np.tile([np.inf, 0.3], 8)
    expected = reference.Field(weights, prior, rows, codes, label_weights)
    learner = create_exact_learner(weights, prior, rows, codes, label_weights, solver=solver)
    posterior = get_inference(learner).exact
    np.testing.assert_allclose(posterior.mean, expected.mean, atol=1e-7)
    reached = np.flatnonzero(learner.reached)
    actual = posterior.covariance(reached[:20], reached)
    np.testing.assert_allclose(actual, expected.green[np.ix_(reached[:20], reached)], atol=1e-6)
    for row in (1, 9):
        explanation = learner.explain(row, None)
        np.testing.assert_allclose(
            np.bincount(explanation.labels, explanation.shares, 3), expected.mean[row], atol=1e-7
        )


@pytest.mark.parametrize("prior", GRAPH_PRIORS)
@pytest.mark.parametrize("dimension", [2, 10])
def test_a_thousand_labels_take_one_block_solve(prior, dimension):
    X, y = reference.blobs(6000, dimension=dimension)
    prior, tol = (sh.Biharmonic(0.002), 1e-4) if prior == "biharmonic" else (prior, None)
    learner, rows = sh.ActiveLearner(X, prior, solver="amg", tol=tol), np.arange(1000)
    learner.teach(rows, y[rows])
    observations = Observations(rows, np.eye(3)[y[rows]], np.zeros(1000))
    default = get_inference(learner).exact
    accurate = SparsePosterior(
        default.prior, observations, get_inference(learner).prior_mean.evaluate(), 1e-9
    )
    np.testing.assert_allclose(default.mean, accurate.mean, atol=1e-3)
    assert default.interpolator.iterations <= 60


def test_few_labels_in_high_dimension_meet_the_tolerance():
    X, y = reference.blobs(6000, dimension=30)
    prior = get_covariance(sh.ActiveLearner(X, sh.Biharmonic(0.002), solver="amg"))
    observations = Observations(np.arange(60), np.eye(3)[y[:60]], np.zeros(60))
    default, accurate = (SparsePosterior(prior, observations, None, tol) for tol in (1e-4, 1e-9))
    np.testing.assert_allclose(default.mean, accurate.mean, atol=5e-4)
    assert default.interpolator.iterations <= 25


@pytest.mark.parametrize(
    ("dimension", "tau", "classes", "labels", "max_iterations"),
    [
        (10, 0.005, 4, 40, 10),
        (10, 0.005, 20, 60, 12),
        (2, 0.005, 3, 30, 30),
        (2, 1e-5, 3, 7, 70),
        (2, 1e-5, 3, 60, 120),
    ],
)
def test_early_stopping_agrees_with_an_accurate_solve(
    dimension, tau, classes, labels, max_iterations, monkeypatch
):
    set_cluster_count(monkeypatch, 200)
    X = np.random.default_rng(0).random((8000, dimension))
    graph, y = sh.knn_graph(X), (classes * X[:, 0] + np.sin(6 * X[:, 1])).astype(int) % classes
    default, accurate = (
        sh.ActiveLearner(graph, sh.Biharmonic(tau), solver="amg", tol=tol) for tol in (None, 1e-7)
    )
    default.teach([labels - 1], y[[labels - 1]])
    default.predict()  # An earlier call must not affect the result.
    default.forget([labels - 1])
    for learner in (default, accurate, fresh := sh.ActiveLearner(graph, sh.Biharmonic(tau), solver="amg")):
        learner.teach(np.arange(labels), y[:labels])
    assert np.mean(default.predict() == accurate.predict()) >= 0.997
    assert np.abs(default.predict_proba() - accurate.predict_proba()).max(axis=1).mean() <= 0.01
    assert get_inference(default).exact.interpolator.iterations <= max_iterations
    assert get_mean(default).dtype == np.float32
    np.testing.assert_array_equal(default.predict_proba(), fresh.predict_proba())


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize(("tau", "labels"), [(0.005, 30), (0.001, 100), (1e-5, 30)])
def test_explicit_tolerance_is_met_on_a_planar_graph(tau, labels, tol):
    weights = sh.knn_graph(np.random.default_rng(0).random((5000, 2))).weights
    learner, codes = (
        sh.ActiveLearner(sh.Graph(weights), sh.Biharmonic(tau), solver="amg", tol=tol),
        np.arange(labels) % 2,
    )
    learner.teach(np.arange(labels), codes)
    degrees = weights.sum(axis=1)
    shifted = sparse.diags_array((1 + tau) * degrees) - weights
    q = (shifted @ sparse.diags_array(1 / degrees) @ shifted).tocsc()
    expected = spsolve(q[labels:, labels:], -q[labels:, :labels] @ np.eye(2)[codes])
    np.testing.assert_allclose(get_mean(learner)[labels:], expected, atol=tol * np.abs(expected).max())


def test_adjacent_labels_are_interpolated_accurately():
    path = np.eye(400, k=1) + np.eye(400, k=-1)
    rows, codes = np.arange(100, 118), np.arange(18) // 3 % 2
    learner = sh.ActiveLearner(sh.Graph(path), sh.Biharmonic(1e-4), solver="amg", tol=1e-6)
    learner.teach(rows, codes)
    q, free = reference.precision(path, "biharmonic", 1e-4)[0], np.setdiff1d(np.arange(400), rows)
    expected = np.linalg.solve(q[np.ix_(free, free)], -q[np.ix_(free, rows)] @ np.eye(2)[codes])
    np.testing.assert_allclose(get_mean(learner)[free], expected, atol=5e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("cut_weight", [1e-8, 1e-12])
def test_labels_across_a_very_weak_cut(cut_weight, solver):
    weights = np.pad(reference.random_weights(250, 0), (0, 30))
    weights[250:, 250:] = reference.random_weights(30, 1)
    weights[0, 250] = weights[250, 0] = cut_weight
    rows, codes = [3, 4, 260, 270], [0, 1, 0, 1]
    learner = create_exact_learner(weights, "harmonic", rows, codes, solver=solver)
    np.testing.assert_allclose(
        learner.predict_proba(), reference.Field(weights, "harmonic", rows, codes).mean, atol=1e-6
    )
    assert learner.query()[0] not in rows
    learner.forget([260, 270])
    proba = learner.predict_proba()
    assert np.isfinite(proba).all()
    assert learner.utilities([255])[0] == pytest.approx(30 * proba[255].min(), abs=0.01)


@pytest.mark.parametrize(("seed", "prior"), [(0, "biharmonic"), (1, "biharmonic"), (1, sh.Biharmonic(2e-5))])
def test_predict_on_a_high_contrast_image_graph(seed, prior):
    rng, path = np.random.default_rng(seed), sparse.eye_array(70, k=1)
    y = (np.square(np.indices((70, 70)) - 35).sum(axis=0) < 400).ravel().astype(int)
    pixels, edges = y + 0.35 * rng.standard_normal(4900), sparse.coo_array(sparse.kronsum(path, path))
    edges.eliminate_zeros()
    edges.data = np.exp(-90 * (pixels[edges.row] - pixels[edges.col]) ** 2) + 1e-10
    graph, rows = sh.Graph(edges + edges.T), rng.choice(4900, 300, replace=False)
    default, accurate = (sh.ActiveLearner(graph, prior, solver="amg", tol=tol) for tol in (None, 1e-4))
    for learner in (default, accurate):
        learner.teach(rows, y[rows])
    assert np.mean(default.predict() == accurate.predict()) >= 0.99
    assert np.mean(default.predict() == y) >= 0.9
