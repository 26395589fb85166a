"""Accuracy on sentence embeddings, in batches of 10: with class names, with weak labels, and with label errors.

Each finished trial is a line of ``WORK/knowledge.jsonl``, and a second run resumes from it.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pools
from peer_methods import find_center_rows

import sparseharmonic as sh

COUNTS = (50, 100, 200, 400)
CASES = ("plain", "k-means", "names", "shuffled", "guesses", "random", "wrong", "recheck", "wrong-recheck")


def generate_boundary_errors(X: Any, y: Any, seed: int) -> Any:
    """Return weak labels in which the quarter of each class nearest another centroid has that centroid's class."""
    centers = np.array([X[y == code].mean(axis=0) for code in range(y.max() + 1)])
    centers += np.random.default_rng(seed).normal(0, centers.std(axis=0), centers.shape)
    scores, true_entries = X @ centers.T, (np.arange(len(y)), y)
    margins = scores[true_entries].copy()
    scores[true_entries] = -np.inf
    margins -= scores.max(axis=1)
    thresholds = np.array([np.quantile(margins[y == code], 0.25) for code in range(len(centers))])
    return np.where(margins < thresholds[y], scores.argmax(axis=1), y)


def run_trial(pool: pools.GraphDataset, names: Any, case: str, seed: int) -> list[float]:
    """Return the accuracy without labels (NaN without hints), and after each count. A recheck counts as a label."""
    (X, y, graph), rng = pool, np.random.default_rng(seed)
    class_count, learner = y.max() + 1, sh.ActiveLearner(graph, random_state=seed)
    if case == "k-means":
        clusterings = (find_center_rows(X, count, seed) for count in COUNTS)
        return [np.nan, *(np.mean(y[rows][centers] == y) for rows, centers in clusterings)]
    if case in ("names", "shuffled"):
        learner.describe(np.arange(class_count) if case == "names" else rng.permutation(class_count), names)
    if case in ("guesses", "random"):
        learner.hint(generate_boundary_errors(X, y, seed) if case == "guesses" else rng.permutation(y))
    accuracy = [np.mean(learner.predict() == y) if len(learner.classes_) else np.nan]
    for count in range(10, COUNTS[-1] + 1, 10):
        rows = learner.query(10, recheck=True) if "recheck" in case else learner.query(10)
        errors = (rng.random(10) < 0.1) * rng.integers(1, class_count, 10) * ("wrong" in case)
        learner.teach(rows, (y[rows] + errors) % class_count)
        if count in COUNTS:
            accuracy.append(np.mean(learner.predict() == y))
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--pool", default="banking77", choices=pools.EMBEDDED)
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    pool, path = pools.load_dataset(args.pool, args.data_dir, args.work), args.work / "knowledge.jsonl"
    names = None if args.pool == "clinc-domains" else np.load(args.data_dir / f"{args.pool}.npz")["names"]
    path.touch()
    sh.set_threads(1)
    for case in args.cases:
        records = (json.loads(line) for line in path.read_text().splitlines())
        accuracies = [record["accuracy"] for record in records if record["trial"] == [args.pool, case]]
        for seed in range(len(accuracies), args.seeds):
            accuracies.append(run_trial(pool, names, case, seed))
            with open(path, "a") as file:
                file.write(json.dumps({"trial": [args.pool, case], "accuracy": accuracies[-1]}) + "\n")
        print(
            args.pool,
            case,
            len(accuracies),
            "seeds:",
            (100 * np.mean(accuracies, axis=0)).round(1),
            flush=True,
        )


if __name__ == "__main__":
    main()
