"""Parsing a typed number and detecting likely mistakes in it, for the page and the terminal."""

from typing import Literal, NamedTuple

from sparseharmonic.preprocessing import parse_number

_MAGNITUDE_RATIO = 10

type Range = tuple[float, float]


class Outlier(NamedTuple):
    """The ``range`` from which a value is far: the model's interval for the row, or that of all labels."""

    source: Literal["model", "labels"]
    range: Range


class NumberEntry(NamedTuple):
    """A typed number. It needs confirmation if it has an ``outlier``, or an ``alternative`` with a decimal comma."""

    value: float
    alternative: float | None
    outlier: Outlier | None

    @property
    def needs_confirmation(self) -> bool:
        return self.alternative is not None or self.outlier is not None


def parse_entry(text: str, interval: Range | None, label_range: Range | None) -> NumberEntry:
    """Parse ``text``, or raise ValueError.

    A text such as ``1,250`` or ``1.250`` has two values. The one with a decimal point is accepted without
    confirmation only if it is no outlier and the other is one.
    """
    value, comma_value = parse_number(text, "."), parse_number(text, ",")
    outlier = detect_outlier(value, interval, label_range)
    is_ambiguous = comma_value != value and (
        outlier or not detect_outlier(comma_value, interval, label_range)
    )
    return NumberEntry(value, comma_value if is_ambiguous else None, outlier)


def detect_outlier(value: float, interval: Range | None, label_range: Range | None) -> Outlier | None:
    """Return the reason to confirm ``value`` before it is saved, or None.

    A value is an outlier if it lies outside the model's ``interval`` by more than that interval's width, or if it
    is an order of magnitude outside the interval or ``label_range``. A check has no ``interval``, so whether it
    is questioned does not depend on the prediction that it evaluates.
    """
    if interval is not None:
        low, high = interval
        if not 2 * low - high <= value <= 2 * high - low or _differs_in_magnitude(value, interval):
            return Outlier("model", interval)
    if label_range is not None and _differs_in_magnitude(value, label_range):
        return Outlier("labels", label_range)
    return None


def _differs_in_magnitude(value: float, bounds: Range) -> bool:
    low, high = bounds
    if high < 0:
        value, low, high = -value, -high, -low
    return 0 < _MAGNITUDE_RATIO * max(-low, high) < abs(value) or (low > 0 and _MAGNITUDE_RATIO * value < low)
