"""The weighted graph over the pool, and its constructors."""

from sparseharmonic.graph.detection import detect_graph
from sparseharmonic.graph.graph import Graph, get_neighbor_index
from sparseharmonic.graph.knn import knn_graph
from sparseharmonic.graph.precomputed import graph_from_neighbors

__all__ = ["Graph", "detect_graph", "get_neighbor_index", "graph_from_neighbors", "knn_graph"]
