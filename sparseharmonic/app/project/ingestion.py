"""Reading and embedding of the rows that ``create`` and ``add`` store."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparseharmonic.app.embeddings import Encoder
from sparseharmonic.app.io.pool import Columns, ItemList, Rows, read_pool
from sparseharmonic.app.project import image_files
from sparseharmonic.app.project.embedding import EmbeddedItems
from sparseharmonic.app.project.feature_sources import SourceEncoder
from sparseharmonic.app.project.inputs import Inputs
from sparseharmonic.app.project.pool_cache import NODE_FEATURES
from sparseharmonic.app.storage.transaction import Part, Transaction
from sparseharmonic.preprocessing import FeatureMatrix


@dataclass
class RowBatch:
    """Rows that are ready to be stored."""

    listing: ItemList
    features: FeatureMatrix | None  # None for a graph without node features.
    table: Rows | None = None  # The table or matrix of features, as it was read and encoded.
    weights: Any = None  # The adjacency matrix of a given graph.
    encoder: Encoder | None = None
    image_root: Path | None = None
    unreadable_rows: Sequence[int] = ()

    @property
    def row_count(self) -> int:
        return (self.weights if self.features is None else self.features.matrix).shape[0]

    def get_ids(self, first_row: int) -> list[str]:
        return self.listing.ids or [str(first_row + row) for row in range(self.row_count)]

    def get_matrices(self) -> dict[str, Any]:
        """Return the matrix to store for each source."""
        if self.features is None:
            return {"": self.weights}
        if self.weights is not None:
            return {"": self.weights, NODE_FEATURES: self.features.matrix}
        return {"": self.features.matrix, **self.features.sparse_sources}

    def insert_items(
        self, transaction: Transaction, directory: Path, parts: list[Part], shown: list[list[str]]
    ) -> None:
        """Append the rows to the project in ``directory``, with the texts of its ``shown`` columns."""
        first_row = parts[0].first_row
        transaction.add_items(parts, self.get_ids(first_row), shown)
        if self.unreadable_rows:
            rows = [first_row + row for row in self.unreadable_rows]
            transaction.write_setting("unread", [*(transaction.read_setting("unread") or []), *rows])
        if self.encoder is not None:
            transaction.write_setting("encoder", self.encoder.record)
        if self.image_root is not None:
            image_files.add_root(transaction, directory, first_row, self.image_root)


def read_feature_table(inputs: Inputs, columns: Columns) -> Rows:
    source = inputs.features
    if (
        isinstance(source, str | os.PathLike)
        and Path(source).is_dir()
        and not any(Path(source).glob("*.parquet"))
    ):
        raise IsADirectoryError(f"{source} is a directory, not a file of features; for images, use --images")
    return read_pool(source, inputs.items, columns, inputs.options)


def build_embedded_batch(
    items: EmbeddedItems,
    table: Rows | None,
    encoder: Encoder,
    sources: SourceEncoder | None,
    root: Path | None,
) -> RowBatch:
    if sources is None:
        features = FeatureMatrix.from_encoded(items.vectors[0])
    else:
        texts = list(items.listing.text_columns.values())
        features = sources.encode_rows(items.vectors, texts, None if table is None else table.features)
    # With a table, a row without readable text still has features.
    return RowBatch(
        items.listing, features, table, None, encoder, root, items.unreadable_rows if table is None else ()
    )
