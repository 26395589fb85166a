"""What the adapters share: a learner that is synchronized with the pool and the labels of another framework."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic.acquisition.strategies import STRATEGIES, Strategy
from sparseharmonic.gp.priors import Prior
from sparseharmonic.graph import Graph
from sparseharmonic.learner import ActiveLearner, validation
from sparseharmonic.linalg import Solver
from sparseharmonic.preprocessing import is_frame, to_pandas, validate_features

type GraphSource = Graph | Callable[[Any], Graph] | None


class LearnerOptions(NamedTuple):
    graph: GraphSource
    prior: str | Prior
    strategy: str | Strategy
    solver: str | Solver
    tol: float | None
    random_state: Any
    target: str = "class"


class LearnerCache:
    """Keeps one learner between calls, and updates it incrementally.

    It holds its own copy of the pool. That makes the comparison exact, and isolates the learner from in-place edits.
    """

    def __init__(self, options: LearnerOptions) -> None:
        if not (options.graph is None or isinstance(options.graph, Graph) or callable(options.graph)):
            raise ValueError(
                "graph must be a Graph, or a function from features to a Graph, "
                f"got {type(options.graph).__name__}: wrap a weight matrix in Graph(W)"
            )
        self.options = options
        self.strategy: Strategy = validation.resolve_choice(
            options.strategy, STRATEGIES, Strategy, "strategy"
        )
        self.seed = validation.validate_seed(deepcopy(options.random_state))
        self.learner: ActiveLearner | None = None
        self._labels: dict[int, Any] = {}
        self._pool: Any = None
        self._row_count = 0

    def set_pool(self, X: Any, copy: bool = True) -> None:
        """Make ``X`` the pool. Pass ``copy=False`` if nothing will write to it."""
        source = self.options.graph
        if isinstance(source, Graph):
            row_count = X.shape[0] if hasattr(X, "shape") else len(X)
            if row_count != source.n_points:
                raise ValueError(
                    f"the pool has {row_count} rows, but the given graph has {source.n_points} points"
                )
            if self.learner is None:
                self._create_learner(source, None, row_count)
            return
        old, new = self._pool, convert_pool(X)
        if old is not None and are_pools_equal(old, new):
            return
        new, row_count = new.copy() if copy else new, new.shape[0]
        is_longer = old is not None and row_count > self._row_count
        if source is None and is_longer and are_pools_equal(old, new[: self._row_count]):
            assert self.learner is not None
            self._pool = None  # If add() is interrupted, the next call rebuilds the learner.
            self.learner.add(new[self._row_count :])
            self._pool, self._row_count = new, row_count
        elif source is None:
            self._create_learner(new, new, row_count)
        else:
            graph = source(new)
            if not isinstance(graph, Graph) or graph.n_points != row_count:
                raise ValueError(
                    f"the graph function must return a Graph of {row_count} points, got {graph!r:.80}"
                )
            self._create_learner(graph, new, row_count)

    def set_labels(self, rows: Any, labels: Any) -> ActiveLearner:
        """Return the learner, with exactly these labels. If a row is repeated, its last label is used."""
        assert self.learner is not None
        rows = validation.validate_rows(rows, self._row_count, "the labelled rows")
        requested = dict(
            zip(rows.tolist(), validation.LABEL_VALIDATORS[self.options.target](labels, rows), strict=True)
        )
        if stale := [row for row, label in self._labels.items() if requested.get(row) != label]:
            self.learner.forget(stale)
            self._labels = {row: label for row, label in self._labels.items() if requested.get(row) == label}
        if new := {row: label for row, label in requested.items() if row not in self._labels}:
            self.learner.teach(list(new), list(new.values()))
            self._labels = requested
        return self.learner

    def _create_learner(self, data: Any, pool: Any, row_count: int) -> None:
        _, prior, _, solver, tol, _, target = self.options
        learner = ActiveLearner(data, prior, self.strategy, solver, tol, self.seed, target=target)
        self.learner, self._labels, self._pool, self._row_count = learner, {}, pool, row_count


def convert_pool(X: Any) -> Any:
    """Return ``X`` as a pandas frame with a positional index, a canonical CSR array or a NumPy array."""
    if is_frame(X):
        return to_pandas(X).reset_index(drop=True)
    return validate_features(X) if sparse.issparse(X) else np.asarray(X)


def are_pools_equal(first: Any, second: Any) -> bool:
    """Return whether two results of ``convert_pool`` have the same type and values. NaN equals NaN."""
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    if sparse.issparse(first):
        return all(
            np.array_equal(getattr(first, name), getattr(second, name))
            for name in ("indptr", "indices", "data")
        )
    if is_frame(first):
        return bool(first.equals(second))
    is_float = first.dtype.kind == second.dtype.kind == "f"
    return np.array_equal(first, second) or (is_float and np.array_equal(first, second, equal_nan=True))
