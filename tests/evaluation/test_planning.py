"""The planner, with a model that learns only the rows that it is taught."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.evaluation.assessment import Assessment
from sparseharmonic.evaluation.goal import Goal, JobProgress, build_outcome
from sparseharmonic.evaluation.planning import plan_next_step
from sparseharmonic.evaluation.validation_sample import ValidationSample
from tests.evaluation.pools import create_predictions, extend_sample


def simulate_run(row_count, max_error, seed=0, budget=np.inf, noise=0.0, skip_rate=0.0, max_uncertainty=0.3):
    """Return the outcome, the true error rate and the number of labels."""
    predictions, y = create_predictions(row_count, labeled_count=0, max_uncertainty=max_uncertainty)
    rng = np.random.default_rng(seed)
    noisy_y, is_skipped = np.where(rng.random(row_count) < noise, y + 3, y), rng.random(row_count) < skip_rate
    predictions, goal = replace(predictions, classes=tuple(range(6))), Goal(max_error)
    sample, rechecked, declined, request_count = ValidationSample(str(seed)), {}, frozenset(), 0
    while True:
        work = JobProgress(row_count, predictions.labeled_rows, rechecked, declined, sample)
        assess = partial(Assessment, sample, predictions, len(predictions.labeled_rows))
        step = plan_next_step(goal, work, assess, budget - request_count)
        if step.kind == "end":
            error = np.mean((predictions.codes != y) & ~assess().checked)
            return (
                build_outcome(goal, assess(), step.reason, ["ann"], request_count),
                error,
                len(predictions.labeled_rows),
            )
        rows, request_count = np.array(step.rows, np.intp), request_count + step.size
        assert step.size > 0
        if step.kind == "check":
            if not step.rows:
                sample = extend_sample(sample, step.size, y, ~is_skipped, len(predictions.labeled_rows))
                rows = sample.rows[-step.size :]
            skips = {row: sample.skipped.get(row, 0) + 1 for row in rows[is_skipped[rows]].tolist()}
            sample = replace(sample, skipped=sample.skipped | skips)
        elif step.kind == "recheck":
            rechecked = rechecked | dict(zip(step.rows, noisy_y[rows] != y[rows], strict=True))
        else:
            if not step.rows:
                rows = np.setdiff1d(np.arange(row_count), [*predictions.labeled_rows, *declined])[: step.size]
            declined, rows = declined.union(rows[is_skipped[rows]].tolist()), rows[~is_skipped[rows]]
            codes, confidence = predictions.codes.copy(), predictions.confidence.copy()
            codes[rows], confidence[rows] = noisy_y[rows], 1
            known = np.append(predictions.labeled_rows, rows)
            predictions = replace(predictions, codes=codes, confidence=confidence, labeled_rows=known)


def test_least_confidence_labels_reach_the_goal():
    for seed in range(5):
        outcome, error, label_count = simulate_run(2000, 0.05, seed)
        assert outcome.met
        assert error <= outcome.high <= 0.05
        assert label_count < 1000
        assert outcome.claim.startswith("With 95% confidence, at most ")
        assert "ann's answers" in outcome.claim


@pytest.mark.parametrize(
    ("row_count", "max_error", "max_uncertainty", "limit"),
    [(615, 0.1, 0.004, 120), (11_000, 0.05, 0.02, 350)],
)
def test_easy_pool_needs_few_responses(row_count, max_error, max_uncertainty, limit):
    outcomes = [
        simulate_run(row_count, max_error, seed, max_uncertainty=max_uncertainty)[0] for seed in range(9)
    ]
    assert all(outcome.met for outcome in outcomes)
    assert np.median([outcome.asked for outcome in outcomes]) <= limit


@pytest.mark.parametrize(
    ("options", "reason"), [({"noise": 0.3}, "asked again were wrong"), ({"skip_rate": 0.3}, "skipped")]
)
def test_unreachable_goal_ends_early(options, reason):
    outcome, error, _ = simulate_run(20_000, 0.05, **options)
    assert not outcome.met
    assert reason in outcome.claim
    assert error <= outcome.high
    assert outcome.asked < 1000


def test_rows_drawn_ahead_do_not_reopen_a_met_goal():
    predictions, y = create_predictions(labeled_count=200)
    complete = extend_sample(ValidationSample("0"), 200, y, label_count=200)
    partial_batch = extend_sample(complete, 100, y, np.arange(len(y)) % 2 == 0, label_count=200)
    for sample in (complete, replace(complete, unseen=(1, 2, 3)), partial_batch):
        work = JobProgress(len(y), predictions.labeled_rows, {}, frozenset(), sample)
        assert plan_next_step(Goal(0.3), work, partial(Assessment, sample, predictions, 200)).kind == "end"


def test_unseen_rows_are_part_of_the_planned_batch():
    predictions, y = create_predictions(labeled_count=200)

    def plan_step(unseen_count):
        sample = ValidationSample("0", unseen=tuple(range(unseen_count)))
        work = JobProgress(len(y), predictions.labeled_rows, {}, frozenset(), sample)
        return plan_next_step(Goal(0.1), work, partial(Assessment, sample, predictions, 200))

    size = plan_step(0).size
    assert plan_step(3)[:3] == ("check", size - 3, ())
    assert plan_step(size)[:3] == ("check", size, tuple(range(size)))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    row_count=st.sampled_from([1, 2, 7, 60, 400]),
    max_error=st.sampled_from([0.001, 0.05, 0.3, 0.9]),
    budget=st.sampled_from([0, 1, 2, 25, 150, np.inf]),
    noise=st.sampled_from([0, 0, 0.3]),
    skip_rate=st.sampled_from([0, 0, 0.05]),
)
def test_run_terminates_within_the_budget_with_a_claim(row_count, max_error, budget, noise, skip_rate):
    outcome, _, _ = simulate_run(row_count, max_error, 0, budget, noise, skip_rate)
    assert outcome.asked <= min(budget, 3 * row_count)
    assert outcome.met == (outcome.high <= max_error)
    assert outcome.met or budget < np.inf or noise or skip_rate
    assert "confidence" in outcome.claim or budget < 25 or skip_rate
