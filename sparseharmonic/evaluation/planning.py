"""Chooses between more labels and more checks, to prove an error goal with the fewest responses.

Plans use approximate forecasts, and can be suboptimal. A claim depends only on ``Assessment.estimate_error``.
"""

import math
from collections.abc import Callable

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.evaluation.assessment import UPPER_ALPHA_FRACTION, Assessment
from sparseharmonic.evaluation.confidence_bounds import approximate_upper_bound, compute_lower_bound
from sparseharmonic.evaluation.goal import Goal, JobProgress, Step
from sparseharmonic.evaluation.validation_sample import (
    MIN_LOOK_GROWTH,
    REUSE_ALPHA_FRACTION,
    compute_sort_keys,
)

# The pilot sample is at most as large as one that contains this many errors at an error rate of ``max_error``.
PILOT_ERROR_COUNT = 12
# The same for the number of labels before the first forecast. It is about the size of the smallest sufficient sample.
WARM_UP_ERROR_COUNT = 5
# The error rate is assumed to fall as the label count to the power of minus this, besides the corrected rows.
LEARNING_CURVE_EXPONENT = 0.1
# A batch of checks is sized to pass with this many standard deviations more errors than expected.
SAFETY_MARGIN = 0.3
# From this many labels, a persistent error triggers an audit of the labels. The pilot is drawn by half of it.
AUDIT_LABEL_COUNT = 400
# Beyond this many labels, or a tenth of the pool, least-confidence sampling is as good as the strategy, and faster.
MAX_STRATEGY_LABEL_COUNT = 700

BUDGET_SPENT = "the budget is spent"
TOO_MANY_SKIPPED_ROWS = "too many rows were skipped"
TOO_MANY_SKIPPED_CHECKS = "too many checks were skipped, and those count as wrong"


def choose_batch_size(label_count: int) -> int:
    """Return the number of rows to query at once."""
    return max(10, label_count // 20)


def plan_next_step(
    goal: Goal, progress: JobProgress, assess: Callable[[], Assessment], budget: float = math.inf
) -> Step:
    """Return the next step, with ``budget`` responses left. ``assess`` costs a solve, and is called only if needed."""
    step = _plan_step(goal, progress, assess, budget)
    if step.kind == "end":
        return step
    if budget < 1:
        return Step("end", reason=BUDGET_SPENT)
    size, unseen = int(min(step.size, budget)), progress.checks.unseen
    if step.kind == "check" and not step.rows:  # Rows that were drawn ahead are part of the planned batch.
        if size > len(unseen):
            return step._replace(size=size - len(unseen))
        step, size = step._replace(rows=unseen), int(min(len(unseen), budget))
    return step._replace(size=size, rows=step.rows[:size])


def _plan_step(goal: Goal, progress: JobProgress, assess: Callable[[], Assessment], budget: float) -> Step:
    checks, label_count, drawn_count = progress.checks, len(progress.labeled_rows), len(progress.checks.drawn)
    available = np.ones(progress.row_count, dtype=bool)
    available[progress.labeled_rows] = available[list(progress.declined_rows)] = False
    available_count, unanswered_rows = int(available.sum()), checks.unanswered_rows
    if not (label_count or available_count):
        return Step("end", reason=TOO_MANY_SKIPPED_ROWS)
    if label_count and checks.labels and assess().is_goal_met(goal.max_error, goal.level):
        return Step("end")
    if label_count and unanswered_rows:
        return Step("check", len(unanswered_rows), tuple(unanswered_rows))

    # A finite budget reserves up to a third of all responses for checks, so that something can be claimed.
    reserved = min(
        budget, (label_count + drawn_count + budget) / 3 - drawn_count, progress.row_count - drawn_count
    )
    reserved = (
        int(reserved) if budget < math.inf and drawn_count + reserved >= MIN_LOOK_GROWTH * drawn_count else 0
    )
    pilot_size = max(min(math.ceil(PILOT_ERROR_COUNT / goal.max_error), progress.row_count // 5), 1)
    affordable_count = min(available_count, budget - reserved)
    before_pilot = int(min(max(min(pilot_size, AUDIT_LABEL_COUNT // 2) - label_count, 0), affordable_count))
    if (warm_up := min(math.ceil(WARM_UP_ERROR_COUNT / goal.max_error) - label_count, before_pilot)) > 0:
        return Step("label", warm_up)
    if not label_count:
        return Step("end", reason=BUDGET_SPENT)

    assessment = assess()
    if assessment.undrawn_count:
        return Step("check", assessment.undrawn_count)
    label_options, check_costs = _forecast_costs(goal, assessment, label_count, available)
    best = (label_options + check_costs).argmin()
    new_labels, new_checks = int(label_options[best]), float(check_costs[best])
    if not drawn_count:  # The forecast uses uncalibrated confidences, so it may only shorten the start.
        if check_costs[0] <= min(pilot_size, budget):
            return Step("check", int(check_costs[0]))
        if before_pilot:
            is_promising = new_labels + new_checks <= before_pilot + pilot_size
            return Step("label", min(max(new_labels, 1), before_pilot) if is_promising else before_pilot)
        return Step(
            "check", pilot_size if budget > 2 * pilot_size else min(max(int(budget), 1), progress.row_count)
        )
    if math.isinf(new_checks):
        return Step("end", reason=TOO_MANY_SKIPPED_CHECKS)

    remaining, error = new_labels + int(new_checks), float(assessment.error_probabilities.mean())
    is_slow = error > 1.5 * goal.max_error and label_count >= min(AUDIT_LABEL_COUNT, 4 * pilot_size)
    is_stalled = error > goal.max_error and (label_count >= 4 * AUDIT_LABEL_COUNT or not new_labels)
    if (is_slow or is_stalled) and (step := _plan_audit(goal, progress)):
        return step._replace(remaining=remaining if step.size else None)
    if remaining > budget:
        new_labels, new_checks = int(affordable_count), min(budget, progress.row_count - drawn_count)
    if not new_labels:
        return Step("check", int(new_checks), remaining=remaining)
    if (headroom := min(progress.row_count // 10, MAX_STRATEGY_LABEL_COUNT) - label_count) > 0:
        halfway = max(min(new_labels, label_count) // 2, 1)  # The forecast is inaccurate, so replan early.
        return Step("label", min(halfway, available_count, headroom), remaining=remaining)
    ranking = assessment.predictions.ranking[::-1]
    count = min(choose_batch_size(label_count), new_labels if remaining > budget else available_count)
    rows = ranking[available[ranking]][:count]
    return Step("label", len(rows), tuple(rows.tolist()), remaining)


def _forecast_costs(
    goal: Goal, assessment: Assessment, label_count: int, available: BoolArray
) -> tuple[IntArray, FloatArray]:
    """Return a grid of additional label counts from 0, and the additional checks that the goal needs after each."""
    probabilities, row_count, checks = assessment.error_probabilities, assessment.size, assessment.checks
    corrected = np.append(0, np.cumsum(np.sort(probabilities[available])[::-1]))
    new_labels = np.unique(
        np.append(0, np.geomspace(1, max(len(corrected) - 1, 1), 48).round().astype(np.intp))
    )
    new_labels = new_labels[new_labels < len(corrected)]
    total = max(float(probabilities.sum()), 1e-9)
    learning = (1 + new_labels / label_count) ** -LEARNING_CURVE_EXPONENT
    error_ratio = ((1 - corrected[new_labels] / total).clip(0) * learning)[:, None]

    # Rows of the following matrices are label counts, and columns are sample sizes.
    sizes, alpha = assessment.list_candidate_looks(goal.level)
    current_size, alpha = len(assessment.sample), np.tile(alpha, (len(new_labels), 1))
    if current_size:  # The latest look can be reused for the model with more labels.
        reused = REUSE_ALPHA_FRACTION * checks.looks[-1].alpha_fraction
        fractions = np.where(new_labels > 0, reused, assessment.looks[-1].alpha_fraction)
        sizes, alpha = np.append(current_size, sizes), np.column_stack([(1 - goal.level) * fractions, alpha])
    error_count = assessment.failed[assessment.sample].sum()
    unanswered = (~assessment.checked[assessment.sample]).sum() * sizes / max(current_size, 1)
    expected: FloatArray = error_ratio * (error_count + total / row_count * (sizes - current_size))
    # From the new checks, and from which old errors remain.
    variance = expected - error_count * error_ratio**2
    observed = np.minimum(expected + SAFETY_MARGIN * np.sqrt(variance.clip(0)) + unanswered, sizes)
    sizes = np.broadcast_to(sizes, observed.shape)
    allowed = goal.max_error * row_count + observed - unanswered  # Checks correct the errors that they find.
    # The bound is slow, and never below the point estimate.
    feasible = observed * row_count / sizes <= allowed
    bounds = approximate_upper_bound(
        observed[feasible], sizes[feasible], row_count, UPPER_ALPHA_FRACTION * alpha[feasible]
    )
    feasible[feasible] = bounds <= allowed[feasible]
    costs = np.where(feasible, np.maximum(sizes - len(checks.drawn), 0), np.inf)
    costs[0, costs[0] == 0] = np.inf  # The exact bound has already failed without more labels or checks.
    return new_labels, costs.min(axis=1, initial=np.inf)


def _plan_audit(goal: Goal, progress: JobProgress) -> Step | None:
    """Recheck random labeled rows, to test whether the error rate of the labels themselves exceeds the goal."""
    count, rechecked = math.ceil(3 / goal.max_error), progress.rechecked
    if len(rechecked) >= count and sum(rechecked.values()) <= goal.max_error * len(rechecked):
        return None
    keys = compute_sort_keys(f"{progress.checks.seed}/audit", progress.row_count)[progress.labeled_rows]
    order = progress.labeled_rows[np.argsort(keys)].tolist()
    rows = [row for row in order if row in rechecked or row not in progress.declined_rows]
    while rows:
        if pending := tuple(row for row in rows[:count] if row not in rechecked):
            return Step("recheck", len(pending), pending)
        size, error_count = len(rows[:count]), sum(rechecked[row] for row in rows[:count])
        if (
            compute_lower_bound(error_count, size, progress.row_count, 1 - goal.level)
            > goal.max_error * progress.row_count
        ):
            return Step("end", reason=f"{error_count:,} of {size:,} labels that were asked again were wrong")
        if error_count <= goal.max_error * size or count >= len(rows):
            break
        count *= 2
    return None
