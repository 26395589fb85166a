"""Conversion of edge lists, networkx graphs and igraph graphs to a weight matrix and node ids."""

import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.graph.validation import canonicalize_csr


def convert_edge_list(
    source: Any, target: Any, weight: Any, nodes: Any, features: Any = None
) -> tuple[sparse.csr_array, Any]:
    """Return the weight matrix and the node ids for the arguments of ``Graph.from_edges``."""
    source, target = _validate_ids(source, "source"), _validate_ids(target, "target")
    if len(source) != len(target):
        raise ValueError(f"source and target have unequal lengths: {len(source)} and {len(target)}")
    endpoints = _concatenate_ids(source, target)
    if nodes is None and features is not None:
        nodes = _infer_nodes_from_features(endpoints, features)
    elif nodes is None:
        nodes = _infer_nodes_from_ids(endpoints.infer_objects().to_numpy())
    rows, node_ids = _encode_ids(endpoints, nodes)
    edge_weights = _validate_edge_weights(weight, len(source))
    source_rows, target_rows = rows.reshape(2, -1)
    return _assemble_undirected(source_rows, target_rows, edge_weights, len(node_ids)), node_ids


def may_be_row_indices(ids: Any) -> bool:
    """Return whether ids are whole numbers that cover at least half of ``0..max(ids)``.

    A range without a gap that starts above 0, such as ``1..n``, is not zero-based.
    """
    if ids.dtype.kind not in "iuf" or not ids.size or ids.min() < 0 or ids.max() >= 2 * ids.size:
        return False
    if ((indices := ids.astype(np.int64)) != ids).any():
        return False
    is_used = np.bincount(indices.ravel()) > 0
    return bool(2 * is_used.sum() >= len(is_used) and (is_used[0] or not is_used[indices.min() :].all()))


def convert_to_array(values: Any) -> Any:
    """Return ``values`` as a NumPy array. A tensor may be on any device, and may require a gradient."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def is_graph_object(value: Any) -> bool:
    """Return whether ``value`` is a networkx or igraph graph, without importing either library."""
    return _is_graph_of(value, "networkx") or _is_graph_of(value, "igraph")


def convert_graph_object(graph: Any) -> tuple[sparse.csr_array, Any]:
    """Return the weight matrix and the node ids of a networkx or igraph graph, in the graph's node order.

    Parallel edges are summed, as in both libraries' Laplacians. Opposite directed edges keep the larger weight.
    """
    if _is_graph_of(graph, "networkx"):
        nodes: Any = list(graph)
        row_of_node = {node: row for row, node in enumerate(nodes)}
        edges = list(graph.edges(data="weight", default=1))
        endpoints = [(row_of_node[source], row_of_node[target]) for source, target, _ in edges]
        weights: Any = [weight for _, _, weight in edges]
    else:
        nodes = graph.vs["name"] if "name" in graph.vs.attributes() else range(graph.vcount())
        endpoints = graph.get_edgelist()
        weights = graph.es["weight"] if graph.is_weighted() else None
    if not len(nodes):
        raise ValueError("the graph is empty: it needs at least one node")
    rows = np.array(endpoints, dtype=np.int64).reshape(-1, 2).T
    if not graph.is_directed():
        rows = np.sort(rows, axis=0)
    edge_weights = np.where(rows[0] == rows[1], 0, _validate_edge_weights(weights, len(endpoints)))
    directed = sparse.csr_array((edge_weights, tuple(rows)), (len(nodes), len(nodes)))
    return canonicalize_csr(directed.maximum(directed.T)), _validate_ids(
        nodes, "the graph's nodes"
    ).to_numpy()


def align_features(features: Any, nodes: Any) -> Any:
    """Return the rows of a DataFrame in node order, if its index holds node ids. Other ``features`` are unchanged."""
    if nodes is None or not _has_id_index(features):
        return features
    import pandas as pd

    index, node_ids = features.index, pd.Index(nodes, tupleize_cols=False)
    flat_index = index.to_flat_index()
    # Ids that match only as text, such as 7 and "7", are reported as missing.
    if not flat_index.isin(node_ids).any() and set(map(str, flat_index)).isdisjoint(map(str, nodes)):
        return features
    if not index.is_unique:
        raise ValueError(
            f"the index of features contains {index[index.duplicated()].tolist()[0]!r} more than once: "
            "use features.reset_index(drop=True) if the rows are in node order"
        )
    rows = flat_index.get_indexer(node_ids)
    if (rows < 0).any():
        raise ValueError(
            f"the index of features has no row for the node {nodes[rows < 0].tolist()[0]!r}: add one, "
            "or use features.reset_index(drop=True) if the rows are in node order"
        )
    return features.iloc[rows]


def check_feature_order(features: Any, nodes: Any) -> None:
    """Raise ValueError if row i of ``features`` could mean either the i-th node or the i-th smallest id."""
    if features is None or _has_id_index(features) or nodes.dtype.kind not in "iu":
        return
    if int(nodes.max()) - int(nodes.min()) == len(nodes) - 1 and (nodes[1:] < nodes[:-1]).any():
        raise ValueError(
            f"the graph's consecutive ids are not in ascending order ({nodes[:5].tolist()}...), so the row "
            "order of features is ambiguous: add the nodes to the graph in ascending order, or pass a "
            "DataFrame in the graph's order with index=list(G)"
        )


def _has_id_index(features: Any) -> bool:
    """Return whether ``features`` is a pandas DataFrame with an index other than 0, 1, 2, ..."""
    if not hasattr(features, "iloc"):
        return False
    import pandas as pd

    return not features.index.equals(pd.RangeIndex(len(features)))


def _is_graph_of(value: Any, library: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), "Graph", ()))


def _validate_ids(values: Any, parameter: str) -> Any:
    """Return the ids as a pandas Series whose dtype represents each of them exactly."""
    import pandas as pd

    if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise ValueError(f"{parameter} must be a sequence of ids, got {values!r:.60}")
    if hasattr(values, "__array__"):
        ids = pd.Series(convert_to_array(values))
    else:
        values = list(values)
        ids = pd.Series(values)
        if ids.dtype.kind == "f" and any(isinstance(value, Integral) for value in values):
            ids = pd.Series([_to_builtin(value) for value in values], dtype=object)
    if (is_missing := (ids.isna() | ids.isin([""])).to_numpy()).any():
        raise ValueError(f"the id at index {is_missing.argmax()} of {parameter} is missing")
    return ids


def _to_builtin(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _concatenate_ids(*columns: Any) -> Any:
    """Concatenate Series of ids exactly. NumPy would promote int64 with uint64 or float64 to float64."""
    import pandas as pd

    if len({column.dtype for column in columns}) == 1:
        return pd.concat(columns, ignore_index=True)
    combined = pd.concat([column.astype(object) for column in columns], ignore_index=True)
    return combined.infer_objects() if all(column.dtype.kind in "iu" for column in columns) else combined


def _infer_nodes_from_ids(ids: Any) -> IntArray | None:
    """Return ``0..max(ids)`` if the ids are row indices, or None if the nodes are the sorted ids."""
    if not may_be_row_indices(ids):
        return None
    if ids.min() == 0:
        return np.arange(int(ids.max()) + 1)
    warnings.warn(
        f"the ids range from {int(ids.min())} to {int(ids.max())} with gaps, so row i is graph.nodes[i], not id i: "
        "pass nodes=range(node_count) if they are row indices, or nodes=np.unique([source, target]) if not",
        stacklevel=4,
    )
    return None


def _infer_nodes_from_features(endpoints: Any, features: Any) -> Any:
    """Return the id of each row of ``features``: a pandas index if it has one, or else the row index."""
    if _has_id_index(features):
        return features.index
    features = getattr(features, "matrix", features)
    row_count = features.shape[0] if hasattr(features, "shape") else len(features)
    if (is_unknown := ~endpoints.isin(range(row_count))).any():
        raise ValueError(
            f"the id {endpoints[is_unknown].tolist()[0]!r} is not a row index of features ({row_count} rows): "
            "pass nodes= with the id of each row of features"
        )
    return np.arange(row_count)


def _encode_ids(endpoints: Any, nodes: Any) -> tuple[IntArray, Any]:
    """Return the row of each endpoint, and the id of each row."""
    import pandas as pd

    if nodes is None:
        try:
            rows, node_ids = pd.factorize(endpoints, sort=True)
        except TypeError:  # The ids are not mutually comparable.
            rows, node_ids = pd.factorize(endpoints)
    else:
        node_ids = _validate_ids(nodes, "nodes")
        if (is_duplicate := node_ids.duplicated()).any():
            raise ValueError(f"nodes contains {node_ids[is_duplicate].tolist()[0]!r} more than once")
        rows = pd.factorize(_concatenate_ids(node_ids, endpoints))[0][len(node_ids) :]
        if (is_unknown := rows >= len(node_ids)).any():
            raise ValueError(
                f"an edge refers to {endpoints[is_unknown].tolist()[0]!r}, which is not in nodes"
            )
    if not len(node_ids):
        raise ValueError("there are no edges: a graph needs at least one node")
    return rows, node_ids.to_numpy()


def _validate_edge_weights(weight: Any, edge_count: int) -> FloatArray:
    try:
        weights = np.broadcast_to(
            convert_to_array(1 if weight is None else weight).astype(np.float64), edge_count
        )
    except (TypeError, ValueError):
        raise ValueError(f"weight must be a number for each of the {edge_count} edges") from None
    if (is_invalid := ~((weights >= 0) & (weights < np.inf))).any():
        raise ValueError(
            f"weights must be finite and non-negative, but edge {is_invalid.argmax()} has {weights[is_invalid][0]}"
        )
    return weights


def _assemble_undirected(
    source: IntArray, target: IntArray, weights: FloatArray, node_count: int
) -> sparse.csr_array:
    """Return the symmetric matrix with the maximum weight of each unordered pair, without self-loops."""
    lower, upper = np.minimum(source, target).astype(np.int64), np.maximum(source, target)
    pairs, pair_of_edge = np.unique(lower * node_count + upper, return_inverse=True)
    max_weights = np.zeros(len(pairs))
    np.maximum.at(max_weights, pair_of_edge, np.where(lower == upper, 0, weights))
    triangle = sparse.csr_array((max_weights, np.divmod(pairs, node_count)), (node_count, node_count))
    return canonicalize_csr(triangle + triangle.T)
