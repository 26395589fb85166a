"""Validation of the scalar arguments that the learner and a project share."""

from numbers import Integral, Real
from typing import Any


def validate_fraction(value: Any, parameter: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{parameter} must be a number between 0 and 1, got {value!r}")
    return float(value)


def validate_integer(value: Any, parameter: str, minimum: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"{parameter} must be an integer of at least {minimum}, got {value!r}")
    return int(value)
