"""Approximate search of a large dense pool, on 16-bit codes, with its recall measured on a sample."""

import numpy as np

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.parallel import get_threads
from sparseharmonic.neighbors.cluster_scan import search_clusters
from sparseharmonic.neighbors.code_scan import scan_all_targets
from sparseharmonic.neighbors.intrinsics import decode_keys
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.quantization import QuantizedPoints
from sparseharmonic.neighbors.recall import RecallSample, sample_rows

PYNNDESCENT_MIN_NEIGHBORS = 30  # Its default. The descent stalls on shorter lists.


def find_approximate_neighbors(
    points: QuantizedPoints, k: int, seed: int, method: str = "auto", device: str = "cpu"
) -> tuple[NeighborLists, float]:
    """Return each point's ``k`` nearest other points, at the distances of their codes, and the estimated recall."""
    rng = np.random.default_rng(seed)
    rows = sample_rows(points.point_count, rng)
    if device != "cpu" and method != "pynndescent":
        from sparseharmonic.neighbors.torch_search import TorchIndex

        index = TorchIndex(points, rng, device)
        sample = RecallSample.from_neighbors(points, rows, *index.scan_all_points(rows, k + 1))
        lists = index.search_approximately(k, sample)
    else:
        keys = scan_all_targets(points.take_rows(rows), points, k + 1)
        sample = RecallSample.from_neighbors(points, rows, *decode_keys(keys))
        lists = (
            _run_pynndescent(points, k, seed)
            if method == "pynndescent"
            else search_clusters(points, k, sample, rng)
        )
    recall = sample.measure_recall(lists)
    log.info("found %.1f%% of the true neighbors in a sample", 100 * recall)
    return lists, recall


def import_pynndescent() -> type:
    """Return the class ``pynndescent.NNDescent``."""
    try:
        from pynndescent import NNDescent
    except ImportError as error:
        raise ImportError(
            "search='pynndescent' needs the pynndescent package: pip install 'sparseharmonic[pynndescent]'"
        ) from error
    return NNDescent


def _run_pynndescent(points: QuantizedPoints, k: int, seed: int) -> NeighborLists:
    from numba import get_num_threads

    indices, distances = import_pynndescent()(
        points.decode_coordinates(),
        n_neighbors=min(max(2 * k, PYNNDESCENT_MIN_NEIGHBORS), points.point_count - 1),
        random_state=seed,
        n_jobs=min(get_threads(), get_num_threads()),
    ).neighbor_graph
    indices[indices == np.arange(len(indices))[:, None]] = -1
    return NeighborLists.from_candidates(indices, np.square(distances, dtype=np.float64), k)
