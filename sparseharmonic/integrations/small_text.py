"""A query strategy for small-text."""

from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.gp.priors import Prior
from sparseharmonic.integrations.learner_cache import GraphSource, LearnerCache, LearnerOptions
from sparseharmonic.integrations.optional import require_module
from sparseharmonic.linalg import Solver

with require_module("small_text", "small-text"):
    from small_text.base import LABEL_IGNORED, LABEL_UNLABELED
    from small_text.data.datasets import Dataset, DatasetView
    from small_text.query_strategies import QueryStrategy

__all__ = ["HarmonicSampling"]


class HarmonicSampling(QueryStrategy):
    """Selects the same queries as ``ActiveLearner``, inside small-text's ``PoolBasedActiveLearner``.

    To start with no labels, call ``initialize_data`` with two empty integer arrays and ``retrain=False``. A row that
    is labelled ``LABEL_IGNORED`` stays in the graph, and is not queried again.

    Parameters
    ----------
    graph : Graph or callable, optional
        A graph with one point for each row of the dataset, or a function that builds one from the pool.
        The default is that of ``ActiveLearner``.
    prior, strategy, solver, tol, random_state
        As in ``ActiveLearner``.
    """

    def __init__(
        self,
        *,
        graph: GraphSource = None,
        prior: str | Prior = "biharmonic",
        strategy: str | Strategy = "risk",
        solver: str | Solver = "auto",
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self._cache = LearnerCache(LearnerOptions(graph, prior, strategy, solver, tol, random_state))

    def query(
        self, clf: Any, dataset: Any, indices_unlabeled: Any, indices_labeled: Any, y: Any, n: int = 10
    ) -> IntArray:
        """Return ``n`` of ``indices_unlabeled``. ``dataset`` may also be a matrix of features.

        In multi-label mode ``y`` is a matrix, whose columns are taken as tags.
        """
        self._validate_query_input(indices_unlabeled, n)
        rows = np.asarray(indices_labeled)
        if sparse.issparse(y) or np.ndim(y) > 1:
            target, labels = "tags", sparse.csr_array(y) > 0
        else:
            is_labeled = (np.asarray(y) != LABEL_UNLABELED) & (np.asarray(y) != LABEL_IGNORED)
            target, rows, labels = "class", rows[is_labeled], np.asarray(y)[is_labeled]
        if target != self._cache.options.target:
            self._cache = LearnerCache(self._cache.options._replace(target=target))
        self._cache.set_pool(dataset.x if isinstance(dataset, Dataset | DatasetView) else dataset)
        return self._cache.set_labels(rows, labels).query(n, indices_unlabeled)

    def __str__(self) -> str:
        options = self._cache.options
        return f"HarmonicSampling(prior={options.prior!r}, strategy={options.strategy!r})"
