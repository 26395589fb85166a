"""Greedy batch selection with fantasy labels."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.scoring import compute_scores, find_best_index, find_top_indices
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.likelihoods.base import Likelihood

FANTASY_COUNT = 4
RESCORE_BLOCK_SIZE = 16


@dataclass(frozen=True, eq=False)
class Lookahead:
    """The posterior at m candidates and r points, which include the candidates' own.

    Each fantasy is one sequence of sampled labels. They share the covariance.
    """

    candidates: IntArray  # (m,) rows of the pool
    point_index: IntArray  # (m,) of each candidate's point
    offsets: FloatArray  # (m, classes) a candidate's mean minus that of its point
    nugget: FloatArray  # (m,)
    isolation: FloatArray  # (m,)
    covariance: FloatArray  # (m, r) G between the candidates' points and all points, before any fantasy label
    means: FloatArray  # (fantasies, r, classes)
    weights: FloatArray  # (r,) the number of rows that each point represents
    row_variance: FloatArray | None
    likelihood: Likelihood
    label_count: int
    #: The fantasy labels subtract `update_columns @ update_rows` from G, and `explained` from the variances.
    update_columns: FloatArray  # (m, fantasy labels)
    update_rows: FloatArray  # (fantasy labels, r)
    explained: FloatArray | float = 0
    min_variance: FloatArray | float = 0  # A smaller variance is rounding error.
    caches: dict[int, dict[str, Any]] = field(default_factory=dict)  # by fantasy

    def score_candidates(self, strategy: Strategy, indices: IntArray | None = None) -> FloatArray:
        """Return the scores of the candidates at `indices`, or of all, averaged over the fantasies."""
        indices = np.arange(len(self.candidates)) if indices is None else indices
        points, variance = self.point_index[indices], self._compute_variance()[indices]
        influence = self._compute_covariance_rows(indices)
        influence *= np.divide(1, variance, out=np.zeros(len(points)), where=variance > 0).astype(
            influence.dtype
        )[:, None]
        exact = np.flatnonzero(self.nugget[indices] == 0)  # Strategies add a candidate's own term themselves.
        influence[exact, points[exact]] = 0
        outlooks = (
            Outlook(
                self.candidates[indices],
                mean[points] + self.offsets[indices],
                variance,
                influence,
                mean,
                self.weights,
                self.row_variance,
                self.likelihood,
                self.caches.setdefault(fantasy, {}),
                self.label_count,
                self.isolation[indices],
            )
            for fantasy, mean in enumerate(self.means)
        )
        return np.mean([compute_scores(strategy, outlook) for outlook in outlooks], axis=0)

    def condition_on_fantasy(self, index: int, rng: np.random.Generator) -> "Lookahead":
        """Return the state after a rank-one update, with a label for the candidate sampled in each fantasy."""
        variances, point, means = self._compute_variance(), self.point_index[index], self.means
        if not variances[index] > 0:
            return self
        gain = self._compute_covariance_rows(np.array([index]))[0] / self.covariance.dtype.type(
            variances[index]
        )
        if class_count := means.shape[2]:
            expected = np.broadcast_to(means[:, point] + self.offsets[index], (FANTASY_COUNT, class_count))
            residuals = self.likelihood.sample_targets(expected, rng) - expected
            means = means + gain[:, None] * residuals.astype(means.dtype)[:, None, :]
        weights = self.weights.copy()
        weights[point] = max(weights[point] - 1, 0)
        column = self.covariance[:, point] - self.update_columns @ self.update_rows[:, point]
        return replace(
            self,
            update_columns=np.column_stack([self.update_columns, column]),
            update_rows=np.vstack([self.update_rows, gain]),
            explained=self.explained + column * gain[self.point_index],
            means=means,
            weights=weights,
            row_variance=None
            if self.row_variance is None
            else self.row_variance - variances[index] * gain**2,
            min_variance=np.maximum(self.min_variance, 100 * np.finfo(gain.dtype).eps * variances),
            caches={},
        )

    def select_greedily(
        self, strategy: Strategy, pending_count: int, count: int, rng: np.random.Generator
    ) -> IntArray:
        """Return `count` candidates, each the best after conditioning on fantasy labels for the earlier ones.

        The first `pending_count` candidates are being labelled already. A label seldom raises another candidate's
        score, so candidates are rescored only until no stale score exceeds the best new one (Minoux's lazy greedy).
        """
        remaining = np.arange(pending_count, len(self.candidates))
        state, scores, selected = self, self.score_candidates(strategy, remaining), np.zeros(count, np.intp)
        for index in range(pending_count):
            state = state.condition_on_fantasy(index, rng)
        for step in range(count):
            if step:
                state = state.condition_on_fantasy(selected[step - 1], rng)
            is_stale = np.full(len(remaining), state is not self)
            while is_stale[best := find_best_index(scores)]:
                block = np.flatnonzero(is_stale)[find_top_indices(scores[is_stale], RESCORE_BLOCK_SIZE)]
                scores[block], is_stale[block] = state.score_candidates(strategy, remaining[block]), False
            selected[step], remaining, scores = (
                remaining[best],
                np.delete(remaining, best),
                np.delete(scores, best),
            )
        return self.candidates[selected]

    def _compute_covariance_rows(self, indices: IntArray) -> FloatArray:
        rows = self.covariance[indices]
        if len(self.update_rows):
            rows -= self.update_columns[indices] @ self.update_rows
        return rows

    def _compute_variance(self) -> FloatArray:
        diagonal = self.covariance[np.arange(len(self.candidates)), self.point_index]
        variance = np.maximum(diagonal - self.explained, 0) + self.nugget
        return np.where(variance > self.min_variance, variance, 0)
