"""Validation and matching of row ids, in memory or on disk."""

import json
import re
import sqlite3
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.text import has_controls, list_spellings, normalize_unicode, quote_text

# An integer as pandas writes it in a float column, and as numpy.savetxt writes it.
_INTEGER_AS_FLOAT = re.compile(r"(-?[0-9]+)\.0+|-?[0-9]\.[0-9]{10,}e\+[01][0-9]")


class DiskIndex:
    """A mapping from ids to JSON values, which SQLite spills to a temporary file. An id keeps its first value."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE rows (id TEXT PRIMARY KEY, value) WITHOUT ROWID")

    def update(self, pairs: Iterable[tuple[str, Any]]) -> int:
        """Insert pairs, and return the number of new ids."""
        rows = ((key, value if type(value) is int else json.dumps(value)) for key, value in pairs)
        try:
            return self._database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", rows).rowcount
        except sqlite3.OperationalError as error:
            raise RuntimeError(f"the ids cannot be stored in the temporary directory ({error})") from None

    def get(self, key: str) -> Any:
        row = self._database.execute("SELECT value FROM rows WHERE id = ?", [key]).fetchone()
        return row and json.loads(str(row[0]))

    def close(self) -> None:
        self._database.close()


def normalize_ids(ids: list[str]) -> list[str]:
    return ids if "".join(ids).isascii() else list(map(normalize_unicode, ids))


def strip_float_suffix(key: str) -> str:
    """Return "2" for "2.0", and any id that is not an integer written as a float unchanged."""
    if not (match := _INTEGER_AS_FLOAT.fullmatch(key)):
        return key
    return match[1] or (str(int(Decimal(key))) if float(key).is_integer() else key)


def match_ids(ids: list[str], index: dict[str, Any] | DiskIndex) -> list[Any]:
    """Return the value of each id in ``index``, or None. Without an exact match, 2 and 2.0 match each other."""
    values = list(map(index.get, keys := normalize_ids(ids)))
    for row in [row for row, value in enumerate(values) if value is None]:
        key = strip_float_suffix(keys[row])
        values[row] = index.get(list_spellings(key)[-1] if key == keys[row] else key)
    return values


def check_ids(
    name: str, unit: str, ids: list[str], row_numbers: Sequence[int], previous: DiskIndex | None
) -> None:
    """Raise ValueError for missing or repeated ids, and add the ids to ``previous``, if that is given."""
    keys = normalize_ids(ids)
    distinct_count = previous.update(zip(keys, row_numbers, strict=True)) if previous else len(set(keys))
    if distinct_count == len(keys) and all(keys) and not has_controls("".join(keys)):
        return
    errors, first_numbers = (
        InputErrors(name),
        previous or dict(zip(reversed(keys), reversed(row_numbers), strict=True)),
    )
    for text, key, number in zip(ids, keys, row_numbers, strict=True):
        if not key:
            errors.add(f"{unit} {number}", "the id is missing")
        elif has_controls(key):
            errors.add(f"{unit} {number}", f"id {quote_text(text)} holds a control character; remove it")
        elif first_numbers.get(key) != number:
            errors.add(
                f"{unit} {number}", f"id {quote_text(text)} is also on {unit} {first_numbers.get(key)}"
            )
    errors.raise_if_any()
