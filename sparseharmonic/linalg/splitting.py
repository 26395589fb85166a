"""Splitting a diagonally dominant matrix into a graph, a shift and the rounding errors of its diagonal."""

from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.graph import Graph
from sparseharmonic.linalg.validation import validate_finite

# Without evidence in the diagonal's digits, a self-loop weighs at most 1, or this many times the largest diagonal.
MAX_SELF_LOOP_RATIO = 1e3


def split_matrix(A: Any) -> tuple[Graph, FloatArray, FloatArray]:
    """Return the graph W, a shift and an error such that A = D − W + diag(shift + error).

    A component on which every row sum of A could be a rounding error is singular: its row sums are the error.
    On any other component they are the shift, which may then be negative by a rounding error.
    """
    A = sparse.csr_array(A if sparse.issparse(A) else validate_finite(A, "A"))
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"A must be a square matrix, got shape {A.shape}")
    validate_finite(A.data, "A")
    epsilon, A = float(np.finfo(A.dtype if A.dtype.kind == "f" else float).eps), A.astype(float)
    weights = (sparse.diags_array(diagonal := A.diagonal()) - A).tocoo()
    if (weights.data < 0).any():
        i, j = weights.row[weights.data.argmin()], weights.col[weights.data.argmin()]
        raise ValueError(f"A must have no positive entry off its diagonal, but A[{i}, {j}] is {A[i, j]}")
    graph = Graph(weights)
    degrees, counts, components = graph.weights.sum(axis=1), np.diff(graph.weights.indptr), graph.components
    # Adding and then subtracting a self-loop leaves a diagonal that is a multiple of the loop's last binary digit.
    # A round diagonal such as 1 is no evidence of that, but one that keeps half of the degree's digits is.
    lowest_bit = _get_lowest_set_bit(diagonal)
    is_truncated = (_get_lowest_set_bit(degrees) < lowest_bit) & (lowest_bit <= epsilon**0.5 * diagonal)
    max_self_loop = np.where(is_truncated, np.inf, max(1.0, MAX_SELF_LOOP_RATIO * diagonal.max()))
    last_digit = epsilon * degrees + np.minimum(lowest_bit, epsilon * max_self_loop) / 2
    row_sums = diagonal - degrees
    if (is_deficient := row_sums < -last_digit * counts).any():
        i = is_deficient.argmax()
        raise ValueError(
            f"A must be diagonally dominant, but A[{i}, {i}] is {diagonal[i]} and the rest of its row "
            f"sums to {-degrees[i]}"
        )
    has_shift = np.bincount(components, row_sums > last_digit * np.minimum(counts, 2 * np.sqrt(counts))) > 0
    is_definite = (has_shift & (np.bincount(components, row_sums) > 0))[components]
    return graph, np.where(is_definite, row_sums, 0), np.where(is_definite, 0, row_sums)


def _get_lowest_set_bit(values: FloatArray) -> FloatArray:
    """Return the largest power of two of which each value is a multiple, which is infinite for 0."""
    mantissas, exponents = np.frexp(values)
    integers = np.ldexp(np.abs(mantissas), 53).astype(np.int64)
    return np.where(values == 0, np.inf, np.ldexp((integers & -integers).astype(float), exponents - 53))
