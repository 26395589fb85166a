"""Validation and storage of hints, which are weak labels from a model or a rule."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sparseharmonic.app.io import limits
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.labels import SKIP, WeakLabelRecord, read_label_mapping, read_weak_label_table
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.text import quote_text
from sparseharmonic.app.storage.class_names import ClassEdit
from sparseharmonic.app.storage.history import History
from sparseharmonic.app.storage.label_validation import describe_unknown_id, find_record_row
from sparseharmonic.app.storage.store import ProjectStore
from sparseharmonic.app.storage.transaction import Hint, Transaction
from sparseharmonic.likelihoods.label_matching import match_labels

CHANGE_SOURCE = "hint"


def replace_hints(store: ProjectStore, source: Any, options: ReadOptions) -> int:
    """Replace all hints, and return their number. A class that only hints name is added and removed with them."""
    source_name, records = _read_records(store, source, options)
    with store.open_change() as transaction:
        history = transaction.read_history()
        hinted_classes = _list_classes_added_by_hints(history)
        transient = hinted_classes - {*history.used_classes, *history.former_names.values()}
        known = {name: name for name in history.classes if name not in transient} | history.former_names
        labels = _resolve_labels(
            history, Counter(text for _, _, text, _ in records), known, has_declared_classes(transaction)
        )
        hints = _build_hints(transaction, records, labels, InputErrors(source_name))
        if records and not hints:
            raise ValueError(f"{source_name}: every guess is an abstention")
        names = history.count_classes(hint.label for hint in hints)
        removals = [ClassEdit("remove", name) for name in sorted(transient - names.keys())]
        additions = [ClassEdit("add", name) for name in names if name not in history.classes]
        if additions:
            history.codec.check_names(edit.name for edit in additions)
            limits.check_classes(
                transaction.count_rows(), len(history.classes) + len(additions) - len(removals)
            )
        is_changed = sorted(hints) != transaction.read_hints()
        if is_changed:
            transaction.end_round()
        if removals or additions:
            transaction.append_class_edits(CHANGE_SOURCE, "", [*removals, *additions])
        if is_changed:
            transaction.write_hints(hints)
    return len(hints)


def has_declared_classes(transaction: Transaction) -> bool:
    """Return whether the user has declared classes, so that a model's reply that matches none is invalid."""
    history = transaction.read_history()
    is_declared_by_user = transaction.read_setting("classes") or not _list_classes_added_by_hints(history)
    return bool(history.names.declared and is_declared_by_user)


def _read_records(
    store: ProjectStore, source: Any, options: ReadOptions
) -> tuple[str, list[WeakLabelRecord]]:
    name, codec = "guesses", store.read_codec()
    if source is None:
        return name, []
    if not codec.noun:
        raise ValueError(
            "a project of numbers takes no guesses; teach them with a small weight, or make them a feature"
        )
    records: list[WeakLabelRecord]
    if isinstance(source, Mapping):
        answers = read_label_mapping(source, codec, options).answers
        records = [("", each.id, each.label, None) for each in answers if each.label not in ("", SKIP)]
    else:
        name, records = read_weak_label_table(source, store.columns["id"] or "id", options, codec)
    if not records:
        raise ValueError(f"{name}: every label is empty; guesses go in the column 'label'")
    return name, records


def _resolve_labels(
    history: History, text_counts: Counter[str], known: Mapping[str, str], is_closed_set: bool
) -> dict[str, str]:
    """Map each hint's text to a label. A text with a name that matches no class is omitted."""
    codec, labels = history.codec, {}
    parse_label = codec.create_parser(text_counts)
    for text in text_counts:
        with suppress(ValueError):
            labels[text] = parse_label(text)
    classes = match_labels(
        history.count_classes(map(labels.get, text_counts.elements())), known, is_closed_set
    )
    for name in sorted(set(classes.values()) - known.keys()):
        if problem := codec.diagnose_new_name(name, known):
            raise ValueError(f"the guess {quote_text(name)} {problem}, or add it with `classes --add`")
    return {
        text: codec.rename_classes(label, classes.__getitem__)
        for text, label in labels.items()
        if classes.keys() >= set(codec.get_names(label))
    }


def _list_classes_added_by_hints(history: History) -> set[str]:
    sources = {
        history.names.resolve_name(edit.name, change.number): change.source
        for change in history.class_changes.values()
        for edit in change.edits
        if edit.action == "add"
    }
    return {name for name in history.names.declared if sources.get(name) == CHANGE_SOURCE}


def _build_hints(
    transaction: Transaction, records: list[WeakLabelRecord], labels: Mapping[str, str], errors: InputErrors
) -> list[Hint]:
    hints: dict[int, Hint] = {}
    for location, id, text, confidence in records:
        if (row := find_record_row(transaction, id)) is None:
            errors.add(location, "" if errors.is_full else describe_unknown_id(transaction, id))
        elif text in labels and hints.setdefault(row, hint := Hint(row, labels[text], confidence)) != hint:
            errors.add(location, f"id {quote_text(id)} has another guess already; give one for each row")
    errors.raise_if_any()
    return list(hints.values())
