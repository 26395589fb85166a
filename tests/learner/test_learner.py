"""Corrections, new points, audits and stopping."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import sparseharmonic as sh
from tests import reference
from tests.support import GRAPH_PRIORS, create_exact_learner, get_mean, run_queries

PRIORS = [*GRAPH_PRIORS, "rbf"]
change = st.tuples(st.integers(0, 9), st.sampled_from(["a", "b", "c", None]), st.sampled_from([np.inf, 0.5]))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(prior=st.sampled_from(PRIORS), changes=st.lists(change, max_size=10))
def test_results_depend_only_on_the_current_labels(prior, changes):
    data = reference.blobs(25)[0] if prior == "rbf" else reference.random_weights(25, 0, 3)
    learner, current = create_exact_learner(data, prior, [20], ["b"], strategy="quire"), {20: ("b", np.inf)}
    for row, name, weight in changes:
        if name is not None:
            learner.teach(row, name, weight)
            current[row] = name, weight
        elif current.pop(row, None):
            learner.forget(row)
        learner.query()
    names, weights = zip(*current.values(), strict=True)
    dense = reference.Field(data, prior, list(current), np.unique(names, return_inverse=True)[1], weights)
    np.testing.assert_allclose(get_mean(learner), dense.mean, atol=1e-7)
    fresh = create_exact_learner(data, prior, list(current), names, weights, strategy="quire")
    np.testing.assert_allclose(learner.utilities([12, 13]), fresh.utilities([12, 13]), rtol=1e-6)


@pytest.mark.parametrize("prior", PRIORS)
def test_new_points_are_predicted_and_added(prior):
    X, y = reference.blobs(1200)
    learner = sh.ActiveLearner(X[:1000], prior)
    rows = run_queries(learner, y, 15)
    assert np.mean(learner.predict(X[1000:]) == y[1000:]) > np.mean(learner.predict() == y[:1000]) - 0.04
    np.testing.assert_allclose(learner.predict_proba(np.full((1, 4), 1e9)).sum(), 1)
    assert learner.add(X[1000:]).tolist() == list(range(1000, 1200))
    rebuilt = sh.ActiveLearner(X, prior)
    rebuilt.teach(rows, y[rows])
    np.testing.assert_allclose(learner.predict_proba(), rebuilt.predict_proba(), atol=0.01)
    assert learner.query(candidates=np.arange(1000, 1200))[0] >= 1000


@pytest.mark.parametrize("prior", PRIORS)
def test_suspects_equal_leave_one_out_refits(prior):
    data = reference.blobs(60)[0] if prior == "rbf" else reference.random_weights(60, 0, 5)
    rows, codes = reference.some_labels(60, 10, 3, 0)
    weights = np.tile([np.inf, 2], 5)
    suspects = create_exact_learner(data, prior, rows, codes, weights).suspects()
    for row, score in zip(suspects.rows, suspects.scores, strict=True):
        rest = rows != row
        others, (code,) = (
            reference.Field(data, prior, rows[rest], codes[rest], weights[rest], 3),
            codes[~rest],
        )
        expected = np.delete(others.proba[row], code).max() - others.proba[row, code]
        assert score == pytest.approx(expected, abs=1e-6)
    assert (np.diff(suspects.scores) <= 0).all()


def test_flipped_labels_rank_first_among_suspects():
    X, y = reference.blobs(800, spread=5)
    given_labels = y[:90].copy()
    given_labels[:4] = (given_labels[:4] + 1) % 3
    learner = sh.ActiveLearner(X)
    learner.teach(np.arange(90), given_labels)
    suspects = learner.suspects()
    wrong = suspects.rows < 4
    assert wrong[:7].sum() == 4
    assert suspects.suggested[wrong].tolist() == y[suspects.rows[wrong]].tolist()


@pytest.mark.parametrize("prior", PRIORS)
def test_explanation_sums_to_the_posterior_mean(prior):
    data = reference.blobs(60)[0] if prior == "rbf" else reference.random_weights(60, 0)
    rows, codes = reference.some_labels(60, 9, 3, 0)
    learner = create_exact_learner(data, prior, rows, codes)
    explanation = learner.explain(1, None)
    np.testing.assert_allclose(
        np.bincount(explanation.labels, explanation.shares, 3), get_mean(learner)[1], atol=1e-8
    )
    assert (
        learner.explain(1, 2).rows.tolist()
        == explanation.rows[np.argsort(-np.abs(explanation.shares))[:2]].tolist()
    )


@pytest.mark.parametrize(("proportions", "shares"), [("labels", [5, 4]), ({0: 0.9, 1: 0.1}, [0.9, 0.1])])
def test_class_mass_normalization_equals_its_formula(proportions, shares):
    weights, (rows, codes) = reference.random_weights(50, 0), reference.some_labels(50, 7, 2, 0)
    mean = reference.Field(weights, "harmonic", rows, codes).mean
    scaled = mean * shares / np.delete(mean, rows, axis=0).sum(axis=0)
    learner = create_exact_learner(weights, "harmonic", rows, codes, class_proportions=proportions)
    np.testing.assert_allclose(learner.predict_proba(), scaled / scaled.sum(axis=1, keepdims=True), atol=1e-8)


def test_learning_curve_and_stopping_criterion():
    X, y = reference.blobs(1000, spread=5)
    learner = sh.ActiveLearner(X)
    run_queries(learner, y, 10)
    counts, errors = learner.risk_course()
    assert counts.tolist() == list(range(1, 11))
    assert errors[-1] == pytest.approx(learner.risk() / 1000, abs=2e-3)
    assert not learner.should_stop()
    run_queries(learner, y, 5, batch=10)
    assert learner.should_stop()
    assert not learner.should_stop(min_gain=0)
    learner.teach(learner.query(), [7])
    assert not learner.should_stop()


@pytest.mark.parametrize("proportions", ["labels", {0: 0.8, 1: 0.1, 2: 0.1}])
def test_learning_curve_applies_class_proportions(proportions):
    X, y = reference.blobs(400, spread=1)
    learner, baseline = sh.ActiveLearner(X, class_proportions=proportions), sh.ActiveLearner(X)
    for each in (learner, baseline):
        each.teach(np.arange(8), y[:8])  # At a checkpoint, both have the same covariance.
    assert learner.risk_course()[1][-1] == pytest.approx(learner.risk() / 400, abs=1e-3)
    assert abs(learner.risk() - baseline.risk()) > 2


def test_column_of_ids_is_rejected_as_labels():
    learner = sh.ActiveLearner(sh.Graph(sparse.eye_array(10_100, k=1) + sparse.eye_array(10_100, k=-1)))
    with pytest.raises(ValueError, match=r"10,000 classes for 10,100 rows\. Are the labels ids"):
        learner.teach(np.arange(10_000), np.arange(10_000))
    assert not len(learner.classes_)
