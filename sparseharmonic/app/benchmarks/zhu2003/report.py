"""Our tables beside the paper's statements. It has curves and no tables, so few of them are numbers."""

import json
from pathlib import Path

import numpy as np

from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.display import format_table
from sparseharmonic.app.benchmarks.trials import Trial
from sparseharmonic.app.benchmarks.zhu2003.example import A, B, Example, compute_first_example
from sparseharmonic.app.benchmarks.zhu2003.figures import draw_figures, get_curves
from sparseharmonic.app.benchmarks.zhu2003.protocol import ZhuTask

REPORTED_QUERY_COUNTS = (5, 10, 20, 50, 100)
# The task, the accuracy threshold, and the number of queries that the paper reports.
MILESTONES = (
    ("chess board", 0.99, "about 15"),
    ("baseball/hockey", 0.9, "a handful"),
    ("digits 1/2", 0.95, "a handful"),
    ("digits odd/even", 0.9, "about 50"),
)
# The paper finds the first method more accurate than the second on these kinds of task.
ORDERINGS = (
    ("risk", "random", ("synthetic", "text", "digits")),
    ("risk", "most uncertain", ("synthetic", "text", "digits")),
    ("risk", "SVM, most uncertain", ("text", "digits")),
    ("risk", "SVM, risk's queries", ("text", "digits")),
    ("random", "SVM, random", ("text",)),
    ("random", "most uncertain", ("text",)),
    ("SVM, most uncertain", "SVM, random", ("text",)),
)


def write_report(tasks: list[ZhuTask], results: dict[str, list[Trial]], output_directory: Path) -> str:
    """Write ``report.md``, ``results.json`` and the figures, and return the report."""
    example = compute_first_example()
    accuracy = {name: get_curves(trials, "accuracy") for name, trials in results.items()}
    parts = [
        f"# Zhu, Lafferty and Ghahramani (2003); trials: {len(results[tasks[0].name])}",
        "## The lone point a and the cluster B",
        _format_example(example),
        "## Mean accuracy on the unlabelled points, in %",
        _format_accuracy(accuracy),
        "## Queries until risk minimisation reaches a mean accuracy",
        _format_milestones(accuracy),
        "## Orderings that the paper reports",
        "Lead in points of accuracy, averaged over all queries, ± its standard error. Positive agrees.",
        _format_orderings(tasks, accuracy),
        "## Distinct rows among the first ten queries of all trials",
        _format_distinct_queries(results),
    ]
    report = "\n\n".join(parts)
    (output_directory / "report.md").write_text(report + "\n", encoding="utf-8")
    (output_directory / "results.json").write_text(json.dumps(results), encoding="utf-8")
    draw_figures(example, tasks, results, output_directory)
    return report


def _format_example(example: Example) -> str:
    f, risk = example.f, example.expected_risk
    most_uncertain = np.abs(f - 0.5).argmin()
    rows = [
        ["f(a)", "0.43", f"{f[A]:.2f}"],
        ["mean f in B", "about 0.32", f"{f[B].mean():.2f}"],
        ["expected risk after querying a", "2.9", f"{risk[A]:.1f}"],
        ["expected risk after querying in B, mean", "about 1.1", f"{risk[B].mean():.1f}"],
        ["the most uncertain point", "a", "a" if most_uncertain == A else "in B"],
        ["the query", "in B", "a" if example.query == A else "in B"],
    ]
    return format_table(["", "paper", "ours"], rows)


def _format_accuracy(accuracy: dict[str, dict[str, Array]]) -> str:
    rows = [
        [
            name,
            method,
            *(
                f"{100 * values[:, n].mean():.1f}" if n < values.shape[1] else ""
                for n in REPORTED_QUERY_COUNTS
            ),
        ]
        for name, methods in accuracy.items()
        for method, values in methods.items()
    ]
    return format_table(
        ["task", "method", f"{REPORTED_QUERY_COUNTS[0]} queries", *map(str, REPORTED_QUERY_COUNTS[1:])], rows
    )


def _format_milestones(accuracy: dict[str, dict[str, Array]]) -> str:
    rows = []
    for name, level, published in MILESTONES:
        reached = accuracy[name]["risk"].mean(axis=0) >= level
        ours = reached.argmax() if reached.any() else f"more than {len(reached) - 1}"
        rows.append([name, f"{level:.0%}", published, ours])
    return format_table(["task", "accuracy", "paper", "ours"], rows)


def _format_orderings(tasks: list[ZhuTask], accuracy: dict[str, dict[str, Array]]) -> str:
    def format_lead(task: ZhuTask, better: str, worse: str) -> str:
        differences = 100 * (accuracy[task.name][better] - accuracy[task.name][worse])[:, 1:].mean(axis=1)
        error = (
            f" ± {differences.std(ddof=1) / np.sqrt(len(differences)):.1f}" if len(differences) > 1 else ""
        )
        return f"{differences.mean():+.1f}{error}"

    rows = [
        [better, worse, *(format_lead(task, better, worse) if task.kind in kinds else "" for task in tasks)]
        for better, worse, kinds in ORDERINGS
    ]
    return format_table(["better", "worse", *(task.name for task in tasks)], rows)


def _format_distinct_queries(results: dict[str, list[Trial]]) -> str:
    def count_distinct(trials: list[Trial], method: str) -> int:
        return len({row for trial in trials for row in trial[method]["rows"][2:12]})

    rows = [
        [method, *(count_distinct(trials, method) for trials in results.values())]
        for method in ("risk", "random")
    ]
    return format_table(["method", *results], rows)
