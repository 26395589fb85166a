"""The number of responses that a goal takes, labels and checks together, and how often its claim is false.

    python bench/goal.py --data-dir DIR --work bench-results

Queries are independent of the checks, so runs that differ only in their checks share one sequence of labels. Its
predictions are cached in the work directory, keyed by the library's source. The part ``million`` is a plain call of
``run``, and ``--bargain`` requires the package ``bargain``.
"""

import argparse
import json
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pools

import sparseharmonic as sh
from sparseharmonic._utils.cache import compute_source_digest
from sparseharmonic.app.benchmarks import datasets
from sparseharmonic.evaluation import planning
from sparseharmonic.evaluation.assessment import Assessment, Predictions
from sparseharmonic.evaluation.goal import Goal, JobProgress, Step
from sparseharmonic.evaluation.validation_sample import ValidationSample

GOALS = {
    "banking77-615": 0.1,
    "pendigits": 0.05,
    "banking77-3000": 0.1,
    "mnist": 0.05,
    "letter": 0.1,
    "banking77": 0.1,
}


def extend_sample(sample: ValidationSample, count: int, y: Any, label_count: int = 0) -> ValidationSample:
    """Draw ``count`` more rows, and answer all drawn rows from ``y``."""
    sample = sample.add_batch(count, len(y), label_count)
    return replace(sample, labels=dict(zip(sample.drawn, y[sample.rows].tolist(), strict=True)))


class Trajectory:
    """A pool's rows in the order in which ``run`` requests labels, with the predictions after each batch.

    ``NAME-3000`` is a random subset, and ``NAME-615`` a subset of four random classes. Both use the class names.
    """

    def __init__(self, name: str, arguments: argparse.Namespace, noise: float = 0) -> None:
        self._path = arguments.work / f"{name}-{noise:g}-{compute_source_digest()}.trajectory.npz"
        self._cache = dict(np.load(self._path)) if self._path.exists() else {"rows": np.zeros(0, np.intp)}
        pool_name, _, subset_size = name.partition("-")
        self.X, self.y, self._graph = pools.load_dataset(pool_name, arguments.data_dir, arguments.work)
        self._prototypes, rng = None, np.random.default_rng(0)
        if subset_size:
            rows, classes = rng.permutation(len(self.y)), np.unique(self.y)
            if subset_size == "615":
                classes = np.sort(rng.choice(classes, 4, replace=False))
            rows = rows[np.isin(self.y[rows], classes)][: int(subset_size)]
            self.X, self.y, self._graph = self.X[rows], np.searchsorted(classes, self.y[rows]), None
            with np.load(arguments.data_dir / f"{pool_name}.npz") as arrays:
                self._prototypes = arrays["names"][classes].astype(np.float32)
        self.row_count, class_count = len(self.y), self.y.max() + 1
        shifts = (rng.random(self.row_count) < noise) * rng.integers(1, class_count, self.row_count)
        self.noisy_y = (self.y + shifts) % class_count
        self._learner: sh.ActiveLearner | None = None
        self._label_count = 0
        self.predict = cache(self._predict)

    def get_labeled_rows(self, count: int) -> Any:
        return self._cache["rows"][:count]

    def advance(self, count: int, step: Step) -> int:
        """Return the number of labels after ``step``."""
        stop = min(count + step.size, self.row_count)
        while count < stop:
            batch_size = min(planning.choose_batch_size(count), self.row_count - count)
            if count == len(self._cache["rows"]):
                rows = step.rows or self._get_learner(count).query(batch_size)
                self._cache["rows"] = np.append(self._cache["rows"], rows)
            count += batch_size
        return count

    def save(self) -> None:
        np.savez(self._path, **self._cache)

    def _predict(self, count: int) -> Predictions:
        if f"codes {count}" not in self._cache:
            proba = (learner := self._get_learner(count)).predict_proba()
            self._cache[f"codes {count}"] = learner.classes_[proba.argmax(axis=1)].astype(np.int16)
            self._cache[f"confidence {count}"] = proba.max(axis=1)
        codes, confidence = self._cache[f"codes {count}"].astype(np.intp), self._cache[f"confidence {count}"]
        return Predictions(tuple(range(self.y.max() + 1)), codes, confidence, self.get_labeled_rows(count))

    def _get_learner(self, count: int) -> sh.ActiveLearner:
        if self._learner is None:
            self._learner = sh.ActiveLearner(self._graph or sh.knn_graph(self.X, metric="cosine"))
            if self._prototypes is not None:
                self._learner.describe(range(len(self._prototypes)), self._prototypes)
        self._learner.forget(self._cache["rows"][count : self._label_count])
        rows, self._label_count = self._cache["rows"][self._label_count : count], count
        self._learner.teach(rows, self.noisy_y[rows])
        return self._learner


def simulate_run(trajectory: Trajectory, max_error: float, seed: int) -> dict[str, float]:
    """Execute the planner's steps. A recheck counts as a response, and does not change the model."""
    sample, label_count, rechecked, y = ValidationSample(str(seed)), 0, dict[int, bool](), trajectory.y

    def assess(sample: ValidationSample, label_count: int) -> Assessment:
        return Assessment(sample, trajectory.predict(label_count), label_count)

    while True:
        work = JobProgress(
            trajectory.row_count, trajectory.get_labeled_rows(label_count), rechecked, frozenset(), sample
        )
        step = planning.plan_next_step(Goal(max_error), work, cache(partial(assess, sample, label_count)))
        if step.kind == "end":
            break
        if step.kind == "label":
            label_count = trajectory.advance(label_count, step)
        elif step.kind == "recheck":
            rechecked = rechecked | {row: trajectory.noisy_y[row] != y[row] for row in step.rows}
        else:
            sample = extend_sample(sample, step.size, y, label_count)
    assessment = assess(sample, label_count)
    error = np.mean((assessment.predictions.codes != y) & ~assessment.checked)
    return {
        "answers": label_count + len(sample.drawn) + len(rechecked),
        "labels": label_count,
        "checks": len(sample.drawn),
        "true error": error,
        "met": not step.reason,
        "false claim": error > assessment.estimate_error(0.95).high,
    }


def benchmark_planner(trajectory: Trajectory, max_error: float, run_count: int) -> dict[str, Any]:
    try:
        records = [simulate_run(trajectory, max_error, seed) for seed in range(run_count)]
    finally:
        trajectory.save()
    columns = {key: [record[key] for record in records] for key in records[0]}
    summary = {
        key: (np.mean if key in ("met", "false claim") else np.median)(columns[key]) for key in columns
    }
    return summary | {"answers, 10% and 90%": np.quantile(columns["answers"], [0.1, 0.9]).tolist()}


def benchmark_bargain(trajectory: Trajectory, max_error: float, run_count: int) -> dict[int, float]:
    """Return the median total number of responses, for each number of random labels that train the proxy."""
    from BARGAIN import BARGAIN_A, Oracle, Proxy
    from sklearn.linear_model import LogisticRegression

    class PrecomputedProxy(Proxy):
        def __init__(self, labels: Any, confidence: Any) -> None:
            super().__init__(verbose=False)
            self.labels, self.confidence = labels, confidence

        def get_preds_and_scores(self, _: Any, rows: Any) -> tuple[Any, Any]:  # Vectorized, without threads.
            return self.labels[rows], self.confidence[rows]

    class TrueOracle(Oracle):
        def oracle_func(self, row: int, guess: Any) -> tuple[bool, Any]:
            return y[row] == guess, y[row]

        def get_pred(self, rows: Any, _: Any = None) -> Any:
            return y[rows]

    y, X, medians = trajectory.y, trajectory.X - trajectory.X.mean(axis=0), {}
    X = X / X.std()
    for count in (count for count in (250, 500, 1000, 2000, 4000) if 2 * count < len(y)):
        totals = []
        for seed in range(run_count):
            train, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [count])
            model = LogisticRegression(max_iter=300).fit(X[train], y[train])
            proba = model.predict_proba(X)
            proxy = PrecomputedProxy(model.classes_[proba.argmax(axis=1)], proba.max(axis=1))
            target = 1 - max_error * len(y) / len(rest)  # The training labels count as correct.
            cascade = BARGAIN_A(proxy, TrueOracle(False, 1), target, delta=0.05, verbose=False, seed=seed)
            totals.append(count + sum(cascade.process(rest, return_oracle_usage=True)[1]))
        medians[count] = float(np.median(totals))
    return medians


def benchmark_million_rows(max_error: float) -> dict[str, Any]:
    X, y = datasets.generate_classification(10**6)
    learner, start = sh.ActiveLearner(X), time.perf_counter()
    outcome = learner.run(y.__getitem__, max_error=max_error)
    return outcome._asdict() | {
        "seconds": time.perf_counter() - start,
        "true error": np.mean(learner.predict() != y),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[*GOALS, "million"], help="by default all")
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument(
        "--noise", type=float, default=0, help="the fraction of wrong labels; checks stay correct"
    )
    parser.add_argument("--max-error", type=float, help="overrides each pool's goal")
    parser.add_argument("--bargain", action="store_true", help="run BARGAIN instead")
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name == "million":
            result: Any = benchmark_million_rows(arguments.max_error or 0.1)
        else:
            benchmark = benchmark_bargain if arguments.bargain else benchmark_planner
            trajectory = Trajectory(name, arguments, arguments.noise)
            result = benchmark(trajectory, arguments.max_error or GOALS[name], arguments.runs)
        print(json.dumps({name: result}, default=float), flush=True)


if __name__ == "__main__":
    main()
