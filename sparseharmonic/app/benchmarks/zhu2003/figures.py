"""The paper's figures 2 to 6."""

from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.display import create_panels, draw_curves, save_figure
from sparseharmonic.app.benchmarks.trials import Trial
from sparseharmonic.app.benchmarks.zhu2003.example import A, Example
from sparseharmonic.app.benchmarks.zhu2003.protocol import ZhuTask


def get_curves(trials: list[Trial], measure: str) -> dict[str, Array]:
    """Return a (trials, queries + 1) array for each method that has the measure."""
    methods = [method for method, result in trials[0].items() if measure in result]
    return {method: np.array([trial[method][measure] for trial in trials]) for method in methods}


def draw_figures(
    example: Example, tasks: list[ZhuTask], results: dict[str, list[Trial]], output_directory: Path
) -> None:
    board, *_ = tasks
    figure, axes = create_panels(1, 4, size=(2.8, 2.6))
    _draw_example(axes[0], example)
    queries = results[board.name][0]["risk"]["rows"]
    axes[1].scatter(board.X[:, 0], board.X[:, 1], c=board.y, cmap="coolwarm", s=6)
    axes[1].scatter(*board.X[queries[2:]].T, marker="*", color="black")
    axes[1].set(title="queries of the first trial", aspect="equal")
    _draw_task(axes[2], axes[3], board, results[board.name])
    save_figure(figure, output_directory / "synthetic.png")

    text = [task for task in tasks if task.kind == "text"]
    figure, axes = create_panels(2, len(text))
    for column, task in enumerate(text):
        _draw_task(axes[column], axes[len(text) + column], task, results[task.name])
    save_figure(figure, output_directory / "text.png")

    digits = [task for task in tasks if task.kind == "digits"]
    figure, axes = create_panels(len(digits), 3)
    for row, task in enumerate(digits):
        _draw_task(axes[3 * row], axes[3 * row + 1], task, results[task.name])
        _draw_most_queried(axes[3 * row + 2], task, results[task.name])
    save_figure(figure, output_directory / "digits.png")


def _draw_example(axes: Axes, example: Example) -> None:
    axes.scatter(example.X[:, 0], example.X[:, 1], c=example.f, cmap="coolwarm", edgecolors="grey")
    axes.plot(*example.X[example.query], "k*", markersize=12)
    for text, point in zip("10aB", example.X[[0, 1, A, -1]], strict=True):
        axes.annotate(text, point, xytext=(5, 4), textcoords="offset points")
    axes.margins(0.15)
    axes.set(title="lone point and cluster", aspect="equal")


def _draw_task(risk: Axes, accuracy: Axes, task: ZhuTask, trials: list[Trial]) -> None:
    for axes, measure in ((risk, "risk"), (accuracy, "accuracy")):
        draw_curves(axes, np.arange(task.queries + 1), get_curves(trials, measure))
        axes.set(title=task.name, xlabel="queries", ylabel=measure)


def _draw_most_queried(axes: Axes, task: ZhuTask, trials: list[Trial]) -> None:
    """Draw the 25 images that were most often among a trial's first 30 queries."""
    counts = Counter(row for trial in trials for row in trial["risk"]["rows"][2:32])
    images = np.zeros((25, 9, 9))
    for index, (row, _) in enumerate(counts.most_common(25)):
        images[index, :8, :8] = task.X[row].reshape(8, 8)
    axes.imshow(images.reshape(5, 5, 9, 9).swapaxes(1, 2).reshape(45, 45), cmap="gray_r")
    axes.set(title="most often queried", xticks=[], yticks=[])
