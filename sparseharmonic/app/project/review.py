"""Lists of rows to review: suspected label errors, predictions of one class, and the labels behind a prediction.

No list reveals a label or a prediction of a row in the validation sample, which must be checked blind.
"""

from collections.abc import Iterable

import numpy as np

from sparseharmonic.app.project import model_metrics
from sparseharmonic.app.project.assignments import build_assignments, resolve_ids
from sparseharmonic.app.project.output_formats import INTERVAL_LEVEL, create_output_format
from sparseharmonic.app.project.views import RowSummary
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Explained, Influence, Suspect
from sparseharmonic.app.storage.annotators import get_counted_votes, is_awaiting_check, summarize_row
from sparseharmonic.app.storage.history import History
from sparseharmonic.app.storage.store import Snapshot

# A reviewer expects some errors. With a prior count of 0, a single error would be explained as a small cluster.
PRIOR_ERROR_COUNT = 2


def audit_labels(workspace: Workspace, count: int) -> list[Suspect]:
    """Return the tied rows, and then the labels that the other labels contradict most."""
    snapshot = workspace.read_snapshot()
    history = snapshot.history
    if len(history.label_counts) < 2 and not history.tied_rows:
        raise ValueError(
            "an audit compares answers with each other, and needs labels of two classes or values"
        )
    tied_rows, suggestions, suspects = history.tied_rows[:count], {}, []
    if len(history.label_counts) > 1:
        rows = np.array([row for row in tied_rows if row not in history.state.sampled_rows], np.intp)
        for each in build_assignments(workspace, snapshot, rows):
            suggestions[each.row] = history.codec.get_suggestion(each.probabilities)[0]
        suspects = _rank_suspects(workspace, snapshot)[: count - len(tied_rows)]
        model_metrics.refresh_metrics(workspace, snapshot)
    with workspace.open_transaction() as transaction:
        return [
            Suspect(
                *workspace.describe_row(transaction, row),
                _format_votes(history, row),
                suggestions.get(row) or "",
                1.0,
            )
            for row in tied_rows
        ] + [
            Suspect(
                *workspace.describe_row(transaction, row), history.state.labels[row].value, suggestion, score
            )
            for row, suggestion, score in suspects
        ]


def list_suspected_errors(workspace: Workspace, count: int) -> list[RowSummary]:
    """Return the labels that the model contradicts, in the order of the audit, except the adjudicated ones."""
    snapshot = workspace.read_snapshot()
    history, state = snapshot.history, snapshot.history.state
    if len(history.label_counts) < 2:
        return []
    suggestions = {
        row: suggestion
        for row, suggestion, _ in _rank_suspects(workspace, snapshot)
        if not history.codec.agree(suggestion, state.labels[row].value)
        and not state.rows[row].recorded[-1].settles
    }
    model, rows = workspace.fit_model(snapshot), list(suggestions)[:count]
    probabilities = dict(
        zip(state.labels, model.compute_error_probabilities(PRIOR_ERROR_COUNT).tolist(), strict=True)
    )
    return [
        summary._replace(suggestion=suggestions[row], confidence=probabilities[row])
        for row, summary in zip(rows, summarize_rows(workspace, history, rows), strict=True)
    ]


def list_predicted_rows(workspace: Workspace, class_name: str, count: int) -> list[RowSummary]:
    """Return the unanswered rows that are predicted to have a class or tag, the least probable first."""
    snapshot = workspace.read_snapshot()
    if not workspace.can_predict(snapshot):
        return []
    model, state = workspace.fit_model(snapshot), snapshot.history.state
    if class_name not in (classes := model.training_data.classes):
        return []
    output, labels = create_output_format(snapshot.history.codec), model.predict()[0]
    is_listed = model.reached & output.match_class(labels, classes, class_name)
    is_listed[[*state.rows, *state.sampled_rows]] = False
    if not len(rows := np.flatnonzero(is_listed)):
        return []
    probabilities = model.predict_proba(rows)[:, classes.index(class_name)]
    order = np.argsort(probabilities, kind="stable")[:count]
    summaries = summarize_rows(workspace, snapshot.history, rows[order].tolist())
    suggestions = output.format_labels(labels[rows[order]], model.training_data)
    return [
        summary._replace(suggestion=suggestion, confidence=probability)
        for summary, suggestion, probability in zip(
            summaries, suggestions, probabilities[order].tolist(), strict=True
        )
    ]


def list_influential_rows(workspace: Workspace, id: str) -> list[RowSummary]:
    """Return the labeled rows with the most weight in a row's suggestion. This needs no solve."""
    snapshot = workspace.read_snapshot()
    with workspace.open_transaction() as transaction:
        (row,) = resolve_ids(workspace, transaction, [id])
        is_check = transaction.assignments.find_open_kind(row) == "check"
    if is_check or not snapshot.history.counts.labeled:
        return []
    rows = workspace.fit_model(snapshot).explain(row, coarse=True).rows.tolist()
    return summarize_rows(
        workspace, snapshot.history, (row for row in rows if not is_awaiting_check(snapshot.history, row))
    )


def explain_prediction(workspace: Workspace, id: str, count: int) -> Explained:
    """See ``Project.explain``."""
    snapshot = workspace.read_snapshot()
    history, output = snapshot.history, create_output_format(snapshot.history.codec)
    with workspace.open_transaction() as transaction:
        (row,) = resolve_ids(workspace, transaction, [id])
    model, rows = workspace.require_model(snapshot), np.array([row])
    (values, confidence), explanation = model.predict(rows), model.explain(row, count)
    is_known = model.reached[rows] | (row in history.state.sample.labels)
    interval = model.predict_interval(INTERVAL_LEVEL, rows) if output.interval_columns else ()
    (label,) = output.build_columns(values, model.training_data.classes, is_known, interval)["label"].tolist()
    with workspace.open_transaction() as transaction:
        influences = tuple(
            Influence(
                *workspace.describe_row(transaction, other),
                history.codec.to_export(history.state.labels[other].value),
                share,
            )
            for other, share in zip(explanation.rows.tolist(), explanation.shares.tolist(), strict=True)
        )
        id, shown = workspace.describe_row(transaction, row)
    if not is_known[0]:
        return Explained(id, shown, None, None, influences)
    return Explained(
        id, shown, label, float(confidence[0]) if history.codec.has_error_rate else None, influences
    )


def summarize_rows(workspace: Workspace, history: History, rows: Iterable[int]) -> list[RowSummary]:
    with workspace.open_transaction() as transaction:
        answers = [
            summarize_row(history, row, *workspace.describe_row(transaction, row), 0, blind=True)
            for row in rows
        ]
    return [RowSummary(each.id, each.shown, each.label) for each in answers]


def _rank_suspects(workspace: Workspace, snapshot: Snapshot) -> list[tuple[int, str, float]]:
    """Return (row, suggestion, score) for each labeled row outside the validation sample, the most suspect first."""
    model = workspace.fit_model(snapshot)
    rows, scores, values = model.suspects()
    suggestions = create_output_format(snapshot.history.codec).format_labels(values, model.training_data)
    suspects = zip(rows.tolist(), suggestions, scores.tolist(), strict=True)
    return [suspect for suspect in suspects if suspect[0] not in snapshot.history.state.sampled_rows]


def _format_votes(history: History, row: int) -> str:
    return " | ".join(
        f"{annotator or 'no name'}: {label}" for annotator, label in get_counted_votes(history, row).items()
    )
