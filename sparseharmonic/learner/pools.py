"""Creating a pool from the learner's input."""

from typing import Any

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic.backends import validate_device
from sparseharmonic.gp.priors import RBF
from sparseharmonic.graph import Graph, detect_graph, get_neighbor_index, knn_graph
from sparseharmonic.linalg import Solver
from sparseharmonic.model import GraphPool, KernelPool, ModelConfig, Pool
from sparseharmonic.preprocessing import FeatureMatrix


def create_graph(
    X: Any, seed: int, as_is: bool, n_neighbors: int = 10, metric: str = "euclidean", device: str = "cpu"
) -> Graph:
    """Return the graph that `X` describes, or the kNN graph of its rows. The cosine metric implies `as_is`."""
    as_is = as_is or metric == "cosine"
    if (graph := detect_graph(X, as_is)) is not None:
        return graph
    return knn_graph(X if as_is else FeatureMatrix.fit(X), n_neighbors, metric, seed, device=device)


def create_pool(
    graph_or_X: Any, config: ModelConfig, solver: Solver, seed: int, as_is: bool = False, device: str = "cpu"
) -> Pool:
    """Return the pool that the prior of `config` needs."""
    device = validate_device(device)
    if not isinstance(config.prior, RBF):
        graph = create_graph(graph_or_X, seed, as_is, device=device)
        return GraphPool(graph, solver, config=config, seed=seed, device=device)
    given_graph = detect_graph(graph_or_X, as_is or config.prior.precomputed)
    if given_graph is not None and given_graph.features is None:
        raise ValueError(
            "the RBF prior needs features, and a Graph(W) has none: pass the features themselves"
        )
    features = (
        get_neighbor_index(given_graph).features if given_graph else FeatureMatrix.from_data(graph_or_X)
    )
    pool = KernelPool(given_graph, features, config=config, seed=seed, device=device)
    with numerical_context():
        pool.kernel.warn_if_too_narrow()
    return pool
