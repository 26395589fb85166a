"""The fitted encoding of a table's columns: a record of plain values, which is stored as JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.preprocessing.column_groups import MAX_SEPARATE_COLUMNS, ColumnGroup
from sparseharmonic.preprocessing.column_parsing import Column, RowLocator, describe_row, normalize_level
from sparseharmonic.preprocessing.date_parsing import POSIX_FIRST_YEAR
from sparseharmonic.preprocessing.frames import is_frame, to_pandas
from sparseharmonic.preprocessing.number_parsing import FEATURE_FORMAT, NumberFormat
from sparseharmonic.preprocessing.validation import Features, check_shape, validate_features

BLOCK_CELL_COUNT = 1 << 19
MAX_FEATURE_VALUE = 1e30  # Within the range of float32.
MAX_LISTED_COLUMNS = 6


@dataclass(frozen=True)
class ColumnEncoder:
    """The encoding of one column. The field names are a stored format, and the defaults serve older records.

    A number or date x becomes ``weight × knee × asinh((x − centre) / knee) / scale``, which is linear below the knee
    and logarithmic above it. Without a knee it becomes ``weight × (x − centre) / scale``. A missing value is imputed
    with the centre, and ``blanks`` adds an indicator feature of size ``weight``. A date is parsed with ``format`` into
    seconds since 1970, in UTC if it has no time zone.

    A category has an indicator of size ``weight / scale`` for each of its ``levels``. Other values have none.
    """

    name: str
    kind: Literal["number", "date", "category", "unused"]
    centre: float = 0.0
    scale: float = 1.0
    knee: float | None = None
    weight: float = 1.0
    blanks: bool = False
    levels: Sequence[str] = ()
    format: str = ""
    first_year: int = POSIX_FIRST_YEAR  # The start of the century of two-digit years.
    exact: bool = False  # Whether ``levels`` are matched as written rather than normalized.
    scale_percent: bool = False  # Whether 40% is 0.4 rather than 40.
    unit: str = ""  # A suffix that is removed from numbers.

    @property
    def width(self) -> int:
        return {"category": len(self.levels), "unused": 0}.get(self.kind, 1 + self.blanks)

    def scale_values(self, values: FloatArray) -> FloatArray:
        with np.errstate(over="ignore"):
            offsets = values - self.centre
            offsets = offsets if self.knee is None else self.knee * np.arcsinh(offsets / self.knee)
            return np.clip(offsets / self.scale * self.weight, -MAX_FEATURE_VALUE, MAX_FEATURE_VALUE)

    def parse_values(self, column: Column) -> FloatArray:
        """Return the numbers or dates of ``column``, with NaN for missing values."""
        if self.kind == "date":
            return column.parse_dates(self.format, self.first_year)
        return column.parse_numbers(scale_percent=self.scale_percent, unit=self.unit)

    def transform(self, column: Column, out: FloatArray) -> None:
        """Write the features into ``out``, which has ``width`` columns of zeros."""
        if self.kind == "category":
            indices = self._match_levels(column)
            out[np.flatnonzero(indices >= 0), indices[indices >= 0]] = self.weight / self.scale
            return
        values = self.parse_values(column)
        is_missing = np.isnan(values)
        out[:, 0] = np.where(is_missing, 0, self.scale_values(values))
        if self.blanks:
            out[:, 1] = self.weight * is_missing

    def inverse_transform(self, features: FloatArray) -> list[str]:
        """Return the values as text, to the precision of float32, with "" for missing values and unknown levels."""
        if self.kind == "category":
            levels = np.array([*self.levels, ""], dtype=object)
            return list(levels[np.where(features.any(axis=1), features.argmax(axis=1), -1)])
        offsets = features[:, 0].astype(np.float64) * self.scale / self.weight
        offsets = offsets if self.knee is None else self.knee * np.sinh(offsets / self.knee)
        values = offsets + self.centre
        if self.kind == "date":
            minutes = np.datetime_as_string(np.round(values / 600).astype(np.int64).astype("datetime64[10m]"))
            texts = [text.removesuffix("T00:00").replace("T", " ") for text in minutes.tolist()]
        else:
            step = 10 ** np.ceil(np.log10(3e-7 * np.maximum(np.abs(offsets), self.scale * 1e-3)))
            texts = [f"{value + 0.0:.12g}" for value in (np.round(values / step) * step).tolist()]
        is_missing = features[:, 1] > 0 if self.blanks else np.zeros(len(texts), dtype=bool)
        return ["" if missing else text for text, missing in zip(texts, is_missing, strict=True)]

    def _match_levels(self, column: Column) -> IntArray:
        """Return each row's index into ``levels``, or -1."""
        codes, names = column.factorize_levels(exact=self.exact)
        index_of_level = {level: index for index, level in enumerate(self.levels)}
        indices = np.array([index_of_level.get(name, -1) for name in names])
        if self.exact:  # A file may write the level 2 as 2.0, or True as TRUE.
            normalized = [normalize_level(level) for level in self.levels]
            for code in np.flatnonzero(indices < 0):
                name = normalize_level(names[code])
                if normalized.count(name) == 1 and (
                    names[code].lower() in ("true", "false") or names[code] == f"{name}.0"
                ):
                    indices[code] = normalized.index(name)
        return np.asarray(indices[codes])


@dataclass(frozen=True)
class TableEncoder:
    """Converts table rows to features. ``str`` gives a one-line summary.

    Attributes
    ----------
    codings : sequence of ColumnEncoder
        One for each input column.
    named : bool
        Whether the columns had names, by which the columns of a data frame are then matched.
    plain : bool
        Whether the encoder only drops columns, and passes the others through unchanged.
    """

    codings: Sequence[ColumnEncoder]
    named: bool
    plain: bool = False

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "TableEncoder":
        return cls([ColumnEncoder(**each) for each in record["codings"]], record["named"], record["plain"])

    @property
    def record(self) -> dict[str, Any]:
        """The JSON representation."""
        return asdict(self)

    @property
    def used_codings(self) -> list[ColumnEncoder]:
        """The encoders of the columns that produce features."""
        return [coding for coding in self.codings if coding.kind != "unused"]

    @property
    def column_groups(self) -> list[ColumnGroup]:
        linear_scales = Counter(
            each.scale for each in self.used_codings if each.kind == "number" and each.knee is None
        )
        groups, embedding_columns, start = [], [], 0
        for coding in self.used_codings:
            columns = np.arange(start, start := start + coding.width)
            if coding.kind == "category":
                groups.append(ColumnGroup(coding.name, "category", columns))
                continue
            if coding.knee is None and linear_scales[coding.scale] > MAX_SEPARATE_COLUMNS:
                embedding_columns.append(columns[0])
            else:
                groups.append(ColumnGroup(coding.name, "number", columns[:1]))
            if coding.blanks:
                groups.append(ColumnGroup(f"{coding.name} is missing", "category", columns[1:]))
        return groups + (
            [ColumnGroup("", "embedding", np.array(embedding_columns))] if embedding_columns else []
        )

    def __call__(
        self, X: Any, locate_row: RowLocator = describe_row, number_format: NumberFormat = FEATURE_FORMAT
    ) -> Features:
        """Return the features of an array or a data frame."""
        if self.plain:
            return validate_features(self.select_columns(X))
        table = convert_to_table(X)
        indices, used = self._find_columns(table), self.used_codings
        has_frame = is_frame(table)
        row_count, stops = table.shape[0], np.cumsum([coding.width for coding in used])
        features = np.zeros((row_count, stops[-1]), dtype=np.float32)
        is_numeric = not has_frame and table.dtype != object  # Text is parsed by whole columns.
        for rows in split_range(
            row_count, max(1024, BLOCK_CELL_COUNT // table.shape[1]) if is_numeric else row_count
        ):
            block = table if has_frame else to_dense(table[rows])

            def locate_block_row(row: int, first_row: int = rows.start) -> str:
                return locate_row(first_row + row)

            for coding, index, stop in zip(used, indices, stops, strict=True):
                values = block.iloc[:, index] if has_frame else block[:, index]
                column = Column(coding.name, values, locate_block_row, number_format)
                coding.transform(column, features[rows, stop - coding.width : stop])
        return features

    def select_columns(self, X: Any) -> Any:
        """Return the used columns of an array or a data frame, unconverted."""
        indices = self._find_columns(table := convert_to_table(X))
        return table.iloc[:, indices] if is_frame(table) else table[:, indices]

    def inverse_transform(self, features: Features) -> dict[str, list[str]]:
        """Return each used column's approximate values as text. Normalized levels are in lower case."""
        features, stops = to_dense(features), np.cumsum([coding.width for coding in self.used_codings])
        return {
            coding.name: coding.inverse_transform(np.asarray(features[:, stop - coding.width : stop]))
            for coding, stop in zip(self.used_codings, stops, strict=True)
        }

    def _find_columns(self, table: Any) -> list[int]:
        names = [str(name) for name in table.columns] if self.named and is_frame(table) else []
        if names in (
            [],
            [coding.name for coding in self.codings],
            [str(index) for index in range(len(names))],
        ):
            if table.shape[1] != len(self.codings):
                raise ValueError(
                    f"the new points have {table.shape[1]} features, but the pool has {len(self.codings)}"
                )
            return [index for index, coding in enumerate(self.codings) if coding.kind != "unused"]
        if missing := [coding.name for coding in self.used_codings if names.count(coding.name) != 1]:
            raise ValueError(f"the new points need one column {missing[0]!r}, as the pool has it")
        return [names.index(coding.name) for coding in self.used_codings]

    def __str__(self) -> str:
        def list_names(codings: list[ColumnEncoder]) -> str:
            names = [repr(each.name) if self.named else each.name for each in codings[:MAX_LISTED_COLUMNS]]
            remaining = len(codings) - len(names)
            return ", ".join(names) + (f" and {remaining:,} more" if remaining else "")

        groups = {
            "numbers" if self.plain else "scaled numbers": [
                each for each in self.used_codings if each.kind == "number"
            ],
            "dates": [each for each in self.used_codings if each.kind == "date"],
            "categories": [each for each in self.used_codings if each.kind == "category"],
            "missing values imputed": [each for each in self.used_codings if each.blanks],
            "down-weighted as probable ids or timestamps": [
                each for each in self.used_codings if each.weight < 1
            ],
            "dropped as ids, labels or free text": [each for each in self.codings if each.kind == "unused"],
        }
        return "columns read as " + "; ".join(
            f"{description}: {list_names(codings)}" for description, codings in groups.items() if codings
        )


def convert_to_table(X: Any) -> Any:
    """Return a pandas frame, a two-dimensional object array, or a validated numeric matrix, which may contain NaN."""
    if isinstance(X, np.ndarray) and X.dtype.names:
        import pandas as pd

        X = pd.DataFrame(X)
    if is_frame(X):
        check_shape((table := to_pandas(X)).shape)
        return table
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind in "OUT":
        return X.astype(object, copy=False)
    return validate_features(X, allow_nan=True)


def to_dense(matrix: Any) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
