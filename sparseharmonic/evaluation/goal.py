"""An error goal, the steps toward it, and the final claim."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.evaluation.arguments import validate_fraction
from sparseharmonic.evaluation.display import format_repr, render_fields
from sparseharmonic.evaluation.validation_sample import ValidationSample

if TYPE_CHECKING:  # It imports SciPy, which a project's status does not need.
    from sparseharmonic.evaluation.assessment import Assessment

DEFAULT_LEVEL = 0.95


def round_bound_up(high: float) -> float:
    """Round an upper bound up to a tenth of a percent, so that the displayed value still holds."""
    return math.ceil(round(high * 1000, 6)) / 1000


class Goal(NamedTuple):
    """An error rate of at most ``max_error``, with confidence ``level``."""

    max_error: float
    level: float = DEFAULT_LEVEL

    @classmethod
    def create(cls, max_error: float, level: float) -> "Goal":
        return cls(validate_fraction(max_error, "max_error"), validate_fraction(level, "level"))


class JobProgress(NamedTuple):
    """The progress of a labeling job, as the planner reads it."""

    row_count: int
    labeled_rows: IntArray
    # For each row that was labeled more than once, whether the labels disagreed.
    rechecked: Mapping[int, bool]
    declined_rows: frozenset[int]  # The rows whose label request or recheck was skipped.
    checks: ValidationSample


class Step(NamedTuple):
    """Request ``size`` rows, or end.

    Without ``rows``, a label step queries the model, and a check step draws ``size`` more rows and then requests all
    pending rows of the sample.
    """

    kind: Literal["label", "check", "recheck", "end"]
    size: int = 0
    rows: tuple[int, ...] = ()
    remaining: int | None = None  # A forecast of the number of responses still needed, once there are checks.
    reason: str = ""  # Why the job ends without meeting the goal.


class Outcome(NamedTuple):
    """The result of ``run``."""

    met: bool
    high: float  #: the upper confidence bound on the error rate, at the goal's level; 1 without checks
    asked: int  #: the number of responses that this call requested, including checks, skips and retries
    claim: str  #: the claim that the checks support, as a sentence

    def __repr__(self) -> str:
        return format_repr("Outcome", self._asdict())

    def _repr_html_(self) -> str:
        return render_fields("Outcome", self._asdict())


def build_outcome(
    goal: Goal,
    assessment: "Assessment | None",
    reason: str,
    validators: Iterable[str],
    request_count: int = 0,
) -> Outcome:
    """State what the checks of ``validators`` show. ``reason`` is why the job ended, if it has."""
    not_met = f"The goal of {100 * goal.max_error:g}% is not met" + (f", as {reason}." if reason else " yet.")
    if assessment is None or not assessment.checks.labels:
        return Outcome(False, 1.0, request_count, f"{not_met} Nothing can be claimed without checks.")
    high, check_count = assessment.estimate_error(goal.level).high, len(assessment.checks.labels)
    is_met = high <= goal.max_error
    displayed = min(round_bound_up(high), goal.max_error) if is_met else round_bound_up(high)
    tolerance = getattr(assessment.predictions.target, "tolerance", None)
    wrong = "wrong" if tolerance is None else f"off by more than {tolerance:,.15g}"
    owners = " and ".join(f"{name}'s" if name else "your" for name in sorted(validators))
    claim = (
        f"With {100 * goal.level:g}% confidence, at most {100 * displayed:g}% of the {assessment.size:,} labels are "
        f"{wrong}, measured against {owners} answers to {check_count:,} random check{'' if check_count == 1 else 's'}."
    )
    if not is_met:
        claim = f"{not_met} {claim}"
        if (
            certified_count := int(assessment.select_certified(goal.max_error, goal.level).sum())
        ) > check_count:
            claim += (
                f" Of the {certified_count:,} certified rows, at most {100 * goal.max_error:g}% are {wrong}."
            )
    return Outcome(is_met, high, request_count, claim)
