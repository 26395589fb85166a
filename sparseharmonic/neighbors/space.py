"""Mapping of features to float64 coordinates in which every metric is Euclidean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.jit import jit_reduction_kernel
from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.preprocessing import Features

METRICS = ("euclidean", "cosine")
# Coordinates are clipped to this magnitude, so that a squared distance never overflows.
MAX_COORDINATE = 1e145
# A row whose squared norm is in this range can be normalized without overflow or underflow.
MIN_SAFE_SQUARE, MAX_SAFE_SQUARE = 1e-280, 1e280
# Sparse features with at most this many columns are searched as dense blocks, which is faster.
MAX_DENSIFIED_COLUMNS = 256
SAMPLE_SIZE = 255
BLOCK_ELEMENTS = 1 << 18


@dataclass(frozen=True, eq=False)
class Space:
    """Coordinates are ``features / bandwidths * scale``, or unit vectors under the cosine metric.

    ``scale`` is a power of two, so it brings the data to a magnitude near 1 without rounding. Unit vectors have
    an extra column, which is 1 for a zero vector, so that its cosine with every other row is 0.
    """

    metric: str
    scale: float = 1.0
    bandwidths: FloatArray | None = None

    @classmethod
    def from_features(cls, features: Features, metric: str, bandwidths: FloatArray | None = None) -> "Space":
        """Return the space in which typical differences between rows of ``features`` are near 1."""
        if validate_metric(metric) == "cosine" or bandwidths is not None:
            return cls(metric, 1.0, bandwidths)
        if sparse.issparse(features):
            magnitudes = np.abs(features.data[sample_evenly(features.nnz)].astype(np.float64))
            return cls(metric, compute_normalizing_scale(magnitudes))
        sample = np.asarray(features[sample_evenly(len(features))], dtype=np.float64) / 2
        deviations = np.abs(sample - compute_low_median(sample)).max(axis=1)
        return cls(metric, compute_normalizing_scale(deviations if deviations.any() else np.abs(sample[0])))

    def transform_dense(self, rows: Features) -> FloatArray:
        """Return the coordinates of ``rows`` as a new C-contiguous array."""
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if self.bandwidths is not None:
            return self._scale_values(np.array(rows, dtype=np.float64, order="C"), slice(None))
        rows = get_readonly_view(rows, np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)
        coordinates = np.empty((len(rows), rows.shape[1] + (self.metric == "cosine")))
        if self.metric == "cosine":
            _normalize_dense_rows(rows, coordinates)
        else:
            _scale_dense_rows(rows, float(self.scale), coordinates)
        return coordinates

    def transform_sparse(self, rows: Features) -> Any:
        """Return the coordinates of ``rows`` as a new CSR array without explicit zeros."""
        matrix = sparse.csr_array(rows.astype(np.float64))
        matrix.eliminate_zeros()
        if self.metric == "cosine":
            matrix = _normalize_sparse_rows(matrix)
        else:
            self._scale_values(matrix.data, matrix.indices)
        matrix.eliminate_zeros()
        return matrix

    def _scale_values(self, values: FloatArray, columns: slice | IntArray) -> FloatArray:
        with np.errstate(over="ignore", under="ignore"):
            if self.bandwidths is not None:
                values /= self.bandwidths[columns]
            values *= self.scale
        return np.clip(values, -MAX_COORDINATE, MAX_COORDINATE, out=values)


@dataclass(frozen=True, eq=False)
class Points:
    """A subset of the rows of a feature matrix, whose coordinates are computed on demand."""

    features: Features
    space: Space
    rows: IntArray | None = None

    def __len__(self) -> int:
        return self.features.shape[0] if self.rows is None else len(self.rows)

    @property
    def width(self) -> int:
        """The number of coordinates."""
        return self.features.shape[1] + (self.space.metric == "cosine")

    @property
    def is_sparse(self) -> bool:
        """Whether the points are processed in sparse form."""
        return sparse.issparse(self.features) and self.features.shape[1] > MAX_DENSIFIED_COLUMNS

    @cached_property
    def kd_tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.get_dense(), leafsize=16)

    def take_rows(self, indices: IntArray) -> "Points":
        """Return the points at ``indices``, which must be strictly increasing."""
        if len(indices) == len(self):
            return self
        return Points(self.features, self.space, indices if self.rows is None else self.rows[indices])

    def split_blocks(self, element_count: int = BLOCK_ELEMENTS) -> list[slice]:
        """Split the points into blocks of about ``element_count`` coordinates."""
        width = 1 + self.features.nnz // self.features.shape[0] if self.is_sparse else self.width
        return split_range(len(self), max(1, element_count // width))

    def get_dense(self, indices: slice | IntArray = slice(None)) -> FloatArray:
        return self.space.transform_dense(self._get_features(indices))

    def get_sparse(self, indices: slice | IntArray = slice(None)) -> Any:
        return self.space.transform_sparse(self._get_features(indices))

    def _get_features(self, indices: slice | IntArray) -> Features:
        return self.features[indices if self.rows is None else self.rows[indices]]


def validate_metric(metric: str) -> str:
    if metric not in METRICS:
        raise ValueError(f"metric must be 'euclidean' or 'cosine', got {metric!r}")
    return metric


def sample_evenly(total: int, count: int = SAMPLE_SIZE) -> IntArray:
    """Return at most ``count`` distinct, evenly spaced indices in ``range(total)``."""
    count = min(total, count)
    return np.arange(count) * total // max(count, 1)


def compute_low_median(values: FloatArray) -> Any:
    """Return the lower median along the first axis. It is one of the values, so it cannot overflow."""
    middle = (len(values) - 1) // 2
    return np.partition(values, middle, axis=0)[middle]


def compute_normalizing_scale(magnitudes: FloatArray) -> float:
    """Return the power of two that brings the median positive magnitude near 1."""
    positive = magnitudes[magnitudes > 0]
    exponent = int(np.frexp(compute_low_median(positive))[1]) if len(positive) else 0
    return 2.0 ** -min(max(exponent, -1000), 1000)


def get_readonly_view(array: Any, dtype: Any) -> Any:
    """Return a C-contiguous, read-only array, so that one compiled kernel serves arrays and memory maps."""
    view = np.require(np.asarray(array), dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


@jit_reduction_kernel
def _scale_dense_rows(rows: FloatArray, scale: float, coordinates: FloatArray) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            coordinates[row, column] = min(max(rows[row, column] * scale, -MAX_COORDINATE), MAX_COORDINATE)


@jit_reduction_kernel
def _normalize_dense_rows(rows: FloatArray, coordinates: FloatArray) -> None:
    column_count = rows.shape[1]
    for row in range(len(rows)):
        squared_norm = 0.0
        for column in range(column_count):
            coordinates[row, column] = value = np.float64(rows[row, column])
            squared_norm += value * value
        if not MIN_SAFE_SQUARE < squared_norm < MAX_SAFE_SQUARE:
            max_magnitude = squared_norm = 0.0
            for column in range(column_count):
                max_magnitude = max(max_magnitude, abs(coordinates[row, column]))
            for column in range(column_count if max_magnitude else 0):
                coordinates[row, column] /= max_magnitude
                squared_norm += coordinates[row, column] ** 2
        factor = 1 / np.sqrt(squared_norm) if squared_norm else 0.0
        for column in range(column_count):
            coordinates[row, column] *= factor
        coordinates[row, column_count] = squared_norm == 0


def _normalize_sparse_rows(matrix: Any) -> Any:
    is_zero = sparse.csr_array((np.diff(matrix.indptr) == 0).astype(np.float64)[:, None])
    unit_rows = sparse.hstack([matrix, is_zero], format="csr")
    starts, lengths = unit_rows.indptr[:-1], np.diff(unit_rows.indptr)
    unit_rows.data /= np.repeat(np.maximum.reduceat(np.abs(unit_rows.data), starts), lengths)
    unit_rows.data /= np.repeat(np.sqrt(np.add.reduceat(unit_rows.data**2, starts)), lengths)
    return unit_rows
