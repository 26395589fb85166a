"""Matching machine-generated labels to classes. A language model adds markup, abstains, and replies in prose."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from sparseharmonic._utils.logging import log

_PREFIX = "(?:label|class|category|answer)"
_MARKUP = re.compile(
    rf"(?is)(?:[-*•]\s|\*\*{_PREFIX}(?::\*\*|\*\*:)|{_PREFIX}:)(.+)"
    r"""|[*_`"'“‘«\[<](.+)[*_`"'”’»\]>]\.?"""
)
_SEPARATOR = re.compile(r"\s+|(?<=[^\W\d_])[-_]+(?=[^\W_])|(?<=\d)[-_]+(?=[^\W\d_])")  # Not in A-, -1 or 1-2.
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]{1,15})?")
_ABSTENTIONS = {-1, "", "-", "n/a", "n.a", "nan", "null"}
# These are abstentions if they occur once, and classes otherwise.
_AMBIGUOUS_ABSTENTIONS = {"na", "none", "unknown", "unsure", "unclear", "error"}
# Singleton names count as rare classes only if there are at most this many for each name that occurs twice.
_MAX_SINGLETON_RATIO = 10
_MAX_SINGLETON_COUNT = 200


class ClassMatcher:
    """Finds the class of a label, ignoring case, markup and separators. ``names`` maps spellings to classes."""

    def __init__(self, names: Mapping[Any, Any]) -> None:
        self._names = names
        self.by_key: dict[Hashable, set[Any]] = {}
        for spelling, name in names.items():
            self.by_key.setdefault(_normalize(spelling), set()).add(name)

    def find_class(self, label: Hashable) -> Any:
        """Return the class that ``label`` matches, or None if there is none or more than one."""
        if label in self._names:
            return self._names[label]
        matches = self.by_key.get(_normalize(label), ())
        return next(iter(matches)) if len(matches) == 1 else None


def match_labels(counts: Mapping[Any, int], known: Mapping[Any, Any], declared: bool) -> dict[Any, Any]:
    """Return the class of each weak label. Labels without a class are omitted, and counted in a warning.

    ``counts`` has the frequency of each label, and ``known`` maps current and former names to classes. Unless the
    classes are ``declared``, the labels may introduce new ones.
    """
    index = ClassMatcher(known)
    matches: dict[Any, Any] = {}
    candidates: dict[Hashable, list[Any]] = {}
    for label in counts:
        if (name := index.find_class(label)) is not None:
            matches[label] = name
        elif not declared and (key := _normalize(label)) not in index.by_key and key not in _ABSTENTIONS:
            candidates.setdefault(key, []).append(label)
    groups = {_choose_spelling(spellings, counts): spellings for spellings in candidates.values()}
    sizes = {name: sum(counts[label] for label in spellings) for name, spellings in groups.items()}
    free_text = _find_free_text(sizes, known.values(), sum(counts.values()))
    matches |= {
        label: name for name, spellings in groups.items() if name not in free_text for label in spellings
    }

    unmatched = [label for label in counts if label not in matches]
    if not matches and (invalid := [label for label in unmatched if _normalize(label) not in _ABSTENTIONS]):
        raise ValueError(f"no guess names a class: {invalid[0]!r:.60} is not one of the classes")
    respelled = {label: name for label, name in matches.items() if label != name and label not in known}
    if respelled:
        pairs = [f"{label!r:.60} for {name!r}" for label, name in respelled.items()]
        log.warning("among the guesses, took %s", _join_truncated(pairs))
    if unmatched:
        log.warning(
            "%s of %s guesses name no %sclass and count as no guess: %s",
            f"{sum(counts[label] for label in unmatched):,}",
            f"{sum(counts.values()):,}",
            "declared " if declared else "",
            _join_truncated(
                [f"{label!r:.60}" for label in sorted(unmatched, key=lambda each: -counts[each])]
            ),
        )
    return matches


def _find_free_text(sizes: Mapping[Any, int], known: Iterable[Any], total: int) -> set[Any]:
    """Return the new names, given with their counts, that are free text rather than classes."""
    texts = {name: size for name, size in sizes.items() if isinstance(_normalize(name), str)}
    prose = {
        name for name in texts if not name.isprintable() or (name[-1] in ".!?" and _count_words(name) > 2)
    }
    if 2 * sum(texts[name] for name in prose) > total and all(texts[name] > 1 for name in prose):
        prose = {name for name in prose if not name.isprintable()}  # The class names are sentences.
    singletons = {name for name, size in texts.items() if size == 1} - prose
    established = [*known, *(name for name in sizes if name not in singletons and name not in prose)]
    if len(singletons) > _MAX_SINGLETON_RATIO * (Counter(texts.values())[2] + 1) and (
        established or len(singletons) > _MAX_SINGLETON_COUNT
    ):
        return prose | singletons
    max_words = 2 * max(map(_count_words, established), default=4)
    return prose | {
        name
        for name in singletons
        if _count_words(name) > max_words or _normalize(name) in _AMBIGUOUS_ABSTENTIONS
    }


def _count_words(name: Any) -> int:
    return len(re.split(r"[\s_]+", str(name)))


def _choose_spelling(spellings: list[Any], counts: Mapping[Any, int]) -> Any:
    """Prefer a spelling without markup, and then the most frequent one."""
    chosen = min(spellings, key=lambda each: (_strip_label(str(each)) != str(each), -counts[each], str(each)))
    return _strip_markup(chosen) if isinstance(chosen, str) else chosen


def _strip_markup(text: str) -> str:
    """Remove quotation marks, Markdown emphasis and a ``Label:`` prefix."""
    while match := _MARKUP.fullmatch(text := text.strip()):
        text = match[1] or match[2]
    return text


def _strip_label(text: str) -> str:
    return _strip_markup(text).rstrip(".,;:! ")


def _normalize(label: Any) -> Hashable:
    text = unicodedata.normalize("NFKC", _strip_label(str(label)[:1000])).replace("−", "-")
    text = text.casefold() if len(text) > 1 else text  # The letters a and A may be two classes.
    return float(text) if _NUMBER.fullmatch(text) else _SEPARATOR.sub("", text)


def _join_truncated(parts: list[str]) -> str:
    return ", ".join(parts[:10]) + (", ..." if len(parts) > 10 else "")
