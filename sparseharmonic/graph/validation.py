"""Validation of a weight matrix from the caller."""

from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import IntArray

# The two directions of an edge may differ by this fraction of the larger: float32 rounding, amplified by exp.
SYMMETRY_RELATIVE_TOLERANCE = 1e-4
# They may also differ by this fraction of the strongest edge at the weaker end, which covers cancellation near zero.
SYMMETRY_ROW_TOLERANCE = 1e-7


def validate_weights(W: Any) -> sparse.csr_array:
    """Return a symmetric float64 copy of ``W`` without self-loops, or raise ValueError."""
    matrix = _convert_square_matrix(W)
    for is_invalid, requirement in ((~np.isfinite(matrix.data), "finite"), (matrix.data < 0, "non-negative")):
        if is_invalid.any():
            entry = int(is_invalid.argmax())
            i, j = _get_entry_rows(matrix)[entry], matrix.indices[entry]
            raise ValueError(f"weights must be {requirement}, but W[{i}, {j}] is {matrix.data[entry]}")
    matrix.data[_get_entry_rows(matrix) == matrix.indices] = 0.0
    matrix.eliminate_zeros()
    transposed = matrix.T.tocsr()
    differences = abs(matrix - transposed)
    if differences.nnz:
        _check_symmetry(matrix, transposed, differences)
        matrix = matrix / 2 + transposed / 2
    return canonicalize_csr(matrix)


def label_components(weights: sparse.csr_array) -> IntArray:
    from scipy.sparse.csgraph import connected_components

    # The strong components of a symmetric matrix are its components, and need no transposed copy.
    return connected_components(weights, connection="strong")[1]


def canonicalize_csr(matrix: sparse.csr_array) -> sparse.csr_array:
    """Drop explicit zeros, sort the indices and convert them to int32 if they fit, in place."""
    matrix.eliminate_zeros()
    matrix.sum_duplicates()
    if max(matrix.nnz, *matrix.shape) < 2**31:
        matrix.indices = matrix.indices.astype(np.int32, copy=False)
        matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


def _convert_square_matrix(W: Any) -> sparse.csr_array:
    if np.ma.is_masked(W):
        raise ValueError("weights have masked entries: fill them, with 0 for no edge")
    if not sparse.issparse(W):
        try:
            W = np.asarray(W)
        except ValueError as error:
            raise ValueError("weights must be a square matrix, but the rows differ in length") from error
    if W.ndim != 2 or W.shape[0] != W.shape[1]:
        raise ValueError(
            f"weights must be a square matrix, got shape {W.shape}; use knn_graph for features, "
            "and Graph.from_edges for an edge list"
        )
    if W.shape[0] == 0:
        raise ValueError("weights are empty: a graph needs at least one point")
    if W.dtype.kind not in "biuf":
        raise ValueError(f"weights must be real numbers, got dtype {W.dtype}")
    matrix = sparse.csr_array(W.astype(np.float64, copy=sparse.issparse(W)))
    matrix.sum_duplicates()
    return matrix


def _get_entry_rows(matrix: sparse.csr_array) -> Any:
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))


def _check_symmetry(
    matrix: sparse.csr_array, transposed: sparse.csr_array, differences: sparse.csr_array
) -> None:
    larger = matrix.maximum(transposed)
    row_maxima = larger.max(axis=1).toarray().ravel()
    excess = (differences - SYMMETRY_RELATIVE_TOLERANCE * larger).tocoo()
    is_invalid = excess.data > SYMMETRY_ROW_TOLERANCE * np.minimum(
        row_maxima[excess.row], row_maxima[excess.col]
    )
    if is_invalid.any():
        i, j = excess.row[is_invalid.argmax()], excess.col[is_invalid.argmax()]
        raise ValueError(
            f"weights must be symmetric, but W[{i}, {j}] is {matrix[i, j]} and W[{j}, {i}] is "
            f"{matrix[j, i]}; (W + W.T) / 2 is symmetric"
        )
