"""The immutable state of a labeling job, and the views derived from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic.evaluation.goal import JobProgress
from sparseharmonic.evaluation.validation_sample import MAX_SKIP_COUNT, ValidationSample
from sparseharmonic.labeling.consensus import (
    PluralityRules,
    RowState,
    TrainingLabel,
    is_declined_recheck,
    select_track,
)
from sparseharmonic.labeling.events import Annotation, LabelRules, SampleDrawn


class Round(NamedTuple):
    """One validation sample. A batch counts as drawn once it, or a later batch, has a response."""

    batches: tuple[SampleDrawn, ...]
    protected_before: int  # Altering a label that an event with a lower number recorded ends the round.
    seen_batch_count: int = 0
    has_checks: bool = False  # A validation label was recorded, even if it was undone later.
    ended_by: tuple[int, ...] = ()  # The numbers of the adaptive changes that are in effect.
    is_final: bool = False  # Undo cannot reopen it.

    @property
    def rows(self) -> list[int]:
        """The rows of all batches, seen or not."""
        return [row for batch in self.batches for row in batch.rows]

    @property
    def seen_length(self) -> int:
        return max((batch.prefix_length for batch in self.batches[: self.seen_batch_count]), default=0)


class RowCounts(NamedTuple):
    """The counts that every interface reports."""

    labeled: int  # Rows with a training label.
    checked: int  # Rows with a validation label in the current round.
    annotated: int  # Rows with either. A row with both counts once.
    skipped: int
    tied: int


@dataclass(frozen=True, eq=False)
class JobState:
    """The result of a sequence of events. ``JobState(rules)`` is the initial state."""

    rules: LabelRules = field(default_factory=PluralityRules)
    latest: int = 0  # The number of the latest event.
    rows: Mapping[int, RowState] = field(default_factory=dict)  # Only rows that have an annotation.
    changes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # The rows of each undoable event.
    rounds: tuple[Round, ...] = ()
    # The training labels, ordered by the event that last changed their value and then by row.
    labels: Mapping[int, TrainingLabel] = field(default_factory=dict)

    @property
    def current_round(self) -> Round | None:
        return self.rounds[-1] if self.rounds and not self.rounds[-1].ended_by else None

    @property
    def round_ends(self) -> tuple[int, ...]:
        """The number of the event that ended each past round."""
        return tuple(min(each.ended_by) for each in self.rounds if each.ended_by)

    @cached_property
    def sampled_rows(self) -> frozenset[int]:
        """The rows for which a response is a check. Unlike ``sample.drawn``, it includes unseen batches."""
        return frozenset(self.current_round.rows if self.current_round else ())

    @cached_property
    def sample(self) -> ValidationSample:
        """The validation sample of the current round."""
        spent = sum(each.seen_length for each in self.rounds if each.ended_by)
        if (current := self.current_round) is None:
            return ValidationSample(spent=spent)
        seen = current.batches[: current.seen_batch_count]
        drawn = tuple(row for batch in seen for row in batch.rows)
        answers: dict[int, Any] = {}
        skipped: dict[int, int] = {}
        for row in drawn:
            if row not in self.rows or (check := self.rows[row].check) is None:
                continue
            if check.value is not None:
                answers[row] = check.value
            else:  # A tied check is not requested again; it waits for adjudication.
                skipped[row] = MAX_SKIP_COUNT if check.tied else len(self.get_track(row, check=True))
        batches = tuple((batch.prefix_length, batch.label_count) for batch in seen)
        unseen = tuple(current.rows[len(drawn) :])
        return ValidationSample(current.batches[0].seed, drawn, batches, answers, skipped, spent, unseen)

    @cached_property
    def validators(self) -> frozenset[str]:
        """The annotators of the current round's validation labels."""
        tracks = (self.get_track(row, check=True) for row in self.sample.labels)
        return frozenset(each.annotator for track in tracks for each in track)

    @cached_property
    def declined_rows(self) -> frozenset[int]:
        """The rows whose label request gave no label, or whose latest recheck was skipped."""
        declined = []
        for row, each in self.rows.items():
            if each.label is None or len(each.annotations) > 1:
                requests = [annotation for annotation in each.annotations if annotation.kind != "check"]
                if requests and (each.label is None or is_declined_recheck(requests[-1])):
                    declined.append(row)
        return frozenset(declined)

    def get_progress(self, row_count: int) -> JobProgress:
        """Return the planner's view of this state."""
        rechecked = {
            row: each.corrected for row, each in self.labels.items() if each.confirmed or each.corrected
        }
        return JobProgress(
            row_count, np.fromiter(self.labels, np.intp), rechecked, self.declined_rows, self.sample
        )

    def get_track(self, row: int, *, check: bool) -> list[Annotation]:
        """Return a row's validation annotations or its training annotations, oldest first."""
        return select_track(self.rows[row].annotations, check=check) if row in self.rows else []

    def is_annotated_since(self, row: int, number: int) -> bool:
        return row in self.rows and self.rows[row].recorded[-1].change > number


def count_rows(state: JobState) -> RowCounts:
    results = [each.result for each in state.rows.values()]
    annotated_count = sum(result.value is not None for result in results)
    tied_count = sum(result.tied for result in results)
    skipped_count = len(results) - annotated_count - tied_count
    return RowCounts(len(state.labels), len(state.sample.labels), annotated_count, skipped_count, tied_count)
