"""Normalization of user text, and escaping for terminals and spreadsheets."""

import re
import unicodedata
from decimal import Decimal

# C0 and C1 controls, and the characters that reverse the direction of what follows them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_INVISIBLE = re.compile("[\\s\u00ad\u200b-\u200f\u2060\ufeff]")
_FORMULA = re.compile(r"'*(?!-[0-9]+(\.[0-9]+)?\Z)\s*[-=+@－＝＋＠]")
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,4})?")
# What Excel, LibreOffice and Google Sheets show for a formula that fails: in English, then in other languages.
_ERROR_VALUE = re.compile(
    r"#(N/A|NAME\?|GETTING_DATA|(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR)!"
    r"|NV|N/[BD]|Н/Д|¿?(NOM|NOME|NOMBRE|NAAM|NAMN|NAVN|NAZWA|ИМЯ)\?"
    r"|¡?(DIV/0|REF|NUM|WERT|BEZUG|ZAHL|VALEUR|VALOR|VALORE|RIF|WAARDE|VERW|ЗНАЧ|ССЫЛКА|ДЕЛ/0)!)|Err:[57][0-9][0-9]"
)


def has_controls(text: str) -> bool:
    """Return whether ``text`` holds a control character, line breaks and tabs included."""
    return _CONTROL.search(text) is not None


def is_error_value(text: str) -> bool:
    """Return whether ``text`` is a spreadsheet's error value, such as ``#NAME?``."""
    return _ERROR_VALUE.fullmatch(text) is not None


def escape_controls(text: str) -> str:
    """Escape control characters, as in ``\\x1b``, except for line breaks and tabs."""
    return _CONTROL.sub(
        lambda match: match[0] if match[0] in "\n\t" else ascii(match[0])[1:-1], text.replace("\r\n", "\n")
    )


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula.

    Text that is already escaped gets one more, so that `unescape_formula` is an exact inverse.
    A plain negative number is not a formula, and is unchanged.
    """
    return "'" + text if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def normalize_unicode(text: str) -> str:
    """Return the NFC form of ``text``."""
    return unicodedata.normalize("NFC", text)


def fold_text(text: str) -> str:
    """Return ``text`` in NFKC form, case-folded, without whitespace and invisible characters."""
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", text).casefold())


def parse_spreadsheet_number(text: str) -> Decimal | None:
    """Return the number that a spreadsheet would see in ``text``, if any: 7 for ``007`` and for ``7.0``."""
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def list_spellings(name: str) -> list[str]:
    """Return the ways to write an id or a class. pandas writes the whole number 1 as ``1.0`` if it is a float."""
    return [name, f"{name}.0"] if name.removeprefix("-").isdecimal() else [name]


def quote_text(text: str) -> str:
    """Quote ``text`` for a message, shortened if it is long."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_count(count: int, noun: str) -> str:
    """Return ``1 row`` or ``2,000 rows``."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
