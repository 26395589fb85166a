"""Conversion of typed values to the text of an id, a label or a displayed cell."""

import math
import re
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from sparseharmonic.app.io.text import has_controls, quote_text

_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can encode an unpaired one, but UTF-8 cannot.


def convert_to_text(name: object) -> str:
    """Return an id or a label as text. A float is refused, because 3.0 may mean "3" or "3.0"."""
    if not isinstance(name, str | Integral):
        raise ValueError(f"ids and labels must be text or integers, got {name!r}")
    return str(name).strip()


def format_key(value: Any) -> str:
    """Return a cell that holds an id or a label as text, with "" for a missing value and "1" for 1.0."""
    if type(value) in (str, int):
        return format_value(value)
    if isinstance(value, list | tuple | set | np.ndarray):
        if len(value) > 1:
            raise ValueError(
                f"is the list {quote_text(str(value))}, but must be one value; "
                "for several labels in a row, start a project with --target tags"
            )
        return format_key(next(iter(value), None))
    if isinstance(value, dict):
        raise ValueError(f"is the record {quote_text(str(value))}, but must be one value")
    if isinstance(value, float | np.floating) and value.is_integer():
        if abs(np.spacing(value)) > 1:
            raise ValueError(f"is {value}, a float too large to have kept all its digits; store it as text")
        return str(int(value))
    if isinstance(value, bytes) and has_controls(format_value(value)):
        return value.hex()
    return format_value(value)


def format_value(value: Any) -> str:
    """Return any value as stripped text. Bytes are decoded as UTF-8 or, failing that, written in hexadecimal."""
    if type(value) not in (str, int):
        if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
            return ""
        if isinstance(value, Decimal):  # Trailing zeros come from the column's scale.
            integer, _, fraction = f"{value:f}".partition(".")
            return f"{integer}.{fraction.rstrip('0')}".removesuffix(".")
        if isinstance(value, bytes):
            try:
                return value.decode().strip()
            except UnicodeDecodeError:
                return value.hex()
    text = str(value).strip()
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
