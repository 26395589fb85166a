"""A semi-supervised classifier for scikit-learn."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from sparseharmonic._utils.typing import BoolArray, FloatArray
from sparseharmonic.gp.priors import Prior
from sparseharmonic.integrations.estimator import (
    HarmonicEstimator,
    find_labeled_rows,
    match_minus_one,
    select_labels,
)
from sparseharmonic.integrations.scoring import make_labeled_scorer
from sparseharmonic.linalg import Solver
from sparseharmonic.model import Proportions


class HarmonicClassifier(ClassifierMixin, HarmonicEstimator):
    """Labels a pool from its few labelled rows, as a replacement for ``LabelPropagation`` and ``LabelSpreading``.

    Parameters
    ----------
    prior : str or Prior, default "biharmonic"
        ``"biharmonic"``, ``"harmonic"`` (the limit of ``LabelPropagation``), ``"rbf"``, or an instance.
    n_neighbors : int, default 10
        As in ``knn_graph``.
    metric : str, default "euclidean"
        As in ``knn_graph``. Under ``"cosine"`` the columns are not encoded or scaled.
    label_weight : float, optional
        A positive number makes the labels soft, as in ``LabelSpreading``, so that their neighbours can override them.
        It is the ``weight`` of ``ActiveLearner.teach``.
    missing_label : {"auto", -1, None}, default "auto"
        NaN, None and ``pd.NA`` always mark an unlabelled row. With -1, so do -1 and "-1", and with None those are a
        class. "auto" is -1, but refuses a ``y`` in which -1 may be a class: beside missing values, or beside 1 alone.
    class_proportions, solver, tol, random_state, as_is, device
        As in ``ActiveLearner``.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    label_distributions_ : ndarray of shape (n_samples, n_classes)
        The class probabilities of each row given to ``fit``.
    transduction_ : ndarray of shape (n_samples,)
        The most probable class of each of those rows.

    Notes
    -----
    scikit-learn's named scorers count −1 as a class, so use ``make_labeled_scorer`` in model selection.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> X = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]]
    >>> sh.HarmonicClassifier().fit(X, [0, -1, -1, 1, -1, -1]).transduction_
    array([0, 0, 0, 1, 1, 1])
    """

    def __init__(
        self,
        prior: str | Prior = "biharmonic",
        *,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        label_weight: float | None = None,
        missing_label: str | int | None = "auto",
        class_proportions: Proportions = None,
        solver: str | Solver = "auto",
        tol: float | None = None,
        random_state: Any = 0,
        as_is: bool = False,
        device: str = "cpu",
    ) -> None:
        self.prior = prior
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.label_weight = label_weight
        self.missing_label = missing_label
        self.class_proportions = class_proportions
        self.solver = solver
        self.tol = tol
        self.random_state = random_state
        self.as_is = as_is
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        """Propagate the labels in ``y`` over the rows of ``X``. ``missing_label`` says which rows have none."""
        X, y = self._validate_training_data(X, y)
        rows = find_labeled_rows(self._find_unlabeled(y))
        labels = select_labels(y, rows)
        check_classification_targets(labels)
        learner = self._create_learner(X, class_proportions=self.class_proportions)
        learner.teach(rows, labels, self.label_weight)
        self.label_distributions_ = learner.predict_proba()
        self.classes_ = np.unique(labels)
        self.transduction_ = self.classes_[self.label_distributions_.argmax(axis=1)]
        self._learner = learner
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the class probabilities of the rows of ``X``, with columns as in ``classes_``."""
        X = self._validate_features(X)
        return self._learner.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray[Any, Any]:
        """Return the most probable class of each row of ``X``."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on those rows of ``X`` that have a label in ``y``."""
        return make_labeled_scorer("accuracy")(self, X, y, sample_weight)

    def _find_unlabeled(self, y: Any) -> BoolArray:
        is_missing, is_minus_one = pd.isna(y), match_minus_one(y)
        if pd.isna(self.missing_label):
            return is_missing
        if self.missing_label not in ("auto", -1):
            raise ValueError(f"missing_label must be 'auto', -1 or None, got {self.missing_label!r}")
        if self.missing_label == "auto" and is_minus_one.any():
            classes = set(y[~(is_missing | is_minus_one)].tolist())
            if is_missing.any() or (classes and classes <= {1, "1", "+1"}):
                raise ValueError(
                    f"y has -1 beside {'missing values' if is_missing.any() else 'the single class 1'}: pass "
                    "missing_label=None if -1 is a class, or missing_label=-1 if it marks the unlabelled rows"
                )
        return is_missing | is_minus_one
