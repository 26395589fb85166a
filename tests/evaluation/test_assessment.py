"""Coverage and tightness of the bounds, on synthetic pools with known labels."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import precision_recall_fscore_support

from sparseharmonic.evaluation.assessment import Assessment
from sparseharmonic.evaluation.metrics import compute_measurement, count_confusions
from sparseharmonic.evaluation.validation_sample import ValidationSample
from tests.evaluation.pools import create_predictions, extend_sample, remove_answers, start_next_round

fast_settings = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def truncate_predictions(size, predictions):
    return replace(predictions, codes=predictions.codes[:size], confidence=predictions.confidence[:size])


def get_final_labels(assessment):
    labels, checks = assessment.predictions.codes.copy(), assessment.checks.labels
    labels[list(checks)] = list(checks.values())
    return labels


def create_assessment(n, predictions, y, seed=0):
    return Assessment(extend_sample(ValidationSample(str(seed)), n, y), predictions)


def test_batches_extend_one_sample_and_rounds_are_independent():
    _, y = create_predictions()
    once = extend_sample(ValidationSample("3"), 300, y)
    assert extend_sample(extend_sample(ValidationSample("3"), 100, y), 200, y).drawn == once.drawn
    assert len(set(once.drawn)) == 300
    for other in (ValidationSample("4"), start_next_round(once)):
        assert len(set(extend_sample(other, 300, y).drawn) & set(once.drawn)) < 40


@fast_settings
@given(st.lists(st.lists(st.integers(0, 500), max_size=8), max_size=5))
def test_looks_of_all_rounds_share_one_alpha_budget(rounds):
    checks, shares = ValidationSample("0"), []
    for batches in rounds:
        for count in batches:
            checks = checks.add_batch(count, 4000)
        shares += [look.alpha_fraction for look in checks.looks]
        checks = start_next_round(checks)
    assert all(share > 0 for share in shares)
    assert sum(shares) < 1


@pytest.mark.parametrize(
    "scenario",
    ["baseline", "errors unanswered", "half done", "added", "added and drawn", "new class", "noisy labels"],
)
def test_intervals_and_certificates_have_nominal_coverage(scenario):
    predictions, y = create_predictions(labeled_count=2000 if scenario == "noisy labels" else 40)
    if scenario.startswith("added"):  # The last tenth is added later, with half of its predictions wrong.
        y[3600::2] = (y[3600::2] + 1) % 3
    if scenario == "new class":
        y[100::30] = -1
    if scenario == "noisy labels":
        y[:2000:8] = (y[:2000:8] + 1) % 3
    answerable = predictions.codes == y if scenario == "errors unanswered" else None
    failed, shares, classes = [], [], []
    for seed in range(40):
        checks = extend_sample(
            ValidationSample(str(seed)), 300, y[:3600] if "added" in scenario else y, answerable
        )
        if scenario == "half done":
            checks = remove_answers(checks, checks.rows[150:])
        if scenario == "added and drawn":
            checks = extend_sample(checks, 60, y)
        assessment = Assessment(checks, predictions)
        result, labels = compute_measurement(assessment, 0.8), get_final_labels(assessment)
        assert (result.error is None) == (scenario in ("errors unanswered", "half done", "added"))
        errors, limits = labels != y, np.linspace(0.01, 0.15, 15)
        certified = [errors[assessment.select_certified(limit, 0.8)].mean() <= limit for limit in limits]
        failed.append(not (all(certified) and result.low <= errors.mean() <= result.high))
        shares.append(assessment.select_certified(0.1, 0.8).mean())
        true_positives, sizes = np.bincount(y[~errors] + 1)[1:], np.bincount(y + 1)[1:]
        truth = [*(true_positives / np.bincount(labels + 1)[1:]), *(true_positives / sizes), *(sizes / 4000)]
        bounds = [
            table[name] for table in (result.precision, result.recall, result.shares) for name in range(3)
        ]
        classes.append([low <= true <= high for true, (_, low, high) in zip(truth, bounds, strict=True)])
    assert np.mean(failed) <= 0.2
    assert np.mean(classes, axis=0).min() >= 0.8
    assert scenario != "baseline" or np.mean(shares) > 0.8


def test_repeated_looks_over_several_rounds_stay_within_the_level():
    (predictions, y), missed = create_predictions(1500), []
    for seed in range(40):
        checks, covers = ValidationSample(str(seed)), []
        for _ in range(2):
            for _ in range(12):
                result = Assessment(checks := extend_sample(checks, 25, y), predictions)
                _, low, high = result.estimate_error(0.7)
                covers.append(low <= np.mean(get_final_labels(result) != y) <= high)
            checks = start_next_round(checks)
        missed.append(not all(covers))
    assert 0 < np.mean(missed) <= 0.3


def test_reused_batch_keeps_a_third_of_its_alpha():
    predictions, y = create_predictions()
    checks = extend_sample(ValidationSample("0"), 300, y, label_count=40)
    original = Assessment(checks, predictions, 40)
    for label_count in (39, 41):
        other = Assessment(checks, predictions, label_count)
        assert other.estimate_error(0.85) == original.estimate_error(0.95) != original.estimate_error(0.85)
        np.testing.assert_array_equal(
            other.select_certified(0.05, 0.85), original.select_certified(0.05, 0.95)
        )
    later = Assessment(checks.add_batch(300, 4000, label_count=41), predictions, 41)
    assert [look.alpha_fraction for look in later.looks] == pytest.approx([1 / 6, 1 / 6])


def test_upper_bound_is_monotone_in_the_answered_checks():
    predictions, y = create_predictions()
    checks = extend_sample(ValidationSample("0"), 300, y)
    more = extend_sample(checks, 200, y)
    steps = [checks, *(remove_answers(more, more.rows[count:]) for count in (300, 400, 490)), more]
    highs = [Assessment(each, predictions).estimate_error(0.95).high for each in steps]
    assert highs == sorted(highs, reverse=True)
    assert highs[-1] < highs[0]


def test_estimates_are_accurate_and_exact_for_a_census():
    predictions, y = create_predictions(prevalences=(0.6, 0.3, 0.1))
    assessment = create_assessment(1500, predictions, y)
    result, labels = compute_measurement(assessment, 0.95), get_final_labels(assessment)
    precision, recall, *_ = precision_recall_fscore_support(y, labels, average=None)
    assert result.error == pytest.approx(np.mean(labels != y), abs=0.015)
    assert result.high - result.low < 0.035
    assert [part.value for part in result.precision.values()] == pytest.approx(precision, abs=0.03)
    assert [part.value for part in result.recall.values()] == pytest.approx(recall, abs=0.05)

    census = create_assessment(4000, predictions, y)
    result = compute_measurement(census, 0.95)
    assert result[:4] == (0, 0, 0, 4000)
    assert {*result.precision.values(), *result.recall.values()} == {(1, 1, 1)}
    assert list(result.shares.values()) == [(share,) * 3 for share in np.bincount(y) / 4000]
    assert census.certify(0.01, 0.95).all()


def test_prevalences_are_unbiased_and_narrower_than_binomial_intervals():
    predictions, y = create_predictions(20_000)
    values, widths, binomial_widths = [], [], []
    for seed in range(30):
        assessment = create_assessment(300, predictions, y, seed)
        shares = compute_measurement(assessment, 0.95).shares.values()
        values.append([share.value for share in shares])
        widths.append([share.high - share.low for share in shares])
        counts = np.bincount(y[assessment.checks.rows], minlength=3).tolist()
        binomial_widths.append([np.ptp(stats.binomtest(count, 300).proportion_ci()) for count in counts])
    assert np.mean(values, axis=0) == pytest.approx(np.bincount(y) / 20_000, abs=0.01)
    assert (np.mean(widths, axis=0) < np.mean(binomial_widths, axis=0)).all()


@fast_settings
@given(st.integers(0, 1000), st.sampled_from([30, 300]))
def test_certified_sets_are_nested_and_ordered_by_confidence(seed, count):
    predictions, y = create_predictions()
    assessment = create_assessment(count, predictions, y, seed)
    marks = [assessment.select_certified(limit, 0.95) for limit in (0.001, 0.03, 0.05, 0.1, 0.2, 0.6)]
    assert (np.diff(np.array(marks, dtype=int), axis=0) >= 0).all()
    assert (marks[0].sum(), marks[-1].sum()) == (count, 4000)
    for marked in marks[1:-1]:
        assert predictions.confidence[marked & ~assessment.checked].min(initial=2) > predictions.confidence[
            ~marked
        ].max(initial=0)


def test_forecast_of_more_checks_is_accurate():
    predictions, y = create_predictions(20_000)
    gaps = []
    for seed in range(10):
        assessment = create_assessment(60, predictions, y, seed)
        before = assessment.build_certificate(0.04, 0.95)
        assert f"About {before.additional_check_count:,} more checks" in before.advice
        after = Assessment(extend_sample(assessment.checks, before.additional_check_count, y), predictions)
        gaps.append(after.select_certified(0.04, 0.95).mean() - before.forecast_fraction)
    assert abs(np.median(gaps)) < 0.15


def test_inaccurate_model_gets_advice_to_add_labels(caplog):
    predictions, y = create_predictions()
    y[::2] = (y[::2] + 1) % 3
    assert create_assessment(300, predictions, y).certify(0.05, 0.95).sum() == 300
    assert "More checks are unlikely to help" in caplog.text


def test_nothing_is_certified_without_checks(caplog):
    assessment = Assessment(ValidationSample("0"), create_predictions()[0])
    assert not assessment.certify(0.05, 0.95).any()
    assert "more checks might certify" in caplog.text
    with pytest.raises(ValueError, match="no checks yet"):
        compute_measurement(assessment, 0.95)


def test_confusions_list_every_failed_check_once():
    predictions, y = create_predictions()
    assessment, best = create_assessment(300, predictions, y), predictions.codes
    result = count_confusions(assessment)
    listed = sorted((row, predicted, answer) for predicted, answer, rows in result for row in rows)
    assert listed == sorted(
        (row, best[row], y[row]) for row in assessment.checks.drawn if best[row] != y[row]
    )
    sizes = [len(confusion.rows) for confusion in result]
    assert sizes == sorted(sizes, reverse=True)


def test_notes_report_incomplete_samples():
    predictions, y = create_predictions()
    checks = extend_sample(ValidationSample("0"), 300, y[:3000])

    def get_notes(checks, size=3000):
        return " ".join(
            compute_measurement(Assessment(checks, truncate_predictions(size, predictions)), 0.95).notes
        )

    assert get_notes(checks) == ""
    assert "were skipped: 2." in get_notes(
        replace(remove_answers(checks, checks.rows[-2:]), skipped=dict.fromkeys(checks.drawn[-2:], 1))
    )
    assert "no answer yet: 3." in get_notes(remove_answers(checks, checks.rows[:3]))
    assert "cannot predict: 7." in get_notes(replace(checks, labels=checks.labels | {checks.drawn[0]: 7}))
    undrawn_count = int(get_notes(checks, 4000).split("such as added ones: ")[1].split(".")[0])
    assert 50 < undrawn_count < 100
    completed = extend_sample(checks, undrawn_count, y)
    assert get_notes(completed, 4000) == ""
    assert set(completed.drawn) > set(extend_sample(ValidationSample("0"), 300, y).drawn)


def test_invalid_arguments_are_rejected():
    predictions, y = create_predictions()
    assessment = create_assessment(10, predictions, y)
    for message, call in {
        "only 3990 are": lambda: assessment.checks.add_batch(3991, 4000),
        "level must be": lambda: compute_measurement(assessment, 95),
        "max_error must be": lambda: assessment.certify(np.nan, 0.95),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
