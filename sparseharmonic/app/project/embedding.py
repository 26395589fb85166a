"""Embedding of a project's texts and images, with warnings about items that the encoder cannot read."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.logging import log
from sparseharmonic.app.embeddings import (
    MULTILINGUAL,
    Encoder,
    embed_to_file,
    open_encoder,
    reopen_encoder,
    select_text_encoder,
)
from sparseharmonic.app.io import limits
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.labels import convert_to_text
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.pool import ItemList
from sparseharmonic.app.io.sources import open_table
from sparseharmonic.app.io.text import fold_text, format_count, quote_text
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.storage.class_names import ClassIndex, validate_class_names

_CLASS_COLUMN_TITLES = ("class", "label", "name")


class EmbeddedItems(NamedTuple):
    listing: ItemList  # Without the images that could not be read.
    vectors: list[Any]  # One matrix for each text column, or one for the images.
    unreadable_rows: list[int]  # The rows in which the encoder can read no text.


def select_encoder(kind: str, encoder: Any, listing: ItemList, device: str) -> Encoder:
    """Open the encoder of a new project: the given one, or else a default that can read the items."""
    if encoder is None and kind == "text":
        return select_text_encoder(
            [text for texts in listing.text_columns.values() for text in texts], device=device
        )
    encoder = encoder if isinstance(encoder, Encoder) else open_encoder(kind, encoder, device=device)
    if encoder.kind != kind:
        raise ValueError(f"the encoder {encoder.name} is not for items of the kind {kind!r}")
    return encoder


def open_project_encoder(workspace: Workspace, name: Any = None) -> Encoder:
    """Open the project's encoder, from ``name`` if it has moved. Any other model raises ValueError."""
    with workspace.open_transaction() as transaction:
        record = transaction.read_setting("encoder")
    return reopen_encoder(record, name.name if isinstance(name, Encoder) else name, device=workspace.device)


def find_unreadable_rows(encoder: Encoder, text_columns: Sequence[Sequence[str]]) -> list[int]:
    """Return the rows whose text is empty or unreadable in every column."""
    return sorted(set.intersection(*(set(encoder.find_unreadable(texts)) for texts in text_columns)))


def warn_of_truncation(encoder: Encoder, truncated_count: int) -> None:
    if truncated_count:
        texts = format_count(truncated_count, "longer text")
        log.warning("only %s tokens are read of %s", f"{encoder.max_tokens:,}", texts)


@contextmanager
def embed_items(
    encoder: Encoder, listing: ItemList, root: Path | None, work_directory: Path
) -> Iterator[EmbeddedItems]:
    """Yield the vectors of a listing's text columns, or of its images below ``root``.

    ``work_directory`` keeps the finished vectors for another attempt, and is deleted when the block succeeds.
    """
    ids, unreadable_rows = listing.ids or [], []
    columns: list[list[Any]] = (
        list(listing.text_columns.values()) if root is None else [[root / id for id in ids]]
    )
    items = [item for column in columns for item in column]
    row_count, width = len(columns[0]), encoder.width * len(columns)
    limits.check_pool(row_count, width, 4 * row_count * width)
    if root is None:
        unreadable_rows = find_unreadable_rows(encoder, columns)
        _report_unreadable_rows(encoder, listing, columns, unreadable_rows)
        warn_of_truncation(encoder, encoder.count_truncated(items))
    try:
        result = embed_to_file(encoder, items, work_directory)
    except KeyboardInterrupt:
        log.info("what is embedded so far is kept in %s; the same command goes on from there", work_directory)
        raise
    result = result._replace(vectors=np.array(result.vectors))  # Windows cannot delete a mapped file.
    if not len(result.vectors):
        shutil.rmtree(work_directory, ignore_errors=True)
        raise ValueError(f"none of the new images in {listing.name} can be read")
    if result.errors:
        listing = replace(listing, ids=[ids[index] for index in result.indices])
        columns = [[items[index] for index in result.indices]]
    vectors = np.split(result.vectors, len(columns))
    if len(columns) == 1:
        _warn_of_equal_vectors(encoder, listing, columns[0], vectors[0], set(unreadable_rows))
    yield EmbeddedItems(listing, vectors, unreadable_rows)
    shutil.rmtree(work_directory, ignore_errors=True)


def _report_unreadable_rows(
    encoder: Encoder, listing: ItemList, columns: Sequence[Sequence[str]], rows: list[int]
) -> None:
    """Log the rows without readable text. Raise ValueError if they are most of those that have text."""
    texts = {row: text for row in rows if (text := " ".join(column[row] for column in columns).strip())}
    if empty_count := len(rows) - len(texts):
        log.warning("%s: %s with no text", listing.name, format_count(empty_count, "row"))
    if not texts:
        return
    row, text = next(iter(texts.items()))
    message = (
        f"{listing.name}: {encoder.name} cannot read {format_count(len(texts), 'text')}, such as "
        f"{quote_text(text)} on {listing.get_location(row)}"
    )
    if encoder.name != MULTILINGUAL:
        message += f"; a project with --encoder {MULTILINGUAL} reads most languages"
    if 2 * len(texts) > len(columns[0]) - empty_count:
        raise ValueError(message)
    log.warning("%s", message)


def _warn_of_equal_vectors(
    encoder: Encoder, listing: ItemList, items: Sequence[Any], vectors: Any, unreadable_rows: set[int]
) -> None:
    """Log the items that have the same vector although they differ in more than case and spacing."""

    def get_content(row: int) -> str | bytes:
        return fold_text(items[row]) if encoder.kind == "text" else encoder.compute_key(items[row])

    # Equal inputs may differ by rounding, so rows are grouped by a quantized prefix and then compared.
    prefixes = np.rint(1000 * vectors[:, :16]).astype(np.int16)
    _, first_rows, groups = np.unique(prefixes, axis=0, return_index=True, return_inverse=True)
    pairs = [
        (row, first)
        for row, first in enumerate(first_rows[groups.ravel()].tolist())
        if row != first
        and row not in unreadable_rows
        and np.abs(vectors[row] - vectors[first]).max() < 1e-5
        and get_content(row) != get_content(first)
    ]
    if pairs:
        later, earlier = (
            quote_text(listing.ids[row]) if listing.ids else listing.get_location(row) for row in pairs[0]
        )
        message = "%s: the encoder cannot tell %s from an earlier one that differs, such as %s from %s"
        log.warning(message, listing.name, format_count(len(pairs), "item"), later, earlier)


def read_descriptions(source: Any, classes: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """Return each class's description, from a mapping or a table. If ``classes`` is empty, any class is allowed."""
    if isinstance(source, Mapping):
        errors = InputErrors("the descriptions")
        entries = [
            ("", convert_to_text(name), "" if text is None else str(text)) for name, text in source.items()
        ]
    else:
        with open_table(source, [[title, "description"] for title in _CLASS_COLUMN_TITLES], options) as table:
            positions = [table.require(*_CLASS_COLUMN_TITLES), table.require("description")]
            cells = table.read(positions, keys=positions[:1])
        errors = InputErrors(table.name)
        entries = list(
            zip((f"{table.unit} {number}" for number in cells.row_numbers), *cells.texts, strict=True)
        )
    index = ClassIndex(classes or validate_class_names(name for _, name, _ in entries))
    descriptions: dict[str, str] = {}
    for location, name, text in entries:
        if (class_name := index.find_exact(name) or index.find_similar(name)) is None:
            errors.add(location, f"{quote_text(name)} is not one of the classes")
        elif descriptions.setdefault(class_name, text) != text:
            errors.add(location, f"{quote_text(name)} has another description already")
    errors.raise_if_any()
    return descriptions
