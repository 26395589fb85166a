"""A graph from neighbors that another library has found."""

from typing import Any

import numpy as np

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.graph.assembly import convert_lists_to_csr
from sparseharmonic.graph.graph import Graph, build_from_lists
from sparseharmonic.graph.neighborhood import Neighborhood, get_distinct_rows
from sparseharmonic.graph.weights import create_isotropic_weighting, validate_bandwidth
from sparseharmonic.neighbors.distances import measure_distances
from sparseharmonic.neighbors.duplicates import find_first_copies
from sparseharmonic.neighbors.exact import find_exact_neighbors
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.search import NeighborSearch
from sparseharmonic.neighbors.space import (
    MAX_COORDINATE,
    Points,
    Space,
    compute_normalizing_scale,
    sample_evenly,
    validate_metric,
)
from sparseharmonic.preprocessing import FeatureMatrix

# In float32, ‖x‖² + ‖y‖² − 2x·y can be negative by this fraction of a typical listed distance.
NEGATIVE_DISTANCE_TOLERANCE = 0.05
# Quantized indexes report approximate distances. A median error beyond this factor means different features.
MAX_DISTANCE_RATIO = 1.5
SIMILARITY_HINT = "for cosine similarities or inner products of unit rows, pass 1 - s and metric='cosine'"


def graph_from_neighbors(
    indices: Any,
    distances: Any,
    *,
    squared: bool = False,
    features: Any = None,
    metric: str = "euclidean",
    weights: str = "self-tuned",
    bandwidth: float | None = None,
) -> Graph:
    """Build the graph of ``knn_graph`` from the neighbors that FAISS or a vector database returned.

    Parameters
    ----------
    indices : array_like of shape (n, k)
        Row indices, in any order. A row may list itself, and -1 is padding.
    distances : array_like of shape (n, k)
        Their Euclidean distances, or 1 − cos under the cosine metric.
    squared : bool
        Whether the Euclidean distances are squared, as those of FAISS are.
    features : array_like or sparse matrix, optional
        The points, which the graph needs to take new points or to serve the RBF prior. With them, the distances are
        validated on a sample, lists that duplicates or hubs have filled are searched again, and near-duplicate
        groups are connected. Without them, points at distance 0 count as duplicates.
    metric : {"euclidean", "cosine"}
        The metric of ``distances``.
    weights : str
        As for ``knn_graph``.
    bandwidth : float, optional
        As for ``knn_graph``, but only one number.

    Returns
    -------
    Graph

    Raises
    ------
    ValueError
        If an index is out of range, or the distances are negative, look like similarities or disagree with
        ``features``.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.graph_from_neighbors([[1], [0], [1]], [[1.0], [1.0], [2.0]])
    Graph(3 points, 2 edges)
    """
    bandwidths = validate_bandwidth(weights, bandwidth)
    if bandwidths.ndim:
        raise ValueError("bandwidth must be one number, because the distances are already computed")
    if validate_metric(metric) == "cosine" and squared:
        raise ValueError("under metric='cosine' distances are 1 - cos, and squared=True does not apply")
    if weights == "cosine" and metric != "cosine":
        raise ValueError("weights='cosine' needs metric='cosine', with distances that are 1 - cos")
    indices, distances = _validate_lists(indices, distances)
    points, matrix = None, None if features is None else FeatureMatrix.from_data(features)
    if matrix is None:
        scale = compute_normalizing_scale(
            np.sqrt(distances[indices >= 0]) if squared else distances[indices >= 0]
        )
        space = Space(metric, scale if metric == "euclidean" else 1.0)
    else:
        if matrix.matrix.shape[0] != len(indices):
            raise ValueError(f"features has {matrix.matrix.shape[0]} rows, but indices has {len(indices)}")
        space = Space.from_features(matrix.matrix, metric)
        points = Points(matrix.matrix, space)
    candidates = NeighborLists(indices, _convert_distances(space, distances, squared))
    if points is None:
        first_copy = _group_zero_distances(candidates)
    else:
        _check_distances_match(candidates, points)
        first_copy = find_first_copies(points)
    k = max(1, int((indices >= 0).sum(axis=1).max()))
    lists = _merge_duplicate_lists(candidates, first_copy, k, points)
    weighting = create_isotropic_weighting(weights, float(bandwidths), space)
    fingerprint = matrix.fingerprint if matrix else None
    return build_from_lists(
        Neighborhood(space, weighting, k, NeighborSearch(0), first_copy, lists, fingerprint), matrix
    )


def _validate_lists(indices: Any, distances: Any) -> tuple[IntArray, FloatArray]:
    """Return copies in which each row's entry for itself is padding, and no distance is negative."""
    try:
        indices, distances = np.asarray(indices), np.array(distances, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError("indices and distances must be (n, k) arrays; pad short rows with -1") from error
    if indices.ndim != 2 or indices.shape != distances.shape or indices.size == 0:
        raise ValueError(
            f"indices and distances must have one non-empty shape (n, k), got {indices.shape} and {distances.shape}"
        )
    if indices.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers, got {indices.dtype}; indices come first, then distances")
    row_count = len(indices)
    _raise_if_any(
        (indices < -1) | (indices >= row_count), "indices", indices, f"row indices below {row_count}, or -1"
    )
    is_valid, is_self = indices >= 0, indices == np.arange(row_count)[:, None]
    _raise_if_any(is_valid & ~np.isfinite(distances), "distances", distances, "finite")
    is_neighbor = is_valid & ~is_self
    distances[~is_valid] = 0.0
    radii = np.abs(distances).max(axis=1, where=is_neighbor, initial=0.0)
    typical_radius = np.median(radii[radii > 0]) if radii.any() else np.inf
    is_negative = distances < -NEGATIVE_DISTANCE_TOLERANCE * typical_radius
    _raise_if_any(is_negative, "distances", distances, f"non-negative ({SIMILARITY_HINT})")
    if _are_similarities(distances, is_self, is_neighbor, radii):
        raise ValueError(
            "distances look like similarities, as the nearest points have the largest values: "
            f"{SIMILARITY_HINT}. If they are distances, put the nearest first"
        )
    return np.where(is_neighbor, indices.astype(np.int32), -1), np.where(
        is_neighbor, np.maximum(distances, 0.0), 0.0
    )


def _raise_if_any(is_invalid: BoolArray, parameter: str, values: Any, requirement: str) -> None:
    if is_invalid.any():
        row, column = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        raise ValueError(
            f"{parameter} must be {requirement}, but {parameter}[{row}, {column}] is {values[row, column]}"
        )


def _are_similarities(
    distances: FloatArray, is_self: BoolArray, is_neighbor: BoolArray, radii: FloatArray
) -> bool:
    is_informative = is_self.any(axis=1) & (radii > 0)
    if is_informative.any():
        self_distances = distances.max(axis=1, where=is_self, initial=0.0)
        return bool(np.mean(self_distances[is_informative] > radii[is_informative] / 2) > 0.5)
    increments = np.diff(distances, axis=1)[is_neighbor[:, 1:] & is_neighbor[:, :-1]]
    return bool((increments <= 0).all() and (increments < 0).sum() >= 20)


def _convert_distances(space: Space, distances: FloatArray, squared: bool) -> FloatArray:
    """Return squared distances in ``space``."""
    if space.metric == "cosine":
        return 2 * distances
    with np.errstate(over="ignore"):
        return np.minimum((np.sqrt(distances) if squared else distances) * space.scale, MAX_COORDINATE) ** 2


def _check_distances_match(candidates: NeighborLists, points: Points) -> None:
    rows = sample_evenly(len(points))
    expected = measure_distances(points.take_rows(rows), points, candidates.indices[rows])
    is_comparable = np.isfinite(expected) & (expected > 0)
    if is_comparable.any():
        with np.errstate(over="ignore"):
            ratio = np.sqrt(
                np.median(candidates.squared_distances[rows][is_comparable] / expected[is_comparable])
            )
        if not 1 / MAX_DISTANCE_RATIO <= ratio <= MAX_DISTANCE_RATIO:
            raise ValueError(
                f"the distances are typically {ratio:.3g} times those between the rows of features: "
                "check squared, metric and the order of the rows"
            )


def _group_zero_distances(candidates: NeighborLists) -> IntArray:
    """Return for each row the first row that a path of zero distances connects it to."""
    from scipy.sparse.csgraph import connected_components

    is_zero = (candidates.squared_distances == 0).astype(np.float64)
    groups = connected_components(
        convert_lists_to_csr(candidates.indices, is_zero, len(is_zero)), directed=False
    )[1]
    return np.unique(groups, return_index=True)[1][groups]


def _merge_duplicate_lists(
    candidates: NeighborLists, first_copy: IntArray, k: int, points: Points | None
) -> NeighborLists:
    """Return for each distinct row the nearest other distinct rows in the list of any of its copies."""
    distinct_rows = get_distinct_rows(first_copy)
    list_of_row = np.searchsorted(distinct_rows, first_copy)
    indices = np.append(list_of_row, -1).astype(np.int32)[candidates.indices]
    indices[indices == list_of_row[:, None]] = -1
    lists = NeighborLists.create_empty(len(distinct_rows), min(k, len(distinct_rows) - 1))
    lists.insert_candidates(list_of_row, indices, candidates.squared_distances)
    if points is not None and len(distinct_rows) < len(first_copy):
        lengths, original_lengths = (
            (lists.indices >= 0).sum(axis=1),
            (candidates.indices[distinct_rows] >= 0).sum(axis=1),
        )
        rows, pool = np.flatnonzero(2 * lengths < original_lengths), points.take_rows(distinct_rows)
        lists.set_rows(
            rows, find_exact_neighbors(pool.take_rows(rows), pool, lists.indices.shape[1], excluded=rows)
        )
    return lists
