"""Candidate generation and screening for one query, and exact scores for given rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.lookahead import Lookahead
from sparseharmonic.acquisition.scoring import (
    compute_pointwise_scores,
    compute_scores,
    find_best_index,
    find_top_indices,
)
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.gp.coarse_posterior import CoarseProcess
from sparseharmonic.gp.covariance import DenseCovariance
from sparseharmonic.gp.posterior import Observations, Posterior
from sparseharmonic.likelihoods.base import Likelihood

# One round selects at most this many rows, given at most this many pending ones.
MAX_ROUND_SIZE = 256
# Every candidate is scored on SCREENING_SIZE random points, and the best SHORTLIST_SIZE on all points.
SCREENING_SIZE = 128
SHORTLIST_SIZE = 256
# The best candidates are correlated, so each additional selected or pending row adds this many to the shortlist.
SHORTLIST_INCREMENT = 32
# Under the RBF prior on a large pool, this many random rows represent the pool.
KERNEL_SAMPLE_SIZE = 1024
# Exact scores that need every row's variance take a solve per row.
MAX_EXACT_VARIANCES = 50_000


@dataclass(frozen=True, eq=False)
class Planner:
    """The selection is a function of the seed, the labels in their order, and the query's arguments."""

    strategy: Strategy
    process: CoarseProcess
    posterior: Posterior  # of the process's points
    likelihood: Likelihood
    label_count: int
    seed: int
    order: IntArray  # a permutation of the rows, which breaks ties
    get_isolation: Callable[[IntArray], FloatArray]  # of rows
    #: Returns the mean of rows minus that of their points, which have no individual features. None if it is zero.
    compute_offsets: Callable[[IntArray], FloatArray] | None = None

    def select_rows(self, available: BoolArray, pending: IntArray, count: int) -> IntArray:
        """Return `count` of the `available` rows."""
        rng, needs = np.random.default_rng([self.seed, 2, self.label_count]), self.strategy.needs
        rows, points = self._generate_candidates(available, count), self._all_points
        shortlist_size = SHORTLIST_SIZE + SHORTLIST_INCREMENT * (len(pending) + count - 1)
        if needs in ("mean", "variance"):
            if needs == "mean" and self.process.partition is not None:
                rows = np.concatenate([rows, self._find_better_members(rows, available)])
            scores = self._score_pointwise(rows)
            if count == 1 and not len(pending):
                return rows[[find_best_index(scores)]]
            # The best are often near-duplicates, so as many again are sampled from lower ranks.
            shortlist_size = min(shortlist_size, SHORTLIST_SIZE + 2 * count)
            ranked = find_top_indices(scores, max(10 * shortlist_size, len(rows) // 20))
            rows = rows[
                np.union1d(ranked[:shortlist_size], rng.permutation(ranked[shortlist_size:])[:shortlist_size])
            ]
            points = np.unique(self.process.get_points(np.concatenate([pending, rows])))
        elif not isinstance(self.posterior.prior, DenseCovariance):
            rows = rng.permutation(rows)[: KERNEL_SAMPLE_SIZE // 2 + count]
            points = np.union1d(self.order[:KERNEL_SAMPLE_SIZE], np.concatenate([pending, rows]))
        elif len(available) > self.strategy.max_exhaustive and len(rows) > shortlist_size:
            rows = rows[find_top_indices(self._screen_candidates(rows, rng), shortlist_size)]
        lookahead = self._create_lookahead(np.concatenate([pending, rows]), points)
        return lookahead.select_greedily(self.strategy, len(pending), count, rng)

    def condition_on_fantasies(self, rows: IntArray) -> "Planner":
        """Return the planner after sampling a label for each of `rows`."""
        rng, points = np.random.default_rng([self.seed, 3, self.label_count]), self.process.get_points(rows)
        offsets = self._get_offsets(rows)
        mean = self.posterior.mean[points] + offsets
        targets = self.likelihood.sample_targets(mean, rng) if self.likelihood.width else mean
        fantasies = Observations(points, targets - offsets, self.process.get_nugget(rows))
        observations = Observations._make(
            map(np.concatenate, zip(self.posterior.observations, fantasies, strict=True))
        )
        posterior = self.process.condition_on_points(observations, self.posterior.prior_mean)
        return replace(self, posterior=posterior, label_count=self.label_count + len(rows))

    def compute_utilities(self, rows: IntArray) -> FloatArray:
        """Return the scores of `rows`, summed over every point."""
        strategy, size = self.strategy, self.posterior.prior.size
        if strategy.needs == "mean" or (strategy.needs == "variance" and self.posterior.prior.explicit):
            return self._score_pointwise(rows)
        if strategy.needs == "row_variance" and size > MAX_EXACT_VARIANCES:
            raise ValueError(
                f"exact utilities of {type(strategy).__name__} take a solve for every point, "
                f"so they are limited to {MAX_EXACT_VARIANCES:,} points; this pool has {size:,}"
            )
        spans = split_range(len(rows), int(np.clip(2**25 // size, 16, 512)))
        return np.concatenate(
            [
                self._create_lookahead(rows[span], self._all_points).score_candidates(strategy)
                for span in spans
            ]
        )

    def _generate_candidates(self, available: BoolArray, count: int) -> IntArray:
        """Return every available row or, on a large pool, the most central available rows of each cluster."""
        partition, per_cluster = self.process.partition, 1
        if partition is None:
            return self.order[available[self.order]]
        required = min(int(np.count_nonzero(available)), SHORTLIST_SIZE + 2 * count)
        while len(rows := partition.select_central_rows(available, per_cluster)) < required:
            per_cluster *= 2
        return rows

    def _find_better_members(self, candidates: IntArray, available: BoolArray) -> IntArray:
        """Return the rows that outscore their cluster's candidate at the same mean. A score may depend on the row index."""
        score = replace(self, compute_offsets=None)._score_pointwise
        thresholds = np.full(len(self._all_points), -np.inf)
        np.maximum.at(thresholds, self.process.get_points(candidates), score(candidates))
        others = np.setdiff1d(np.flatnonzero(available), candidates, assume_unique=True)
        blocks = (others[span] for span in split_range(len(others), 1 << 15))
        return np.concatenate(
            [others[:0], *(rows[score(rows) > thresholds[self.process.get_points(rows)]] for rows in blocks)]
        )

    def _score_pointwise(self, rows: IntArray) -> FloatArray:
        variance = self._get_variance(rows) if self.strategy.needs == "variance" else np.zeros(0)
        return compute_pointwise_scores(self.strategy, self.likelihood, rows, self._get_mean(rows), variance)

    def _screen_candidates(self, rows: IntArray, rng: np.random.Generator) -> FloatArray:
        """Return approximate scores, summed over SCREENING_SIZE random points."""
        points, variance = self.process.get_points(rows), self._get_variance(rows)
        sample = rng.permutation(self._all_points)[:SCREENING_SIZE]
        covariance = np.ascontiguousarray(
            self.posterior.covariance(sample, self._all_points).T[points], np.float32
        )
        covariance[points[:, None] == sample] = 0
        outlook = Outlook(
            rows,
            self._get_mean(rows),
            variance,
            covariance / np.maximum(variance, 1e-30).astype(np.float32)[:, None],
            self._point_mean[sample],
            self._weights[sample] * (self._weights.sum() / max(self._weights[sample].sum(), 1)),
            self._get_point_variance(sample),
            self.likelihood,
            label_count=self.label_count,
            isolation=self.get_isolation(rows),
        )
        return compute_scores(self.strategy, outlook)

    def _create_lookahead(self, rows: IntArray, points: IntArray) -> Lookahead:
        posterior, row_points, weights = self.posterior, self.process.get_points(rows), self._weights[points]
        dtype = (
            np.float32
            if self.process.partition is not None and posterior.prior.flat_groups is None
            else np.float64
        )
        if len(points) < len(self._all_points):
            weights = weights * (self._weights.sum() / max(float(weights.sum()), 1))
        return Lookahead(
            rows,
            np.searchsorted(points, row_points),
            (self._get_mean(rows) - self._point_mean[row_points]).astype(dtype),
            self.process.get_nugget(rows),
            self.get_isolation(rows),
            np.ascontiguousarray(posterior.covariance(row_points, points), dtype),
            self._point_mean[None, points].astype(dtype, copy=False),
            weights,
            self._get_point_variance(points),
            self.likelihood,
            self.label_count,
            np.zeros((len(rows), 0), dtype),
            np.zeros((0, len(points)), dtype),
        )

    def _get_mean(self, rows: IntArray) -> FloatArray:
        return self.posterior.mean[self.process.get_points(rows)] + self._get_offsets(rows)

    def _get_offsets(self, rows: IntArray) -> FloatArray | float:
        if self.compute_offsets is None:
            return 0.0
        points = self.process.get_points(rows)
        offsets, others = self._representative_offsets[points], rows != self.process.representatives[points]
        if others.any():
            offsets[others] = self.compute_offsets(rows[others])
        return offsets

    def _get_variance(self, rows: IntArray) -> FloatArray:
        return self.posterior.variance[self.process.get_points(rows)] + self.process.get_nugget(rows)

    def _get_point_variance(self, points: IntArray) -> FloatArray | None:
        if self.strategy.needs != "row_variance":
            return None
        return self._get_variance(self.process.representatives[points])

    @cached_property
    def _representative_offsets(self) -> FloatArray:
        assert self.compute_offsets is not None
        return self.compute_offsets(self.process.representatives)

    @cached_property
    def _point_mean(self) -> FloatArray:
        return (
            self.posterior.mean
            if self.compute_offsets is None
            else self.posterior.mean + self._representative_offsets
        )

    @cached_property
    def _all_points(self) -> IntArray:
        return np.arange(self.posterior.prior.size)

    @cached_property
    def _weights(self) -> FloatArray:
        points, _, noise = self.posterior.observations
        weights = self.process.sizes.copy()
        weights[points[noise == 0]] = 0
        return weights
