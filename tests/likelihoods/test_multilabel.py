"""Tags as labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.likelihoods.multilabel import Tags

RNG = np.random.default_rng(0)
NAMES = np.array(["card", "fee", "late", "lost"])
INDICATORS = RNG.random((800, 4)) < [0.5, 0.3, 0.2, 0.1]
X, NEW = np.split(INDICATORS @ np.eye(4, 8) + 0.2 * RNG.normal(size=(800, 8)), [600])
Y, Y_NEW = np.split(INDICATORS, [600])
LISTS = [NAMES[row].tolist() for row in Y]
GRAPH = sh.knn_graph(X)


def create_learner(labels=LISTS, count=80):
    learner = sh.ActiveLearner(GRAPH, target="tags")
    learner.teach(range(count), labels[:count])
    return learner


def compute_f1(result, truth=Y):
    return 2 * (result & truth).sum() / (result.sum() + truth.sum())


def test_loop_predicts_tags_in_and_out_of_sample():
    learner = sh.ActiveLearner(GRAPH, target="tags")
    for _ in range(5):
        rows = learner.query(10)
        learner.teach(rows, [LISTS[row] for row in rows])
    result, proba = learner.predict(), learner.predict_proba()
    assert learner.classes_.tolist() == NAMES.tolist()
    assert (result == (proba > 0.5)).all()
    assert (result[rows] == Y[rows]).all()
    assert min(compute_f1(result), compute_f1(learner.predict(NEW), Y_NEW)) > 0.93
    assert proba.sum() == pytest.approx(Y.sum(), rel=0.15)
    assert not learner.predict(np.full((1, 8), -5.0)).any()


def test_empty_list_is_a_label():
    learner = create_learner([[], []], 2)
    assert learner.predict().shape == learner.predict_proba().shape == (600, 0)
    assert learner.predict(NEW).shape == (200, 0)
    assert learner.query(3).min() > 1
    assert sorted(learner.suspects().rows) == [0, 1]
    rows = learner.sample(100)
    learner.check(rows, [LISTS[row] for row in rows])
    result = learner.measure()
    assert result.low <= (learner.predict() != Y).any(axis=1).mean() <= result.high
    assert learner.predict(NEW).shape == learner.predict_proba(NEW).shape == (200, 4)


def test_every_tag_format_gives_equal_results():
    expected = create_learner(count=20).predict_proba()
    sets, frame = [set(tags) for tags in LISTS], pd.DataFrame(Y, columns=NAMES)
    for labels in (sets, Y, 1 * Y, list(Y), sparse.csr_array(Y), frame, [np.flatnonzero(row) for row in Y]):
        assert (create_learner(labels, 20).predict_proba() == expected).all()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a;b", "a"], "must be a list of names"),
        ([["a"], None], "must be a list of names"),
        ([[0, 0, 1], [0, 1, 0]], "as booleans"),
        ([["a"], [1]], "all strings or all integers"),
        ([["a"], [""]], "missing"),
        ([["a"]], "unequal lengths"),
    ],
)
def test_invalid_tags_raise(labels, message):
    with pytest.raises(ValueError, match=message):
        create_learner(labels, 2)


def test_measure_bounds_row_errors_and_each_tag():
    learner = create_learner(count=12)
    for count in (200, 400):
        rows = learner.sample(count)
        learner.check(rows, [LISTS[row] for row in rows])
        result, indicators = learner.measure(), learner.predict()
        assert result.low <= (indicators != Y).any(axis=1).mean() <= result.high
        for name, predicted, true in zip(NAMES, indicators.T, Y.T, strict=True):
            assert result.precision[name].low <= true[predicted].mean() <= result.precision[name].high
            assert result.recall[name].low <= predicted[true].mean() <= result.recall[name].high
            assert result.shares[name].low <= true.mean() <= result.shares[name].high
            assert result.shares[name].value == pytest.approx(true.mean(), abs=0.05)
    assert result.high == 0


def test_run_reaches_a_goal():
    learner = sh.ActiveLearner(GRAPH, target="tags")
    outcome = learner.run(lambda rows: 1 * Y[rows], 0.15)
    assert outcome.met
    assert outcome.asked < 300
    assert (learner.predict() != Y).any(axis=1).mean() <= outcome.high


def test_wrong_label_is_suspected():
    labels = Y.copy()
    labels[5, 1] ^= True
    result = create_learner(labels, 150).suspects()
    assert result.rows[0] == 5
    assert (result.suggested[0] == Y[5]).all()


def test_weak_labels_and_prototypes_improve_predictions():
    weak_labels = Y ^ (np.random.default_rng(1).random(Y.shape) < 0.03)
    learner = sh.ActiveLearner(GRAPH, target="tags")
    learner.hint([NAMES[row].tolist() for row in weak_labels])
    assert (learner.predict() == weak_labels).all()
    learner.hint(1.0 * weak_labels, NAMES)
    assert (learner.predict() == weak_labels).all()
    learner.teach(range(100), LISTS[:100])
    assert compute_f1(learner.predict()) > compute_f1(weak_labels)
    learner = sh.ActiveLearner(GRAPH, target="tags")
    learner.describe(NAMES, np.eye(4, 8))
    assert compute_f1(learner.predict()) > 0.6


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.sets(st.integers(0, 20)), max_size=10))
def test_decisions_decode_to_the_original_labels(sets):
    expected = [tuple(sorted(tags)) for tags in sets]
    target = Tags.from_labels(expected)
    labels, indices = target.decode_decisions(target.decide(target.to_distributions(expected))[0])
    assert [labels[index] for index in indices] == expected
