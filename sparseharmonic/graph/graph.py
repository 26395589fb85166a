"""The graph that every later layer works on."""

import os
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.graph import io
from sparseharmonic.graph.edges import (
    align_features,
    check_feature_order,
    convert_edge_list,
    convert_graph_object,
    is_graph_object,
)
from sparseharmonic.graph.neighborhood import Neighborhood
from sparseharmonic.graph.out_of_sample import NeighborIndex
from sparseharmonic.graph.validation import label_components, validate_weights
from sparseharmonic.preprocessing import Encoder, FeatureMatrix, Features


class Graph:
    """Symmetric, non-negative weights between the points of a pool. No method modifies a graph.

    Parameters
    ----------
    W : array_like, sparse matrix, networkx.Graph or igraph.Graph
        A matrix must be square, finite, non-negative and symmetric to a relative 1e-4. It is copied, and its diagonal
        is dropped. A networkx or igraph graph keeps its node order and ids, and its edge attribute ``weight``
        defaults to 1. Parallel edges are summed, and opposite directed edges keep the larger weight.
    features : array_like, sparse matrix or DataFrame, optional
        One row for each node, which the learner uses together with the edges. A DataFrame whose index holds the
        node ids is aligned by that index.

    Attributes
    ----------
    weights : scipy.sparse.csr_array
        The float64 weights in the caller's row order, exactly symmetric.
    node_features : FeatureMatrix or None
        The encoded ``features``. Its attribute ``values`` is the matrix.

    Raises
    ------
    ValueError
        If ``W`` is not a valid weight matrix, or ``features`` does not have one row for each node.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.Graph([[0, 1, 0], [1, 0, 2], [0, 2, 0]])
    Graph(3 points, 2 edges)
    """

    node_features: FeatureMatrix | None = None
    _neighborhood: Neighborhood | None = None
    _index: NeighborIndex | None = None
    _nodes: Any = None
    _encoder: Encoder | None = None

    def __init__(self, W: Any, *, features: Any = None) -> None:
        if isinstance(W, Graph):
            W, self._nodes, self.node_features = W.weights, W._nodes, W.node_features
        elif is_graph_object(W):
            W, self._nodes = convert_graph_object(W)
            check_feature_order(features, self._nodes)
        self.weights: sparse.csr_array = validate_weights(W)
        self._set_node_features(features)

    @classmethod
    def from_edges(
        cls, source: Any, target: Any, weight: Any = None, *, nodes: Any = None, features: Any = None
    ) -> "Graph":
        """Build a graph from the ids at the two ends of each edge. Row i stands for ``graph.nodes[i]``.

        Edges are undirected. A pair that occurs more than once, in either direction, is one edge with the largest
        of its weights. A self-loop, or an edge of weight 0, only declares its nodes.

        Parameters
        ----------
        source, target : array_like
            One id for each edge: numbers, strings or any other hashable values.
        weight : array_like, optional
            The non-negative similarity of the two ends. The default is 1.
        nodes : array_like, optional
            All ids in row order, including those without an edge. By default, integer ids that include 0 and cover
            at least half of ``0..max(ids)`` are row indices, so a gap is an isolated node. Other ids are sorted.
        features : array_like, sparse matrix or DataFrame, optional
            One row for each node. Without ``nodes``, the ids refer to its rows, or to a DataFrame's index.

        Returns
        -------
        Graph

        Raises
        ------
        ValueError
            If an id is missing or unknown, or a weight is negative or not finite.

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Graph.from_edges(["b", "a"], ["c", "b"]).nodes.tolist()
        ['a', 'b', 'c']
        """
        weights, node_ids = convert_edge_list(source, target, weight, nodes, features)
        graph = _wrap_parts(io.GraphParts(weights, nodes=node_ids))
        graph._set_node_features(features)
        return graph

    @property
    def nodes(self) -> np.ndarray[Any, Any]:
        """The id of each row. Without ids from ``from_edges``, networkx or igraph, these are the row indices."""
        return np.arange(self.n_points) if self._nodes is None else self._nodes

    @property
    def encoding(self) -> Encoder | None:
        """The encoder that produced ``features`` from a table, or ``None`` if they are used as given."""
        return self._encoder

    @property
    def features(self) -> Features | None:
        """The matrix whose nearest neighbors form the edges, or ``None``."""
        return None if self._index is None else self._index.features.matrix

    @property
    def n_points(self) -> int:
        """The number of nodes."""
        return self.weights.shape[0]

    @cached_property
    def components(self) -> IntArray:
        """The index of each point's connected component."""
        return label_components(self.weights)

    @property
    def first_copy(self) -> IntArray:
        """For each row, the first row that is equal to it. That is the row itself, unless it is a duplicate."""
        return np.arange(self.n_points) if self._neighborhood is None else self._neighborhood.first_copy

    def links(self, X: Any) -> sparse.csr_array:
        """Return the interpolation weights from the pool's rows to new points.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            m new points, with the columns of the pool.

        Returns
        -------
        scipy.sparse.csr_array
            An (m, n) matrix whose rows are non-negative and sum to 1, so ``links(X) @ F`` interpolates any values
            on the pool. A point equal to a pool row is linked only to that row's first copy.

        Raises
        ------
        ValueError
            If the graph was not built from features, or ``X`` has other columns.
        """
        return get_neighbor_index(self).link_points(X).links

    def extended(self, X: Any) -> "Graph":
        """Return a new graph with the rows of ``X`` appended, and the neighbors of the old rows updated.

        Where the search is exact, a rebuild would give the same graph. Each call copies the features and assembles
        all the weights again, so add points in batches.

        Parameters
        ----------
        X : array_like, sparse matrix or DataFrame
            The new points, with the columns of the pool.

        Returns
        -------
        Graph

        Raises
        ------
        ValueError
            If the graph was not built from features, or ``X`` has other columns.
        """
        return build_from_lists(*get_neighbor_index(self).append_points(X))

    def save(self, path: str | os.PathLike[str], features: bool = True) -> None:
        """Write the graph atomically.

        Parameters
        ----------
        path : str or path-like
            The file name. No extension is added.
        features : bool
            If false, the file omits ``features``, which ``load`` can take back. It always holds ``node_features``.
        """
        matrix = self._index.features if features and self._index else None
        parts = io.GraphParts(
            self.weights, matrix, self._neighborhood, self._encoder, self._nodes, self.node_features
        )
        io.write_graph_file(
            path, parts, lambda: {"components": self.components, "checksum": get_checksum(self)}
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], features: Any = None) -> "Graph":
        """Read a saved graph.

        On Linux and macOS, a file of 16 MiB or more is memory-mapped, unless it has been copied or modified since
        it was saved.

        Parameters
        ----------
        path : str or path-like
            A file that ``save`` wrote.
        features : array_like, sparse matrix or DataFrame, optional
            The features that the graph was built from.

        Returns
        -------
        Graph

        Raises
        ------
        ValueError
            If the file is damaged, or ``features`` differs from those that the graph was built from.
        """
        return read_graph(path, features)

    def __repr__(self) -> str:
        return f"Graph({self.n_points:,} points, {self.weights.nnz // 2:,} edges)"

    def _set_node_features(self, features: Any) -> None:
        if features is None:
            return
        self.node_features = FeatureMatrix.fit(align_features(features, self._nodes))
        if (row_count := self.node_features.matrix.shape[0]) != self.n_points:
            raise ValueError(f"features has {row_count} rows, but the graph has {self.n_points} nodes")


def get_neighbor_index(graph: Graph) -> NeighborIndex:
    """Return the index for new points, which only a nearest-neighbor graph with features has."""
    if graph._index is None and graph.node_features is not None:
        raise ValueError(
            "this graph's edges were given, not computed from its features, so it cannot take new points: "
            "build a new graph that contains their edges"
        )
    if graph._index is None:
        raise ValueError(
            "this graph has no features, so it cannot take new points: build it with knn_graph, "
            "or pass features= to graph_from_neighbors or Graph.load"
        )
    return graph._index


def get_checksum(graph: Graph) -> str:
    """Return a digest of the weights. It is cached, and a large file stores it."""
    if "checksum" not in vars(graph):
        vars(graph)["checksum"] = io.compute_checksum(graph.weights)
    return vars(graph)["checksum"]


def build_from_lists(neighborhood: Neighborhood, features: FeatureMatrix | None) -> Graph:
    weights, neighborhood = neighborhood.assemble_weights(features and features.matrix)
    return _wrap_parts(io.GraphParts(weights, features, neighborhood, features.encoder if features else None))


def read_graph(path: str | os.PathLike[str], X: Any) -> Graph:
    """``X`` is None, the table that the graph was built from, or a ``FeatureMatrix``, which is not validated again."""
    parts, cached_values = io.read_graph_file(path)
    if X is not None:
        features = FeatureMatrix.from_data(X, parts.encoder)
        fingerprint = parts.neighborhood and parts.neighborhood.fingerprint
        if fingerprint is None:
            raise ValueError(f"the graph in {path} was not built from features, so features must be None")
        if features.fingerprint != fingerprint:
            raise ValueError(
                f"these features (shape {features.matrix.shape}) are not the ones that the graph in {path} "
                f"({parts.weights.shape[0]} points) was built from"
            )
        parts = parts._replace(features=features)
    graph = _wrap_parts(parts)
    vars(graph).update(cached_values)
    return graph


def _wrap_parts(parts: io.GraphParts) -> Graph:
    """Return a graph of parts that this package made, without validation."""
    graph = Graph.__new__(Graph)
    graph.weights, features, graph._neighborhood, graph._encoder, graph._nodes, graph.node_features = parts
    if parts.neighborhood and features:
        graph._index = NeighborIndex(parts.neighborhood, features, parts.weights)
    return graph
