"""``next``, ``pending``, ``release`` and ``label-studio-config``: the commands that assign rows."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.common import (
    add_annotator_option,
    add_command,
    add_selection_options,
    get_selection_options,
    open_project,
    parse_positive_int,
)
from sparseharmonic.app.io.text import format_count, quote_text, unescape_formula

if TYPE_CHECKING:
    from sparseharmonic.app.project import Item, ProjectService


def add_parsers(commands: Any) -> None:
    parser = add_command(commands, "next", _run_next, "hand out the most informative rows, as a sheet")
    parser.add_argument("-n", type=parse_positive_int, default=10, help="the number of rows (default: 10)")
    add_selection_options(parser)
    _add_sheet_options(parser)
    add_annotator_option(parser, "who gets the rows")
    parser.add_argument(
        "--expires",
        type=parse_positive_int,
        metavar="MINUTES",
        help="release them after this time (default: never)",
    )

    summary = "list the rows that are handed out and not answered"
    parser = add_command(commands, "pending", _run_pending, summary, uses_model=False)
    _add_sheet_options(parser)
    add_annotator_option(parser, "only this annotator's rows")

    parser = add_command(
        commands, "release", _run_release, "let pending rows be handed out again", uses_model=False
    )
    parser.add_argument("ids", nargs="*", metavar="ID", default=[], help="the rows to release (default: all)")
    add_annotator_option(parser, "only this annotator's rows")

    summary = "write the Label Studio interface for the tasks"
    add_command(commands, "label-studio-config", _run_label_studio_config, summary, uses_model=False)


def _add_sheet_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--format",
        choices=["csv", "label-studio"],
        help="(default: csv, or label-studio for --out FILE.json)",
    )
    add("--out", type=Path, metavar="FILE", help="write a new CSV, .xlsx or .json file instead of stdout")


def _run_next(arguments: Namespace) -> int:
    from sparseharmonic.app.cli import output
    from sparseharmonic.evaluation.validation_sample import ROUND_RULE_MESSAGE

    project = open_project(arguments)
    output.check_new_sheet(arguments.out)
    selection, lease_seconds = get_selection_options(arguments), arguments.expires and 60 * arguments.expires
    items = project.next(arguments.n, annotator=arguments.annotator, expires_in=lease_seconds, **selection)
    try:
        _write_items(project, items, arguments)
    except BaseException:  # The rows were not delivered.
        project.release(item.id for item in items)
        raise
    if recheck_count := sum(item.kind == "recheck" for item in items):
        log.info("%s to label again; give a label even if it is the same", format_count(recheck_count, "row"))
    if check_count := sum(item.kind == "check" for item in items):
        log.info(
            "%s drawn at random, to answer without looking at any label", format_count(check_count, "row")
        )
        log.info("%s", ROUND_RULE_MESSAGE)
    for item in items:
        if item.note:
            log.info("id %s: %s", quote_text(item.id), item.note)
    if arguments.find is not None:
        log.info("%s", project.finds(arguments.find).text)
    if not any(selection.values()) and (progress := project.compute_goal_progress()):
        log.info("%s", progress.text)
        if not items and (pending_count := len(project.pending())):
            log.warning(
                "%s pending; pending lists them, and release frees them", format_count(pending_count, "row")
            )
    elif len(items) < arguments.n:
        remaining = f"only {format_count(len(items), 'row')} left" if items else "no row is left"
        pending_count = len(project.pending()) - len(items)
        log.warning("%s; the others are labelled, skipped, checked or pending (%d)", remaining, pending_count)
    return exit_codes.SUCCESS if items else exit_codes.NOTHING_TO_DO


def _run_pending(arguments: Namespace) -> int:
    from sparseharmonic.app.cli import output

    project = open_project(arguments)
    output.check_new_sheet(arguments.out)
    _write_items(project, project.pending(annotator=arguments.annotator), arguments)
    return exit_codes.SUCCESS


def _write_items(project: ProjectService, items: list[Item], arguments: Namespace) -> None:
    from sparseharmonic.app.cli import output

    codec = project.get_codec()
    output.write_items(items, project.shown, arguments.format, arguments.out, project.classes, codec)
    if output.is_label_studio_format(arguments.format, arguments.out):
        project.check_label_studio_interface()
    elif items and codec.syntax_help:
        log.info("%s", codec.syntax_help)


def _run_release(arguments: Namespace) -> int:

    ids = [unescape_formula(id) for id in arguments.ids] or None
    released_count = open_project(arguments).release(ids, annotator=arguments.annotator)
    log.info("released %s", format_count(released_count, "row"))
    return exit_codes.SUCCESS


def _run_label_studio_config(arguments: Namespace) -> int:
    print(open_project(arguments).build_label_studio_interface())
    return exit_codes.SUCCESS
