"""Baselines: scikit-learn estimators with their default parameters, on actively or randomly selected labels."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.preprocessing import normalize, scale

from sparseharmonic.app.benchmarks.datasets import (
    Array,
    compute_principal_components,
    compute_tfidf,
    is_count_matrix,
)
from sparseharmonic.app.benchmarks.inputs import LabeledPool
from sparseharmonic.app.benchmarks.scoring import Prediction

# Active baselines use random labels until they have this many.
INITIAL_LABEL_COUNT = 10
# In a larger pool, each batch is selected from a random sample of this many unlabeled rows.
MAX_CANDIDATE_COUNT = 10_000
# Unit vectors are scaled to this mean squared norm, at which the default regularization does not underfit.
VECTOR_SQUARED_NORM = 20
SPECTRAL_DIMENSION = 32
MAX_RIDGE_COLUMN_COUNT = 256


class Baseline(NamedTuple):
    estimator: str
    sampling: str  # "margin", "variance" or "random"
    title: str


def _list_baselines(
    constant: str, constant_title: str, linear: tuple[str, str], sampling: str
) -> dict[str, Baseline]:
    estimators = [linear, ("forest", "random forest"), ("extra-trees", "extra trees")]
    return {constant: Baseline("constant", "random", constant_title)} | {
        f"{estimator}-{rule}": Baseline(estimator, rule, f"{title}, {rule}")
        for estimator, title in estimators
        for rule in (sampling, "random")
    }


_CLASSIFIERS = _list_baselines("majority", "majority class", ("logistic", "logistic regression"), "margin")
#: The baselines for each target. The first predicts a constant.
BASELINES = {
    "class": _CLASSIFIERS,
    "tags": _CLASSIFIERS,
    "number": _list_baselines("mean", "mean", ("ridge", "Bayesian ridge"), "variance"),
}


def select_baselines(requested: Sequence[str] | None, available: Mapping[str, Any]) -> list[str]:
    """Return the keys of ``available`` that ``requested`` names, in full or without their sampling suffix."""
    if requested is None:
        return list(available)
    selected = set()
    for name in set(requested) - {"none"}:
        matches = {key for key in available if name in (key, key.rpartition("-")[0]) and name}
        if not matches:
            raise ValueError(f"there is no baseline {name!r} here; choose from none, {', '.join(available)}")
        selected |= matches
    return [key for key in available if key in selected]


def build_design_matrix(pool: LabeledPool) -> Any:
    """Return the standardized features of ``pool``, beside the spectral embedding of any graph that it has."""
    blocks = [] if pool.features is None else [_standardize_features(pool.features.matrix, pool.metric)]
    if pool.adjacency is not None:
        blocks.append(_standardize_features(_embed_graph(pool.adjacency), "cosine"))
    if not any(map(sparse.issparse, blocks)):
        return np.asfortranarray(np.hstack(blocks), np.float32)  # Trees predict twice as fast in this order.
    matrix = sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr", dtype=np.float32)
    # scikit-learn's trees take 32-bit indices only.
    matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
    return matrix


def _standardize_features(X: Any, metric: str) -> Any:
    if sparse.issparse(X):
        X = normalize(compute_tfidf(X, log=True)) if is_count_matrix(X) else sparse.csr_array(X, dtype=float)
        X = X[:, np.unique(X.indices)]
        mean_square = (X.data**2).sum() / X.shape[0]
    else:
        X = np.asarray(X, dtype=np.float64)
        if metric != "cosine" and not np.allclose(np.linalg.norm(X, axis=1), 1, atol=0.01):
            # Indicator columns become 0/1, because standardizing would amplify the rare categories.
            low, high = X.min(axis=0), X.max(axis=0)
            return np.where(((low == X) | (high == X)).all(axis=0), low < X, scale(X))
        X = scale(normalize(X), with_std=False)
        mean_square = (X**2).sum() / len(X)
    return X * np.sqrt(VECTOR_SQUARED_NORM / (mean_square or 1))


def _embed_graph(adjacency: sparse.csr_array) -> Array:
    """Return the regularized spectral embedding, in which small components do not take up the leading vectors."""
    weights = sparse.csr_array(adjacency, dtype=float)
    degrees = weights.sum(axis=1)
    scaling = sparse.diags_array((degrees + (degrees.mean() or 1)) ** -0.5)
    initial = np.random.default_rng(0).normal(size=len(degrees))
    dimension = min(SPECTRAL_DIMENSION, len(degrees) - 1)
    return np.asarray(eigsh(scaling @ weights @ scaling, dimension, which="LA", v0=initial, tol=1e-3)[1])


class BaselineLearner:
    """One baseline in the simulation's loop. It reads ``y`` only at the rows passed to ``teach``."""

    def __init__(
        self, baseline: Baseline, X: Any, y: Array, target: str, class_count: int, seed: int
    ) -> None:
        if baseline.estimator == "ridge" and sparse.issparse(X):  # BayesianRidge takes dense input only.
            X = compute_principal_components(X, min(MAX_RIDGE_COLUMN_COUNT, min(X.shape) - 1))
        self._baseline, self._X, self._y, self._seed = baseline, X, y, seed
        self._target, self._class_count = target, class_count
        self._rng = np.random.default_rng(seed)
        self._unlabeled, self._labeled = self._rng.permutation(len(y)), np.zeros(0, np.intp)
        self._estimators: list[Any] = []

    def query(self, count: int) -> Array:
        if self._baseline.sampling == "random" or len(self._labeled) < INITIAL_LABEL_COUNT:
            return self._unlabeled[:count]
        candidates = self._unlabeled
        if len(candidates) > (candidate_count := max(MAX_CANDIDATE_COUNT, count)):
            candidates = self._rng.choice(candidates, candidate_count, replace=False)
        return candidates[np.argsort(-self._compute_uncertainty(self._X[candidates]), kind="stable")[:count]]

    def teach(self, rows: Array) -> None:
        self._labeled = np.concatenate([self._labeled, rows])
        self._unlabeled = self._unlabeled[~np.isin(self._unlabeled, rows)]
        self._estimators = []

    def predict(self) -> Prediction:
        """Predict the pool. Labeled rows keep their labels, as they do under ``ActiveLearner``."""
        probabilities = None
        if self._target == "number":
            values = self._get_estimators()[0].predict(self._X).astype(float)
        else:
            probabilities = self._predict_proba(self._X)
            values = probabilities.argmax(axis=1) if self._target == "class" else probabilities > 0.5
        values[self._labeled] = self._y[self._labeled]
        return Prediction(values, probabilities)

    def _compute_uncertainty(self, X: Any) -> Any:
        if self._target == "number":
            (estimator,) = self._get_estimators()
            if isinstance(estimator, BayesianRidge):
                return estimator.predict(X, return_std=True)[1]
            return np.std([tree.predict(X) for tree in estimator.estimators_], axis=0)
        probabilities = self._predict_proba(X)
        if self._target == "tags":
            return -np.abs(2 * probabilities - 1).min(axis=1)
        second, first = np.sort(probabilities, axis=1)[:, -2:].T
        return second - first

    def _predict_proba(self, X: Any) -> Array:
        estimators = self._get_estimators()
        probabilities = np.zeros((X.shape[0], self._class_count))
        if self._target == "class":
            probabilities[:, estimators[0].classes_] = estimators[0].predict_proba(X)
            return probabilities
        if len(estimators) == self._class_count:
            outputs = [(estimator.classes_, estimator.predict_proba(X)) for estimator in estimators]
        else:
            outputs = list(zip(estimators[0].classes_, estimators[0].predict_proba(X), strict=True))
        for tag, (classes, output) in enumerate(outputs):
            probabilities[:, tag] = output @ classes
        return probabilities

    def _get_estimators(self) -> list[Any]:
        """Return the fitted estimators. Only logistic regression needs one for each tag."""
        if not self._estimators:
            y = self._y[self._labeled]
            is_per_tag = self._target == "tags" and (
                self._baseline.estimator == "logistic" or y.shape[1] == 1
            )
            self._estimators = [self._fit_estimator(column) for column in (y.T if is_per_tag else [y])]
        return self._estimators

    def _fit_estimator(self, y: Array) -> Any:
        name, is_regression = self._baseline.estimator, self._target == "number"
        estimator: Any
        if name == "forest":
            estimator = (RandomForestRegressor if is_regression else RandomForestClassifier)(
                random_state=self._seed
            )
        elif name == "extra-trees":
            estimator = (ExtraTreesRegressor if is_regression else ExtraTreesClassifier)(
                random_state=self._seed
            )
        elif name == "ridge":
            estimator = BayesianRidge()
        elif name == "logistic" and (y != y[0]).any():
            estimator = LogisticRegression(max_iter=1000)
        else:
            estimator = DummyRegressor() if is_regression else DummyClassifier()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes is greater")
            return estimator.fit(self._X[self._labeled], y if is_regression else y.astype(np.intp))
