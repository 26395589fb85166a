"""Addition of rows to an existing project."""

import os
from pathlib import Path

from sparseharmonic.app.io import limits
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.pool import Columns, ItemList, Rows, read_items
from sparseharmonic.app.io.text import fold_text, list_spellings, quote_text
from sparseharmonic.app.project import embedding, image_files, pool_cache
from sparseharmonic.app.project.feature_files import conform_features, load_table_encoder, write_parts
from sparseharmonic.app.project.feature_sources import read_source_encoder
from sparseharmonic.app.project.ingestion import RowBatch, build_embedded_batch, read_feature_table
from sparseharmonic.app.project.inputs import (
    Inputs,
    get_text_columns,
    list_present_columns,
    validate_new_rows,
)
from sparseharmonic.app.project.table_recovery import decode_columns
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.storage.transaction import Transaction
from sparseharmonic.preprocessing import FeatureMatrix


def add_rows(workspace: Workspace, inputs: Inputs) -> list[str]:
    """Add rows, whose columns are matched with the project's by name, and return their ids."""
    inputs, root = validate_new_rows(workspace, inputs), None
    columns = _select_columns(workspace, inputs)
    table = None if inputs.features is None else _read_table(workspace, inputs, columns)
    if table is not None and workspace.encoder_kind is None:
        return _store_batch(
            workspace, RowBatch(table.listing, FeatureMatrix.from_encoded(table.features), table)
        )
    if inputs.images is not None:
        root, ids = image_files.list_new_images(workspace, Path(inputs.images))
        listing = ItemList(os.fspath(inputs.images), ids=ids)
    else:
        listing = read_items(inputs.items, columns, inputs.options) if table is None else table.listing
    with workspace.open_transaction() as transaction:  # Checked again after embedding, which is slow.
        _check_ids_are_new(transaction, listing, listing.ids or [])
        sources = read_source_encoder(transaction)
    encoder = embedding.open_project_encoder(workspace, inputs.encoder)
    with embedding.embed_items(encoder, listing, root, workspace.directory / ".embedding") as items:
        return _store_batch(workspace, build_embedded_batch(items, table, encoder, sources, root))


def _select_columns(workspace: Workspace, inputs: Inputs) -> Columns:
    """A column that is shown only by default may be absent from the new rows."""
    stored = workspace.columns
    shown = stored["shown"]
    if stored.get("shown_by_default"):
        tables = inputs.features, inputs.items
        present = {
            title
            for table in tables
            for title in list_present_columns(table, shown, stored["id"], inputs.options)
        }
        shown = [title for title in shown if title in present]
    text = get_text_columns(stored) or None
    return Columns(stored["id"], shown, stored["features"], text=text, encoding=load_table_encoder(stored))


def _read_table(workspace: Workspace, inputs: Inputs, columns: Columns) -> Rows:
    table = read_feature_table(inputs, columns)
    table.features = conform_features(table.features, workspace.columns)
    return table


def _collect_shown_texts(workspace: Workspace, batch: RowBatch) -> list[list[str]]:
    titles, texts = workspace.columns["shown"], batch.listing.shown
    if len(texts) < len(titles) and batch.table is not None:
        texts = decode_columns(batch.table.features, workspace.columns) | texts
    by_title = {fold_text(title): column for title, column in texts.items()}
    return [by_title.get(fold_text(title)) or [""] * batch.row_count for title in titles]


def _store_batch(workspace: Workspace, batch: RowBatch) -> list[str]:
    """Extend the graph outside the write lock, and start again if another process has added rows meanwhile."""
    matrices, shown = batch.get_matrices(), _collect_shown_texts(workspace, batch)
    width, is_sparse = matrices[""].shape[1], workspace.columns["sparse"] and workspace.encoder_kind is None
    while True:
        with workspace.open_transaction() as transaction:
            first_row, old_parts = transaction.count_rows(), transaction.read_parts()
            _check_ids_are_new(transaction, batch.listing, batch.get_ids(first_row))
        row_count = first_row + batch.row_count
        limits.check_pool(row_count, width, 0 if is_sparse else 4 * row_count * width, sparse=is_sparse)
        graph = workspace.load_pool(old_parts).graph.extended(batch.features)
        with workspace.open_transaction(write=True) as transaction:
            if transaction.read_parts() != old_parts:
                continue
            parts = write_parts(workspace.directory, first_row, matrices)
            if batch.listing.ids is None and parts[0].sha256 in {part.sha256 for part in old_parts}:
                for part in parts:
                    (workspace.directory / part.file).unlink()
                raise ValueError(
                    f"the project has these very rows already, so {batch.listing.name} is not added"
                )
            pool_cache.save_graph(workspace.directory, [*old_parts, *parts], graph)
            batch.insert_items(transaction, workspace.directory, parts, shown)
            break
    # The write lock excludes another `add`'s new cache.
    with workspace.open_transaction(write=True) as transaction:
        pool_cache.delete_stale_caches(workspace.directory, transaction.read_parts())
    return batch.get_ids(first_row)


def _check_ids_are_new(transaction: Transaction, listing: ItemList, ids: list[str]) -> None:
    errors = InputErrors(listing.name)
    for index, id in enumerate(ids):
        if any(transaction.find_row(spelling) is not None for spelling in list_spellings(id)):
            location = listing.get_location(index) if listing.ids and listing.row_numbers else ""
            errors.add(location, f"id {quote_text(id)} is in the project already")
    errors.raise_if_any()
