"""Numbers written as text."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.preprocessing import NumberFormat, NumberFormatError, parse_number, parse_numbers

EXPECTED_VALUES = {
    "54,597.22": 54597.22, "250,000.00": 250000, "1,250,000": 1250000, "250 000": 250000, "$250,000": 250000,
    "1.250.000": 1250000, "1.250,5": 1250.5, "1\u202f250,5 €": 1250.5, "1'250.5": 1250.5, "1,25,000": 125000,
    "3,5": 3.5, "0,125": 0.125, "262.125": 262.125, "$1.299": 1.299, ".5": 0.5, "5.": 5, "+7": 7, "007": 7,
    "-$4": -4, "$-4": -4, "−4": -4, "(3.50)": -3.5, "($3.50)": -3.5, "$(3.50)": -3.5,
    "40%": 0.4, "7 %": 0.07, "1e-3": 0.001, "1,5E+03": 1500, " 12 ": 12, "33.50-": -33.5, "２６２．５": 262.5,
}  # fmt: skip


@pytest.mark.parametrize(("text", "expected"), EXPECTED_VALUES.items())
def test_number_formats(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "-",
        ".",
        "$",
        "nan",
        "inf",
        "1e999",
        "1_000",
        "1,2,3",
        "12 34",
        "1.2.3",
        "10²",
        "--4",
        "(4",
        "-(4)",
        "$4%",
    ],
)
def test_invalid_numbers_are_refused(text):
    with pytest.raises(ValueError, match="not a finite number"):
        parse_number(text)


def test_decimal_mark_resolves_ambiguous_text():
    with pytest.raises(
        NumberFormatError, match=r"262500 with a decimal point and 262\.5 with a decimal comma"
    ):
        parse_number("262,500")
    assert [parse_number(text, ".") for text in ("262,500", "262.500", "3,5")] == [262500, 262.5, 3.5]
    assert [parse_number(text, ",") for text in ("262,500", "262.500", "3.5")] == [262.5, 262500, 3.5]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(-(10**12), 10**12))
def test_formatted_numbers_round_trip(value, cents):
    assert parse_number(repr(value)) == value
    english = f"{cents / 100:,.2f}"
    assert parse_number(english) == parse_number(english.translate(str.maketrans(",.", ".,"))) == cents / 100


def test_column_determines_decimal_mark():
    assert parse_numbers(["1,020", "1,250,000"]) == [1020, 1250000]
    assert parse_numbers(["1.020", "0,5"], NumberFormat(assumes_point=False)) == [1020, 0.5]
    assert parse_numbers(["1.020", "980"]) == [1.02, 980]
    assert parse_numbers(["1.020", "980"], NumberFormat(",")) == [1020, 980]
    assert parse_numbers(["40%", "0.4"]) == [0.4, 0.4]
    assert math.isnan(parse_numbers(["1", "one"])[1])


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["980", "1,020"], {}, "ambiguous"),
        (["980", "1.020"], {"assumes_point": False}, "ambiguous"),
        (["0.5", "1.234", "0,5"], {}, "ambiguous"),
        (["3,5", "1.234"], {}, "ambiguous"),
        (["1.250.000", "12,000"], {"assumes_point": False}, "ambiguous"),
        (["0.5", "1.234"], {"decimal_mark": ","}, "ambiguous"),
        (["1", "1,2"], {"infers_comma": False}, "may be a list"),
        (["40%", "35"], {}, "among percentages"),
    ],
)
def test_ambiguous_columns_are_refused(texts, options, message):
    with pytest.raises(NumberFormatError, match=message) as error:
        parse_numbers(texts, NumberFormat(**options))
    assert error.value.index == 1
