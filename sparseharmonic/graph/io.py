"""The graph file: an .npz archive of plain arrays with a JSON header, and no pickle.

A matrix NAME is one dense array, or the CSR arrays ``NAME_data``, ``NAME_indices`` and ``NAME_indptr``. The entries:

- ``header``: UTF-8 JSON with ``format``, ``version``, ``n_points``, the layout of each matrix, the graph's options
  under ``neighbourhood``, and any ``encoding`` and ``nodes`` (since version 2).
- ``weights``: a CSR matrix.
- ``first``: each row's first copy.
- ``neighbours`` and ``squared``: each distinct row's neighbors, and their scaled squared distances.
- ``hubs`` and ``leaders``, which are optional: the hubs, and the representative of each near-duplicate group.
  Like ``neighbours``, they are indices into the distinct rows.
- ``derived_components`` and ``derived_checksum``, in a large file: the components, and a digest of the weights.
- ``features``, if they are saved, and ``node_features`` (since version 3). The sparse sources that accompany
  either are the matrices ``NAME_source0``, ``NAME_source1`` and so on (since version 3).

A graph that was made from weights or edges has no ``features`` and no neighbor lists.
"""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic.graph.archive import has_recorded_identity, map_arrays, write_archive
from sparseharmonic.graph.neighborhood import Neighborhood
from sparseharmonic.graph.weights import WEIGHT_KINDS, Weighting
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.search import NeighborSearch
from sparseharmonic.neighbors.space import METRICS, Space
from sparseharmonic.preprocessing import (
    ColumnGroup,
    Encoder,
    FeatureMatrix,
    compute_fingerprint,
    load_encoder,
    validate_features,
)

FORMAT = "sparseharmonic graph"
VERSION = 3
CSR_ARRAYS = ("data", "indices", "indptr")
# Windows cannot replace or delete a mapped file, so no file is mapped there.
MIN_MAPPED_BYTES = 1 << 24 if os.name == "posix" else np.inf


class GraphParts(NamedTuple):
    weights: sparse.csr_array
    features: FeatureMatrix | None = None
    neighborhood: Neighborhood | None = None
    encoder: Encoder | None = None
    nodes: Any = None
    node_features: FeatureMatrix | None = None


def compute_checksum(weights: sparse.csr_array) -> str:
    digest = hashlib.sha256()
    for name in CSR_ARRAYS:
        digest.update(np.ascontiguousarray(getattr(weights, name)).data)
    return digest.hexdigest()


def write_graph_file(
    path: str | os.PathLike[str], parts: GraphParts, get_cached_values: Callable[[], dict[str, Any]]
) -> None:
    """Replace the file at ``path`` atomically. A large file also stores ``get_cached_values()``."""
    arrays, target = _serialize_parts(parts), Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save the graph: the directory {target.parent} does not exist")
    is_large = sum(array.nbytes for array in arrays.values()) >= MIN_MAPPED_BYTES
    if is_large:
        arrays.update({f"derived_{name}": np.asarray(value) for name, value in get_cached_values().items()})
    write_archive(target, arrays, is_large)


def read_graph_file(path: str | os.PathLike[str]) -> tuple[GraphParts, dict[str, Any]]:
    """Return the file's parts, in which no index is out of range, and the cached values that can be trusted."""
    with open(path, "rb") as file:
        archive, header = _read_header(file, path)
        try:
            if not has_recorded_identity(file, archive.zip):
                parts = _deserialize_parts({name: archive[name] for name in archive.files}, header)
                _validate_parts(parts)
                return parts, {}
            arrays = map_arrays(file, archive.zip)
            cached_values = {
                name.removeprefix("derived_"): array if array.ndim else array.item()
                for name, array in arrays.items()
                if name.startswith("derived_")
            }
            return _deserialize_parts(arrays, header), cached_values
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy raise many types of exception for a corrupt file.
            raise ValueError(f"the graph file {path} is damaged: {error}") from error


def _read_header(file: IO[bytes], path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    try:
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        header = json.loads(archive["header"].tobytes())
        _require_consistent(header["format"] == FORMAT and header["version"] >= 1, "header")
    except Exception as error:
        raise ValueError(f"{path} is not a sparseharmonic graph file, or it is damaged") from error
    if header["version"] > VERSION:
        raise ValueError(
            f"the graph file {path} has format {header['version']}, which is newer than this release "
            f"reads ({VERSION}): upgrade sparseharmonic"
        )
    return archive, header


def _serialize_parts(parts: GraphParts) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    _store_matrix(arrays, "weights", parts.weights)
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "n_points": parts.weights.shape[0],
        "features": parts.features and _store_features(arrays, "features", parts.features),
        "neighbourhood": parts.neighborhood and _store_neighborhood(arrays, parts.neighborhood),
        "encoding": parts.encoder and parts.encoder.record,
        "nodes": None if parts.nodes is None else [_convert_id_to_json(node) for node in parts.nodes],
    }
    if matrix := parts.node_features:
        header["node_features"] = _store_features(arrays, "node_features", matrix) | {
            "fingerprint": matrix.fingerprint,
            "encoding": matrix.encoder and matrix.encoder.record,
        }
    return {"header": np.frombuffer(json.dumps(header).encode(), dtype=np.uint8), **arrays}


def _deserialize_parts(arrays: dict[str, Any], header: dict[str, Any]) -> GraphParts:
    row_count, options = header["n_points"], header["neighbourhood"]
    weights = _load_matrix(arrays, "weights", {"sparse": True, "columns": row_count})
    encoder = load_encoder(header["encoding"]) if header.get("encoding") else None
    features = node_features = nodes = None
    if layout := header["features"]:
        features = _load_features(arrays, "features", layout, options["fingerprint"], encoder)
    if layout := header.get("node_features"):
        node_encoder = layout["encoding"] and load_encoder(layout["encoding"])
        node_features = _load_features(arrays, "node_features", layout, layout["fingerprint"], node_encoder)
    if (ids := header.get("nodes")) is not None:
        _require_consistent(len(ids) == row_count, "nodes")
        nodes = _convert_json_to_ids(ids)
    return GraphParts(
        weights, features, options and _load_neighborhood(arrays, options), encoder, nodes, node_features
    )


def _store_matrix(arrays: dict[str, Any], name: str, matrix: Any) -> dict[str, Any]:
    """Add ``matrix`` to ``arrays``, and return its layout for the header."""
    if sparse.issparse(matrix):
        arrays.update({f"{name}_{part}": getattr(matrix, part) for part in CSR_ARRAYS})
    else:
        arrays[name] = matrix
    return {"sparse": sparse.issparse(matrix), "columns": matrix.shape[1]}


def _load_matrix(arrays: dict[str, Any], name: str, layout: dict[str, Any]) -> Any:
    if not layout["sparse"]:
        return arrays[name]
    data, indices, indptr = (arrays[f"{name}_{part}"] for part in CSR_ARRAYS)
    return sparse.csr_array((data, indices, indptr), (len(indptr) - 1, layout["columns"]))


def _store_features(arrays: dict[str, Any], name: str, matrix: FeatureMatrix) -> dict[str, Any]:
    sources = {
        source: _store_matrix(arrays, f"{name}_source{index}", values)
        for index, (source, values) in enumerate(matrix.sparse_sources.items())
    }
    groups = [[group.name, group.kind, group.columns.tolist(), group.source] for group in matrix.groups or ()]
    has_text_names = matrix.names and all(isinstance(column, str) for column in matrix.names)
    metadata = {
        "sources": sources,
        "groups": groups or None,
        "names": matrix.names if has_text_names else None,
    }
    return _store_matrix(arrays, name, matrix.values) | metadata


def _load_features(
    arrays: dict[str, Any], name: str, layout: dict[str, Any], fingerprint: str, encoder: Encoder | None
) -> FeatureMatrix:
    sources = {
        source: _load_matrix(arrays, f"{name}_source{index}", source_layout)
        for index, (source, source_layout) in enumerate(layout.get("sources", {}).items())
    }
    groups = layout.get("groups") and [
        ColumnGroup(group_name, kind, np.array(columns, dtype=np.intp), source)
        for group_name, kind, columns, source in layout["groups"]
    ]
    return FeatureMatrix(
        _load_matrix(arrays, name, layout), fingerprint, layout.get("names"), encoder, groups, sources
    )


def _store_neighborhood(arrays: dict[str, Any], neighborhood: Neighborhood) -> dict[str, Any]:
    space, (indices, squared_distances) = neighborhood.space, neighborhood.lists
    arrays.update(
        first=neighborhood.first_copy, neighbours=indices, squared=squared_distances, hubs=neighborhood.hubs
    )
    if neighborhood.representatives is not None:
        arrays["leaders"] = neighborhood.representatives
    return {
        "metric": space.metric,
        "scale": space.scale,
        "bandwidths": None if space.bandwidths is None else space.bandwidths.tolist(),
        "weights": neighborhood.weighting.kind,
        "length": neighborhood.weighting.length_scale,
        "n_neighbors": neighborhood.n_neighbors,
        "seed": neighborhood.search.seed,
        "search": neighborhood.search.method,
        "fingerprint": neighborhood.fingerprint,
    }


def _load_neighborhood(arrays: dict[str, Any], options: dict[str, Any]) -> Neighborhood:
    _require_consistent(options["metric"] in METRICS and options["weights"] in WEIGHT_KINDS, "header")
    bandwidths = None if options["bandwidths"] is None else np.array(options["bandwidths"], dtype=np.float64)
    return Neighborhood(
        Space(options["metric"], options["scale"], bandwidths),
        Weighting(options["weights"], options["length"]),
        options["n_neighbors"],
        NeighborSearch(options["seed"], options.get("search", "auto")),
        arrays["first"],
        NeighborLists(arrays["neighbours"], arrays["squared"]),
        options["fingerprint"],
        arrays.get("hubs", np.empty(0, dtype=np.int64)),
        arrays.get("leaders"),
    )


def _convert_id_to_json(node: Any) -> Any:
    if isinstance(node, tuple):
        return [_convert_id_to_json(item) for item in node]
    value = node.item() if isinstance(node, np.generic) and node.dtype.kind not in "mM" else node
    if not isinstance(value, str | int | float):
        raise ValueError(
            f"a graph file holds only numbers, strings and tuples of them as ids, but a node is {node!r}"
        )
    return value


def _convert_json_to_ids(ids: list[Any]) -> Any:
    def restore_tuples(value: Any) -> Any:
        return tuple(map(restore_tuples, value)) if isinstance(value, list) else value

    id_types = set(map(type, ids))
    if id_types == {float} or (id_types == {int} and min(ids) >= -(2**63) and max(ids) < 2**63):
        return np.array(ids)
    return np.fromiter(map(restore_tuples, ids), dtype=object, count=len(ids))


def _validate_parts(parts: GraphParts) -> None:
    weights, row_count = parts.weights, parts.weights.shape[1]
    weights.check_format(full_check=True)
    is_positive = ((weights.data > 0) & (weights.data < np.inf)).all()
    _require_consistent(
        weights.shape[0] == row_count and weights.dtype == np.float64 and is_positive, "weights"
    )
    if neighborhood := parts.neighborhood:
        first_copy, (indices, squared_distances) = neighborhood.first_copy, neighborhood.lists
        _require_consistent(
            first_copy.shape == (row_count,)
            and first_copy.min() >= 0
            and (first_copy[first_copy] == first_copy).all(),
            "duplicate rows",
        )
        distinct_count = len(neighborhood.distinct_rows)
        shape = distinct_count, min(neighborhood.n_neighbors, distinct_count - 1)
        is_in_range = ((indices >= -1) & (indices < distinct_count)).all() and (squared_distances >= 0).all()
        _require_consistent(
            indices.shape == squared_distances.shape == shape and indices.dtype == np.int32 and is_in_range,
            "neighbor lists",
        )
        for rows in (neighborhood.hubs, neighborhood.representatives):
            _require_consistent(
                rows is None or ((rows >= 0) & (rows < distinct_count)).all(), "hubs or representatives"
            )
    for features in filter(None, (parts.features, parts.node_features)):
        for matrix in (features.matrix, *features.sparse_sources.values()):
            if sparse.issparse(matrix):
                matrix.check_format(full_check=True)
            _require_consistent(validate_features(matrix).shape[0] == row_count, "features")
        _require_consistent(compute_fingerprint(features.matrix) == features.fingerprint, "features")


def _require_consistent(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"inconsistent {part}")
