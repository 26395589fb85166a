"""The input handling that the scikit-learn estimators share."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from sparseharmonic._utils.typing import BoolArray, IntArray
from sparseharmonic.gp.priors import PRIORS, RBF, Prior
from sparseharmonic.graph import get_neighbor_index
from sparseharmonic.learner import ActiveLearner, validation
from sparseharmonic.learner.pools import create_graph
from sparseharmonic.preprocessing import is_frame, to_pandas


class HarmonicEstimator(BaseEstimator):
    """The base class. A subclass sets the parameters that these methods read."""

    def _validate_features(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self, "transduction_")
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        X = to_pandas(X)
        dtype = getattr(X, "dtype", None)
        is_table = (
            is_frame(X) or isinstance(dtype, np.dtypes.StringDType) or bool(getattr(dtype, "names", None))
        )
        X = validate_data(
            self, X, accept_sparse="csr", reset=reset, skip_check_array=is_table, ensure_all_finite=finite
        )
        if reset or finite is True or self._learner.graph.features is None:
            return X
        # A test fold may have missing values where the training fold had none.
        return get_neighbor_index(self._learner.graph).features.impute_missing(X)

    def _validate_training_data(self, X: Any, y: Any) -> tuple[Any, Any]:
        if y is None:  # scikit-learn's estimator checks expect this wording.
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X, y = self._validate_features(X, reset=True), convert_labels(y)
        check_consistent_length(X, y)
        return X, y

    def _create_learner(self, X: Any, **options: Any) -> ActiveLearner:
        prior, seed = self._get_prior(), validation.validate_seed(self.random_state)
        if not isinstance(prior, RBF):
            X = create_graph(X, seed, self.as_is, self.n_neighbors, self.metric, self.device)
        return ActiveLearner(
            X, prior, solver=self.solver, tol=self.tol, random_state=seed, device=self.device, **options
        )

    def _get_prior(self) -> Prior:
        return validation.resolve_choice(getattr(self, "prior", "biharmonic"), PRIORS, Prior, "prior")

    def __sklearn_tags__(self) -> Any:
        tags, prior = super().__sklearn_tags__(), getattr(self, "prior", None)
        is_rbf = isinstance(prior, RBF) or prior == "rbf"
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(prior, RBF) and prior.precomputed
        # Missing values are imputed only where the columns are encoded.
        tags.input_tags.allow_nan = not (is_rbf or self.as_is or self.metric == "cosine")
        return tags


def convert_labels(y: Any) -> Any:
    """Return ``y`` as a one-dimensional array. Missing values stay missing, and never become the text "nan"."""
    if isinstance(y, list | tuple) and any(isinstance(label, str) for label in y):
        y = np.array([label if pd.isna(label) else str(label) for label in y], dtype=object)
    elif isinstance(getattr(y, "dtype", None), np.dtypes.StringDType):
        y = y.astype(object)
    return column_or_1d(y, warn=True)


def find_labeled_rows(is_unlabeled: BoolArray) -> IntArray:
    if is_unlabeled.all():
        raise ValueError(f"y has no labels: all {len(is_unlabeled):,} rows are marked as unlabelled")
    return np.flatnonzero(~is_unlabeled)


def select_labels(y: Any, rows: IntArray) -> Any:
    """Return ``y[rows]``, with a numeric dtype if only the missing values needed the object dtype."""
    return pd.Series(y[rows], dtype=object).infer_objects().to_numpy() if y.dtype == object else y[rows]


def match_minus_one(y: Any) -> BoolArray:
    """Return where ``y`` has scikit-learn's marker of an unlabelled row, as a number or as text."""
    return pd.Series(y, dtype=object).isin([-1, "-1"]).to_numpy()
