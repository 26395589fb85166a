"""Detection of ids and labels that a spreadsheet has coerced to numbers or dates."""

import re
from collections import Counter
from collections.abc import Iterable
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal

from sparseharmonic.app.io.text import parse_spreadsheet_number

KEEP_AS_TEXT = "restore it, and open the file with that column as text, or use an .xlsx sheet"

SIGNIFICANT_DIGITS = 15
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = f"(?:{'|'.join(_MONTHS)})"
_SHORT_DATE = re.compile(rf"\d\d?(-|\. ?){_MONTH}|{_MONTH}[- ]\d\d", re.IGNORECASE | re.ASCII)
_LONG_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T]\d\d?:\d\d(:\d\d)?)?", re.ASCII)
_COERCIBLE_TO_DATE = re.compile(
    rf"\d{{1,4}}[-/.]\d{{1,4}}|{_MONTH}[a-z]*[- ]?\d{{1,4}}|\d\d?[- ]?{_MONTH}[a-z]*",
    re.IGNORECASE | re.ASCII,
)


def list_coerced_numbers(text: str) -> set[Decimal]:
    """Return the numbers that ``text`` may be coerced to: itself, truncated or rounded to 15 digits, or as a float."""
    if (number := parse_spreadsheet_number(text)) is None:
        return set()
    shortened = (
        Context(SIGNIFICANT_DIGITS, rounding).create_decimal(number)
        for rounding in (ROUND_DOWN, ROUND_HALF_UP)
    )
    return {number, Decimal(float(number)), *shortened}


def is_probably_rounded(text: str) -> bool:
    """Return whether a number appears to have been rounded from a longer one."""
    return "e+" in text.lower() or (
        len(text) > SIGNIFICANT_DIGITS and not text[SIGNIFICANT_DIGITS:].strip("0")
    )


def describe_reformatting(original: str, actual: str) -> str:
    """Describe how the number ``original`` became ``actual``."""
    if parse_spreadsheet_number(original) != parse_spreadsheet_number(actual):
        return f"a spreadsheet seems to have kept only {SIGNIFICANT_DIGITS} of its digits"
    has_zeros = original.startswith("0") or ("." in original and original.endswith("0"))
    return f"a spreadsheet seems to have {'stripped its zeros' if has_zeros else 'read it as a number'}"


def is_short_date(text: str) -> bool:
    """Return whether ``text`` has the form in which a spreadsheet shows two numbers that it took for a date."""
    return _SHORT_DATE.fullmatch(text) is not None


def find_date_source(text: str, names: Iterable[str]) -> str | None:
    """Return the name that a spreadsheet may have turned into the date ``text``: ``1-2`` for ``02-Jan``."""
    if is_short_date(text) or _LONG_DATE.fullmatch(text):
        for name in names:
            if (
                _COERCIBLE_TO_DATE.fullmatch(name)
                and not is_short_date(name)
                and _count_date_fields(name) <= _count_date_fields(text)
            ):
                return name
    return None


def _count_date_fields(date: str) -> Counter[int]:
    """Return a date's numbers in any order, with a month's name as its number and a year without its century."""
    fields = re.findall(rf"\d+|{_MONTH}", date.lower())
    return Counter(int(field) % 100 if field.isdigit() else _MONTHS.index(field) + 1 for field in fields)
