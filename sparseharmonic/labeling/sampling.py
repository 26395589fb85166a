"""Drawing validation samples that are independent of the training data, and detecting samples that are not."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from sparseharmonic._utils.typing import BoolArray
from sparseharmonic.evaluation.validation_sample import ValidationSample, get_permutation_prefix
from sparseharmonic.labeling.events import SampleDrawn
from sparseharmonic.labeling.state import JobState

# An upper bound on the probability that one overlap test rejects an independent sample.
LEAK_SIGNIFICANCE = 1e-4


def compute_seed(state: JobState, row_count: int, context: str) -> str:
    """Return the seed of a new round: a cryptographic hash of the training labels and of ``context``.

    ``context`` must identify every other input of the model: the random state, the pool, the hints and the class
    descriptions. Equal inputs give equal samples, and anything that the model learns from one sample changes the next.
    """
    labels = [(row, *label) for row, label in sorted(state.labels.items())]
    return hashlib.sha256(repr((context, row_count, state.sample.spent, labels)).encode()).hexdigest()[:32]


def draw_sample(state: JobState, count: int, row_count: int, context: str) -> SampleDrawn:
    """Return the event that extends the current validation sample, or starts a new one, by ``count`` ≥ 1 rows."""
    current = state.current_round
    seed = current.batches[0].seed if current else compute_seed(state, row_count, context)
    drawn = tuple(state.sampled_rows)
    extended = ValidationSample(seed, drawn).add_batch(count, row_count, len(state.labels))
    return SampleDrawn(seed, extended.drawn[len(drawn) :], *extended.batches[-1])


def is_sample_leaked(
    state: JobState, row_count: int, hinted_row_sets: Iterable[Collection[int]] = ()
) -> bool:
    """Return whether a sample that is current, or that undo can restore, overlaps the training data beyond chance.

    This detects stored samples whose seed did not depend on the training data. Each of ``hinted_row_sets`` is
    tested like the labeled rows: pass the rows that have a hint, and the rows whose hint has confidence 1.
    """
    labeled = [
        row
        for row, each in state.rows.items()
        if any(annotation.kind == "label" and annotation.value is not None for annotation in each.recorded)
    ]
    seeds = [each.batches[0].seed for each in state.rounds if not each.is_final]
    orders = [get_permutation_prefix(seed, row_count, row_count) for seed in seeds]
    return any(
        _has_excess_hits(np.isin(order, list(rows)), len(rows) / row_count, LEAK_SIGNIFICANCE)
        for rows in (labeled, *hinted_row_sets)
        for order in orders
    )


def do_labels_target_sample(state: JobState, new_rows: Sequence[int], row_count: int) -> bool:
    """Return whether the latest labels, which end with ``new_rows``, fall in the current sample beyond chance.

    A query is independent of the sample, but a user's choice of which queried rows to label need not be.
    """
    if (current := state.current_round) is None or state.sampled_rows.isdisjoint(new_rows):
        return False
    earlier = sorted(
        (each.labeled_at, row)
        for row, each in state.rows.items()
        if each.label and each.labeled_at >= current.protected_before
    )
    rows = list(dict.fromkeys([*new_rows, *(row for _, row in reversed(earlier))]))
    hits = np.array([row in state.sampled_rows for row in rows])
    # The test is repeated as labels are added, so its significance level falls with their number.
    return _has_excess_hits(hits, len(state.sampled_rows) / max(row_count, 1), LEAK_SIGNIFICANCE / len(rows))


def _has_excess_hits(hits: BoolArray, rate: float, significance: float) -> bool:
    """Test every prefix of ``hits`` against ``rate``, with a Chernoff bound and a Bonferroni correction."""
    if not 0 < rate < 1:
        return False
    lengths, hit_counts = np.arange(1, len(hits) + 1), np.cumsum(hits)
    expected, miss_counts = lengths * rate, lengths - hit_counts
    divergences = hit_counts * np.log(np.maximum(hit_counts, 1) / expected)
    divergences += miss_counts * np.log(np.maximum(miss_counts, 1) / (lengths - expected))
    # The prefix of length k gets the fraction 1 / (k (k + 1)) of the significance level.
    thresholds = np.log(lengths * (lengths + 1.0) / significance)
    return bool(((hit_counts > expected) & (divergences > thresholds)).any())
