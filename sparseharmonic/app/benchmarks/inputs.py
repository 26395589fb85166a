"""Reading a labeled pool with the code that ``init`` uses."""

import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.logging import log
from sparseharmonic.app.benchmarks import datasets
from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.io.ids import match_ids, normalize_ids
from sparseharmonic.app.io.label_codecs import SKIP, create_codec
from sparseharmonic.app.io.matrices import load_matrix
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.pool import Columns
from sparseharmonic.app.io.sources import is_matrix, open_table
from sparseharmonic.app.io.text import fold_text
from sparseharmonic.app.project.creation import open_row_batch
from sparseharmonic.app.project.inputs import Inputs
from sparseharmonic.preprocessing import FeatureMatrix, compute_fingerprint
from sparseharmonic.preprocessing.column_parsing import MISSING_MARKERS

PATH_KEYS = ("data", "edges", "features")
_MAX_DECIMAL_CLASS_COUNT = 20
_CSR_KEYS = ("data", "indices", "indptr", "shape")
_ADJACENCY_KEYS = tuple(f"adj_{key}" for key in _CSR_KEYS)


@dataclass(frozen=True)
class PoolSource:
    """The files of one pool and the options for reading them. Fields are named after the command's options."""

    data: str | None = None
    synthetic: int | None = None
    label_column: str | None = None
    id_column: str | None = None
    ignore: Sequence[str] = ()
    embed: str | None = None
    encoder: str | None = None
    edges: str | None = None
    features: str | None = None
    only: str | None = None  # "graph" or "features", for a pool that has both.
    metric: str | None = None
    as_is: bool = False
    encoding: str | None = None
    decimal_comma: bool = False
    decimal_point: bool = False
    skip_rows: int | None = None
    quoting: Any = None
    class_counts: Sequence[int] | None = None  # Rows to keep of each class, in sorted class order.

    @property
    def text_columns(self) -> list[str] | None:
        return [title.strip() for title in self.embed.split(",")] if self.embed else None

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(
            self.encoding, self.decimal_comma, self.decimal_point, self.skip_rows, self.quoting
        )

    def resolve_paths(self, directory: Path) -> PoolSource:
        """Return the source with its file paths interpreted relative to ``directory``."""
        resolved: dict[str, Any] = {
            key: str(directory / path) for key in PATH_KEYS if (path := getattr(self, key))
        }
        return replace(self, **resolved)


@dataclass(frozen=True)
class LabeledPool:
    """Features, an adjacency matrix or both, with the true label of each row."""

    features: FeatureMatrix | None
    adjacency: sparse.csr_array | None
    y: Array  # Indices into class_names, numbers, or a Boolean matrix with a column for each tag.
    class_names: Sequence[str] = ()
    metric: str = "euclidean"
    preprocessing: tuple[str, ...] = ()

    def get_class_index(self, name: str) -> int | None:
        """Return the index of a class or tag. As in a project, case and spacing are ignored; 1 also matches 1.0."""
        if name in self.class_names:
            return self.class_names.index(name)
        keys = [fold_text(known).removesuffix(".0") for known in self.class_names]
        return keys.index(key) if (key := fold_text(name).removesuffix(".0")) in keys else None

    def select_rows(self, rows: Array) -> LabeledPool:
        features = self.features
        if features is not None:
            values = features.matrix[rows]
            sources = {name: source[rows] for name, source in features.sparse_sources.items()}
            features = replace(
                features, matrix=values, fingerprint=compute_fingerprint(values), sparse_sources=sources
            )
        adjacency = None if self.adjacency is None else self.adjacency[rows][:, rows]
        return replace(self, features=features, adjacency=adjacency, y=self.y[rows])


def read_labeled_pool(source: PoolSource, target: str, seed: int = 0, device: str = "cpu") -> LabeledPool:
    """Read or generate the pool. ``seed`` applies to a generated pool only."""
    if source.data is None:
        assert source.synthetic is not None
        X, y = datasets.generate_pool(target, source.synthetic, seed, source.class_counts)
        return LabeledPool(FeatureMatrix.from_data(X), None, *_encode_labels(y, target))
    path = Path(source.data)
    pool = (
        _read_archive(path, source, target)
        if path.suffix.lower() == ".npz"
        else _read_table(source, target, device)
    )
    if source.only is not None:
        if pool.features is None or pool.adjacency is None:
            raise ValueError(
                f"--only {source.only} needs a graph with features, and {path} has only one of them"
            )
        pool = replace(pool, features=None) if source.only == "graph" else replace(pool, adjacency=None)
    if source.class_counts is not None:
        order = np.random.default_rng(0).permutation(len(pool.y))
        parts = [order[pool.y[order] == label][:count] for label, count in enumerate(source.class_counts)]
        pool = pool.select_rows(np.sort(np.concatenate(parts)))
    if (pool.y == pool.y[0]).all():
        raise ValueError(
            f"{path}: all {len(pool.y):,} rows have the same label, so there is nothing to learn"
        )
    return pool


def has_graph_and_features(path: Path) -> bool:
    """Return whether ``path`` is an ``.npz`` file with both an adjacency matrix and features."""
    if not zipfile.is_zipfile(path):
        return False
    with np.load(path, allow_pickle=False) as archive:
        return "adj_data" in archive and ("X" in archive or "data" in archive)


def _read_archive(path: Path, source: PoolSource, target: str) -> LabeledPool:
    if source.embed or source.edges or source.features:
        raise ValueError(f"--embed, --edges and --features need a table as --data, got {path}")
    label_keys = [source.label_column] if source.label_column else ["y", "Y"]
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                keys = list(archive)
                arrays = {
                    key: archive[key] for key in (*label_keys, "divisor", *_ADJACENCY_KEYS) if key in keys
                }
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise ValueError(f"{path} is not an .npz file of plain arrays, or is damaged: {error}") from error
    label_key = next((key for key in label_keys if key in arrays), None)
    has_features = "X" in keys or "data" in keys
    if label_key is None or not (has_features or "adj_data" in keys):
        raise ValueError(
            f"{path} must contain the labels as {label_keys[0]}, and X or a CSR matrix as {', '.join(_CSR_KEYS)}; "
            f"its arrays are {', '.join(keys) or 'none'}"
        )
    pool = LabeledPool(None, None, np.zeros(0))
    if has_features:
        matrix = (
            datasets.apply_divisor(path, load_matrix(path), arrays["divisor"])
            if "divisor" in arrays
            else path
        )
        pool = _read_rows(Inputs(matrix), source, ())[0]
    if "adj_data" in arrays:
        pool = replace(pool, adjacency=datasets.assemble_csr(path, arrays, prefix="adj_"))
    for matrix in (pool.features.matrix if pool.features else None, pool.adjacency):
        if matrix is not None:
            y = datasets.validate_labels(path, arrays[label_key], matrix.shape[0], target)
    y, class_names = _encode_labels(y, target)
    return replace(pool, y=y, class_names=class_names)


def _read_table(source: PoolSource, target: str, device: str) -> LabeledPool:
    label_column = source.label_column or "label"
    if fold_text(label_column) in map(fold_text, source.text_columns or ()):
        raise ValueError(f"--embed {source.embed} includes the label column {label_column!r}")
    label_ids, labels = _read_label_column(source, label_column, target)
    inputs = Inputs(source.data, None, None, source.encoder, source.read_options, source.edges)
    if source.features or source.embed or source.edges:
        inputs = inputs._replace(features=source.features, items=source.data)
    # The features must not contain the label column, even if they are in another file.
    ignored = [label_column] if source.features is None or _has_column(source, label_column) else []
    pool, ids = _read_rows(inputs, source, ignored, device)
    if ids is not None and label_ids is not None:
        labels = match_ids(ids, dict(zip(normalize_ids(label_ids), labels, strict=True)))
    labeled_rows = np.flatnonzero([label is not None for label in labels])
    if not len(labeled_rows):
        raise ValueError(f"{source.data}: column {label_column!r} is empty")
    if len(labeled_rows) < len(labels):
        log.warning("%s: %d rows with no label are excluded", source.data, len(labels) - len(labeled_rows))
        pool = pool.select_rows(labeled_rows)
    y, class_names = _encode_table_labels([labels[row] for row in labeled_rows], target)
    return replace(pool, y=y, class_names=class_names)


def _read_rows(
    inputs: Inputs, source: PoolSource, label_columns: Sequence[str], device: str = "cpu"
) -> tuple[LabeledPool, list[str] | None]:
    """Return the pool that ``init`` would store, with placeholder labels, and the ids of its rows."""
    fit_encoder = not source.as_is and source.metric != "cosine"
    columns = Columns(
        source.id_column,
        None,
        None,
        [*source.ignore, *label_columns],
        source.text_columns,
        choose=fit_encoder,
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        open_row_batch(
            inputs, columns, Path(directory, "vectors"), metric=source.metric, device=device
        ) as opened,
    ):
        batch, _, metric = opened
    steps = [f"embedded by {batch.encoder.name}"] if batch.encoder else []
    steps += ["scaled columns"] if batch.table and batch.table.encoding else []
    pool = LabeledPool(batch.features, batch.weights, np.zeros(batch.row_count), (), metric, tuple(steps))
    return pool, batch.listing.ids


def _has_column(source: PoolSource, column: str) -> bool:
    """Return whether the file ``source.features`` is a table with this column."""
    if is_matrix(source.features):
        return False
    with open_table(source.features, [[source.id_column or "id"]], source.read_options) as table:
        return table.find(column) is not None


def _read_label_column(source: PoolSource, column: str, target: str) -> tuple[list[str] | None, list[Any]]:
    """Return any ids, and the label of each row as the learner takes it, or None for a row without one."""
    codec = create_codec(target)
    with open_table(source.data, [[column]], source.read_options) as table:
        if table.find(column) is None:
            raise ValueError(
                f"{table.name} has no column {column!r}; pass --label-column with one of "
                f"{', '.join(table.columns[:20])}"
            )
        label_index, id_index = table.require(column), table.find(source.id_column or "id")
        indices = [label_index] if id_index is None else [label_index, id_index]
        texts, *ids = table.read(indices, keys=indices, key_formatters={label_index: codec.format_cell}).texts
    # "none" and "-" can name classes, as in "none, mild, severe" or "+, -".
    markers = set(MISSING_MARKERS) - ({"none", "-"} if target != "number" else set())
    is_missing = {text: text.casefold() in markers for text in dict.fromkeys(texts)}
    if spellings := [text for text in is_missing if is_missing[text] and text not in ("", SKIP)]:
        log.warning(
            "%s, column %r: %s is read as no label", table.name, column, " or ".join(map(repr, spellings))
        )
    present = [text for text in is_missing if not is_missing[text]]
    parse = codec.create_parser(present, table.number_format)
    missing = () if target == "tags" else None  # In a fully labeled table, an empty cell means no tags.
    try:
        values = {text: codec.decode(parse(text)) for text in present}
    except ValueError as error:
        raise ValueError(f"{table.name}, column {column!r}: {error}") from None
    # A few classes may be named like decimals, but many such names are numbers.
    suspicious = [name for name in values if target == "class" and codec.diagnose_new_name(name, ())]
    if suspicious and (len(values) > _MAX_DECIMAL_CLASS_COUNT or ";" in suspicious[0]):
        raise ValueError(
            f"{table.name}: column {column!r} has the value {suspicious[0]!r}, which does not look like a class; "
            "pass --target number or --target tags"
        )
    return ids[0] if ids else None, [values.get(text, None if text else missing) for text in texts]


def _encode_table_labels(labels: list[Any], target: str) -> tuple[Array, list[str]]:
    """Encode the labels. As in a project, names that differ only in case or spacing are one class."""
    if target == "number":
        return np.array(labels, dtype=float), []
    rows = labels if target == "tags" else [(label,) for label in labels]
    spellings: dict[str, str] = {}
    canonical = {
        name: spellings.setdefault(fold_text(name), name)
        for name in dict.fromkeys(name for row in rows for name in row)
    }
    class_names = sorted(spellings.values())
    indices = {name: index for index, name in enumerate(class_names)}
    if target == "class":
        return np.array([indices[canonical[label]] for label in labels]), class_names
    y = np.zeros((len(rows), len(class_names)), dtype=bool)
    for row, names in enumerate(rows):
        y[row, [indices[canonical[name]] for name in names]] = True
    return y, class_names


def _encode_labels(y: Array, target: str) -> tuple[Array, list[str]]:
    if target == "class":
        classes, indices = np.unique(y, return_inverse=True)
        return indices, classes.astype(str).tolist()
    return y, [str(column) for column in range(y.shape[1])] if target == "tags" else []
