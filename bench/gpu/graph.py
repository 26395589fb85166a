"""Check and time ``knn_graph`` on one core, on all cores and on a GPU."""

import time
from typing import Any

import sparseharmonic as sh
from bench.graphs import (
    compute_recall,
    find_true_neighbors,
    get_directed_lists,
    make_embedding_pool,
    make_latent_pool,
)
from sparseharmonic._utils.parallel import get_threads

MIN_RECALL = 0.96  # The target of 0.97, less the sampling error of this measurement.


def time_graph(X: Any, repeat_count: int, **options: Any) -> tuple[float, sh.Graph]:
    """Return the shortest time of ``repeat_count`` builds, and the graph."""
    times = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        graph = sh.knn_graph(X, **options)
        times.append(time.perf_counter() - start)
    return min(times), graph


def assert_equal_weights(left: sh.Graph, right: sh.Graph, reason: str) -> None:
    assert (left.weights != right.weights).nnz == 0, reason


def compare_devices(name: str, X: Any, device: str, include_one_core: bool = True) -> None:
    true_neighbors = find_true_neighbors(X)
    cpu_seconds, cpu_graph = time_graph(X, 2 if include_one_core else 1)
    device_seconds, device_graph = time_graph(X, 2, device=device)
    recalls = [
        compute_recall(get_directed_lists(graph), true_neighbors) for graph in (cpu_graph, device_graph)
    ]
    print(
        f"{name}, {X.shape[0]:,} × {X.shape[1]}: {get_threads()} cores {cpu_seconds:.2f} s (recall {recalls[0]:.3f}), "
        f"{device} {device_seconds:.3f} s (recall {recalls[1]:.3f}): {cpu_seconds / device_seconds:.1f}×",
        flush=True,
    )
    assert min(recalls) >= MIN_RECALL, f"the recall is below {MIN_RECALL}"
    assert_equal_weights(device_graph, sh.knn_graph(X, device=device), "the device does not repeat its graph")
    if include_one_core:
        sh.set_threads(1)
        serial_seconds, serial_graph = time_graph(X, 1)
        sh.set_threads(None)
        print(
            f"  one core {serial_seconds:.2f} s: {serial_seconds / cpu_seconds:.1f}× that of all cores",
            flush=True,
        )
        assert_equal_weights(serial_graph, cpu_graph, "the graph depends on the thread count")


def main(device: str = "cuda", row_count: int = 300_000) -> None:
    X = make_embedding_pool(row_count)
    small = X[: row_count // 10]
    sh.knn_graph(small)  # Compiles the kernels.
    cpu_seconds, cpu_graph = time_graph(small, 2, search="exact")
    device_seconds, device_graph = time_graph(small, 2, search="exact", device=device)
    assert_equal_weights(device_graph, cpu_graph, "the exact graph depends on the device")
    print(
        f"exact, {len(small):,} × 384: {get_threads()} cores {cpu_seconds:.2f} s, {device} {device_seconds:.3f} s"
    )
    compare_devices("embedding", X, device)
    compare_devices("latent", make_latent_pool(row_count), device)
    compare_devices("embedding", make_embedding_pool(row_count * 10 // 3), device, include_one_core=False)
