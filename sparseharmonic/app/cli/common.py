"""Options and steps that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.help_text import add_epilog
from sparseharmonic.app.io.text import format_count, quote_text

if TYPE_CHECKING:
    from sparseharmonic.app.project import Change, ProjectService

_EDIT_DESCRIPTIONS = {
    "add": "the new class {}",
    "remove": "the removal of {}",
    "rename": "the renaming of {} to {}",
    "merge": "the merger of {} into {}",
}


def add_command(
    commands: Any, name: str, handler: Callable[[Namespace], int], summary: str, *, uses_model: bool = True
) -> ArgumentParser:
    """Add a command whose first argument is a project. ``handler`` returns the exit code."""
    parser = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    add_epilog(parser, name)
    parser.add_argument("project", type=Path, help="the project's directory")
    parser.set_defaults(run=handler, usage_error=parser.error, device="cpu")
    if uses_model:
        parser.add_argument("--device", help="compute on cpu, cuda or cuda:N (default: cpu)")
    return parser


def add_annotator_option(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument("--annotator", metavar="NAME", help=help_text)


def add_reader_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading files")
    add = group.add_argument
    add("--encoding", metavar="NAME", help="of a text file: cp1252, utf-16, ... (default: utf-8)")
    add(
        "--skip-rows", type=int, metavar="N", help="the number of lines above the header; 0 if there are none"
    )
    add("--quoting", choices=["standard", "none"], help="whether quotation marks in a CSV file enclose cells")
    add = group.add_mutually_exclusive_group().add_argument
    add("--decimal-comma", action="store_true", help="1,020 is 1.02, and 1.020 is 1020")
    add("--decimal-point", action="store_true", help="1.020 is 1.02, and 1,020 is 1020")


def get_reader_options(arguments: Namespace) -> dict[str, Any]:
    """Return the options of ``add_reader_options`` as keyword arguments."""
    names = "encoding", "skip_rows", "quoting", "decimal_comma", "decimal_point"
    return {name: getattr(arguments, name) for name in names}


def add_tolerance_option(parser: ArgumentParser) -> None:
    help_text = "in a project of numbers, a label is wrong if it is off by more than this"
    parser.add_argument("--tolerance", type=_parse_tolerance, metavar="NUMBER", help=help_text)


def add_selection_options(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--check", action="store_true", help="rows drawn at random, whose answers measure the error")
    add("--recheck", action="store_true", help="also labelled rows that are worth labelling again")
    add("--find", metavar="CLASS", help="the rows most likely to have this class or tag, to find them all")


def get_selection_options(arguments: Namespace) -> dict[str, Any]:
    """Return the options of ``add_selection_options`` as keyword arguments."""
    return {"check": arguments.check, "recheck": arguments.recheck, "find": arguments.find}


def _parse_tolerance(text: str) -> float:
    from sparseharmonic.preprocessing import parse_number

    try:
        return parse_number(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from error


def parse_fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"expected a number in (0, 1), such as 0.05 for 5%, got {text!r}")


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected an integer of at least 1, got {text!r}")
    return int(text)


def open_project(arguments: Namespace) -> ProjectService:
    from sparseharmonic.app.project import ProjectService

    return ProjectService(arguments.project, device=arguments.device)


def describe_edit(action: str, name: str, target: str | None) -> str:

    return _EDIT_DESCRIPTIONS[action].format(quote_text(name), quote_text(target or ""))


def describe_change(change: Change) -> str:
    """Summarize a change, as in ``3 labels and 1 skip``."""
    from sparseharmonic.app.io.label_codecs import SKIP

    if change.classes:
        return ", ".join(describe_edit(*edit) for edit in change.classes)
    skip_count = list(change.answers.values()).count(SKIP)
    check_count = sum(change.answers[id] != SKIP for id in change.checks)
    counts = {
        "label": len(change.answers) - skip_count - check_count,
        "check": check_count,
        "skip": skip_count,
    }
    return " and ".join(format_count(count, noun) for noun, count in counts.items() if count)


def finish_change(project: ProjectService) -> int:
    """Refresh the metrics if that is cheap, and log the next step. The change is stored, so this always succeeds."""

    try:
        project.refresh_metrics_if_cheap()
        overview = project.get_overview()
    except (ValueError, OSError, MemoryError, RuntimeError, KeyboardInterrupt) as error:
        log.warning("the change is saved, but the metrics were not updated (%s)", str(error) or "interrupted")
        return exit_codes.SUCCESS
    if overview.tied_count:
        log.info(
            "annotators are tied on %s; audit lists them first", format_count(overview.tied_count, "row")
        )
    if overview.has_goal:
        log.info("status shows the progress towards the goal, and next hands out what it needs")
    elif overview.check_count:
        log.info("status measures the error on %s", format_count(overview.check_count, "check"))
    return exit_codes.SUCCESS
