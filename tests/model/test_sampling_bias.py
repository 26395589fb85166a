"""Predictions after a search, and stopping with a rare class."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import sparseharmonic as sh
from sparseharmonic.model import sampling_bias
from tests import reference
from tests.acquisition.test_active_search import generate_rare_class, run_search
from tests.support import run_queries


@pytest.mark.parametrize("target", ["class", "tags"])
def test_searched_class_stays_near_its_labels(target):
    X, y = generate_rare_class(1000, 80)
    learner, rows = sh.ActiveLearner(X, target=target), np.r_[0:30, 500:502]
    learner.teach(rows, y[rows] if target == "class" else [["rare"]] * 30 + [[]] * 2)
    is_predicted = learner.predict_proba()[:, -1] > 0.5
    assert is_predicted[30:40].all()
    assert is_predicted[80:].sum() < 30
    assert np.sum(learner.predict_proba(X[80:] + 0.01)[:, -1] > 0.5) < 40


def test_common_class_with_adjacent_labels_is_not_restricted():
    X = generate_rare_class(2000, 80)[0]
    y = np.where(X[:, 5] < -1.5, "minority", "rest")
    learner, rows = sh.ActiveLearner(X), np.r_[0:80, 100:140]
    learner.teach(rows, y[rows])
    assert np.mean(learner.predict() == y) > 0.9


@pytest.mark.parametrize("target", ["class", "tags"])
def test_search_for_a_common_class_keeps_its_cluster(target):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=2400)
    X = rng.normal(size=(2400, 3)) + 6 * np.eye(3)[y]
    learner = sh.ActiveLearner(X, target=target)
    rows = np.r_[:20, np.argsort(np.linalg.norm(X - 6 * np.eye(3)[0], axis=1))[:60]]
    learner.teach(rows, y[rows] if target == "class" else [[str(name)] for name in y[rows]])
    result = learner.predict() == 0 if target == "class" else learner.predict()[:, 0]
    assert result[y == 0].mean() > 0.95
    assert result[y != 0].mean() < 0.05


@pytest.mark.parametrize("seed", range(6, 10))
def test_boundary_queries_are_not_taken_for_a_search(seed):
    X = np.random.default_rng(seed).integers(0, 2, (500, 10)).astype(float)
    learner, y = sh.ActiveLearner(X), X[:, 3].astype(int)
    for count in (10, 20, 30):
        run_queries(learner, y, 1, batch=count)
        assert np.mean(learner.predict() == y) > 0.95


@pytest.mark.parametrize("name", [0, 1])
def test_search_for_a_common_class_keeps_the_accuracy(name):
    X, y = load_breast_cancer(return_X_y=True)
    learner = sh.ActiveLearner(X)
    run_queries(learner, y, 1, batch=6)
    for _ in range(4):
        rows = learner.query(10, find=name)
        learner.teach(rows, y[rows])
        assert np.mean(learner.predict() == y) > 0.88


def test_project_keeps_the_search_after_renaming_the_class(tmp_path):
    X, y = generate_rare_class(600, 6)
    project, learner = sh.Project.create(tmp_path / "job", X, classes=["rare", "other"]), sh.ActiveLearner(X)
    project.teach({0: "rare"})
    learner.teach([0], ["rare"])
    rows = run_search(learner, y, 1, 8)
    assert [int(item.id) for item in project.next(8, find="rare")] == rows.tolist()
    project.teach({row: y[row] for row in rows.tolist()})
    project.rename_class("rare", "seldom")
    result = sh.Project(tmp_path / "job").export()["label"] == "seldom"
    assert result.tolist() == (learner.predict() == "rare").tolist()
    assert result.sum() < 10


def test_search_does_not_override_hints():
    X, y = reference.blobs(1500, 3, 6, spread=3)
    learner = sh.ActiveLearner(X)
    learner.describe(range(3), [X[y == name].mean(axis=0) for name in range(3)])
    before, rows = np.mean(learner.predict() == y), learner.query(10, find=1)
    learner.teach(rows, y[rows])
    assert np.mean(learner.predict() == y) > before - 0.02 > 0.9


def test_searching_for_every_class_keeps_the_accuracy():
    X, y = generate_rare_class(300, 10)
    learner = sh.ActiveLearner(X)
    learner.teach([0, 100, 200], y[[0, 100, 200]])
    for name in ("rare", "other"):
        rows = learner.query(5, find=name)
        learner.teach(rows, y[rows])
    assert np.mean(learner.predict() == y) > 0.95


def test_stopping_criterion_waits_for_a_rare_class():
    X = np.random.default_rng(0).normal(size=(1500, 6))
    y = np.linalg.norm(X, axis=1) > 4
    learner, rows = sh.ActiveLearner(X), np.r_[y.argmax(), np.flatnonzero(~y)[:60]]
    learner.teach(rows[:2], 1 * y[rows[:2]])
    learner.teach(rows[2:], 1 * y[rows[2:]])
    assert np.ptp(learner._model.estimate_errors([40, 50, 61])) < 0.02
    assert learner.predict()[y].mean() < 0.2
    assert not learner.should_stop(0.02)


@pytest.mark.parametrize("seed", range(4))
def test_class_stays_rare_when_most_search_results_are_negative(seed):
    X = np.random.default_rng(seed).normal(size=(1500, 6))
    y, learner = np.full(1500, "other"), sh.ActiveLearner(X)
    y[np.argsort(np.linalg.norm(X - X[0], axis=1))[:14:2]] = "rare"
    learner.teach([0], ["rare"])
    for _ in range(6):
        run_search(learner, y, 1, 5)
        assert np.sum(learner.predict() == "rare") < 30


def test_hit_probabilities_equal_the_dense_random_walk():
    weights, rows = sh.knn_graph(generate_rare_class(200)[0]).weights, np.r_[0:10, 50:60]
    transitions, expected = weights.toarray() / weights.sum(axis=1)[:, None], np.zeros(200)
    for _ in range(sampling_bias.WALK_LENGTH + 1):
        expected = transitions @ expected
        expected[rows] = rows < 30
    result = sampling_bias.compute_hit_probabilities(weights, rows, 1.0 * (rows < 30)[:, None])
    np.testing.assert_allclose(result[:, 0], expected)


@pytest.mark.parametrize("negative_count", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_pool_is_not_labelled_as_a_class_that_was_only_searched_for(seed, negative_count):
    X = np.random.default_rng(seed).normal(size=(800, 6))
    X[:40], y = 0.3 * X[:40] + 3, np.where(np.arange(800) < 40, "rare", "other")
    learner, rows = sh.ActiveLearner(X), [0, *range(100, 100 + negative_count)]
    learner.teach(rows, y[rows])
    rows += run_search(learner, y, 4, 5).tolist()
    replayed = sh.ActiveLearner(learner.graph)
    replayed.teach(rows, y[rows])
    for each in (learner, replayed):
        assert 35 <= np.sum(each.predict() == "rare") <= 50
        assert 35 <= np.sum(each.predict(X + 0.001) == "rare") <= 50
        assert each.reached[:40].mean() > 0.9 > 0.1 > each.reached[40:].mean()


def test_extent_of_a_common_class_is_unknown_after_a_search():
    X = np.random.default_rng(0).normal(size=(1000, 5))
    y, learner = np.where(X[:, 0] > 0, "rare", "other"), sh.ActiveLearner(X)
    learner.teach([X[:, 0].argmax(), X[:, 0].argmin()], ["rare", "other"])
    run_search(learner, y, 3, 10)
    assert learner.reached.mean() < 0.3
    assert np.mean((learner.predict() == y)[learner.reached]) > 0.9


@pytest.mark.parametrize("target", ["class", "tags"])
@pytest.mark.parametrize("label_count", [15, 30, 60])
def test_dense_labels_on_a_small_pool_are_not_taken_for_a_search(target, label_count):
    X = np.random.default_rng(label_count).normal(size=(120, 3))
    y = (X[:, 0] > -0.8).astype(int)[:label_count]
    learner = sh.ActiveLearner(np.vstack([X, X]), target=target)
    learner.teach(range(label_count), y if target == "class" else [["a"] * each for each in y])
    assert learner.reached.all()
