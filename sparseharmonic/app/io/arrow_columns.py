"""Conversion and validation of a batch's columns, for every table format."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.table import Batch, Table, concatenate_blocks
from sparseharmonic.app.io.text import quote_text
from sparseharmonic.app.io.values import format_value
from sparseharmonic.preprocessing.column_parsing import MISSING_MARKERS, Column
from sparseharmonic.preprocessing.number_parsing import NumberFormat

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_STRING_TYPES = (pa.string(), pa.large_string())
_NUMERIC_TYPE_TESTS = (
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_decimal,
    pa.types.is_null,
)
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_MAX_EXACT_INTEGER = 2.0**53


def convert_to_arrow(values: Any) -> Any:
    """Return a list or a pandas Series as one Arrow array or, if its values have several types, as a list."""
    if isinstance(values, pa.Array):
        return values
    try:
        array = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, UnicodeError:
        return (
            values if isinstance(values, list) else values.astype(object).where(values.notna(), None).tolist()
        )
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def convert_to_list(array: Any, is_key: bool) -> list[Any]:
    """Return Python values. Where that is exact, Arrow formats them as strings, which is faster."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.type in (pa.float32(), pa.float64()):
        if is_key:  # As a Python float, the float32 0.1 would gain eight digits.
            return list(array.to_numpy(zero_copy_only=False))
        array = pc.if_else(pc.is_nan(array), None, array).cast(pa.string())
    if array.type in _STRING_TYPES or pa.types.is_integer(array.type):
        return list(array.cast(pa.large_string()).fill_null("").to_numpy(zero_copy_only=False).tolist())
    try:
        return list(array.to_pylist())
    except OverflowError, ValueError:  # Such as a date after the year 9999.
        if len(array) == 1:
            return [array.to_string(skip_new_lines=True)[1:-1]]
        return convert_to_list(array[: len(array) // 2], is_key) + convert_to_list(
            array[len(array) // 2 :], is_key
        )


class FeatureConverter:
    """Converts the feature columns of successive batches. A column of equally long lists gives several features.

    The result is an array of finite numbers. If ``for_encoder`` is set, it may instead contain NaN, or be a pandas
    frame with text, dates and categories; ``categorical`` columns are then never converted to numbers.
    """

    def __init__(
        self,
        table: Table,
        indices: Sequence[int],
        *,
        for_encoder: bool = False,
        categorical: Collection[int | None] = (),
    ) -> None:
        self._table, self._indices = table, indices
        self._for_encoder, self._categorical = for_encoder, categorical
        self._shapes: dict[int, list[int]] = {}  # The list length at each depth, as in the first batch.
        self.non_numeric_columns: set[int] = set()
        # Only where commas do not separate cells is "0,5" evidently a number.
        self.number_format = table.number_format._replace(infers_comma=not table.number_format.assumes_point)

    @property
    def feature_names(self) -> list[str]:
        """A name for each feature. It is available after the first batch."""
        return [
            self._table.columns[index] + (f"[{offset}]" if self._shapes[index] else "")
            for index in self._indices
            for offset in range(np.prod(self._shapes[index], dtype=int))
        ]

    def is_list_column(self, index: int) -> bool:
        return bool(self._shapes.get(index))

    def convert(self, batch: Batch) -> Any:
        errors = InputErrors(self._table.name)
        blocks = [self._convert_column(batch, index, errors) for index in self._indices]
        errors.raise_if_any()
        return concatenate_blocks(blocks or [np.empty((len(batch.row_numbers), 0))], axis=1)

    def _convert_column(self, batch: Batch, index: int, errors: InputErrors) -> Any:
        table, name = self._table, self._table.columns[index]

        def locate_row(row: Any) -> str:
            return f"{table.unit} {batch.row_numbers[row]}"

        array, shape = convert_to_arrow(batch.columns[index]), self._shapes.get(index)
        if isinstance(getattr(array, "type", None), pa.BaseExtensionType):  # A tensor is stored as a list.
            array = array.storage
        lengths: list[int] = []
        while isinstance(getattr(array, "type", None), _LIST_TYPES):
            actual = np.asarray(pc.list_value_length(array).fill_null(0))
            expected = (shape or [])[len(lengths) : len(lengths) + 1] or [
                int(np.bincount(actual, minlength=1).argmax())
            ]
            for entry in np.flatnonzero(actual != expected[0]):
                location = locate_row(entry // np.prod(lengths, dtype=int))
                errors.add(
                    location, f"{quote_text(name)} holds {actual[entry]} numbers and most rows {expected[0]}"
                )
            errors.raise_if_any()
            array, lengths = pc.list_flatten(array), lengths + expected
        width = int(np.prod(lengths))
        if self._shapes.setdefault(index, lengths) != lengths:
            errors.add(locate_row(0), f"feature {quote_text(name)} must be a list in every row or in none")
            errors.raise_if_any()

        allows_any = self._for_encoder and not lengths
        values = self._convert_scalars(array, allows_any and index in self._categorical, allows_any)
        if not (isinstance(values, np.ndarray) and values.dtype.kind == "f"):
            if allows_any:
                self.non_numeric_columns.add(index)
                return values.to_frame()
            column = Column(
                name, values, lambda entry: f"{table.name}, {locate_row(entry // width)}", self.number_format
            )
            values = column.parse_numbers()
        block = values.reshape(len(batch.row_numbers), width)
        for row in np.flatnonzero((np.isinf(block) if allows_any else ~np.isfinite(block)).any(axis=1)):
            errors.add(locate_row(row), f"feature {quote_text(name)} is missing or not a finite number")
        return block

    def _convert_scalars(self, array: Any, is_categorical: bool, allows_any: bool) -> Any:
        """Return a float array if the values are plain numbers, and otherwise a pandas Series."""
        is_arrow = not isinstance(array, list)
        if is_arrow and pa.types.is_dictionary(array.type):
            array, is_categorical = array.dictionary_decode(), allows_any
        if is_arrow and not is_categorical:
            if any(test(array.type) for test in _NUMERIC_TYPE_TESTS):
                dtype = pa.float32() if array.type in (pa.float16(), pa.float32()) else pa.float64()
                return array.cast(dtype, safe=False).to_numpy(zero_copy_only=False)
            if (
                array.type in _STRING_TYPES
                and (numbers := _cast_plain_numbers(array, self.number_format)) is not None
            ):
                return numbers
        import pandas as pd

        if is_categorical:
            return pd.Series(
                map(format_value, convert_to_list(array, False) if is_arrow else array), dtype="category"
            )
        return array.to_pandas() if is_arrow else pd.Series(array, dtype=object)


def _cast_plain_numbers(strings: Any, number_format: NumberFormat) -> Any:
    """A fast path for `Column.parse_numbers`. Return None unless all strings are missing or plain numbers."""
    if (
        number_format.assumes_point
        and number_format.decimal_mark != ","
        and (numbers := _cast_to_float(strings)) is not None
    ):
        return numbers
    strings = pc.utf8_trim_whitespace(strings)
    strings = pc.if_else(
        pc.is_in(pc.ascii_lower(strings), pa.array(MISSING_MARKERS, strings.type)), None, strings
    )
    marked = {mark: strings.filter(pc.match_substring(strings, mark)) for mark in ".,"}
    mark = "," if len(marked[","]) else "."
    if len(marked[mark]) and mark != (number_format.decimal_mark or "." * number_format.assumes_point):
        can_infer = number_format.decimal_mark is None and (mark == "." or number_format.infers_comma)
        if not can_infer or pc.all(pc.match_substring_regex(marked[mark], _AMBIGUOUS_NUMBER)).as_py():
            return None
    if mark == ",":
        return None if len(marked["."]) else _cast_to_float(pc.replace_substring(strings, ",", "."))
    return _cast_to_float(strings)


def _cast_to_float(strings: Any) -> Any:
    with suppress(pa.ArrowInvalid):
        strings[:64].cast(pa.float64())  # Arrow is slow to fail on a long column of words.
        numbers = strings.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return None if (np.abs(numbers) >= _MAX_EXACT_INTEGER).any() else numbers  # Long codes stay text.
    return None
