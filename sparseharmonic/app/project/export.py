"""Tables of a project's labels and class probabilities, with one row for each row of the pool."""

from typing import Any

import numpy as np
import pandas as pd

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import BoolArray
from sparseharmonic.app.io.text import format_count
from sparseharmonic.app.project import evaluation, model_metrics
from sparseharmonic.app.project.output_formats import INTERVAL_LEVEL, create_output_format
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.storage.store import Snapshot


def export_labels(
    workspace: Workspace, *, given: bool, show: bool, max_error: float | None, level: float
) -> pd.DataFrame:
    """See ``Project.export``."""
    snapshot = workspace.read_snapshot()
    history, codec, row_count = snapshot.history, snapshot.history.codec, snapshot.row_count
    output = create_output_format(codec)
    if max_error is not None:
        evaluation.require_tolerance(codec)
    columns: dict[str, Any] = {
        "label": output.create_empty_column(row_count),
        "confidence": np.full(row_count, np.nan),
        "source": np.full(row_count, "unreached", dtype=object),
    }
    if not given:
        columns |= _predict_columns(workspace, snapshot)
    if max_error is not None:
        columns["certified"] = _certify_rows(workspace, snapshot, max_error, level)
    if history.tied_rows:
        tied = format_count(len(history.tied_rows), "row")
        log.warning("people are evenly split on %s, where no answer counts; audit lists them first", tied)
    labels, confidence, source = columns["label"], columns["confidence"], columns["source"]
    for row, (label, weight, *_) in history.state.labels.items():
        value = codec.to_export(label)
        if weight is None:
            labels[row], confidence[row], source[row] = value, 1.0, "given"
        elif given or labels[row] == value:  # The model may override a soft label, and sets its confidence.
            labels[row], source[row] = value, "given"
    for row, label in history.state.sample.labels.items():
        labels[row], confidence[row], source[row] = codec.to_export(label), 1.0, "checked"
    if not codec.has_error_rate:
        confidence[:] = np.nan
    with workspace.open_transaction() as transaction:
        ids, items = transaction.read_ids(row_count), transaction.read_items(0, row_count if show else 0)
    for index, title in enumerate(workspace.columns["titles"] if show else ()):
        is_reserved = title.lower() in ("certified", *output.interval_columns)
        columns[f"shown {title}" if is_reserved else title] = [texts[index] for _, texts in items]
    table = pd.DataFrame({"id": ids, **columns})
    return table[source != "unreached"].reset_index(drop=True) if given else table


def export_probabilities(workspace: Workspace) -> pd.DataFrame:
    """Return the pool's probabilities, indexed by id, with one column for each class or tag."""
    snapshot = workspace.read_snapshot()
    model = workspace.require_model(snapshot)
    is_known = model_metrics.get_labeled_mask(model, snapshot)
    with workspace.open_transaction() as transaction:
        index = pd.Index(transaction.read_ids(snapshot.row_count), name="id")
    return pd.DataFrame(
        np.where(is_known[:, None], model.predict_proba(), np.nan), index, list(model.training_data.classes)
    )


def _predict_columns(workspace: Workspace, snapshot: Snapshot) -> dict[str, Any]:
    model, output = workspace.require_model(snapshot), create_output_format(snapshot.history.codec)
    is_known = model_metrics.get_labeled_mask(model, snapshot)
    values, confidence = model.predict()
    interval = model.predict_interval(INTERVAL_LEVEL) if output.interval_columns else ()
    model_metrics.refresh_metrics(workspace, snapshot)
    if model.training_data.likelihood.exclusive and model.training_data.likelihood.width == 1:
        log.warning("all labels so far are of one class, so every inferred label is too")
    if unreached_count := int((~is_known).sum()):
        log.warning(
            "the labels give no information about %s, which got no label",
            format_count(unreached_count, "row"),
        )
    return output.build_columns(values, model.training_data.classes, is_known, interval) | {
        "confidence": np.where(is_known, confidence, np.nan).astype(float),
        "source": np.array(["unreached", "inferred"], dtype=object)[is_known.astype(np.intp)],
    }


def _certify_rows(workspace: Workspace, snapshot: Snapshot, max_error: float, level: float) -> BoolArray:
    is_certified = evaluation.assess_model(workspace.fit_model(snapshot)).certify(max_error, level)
    log.info(
        "%s of %s (%.1f%%) are certified: with probability %g%%, at most %g%% of them are wrong",
        f"{is_certified.sum():,}",
        format_count(len(is_certified), "row"),
        100 * is_certified.mean(),
        100 * level,
        100 * max_error,
    )
    if not snapshot.history.checked_rows:
        log.warning("without checks, nothing can be certified; %s", evaluation.CHECK_ADVICE)
    return is_certified
