"""HarmonicClassifier beside LabelPropagation and LabelSpreading on MNIST, in 50 principal components.

    python bench/classifier.py --data-dir DIR --out classifier.json

Six sevenths of the rows are the pool (60,000) and the rest are new points. Every estimator gets the
same random labels and 10 neighbours; scikit-learn's use their kNN kernel, since the default needs
an n × n matrix, and are otherwise at their defaults. A fit's time includes building the graph.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.semi_supervised import LabelPropagation, LabelSpreading

import sparseharmonic as sh
from sparseharmonic.app.benchmarks import datasets

ESTIMATORS = {
    "HarmonicClassifier": sh.HarmonicClassifier,
    "HarmonicClassifier, harmonic": lambda: sh.HarmonicClassifier("harmonic"),
    "LabelPropagation": lambda: LabelPropagation("knn", n_neighbors=10),
    "LabelSpreading": lambda: LabelSpreading("knn", n_neighbors=10),
}


def measure_estimator(estimator, X, truth, y):
    """Fit on the first ``len(y)`` rows, and predict the rest."""
    size = len(y)
    started = time.perf_counter()
    estimator.fit(X[:size], y)
    fitted = time.perf_counter()
    predicted = estimator.predict(X[size:])
    return {
        "fit_seconds": fitted - started,
        "predict_seconds": time.perf_counter() - fitted,
        "unlabelled_accuracy": float((estimator.transduction_ == truth[:size])[y < 0].mean()),
        "new_accuracy": float((predicted == truth[size:]).mean()),
        "converged": not hasattr(estimator, "n_iter_") or bool(estimator.n_iter_ < estimator.max_iter),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True, help="the directory that holds mnist.npz")
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--points", type=int, help="use only this number of rows")
    parser.add_argument("--labels", type=int, nargs="+", default=[100], help="label counts (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="draws the labelled rows")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # It is reported as "converged".

    X, truth = (part[: arguments.points] for part in datasets.load_arrays(arguments.data_dir / "mnist.npz"))
    X, truth, size = datasets.compute_principal_components(X, 50), truth.astype(int), len(truth) * 6 // 7
    order = np.random.default_rng(arguments.seed).permutation(size)
    warmup_count = min(size, 1500)
    for make in ESTIMATORS.values():  # Imports and compiled kernels load here, untimed.
        measure_estimator(
            make(),
            X[: warmup_count + 100],
            truth[: warmup_count + 100],
            np.where(np.arange(warmup_count) < 50, truth[:warmup_count], -1),
        )

    results = []
    print(f"{'':30}{'labels':>7}{'fit s':>8}{'predict s':>10}{'pool':>8}{'new':>7}  converged")
    for count in arguments.labels:
        y = np.where(order < count, truth[:size], -1)
        for name, make in ESTIMATORS.items():
            row = measure_estimator(make(), X, truth, y)
            results.append({"estimator": name, "labels": count, **row})
            print(
                f"{name:30}{count:7}{row['fit_seconds']:8.2f}{row['predict_seconds']:10.2f}"
                f"{row['unlabelled_accuracy']:8.1%}{row['new_accuracy']:7.1%}  {row['converged']}",
                flush=True,
            )
    report = {"pool": size, "new_points": len(truth) - size, "seed": arguments.seed, "results": results}
    arguments.out.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
