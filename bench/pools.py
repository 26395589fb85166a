"""The pools that the scripts share. Each graph is built once and cached in the work directory."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.app.benchmarks import datasets

COMPARED_POOLS = (
    "mnist",
    "usps",
    "newsgroups20",
    "letter",
    "satimage",
    "isolet",
    "pendigits",
    "optdigits",
    "synthetic-1e4",
    "rare-tuning",
    "rare",
)
SYNTHETIC = ("synthetic-1e4", "synthetic-1e5", "synthetic-1e6")
LARGEST = "synthetic-1e7"
EMBEDDED = ("banking77", "clinc150", "clinc-domains")  # sentence embeddings, compared by cosine

# Rows of each digit in the rare-class pool: 20,000 in all, the rarest 0.1%.
RARE_DIGITS = (6800, 6000, 4000, 2000, 650, 300, 130, 60, 40, 20)


class GraphDataset(NamedTuple):
    X: Any
    y: Any
    graph: sh.Graph


def load_features(name: str, data_directory: Path) -> tuple[Any, Any]:
    if name in SYNTHETIC:
        return datasets.generate_classification(int(float(name.split("-")[1])))
    if name == LARGEST:  # A third of the columns, so that it fits in memory beside its graph.
        X, y = datasets.generate_classification(10**7)
        return np.ascontiguousarray(X[:, :32]), y
    if name == "rare-tuning":
        shares = np.array([40, 25, 15, 10, 5, 3, 1.2, 0.5, 0.2, 0.1]) / 100
        return datasets.generate_classification(20_000, seed=1, shares=shares)
    if name == "clinc-domains":
        with np.load(data_directory / "clinc150.npz") as arrays:
            return arrays["X"].astype(np.float32), arrays["domain"]
    X, y = datasets.load_arrays(data_directory / f"{'mnist' if name == 'rare' else name}.npz")
    if name == "rare":
        rng = np.random.default_rng(0)
        digits = zip(rng.permutation(10), RARE_DIGITS, strict=True)
        rows = rng.permutation(
            np.concatenate([np.flatnonzero(y == digit)[:count] for digit, count in digits])
        )
        X, y = X[rows], y[rows]
    if name in ("mnist", "rare"):
        return datasets.compute_principal_components(X, 50), y
    return (
        datasets.compute_tfidf(X, log=True) if sparse.issparse(X) else np.ascontiguousarray(X, np.float32)
    ), y


def load_dataset(name: str, data_directory: Path, work_directory: Path) -> GraphDataset:
    path = work_directory / f"{name}.graph.npz"
    if not path.exists():
        X, y = load_features(name, data_directory)
        work_directory.mkdir(parents=True, exist_ok=True)
        np.save(work_directory / f"{name}.classes.npy", y)
        metric = "cosine" if sparse.issparse(X) or name in EMBEDDED else "euclidean"
        (sh.knn_graph(X, metric=metric) if metric == "cosine" else sh.ActiveLearner(X).graph).save(path)
    graph = sh.Graph.load(path)
    return GraphDataset(graph.features, np.load(work_directory / f"{name}.classes.npy").astype(int), graph)
