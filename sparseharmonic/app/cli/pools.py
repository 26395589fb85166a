"""``init`` and ``add``, which put rows into a project, and ``predict``, which labels rows outside it."""

import csv
import shlex
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.common import (
    add_command,
    add_reader_options,
    add_tolerance_option,
    finish_change,
    get_reader_options,
    open_project,
)
from sparseharmonic.app.io.text import format_count, quote_text

_MOVED_ENCODER_HELP = "the location of the project's encoder, if it has moved; another model is refused"


def add_parsers(commands: Any) -> None:
    parser = add_command(
        commands, "init", _run_init, "create a project from texts, images, a table or a graph"
    )
    _add_input_options(
        parser, "a model's name on the Hugging Face Hub, or its directory, instead of the default"
    )
    add = parser.add_argument
    add("--edges", type=Path, metavar="FILE", help="a graph: a table of source, target and optionally weight")
    add("--embed", metavar="COLUMNS", help="embed the texts in these columns, listed as in a CSV header")
    add("--prompt", metavar="TEXT", help="with --encoder: a prefix for each text, such as 'query: ' for E5")
    add("--id-column", metavar="COLUMN", help="the column of ids (default: id, or else row numbers from 0)")
    add("--show", action="append", metavar="COLUMN", help="show this column when labelling; may be repeated")
    add("--ignore", action="append", default=[], metavar="COLUMN", help="omit this column; may be repeated")
    add(
        "--target",
        choices=["class", "number", "tags"],
        default="class",
        help="the type of label (default: class)",
    )
    add_tolerance_option(parser)
    add("--classes", nargs="+", default=[], metavar="CLASS", help="classes or tags: 'cat dog' or 'cat,dog'")
    add("--descriptions", type=Path, metavar="FILE", help="with --embed: a table of class and description")
    add("--metric", choices=["euclidean", "cosine"], help="(default: euclidean, or cosine for embeddings)")
    add("--as-is", action="store_true", help="use the columns of --features without encoding or scaling them")
    add("--seed", type=int, default=0, help="seeds the graph and the selection of rows (default: 0)")

    _add_input_options(add_command(commands, "add", _run_add, "add rows to the pool"), _MOVED_ENCODER_HELP)

    parser = add_command(commands, "predict", _run_predict, "label new rows without changing the project")
    _add_input_options(parser, _MOVED_ENCODER_HELP)
    add = parser.add_argument
    add("--id-column", metavar="COLUMN", help="the column of ids, if its name differs from the project's")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="write a CSV, .parquet, .xlsx or .jsonl file instead of stdout; a directory if the input is one",
    )
    add(
        "--scheduler",
        metavar="ADDRESS",
        help="distribute a directory of Parquet files over this Dask cluster",
    )


def _add_input_options(parser: ArgumentParser, encoder_help: str) -> None:
    add = parser.add_argument
    add("--features", type=Path, metavar="FILE", help="a table, .npy or .npz, with one row for each item")
    add(
        "--items",
        type=Path,
        metavar="FILE",
        help="a table of texts, or the ids and columns that --features lacks",
    )
    add("--images", type=Path, metavar="DIRECTORY", help="a directory of images")
    add("--encoder", metavar="MODEL", help=encoder_help)
    add_reader_options(parser)


def _get_input_options(arguments: Namespace, edges: Path | None = None) -> dict[str, Any]:
    """Return the options of ``_add_input_options`` as keyword arguments."""
    if not (arguments.features or arguments.items or arguments.images or edges):
        arguments.usage_error("one of --features, --items and --images is required")
    names = "features", "items", "images", "encoder"
    return {name: getattr(arguments, name) for name in names} | get_reader_options(arguments)


def _run_init(arguments: Namespace) -> int:
    from sparseharmonic.app.project import ProjectService

    classes, inputs = arguments.classes, _get_input_options(arguments, arguments.edges)
    if not (arguments.features or arguments.images or arguments.embed or arguments.edges):
        arguments.usage_error("--items needs --embed COLUMN, to embed its texts, or --features or --edges")
    if arguments.prompt is not None:
        from sparseharmonic.app.embeddings import open_encoder

        if not (arguments.embed and arguments.encoder):
            arguments.usage_error("--prompt needs --embed and --encoder")
        inputs["encoder"] = open_encoder(
            "text", arguments.encoder, prompt=arguments.prompt, device=arguments.device
        )
    project = ProjectService.create(
        arguments.project,
        **inputs,
        id_column=arguments.id_column,
        show=arguments.show,
        ignore=arguments.ignore,
        edges=arguments.edges,
        embed=arguments.embed and next(csv.reader([arguments.embed], skipinitialspace=True)),
        target=arguments.target,
        tolerance=arguments.tolerance,
        classes=classes[0].split(",") if len(classes) == 1 else [name.rstrip(",") for name in classes],
        descriptions=arguments.descriptions,
        metric=arguments.metric,
        as_is=arguments.as_is,
        random_state=arguments.seed,
        device=arguments.device,
    )
    directory = shlex.quote(str(project.path))
    log.info(
        "created %s; continue with `sparseharmonic serve %s`, or with `label` or `next`", directory, directory
    )
    return exit_codes.SUCCESS


def _run_add(arguments: Namespace) -> int:

    inputs = _get_input_options(arguments)
    project = open_project(arguments)
    ids = project.add(**inputs)
    log.info(
        "added %s, from id %s to id %s",
        format_count(len(ids), "row"),
        quote_text(ids[0]),
        quote_text(ids[-1]),
    )
    return finish_change(project)


def _run_predict(arguments: Namespace) -> int:
    from sparseharmonic.app.cli import output

    inputs, table = _get_input_options(arguments), arguments.features or arguments.items
    project = open_project(arguments)
    if arguments.scheduler is None and not (table and table.is_dir()):
        output.check_export(arguments.out)
    project.predict(
        **inputs,
        id_column=arguments.id_column,
        out=arguments.out or sys.stdout,
        scheduler=arguments.scheduler,
    )
    return exit_codes.SUCCESS
