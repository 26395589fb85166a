"""Reading of a pool: features joined with a table of items. A whole pool is read as a stream of one batch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.ids import DiskIndex, match_ids, normalize_ids
from sparseharmonic.app.io.matrices import check_matrix_size, iter_matrix_blocks
from sparseharmonic.app.io.options import DEFAULT_OPTIONS, ReadOptions
from sparseharmonic.app.io.selection import Columns, ItemList, Selection, open_features, open_items
from sparseharmonic.app.io.sources import get_suffix, is_matrix
from sparseharmonic.app.io.text import fold_text, format_count, quote_text
from sparseharmonic.graph import Graph
from sparseharmonic.graph.detection import is_adjacency
from sparseharmonic.preprocessing import NoFeaturesError, NumberFormat, TableEncoder, fit_table_encoder

__all__ = ["Columns", "ItemList", "Rows", "iter_pool", "read_items", "read_pool"]


@dataclass
class Rows:
    """Consecutive rows of a pool."""

    features: Any
    feature_columns: list[str] | None
    listing: ItemList
    unread: Sequence[int] = ()  # The rows that the embedding model could not read.
    encoding: TableEncoder | None = None  # The encoder that was fitted, if any.
    is_graph: bool = False  # Whether ``features`` is the weight matrix of a graph.


def read_pool(features: Any, items: Any, columns: Columns, options: ReadOptions = DEFAULT_OPTIONS) -> Rows:
    """Read ``features``, joined with any table of ``items``: by id if they have ids, and otherwise by order."""
    (rows,) = iter_pool(features, items, columns, options, None)
    return rows


def read_items(source: Any, columns: Columns, options: ReadOptions = DEFAULT_OPTIONS) -> ItemList:
    """Read a table without features: any ids, the columns to embed, and the columns to show."""
    (rows,) = iter_pool(None, source, columns, options, None)
    return rows.listing


def iter_pool(
    features: Any, items: Any, columns: Columns, options: ReadOptions, batch_size: int | None
) -> Iterator[Rows]:
    """Yield batches of at most ``batch_size`` rows or, if that is None, one batch. ``features`` may be None."""
    with ExitStack() as stack:
        batches: Iterator[Rows]
        if features is None:
            selection = stack.enter_context(open_items(items, columns, options))
            name, data = selection.table.name, selection.iter_data(batch_size)
            batches = (
                Rows(None, None, selection.create_item_list(each.row_numbers, each.texts)) for each in data
            )
        elif is_matrix(features):
            name = str(features) if get_suffix(features) else "the array"
            blocks = iter_matrix_blocks(name, features, batch_size)
            batches = (_encode_rows(Rows(block, None, ItemList(name)), columns) for block in blocks)
        else:
            selection = stack.enter_context(
                open_features(features, columns, options, has_items=items is not None)
            )
            name, converter = selection.table.name, selection.converter
            batches = (
                _encode_rows(
                    Rows(
                        each.features,
                        selection.feature_columns,
                        selection.create_item_list(each.row_numbers, each.texts),
                    ),
                    columns,
                    converter.feature_names,
                    converter.number_format,
                )
                for each in selection.iter_data(batch_size)
            )
        if features is not None and items is not None:
            batches = _join_items(
                name, batches, stack.enter_context(open_items(items, columns, options)), batch_size
            )
        rows = None
        for rows in batches:
            _check_named_columns(rows.listing, columns, items is not None)
            yield rows
        if rows is None:
            raise ValueError(f"{name} has no rows")


def _encode_rows(
    rows: Rows,
    columns: Columns,
    names: list[str] | None = None,
    number_format: NumberFormat = DEFAULT_OPTIONS.number_format,
) -> Rows:
    """Apply ``columns.encoding``, or fit an encoder. Columns that it drops are not required of later files."""
    name, locate_row, width = rows.listing.name, rows.listing.get_file_location, rows.features.shape[1]
    if not width:
        raise NoFeaturesError(f"{name} has no features")
    if encoder := columns.encoding:
        if width != len(encoder.codings):
            raise ValueError(
                f"{name} has {format_count(width, 'feature')} and the project {len(encoder.codings):,}"
            )
        return replace(rows, features=encoder(rows.features, locate_row, number_format))
    check_matrix_size(name, rows.features)
    if not columns.choose:
        return rows
    if is_adjacency(rows.features, "list a graph's edges with --edges, or pass --as-is if it holds features"):
        log.info("%s is read as the weights of a graph; if it holds features, pass --as-is", name)
        return replace(rows, features=Graph(rows.features).weights, is_graph=True)
    try:
        if (encoder := fit_table_encoder(rows.features, names, locate_row, number_format)) is None:
            return rows
    except NoFeaturesError as error:
        raise NoFeaturesError(f"{name}: {error}") from None
    check_matrix_size(name, features := encoder(rows.features, locate_row, number_format))
    dropped = {coding.name for coding in encoder.codings if coding.kind == "unused"}
    kept = rows.feature_columns and [column for column in rows.feature_columns if column not in dropped]
    return Rows(
        features,
        kept,
        rows.listing,
        encoding=None if encoder.plain else replace(encoder, codings=encoder.used_codings),
    )


def _join_items(
    name: str, batches: Iterator[Rows], items: Selection, batch_size: int | None
) -> Iterator[Rows]:
    """Add the items' columns to each batch. Internally, the row numbers are the first of those columns."""
    item_batches: Iterator[list[Any]] = (
        [list(data.row_numbers), *data.texts] for data in items.iter_data(batch_size)
    )
    buffer: list[list[Any]] = [[] for _ in range(1 + len(items.projection.texts))]
    row_count, is_by_order = 0, True
    with closing(DiskIndex()) as disk_index:
        index: dict[str, Any] | DiskIndex = disk_index if batch_size else {}
        for rows in batches:
            own, count = rows.listing, rows.features.shape[0]
            row_count += count
            if own.ids is None:
                while len(buffer[0]) < count and (batch := next(item_batches, None)):
                    buffer = [old + new for old, new in zip(buffer, batch, strict=True)]
                if len(buffer[0]) < count:
                    total = row_count + sum(each.features.shape[0] for each in batches)
                    raise _create_row_count_error(
                        items.table.name, row_count - count + len(buffer[0]), name, total
                    )
                listing = items.create_item_list(buffer[0][:count], [column[:count] for column in buffer[1:]])
                buffer = [column[count:] for column in buffer]
            else:
                if items.id_index is None:
                    raise ValueError(
                        f"{items.table.name} has no column {quote_text(own.id_column or 'id')} to match it with "
                        f"{name}; give its ids that name"
                    )
                is_by_order = False
                for batch in item_batches:
                    index.update(zip(normalize_ids(batch[1]), zip(*batch[1:], strict=True), strict=True))
                records, errors = match_ids(own.ids, index), InputErrors(name)
                for row in [row for row, record in enumerate(records) if record is None]:
                    errors.add(
                        own.get_location(row), f"id {quote_text(own.ids[row])} is not in {items.table.name}"
                    )
                errors.raise_if_any()
                matched = items.create_item_list(
                    (), [[record[position] for record in records] for position in range(len(buffer) - 1)]
                )
                listing = replace(own, shown=matched.shown, text_columns=matched.text_columns)
            yield replace(rows, listing=replace(listing, shown=own.shown | listing.shown))
    if (
        row_count
        and is_by_order
        and (surplus := len(buffer[0]) + sum(len(batch[0]) for batch in item_batches))
    ):
        raise _create_row_count_error(items.table.name, row_count + surplus, name, row_count)


def _create_row_count_error(
    items_name: str, item_count: int, features_name: str, row_count: int
) -> ValueError:
    return ValueError(
        f"{items_name} has {format_count(item_count, 'row')} below its header and {features_name} has "
        f"{row_count:,}; without ids beside the features they are matched by order, so the numbers must agree"
    )


def _check_named_columns(listing: ItemList, columns: Columns, has_items: bool) -> None:
    shown = set(map(fold_text, listing.shown))
    missing = [columns.id] if columns.id is not None and listing.ids is None else []
    missing += [name for name in columns.shown or () if fold_text(name) not in shown]
    missing += [name for name in columns.text_columns if name not in listing.text_columns]
    if missing:
        remedy = "" if has_items else "; give a table of ids and texts with --items"
        raise ValueError(f"{listing.name} has no column {quote_text(missing[0])}{remedy}")
