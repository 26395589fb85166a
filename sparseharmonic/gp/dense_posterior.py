"""Conditioning through the Cholesky factor L of S, which new observations extend.

Where each group has a mean with a flat prior, the means of the observed groups are estimated by
generalised least squares, as in universal kriging. With B marking their members and H = L⁻¹B, scaled to
columns of unit length, a point x has v = L⁻¹K_lx and r = B_x − Hᵀv, and G(x, z) = K_xz − v_xᵀv_z + r_xᵀr_z.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.covariance import Covariance, DenseCovariance
from sparseharmonic.gp.posterior import INFINITE_VARIANCE, Observations, Posterior

# L grows by whole blocks, so that its rounding errors are the is_equal however the observations arrived.
BLOCK_SIZE = 64
# Relative jitter on the diagonal: the default, and the fallback for numerically singular blocks.
JITTER = 1e-14, 1e-10

_solve = partial(linalg.solve_triangular, lower=True, check_finite=False)


class _Block(NamedTuple):
    lower: FloatArray  # these rows of L
    inverse: FloatArray  # these rows of L⁻¹
    whitened: FloatArray  # these rows of L⁻¹K_l·, if K is a DenseCovariance


class DensePosterior(Posterior):
    """K's entries must need no solve. Raises ``LinAlgError`` if S is not positive definite.

    The blocks of L for a common prefix of observations are reused from the `previous` posterior.
    """

    def __init__(
        self,
        prior: Covariance,
        observations: Observations,
        prior_mean: FloatArray | None = None,
        previous: "DensePosterior | None" = None,
    ) -> None:
        super().__init__(prior, observations, prior_mean)
        count = len(observations.points)
        self._blocks: list[_Block] = []
        self._explained: tuple[int, FloatArray | float] = 0, 0.0  # (count, Σ v² over the first count)
        if previous is not None and previous.prior is prior:
            old = previous.observations
            overlap = min(count, len(old.points))
            is_equal = (observations.points[:overlap] == old.points[:overlap]) & (
                observations.noise[:overlap] == old.noise[:overlap]
            )
            prefix_length = overlap if is_equal.all() else int(is_equal.argmin())
            self._blocks = previous._blocks[
                : None if prefix_length == count == len(old.points) else prefix_length // BLOCK_SIZE
            ]
            if previous._explained[0] <= prefix_length:
                self._explained = previous._explained

        self._lower = np.zeros((count, count))
        self._whitened = np.zeros((count, prior.size if isinstance(prior, DenseCovariance) else 0))
        precisions = np.zeros(count)
        for index, span in enumerate(split_range(count, BLOCK_SIZE)):
            if index == len(self._blocks):
                self._blocks.append(self._factorize_block(span))
            self._lower[span, : span.stop], inverse, self._whitened[span] = self._blocks[index]
            precisions[: span.stop] += np.einsum("ij,ij->j", inverse, inverse)

        self._groups = (
            np.zeros(0, np.intp)
            if prior.flat_groups is None
            else np.unique(prior.flat_groups[observations.points])
        )
        basis = self._solve_forward(self._get_membership(observations.points).T)
        self._lengths = np.linalg.norm(basis, axis=0)[:, None]
        self._basis = basis / self._lengths.T
        #: The largest ratio of prior to leave-one-out variance. Errors in K are amplified by this factor.
        self.amplification = float(
            (precisions * np.einsum("ij,ij->i", self._lower, self._lower)).max(initial=1)
        )
        #: The inverse leave-one-out variance of each observation.
        self.precisions = precisions - (self._solve_backward(self._basis) ** 2).sum(axis=1)

    @property
    def coefficients(self) -> FloatArray:
        """The weights of the observed points' columns in the mean."""
        return self._solve_coefficients(self._residuals)[0]

    @cached_property
    def variance(self) -> FloatArray:
        all_points, (points, _, noise) = np.arange(self.prior.size), self.observations
        if isinstance(self.prior, DenseCovariance):
            v, r = self._whiten_columns(all_points)
            variance = self.prior.diagonal(0) - np.einsum("ij,ij->j", v, v) + np.einsum("ij,ij->j", r, r)
            variance += INFINITE_VARIANCE * self.unreached(all_points)
        else:  # Each new observation costs O(n × observations) time and O(n) memory.
            start, explained = self._explained
            for span in split_range(len(points) - start, 16):
                unit_solutions = self._solve_backward(
                    np.eye(len(points), span.stop - span.start, -start - span.start)
                )
                explained = explained + (self.prior.product(points, unit_solutions, 0) ** 2).sum(axis=1)
            self._explained = len(points), explained
            variance = self.prior.diagonal(0) - explained
        variance[points[noise == 0]] = 0
        return np.maximum(variance, 0)

    def shares(self, point: int) -> FloatArray:
        return self._compute_influence(np.array([point]))[0][:, 0]

    def predict_leave_one_out(self, values: FloatArray) -> FloatArray:
        """Return the prediction at each observed point from the other points' `values`, with a zero prior mean."""
        has_neighbors = np.full(len(values), True)
        if (
            self.prior.flat_groups is not None
        ):  # The only observation of a group has no leave-one-out prediction.
            group = self.prior.flat_groups[self.observations.points]
            has_neighbors = np.bincount(group)[group] > 1
        mean = np.zeros(values.shape)
        mean[has_neighbors] = (
            values[has_neighbors]
            - self._solve_coefficients(values)[0][has_neighbors] / self.precisions[has_neighbors, None]
        )
        return mean

    def _factorize_block(self, span: slice) -> _Block:
        points, start = self.observations.points, span.start
        leading_factor = np.ascontiguousarray(self._lower[:start, :start])
        entries = self.prior.entries(points[span], points[: span.stop], 0)
        off_diagonal = _solve(leading_factor, entries[:, :start].T).T if start else entries[:, :0]
        schur_complement = (
            entries[:, start:] + np.diag(self.observations.noise[span]) - off_diagonal @ off_diagonal.T
        )
        try:
            diagonal_factor = np.linalg.cholesky(
                schur_complement + JITTER[0] * np.diag(entries[:, start:].diagonal())
            )
        except np.linalg.LinAlgError:
            diagonal_factor = np.linalg.cholesky(
                schur_complement + JITTER[1] * np.diag(entries[:, start:].diagonal())
            )
        solved = _solve(leading_factor, off_diagonal.T, trans="T").T if start else off_diagonal
        whitened = self._whitened[span]
        if isinstance(self.prior, DenseCovariance):
            whitened = _solve(
                diagonal_factor, self.prior.matrix[points[span]] - off_diagonal @ self._whitened[:start]
            )
        inverse = _solve(diagonal_factor, np.hstack([-solved, np.eye(len(diagonal_factor))]))
        return _Block(np.hstack([off_diagonal, diagonal_factor]), inverse, whitened)

    def _update(self) -> FloatArray:
        return self._evaluate_expansion(self.observations.points, *self._solve_coefficients(self._residuals))

    def _covariance(self, points: IntArray, others: IntArray) -> FloatArray:
        if len(others) * len(self.observations.points) <= 1 << 24:
            (v, r), (w, s) = self._whiten_columns(points), self._whiten_columns(others)
            block = self.prior.entries(points, others, 0)
            block -= v.T @ w
            return block + r.T @ s if len(r) else block
        influence, constants = self._compute_influence(points)
        columns, coefficients = (
            np.concatenate([self.observations.points, points]),
            np.vstack([-influence, np.eye(len(points))]),
        )
        return self._evaluate_expansion(columns, coefficients, constants)[others].T

    def _whiten_columns(self, points: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return v and r for these points."""
        if not isinstance(self.prior, DenseCovariance):
            v = self._solve_forward(self.prior.entries(self.observations.points, points, 0))
        elif len(points) == self.prior.size and (points == np.arange(len(points))).all():
            v = self._whitened
        else:
            v = self._whitened.take(points, axis=1)
        return v, self._get_membership(points) / self._lengths - self._basis.T @ v

    def _compute_influence(self, points: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return each observation's weight in the mean at the points, and the constants in their columns of G."""
        v, r = self._whiten_columns(points)
        return self._solve_backward(v + self._basis @ r), r / self._lengths

    def _solve_coefficients(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients of K's columns, and the groups' constants, that fit these values."""
        whitened = self._solve_forward(values)
        projections = self._basis.T @ whitened
        return self._solve_backward(whitened - self._basis @ projections), projections / self._lengths

    def _evaluate_expansion(
        self, columns: IntArray, coefficients: FloatArray, constants: FloatArray
    ) -> FloatArray:
        """Return ``K[:, columns] @ coefficients``, plus a constant on each observed group."""
        if not coefficients.size:
            return np.zeros((self.prior.size, coefficients.shape[1]))
        out = self.prior.product(columns, coefficients, 0)
        if self.prior.flat_groups is not None:
            table = np.zeros((self.prior.flat_groups.max() + 1, out.shape[1]))
            table[self._groups] = constants
            out += table[self.prior.flat_groups]
        return out

    def _get_membership(self, points: IntArray) -> FloatArray:
        free = self.prior.flat_groups
        return np.zeros((0, len(points))) if free is None else 1.0 * (self._groups[:, None] == free[points])

    def _solve_forward(self, block: FloatArray) -> FloatArray:
        return _solve(self._lower, block) if block.size else block

    def _solve_backward(self, block: FloatArray) -> FloatArray:
        return _solve(self._lower, block, trans="T") if block.size else block
