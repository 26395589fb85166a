"""The events of a labeling job. They record facts; ``reducer.apply_event`` holds the rules.

An event's ``number`` is positive and does not decrease from one event to the next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

type AnnotationKind = Literal["label", "check", "recheck"]


class LabelRules(Protocol):
    """How the label values of one target type are compared and aggregated."""

    def agree(self, one: Any, other: Any, /) -> bool:
        """Return whether two values count as the same label."""

    def elect(self, support: Mapping[Any, float], /) -> Any:
        """Return the consensus value given the total vote weight of each value, or None for a tie."""


class Annotation(NamedTuple):
    """One annotator's response for one row."""

    row: int
    value: Any  # Hashable; None for a skip.
    annotator: str = ""
    weight: float | None = None  # None for a hard label.
    kind: AnnotationKind = "label"
    settles: bool = False  # Supersedes all earlier annotations of the row, as an anonymous annotation does.
    change: int = 0  # The number of the event that recorded it. The reducer sets it.


@dataclass(frozen=True, slots=True)
class LabelsRecorded:
    """Annotations were recorded.

    ``queried`` maps each row that the model selected to the latest event number at the time of the query.
    ``adaptive`` is a stored result of ``is_adaptive``; with None the reducer evaluates that function.
    ``row_count`` is the size of the pool, which that function needs to compare the rows with the sample.
    """

    number: int
    annotations: Sequence[Annotation]
    queried: Mapping[int, int] = field(default_factory=dict)
    adaptive: bool | None = None
    row_count: int = 0


@dataclass(frozen=True, slots=True)
class LabelsRemoved:
    """All annotations of ``rows`` were deleted. This event cannot be undone."""

    number: int
    rows: Sequence[int]
    adaptive: bool | None = None


@dataclass(frozen=True, slots=True)
class ModelInputChanged:
    """Hints, class descriptions, the tolerance or the classes changed.

    ``adaptive`` is False if the model does not read what changed. ``rules`` replaces the label rules.
    """

    number: int
    adaptive: bool = True
    rules: LabelRules | None = None


@dataclass(frozen=True, slots=True)
class ChangeUndone:
    """The ``LabelsRecorded`` or ``ModelInputChanged`` event numbered ``target`` was reverted."""

    number: int
    target: int
    adaptive: bool | None = None


@dataclass(frozen=True, slots=True)
class SampleDrawn:
    """A batch of ``rows`` was added to the validation sample. ``draw_sample`` creates this event.

    The sample then covers the first ``prefix_length`` rows of the permutation that ``seed`` defines.
    ``label_count`` is the number of training labels at the time.
    """

    seed: str
    rows: Sequence[int]
    prefix_length: int
    label_count: int


@dataclass(frozen=True, slots=True)
class RoundEnded:
    """The validation round was ended irreversibly. ``number`` may equal that of the previous event."""

    number: int


type Change = LabelsRecorded | LabelsRemoved | ModelInputChanged | ChangeUndone
type Event = Change | SampleDrawn | RoundEnded
