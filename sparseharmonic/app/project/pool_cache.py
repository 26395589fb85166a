"""The cache directory with a project's graph and the pool's derived arrays. It is named after the features."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparseharmonic._utils.cache import Cache
from sparseharmonic._utils.logging import log
from sparseharmonic.app.project.feature_files import load_table_encoder, map_parts
from sparseharmonic.app.project.feature_sources import read_source_encoder
from sparseharmonic.app.storage.store import ProjectStore
from sparseharmonic.app.storage.transaction import Part
from sparseharmonic.graph import Graph, knn_graph
from sparseharmonic.graph.graph import get_checksum, read_graph
from sparseharmonic.model import GraphPool
from sparseharmonic.preprocessing import FeatureMatrix

GRAPH_FILE_NAME = "graph.npz"
NODE_FEATURES = "nodes"  # The source that holds the features of a given graph's nodes.


def build_graph(weights: Any, features: FeatureMatrix | None, options: dict[str, Any], device: str) -> Graph:
    """Return the graph with these ``weights`` or, if they are None, the k-nearest-neighbor graph of ``features``."""
    if weights is not None:
        return Graph(weights, features=features)
    return knn_graph(features, metric=options["metric"], random_state=options["seed"], device=device)


def save_graph(project_directory: Path, parts: Sequence[Part], graph: Graph) -> None:
    directory = _get_cache_directory(project_directory, parts)
    directory.mkdir(parents=True, exist_ok=True)
    graph.save(directory / GRAPH_FILE_NAME, features=False)


def open_pool(store: ProjectStore, parts: Sequence[Part], device: str) -> GraphPool:
    """Return the pool of these ``parts``. Their features were validated when stored, so they are only mapped."""
    directory, seed = _get_cache_directory(store.directory, parts), store.options["seed"]
    weights, features = _load_features(store, parts, directory)
    try:
        graph = read_graph(directory / GRAPH_FILE_NAME, features if weights is None else None)
    except (ValueError, OSError) as error:
        log.warning("the cached graph is missing or damaged, so it is being rebuilt (%s)", error)
        graph = build_graph(weights, features, store.options, device)
        try:
            save_graph(store.directory, parts, graph)
        except OSError as error:
            log.warning("the cache could not be written, so the next command will be slower (%s)", error)
    cache = Cache(directory / "arrays", (directory.name, get_checksum(graph), seed))
    return GraphPool(graph, seed=seed, cache=cache, device=device)


def delete_stale_caches(project_directory: Path, parts: Sequence[Part]) -> None:
    current = _get_cache_directory(project_directory, parts)
    for directory in current.parent.glob("*"):
        if directory.is_dir() and directory != current:
            shutil.rmtree(directory, ignore_errors=True)


def _load_features(
    store: ProjectStore, parts: Sequence[Part], directory: Path
) -> tuple[Any, FeatureMatrix | None]:
    """Return the weights of a given graph, or None, and the rows' features, or None."""
    matrices = {
        source: map_parts(store.directory, [part for part in parts if part.source == source], directory)
        for source in dict.fromkeys(part.source for part in parts)
    }
    matrix, encoder = matrices.pop(""), load_table_encoder(store.columns)
    if store.options.get("graph"):
        return matrix, FeatureMatrix.from_encoded(matrices[NODE_FEATURES], encoder) if matrices else None
    with store.open_transaction() as transaction:
        source_encoder = read_source_encoder(transaction)
    return None, FeatureMatrix.from_encoded(
        matrix, source_encoder.encoder if source_encoder else encoder, matrices
    )


def _get_cache_directory(project_directory: Path, parts: Sequence[Part]) -> Path:
    checksums = " ".join(part.sha256 for part in sorted(parts))
    return project_directory / "cache" / hashlib.sha256(checksums.encode()).hexdigest()[:16]
