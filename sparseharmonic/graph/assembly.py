"""Assembly of the weight matrix from the neighbor lists of the distinct rows.

The first copy of a row carries its edges to other rows. An edge between rows that occur c and c′ times is multiplied
by √(c c′). Each other copy has one edge, to the first, of min(2, 24/(c − 1)) times the sum of the outer edges.
"""

import numpy as np
from scipy import sparse

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import get_threads, split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.graph.validation import canonicalize_csr
from sparseharmonic.graph.weights import Weighting
from sparseharmonic.neighbors.lists import NeighborLists

# The weight of one duplicate's edge to its first copy, and of all such edges of a group, relative to the group's
# weight to other rows. A random walk leaves a group in at most 2 × MAX_TOTAL_COPY_WEIGHT + 1 steps on average.
MAX_COPY_WEIGHT = 2.0
MAX_TOTAL_COPY_WEIGHT = 24.0
# A block has a power of two of rows, with about this many list entries, unless that makes too many blocks.
BLOCK_ENTRY_COUNT = 1 << 16
MAX_BLOCKS_PER_THREAD = 32
END_OF_ROW = 2**31

# Consecutive rows of a sparse matrix: their values, their column indices, and the length of each row.
RowBlock = tuple[FloatArray, IntArray, IntArray]


def build_symmetric_weights(lists: NeighborLists, weighting: Weighting) -> sparse.csr_array:
    """Return the symmetric weights between the rows of ``lists``.

    The transpose is built in parallel without locks. Each block of rows first sorts its edges by the block of their
    destination. Each block then collects its incoming edges from all the others, in row order.
    """
    row_count, k = lists.indices.shape
    min_block_size = max(
        BLOCK_ENTRY_COUNT // max(k, 1), row_count // (MAX_BLOCKS_PER_THREAD * get_threads()), 1
    )
    block_bits = min_block_size.bit_length() - 1
    blocks = split_range(row_count, 1 << block_bits)
    weights, edge_weights = np.empty((row_count, k)), np.empty(row_count * k)
    endpoints = np.empty((row_count * k, 2), dtype=np.int32)
    offsets = np.empty((len(blocks), len(blocks) + 1), dtype=np.int64)

    def sort_edges(number: int) -> None:
        block = blocks[number]
        np.exp(-weighting.compute_exponents(lists.take_rows(block)), out=weights[block])
        _sort_by_block(
            lists.indices[block],
            weights[block],
            block.start,
            block_bits,
            endpoints,
            edge_weights,
            offsets[number],
        )

    def merge_edges(number: int) -> RowBlock:
        block = blocks[number]
        indices = lists.indices[block]
        incoming = _collect_incoming(endpoints, edge_weights, offsets, number, block.start, len(indices))
        return _merge_rows(indices, weights[block], indices.argsort(axis=1), *incoming, weighting.is_averaged)

    thread_map(sort_edges, range(len(blocks)))
    return _stack_blocks(thread_map(merge_edges, range(len(blocks))), blocks)


def convert_lists_to_csr(indices: IntArray, values: FloatArray, column_count: int) -> sparse.csr_array:
    """Return the CSR array with ``values[i]`` in the columns ``indices[i]``, skipping -1."""
    is_valid = indices >= 0
    indptr = np.zeros(len(indices) + 1, dtype=np.int32 if 2 * indices.size < 2**31 else np.int64)
    np.cumsum(is_valid.sum(axis=1), out=indptr[1:])
    return canonicalize_csr(
        sparse.csr_array((values[is_valid], indices[is_valid], indptr), (len(indices), column_count))
    )


def attach_duplicates(distinct_weights: sparse.csr_array, first_copy: IntArray) -> sparse.csr_array:
    """Return the weights of all rows, with each duplicate connected to its first copy.

    That edge must be about as strong as a point's degree, or a label on the duplicate would say little about the
    other copies. Many such edges would trap a random walk, so the outer edges grow with the square root of the
    group's size.
    """
    row_count = len(first_copy)
    if distinct_weights.shape[0] == row_count:
        return distinct_weights
    rows = np.arange(row_count)
    distinct_rows, duplicates = rows[first_copy == rows], rows[first_copy != rows]
    group_sizes = np.bincount(first_copy, minlength=row_count)
    edges = distinct_weights.tocoo()
    sources, targets = distinct_rows[edges.row], distinct_rows[edges.col]
    outer_weights = edges.data * np.sqrt(group_sizes[sources] * group_sizes[targets])
    originals = first_copy[duplicates]
    factors = np.minimum(MAX_COPY_WEIGHT, MAX_TOTAL_COPY_WEIGHT / (group_sizes[originals] - 1))
    copy_weights = np.bincount(sources, outer_weights, row_count)[originals] * factors
    copy_weights[copy_weights == 0] = 1.0
    coordinates = (
        np.concatenate([sources, duplicates, originals]),
        np.concatenate([targets, originals, duplicates]),
    )
    values = np.concatenate([outer_weights, copy_weights, copy_weights])
    return canonicalize_csr(sparse.csr_array((values, coordinates), (row_count, row_count)))


def _stack_blocks(row_blocks: list[RowBlock], blocks: list[slice]) -> sparse.csr_array:
    starts, row_count = np.cumsum([0] + [len(values) for values, _, _ in row_blocks]), blocks[-1].stop
    index_dtype = np.int32 if starts[-1] < 2**31 else np.int64
    data, indices, indptr = (
        np.empty(starts[-1]),
        np.empty(starts[-1], index_dtype),
        np.zeros(row_count + 1, index_dtype),
    )

    def copy_block(number: int) -> None:
        entries = slice(starts[number], starts[number + 1])
        data[entries], indices[entries], lengths = row_blocks[number]
        indptr[1:][blocks[number]] = starts[number] + np.cumsum(lengths)

    thread_map(copy_block, range(len(blocks)))
    matrix = sparse.csr_array((data, indices, indptr), (row_count, row_count))
    matrix.has_canonical_format = True
    return matrix


@jit_kernel
def _sort_by_block(
    indices: IntArray,
    weights: FloatArray,
    first_row: int,
    block_bits: int,
    endpoints: IntArray,
    edge_weights: FloatArray,
    offsets: IntArray,
) -> None:
    """Write these lists' edges as (destination, source), with those into block b at ``offsets[b]:offsets[b + 1]``."""
    cursors = np.zeros(len(offsets), dtype=np.int64)
    for destination in indices.ravel():
        if destination >= 0:
            cursors[np.uint64((destination >> block_bits) + 1)] += 1
    cursors[0] = offsets[0] = first_row * indices.shape[1]
    for block in range(1, len(offsets)):
        cursors[block] = offsets[block] = offsets[block - 1] + cursors[block]
    for row in range(len(indices)):
        for slot in range(indices.shape[1]):
            destination = indices[row, slot]
            if destination >= 0:
                cursor = np.uint64(destination >> block_bits)
                edge = np.uint64(cursors[cursor])
                endpoints[edge, 0], endpoints[edge, 1], edge_weights[edge] = (
                    destination,
                    first_row + row,
                    weights[row, slot],
                )
                cursors[cursor] += 1


@jit_kernel
def _collect_incoming(
    endpoints: IntArray,
    edge_weights: FloatArray,
    offsets: IntArray,
    block: int,
    first_row: int,
    row_count: int,
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return one block of rows of the transposed matrix, as CSR arrays with sorted indices."""
    indptr = np.zeros(row_count + 1, dtype=np.int64)
    for source_block in range(len(offsets)):
        for edge in range(offsets[source_block, block], offsets[source_block, block + 1]):
            indptr[np.uint64(endpoints[np.uint64(edge), 0] - first_row + 1)] += 1
    for row in range(row_count):
        indptr[row + 1] += indptr[row]
    values, sources, cursors = np.empty(indptr[-1]), np.empty(indptr[-1], dtype=np.int32), indptr.copy()
    for source_block in range(len(offsets)):
        for edge in range(offsets[source_block, block], offsets[source_block, block + 1]):
            destination = np.uint64(endpoints[np.uint64(edge), 0] - first_row)
            entry = np.uint64(cursors[destination])
            values[entry], sources[entry] = edge_weights[np.uint64(edge)], endpoints[np.uint64(edge), 1]
            cursors[destination] += 1
    return values, sources, indptr


@jit_kernel
def _merge_rows(
    indices: IntArray,
    weights: FloatArray,
    order: IntArray,
    incoming_weights: FloatArray,
    sources: IntArray,
    indptr: IntArray,
    is_averaged: bool,
) -> RowBlock:
    """Merge each list, taken in ``order``, with its row of incoming edges. Zero weights are dropped."""
    (row_count, k), capacity, size = indices.shape, indices.size + indptr[-1], 0
    data, columns = np.empty(capacity), np.empty(capacity, dtype=np.int32)
    lengths = np.empty(row_count, dtype=np.int32)
    for row in range(row_count):
        slot, edge, row_start = 0, indptr[row], size
        while slot < k or edge < indptr[row + 1]:
            destination = indices[row, order[row, slot]] if slot < k else END_OF_ROW
            source = sources[edge] if edge < indptr[row + 1] else END_OF_ROW
            outgoing = weights[row, order[row, slot]] if destination <= source else 0.0
            incoming = incoming_weights[edge] if source <= destination else 0.0
            columns[size] = min(destination, source)
            data[size] = outgoing / 2 + incoming / 2 if is_averaged else max(outgoing, incoming)
            size += (data[size] > 0) & (destination >= 0)
            slot += destination <= source
            edge += source <= destination
        lengths[row] = size - row_start
    return data[:size], columns[:size], lengths
