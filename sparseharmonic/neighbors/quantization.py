"""16-bit codes of dense points, on which the approximate search runs.

Integer multiply-adds have a higher throughput than float32 ones, and the codes take half the memory. A distance
between codes is within about 1e-5 × the norm of the true one, so most lists need no reranking.
"""

from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.jit import jit_reduction_kernel
from sparseharmonic._utils.parallel import get_threads, split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.neighbors.centering import MAX_FLOAT32_COORDINATE, CenteredFrame, center_rows
from sparseharmonic.neighbors.intrinsics import NORM, SCALE, TRANSPOSE_SIZE
from sparseharmonic.neighbors.space import Points

MAX_CODE = 32767
MAX_CODE_NORM = 45000  # The dot product of two codes must fit in an int32.
MIN_SCALE = 1e-18  # The product of two scales must be a normal float32.
# Rounding changes a distance by about 0.4 quantization steps, which is 0.3% of this many.
MIN_RESOLVED_STEPS = 128
TASKS_PER_THREAD = 4


class QuantizedPoints(NamedTuple):
    """Point i is ``codes[i].view(int16) * terms[i, SCALE]``, and its squared norm is ``terms[i, NORM]``."""

    codes: IntArray
    terms: FloatArray

    @classmethod
    def allocate_points(cls, point_count: int, dimension: int) -> "QuantizedPoints":
        pair_count = -(-dimension // (2 * TRANSPOSE_SIZE)) * TRANSPOSE_SIZE
        return cls(allocate_aligned(point_count, pair_count), np.empty((point_count, 2)))

    @property
    def point_count(self) -> int:
        return len(self.codes)

    def take_rows(self, rows: IntArray) -> "QuantizedPoints":
        result = self.allocate_points(len(rows), 2 * self.codes.shape[1])

        def copy_rows(block: slice) -> None:
            for source, target in zip(self, result, strict=True):
                np.take(source, rows[block], axis=0, out=target[block], mode="clip")

        thread_map(copy_rows, split_into_tasks(len(rows), 2048))
        return result

    def get_resolution(self, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Return the smallest squared distance from each point that its code resolves, or inf if it was clipped."""
        scales, squared_norms = self.terms[rows].T
        return np.where(
            squared_norms > MAX_FLOAT32_COORDINATE**2 / 2, np.inf, np.square(MIN_RESOLVED_STEPS * scales)
        )

    def bound_distance_errors(self, radii: FloatArray) -> FloatArray:
        """Return an upper bound on how much quantization increases a distance of up to ``radii[i]`` from point i."""
        max_scales = np.maximum((np.sqrt(self.terms[:, NORM]) + radii) / MAX_CODE, MIN_SCALE)
        return 1.1 * np.sqrt(2 * self.codes.shape[1]) * max_scales  # The margin covers float32 rounding.

    def decode_coordinates(self) -> FloatArray:
        return np.multiply(self.codes.view(np.int16), self.terms[:, [SCALE]], dtype=np.float32)


def quantize_points(points: Points, frame: CenteredFrame) -> QuantizedPoints:
    result = QuantizedPoints.allocate_points(len(points), points.width)

    def quantize_block(block: slice) -> None:
        encode_rows(points.get_dense(block), *frame, result.codes[block].view(np.int16), result.terms[block])

    thread_map(quantize_block, points.split_blocks())
    return result


def split_into_tasks(total: int, min_size: int) -> list[slice]:
    """Split ``range(total)`` into a few slices per thread, for work whose result does not depend on the split."""
    return split_range(total, max(min_size, -(-total // (TASKS_PER_THREAD * get_threads()))))


def allocate_aligned(row_count: int, column_count: int) -> IntArray:
    """Return an uninitialized int32 matrix that starts on a cache line."""
    buffer = np.empty(row_count * column_count + 16, dtype=np.int32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + row_count * column_count].reshape(row_count, column_count)


@jit_reduction_kernel
def encode_rows(
    coordinates: FloatArray, center: FloatArray, factor: float, codes: IntArray, terms: FloatArray
) -> None:
    """Quantize ``(coordinates - center) * factor``, with one scale per row."""
    dimension = coordinates.shape[1]
    values = np.empty(coordinates.shape, dtype=np.float32)
    squared_norms, bits = center_rows(coordinates, center, factor, values), values.view(np.int32)
    for row in range(len(coordinates)):
        max_bits = np.int32(0)  # Integer maxima vectorize, and order the magnitudes in the same way.
        for column in range(dimension):
            max_bits = max(max_bits, np.int32(bits[row, column] & np.int32(0x7FFFFFFF)))
        max_magnitude = np.int32(max_bits).view(np.float32)
        scale = np.float32(
            max(np.sqrt(squared_norms[row]) / MAX_CODE_NORM, max_magnitude / MAX_CODE, MIN_SCALE)
        )
        inverse_scale, code_norm = np.float32(1) / scale, np.int32(0)
        for column in range(dimension):
            code = np.int32(np.rint(values[row, column] * inverse_scale))
            codes[row, column] = code
            code_norm = np.int32(code_norm + code * code)
        for column in range(dimension, codes.shape[1]):
            codes[row, column] = 0
        terms[row, SCALE], terms[row, NORM] = scale, np.float64(scale) * np.float64(scale) * code_norm
