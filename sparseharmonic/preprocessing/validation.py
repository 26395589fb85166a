"""Validation of feature matrices, without copying those that are already valid."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic.preprocessing.frames import is_frame, to_pandas

# A two-dimensional ndarray or a canonical ``scipy.sparse.csr_array``, of finite real numbers.
type Features = Any

REAL_KINDS = "biuf"
BLOCK_VALUE_COUNT = 1 << 20


def validate_features(X: Any, *, allow_nan: bool = False) -> Features:
    """Return ``X`` as a two-dimensional array or a CSR array of finite real numbers.

    ``X`` may be an array, a memory map, nested lists, a DataFrame or any SciPy sparse matrix.
    Numeric arrays keep their dtype and their memory. Invalid input raises a ValueError that names
    the row or column. ``allow_nan`` applies to dense input only.
    """
    if sparse.issparse(X):
        return _convert_sparse(X)
    X = to_pandas(X)
    array = _convert_frame(X) if is_frame(X) else _convert_array(X)
    if array.dtype.kind == "f":
        _check_finite(array, allow_nan)
    return array


def has_nan(array: Any) -> bool:
    """Return whether a dense array contains NaN, without allocating a mask."""
    return array.dtype.kind == "f" and bool(np.isnan(array.min()))


def check_column_names(expected: Sequence[Any] | None, actual: Sequence[Any] | None) -> None:
    """Raise a ValueError if both the pool and the new rows have column names, and these differ."""
    for index, (old, new) in enumerate(zip(expected or (), actual or (), strict=False)):
        if old != new:
            raise ValueError(
                f"column {index} of the new points is {new!r}, but the pool's is {old!r}: "
                "give the same columns in the same order"
            )


def _convert_sparse(X: Any) -> Features:
    check_shape(X.shape)
    _check_not_complex(X.dtype)
    matrix = X if isinstance(X, sparse.csr_array) else sparse.csr_array(X)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    for block in split_range(matrix.nnz, BLOCK_VALUE_COUNT):
        finite = _is_finite(matrix.data[block])
        if not finite.all():
            entry = block.start + int(finite.argmin())
            row = int(np.searchsorted(matrix.indptr, entry, side="right")) - 1
            raise _create_non_finite_error(matrix.data[entry], row, matrix.indices[entry])
    return matrix


def _convert_frame(frame: Any) -> Features:
    check_shape(frame.shape)
    dtypes = list(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and dtype.kind in REAL_KINDS for dtype in dtypes):
        return frame.to_numpy(dtype=np.result_type(*set(dtypes)))
    array = np.empty(frame.shape)
    for index, (name, dtype) in enumerate(zip(frame.columns, dtypes, strict=True)):
        column = frame.iloc[:, index]
        _check_not_complex(dtype)
        if dtype.kind in REAL_KINDS:
            array[:, index] = column.to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            array[:, index] = _convert_objects(column.to_numpy(dtype=object, na_value=np.nan), repr(name))
    return array


def _convert_array(X: Any) -> Features:
    if isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise ValueError(f"features must be a matrix of numbers, not a file name or text: {X!r:.80}")
    try:
        array = X if isinstance(X, np.memmap) else np.asarray(X)
    except ValueError as error:
        raise ValueError("features must have the same number of values in every row") from error
    check_shape(array.shape)
    _check_not_complex(array.dtype)
    if np.ma.is_masked(X):
        row, column = np.argwhere(np.ma.getmaskarray(X))[0]
        raise ValueError(f"features have a masked value in row {row}, column {column}: fill or drop it")
    if array.dtype.kind in REAL_KINDS:
        return array
    if array.dtype.kind in "mM":
        raise ValueError(f"features must be numeric, got dates or durations ({array.dtype})")
    cells = np.asarray(X, dtype=object)  # NumPy converts a list that has one string entirely to strings.
    return np.column_stack(
        [_convert_objects(cells[:, column], str(column)) for column in range(cells.shape[1])]
    )


def _convert_objects(cells: Any, column: str) -> Features:
    """Convert one column of Python objects; ``None`` becomes NaN."""
    for row, cell in enumerate(cells):
        if not (cell is None or isinstance(cell, Real | np.bool_) or type(cell).__name__ == "Decimal"):
            raise ValueError(f"feature column {column} is not numeric: row {row} holds {cell!r:.80}")
    return cells.astype(np.float64)


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        hint = ": use reshape(-1, 1) for one feature, reshape(1, -1) for one point" if len(shape) == 1 else ""
        raise ValueError(f"features must be 2-D (points × features), got {len(shape)}-D shape {shape}{hint}")
    if 0 in shape:
        raise ValueError(f"features are empty: shape {shape}")


def _check_not_complex(dtype: Any) -> None:
    if dtype.kind == "c":
        raise ValueError("features are complex: give the real and imaginary parts as separate columns")


def _check_finite(array: Features, allow_nan: bool) -> None:
    def check_block(block: slice) -> None:
        finite = _is_finite(array[block])
        if not finite.all() and not (finite := finite | (allow_nan & np.isnan(array[block]))).all():
            row, column = np.argwhere(~finite)[0]
            raise _create_non_finite_error(array[block][row, column], block.start + row, column)

    thread_map(check_block, split_range(len(array), max(1, BLOCK_VALUE_COUNT // array.shape[1])))


def _is_finite(values: Any) -> Any:
    if values.dtype.itemsize > 8:  # Distances are taken in float64.
        return np.abs(values) <= np.finfo(np.float64).max
    return np.isfinite(values)


def _create_non_finite_error(value: float, row: int, column: int) -> ValueError:
    description = "NaN (a missing value)" if np.isnan(value) else "an infinite value"
    return ValueError(f"features must be finite, but row {row} has {description} in column {column}")
