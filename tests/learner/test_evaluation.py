"""Validation samples through the learner's methods."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits

from sparseharmonic import ActiveLearner
from tests.support import run_queries

X, y = load_digits(return_X_y=True)


@pytest.fixture
def learner():
    learner = ActiveLearner(X[:1500])
    run_queries(learner, y, 2, 8)
    return learner


def test_measurement_covers_the_error_of_predict_after_more_labels(learner):
    rows = learner.sample(400)
    learner.check(rows, y[rows])
    for _ in range(2):
        wrong, measurement = learner.predict() != y[:1500], learner.measure(0.99)
        assert measurement.low <= wrong.mean() <= measurement.high < measurement.low + 0.08
        assert not wrong[rows].any()
        assert wrong[marked := learner.certify(0.1)].mean() <= 0.1
        assert marked.mean() > 0.6
        assert measurement.low <= learner.risk() / 1500 <= measurement.high
        run_queries(learner, y, 2, 10)
    assert (measurement.checked, measurement.notes) == (400, ())


def test_reused_checks_get_less_alpha(learner):
    rows = learner.sample(300)
    learner.check(rows, y[rows])
    assert learner._model.assessment().get_best_look(0.95).alpha_fraction == 1 / 2
    run_queries(learner, y, 1, 1)
    assert learner._model.assessment().get_best_look(0.95).alpha_fraction == pytest.approx(1 / 6)


def test_checks_affect_neither_predictions_nor_queries(learner):
    queried, new, before = learner.query(30), learner.predict(X[1500:]), learner.predict()
    rows = learner.sample(200)
    learner.check(rows, np.full(200, -1))
    np.testing.assert_array_equal(learner.query(30), queried)
    np.testing.assert_array_equal(np.delete(learner.predict(), rows), np.delete(before, rows))
    np.testing.assert_array_equal(learner.predict(X[1500:]), new)
    np.testing.assert_array_equal(learner.classes_[learner.predict_proba(X[1500:]).argmax(axis=1)], new)
    assert learner.predict(rows=rows[:2]).tolist() == [-1, -1]
    learner.forget(unlabeled := np.setdiff1d(rows, learner.suspects().rows))
    np.testing.assert_array_equal(learner.predict()[unlabeled], before[unlabeled])


def test_checks_and_labels_are_not_interchangeable(learner):
    rows = learner.sample(5)
    with pytest.raises(ValueError, match="drawn as a check"):
        learner.teach(rows, y[rows])
    with pytest.raises(ValueError, match="not drawn"):
        learner.check(learner.query(1), [0])


def test_labeled_rows_are_sampled_too():
    learner, given = ActiveLearner(X[:400]), np.where(np.arange(400) % 8, y[:400], (y[:400] + 1) % 10)
    learner.teach(range(400), given)
    assert not learner.certify(0.05).any()
    rows = learner.sample(150)
    learner.check(rows, y[rows])
    measurement, wrong = learner.measure(), learner.predict() != y[:400]
    assert 0 < measurement.low <= wrong.mean() <= measurement.high
    assert not wrong[rows].any()
    assert np.flatnonzero(learner.certify(0.05)).tolist() == sorted(rows)


ADAPTIVE_CHANGES = {
    "an unqueried row": lambda learner, rows: learner.teach([1499], y[[1499]]),
    "a checked row": lambda learner, rows: learner.teach(rows[:1], y[rows[:1]]),
    "candidates": lambda learner, rows: learner.teach(r := learner.query(2, range(1400, 1500)), y[r]),
    "a correction": lambda learner, rows: learner.teach(learner.suspects().rows[:1], [77]),
    "forgetting": lambda learner, rows: learner.forget(np.setdiff1d(learner.suspects().rows, rows)[:1]),
    "a hint": lambda learner, rows: learner.hint(y[:1500]),
    "a description": lambda learner, rows: learner.describe(y[:10], X[:10]),
}


@pytest.mark.parametrize("change", ADAPTIVE_CHANGES)
def test_adaptive_change_converts_checks_to_labels(learner, change, caplog):
    rows = learner.sample(60)
    learner.check(rows, y[rows])
    ADAPTIVE_CHANGES[change](learner, rows)
    assert "they are labels now" in caplog.text
    with pytest.raises(ValueError, match="no checks since"):
        learner.measure()
    assert set(rows) <= set(learner.suspects().rows)
    assert len(set(learner.sample(60)) & set(rows)) < 15


def test_queried_labels_and_repeated_calls_keep_the_round(learner):
    learner.hint(y[:1500])
    learner.teach(early := learner.query(3), y[early])
    rows = learner.sample(60)
    learner.check(rows, y[rows])
    learner.hint(y[:1500])
    learner.teach(early, y[early])
    learner.teach(queried := learner.query(3), y[queried] + 1)
    learner.teach(queried, y[queried])
    assert learner.measure().checked == 60


def test_checks_survive_pickling_and_add(learner):
    rows = learner.sample(200)
    learner.check(rows, y[rows])
    copy = pickle.loads(pickle.dumps(learner))
    assert copy.measure() == learner.measure()
    copy.add(X[1500:])
    assert "added" in copy.measure().notes[0]
    assert copy.measure().error is None
    assert (copy.sample(10) >= 1500).all()


def test_checks_can_precede_all_labels():
    learner = ActiveLearner(X[:300])
    rows = learner.sample(50)
    learner.check(rows, y[rows].astype(str))
    with pytest.raises(ValueError, match="no labels yet"):
        learner.measure()
    run_queries(learner, y.astype(str), 1, 20)
    assert learner.measure().checked == 50


@pytest.mark.parametrize("route", ["teach", "hint", "features", "class_proportions"])
def test_new_learner_draws_a_sample_independent_of_transferred_checks(route):
    def create_learner(features=X[:600], **options):
        learner = ActiveLearner(features, **options)
        learner.teach(range(12), y[:12])
        return learner

    first = create_learner()
    first.check(rows := first.sample(100), y[rows])
    assert create_learner().sample(100).tolist() == rows.tolist()
    if route == "features":
        second = create_learner(np.column_stack([X[:600], first.predict()]))
    elif route == "class_proportions":
        second = create_learner(class_proportions=dict(enumerate(np.bincount(y[rows]) + 1.0)))
    else:
        second = create_learner()
        second.teach(rows, y[rows]) if route == "teach" else second.hint(first.predict())
    second.check(new_rows := second.sample(100), y[new_rows])
    assert len(np.intersect1d(rows, new_rows)) < 35
    assert np.mean(second.predict() != y[:600]) <= second.measure(0.99).high


def test_hint_from_a_copy_discards_an_unanswered_sample(learner, caplog):
    rows = learner.sample(100)
    copy = pickle.loads(pickle.dumps(learner))
    copy.check(rows, y[rows])
    learner.hint(copy.predict())
    assert "needs a fresh sample" in caplog.text
    learner.check(rows, y[rows])
    assert set(rows) <= set(learner.suspects().rows)
    with pytest.raises(ValueError, match="no checks"):
        learner.measure()


def test_unanswered_batch_does_not_change_the_measurement(learner):
    learner.check(rows := learner.sample(100), y[rows])
    expected = learner.measure()
    assert not set(learner.sample(100)) & set(rows)
    assert learner.measure() == expected


def test_representations_are_short_and_escape_class_names():
    labels = np.where(y[:300] == 0, "<script>", y[:300].astype(str))
    learner = ActiveLearner(X[:300])
    outcome = learner.run(lambda rows: labels[rows], 0.3)
    for result in (learner, learner.measure(), learner.finds("<script>"), outcome):
        html = result._repr_html_()
        assert len(repr(result)) < 220
        assert html.startswith("<table>")
        assert "<script>" not in html
        assert result is outcome or "&lt;script&gt;" in html


def test_labels_since_positive_counts_only_searched_rows():
    learner = ActiveLearner(X[:300])
    learner.teach(range(10), y[:10])
    assert learner.finds(0).labels_since_positive == 0
    learner.teach(learner.query(3, find=0), [1, 1, 1])
    assert learner.finds(0).labels_since_positive == 3


@pytest.mark.parametrize("batch_count", [1, 40])
def test_teaching_the_sampled_rows_of_a_large_query_ends_the_round(batch_count):
    learner = ActiveLearner(X, strategy="random")
    run_queries(learner, y, 1, 10)
    queried, sample = learner.query(900), learner.sample(150)
    learner.check(sample, y[sample])
    for rows in np.array_split(queried[:300], batch_count):
        learner.teach(rows, y[rows])
    assert learner.measure().checked == 150
    for rows in np.array_split(np.intersect1d(queried[300:], sample), batch_count):
        learner.teach(rows, y[rows])
    with pytest.raises(ValueError, match="no checks"):
        learner.measure()
