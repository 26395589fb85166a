"""Label errors: their probabilities, their discounts, and rechecks."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparseharmonic as sh
from sparseharmonic.likelihoods.base import LeaveOneOut
from sparseharmonic.likelihoods.categorical import Categorical
from sparseharmonic.likelihoods.label_noise import Z_GRID
from sparseharmonic.model import ModelConfig
from tests import reference
from tests.support import get_inference, set_cluster_count

ERROR_COUNT = 5


@pytest.fixture(params=["rows", "clusters"])
def noisy_learner(request, monkeypatch):
    """A learner whose first few of 90 labels are wrong, and the true classes."""
    set_cluster_count(monkeypatch, 2048 if request.param == "rows" else 300)
    X, y = reference.blobs(900, classes=5, dimension=8, spread=5)
    # Two equal errors in one cluster would support each other.
    first_rows = np.unique(y, return_index=True)[1]
    order = np.concatenate([first_rows, np.setdiff1d(np.arange(900), first_rows)])
    X, y = X[order], y[order]
    learner = sh.ActiveLearner(X, strategy=sh.Risk(max_exhaustive=0))
    learner.teach(np.arange(90), (y[:90] + (np.arange(90) < ERROR_COUNT)) % 5)
    return learner, y


def test_discounted_label_affects_only_its_own_row(noisy_learner):
    learner, y = noisy_learner
    assert (learner.predict()[:ERROR_COUNT] == (y[:ERROR_COUNT] + 1) % 5).all()
    assert np.mean(learner.predict()[90:] == y[90:]) > 0.99
    assert (get_inference(learner).exact.mean[np.arange(ERROR_COUNT), y[:ERROR_COUNT]] > 0.3).all()


def test_confirmed_label_is_not_discounted_or_queried_again(noisy_learner):
    learner, y = noisy_learner
    learner.teach(np.arange(ERROR_COUNT), (y[:ERROR_COUNT] + 1) % 5)
    learner = pickle.loads(pickle.dumps(learner))
    np.testing.assert_allclose(
        get_inference(learner).exact.mean[:ERROR_COUNT], np.eye(5)[(y[:ERROR_COUNT] + 1) % 5], atol=1e-2
    )
    assert (learner.query(10, recheck=True) >= ERROR_COUNT).all()


def test_rechecks_select_wrong_labels_until_they_are_corrected(noisy_learner):
    learner, y = noisy_learner
    assert (learner.query(12) >= 90).all()
    rows = learner.query(12, recheck=True)
    assert sorted(rows[rows < 90]) == list(range(ERROR_COUNT))
    assert len(set(rows)) == 12
    assert not {0, 1} & set(learner.query(12, candidates=np.arange(1, 900), pending=[1], recheck=True))
    learner.teach(rows, y[rows])
    assert learner.query(5, recheck=True).tolist() == learner.query(5).tolist()


def test_correct_labels_are_not_discounted():
    X, y = reference.blobs(600, classes=5, dimension=8, spread=5)
    learner = sh.ActiveLearner(X)
    learner.teach(np.arange(60), y[:60])
    np.testing.assert_array_equal(get_inference(learner).observations.targets, np.eye(5)[y[:60]])
    assert (learner.query(10, recheck=True) >= 60).all()


@pytest.mark.parametrize("prior", ["harmonic", "rbf", sh.Biharmonic(0.02)])
def test_fixed_priors_discount_nothing(prior):
    X, y = reference.blobs(300, spread=6)
    labels = (y[:60] + (np.arange(60) < 3)) % 3
    learner = sh.ActiveLearner(X, prior)
    learner.teach(np.arange(60), labels)
    np.testing.assert_array_equal(get_inference(learner).observations.targets, np.eye(3)[labels])


def test_few_labels_are_not_discounted():
    learner = sh.ActiveLearner(sh.Graph(reference.random_weights(25, 0, 3)))
    learner.teach([0, 1, 20], ["a", "a", "b"])
    np.testing.assert_array_equal(get_inference(learner).observations.targets, [[1, 0], [1, 0], [0, 1]])


@pytest.mark.parametrize(
    "calls", [[slice(0, 60)], [slice(0, 20), slice(20, 60)], [slice(row, row + 1) for row in range(60)]]
)
@pytest.mark.parametrize("all_at_once", [False, True])
def test_repeating_teach_calls_confirms_nothing(calls, all_at_once):
    X, y = reference.blobs(300, 4)
    noisy_labels, rows, learner = (y + (np.arange(300) % 8 == 0)) % 4, np.arange(300), sh.ActiveLearner(X)
    for span in calls:
        learner.teach(rows[span], noisy_labels[span])
    before = learner._model.training_data.digest
    for span in [slice(0, 60)] if all_at_once else calls:
        learner.teach(rows[span], noisy_labels[span])
    assert learner._model.training_data.digest == before
    (recheck_row,) = learner.query(recheck=True)
    learner.teach(recheck_row, noisy_labels[recheck_row])
    labels = learner._model.training_data.labels
    assert labels.rows[labels.confirmed].tolist() == [recheck_row]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), count=st.integers(1, 8), class_count=st.integers(2, 4))
def test_error_probabilities_equal_a_sum_over_the_grid(seed, count, class_count):
    rng, config = np.random.default_rng(seed), ModelConfig()
    mean, codes = rng.normal(0.2, 0.4, (count, class_count)), rng.integers(class_count, size=count)
    total, weighted = 0, 0
    for z_temperature in Z_GRID:
        odds = np.exp(config.inverse_temperature.transform(z_temperature) * np.log(2 * class_count) * mean)
        correct = (count * odds[np.arange(count), codes] / odds.sum(axis=1) + 2 / class_count) / (count + 2)
        for z_rate in Z_GRID:
            rate = 1 / (1 + 1 / config.error_rate.transform(z_rate))
            wrong = rate * (1 - correct) / (class_count - 1)
            likelihoods = (1 - rate) * correct + wrong
            weight = np.exp(-(z_temperature**2 + z_rate**2) / 2) * likelihoods.prod()
            total, weighted = total + weight, weighted + weight * wrong / likelihoods
    leave_one_out = LeaveOneOut(np.eye(class_count)[codes], mean, np.ones(count), np.zeros(count, bool))
    model = Categorical.from_labels(range(class_count)).fit_noise_model(
        leave_one_out, np.ones(class_count, bool), config
    )
    np.testing.assert_allclose(model.compute_error_probabilities(), weighted / total, atol=1e-9)


def test_suspect_score_is_the_margin_after_refitting_without_the_label():
    weights, (rows, codes) = reference.random_weights(60, 0), reference.some_labels(60, 9, 3, 0)
    learner = sh.ActiveLearner(sh.Graph(weights), sh.Biharmonic(reference.TAU))
    learner.teach(rows, codes)
    suspects = learner.suspects()
    for row, score in zip(suspects.rows, suspects.scores, strict=True):
        proba = reference.Field(weights, "biharmonic", rows[rows != row], codes[rows != row]).proba[row]
        (code,) = codes[rows == row]
        assert score == pytest.approx(np.delete(proba, code).max() - proba[code], abs=1e-6)
    assert f'<td style="text-align: left">{suspects.rows[0]}</td>' in suspects._repr_html_()
