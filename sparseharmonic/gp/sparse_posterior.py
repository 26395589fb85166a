"""The Gaussian field on all nodes of a graph. Every sparse solve of the model is made here.

The model calls ``SparseField.condition``, and may pass ``initial_guess``, which evaluates the coarse posterior mean at any
rows. If ``tol`` is None, the biharmonic mean is computed in float32, and only until the predicted classes converge.
"""

from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.covariance import Covariance
from sparseharmonic.gp.posterior import Observations, Posterior
from sparseharmonic.gp.priors import Biharmonic, Prior
from sparseharmonic.gp.spectrum import get_grounding_vector
from sparseharmonic.linalg import Interpolator, Laplacian

InitialGuess = Callable[[IntArray], FloatArray]

# Early stopping: two approximations agree if the argmax differs in at most MAX_CLASS_CHANGE of the monitored rows,
# and the values differ by at most MAX_VALUE_CHANGE of their magnitude.
MONITORED_ROWS = 16_384
MAX_CLASS_CHANGE, MAX_VALUE_CHANGE = 0.003, 0.02
CHUNK_ENTRIES = 1 << 22  # of the initial guess
# A cut below the rounding error of a degree, as Gaussian weights give an outlier, must not prevent convergence.
NEGLIGIBLE_CUT = 1e-15


class SparseField:
    """A graph's prior on the rows. ``degrees`` are in units of the mean weight."""

    def __init__(self, prior: Prior, laplacian: Laplacian, degrees: FloatArray, tol: float | None) -> None:
        self.covariance: GraphCovariance
        if isinstance(prior, Biharmonic):
            assert prior.tau is not None
            self.covariance = BiharmonicCovariance(laplacian.shifted(prior.tau * laplacian.degrees), degrees)
            self._tol, self._stops_early = tol or 1e-4, tol is None
        else:
            self.covariance = HarmonicCovariance(laplacian, degrees)
            self._tol, self._stops_early = tol or 1e-7, False

    def condition(
        self,
        observations: Observations,
        prior_mean: FloatArray | None,
        initial_guess: InitialGuess | None = None,
    ) -> Posterior:
        return SparsePosterior(
            self.covariance, observations, prior_mean, self._tol, initial_guess if self._stops_early else None
        )


class GraphCovariance(Covariance):
    """A covariance with the sparse precision D N^power, where N = D⁻¹ L."""

    power: ClassVar[int]

    def __init__(self, laplacian: Laplacian, degrees: FloatArray) -> None:
        self.laplacian, self.degrees, self.size = laplacian, degrees, len(degrees)

    @cached_property
    def _unconstrained(self) -> Interpolator:
        return self.laplacian.interpolator([], negligible=NEGLIGIBLE_CUT)

    def build_sources(self, columns: IntArray) -> sparse.csc_array:
        """Return D⁻¹ times the unit vectors of ``columns``."""
        count = len(columns)
        return sparse.csc_array(
            (1 / self.degrees[columns], columns, np.arange(count + 1)), (self.size, count)
        )

    def entries(self, columns: IntArray, rows: IntArray, tol: float) -> FloatArray:
        parts = [columns[span] for span in split_range(len(columns), 32)]
        return np.vstack([self.product(part, np.eye(len(part)), tol)[rows].T for part in parts])

    def apply_precision(self, vector: FloatArray) -> FloatArray:
        for _ in range(self.power):
            vector = self.laplacian @ vector / self.laplacian.degrees
        return vector * self.degrees


class BiharmonicCovariance(GraphCovariance):
    """With L = Δ + τD, K is N⁻² D⁻¹: a column takes two solves."""

    power = 2

    def product(self, columns: IntArray, coefficients: FloatArray, tol: float) -> FloatArray:
        return self._unconstrained.respond(
            self._unconstrained.respond(self.build_sources(columns) @ coefficients, tol), tol
        )


class HarmonicCovariance(GraphCovariance):
    """K is an inverse of Δ, and each component's constant is free.

    With that constant free, every generalised inverse gives the same posterior. This one centres both sides,
    with small weights on low-degree nodes, which keeps K's entries small. A small constant keeps K definite.
    """

    power = 1
    flat_groups: IntArray

    def __init__(self, laplacian: Laplacian, degrees: FloatArray) -> None:
        super().__init__(laplacian, degrees)
        self.flat_groups = components = laplacian.graph.components
        weights = np.minimum(degrees, np.median(degrees))
        self._mean_weights = weights / np.bincount(components, weights)[components]
        self._component_mean = sparse.csr_array((self._mean_weights, (components, np.arange(self.size))))
        self._constant = np.bincount(components, get_grounding_vector(degrees, components) / degrees)[:, None]

    def product(self, columns: IntArray, coefficients: FloatArray, tol: float) -> FloatArray:
        flow = np.zeros((self._component_mean.shape[0], coefficients.shape[1]))
        np.add.at(flow, self.flat_groups[columns], coefficients)
        rhs = flow[self.flat_groups]
        rhs *= -self._mean_weights[:, None]
        np.add.at(rhs, columns, coefficients)
        rhs /= self.degrees[:, None]
        potential = self._unconstrained.respond(rhs, tol)
        potential += (self._constant * flow - self._component_mean @ potential)[self.flat_groups]
        return potential


class SparsePosterior(Posterior):
    """Its precision is the prior's plus that of the noise. Each point may be observed once.

    With an ``initial_guess``, the mean is improved from there only until the predicted classes converge.
    """

    prior: GraphCovariance

    def __init__(
        self,
        prior: GraphCovariance,
        observations: Observations,
        prior_mean: FloatArray | None,
        tol: float,
        initial_guess: InitialGuess | None = None,
    ) -> None:
        super().__init__(prior, observations, prior_mean)
        self._tol, self._initial_guess = tol, initial_guess

    @cached_property
    def interpolator(self) -> Interpolator:
        prior, (points, _, noise) = self.prior, self.observations
        with np.errstate(divide="ignore", over="ignore"):
            penalties = np.maximum(1 / (noise * prior.degrees[points]), 1e-300)
        return prior.laplacian.interpolator(points, penalties, prior.power, negligible=NEGLIGIBLE_CUT)

    def shares(self, point: int) -> FloatArray:
        """An observation's weight is the flow that it absorbs from a unit source at ``point``."""
        points, indices = self.observations.points, np.array([point])
        if point in self._fixed or self.unreached(indices)[0]:
            return 1.0 * (points == point)
        flow = -self.prior.apply_precision(self._covariance(indices, np.arange(self.prior.size))[0])
        return flow[points] + (points == point)

    def _update(self) -> FloatArray:
        if self._initial_guess is None or not self._residuals.size:
            return self.interpolator.extend(self._residuals, self._tol)
        initial_guess, size, width = self._initial_guess, self.prior.size, self._residuals.shape[1]
        prior_mean = np.broadcast_to(
            np.float32(0) if self.prior_mean is None else self.prior_mean, (size, width)
        )
        monitored = np.random.default_rng(0).choice(size, min(size, MONITORED_ROWS), replace=False)
        offset, initial = prior_mean[monitored], initial_guess(monitored).astype(np.float32)

        def compute_initial_guess() -> FloatArray:
            guess, components = np.empty((size, width), np.float32), self.prior.laplacian.graph.components
            for span in split_range(size, CHUNK_ENTRIES // width + 1):
                np.subtract(
                    initial_guess(np.arange(span.start, span.stop)), prior_mean[span], out=guess[span]
                )
            has_label = np.zeros(components.max() + 1, bool)
            has_label[components[self.observations.points]] = True
            guess[~has_label[components]] = 0
            return guess

        def is_close(columns: slice, first: FloatArray, second: FloatArray) -> bool:
            """Other columns keep their initial values, and the limits are proportional to the number of ``columns``."""
            previous, current, fraction = initial.copy(), initial.copy(), second.shape[1] / width
            previous[:, columns], current[:, columns] = (
                first + offset[:, columns],
                second + offset[:, columns],
            )
            change, magnitude = (np.abs(values).max(axis=1).sum() for values in (current - previous, current))
            return bool(
                np.mean(previous.argmax(axis=1) != current.argmax(axis=1)) <= MAX_CLASS_CHANGE * fraction
                and change <= MAX_VALUE_CHANGE * fraction * magnitude
            )

        return self.interpolator.approximate(self._residuals, compute_initial_guess, monitored, is_close)

    def _covariance(self, points: IntArray, others: IntArray) -> FloatArray:
        is_unreached = self.unreached(points)  # There the posterior equals the prior.
        block = np.empty((len(points), len(others)))
        block[~is_unreached] = self.interpolator.respond(
            self.prior.build_sources(points[~is_unreached]), self._tol
        )[others].T
        if is_unreached.any():
            block[is_unreached] = self.prior.entries(points[is_unreached], others, self._tol)
        return block
