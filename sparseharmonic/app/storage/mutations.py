"""The operations that change a project's history: teaching, class edits, the tolerance and undo."""

import os
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io import label_studio, limits
from sparseharmonic.app.io.label_codecs import create_codec
from sparseharmonic.app.io.labels import LabelSheet, read_label_mapping, read_label_table
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.text import quote_text
from sparseharmonic.app.records import Change
from sparseharmonic.app.storage.class_names import ClassEdit
from sparseharmonic.app.storage.history import History
from sparseharmonic.app.storage.label_validation import TeachOptions, validate_sheet
from sparseharmonic.app.storage.store import ProjectStore
from sparseharmonic.app.storage.transaction import TOLERANCE_SOURCE, Transaction


def teach_labels(
    store: ProjectStore,
    source: Any,
    options: TeachOptions,
    read_options: ReadOptions = ReadOptions(),  # noqa: B008
    request: str | None = None,
) -> Change | None:
    """Read labels from a mapping, a frame or a file, and record those that change something."""
    sheet = _read_sheet(store, source, options, read_options)
    if isinstance(source, Mapping):
        options = options._replace(overrule=True)
    if not any(record.label for record in sheet.answers):
        log.warning("%s: every label is empty; answers go in the column 'label'", sheet.name)
    file_name = Path(source).name if isinstance(source, str | os.PathLike) else ""
    warnings: list[str] = []

    def append_change(transaction: Transaction) -> int | None:
        annotations, notes = validate_sheet(sheet, transaction, options)
        warnings.extend([*notes, *sheet.warnings] if annotations else notes)
        return (
            transaction.append_annotations(file_name, options.annotator, annotations) if annotations else None
        )

    change = _run_idempotently(store, request, append_change)
    for warning in warnings:
        log.warning("%s", warning)
    return change


def _read_sheet(
    store: ProjectStore, source: Any, options: TeachOptions, read_options: ReadOptions
) -> LabelSheet:
    codec, id_column = store.read_codec(), store.columns["id"] or "id"
    codec.check_names(options.new_classes)
    if isinstance(source, Mapping):
        return read_label_mapping(source, codec, read_options)
    is_json = isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(
        (".json", ".json.gz")
    )
    return (label_studio.read_export if is_json else read_label_table)(
        source,
        id_column,
        read_options,
        pool_columns=[*(store.columns["features"] or ()), *store.columns["titles"]],
        known_names=[*store.read_history().classes, *options.new_classes],
        codec=codec,
    )


def edit_classes(
    store: ProjectStore, plan_edits: Callable[[History], list[ClassEdit]], annotator: str, request: str | None
) -> Change | None:
    """Record the edits that ``plan_edits`` returns for the current history."""

    def append_change(transaction: Transaction) -> int | None:
        history = transaction.read_history()
        if not (edits := plan_edits(history)):
            return None
        history.codec.check_names(edit.target or edit.name for edit in edits)
        if added_count := sum(edit.action == "add" for edit in edits):
            limits.check_classes(transaction.count_rows(), len(history.classes) + added_count)
        return transaction.append_class_edits("classes", annotator, edits)

    return _run_idempotently(store, request, append_change)


def set_tolerance(store: ProjectStore, tolerance: float) -> None:
    with store.open_change() as transaction:
        old_codec = transaction.read_codec()
        if (new_codec := create_codec(old_codec.kind, tolerance)) != old_codec:
            transaction.write_tolerance(new_codec.tolerance)


def undo_change(
    store: ProjectStore, change: int | None, annotator: str | None, request: str | None
) -> Change | None:
    def append_change(transaction: Transaction) -> int | None:
        if (number := _select_change_to_undo(transaction, change, annotator)) is not None:
            if transaction.read_change(number).source == TOLERANCE_SOURCE:
                raise ValueError(
                    f"change {number} replaced the tolerance, which undo cannot revert; set it back with "
                    f"`{TOLERANCE_SOURCE}`, or give the number of an earlier change"
                )
            _check_no_dependent_change(transaction.read_history(), number)
            transaction.append_undo(number, annotator or "")
        return number

    return _run_idempotently(store, request, append_change)


def _select_change_to_undo(transaction: Transaction, change: int | None, annotator: str | None) -> int | None:
    if change is not None:
        if (
            not isinstance(change, Integral)
            or (number := transaction.find_active_change(int(change))) is None
        ):
            raise ValueError(f"there is no change {change!r} to undo; it may have been undone already")
        if annotator is not None and transaction.find_active_change(number, annotator) is None:
            raise ValueError(f"change {change} was not made by {quote_text(annotator)}, who cannot undo it")
        return number
    number = transaction.find_active_change(annotator=annotator)
    if number is not None and annotator is None and transaction.find_active_change(number, "") is None:
        name = quote_text(transaction.read_change(number).annotator or "")
        raise ValueError(
            f"the latest change was made by {name}; say whose to undo, with --annotator {name}, "
            "or with --annotator '' for the latest that was made without a name"
        )
    return number


def _check_no_dependent_change(history: History, number: int) -> None:
    """Raise ValueError if undoing a class edit would alter the meaning of a later change.

    Undo removes a name that was added, or restores one that was given up, so no later edit or answer may use that
    name. Answers and merges into a renamed class follow it back to its old name.
    """
    if number not in history.class_changes:
        return

    def raise_conflict(edit: ClassEdit, dependent: str, annotator: str) -> None:
        author = f" by {quote_text(annotator)}" if annotator else ""
        raise ValueError(f"{edit} cannot be undone, as {dependent}{author} came after it and depends on it")

    later_changes = [change for change in history.class_changes.values() if change.number > number]
    for edit in history.class_changes[number].edits:
        for change in reversed(later_changes):
            for later in change.edits:
                uses_new_name = edit.action == "rename" and edit.target in (later.name, later.target)
                merges_into_it = later.action == "merge" and later.target == edit.target
                if edit.name in (later.name, later.target) or (uses_new_name and not merges_into_it):
                    raise_conflict(edit, str(later), change.annotator)
        if edit.action == "add" and edit.name not in history.used_classes:
            continue  # Every answer with this class has been corrected.
        for row_state in history.state.rows.values():
            for each in row_state.recorded:
                if each.change > number and edit.name in history.codec.get_names(each.value or ""):
                    raise_conflict(edit, f"the answer {quote_text(edit.name)}", each.annotator)


def _run_idempotently(
    store: ProjectStore, request: str | None, append_change: Callable[[Transaction], int | None]
) -> Change | None:
    """Call ``append_change`` in a transaction unless ``request`` has been served, and return the change."""
    with store.open_change() as transaction:
        if request is not None and (served := transaction.find_request(request)) is not None:
            (number,) = served
        else:
            number = append_change(transaction)
            if request is not None:
                transaction.add_request(request, number)
        return None if number is None else transaction.read_change(number)
