"""The latency of the project commands, in seconds and relative to start-up.

    python bench/project_speed.py --points 1000000 --out speed.json

Every command runs in a new process. "Start-up" is a process that imports the package, opens the
project and loads its graph; "imports" is the first of those steps alone.
``label`` is driven through a pseudo-terminal with a pause before each key of ``--reading`` seconds.
To time another version, put its directory in PYTHONPATH.
"""

import argparse
import csv
import io
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from sparseharmonic._utils.parallel import get_threads
from sparseharmonic.app.benchmarks.datasets import generate_classification
from sparseharmonic.app.project import Project

PYTHON = [sys.executable, "-P"]  # The working directory must not come before PYTHONPATH.
COMMAND = ["-m", "sparseharmonic"]
IMPORTS = "import sparseharmonic.app.project.service, sparseharmonic.app.project.pool_cache"
START_UP = f"""{IMPORTS}, sys
sparseharmonic.app.project.service.ProjectService(sys.argv[1]).load_graph()"""


def time_python(*arguments: object) -> tuple[float, str]:
    """Run Python in a new process, and return the seconds it took and its output."""
    start_time = time.perf_counter()
    result = subprocess.run([*PYTHON, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start_time, result.stdout


def time_round(project_path: Path, labels: np.ndarray) -> dict[str, float]:
    seconds = {
        "imports": time_python("-c", IMPORTS)[0],
        "start_up": time_python("-c", START_UP, project_path)[0],
    }
    seconds["next"], sheet = time_python(*COMMAND, "next", project_path, "-n", 16)
    sheet_path = project_path.with_name("answers.csv")
    ids = [row["id"] for row in csv.DictReader(io.StringIO(sheet))]
    sheet_path.write_text("id,label\n" + "".join(f"{name},{labels[int(name)]}\n" for name in ids))
    seconds["teach"] = time_python(*COMMAND, "teach", project_path, sheet_path)[0]
    seconds["status"] = time_python(*COMMAND, "status", project_path)[0]
    return seconds


def time_keys(project_path: Path, labels: np.ndarray, keys: int, reading: float) -> list[float]:
    """Return the seconds from each key to the whole of the next item."""
    controller, terminal = os.openpty()
    process = subprocess.Popen([*PYTHON, *COMMAND, "label", project_path], stdin=terminal, stderr=terminal)
    os.close(terminal)

    def read_screen() -> str:
        text = b""
        while b"[q] quit" not in text:
            text += os.read(controller, 4096)
        return text.decode()

    latencies, shown = [], read_screen()
    for _ in range(keys):
        label = labels[int(re.findall(r"--- (\d+) ---", shown)[-1])]
        key = re.findall(rf"\[(\w)\] {label}\s", shown)[-1]
        time.sleep(reading)
        start_time = time.perf_counter()
        os.write(controller, key.encode())
        shown = read_screen()
        latencies.append(time.perf_counter() - start_time)
    os.write(controller, b"q")
    process.wait()
    os.close(controller)
    return latencies


def time_commands(project_path: Path, arguments: argparse.Namespace) -> dict[str, object]:
    features, labels = generate_classification(arguments.points, seed=0)
    start_time = time.perf_counter()
    Project.create(project_path, features, classes=np.unique(labels).tolist())
    init = time.perf_counter() - start_time
    del features
    first, *rounds = [time_round(project_path, labels) for _ in range(1 + arguments.rounds)]
    medians = {name: median(each[name] for each in rounds) for name in first}
    latencies = time_keys(project_path, labels, arguments.keys, arguments.reading)
    return {
        "points": arguments.points,
        "machine": f"{platform.machine()}, {get_threads()} threads, Python {platform.python_version()}",
        "reading_seconds": arguments.reading,
        "seconds": {"init": init, "first_next": first["next"], **medians}
        | {"key_median": median(latencies), "key_longest": max(latencies)},
        "start_ups": {name: medians[name] / medians["start_up"] for name in ("next", "teach", "status")}
        | {"slowest_next": max(each["next"] for each in rounds) / medians["start_up"]},
        "rounds": [first, *rounds],
        "key_waits": latencies,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5, help="rounds of next and teach after the first")
    parser.add_argument("--keys", type=int, default=20, help="keys to press in label")
    parser.add_argument("--reading", type=float, default=2.0, help="seconds before each key")
    parser.add_argument("--out", type=Path, help="a JSON file for the results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        results = time_commands(Path(directory, "job"), arguments)
    print(f"{arguments.points:,} points; {results['machine']}")
    for unit in ("seconds", "start_ups"):
        print(f"\nin {unit.replace('_', '-')}")
        for name, value in results[unit].items():
            print(f"  {name.replace('_', ' '):<30} {value:8.3f}")
    if arguments.out:
        arguments.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
