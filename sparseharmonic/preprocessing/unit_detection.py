"""Unsupervised tests of whether numeric columns share a unit, and of whether they are ids or timestamps.

In mixed units, the widest column dominates every distance. In one unit, as with pixels or principal components, the
column variances are informative, and standardization amplifies noise.
"""

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray

WINSORIZED_FRACTION = 0.005  # At each end of a column.
# Standard deviations within this ratio are similar: standardization would change little.
MAX_SIMILAR_RATIO = 3.0
# With at least this effective number of columns (the participation ratio of the variances), none dominates.
MIN_EFFECTIVE_COLUMNS = 32
# In one unit, the median column covers this fraction of the overall range, and 80% cover half as much.
MIN_RANGE_COVERAGE = 1 / 3
MAX_FIRST_COMPONENT_RATIO = 30.0  # Of the standard deviations of the first two principal components.
MAX_CLUSTER_COUNT = 20
# At least this many columns form a block with one unit, even if up to a fifth of the table does not share it.
MIN_BLOCK_COLUMNS = 8
# Thresholds on the absolute rank correlation, to which three standard errors are added.
MAX_INDEPENDENT_CORRELATION, MIN_DEPENDENT_CORRELATION = 0.1, 0.3
# A serial number's magnitude exceeds the median column's by this factor.
MIN_SERIAL_MAGNITUDE_RATIO = 1.5
MIN_TIMESTAMP = 1e7  # Both 20240101 and Unix times exceed it.
MAX_UNIFORM_KURTOSIS = 2.5  # The kurtosis is 1.8 for a uniform distribution and 3 for a normal one.


def winsorize_columns(sample: FloatArray) -> FloatArray:
    """Return the columns with their tails clipped."""
    ordered, tail_count = np.sort(sample, axis=0), int(WINSORIZED_FRACTION * len(sample))
    return np.clip(sample, ordered[tail_count], ordered[-1 - tail_count])


def find_shared_unit_columns(sample: FloatArray) -> BoolArray:
    """Return a mask of the columns that share a unit: all, all but a few of much larger magnitude, or none."""
    sample = winsorize_columns(sample)
    low, high = sample.min(axis=0), sample.max(axis=0)
    varying = np.flatnonzero(high > low)
    is_shared = np.ones(sample.shape[1], dtype=bool)
    if len(varying) < 2 or _has_single_unit(sample[:, varying]):
        return is_shared
    midpoint = np.median((low / 2 + high / 2)[varying])
    extent = np.maximum(high / 4 - midpoint / 4, midpoint / 4 - low / 4)  # Dividing first avoids overflow.
    order = varying[np.argsort(-extent[varying], kind="stable")]
    for count in range(1, min(len(order) // 5, len(order) - MIN_BLOCK_COLUMNS) + 1):
        is_shared[order[count - 1]] = False
        if extent[order[count - 1]] > 2 * extent[order[count]] and _has_single_unit(
            sample[:, np.sort(order[count:])]
        ):
            return is_shared
    return np.zeros_like(is_shared)


def find_serial_columns(sample: FloatArray) -> BoolArray:
    """Return a mask of possible ids and timestamps: large columns that exceed 10⁷ or are uniform integers."""
    magnitude = np.abs(sample).max(axis=0)
    if not magnitude.any():
        return np.zeros(len(magnitude), dtype=bool)
    is_serial = magnitude > max(100, MIN_SERIAL_MAGNITUDE_RATIO * np.median(magnitude[magnitude > 0]))
    for index in np.flatnonzero(is_serial):
        column = sample[:, index]
        centered = column / magnitude[index] - np.mean(column / magnitude[index])
        is_uniform = np.mean(centered**4) < MAX_UNIFORM_KURTOSIS * np.mean(centered**2) ** 2
        is_serial[index] = column.min() > MIN_TIMESTAMP or (is_uniform and not (column % 1).any())
    return np.asarray(is_serial)


def compute_unit_ranks(sample: FloatArray) -> FloatArray:
    """Return the non-constant columns as centered ranks of norm 1, whose inner products are rank correlations."""
    ranks = np.empty(sample.shape)
    for column, column_ranks in zip(
        sample.T, ranks.T, strict=True
    ):  # Importing scipy.stats would take longer.
        _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
        column_ranks[:] = (np.cumsum(counts) - counts / 2)[inverse] - len(column) / 2
    norms = np.linalg.norm(ranks, axis=0)
    return ranks[:, norms > 0] / norms[norms > 0]


def are_mostly_dependent(ranks: FloatArray) -> bool:
    """Return whether most columns are correlated with another one."""
    correlations = np.abs(ranks.T @ ranks - np.eye(ranks.shape[1]))
    threshold = MIN_DEPENDENT_CORRELATION + 3 / np.sqrt(len(ranks))
    return ranks.shape[1] > 2 and bool(np.median(correlations.max(axis=0)) > threshold)


def are_independent(ranks: FloatArray, other_ranks: FloatArray) -> bool:
    """Return whether no column of ``ranks`` is correlated with a column of ``other_ranks``."""
    threshold = MAX_INDEPENDENT_CORRELATION + 3 / np.sqrt(len(other_ranks))
    return bool(np.abs(ranks.T @ other_ranks).max(initial=0) < threshold)


def _has_single_unit(sample: FloatArray) -> bool:
    has_integer_column = not (sample[:64] % 1).any(axis=0).all()  # No principal component is an integer.
    sample = sample / np.abs(sample).max()
    std = sample.std(axis=0)
    coverage = np.ptp(sample, axis=0) / np.ptp(sample)
    return bool(
        _are_similar(std)
        or (std**2).sum() ** 2 >= MIN_EFFECTIVE_COLUMNS * (std**4).sum()
        or (
            np.median(coverage) >= MIN_RANGE_COVERAGE
            and np.quantile(coverage, 0.2, method="lower") >= MIN_RANGE_COVERAGE / 2
        )
        or (not has_integer_column and _are_principal_components(sample, std))
        or _are_similar(
            np.array(
                [
                    _compute_within_cluster_std(column, MAX_SIMILAR_RATIO * std.min() / 2)
                    for column in sample.T
                ]
            )
        )
    )


def _are_similar(std: FloatArray) -> bool:
    return bool(0 < std.max() <= MAX_SIMILAR_RATIO * std.min())


def _are_principal_components(sample: FloatArray, std: FloatArray) -> bool:
    """Return whether the columns are centered and uncorrelated, with decreasing variance."""
    leading = sample[:, :MIN_EFFECTIVE_COLUMNS] / np.maximum(std[:MIN_EFFECTIVE_COLUMNS], 1e-150)
    correlations = np.abs(np.atleast_2d(np.cov(leading.T, bias=True))[np.triu_indices(leading.shape[1], 1)])
    order = np.argsort(-std, kind="stable")
    return bool(
        np.median(np.abs(leading.mean(axis=0))[1:]) < 0.5
        and np.median(correlations) < MAX_INDEPENDENT_CORRELATION
        and np.corrcoef(order, np.arange(len(order)))[0, 1] > 0.8
        and std[order[0]] <= MAX_FIRST_COMPONENT_RATIO * std[order[1]]
    )


def _compute_within_cluster_std(column: FloatArray, min_gap: float) -> float:
    """Return the standard deviation within the clusters that gaps separate or, if those are many, overall."""
    ordered = np.sort(column)
    clusters = np.concatenate([[0], np.cumsum(np.diff(ordered) > min_gap)])
    if clusters[-1] >= min(MAX_CLUSTER_COUNT, len(column) // 5):
        return float(column.std())
    return float((ordered - (np.bincount(clusters, ordered) / np.bincount(clusters))[clusters]).std())
