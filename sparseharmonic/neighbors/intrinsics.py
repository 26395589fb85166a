"""SIMD primitives of the approximate search, in portable LLVM IR. None of them checks bounds.

*Codes* are rows of int16 coordinates, viewed as int32 pairs. A *panel* holds ``PANEL_SIZE`` such rows transposed,
so that one multiply-add instruction (``vpmaddwd`` on x86) advances the dot products of one query with all of them.

A *key* is a float64 squared distance whose low 32 bits are replaced by a row index. A neighbor list is a sorted
row of keys, so an insertion is a branch-free sequence of vector minima and maxima, and the content of a list does
not depend on the order of the insertions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray

# Numba's stubs count the typing context as an argument of the call.
intrinsic: Callable[[Any], Any] = extending.intrinsic

PANEL_SIZE = 16
TILE_QUERY_COUNT = 4  # A tile of TILE_QUERY_COUNT × PANEL_SIZE pairs has a 64-bit mask.
TRANSPOSE_SIZE = 8  # The number of int32 pairs in a row of codes is a multiple of this.
KEYS_PER_VECTOR = 4  # The length of a row of keys is a multiple of this.
# Rows of the float32 array that describes the points of a block.
SCALE, NORM, LIMIT = 0, 1, 2
# Keeps keys out of the subnormal range, which a process may have configured to flush to zero.
MIN_KEY_DISTANCE = 1e-60
# Sorts after every other key, and decodes to the index -1.
EMPTY_KEY = float(np.uint64(0x7FE00000FFFFFFFF).view(np.float64))

_INT16, _INT32, _INT64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


class _ArrayView:
    """Emits loads and stores on a C-contiguous array."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        array = context.make_array(array_type)(context, builder, value)
        self.builder, self.data = builder, array.data
        self.element_type = context.get_data_type(array_type.dtype)
        self.row_length = builder.extract_value(array.shape, array_type.ndim - 1)

    def get_offset(self, row: Any, column: Any) -> Any:
        row, column = (_INT64(index) if isinstance(index, int) else index for index in (row, column))
        return self.builder.add(self.builder.mul(row, self.row_length), column)

    def load_scalar(self, row: Any, column: Any) -> Any:
        return self.builder.load(self.builder.gep(self.data, [self.get_offset(row, column)]))

    def load_vector(self, row: Any, column: Any, size: int) -> Any:
        return self.builder.load(self._get_vector_pointer(row, column, size), align=4)

    def store_vector(self, row: Any, column: Any, vector: Any) -> None:
        self.builder.store(vector, self._get_vector_pointer(row, column, vector.type.count), align=4)

    def _get_vector_pointer(self, row: Any, column: Any, size: int) -> Any:
        pointer = self.builder.gep(self.data, [self.get_offset(row, column)])
        return self.builder.bitcast(pointer, ir.VectorType(self.element_type, size).as_pointer())


def _wrap_arguments(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    return [
        _ArrayView(context, builder, argument_type, value)
        if isinstance(argument_type, types.Array)
        else value
        for argument_type, value in zip(signature.args, args, strict=True)
    ]


def _shuffle_vectors(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _broadcast_scalar(builder: Any, value: Any, size: int) -> Any:
    vector = builder.insert_element(
        ir.Constant(ir.VectorType(value.type, size), ir.Undefined), value, _INT32(0)
    )
    return _shuffle_vectors(builder, vector, vector, [0] * size)


def _emit_extremum(builder: Any, operation: str, left: Any, right: Any) -> Any:
    """Return the ``"min"`` or ``"max"`` of float64 values. LLVM would turn a select into a slow masked store."""
    suffix = f"v{left.type.count}f64" if isinstance(left.type, ir.VectorType) else "f64"
    function_type = ir.FunctionType(left.type, [left.type, left.type])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{operation}num.{suffix}")
    return builder.call(function, [left, right], fastmath=("nnan", "nsz"))


def _multiply_add_pairs(builder: Any, left: Any, right: Any) -> Any:
    """Treat each int32 lane as two int16 values, and return each lane's two-term dot product."""
    size = 2 * left.type.count
    left, right = (
        builder.sext(builder.bitcast(vector, ir.VectorType(_INT16, size)), ir.VectorType(_INT32, size))
        for vector in (left, right)
    )
    products = builder.mul(left, right)
    return builder.add(
        *(_shuffle_vectors(builder, products, products, range(start, size, 2)) for start in (0, 1))
    )


@intrinsic
def transpose_rows(typing: Any, codes: Any, rows: Any, start: Any, panels: Any) -> Any:
    """Copy the codes of ``TRANSPOSE_SIZE`` consecutive entries of ``rows``, from ``start``, into their panel."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        codes, rows, start, panels = _wrap_arguments(context, builder, signature, args)
        sources = [
            builder.sext(rows.load_scalar(0, builder.add(start, _INT64(offset))), _INT64)
            for offset in range(TRANSPOSE_SIZE)
        ]
        first_row = builder.mul(builder.udiv(start, _INT64(PANEL_SIZE)), codes.row_length)
        lane = builder.urem(start, _INT64(PANEL_SIZE))
        with cgutils.for_range_slice(builder, _INT64(0), codes.row_length, _INT64(TRANSPOSE_SIZE)) as (
            column,
            _,
        ):
            vectors = [codes.load_vector(source, column, TRANSPOSE_SIZE) for source in sources]
            for stride in (1, 2, 4):  # Swap the off-diagonal blocks of each size.
                low = [i + TRANSPOSE_SIZE - stride if i & stride else i for i in range(TRANSPOSE_SIZE)]
                high = [i + stride for i in low]
                vectors = [
                    _shuffle_vectors(
                        builder, vectors[i & ~stride], vectors[i | stride], high if i & stride else low
                    )
                    for i in range(TRANSPOSE_SIZE)
                ]
            for offset, vector in enumerate(vectors):
                panels.store_vector(builder.add(first_row, builder.add(column, _INT64(offset))), lane, vector)
        return context.get_dummy_value()

    return types.void(codes, rows, types.int64, panels), generate_code


@intrinsic
def screen_tile(
    typing: Any,
    codes: Any,
    query_rows: Any,
    query_terms: Any,
    query_start: Any,
    panels: Any,
    target_terms: Any,
    target_start: Any,
    products: Any,
) -> Any:
    """Write the integer dot products of a tile to ``products``, and return two masks of candidate pairs.

    Bit ``PANEL_SIZE * i + j`` stands for query ``query_start + i`` and target ``target_start + j``. It is set in the
    first mask if their float32 squared distance is below the query's ``LIMIT``, and in the second for the target's.
    """
    result_type = types.UniTuple(types.uint64, 2)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        codes, query_rows, query_terms, query_start, panels, target_terms, target_start, products = (
            _wrap_arguments(context, builder, signature, args)
        )
        queries = [builder.add(query_start, _INT64(offset)) for offset in range(TILE_QUERY_COUNT)]
        sources = [builder.sext(query_rows.load_scalar(0, query), _INT64) for query in queries]
        zero = ir.Constant(ir.VectorType(_INT32, PANEL_SIZE), None)
        totals = [cgutils.alloca_once(builder, zero.type) for _ in queries]
        for total in totals:
            builder.store(zero, total)
        first_row = builder.mul(builder.udiv(target_start, _INT64(PANEL_SIZE)), codes.row_length)
        with cgutils.for_range_slice(builder, _INT64(0), codes.row_length, _INT64(2)) as (first_column, _):
            for column in (first_column, builder.add(first_column, _INT64(1))):
                offset = builder.mul(builder.add(first_row, column), _INT64(PANEL_SIZE))
                targets = panels.load_vector(0, offset, PANEL_SIZE)
                for source, total in zip(sources, totals, strict=True):
                    pair = _broadcast_scalar(builder, codes.load_scalar(source, column), PANEL_SIZE)
                    builder.store(
                        builder.add(builder.load(total), _multiply_add_pairs(builder, pair, targets)), total
                    )
        scales, norms, limits = (
            target_terms.load_vector(term, target_start, PANEL_SIZE) for term in range(3)
        )
        masks = [_INT64(0), _INT64(0)]
        for index, (query, total) in enumerate(zip(queries, totals, strict=True)):
            scale, norm, limit = (
                _broadcast_scalar(builder, query_terms.load_scalar(term, query), PANEL_SIZE)
                for term in range(3)
            )
            products.store_vector(0, index * PANEL_SIZE, builder.load(total))
            cross = builder.fmul(
                builder.fmul(builder.sitofp(builder.load(total), scales.type), scales), scale
            )
            distances = builder.fsub(builder.fadd(norms, norm), cross)
            for side, threshold in enumerate((limit, limits)):
                bits = builder.bitcast(
                    builder.fcmp_ordered("<", distances, threshold), ir.IntType(PANEL_SIZE)
                )
                masks[side] = builder.or_(
                    masks[side], builder.shl(builder.zext(bits, _INT64), _INT64(index * PANEL_SIZE))
                )
        return context.make_tuple(builder, result_type, masks)

    arguments = codes, query_rows, query_terms, types.int64, panels, target_terms, types.int64, products
    return result_type(*arguments), generate_code


@intrinsic
def pop_lowest_bit(typing: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero mask, and the mask without it."""
    result_type = types.UniTuple(types.uint64, 2)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        position = builder.cttz(args[0], ir.IntType(1)(1))
        remaining = builder.and_(args[0], builder.sub(args[0], _INT64(1)))
        return context.make_tuple(builder, result_type, [position, remaining])

    return result_type(types.uint64), generate_code


@intrinsic
def make_key(typing: Any, squared_distance: Any, index: Any) -> Any:
    """Return the key of a squared distance and a row index."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        distance = _emit_extremum(builder, "max", args[0], ir.DoubleType()(MIN_KEY_DISTANCE))
        high_bits = builder.and_(builder.bitcast(distance, _INT64), _INT64(-(1 << 32)))
        return builder.bitcast(builder.or_(high_bits, builder.zext(args[1], _INT64)), ir.DoubleType())

    return types.float64(types.float64, types.int32), generate_code


@intrinsic
def discard_if_present(typing: Any, keys: Any, row: Any, key: Any) -> Any:
    """Return ``EMPTY_KEY`` if ``keys[row]`` contains ``key``, and otherwise ``key``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        keys, row, key = _wrap_arguments(context, builder, signature, args)
        vector, mask_type = _broadcast_scalar(builder, key, KEYS_PER_VECTOR), ir.IntType(KEYS_PER_VECTOR)
        matches = cgutils.alloca_once_value(builder, mask_type(0))
        with cgutils.for_range_slice(builder, _INT64(0), keys.row_length, _INT64(KEYS_PER_VECTOR)) as (
            column,
            _,
        ):
            is_equal = builder.fcmp_ordered("==", keys.load_vector(row, column, KEYS_PER_VECTOR), vector)
            builder.store(builder.or_(builder.load(matches), builder.bitcast(is_equal, mask_type)), matches)
        return builder.select(
            builder.icmp_unsigned("!=", builder.load(matches), mask_type(0)), key.type(EMPTY_KEY), key
        )

    return types.float64(keys, types.int64, types.float64), generate_code


@intrinsic
def insert_key(typing: Any, keys: Any, row: Any, key: Any) -> Any:
    """Insert ``key`` into the sorted ``keys[row]``, and drop the largest key, which may be the new one."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        keys, row, key = _wrap_arguments(context, builder, signature, args)
        key = _broadcast_scalar(builder, key, KEYS_PER_VECTOR)
        previous = cgutils.alloca_once_value(builder, key)
        with cgutils.for_range_slice(builder, _INT64(0), keys.row_length, _INT64(KEYS_PER_VECTOR)) as (
            column,
            _,
        ):
            current = keys.load_vector(row, column, KEYS_PER_VECTOR)
            lanes = range(KEYS_PER_VECTOR - 1, 2 * KEYS_PER_VECTOR - 1)
            shifted = _shuffle_vectors(builder, builder.load(previous), current, lanes)
            candidate = _emit_extremum(builder, "max", shifted, key)
            keys.store_vector(row, column, _emit_extremum(builder, "min", current, candidate))
            builder.store(current, previous)
        return context.get_dummy_value()

    return types.void(keys, types.int64, types.float64), generate_code


@jit_kernel
def pack_panels(codes: IntArray, rows: IntArray, count: int, panels: IntArray) -> None:
    """Transpose the codes of ``rows[:count]`` into ``panels``. ``rows`` must be valid up to a whole panel.

    Importing this kernel makes the compilation cache of a module that uses the intrinsics depend on this file.
    """
    for start in range(0, count, TRANSPOSE_SIZE):
        transpose_rows(codes, rows, start, panels)


def allocate_keys(row_count: int, min_length: int) -> FloatArray:
    """Return empty lists of keys with at least ``min_length`` slots each."""
    keys = np.empty((row_count, -(-min_length // KEYS_PER_VECTOR) * KEYS_PER_VECTOR))
    thread_map(lambda block: keys[block].fill(EMPTY_KEY), split_range(row_count, 1 << 14))
    return keys


def decode_keys(keys: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the indices and the squared distances in ``keys``, with -1 and inf for an empty slot."""
    bits = keys.view(np.int64)
    indices = bits.astype(np.int32)
    return indices, np.where(indices < 0, np.inf, (bits & -(1 << 32)).view(np.float64))
