"""Numbers as labels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparseharmonic as sh
from sparseharmonic.evaluation.conformal import Conformal
from sparseharmonic.graph import get_neighbor_index
from sparseharmonic.likelihoods.regression import Numeric
from sparseharmonic.model.predictor import Predictor

RNG = np.random.default_rng(0)
X, NEW = np.split(RNG.normal(size=(900, 4)), [600])
GRAPH = sh.knn_graph(X)


def generate_targets(points):
    return 50 + 3 * points[:, 0] + 2 * np.sin(2 * points[:, 1]) + 0.5 * RNG.normal(size=len(points))


Y, Y_NEW = generate_targets(X), generate_targets(NEW)


def create_learner(y=Y, count=100, pool=GRAPH, **settings):
    learner = sh.ActiveLearner(pool, target="number", **settings)
    learner.teach(range(count), y[:count])
    return learner


def compute_r2(result, y=Y):
    return 1 - np.mean((result - y) ** 2) / y.var()


def is_covered(interval, y):
    return (interval[0] <= y) & (y <= interval[1])


def test_values_and_intervals_hold_in_and_out_of_sample():
    learner = create_learner()
    assert (learner.predict()[:100] == Y[:100]).all()
    assert min(compute_r2(learner.predict()), compute_r2(learner.predict(NEW), Y_NEW)) > 0.93
    assert 0.82 < is_covered(learner.predict_interval(), Y)[100:].mean() < 0.97
    assert 0.82 < is_covered(learner.predict_interval(NEW), Y_NEW).mean() < 0.97
    assert 0.38 < is_covered(learner.predict_interval(level=0.5), Y)[100:].mean() < 0.62
    near, far = np.diff(learner.predict_interval(np.array([[0.1] * 4, [30] * 4])), axis=0)[0]
    assert far > 3 * near


def test_validation_labels_set_the_conformal_width():
    learner = create_learner()
    values, (low, high), rows = learner.predict(), learner.predict_interval(), learner.sample(120)
    learner.check(rows, Y[rows])
    rows, unlabelled = rows[rows >= 100], np.setdiff1d(np.arange(100, 600), rows)
    scores = np.sort(np.abs(Y - values)[rows] / (high - low)[rows])
    expected = scores[int(np.ceil(0.9 * (len(rows) + 1))) - 1] * (high - low)[unlabelled]
    np.testing.assert_allclose(learner.predict_interval(rows=unlabelled)[1] - values[unlabelled], expected)
    assert (learner.predict_interval(rows=rows)[0] == Y[rows]).all()


def test_intervals_from_few_errors_are_finite_and_monotone():
    few, distributions = Conformal(np.array([0.5, 1, 1.5]), np.zeros(0)), np.array([[0.0, 1.0]])
    highs = [few.compute_interval(distributions, level)[1][0] for level in (0.2, 0.7, 0.9, 0.999)]
    assert np.isfinite(highs).all()
    assert (np.diff(highs) > 0).all()


def test_queries_are_invariant_to_affine_changes_of_the_target():
    def run_queries(y):
        learner, queried = sh.ActiveLearner(GRAPH, target="number"), []
        for count in (1, 1, 6, 12, 12):
            queried += (rows := learner.query(count)).tolist()
            learner.teach(rows, y[rows])
        return queried, learner.predict()

    queried, values = run_queries(Y)
    for factor, shift in ((1e-9, 0), (-300, 1e8)):
        others, transformed = run_queries(factor * Y + shift)
        assert others == queried
        np.testing.assert_allclose((transformed - shift) / factor, values, atol=1e-3)


@pytest.mark.parametrize(("count", "factors"), [(25, [10]), (100, [0.1]), (100, [1e30, 100]), (100, [1.25])])
def test_outliers_are_flagged_and_have_no_influence(count, factors):
    y, outlier_count = Y.copy(), len(factors)
    y[:outlier_count] *= factors
    learner, without = create_learner(y, count), create_learner(Y, count)
    without.forget(range(outlier_count))
    assert np.abs(learner.predict() - without.predict())[count:].mean() < 0.03 * Y.std()
    widths = [np.diff(each.predict_interval(), axis=0).mean() for each in (learner, without)]
    assert widths[0] == pytest.approx(widths[1], rel=0.25)
    result = learner.suspects()
    assert (
        set(result.rows[result.scores > 0])
        == set(learner.query(outlier_count, recheck=True))
        == set(range(outlier_count))
    )
    assert np.abs(result.suggested - Y[result.rows])[:outlier_count].max() < Y.std()


def test_second_label_within_tolerance_confirms_the_first():
    learner = create_learner(np.append(500, Y[1:]), tolerance=1)
    assert learner.query(1, recheck=True) == [0]
    learner.teach([0], [500.5])
    assert learner.query(1, recheck=True) != [0]
    assert learner.predict(rows=[0]) == [500.5]


def test_measure_certify_and_run_use_the_tolerance():
    learner = create_learner(count=30)
    rows = learner.sample(300)
    learner.check(rows, Y[rows])
    for tolerance in (0.5, 1.5):
        wrong, result = np.abs(learner.predict() - Y) > tolerance, learner.measure(tolerance=tolerance)
        assert result.low <= wrong.mean() <= result.high < result.low + 0.15
        assert wrong[learner.certify(0.1, tolerance=tolerance)].mean() <= 0.1
    for call in (learner.measure, learner.certify, lambda: learner.run(lambda rows: 1 / 0)):
        with pytest.raises(ValueError, match="give a tolerance"):
            call()
    learner = sh.ActiveLearner(GRAPH, target="number")
    outcome = learner.run(lambda rows: Y[rows], 0.1, tolerance=1.5)
    assert outcome.met
    assert outcome.asked < 400
    assert np.mean(np.abs(learner.predict() - Y) > 1.5) <= outcome.high == learner.measure().high


@pytest.mark.parametrize("prior", ["biharmonic", "harmonic"])
def test_graph_without_features(prior):
    edges = np.eye(400, k=1)
    edges[379, 380] = 0  # No label reaches the last rows.
    y, rows = 1000 + np.sin(np.arange(400) / 30), np.arange(0, 380, 12)
    learner = sh.ActiveLearner(sh.Graph(edges + edges.T), prior, target="number")
    learner.teach(rows, y[rows])
    assert compute_r2(learner.predict()[:380], y[:380]) > 0.98
    np.testing.assert_allclose(learner.predict()[380:], y[rows].mean())
    assert is_covered(learner.predict_interval(), y)[380:].all()


def test_stored_predictor_gives_equal_results():
    learner = create_learner(tolerance=1)
    prediction = Predictor.from_arrays(dict(learner._model.predictor.to_arrays()))(
        get_neighbor_index(GRAPH), NEW
    )
    assert (prediction.values == learner.predict(NEW)).all()
    assert prediction.confidence.mean() == pytest.approx(
        np.mean(np.abs(prediction.values - Y_NEW) <= 1), abs=0.1
    )


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 1, -1e-200, 1e100]) | st.floats(-1e6, 1e6), min_size=1, max_size=20))
def test_any_labels_give_finite_results(values):
    learner = create_learner(np.array(values), len(values), X[:40])
    low, high = learner.predict_interval()
    assert np.isfinite([low, high]).all()
    assert is_covered((low, high), learner.predict()).all()
    assert np.isfinite(learner.suspects().scores).all()
    assert Numeric.from_labels(values) == Numeric.from_labels(values[::-1])


@pytest.mark.parametrize("value", [np.nan, np.inf, None, "3.5", 1j, pytest.param(10**400, id="huge")])
def test_non_numeric_label_raises(value):
    with pytest.raises(ValueError, match="finite numbers, but row 7"):
        sh.ActiveLearner(GRAPH, target="number").teach([6, 7], [1.5, value])


def test_unsupported_calls_raise():
    learner = create_learner(count=3)
    for call, message in [
        (learner.predict_proba, "for classes and tags"),
        (lambda: learner.hint(Y), "for classes and tags"),
        (lambda: learner.predict_interval(level=90), "level must be"),
        (lambda: create_learner(tolerance=0), "positive number"),
        (lambda: create_learner(strategy="margin"), "one class for each row"),
        (lambda: create_learner(class_proportions="labels"), "only classes"),
        (lambda: sh.ActiveLearner(GRAPH, target="regression"), "class, number, tags"),
        (lambda: sh.ActiveLearner(GRAPH, tolerance=1), "only numbers"),
        (lambda: sh.ActiveLearner(GRAPH).teach([0], [3.5]), "target='number'"),
        (sh.ActiveLearner(GRAPH).predict_interval, "only numbers"),
        (sh.ActiveLearner(GRAPH, target="number").predict, "no labels yet"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("seed", range(3))
def test_label_divided_by_1000_is_flagged_and_has_no_influence(seed):
    prices = 2e5 * np.exp(0.4 * X[:, 0] + 0.3 * np.random.default_rng(seed).normal(size=len(X)))
    learner, clean = create_learner(np.append(prices[0] / 1000, prices[1:]), 25), create_learner(prices, 25)
    clean.forget([0])
    assert learner.suspects().rows[0] == 0
    assert np.abs(learner.predict() - clean.predict())[25:].mean() < 0.05 * prices.std()


def test_intervals_of_positive_labels_are_not_negative():
    learner = create_learner(np.exp(1.5 * X[:, 0]), 20)
    for low, high in (
        learner.predict_interval(),
        learner.predict_interval(NEW),
        learner._model.suggest_interval(np.arange(20, 600), 0.9),
    ):
        assert low.min() == 0
        assert (low <= high).all()
    assert learner.predict().min() > 0
    assert create_learner(X[:, 0], 20).predict_interval()[0].min() < -1
