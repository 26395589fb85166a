"""Detecting the texts whose vectors are meaningless, because the model lacks their script or language."""

import re
from functools import cache, cached_property
from typing import Any

SAMPLE_LENGTH = 1000  # The number of characters of a text that are inspected.
# A text is foreign if another language is this many times as probable as English. That holds for at most 0.1% of the
# short English texts of eight public data sets.
MIN_FOREIGN_ODDS = 100

_LETTER = re.compile(r"[^\W\d_]")
_WORD = re.compile(r"[^\W\d_]{2,}")
_NON_LATIN_LETTER = re.compile(r"[^\W\d_\0-\u036f\u1e00-\u1eff]")


class LanguageFilter:
    """Infers from a tokenizer's vocabulary which texts its model can read."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def is_readable(self, text: str) -> bool:
        if not (text := text.strip()[:SAMPLE_LENGTH]):
            return False
        if not text.isascii() and not self._is_in_known_script(text := replace_surrogates(text)):
            return False
        return not self._is_foreign(text.lower())

    def _is_in_known_script(self, text: str) -> bool:
        # A letter is weighted by its UTF-8 length, as a Chinese character carries about as much as three Latin ones.
        non_latin_bytes, letter_bytes = (
            len("".join(pattern.findall(text)).encode()) for pattern in (_NON_LATIN_LETTER, _LETTER)
        )
        if 2 * non_latin_bytes > letter_bytes and self._is_latin_only:
            return False
        # Decoding drops the special token that replaces unknown characters.
        decoded = self._tokenizer.decode(self._tokenizer.encode(text, add_special_tokens=False).ids)
        return any(character.isalnum() or not character.isascii() for character in decoded)

    def _is_foreign(self, text: str) -> bool:
        if not self._english_words or self._english_words.issuperset(_WORD.findall(text)):
            return False
        probabilities = dict(_load_language_identifier().rank(text))
        return bool(max(probabilities.values()) > MIN_FOREIGN_ODDS * probabilities["en"])

    @cached_property
    def _is_latin_only(self) -> bool:
        """English BERT has tokens for the letters of other scripts, but was not trained on their words."""
        from tokenizers.models import WordPiece

        if not isinstance(self._tokenizer.model, WordPiece):
            return False
        tokens = self._tokenizer.get_vocab()
        return sum(_NON_LATIN_LETTER.search(token) is not None for token in tokens) < len(tokens) / 10

    @cached_property
    def _english_words(self) -> frozenset[str]:
        """The whole words of the vocabulary if the model is English, and otherwise none."""
        words = sorted(filter(_WORD.fullmatch, self._tokenizer.get_vocab())) if self._is_latin_only else []
        is_english = words and _load_language_identifier().classify(" ".join(words[::20]))[0] == "en"
        return frozenset(map(str.lower, words) if is_english else ())


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, which JSON can hold and the tokenizer rejects, with a question mark."""
    return text.encode(errors="replace").decode()


@cache
def _load_language_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
