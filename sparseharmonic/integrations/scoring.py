"""A scikit-learn scorer that ignores the unlabelled rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, indexable  # The first is public, despite its name.

from sparseharmonic.integrations.estimator import (
    convert_labels,
    find_labeled_rows,
    match_minus_one,
    select_labels,
)
from sparseharmonic.preprocessing import to_pandas


def make_labeled_scorer(scoring: str | Callable[..., float] = "accuracy") -> Callable[..., float]:
    """Return a scikit-learn scorer that evaluates only the labelled rows.

    scikit-learn's own scorers count the marker −1 as a class, which the estimator never predicts.

    Parameters
    ----------
    scoring : str or callable, default "accuracy"
        Anything that ``sklearn.metrics.get_scorer`` accepts.

    Returns
    -------
    callable
        A value for ``scoring=`` in ``GridSearchCV`` or ``cross_val_score``. It ignores the rows whose label is
        missing, or is −1 where that is not among the fitted classes.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> X, y = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]], [0, -1, -1, 1, -1, -1]
    >>> sh.make_labeled_scorer("f1_macro")(sh.HarmonicClassifier().fit(X, y), X, y)
    1.0
    """
    return partial(score_labeled_rows, get_scorer(scoring))


def score_labeled_rows(
    scorer: Callable[..., float], estimator: Any, X: Any, y: Any, sample_weight: Any = None
) -> float:
    X, y, sample_weight = indexable(to_pandas(X), convert_labels(y), sample_weight)
    is_unlabeled = pd.isna(y)
    if is_classifier(estimator) and not match_minus_one(estimator.classes_).any():
        is_unlabeled |= match_minus_one(y)
    rows = find_labeled_rows(is_unlabeled)
    options = {} if sample_weight is None else {"sample_weight": np.asarray(sample_weight)[rows]}
    return float(scorer(estimator, _safe_indexing(X, rows), select_labels(y, rows), **options))
