"""The two-step approximation (Jun and Nowak, 2016)."""

from dataclasses import dataclass

import numpy as np

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy


@dataclass(frozen=True)
class TwoStep(Strategy):
    """The expected reduction in risk when P(class) is sigmoid(2β h / G_ii), with h the mean for labels ±1.

    Points far from every label then count as uncertain. Several classes are treated one-vs-rest, and normalised.

    Parameters
    ----------
    beta : float, default 1.0
        The inverse temperature β. It applies to W divided by its mean non-zero weight.

    Raises
    ------
    ValueError
        If `beta` is not positive and finite.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.TwoStep(beta=2.0)
    TwoStep(beta=2.0)
    """

    beta: float = 1.0

    needs = "row_variance"

    def __post_init__(self) -> None:
        if not 0 < self.beta < np.inf:
            raise ValueError(f"beta must be positive and finite, got {self.beta!r}")

    def compute_marginals(self, mean: FloatArray, variance: FloatArray) -> FloatArray:
        """Return the class probabilities of points with this (points, classes) mean and variance."""
        sigmoids = self._compute_sigmoid(_to_signed(mean), variance[:, None])
        return sigmoids / sigmoids.sum(axis=1, keepdims=True)

    def score(self, outlook: Outlook) -> FloatArray:
        assert outlook.row_variance is not None
        row_variance, rows, signed = (
            outlook.row_variance,
            _to_signed(outlook.row_mean).T,
            _to_signed(outlook.mean),
        )
        probabilities = self.compute_marginals(outlook.mean, outlook.variance)
        current = self.compute_marginals(outlook.row_mean, row_variance).max(axis=1)

        def compute_gain(k: int) -> float:
            g = outlook.influence[k]
            variance = row_variance - g**2 * outlook.variance[k]
            base = rows - np.outer(signed[k], g)
            # Each class's sigmoid if it is the label, and if it is not.
            if_label, if_other = (
                self._compute_sigmoid(base + g, variance),
                self._compute_sigmoid(base - g, variance),
            )
            ranked = np.sort(np.pad(if_other, ((1, 0), (0, 0))), axis=0)
            best_other = np.where(if_other < ranked[-1], ranked[-1], ranked[-2])
            others = np.maximum(if_other.sum(axis=0) - if_other, best_other)
            return (
                probabilities[k] @ (np.maximum(if_label, best_other) / (others + if_label)) - current
            ) @ outlook.weights

        gains = np.array([compute_gain(k) for k in range(len(signed))]) + 1 - probabilities.max(axis=1)
        return np.where(outlook.variance > 0, gains, 0)

    def _compute_sigmoid(self, signed: FloatArray, variance: FloatArray) -> FloatArray:
        exponent = -2 * self.beta * signed / np.maximum(variance, 1e-100, dtype=float)
        return 1 / (1 + np.exp(np.minimum(exponent, 700)))


def _to_signed(mean: FloatArray) -> FloatArray:
    return 2 * mean - mean.sum(axis=1, keepdims=True)
