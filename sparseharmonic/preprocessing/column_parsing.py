"""Parsing of one table column, whose values may be numbers, dates, categories or missing."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.preprocessing import date_parsing
from sparseharmonic.preprocessing.date_parsing import ISO_FORMAT, POSIX_FIRST_YEAR, TIME_FORMATS
from sparseharmonic.preprocessing.number_parsing import (
    FEATURE_FORMAT,
    NumberFormat,
    NumberFormatError,
    parse_both_marks,
    parse_numbers,
)

type RowLocator = Callable[[int], str]  # Describes a row index in an error message.

# A column with at most this many distinct numbers may be categorical, such as 1, 2 and 3+.
LOW_CARDINALITY = 20
MISSING_MARKERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-")

_BOOLEANS = {"true": "1", "false": "0"}
_SWAP_DECIMAL_MARKS = str.maketrans(",.", ".,")
_LONG_INTEGER = re.compile(r"-?\d{16,}")
_QUANTITY = re.compile(r"[-+−]?[\d.,]*\d ?([a-z°μ][a-z/]{0,9}[23]?)?")
_NUMBER_LIST = re.compile(r"\[?\s*(-?\d+\.\d[-+e\d]*,?\s+){2}-?\d")


def describe_row(row: int) -> str:
    return f"row {row}"


@dataclass(frozen=True, eq=False)
class Column:
    """An array or a pandas Series. Each distinct value is parsed once, and numeric dtypes do not import pandas."""

    name: str
    values: Any
    locate_row: RowLocator = describe_row
    number_format: NumberFormat = FEATURE_FORMAT

    @property
    def is_declared_categorical(self) -> bool:
        return bool(
            self.values.dtype.name.startswith(("category", "dictionary"))
        )  # The latter is an ArrowDtype.

    def parse_numbers(self, *, scale_percent: bool = True, unit: str = "") -> FloatArray:
        """Return the values without any ``unit``, or NaN if missing. Unless ``scale_percent``, ``40%`` is 40."""
        if self.values.dtype.kind in "biuf":
            numbers = np.asarray(self.values.astype(np.float64))
        elif self.values.dtype.kind == "m":
            numbers = np.asarray(self.values / np.timedelta64(1, "s"), dtype=np.float64)
        else:
            codes, distinct = self._factorized
            numbers = np.array([float(value) if isinstance(value, Real) else math.nan for value in distinct])
            self._refuse_lists()
            is_text = np.isnan(numbers) & (self._folded != "")
            texts = [_remove_unit(_BOOLEANS.get(text, text), unit) for text in self._folded[is_text]]
            try:
                numbers[is_text] = parse_numbers(
                    texts if scale_percent else [text.replace("%", "") for text in texts], self.number_format
                )
            except NumberFormatError as error:
                self.raise_for_rows(codes == np.flatnonzero(is_text)[error.index], f"it {error}")
            if scale_percent and any("%" in text for text in texts):
                is_bare = ~is_text & (np.abs(numbers) > 1)  # The parser sees only the texts.
                self.raise_for_rows(is_bare[codes], "it is among percentages, so write it as one")
            remedy = "the column holds numbers, so correct or empty this cell"
            if np.isnan(numbers).all():
                remedy = (
                    "a number is expected; if the column is not a feature, name it with --show or --ignore"
                )
            self.raise_for_rows((np.isnan(numbers) & is_text)[codes], remedy)
            numbers = numbers[codes]
        self.raise_for_rows(np.isinf(numbers), "a feature must be a finite number")
        return numbers

    def parse_dates(self, date_format: str, first_year: int = POSIX_FIRST_YEAR) -> FloatArray:
        """Return seconds since 1970, with NaN for missing values. ISO 8601 is accepted beside ``date_format``."""
        if self.values.dtype.kind == "M":
            return date_parsing.convert_to_seconds(self.values)
        codes, texts = self._factorized[0], self._folded
        seconds = date_parsing.parse_dates(texts, date_format, first_year)
        unparsed = np.isnan(seconds)
        seconds[unparsed] = date_parsing.parse_dates(texts[unparsed], ISO_FORMAT)
        self.raise_for_rows(
            (np.isnan(seconds) & (texts != ""))[codes], "the column holds dates, so write it as 2024-12-31"
        )
        return seconds[codes]

    def factorize_levels(self, *, exact: bool) -> tuple[IntArray, Any]:
        """Return each row's index into the distinct levels, and those levels. A missing value is the level "".

        Unless ``exact`` is set, levels are normalized: letter case is ignored, and 7.0 and 007 are both "7".
        """
        import pandas as pd

        codes, distinct = self._factorized
        names = [_format_value(value).strip() for value in distinct] if exact else self._normalized
        indices, levels = pd.factorize(np.array(names, dtype=object))
        return indices[codes], levels

    def has_long_codes(self) -> bool:
        """Return whether the column has distinct integers, not stored as such, that are equal as float64."""
        if self.values.dtype.kind in "biufmM":
            return False
        integers = {int(text) for text in self._folded if _LONG_INTEGER.fullmatch(text[:100])}
        return len(set(map(float, integers))) < len(integers)

    def is_numeric(self) -> bool:
        """Return whether the column holds numbers, possibly with a few invalid cells, rather than categories."""
        if self.values.dtype.kind in "biufmM" or self.is_declared_categorical:
            return self.values.dtype.kind in "biufm"
        codes, levels = self.factorize_levels(exact=False)
        self._refuse_lists()
        counts = np.bincount(codes, minlength=len(levels))
        is_number = np.array([parse_both_marks(level) != (None, None) for level in levels])
        is_word = ~is_number & (levels != "")
        number_count, word_count = is_number.sum(), is_word.sum()
        if number_count > LOW_CARDINALITY:
            return bool(word_count <= max(LOW_CARDINALITY, number_count / 10) and word_count < number_count)
        return bool(counts[is_word].sum() <= min(_get_max_typo_count(len(codes)), counts[is_number].sum()))

    def infer_unit(self) -> str:
        """Return the suffix, such as "kg", that follows a number in all of many distinct values, or "".

        Raise ValueError if the values are quantities in several units.
        """
        texts = self._folded[self._folded != ""] if self.values.dtype.kind in "OU" else []
        if len(texts) <= LOW_CARDINALITY or not all(map(_QUANTITY.fullmatch, texts)):
            return ""
        units = Counter(match[1] for match in map(_QUANTITY.fullmatch, texts) if match)
        if not (unit := units.most_common(1)[0][0]):
            return ""
        numbers = [_remove_unit(text, unit) for text in self._folded]
        is_other = np.array(
            [
                text == number or parse_both_marks(number) == (None, None)
                for text, number in zip(self._folded, numbers, strict=True)
            ]
        )
        is_other &= self._folded != ""
        # Without a space, values with various suffixes may be codes, such as 12a and 12b.
        if all(text.endswith(f" {unit}") for text in texts if text.endswith(unit)):
            self.raise_for_rows(is_other[self._factorized[0]], f"most values are in {unit!r}, so convert it")
        return "" if is_other.any() else str(unit)

    def infer_date_format(self) -> tuple[str, int] | None:
        """Return the format of most values and the first year for ``%y``, or None if they are not dates."""
        if self.values.dtype.kind in "biufmM" or self.is_declared_categorical:
            return (ISO_FORMAT, POSIX_FIRST_YEAR) if self.values.dtype.kind == "M" else None
        codes, texts = self._factorized[0], self._folded
        # "2024.1" is valid ISO 8601 to pandas, but is a number.
        candidates = [text if parse_both_marks(text) == (None, None) else "0" for text in texts[:100]]
        if 2 * candidates.count("0") > len(candidates) - list(texts[:100]).count(""):
            return None
        if not (results := date_parsing.parse_with_best_formats(texts)):
            return None
        (date_format, seconds), *alternatives = results.items()
        word_count = (np.isnan(seconds) & (texts != ""))[codes].sum()
        # A few dates beside a frequent word are levels, and times beside other values may be durations.
        is_category = len(texts) <= LOW_CARDINALITY and word_count > _get_max_typo_count(len(codes))
        if is_category or (word_count and date_format in TIME_FORMATS):
            return None

        def refuse_dates(is_ambiguous: Any, remedy: str) -> None:
            self.raise_for_rows((is_ambiguous & (texts != ""))[codes], remedy)

        refuse_dates(
            date_parsing.has_several_zones(texts),
            "the column has several time zones, so write offsets such as -05:00",
        )
        for _, other in alternatives:
            refuse_dates(
                np.abs(other - seconds) > 0,
                "the day or the month may come first, so write dates as 2024-12-31",
            )
        if "%y" not in date_format:
            return date_format, POSIX_FIRST_YEAR
        refuse_dates(
            date_parsing.may_start_with_year(texts, date_format, seconds),
            "the day or the year may come first, so write dates as 2024-12-31",
        )
        first_year = date_parsing.infer_first_year(seconds)
        refuse_dates(first_year is None, "the century is ambiguous, so write years with four digits")
        return date_format, first_year or POSIX_FIRST_YEAR

    def raise_for_rows(self, is_invalid: BoolArray, remedy: str) -> None:
        """Raise a ValueError that names the first invalid row, if there is one."""
        if is_invalid.any():
            row, other_count = int(is_invalid.argmax()), int(is_invalid.sum()) - 1
            value = np.asarray(self.values, dtype=object)[row]
            raise ValueError(
                f"{self.locate_row(row)}: feature {self.name!r} is {str(value)[:60]!r}; {remedy}, or leave the column out"
                + (f" ({other_count:,} more like it)" if other_count else "")
            ) from None

    def _refuse_lists(self) -> None:
        if _NUMBER_LIST.match(self._folded[0]):
            remedy = "that is a list; give each number a column, or save the file as Parquet or .npy"
            self.raise_for_rows(self._factorized[0] == 0, remedy)

    @cached_property
    def _factorized(self) -> tuple[IntArray, list[Any]]:
        """Each row's index into the distinct values, and those values, of which the last is "" for nulls."""
        import pandas as pd

        if self.values.dtype.kind == "c":
            raise ValueError(
                f"feature {self.name!r} is complex: give the real and imaginary parts as separate columns"
            )
        try:
            codes, distinct = pd.factorize(self.values)
        except TypeError:
            is_nested = np.array([isinstance(value, list | dict | set | np.ndarray) for value in self.values])
            self.raise_for_rows(is_nested, "give each value a column of its own")
            raise
        return np.where(codes < 0, len(distinct), codes), [*distinct.tolist(), ""]

    @cached_property
    def _folded(self) -> Any:
        """The distinct values as stripped lower-case text, with "" for missing markers."""
        return np.array([_fold_value(value) for value in self._factorized[1]], dtype=object)

    @cached_property
    def _normalized(self) -> list[str]:
        is_comma = self.number_format.decimal_mark == ","
        return [
            _normalize_number(text, is_comma and isinstance(value, str))
            for text, value in zip(self._folded, self._factorized[1], strict=True)
        ]


def normalize_level(level: str) -> str:
    """Return the normalized form of an exact level."""
    return _normalize_number(_fold_value(level), False)


def _get_max_typo_count(row_count: int) -> float:
    """Return the number of words among few distinct numbers or dates that are errors rather than levels."""
    return max(2, row_count / 20)


def _remove_unit(text: str, unit: str) -> str:
    """Remove ``unit`` or its singular: "year" for "years", but not "m" for "ms"."""
    return text.removesuffix(unit if text.endswith(unit) or len(unit) < 3 else unit.removesuffix("s"))


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return value.isoformat() if isinstance(value, date) else str(value)


def _fold_value(value: Any) -> str:
    text = unicodedata.normalize("NFKC", _format_value(value)).strip().casefold()
    return "" if text in MISSING_MARKERS else text


def _normalize_number(text: str, has_decimal_comma: bool) -> str:
    """Return a plain number in its shortest form, and other text unchanged. Stored levels have this form."""
    try:
        number = float(
            _BOOLEANS.get(text, text.translate(_SWAP_DECIMAL_MARKS) if has_decimal_comma else text)
        )
    except ValueError:
        return text
    return (
        text if "_" in text or math.isnan(number) else repr(number).removesuffix(".0")
    )  # float() accepts 2024_01.
