"""Helpers that the timing scripts share."""

import argparse
import json
import platform
import resource
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import sparseharmonic as sh
from sparseharmonic._utils.parallel import get_threads
from sparseharmonic.app.benchmarks.datasets import generate_classification

Part = Callable[[argparse.Namespace], dict[str, Any]]


def time_call(function: Callable[[], Any], repeat_count: int = 1) -> float:
    """Return the median wall time of ``repeat_count`` calls, in seconds."""
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def time_labels(learner: Any, y: Any, query_count: int, batch_size: int = 1) -> Any:
    """Return the time of each ``query`` + ``teach``."""

    def label_batch() -> None:
        rows = learner.query(batch_size)
        learner.teach(rows, y[rows])

    return np.array([time_call(label_batch) for _ in range(query_count)])


def time_product(weights: Any) -> float:
    """Return the reference time: one SciPy ``weights @ x`` in float64."""
    x = np.random.default_rng(0).random(weights.shape[0])
    return time_call(lambda: weights @ x, 15)


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux reports KiB.


def warm_up() -> None:
    """Load the compiled kernels, so that no timing includes that."""
    X, y = generate_classification(1000)
    learner = sh.ActiveLearner(X, solver="amg")
    time_labels(learner, y, 2, 4)
    learner.teach(np.arange(400), y[:400])
    learner.predict()


def run_part(description: str | None, parts: dict[str, Part]) -> None:
    """Run the part named on the command line, and write its results to ``WORK/<part>.json``."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    results = parts[arguments.part](arguments)
    results["machine"] = {"python": platform.python_version(), "threads": get_threads()} | {
        name: version(name) for name in ("numpy", "scipy", "numba")
    }
    text = json.dumps(results, indent=1, default=float)
    (arguments.work / f"{arguments.part}.json").write_text(text)
    print(text)
