"""A query strategy for modAL."""

from typing import Any

import numpy as np
import pandas as pd

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.gp.priors import Prior
from sparseharmonic.graph import Graph
from sparseharmonic.integrations.learner_cache import GraphSource, LearnerCache, LearnerOptions, convert_pool
from sparseharmonic.integrations.optional import require_module
from sparseharmonic.integrations.row_index import RowIndex, UnknownRowError
from sparseharmonic.linalg import Solver
from sparseharmonic.preprocessing import is_frame, stack_features

with require_module("modAL", 'modAL-python "scikit-learn<1.8"'):
    from modAL.models import ActiveLearner as ModalLearner

__all__ = ["HarmonicSampling"]

NO_ROWS = np.zeros(0, dtype=np.intp)


class HarmonicSampling:
    """Selects the same queries as ``ActiveLearner``, as the ``query_strategy`` of modAL's ``ActiveLearner``.

    modAL keeps no row indices, so rows are found in the pool by their values. You may delete labelled rows from
    ``X_pool`` or leave them in. An unknown row makes the adapter rebuild its pool from the current rows or, with ``pool``,
    is an error. It does not see labels taught with ``only_new=True``, gives no metrics, and serves no committees.

    Parameters
    ----------
    pool : array or frame, optional
        Every point, labelled or not. The default is the first ``X_pool`` followed by the learner's training rows.
        Give it if ``X_pool`` is only ever a subset of the unlabelled points.
    graph : Graph or callable, optional
        A graph with one point for each row of ``pool``, or a function that builds one from the pool.
        The default is that of ``ActiveLearner``.
    prior, strategy, solver, tol, random_state
        As in ``ActiveLearner``.
    """

    def __init__(
        self,
        *,
        pool: Any = None,
        graph: GraphSource = None,
        prior: str | Prior = "biharmonic",
        strategy: str | Strategy = "risk",
        solver: str | Solver = "auto",
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        if isinstance(graph, Graph) and pool is None:
            raise ValueError("a prebuilt graph needs pool= as well: the rows of its points, in order")
        self._cache = LearnerCache(LearnerOptions(graph, prior, strategy, solver, tol, random_state))
        self._pool = pool
        self._index: RowIndex | None = None
        self._labeled: IntArray = NO_ROWS
        self._candidates: IntArray = NO_ROWS
        self._queries: IntArray = NO_ROWS

    def __call__(self, learner: Any, X_pool: Any, n_instances: int = 1) -> tuple[IntArray, None]:
        """Return ``n_instances`` positions in ``X_pool``, and no metrics."""
        if not isinstance(learner, ModalLearner):
            raise ValueError(
                f"this strategy reads the labels of a modAL ActiveLearner, not of a {type(learner).__name__}"
            )
        candidates = convert_pool(X_pool)
        labels = np.asarray([] if learner.y_training is None else learner.y_training)
        if labels.size != len(labels):
            raise ValueError("multi-label data is not supported: each row must have one class")
        training = convert_pool(learner.X_training) if len(labels) else candidates[:0]
        try:
            self._locate_rows(training, candidates)
        except UnknownRowError:
            self._rebuild_pool(training, candidates)
            self._locate_rows(training, candidates)
        self._queries = self._cache.set_labels(self._labeled, labels.ravel()).query(
            n_instances, self._candidates
        )
        positions = np.flatnonzero(np.isin(self._candidates, self._queries))
        position_by_row = dict(zip(self._candidates[positions].tolist(), positions.tolist(), strict=True))
        return np.array([position_by_row[row] for row in self._queries.tolist()], dtype=np.intp), None

    def _locate_rows(self, training: Any, candidates: Any) -> None:
        if self._index is None:
            raise UnknownRowError("there is no pool yet")
        labeled = self._index.find_labeled(training, np.concatenate([self._labeled, self._queries]))
        previous = self._candidates
        hypotheses = [previous[~np.isin(previous, removed)] for removed in (labeled, self._queries)]
        self._candidates = self._index.find_candidates(candidates, labeled, [*hypotheses, previous])
        self._labeled = labeled

    def _rebuild_pool(self, training: Any, candidates: Any) -> None:
        pool = (candidates if self._pool is None else convert_pool(self._pool)).copy()
        index, candidate_count = RowIndex(pool), pool.shape[0]
        # A loop that deletes nothing has every training row among its candidates. In any other, they are extra points.
        if self._pool is None and not index.contains_rows(training):
            if is_frame(pool):
                pool = pd.concat([pool, pd.DataFrame(training, columns=pool.columns)], ignore_index=True)
            else:
                pool = stack_features(pool, training.to_numpy() if is_frame(training) else training)
            index = RowIndex(pool)
        self._index = None
        self._cache.set_pool(pool, copy=False)
        self._index, self._queries = index, NO_ROWS
        self._candidates, self._labeled = np.split(np.arange(pool.shape[0]), [candidate_count])
