"""Benchmarks over several pools: listing them, running them in parallel, and comparing with an earlier run.

A pool is specified by a flat mapping of options, whose keys are the fields of ``PoolSource`` and ``Settings``.
The mappings come from a directory listing, a TOML file or an earlier results.json.
"""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from sparseharmonic import __version__
from sparseharmonic._utils.logging import log
from sparseharmonic._utils.parallel import set_threads
from sparseharmonic.app.benchmarks.comparison import (
    Result,
    exceeds_noise,
    get_methods,
    get_scores,
)
from sparseharmonic.app.benchmarks.display import format_table
from sparseharmonic.app.benchmarks.inputs import PATH_KEYS, PoolSource, has_graph_and_features
from sparseharmonic.app.benchmarks.scoring import SCORINGS
from sparseharmonic.app.benchmarks.settings import Settings
from sparseharmonic.app.benchmarks.simulation import simulate_pool
from sparseharmonic.app.benchmarks.summary import format_goal, format_spread, write_result

Options = dict[str, Any]

SOURCE_KEYS = tuple(field.name for field in fields(PoolSource))
SETTINGS_KEYS = tuple(field.name for field in fields(Settings))
SEARCH_DEFAULTS = {"budget": 1000, "batch": 1}
_POOL_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".jsonl", ".ndjson", ".npz")


def parse_options(options: Mapping[str, Any]) -> tuple[PoolSource, Settings]:
    if unknown := options.keys() - {*SOURCE_KEYS, *SETTINGS_KEYS}:
        raise ValueError(
            f"there is no option {min(unknown)!r}; choose from {', '.join(SOURCE_KEYS + SETTINGS_KEYS)}"
        )
    source = PoolSource(**{key: options[key] for key in SOURCE_KEYS if key in options})
    if (source.data is None) == (source.synthetic is None):
        raise ValueError(f"a pool needs exactly one of data and synthetic, got {dict(options)}")
    settings = {key: options[key] for key in SETTINGS_KEYS if key in options}
    if settings.get("checkpoints"):
        settings.setdefault("budget", max(settings["checkpoints"]))
    return source, Settings(**(SEARCH_DEFAULTS | settings if settings.get("find") is not None else settings))


def get_pool_name(path: str | Path) -> str:
    return Path(Path(path).name.removesuffix(".gz")).stem


def discover_pools(directory: Path) -> dict[str, Options]:
    """List the pools in ``directory``, with paths relative to it.

    ``NAME_nodes`` and ``NAME_edges`` form one graph. A graph with features is also listed without them, as
    ``NAME-graph``. Files with equal stems are listed under their full names.
    """
    file_names = [
        path.name
        for path in sorted(directory.iterdir())
        if path.is_file()
        and not path.name.startswith((".", "~$"))
        and path.name.lower().removesuffix(".gz").endswith(_POOL_SUFFIXES)
    ]
    stems = [get_pool_name(file_name) for file_name in file_names]
    files = dict(zip(stems, file_names, strict=True))
    pools: dict[str, Options] = {}
    for stem, file_name in zip(stems, file_names, strict=True):
        name = stem if stems.count(stem) == 1 else file_name
        graph_name, _, part = stem.rpartition("_")
        if part in ("nodes", "edges") and {f"{graph_name}_nodes", f"{graph_name}_edges"} <= files.keys():
            if part == "nodes":
                pools[name if graph_name in files else graph_name] = {
                    "data": file_name,
                    "edges": files[f"{graph_name}_edges"],
                }
            continue
        pools[name] = {"data": file_name}
        if file_name.endswith(".npz") and has_graph_and_features(directory / file_name):
            pools[f"{name}-graph"] = {"data": file_name, "only": "graph"}
    return pools


def read_suite_file(path: Path) -> dict[str, Options]:
    """Read a TOML file with a table ``pools`` of options by pool name. Its top-level keys apply to every pool."""
    try:
        shared = tomllib.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    pools = shared.pop("pools", None)
    if not isinstance(pools, dict) or not all(isinstance(options, dict) for options in pools.values()):
        raise ValueError(f"{path} must have a table [pools], with a table of options for each pool")
    return {name: shared | options for name, options in pools.items()}


def read_results(path: Path) -> dict[str, Result]:
    """Return the results in an earlier results.json by pool name."""
    try:
        document = json.loads(path.read_bytes())
        results = document["pools"] if "pools" in document else {get_pool_name(document["data"]): document}
        for result in results.values():
            if not result["settings"] or not (
                result.get("answers") or (result["strategies"] and result["labels"])
            ):
                raise KeyError("strategies")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a results.json of sparseharmonic bench ({error!r})") from None
    return dict(results)


def get_recorded_options(result: Result) -> Options:
    """Return the options that repeat the run of ``result``, except for its device."""
    settings = {key: value for key, value in result["settings"].items() if key != "device"}
    return {
        **result.get("source", {"data": result["data"]}),
        **settings,
        "find": result.get("find"),
    }


def locate_files(pools: Mapping[str, Options], directory: Path) -> dict[str, Options]:
    """Return the pools whose files are under ``directory``, at their relative paths or directly in it."""
    located = {}
    for name, options in pools.items():
        paths = {key: options[key] for key in PATH_KEYS if options.get(key)}
        for candidate in (paths, {key: Path(path).name for key, path in paths.items()}):
            if all((directory / path).is_file() for path in candidate.values()):
                located[name] = options | candidate
                break
    if not any(options.get("data") for options in located.values()):
        raise ValueError(f"{directory} contains none of the files of the {len(pools)} pools to run")
    if missing := [name for name in pools if name not in located]:
        log.warning("%s lacks these pools, which are not run: %s", directory, ", ".join(missing))
    return located


def run_pool(options: Options, directory: Path, output_directory: Path, job_count: int = 1) -> Result:
    """Simulate one pool, whose paths are relative to ``directory``, and write its result."""
    source, settings = parse_options(options)
    output_directory.mkdir(parents=True, exist_ok=True)  # An invalid path fails before the simulation.
    result = {
        "data": Path(source.data).name if source.data else "synthetic pool",
        "source": {key: options[key] for key in SOURCE_KEYS if options.get(key) is not None},
        **simulate_pool(source.resolve_paths(directory), settings, job_count),
    }
    write_result(result, output_directory)
    return result


def run_suite(
    pools: Mapping[str, Options], directory: Path, output_directory: Path, job_count: int
) -> tuple[dict[str, Result], dict[str, str]]:
    """Run the pools in ``job_count`` processes. Return their results, and an error message for each that failed.

    Each pool's full result goes to a subdirectory, and their scores to one results.json.
    """
    for name, options in pools.items():
        if Path(name).name != name or name == "..":
            raise ValueError(f"a pool's name must be valid as a directory name, got {name!r}")
        if parse_options(options)[1].find is not None:
            raise ValueError(f"pool {name!r} has the option find, which needs a file as --data")
    output_directory.mkdir(parents=True, exist_ok=True)
    job_count = min(joblib.effective_n_jobs(job_count), len(pools))
    outcomes = {}
    for name, outcome in joblib.Parallel(job_count, return_as="generator_unordered", batch_size=1)(
        joblib.delayed(_try_pool)(name, options, directory, output_directory / name, job_count > 1)
        for name, options in pools.items()
    ):
        outcomes[name] = outcome
        log.info(
            "%s: %s (%d of %d)",
            name,
            "failed" if isinstance(outcome, str) else "done",
            len(outcomes),
            len(pools),
        )
    results = {name: outcomes[name] for name in pools if not isinstance(outcomes[name], str)}
    lines = [f"{json.dumps(name)}: {json.dumps(_keep_scores(result))}" for name, result in results.items()]
    header = json.dumps({"data": directory.resolve().name, "version": __version__})[:-1]
    text = (
        f'{header}, "pools": {{\n{",\n".join(lines)}\n}}}}\n'  # One line for each pool, for readable diffs.
    )
    (output_directory / "results.json").write_text(text, encoding="utf-8")
    return results, {name: outcomes[name] for name in pools if name not in results}


def _try_pool(name: str, options: Options, directory: Path, output_directory: Path, is_worker: bool) -> Any:
    if is_worker:
        set_threads(1)
    try:
        return name, run_pool(options, directory, output_directory)
    except ValueError as error:
        return name, str(error)


def _keep_scores(result: Result) -> Result:
    """Return the part of ``result`` that a later comparison needs, with scores rounded to four significant digits."""
    keys = [metric.key for metric in SCORINGS[result["settings"]["target"]].metrics]

    def round_scores(trial: Result) -> Result:
        return {key: [score and float(f"{score:.4g}") for score in trial[key]] for key in keys}

    compact: Result = {
        key: result[key] for key in ("data", "source", "settings", "labels", "goal") if key in result
    }
    compact["pool"] = {key: result["pool"][key] for key in ("points", "features", "classes")}
    for group in ("strategies", "baselines"):
        compact[group] = {name: list(map(round_scores, trials)) for name, trials in result[group].items()}
    return compact


def format_suite(results: Mapping[str, Result]) -> str:
    """Return a table with a row for each pool, and a verdict over all of them."""
    rows, leads, outcomes = [], [], []
    for name, result in results.items():
        scoring, methods = SCORINGS[result["settings"]["target"]], get_methods(result)
        metric, own, strategy_count = scoring.metrics[0], next(iter(methods)), len(result["strategies"])
        rivals = list(methods)[strategy_count:] or list(methods)[1:]
        scores = {title: get_scores(methods[title], metric.key).mean(axis=1) for title in (own, *rivals)}
        curve = get_scores(methods[own], metric.key).mean(axis=0)
        row = [
            name,
            ", ".join(
                f"{count}: {100 * score:.1f}"
                for count, score in list(zip(result["labels"], curve, strict=True))[-3:]
            ),
            format_spread(scores[own], metric),
            format_spread(get_scores(methods[own], scoring.unlabeled_metric.key).mean(axis=1), metric),
        ]
        if rivals:
            rival = max(rivals, key=lambda title: scores[title].mean())
            leads.append(scores[own].mean() - scores[rival].mean())
            outcomes.append(
                exceeds_noise(scores[own], scores[rival]) - exceeds_noise(scores[rival], scores[own])
            )
            row += [
                f"{100 * scores[rival].mean():.1f} ({rival})",
                f"{100 * leads[-1]:+.1f}{' ~' * (not outcomes[-1])}",
            ]
        rows.append(row)
    header = ["pool", "by labels", "mean", "on unlabelled rows", "best other method", "lead"][
        : max(map(len, rows))
    ]
    parts = [
        "The first strategy's accuracy over the pool and balanced accuracy on the unlabelled rows (R² for numbers, "
        "micro-F1 for tags), in %. Means are over all label counts, ± the standard deviation between trials."
        + " A lead marked ~ is within the noise."
        * bool(leads),
        format_table(header, [row + [""] * (len(header) - len(row)) for row in rows]),
        *(f"{name}: {format_goal(result)}" for name, result in results.items() if "goal" in result),
    ]
    if constant := [name for name, result in results.items() if "no better than" in result["verdict"]]:
        parts.append(
            "At the last label count, sparseharmonic or the leader is no better than the majority class or mean on "
            f"{', '.join(constant)}."
        )
    if leads:
        parts.append(
            f"Of {len(leads)} pools, sparseharmonic leads the best other method on {outcomes.count(1)}, trails it on "
            f"{outcomes.count(-1)}, and is within the noise on {outcomes.count(0)}. "
            f"Its mean lead is {100 * np.mean(leads):+.1f} points."
        )
    return "\n\n".join(parts)
