"""The result of one pool as text, JSON and a plot."""

import json
from pathlib import Path

import numpy as np

from sparseharmonic.app.benchmarks.comparison import Result, format_label_count, get_methods, get_scores
from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.display import create_panels, draw_curves, format_table, save_figure
from sparseharmonic.app.benchmarks.scoring import SCORINGS, Metric

_SIZE_UNITS = {"points": "rows", "features": "features", "edges": "edges"}


def write_result(result: Result, output_directory: Path) -> None:
    """Write ``results.json`` and ``curve.png``."""
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / "results.json").write_text(json.dumps(result, allow_nan=False), encoding="utf-8")
    figure, (axes,) = create_panels(1, 1, size=(7.5, 4.5))
    if "find" in result:
        x = np.arange(1, max(len(rows) for trials in result["rows"].values() for rows in trials) + 1)
        curves = {
            name: np.array(
                [np.isin(rows, result["positive_rows"]).cumsum().take(x - 1, mode="clip") for rows in trials]
            )
            / result["in_class"]
            for name, trials in result["rows"].items()
        }
        title = "recall"
    else:
        metric = SCORINGS[result["settings"]["target"]].metrics[0]
        x, title = result["labels"], metric.title
        curves = {name: get_scores(trials, metric.key) for name, trials in get_methods(result).items()}
    draw_curves(axes, x, {name: 100 * values for name, values in curves.items()})
    axes.set_title(result["data"], parse_math=False)
    axes.set(xlabel="labels", ylabel=f"{title} (%)")
    save_figure(figure, output_directory / "curve.png")


def format_result(result: Result) -> str:
    """Return the tables of a result, followed by its verdict."""
    parts = _format_search(result) if "find" in result else _format_simulation(result)
    return "\n\n".join([_format_heading(result), *parts, result["verdict"]])


def format_spread(values: Array, metric: Metric) -> str:
    """Format the mean of ``values``, with their standard deviation if there are several."""
    if np.isnan(values).any():
        return "n/a"
    if metric.is_percentage:
        values, decimals = 100 * values, 1
    else:
        decimals = int(np.clip(2 - np.floor(np.log10(max(values.mean(), 1e-9))), 0, 9))
    spread = f" ± {values.std(ddof=1):,.{decimals}f}" if len(values) > 1 else ""
    return f"{values.mean():,.{decimals}f}{spread}"


def _format_heading(result: Result) -> str:
    pool, settings = result["pool"], result["settings"]
    sizes = [f"{pool[key]:,} {unit}" for key, unit in _SIZE_UNITS.items() if pool[key]]
    targets = {"class": f"{pool['classes']} classes", "number": "numbers", "tags": f"{pool['classes']} tags"}
    features = f"Features: {', then '.join(pool['preprocessing']) or 'as given'}; {pool['metric']} distance. "
    return (
        f"{result['data']}: {', '.join(sizes)}, {targets[settings['target']]}\n"
        f"{features if pool['edges'] is None else ''}"
        f"Prior: {settings['prior']}. Batch: {settings['batch']}. Trials: {settings['trials']}."
    )


def _format_simulation(result: Result) -> list[str]:
    scoring, methods = SCORINGS[result["settings"]["target"]], get_methods(result)
    main_metric = scoring.metrics[0]
    curve_rows = [
        [name, *(f"{100 * score:.1f}" for score in get_scores(trials, main_metric.key).mean(axis=0))]
        for name, trials in methods.items()
    ]
    metric_rows = [
        [name, *(format_spread(get_scores(trials, metric.key)[:, -1], metric) for metric in scoring.metrics)]
        for name, trials in methods.items()
    ]
    parts = [format_table(["stage", "seconds", "median query + teach"], _list_timings(result))]
    if result["peak_memory_bytes"] is not None:
        parts.append(
            f"Peak memory: {result['peak_memory_bytes'] / 1e9:.2f} GB. Threads: {result['threads']}."
        )
    parts += [
        f"Mean {main_metric.title} in %, by number of labels:",
        format_table(["method", *(f"{count:,}" for count in result["labels"])], curve_rows),
        f"At {result['labels'][-1]:,} labels (mean ± standard deviation between trials). {scoring.caption}",
        format_table(
            ["method", *(metric.title + " %" * metric.is_percentage for metric in scoring.metrics)],
            metric_rows,
        ),
    ]
    return [*parts, format_goal(result)] if "goal" in result else parts


def format_goal(result: Result) -> str:
    trials = result["goal"]
    label_count, check_count = (get_scores(trials, key) for key in ("labels", "checks"))
    totals = label_count + check_count
    return (
        f"The goal of at most {100 * result['settings']['max_error']:g}% errors was met in "
        f"{sum(trial['met'] for trial in trials)} of {len(trials)} trials. On average a trial took "
        f"{label_count.mean():,.0f} labels and {check_count.mean():,.0f} checks ({totals.min():,.0f} to "
        f"{totals.max():,.0f} answers in all), and ended with a true error of {get_scores(trials, 'error').mean():.1%}."
    )


def _list_timings(result: Result) -> list[list[str]]:
    rows = [[stage, f"{seconds:.2f}", ""] for stage, seconds in result["seconds"].items()]
    for name, trials in result["strategies"].items():
        queries = get_scores(trials, "query_seconds")
        total, median = queries.sum(axis=1).mean(), 1000 * np.median(queries)
        rows.append([f"{name}: a trial's set-up and queries", f"{total:.2f}", f"{median:.1f} ms"])
        rows.append(
            [f"{name}: a trial's predictions", f"{get_scores(trials, 'predict_seconds').mean():.2f}", ""]
        )
    return rows


def _format_search(result: Result) -> list[str]:
    budget = min(result["settings"]["budget"], result["pool"]["points"])

    def format_cell(counts: list[int | None]) -> str:
        reached = [count for count in counts if count is not None]
        spread = f" ± {np.std(reached, ddof=1):,.0f}" if len(reached) == len(counts) > 1 else ""
        return format_label_count(counts, budget) + spread

    rows = [
        [f"{recall:.0%}", *(format_cell(by_recall[index]) for by_recall in result["answers"].values())]
        for index, recall in enumerate(result["recalls"])
    ]
    return [
        f"{result['in_class']:,} rows are in the class {result['find']}. "
        "Answers until each share of them is found (mean ± standard deviation between trials):",
        format_table(["found", *result["answers"]], rows),
    ]
