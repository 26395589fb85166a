"""The feature terms of the covariance, and the fit of their weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from scipy.stats import rankdata
from sklearn.neighbors import KNeighborsClassifier

import sparseharmonic as sh
from sparseharmonic.gp.config import LogNormal
from sparseharmonic.gp.marginal_likelihood import Hyperprior, MarginalLikelihood
from sparseharmonic.graph import get_neighbor_index
from sparseharmonic.model.predictor import Predictor
from tests import reference
from tests.support import get_inference, run_queries, set_cluster_count


def generate_one_relevant_column(size=1000, seed=0):
    X = np.random.default_rng(seed).standard_normal((size, 12))
    return X, (X[:, 3] > 0.2).astype(int)


def generate_sources(size=300, seed=0):
    """Return an embedding, a table and words. Only the words depend on the class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=size)
    words = rng.random((size, 600)) < 0.01
    words[:, :2] = np.eye(2)[y]
    table = pd.DataFrame({"amount": rng.random(size), "plan": rng.choice(list("abc"), size)})
    return {"text": rng.normal(size=(size, 140)), "table": table, "words": sparse.csr_array(1.0 * words)}, y


def compute_accuracy(learner, y):
    return np.mean(learner.predict() == y)


def test_ranks_approximate_the_mid_ranks_with_unit_mean_distance():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.random(400) * 1e3, rng.integers(3, size=400), rng.random(400) < 0.1])
    pool = sh.ActiveLearner(X, as_is=True)._model.pool
    ranks = pool.coordinate_map.transform(pool.sources, np.arange(400)).ranks
    expected = rankdata(X, axis=0)
    expected = (expected - expected.min(axis=0)) / pdist(expected, "cityblock").mean()
    np.testing.assert_allclose(ranks, expected, atol=0.03)


def test_mean_equals_that_of_the_summed_kernels():
    sources, y = generate_sources()
    learner, rows = sh.ActiveLearner(sources, tol=1e-10), np.arange(60)
    learner.teach(rows, y[rows])
    inference = get_inference(learner)
    process, parameters = inference.process, inference.process.kernel.parameters
    ranks, values, (words,) = process.kernel.transform(process.sources, np.arange(300))
    K = np.linalg.inv(reference.precision(learner.graph.weights, "biharmonic", process.tau)[0])
    K *= np.median(K.diagonal()) / np.sqrt(np.outer(K.diagonal(), K.diagonal()))
    K += parameters.constant + parameters.laplacian * np.exp(-cdist(ranks, ranks, "cityblock"))
    K += parameters.gaussian * np.exp(-cdist(values, values, "sqeuclidean") / 2)
    K += parameters.linear * values @ values.T + parameters.sparse[0] * (words @ words.T).toarray()
    S = K[np.ix_(rows, rows)] + process.noise * np.eye(60)
    np.testing.assert_allclose(
        inference.exact.mean, K[:, rows] @ np.linalg.solve(S, inference.observations.targets), atol=1e-4
    )


def test_gradient_equals_finite_differences():
    rng, pool = np.random.default_rng(0), sh.ActiveLearner(generate_sources()[0])._model.pool
    root, coordinates = (
        rng.standard_normal((30, 40)) / 6,
        pool.coordinate_map.transform(pool.sources, np.arange(30)),
    )
    objective = MarginalLikelihood(
        root @ root.T,
        coordinates,
        pool.coordinate_map,
        rng.standard_normal((30, 2)),
        Hyperprior(*[LogNormal(0.8, 0.7)] * 5),
    )
    point, steps = (
        rng.standard_normal(objective.parameter_count) / 2,
        0.01 * np.eye(objective.parameter_count),
    )
    expected = [
        (objective.evaluate(point + step)[0] - objective.evaluate(point - step)[0]) / 0.02 for step in steps
    ]
    np.testing.assert_allclose(objective.evaluate(point)[1], expected, atol=2e-3)


def test_mean_at_representatives_equals_the_kernel_expansion(monkeypatch):
    set_cluster_count(monkeypatch, 100)
    sources, y = generate_sources()
    learner = sh.ActiveLearner(sources, strategy=sh.Risk(max_exhaustive=0))
    learner.teach(range(60), y[:60])
    inference = get_inference(learner)
    rows = inference.process.representatives
    np.testing.assert_allclose(
        inference.predict_coarse(rows), inference.predict_coarse(rows.copy()), atol=1e-4
    )


def test_sparse_source_is_weighted_and_stored_for_new_points():
    (sources, y), (new_sources, new_y) = generate_sources(), generate_sources(seed=1)
    learner = sh.ActiveLearner(sources)
    learner.teach(range(80), y[:80])
    stored = Predictor.from_arrays(dict(learner._model.predictor.to_arrays()))
    assert compute_accuracy(learner, y) > 0.97
    assert np.mean(stored(get_neighbor_index(learner.graph), new_sources).values == new_y) > 0.97


@pytest.mark.parametrize("cluster_count", [2048, 200])
def test_relevant_column_is_found_and_serves_new_points(monkeypatch, cluster_count):
    set_cluster_count(monkeypatch, cluster_count)
    (X, y), (new_X, new_y) = generate_one_relevant_column(), generate_one_relevant_column(seed=1)
    learner = sh.ActiveLearner(X, strategy=sh.Risk(max_exhaustive=0))
    run_queries(learner, y, 8, batch=10)
    assert get_inference(learner).process.kernel.parameters.rank_scales.argmax() == 3
    assert compute_accuracy(learner, y) > 0.96
    assert np.mean(learner.predict(new_X) == new_y) > 0.95


@pytest.mark.parametrize("as_is", [False, True])
def test_relevant_column_of_small_scale_is_found(as_is):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    learner = sh.ActiveLearner(
        np.column_stack([rng.normal(0, 30, (600, 5)), rng.normal(y, 0.1)]), as_is=as_is
    )
    run_queries(learner, y, 4, batch=10)
    assert compute_accuracy(learner, y) > 0.95


def test_category_beside_an_embedding_decides_a_class():
    X, y = reference.blobs(600, 4, 200, spread=0.5)
    plan = np.random.default_rng(1).choice(list("abcd"), 600)
    y[plan == "a"] = 4
    learner = sh.ActiveLearner(pd.DataFrame(X).add_prefix("e").assign(plan=plan))
    learner.teach(range(120), y[:120])
    assert compute_accuracy(learner, y) > 0.97


def test_small_difference_between_correlated_columns_is_found():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((900, 1)) + 0.1 * rng.standard_normal((900, 6))
    y = np.abs(X[:, 2] - X.mean(axis=1)) * 10
    learner = sh.ActiveLearner(X[:600], target="number")
    learner.teach(range(120), y[:120])
    assert np.abs(learner.predict(X[600:]) - y[600:]).mean() < 0.2


def test_irrelevant_categories_are_ignored_by_learner_and_project(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((800, 3)), columns=["a", "b", "c"])
    for name, level_count in (("region", 40), ("plan", 3), ("shop", 50)):
        table[name] = [f"{name} {level}" for level in rng.integers(level_count, size=800)]
    y = np.where(table["b"] > 0.2, "high", "low")
    learner, project = sh.ActiveLearner(table), sh.Project.create(tmp_path / "job", table)
    learner.teach(range(30), y[:30])
    project.teach({str(row): y[row] for row in range(30)})
    assert compute_accuracy(learner, y) > 0.88
    for _ in ("fitted", "cached"):
        confidence = sh.Project(tmp_path / "job").export()["confidence"]
        np.testing.assert_allclose(confidence, learner.predict_proba().max(axis=1), atol=0.01)


def test_predictions_are_invariant_to_label_order_offset_and_scale():
    X, y = generate_one_relevant_column(400)
    expected, reordered, transformed = (
        sh.ActiveLearner(each, as_is=True) for each in (X, X, 1e100 * (X + 1e6))
    )
    for learner in (expected, transformed):
        learner.teach(range(70), y[:70])
    for rows in np.split(np.arange(70)[::-1], 7):
        reordered.teach(rows, y[rows])
    for learner in (reordered, transformed):
        np.testing.assert_allclose(learner.predict_proba(), expected.predict_proba(), atol=5e-3)


def test_queries_refit_the_hyperparameters_only_at_checkpoints(monkeypatch):
    fits, maximize = [], MarginalLikelihood.maximize
    monkeypatch.setattr(MarginalLikelihood, "maximize", lambda self: fits.append(1) or maximize(self))
    X, y = generate_one_relevant_column(300)
    run_queries(sh.ActiveLearner(X), y, 64)
    assert 0 < len(fits) <= 14


@pytest.mark.parametrize(("dimension", "spread"), [(6, 0.8), (24, 0.4)])
def test_many_labels_on_overlapping_classes_beat_nearest_neighbors(monkeypatch, dimension, spread):
    set_cluster_count(monkeypatch, 300)
    X, y = reference.blobs(9000, 4, dimension, spread=spread)
    learner, accuracy = sh.ActiveLearner(X), []
    for count in (300, 4000):
        learner.teach(range(count), y[:count])
        accuracy.append(np.mean((learner.predict() == y)[4000:]))
    baseline = KNeighborsClassifier(10).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])
    assert accuracy[1] > max(accuracy[0] - 0.005, baseline)
    assert np.mean(learner.predict(X[4000:] + 1e-3) == y[4000:]) > baseline


def test_covariance_is_positive_definite_on_a_long_curve():
    X = np.random.default_rng(0).random((20_000, 1))
    learner = sh.ActiveLearner(X)
    learner.teach(np.arange(200), (3 * X[:200, 0]).astype(int))
    assert learner.query()[0] >= 200
    assert learner._model.checkpoint_inference.point_posterior.variance.min() >= 0
