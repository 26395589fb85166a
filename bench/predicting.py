"""Labels for rows outside the pool: their accuracy, unfamiliar rows, memory, and the cost of a row.

    python bench/predicting.py accuracy --data-dir DATA --work WORK

The parts are ``accuracy``, ``unfamiliar``, ``names``, ``memory`` and ``speed``. The last needs faiss-cpu, and
what ``pool`` and then ``index`` leave in WORK. ``--rows`` limits the pools of ``accuracy``, and sets the larger
input of ``memory`` and the size of ``pool``.
"""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from timing import time_call

from sparseharmonic import Project
from sparseharmonic._utils.parallel import get_threads
from sparseharmonic.app.benchmarks import datasets
from sparseharmonic.app.project.service import ProjectService
from sparseharmonic.graph import get_neighbor_index

QUERY_COUNT = 50_000
K = 10
HELD_OUT = {"banking77": (3080, "cosine"), "mnist": (10_000, "euclidean")}


def create_project(args: argparse.Namespace, X: Any, **options: Any) -> Project:
    shutil.rmtree(args.work / "project", ignore_errors=True)
    return Project.create(args.work / "project", X, **options)


def label_to_budgets(project: Project, y: Any, budgets: tuple[int, ...]) -> Iterator[int]:
    """Label batches of 10, and yield at each budget."""
    for count in range(0, max(budgets) + 1, 10):
        if count:
            project.teach({item.id: y[int(item.id)] for item in project.next(10, refresh=False)})
        if count in budgets:
            yield count


def to_percent(values: Any) -> float:
    return round(100 * float(np.mean(values)), 2)


def measure_accuracy(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Each set is split at random, so that pool and held-out rows differ only by chance."""
    for name in args.sets:
        held_out, metric = HELD_OUT[name]
        X, y = datasets.load_arrays(args.data_dir / f"{name}.npz")
        X, y = (
            datasets.compute_principal_components(X, 50) if name == "mnist" else X,
            np.char.add("c", y.astype(str)),
        )
        for seed in range(args.seeds):
            new, pool_rows = np.split(np.random.default_rng(seed).permutation(len(y)), [held_out])
            pool_rows = pool_rows[: args.rows]
            project = create_project(args, X[pool_rows], metric=metric, random_state=seed)
            for count in label_to_budgets(
                project, y[pool_rows], (100, 400) if name == "banking77" else (50, 100)
            ):
                export = project.export()
                is_correct = export["label"] == y[pool_rows]
                yield {
                    "data": name,
                    "labels": count,
                    "pool": to_percent(is_correct),
                    "pool's inferred rows": to_percent(is_correct[export["source"] != "given"]),
                    "held out": to_percent(project.predict(X[new])["label"] == y[new]),
                }


def measure_unfamiliar(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """CLINC150's training rows are the pool, and its test rows are held out."""
    data = np.load(args.data_dir / "clinc150.npz")
    X = data["X"]
    for name, y in ("domains", data["domains"][data["domain"]]), ("intents", data["classes"][data["y"]]):
        for seed in range(args.seeds):
            project = create_project(args, X[:15_000], metric="cosine", random_state=seed)
            for count in label_to_budgets(project, y, (400,)):
                held_out, other = project.predict(X[18_000:]), project.predict(data["other"])
                scores = np.concatenate([held_out["unfamiliar"], other["unfamiliar"]])
                yield {
                    "data": name,
                    "labels": count,
                    "AUC": roc_auc_score(np.arange(len(scores)) >= len(held_out), scores),
                    "held out: confidence": held_out["confidence"].mean(),
                    "out of scope: confidence": other["confidence"].mean(),
                    "held out: % at 0.9": to_percent(held_out["confidence"] >= 0.9),
                    "out of scope: % at 0.9": to_percent(other["confidence"] >= 0.9),
                }


def measure_class_names(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Banking77's test texts, with the real names of the classes, with numbers, and with made-up words."""
    table = pd.read_csv(args.data_dir / "banking77.csv")[10_003:]
    codes, real = pd.factorize(table["label"])
    for seed in range(args.seeds):
        letters = np.random.default_rng(seed).choice(list("bdfgklmnprstvzaeiou"), (len(real), 7))
        kinds = {
            "real": list(real),
            "numbers": list(map(str, range(len(real)))),
            "made up": map("".join, letters),
        }
        for kind, words in kinds.items():
            classes = np.array(list(words))
            options = {
                "items": list(table["text"]),
                "embed": "text",
                "classes": classes,
                "random_state": seed,
            }
            project = create_project(args, None, **options)
            for count in label_to_budgets(project, classes[codes], (50, 100, 200)):
                yield {
                    "data": kind,
                    "labels": count,
                    "pool": to_percent(project.export()["label"] == classes[codes]),
                }


def measure_memory(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """The peak of the whole command, on a pool of 2,000 rows with 96 features."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    max_rows = args.rows or 1_000_000
    X, y = datasets.generate_classification(2000 + max_rows)
    project = create_project(args, X[:2000])
    project.teach(dict(enumerate(y[:50])))
    project.predict(X[:10])
    # The high-water mark in /proc is reset by exec, unlike that of getrusage.
    script = (
        "from sparseharmonic.app.cli import main; assert not main(); print(open('/proc/self/status').read())"
    )
    for suffix, rows in itertools.product(("npy", "parquet"), (max_rows // 10, max_rows)):
        source, new = args.work / f"input.{suffix}", X[-rows:]
        if suffix == "npy":
            np.save(source, new)
        else:  # In row groups of Arrow's default size, about a million.
            vectors = pa.FixedSizeListArray.from_arrays(new.ravel(), X.shape[1])
            pq.write_table(pa.table({"id": np.arange(rows), "vector": vectors}), source)
        command = ["predict", project.path, "--features", source, "--out", args.work / "labels.csv"]
        status = subprocess.check_output([sys.executable, "-c", script, *command], text=True)
        peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
        yield {"data": suffix, "rows": rows, "input MB": source.stat().st_size / 1e6, "peak MB": peak / 1e6}
        source.unlink()


def build_pool(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Make the project that ``speed`` uses, and time the first call, which solves."""
    size = args.rows or 1_000_000
    X, y = datasets.generate_classification(size + QUERY_COUNT)
    shutil.rmtree(args.work / "large", ignore_errors=True)
    project = Project.create(args.work / "large", X[:size])
    project.teach(dict(enumerate(y[:100])))
    np.save(args.work / "new.npy", X[size:])
    yield {"data": "synthetic", "rows": size, "first call s": time_call(lambda: project.predict(X[-1:]))}


def load_graph(project: Project) -> Any:
    return ProjectService(project.path).load_graph()


def build_index(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Make FAISS's HNSW index of that project's rows."""
    import faiss

    faiss.omp_set_num_threads(get_threads())
    X = load_graph(Project(args.work / "large")).features
    hnsw = faiss.IndexHNSWFlat(X.shape[1], 16)
    yield {"data": "synthetic", "rows": len(X), "FAISS index s": time_call(lambda: hnsw.add(X))}
    faiss.write_index(hnsw, str(args.work / "hnsw.faiss"))


def measure_speed(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """From a file to a file, beside a search alone in FAISS's HNSW at the smallest efSearch that matches our recall."""
    import faiss

    faiss.omp_set_num_threads(get_threads())
    project, new = Project(args.work / "large"), np.load(args.work / "new.npy")
    project.predict(new[:1])  # This loads the compiled kernels.
    second = time_call(lambda: Project(project.path).predict(new[:1]), 3)
    graph, hnsw = load_graph(project), faiss.read_index(str(args.work / "hnsw.faiss"))
    truth = faiss.knn(new[:1000], graph.features, K)[0][:, -1:] * (1 + 1e-4)
    recall = np.mean(get_neighbor_index(graph).link_points(new[:1000]).distances[:, :K] ** 2 <= truth)
    for ef_search in 10, 12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 256, 512:
        hnsw.hnsw.efSearch = ef_search
        if (peer_recall := np.mean(hnsw.search(new[:1000], K)[0] <= truth)) >= min(recall, 0.99):
            break
    peer = time_call(lambda: hnsw.search(new, K), 3)
    results = {"data": "synthetic", "rows": hnsw.ntotal, "second call s": second, "recall": recall}
    results |= {"FAISS recall": peer_recall, "FAISS µs a row": 1e6 * peer / QUERY_COUNT}
    results["our search, over FAISS"] = (
        time_call(lambda: get_neighbor_index(graph).link_points(new), 3) / peer
    )
    for suffix in "parquet", "csv":
        out = args.work / f"labels.{suffix}"
        own_seconds = time_call(lambda out=out: project.predict(args.work / "new.npy", out=out), 3)
        results[f"to {suffix}, over FAISS"] = own_seconds / peer
    yield results


if __name__ == "__main__":
    parts = {
        "accuracy": measure_accuracy,
        "unfamiliar": measure_unfamiliar,
        "names": measure_class_names,
        "memory": measure_memory,
        "pool": build_pool,
        "index": build_index,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--sets", nargs="+", choices=list(HELD_OUT), default=list(HELD_OUT), help="for accuracy"
    )
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    records = []
    for record in parts[arguments.part](arguments):
        print(record, file=sys.stderr, flush=True)
        records.append(record)
    results = pd.DataFrame(records)
    (arguments.work / f"predicting-{arguments.part}.json").write_text(json.dumps(results.to_dict("records")))
    keys = [key for key in ("data", "labels", "rows") if key in results]
    print(results.groupby(keys, sort=False).mean().round(3).to_string())
