"""Tables and learning curves. Figures are drawn without pyplot, so no backend is selected."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sparseharmonic.app.benchmarks.datasets import Array


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table whose columns are also aligned in a terminal."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=False))} |" for row in cells)


def create_panels(
    row_count: int, column_count: int, size: tuple[float, float] = (3.4, 2.6)
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its axes in row-major order. ``size`` is that of one panel, in inches."""
    figure = Figure((column_count * size[0], row_count * size[1] + 0.4), layout="constrained")
    return figure, list(figure.subplots(row_count, column_count, squeeze=False).flat)


def draw_curves(axes: Axes, x: Any, curves: Mapping[str, Array]) -> None:
    """Draw the mean of each (trials, len(x)) array, with a band of one standard error."""
    for name, values in curves.items():
        mean = values.mean(axis=0)
        (line,) = axes.plot(x, mean, label=name, linewidth=1.4, marker="." if len(x) < 15 else None)
        if len(values) > 1:
            error = values.std(axis=0, ddof=1) / np.sqrt(len(values))
            axes.fill_between(x, mean - error, mean + error, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.grid(alpha=0.3)


def save_figure(figure: Figure, path: Path) -> None:
    """Write the figure, with one legend for all of its axes."""
    lines = {
        name: line
        for axes in figure.axes
        for line, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if lines:
        column_width = max(1.5, 0.6 + 0.075 * max(map(len, lines)))  # inches
        column_count = max(1, min(len(lines), int(figure.get_figwidth() / column_width)))
        figure.legend(lines.values(), lines, loc="outside lower center", ncols=column_count, frameon=False)
    figure.savefig(path, dpi=90)
