"""``teach``, ``hint``, ``label`` and ``undo``: the commands that record labels or revert them."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.common import (
    add_annotator_option,
    add_command,
    add_reader_options,
    add_selection_options,
    describe_change,
    finish_change,
    get_reader_options,
    get_selection_options,
    open_project,
    parse_positive_int,
)
from sparseharmonic.app.io.text import format_count, quote_text

if TYPE_CHECKING:
    from sparseharmonic.app.project import ProjectService

_MAX_LISTED_CLASSES = 10


def add_parsers(commands: Any) -> None:
    parser = add_command(commands, "teach", _run_teach, "record a file of answers, all or none")
    add = parser.add_argument
    add("answers", type=Path, help="a table with the columns id and label, or Label Studio's .json export")
    add(
        "--new-class",
        action="append",
        default=[],
        metavar="LABEL",
        help="accept a label that resembles another",
    )
    add("--overrule", action="store_true", help="restore answers that have been corrected since")
    add_annotator_option(parser, "who gave the answers, where the file does not say")
    add("--settle", action="store_true", help="replace everyone's earlier answers to these rows")
    add("--check", action="store_true", help="refuse rows that were not drawn as checks")
    add_reader_options(parser)

    parser = add_command(commands, "hint", _run_hint, "record a file of guesses, replacing any earlier ones")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("guesses", nargs="?", type=Path, help="a table with the columns id, label and optionally confidence")
    add("--clear", action="store_true", help="remove the guesses")
    add_reader_options(parser)

    parser = add_command(commands, "label", _run_label, "label in the terminal, one key for each item")
    add_annotator_option(parser, "who is labelling")
    add_selection_options(parser)

    parser = add_command(commands, "undo", _run_undo, "revert the last teach, answer or class edit")
    add_annotator_option(parser, "revert this annotator's last change")
    parser.add_argument(
        "--change",
        type=parse_positive_int,
        metavar="N",
        help="revert this change; `classes` lists those of its edits",
    )


def _run_teach(arguments: Namespace) -> int:
    project = open_project(arguments)
    previous_classes = set(project.classes)
    change = project.teach(
        arguments.answers,
        new_classes=arguments.new_class,
        overrule=arguments.overrule,
        annotator=arguments.annotator,
        settle=arguments.settle,
        check=arguments.check,
        **get_reader_options(arguments),
    )
    if change is None:
        log.info("%s holds no new answers; nothing changed", arguments.answers)
        return exit_codes.SUCCESS
    log.info("recorded %s", describe_change(change))
    _log_new_classes(project, previous_classes)
    return finish_change(project)


def _run_hint(arguments: Namespace) -> int:

    project = open_project(arguments)
    previous_classes = set(project.classes)
    if count := project.hint(arguments.guesses, **get_reader_options(arguments)):
        log.info("recorded %s; hint --clear removes them", format_count(count, "guess"))
    else:
        log.info("removed the guesses")
    if removed_classes := previous_classes - set(project.classes):
        log.info(
            "removed %s that only the earlier guesses named", format_count(len(removed_classes), "class")
        )
    _log_new_classes(project, previous_classes)
    return finish_change(project)


def _log_new_classes(project: ProjectService, previous_classes: set[str]) -> None:

    if names := [quote_text(name) for name in project.classes if name not in previous_classes]:
        listed = names if len(names) <= _MAX_LISTED_CLASSES else [*names[:_MAX_LISTED_CLASSES], "..."]
        log.info("new %s: %s", project.get_codec().plural, ", ".join(listed))


def _run_label(arguments: Namespace) -> int:
    from sparseharmonic.app.cli.terminal import label_in_terminal

    project = open_project(arguments)
    answer_count = label_in_terminal(project, arguments.annotator, **get_selection_options(arguments))
    log.info("recorded %s", format_count(answer_count, "answer"))
    if arguments.find is not None:
        log.info("%s", project.finds(arguments.find).text)
    return finish_change(project) if answer_count else exit_codes.SUCCESS


def _run_undo(arguments: Namespace) -> int:
    project = open_project(arguments)
    change = project.undo(arguments.change, annotator=arguments.annotator)
    if change is None:
        log.warning(
            "there is nothing to undo%s", f" for {arguments.annotator}" if arguments.annotator else ""
        )
        return exit_codes.NOTHING_TO_DO
    source = f" from {change.source}" if change.source and not change.classes else ""
    log.info("reverted %s, recorded%s at %s", describe_change(change), source, change.time)
    return finish_change(project)
