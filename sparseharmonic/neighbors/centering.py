"""Centering and scaling of coordinates before they are rounded to float32 or to 16-bit codes."""

from typing import NamedTuple

import numpy as np

from sparseharmonic._utils.jit import jit_reduction_kernel
from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.neighbors.space import (
    Points,
    compute_low_median,
    compute_normalizing_scale,
    sample_evenly,
)

# Clipping coordinates to this magnitude keeps float32 sums of squares finite, and never increases a distance.
MAX_FLOAT32_COORDINATE = 1e14
# Smaller squared distances may underflow in float32.
MIN_FLOAT32_SQUARE = 1e-30


class CenteredFrame(NamedTuple):
    """An origin inside the pool and a power-of-two scale, which preserve the precision of differences."""

    center: FloatArray
    scale: float

    @classmethod
    def from_points(cls, pool: Points) -> "CenteredFrame":
        sample = pool.get_dense(sample_evenly(len(pool)))
        center = compute_low_median(sample).copy()
        scale = compute_normalizing_scale(np.abs(sample - center).max(axis=1))
        return cls(center, min(max(scale, 2.0**-500), 2.0**500))

    def to_float32(self, coordinates: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the coordinates in this frame as float32, and their squared norms."""
        result = np.empty(coordinates.shape, dtype=np.float32)
        return result, center_rows(coordinates, self.center, self.scale, result)


@jit_reduction_kernel
def center_rows(coordinates: FloatArray, center: FloatArray, scale: float, result: FloatArray) -> FloatArray:
    """Write ``(coordinates - center) * scale`` to the float32 ``result``, and return its squared row norms."""
    squared_norms = np.empty(len(coordinates))
    for row in range(len(coordinates)):
        for column in range(coordinates.shape[1]):
            value = (coordinates[row, column] - center[column]) * scale
            result[row, column] = min(max(value, -MAX_FLOAT32_COORDINATE), MAX_FLOAT32_COORDINATE)
        squared_norm = 0.0
        for column in range(coordinates.shape[1]):
            squared_norm += np.float64(result[row, column]) * np.float64(result[row, column])
        squared_norms[row] = squared_norm
    return squared_norms
