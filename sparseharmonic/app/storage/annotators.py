"""Each annotator's answers, and the agreement between annotators."""

from collections import Counter
from collections.abc import Iterable
from itertools import combinations

from sparseharmonic.app.records import Answered, People
from sparseharmonic.app.storage.history import History, format_value
from sparseharmonic.app.storage.store import ProjectStore
from sparseharmonic.labeling import Annotation, select_votes
from sparseharmonic.labeling.consensus import is_declined_recheck


def summarize_annotators(history: History) -> People | None:
    """Compare the latest labels of the named annotators, including those that an adjudication superseded."""
    label_counts: Counter[str] = Counter()
    agreements: list[bool] = []
    shared_count = 0
    for row_state in history.state.rows.values():
        latest = _get_latest_values(each for each in row_state.annotations if each.annotator)
        for annotator, value in latest.items():
            label_counts[annotator] += value is not None
        if len(labels := [value for value in latest.values() if value is not None]) > 1:
            shared_count += 1
            agreements += _compare_pairs(history, labels)
    if not label_counts:
        return None
    agreement = sum(agreements) / len(agreements) if agreements else None
    return People(dict(sorted(label_counts.items())), shared_count, agreement, history.counts.tied)


def get_counted_votes(history: History, row: int) -> dict[str, str]:
    """Return the label of each annotator whose vote counts towards the row's result."""
    for check in (True, False):
        votes = select_votes(history.state.get_track(row, check=check))
        if labels := {annotator: vote.value for annotator, vote in votes.items() if vote.value is not None}:
            return labels
    return {}


def is_awaiting_check(history: History, row: int) -> bool:
    """Return whether the row is in the validation sample and has no validation label, so must be shown blind."""
    state = history.state
    return row in state.sampled_rows and all(each.value is None for each in state.get_track(row, check=True))


def list_answers(
    store: ProjectStore, count: int | None, annotator: str | None, *, disputed: bool, blind: bool
) -> list[Answered]:
    """Return up to ``count`` answered rows, the latest first. See ``summarize_row`` for ``blind``."""
    with store.open_transaction() as transaction:
        history = transaction.read_history()
        rows: Iterable[int] = history.state.rows
        if disputed:
            rows = [
                row
                for row in rows
                if len(history.get_annotations(row)) > 1
                and not all(_compare_pairs(history, get_counted_votes(history, row).values()))
            ]
        latest_changes = {
            row: each.change
            for row in rows
            for each in _get_visible_annotations(history, row, blind)
            if annotator in (None, each.annotator)
        }
        newest = sorted(latest_changes, key=lambda row: (-latest_changes[row], row))[:count]
        return [
            summarize_row(
                history, row, *store.describe_row(transaction, row), latest_changes[row], blind=blind
            )
            for row in newest
        ]


def summarize_row(
    history: History, row: int, id: str, shown: dict[str, str], change: int, *, blind: bool
) -> Answered:
    """Return a row's answers and their result. With ``blind``, a row that awaits a check hides its labels."""
    latest = _get_latest_values(_get_visible_annotations(history, row, blind))
    answers = {annotator: format_value(value) for annotator, value in latest.items()}
    is_check = bool(history.state.get_track(row, check=True))
    if row not in history.state.rows or (blind and is_awaiting_check(history, row)):
        return Answered(id, shown, format_value(None) if answers else None, answers, change, is_check)
    result, counted = history.state.rows[row].result, get_counted_votes(history, row)
    label = None if result.tied else format_value(result.value)
    overruled = tuple(
        annotator
        for annotator, value in latest.items()
        if value is not None
        and (annotator not in counted if label is None else not history.codec.agree(value, label))
    )
    return Answered(id, shown, label, answers, change, is_check, overruled)


def _get_visible_annotations(history: History, row: int, blind: bool) -> Iterable[Annotation]:
    is_hidden = blind and is_awaiting_check(history, row)
    return history.state.get_track(row, check=True) if is_hidden else history.get_annotations(row)


def _get_latest_values(annotations: Iterable[Annotation]) -> dict[str, str | None]:
    return {each.annotator: each.value for each in annotations if not is_declined_recheck(each)}


def _compare_pairs(history: History, labels: Iterable[str]) -> list[bool]:
    return [history.codec.agree(*pair) for pair in combinations(labels, 2)]
