"""Class names: validation, fuzzy search, and the effect of edits on stored labels."""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from decimal import Decimal
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from sparseharmonic.app.io.labels import SKIP
from sparseharmonic.app.io.text import (
    fold_text,
    has_controls,
    normalize_unicode,
    parse_spreadsheet_number,
    quote_text,
)

MIN_SIMILARITY = 0.75  # The similarity of two four-letter words that differ in one letter.
_SEPARATOR = re.compile(r"(?<=[^\W\d_])[-_]+(?=[^\W_])|(?<=\d)[-_]+(?=[^\W\d_])")  # Not in A-, -1 or 1-2.


class ClassEdit(NamedTuple):
    """``name`` is added, removed, renamed to ``target``, or merged into ``target``."""

    action: Literal["add", "remove", "rename", "merge"]
    name: str
    target: str | None = None

    def __str__(self) -> str:
        if self.target is None:
            return f"the {'new class' if self.action == 'add' else 'removal of'} {quote_text(self.name)}"
        template = "the renaming of {} to {}" if self.action == "rename" else "the merger of {} into {}"
        return template.format(quote_text(self.name), quote_text(self.target))


class NameHistory:
    """Maps the class names that were stored at any time to the current ones.

    ``declared`` holds the initial classes, ``edits`` every edit with its change number in order, and
    ``undone`` maps each undone change to the change that undid it.
    """

    def __init__(
        self, declared: Iterable[str], edits: Sequence[tuple[int, ClassEdit]], undone: Mapping[int, int]
    ) -> None:
        self.declared = list(declared)
        self.former: dict[str, str] = {}  # From a name that is no longer used to the class that has its rows.
        self._moves: list[tuple[int, str, str | None]] = []  # The target of a removal is None.
        self._reverted: list[tuple[range, str, str]] = []
        for number, (action, name, target) in edits:
            if number in undone:
                if action == "rename" and target is not None:
                    self._reverted.insert(0, (range(number, undone[number]), target, name))
            elif action == "remove":
                self._moves.append((number, name, None))
                self.declared = [other for other in self.declared if other != name]
                self.former = {old: new for old, new in self.former.items() if new != name}
            elif target is None:
                self.declared.append(name)
                self.former.pop(name, None)
            else:
                target = self._revert_renames(target, number - 1) if action == "merge" else target
                self._moves.append((number, name, target))
                if action == "merge" and target in self.declared:
                    self.declared = [other for other in self.declared if other != name]
                self.declared = [target if other == name else other for other in self.declared]
                self.former = {old: target if new == name else new for old, new in self.former.items()}
                self.former[name] = target
                self.former.pop(target, None)

    @property
    def is_identity(self) -> bool:
        """Whether every stored name is still the current one."""
        return not (self._moves or self._reverted)

    def resolve_name(self, name: str, as_of: int) -> str:
        """Return the current name of the class that was called ``name`` after change ``as_of``."""
        return self._follow_moves(name, as_of)[0]

    def is_removed(self, name: str, as_of: int) -> bool:
        """Return whether the class that was called ``name`` after change ``as_of`` has been removed since."""
        return self._follow_moves(name, as_of)[1]

    def _follow_moves(self, name: str, as_of: int) -> tuple[str, bool]:
        name, is_removed = self._revert_renames(name, as_of), False
        for number, old, new in self._moves:
            if name == old and as_of < number:
                name, is_removed = new or name, is_removed or new is None
        return name, is_removed

    def _revert_renames(self, name: str, as_of: int) -> str:
        for changes, old, new in self._reverted:
            if name == old and as_of in changes:
                name = new
        return name


class ClassIndex:
    """Looks up the known classes by exact, former or similar name."""

    def __init__(self, known: Iterable[str] = (), former: Mapping[str, str] | None = None) -> None:
        self._exact: dict[str, str] = {}
        self._similar: dict[str | Decimal, str] = {}
        for name in known:
            self.add_class(name)
        for old, new in (former or {}).items():
            self._exact.setdefault(normalize_unicode(old), new)
            self._similar.setdefault(_compute_similarity_key(old), new)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self._exact.values()))

    @property
    def spellings(self) -> Iterable[str]:
        """The current and the former names."""
        return self._exact.keys()

    def find_exact(self, name: str) -> str | None:
        """Return the class whose current or former name is ``name``."""
        return self._exact.get(normalize_unicode(name))

    def find_similar(self, name: str) -> str | None:
        """Return the class from which an unknown ``name`` differs only in case, separators, or as 7.0 from 7."""
        return None if self.find_exact(name) is not None else self._similar.get(_compute_similarity_key(name))

    def add_class(self, name: str) -> str:
        """Add ``name`` if it is unknown, and return its class."""
        if has_controls(name):
            raise ValueError(f"label {quote_text(name)} holds a control character; remove it")
        self._similar.setdefault(_compute_similarity_key(name), name)
        return self._exact.setdefault(normalize_unicode(name), name)


def _compute_similarity_key(name: str) -> str | Decimal:
    number = parse_spreadsheet_number(name)
    return _SEPARATOR.sub("", fold_text(name)) if number is None else number


def validate_class_names(names: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Return the ``names`` that are not ``known``. Raise ValueError if one is reserved or similar to another."""
    index, new_names = ClassIndex(known), []
    for name in names:
        if index.find_exact(name) is not None:
            continue
        if fold_text(name) in ("", SKIP):
            raise ValueError(f"{name!r} cannot be a class: an empty label means not answered, and ? skipped")
        if (other := index.find_similar(name)) is not None:
            raise ValueError(
                f"the classes {quote_text(other)} and {quote_text(name)} are too alike; keep one"
            )
        new_names.append(index.add_class(name))
    return new_names


def plan_additions(known: Sequence[str], names: Iterable[str]) -> list[ClassEdit]:
    return [ClassEdit("add", name) for name in validate_class_names(names, known)]


def plan_rename(known: Sequence[str], old: str, new: str) -> list[ClassEdit]:
    old = require_class(known, old)
    if normalize_unicode(new) == normalize_unicode(old):
        return []
    if not validate_class_names([new], [name for name in known if name != old]):
        raise ValueError(f"there is a class {quote_text(new)} already; to join the two, merge them")
    return [ClassEdit("rename", old, new)]


def plan_merge(known: Sequence[str], names: Iterable[str], into: str) -> list[ClassEdit]:
    into = require_class(known, into)
    sources = dict.fromkeys(require_class(known, name) for name in names)
    return [ClassEdit("merge", name, into) for name in sources if name != into]


def plan_removals(known: Sequence[str], names: Iterable[str], in_use: Container[str]) -> list[ClassEdit]:
    removed = dict.fromkeys(require_class(known, name) for name in names)
    if used := [name for name in removed if name in in_use]:
        raise ValueError(
            f"the class {quote_text(used[0])} has answers; correct those, or merge it into another"
        )
    return [ClassEdit("remove", name) for name in removed]


def require_class(known: Sequence[str], name: str) -> str:
    """Return the stored spelling of ``name``. Raise ValueError if it is not in ``known``."""
    if (match := ClassIndex(known).find_exact(name)) is None:
        advice = "".join(f"; did you mean {quote_text(other)}?" for other in search_classes(name, known)[:1])
        raise ValueError(f"there is no class {quote_text(name)}{advice}")
    return match


def search_classes(query: str, classes: Iterable[str], former: Mapping[str, str] | None = None) -> list[str]:
    """Return the classes that match ``query``, ignoring case, accents and punctuation.

    The order is: exact matches, prefix matches, names that contain all words of the query, and fuzzy matches.
    """
    query_words = _split_words(query)
    joined_query = "".join(query_words)
    matches = []
    for spelling, name in [*((name, name) for name in classes), *(former or {}).items()]:
        words = _split_words(spelling)
        joined = "".join(words)
        if not joined_query:  # The query is empty or only punctuation, as the class "+" is.
            rank = 0.0 if query.strip() in spelling else None
        elif joined.startswith(joined_query):
            rank = float(joined != joined_query)
        elif all(any(word.startswith(prefix) for word in words) for prefix in query_words):
            rank = 2
        elif all(word in joined for word in query_words):
            rank = 3
        else:
            by_word = min(
                max((_compute_similarity(prefix, word) for word in words), default=0)
                for prefix in query_words
            )
            similarity = max(by_word, _compute_similarity(joined_query, joined))
            rank = 5 - similarity if similarity >= MIN_SIMILARITY else None
        if rank is not None:
            matches.append((rank, spelling != query, len(joined) if joined_query else 0, name))
    return list(dict.fromkeys(name for *_, name in sorted(matches, key=lambda match: match[:3])))


def _split_words(text: str) -> list[str]:
    characters = unicodedata.normalize("NFKD", text.casefold())
    return re.findall(r"[^\W_]+", "".join(char for char in characters if not unicodedata.combining(char)))


def _compute_similarity(prefix: str, name: str) -> float:
    """Compare ``prefix`` with the start of ``name``, allowing for one omitted character."""
    return max(SequenceMatcher(None, prefix, name[: len(prefix) + extra]).ratio() for extra in (0, 1))
