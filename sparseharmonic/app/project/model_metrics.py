"""The model's own error estimate. It is cached, so that ``status`` need not load the model."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sparseharmonic._utils.typing import BoolArray
from sparseharmonic.app.project.output_formats import create_output_format
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Estimate
from sparseharmonic.app.storage.store import Snapshot

if TYPE_CHECKING:
    from sparseharmonic.model import Model

CURVE_POINT_COUNT = 10
# Conditioning on more labels takes a noticeable part of a command's start-up time, and grows quadratically.
MAX_LABELS_FOR_EAGER_REFRESH = 500


def is_refresh_cheap(snapshot: Snapshot) -> bool:
    """Return whether a command that records labels may also refresh the metrics."""
    return snapshot.history.counts.labeled <= MAX_LABELS_FOR_EAGER_REFRESH


def count_unreached_rows(workspace: Workspace, snapshot: Snapshot) -> int:
    """Count the rows that get no label, as they are neither checked nor connected to a label or hint."""
    if metrics := snapshot.get_result("metrics", snapshot.compute_digest()):
        return metrics["unreached"]
    if not workspace.can_predict(snapshot):
        return snapshot.row_count - snapshot.history.counts.checked
    return int((~get_labeled_mask(workspace.fit_model(snapshot), snapshot)).sum())


def get_labeled_mask(model: Model, snapshot: Snapshot) -> BoolArray:
    """Return which rows have a label in an export."""
    mask = model.reached.copy()
    mask[snapshot.history.checked_rows] = True
    return mask


def get_cached_estimate(snapshot: Snapshot) -> Estimate | None:
    """Return the latest estimate. One that is out of date is dropped if fewer than two distinct labels remain."""
    if (result := snapshot.results.get("metrics")) is None or result.value["estimate"] is None:
        return None
    is_current = result.digest == snapshot.compute_digest()
    if not is_current and len(snapshot.history.label_counts) < 2:
        return None
    return Estimate(**result.value["estimate"], course=[], current=is_current)


def refresh_metrics(workspace: Workspace, snapshot: Snapshot) -> None:
    """Compute and cache the metrics of ``snapshot``, unless they are current. This needs no solve."""
    digest = snapshot.compute_digest()
    if snapshot.get_result("metrics", digest) or not workspace.can_predict(snapshot):
        return
    model, label_count, estimate = workspace.fit_model(snapshot), snapshot.history.counts.labeled, None
    if create_output_format(snapshot.history.codec).can_suggest(model.training_data):
        (error,) = model.estimate_errors([label_count])
        estimate = {"error": error, "labels": label_count, "should_stop": model.has_converged()}
    metrics = {"unreached": count_unreached_rows(workspace, snapshot), "estimate": estimate}
    workspace.save_result(snapshot, "metrics", digest, metrics)
    warn_of_leaked_column(workspace, snapshot)


def compute_learning_curve(workspace: Workspace, snapshot: Snapshot) -> list[tuple[int, float]]:
    """Return the error estimate after each of about ``CURVE_POINT_COUNT`` evenly spaced numbers of labels."""
    label_count = snapshot.history.counts.labeled
    counts = sorted({label_count, *range(label_count, 0, -max(label_count // CURVE_POINT_COUNT, 1))})
    points = zip(counts, workspace.fit_model(snapshot).estimate_errors(counts), strict=True)
    # The estimate is 0 while only one class is known.
    return [(count, error) for count, error in points if error > 0 or count == label_count]


def warn_of_leaked_column(workspace: Workspace, snapshot: Snapshot) -> bool:
    """Log a warning if a feature column reproduces the labels, and return whether one does."""
    from sparseharmonic.app.project.feature_sources import TABLE
    from sparseharmonic.preprocessing import warn_of_label_leakage

    columns = workspace.columns
    if (
        not columns["features"]
        or (features := workspace.load_pool(snapshot.parts).comparable_features) is None
    ):
        return False
    labels, groups = workspace.build_training_data(snapshot).labels, features.column_groups
    table_groups = [group for group in groups if group.source in ("", None, TABLE)]
    if "encoding" not in columns and len(table_groups) == len(
        columns["features"]
    ):  # They are named by index.
        groups = [
            group._replace(name=title) for group, title in zip(table_groups, columns["features"], strict=True)
        ]
    return warn_of_label_leakage(replace(features, groups=groups), labels.rows, labels.values)
