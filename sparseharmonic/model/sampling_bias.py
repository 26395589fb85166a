"""The correction for labels that come from a search.

A search queries the neighbours of its positives. Until other labels have sampled the pool, nothing bounds the class,
and the posterior would extend it over the whole pool. Such a class is predicted only near its labels.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.model.pool import Pool
from sparseharmonic.model.training_data import TrainingData

WALK_LENGTH = 3


@dataclass(frozen=True, eq=False)
class SearchRegion:
    restricted: BoolArray  # for each class or tag
    membership: FloatArray  # (n,) from 0 to 1
    unknown: BoolArray  # (n,) the rows about which the labels give no information

    def restrict_mean(self, mean: FloatArray, rows: IntArray | slice) -> FloatArray:
        """Return the `mean` at `rows`, with the restricted columns tending to −1 outside the region."""
        return mean - self.restricted * (1 - self.membership[rows, None]) * (mean + 1)


def find_search_region(pool: Pool, training_data: TrainingData) -> SearchRegion | None:
    """Return the region of the classes that are known only from a search, if there are any.

    Adjacent labels that no search returned count as one independent label. A class is unbounded if it has most of
    the labels, but at most one independent label. It counts as searched for if that was recorded, or if it is
    unbounded and the labels are adjacent `min_independent_labels` times as often as by chance. It is then restricted
    if it is unbounded, or if there are too few independent labels.
    """
    labels, likelihood, minimum = (
        training_data.labels,
        training_data.likelihood,
        pool.config.min_independent_labels,
    )
    if not (pool.config.correct_search_bias and pool.graph and len(labels)) or likelihood.continuous:
        return None
    weights, rows, has_name = (
        pool.graph.weights,
        pool.first_copy[labels.rows],
        likelihood.encode(labels.values) > 0,
    )
    from_search = labels.get_search_mask(likelihood.names)
    other_rows, first = np.unique(rows[~from_search.any(axis=1)], return_index=True)
    other_names = has_name[~from_search.any(axis=1)][first]
    edges = weights[other_rows]
    adjacency = edges[:, other_rows]
    group_count, groups = connected_components(adjacency, directed=False)
    indicators = sparse.csr_array(
        (np.ones(len(groups)), (groups, np.arange(len(groups)))), (group_count, len(groups))
    )
    with_name, without_name = ((indicators @ mask > 0).sum(axis=0) for mask in (other_names, ~other_names))

    labelled_fraction = adjacency.sum() / (edges.sum() or 1)
    is_unbounded = (with_name <= 1) & (has_name.mean(axis=0) > 0.5)
    is_clustered = (other_names.sum(axis=0) >= minimum) & (
        labelled_fraction >= minimum * len(other_rows) / pool.size
    )
    is_searched = (from_search & has_name).any(axis=0) | (is_unbounded & is_clustered)
    is_unsampled = np.minimum(group_count, 2 * without_name + 1) < minimum
    restricted = is_searched & (is_unsampled | is_unbounded) & ~training_data.get_hinted_mask(2)
    if (
        likelihood.exclusive and likelihood.width > 1 and restricted.all()
    ):  # Some class must cover the rest of the pool.
        restricted = with_name < with_name.max()
    if not restricted.any():
        return None
    is_positive = has_name[:, restricted].any(axis=1)
    absorbing = is_positive | labels.hard
    values = np.column_stack([is_positive, np.ones(len(rows))])[absorbing]
    hit_probabilities = compute_hit_probabilities(weights, rows[absorbing], values)
    membership, near_labels = np.interp(
        hit_probabilities[pool.first_copy], pool.config.search_region, (0, 1)
    ).T
    # While most labels are positive, the search has not reached the boundary of the class.
    return SearchRegion(
        restricted, membership.astype(np.float32), (near_labels <= 0.5) & (is_positive.mean() > 0.5)
    )


def compute_hit_probabilities(weights: sparse.csr_array, rows: IntArray, values: FloatArray) -> FloatArray:
    """Return the expected value at the first of `rows` that a walk of WALK_LENGTH steps meets, or 0 if it meets none.

    Only the edges near `rows` are read.
    """
    expected = np.zeros((weights.shape[0], values.shape[1]))
    expected[rows] = values
    for _ in range(WALK_LENGTH):
        frontier = np.unique(weights[np.flatnonzero(expected.any(axis=1))].indices)
        edges = weights[frontier]
        expected[frontier] = edges @ expected / edges.sum(axis=1)[:, None]
        expected[rows] = values
    return expected
