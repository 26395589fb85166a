"""The validation sample: a uniform sample of the pool whose labels evaluate the model and never train it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparseharmonic._utils.typing import IntArray

# A new interim analysis ("look") is made once the sample has grown by this factor.
MIN_LOOK_GROWTH = 4 / 3
# The alpha-spending function spends half of the error probability on this many checks.
HALF_ALPHA_CHECK_COUNT = 300
# A batch can evaluate many models while labels are added. For every model but the one that it was drawn for, it
# keeps only this fraction of its alpha.
REUSE_ALPHA_FRACTION = 1 / 3
# A skipped check is requested again until it has been skipped this many times.
MAX_SKIP_COUNT = 2

ROUND_RULE_MESSAGE = (
    "Once checks are drawn, any change that they could have steered, such as a label on a row of your own choice, "
    "a hint or a merger of classes, turns them into labels. The error then needs a fresh sample."
)
ROUND_ENDED_WARNING = (
    "the checks could have steered that change, so they are labels now, "
    "and the error is unknown until a fresh sample is checked"
)
SAMPLE_DISCARDED_WARNING = (
    "that change came after rows were drawn as checks, and could depend on them, so their answers will count as "
    "labels; measuring the error needs a fresh sample"
)


def compute_sort_keys(seed: str, row_count: int) -> NDArray[np.uint64]:
    """Return a pseudorandom key for each row. For every m, the rows with the m lowest keys are a uniform sample.

    The keys are the outputs of SplitMix64, so they depend neither on ``row_count`` nor on NumPy's generators.
    Stored samples rely on these values: they must never change.
    """
    keys = np.arange(1, row_count + 1, dtype=np.uint64)
    keys *= np.uint64(0x9E3779B97F4A7C15)
    keys += np.uint64(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8], "little"))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys


def get_permutation_prefix(seed: str, count: int, row_count: int) -> IntArray:
    """Return the first ``count`` rows of the permutation that ``seed`` defines."""
    keys = compute_sort_keys(seed, row_count)
    lowest = np.argpartition(keys, count)[:count] if count < row_count else np.arange(row_count)
    return lowest[np.argsort(keys[lowest])]


def compute_alpha_fraction(start: Any, stop: Any) -> Any:
    """Return the fraction of alpha spent between two cumulative check counts. All fractions sum to less than 1."""
    scale = HALF_ALPHA_CHECK_COUNT
    return scale / (scale + start) - scale / (scale + stop)


class Look(NamedTuple):
    """An interim analysis of the first ``sample_size`` rows of the permutation."""

    sample_size: int
    alpha_fraction: float
    label_count: int  # The number of training labels when the batch was drawn.

    def adjust_for_reuse(self, label_count: int) -> "Look":
        """Return this look as it applies to a model with ``label_count`` training labels."""
        if label_count == self.label_count:
            return self
        return self._replace(alpha_fraction=REUSE_ALPHA_FRACTION * self.alpha_fraction)


@dataclass(frozen=True)
class ValidationSample:
    """One validation round, as ``labeling.JobState.sample`` derives it.

    ``seed`` defines a permutation of all rows. The sample is a prefix of that permutation, and grows by batches.
    A row that is added to the pool can fall inside the prefix, and is then the next to be drawn.
    """

    seed: str = ""
    drawn: tuple[int, ...] = ()  # In the order of the draw.
    # For each batch, the prefix length and the training label count.
    batches: tuple[tuple[int, int], ...] = ()
    labels: Mapping[int, Any] = field(default_factory=dict)
    skipped: Mapping[int, int] = field(default_factory=dict)  # The skip count of each row without a label.
    spent: int = 0  # The total size of the samples of earlier rounds.
    # The rows of later batches that have no response. They do not count as drawn.
    unseen: tuple[int, ...] = ()

    @property
    def rows(self) -> IntArray:
        return np.array(self.drawn, dtype=np.intp)

    @property
    def looks(self) -> list[Look]:
        looks, previous = [], 0
        for size, label_count in self.batches:
            if size > previous and size >= MIN_LOOK_GROWTH * previous:
                fraction = compute_alpha_fraction(self.spent + previous, self.spent + size)
                looks.append(Look(size, fraction, label_count))
                previous = size
        return looks

    @property
    def unanswered_rows(self) -> list[int]:
        """The drawn rows to request: those without a response, and then the skipped ones."""
        unlabeled = (row for row in self.drawn if row not in self.labels)
        rows = [row for row in unlabeled if self.skipped.get(row, 0) < MAX_SKIP_COUNT]
        return sorted(rows, key=lambda row: row in self.skipped)

    @property
    def pending_rows(self) -> list[int]:
        """The same as ``unanswered_rows``, with the unseen rows."""
        return sorted([*self.unanswered_rows, *self.unseen], key=lambda row: row in self.skipped)

    def get_prefix(self, count: int, row_count: int) -> IntArray:
        """Return the first ``count`` rows of this round's permutation."""
        return get_permutation_prefix(self.seed, count, row_count)

    def add_batch(self, count: int, row_count: int, label_count: int = 0) -> "ValidationSample":
        """Return this sample with ``count`` more rows, which come last in ``drawn``."""
        if count > (available := row_count - len(self.drawn)):
            raise ValueError(
                f"cannot draw {count} validation rows: only {available} are not in the sample already"
            )
        if not count:
            return self
        order = self.get_prefix(len(self.drawn) + count + 1, row_count)
        indices = np.flatnonzero(~np.isin(order, self.rows))
        prefix_length = int(indices[count]) if count < len(indices) else row_count
        drawn = (*self.drawn, *order[indices[:count]].tolist())
        return replace(self, drawn=drawn, batches=(*self.batches, (prefix_length, label_count)))
