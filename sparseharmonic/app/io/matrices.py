"""Features that are given as a matrix: ``.npy`` and ``.npz`` files, arrays and SciPy sparse matrices."""

import errno
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic.app.io import limits
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.sources import get_suffix

MAX_BLOCK_CELLS = 4_000_000
_CSR_PARTS = ("data", "indices", "indptr")


def load_matrix(path: Any) -> Any:
    """Return the matrix in a NumPy or SciPy file. A ``.npy`` file is memory-mapped."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            limits.check_memory(
                sum(member.file_size for member in loaded.zip.infolist()), f"the arrays in {path}"
            )
            names = list(loaded)
            if {"format", "shape"} <= set(names):
                return sparse.load_npz(path)
            if {*_CSR_PARTS, "shape"} <= set(names):
                return sparse.csr_array(tuple(loaded[part] for part in _CSR_PARTS), tuple(loaded["shape"]))
            if "X" in names or len(names) == 1:
                return loaded["X" if "X" in names else names[0]]
    except ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error:
        raise ValueError(
            f"{path} is damaged or is not an array of plain numbers; "
            "write it again with numpy.save or scipy.sparse.save_npz"
        ) from None
    except OSError as error:
        raise create_mmap_error(path, error) from None
    raise ValueError(f"{path} holds the arrays {names}; call the features X, or save them alone")


def create_mmap_error(path: Any, error: OSError) -> Exception:
    """Return an error that names the file, which the error from ``mmap`` does not."""
    if error.errno != errno.ENOMEM:
        return OSError(error.errno, error.strerror or str(error), str(path))
    return MemoryError(
        f"{path} is {os.path.getsize(path) / 1e9:,.1f} GB, more memory than this process may use; "
        "label a sample of its rows, or raise the limit"
    )


def iter_matrix_blocks(name: str, source: Any, batch_size: int | None) -> Iterator[Any]:
    """Yield validated arrays or CSR arrays of at most ``batch_size`` rows or, if that is None, the whole matrix."""
    matrix = load_matrix(source) if get_suffix(source) else source
    matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must hold numbers, one row for each item, but has shape {matrix.shape} and type {matrix.dtype}"
        )
    row_count, width = matrix.shape
    check_matrix_size(name, matrix, batch_size is None)
    if sparse.issparse(matrix):
        try:
            (matrix := sparse.csr_array(matrix)).check_format()
        except ValueError as error:
            raise ValueError(f"{name} is a damaged sparse matrix ({error})") from None
    elif batch_size:
        batch_size = min(batch_size, MAX_BLOCK_CELLS // max(width, 1) + 1)
    for rows in split_range(row_count, batch_size or max(row_count, 1)):
        if batch_size and get_suffix(source) == ".npy":  # Mapped pages would count as memory until unmapped.
            block = np.array(load_matrix(source)[rows])
        else:
            block = matrix[rows] if batch_size else matrix
        _check_finite(name, block, rows.start)
        yield block


def check_matrix_size(name: str, matrix: Any, is_in_memory: bool = True) -> None:
    is_sparse = sparse.issparse(matrix)
    row_count, size = (matrix.shape[0], (8 if is_sparse else 4) * matrix.size) if is_in_memory else (0, 0)
    try:
        limits.check_pool(row_count, matrix.shape[1], size, sparse=is_sparse)
    except (ValueError, MemoryError) as error:
        raise type(error)(f"{name}: {error}") from None


def _check_finite(name: str, block: Any, first_row: int) -> None:
    errors = InputErrors(name)
    for rows in split_range(block.shape[0], MAX_BLOCK_CELLS // max(block.size // block.shape[0], 1) + 1):
        if sparse.issparse(block):
            entries = block[rows].tocoo()
            invalid = np.unique(entries.row[~np.isfinite(entries.data)])
        else:
            invalid = np.flatnonzero(~np.isfinite(block[rows]).all(axis=1))
        for row in first_row + rows.start + invalid:
            errors.add(f"row {row} (counting from 0)", "a feature is missing or not a finite number")
    errors.raise_if_any()
