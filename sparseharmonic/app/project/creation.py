"""Creation of a project from features, a graph, texts or images."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from scipy import sparse

from sparseharmonic._utils.atomic_write import create_directory_atomically
from sparseharmonic._utils.logging import log
from sparseharmonic.app.io import limits
from sparseharmonic.app.io.edges import read_edges
from sparseharmonic.app.io.label_codecs import CLASSES, LabelCodec
from sparseharmonic.app.io.pool import Columns, ItemList, Rows, read_items
from sparseharmonic.app.io.text import format_count, quote_text
from sparseharmonic.app.project import embedding, feature_sources, image_files, pool_cache
from sparseharmonic.app.project.feature_files import write_parts
from sparseharmonic.app.project.feature_sources import SourceEncoder
from sparseharmonic.app.project.ingestion import RowBatch, build_embedded_batch, read_feature_table
from sparseharmonic.app.project.inputs import Inputs, build_output_titles, validate_inputs
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.storage.database import FILE_NAME, Database
from sparseharmonic.neighbors.space import validate_metric
from sparseharmonic.preprocessing import FeatureMatrix, NoFeaturesError

MAX_LISTED_COLUMNS = 20
_AMBIGUOUS_GRAPH_MESSAGE = (
    "--features is a square matrix that looks like a graph; pass --as-is if it holds features"
)


def create_project(
    directory: Path,
    inputs: Inputs,
    columns: Columns,
    *,
    codec: LabelCodec,
    classes: Sequence[str],
    descriptions: Any,
    metric: str | None,
    seed: int,
    device: str,
) -> None:
    """See ``Project.create``. ``columns.text`` is None or the list of the columns to embed."""
    _check_directory_is_free(directory)
    if descriptions is not None and not columns.text:
        raise ValueError("descriptions of classes are compared with texts, so they need --embed")
    class_texts = (
        {} if descriptions is None else embedding.read_descriptions(descriptions, classes, inputs.options)
    )
    classes = classes or list(class_texts)
    codec.check_names(classes)
    work_directory = directory.resolve().with_name(f".{directory.resolve().name}.embedding")
    reader = open_row_batch(
        inputs, columns, work_directory, metric=metric, class_count=len(classes), device=device
    )
    with reader as (batch, sources, metric):
        options: dict[str, Any] = {"metric": metric, "seed": seed}
        options |= {} if codec == CLASSES else {"target": codec.kind, "tolerance": codec.tolerance}
        options |= {} if batch.weights is None else {"graph": True, "metric": None}
        settings = {"columns": _describe_columns(batch, columns), "options": options, "classes": classes}
        settings |= {} if sources is None else {feature_sources.SETTING: sources.record}
        _write_project(
            directory, batch, settings, {name: text for name, text in class_texts.items() if text}, device
        )
    if columns.text:
        _log_unused_class_names(Workspace(directory, device), batch, classes)


@contextmanager
def open_row_batch(
    inputs: Inputs,
    columns: Columns,
    work_directory: Path,
    *,
    metric: str | None = None,
    class_count: int = 0,
    device: str = "cpu",
) -> Iterator[tuple[RowBatch, SourceEncoder | None, str]]:
    """Read and embed a new pool. Yield its rows, the encoder of its sources if it has texts, and its metric.

    ``work_directory`` holds the embeddings until the block succeeds.
    """
    kind = "image" if inputs.images is not None else "text" if columns.text else None
    inputs = _validate_arguments(inputs, columns, kind, metric)
    if kind is None:
        batch = _read_features(inputs, columns) if inputs.edges is None else _read_graph(inputs, columns)
        yield batch, None, metric or "euclidean"
        return
    listing, table = _list_items(inputs, columns)
    limits.check_classes(len(listing.ids or listing.row_numbers), class_count)
    encoder = embedding.select_encoder(kind, inputs.encoder, listing, device)
    root = None if inputs.images is None else Path(inputs.images).resolve()
    with embedding.embed_items(encoder, listing, root, work_directory) as items:
        texts = list(listing.text_columns.values())
        sources = SourceEncoder.fit_sources(items.vectors, texts, table) if texts else None
        batch = build_embedded_batch(items, table, encoder, sources, root)
        yield batch, sources, metric or ("cosine" if table is None else "euclidean")


def _check_directory_is_free(directory: Path) -> None:
    if (directory / FILE_NAME).exists():
        raise FileExistsError(
            f"{directory} is a project already; choose another name, or use add for more rows"
        )
    if directory.exists() and (
        not directory.is_dir() or any(directory.iterdir()) or directory.samefile(Path.cwd())
    ):
        raise FileExistsError(f"{directory} is in use; a project needs a new directory of its own")


def _validate_arguments(inputs: Inputs, columns: Columns, kind: str | None, metric: str | None) -> Inputs:
    if inputs.edges is not None:
        if kind or inputs.encoder is not None or metric is not None:
            raise ValueError(
                "--edges gives the graph itself, so it takes no --embed, --images, --encoder or --metric"
            )
        return inputs
    if metric is not None:
        validate_metric(metric)
    if kind is None and inputs.features is None:
        raise ValueError(
            "give features, edges, or items and the column to embed (--embed), or a directory of images"
        )
    if kind == "image" and (columns.id or columns.shown or columns.ignored or columns.text):
        raise ValueError("images have no columns to name: each one's id is its path within the directory")
    return validate_inputs(inputs, kind, list(columns.text or ()))


def _read_features(inputs: Inputs, columns: Columns) -> RowBatch:
    try:
        table = read_feature_table(inputs, columns)
    except NoFeaturesError as error:
        raise ValueError(f"{error}; to start from texts, use --items FILE --embed COLUMN") from None
    if table.is_graph:
        return RowBatch(table.listing, None, weights=table.features)
    return RowBatch(table.listing, FeatureMatrix.from_encoded(table.features, table.encoding), table)


def _read_graph(inputs: Inputs, columns: Columns) -> RowBatch:
    if inputs.features is None:
        graph = read_edges(inputs.edges, inputs.items, columns, inputs.options)
        return RowBatch(graph.listing, None, weights=graph.features)
    nodes = _read_features(inputs, columns)
    if nodes.table is None:
        raise ValueError(_AMBIGUOUS_GRAPH_MESSAGE)
    listing = (
        nodes.listing
        if nodes.listing.row_numbers
        else replace(nodes.listing, row_numbers=range(nodes.row_count))
    )
    return replace(nodes, weights=read_edges(inputs.edges, listing, columns, inputs.options).features)


def _list_items(inputs: Inputs, columns: Columns) -> tuple[ItemList, Rows | None]:
    """Return the texts or images to embed, and the table of further features if there is one."""
    if inputs.images is not None:
        return ItemList(os.fspath(inputs.images), ids=image_files.list_image_ids(Path(inputs.images))), None
    if inputs.features is None:
        return read_items(inputs.items, columns, inputs.options), None
    try:
        table = read_feature_table(inputs, columns)
    except NoFeaturesError:
        if inputs.items is not None:
            raise
        return read_items(inputs.features, columns, inputs.options), None
    if table.is_graph:
        raise ValueError(_AMBIGUOUS_GRAPH_MESSAGE)
    if inputs.items is None and (titles := table.feature_columns):
        log.warning(
            "%s: besides the texts, the features are %s; --ignore any column of labels or ids, or give the table as "
            "--items to use the texts alone",
            table.listing.name,
            ", ".join(map(quote_text, titles[:MAX_LISTED_COLUMNS]))
            + (", ..." if titles[MAX_LISTED_COLUMNS:] else ""),
        )
    return table.listing, table


def _describe_columns(batch: RowBatch, columns: Columns) -> dict[str, Any]:
    """Return the setting ``columns``. ``width`` and ``sparse`` describe the features that a caller provides."""
    listing, table = batch.listing, batch.table
    matrix = batch.get_matrices()[""] if table is None else table.features
    setting = {
        "id": listing.id_column,
        "shown": list(listing.shown),
        "titles": build_output_titles(list(listing.shown)),
        "features": table and table.feature_columns,
        "width": matrix.shape[1],
        "sparse": sparse.issparse(matrix),
    }
    if columns.text:
        setting |= {"text": list(listing.text_columns), "has_table": table is not None}
    if table is not None and table.encoding is not None:
        setting["encoding"] = table.encoding.record
    if table is not None and columns.shown is None and columns.show_features:
        setting["shown_by_default"] = True
    return setting


def _write_project(
    directory: Path, batch: RowBatch, settings: dict[str, Any], descriptions: dict[str, str], device: str
) -> None:
    """Build the project under a temporary name and rename it, so that creation is atomic."""
    limits.check_classes(batch.row_count, len(settings["classes"]))
    _log_batch(batch)
    graph = pool_cache.build_graph(batch.weights, batch.features, settings["options"], device)
    with create_directory_atomically(directory) as temporary_directory:
        parts = write_parts(temporary_directory, 0, batch.get_matrices())
        pool_cache.save_graph(temporary_directory, parts, graph)
        database = Database(temporary_directory)
        database.create_file()
        with database.open_transaction(write=True) as transaction:
            for name, value in settings.items():
                transaction.write_setting(name, value)
            batch.insert_items(transaction, directory, parts, list(batch.listing.shown.values()))
            if descriptions:
                transaction.add_descriptions(descriptions)
        _check_directory_is_free(directory)


def _log_batch(batch: RowBatch) -> None:
    if batch.weights is not None:
        edges = format_count(batch.weights.nnz // 2, "edge")
        log.info("read %s and %s", format_count(batch.row_count, "node"), edges)
    if batch.features is not None:
        width = format_count(batch.features.matrix.shape[1], "feature")
        log.info("read %s of %s", format_count(batch.row_count, "row"), width)
    elif isolated_count := int((batch.weights.sum(axis=1) == 0).sum()):
        log.warning(
            "%s with no edge can get a label only from an answer or a guess",
            format_count(isolated_count, "node"),
        )
    if batch.listing.ids is None:
        log.info("there is no id column, so the ids are row numbers, counted from 0")


def _log_unused_class_names(workspace: Workspace, batch: RowBatch, classes: Sequence[str]) -> None:
    """This also caches the class vectors, so that later commands need not load the encoder."""
    prototypes = workspace.build_training_data(workspace.read_snapshot(), batch.encoder).prototypes
    if unused := [name for name in classes if prototypes is None or name not in prototypes.classes]:
        message = "the encoder can make nothing of %s, such as %s; --descriptions says what a class holds"
        log.info(message, format_count(len(unused), "class name"), quote_text(unused[0]))
