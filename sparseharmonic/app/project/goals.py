"""A project's goal. Its current step is cached, so that assigning a row does not take a solve."""

from functools import cache
from typing import NamedTuple

from sparseharmonic.app.io.text import format_count
from sparseharmonic.app.project import evaluation
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Progress
from sparseharmonic.app.storage.store import Snapshot
from sparseharmonic.evaluation.goal import Goal, Outcome, Step, build_outcome
from sparseharmonic.labeling import JobState

_STEP_NAMES = {
    "label": "labels",
    "check": "checks of random rows",
    "recheck": "second looks at labelled rows",
}


class Plan(NamedTuple):
    """What remains of a step. A check step asks for its ``rows``, after drawing ``size - len(rows)`` more."""

    step: Step
    outcome: Outcome | None = None  # Only for the step "end".


def get_plan(workspace: Workspace, snapshot: Snapshot, goal: Goal) -> Plan:
    """Return what remains of the cached step, or else plan a new one."""
    return _get_cached_plan(snapshot, goal) or _compute_plan(workspace, snapshot, goal)


def get_progress(workspace: Workspace, snapshot: Snapshot, *, refresh: bool) -> Progress | None:
    """Return the progress towards the goal. Without ``refresh``, return None in place of planning a new step."""
    if (goal := snapshot.goal) is None:
        return None
    if (plan := get_plan(workspace, snapshot, goal) if refresh else _get_cached_plan(snapshot, goal)) is None:
        return None
    step, outcome = plan
    if outcome is not None:
        return Progress(*goal, step.kind, 0 if outcome.met else None, outcome.met, outcome.claim)
    if step.remaining is not None:
        forecast = f"About {format_count(int(float(f'{step.remaining:.2g}')), 'answer')} to go."
    elif step.kind == "check":
        forecast = f"Another {step.size:,} will tell how far there is to go."
    else:
        forecast = f"After {step.size:,} more, some checks will tell how far there is to go."
    text = (
        f"The goal of at most {100 * goal.max_error:g}% wrong now needs {_STEP_NAMES[step.kind]}. {forecast}"
    )
    return Progress(*goal, step.kind, step.remaining, False, text)


def compute_outcome(workspace: Workspace, snapshot: Snapshot, goal: Goal, reason: str = "") -> Outcome:
    """Return what can be claimed now. ``reason`` says why the work has ended short of the goal."""
    state = snapshot.history.state
    can_measure = state.sample.labels and workspace.can_predict(snapshot)
    assessment = evaluation.assess_model(workspace.fit_model(snapshot)) if can_measure else None
    return build_outcome(goal, assessment, reason, state.validators)


def _compute_plan(workspace: Workspace, snapshot: Snapshot, goal: Goal) -> Plan:
    from sparseharmonic.evaluation.planning import plan_next_step

    state = snapshot.history.state
    assess = cache(lambda: evaluation.assess_model(workspace.fit_model(snapshot)))
    step = plan_next_step(goal, state.get_progress(snapshot.row_count), assess)
    outcome = compute_outcome(workspace, snapshot, goal, step.reason) if step.kind == "end" else None
    value = {
        "step": step,
        "outcome": outcome,
        "digest": snapshot.compute_digest(),
        "as_of": state.latest,
        "check_count": len(state.sample.labels),
        # The step is complete when the sample, or the number of requested labels, has reached this size.
        "target_size": _get_size(state, step) + (0 if step.rows else step.size),
    }
    workspace.save_result(snapshot, "plan", _compute_plan_digest(snapshot, goal), value)
    return _get_cached_plan(snapshot, goal) or Plan(step, outcome)


def _get_cached_plan(snapshot: Snapshot, goal: Goal) -> Plan | None:
    if (cached := snapshot.get_result("plan", _compute_plan_digest(snapshot, goal))) is None:
        return None
    step, state = Step(*cached["step"]), snapshot.history.state
    if step.kind == "end":
        return (
            Plan(step, Outcome(*cached["outcome"])) if cached["digest"] == snapshot.compute_digest() else None
        )
    missing_count = cached["target_size"] - _get_size(state, step)
    if step.kind == "check":
        measured = evaluation.get_cached_measurement(snapshot)
        is_met = (
            measured and measured.current and measured.level == goal.level and measured.high <= goal.max_error
        )
        if is_met and cached["digest"] != snapshot.compute_digest():
            return None
        # Rows that were drawn beyond the target, as the page's prefetching does, are not part of the step.
        planned_rows = set(
            step.rows or (state.current_round.rows[: cached["target_size"]] if state.current_round else ())
        )
        rows = [row for row in state.sample.pending_rows if row in planned_rows]
        size = len(rows) + max(missing_count, 0)
    elif cached["check_count"] != len(state.sample.labels):
        return None
    else:
        rows = [row for row in step.rows if not state.is_annotated_since(row, cached["as_of"])]
        size = len(rows) if step.rows else missing_count
    if size < 1:
        return None
    remaining = step.remaining and max(step.remaining - step.size, 0) + size
    return Plan(Step(step.kind, size, tuple(rows), remaining))


def _get_size(state: JobState, step: Step) -> int:
    return len(state.sampled_rows if step.kind == "check" else state.labels.keys() | state.declined_rows)


def _compute_plan_digest(snapshot: Snapshot, goal: Goal) -> str:
    return snapshot.compute_round_digest(goal, snapshot.history.state.round_ends)
