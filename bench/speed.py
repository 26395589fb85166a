"""Time per label, each figure beside its reference in the same process. Run on an idle machine."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pools
import timing
from numpy.lib.format import open_memmap
from scipy import sparse
from timing import get_peak_gigabytes, time_call, time_labels, time_product

import sparseharmonic as sh
from sparseharmonic.app.benchmarks.datasets import generate_classification

PEER_LABEL_COUNT = 8


def time_mnist(arguments: argparse.Namespace) -> dict[str, Any]:
    """100 labels from a cold start. GraphLearning starts from a label of each class, and a few of its 90 are timed."""
    import graphlearning as gl

    _, y, graph = pools.load_dataset("mnist", arguments.data_dir, arguments.work)
    timing.warm_up()
    own_seconds = time_labels(sh.ActiveLearner(graph), y, 100)
    initial_rows = np.unique(y, return_index=True)[1]
    model = gl.ssl.laplace(sparse.csr_matrix(graph.weights))
    peer = gl.active_learning.active_learner(
        model, gl.active_learning.unc_sampling, initial_rows, y[initial_rows]
    )

    def label_with_peer() -> None:
        rows = peer.select_queries()
        peer.update(rows, y[rows])

    peer_seconds = time_call(label_with_peer, PEER_LABEL_COUNT)
    return {
        "median": {
            "ours": np.median(own_seconds),
            "peer": peer_seconds,
            "ratio": peer_seconds / np.median(own_seconds),
        },
        "total": {
            "ours": own_seconds.sum(),
            "peer": 90 * peer_seconds,
            "ratio": 90 * peer_seconds / own_seconds.sum(),
        },
    }


def time_labeling(graph: sh.Graph, y: Any) -> dict[str, Any]:
    """100 labels with all set-up, ``predict``, and a batch: in seconds, and in products."""
    learner, product = sh.ActiveLearner(graph), time_product(graph.weights)
    times = time_labels(learner, y, 100)
    print(
        f"100 labels: {times.sum():.1f} s, with a peak of {get_peak_gigabytes():.1f} GB so far",
        file=sys.stderr,
    )
    results = {
        "100 labels": times.sum(),
        "first two": times[:2].sum(),
        "mean": times.mean(),
        "median": np.median(times),
        "slowest after two": times[2:].max(),
        "predict": time_call(learner.predict),
    }
    accuracy = np.mean(learner.predict() == y)
    results["batch of 16"] = time_labels(learner, y, 1, 16)[0]
    products = {name: value / product for name, value in results.items()}
    return {"seconds": results, "product": product, "products": products, "accuracy": accuracy}


def time_scale(size: int, columns: int, arguments: argparse.Namespace) -> dict[str, Any]:
    """From features in a memory-mapped file to a graph and labels. The peak counts the mapped features."""
    stem, step = arguments.work / f"scale-{size}x{columns}", min(size, 500_000)
    X, classes = open_memmap(f"{stem}.npy", "w+", np.float32, (size, columns)), []
    for seed, start in enumerate(range(0, size, step)):
        block, y = generate_classification(step, seed)
        X[start : start + step] = block[:, :columns]
        classes.append(y)
    del X, block
    X, y = np.load(f"{stem}.npy", mmap_mode="r"), np.concatenate(classes)
    timing.warm_up()
    start = time.perf_counter()
    graph = sh.knn_graph(X)
    results = {"graph": time.perf_counter() - start}
    print(
        f"graph: {results['graph']:.1f} s, with a peak of {get_peak_gigabytes():.1f} GB so far",
        file=sys.stderr,
    )
    results |= time_labeling(graph, y)
    results |= {"peak GB": get_peak_gigabytes(), "features GB": X.nbytes / 1e9}
    if size <= 10**6:
        np.savez(f"{stem}.npz", graph.weights.data, graph.weights.indices, graph.weights.indptr, y)
        new = generate_classification(size // 100, seed=99)[0][:, :columns]
        results["add 1%"] = time_call(lambda: sh.ActiveLearner(graph).add(new))
    return results


def time_given_graph(arguments: argparse.Namespace) -> dict[str, Any]:
    """The weights that ``scale-1e6`` saved, with no features."""
    *weights, y = np.load(arguments.work / "scale-1000000x96.npz").values()
    timing.warm_up()
    return time_labeling(sh.Graph(sparse.csr_array(tuple(weights))), y)


def time_many_classes(arguments: argparse.Namespace) -> dict[str, Any]:
    """100 classes and 2,000 labels on 100,000 points."""
    X, y = generate_classification(100_000, shares=[0.01] * 100)
    timing.warm_up()
    learner = sh.ActiveLearner(X)
    learner.teach(np.arange(2000), y[:2000])
    first = time_labels(learner, y, 1)[0]
    times = time_labels(learner, y, 6)
    return {
        "first query": first,
        "median": np.median(times),
        "longest": times.max(),
        "predict": time_call(learner.predict),
    }


def time_start_up(arguments: argparse.Namespace) -> dict[str, Any]:
    setup = "import numpy as np, sparseharmonic as sh; a = sh.ActiveLearner(np.random.default_rng(0).random((2000, 20)))"
    scripts = {
        "imports": "import numba, scipy.sparse",
        "first query": f"{setup}; a.query()",
        "first solved query": f"{setup}; a.teach([0, 1], [0, 1]); a.query()",
    }
    runs = {
        name: partial(subprocess.run, [sys.executable, "-c", script], check=True)
        for name, script in scripts.items()
    }
    runs["first solved query"]()
    return {name: time_call(run, 5) for name, run in runs.items()}


def time_quire(arguments: argparse.Namespace) -> dict[str, Any]:
    """Six queries by each, in its own loop, on 500 points of two classes and from one label of each."""
    from skactiveml.pool import Quire

    X, y = generate_classification(500, shares=[0.5, 0.5])
    X, initial_rows = X.astype(float), np.unique(y, return_index=True)[1]
    learner, partial_labels = sh.ActiveLearner(X, "rbf", "quire"), np.full(500, np.nan)
    peer = Quire(classes=[0, 1], random_state=0)

    def query_learner(rows: Any) -> Any:
        learner.teach(rows, y[rows])
        return learner.query()

    def query_peer(rows: Any) -> Any:
        partial_labels[rows] = y[rows]
        return peer.query(X, partial_labels)

    def time_queries(step: Callable[[Any], Any]) -> tuple[list[int], float]:
        queries = [initial_rows]
        median = time_call(lambda: queries.append(step(queries[-1])), 6)
        return np.concatenate(queries).tolist(), median

    (own_queries, own_seconds), (peer_queries, peer_seconds) = (
        time_queries(query_learner),
        time_queries(query_peer),
    )
    return {
        "same queries": own_queries == peer_queries,
        "ours": own_seconds,
        "peer": peer_seconds,
        "ratio": peer_seconds / own_seconds,
    }


def time_quire_covertype(arguments: argparse.Namespace) -> dict[str, Any]:
    X, y = pools.load_features("covertype", arguments.data_dir)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    times = time_labels(sh.ActiveLearner(X, "rbf", "quire"), y, 100)
    return {"100 queries": times.sum(), "last": times[-1], "peak GB": get_peak_gigabytes()}


PARTS: dict[str, timing.Part] = {
    "mnist": time_mnist,
    "many_classes": time_many_classes,
    "start_up": time_start_up,
    "quire": time_quire,
    "quire_covertype": time_quire_covertype,
    **{f"scale-1e{power}": partial(time_scale, 10**power, 96) for power in (4, 5, 6)},
    **{f"scale-1e{power}x32": partial(time_scale, 10**power, 32) for power in (6, 7)},
    "given_graph": time_given_graph,
}

if __name__ == "__main__":
    timing.run_part(__doc__, PARTS)
