"""The interface that every table format implements: named columns, read once in batches."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.text import escape_controls, fold_text, quote_text, unescape_formula
from sparseharmonic.app.io.values import format_key, format_value

DEFAULT_BATCH_SIZE = 65_536

_MISDECODED_BOM = "\ufeff".encode().decode("cp1252")
_UNNAMED_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__|__null_dask_index__")  # From pandas and Dask.


class Projection(NamedTuple):
    """The indices of the columns to read. ``keys`` are those of ``texts`` that hold ids or labels."""

    texts: Sequence[int]
    features: Sequence[int] = ()
    keys: Collection[int] = ()

    @property
    def indices(self) -> list[int]:
        return list(dict.fromkeys([*self.texts, *self.features]))


class Batch(NamedTuple):
    """Consecutive records as a format's library returns them."""

    row_numbers: Sequence[int]  # The line or row on which each record starts, counted from 1.
    # By column index: an Arrow array or, where the library returns Python objects, a list.
    columns: dict[int, Any]


class TableData(NamedTuple):
    """Converted records: a list of strings for each text column, and the features as an array or a pandas frame."""

    row_numbers: Sequence[int]
    texts: list[list[str]]
    features: Any


class Table(ABC):
    """A table with a header. An unnamed column is called ``""``."""

    unit = "row"  # What a row number counts.
    has_header = True
    escapes_formulas = False  # Whether our writer for this format puts an apostrophe before a formula.
    index_columns: Collection[int] = ()  # The pandas index, which is not a feature.

    def __init__(self, name: str, header: Sequence[str], options: ReadOptions) -> None:
        self.name, self.number_format = name, options.number_format
        names = (" ".join(escape_controls(unescape_formula(each.strip())).split()) for each in header)
        self.columns = ["" if _UNNAMED_INDEX.fullmatch(each) else each for each in names]
        self._indices: dict[str, list[int]] = {}
        for index, column in enumerate(self.columns):
            self._indices.setdefault(fold_text(column), []).append(index)

    @abstractmethod
    def iter_batches(self, projection: Projection, batch_size: int) -> Iterator[Batch]:
        """Yield batches of 1 to ``batch_size`` records."""

    def check_size(self, feature_count: int) -> None:  # noqa: B027
        """Raise an error if the table is known in advance not to fit in memory."""

    def find(self, column: str) -> int | None:
        """Return the index of a column, ignoring letter case and whitespace, or None."""
        matches = self._indices.get(fold_text(column), [])
        exact = [index for index in matches if self.columns[index] == column]
        if len(matches := exact if len(exact) == 1 else matches) > 1:
            raise ValueError(
                f"{self.name}: columns {matches[0] + 1} and {matches[1] + 1} are both called {quote_text(column)}; "
                "rename or remove one"
            )
        return matches[0] if matches else None

    def require(self, *columns: str) -> int:
        """Return the index of the first of ``columns`` that the table has."""
        for column in columns:
            if (index := self.find(column)) is not None:
                return index
        if self.columns and self.columns[0].startswith(_MISDECODED_BOM):
            raise ValueError(
                f"{self.name} was opened in another encoding and then saved, which corrupts accented letters; "
                f"remove {_MISDECODED_BOM} from its first cell and check them, or open the original as UTF-8"
            )
        raise ValueError(
            f"{self.name} has no column {' or '.join(map(quote_text, columns))}; its header reads "
            + ", ".join([*map(quote_text, self.columns[:8]), *["..."] * (len(self.columns) > 8)])
        )

    def convert_texts(
        self,
        batch: Batch,
        projection: Projection,
        key_formatters: Mapping[int, Callable[[Any], str]] | None = None,
    ) -> list[list[str]]:
        """Return the text columns of a batch. Keys are converted by ``key_formatters``, or else by `format_key`."""
        errors, columns = InputErrors(self.name), []
        for index in projection.texts:
            is_key, values = index in projection.keys, batch.columns[index]
            if not isinstance(values, list):
                from sparseharmonic.app.io.arrow_columns import convert_to_list  # pyarrow is slow to import.

                values = convert_to_list(values, is_key)
            if _is_valid_text(values):
                columns.append(list(map(str.strip, values)))
                continue
            formatter = (key_formatters or {}).get(index, format_key) if is_key else format_value
            columns.append(texts := [])
            for number, value in zip(batch.row_numbers, values, strict=True):
                try:
                    texts.append(formatter(value))
                except ValueError as error:
                    errors.add(f"{self.unit} {number}", f"{quote_text(self.columns[index])} {error}")
        errors.raise_if_any()
        return columns

    def read(
        self,
        texts: Sequence[int],
        features: Sequence[int] = (),
        *,
        keys: Collection[int] = (),
        key_formatters: Mapping[int, Callable[[Any], str]] | None = None,
    ) -> TableData:
        """Read whole columns: ``texts`` as stripped strings, and ``features`` as finite numbers."""
        projection = Projection(texts, features, keys)
        convert_features: Callable[[Batch], Any] = lambda batch: None  # noqa: E731
        if features:
            from sparseharmonic.app.io.arrow_columns import FeatureConverter

            convert_features = FeatureConverter(self, features).convert
        parts = [
            TableData(
                batch.row_numbers,
                self.convert_texts(batch, projection, key_formatters),
                convert_features(batch),
            )
            for batch in self.iter_batches(projection, DEFAULT_BATCH_SIZE)
        ]
        return concatenate_data(parts) if parts else TableData([], [[] for _ in texts], None)


def concatenate_data(parts: Sequence[TableData]) -> TableData:
    """Concatenate one or more consecutive parts of a table."""
    return TableData(
        list(chain.from_iterable(part.row_numbers for part in parts)),
        [list(chain.from_iterable(column)) for column in zip(*(part.texts for part in parts), strict=True)],
        None if parts[0].features is None else concatenate_blocks([part.features for part in parts], axis=0),
    )


def concatenate_blocks(blocks: Sequence[Any], axis: int) -> Any:
    """Concatenate feature blocks: as an array if all are arrays, and otherwise as a pandas frame."""
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks, axis=axis)
    import pandas as pd

    frames = list(map(pd.DataFrame, blocks))
    frame = pd.concat(frames, axis=axis, ignore_index=True)
    # pandas drops the categorical dtype if the batches have different levels.
    categorical = [] if axis else frames[0].select_dtypes("category").columns
    return frame.astype(dict.fromkeys(categorical, "category"))


def _is_valid_text(values: list[Any]) -> bool:
    """Return whether all values are strings without unpaired surrogates."""
    try:
        "".join(values).encode()
    except TypeError, UnicodeEncodeError:
        return False
    return True
