"""The methods that peers.py compares, behind one interface.

A method is a generator. It starts with no label and no list of classes, and after each step yields
the labelled rows so far and a function that returns class probabilities or scores for the pool,
with a column for each class seen, in sorted order.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from pools import GraphDataset
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.app.benchmarks.datasets import compute_principal_components

Steps = Iterator[tuple[list[int], Callable[[], Any]]]
LABEL_COUNTS = (20, 50, 100)
# ProbCover holds n × n distances, and sorts them.
MAX_PROBCOVER_ROWS = 20_000
# The herding methods compute a kernel on a sample of this size.
HERDING_SAMPLE_SIZE = 4000
# Larger pools get mini-batch k-means.
MAX_LLOYD_ROWS = 30_000


class NotApplicableError(Exception):
    """The method cannot take this pool."""


def run_learner(pool: GraphDataset, seed: int, batch: int = 1, **settings: Any) -> Steps:
    learner = sh.ActiveLearner(pool.graph, random_state=seed, **settings)
    rows: list[int] = []
    while True:
        queried = learner.query(batch)
        learner.teach(queried, pool.y[queried])
        rows += queried.tolist()
        yield rows, learner.predict_proba


def _encode_labels(pool: GraphDataset, rows: list[int]) -> Any:
    return np.unique(pool.y[rows], return_inverse=True)[1]


def _predict_one_class(pool: GraphDataset) -> Any:
    return np.ones((len(pool.y), 1))


def run_graphlearning(pool: GraphDataset, seed: int, model: str, measure: str, **settings: Any) -> Steps:
    """Its learner needs classes 0 to C − 1 from the start, so its model and acquisition are driven directly."""
    import graphlearning as gl

    estimator = getattr(gl.ssl, model)(sparse.csr_matrix(pool.graph.weights), **settings)
    acquisition = gl.active_learning.unc_sampling(measure)
    order = np.random.default_rng(seed).permutation(len(pool.y))
    rows = [int(order[0])]
    while True:
        codes = _encode_labels(pool, rows)
        if codes.max() == 0 and measure != "unc_2norm":  # A margin needs two classes.
            yield rows, partial(_predict_one_class, pool)
            rows.append(int(order[len(rows)]))
            continue
        scores = estimator.fit(np.array(rows), codes)
        yield rows, scores.copy
        unlabeled = np.setdiff1d(order, rows)
        rows.append(int(unlabeled[acquisition.compute(scores, unlabeled).argmax()]))


def _predict_logistic(X: Any, pool: GraphDataset, rows: list[int]) -> Any:
    from sklearn.linear_model import LogisticRegression

    if len(set(pool.y[rows])) == 1:
        return _predict_one_class(pool)
    return LogisticRegression(max_iter=1000).fit(X[rows], pool.y[rows]).predict_proba(X)


def _scale_features(pool: GraphDataset) -> Any:
    """Centre, and give the columns a mean variance of 1. Text is reduced to 100 components, as dense input is needed."""
    X = compute_principal_components(pool.X, 100) if sparse.issparse(pool.X) else pool.X - pool.X.mean(axis=0)
    return X / np.sqrt(X.var(axis=0).mean())


def run_logistic_margin(pool: GraphDataset, seed: int) -> Steps:
    from skactiveml.classifier import SklearnClassifier
    from skactiveml.pool import UncertaintySampling
    from sklearn.linear_model import LogisticRegression

    X, partial_labels = _scale_features(pool), np.full(len(pool.y), np.nan)
    strategy = UncertaintySampling(method="margin_sampling", random_state=seed)
    order = np.random.default_rng(seed).permutation(len(pool.y))
    rows: list[int] = []
    while True:
        if len(set(pool.y[rows])) < 2:
            row = order[len(rows)]
        else:
            classifier = SklearnClassifier(LogisticRegression(max_iter=1000), random_state=seed)
            (row,) = strategy.query(
                X, partial_labels, classifier.fit(X[rows], partial_labels[rows]), fit_clf=False
            )
        partial_labels[row] = pool.y[row]
        rows.append(int(row))
        yield rows, partial(_predict_logistic, X, pool, rows)


def run_coverage(pool: GraphDataset, seed: int, name: str) -> Steps:
    """These ignore the labels, so they query one batch for each label count. Logistic regression predicts."""
    import skactiveml.pool

    if name == "ProbCover" and len(pool.y) > MAX_PROBCOVER_ROWS:
        raise NotApplicableError("n × n")
    settings = {"n_classes": len(np.unique(pool.y))} if name == "ProbCover" else {}
    X, partial_labels = _scale_features(pool), np.full(len(pool.y), np.nan)
    if name == "ProbCover":  # Its default radii are meant for rows of unit length.
        X = X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-12)
    strategy = getattr(skactiveml.pool, name)(random_state=seed, **settings)
    rows: list[int] = []
    for count in LABEL_COUNTS:
        queried = strategy.query(X, partial_labels, batch_size=count - len(rows))
        partial_labels[queried] = pool.y[queried]
        rows += queried.tolist()
        yield rows, partial(_predict_logistic, _scale_features(pool), pool, rows)


def run_herding(pool: GraphDataset, seed: int, use_uncertainty: bool) -> Steps:
    """MaxHerding (Bae et al., 2024) on a sample of unit rows, with logistic regression to predict.

    With ``use_uncertainty`` it is UHerding (2025), without its temperature scaling: each row has the weight 1 − margin,
    and the kernel's radius is the least distance between labelled rows.
    """
    from sklearn.metrics.pairwise import euclidean_distances
    from sklearn.preprocessing import normalize

    X, sample = (
        _scale_features(pool),
        np.random.default_rng(seed).permutation(len(pool.y))[:HERDING_SAMPLE_SIZE],
    )
    squares, queried = euclidean_distances(normalize(X[sample]).astype(np.float32), squared=True), []
    for count in range(10, LABEL_COUNTS[-1] + 1, 10):
        weights, radius = np.ones(len(sample), np.float32), np.float32(1)
        if use_uncertainty and len(set(pool.y[sample[queried]])) > 1:
            top = np.sort(_predict_logistic(X, pool, sample[queried].tolist())[sample], axis=1)
            labeled_squares = squares[np.ix_(queried, queried)]
            weights, radius = (
                (1 - top[:, -1] + top[:, -2]).astype(np.float32),
                labeled_squares[labeled_squares > 0].min(),
            )
        kernel = np.exp(-squares / radius)
        while len(queried) < count:
            covered = kernel[queried].max(axis=0, initial=0)
            queried.append(int((np.maximum(kernel - covered, 0) @ weights).argmax()))
        yield sample[queried].tolist(), partial(_predict_logistic, X, pool, sample[queried].tolist())


def run_drop_query(pool: GraphDataset, seed: int) -> Steps:
    """scikit-activeml's DropQuery in batches of 10, with logistic regression."""
    from skactiveml.classifier import SklearnClassifier
    from skactiveml.pool import DropQuery
    from sklearn.linear_model import LogisticRegression

    X, partial_labels, strategy = (
        _scale_features(pool),
        np.full(len(pool.y), np.nan),
        DropQuery(random_state=seed),
    )
    classifier = SklearnClassifier(
        LogisticRegression(max_iter=1000), classes=np.unique(pool.y), random_state=seed
    )
    rows: list[int] = []
    while True:
        queried = strategy.query(X, partial_labels, classifier, batch_size=10)
        partial_labels[queried] = pool.y[queried]
        rows += queried.tolist()
        yield rows, partial(_predict_logistic, X, pool, rows)


def find_center_rows(X: Any, count: int, seed: int) -> tuple[Any, Any]:
    """Return the row nearest each of ``count`` k-means centres, and each row's centre."""
    from sklearn.cluster import KMeans, MiniBatchKMeans
    from sklearn.metrics import pairwise_distances_argmin

    model = (KMeans if X.shape[0] <= MAX_LLOYD_ROWS else MiniBatchKMeans)(
        count, n_init=1 if sparse.issparse(X) else 10, random_state=seed
    ).fit(X)
    return pairwise_distances_argmin(model.cluster_centers_, X), model.labels_


def run_k_means(pool: GraphDataset, seed: int) -> Steps:
    """It is given the budget, and restarts for each. Every row takes the label of its centre."""
    for count in LABEL_COUNTS:
        rows, clusters = find_center_rows(pool.X, count, seed)
        yield (
            rows.tolist(),
            np.eye(len(set(pool.y[rows])))[_encode_labels(pool, rows.tolist())[clusters]].copy,
        )


PWLL_TAUS = (1e-5, 1e-4, 1e-3, 1e-2)
PEERS: dict[str, Callable[[GraphDataset, int], Steps]] = {
    "Laplace": partial(run_graphlearning, model="laplace", measure="smallest_margin"),
    "Poisson": partial(run_graphlearning, model="poisson", measure="smallest_margin"),
    **{
        f"PWLL {tau:g}": partial(
            run_graphlearning, model="laplace", measure="unc_2norm", reweighting="poisson", tau=tau
        )
        for tau in PWLL_TAUS
    },
    "k-means": run_k_means,
    "logistic margin": run_logistic_margin,
    "TypiClust": partial(run_coverage, name="TypiClust"),
    "ProbCover": partial(run_coverage, name="ProbCover"),
    "MaxHerding": partial(run_herding, use_uncertainty=False),
    "UHerding": partial(run_herding, use_uncertainty=True),
    "DropQuery": run_drop_query,
}
METHODS = {name: partial(run_learner, strategy=name) for name in ("risk", "random")} | PEERS
