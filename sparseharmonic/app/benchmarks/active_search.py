"""Simulated active search for one class, beside the linear SVMs that are standard in screening."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.svm import LinearSVC

from sparseharmonic._utils.logging import log
from sparseharmonic.app.benchmarks.baselines import build_design_matrix
from sparseharmonic.app.benchmarks.comparison import Result, describe_search_leader
from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.inputs import LabeledPool
from sparseharmonic.app.benchmarks.settings import Settings
from sparseharmonic.learner import ActiveLearner

RECALLS = 0.5, 0.8, 0.95

#: Given the rows labeled so far and a batch size, it returns the next batch.
Selector = Callable[[list[int], int], Array]


class SvmParameters(NamedTuple):
    title: str  # In results.json.
    C: float
    positive_weight: float  # Total weight of the positives, relative to that of the negatives.


SEARCH_BASELINES = {
    "svm": SvmParameters("linear SVM", 1.0, 1.0),
    "asreview": SvmParameters("ASReview's SVM", 0.11, 9.8),
}


def create_learner_selector(learner: ActiveLearner, is_positive: Array) -> Selector:
    taught_count = 0

    def select_rows(rows: list[int], count: int) -> Array:
        nonlocal taught_count
        learner.teach(rows[taught_count:], is_positive[rows[taught_count:]].astype(int))
        taught_count = len(rows)
        return learner.query(count, find=1)

    return select_rows


def create_svm_selector(X: Any, is_positive: Array, parameters: SvmParameters) -> Selector:
    """Select the rows with the highest decision values. ``X`` should have a mean squared norm near 1."""

    def select_rows(rows: list[int], count: int) -> Array:
        labels = is_positive[rows]
        weights = np.where(labels, parameters.positive_weight / labels.sum(), 1 / (~labels).sum())
        svm = LinearSVC(C=parameters.C, random_state=0).fit(
            X[rows], labels, sample_weight=weights / weights.mean()
        )
        scores = svm.decision_function(X)
        scores[rows] = -np.inf
        return np.argsort(-scores, kind="stable")[:count]

    return select_rows


def build_svm_matrix(pool: LabeledPool) -> Any:
    """Return the words of a pool of texts, as in ASReview, or else the standardized features, at unit mean square."""
    words = pool.features.sparse_sources.get("words") if pool.features else None
    X = (build_design_matrix(pool) if words is None else words[:, np.unique(words.indices)]).astype(float)
    return X / np.sqrt((X * X).sum() / X.shape[0] or 1)


def run_search(
    select_rows: Selector, is_positive: Array, seed: int, budget: int, get_batch_size: Callable[[int], int]
) -> list[int]:
    """Return the rows labeled, from one random positive and one negative until the highest of ``RECALLS``."""
    rng = np.random.default_rng(seed)
    rows = [int(rng.choice(np.flatnonzero(mask))) for mask in (is_positive, ~is_positive)]
    while len(rows) < budget and is_positive[rows].sum() < RECALLS[-1] * is_positive.sum():
        rows += select_rows(rows, min(get_batch_size(len(rows)), budget - len(rows))).tolist()
    return rows


def count_labels_to_recall(recall: float, is_positive: Array, rows: list[int]) -> int | None:
    """Return the length of the shortest prefix of ``rows`` with this ``recall``, or None if there is none."""
    is_reached = np.cumsum(is_positive[rows]) >= recall * is_positive.sum()
    return int(is_reached.argmax()) + 1 if is_reached.any() else None


def simulate_search(
    pool: LabeledPool, learner_input: Any, settings: Settings, baseline_names: list[str]
) -> Result:
    """Search for the class or tag ``settings.find`` and return the search's keys of the result."""
    assert settings.find is not None
    if (index := pool.get_class_index(settings.find)) is None:
        raise ValueError(
            f"--find {settings.find!r} matches no row; the classes are {', '.join(pool.class_names[:20])}"
        )
    is_positive = pool.y == index if pool.y.ndim == 1 else pool.y[:, index]
    if is_positive.all() or not is_positive.any():
        raise ValueError(f"--find {settings.find!r} matches {'every' if is_positive.any() else 'no'} row")
    budget, X = min(settings.budget, len(pool.y)), build_svm_matrix(pool) if baseline_names else None
    labeled_rows: dict[str, list[list[int]]] = {}
    for seed in settings.seeds:
        log.info("trial %d of %d", seed - settings.seed + 1, settings.trials)
        selectors = {
            "find": create_learner_selector(
                ActiveLearner(learner_input, random_state=seed, device=settings.device), is_positive
            )
        }
        for parameters in (SEARCH_BASELINES[name] for name in baseline_names):
            selectors[parameters.title] = create_svm_selector(X, is_positive, parameters)
        for name, selector in selectors.items():
            rows = run_search(selector, is_positive, seed, budget, lambda _: settings.batch)
            labeled_rows.setdefault(name, []).append(rows)
    result: Result = {
        "find": settings.find,
        "in_class": int(is_positive.sum()),
        "recalls": RECALLS,
        "answers": {
            name: [
                [count_labels_to_recall(recall, is_positive, rows) for rows in trials] for recall in RECALLS
            ]
            for name, trials in labeled_rows.items()
        },
        "rows": labeled_rows,
        "positive_rows": np.flatnonzero(is_positive).tolist(),
    }
    return result | {"verdict": describe_search_leader(result, budget)}
