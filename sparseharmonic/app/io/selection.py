"""The roles of a table's columns: ids, features, texts to embed and columns to show."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io.ids import DiskIndex, check_ids
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.sources import open_table
from sparseharmonic.app.io.table import (
    DEFAULT_BATCH_SIZE,
    Batch,
    Projection,
    Table,
    TableData,
    concatenate_data,
)
from sparseharmonic.app.io.text import fold_text, quote_text
from sparseharmonic.graph.detection import has_edge_columns
from sparseharmonic.preprocessing import TableEncoder
from sparseharmonic.preprocessing.encoder_selection import KEY_COLUMN_NAME

# Of a table with more feature columns than this, only the non-numeric ones are shown.
MAX_SHOWN_FEATURES = 100
_TOTALS_NAMES = ("total", "totals", "grandtotal")


@dataclass(frozen=True)
class Columns:
    """The columns that the user has named. None selects the default.

    Attributes
    ----------
    id, shown, features, ignored
        Column names. By default, every column without another role is a feature.
    text : str or sequence of str, optional
        The columns to embed.
    encoding : TableEncoder, optional
        Converts the feature columns. Without it or ``choose``, they must be finite numbers.
    choose : bool
        Whether to fit an encoder.
    show_features : bool
        Whether the feature columns are shown too, if ``shown`` is None and there is no table of items.
    """

    id: str | None = None
    shown: Sequence[str] | None = None
    features: Sequence[str] | None = None
    ignored: Sequence[str] = ()
    text: str | Sequence[str] | None = None
    encoding: TableEncoder | None = None
    choose: bool = False
    show_features: bool = False

    @property
    def text_columns(self) -> Sequence[str]:
        return [self.text] if isinstance(self.text, str) else self.text or ()


@dataclass
class ItemList:
    """The text of consecutive rows: their ids, if there are any, and the columns to show and to embed."""

    name: str
    unit: str = "row"
    row_numbers: Sequence[int] = ()
    id_column: str | None = None
    ids: list[str] | None = None
    shown: dict[str, list[str]] = field(default_factory=dict)
    text_columns: dict[str, list[str]] = field(default_factory=dict)

    def get_location(self, index: int) -> str:
        return f"{self.unit} {self.row_numbers[index]}"

    def get_file_location(self, index: int) -> str:
        return f"{self.name}, {self.get_location(index) if self.row_numbers else f'row {index} (counting from 0)'}"


class Selection:
    """The selected columns of an open table."""

    def __init__(
        self, table: Table, columns: Columns, features: Sequence[int] = (), show_features: bool = False
    ) -> None:
        from sparseharmonic.app.io.arrow_columns import FeatureConverter  # pyarrow is slow to import.

        self.table, self.feature_columns = table, [table.columns[index] for index in features]
        self.id_index = table.find(columns.id or "id")
        if self.id_index is None and columns.id is None:
            _warn_of_unused_ids(table)
        self._embedded = {
            name: index for name in columns.text_columns if (index := table.find(name)) is not None
        }
        self._shown = list(
            dict.fromkeys(index for index in map(table.find, columns.shown or ()) if index is not None)
        )
        self._features, self._show_features = features, show_features
        exact = (
            [coding.name for coding in columns.encoding.codings if coding.exact] if columns.encoding else []
        )
        self.converter = FeatureConverter(
            table,
            features,
            for_encoder=columns.choose or bool(columns.encoding),
            categorical={*map(table.find, exact)},
        )

    @property
    def projection(self) -> Projection:
        keys = [] if self.id_index is None else [self.id_index]
        return Projection(
            list(dict.fromkeys([*keys, *self._embedded.values(), *self._shown])), self._features, keys
        )

    def iter_data(self, batch_size: int | None) -> Iterator[TableData]:
        """Yield validated parts of at most ``batch_size`` rows or, if that is None, the whole table."""
        table = self.table
        parts: Any = map(self._convert, table.iter_batches(self.projection, batch_size or DEFAULT_BATCH_SIZE))
        if batch_size is None:
            table.check_size(len(self._features))
            parts = (parts := list(parts)) and [self._check_totals(concatenate_data(parts))]
        with closing(DiskIndex()) as disk_index:
            for part in parts:
                if self.id_index is not None:
                    previous_ids = disk_index if batch_size else None
                    check_ids(table.name, table.unit, part.texts[0], part.row_numbers, previous_ids)
                yield part

    def create_item_list(self, row_numbers: Sequence[int], columns: Sequence[list[str]]) -> ItemList:
        """Assign the text ``columns`` of `projection` to their roles."""
        table, texts = self.table, dict(zip(self.projection.texts, columns, strict=True))
        items = ItemList(table.name, table.unit, row_numbers)
        items.shown = {table.columns[index]: texts[index] for index in self._shown}
        items.text_columns = {name: texts[index] for name, index in self._embedded.items()}
        if self.id_index is not None:
            items.id_column, items.ids = table.columns[self.id_index], texts[self.id_index]
        return items

    def _check_totals(self, data: TableData) -> TableData:
        """Return ``data``, unless its last row is the only one whose id or first column reads "Total"."""
        names = data.texts[0] if data.texts and (self._features or self.id_index is not None) else [""]
        if fold_text(names[-1]) in _TOTALS_NAMES and names.count(names[-1]) == 1:
            raise ValueError(
                f"{self.table.name}, {self.table.unit} {data.row_numbers[-1]}: {quote_text(names[-1])} is a row of "
                "totals; delete it or, if it is an item, move it above another row"
            )
        return data

    def _convert(self, batch: Batch) -> TableData:
        features = self.converter.convert(batch)
        if self._show_features:  # The first batch determines the columns' types.
            scalars = [index for index in self._features if not self.converter.is_list_column(index)]
            shown = scalars if len(scalars) <= MAX_SHOWN_FEATURES else self.converter.non_numeric_columns
            self._shown, self._show_features = sorted({*self._embedded.values(), *shown}), False
        return TableData(batch.row_numbers, self.table.convert_texts(batch, self.projection), features)


@contextmanager
def open_features(
    source: Any, columns: Columns, options: ReadOptions, *, has_items: bool
) -> Iterator[Selection]:
    """Open a table of features. Without a table of items, it must have all the named columns."""
    columns = replace(columns, text=None) if has_items else columns
    text_names = [columns.id or "id", *(columns.shown or ()), *columns.text_columns]
    with open_table(source, [[*text_names, *columns.ignored, *(columns.features or ())]], options) as table:
        for name in [] if has_items else text_names[columns.id is None :]:
            table.require(name)
        excluded = {*map(table.find, text_names), *map(table.require, columns.ignored), *table.index_columns}
        features = _list_feature_columns(table, excluded)
        if columns.features is not None:
            available, features = features, [table.require(name) for name in columns.features]
            for index in sorted(set(available) - set(features))[:10]:
                log.warning("%s: column %s is not used", table.name, quote_text(table.columns[index]))
        if columns.choose and has_edge_columns(table.columns[index] for index in features):
            raise ValueError(
                f"{table.name} has the columns source and target, so it lists edges: give it as --edges, "
                "or --ignore one of the two if they are not the ends of edges"
            )
        yield Selection(
            table, columns, features, columns.show_features and columns.shown is None and not has_items
        )


@contextmanager
def open_items(source: Any, columns: Columns, options: ReadOptions) -> Iterator[Selection]:
    """Open a table without features. By default, all columns but the id and the label are shown."""
    with open_table(
        source, [[columns.id or "id", *(columns.shown or ()), *columns.text_columns]], options
    ) as table:
        for name in columns.text_columns:
            table.require(name)
        if columns.shown is None:
            hidden = {
                "",
                "label",
                *map(fold_text, [columns.id or "id", *(columns.ignored if columns.text else ())]),
            }
            columns = replace(
                columns, shown=[name for name in table.columns if fold_text(name) not in hidden]
            )
        yield Selection(table, replace(columns, encoding=None))


def _list_feature_columns(table: Table, excluded: set[int | None]) -> list[int]:
    features = []
    for index, name in enumerate(table.columns):
        if index in excluded:
            continue
        if fold_text(name) == "label":
            log.warning(
                "%s: column %r is not a feature; to record its labels, teach the file", table.name, name
            )
        elif name:
            features.append(table.require(name))
        elif any(table.columns[index:]):  # A trailing delimiter needs no warning.
            log.warning("%s: column %d has no name and is left out", table.name, index + 1)
    return features


def _warn_of_unused_ids(table: Table) -> None:
    for index, name in enumerate(table.columns):
        if name and (index in table.index_columns or KEY_COLUMN_NAME.search(name)):
            role = "index" if index in table.index_columns else "column"
            remedy = "if it holds them, call it 'id', or give --id-column"
            log.warning("%s: its %s %s is not used as ids; %s", table.name, role, quote_text(name), remedy)
            return
