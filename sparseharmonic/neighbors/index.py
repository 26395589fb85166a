"""Indexes that find the nearest pool rows of new points."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.blas_threads import limit_blas_threads
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.neighbors.beam_search import ReverseNeighbors, SearchGraph, run_beam_search
from sparseharmonic.neighbors.brute_force import search_float32
from sparseharmonic.neighbors.centering import CenteredFrame
from sparseharmonic.neighbors.exact import find_exact_neighbors, is_low_dimensional
from sparseharmonic.neighbors.kd_tree import search_kd_tree
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.space import Points, get_readonly_view, sample_evenly

MIN_KD_TREE_ROWS = 10_000
LANDMARK_COUNT = 2048
ENTRY_POINT_COUNT = 4
# The beam width is the smallest with which a sample of pool rows recovers TARGET_RECALL of their own lists.
BEAM_WIDTHS = (24, 32, 48, 64, 128, 256, 512, 1024)
SAMPLE_SIZE = 200
TARGET_RECALL = 0.97
# Covers the error of a listed squared distance that was computed from 16-bit codes.
RADIUS_TOLERANCE = 1e-3
# A query that ends outside the list radius of its nearest row may be in a local minimum. It is searched again
# with this many times the beam width and entry points.
RETRY_EFFORT = 4
QUERY_BLOCK_ROWS = 256


class ExactIndex:
    """Exact search among the points that are ``is_allowed``. Results are indices into all of ``points``."""

    def __init__(self, points: Points, is_allowed: BoolArray) -> None:
        self._allowed_rows = np.flatnonzero(is_allowed)
        self._pool = points.take_rows(self._allowed_rows)

    def find_neighbors(self, queries: Points, k: int) -> NeighborLists:
        if not is_low_dimensional(self._pool) or len(self._pool) < MIN_KD_TREE_ROWS:
            return find_exact_neighbors(queries, self._pool, k).map_indices(self._allowed_rows)
        lists = NeighborLists.create_empty(len(queries), k)
        search_kd_tree(queries, self._pool, lists, np.full(len(queries), -1))
        return lists.map_indices(self._allowed_rows)


class GraphIndex:
    """Beam search along the pool's own ``edges``, starting from the nearest of some landmarks.

    It reads the features and the edges in place, so there is nothing to build. A query's result does not depend on
    the other queries. ``lists`` belong to the points ``list_rows``. ``extra_landmarks`` are points of groups that
    no edge leads into.
    """

    def __init__(
        self,
        points: Points,
        is_allowed: BoolArray,
        edges: sparse.csr_array,
        list_rows: IntArray,
        lists: NeighborLists,
        extra_landmarks: IntArray,
    ) -> None:
        self._points, self._list_rows, self._lists = points, list_rows, lists
        self._allowed_rows = np.flatnonzero(is_allowed)
        self._extra_landmarks = extra_landmarks[is_allowed[extra_landmarks]]
        space, mask = points.space, is_allowed[:0] if is_allowed.all() else is_allowed
        features = _get_kernel_features(points.features) if space.bandwidths is None else points.get_dense()
        self._graph = SearchGraph(
            features, space.scale, space.metric == "cosine", edges.indptr, edges.indices, mask
        )
        self._frame = CenteredFrame.from_points(points)
        self._landmarks_by_effort: dict[int, tuple[IntArray, FloatArray]] = {}

    def find_neighbors(
        self, queries: Points, k: int, reverse: ReverseNeighbors | None = None
    ) -> NeighborLists:
        lists = self._search_queries(queries, k, self._beam_width, 1, reverse=reverse)
        _, nearest_rows, squared_distances = lists.get_nearest()
        retried = np.flatnonzero(squared_distances > self._get_lists(nearest_rows).get_squared_radii())
        if len(retried):
            retried_reverse = reverse and reverse.take_rows(retried)
            results = self._search_queries(
                queries.take_rows(retried), k, self._beam_width, RETRY_EFFORT, reverse=retried_reverse
            )
            lists.insert_candidates(retried, *results)
            if reverse and retried_reverse:
                reverse.lists.set_rows(retried, retried_reverse.lists)
        return lists

    @cached_property
    def _beam_width(self) -> int:
        rows = np.unique(
            self._list_rows[np.random.default_rng(0).integers(len(self._list_rows), size=SAMPLE_SIZE)]
        )
        expected = self._get_lists(rows)
        max_distances = expected.get_squared_radii()[:, None] * (1 + RADIUS_TOLERANCE)
        for beam_width in BEAM_WIDTHS:
            results = self._search_queries(
                self._points.take_rows(rows), expected.indices.shape[1], beam_width, 1, excluded=rows
            )
            if (results.squared_distances <= max_distances).sum() >= TARGET_RECALL * (
                expected.indices >= 0
            ).sum():
                break
        return beam_width

    def _get_lists(self, rows: IntArray) -> NeighborLists:
        return self._lists.take_rows(np.searchsorted(self._list_rows, rows))

    def _get_landmarks(self, effort: int) -> tuple[IntArray, FloatArray]:
        """Return the rows of the landmarks, followed by -1, and their float32 coordinates."""
        if effort not in self._landmarks_by_effort:
            sample = self._allowed_rows[sample_evenly(len(self._allowed_rows), LANDMARK_COUNT * effort**2)]
            # In sorted data, every landmark would enter each list in turn.
            rows = np.random.default_rng(0).permutation(np.union1d(sample, self._extra_landmarks))
            blocks = thread_map(
                lambda block: self._frame.to_float32(self._points.get_dense(rows[block]))[0],
                split_range(len(rows), 1024),
            )
            self._landmarks_by_effort[effort] = np.append(rows, -1).astype(np.int32), np.concatenate(blocks)
        return self._landmarks_by_effort[effort]

    @limit_blas_threads()
    def _search_queries(
        self,
        queries: Points,
        k: int,
        beam_width: int,
        effort: int,
        excluded: IntArray | None = None,
        reverse: ReverseNeighbors | None = None,
    ) -> NeighborLists:
        landmark_rows, landmark_coordinates = self._get_landmarks(effort)
        results = NeighborLists.create_empty(len(queries), k)

        def search_block(block: slice) -> None:
            coordinates = queries.get_dense(block)
            nearest = search_float32(
                self._frame.to_float32(coordinates)[0], landmark_coordinates, ENTRY_POINT_COUNT * effort
            )
            run_beam_search(
                self._graph,
                coordinates,
                landmark_rows[nearest.indices],
                beam_width * effort,
                results.take_rows(block),
                None if excluded is None else excluded[block].astype(np.int64),
                reverse and reverse.take_rows(block),
            )

        thread_map(search_block, split_range(len(queries), QUERY_BLOCK_ROWS))
        return NeighborLists.from_candidates(*results, k)


def _get_kernel_features(features: Any) -> Any:
    """Return the features in a dtype and layout that a kernel can read, without a copy if they have them."""
    rows = features.toarray() if sparse.issparse(features) else features
    dtype = (
        rows.dtype if rows.dtype.kind in "iu" else np.dtype(np.float32 if rows.itemsize <= 4 else np.float64)
    )
    return get_readonly_view(rows, dtype.newbyteorder("="))
