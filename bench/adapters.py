"""What a label costs through each adapter on MNIST, as a ratio to the direct API.

    python bench/adapters.py --data-dir DIR --out adapters.json

A label is one query and one label update in the framework's own loop, around a classifier that does
nothing. The loops alternate, label by label, from a cold start. They share the graph, and their
set-up is not timed. The adapters
are given the features, so their check that the pool is unchanged is timed.

Frameworks that are not installed are skipped. modAL needs scikit-learn<1.8, which suits the others too.
"""

import argparse
import json
import time
import timeit
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.dummy import DummyClassifier

import sparseharmonic as sh
from sparseharmonic.app.benchmarks import datasets

NO_ROWS = np.zeros(0, dtype=int)

# Each loop returns a function that gets one label and returns its row.


def create_direct_loop(X, y, graph):
    learner = sh.ActiveLearner(graph)

    def label_row():
        rows = learner.query()
        learner.teach(rows, y[rows])
        return rows[0]

    return label_row


def create_skactiveml_loop(X, y, graph):
    from sparseharmonic.integrations.skactiveml import HarmonicSampling

    strategy, known = HarmonicSampling(graph=lambda _: graph), np.full(len(y), np.nan)

    def label_row():
        rows = strategy.query(X, known)
        known[rows] = y[rows]
        return rows[0]

    return label_row


def create_small_text_loop(X, y, graph):
    from small_text import PoolBasedActiveLearner, SklearnClassifierFactory, SklearnDataset

    from sparseharmonic.integrations.small_text import HarmonicSampling

    strategy = HarmonicSampling(graph=lambda _: graph)
    dataset = SklearnDataset(X, np.full(len(y), -1), target_labels=np.arange(10))
    learner = PoolBasedActiveLearner(SklearnClassifierFactory(DummyClassifier(), 10), strategy, dataset)
    learner.initialize_data(NO_ROWS, NO_ROWS, retrain=False)

    def label_row():
        rows = learner.query(1)
        learner.update(y[rows])
        return rows[0]

    return label_row


def create_modal_loop(X, y, graph):
    from modAL.models import ActiveLearner

    from sparseharmonic.integrations.modal import HarmonicSampling

    strategy = HarmonicSampling(graph=lambda _: graph)
    learner, pool, remaining = ActiveLearner(DummyClassifier(), strategy), X, np.arange(len(y))

    def label_row():
        nonlocal pool, remaining
        positions, points = learner.query(pool)
        rows = remaining[positions]
        learner.teach(points, y[rows])
        pool, remaining = np.delete(pool, positions, axis=0), np.delete(remaining, positions)
        return rows[0]

    return label_row


def create_graphlearning_loop(X, y, graph):
    from graphlearning.active_learning import active_learner

    from sparseharmonic.integrations.graphlearning import HarmonicAcquisition, HarmonicModel

    model = HarmonicModel(sparse.csr_matrix(graph.weights))
    learner = active_learner(model, HarmonicAcquisition, NO_ROWS, NO_ROWS)

    def label_row():
        rows = learner.select_queries()
        learner.update(rows, y[rows])
        return rows[0]

    return label_row


def time_graphlearning_overhead(graph, count):
    """Return the median milliseconds that GraphLearning's loop takes with no model and random queries."""
    import graphlearning as gl

    class NullModel(gl.ssl.ssl):
        def _fit(self, train_ind, train_labels, all_labels=None):
            return None

    class RandomAcquisition(gl.active_learning.acquisition_function):
        def compute(self, u, candidate_ind):
            return np.random.default_rng(0).random(len(candidate_ind))

    learner = gl.active_learning.active_learner(
        NullModel(graph.weights, None), RandomAcquisition, NO_ROWS, NO_ROWS
    )
    times = timeit.repeat(lambda: learner.update(learner.select_queries(), [0]), number=1, repeat=count)
    return 1000 * np.median(times)


ADAPTERS = {
    "skactiveml": create_skactiveml_loop,
    "small_text": create_small_text_loop,
    "modAL": create_modal_loop,
    "graphlearning": create_graphlearning_loop,
}


def compare_loops(X, y, graph, count):
    factories = {
        "direct": create_direct_loop,
        **{name: loop for name, loop in ADAPTERS.items() if find_spec(name)},
    }
    loops = {name: make(X, y, graph) for name, make in factories.items()}
    queries = {name: [int(label())] for name, label in loops.items()}  # The first query needs no solve.
    for name, label in loops.items():  # The second pays for the set-up.
        queries[name].append(int(label()))

    seconds = {name: [] for name in loops}
    for _ in range(count):
        for name, label in loops.items():
            started = time.perf_counter()
            queries[name].append(int(label()))
            seconds[name].append(time.perf_counter() - started)
    return {
        name: {
            "median_ms": 1000 * np.median(times),
            "mean_ms": 1000 * np.mean(times),
            "median_ratio": np.median(times) / np.median(seconds["direct"]),
            "mean_ratio": np.mean(times) / np.mean(seconds["direct"]),
            "same_queries": queries[name] == queries["direct"],
        }
        for name, times in seconds.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True, help="the directory that holds mnist.npz")
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--points", type=int, help="use only this number of rows")
    parser.add_argument("--labels", type=int, default=32, help="labels to time (default: 32)")
    arguments = parser.parse_args()
    for deprecation in (DeprecationWarning, FutureWarning):  # small-text and modAL raise them at every label.
        warnings.simplefilter("ignore", deprecation)

    X, y = (part[: arguments.points] for part in datasets.load_arrays(arguments.data_dir / "mnist.npz"))
    X = datasets.compute_principal_components(X, 50)
    graph = sh.knn_graph(X)
    results = compare_loops(X, y.astype(int), graph, arguments.labels)
    if "graphlearning" in results:
        results["graphlearning"]["framework_alone_ms"] = time_graphlearning_overhead(graph, arguments.labels)
    missing = [name for name in ADAPTERS if name not in results]
    report = {"points": len(y), "labels": arguments.labels, "loops": results, "not_installed": missing}
    arguments.out.write_text(json.dumps(report, indent=2) + "\n")

    print(f"{'':14}{'median ms':>10}{'ratio':>7}{'mean ms':>10}{'ratio':>7}  same queries")
    for name, row in results.items():
        print(
            f"{name:14}{row['median_ms']:10.1f}{row['median_ratio']:7.2f}"
            f"{row['mean_ms']:10.1f}{row['mean_ratio']:7.2f}  {row['same_queries']}"
        )
        if "framework_alone_ms" in row:
            print(f"{'  its own loop':14}{row['framework_alone_ms']:10.1f}")
    for name in missing:
        print(f"{name:14}not installed")


if __name__ == "__main__":
    main()
