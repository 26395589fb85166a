"""Full-text search over the ids and the shown columns."""

import heapq
import re
import unicodedata
from itertools import pairwise

from sparseharmonic.app.storage.store import ProjectStore

ROWS_PER_TRANSACTION = 10_000  # A read transaction blocks writers, so each one is kept short.
_IGNORED = re.compile("[\u0300-\u036f'`´ʼ‘’‚‛′＇]")  # Accents and apostrophes.
_SEPARATORS = re.compile('[",“”„‟«»‹›「」，、]')


def search_rows(store: ProjectStore, query: str, count: int) -> tuple[list[int], int]:
    """Return the best ``count`` rows that contain every word of ``query``, and the number of all matches.

    The row whose id is ``query`` comes first, and the others are ranked by their whole-word matches.
    Case, accents, apostrophes, quotation marks and commas are ignored.
    """
    words = _normalize_text(query).split()
    patterns = [_compile_word_pattern(word) for word in words]
    with store.open_transaction() as transaction:
        row_count, exact_row = transaction.count_rows(), transaction.find_row(query.strip())
    matches = [] if exact_row is None else [(-1, exact_row)]
    for start in range(0, row_count if words else 0, ROWS_PER_TRANSACTION):
        with store.open_transaction() as transaction:
            items = transaction.read_items(start, ROWS_PER_TRANSACTION)
        for row, (id, shown) in enumerate(items, start):
            text = _normalize_text(" ".join([id, *shown]))
            if row != exact_row and all(word in text for word in words):
                matches.append((sum(pattern.search(text) is None for pattern in patterns), row))
    return [row for _, row in heapq.nsmallest(count, matches)], len(matches)


def split_matches(text: str, query: str) -> list[str]:
    """Split ``text`` so that the pieces with an odd index are the matches of the words of ``query``."""
    characters = [_normalize_text(character) for character in text]
    offsets = [offset for offset, normalized in enumerate(characters) for _ in normalized] + [len(text)]
    normalized, words = "".join(characters), sorted(_normalize_text(query).split(), key=len, reverse=True)
    patterns = [
        pattern.pattern if (pattern := _compile_word_pattern(word)).search(normalized) else re.escape(word)
        for word in words
    ]
    matches = re.finditer("|".join(patterns), normalized) if patterns else ()
    boundaries = [0, *(offsets[index] for match in matches for index in match.span()), len(text)]
    return [text[start:stop] for start, stop in pairwise(boundaries)]


def _normalize_text(text: str) -> str:
    return _SEPARATORS.sub(" ", _IGNORED.sub("", unicodedata.normalize("NFD", text.casefold())))


def _compile_word_pattern(word: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(word)}(?!\w)")
