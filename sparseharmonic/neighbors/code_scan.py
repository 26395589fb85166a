"""Exhaustive comparison of blocks of quantized points. The lists are rows of keys, as defined in ``intrinsics``."""

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import thread_map
from sparseharmonic._utils.simd import prefetch
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.intrinsics import (
    LIMIT,
    NORM,
    PANEL_SIZE,
    SCALE,
    TILE_QUERY_COUNT,
    allocate_keys,
    discard_if_present,
    insert_key,
    make_key,
    pack_panels,
    pop_lowest_bit,
    screen_tile,
)
from sparseharmonic.neighbors.quantization import QuantizedPoints, split_into_tasks

# Shrinking the squared norms by this factor makes the float32 distance a lower bound on that of the key.
SCREEN_FACTOR = 1 - 2.0**-19
PACKED_BLOCK_BYTES = 1 << 18  # Packed targets that stay in a core's L2 cache.
MAX_BLOCK_PANELS = 128
NO_KEYS = np.empty((0, 0))


def scan_range(queries: QuantizedPoints, targets: QuantizedPoints, target_range: slice, k: int) -> FloatArray:
    """Return the keys of each query's ``k`` nearest targets in ``target_range``, on the calling thread."""
    keys, rows = allocate_keys(queries.point_count, k), np.arange(queries.point_count, dtype=np.int32)
    query_bounds, target_bounds = np.array([[0, len(rows)], [target_range.start, target_range.stop]])
    scan_segments(*queries, rows, query_bounds, *targets, target_bounds, k, False, keys, NO_KEYS)
    return keys[:, :k]


def scan_all_targets(queries: QuantizedPoints, targets: QuantizedPoints, k: int) -> FloatArray:
    """Return the keys of the ``k`` nearest targets of a few queries. The targets are split among the threads."""
    blocks = split_into_tasks(targets.point_count, 2048)
    return np.sort(np.hstack(thread_map(lambda block: scan_range(queries, targets, block, k), blocks)))[:, :k]


@jit_kernel
def _gather_terms(
    terms: FloatArray, keys: FloatArray, k: int, rows: IntArray, count: int, block_terms: FloatArray
) -> None:
    """Fill ``block_terms`` for ``rows[:count]``, and pad both to a whole panel with points that match nothing."""
    for index in range(count):
        row = np.uint32(rows[index])
        block_terms[SCALE, index] = terms[row, SCALE] * 2**0.5
        block_terms[NORM, index] = terms[row, NORM] * SCREEN_FACTOR
        block_terms[LIMIT, index] = keys[row, k - 1] if len(keys) else -np.inf
    for index in range(count, count + -count % PANEL_SIZE):
        rows[index] = rows[0]
        block_terms[SCALE, index], block_terms[NORM, index], block_terms[LIMIT, index] = 0, np.inf, -np.inf


@jit_kernel
def _compute_distance(scale_product: float, norm_sum: float, dot_product: int) -> float:
    """Return a squared distance. It is bitwise symmetric, so a pair has the same key in whichever role it is found."""
    return norm_sum - 2.0 * scale_product * dot_product


@jit_kernel
def scan_segments(
    query_codes: IntArray,
    query_terms: FloatArray,
    query_rows: IntArray,
    query_bounds: IntArray,
    target_codes: IntArray,
    target_terms: FloatArray,
    target_bounds: IntArray,
    k: int,
    exclude_self: bool,
    query_keys: FloatArray,
    target_keys: FloatArray,
) -> None:
    """For each segment s, compare some queries with a range of targets, and update the first ``k`` keys of their lists.

    The queries are ``query_rows[query_bounds[s]:query_bounds[s + 1]]``, and the targets are the rows from
    ``target_bounds[s]`` to ``target_bounds[s + 1]``. If ``target_keys`` is not empty, it receives the queries in
    the targets' lists, and a key that is already in a list is not inserted again.
    """
    pair_count, key_count, last = query_codes.shape[1], query_keys.shape[1], np.uint64(k - 1)
    panel_count = min(max(PACKED_BLOCK_BYTES // (4 * pair_count * PANEL_SIZE), 1), MAX_BLOCK_PANELS)
    block_size, is_symmetric = panel_count * PANEL_SIZE, len(target_keys) > 0
    panels = np.zeros((panel_count * pair_count, PANEL_SIZE), dtype=np.int32)
    targets, panel_terms = np.empty(block_size, dtype=np.int32), np.empty((3, block_size), dtype=np.float32)
    queries, tile_terms = np.empty(PANEL_SIZE, dtype=np.int32), np.empty((3, PANEL_SIZE), dtype=np.float32)
    products = np.empty(TILE_QUERY_COUNT * PANEL_SIZE, dtype=np.int32)
    for segment in range(len(query_bounds) - 1):
        query_start, query_stop = query_bounds[segment], query_bounds[segment + 1]
        if query_start == query_stop:
            continue
        for block_start in range(target_bounds[segment], target_bounds[segment + 1], block_size):
            target_count = min(block_size, target_bounds[segment + 1] - block_start)
            for index in range(target_count):
                targets[index] = block_start + index
            _gather_terms(target_terms, target_keys, k, targets, target_count, panel_terms)
            pack_panels(target_codes, targets, target_count, panels)
            for start in range(query_start, query_stop, PANEL_SIZE):
                query_count = min(PANEL_SIZE, query_stop - start)
                for index in range(query_count):
                    queries[index] = query_rows[start + index]
                _gather_terms(query_terms, query_keys, k, queries, query_count, tile_terms)
                for tile in range(0, query_count, TILE_QUERY_COUNT):
                    upcoming = start + tile + PANEL_SIZE
                    prefetch_stop = min(upcoming + TILE_QUERY_COUNT, query_bounds[-1])
                    for panel in range(0, target_count, PANEL_SIZE):
                        if (
                            upcoming < prefetch_stop
                        ):  # One query per panel, so that the loads overlap with arithmetic.
                            row = np.int64(query_rows[upcoming])
                            upcoming += 1
                            prefetch(query_terms, 2 * row, (0,))
                            for column in range(0, k + 7, 8):
                                prefetch(query_keys, row * key_count + min(column, k - 1), (0,))
                            for column in range(0, pair_count, 16):
                                prefetch(query_codes, row * pair_count + column, (0,))
                        query_mask, target_mask = screen_tile(
                            query_codes, queries, tile_terms, tile, panels, panel_terms, panel, products
                        )
                        while query_mask:
                            bit, query_mask = pop_lowest_bit(query_mask)
                            slot = np.uint64(tile) + bit // np.uint64(PANEL_SIZE)
                            query = np.uint32(queries[slot])
                            target = np.uint64(block_start + panel) + bit % np.uint64(PANEL_SIZE)
                            if exclude_self and query == target:
                                continue
                            scale_product = query_terms[query, SCALE] * target_terms[target, SCALE]
                            norm_sum = query_terms[query, NORM] + target_terms[target, NORM]
                            key = make_key(_compute_distance(scale_product, norm_sum, products[bit]), target)
                            if is_symmetric:
                                key = discard_if_present(query_keys, query, key)
                            insert_key(query_keys, query, key)
                            tile_terms[LIMIT, slot] = query_keys[query, last]
                        while target_mask:
                            bit, target_mask = pop_lowest_bit(target_mask)
                            slot = np.uint64(panel) + bit % np.uint64(PANEL_SIZE)
                            query = np.uint32(queries[np.uint64(tile) + bit // np.uint64(PANEL_SIZE)])
                            target = np.uint64(block_start) + slot
                            scale_product = query_terms[query, SCALE] * target_terms[target, SCALE]
                            norm_sum = query_terms[query, NORM] + target_terms[target, NORM]
                            key = make_key(_compute_distance(scale_product, norm_sum, products[bit]), query)
                            insert_key(target_keys, target, discard_if_present(target_keys, target, key))
                            panel_terms[LIMIT, slot] = target_keys[target, last]


@jit_kernel
def merge_keys(first: FloatArray, second: FloatArray, k: int) -> None:
    """Replace the first ``k`` keys of each row of both arrays with the smallest ``k`` distinct keys of either."""
    merged = np.empty(k)
    for row in range(len(first)):
        first_slot = second_slot = np.uint64(0)
        for slot in range(k):
            first_key, second_key = first[row, first_slot], second[row, second_slot]
            merged[slot] = min(first_key, second_key)
            first_slot += np.uint64(first_key <= second_key)
            second_slot += np.uint64(second_key <= first_key)
        for slot in range(k):
            first[row, slot] = second[row, slot] = merged[slot]
        for slot in range(k, first.shape[1]):  # Keep the padding sorted.
            first[row, slot] = second[row, slot] = np.inf
