"""The input of an acquisition strategy."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.likelihoods.base import Likelihood


@dataclass(frozen=True, eq=False)
class Outlook:
    """The posterior at m candidates and at r rows that represent the pool, for C classes. The arrays are read-only.

    G is the posterior covariance. Labelling candidate k with class c changes the mean at row i by
    ``influence[k, i] * (one_hot(c) - mean[k])``. A sum over the pool is the sum over the rows with `weights`, plus
    the candidate's own term, because its influence on itself is set to zero. A pointwise strategy gets only
    `candidates`, `mean` and, if it needs it, `variance`.

    Attributes
    ----------
    candidates : ndarray of shape (m,)
        Rows of the pool.
    mean : ndarray of shape (m, C)
    variance : ndarray of shape (m,)
        G[k, k]. It is zero at a hard label.
    influence : ndarray of shape (m, r)
        G[k, i] / G[k, k].
    row_mean : ndarray of shape (r, C)
    weights : ndarray of shape (r,)
        The number of points that each row represents. It is zero at a hard label.
    row_variance : ndarray of shape (r,) or None
        G[i, i], if the strategy needs it.
    target : Likelihood
        The kind of label.
    shared : dict
        A cache that is shared by all outlooks with the same rows.
    label_count : int
        The number of labels, without the sampled labels of the current batch.
    isolation : ndarray of shape (m,) or float
        The weight of each candidate in the search for unseen classes, from 0 to 4. It is 1 on a small pool.
    """

    candidates: IntArray
    mean: FloatArray
    variance: FloatArray
    influence: FloatArray
    row_mean: FloatArray
    weights: FloatArray
    row_variance: FloatArray | None
    target: Likelihood
    shared: dict[str, Any] = field(default_factory=dict)
    label_count: int = 0
    isolation: FloatArray | float = 1

    @cached_property
    def proba(self) -> FloatArray:
        """The probability of each class at each candidate, with shape (m, C)."""
        return self.target.clip_mean(self.mean)

    def total(self, power: int) -> FloatArray:
        """Return the sum over the whole pool of each candidate's influence to the `power` 1 or 2."""
        weights, factors = self.weights.astype(self.influence.dtype), [self.influence] * power
        return np.einsum(",".join(["ki"] * power) + ",i->k", *factors, weights) + (self.variance > 0)
