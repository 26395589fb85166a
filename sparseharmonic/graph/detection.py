"""Detection of inputs that describe a graph and must not be read as a feature matrix."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic.graph.edges import convert_to_array, is_graph_object, may_be_row_indices
from sparseharmonic.graph.graph import Graph
from sparseharmonic.graph.validation import SYMMETRY_RELATIVE_TOLERANCE
from sparseharmonic.preprocessing import get_column_names, validate_features

# A smaller square matrix that is not clearly an adjacency matrix is read as features.
MIN_AMBIGUOUS_SIZE = 10


def detect_graph(X: Any, as_is: bool = False) -> Graph | None:
    """Return the graph that ``X`` describes, or None if ``X`` is a feature matrix or a table.

    ``X`` may be a ``Graph``, a networkx or igraph graph, an adjacency matrix or a (2, m) ``edge_index``.
    An ambiguous ``X`` raises ValueError. With ``as_is``, every array is a feature matrix.
    """
    if isinstance(X, Graph):
        return X
    if is_graph_object(X):
        return Graph(X)
    if as_is:
        return None
    if has_edge_columns(get_column_names(X) or ()):
        raise ValueError(
            "a table with the columns source and target is an edge list: pass Graph.from_edges(table['source'], "
            "table['target']), or rename or drop one of the two columns if they are features"
        )
    if (edge_index := _detect_edge_index(X)) is not None:
        return Graph.from_edges(*edge_index, nodes=np.arange(edge_index.max() + 1))
    hint = "pass Graph(W) if it holds weights, with W + W.T for a directed graph, or as_is=True if it holds features"
    return Graph(X) if is_adjacency(X, hint) else None


def has_edge_columns(column_names: Iterable[Any]) -> bool:
    return {"source", "target"} <= {str(name).strip().casefold() for name in column_names}


def is_adjacency(X: Any, hint: str) -> bool:
    """Return whether ``X`` is a weight matrix. An ambiguous square matrix raises ValueError with ``hint``.

    A weight matrix is symmetric and non-negative, and its entries are mostly zero or all equal.
    """
    shape = _get_shape(X)
    if len(shape) != 2 or shape[0] != shape[1]:
        return False
    try:
        matrix = validate_features(X)
    except ValueError:
        return False
    size, diagonal_count = shape[0], np.count_nonzero(matrix.diagonal())
    values = matrix.data[matrix.data != 0] if sparse.issparse(matrix) else matrix[matrix != 0]
    if len(values) == diagonal_count or (len(values) == size**2 and values.min() == values.max()):
        return False
    is_mostly_zero, is_positive = 2 * (len(values) - diagonal_count) <= size * (size - 1), values.min() > 0
    signed = matrix.astype(np.result_type(matrix.dtype, np.float32), copy=False)
    is_symmetric = abs(signed - signed.T).max() <= SYMMETRY_RELATIVE_TOLERANCE * np.abs(values).max()
    is_complete_graph = not diagonal_count and values.min() == values.max()
    if is_symmetric and is_positive and (is_mostly_zero or is_complete_graph):
        return True
    may_be_directed = (
        is_mostly_zero and is_positive and (sparse.issparse(matrix) or diagonal_count in (0, size))
    )
    if (is_symmetric and not diagonal_count) or (
        size >= MIN_AMBIGUOUS_SIZE and (is_symmetric or may_be_directed)
    ):
        reason = (
            "is symmetric, as similarities and distances are" if is_symmetric else "may be a directed graph"
        )
        raise ValueError(f"this {size} × {size} matrix {reason}: {hint}")
    return False


def _detect_edge_index(X: Any) -> Any:
    """Return ``X`` as an array if it has PyTorch Geometric's layout: two rows of node indices."""
    shape = _get_shape(X)
    if len(shape) != 2 or shape[0] != 2 or shape[1] <= 2 or sparse.issparse(X) or get_column_names(X):
        return None
    array = convert_to_array(X)
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 4 or array.min() < 0:
        return None
    if not may_be_row_indices(array):
        raise ValueError(
            f"this 2 × {shape[1]} integer array may be an edge list: pass Graph.from_edges(*edge_index, "
            "nodes=all_ids) if it is, or as_is=True if it holds the features of two points"
        )
    return array


def _get_shape(X: Any) -> tuple[int, ...]:
    if hasattr(X, "shape"):
        return tuple(X.shape)
    is_nested = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], list | tuple)
    return (len(X), len(X[0])) if is_nested else ()
