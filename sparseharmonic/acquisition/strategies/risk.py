"""Expected risk minimisation (Zhu, Lafferty and Ghahramani, 2003)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.simd import MAX_LANES, load, make_width, maximum, minimum, store, where_less, zeros
from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy
from sparseharmonic.acquisition.strategies.variance import TagVariance, Variance
from sparseharmonic.likelihoods.base import Likelihood
from sparseharmonic.likelihoods.calibration import project_to_simplex

BLOCK_SIZE = 1 << 21  # candidates × rows × classes per thread task


@dataclass(frozen=True)
class Risk(Strategy):
    """The expected reduction of the risk Σ (1 − highest probability), plus a bonus for finding unseen classes.

    Parameters
    ----------
    max_exhaustive : int, default 3000
        On a pool of at most this many rows, every row is a candidate.
    novelty : float, optional
        The bonus is `novelty` × the unlabelled rows × the candidate's isolation × (1 − Σ probability²). Under the
        biharmonic prior the default is 0.004 × (1 − the fraction of labels that are alone in their class)², and
        otherwise 0.

    Raises
    ------
    ValueError
        If `novelty` is negative or not finite.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.Risk(novelty=0.01)
    Risk(max_exhaustive=3000, novelty=0.01)
    """

    max_exhaustive: int = Strategy.max_exhaustive
    novelty: float | None = None

    def __post_init__(self) -> None:
        if self.novelty is not None and not 0 <= self.novelty < np.inf:
            raise ValueError(f"novelty must be finite and not negative, got {self.novelty!r}")

    def serving(self, likelihood: Likelihood) -> Strategy:
        """For numbers and tags the risk is the squared error."""
        return self if likelihood.exclusive else Variance() if likelihood.continuous else TagVariance()

    def score(self, outlook: Outlook) -> FloatArray:
        influence, dtype = np.ascontiguousarray(outlook.influence), outlook.influence.dtype
        mean, proba = (np.ascontiguousarray(part, dtype) for part in (outlook.mean, outlook.proba))
        if "risk" not in outlook.shared:
            outlook.shared["risk"] = _pack_rows(outlook.row_mean, outlook.weights, dtype)
        table, full_blocks = outlook.shared["risk"].astype(dtype, copy=False), influence.shape[1] // MAX_LANES
        tail = np.zeros((len(influence), MAX_LANES), dtype)
        tail[:, : influence.shape[1] % MAX_LANES] = influence[:, full_blocks * MAX_LANES :]

        def score_block(span: slice) -> FloatArray:
            parts = ((influence, table[:full_blocks]), (tail, table[full_blocks:]))
            arguments = mean[span], proba[span], make_width(MAX_LANES)
            return np.add(*(_compute_gains(g[span], rows, *arguments) for g, rows in parts))

        blocks = split_range(len(mean), max(16, BLOCK_SIZE // max(table.size, 1)))
        reduction = np.concatenate(thread_map(score_block, blocks)) + 1 - outlook.proba.max(axis=1)
        impurity = 1 - (outlook.proba**2).sum(axis=1)
        bonus = (self.novelty or 0) * outlook.weights.sum() * outlook.isolation * impurity
        return np.where(outlook.variance > 0, reduction + bonus, 0)


def _pack_rows(row_mean: FloatArray, weights: FloatArray, dtype: Any) -> FloatArray:
    """For each block of MAX_LANES rows: a vector for each class, the missing mass, the top probability, the weight."""
    count, classes = row_mean.shape
    table = np.zeros((classes + 3, count + -count % MAX_LANES), dtype)
    table[:classes, :count] = row_mean.T
    mean = table[:classes]
    table[classes] = 1 - mean.sum(axis=0)
    table[classes + 1] = project_to_simplex(mean.T).max(axis=1)
    table[classes + 2, :count] = weights
    return np.ascontiguousarray(table.reshape(len(table), -1, MAX_LANES).transpose(1, 0, 2))


@jit_kernel
def _compute_gains(
    influence: FloatArray,
    table: FloatArray,
    mean: FloatArray,
    proba: FloatArray,
    width: tuple[int, ...],
) -> FloatArray:
    """Return Σ_i weight_i (Σ_c proba_kc × top probability of row i after label c − its current top).

    For any label, row i first becomes F_i − g F_k, and its missing mass changes by the same
    amount; label c then adds g to entry c alone. So the sum and the two largest entries are found
    once, and each label costs O(1). This holds for either sign of g, the influence.
    """
    count, classes = mean.shape
    sums = np.zeros((count, len(width)), influence.dtype)
    entries = np.empty((classes, len(width)), influence.dtype)
    missing = np.array([1 - mean[k].sum() for k in range(count)])
    zero = zeros(entries, width)
    for start in range(0, len(table), 16):  # These blocks stay in the cache for all candidates.
        for k in range(count):
            column, total = influence[k], load(sums, k, width)
            for block in range(start, min(start + 16, len(table))):
                rows, g = table[block], load(column, block, width)
                uniform = maximum(load(rows, classes, width) - g * missing[k], zero) * (1 / classes)
                mass, first, second = zero, zero, zero
                for c in range(classes):
                    entry = load(rows, c, width) - g * mean[k, c] + uniform
                    store(entries, c, entry)
                    positive = maximum(entry, zero)
                    mass = mass + positive
                    second = maximum(second, minimum(first, positive))
                    first = maximum(first, positive)
                current, gain = load(rows, classes + 1, width), zero
                for c in range(classes):
                    entry = load(entries, c, width)
                    before, after = maximum(entry, zero), maximum(entry + g, zero)
                    top = maximum(after, where_less(before, first, first, second))
                    gain = gain + (top / (mass - before + after) - current) * proba[k, c]
                total = total + gain * load(rows, classes + 2, width)
            store(sums, k, total)
    gains = np.zeros(count)
    for k in range(count):
        for lane in range(len(width)):
            gains[k] += sums[k, lane]
    return gains
