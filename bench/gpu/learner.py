"""A whole labelling job on each device, and a project that is created on the GPU and reopened on the CPU."""

import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import make_blobs

import sparseharmonic as sh


def run_job(X: np.ndarray, y: np.ndarray, device: str) -> tuple[float, float]:
    """Return the seconds and the accuracy of building the graph, labelling 100 rows and predicting the rest."""
    start = time.perf_counter()
    learner = sh.ActiveLearner(X, device=device)
    for _ in range(10):
        rows = learner.query(10)
        learner.teach(rows, y[rows])
    accuracy = float(np.mean(learner.predict() == y))
    return time.perf_counter() - start, accuracy


def main(device: str = "cuda", row_count: int = 500_000) -> None:
    X, y = make_blobs(row_count, n_features=32, centers=10, cluster_std=7, random_state=0)
    X, accuracies = X.astype(np.float32), []
    for name in ("cpu", device):
        run_job(X[: row_count // 8], y[: row_count // 8], name)  # Compiles the kernels.
        seconds, accuracy = run_job(X, y, name)
        accuracies.append(accuracy)
        print(
            f"{row_count:,} rows, 100 labels and predict on {name}: {seconds:.1f} s, accuracy {accuracy:.3f}",
            flush=True,
        )
    assert np.ptp(accuracies) < 0.02

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "project")
        project = sh.Project.create(path, X[:20_000], device=device)
        project.teach({row: str(y[row]) for row in range(100)})
        agreement = np.mean(project.export()["label"] == sh.Project(path).export()["label"])
    print(f"a project from {device}, reopened on the CPU, agrees on {agreement:.2%} of its labels")
    assert agreement > 0.995
