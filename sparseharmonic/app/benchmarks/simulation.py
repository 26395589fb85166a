"""Simulated labeling of one pool whose labels are known, by this package and by the baselines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, Protocol

import joblib
import numpy as np
from sklearn.preprocessing import normalize

from sparseharmonic import __version__
from sparseharmonic._utils.logging import log
from sparseharmonic._utils.parallel import get_threads
from sparseharmonic.app.benchmarks import active_search
from sparseharmonic.app.benchmarks.baselines import (
    BASELINES,
    BaselineLearner,
    build_design_matrix,
    select_baselines,
)
from sparseharmonic.app.benchmarks.comparison import Result, describe_leader
from sparseharmonic.app.benchmarks.datasets import (
    Array,
    compute_principal_components,
    compute_tfidf,
    is_count_matrix,
)
from sparseharmonic.app.benchmarks.inputs import LabeledPool, PoolSource, read_labeled_pool
from sparseharmonic.app.benchmarks.scoring import SCORINGS, Prediction
from sparseharmonic.app.benchmarks.settings import Settings
from sparseharmonic.graph import Graph, knn_graph
from sparseharmonic.learner import ActiveLearner
from sparseharmonic.preprocessing import FeatureMatrix


class Method(Protocol):
    def query(self, count: int) -> Array: ...

    def teach(self, rows: Array) -> None: ...

    def predict(self) -> Prediction: ...


class _LearnerMethod:
    """Adapts ``ActiveLearner`` to the label encoding of ``LabeledPool``."""

    def __init__(self, learner: ActiveLearner, pool: LabeledPool, target: str) -> None:
        self._learner, self._pool, self._target = learner, pool, target

    def query(self, count: int) -> Array:
        return self._learner.query(count)

    def teach(self, rows: Array) -> None:
        self._learner.teach(rows, _get_labels(self._pool.y, rows))

    def predict(self) -> Prediction:
        if self._target == "number":
            return Prediction(self._learner.predict())
        probabilities = self._expand_columns(self._learner.predict_proba())
        values = self._learner.predict()
        if self._target == "tags":
            values = self._expand_columns(values).astype(bool)
        return Prediction(values, probabilities)

    def _expand_columns(self, block: Array) -> Array:
        """Insert a zero column for each class or tag that the learner has not seen."""
        expanded = np.zeros((len(block), len(self._pool.class_names)), block.dtype)
        expanded[:, self._learner.classes_.astype(np.intp)] = block
        return expanded


def simulate_pool(source: PoolSource, settings: Settings, job_count: int = 1) -> Result:
    """Run the simulation and return its JSON-serializable result.

    The strategies run one after another, so that their timings are valid. Baselines run in ``job_count`` processes.
    """
    available = BASELINES[settings.target] if settings.find is None else active_search.SEARCH_BASELINES
    baseline_names = select_baselines(settings.baselines, available)
    seconds: dict[str, float] = {}
    with _measure_time(seconds, "load"):
        pool = read_labeled_pool(source, settings.target, settings.seed, settings.device)
    feature_count = 0 if pool.features is None else pool.features.matrix.shape[1]
    with _measure_time(seconds, "features"):
        pool = _preprocess_pool(pool, settings)
    if settings.find is None and settings.budget > len(pool.y):
        raise ValueError(f"the budget of {settings.budget:,} labels exceeds the pool's {len(pool.y):,} rows")
    learner_input: Any = pool.features
    if settings.prior != "rbf" or pool.adjacency is not None:
        log.info("building the graph of %s rows", f"{len(pool.y):,}")
        with _measure_time(seconds, "graph"):
            learner_input = _build_graph(pool, settings)

    def create_learner(strategy: str, seed: int) -> ActiveLearner:
        return ActiveLearner(
            learner_input,
            settings.prior,
            strategy,
            target=settings.target,
            tolerance=settings.tolerance,
            random_state=seed,
            device=settings.device,
        )

    result: Result = {
        "version": __version__,
        "settings": asdict(settings),
        "pool": {
            "points": len(pool.y),
            "features": feature_count,
            "edges": None if pool.adjacency is None else learner_input.weights.nnz // 2,
            "classes": _count_classes(pool.y, settings.target),
            "class_names": list(pool.class_names),
            "preprocessing": list(pool.preprocessing),
            "metric": pool.metric,
        },
        "seconds": seconds,
        "threads": get_threads(),
    }
    if settings.find is not None:
        return result | active_search.simulate_search(pool, learner_input, settings, baseline_names)

    result |= {"labels": settings.label_counts, "strategies": {}}
    for name in settings.strategies:
        trials: list[Result] = []
        result["strategies"][name] = trials
        for seed in settings.seeds:
            log.info("%s: trial %d of %d", name, len(trials) + 1, settings.trials)
            method = _LearnerMethod(create_learner(name, seed), pool, settings.target)
            trials.append(_run_trial(method, pool.y, settings))
    if settings.max_error is not None:
        result["goal"] = [
            _run_goal_trial(create_learner(settings.strategies[0], seed), pool, settings)
            for seed in settings.seeds
        ]
    result["peak_memory_bytes"] = _get_peak_memory()
    result["baselines"] = _run_baselines(baseline_names, pool, settings, job_count)
    constant = next(iter(available))  # The verdict needs it even if it was not selected.
    constant_trials = (
        result["baselines"].get(constant) or _run_baselines([constant], pool, settings, 1)[constant]
    )
    return result | {"verdict": describe_leader(result, constant_trials)}


def load_graph(source: PoolSource, settings: Settings) -> tuple[Graph, Array]:
    """Return the graph and the labels that ``simulate_pool`` would use."""
    pool = _preprocess_pool(
        read_labeled_pool(source, settings.target, settings.seed, settings.device), settings
    )
    return _build_graph(pool, settings), pool.y


def _preprocess_pool(pool: LabeledPool, settings: Settings) -> LabeledPool:
    """Subsample the rows, weight term counts and apply PCA. A graph is never subsampled."""
    if settings.max_rows is not None and len(pool.y) > settings.max_rows and pool.adjacency is None:
        step = f"a sample of the {len(pool.y):,} rows"
        pool = pool.select_rows(
            np.sort(np.random.default_rng(0).permutation(len(pool.y))[: settings.max_rows])
        )
        pool = replace(pool, preprocessing=(*pool.preprocessing, step))
    features, metric, steps = pool.features, pool.metric, pool.preprocessing
    if features is None:
        if settings.pca is not None:
            raise ValueError(f"--pca {settings.pca} needs features, and this pool is a graph without any")
        return pool
    if pool.adjacency is None and is_count_matrix(features.matrix):
        features, metric = (
            FeatureMatrix.from_data(normalize(compute_tfidf(features.matrix, log=True))),
            "cosine",
        )
        steps += ("log tf-idf of the sparse counts",)
    if settings.pca is not None:
        features = FeatureMatrix.from_data(compute_principal_components(features.matrix, settings.pca))
        steps += (f"{settings.pca} principal components",)
    return replace(pool, features=features, metric=metric, preprocessing=steps)


def _build_graph(pool: LabeledPool, settings: Settings) -> Graph:
    if pool.adjacency is not None:
        return Graph(pool.adjacency, features=pool.features)
    return knn_graph(pool.features, metric=pool.metric, random_state=settings.seed, device=settings.device)


def _run_trial(method: Method, y: Array, settings: Settings) -> dict[str, Any]:
    """Return one list for each metric, with a value for each label count, and the queries and timings."""
    rows: list[int] = []
    unlabeled = np.ones(len(y), dtype=bool)
    scores, query_seconds = [], []
    seconds: dict[str, float] = {}
    for label_count in settings.label_counts:
        while len(rows) < label_count:
            start = time.perf_counter()
            batch = method.query(min(settings.batch, label_count - len(rows)))
            method.teach(batch)
            query_seconds.append(time.perf_counter() - start)
            rows += batch.tolist()
        unlabeled[rows] = False
        with _measure_time(seconds, "predict"):
            prediction = method.predict()
        classes_found = {"classes_found": _count_classes(y[rows], settings.target)}
        scores.append(SCORINGS[settings.target].compute_scores(prediction, y, unlabeled) | classes_found)
    curves = {key: [score[key] for score in scores] for key in scores[0]}
    return curves | {"rows": rows, "query_seconds": query_seconds, "predict_seconds": seconds["predict"]}


def _run_baselines(names: list[str], pool: LabeledPool, settings: Settings, job_count: int) -> Result:
    if not names:
        return {}
    is_constant = all(BASELINES[settings.target][name].estimator == "constant" for name in names)
    X = np.zeros((len(pool.y), 1)) if is_constant else build_design_matrix(pool)
    trials = joblib.Parallel(1 if is_constant else job_count, return_as="generator")(
        joblib.delayed(_run_baseline_trial)(name, X, pool.y, len(pool.class_names), settings, seed)
        for name in names
        for seed in settings.seeds
    )
    results: Result = {name: [] for name in names}
    for index, trial in enumerate(trials):
        name = names[index // settings.trials]
        results[name].append(trial)
        if not is_constant:
            log.info("%s: trial %d of %d", name, len(results[name]), settings.trials)
    return results


def _run_baseline_trial(
    name: str, X: Any, y: Array, class_count: int, settings: Settings, seed: int
) -> Result:
    method = BaselineLearner(BASELINES[settings.target][name], X, y, settings.target, class_count, seed)
    return _run_trial(method, y, settings)


def _run_goal_trial(learner: ActiveLearner, pool: LabeledPool, settings: Settings) -> Result:
    """Run ``ActiveLearner.run`` to ``settings.max_error``, count what it asks for, and compute the true error."""
    assert settings.max_error is not None
    log.info("running to max_error=%g", settings.max_error)
    counts = {"labels": 0, "checks": 0}

    def create_oracle(key: str) -> Callable[[Array], Any]:
        def get_labels(rows: Array) -> Any:
            counts[key] += len(rows)
            return _get_labels(pool.y, rows)

        return get_labels

    outcome = learner.run(create_oracle("labels"), settings.max_error, check=create_oracle("checks"))
    values = _LearnerMethod(learner, pool, settings.target).predict().values
    if settings.target == "number":
        is_wrong = np.abs(values - pool.y) > settings.tolerance
    else:
        is_wrong = (values != pool.y).reshape(len(values), -1).any(axis=1)
    return counts | {
        "met": bool(outcome.met),
        "error_bound": float(outcome.high),
        "error": float(is_wrong.mean()),
    }


def _get_labels(y: Array, rows: Array) -> Any:
    return y[rows] if y.ndim == 1 else [np.flatnonzero(tags).tolist() for tags in y[rows]]


def _count_classes(y: Array, target: str) -> int:
    if target == "number":
        return 0
    return len(np.unique(y)) if target == "class" else int(y.any(axis=0).sum())


@contextmanager
def _measure_time(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0) + time.perf_counter() - start


def _get_peak_memory() -> int | None:
    """Return the peak resident set size of this process in bytes, or None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
