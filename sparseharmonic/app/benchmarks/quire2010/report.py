"""The paper's tables 1 and 2 and its figure 2, with its values beside ours."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.display import create_panels, draw_curves, format_table, save_figure
from sparseharmonic.app.benchmarks.quire2010.protocol import BinaryTask
from sparseharmonic.app.benchmarks.trials import Trial

Results = dict[str, list[Trial]]

# "auc" holds [mean, standard deviation], or null where our copy of the paper is illegible.
PUBLISHED: dict[str, Any] = json.loads((files(__package__) / "published.json").read_text(encoding="utf-8"))
PERCENTS: list[int] = PUBLISHED["percents"]
MIN_TOLERANCE = 0.005


def write_report(
    main: list[BinaryTask], alternatives: list[BinaryTask], results: Results, output_directory: Path
) -> str:
    """Write ``report.md``, ``results.json`` and ``accuracy.png``, and return the report."""
    parts = [
        f"# Huang, Jin and Zhou (2010); trials: {len(results[main[0].name])}",
        "Columns give the fraction of the pool that is labelled. A cell holds our value, then the paper's in "
        f"brackets.\n↑ and ↓ mark a mean further from the paper's than two of its standard deviations and "
        f"than {MIN_TOLERANCE}.",
        "## AUC on the test half, mean ± standard deviation (table 1)",
        _format_auc_table(main, results),
        "## Cells of table 1 that agree",
        _format_agreement(main, results),
        "## Wins/ties/losses of QUIRE, by paired t-tests at 95% (table 2)",
        _format_win_counts(main, results),
        "## Other preprocessing and other classes",
        _format_auc_table(alternatives, results),
    ]
    report = "\n\n".join(parts)
    (output_directory / "report.md").write_text(report + "\n", encoding="utf-8")
    record = {
        task.name: {"percents": task.percents, "queries": task.counts, "trials": results[task.name]}
        for task in (*main, *alternatives)
    }
    (output_directory / "results.json").write_text(json.dumps(record), encoding="utf-8")
    _draw_accuracy(main, results, output_directory / "accuracy.png")
    return report


def compare_paired(ours: Array, reference: Array) -> int:
    """Return 1, 0 or −1 for a win, tie or loss by a two-sided paired t-test at 95%."""
    differences = ours - reference
    if len(differences) < 2:
        return 0
    limit = stats.t.ppf(0.975, len(differences) - 1) * differences.std(ddof=1) / np.sqrt(len(differences))
    return int(np.sign(differences.mean())) if abs(differences.mean()) > limit + 1e-12 else 0


def classify_deviation(mean: float, published: list[float]) -> int:
    """Return 1 or −1 for a mean above or below the tolerance around the paper's, and otherwise 0."""
    gap = mean - published[0]
    return int(np.sign(gap)) if abs(gap) > max(2 * published[1], MIN_TOLERANCE) else 0


def _get_auc(task: BinaryTask, results: Results, method: str, percent: int) -> Array:
    return np.array([trial[method]["auc"][task.percents.index(percent)] for trial in results[task.name]])


def _get_published(task: BinaryTask, method: str, percent: int) -> list[float] | None:
    cell: list[float] | None = PUBLISHED["auc"][task.data][method][PERCENTS.index(percent)]
    return cell


def _format_auc_table(tasks: list[BinaryTask], results: Results) -> str:
    def format_cell(task: BinaryTask, method: str, percent: int) -> str:
        if percent not in task.percents:
            return ""
        values, published = _get_auc(task, results, method, percent), _get_published(task, method, percent)
        ours = _format_spread(values.mean(), values.std(ddof=1) if len(values) > 1 else None)
        if published is None:
            return f"{ours} (?)"
        return f"{ours} ({_format_spread(*published)}){('', ' ↑', ' ↓')[classify_deviation(values.mean(), published)]}"

    percents = [percent for percent in PERCENTS if any(percent in task.percents for task in tasks)]
    rows = [
        [task.name, method, *(format_cell(task, method, percent) for percent in percents)]
        for task in tasks
        for method in task.methods
    ]
    return format_table(["data", "method", *(f"{percent}%" for percent in percents)], rows)


def _format_spread(mean: float, deviation: float | None) -> str:
    return "±".join(f"{value:.3f}".removeprefix("0") for value in (mean, deviation) if value is not None)


def _format_agreement(tasks: list[BinaryTask], results: Results) -> str:
    rows = []
    for method in tasks[0].methods:
        marks = [
            classify_deviation(_get_auc(task, results, method, percent).mean(), published)
            for task in tasks
            for percent in PERCENTS
            if (published := _get_published(task, method, percent)) is not None
        ]
        rows.append([method, *map(marks.count, (0, 1, -1))])
    return format_table(["method", "within tolerance", "ours higher", "ours lower"], rows)


def _format_win_counts(tasks: list[BinaryTask], results: Results) -> str:
    baselines = list(PUBLISHED["wins_ties_losses"])
    ours = np.zeros((len(baselines), len(PERCENTS), 3), dtype=int)
    for task in tasks:
        for row, column in np.ndindex(ours.shape[:2]):
            pair = (_get_auc(task, results, method, PERCENTS[column]) for method in ("QUIRE", baselines[row]))
            ours[row, column, 1 - compare_paired(*pair)] += 1
    counts = np.stack([ours, list(PUBLISHED["wins_ties_losses"].values())], axis=2)
    for axis in (0, 1):
        counts = np.concatenate([counts, counts.sum(axis=axis, keepdims=True)], axis=axis)
    rows = [
        [name, *("{}/{}/{} ({}/{}/{})".format(*cell.flat) for cell in line)]
        for name, line in zip([*baselines, "all"], counts, strict=True)
    ]
    return format_table(["against", *(f"{percent}%" for percent in PERCENTS), "all"], rows)


def _draw_accuracy(tasks: list[BinaryTask], results: Results, path: Path) -> None:
    figure, panel = create_panels(-(-len(tasks) // 4), 4, size=(2.8, 2.3))
    for axes, task in zip(panel, tasks, strict=False):
        curves = {
            method: np.array([trial[method]["accuracy"] for trial in results[task.name]])
            for method in task.methods
        }
        draw_curves(axes, task.counts, curves)
        axes.set(title=task.name, xscale="log")
    for axes in panel[-4:]:
        axes.set_xlabel("queries")
    figure.supylabel("accuracy on the test half")
    save_figure(figure, path)
