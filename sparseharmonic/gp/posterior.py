"""Observations, and the interface of a Gaussian process posterior."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.gp.covariance import Covariance

# Represents the infinite variance of an unobserved group mean, in units of a typical variance.
INFINITE_VARIANCE = 1e10


class Observations(NamedTuple):
    """Real-valued targets at some points."""

    points: IntArray  # (l,)
    targets: FloatArray  # (l, c)
    noise: FloatArray  # (l,) variances; 0 makes the observation a hard constraint

    def select(self, indices: IntArray | BoolArray) -> "Observations":
        return Observations(self.points[indices], self.targets[indices], self.noise[indices])

    def merge_duplicates(self) -> "Observations":
        """Return equivalent observations with each point once. The noise must be positive."""
        points, inverse = np.unique(self.points, return_inverse=True)
        precision, sums = np.bincount(inverse, 1 / self.noise), np.zeros((len(points), self.targets.shape[1]))
        np.add.at(sums, inverse, self.targets / self.noise[:, None])
        return Observations(points, sums / precision[:, None], 1 / precision)


class Posterior(ABC):
    """An immutable Gaussian process, conditioned on the observations Y at the points l.

    With the prior's mean M and covariance K, and S = K_ll + noise, its mean and covariance are

        F = M + K_·l S⁻¹ (Y − M_l),    G = K − K_·l S⁻¹ K_l·.
    """

    def __init__(self, prior: Covariance, seen: Observations, prior_mean: FloatArray | None) -> None:
        self.prior, self.observations, self.prior_mean = prior, seen, prior_mean
        self._residuals = seen.targets if prior_mean is None else seen.targets - prior_mean[seen.points]
        self._fixed = seen.points[seen.noise == 0]

    @cached_property
    def mean(self) -> FloatArray:
        """F at every point. Read-only."""
        mean = self._update()
        if self.prior_mean is not None:
            mean += self.prior_mean
        mean[self._fixed] = self.observations.targets[self.observations.noise == 0]
        return mean

    def covariance(self, points: IntArray, others: IntArray) -> FloatArray:
        """Return ``G[points, others]``."""
        block = self._covariance(points, others)
        if self.prior.flat_groups is not None:
            unobserved = self.unreached(points)
            block[unobserved] += INFINITE_VARIANCE * (
                self.prior.flat_groups[points[unobserved], None] == self.prior.flat_groups[others]
            )
        if len(self._fixed):
            block[np.isin(points, self._fixed)] = 0
            block[:, np.isin(others, self._fixed)] = 0
        return block

    @cached_property
    def variance(self) -> FloatArray:
        """G's diagonal. Unless the prior is explicit, this takes a solve for every point."""
        blocks = np.array_split(np.arange(self.prior.size), -(-self.prior.size // 256))
        return np.concatenate([self.covariance(block, block).diagonal() for block in blocks])

    def unreached(self, points: IntArray) -> BoolArray:
        """Return a mask of the points whose group has a flat prior and no observation."""
        free = self.prior.flat_groups
        return (
            np.zeros(len(points), bool)
            if free is None
            else ~np.isin(free[points], free[self.observations.points])
        )

    @abstractmethod
    def shares(self, point: int) -> FloatArray:
        """Return the weight of each observation in the mean at ``point``."""

    @abstractmethod
    def _update(self) -> FloatArray:
        """Return F − M."""

    @abstractmethod
    def _covariance(self, points: IntArray, others: IntArray) -> FloatArray:
        """Return G, without the infinite variance of unobserved group means."""


class ScaledPosterior(Posterior):
    """The posterior of f = `scales` × g, given that of g conditioned on the observations divided by `scales`."""

    def __init__(self, unscaled: Posterior, observations: Observations, scales: FloatArray) -> None:
        super().__init__(unscaled.prior, observations, None)
        self.unscaled, self._scales = unscaled, scales

    def shares(self, point: int) -> FloatArray:
        return self.unscaled.shares(point) * self._scales[point] / self._scales[self.observations.points]

    def _update(self) -> FloatArray:
        mean = self.unscaled.mean
        return mean * self._scales.astype(mean.dtype)[:, None]

    def _covariance(self, points: IntArray, others: IntArray) -> FloatArray:
        return self.unscaled.covariance(points, others) * self._scales[points, None] * self._scales[others]
