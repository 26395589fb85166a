"""``sparseharmonic label``: the interactive prompt in a terminal."""

import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli.keyboard import END_OF_INPUT, ENTER, Keyboard
from sparseharmonic.app.io.label_codecs import NO_TAGS, SKIP
from sparseharmonic.app.io.text import escape_controls, normalize_unicode, quote_text
from sparseharmonic.app.project import Item, ProjectService
from sparseharmonic.app.project.number_entry import NumberEntry, parse_entry
from sparseharmonic.app.project.session import LabelingSession

_CLASS_KEYS = "1234567890abcdefghijklmoprtvwxyz"  # Excludes the command keys n, q, s and u.
_OPTION_KEYS = "123456789"
_SEARCH_KEYS = ("n", "/")
_NUMBER_START_KEYS = "0123456789+-−.,$€£"
_ESCAPE_PREFIXES = ("\x1b", "\x00", "\xe0")  # The first character of an arrow or function key.
_MAX_TEXT_LENGTH = 4_000
_KIND_TITLES = {"check": " a random check", "recheck": " a second look"}
# The process must release its rows before it exits. After SIGHUP, the end of input stops the loop.
_SIGNAL_HANDLERS: dict[str, Any] = {"SIGHUP": signal.SIG_IGN, "SIGTERM": signal.default_int_handler}


def label_in_terminal(
    project: ProjectService,
    annotator: str | None = None,
    *,
    check: bool = False,
    recheck: bool = False,
    find: str | None = None,
) -> int:
    """Prompt for labels until the user quits, and return the number of answers."""
    if not sys.stdin.isatty():
        raise ValueError("label needs a terminal to read keys from; in a script, use next and teach")
    with ExitStack() as stack:
        for number in signal.Signals:
            if number.name in _SIGNAL_HANDLERS:
                stack.callback(signal.signal, number, signal.signal(number, _SIGNAL_HANDLERS[number.name]))
        session = stack.enter_context(
            LabelingSession(project, annotator, check=check, recheck=recheck, find=find)
        )
        session.get_current_item()
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.WARNING)  # Progress messages would interleave with the prompts.
        _PROMPTS[project.get_codec().kind](session, stack.enter_context(Keyboard()), project, find).run()
    return session.answer_count


def assign_keys(bindings: dict[str, str], classes: list[str]) -> None:
    """Bind free keys to the classes that have none. A one-character class gets that character if it is free."""
    unbound = [name for name in classes if name not in bindings.values()]
    for name in unbound:
        if name.lower() in list(_CLASS_KEYS):
            bindings.setdefault(name.lower(), name)
    free_keys = [key for key in _CLASS_KEYS if key not in bindings]
    bindings.update(zip(free_keys, [name for name in unbound if name not in bindings.values()], strict=False))


class _ClassPrompt:
    """Prompts for one class."""

    def __init__(
        self, session: LabelingSession, keyboard: Keyboard, project: ProjectService, find: str | None
    ) -> None:
        self._session = session
        self._keyboard = keyboard
        self._project = project
        self._find = find
        self._codec = project.get_codec()
        self._classes: list[str] = []
        self._fixed_bindings: dict[str, str] = {}  # Never reassigned, even if an undo removes a class.
        self._bindings: dict[str, str] = {}  # The bindings for the current item.

    def run(self) -> None:
        while True:
            item, goal = self._session.get_current_item(), self._session.goal
            if item is None and goal is not None and goal.step == "end":
                _print_message(f"\n{goal.text}")
                return
            if item is None and not self._session.answer_count:
                _print_message("No row is left: all are labelled, skipped, checked or pending.")
                return
            self._classes = self._project.classes
            self._bindings = self._get_bindings(item)
            self._keyboard.discard_input()
            self._print_item(item)
            while not self._handle_key(key := self._keyboard.read_key().lower(), item):
                if key in ("q", END_OF_INPUT):
                    return

    def _get_bindings(self, item: Item | None) -> dict[str, str]:
        """Bind every class or, if there are more classes than keys, the item's most probable ones."""
        if len(self._classes) > len(_CLASS_KEYS):
            return dict(zip(_OPTION_KEYS, dict(item.likeliest if item else ()), strict=False))
        renames = dict(self._project.get_overview().former_names)
        self._fixed_bindings = {key: renames.get(name, name) for key, name in self._fixed_bindings.items()}
        assign_keys(self._fixed_bindings, self._classes)
        return self._fixed_bindings

    def _print_item(self, item: Item | None) -> None:
        if item is None:
            _print_message("\nNo row is left.\n[u] undo  [q] quit")
            return
        lines = ["", f"--- {item.id} ---" + _KIND_TITLES.get(item.kind, "")]
        lines += filter(None, [self._session.goal.text if self._session.goal else None, item.note])
        if self._find is not None:
            lines.append(self._project.finds(self._find).text)
        for title, text in item.shown.items():
            ellipsis = " [...]" if len(text) > _MAX_TEXT_LENGTH else ""
            lines.append(f"{title}: " + text[:_MAX_TEXT_LENGTH].replace("\n", "\n  ") + ellipsis)
        _print_message("\n".join([*lines, "", *filter(None, self._format_options(item))]))

    def _format_options(self, item: Item) -> list[str]:
        keys = [f"[{key}] {self._bindings[key]}" for key in _CLASS_KEYS if key in self._bindings]
        if item.suggestion is not None:
            keys.append(f"[Enter] {item.suggestion} ({item.confidence:.0%})")
        probabilities = ", ".join(f"{name} {probability:.0%}" for name, probability in item.likeliest)
        commands = f"[n] find or make a {self._codec.noun}  [s] skip  [u] undo  [q] quit"
        return [probabilities and f"most likely: {probabilities}", "  ".join(keys), commands]

    def _handle_key(self, key: str, item: Item | None) -> bool:
        """Act on a key, and return whether the prompt must be printed again."""
        if key == "u":
            is_undone = self._session.undo_last_answer()
            _print_message("Undone." if is_undone else "Nothing from this session is left to undo.")
            return is_undone
        if item is None:
            return False
        if key in _SEARCH_KEYS:
            self._prompt_class_name()
            return True
        label = (self._bindings | {"s": SKIP, ENTER: item.suggestion}).get(key)
        if label is not None:
            self._record_answer(label)
        return label is not None

    def _prompt_class_name(self) -> None:
        try:
            text = self._keyboard.read_line(
                f"{self._codec.noun.capitalize()}, or part of its name (nothing to go back): "
            )
        except UnicodeDecodeError:
            _print_message("That was not text in the terminal's encoding; try again.")
            return
        if text == SKIP or normalize_unicode(text) in map(normalize_unicode, self._classes):
            self._select_class(text)
        elif text:
            self._complete_class_name(text)

    def _complete_class_name(self, text: str) -> None:
        """Offer the classes that match ``text``. Creating a class needs a separate confirmation."""
        if matches := dict(zip(_OPTION_KEYS, self._project.find_classes(text), strict=False)):
            alternatives = "".join(f"\n[{key}] {name}" for key, name in list(matches.items())[1:])
            _print_message(f"Did you mean {quote_text(matches['1'])}? [y] or [Enter] yes{alternatives}")
            _print_message(f"[n] no, {quote_text(text)} is another {self._codec.noun}")
            key = self._keyboard.read_key().lower()
            if name := (matches | {"y": matches["1"], ENTER: matches["1"]}).get(key):
                self._select_class(name)
            if key != "n":
                return
        _print_message(f"Make {quote_text(text)} a new {self._codec.noun}? [y] yes  [n] no")
        if self._keyboard.read_key().lower() == "y":
            self._select_class(text, is_new=True)

    def _select_class(self, name: str, *, is_new: bool = False) -> None:
        self._record_answer(name, [name] if is_new else [])

    def _record_answer(self, label: str, new_classes: Sequence[str] = ()) -> None:
        try:
            self._session.record_answer(label, new_classes=new_classes)
        except ValueError as error:
            _print_message(f"Not recorded: {error}")
        else:
            _print_message("Skipped." if label == SKIP else f"Saved as {self._format_label(label)}.")

    def _format_label(self, label: str) -> str:
        return label


class _TagsPrompt(_ClassPrompt):
    """Keys toggle tags, and Enter saves them. With none selected, Enter accepts the suggestion."""

    _selected_tags: frozenset[str] = frozenset()

    def _format_options(self, item: Item) -> list[str]:
        return [*super()._format_options(item), f"[-] no tags. {self._format_selection()}"]

    def _format_selection(self) -> str:
        tags = ", ".join(sorted(self._selected_tags))
        return f"Enter saves: {tags}" if tags else "Tick each tag by its key, then Enter."

    def _handle_key(self, key: str, item: Item | None) -> bool:
        if item is None:
            return super()._handle_key(key, item)
        if len(key) > 1 and set(key) <= {*self._bindings, ENTER}:  # Several keys in one read.
            return any(self._handle_key(character, item) for character in key)
        if key in self._bindings:
            self._selected_tags ^= {self._bindings[key]}
            _print_message(self._format_selection())
            return False
        if key == "-":
            self._record_answer(NO_TAGS)
        elif key == ENTER and self._selected_tags:
            tags = sorted(self._selected_tags)
            self._record_answer(
                self._codec.encode(tags), [name for name in tags if name not in self._classes]
            )
        elif not super()._handle_key(key, item):
            return False
        if key not in _SEARCH_KEYS:
            self._selected_tags = frozenset()
        return True

    def _select_class(self, name: str, *, is_new: bool = False) -> None:
        if name == SKIP:
            self._selected_tags = frozenset()
            self._record_answer(SKIP)
        else:
            self._selected_tags |= {name}


class _NumberPrompt(_ClassPrompt):
    """After the first character of a number, every key up to Enter is part of it."""

    def _format_options(self, item: Item) -> list[str]:
        interval = f" ({_format_range(item.interval)})" if item.interval else ""
        expectation = (
            item.suggestion and f"The model expects about {self._format_label(item.suggestion)}{interval}."
        )
        return [expectation or "", "Type a number, then Enter.  [s] skip  [u] undo  [q] quit"]

    def _format_label(self, label: str) -> str:
        return _format_number(float(label))

    def _handle_key(self, key: str, item: Item | None) -> bool:
        if item is None or key[0] not in _NUMBER_START_KEYS:
            return key in ("s", "u") and super()._handle_key(key, item)
        text = ""
        while True:
            for character in "" if key.startswith(_ESCAPE_PREFIXES) else key:
                if character == ENTER:
                    _print_message("")
                    self._submit_number(text, item)
                    return True
                text = text[:-1] if character in "\b\x7f" else text + character * character.isprintable()
            print(f"\r{text} \b", end="", file=sys.stderr, flush=True)
            if not text or (key := self._keyboard.read_key()) == END_OF_INPUT:
                return False

    def _submit_number(self, text: str, item: Item) -> None:
        try:
            entry = parse_entry(text, item.interval, self._project.get_overview().label_range)
        except ValueError as error:
            _print_message(f"Not recorded: {error}")
            return
        value = self._confirm_number(entry) if entry.needs_confirmation else entry.value
        if value is not None:
            self._record_answer(self._codec.encode(value))

    def _confirm_number(self, entry: NumberEntry) -> float | None:
        """Return the value that the user chooses, or None."""
        value, alternative, outlier = entry
        reason = "is one of two readings"
        if outlier is not None:
            reference = "the model's range" if outlier.source == "model" else "the answers so far"
            reason = f"is far from {reference}, {_format_range(outlier.range)}"
        option = "" if alternative is None else f"[,] save {alternative:.15g}, with a decimal comma  "
        _print_message(f"{value:.15g} {reason}. Save it? [y] yes  {option}[n] no")
        return {"y": value, ",": alternative}.get(self._keyboard.read_key().lower())


_PROMPTS = {"class": _ClassPrompt, "tags": _TagsPrompt, "number": _NumberPrompt}


def _format_number(value: float) -> str:
    return f"{value:,.15g}"


def _format_range(bounds: tuple[float, float]) -> str:
    return " to ".join(map(_format_number, bounds))


def _print_message(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)
