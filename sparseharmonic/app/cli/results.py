"""``goal``, ``status``, ``audit``, ``export`` and ``report``: the commands that evaluate and export the labels."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.common import (
    add_command,
    add_tolerance_option,
    open_project,
    parse_fraction,
    parse_positive_int,
)


def add_parsers(commands: Any) -> None:
    summary = "set or show the goal; next, label and the page then hand out whatever it needs"
    parser = _add_level_option(add_command(commands, "goal", _run_goal, summary))
    add_tolerance_option(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--max-error", type=parse_fraction, metavar="FRACTION", help="the error rate of all labels to certify"
    )
    add("--clear", action="store_true", help="remove the goal")

    summary = "show labels by class, the goal, the measured error and class frequencies, and unreached rows"
    parser = _add_level_option(add_command(commands, "status", _run_status, summary))
    parser.add_argument("--json", action="store_true", help="write JSON")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--find", metavar="CLASS", help="show instead the progress of the search for this class or tag")
    add(
        "--plot",
        nargs="?",
        const=Path("status.png"),
        type=Path,
        metavar="FILE",
        help="also plot the labels by class and the measured frequencies (default: status.png)",
    )

    add = add_command(
        commands, "audit", _run_audit, "list ties and the answers most likely to be wrong"
    ).add_argument
    add("-n", type=parse_positive_int, default=20, help="the number of answers (default: 20)")
    add("--out", type=Path, metavar="FILE", help="write a new CSV or .xlsx file instead of stdout")

    parser = _add_level_option(
        add_command(commands, "export", _run_export, "write a label for every row, as CSV")
    )
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="write a CSV, .parquet, .xlsx or .jsonl file instead of stdout",
    )
    add("--show", action="store_true", help="add the shown columns")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--given", action="store_true", help="only the labels that were given")
    add(
        "--max-error",
        type=parse_fraction,
        metavar="FRACTION",
        help="add the column certified, which marks rows with at most this error rate",
    )

    parser = _add_level_option(
        add_command(commands, "report", _run_report, "write a page on the labels' quality")
    )
    parser.add_argument(
        "--out", type=Path, default=Path("report.html"), metavar="FILE", help="(default: report.html)"
    )


def _add_level_option(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument(
        "--level", type=parse_fraction, help="the confidence level (default: the goal's, or 0.95)"
    )
    return parser


def _run_goal(arguments: Namespace) -> int:
    project, max_error = open_project(arguments), arguments.max_error
    if arguments.level is not None and max_error is None and not arguments.clear:
        if (goal := project.get_goal()) is None:
            arguments.usage_error("--level needs --max-error, as there is no goal yet")
        else:
            max_error = goal.max_error
    if arguments.tolerance is not None:
        project.set_tolerance(arguments.tolerance)
        log.info("a number is now wrong if it is off by more than %s", f"{arguments.tolerance:,.15g}")
    if arguments.clear or max_error is not None:
        project.set_goal(max_error, level=arguments.level)
    if progress := project.compute_goal_progress():
        print(progress.text)
    else:
        log.info("there is no goal; --max-error sets one")
    return exit_codes.SUCCESS


def _run_status(arguments: Namespace) -> int:
    from sparseharmonic.app.cli.status import format_status, plot_status, serialize_status

    project = open_project(arguments)
    level = arguments.level
    if arguments.find is not None:
        progress = project.finds(arguments.find, level=level)
        print(json.dumps(asdict(progress)) if arguments.json else progress.text)
        return exit_codes.SUCCESS
    status = project.compute_status(level, course=arguments.json)
    if arguments.plot is not None:
        plot_status(status, arguments.plot)
        log.info("wrote %s", arguments.plot)
    print(serialize_status(status) if arguments.json else format_status(status))
    return exit_codes.SUCCESS


def _run_audit(arguments: Namespace) -> int:
    from sparseharmonic.app.cli import output

    project = open_project(arguments)
    output.check_new_sheet(arguments.out, allow_json=False)
    output.write_suspects(project.audit(arguments.n), project.shown, arguments.out, classes=project.classes)
    return exit_codes.SUCCESS


def _run_export(arguments: Namespace) -> int:
    from sparseharmonic.app.cli import output

    project = open_project(arguments)
    output.check_export(arguments.out, project.shown)
    level = arguments.level
    table = project.export(
        given=arguments.given, show=arguments.show, max_error=arguments.max_error, level=level
    )
    output.write_labels(table, arguments.out)
    return exit_codes.SUCCESS


def _run_report(arguments: Namespace) -> int:
    from sparseharmonic.app.cli import output

    project = open_project(arguments)
    output.check_report(arguments.out)
    output.write_text(project.report(level=arguments.level), arguments.out)
    return exit_codes.SUCCESS
