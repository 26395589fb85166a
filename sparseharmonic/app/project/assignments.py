"""Selection of rows, and their assignment to annotators."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.text import quote_text
from sparseharmonic.app.project.output_formats import create_output_format
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Item
from sparseharmonic.app.storage.assignments import Assignment
from sparseharmonic.app.storage.store import Snapshot
from sparseharmonic.app.storage.transaction import Transaction
from sparseharmonic.evaluation.goal import Step

_SKIPPED_CHECK_NOTE = (
    "This check was skipped. The hard items are the likeliest to be mislabelled, so until it has an answer "
    "it counts as wrong. Give the best answer that you can."
)


class Lease(NamedTuple):
    """Who gets the rows, and for how long. With None, the assignments do not expire."""

    annotator: str
    seconds: float | None = None


def assign_queries(
    workspace: Workspace,
    count: int,
    lease: Lease,
    *,
    recheck: bool = False,
    preferred_rows: Sequence[int] = (),
    search_class: str | None = None,
) -> list[Item]:
    """Select up to ``count`` rows and assign them. The selection is repeated if another process takes one."""
    while True:
        snapshot = workspace.read_snapshot()
        rows = select_rows(
            workspace,
            snapshot,
            count,
            recheck=recheck,
            preferred_rows=preferred_rows,
            search_class=search_class,
        )
        assignments = build_assignments(workspace, snapshot, rows)
        with workspace.open_transaction(write=True) as transaction:
            if filter_available(transaction, snapshot, assignments) == assignments:
                labeled_rows = (each.row for each in assignments if each.kind == "label")
                transaction.assignments.write_search_class(labeled_rows, search_class)
                return store_assignments(workspace, transaction, assignments, lease)


def assign_checks(workspace: Workspace, count: int, lease: Lease) -> list[Item]:
    """Assign up to ``count`` rows of the validation sample, which grows if too few are unanswered and unassigned."""
    with workspace.open_transaction(write=True) as transaction:
        while True:  # A newly drawn row may be assigned for a label, so one batch may not be enough.
            rows, state = _list_unassigned_checks(transaction), transaction.read_history().state
            if (draw_count := min(count - len(rows), transaction.count_rows() - len(state.sampled_rows))) < 1:
                break
            transaction.draw_sample_batch(draw_count)
        return store_assignments(
            workspace, transaction, [Assignment(row, "check") for row in rows[:count]], lease
        )


def assign_goal_step(
    workspace: Workspace, snapshot: Snapshot, step: Step, count: int, lease: Lease
) -> list[Item]:
    """Assign up to ``count`` rows of the step that was planned for ``snapshot``."""
    if step.kind == "label":
        return assign_queries(workspace, count, lease, preferred_rows=step.rows)
    if step.kind == "end":
        return []
    with workspace.open_transaction(write=True) as transaction:
        if step.kind == "recheck":
            assignments = filter_available(
                transaction, snapshot, [Assignment(row, "recheck") for row in step.rows]
            )
        else:
            sampled_rows = transaction.read_history().state.sampled_rows
            # If the sample has changed, another process has drawn this step's rows.
            if step.size > len(step.rows) and sampled_rows == snapshot.history.state.sampled_rows:
                transaction.draw_sample_batch(step.size - len(step.rows))
            assignments = [Assignment(row, "check") for row in _list_unassigned_checks(transaction)]
        return store_assignments(workspace, transaction, assignments[:count], lease)


def _list_unassigned_checks(transaction: Transaction) -> list[int]:
    assigned = set(transaction.assignments.list_pending_rows())
    return [row for row in transaction.read_history().state.sample.pending_rows if row not in assigned]


def filter_available(
    transaction: Transaction, snapshot: Snapshot, assignments: Iterable[Assignment]
) -> list[Assignment]:
    """Return the assignments whose rows are not pending, and have not been answered since ``snapshot``."""
    state, as_of = transaction.read_history().state, snapshot.history.state.latest
    assigned = set(transaction.assignments.list_pending_rows())
    return [
        each
        for each in assignments
        if each.row not in assigned and not state.is_annotated_since(each.row, as_of)
    ]


def store_assignments(
    workspace: Workspace, transaction: Transaction, assignments: Iterable[Assignment], lease: Lease
) -> list[Item]:
    expires = None if lease.seconds is None else time.time() + lease.seconds
    assignments = [each._replace(annotator=lease.annotator, expires=expires) for each in assignments]
    transaction.assignments.add_assignments(assignments)
    return _build_items(workspace, transaction, assignments)


def select_rows(
    workspace: Workspace,
    snapshot: Snapshot,
    count: int,
    *,
    recheck: bool = False,
    preferred_rows: Sequence[int] = (),
    excluded_rows: Iterable[int] = (),
    search_class: str | None = None,
) -> IntArray:
    """Return the most informative rows that are not labeled, skipped or pending. Nothing is stored.

    The ``preferred_rows`` come first. With ``recheck``, rows with a suspect hard label are candidates too.
    """
    from sparseharmonic.acquisition.batch import select_batch
    from sparseharmonic.acquisition.strategies import Risk

    state, is_allowed = snapshot.history.state, np.ones(snapshot.row_count, dtype=bool)
    is_allowed[list(state.labels)] = [recheck and label.weight is None for label in state.labels.values()]
    is_allowed[[*state.declined_rows, *snapshot.pending_rows, *excluded_rows]] = False
    rows = np.array([row for row in preferred_rows if is_allowed[row]][:count], np.intp)
    if len(rows) == count:
        return rows
    # A check does not train the model, so the batch is not conditioned on pending checks.
    pending = np.array(
        [*(row for row in sorted(snapshot.pending_rows) if row not in state.sampled_rows), *rows], np.intp
    )
    model = workspace.fit_model(snapshot, search_class)
    return np.append(
        rows,
        select_batch(
            model, Risk(), count - len(rows), is_allowed, pending, recheck=recheck, find=search_class
        ),
    )


def build_assignments(workspace: Workspace, snapshot: Snapshot, rows: IntArray) -> list[Assignment]:
    """Return a recheck for each labeled row, and a label request, if possible with a suggestion, for the others."""
    labels, model = snapshot.history.state.labels, workspace.fit_model(snapshot)
    assignments = {row: Assignment(row, "recheck" if row in labels else "label") for row in rows.tolist()}
    output = create_output_format(snapshot.history.codec)
    if output.can_suggest(model.training_data) and (
        new := [row for row in assignments if row not in labels and model.reached[row]]
    ):
        assignments |= {each.row: each for each in output.build_suggestions(model, np.array(new, np.intp))}
    return list(assignments.values())


def _build_items(
    workspace: Workspace, transaction: Transaction, assignments: Iterable[Assignment]
) -> list[Item]:
    items, history = [], transaction.read_history()
    for row, kind, probabilities, interval, annotator, _ in assignments:
        id, shown = workspace.describe_row(transaction, row)
        suggestion, confidence = history.codec.get_suggestion(probabilities)
        ranking = tuple(pair for pair in probabilities if history.codec.get_names(pair[0]))
        note = _SKIPPED_CHECK_NOTE if kind == "check" and row in history.state.sample.skipped else None
        items.append(
            Item(id, shown, suggestion, confidence, ranking, annotator or None, kind, note, interval)
        )
    return items


def list_pending_items(workspace: Workspace, annotator: str | None) -> list[Item]:
    with workspace.open_transaction() as transaction:
        return _build_items(workspace, transaction, transaction.assignments.list_pending(annotator))


def release_items(workspace: Workspace, ids: Sequence[str] | None, annotator: str | None) -> int:
    """Release the rows with these ``ids``, or all rows, and return how many of them were pending."""
    with workspace.open_transaction(write=True) as transaction:
        pending = set(transaction.assignments.list_pending_rows(annotator))
        rows = pending if ids is None else set(resolve_ids(workspace, transaction, ids))
        transaction.assignments.release_rows(rows, annotator)
    return len(rows & pending)


def renew_items(workspace: Workspace, ids: Sequence[str], annotator: str, seconds: float) -> list[Item]:
    with workspace.open_transaction(write=True) as transaction:
        rows, table = set(resolve_ids(workspace, transaction, ids)), transaction.assignments
        table.renew_rows(rows, annotator, time.time() + seconds)
        return _build_items(
            workspace, transaction, (each for each in table.list_pending(annotator) if each.row in rows)
        )


def resolve_ids(workspace: Workspace, transaction: Transaction, ids: Iterable[str]) -> list[int]:
    """Return the row of each id. Raise ValueError with all unknown ids."""
    rows, errors = [], InputErrors(workspace.name)
    for id in ids:
        if (row := transaction.find_row(id)) is None:
            errors.add("", f"id {quote_text(id)} is not in the project")
        else:
            rows.append(row)
    errors.raise_if_any()
    return rows
