"""A project's stored events, replayed through the labeling reducer under the current class names."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.io.labels import SKIP, convert_to_text
from sparseharmonic.app.io.text import has_controls, normalize_unicode, quote_text
from sparseharmonic.app.storage.class_names import ClassEdit, NameHistory
from sparseharmonic.labeling import (
    Annotation,
    ChangeUndone,
    Event,
    JobState,
    LabelsRecorded,
    ModelInputChanged,
    RoundEnded,
    RowCounts,
    SampleDrawn,
    apply_events,
    count_rows,
    select_votes,
)


class StoredChange(NamedTuple):
    """A row of ``changes``, with its annotations and class edits as they were recorded."""

    number: int
    time: str
    source: str
    annotator: str
    undoes: int | None
    adaptive: bool
    annotations: list[Annotation]
    edits: list[ClassEdit]


class StoredSampleEvent(NamedTuple):
    """A row of ``sample_events``. It occurred after the change numbered ``as_of``."""

    position: int
    as_of: int
    event: SampleDrawn | RoundEnded


def normalize_annotator(name: str | None) -> str:
    """Return an annotator's name as it is stored. An anonymous annotator has the empty name."""
    text = normalize_unicode(convert_to_text("" if name is None else name))
    if has_controls(text):
        raise ValueError(f"the annotator's name {quote_text(text)} holds a control character; remove it")
    return text


def format_value(value: str | None) -> str:
    """Return an annotation's value as a label, in which a skip is ``SKIP``."""
    return SKIP if value is None else value


@dataclass(frozen=True, eq=False)
class History:
    """The immutable result of a project's events. ``state`` holds labels as text, with current class names."""

    state: JobState
    codec: LabelCodec
    names: NameHistory
    class_changes: Mapping[int, StoredChange] = field(default_factory=dict)  # Those that are not undone.
    latest_time: str = ""  # The time of change ``state.latest``.
    sample_position: int = 0  # The position of the latest sample event.

    @classmethod
    def replay_events(
        cls,
        changes: Sequence[StoredChange],
        sample_events: Sequence[StoredSampleEvent],
        declared: Iterable[str],
        codec: LabelCodec,
    ) -> History:
        undone = {change.undoes: change.number for change in changes if change.undoes is not None}
        names = NameHistory(
            declared, [(each.number, edit) for each in changes for edit in each.edits], undone
        )
        class_changes = {each.number: each for each in changes if each.edits and each.number not in undone}
        return cls(JobState(codec), codec, names, class_changes)._apply_stored(changes, sample_events)

    def append_events(
        self, changes: Sequence[StoredChange], sample_events: Sequence[StoredSampleEvent]
    ) -> History | None:
        """Return the history after later events, or None if they edit the classes, which requires a replay."""
        if any(change.edits or change.undoes in self.class_changes for change in changes):
            return None
        return self._apply_stored(changes, sample_events) if changes or sample_events else self

    @cached_property
    def counts(self) -> RowCounts:
        """The row counts that the page, the report and ``status`` show."""
        return count_rows(self.state)

    @cached_property
    def tied_rows(self) -> list[int]:
        return sorted(row for row, each in self.state.rows.items() if each.result.tied)

    @property
    def checked_rows(self) -> list[int]:
        """The rows that have a validation label in the current round."""
        return list(self.state.sample.labels)

    @cached_property
    def label_counts(self) -> Counter[str]:
        """The number of training labels with each value."""
        return Counter([each.label.value for each in self.state.rows.values() if each.label])

    @cached_property
    def classes(self) -> dict[str, int]:
        """Each class's number of training labels: declared classes first, then the others by first use."""
        counts = self.count_classes(self.label_counts)
        return {name: counts[name] for name in dict.fromkeys([*self.names.declared, *self.used_classes])}

    @cached_property
    def used_classes(self) -> list[str]:
        """The classes of all labels and checks that have not been superseded, including outvoted ones."""
        if not self.codec.noun:
            return []
        first_uses: dict[str | None, tuple[int, int]] = {}
        for row, each in self.state.rows.items():
            votes: Iterable[Annotation] = each.annotations
            if len(each.annotations) > 1:
                tracks = (self.state.get_track(row, check=check) for check in (False, True))
                votes = [vote for track in tracks for vote in select_votes(track).values()]
            for vote in votes:
                if (first_use := first_uses.get(vote.value)) is None or (vote.change, row) < first_use:
                    first_uses[vote.value] = vote.change, row
        return list(self.count_classes(sorted(first_uses, key=first_uses.__getitem__)))

    @property
    def former_names(self) -> dict[str, str]:
        """The current class of each former name that has not been reused."""
        return {old: new for old, new in self.names.former.items() if old not in self.classes}

    def count_classes(self, labels: Iterable[str | None]) -> Counter[str]:
        """Count the classes that ``labels`` name, in order of appearance. ``labels`` may be a Counter."""
        counts: Counter[str] = Counter()
        for label, count in Counter(labels).items():
            counts.update(dict.fromkeys(self.codec.get_names(label or ""), count))
        return counts

    def resolve_label(self, label: str, as_of: int) -> str:
        """Return a label that was stored after change ``as_of``, with the current class names."""
        if self.names.is_identity:
            return label
        return self.codec.rename_classes(label, lambda name: self.names.resolve_name(name, as_of))

    def resolve_weak_label(self, label: str, as_of: int) -> str:
        """Do as ``resolve_label``, and drop the classes that were removed since. The result may be empty."""
        if removed := [name for name in self.codec.get_names(label) if self.names.is_removed(name, as_of)]:
            label = self.codec.remove_classes(label, removed)
        return label and self.resolve_label(label, as_of)

    def get_annotations(self, row: int) -> tuple[Annotation, ...]:
        return self.state.rows[row].annotations if row in self.state.rows else ()

    def has_hard_label(self, row: int) -> bool:
        label = self.state.rows[row].label if row in self.state.rows else None
        return label is not None and label.weight is None

    def _apply_stored(
        self, changes: Sequence[StoredChange], sample_events: Sequence[StoredSampleEvent]
    ) -> History:
        # The sort is stable, so a sample event follows the change that its `as_of` names.
        events: list[tuple[int, Event]] = [
            (change.number, self._convert_change(change)) for change in changes
        ]
        events += [(each.as_of, each.event) for each in sample_events]
        events.sort(key=lambda pair: pair[0])
        return History(
            apply_events(self.state, (event for _, event in events)),
            self.codec,
            self.names,
            self.class_changes,
            changes[-1].time if changes else self.latest_time,
            sample_events[-1].position if sample_events else self.sample_position,
        )

    def _convert_change(self, change: StoredChange) -> Event:
        number, annotations = change.number, change.annotations
        if change.undoes is not None:
            return ChangeUndone(number, change.undoes, change.adaptive)
        if not annotations:
            return ModelInputChanged(number, change.adaptive)
        if not self.names.is_identity:
            annotations = [
                each._replace(value=each.value and self.resolve_label(each.value, number - 1))
                for each in annotations
            ]
        return LabelsRecorded(number, annotations, adaptive=change.adaptive)
