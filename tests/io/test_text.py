"""Escaping and comparison of user text."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.app.io.text import (
    escape_controls,
    escape_formula,
    parse_spreadsheet_number,
    unescape_formula,
)

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)
formula_like_text = st.text(st.sampled_from("'=+-@ \t\n1.a＝"), max_size=6)


@seeded
@given(formula_like_text)
def test_formula_escaping_round_trips(text):
    assert unescape_formula(escape_formula(text)) == text


@seeded
@given(formula_like_text)
def test_escaped_text_is_not_a_formula(text):
    cell = escape_formula(text)
    assert not cell.lstrip().startswith(tuple("=+-@＝")) or float(cell) < 0


@pytest.mark.parametrize("text", ["-1", "-0.5", "'tis", "a=b", "007"])
def test_harmless_text_is_not_escaped(text):
    assert escape_formula(text) == text


@seeded
@given(st.text(st.characters(max_codepoint=0x200)))
def test_escaped_text_has_no_controls_except_newline_and_tab(text):
    assert {character for character in escape_controls(text) if unicodedata.category(character) == "Cc"} <= {
        "\n",
        "\t",
    }


def test_controls_are_escaped():
    assert escape_controls("\x1b[2Ja\r\nb\x9b\u202eé") == "\\x1b[2Ja\nb\\x9b\\u202eé"


def test_numbers_are_compared_as_in_a_spreadsheet():
    assert (
        parse_spreadsheet_number("007")
        == parse_spreadsheet_number("7")
        == parse_spreadsheet_number("7.0")
        == parse_spreadsheet_number("7,0")
        == parse_spreadsheet_number("0.7E1")
    )
    assert parse_spreadsheet_number("12345678901234567891") != parse_spreadsheet_number(
        "12345678901234567892"
    )
    assert [parse_spreadsheet_number(text) for text in ("NaN", "inf", "1_0", "")] == [None] * 4
