"""The time to record labels as labels accumulate.

    python bench/teach_speed.py --points 10000 --labels 200 2000

For each number of labels, a project is taught that many random rows, one change for each. Then
``teach`` records ten more in a new process, several times, and an open ``Project`` records single
labels. Each figure is a median, and is also given as a ratio to that of the fewest labels.
To time another version, put its directory in PYTHONPATH.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from sparseharmonic.app.benchmarks.datasets import generate_classification
from sparseharmonic.app.project import Project


def time_command(*arguments: object) -> tuple[float, float]:
    """Return a command's wall time and CPU time."""
    before, start_time = os.times(), time.perf_counter()
    command = [sys.executable, "-P", "-m", "sparseharmonic", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time, sum(os.times()[2:4]) - sum(before[2:4])


def time_teaching(directory: Path, points: int, labels: int, rounds: int) -> dict[str, float]:
    features, y = generate_classification(points, seed=0)
    project, sheet = Project.create(directory / "job", features), directory / "answers.csv"
    rows = np.random.default_rng(0).permutation(points).tolist()
    label_seconds = []
    for row in rows[:labels]:
        start_time = time.perf_counter()
        project.teach({row: y[row]})
        label_seconds.append(time.perf_counter() - start_time)
    time_command("next", project.path)  # Fills the caches, as earlier queries would have.
    runs = []
    for start in range(labels, labels + 10 * rounds, 10):
        sheet.write_text("id,label\n" + "".join(f"{row},{y[row]}\n" for row in rows[start : start + 10]))
        runs.append(time_command("teach", project.path, sheet))
    wall_seconds, cpu_seconds = map(median, zip(*runs, strict=True))
    return {"teach": wall_seconds, "teach, CPU": cpu_seconds, "one label": median(label_seconds[-50:])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--points", type=int, default=10_000)
    parser.add_argument("--labels", type=int, nargs="+", default=[200, 2_000])
    parser.add_argument("--rounds", type=int, default=3, help="how often to run teach")
    arguments = parser.parse_args()
    first: dict[str, float] = {}
    for labels in sorted(arguments.labels):
        with tempfile.TemporaryDirectory() as directory:
            seconds = time_teaching(Path(directory), arguments.points, labels, arguments.rounds)
        first = first or seconds
        for name, value in seconds.items():
            print(f"{labels:>7,} labels  {name:<18} {value:8.4f} s  {value / first[name]:5.2f}x", flush=True)


if __name__ == "__main__":
    main()
