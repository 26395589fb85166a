"""Converting class names and descriptions to texts for a text encoder."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping

# Words that number a class, or mark it as the remainder, without describing it.
_PLACEHOLDER = re.compile(
    "category|class|cls|cluster|group|intent|kind|label|option|tag|topic|type"
    "|zero|one|two|three|four|five|six|seven|eight|nine|ten|x{0,2}(i[xv]|v?i{0,3})"
    "|yes|no|true|false|misc|miscellaneous|na|nan|none|null|others?|unknown"
)
_SEPARATOR = re.compile(r"[_/|]|(?<=\w)[-.:]+(?=[^\W\d])")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def build_class_texts[Class: Hashable](
    classes: Iterable[Class], descriptions: Mapping[Class, str] | None = None
) -> dict[Class, str]:
    """Return a text to embed for each class whose name or description is informative.

    ``top_up_failed`` gives "top up failed", and a description follows the name after a colon. A name such as
    ``a``, ``1``, ``class_2`` or ``other`` is omitted. The result is empty unless at least two of the texts
    differ in their words, since fewer cannot distinguish classes.
    """
    names, descriptions = list(classes), descriptions or {}
    if unknown := [name for name in descriptions if name not in names]:
        raise ValueError(f"there is a description of {unknown[0]!r}, which is not one of the classes")
    texts = {name: text for name in names if (text := build_class_text(name, descriptions.get(name, "")))}
    return texts if len({_extract_words(text) for text in texts.values()}) > 1 else {}


def build_class_text(name: Hashable, description: str = "") -> str:
    """Return the text for one class, which is empty if neither its name nor its description is informative."""
    spaced = _CAMEL_CASE_BOUNDARY.sub(" ", _SEPARATOR.sub(" ", unicodedata.normalize("NFKC", str(name))))
    return ": ".join(" ".join(part.split()) for part in (spaced, description) if _extract_words(part))


def _extract_words(text: str) -> tuple[str, ...]:
    """Return the words of ``text``, or none if all are placeholders."""
    letters = "".join(c if unicodedata.category(c)[0] in "LM" else " " for c in text.lower())
    # One letter of an alphabet is no word, but one Chinese character is.
    words = tuple(word for word in letters.split() if len(word) > 1 or word == word.upper())
    return () if all(map(_PLACEHOLDER.fullmatch, words)) else words
