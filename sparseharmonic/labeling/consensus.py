"""Aggregation of one row's annotations into its training label and its validation label."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from sparseharmonic.labeling.events import Annotation, LabelRules


@dataclass(frozen=True)
class PluralityRules:
    """Values agree if they are equal, or numbers within ``tolerance``. The largest vote weight wins."""

    tolerance: float | None = None

    def agree(self, one: Any, other: Any, /) -> bool:
        return one == other if self.tolerance is None else abs(one - other) <= self.tolerance

    def elect(self, support: Mapping[Any, float], /) -> Any:
        largest = max(support.values())
        winner, *others = (value for value, weight in support.items() if weight == largest)
        return None if others else winner


class Consensus(NamedTuple):
    """The result of a vote. ``value`` is None if there is no vote, all votes are skips, or the vote is tied."""

    value: Any = None
    weight: float | None = None
    tied: bool = False


class TrainingLabel(NamedTuple):
    value: Any
    weight: float | None = None  # None for a hard label.
    confirmed: bool = False  # At least two hard annotations agree with it.
    corrected: bool = False  # A hard annotation disagrees with it.


class RowState(NamedTuple):
    """A row's annotations and their aggregates."""

    recorded: tuple[Annotation, ...]  # As recorded, oldest first, without the undone ones.
    annotations: tuple[Annotation, ...]  # The same, with the checks of ended rounds converted to labels.
    label: TrainingLabel | None
    labeled_at: int  # The number of the event that last changed the training label.
    check: Consensus | None  # None if the row has no validation annotation in the current round.
    result: Consensus  # The check, unless that is absent or a skip; otherwise the training consensus.


# The aggregates of a row with a single label, by its value and weight. Reusing them saves allocations.
type SharedAggregates = dict[tuple[Any, float | None], tuple[TrainingLabel, Consensus]]


def is_declined_recheck(annotation: Annotation) -> bool:
    """Return whether this skips a recheck, which leaves the row's label unchanged."""
    return annotation.kind == "recheck" and annotation.value is None


def select_track(annotations: Iterable[Annotation], *, check: bool) -> list[Annotation]:
    """Return the validation annotations or the training annotations. The two are aggregated separately."""
    return [each for each in annotations if (each.kind == "check") == check and not is_declined_recheck(each)]


def select_votes(annotations: Iterable[Annotation]) -> dict[str, Annotation]:
    """Return each annotator's latest annotation. A settling or anonymous one supersedes all earlier ones."""
    votes: dict[str, Annotation] = {}
    for annotation in annotations:
        if annotation.settles or not annotation.annotator:
            votes.clear()
        votes[annotation.annotator] = annotation
    return votes


def compute_consensus(annotations: Iterable[Annotation], rules: LabelRules) -> Consensus:
    """Aggregate the annotations of one track. Soft labels count, by weight, only if there is no hard label."""
    votes = [vote for vote in select_votes(annotations).values() if vote.value is not None]
    if len(votes) < 2:
        return Consensus(votes[0].value, votes[0].weight) if votes else Consensus()
    hard = [vote for vote in votes if vote.weight is None]
    support: dict[Any, float] = {}
    for vote in hard or votes:
        support[vote.value] = support.get(vote.value, 0) + (vote.weight or 1)
    if (winner := rules.elect(support)) is None:
        return Consensus(tied=True)
    return Consensus(winner, None if hard else support.get(winner, min(support.values())))


def resolve_row(
    recorded: tuple[Annotation, ...], round_ends: Sequence[int], rules: LabelRules, shared: SharedAggregates
) -> RowState:
    """Aggregate a row's annotations, given the numbers of the events that ended validation rounds."""
    _, value, _, weight, kind, _, change = recorded[0]
    if len(recorded) == 1 and kind == "label" and value is not None:
        if (key := (value, weight)) not in shared:
            shared[key] = TrainingLabel(*key), Consensus(*key)
        label, result = shared[key]
        return RowState(recorded, recorded, label, change, None, result)

    annotations = tuple(_convert_past_checks(recorded, round_ends))
    track, checks = select_track(annotations, check=False), select_track(annotations, check=True)
    votes: dict[str, Annotation] = {}
    training, labeled_at = Consensus(), 0
    for change, group in groupby(track, lambda annotation: annotation.change):
        votes = select_votes([*votes.values(), *group])
        if (consensus := compute_consensus(votes.values(), rules)) != training:
            training, labeled_at = consensus, change
    check = compute_consensus(checks, rules) if checks else None
    result = training if check is None or check == Consensus() else check
    return RowState(recorded, annotations, _build_label(training, track, rules), labeled_at, check, result)


def _build_label(consensus: Consensus, track: list[Annotation], rules: LabelRules) -> TrainingLabel | None:
    if consensus.value is None:
        return None
    if consensus.weight is not None:
        return TrainingLabel(consensus.value, consensus.weight)
    hard = [each.value for each in track if each.value is not None and each.weight is None]
    agreeing_count = sum(rules.agree(value, consensus.value) for value in hard)
    return TrainingLabel(consensus.value, None, agreeing_count > 1, agreeing_count < len(hard))


def _convert_past_checks(recorded: Iterable[Annotation], round_ends: Sequence[int]) -> Iterable[Annotation]:
    """Convert the checks of ended rounds to labels, which supersede the row's other labels up to the round's end."""
    for index, group in groupby(recorded, lambda annotation: bisect_left(round_ends, annotation.change)):
        if index == len(round_ends):
            yield from group
            continue
        is_checked = False
        for annotation in group:
            if annotation.kind == "check" and annotation.value is None:
                yield annotation._replace(kind="recheck")
            elif annotation.kind == "check":
                yield annotation._replace(kind="label", settles=annotation.settles or not is_checked)
                is_checked = True
            elif not is_checked or (annotation.settles and annotation.change == round_ends[index]):
                yield annotation
