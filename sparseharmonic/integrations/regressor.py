"""A semi-supervised regressor for scikit-learn."""

from typing import Any, Self

import pandas as pd
from sklearn.base import RegressorMixin

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.integrations.estimator import HarmonicEstimator, find_labeled_rows
from sparseharmonic.integrations.scoring import make_labeled_scorer
from sparseharmonic.linalg import Solver


class HarmonicRegressor(RegressorMixin, HarmonicEstimator):
    """Predicts a number for every row of a pool from its few labelled rows.

    Parameters
    ----------
    n_neighbors : int, default 10
        As in ``knn_graph``.
    metric : str, default "euclidean"
        As in ``knn_graph``. Under ``"cosine"`` the columns are not encoded or scaled.
    solver, tol, random_state, as_is, device
        As in ``ActiveLearner``.

    Attributes
    ----------
    transduction_ : ndarray of shape (n_samples,)
        The prediction for each row given to ``fit``.

    Examples
    --------
    >>> import numpy as np, sparseharmonic as sh
    >>> X = np.linspace(0, 1, 101)[:, None]
    >>> y = np.where(np.arange(101) % 10 == 0, 2 * X[:, 0], np.nan)
    >>> sh.HarmonicRegressor().fit(X, y).score(X, 2 * X[:, 0]) > 0.9
    True
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        solver: str | Solver = "auto",
        tol: float | None = None,
        random_state: Any = 0,
        as_is: bool = False,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.solver = solver
        self.tol = tol
        self.random_state = random_state
        self.as_is = as_is
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the numbers in ``y``. An unlabelled row has NaN, None or ``pd.NA``."""
        X, y = self._validate_training_data(X, y)
        rows = find_labeled_rows(pd.isna(y))
        learner = self._create_learner(X, target="number")
        learner.teach(rows, y[rows].astype(float))
        self.transduction_, self._learner = learner.predict(), learner
        return self

    def predict(self, X: Any) -> FloatArray:
        """Return a number for each row of ``X``."""
        X = self._validate_features(X)
        return self._learner.predict(X)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[FloatArray, FloatArray]:
        """Return a lower and an upper bound for each row of ``X``, with a coverage of about ``level``."""
        X = self._validate_features(X)
        return self._learner.predict_interval(X, level=level)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on those rows of ``X`` that have a number in ``y``."""
        return make_labeled_scorer("r2")(self, X, y, sample_weight)
