"""``classes``: list, add, remove, rename and merge a project's classes."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.common import (
    add_annotator_option,
    add_command,
    describe_change,
    describe_edit,
    finish_change,
    open_project,
)

if TYPE_CHECKING:
    from sparseharmonic.app.project import Overview


def add_parsers(commands: Any) -> None:
    parser = add_command(commands, "classes", _run_classes, "list, add, remove, rename or merge classes")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--add", nargs="+", action="extend", metavar="CLASS", help="declare these classes")
    add("--remove", nargs="+", action="extend", metavar="CLASS", help="remove classes that have no answers")
    add("--rename", nargs=2, action="append", metavar=("OLD", "NEW"), help="rename a class")
    add("--merge", nargs="+", action="append", metavar="CLASS", help="merge these classes into the last one")
    add_annotator_option(parser, "who makes the change, and can undo it")


def _run_classes(arguments: Namespace) -> int:
    if len(arguments.rename or arguments.merge or ()) > 1:
        arguments.usage_error("give one --rename or --merge at a time")
    if arguments.merge and len(arguments.merge[0]) < 2:
        arguments.usage_error("--merge needs the classes to merge, followed by the target class")
    project, annotator = open_project(arguments), arguments.annotator
    if arguments.add:
        change = project.add_classes(arguments.add, annotator=annotator)
    elif arguments.remove:
        change = project.remove_classes(arguments.remove, annotator=annotator)
    elif arguments.rename:
        change = project.rename_class(*arguments.rename[0], annotator=annotator)
    elif arguments.merge:
        *names, target = arguments.merge[0]
        change = project.merge_classes(names, target, annotator=annotator)
    else:
        _print_classes(project.get_overview())
        return exit_codes.SUCCESS
    if change is None:
        log.info("the classes are already as requested; nothing changed")
        return exit_codes.SUCCESS
    log.info("recorded %s; `undo --change %d` reverts it", describe_change(change), change.number)
    return finish_change(project)


def _print_classes(overview: Overview) -> None:
    if not overview.classes:
        log.info("there are no classes yet; --add declares some, and so does any answer")
    width = len(f"{overview.labeled_count:,}")
    for name, count in overview.classes:
        former_names = ", ".join(former for former, current in overview.former_names if current == name)
        print(f"{count:>{width},}  {name}" + (f"  (formerly {former_names})" if former_names else ""))
    for annotator, number, edits in overview.class_edits:
        author = f" by {annotator}" if annotator else ""
        log.info("change %d%s: %s", number, author, ", ".join(describe_edit(*edit) for edit in edits))
