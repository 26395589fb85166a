"""Records that ``ProjectService`` returns to the commands and the page. They are not public API."""

from typing import Literal, NamedTuple

from sparseharmonic.app.storage.class_names import ClassEdit


class Overview(NamedTuple):
    """The project's counts and settings. The counts are those of ``Status`` and of the report."""

    name: str
    key: str  # Distinguishes this project from others.
    row_count: int
    labeled_count: int  # Training labels. A row with only a check is not included.
    check_count: int
    skipped_count: int
    tied_count: int
    unanswered_count: int  # Rows with no label, check, skip or tie.
    classes: list[tuple[str, int]]  # Each class with its number of training labels.
    former_names: list[tuple[str, str]]  # (former name, current name)
    class_edits: list[tuple[str, int, list[ClassEdit]]]  # (annotator, change, edits), oldest first.
    validation_round: int  # The number of ended rounds that had checks. Undo can lower it.
    has_texts: bool  # Whether the model embeds the class names.
    has_images: bool
    has_goal: bool
    target: str
    tolerance: float | None
    label_range: tuple[float, float] | None  # The extremes of numeric labels and checks.


class RowSummary(NamedTuple):
    """A row in a listing. ``label`` is its recorded answer, if it has one."""

    id: str
    shown: dict[str, str]
    label: str | None
    suggestion: str | None = None
    confidence: float | None = None


class RowState(NamedTuple):
    """The answers to one row and their result, as in ``Answered``. A row that awaits a check hides its labels."""

    label: str | None
    answers: list[tuple[str, str]]  # (annotator, label)
    overruled: tuple[str, ...]
    is_tied: bool
    is_in_sample: bool  # Whether another answer would be a check.
    is_checked: bool  # Whether the latest answer was a check.
    latest_change: int  # The latest change that answered the row, or 0.


class SearchResult(NamedTuple):
    """The best ``rows`` among ``match_count`` matches."""

    rows: list[RowSummary]
    match_count: int


class Recommendation(NamedTuple):
    """The most useful next step. ``reason`` is shown on the page, so it uses plain words."""

    step: Literal["label", "goal", "settle", "stop", "short"]
    reason: str
