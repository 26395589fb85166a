"""A semi-supervised model and an acquisition function for GraphLearning."""

from copy import copy
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.gp.priors import Prior
from sparseharmonic.graph import Graph
from sparseharmonic.integrations.lazy_array import LazyArray
from sparseharmonic.integrations.learner_cache import LearnerCache, LearnerOptions
from sparseharmonic.integrations.optional import require_module
from sparseharmonic.learner import ActiveLearner
from sparseharmonic.linalg import Solver

with require_module("graphlearning", "graphlearning"):
    from graphlearning.active_learning import acquisition_function
    from graphlearning.ssl import ssl

__all__ = ["HarmonicAcquisition", "HarmonicModel"]


class _LazyScores(LazyArray):
    """One fit's probabilities. GraphLearning fits after every label, but a query need not read them."""

    def __init__(self, learner: ActiveLearner, labeled_rows: IntArray, row_count: int, seed: int) -> None:
        self.learner = copy(learner)  # The copy shares the solves, but keeps these labels.
        self.labeled_rows, self.seed = labeled_rows, seed
        super().__init__(self._compute_scores, (row_count, int(learner.classes_.max(initial=1)) + 1))

    def _compute_scores(self) -> FloatArray:
        classes = self.learner.classes_
        if not len(classes):
            return np.full(self.shape, 1 / self.shape[1])
        scores = np.zeros(self.shape)
        scores[:, classes] = self.learner.predict_proba()
        return scores


class HarmonicModel(ssl):
    """Replaces ``graphlearning.ssl.laplace``, with one solver set-up for all fits.

    ``fit`` returns probabilities with a column for each class number, which are computed on
    first access; ``np.asarray`` makes a plain array of them. GraphLearning's own acquisition functions
    work with this model too.

    Parameters
    ----------
    W : sparse matrix, graphlearning.graph or Graph
        The symmetric weights.
    class_priors : array, optional
        Class proportions for GraphLearning's own volume projection in ``predict``.
    prior, strategy, solver, tol, random_state
        As in ``ActiveLearner``. ``HarmonicAcquisition`` uses the ``strategy``.
    """

    def __init__(
        self,
        W: Any = None,
        class_priors: Any = None,
        *,
        prior: str | Prior = "biharmonic",
        strategy: str | Strategy = "risk",
        solver: str | Solver = "auto",
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self._cache = LearnerCache(LearnerOptions(Graph, prior, strategy, solver, tol, random_state))
        super().__init__(W, class_priors)
        kind = prior if isinstance(prior, str) else type(prior).__name__.lower()
        self.name, self.accuracy_filename = f"sparseharmonic ({kind})", f"_sparseharmonic_{kind}"

    def set_graph(self, W: Any) -> None:
        """Use another graph from the next fit on."""
        is_own_graph = isinstance(W, Graph)
        super().set_graph(W.weights if is_own_graph else W)
        self._cache = LearnerCache(self._cache.options._replace(graph=W if is_own_graph else Graph))

    def _fit(self, train_ind: Any, train_labels: Any, all_labels: Any = None) -> _LazyScores:
        rows, labels = _validate_indices(train_ind, "indices"), _validate_indices(train_labels, "labels")
        self._cache.set_pool(self.graph.weight_matrix)
        learner = self._cache.set_labels(rows, labels)
        return _LazyScores(learner, rows, self.graph.num_nodes, self._cache.seed)


class HarmonicAcquisition(acquisition_function):
    """Makes GraphLearning's ``active_learner``, with its default policy, select the same queries as ``ActiveLearner``.

    The values are ranks: ``batch_size`` down to 1 for the queries, and seeded random numbers below 1
    for the other candidates.

    Parameters
    ----------
    batch_size : int, default 1
        The number of queries to plan. Give the same value to ``select_queries``, which does not pass it on.
        A larger batch is filled with random candidates.
    picker : HarmonicModel, optional
        The model that selects the queries, if the active learner's own is not a ``HarmonicModel``.
    """

    def __init__(self, batch_size: int = 1, picker: HarmonicModel | None = None) -> None:
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, got {batch_size!r}")
        if not (picker is None or isinstance(picker, HarmonicModel)):
            raise ValueError(f"picker must be a HarmonicModel, got {type(picker).__name__}")
        self.batch_size, self._picker = batch_size, picker
        self._rows = self._labels = np.zeros(0)
        self._picker_scores: _LazyScores | None = None

    def update(self, query_ind: Any, query_labels: Any) -> None:
        """Pass new labels on to ``picker``, if there is one."""
        if self._picker is not None:
            rows, labels = np.append(self._rows, query_ind), np.append(self._labels, query_labels)
            self._picker_scores = self._picker.fit(rows, labels)
            self._rows, self._labels = rows, labels

    def compute(self, u: Any, candidate_ind: Any) -> FloatArray:
        """Return a value for each candidate; the highest are the queries, in order."""
        scores = u if self._picker_scores is None else self._picker_scores
        if not isinstance(scores, _LazyScores):
            raise ValueError(
                "the active learner's model is not a HarmonicModel: use one, or pass picker=HarmonicModel(W)"
            )
        values = np.random.default_rng(scores.seed).random(len(scores))
        values[scores.labeled_rows] = -1
        is_candidate = np.zeros(len(scores), dtype=bool)
        is_candidate[candidate_ind] = True
        count = min(self.batch_size, int(np.count_nonzero(is_candidate & (values >= 0))))
        values[scores.learner.query(count, candidate_ind)] = np.arange(count, 0, -1)
        return values[candidate_ind]


def _validate_indices(values: Any, name: str) -> IntArray:
    """Return non-negative integers, which are floats after GraphLearning appends them to an empty array."""
    array = np.ravel(values)
    if (
        array.dtype.kind not in "biuf"
        or not (np.isfinite(array) & (array >= 0) & (array == np.floor(array))).all()
    ):
        raise ValueError(f"GraphLearning's {name} must be non-negative integers, got {array!r:.80}")
    return array.astype(np.intp)
