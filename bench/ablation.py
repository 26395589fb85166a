"""Ablate each part of the default model on pools of the suite, and print a Markdown table of the accuracy lost."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import sparseharmonic as sh
from sparseharmonic.acquisition.batch import select_batch
from sparseharmonic.app.benchmarks import simulation, suite
from sparseharmonic.gp.config import LogNormal
from sparseharmonic.model import GraphPool, Label, LabelSet, ModelConfig, TrainingData, fit

BATCH_SIZE = 10
POOLS = ("splice", "kr-vs-kp", "trec", "usps", "letter", "facebook")
ZERO = LogNormal(1e-6, 0)
#: For each part, the fields of ModelConfig that remove it.
ABLATIONS: dict[str, dict[str, Any]] = {
    "fit_covariance": {"fit_covariance": False},
    "nonlinear terms": {"term_variance": ZERO},
    "normalize_variance": {"normalize_variance": False},
    "balance_classes": {"balance_classes": False},
    "short range": {"max_tau": (0.005, 0.005), "max_modes": (40, 40)},
    "min_modes": {"min_modes": 0},
    "explore": {"explore": False},
    "query_nugget": {"query_nugget": np.inf},
    "spectrum_power": {"spectrum_power": 0},
    "whitening": {"whitening": 0},
    "discount_errors": {"discount_errors": False},
    "calibrate": {"calibrate": False},
}


def run_trial(pool: GraphPool, y: Any, label_counts: Sequence[int], error_rate: float) -> tuple[float, float]:
    """Return the accuracy in % and the log loss, as means over `label_counts`."""
    rng, class_count = np.random.default_rng(pool.seed), y.max() + 1
    noisy_y = (y + (rng.random(len(y)) < error_rate) * rng.integers(1, class_count, len(y))) % class_count
    labels: dict[int, Label] = {}
    model, scores = fit(pool, TrainingData()), []
    while len(labels) < max(label_counts):
        rows = select_batch(
            model, sh.Risk(), BATCH_SIZE, np.full(len(y), True), np.zeros(0, int), recheck=False
        )
        labels |= {row: Label(int(noisy_y[row])) for row in sorted(rows.tolist())}
        model = fit(pool, TrainingData(LabelSet(dict(labels))))
        if len(labels) in label_counts:
            proba, is_true = model.predict_proba(), np.array(model.training_data.classes) == y[:, None]
            accuracy = is_true[np.arange(len(y)), proba.argmax(axis=1)].mean()
            scores.append((100 * accuracy, -np.log(proba[is_true] + 1e-15).mean()))
    return tuple(np.mean(scores, axis=0))


def run_pool(options: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the scores of each seed, for the default and for each ablation."""
    source, settings = suite.parse_options(options | {"max_rows": 10_000})
    graph, y = simulation.load_graph(source.resolve_paths(arguments.data_dir), settings)
    y, shared = np.unique(y, return_inverse=True)[1], GraphPool(graph)
    label_counts = [count for count in settings.label_counts if count <= arguments.budget]

    def create_pool(part: str, seed: int) -> GraphPool:
        pool = GraphPool(graph, config=ModelConfig(**ABLATIONS.get(part, {})), seed=seed)
        pool.cache.get("clusters", lambda: shared.partition)
        pool.cache.get("spectrum", shared.spectrum._asdict)
        return pool

    return {
        part: np.array(
            [
                run_trial(create_pool(part, seed), y, label_counts, arguments.error_rate)
                for seed in range(arguments.seeds)
            ]
        )
        for part in ("default", *arguments.parts)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--pools", nargs="+", default=POOLS, help="names in suite.toml")
    parser.add_argument("--parts", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=100, help="the largest number of labels")
    parser.add_argument("--error-rate", type=float, default=0, help="the fraction of wrong labels")
    arguments = parser.parse_args()
    pools = suite.read_suite_file(Path(__file__).with_name("suite.toml"))
    print(
        "| Pool | Default |", " | ".join(arguments.parts), "|\n" + "|---" * (len(arguments.parts) + 2) + "|"
    )
    for name in arguments.pools:
        results = run_pool(pools[name], arguments)
        default = results.pop("default")
        cells = ["{:.1f} ({:.2f})".format(*default.mean(axis=0))]
        for scores in results.values():
            accuracy, loss = (scores - default).T
            standard_error = accuracy.std(ddof=1) / np.sqrt(len(accuracy))
            cells.append(f"{accuracy.mean():+.1f} ± {standard_error:.1f} ({loss.mean():+.2f})")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
