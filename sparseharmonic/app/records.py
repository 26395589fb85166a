"""The records that ``Project`` returns."""

from dataclasses import dataclass
from typing import Any

from sparseharmonic.evaluation.display import (
    format_interval,
    format_repr,
    format_value,
    render_fields,
    render_table,
)


@dataclass(frozen=True)
class Item:
    """A row that is assigned for labeling.

    Attributes
    ----------
    id : str
    shown : dict of str to str
        The row's shown columns.
    suggestion : str or None
        The predicted label, once two classes are known. A check or recheck has none.
    confidence : float or None
        The probability that the suggestion is right. A number has none.
    likeliest : tuple of (str, float)
        The most probable classes, or single tags, with their probabilities.
    annotator : str or None
        Who the row is assigned to.
    kind : {"label", "check", "recheck"}
        A check is a row of the validation sample, and a recheck is a row that has a label already.
    note : str or None
        Why a skipped check is assigned again.
    interval : (float, float) or None
        A 90% prediction interval for a suggested number.
    """

    id: str
    shown: dict[str, str]
    suggestion: str | None
    confidence: float | None
    likeliest: tuple[tuple[str, float], ...] = ()
    annotator: str | None = None
    kind: str = "label"
    note: str | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Suspect:
    """A suspected label error. ``doubt`` is higher for a more probable error.

    For a row on which annotators are tied, ``given`` lists their votes and ``doubt`` is 1.
    """

    id: str
    shown: dict[str, str]
    given: str
    suggestion: str
    doubt: float


@dataclass(frozen=True)
class Change:
    """One entry of the history: a file of answers, a single answer, or an edit of the classes.

    Attributes
    ----------
    number : int
    time : str
        In UTC, in ISO 8601 format.
    source : str
        The name of the file, if there was one.
    answers : dict of str to str
        The label of each id, or ``"?"`` for a skip. Of several annotators' answers to a row, it has one.
    annotator : str or None
    classes : tuple of (action, name, target)
        The action is ``"add"``, ``"remove"``, ``"rename"`` or ``"merge"``. The first two have the target None.
    checks : tuple of str
        The ids whose answers were checks.
    """

    number: int
    time: str
    source: str
    answers: dict[str, str]
    annotator: str | None = None
    classes: tuple[tuple[str, str, str | None], ...] = ()
    checks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Answered:
    """A row with its answers.

    Attributes
    ----------
    id : str
    shown : dict of str to str
    label : str or None
        The consensus: a label, ``"?"`` for a skipped row, or None for a tie.
    answers : dict of str to str
        Each annotator's latest answer. An anonymous answer has the key ``""``.
    change : int
        The number of the latest change that answered the row.
    check : bool
        Whether the row has been answered as a check.
    overruled : tuple of str
        The annotators whose answer was outvoted or superseded.
    """

    id: str
    shown: dict[str, str]
    label: str | None
    answers: dict[str, str]
    change: int
    check: bool = False
    overruled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Influence:
    """A labeled row, and the weight ``share`` of its label in a prediction."""

    id: str
    shown: dict[str, str]
    label: Any
    share: float


@dataclass(frozen=True)
class Explained:
    """A row's predicted ``label`` and its ``confidence``, with the ``influences`` in order of their weight.

    The label is None for a row that is connected to no label or guess.
    """

    id: str
    shown: dict[str, str]
    label: Any
    confidence: float | None
    influences: tuple[Influence, ...]

    def __repr__(self) -> str:
        fields = {"id": self.id, "label": self.label, "confidence": self.confidence}
        return format_repr("Explained", fields | {"influences": [each.id for each in self.influences]})

    def _repr_html_(self) -> str:
        caption = f"id {self.id} is predicted as {format_value(self.label)}"
        caption += "" if self.confidence is None else f", with confidence {self.confidence:.1%}"
        rows = [(each.id, each.label, each.share, *each.shown.values()) for each in self.influences]
        return render_table(caption, ["id", "label", "share", *self.shown], rows)


@dataclass(frozen=True)
class People:
    """The named annotators.

    Attributes
    ----------
    labels : dict of str to int
        The number of rows that each has labeled.
    shared : int
        The number of rows that at least two have labeled.
    agreement : float or None
        The fraction of agreeing pairs of answers on those rows.
    tied : int
        The number of rows without a majority.
    """

    labels: dict[str, int]
    shared: int
    agreement: float | None
    tied: int


@dataclass(frozen=True)
class Estimate:
    """The model's own estimate of its error rate, which can be far from the true one.

    Attributes
    ----------
    error : float
    labels : int
        The number of labels that it is based on.
    course : list of (int, float)
        The learning curve, as pairs of ``labels`` and ``error``. It is empty unless ``status(course=True)`` is used.
    should_stop : bool
        See ``ActiveLearner.should_stop``.
    current : bool
        False if answers, hints or rows have changed since it was computed.
    """

    error: float
    labels: int
    course: list[tuple[int, float]]
    should_stop: bool
    current: bool


@dataclass(frozen=True)
class Measured:
    """The fraction of wrong labels in an export, as the checks measure it.

    Attributes
    ----------
    error : float or None
        The point estimate, or None while unanswered checks would bias it.
    low, high, level : float
        The confidence interval and its level.
    checked : int
        The number of checks.
    precision, recall, shares : dict
        For each class, ``value``, ``low`` and ``high``. The value is None if no check bears on it.
    notes : tuple of str
        What widens the intervals.
    current : bool
        False if answers, hints or rows have changed since it was computed.
    """

    error: float | None
    low: float
    high: float
    level: float
    checked: int
    precision: dict[str, dict[str, float | None]]
    recall: dict[str, dict[str, float | None]]
    notes: tuple[str, ...]
    current: bool
    shares: dict[str, dict[str, float | None]]

    def __repr__(self) -> str:
        return format_repr(
            "Measured", _select_fields(self, "error", "low", "high", "level", "checked", "current")
        )

    def _repr_html_(self) -> str:
        metrics = self.shares, self.precision, self.recall
        rows = [(name, *(format_interval(**metric[name]) for metric in metrics)) for name in self.shares]
        fields = _select_fields(self, "error", "low", "high", "level", "checked", "current")
        html = render_fields(
            "Measured error", fields | ({"notes": " ".join(self.notes)} if self.notes else {})
        )
        return html + (
            render_table("By class", ["class", "share", "precision", "recall"], rows) if rows else ""
        )


@dataclass(frozen=True)
class Suggestions:
    """Of the ``latest`` rows that were labeled after a suggestion, the number whose suggestion was ``right``."""

    right: int
    latest: int


@dataclass(frozen=True)
class Progress:
    """The progress towards a goal.

    Attributes
    ----------
    max_error, level : float
        The goal.
    step : {"label", "check", "recheck", "end"}
        What it needs next.
    remaining : int or None
        A forecast of the answers still needed, once there are checks.
    met : bool
    text : str
        The same as a sentence. At the end, it is the claim.
    """

    max_error: float
    level: float
    step: str
    remaining: int | None
    met: bool
    text: str

    def _repr_html_(self) -> str:
        return render_fields("Goal", vars(self))


@dataclass(frozen=True)
class Status:
    """A project's counts and cached metrics.

    Attributes
    ----------
    rows, skipped, pending : int
    labelled : int
        The number of training labels. ``classes`` has that number for each class.
    checked : int
        The number of checks in the current validation round.
    unreached : int
        The number of rows that are connected to no label or guess.
    estimate : Estimate or None
    people : People or None
        None until an answer has an annotator.
    measured : Measured or None
    suggestions : Suggestions or None
    goal : Progress or None
        None without a goal, or if its next step must be planned again.
    target : {"class", "number", "tags"}
    tolerance : float or None
    """

    rows: int
    labelled: int
    skipped: int
    pending: int
    unreached: int
    classes: dict[str, int]
    estimate: Estimate | None
    people: People | None = None
    checked: int = 0
    measured: Measured | None = None
    suggestions: Suggestions | None = None
    goal: Progress | None = None
    target: str = "class"
    tolerance: float | None = None

    def __repr__(self) -> str:
        return format_repr(
            "Status", self._get_counts() | ({"measured": self.measured} if self.measured else {})
        )

    def _repr_html_(self) -> str:
        fields, measured = self._get_counts(), self.measured
        fields |= (
            {"measured error": format_interval(measured.error, measured.low, measured.high)}
            if measured
            else {}
        )
        html = render_fields("Status", fields | ({"goal": self.goal.text} if self.goal else {}))
        return html + (render_fields("Labels by class", self.classes) if self.classes else "")

    def _get_counts(self) -> dict[str, Any]:
        return _select_fields(self, "rows", "labelled", "checked", "skipped", "pending", "unreached")


def _select_fields(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}
