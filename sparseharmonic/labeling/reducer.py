"""The rules of a labeling job, as a pure reducer over events.

A validation sample must be independent of everything that the model was taught. A change is *adaptive* if whoever
made it could have used the sample to choose it. An adaptive change after the draw ends the round, even before the
first check is recorded, because the sample's labels may already exist in a file or in a copy of the job.
"""

from collections.abc import Iterable
from dataclasses import replace

from sparseharmonic.evaluation.validation_sample import ROUND_ENDED_WARNING, SAMPLE_DISCARDED_WARNING
from sparseharmonic.labeling.consensus import RowState, SharedAggregates, TrainingLabel, resolve_row
from sparseharmonic.labeling.events import (
    Annotation,
    Change,
    ChangeUndone,
    Event,
    LabelsRecorded,
    LabelsRemoved,
    ModelInputChanged,
    RoundEnded,
    SampleDrawn,
)
from sparseharmonic.labeling.sampling import do_labels_target_sample
from sparseharmonic.labeling.state import JobState, Round


def apply_event(state: JobState, event: Event) -> JobState:
    """Return the state after ``event``. ``state`` is not modified."""
    return apply_events(state, [event])


def apply_events(state: JobState, events: Iterable[Event]) -> JobState:
    """Return the state after all ``events``. It equals repeated ``apply_event``, but copies the state only once."""
    builder = _StateBuilder(state)
    for event in events:
        builder.apply(event)
    return builder.build()


def is_adaptive(state: JobState, change: Change) -> bool:
    """Return whether applying ``change`` to ``state`` would end a validation round, or keep one ended."""
    if not state.rounds or not (rounds := [each for each in state.rounds if not each.is_final]):
        return False
    if change.adaptive is not None:
        return change.adaptive
    protected_before = max(each.protected_before for each in rounds)

    def has_protected_label(row: int, after: int = 0) -> bool:
        return any(after < each.change < protected_before for each in state.get_track(row, check=False))

    match change:
        case ChangeUndone(target=target):
            return any(_is_undo_adaptive(state, each, target) for each in rounds)
        case LabelsRemoved(rows=rows):
            return any(map(has_protected_label, rows))
        case LabelsRecorded(annotations=annotations, queried=queried):
            rows = [
                row
                for row, value, _, _, kind, *_ in annotations
                if kind == "label" and (value is not None or (row in state.rows and state.rows[row].label))
            ]
            return any(
                row not in queried or has_protected_label(row, after=queried[row]) for row in rows
            ) or do_labels_target_sample(state, rows, change.row_count)
    return True


def _is_undo_adaptive(state: JobState, validation_round: Round, target: int) -> bool:
    if target < validation_round.protected_before:
        return True
    # Labels recorded while the round was ended are late checks, or were selected by a model that knew the sample.
    return target in validation_round.ended_by and any(
        annotation.change > target and annotation.value is not None
        for number, rows in state.changes.items()
        if number > target
        for row in rows
        for annotation in state.get_track(row, check=False)
    )


def has_lost_sample(before: JobState, after: JobState) -> bool:
    """Return whether the round that was current in ``before`` has ended in ``after``."""
    index = len(before.rounds) - 1
    return (
        before.current_round is not None and index < len(after.rounds) and bool(after.rounds[index].ended_by)
    )


def describe_lost_sample(before: JobState) -> str:
    """Return the warning for a change that ended the current round of ``before``."""
    return ROUND_ENDED_WARNING if before.sample.labels else SAMPLE_DISCARDED_WARNING


class _StateBuilder:
    """A mutable copy of a state. Rows are aggregated lazily, so replaying a long history takes linear time."""

    def __init__(self, state: JobState) -> None:
        self._rows: dict[int, RowState] = dict(state.rows)
        self._changes = dict(state.changes)
        self._state = replace(state, rows=self._rows, changes=self._changes)
        self._stale: dict[int, list[Annotation]] = {}
        # The initial ``labeled_at`` of each row whose label changed.
        self._relabeled_rows: dict[int, int] = {}
        self._latest = state.latest
        self._batch_indices: dict[int, int] | None = None  # For each row of the current round.

    def build(self) -> JobState:
        self._resolve_stale_rows()
        labels = self._sort_labels() if self._relabeled_rows else self._state.labels
        return replace(self._state, latest=self._latest, labels=labels)

    def _sort_labels(self) -> dict[int, TrainingLabel]:
        """Return the current labels, ordered as in ``JobState.labels``. Only the changed ones are sorted if possible."""
        labels, moved, changes = dict(self._state.labels), {}, {}
        for row, previous_change in self._relabeled_rows.items():
            if (current := self._rows.get(row)) is None or current.label is None:
                labels.pop(row, None)
            elif row in labels and current.labeled_at == previous_change:
                labels[row] = current.label
            else:
                labels.pop(row, None)
                moved[row], changes[row] = current.label, current.labeled_at
        if moved and min(changes.values()) <= self._state.latest:  # They do not all belong at the end.
            changes |= {row: self._rows[row].labeled_at for row in labels}
            labels, moved = {}, moved | labels
        for row in sorted(sorted(moved), key=changes.__getitem__):
            labels[row] = moved[row]
        return labels

    def _resolve_stale_rows(self) -> JobState:
        """Return the state with current ``rows``. Its ``labels`` and ``latest`` are still the initial ones."""
        round_ends, rules = self._state.round_ends, self._state.rules
        shared: SharedAggregates = {}
        for row, recorded in self._stale.items():
            old, new = self._rows.get(row), None
            if recorded:
                new = self._rows[row] = resolve_row(tuple(recorded), round_ends, rules, shared)
            elif old is not None:
                del self._rows[row]
            if old is None or old.label is None:
                if new and new.label:
                    self._relabeled_rows.setdefault(row, 0)
            elif new is None or (old.label, old.labeled_at) != (new.label, new.labeled_at):
                self._relabeled_rows.setdefault(row, old.labeled_at)
        self._stale.clear()
        return self._state

    def apply(self, event: Event) -> None:
        if isinstance(event, SampleDrawn):
            return self._add_batch(event)
        self._latest = event.number
        if isinstance(event, RoundEnded):
            return self._set_rounds(
                each
                if each.is_final
                else each._replace(ended_by=(*each.ended_by, event.number), is_final=True)
                for each in self._state.rounds
            )
        adaptive = is_adaptive(self._resolve_stale_rows() if event.adaptive is None else self._state, event)
        match event:
            case LabelsRecorded():
                self._record(event)
            case LabelsRemoved():
                self._stale.update({row: [] for row in event.rows})
            case ModelInputChanged():
                self._changes[event.number] = ()
                if event.rules is not None:
                    self._state = replace(self._state, rules=event.rules)
                    self._invalidate(self._rows)
            case ChangeUndone():
                return self._undo(event, adaptive)
        if adaptive:
            self._set_rounds(
                each if each.is_final else each._replace(ended_by=(*each.ended_by, event.number))
                for each in self._state.rounds
            )

    def _add_batch(self, batch: SampleDrawn) -> None:
        rounds = self._state.rounds
        if (current := self._state.current_round) is None:
            self._set_rounds([*rounds, Round((batch,), protected_before=self._latest + 1)])
        else:
            if self._batch_indices is not None:
                self._batch_indices.update(dict.fromkeys(batch.rows, len(current.batches)))
            self._set_rounds([*rounds[:-1], current._replace(batches=(*current.batches, batch))])

    def _record(self, event: LabelsRecorded) -> None:
        rows: dict[int, None] = {}
        for annotation in event.annotations:
            row, value, annotator, weight, kind, settles, change = annotation
            if kind == "check" and not self._register_check(row, value is not None):
                kind = "recheck" if value is None else "label"  # A late response for an ended round.
            if change != event.number or kind != annotation.kind:
                annotation = Annotation(row, value, annotator, weight, kind, settles, event.number)
            self._edit_row(row).append(annotation)
            rows[row] = None
        self._changes[event.number] = tuple(rows)

    def _register_check(self, row: int, has_value: bool) -> bool:
        """Mark the row's batch as seen. Return False if the row is not in the current round."""
        if (current := self._state.current_round) is None:
            return False
        if self._batch_indices is None:
            batches = enumerate(current.batches)
            self._batch_indices = {each: index for index, batch in batches for each in batch.rows}
        if row not in self._batch_indices:
            return False
        updated = current._replace(
            seen_batch_count=max(current.seen_batch_count, self._batch_indices[row] + 1)
        )
        if has_value and not current.has_checks:
            updated = updated._replace(has_checks=True, protected_before=self._latest)
        if updated != current:
            self._set_rounds([*(each._replace(is_final=True) for each in self._state.rounds[:-1]), updated])
        return True

    def _undo(self, event: ChangeUndone, adaptive: bool) -> None:
        before = self._resolve_stale_rows() if adaptive else self._state
        for row in self._changes.pop(event.target, ()):
            recorded = self._edit_row(row)
            recorded[:] = [each for each in recorded if each.change != event.target]
        rounds = []
        for each in self._state.rounds:
            if not each.is_final:
                ended_by = tuple(number for number in each.ended_by if number != event.target)
                if adaptive and _is_undo_adaptive(before, each, event.target):
                    ended_by += (event.number,)
                each = each._replace(ended_by=ended_by)
            rounds.append(each)
            if not each.ended_by:  # Any later round has no response, and is discarded.
                break
        self._set_rounds(rounds)

    def _set_rounds(self, rounds: Iterable[Round]) -> None:
        before, self._state = self._state, replace(self._state, rounds=tuple(rounds))
        if before.round_ends != self._state.round_ends:
            self._batch_indices = None
            self._invalidate(row for each in before.rounds if not each.is_final for row in each.rows)

    def _invalidate(self, rows: Iterable[int]) -> None:
        for row in rows:
            if row in self._rows:
                self._edit_row(row)

    def _edit_row(self, row: int) -> list[Annotation]:
        """Return the row's mutable list of annotations, and schedule the row for aggregation."""
        if row not in self._stale:
            self._stale[row] = list(self._rows[row].recorded) if row in self._rows else []
        return self._stale[row]
