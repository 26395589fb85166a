"""The nearest-neighbor graph of a feature matrix."""

from numbers import Integral
from typing import Any

import numpy as np

from sparseharmonic.backends import validate_device
from sparseharmonic.graph.graph import Graph, build_from_lists
from sparseharmonic.graph.neighborhood import Neighborhood, get_distinct_rows
from sparseharmonic.graph.weights import create_weighting
from sparseharmonic.neighbors.approximate import import_pynndescent
from sparseharmonic.neighbors.duplicates import find_first_copies
from sparseharmonic.neighbors.search import NeighborSearch
from sparseharmonic.neighbors.space import Points
from sparseharmonic.preprocessing import FeatureMatrix


def knn_graph(
    X: Any,
    n_neighbors: int = 10,
    metric: str = "euclidean",
    random_state: Any = 0,
    *,
    weights: str = "self-tuned",
    bandwidth: Any = None,
    search: str = "auto",
    device: Any = "cpu",
) -> Graph:
    """Connect each row of ``X`` to its nearest distinct rows.

    Parameters
    ----------
    X : array_like, memory map, DataFrame or sparse matrix
        One row for each point. The graph keeps a reference to it, so pass a copy if you will modify it. ``links``,
        ``extended`` and ``save`` detect a modification only in 64 evenly spaced rows.
    n_neighbors : int
        The number of neighbors of each row. At least the number of rows gives the complete graph.
    metric : {"euclidean", "cosine"}
        ``"cosine"`` is the Euclidean distance between unit vectors. A zero vector has cosine 0 with every row, so
        its neighbors are arbitrary.
    random_state : int, numpy.random.Generator or None
        The seed of the approximate search of large pools.
    weights : {"self-tuned", "unweighted", "gaussian", "cosine"}
        ``"self-tuned"`` is exp(−4d²/r²), where r is the distance of the point's farthest neighbor, averaged over
        the two directions of an edge. The others are the graphs of Zhu, Lafferty and Ghahramani (2003), in which an
        edge has its full weight if either end lists the other. ``"gaussian"`` is exp(−Σ (x − y)²/bandwidth²).
        ``"cosine"`` is exp(−(1 − cos)/bandwidth), and implies the cosine metric.
    bandwidth : float or array_like, optional
        For Gaussian weights, one number or one per feature, by which the features are divided before the search.
        For cosine weights, one number, by default 0.03. Too small a bandwidth isolates points, because a weight
        that underflows to 0 is not an edge.
    search : {"auto", "exact", "pynndescent"}
        The search for a large dense pool. ``"auto"`` is the package's approximate search. The time of ``"exact"``
        grows as n². ``"pynndescent"`` needs the extra of that name, runs on the CPU, compiles for minutes on first
        use, and gives a graph that depends on the number of threads.
    device : str or torch.device
        ``"cuda"`` or ``"cuda:N"`` searches on a GPU, and needs the extra ``gpu``. Small pools, wide sparse ones and
        those of at most eight columns stay on the CPU. An exact graph is the same on every device.

    Returns
    -------
    Graph

    Raises
    ------
    ValueError
        If ``X`` is not a finite numeric matrix, an option is invalid, or the GPU is not available.
    ImportError
        If ``search`` or ``device`` needs an extra that is not installed.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.knn_graph([[0.0], [1.0], [3.0], [7.0]], n_neighbors=1)
    Graph(4 points, 3 edges)
    """
    if not isinstance(n_neighbors, Integral) or isinstance(n_neighbors, bool) or n_neighbors < 1:
        raise ValueError(f"n_neighbors must be a positive integer, got {n_neighbors!r}")
    n_neighbors = min(int(n_neighbors), 2**31)
    neighbor_search = NeighborSearch(_draw_seed(random_state), search, validate_device(device))
    if search == "pynndescent":
        import_pynndescent()
    matrix = FeatureMatrix.from_data(X)
    weighting, space = create_weighting(weights, bandwidth, metric, matrix.matrix)
    points = Points(matrix.matrix, space)
    first_copy = find_first_copies(points)
    pool = points.take_rows(get_distinct_rows(first_copy))
    lists = neighbor_search.find_all_neighbors(pool, min(n_neighbors, len(pool) - 1))
    neighborhood = Neighborhood(
        space, weighting, n_neighbors, neighbor_search, first_copy, lists, matrix.fingerprint
    )
    return build_from_lists(neighborhood, matrix)


def _draw_seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    try:
        return int(np.random.default_rng(random_state).integers(2**31 - 1))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_state must be a non-negative integer, a NumPy generator or None, got {random_state!r}"
        ) from error
