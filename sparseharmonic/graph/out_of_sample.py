"""The out-of-sample extension: interpolation weights from a pool's rows to new points."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.graph.assembly import convert_lists_to_csr
from sparseharmonic.graph.growth import COINCIDENCE_TOLERANCE, add_coincident_hubs, extend_neighborhood
from sparseharmonic.graph.neighborhood import Neighborhood
from sparseharmonic.graph.validation import label_components
from sparseharmonic.neighbors.duplicates import get_duplicate_tolerance
from sparseharmonic.neighbors.index import ExactIndex, GraphIndex
from sparseharmonic.neighbors.space import Points, sample_evenly
from sparseharmonic.preprocessing import FeatureMatrix

BLOCK_LINK_COUNT = 1 << 22
# A point's outlier score is its mean distance to this many rows, divided by a power of its neighbors' mean radius.
OUTLIER_NEIGHBOR_COUNT = 3
# A power of 0 would ignore the local density, and 1 would resemble the local outlier factor.
OUTLIER_DENSITY_POWER = 1 / 3
OUTLIER_SAMPLE_SIZE = 20_000


class PoolLinks(NamedTuple):
    """The interpolation weights of new points, and their distances to the nearest distinct rows, nearest first.

    Distances are Euclidean, between unit vectors under the cosine metric. Duplicates count once, a hub counts only
    for a point equal to it, and inf stands for no row.
    """

    links: sparse.csr_array
    distances: FloatArray


@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """The search for new points. A large dense pool is searched along the graph's edges, without a full scan."""

    neighborhood: Neighborhood
    features: FeatureMatrix
    weights: sparse.csr_array

    @property
    def points(self) -> Points:
        return Points(self.features.values, self.neighborhood.space)

    def link_points(self, X: Any) -> PoolLinks:
        """Link new points to the pool. A point's result does not depend on the others, so input can be chunked."""
        neighborhood, features = self.neighborhood, self.features.values
        points = Points(self.features.transform(X), neighborhood.space)
        k = min(neighborhood.n_neighbors, len(neighborhood.distinct_rows) - len(neighborhood.hubs))
        links, distances = [], []
        for block in split_range(len(points), max(1, BLOCK_LINK_COUNT // k)):
            queries = points.take_rows(np.arange(block.start, block.stop))
            lists = add_coincident_hubs(
                self._search_index.find_neighbors(queries, k), queries, neighborhood, features
            )
            weights = neighborhood.weighting.compute_relative_weights(lists)
            weights *= np.sqrt(neighborhood.copy_counts[lists.indices])
            slots, rows, squared_distances = lists.get_nearest()
            nearest_lists = neighborhood.lists.take_rows(np.searchsorted(neighborhood.distinct_rows, rows))
            tolerances = COINCIDENCE_TOLERANCE * nearest_lists.get_squared_radii()
            is_coincident = squared_distances <= np.maximum(tolerances, get_duplicate_tolerance(points))
            weights[is_coincident] = np.arange(k) == slots[is_coincident, None]
            weights /= weights.sum(axis=1, keepdims=True)
            links.append(convert_lists_to_csr(lists.indices, weights, len(neighborhood.first_copy)))
            distances.append(self._sort_distances(lists.squared_distances))
        return PoolLinks(sparse.vstack(links, format="csr"), np.concatenate(distances))

    def score_outliers(self, pool_links: PoolLinks) -> FloatArray:
        """Return for each new point the fraction of the pool's rows that have a lower outlier score."""
        (radii, pool_scores), is_linked = self._outlier_reference, pool_links.links.sign()
        scores = _compute_outlier_scores(pool_links.distances, is_linked @ radii / is_linked.sum(axis=1))
        return np.searchsorted(pool_scores, scores) / len(pool_scores)

    def append_points(self, X: Any) -> tuple[Neighborhood, FeatureMatrix]:
        """Return the neighborhood and the features with the rows of ``X`` appended."""
        features = self.features.append_rows(X)
        return extend_neighborhood(self.neighborhood, features.matrix, self._search_index), features

    @cached_property
    def _search_index(self) -> ExactIndex | GraphIndex:
        neighborhood, points = self.neighborhood, self.points
        rows, representatives = neighborhood.distinct_rows, neighborhood.representatives
        if neighborhood.search.is_exact(points.take_rows(rows)):
            return ExactIndex(points, neighborhood.get_allowed_mask())
        landmarks = rows[:0] if representatives is None else rows[representatives]
        if representatives is None or neighborhood.weighting.may_underflow:
            landmarks = np.union1d(landmarks, np.unique(label_components(self.weights), return_index=True)[1])
        return GraphIndex(
            points, neighborhood.get_allowed_mask(), self.weights, rows, neighborhood.lists, landmarks
        )

    @cached_property
    def _outlier_reference(self) -> tuple[FloatArray, FloatArray]:
        """Each row's distance to its farthest neighbor, and the sorted outlier scores of a sample of rows."""
        neighborhood = self.neighborhood
        radii, radii_by_row = (
            np.sqrt(neighborhood.lists.get_squared_radii()),
            np.zeros(len(neighborhood.first_copy)),
        )
        radii_by_row[neighborhood.distinct_rows] = radii
        rows = neighborhood.first_copy[sample_evenly(len(radii_by_row), OUTLIER_SAMPLE_SIZE)]
        indices, squared_distances = neighborhood.lists.take_rows(
            np.searchsorted(neighborhood.distinct_rows, rows)
        )
        mean_radii = radii[indices].sum(axis=1, where=indices >= 0) / np.maximum(
            (indices >= 0).sum(axis=1), 1
        )
        return radii_by_row, np.sort(
            _compute_outlier_scores(self._sort_distances(squared_distances), mean_radii)
        )

    def _sort_distances(self, squared_distances: FloatArray) -> FloatArray:
        """Return sorted distances in the units of the features."""
        with np.errstate(over="ignore"):
            return np.sqrt(np.sort(squared_distances, axis=1)) / self.neighborhood.space.scale

    def __reduce__(self) -> tuple[Any, ...]:
        return NeighborIndex, tuple(getattr(self, field.name) for field in fields(self))


def _compute_outlier_scores(distances: FloatArray, mean_radii: FloatArray) -> FloatArray:
    nearest = distances[:, :OUTLIER_NEIGHBOR_COUNT]
    is_valid = np.isfinite(nearest)
    mean_distances = np.where(is_valid, nearest, 0).sum(axis=1, dtype=float) / np.maximum(
        is_valid.sum(axis=1), 1
    )
    return mean_distances / np.where(mean_radii > 0, mean_radii, 1) ** OUTLIER_DENSITY_POWER
