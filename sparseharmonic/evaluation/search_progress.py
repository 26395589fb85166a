"""Progress of an active search for one class: the discovery rate, and a bound on the undiscovered positives.

The positives without a training label are counted in the uniform validation sample, which needs no model. Continuing
the search only shrinks that set, in an order independent of the sample. One bound for each number of sampled
positives, each with its own fraction of alpha, therefore holds at every point of the search.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import BoolArray, IntArray
from sparseharmonic.evaluation.arguments import validate_fraction
from sparseharmonic.evaluation.display import format_repr, render_fields
from sparseharmonic.evaluation.validation_sample import (
    MIN_LOOK_GROWTH,
    ValidationSample,
    compute_alpha_fraction,
)

RECENT_WINDOW = 50


@dataclass(frozen=True)
class Finds:
    """The progress of the search for a class or a tag. ``text`` summarizes it in sentences."""

    name: Any
    found: int  #: the number of rows that a label or a check assigns to the class
    recent: int  #: the number of positives among the ``latest`` labels
    latest: int
    most_left: int | None  #: an upper bound on the undiscovered positives, at ``level``; None without checks
    #: the size of one more batch of checks that would prove ``recall``, if it contained no new positive
    checks_needed: int
    recall: float
    level: float
    text: str
    labels_since_positive: int  #: the number of labels that the search selected after the latest positive

    def __repr__(self) -> str:
        return format_repr("Finds", {name: getattr(self, name) for name in ("name", "found", "most_left")})

    def _repr_html_(self) -> str:
        return render_fields("Finds", vars(self))


def match_target_class(values: Iterable[Any], name: Any) -> BoolArray:
    """Return, for each label, whether it equals the class ``name`` or contains the tag ``name``."""
    return np.array([name in value if isinstance(value, tuple) else value == name for value in values], bool)


def summarize_search(
    name: Any,
    rows: IntArray,
    values: list[Any],
    checks: ValidationSample,
    row_count: int,
    recall: float,
    level: float,
    is_searched: BoolArray | None = None,
) -> Finds:
    """Summarize the search, given the labeled ``rows`` and their ``values`` in labeling order.

    ``is_searched`` masks the labels that the search for ``name`` selected. By default it selected all.
    """
    # Deferred, because importing SciPy is slow and a project's status does not need it.
    from sparseharmonic.evaluation.confidence_bounds import compute_hypergeometric_cdf, compute_upper_bound

    validate_fraction(recall, "recall")
    validate_fraction(level, "level")
    is_positive = match_target_class(values, name)
    discovered, checked, confirmed = np.zeros((3, row_count), dtype=bool)
    discovered[rows[is_positive]] = checked[list(checks.labels)] = True
    confirmed[list(checks.labels)] = match_target_class(checks.labels.values(), name)
    found_count = int((confirmed | (discovered & ~checked)).sum())
    missed_count, looks = int((confirmed & ~discovered).sum()), checks.looks
    sample = checks.get_prefix(looks[-1].sample_size if looks else 0, row_count)

    max_remaining = None
    if checks.labels:  # A sampled row without a label counts as an undiscovered positive.
        sizes, fractions, _ = map(np.array, zip(*looks, strict=True))
        observed = np.cumsum((~discovered & (confirmed | ~checked))[sample])[sizes - 1]
        bound = compute_upper_bound(
            observed, sizes, row_count, _compute_alpha(level, fractions, observed)
        ).min()
        max_remaining = int(np.clip(bound - missed_count, 0, (~discovered & ~checked).sum()))

    allowed_count = math.floor(found_count * (1 - recall) / recall + 1e-9)

    def proves_recall(sample_size: int, alpha_fraction: float | None = None) -> bool:
        if alpha_fraction is None:
            alpha_fraction = compute_alpha_fraction(checks.spent + len(sample), checks.spent + sample_size)
        excessive_count = min(allowed_count + missed_count + 1, row_count)
        p_value = compute_hypergeometric_cdf(missed_count, excessive_count, sample_size, row_count)
        return bool(p_value <= _compute_alpha(level, alpha_fraction, missed_count))

    if max_remaining is not None and max_remaining <= allowed_count:
        needed_count = 0
    elif looks and proves_recall(len(sample), looks[-1].alpha_fraction):
        needed_count = int((~checked[sample]).sum())
    else:
        candidates = range(max(math.ceil(MIN_LOOK_GROWTH * len(sample)), len(checks.drawn) + 1), row_count)
        sample_size = min(candidates.start + bisect_left(candidates, True, key=proves_recall), row_count)
        needed_count = sample_size - len(checks.labels)

    recent_count, window = int(is_positive[-RECENT_WINDOW:].sum()), min(len(is_positive), RECENT_WINDOW)
    rate = f", {recent_count} of them in the latest {window} labels" if window else ""
    sentences = [f"Found {found_count:,} of “{name}”{rate}."]
    if max_remaining is not None:
        sentences.append(f"With {100 * level:g}% confidence, at most {max_remaining:,} are left.")
    if needed_count and found_count:
        more = " more" if checks.labels else ""
        sentences.append(
            f"Showing that {100 * recall:g}% are found takes {needed_count:,}{more} random checks, "
            "if none of them turns up another."
        )
    start = int(np.flatnonzero(is_positive).max(initial=-1)) + 1
    trailing_count = len(values) - start if is_searched is None else int(is_searched[start:].sum())
    counts = found_count, recent_count, window, max_remaining, needed_count
    return Finds(name, *counts, float(recall), float(level), " ".join(sentences), trailing_count)


def _compute_alpha(level: float, alpha_fraction: Any, observed: Any) -> Any:
    """Give k sampled positives the fraction 1 / ((k + 1)(k + 2)) of a look's alpha. These fractions sum to 1."""
    return (1 - level) * alpha_fraction / ((observed + 1) * (observed + 2))
