"""How much pruning, new points and wrong labels cost."""

import argparse
from typing import Any

import numpy as np
import pools
import timing
from timing import time_call, time_labels

import sparseharmonic as sh


def measure_pruning(arguments: argparse.Namespace) -> dict[str, Any]:
    """The query's risk reduction as a fraction of the best row's, at every fifth of 100 labels.

    Both learners leave out the novelty bonus, which would be counted as part of the reduction.
    """
    results = {}
    for name in ("usps", "synthetic-1e4", "isolet"):
        _, y, graph = pools.load_dataset(name, arguments.data_dir, arguments.work)
        learner = sh.ActiveLearner(graph, strategy=sh.Risk(novelty=0))
        exhaustive = sh.ActiveLearner(graph, strategy=sh.Risk(max_exhaustive=len(y), novelty=0))
        ratios = []
        for count in range(100):
            rows = learner.query()
            if count % 5 == 4 and len(learner.classes_) > 1:
                selected, best = exhaustive.utilities([rows[0], exhaustive.query()[0]])
                ratios.append(selected / best)
            for model in (learner, exhaustive):
                model.teach(rows, y[rows])
        results[name] = {"median": np.median(ratios), "tenth percentile": np.percentile(ratios, 10)}
    return results


def measure_growth(arguments: argparse.Namespace) -> dict[str, Any]:
    """MNIST's 10,000 test images as new points, and then 1% added to the pool."""
    X, y, *_ = pools.load_dataset("mnist", arguments.data_dir, arguments.work)
    timing.warm_up()
    learner = sh.ActiveLearner(X[:60_000])
    time_labels(learner, y, 10, 10)
    rows = learner.suspects().rows
    results = {
        "pool": np.mean(learner.predict() == y[:60_000]),
        "new": np.mean(learner.predict(X[60_000:]) == y[60_000:]),
    }
    rebuilt = []
    results["add"] = time_call(lambda: learner.add(X[60_000:60_600]))
    results["rebuild"] = time_call(lambda: rebuilt.append(sh.ActiveLearner(X[:60_600])))
    rebuilt[0].teach(rows, y[rows])
    for name, model in (("add", learner), ("rebuild", rebuilt[0])):
        results[f"predict after {name}"] = time_call(model.predict)
        results[f"accuracy after {name}"] = np.mean(model.predict() == y[:60_600])
    return results


def measure_wrong_labels(arguments: argparse.Namespace) -> dict[str, Any]:
    """Precision in the top 50, with 50 of 500 MNIST labels flipped. cleanlab gets 5-fold logistic regression."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    X, y, graph = pools.load_dataset("mnist", arguments.data_dir, arguments.work)
    X, learner = X / X.std(), sh.ActiveLearner(graph)
    results: dict[str, list[float]] = {"ours": [], "cleanlab": []}
    rows = np.random.default_rng(0).choice(len(y), 500, replace=False)
    for seed in range(5):
        rng, noisy_labels = np.random.default_rng(seed), y[rows]
        flipped = rng.choice(500, 50, replace=False)
        noisy_labels[flipped] = (noisy_labels[flipped] + rng.integers(1, 10, 50)) % 10
        learner.teach(rows, noisy_labels)
        results["ours"].append(np.isin(learner.suspects().rows[:50], rows[flipped]).mean())
        proba = cross_val_predict(
            LogisticRegression(alpha=10, max_iter=1000), X[rows], noisy_labels, method="predict_proba"
        )
        results["cleanlab"].append(
            np.isin(np.argsort(get_label_quality_scores(noisy_labels, proba))[:50], flipped).mean()
        )
    return {name: np.mean(values) for name, values in results.items()}


PARTS: dict[str, timing.Part] = {
    "pruning": measure_pruning,
    "growth": measure_growth,
    "wrong_labels": measure_wrong_labels,
}

if __name__ == "__main__":
    timing.run_part(__doc__, PARTS)
