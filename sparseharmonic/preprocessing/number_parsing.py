"""The parser for numbers written as text, shared by features, edge weights and numeric labels.

It accepts thousands separators, a decimal point or comma, a currency symbol, a percent sign (``40%`` is 0.4) and
accounting negatives such as ``(3.50)``. This module imports only the standard library.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

type DecimalMark = Literal[".", ","]

_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹", "₩")  # As a prefix, these imply a decimal point.
_COMMA_CURRENCY = re.compile(r"(?i)[€₽₺]|R\$|EUR|zł|kr")  # These often have a point as thousands separator.
_UNIT = r"(?i:%|(?:US|[ACR])?\$|[£¥₹₩€₽₺₪]|zł|kr\.?)"
_CURRENCY_CODE = "(?i:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)"
_AFFIXES = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−–])?(?:(?P<prefix>{_UNIT}|{_CURRENCY_CODE}\s)\s*(?P<inner_sign>[-−–(])?)?"
    r"(?P<digits>[\d.,](?:[\d.,'’\s]*[\d.])?)(?P<exponent>[eE][-+]?\d{1,4})?"
    rf"\s*(?P<suffix>{_UNIT}|\s{_CURRENCY_CODE})?(?P<close>\))?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?P<integer>\d*|(?!0)\d{{1,3}}(?P<separator>[{other}'’\s])\d{{3}}(?:(?P=separator)\d{{3}})*"
        rf"|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:[{mark}](?P<fraction>\d*))?"
    )
    for mark, other in (".,", ",.")
}
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
_FULL_WIDTH_SIGNS = str.maketrans("．，－＋％＄￥", ".,-+%$¥")
_FRACTION = re.compile(r"[.,]\d+-$")
_ACCOUNTING_ZERO = re.compile(r"[$£¥€]\s*-|-\s*€")
_NON_DIGIT = re.compile(r"\D")


class NumberFormat(NamedTuple):
    """What is known about the decimal mark of a column.

    Attributes
    ----------
    decimal_mark : {".", ",", None}
        If None, the texts that are valid under only one mark determine it.
    assumes_point : bool
        Whether ``1.020`` is 1.02 when no text determines the mark. Otherwise it is refused, as ``1,020`` always is.
    infers_comma : bool
        Whether ``0,5`` may determine the mark. Otherwise it is refused, because it could be a list.
    """

    decimal_mark: DecimalMark | None = None
    assumes_point: bool = True
    infers_comma: bool = True


DEFAULT_FORMAT = NumberFormat()
FEATURE_FORMAT = NumberFormat(infers_comma=False)


class NumberFormatError(ValueError):
    """The text at ``index`` has more than one possible value."""

    def __init__(self, reason: str, index: int = 0) -> None:
        super().__init__(reason)
        self.index = index


def parse_number(text: str, decimal_mark: DecimalMark | None = None) -> float:
    """Return the finite number that ``text`` denotes.

    Parameters
    ----------
    text : str
        For example ``"1,250,000"``, ``"250 000"``, ``"-$4"`` or ``"3,5"``.
    decimal_mark : {".", ","}, optional
        Resolves a text that is valid under both marks. If omitted, ``"1.020"`` is 1.02 and ``"1,020"`` is refused.

    Raises
    ------
    ValueError
        If ``text`` is not a finite number, or is ambiguous.

    Examples
    --------
    >>> parse_number("$250,000"), parse_number("262,500", "."), parse_number("262,500", ",")
    (250000.0, 262500.0, 262.5)
    """
    point, comma = parse_both_marks(text)
    if point is not None and comma is not None and point != comma and decimal_mark is None and "," in text:
        raise NumberFormatError(f"{text.strip()!r} {_describe_ambiguity(point, comma)}")
    value = comma if point is None or (decimal_mark == "," and comma is not None) else point
    if value is None or not math.isfinite(value):
        raise ValueError(f"{text.strip()[:60]!r} is not a finite number")
    return value


def parse_numbers(texts: Sequence[str], number_format: NumberFormat = DEFAULT_FORMAT) -> list[float]:
    """Return the numbers of one column, with NaN for each text that is not a number.

    Raises
    ------
    NumberFormatError
        If a text is ambiguous in this column. Its ``index`` identifies the text.
    """
    parse, values = ColumnNumberParser(texts, number_format).parse, []
    try:
        for text in texts:
            values.append(parse(text))
    except NumberFormatError as error:
        raise NumberFormatError(str(error), len(values)) from None
    return values


class ColumnNumberParser:
    """Parses the texts of one column. Those that are valid under only one decimal mark disambiguate the others."""

    def __init__(self, texts: Iterable[str], number_format: NumberFormat = DEFAULT_FORMAT) -> None:
        self._format = number_format
        self._values = {text: parse_both_marks(text) for text in texts}
        evidence = {
            text: comma is None
            for text, (point, comma) in self._values.items()
            if (point is None) != (comma is None)
        }
        self._marks = {"." if is_point else "," for is_point in evidence.values()} | set(
            number_format.decimal_mark or ""
        )
        self._separators = set("".join(evidence)) & set(".,")
        self._has_percentages = any(
            "%" in text and pair != (None, None) for text, pair in self._values.items()
        )

    def parse(self, text: str) -> float:
        """Return the value, NaN if ``text`` is not a number, or raise NumberFormatError if it is ambiguous."""
        point, comma = self._values.get(text) or parse_both_marks(text)
        if (
            point is None
            and comma is not None
            and not (self._format.infers_comma or self._format.decimal_mark == ",")
        ):
            raise NumberFormatError("may be a list; if the file has decimal commas, pass --decimal-comma")
        if point is not None and comma is not None and point != comma:
            if not self._can_resolve(text):
                remedy = "remove the thousands separator, or pass --decimal-point or --decimal-comma"
                raise NumberFormatError(f"{_describe_ambiguity(point, comma)}; {remedy}")
            point = comma if "," in self._marks else point
        if (value := comma if point is None else point) is None:
            return math.nan
        if self._has_percentages and abs(value) > 1 and "%" not in text:
            raise NumberFormatError(f"is among percentages, so it may mean {value:.15g}% or {value:.15g}")
        return value

    def _can_resolve(self, text: str) -> bool:
        """Return whether the role of the single separator before three digits in ``text`` is known."""
        separator = "," if "," in text else "."
        if len(self._marks) > 1:
            return False
        if self._format.decimal_mark or separator in self._separators:
            return True
        if separator == "." and self._format.assumes_point and not _COMMA_CURRENCY.search(text):
            return "," not in self._marks
        return bool(self._marks) and separator not in self._marks


def parse_both_marks(text: str) -> tuple[float | None, float | None]:
    """Return the value of ``text`` with a decimal point and with a decimal comma, each None if invalid."""
    if (text := text.strip()).isdecimal():
        return float(text), float(text)
    text = text if text.isascii() else text.translate(_FULL_WIDTH_SIGNS)
    if text.endswith("-") and _FRACTION.search(text):  # Accounting software writes 33.50- for -33.50.
        text = f"-{text[:-1]}"
    elif _ACCOUNTING_ZERO.fullmatch(text):
        return 0.0, 0.0
    if not (match := _AFFIXES.fullmatch(text)):
        return (float(text), float(text)) if _INFINITY.fullmatch(text) else (None, None)
    signs = [sign for sign in (match["open"], match["sign"], match["inner_sign"]) if sign]
    if len(signs) > 1 or ("(" in signs) != bool(match["close"]) or (match["prefix"] and match["suffix"]):
        return None, None
    exponent = int((match["exponent"] or "e0")[1:]) - 2 * ("%" in text)

    def parse(mark: str) -> float | None:
        parts = _DIGITS[mark].fullmatch(match["digits"])
        if not parts or not (parts["integer"] or parts["fraction"]) or mark in parts["integer"]:
            return None
        value = float(f"{_NON_DIGIT.sub('', parts['integer'])}.{parts['fraction'] or ''}e{exponent}")
        return -value if signs and signs != ["+"] else value

    point, comma = parse("."), parse(",")
    implies_point = (match["exponent"] and "." in text) or match["prefix"] in _POINT_CURRENCIES
    return point, None if implies_point and point is not None and point != comma else comma


def _describe_ambiguity(point: float | None, comma: float | None) -> str:
    return f"is ambiguous: it is {point:.15g} with a decimal point and {comma:.15g} with a decimal comma"
