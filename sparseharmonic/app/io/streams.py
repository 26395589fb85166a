"""A pool read in batches, in memory that does not grow with the file."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io.options import DEFAULT_OPTIONS, ReadOptions
from sparseharmonic.app.io.pool import Columns, iter_pool


class Chunk(NamedTuple):
    """Consecutive rows of a pool."""

    first_row: int
    ids: list[str]  # Row indices, if the pool has no ids.
    features: Any  # None for items without features.
    shown: dict[str, list[str]]
    text_columns: dict[str, list[str]]  # The columns to embed.


def stream_pool(
    features: Any,
    items: Any,
    columns: Columns,
    options: ReadOptions = DEFAULT_OPTIONS,
    *,
    batch_size: int = 4096,
) -> Iterator[Chunk]:
    """Yield the rows of `read_pool` or, if ``features`` is None, of `read_items`.

    An error is raised when its batch is read, so earlier chunks may already have been yielded.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    first_row = 0
    for rows in iter_pool(features, items, columns, options, batch_size):
        listing = rows.listing
        if not first_row and listing.ids is None:
            log.info("%s has no id column, so the ids are row numbers, counted from 0", listing.name)
        count = len(listing.row_numbers) if rows.features is None else rows.features.shape[0]
        ids = listing.ids or list(map(str, range(first_row, first_row + count)))
        yield Chunk(first_row, ids, rows.features, listing.shown, listing.text_columns)
        first_row += count
