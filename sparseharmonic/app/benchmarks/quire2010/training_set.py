"""The input of a query strategy."""

from typing import NamedTuple

import numpy as np

from sparseharmonic.app.benchmarks.datasets import Array


class TrainingSet(NamedTuple):
    """A method may read ``y``, which is 0 or 1, only at the rows that it has queried."""

    X: Array
    y: Array
    kernel: Array
    seed: int

    def shuffle_rows(self) -> list[int]:
        return list(map(int, np.random.default_rng([self.seed, 1]).permutation(len(self.y))))

    def select_initial_rows(self, count: int) -> list[int]:
        """Return random rows, at most ``count``, until both classes are among them."""
        rows = self.shuffle_rows()[:count]
        others = np.flatnonzero(self.y[rows] != self.y[rows[0]])
        return rows[: others[0] + 1] if len(others) else rows
