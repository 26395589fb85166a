"""Metrics, baselines and statistical comparisons, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy.stats import ttest_ind
from sklearn import metrics
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

from sparseharmonic.app.benchmarks.baselines import BASELINES, BaselineLearner, select_baselines
from sparseharmonic.app.benchmarks.comparison import compare_results, describe_leader, exceeds_noise
from sparseharmonic.app.benchmarks.scoring import SCORINGS, Prediction
from tests.benchmarks.fixtures import generate_blobs

UNLABELED = np.arange(200) >= 50


def test_class_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    y, probabilities = rng.choice(3, 200, p=[0.7, 0.2, 0.1]), rng.dirichlet(np.ones(3), 200)
    values = np.where(UNLABELED, probabilities.argmax(axis=1), y)
    scores = SCORINGS["class"].compute_scores(Prediction(values, probabilities), y, UNLABELED)
    pair = y[UNLABELED], values[UNLABELED]
    assert scores.pop("recall") == pytest.approx(metrics.recall_score(*pair, average=None), abs=1e-4)
    assert scores == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, values),
            "balanced_accuracy": metrics.balanced_accuracy_score(*pair),
            "macro_f1": metrics.f1_score(*pair, average="macro"),
            "log_loss": metrics.log_loss(y[UNLABELED], probabilities[UNLABELED]),
        }
    )


def test_tag_and_number_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    tags, probabilities = rng.random((200, 4)) < 0.3, rng.random((200, 4))
    scores = SCORINGS["tags"].compute_scores(Prediction(probabilities > 0.5, probabilities), tags, UNLABELED)
    for average in ("micro", "macro"):
        expected = metrics.f1_score(tags[UNLABELED], probabilities[UNLABELED] > 0.5, average=average)
        assert scores[f"{average}_f1"] == pytest.approx(expected)
    assert scores["log_loss"] == pytest.approx(
        metrics.log_loss(tags[UNLABELED].ravel(), probabilities[UNLABELED].ravel())
    )
    y, values = rng.normal(size=(2, 200))
    assert SCORINGS["number"].compute_scores(Prediction(values), y, UNLABELED) == pytest.approx(
        {
            "r_squared": metrics.r2_score(y, values),
            "unlabeled_r_squared": metrics.r2_score(y[UNLABELED], values[UNLABELED]),
            "rmse": metrics.root_mean_squared_error(y[UNLABELED], values[UNLABELED]),
            "mae": metrics.mean_absolute_error(y[UNLABELED], values[UNLABELED]),
        }
    )


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("logistic-margin", LogisticRegression(max_iter=1000)),
        ("extra-trees-margin", ExtraTreesClassifier(random_state=1)),
    ],
)
def test_margin_sampling_matches_the_reference(name, estimator):
    y = np.arange(90) % 3
    X = generate_blobs(y, spread=3)
    learner = BaselineLearner(BASELINES["class"][name], X, y, "class", 3, seed=1)
    learner.teach(rows := learner.query(12))
    top_two = np.sort(estimator.fit(X[rows], y[rows]).predict_proba(X))[:, -2:]
    margins = top_two[:, 1] - top_two[:, 0]
    np.testing.assert_allclose(margins[learner.query(5)], np.sort(np.delete(margins, rows))[:5])


@pytest.mark.parametrize(
    ("target", "name"),
    [(target, name) for target in BASELINES for name in BASELINES[target] if "forest" not in name],
)
def test_a_baseline_reads_only_the_labels_that_it_queried(target, name):
    classes = np.arange(40) % 3
    y = {"class": classes, "number": classes + 0.5, "tags": np.eye(3, dtype=bool)[classes]}[target]

    def run_baseline(labels):
        learner, rows = (
            BaselineLearner(BASELINES[target][name], generate_blobs(classes), labels, target, 3, 0),
            [],
        )
        for count in (10, 2):
            learner.teach(batch := learner.query(count))
            rows += batch.tolist()
        return rows, learner.predict().values

    rows, values = run_baseline(y)
    corrupted = np.roll(y, 1, axis=0)
    corrupted[rows] = y[rows]
    np.testing.assert_equal(run_baseline(corrupted), (rows, values))
    np.testing.assert_array_equal(values[rows], y[rows])
    assert len(set(rows)) == 12


def test_baselines_are_selected_by_estimator_or_variant():
    selected = select_baselines(["forest-random", "extra-trees", "majority"], BASELINES["class"])
    assert selected == ["majority", "forest-random", "extra-trees-margin", "extra-trees-random"]
    assert select_baselines(["none"], BASELINES["class"]) == []
    with pytest.raises(ValueError, match="no baseline 'logistic'"):
        select_baselines(["logistic"], BASELINES["number"])


def test_the_noise_criterion_is_a_one_sided_t_test():
    rng = np.random.default_rng(0)
    for shift in np.linspace(-1, 4, 50):
        higher, lower = rng.normal(shift, size=3), rng.normal(size=2)
        assert exceeds_noise(higher, lower) == (ttest_ind(higher, lower, alternative="greater").pvalue < 0.05)
    assert not exceeds_noise(np.full(3, 0.904), np.full(3, 0.9))


def create_trials(*accuracies, balanced=None):
    return [{"accuracy": [accuracy], "balanced_accuracy": [balanced or accuracy]} for accuracy in accuracies]


def create_result(trials, **baselines):
    settings = {"target": "class", "batch": 10}
    return {"settings": settings, "labels": [100], "strategies": {"risk": trials}, "baselines": baselines}


@pytest.mark.parametrize(
    ("own", "rival", "expected"),
    [
        ((0.9, 0.91), (0.8, 0.81), "sparseharmonic (risk) leads in accuracy with 90.5%, against 80.5%"),
        ((0.8, 0.81), (0.9, 0.91), "random forest (margin) leads"),
        ((0.9, 0.91), (0.8, 0.81), "beyond the noise."),
        ((0.9, 0.93), (0.88, 0.92), "within the noise of 2 trials."),
        ((1, 1), (1, 1), "ties in accuracy with 100.0%, against 100.0% for random forest (margin)."),
        ((0.9,), (0.8,), "one trial cannot tell"),
    ],
)
def test_the_verdict_names_the_leader_and_the_noise(own, rival, expected):
    result = create_result(create_trials(*own), **{"forest-margin": create_trials(*rival)})
    verdict = describe_leader(result, create_trials(*[0.5] * len(own)))
    assert expected in verdict
    assert "majority" not in verdict


def test_a_lead_that_comes_from_labeled_rows_is_exposed():
    majority = create_trials(0.974, 0.974, balanced=0.5)
    verdict = describe_leader(
        create_result(create_trials(0.985, 0.985, balanced=0.5), majority=majority), majority
    )
    assert "On the unlabelled rows, sparseharmonic (risk) is no better than the majority class" in verdict


def test_the_verdict_is_about_the_first_strategy():
    result = create_result(create_trials(0.6, 0.61), **{"forest-margin": create_trials(0.9, 0.92)})
    result["strategies"]["random"] = create_trials(0.89, 0.92)
    verdict = describe_leader(result, create_trials(0.5, 0.5))
    assert "against 60.5% for sparseharmonic (risk), and the difference is beyond the noise." in verdict


def compare_accuracies(earlier, current):
    """Compare two suites, each given as the accuracies of every pool's trials."""
    earlier, current = (
        {f"pool {index}": create_result(create_trials(*trials)) for index, trials in enumerate(pools)}
        for pools in (earlier, current)
    )
    return compare_results(current, earlier, (), "earlier.json")


@pytest.mark.parametrize(
    ("current", "is_regression"),
    [
        ((0.45, 0.52, 0.59), True),
        ((0.73, 0.52, 0.31), True),
        ((0.63, 0.64, 0.65), True),
        ((0.70, 0.72, 0.74), False),
        ((0.8, 0.8, 0.8), False),
    ],
)
def test_one_regression_is_found_among_49_pools(current, is_regression):
    earlier = [(0.72, 0.73, 0.74)] * 49
    report, has_passed = compare_accuracies(earlier, [current, *earlier[1:]])
    assert has_passed != is_regression
    assert ("(1 of 49 pools):\n- pool 0: accuracy of risk fell from 73.0%" in report) == is_regression


def test_noise_rarely_fails_a_suite_of_49_pools():
    rng, deviations = np.random.default_rng(0), np.geomspace(0.002, 0.05, 49)[:, None]
    outcomes = [compare_accuracies(*rng.normal(0.7, deviations, (2, 49, 3)))[1] for _ in range(60)]
    assert np.mean(outcomes) >= 0.9


def test_a_small_decrease_is_inconclusive_in_a_suite_and_in_one_trial():
    earlier, current = (0.72, 0.73, 0.74), (0.69, 0.70, 0.71)
    assert not compare_accuracies([earlier], [current])[1]
    for report, has_passed in (
        compare_accuracies([earlier] * 49, [current, *[earlier] * 48]),
        compare_accuracies([(0.73,)], [(0.70,)]),
    ):
        assert has_passed
        assert "would tell:\n- pool 0: accuracy of risk fell from 73.0% to 70.0%" in report


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ({"settings": {"target": "class", "batch": 1}}, "batch is 10, and was 1"),
        ({"source": {"edges": "edges.csv"}}, "the earlier run had --edges edges.csv"),
    ],
)
def test_runs_with_different_inputs_are_not_comparable(difference, message):
    result = create_result(create_trials(0.7, 0.8)) | {"source": {}}
    report, has_passed = compare_results({"pool": result}, {"pool": result | difference}, (), "earlier.json")
    assert not has_passed
    assert message in report
