"""The canonical text of a label (a class, a number or a set of tags), under which it is stored and compared."""

import ast
import math
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from sparseharmonic.app.io.text import fold_text, quote_text
from sparseharmonic.app.io.values import convert_to_text, format_key, format_value
from sparseharmonic.preprocessing.number_parsing import (
    DEFAULT_FORMAT,
    ColumnNumberParser,
    NumberFormat,
    NumberFormatError,
    parse_both_marks,
)

SKIP = "?"
NO_TAGS = "none"

Probabilities = Sequence[tuple[str, float]]  # In decreasing order of probability.

MAX_MAGNITUDE = 1e150  # The square of a larger number could overflow.
_FRACTION = re.compile(r"[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*")
_SEMICOLON_LIST = re.compile(r"[^;];+[^;]")
_OTHER_DELIMITER = re.compile(r"[,|；]")


@dataclass(frozen=True)
class LabelCodec:
    """The codec for classes, in which a label is a class name. It is also the base class of the other codecs."""

    kind: ClassVar[str] = "class"
    noun: ClassVar[str] = "class"  # The term for one name in messages.
    plural: ClassVar[str] = "classes"
    syntax_help: ClassVar[str] = ""  # User-facing help on the label syntax, if any.

    tolerance: float | None = None

    @property
    def has_error_rate(self) -> bool:
        """Whether an error rate is defined."""
        return True

    @property
    def error_definition(self) -> str:
        """A user-facing definition of an error, if one is needed."""
        return ""

    def format_cell(self, value: Any) -> str:
        """Return a table's typed cell as text, or ``""`` if it is empty."""
        return format_key(value)

    def format_argument(self, value: Any) -> str:
        """Return a label that was passed in Python as text."""
        if isinstance(value, float | list | tuple | set):
            raise ValueError(
                f"labels must be text or integers, got {value!r}; {_suggest_target(isinstance(value, float))}"
            )
        return convert_to_text(value)

    def create_parser(
        self, texts: Iterable[str], number_format: NumberFormat = DEFAULT_FORMAT
    ) -> Callable[[str], str]:
        """Return a function that converts any of one file's ``texts`` to its label, or raises ValueError."""
        return str

    def decode(self, label: str) -> Any:
        """Return the model's representation of a label."""
        return label

    def encode(self, value: Any) -> str:
        return str(value)

    def to_export(self, label: str) -> Any:
        """Return the representation of a label in an export."""
        return self.decode(label)

    def get_names(self, label: str) -> tuple[str, ...]:
        """Return the classes that a label names."""
        return () if label in ("", SKIP) else (label,)

    def rename_classes(self, label: str, new: Callable[[str], str]) -> str:
        return new(label) if self.get_names(label) else label

    def remove_classes(self, label: str, names: Container[str]) -> str:
        """Return the label with ``names`` removed, or "" if it no longer applies."""
        return "" if label in names else label

    def check_names(self, names: Iterable[str]) -> None:
        """Raise ValueError for names that the label syntax cannot express."""

    def diagnose_new_name(self, name: str, known: Iterable[str]) -> str | None:
        """Return why a new ``name`` is probably a mistake, or None, as when a ``known`` name has the same form."""
        for is_number, has_form in ((True, _FRACTION.fullmatch), (False, _SEMICOLON_LIST.search)):
            if has_form(name) and not any(map(has_form, known)):
                return f"would be a new class; {_suggest_target(is_number)}"
        return None

    def agree(self, first: str, second: str) -> bool:
        return first == second

    def elect(self, support: Mapping[str, float]) -> str | None:
        """Return the consensus label, given the total vote weight of each label, or None for a tie."""
        max_support = max(support.values())
        winner, *tied = (label for label in support if support[label] == max_support)
        return None if tied else winner

    def get_suggestion(self, probabilities: Probabilities) -> tuple[str | None, float | None]:
        """Return the label to suggest, and the probability that it is correct."""
        return probabilities[0] if probabilities else (None, None)


class NumberCodec(LabelCodec):
    """A label is the shortest text that round-trips to the float, with a decimal point and no ``.0``."""

    kind, noun = "number", ""
    syntax_help = "a label is a number, such as 3.5"

    @property
    def has_error_rate(self) -> bool:
        return self.tolerance is not None

    @property
    def error_definition(self) -> str:
        return (
            f"A number is wrong if it is off by more than {self.tolerance:,.15g}." if self.tolerance else ""
        )

    def format_cell(self, value: Any) -> str:
        if isinstance(value, list | np.ndarray) and len(value) == 1:
            value = value[0]
        if not isinstance(value, float | np.floating):
            return format_key(value)
        point, comma = parse_both_marks(text := format_value(value))
        return text if comma in (None, point) else f"{text}0"  # Unlike 1.234, 1.2340 cannot be read as 1234.

    def format_argument(self, value: Any) -> str:
        return self.format_cell(value)

    def create_parser(
        self, texts: Iterable[str], number_format: NumberFormat = DEFAULT_FORMAT
    ) -> Callable[[str], str]:
        parser = ColumnNumberParser(texts, number_format)

        def parse_label(text: str) -> str:
            try:
                number = parser.parse(text)
            except NumberFormatError as error:
                raise ValueError(f"label {quote_text(text)} {error}") from None
            if not abs(number) < MAX_MAGNITUDE:
                raise ValueError(
                    f"label {quote_text(text)} is not a number; give one without a unit, or ? to skip"
                )
            return self.encode(number)

        return parse_label

    def decode(self, label: str) -> float:
        return float(label)

    def encode(self, value: Any) -> str:
        return repr(float(value) + 0.0).removesuffix(".0")

    def get_names(self, label: str) -> tuple[str, ...]:
        return ()

    def check_names(self, names: Iterable[str]) -> None:
        if any(names):
            raise ValueError("a project of numbers has no classes")

    def agree(self, first: str, second: str) -> bool:
        return first == second or (
            SKIP not in (first, second) and abs(float(first) - float(second)) <= (self.tolerance or 0)
        )

    def elect(self, support: Mapping[str, float]) -> str | None:
        """Return the weighted median, or None if it falls between two numbers that do not agree."""
        labels = sorted(support, key=float)
        cumulative = np.cumsum([support[label] for label in labels])
        low, high = (
            labels[np.searchsorted(cumulative, cumulative[-1] / 2, side)] for side in ("left", "right")
        )
        if low == high:
            return low
        return self.encode(f"{float(low) / 2 + float(high) / 2:.15g}") if self.agree(low, high) else None

    def get_suggestion(self, probabilities: Probabilities) -> tuple[str | None, float | None]:
        return probabilities[0][0] if probabilities else None, None


class TagsCodec(LabelCodec):
    """A label is the sorted names, joined by semicolons, or ``none``."""

    kind, noun, plural = "tags", "tag", "tags"
    syntax_help = (
        f"join a row's tags with ; and write {NO_TAGS} if it has none, as an empty cell is no answer"
    )

    @property
    def error_definition(self) -> str:
        return "A row is wrong if any of its tags is wrong or missing."

    def format_cell(self, value: Any) -> str:
        if not isinstance(value, list | tuple | set | frozenset | np.ndarray):
            return format_key(value)
        names = [format_key(each) for each in value]
        if invalid := [name for name in names if ";" in name or not name]:
            raise ValueError(
                f"holds the tag {quote_text(invalid[0])}, but a tag needs a name without a semicolon"
            )
        return self.encode(names)

    def format_argument(self, value: Any) -> str:
        try:
            return self.format_cell(value)
        except ValueError as error:
            raise ValueError(f"an answer {error}") from None

    def create_parser(
        self, texts: Iterable[str], number_format: NumberFormat = DEFAULT_FORMAT
    ) -> Callable[[str], str]:
        return self._parse_label

    def _parse_label(self, text: str) -> str:
        if text.startswith("["):  # pandas writes a list into a CSV file as Python does.
            with suppress(SyntaxError, ValueError):
                # NumPy leaves out the commas, and Python would join such names into one.
                text = self.format_cell(ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", text)))
        names = [name for part in text.split(";") if fold_text(name := part.strip())]
        if list(map(fold_text, names)) in ([NO_TAGS], [SKIP]):
            return fold_text(names[0])
        if not names or any(fold_text(name) in (NO_TAGS, SKIP, "-") for name in names):
            raise ValueError(
                f"label {quote_text(text)} is unclear; give tags, or {NO_TAGS} alone, or ? to skip"
            )
        return self.encode(names)

    def decode(self, label: str) -> tuple[str, ...]:
        return self.get_names(label)

    def encode(self, value: Any) -> str:
        return ";".join(sorted(set(value))) or NO_TAGS

    def to_export(self, label: str) -> list[str]:
        return list(self.get_names(label))

    def get_names(self, label: str) -> tuple[str, ...]:
        return () if label in ("", SKIP, NO_TAGS) else tuple(label.split(";"))

    def rename_classes(self, label: str, new: Callable[[str], str]) -> str:
        return self.encode(map(new, names)) if (names := self.get_names(label)) else label

    def remove_classes(self, label: str, names: Container[str]) -> str:
        return self.encode(name for name in self.get_names(label) if name not in names)

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if ";" in name or fold_text(name) in (NO_TAGS, "-"):
                raise ValueError(
                    f"{quote_text(name)} cannot be a tag: ; joins tags, and {NO_TAGS} means no tags"
                )

    def diagnose_new_name(self, name: str, known: Iterable[str]) -> str | None:
        return "looks like several tags; join those with ;" if _OTHER_DELIMITER.search(name) else None

    def elect(self, support: Mapping[str, float]) -> str | None:
        """Return the tags that have a majority, or None if one has exactly half of the votes."""
        tag_support: dict[str, float] = {}
        for label, weight in support.items():
            for name in self.get_names(label):
                tag_support[name] = tag_support.get(name, 0) + weight
        half = sum(support.values()) / 2
        return (
            None
            if half in tag_support.values()
            else self.encode(name for name in tag_support if tag_support[name] > half)
        )

    def get_suggestion(self, probabilities: Probabilities) -> tuple[str | None, float | None]:
        if not probabilities:
            return None, None
        all_correct = math.prod(max(probability, 1 - probability) for _, probability in probabilities)
        return self.encode(name for name, probability in probabilities if probability > 0.5), all_correct


CLASSES = LabelCodec()
_CODECS = {each.kind: each for each in (LabelCodec, NumberCodec, TagsCodec)}


def create_codec(target: str, tolerance: Any = None) -> LabelCodec:
    if target not in _CODECS:
        raise ValueError(f"the target must be one of {', '.join(map(repr, _CODECS))}, got {target!r}")
    if tolerance is None:
        return _CODECS[target]()
    if target != NumberCodec.kind:
        raise ValueError("a tolerance is for a project of numbers, which `init --target number` makes")
    if not isinstance(tolerance, Real) or not 0 < float(tolerance) < math.inf:
        raise ValueError(f"the tolerance must be a positive number, got {tolerance!r}")
    return NumberCodec(float(tolerance))


def _suggest_target(is_number: bool) -> str:
    description, target = ("numbers", "number") if is_number else ("several tags", "tags")
    return f"did you mean {description}? Then start a project with --target {target}"
