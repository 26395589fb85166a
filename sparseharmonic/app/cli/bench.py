"""``sparseharmonic bench``: simulate labeling on data whose labels are known."""

import argparse
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.cli import exit_codes
from sparseharmonic.app.cli.help_text import add_epilog

_SUMMARY = "compare with other methods on labelled or synthetic data, or repeat a paper's experiments"
_QUICK_OPTIONS: dict[str, Any] = {"strategies": ["risk"], "baselines": [], "max_rows": 10_000}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("bench", help=_SUMMARY, description=_SUMMARY.capitalize() + ".")
    add_epilog(parser, "bench")
    add = (
        parser.add_argument_group("what to run (one of these)")
        .add_mutually_exclusive_group(required=True)
        .add_argument
    )
    add("--data", type=Path, metavar="PATH", help="a labelled table, an .npz file, or a directory of them")
    add("--synthetic", type=int, metavar="N", help="a generated pool of N rows in ten classes")
    add("--paper", choices=["zhu2003", "quire2010"], help="a paper's experiments; needs --data-dir")

    add = parser.add_argument
    add("--trials", type=int, metavar="N", help="(default: 3, or as many as the paper ran)")
    add("--seed", type=int, help="the first trial's seed (default: 0)")
    add("--out", type=Path, default=Path("bench-results"), metavar="DIR", help="(default: bench-results)")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--jobs",
        type=int,
        metavar="N",
        help="processes; -1 for one per core (default: -1, or 1 with --paper)",
    )
    scheduler = add(
        "--scheduler", metavar="ADDRESS", help="with --paper: run the trials on this Dask cluster"
    )

    data_actions, pool_actions = _add_data_options(parser), _add_pool_options(parser)
    data_directory = parser.add_argument_group("with --paper").add_argument(
        "--data-dir", type=Path, metavar="DIR", help="the directory with the paper's .npz files"
    )
    excluded_actions = {
        "data": [scheduler, data_directory],
        "synthetic": [scheduler, data_directory, *data_actions],
        "paper": [*data_actions, *pool_actions],
    }
    parser.set_defaults(run=partial(_run_command, parser, excluded_actions))


def _add_data_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("with --data").add_argument
    return [
        add(
            "--label-column", metavar="COLUMN", help="the true labels (default: label, or y in an .npz file)"
        ),
        add(
            "--embed", metavar="COLUMN", help="embed the texts in this column, or in several: title,abstract"
        ),
        add("--encoder", metavar="MODEL", help="with --embed: a model's name or directory"),
        add(
            "--edges",
            metavar="FILE",
            help="a table of source, target and optionally weight; --data lists the nodes",
        ),
        add(
            "--features",
            metavar="FILE",
            help="the features of the rows of --data, if they are in another file",
        ),
        add("--only", choices=["graph", "features"], help="use only this part of a graph with features"),
        add("--id-column", metavar="COLUMN", help="the column of ids (default: id, or else row numbers)"),
        add("--ignore", action="append", metavar="COLUMN", help="exclude this column; may be repeated"),
        add("--metric", choices=["euclidean", "cosine"], help="(default: euclidean, or cosine for texts)"),
        add("--as-is", action="store_true", default=None, help="do not encode or scale the columns"),
        add("--decimal-comma", action="store_true", default=None, help="1,020 is 1.02, and 1.020 is 1020"),
        add("--decimal-point", action="store_true", default=None, help="1.020 is 1.02, and 1,020 is 1020"),
        add("--encoding", metavar="NAME", help="of a text file (default: utf-8)"),
        add("--skip-rows", type=int, metavar="N", help="the number of lines above the header"),
        add(
            "--quoting",
            choices=["standard", "none"],
            help="whether quotation marks in a CSV file enclose cells",
        ),
        add(
            "--suite",
            type=Path,
            metavar="FILE",
            help="a TOML file that lists the pools to run from the directory",
        ),
        add(
            "--pool",
            action="append",
            metavar="NAME",
            help="run only this pool of the directory; may be repeated",
        ),
    ]


def _add_pool_options(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    add = parser.add_argument_group("with --data or --synthetic").add_argument
    return [
        add(
            "--strategy",
            action="append",
            dest="strategies",
            metavar="NAME",
            help="risk, margin, random, quire, variance, sigma, model-change or two-step; "
            "may be repeated (default: risk and random)",
        ),
        add(
            "--baseline",
            action="append",
            dest="baselines",
            metavar="NAME",
            help="none, majority, logistic, forest or extra-trees, or one variant such as forest-margin or "
            "forest-random; for numbers mean, ridge, forest or extra-trees; with --find svm or asreview; "
            "may be repeated (default: all)",
        ),
        add("--target", choices=["class", "number", "tags"], help="what a label is (default: class)"),
        add("--prior", metavar="NAME", help="biharmonic, harmonic or rbf (default: biharmonic)"),
        add("--budget", type=int, metavar="N", help="labels in a trial (default: 100, or 1,000 with --find)"),
        add("--batch", type=int, metavar="N", help="labels in a query (default: 10, or 1 with --find)"),
        add("--checkpoints", type=int, nargs="+", metavar="N", help="the label counts to score at"),
        add("--find", metavar="CLASS", help="simulate a search for this class or tag"),
        add(
            "--max-error",
            type=float,
            metavar="SHARE",
            help="also count the labels and checks that this goal takes",
        ),
        add(
            "--tolerance",
            type=float,
            metavar="NUMBER",
            help="with --max-error: a number is wrong if off by more",
        ),
        add(
            "--device",
            metavar="NAME",
            help="for the encoder, the graph and the solver: cpu, cuda, ... (default: cpu)",
        ),
        add("--pca", type=int, metavar="K", help="keep only K principal components"),
        add(
            "--max-rows",
            type=int,
            metavar="N",
            help="use a random sample of a larger pool, unless it is a graph",
        ),
        add(
            "--quick",
            action="store_true",
            default=None,
            help="--strategy risk --baseline none --max-rows 10000",
        ),
        add(
            "--compare",
            type=Path,
            metavar="FILE",
            help="repeat the run in this results.json; exit 1 if a pool is worse",
        ),
    ]


def _run_command(
    parser: argparse.ArgumentParser,
    excluded_actions: dict[str, list[argparse.Action]],
    arguments: argparse.Namespace,
) -> int:
    mode = next(mode for mode in excluded_actions if getattr(arguments, mode) is not None)
    for action in excluded_actions[mode]:
        if getattr(arguments, action.dest) is not None:
            parser.error(f"{action.option_strings[0]} cannot be used with --{mode}")
    is_directory = mode == "data" and arguments.data.is_dir()
    for is_invalid, message in [
        (mode == "paper" and arguments.data_dir is None, "--paper needs --data-dir"),
        (arguments.jobs == 0, "--jobs must not be 0"),
        (arguments.encoder and not arguments.embed, "--encoder needs --embed"),
        (
            (arguments.suite or arguments.pool) and not is_directory,
            "--suite and --pool need a directory as --data",
        ),
        (
            is_directory and (arguments.find is not None or arguments.edges or arguments.features),
            "--find, --edges and --features need a file as --data",
        ),
        (
            arguments.find is not None
            and (arguments.strategies or arguments.prior or arguments.max_error is not None),
            "--find cannot be used with --strategy, --prior or --max-error",
        ),
    ]:
        if is_invalid:
            parser.error(message)
    if mode == "paper":
        return _reproduce_paper(arguments)
    return _run_pools(arguments, is_directory)


def _run_pools(arguments: argparse.Namespace, is_directory: bool) -> int:
    from sparseharmonic.app.benchmarks import suite
    from sparseharmonic.app.benchmarks.comparison import compare_results
    from sparseharmonic.app.benchmarks.inputs import PATH_KEYS
    from sparseharmonic.app.benchmarks.summary import format_result

    options = (_QUICK_OPTIONS if arguments.quick else {}) | _get_options(arguments, suite.SETTINGS_KEYS)
    options |= _get_options(arguments, set(suite.SOURCE_KEYS) - {"data"})
    if "strategies" in options:
        options["strategies"] = list(dict.fromkeys(options["strategies"]))
    earlier = suite.read_results(arguments.compare) if arguments.compare else {}
    results_path = arguments.out / "results.json"
    if earlier and results_path.exists() and results_path.samefile(arguments.compare):
        backup = shutil.copy(results_path, arguments.out / "earlier-results.json")
        log.info("%s will be overwritten; the earlier run is kept as %s", results_path, backup)

    errors: dict[str, str] = {}
    if is_directory:
        pools = {name: recorded | options for name, recorded in _list_pools(arguments, earlier).items()}
        _require_common_pool(pools, earlier, arguments.compare)
        results, errors = suite.run_suite(pools, arguments.data, arguments.out, arguments.jobs or -1)
        for name, message in errors.items():
            log.error("%s was not run: %s", name, message)
        if results:
            print(suite.format_suite(results), flush=True)
    else:
        name = suite.get_pool_name(arguments.data or "synthetic pool")
        if f"{name}-{arguments.only}" in earlier:
            name = f"{name}-{arguments.only}"
        _require_common_pool([name], earlier, arguments.compare)
        recorded = suite.get_recorded_options(earlier[name]) if earlier else {}
        options = {key: value for key, value in recorded.items() if key not in PATH_KEYS} | options
        if arguments.data:
            options["data"] = str(arguments.data)
        results = {name: suite.run_pool(options, Path(), arguments.out, arguments.jobs or -1)}
        print(format_result(results[name]), flush=True)
    log.info("results and plots are in %s", arguments.out)
    # A directory may contain files that are not pools, but a pool that was listed by name must run.
    has_passed = bool(results) and not (errors and (arguments.suite or arguments.pool))
    if earlier:
        report, is_no_worse = compare_results(results, earlier, errors, arguments.compare)
        print(f"\n{report}", flush=True)
        has_passed &= is_no_worse
    return exit_codes.SUCCESS if has_passed else exit_codes.INVALID_INPUT


def _list_pools(arguments: argparse.Namespace, earlier: dict[str, Any]) -> dict[str, dict[str, Any]]:
    from sparseharmonic.app.benchmarks import suite

    if arguments.suite:
        pools = suite.read_suite_file(arguments.suite)
    elif earlier:
        pools = {name: suite.get_recorded_options(result) for name, result in earlier.items()}
    elif not (pools := suite.discover_pools(arguments.data)):
        raise ValueError(f"{arguments.data} contains no table and no .npz file")
    if unknown := [name for name in arguments.pool or () if name not in pools]:
        raise ValueError(f"there is no pool {unknown[0]!r}; choose from {', '.join(pools)}")
    return suite.locate_files({name: pools[name] for name in arguments.pool or pools}, arguments.data)


def _require_common_pool(names: Iterable[str], earlier: dict[str, Any], path: Path | None) -> None:
    if earlier and earlier.keys().isdisjoint(names):
        raise ValueError(f"{path} has no result for {', '.join(names)}; it has {', '.join(earlier)}")


def _reproduce_paper(arguments: argparse.Namespace) -> int:
    from importlib import import_module

    paper = import_module(f"sparseharmonic.app.benchmarks.{arguments.paper}")
    output_directory = arguments.out / arguments.paper
    with _configure_workers(arguments.jobs, arguments.scheduler), _show_progress() as bar:

        def update_progress(done_count: int, total_count: int) -> None:
            bar.total = total_count
            bar.update(done_count - bar.n)

        options = _get_options(arguments, ["trials", "seed"])
        report = paper.reproduce_paper(
            arguments.data_dir, output_directory, **options, progress=update_progress
        )
    print(report, flush=True)
    log.info("results and plots are in %s", output_directory)
    return exit_codes.SUCCESS


def _get_options(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the options ``names`` that were given on the command line."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


@contextmanager
def _configure_workers(job_count: int | None, scheduler: str | None) -> Iterator[None]:
    from joblib import parallel_config

    if scheduler is None:
        with parallel_config(n_jobs=job_count or 1):
            yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask: pip install 'dask[distributed]'") from error
    with Client(scheduler), parallel_config(backend="dask", n_jobs=-1):
        yield


@contextmanager
def _show_progress() -> Iterator[Any]:
    """Show a progress bar below the log messages if stderr is a terminal."""
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    with tqdm(unit="trial", leave=False, disable=None) as bar:
        if bar.disable:
            yield bar
        else:
            with logging_redirect_tqdm([log]):
                yield bar
