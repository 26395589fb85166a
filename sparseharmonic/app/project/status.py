"""A project's status, and the recommended next step."""

from dataclasses import replace

from sparseharmonic.app.io.text import format_count
from sparseharmonic.app.project import evaluation, goals, model_metrics
from sparseharmonic.app.project.views import Overview, Recommendation
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Status, Suggestions
from sparseharmonic.app.storage.annotators import summarize_annotators
from sparseharmonic.app.storage.store import Snapshot

SCORED_SUGGESTION_COUNT = 50


def build_status(
    workspace: Workspace, snapshot: Snapshot, level: float, *, refresh: bool, curve: bool = False
) -> Status:
    """Return the status. Without ``refresh``, the metrics, the measurement and the goal come from the cache."""
    history, counts = snapshot.history, snapshot.history.counts
    if refresh or curve:
        model_metrics.refresh_metrics(workspace, snapshot)
    if refresh and counts.checked and history.codec.has_error_rate and workspace.can_predict(snapshot):
        evaluation.measure_error(workspace, snapshot, level)
    if (estimate := model_metrics.get_cached_estimate(snapshot)) is not None and curve:
        estimate = replace(estimate, course=model_metrics.compute_learning_curve(workspace, snapshot))
    with workspace.open_transaction() as transaction:
        scores = (
            transaction.assignments.score_suggestions(SCORED_SUGGESTION_COUNT)
            if history.codec.has_error_rate
            else []
        )
    return Status(
        rows=snapshot.row_count,
        labelled=counts.labeled,
        skipped=counts.skipped,
        pending=len(snapshot.pending_rows),
        unreached=model_metrics.count_unreached_rows(workspace, snapshot),
        classes=dict(history.classes),
        estimate=estimate,
        people=summarize_annotators(history),
        checked=counts.checked,
        measured=evaluation.get_cached_measurement(snapshot),
        suggestions=Suggestions(sum(scores), len(scores)) if scores else None,
        goal=goals.get_progress(workspace, snapshot, refresh=refresh),
        target=history.codec.kind,
        tolerance=history.codec.tolerance,
    )


def recommend_next_step(overview: Overview, status: Status) -> Recommendation:
    if (goal := status.goal) is not None:
        return Recommendation("label" if goal.step != "end" else "stop" if goal.met else "short", goal.text)
    if overview.unanswered_count:
        return Recommendation(
            "goal", "With a goal, Label asks for just what is needed, and says when it is reached."
        )
    if overview.tied_count:
        tied = format_count(overview.tied_count, "item")
        return Recommendation("settle", f"No item is left, but people are tied on {tied}.")
    skipped_count = overview.skipped_count
    summary = (
        f"No item is left but the {skipped_count:,} skipped." if skipped_count else "Every item has a label."
    )
    return Recommendation("goal", f"{summary} With a goal, random checks show how many labels are wrong.")
