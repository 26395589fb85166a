"""Time the nearest-neighbor graph beside pynndescent, FAISS, USearch and another checkout. Use an idle machine.

    python -m bench.graphs --work-dir pools --data-dir DATA --baseline PATH/TO/CHECKOUT
    python -m bench.graphs --work-dir pools --pools latent --rows 1000000 --peers faiss_ivf faiss_hnsw usearch

Each method runs in its own process, on all cores, after a warm-up that compiles its kernels. Our time is that of the
whole weighted graph, and a peer's only that of its neighbor lists. Recall is the fraction of the ten true neighbors
in the directed lists of 1,000 rows. A peer tries its settings, cheapest first, until its recall reaches 0.97.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

K = 10
MIN_RECALL = 0.97
SAMPLE_SIZE = 1000


def make_embedding_pool(row_count: int) -> Any:
    """Return unit vectors with 384 columns: 200 topics, an intrinsic dimension of 32, and isotropic noise."""
    rng = np.random.default_rng(8)
    topics = rng.integers(0, 200, row_count)
    latent = rng.standard_normal((row_count, 32), "f") + 0.8 * rng.normal(size=(200, 32)).astype("f")[topics]
    X = latent @ rng.normal(size=(32, 384)).astype("f") + 2 * rng.standard_normal((row_count, 384), "f")
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def make_latent_pool(row_count: int) -> Any:
    """Return 96 columns with ten classes and an intrinsic dimension of 12."""
    rng = np.random.default_rng(7)
    classes = rng.choice(10, row_count, p=rng.dirichlet(np.full(10, 3.0)))
    latent = rng.standard_normal((row_count, 12), "f") + 1.5 * rng.normal(size=(10, 12)).astype("f")[classes]
    return latent @ rng.normal(size=(12, 96)).astype("f")


def load_sentence_pool(data_directory: Path) -> Any:
    """Return the distinct 384-column sentence embeddings of all data sets, shuffled."""
    archives = map(np.load, sorted(data_directory.rglob("*.npz")))
    matrices = (archive["X"] for archive in archives if "X" in archive)
    X = np.vstack([matrix for matrix in matrices if matrix.shape[1] == 384])
    distinct_rows = np.unique(X.view(f"V{X[0].nbytes}").ravel(), return_index=True)[1]
    return X[np.random.default_rng(0).permutation(distinct_rows)].astype(np.float32)


def find_true_neighbors(X: Any) -> Any:
    from sparseharmonic.neighbors.exact import find_exact_neighbors
    from sparseharmonic.neighbors.space import Points, Space

    pool, rows = Points(X, Space("euclidean")), np.arange(SAMPLE_SIZE)
    return find_exact_neighbors(pool.take_rows(rows), pool, K, excluded=rows).indices


def compute_recall(indices: Any, true_neighbors: Any) -> float:
    return float((true_neighbors[:, :, None] == indices[:SAMPLE_SIZE, None, :]).any(axis=2).mean())


def get_directed_lists(graph: Any) -> Any:
    """Return the neighbor lists of a graph without duplicate rows, from this or any other checkout."""
    return next(value.lists.indices for value in vars(graph).values() if hasattr(value, "lists"))


def run_knn_graph(X: Any, _: int) -> Any:
    import sparseharmonic as sh

    return get_directed_lists(sh.knn_graph(X, K))


def run_pynndescent(X: Any, n_neighbors: int) -> Any:
    from pynndescent import NNDescent

    return NNDescent(X, n_neighbors=n_neighbors, n_jobs=-1, random_state=0).neighbor_graph[0][:, : K + 1]


def run_faiss_hnsw(X: Any, beam_width: int) -> Any:
    import faiss

    index = faiss.IndexHNSWFlat(X.shape[1], 16)
    index.hnsw.efConstruction, index.hnsw.efSearch = 40, beam_width
    index.add(X)
    return index.search(X, K + 1)[1]


def run_faiss_ivf(X: Any, probe_count: int) -> Any:
    import faiss

    cluster_count = int(2 * len(X) ** 0.5)
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(X.shape[1]), X.shape[1], cluster_count)
    index.cp.niter, index.nprobe = 4, probe_count
    index.train(X[: 40 * cluster_count])
    index.add(X)
    return index.search(X, K + 1)[1]


def run_usearch(X: Any, beam_width: int) -> Any:
    from usearch.index import Index

    index = Index(
        ndim=X.shape[1],
        metric="l2sq",
        dtype="f32",
        connectivity=16,
        expansion_add=40,
        expansion_search=beam_width,
    )
    index.add(np.arange(len(X)), X)
    return index.search(X, K + 1).keys.astype(np.int64)


# Each method, with its settings from the cheapest up.
METHODS = {
    "ours": (run_knn_graph, [0]),
    "baseline": (run_knn_graph, [0]),
    "pynndescent": (run_pynndescent, [15, 20, 35, 40]),
    "faiss_hnsw": (run_faiss_hnsw, [24, 48, 96]),
    "faiss_ivf": (run_faiss_ivf, [24, 48, 96]),
    "usearch": (run_usearch, [24, 48, 96]),
}


def measure_method(name: str, pool_paths: list[Path]) -> None:
    """Print one JSON line for each pool, with the figures of the last setting that was tried."""
    run_method, settings = METHODS[name]
    run_method(make_latent_pool(60_000 if run_method is run_knn_graph else 5000), settings[0])
    for path in pool_paths:
        with np.load(path) as archive:
            X, true_neighbors = archive["X"], archive["true_neighbors"]
        for setting in settings:
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            indices = run_method(X, setting)
            result = {"seconds": time.perf_counter() - wall_start, "cpu": time.process_time() - cpu_start}
            result |= {"setting": setting, "recall": compute_recall(indices, true_neighbors)}
            print(f"  {name}, {path.stem}: {result}", file=sys.stderr, flush=True)
            if result["recall"] >= MIN_RECALL:
                break
        print(json.dumps(result), flush=True)


def measure_in_subprocess(name: str, pool_paths: list[Path], checkout: Path) -> list[dict[str, float]]:
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    command = [sys.executable, "-P", __file__, "--child", name, *map(str, pool_paths)]
    environment["PYTHONPATH"] = str(checkout.resolve())
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def prepare_pool(name: str, args: argparse.Namespace) -> Path:
    path = args.work_dir / (f"{name}.npz" if name == "sentences" else f"{name}-{args.rows}.npz")
    if not path.exists():
        generators = {"embedding": make_embedding_pool, "latent": make_latent_pool}
        X = load_sentence_pool(args.data_dir) if name == "sentences" else generators[name](args.rows)
        np.savez(path, X=X, true_neighbors=find_true_neighbors(X))
    return path


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        return measure_method(sys.argv[2], list(map(Path, sys.argv[3:])))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--work-dir", type=Path, required=True, help="a directory for the pools and graphs.json"
    )
    parser.add_argument("--data-dir", type=Path, help="adds a pool of the data sets' sentence embeddings")
    parser.add_argument("--baseline", type=Path, help="another checkout of the package to compare with")
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument(
        "--pools", nargs="*", default=["latent", "embedding"], choices=["latent", "embedding"]
    )
    parser.add_argument("--peers", nargs="*", default=["pynndescent"], choices=list(METHODS)[2:])
    args = parser.parse_args()
    args.work_dir.mkdir(parents=True, exist_ok=True)
    paths = [prepare_pool(name, args) for name in args.pools + ["sentences"] * bool(args.data_dir)]
    results = {
        name: measure_in_subprocess(
            name, paths, args.baseline if name == "baseline" else Path(__file__).parents[1]
        )
        for name in ["ours", *["baseline"] * bool(args.baseline), *args.peers]
    }
    print("| pool | method | seconds | CPU seconds | recall | time ÷ ours |\n|---|---|---|---|---|---|")
    for index, path in enumerate(paths):
        for name, method_results in results.items():
            result = method_results[index]
            print(
                f"| {path.stem} | {name} {result['setting'] or ''} | {result['seconds']:.2f} | {result['cpu']:.1f} "
                f"| {result['recall']:.3f} | {result['seconds'] / results['ours'][index]['seconds']:.2f} |"
            )
    report = {
        name: dict(zip([path.stem for path in paths], rows, strict=True)) for name, rows in results.items()
    }
    (args.work_dir / "graphs.json").write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
