"""A pool-based query strategy for scikit-activeml."""

from typing import Any

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.gp.priors import Prior
from sparseharmonic.integrations.learner_cache import GraphSource, LearnerCache, LearnerOptions
from sparseharmonic.integrations.optional import require_module
from sparseharmonic.learner import ActiveLearner
from sparseharmonic.linalg import Solver

with require_module("skactiveml", "scikit-activeml"):
    from skactiveml.base import SingleAnnotatorPoolQueryStrategy
    from skactiveml.exceptions import MappingError
    from skactiveml.utils import is_labeled

__all__ = ["HarmonicSampling"]


class HarmonicSampling(SingleAnnotatorPoolQueryStrategy):
    """Selects the same queries as ``ActiveLearner``, inside scikit-activeml's loop.

    ``return_utilities=True`` takes a solve for each candidate. So beyond 3,000 candidates only the queries are scored and
    the others get −inf, except under ``"margin"`` and ``"random"``. Large pools need no subsampling:
    ``SubSamplingWrapper(exclude_non_subsample=True)`` would rebuild the graph at each call.

    Parameters
    ----------
    graph : Graph or callable, optional
        A graph with one point for each row of ``X``, or a function that builds one from the pool.
        The default is that of ``ActiveLearner``.
    missing_label : scalar, default NaN
        The value in ``y`` that marks an unlabelled row.
    target : {"class", "number"}, optional
        The default is "number" if ``query`` is given a ``reg`` or a label has a fractional part.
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
        missing_label: Any = np.nan,
        random_state: Any = 0,
        target: str | None = None,
    ) -> None:
        super().__init__(missing_label=missing_label, random_state=random_state)
        self.graph, self.prior, self.strategy, self.solver, self.tol = graph, prior, strategy, solver, tol
        self.target = target

    def query(
        self,
        X: Any,
        y: Any,
        candidates: Any = None,
        batch_size: int = 1,
        return_utilities: bool = False,
        *,
        clf: Any = None,
        fit_clf: bool = True,
        reg: Any = None,
        fit_reg: bool = True,
    ) -> IntArray | tuple[IntArray, FloatArray]:
        """Return ``batch_size`` unlabelled rows of ``X`` and, if asked, a row of utilities for each.

        ``candidates`` are row numbers. ``clf`` and ``reg`` are never used: they are accepted so
        that a loop written for another strategy runs as it is.
        """
        if np.ndim(candidates) > 1:
            raise MappingError("candidates must be row numbers of X: only points of the pool can be queried")
        # The base class cannot take sparse features, so it sees only their shape. The learner validates them.
        _, y, candidates, batch_size, return_utilities = self._validate_data(
            np.broadcast_to(0, np.shape(X)), y, candidates, batch_size, return_utilities
        )
        is_row_labeled = is_labeled(y, self.missing_label_)
        if candidates is None:
            candidates = np.flatnonzero(~is_row_labeled)
        elif is_row_labeled[candidates].any():
            raise ValueError(f"candidate {candidates[is_row_labeled[candidates]][0]} has a label already")

        has_fractions = y.dtype.kind == "f" and (y[is_row_labeled] % 1 != 0).any()
        target = self.target or ("number" if reg is not None or has_fractions else "class")
        options = LearnerOptions(
            self.graph, self.prior, self.strategy, self.solver, self.tol, self.random_state, target
        )
        if not hasattr(self, "_cache") or self._cache.options != options:
            self._cache: LearnerCache = LearnerCache(options)
        self._cache.set_pool(X)
        learner = self._cache.set_labels(np.flatnonzero(is_row_labeled), y[is_row_labeled])
        queries = learner.query(batch_size, candidates)
        if not return_utilities:
            return queries
        return queries, _build_utilities(learner, self._cache.strategy, candidates, queries, is_row_labeled)


def _build_utilities(
    learner: ActiveLearner,
    strategy: Strategy,
    candidates: IntArray,
    queries: IntArray,
    is_row_labeled: BoolArray,
) -> FloatArray:
    """Return the scores under the present labels, with each query raised to the top of its row.

    Where scoring every candidate would take too many solves, the others get −inf.
    """
    can_score_all = strategy.needs in ("nothing", "mean") or len(candidates) <= strategy.max_exhaustive
    scored = candidates if can_score_all else queries
    row_count = len(is_row_labeled)
    scores = np.full(row_count, np.nan)
    scores[candidates] = -np.inf
    scores[scored] = learner.utilities(scored) if is_row_labeled.any() else 0
    utilities = np.empty((len(queries), row_count))
    for row, query in zip(utilities, queries, strict=True):
        score, scores[query] = scores[query], np.nan
        row[:] = scores
        row[query] = max(score, np.nextafter(np.nanmax(scores, initial=-np.inf), np.inf))
    return utilities
