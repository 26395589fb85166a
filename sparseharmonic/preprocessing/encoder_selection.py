"""Fitting of a `TableEncoder` to a pool, without labels.

The scales are estimated on a sample of the rows. No encoder is used for a numeric matrix that has a single unit, has
fewer than ten rows, or is wide and mostly zero. In any other table, a block of columns with one unit gets one scale.

A possible id or timestamp is down-weighted if it is independent of the other columns while those are correlated with
each other or share a unit. The candidates are dates, serial numbers, and categories with more than 20 levels.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.preprocessing import unit_detection
from sparseharmonic.preprocessing.column_parsing import LOW_CARDINALITY, Column, RowLocator, describe_row
from sparseharmonic.preprocessing.frames import is_frame
from sparseharmonic.preprocessing.number_parsing import FEATURE_FORMAT, NumberFormat
from sparseharmonic.preprocessing.table_encoder import ColumnEncoder, TableEncoder, convert_to_table, to_dense
from sparseharmonic.preprocessing.unit_detection import MAX_SIMILAR_RATIO, MIN_BLOCK_COLUMNS
from sparseharmonic.preprocessing.validation import has_nan

KEY_COLUMN_NAME = re.compile(r"[-_ .](?i:id)$|[a-z]I[Dd]$")
_RESERVED_COLUMN_NAME = re.compile(r"(?i)\s*(id|label|Unnamed: \d+|__index_level_\d+__)\s*")

MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 8192, 1 << 20
MIN_ROWS_FOR_SCALING = 10
MAX_LEVELS = 64
MIN_FREE_TEXT_SAMPLE = 4096
# A mostly zero matrix with more columns is treated as word counts. It also caps the columns in correlation tests.
MAX_NARROW_COLUMNS = 512
KNEE_IN_ROBUST_STDS = 3.0
BINARY_SCALE = 0.5  # The standard deviation of a balanced binary column. An unbalanced one is not amplified.
SERIAL_COLUMN_WEIGHT = 0.2


class NoFeaturesError(ValueError):
    """The table has no column that can serve as a feature."""


def fit_table_encoder(
    X: Any,
    names: Sequence[str] | None = None,
    locate_row: RowLocator = describe_row,
    number_format: NumberFormat = FEATURE_FORMAT,
) -> TableEncoder | None:
    """Return the encoder for an array or a data frame, or None if it is best used unchanged.

    ``names`` overrides the column names of a data frame.
    """
    table = convert_to_table(X)
    row_count, column_count = table.shape
    if (has_frame := is_frame(table)) and names is None:
        names = [str(name) for name in table.columns]
    sample_size = min(row_count, MAX_SAMPLE_ROWS, max(256, MAX_SAMPLE_CELLS // column_count))
    rows = np.sort(np.random.default_rng(0).choice(row_count, sample_size, replace=False))
    if has_frame:
        arrays = [table.iloc[:, index] for index in range(column_count)]
    elif sparse.issparse(table):
        if column_count > MAX_NARROW_COLUMNS or not _mixes_numeric_and_binary(table[rows].toarray()):
            return None
        arrays, rows = list(table[rows].toarray().T), np.arange(sample_size)
    elif table.dtype == object or any(map(KEY_COLUMN_NAME.search, names or ())) or has_nan(table):
        arrays = list(table.T)
    else:  # For finite numbers, the sample suffices.
        arrays, rows = list(np.asarray(to_dense(table[rows])).T), np.arange(sample_size)
    labels = names or [f"column {index}" for index in range(column_count)]
    inferred = [
        _infer_column_kind(Column(name, array, locate_row, number_format), rows)
        for name, array in zip(labels, arrays, strict=True)
    ]
    codings, samples = [coding for coding, _ in inferred], [sample for _, sample in inferred]
    used = [(coding, array) for coding, array in zip(codings, arrays, strict=True) if coding.kind != "unused"]
    if not used:
        raise NoFeaturesError("there are no features: every column holds ids, labels or free text")
    is_numeric = all(
        each.kind == "number" and not each.blanks and array.dtype.kind in "biuf" for each, array in used
    )
    scaled = _fit_scales(codings, samples, is_numeric)
    if scaled is None and len(used) == column_count:
        return None
    encoder = TableEncoder(scaled or codings, names is not None, plain=scaled is None)
    is_lossy = any(each.kind == "unused" or each.weight < 1 or each.blanks for each in encoder.codings)
    (log.warning if is_lossy else log.info)("%s", encoder)
    return encoder


def _infer_column_kind(column: Column, rows: IntArray) -> tuple[ColumnEncoder, Any]:
    """Return an unscaled encoder, and the sampled ``rows`` as imputed numbers or level indicators."""
    name = column.name
    if _RESERVED_COLUMN_NAME.fullmatch(name) or _is_free_text(column, rows):
        return ColumnEncoder(name, "unused"), None
    if column.is_declared_categorical or column.has_long_codes():
        return _fit_levels(column, rows, exact=True)
    if date_format := column.infer_date_format():
        coding = ColumnEncoder(name, "date", format=date_format[0], first_year=date_format[1])
    elif unit := column.infer_unit():
        coding = ColumnEncoder(name, "number", unit=unit)
    elif not column.is_numeric() or (KEY_COLUMN_NAME.search(name) and not _has_fractions(column)):
        return _fit_levels(column, rows, exact=False)
    else:
        coding = ColumnEncoder(name, "number", scale_percent=True)
    values = coding.parse_values(column)
    is_missing = np.isnan(values)
    if is_missing.all():
        return ColumnEncoder(name, "unused"), None
    if not is_missing.any():
        return coding, values[rows]
    return replace(coding, blanks=True), np.where(
        is_missing[rows], np.median(values[~is_missing]), values[rows]
    )


def _is_free_text(column: Column, rows: IntArray) -> bool:
    """Return whether a large sample shows distinct words only, which avoids parsing the whole column."""
    if column.values.dtype.kind not in "OU" or not MIN_FREE_TEXT_SAMPLE <= len(rows) < len(column.values):
        return False
    sample = replace(
        column, values=column.values.take(rows), locate_row=lambda row: column.locate_row(rows[row])
    )
    is_distinct = len(sample.factorize_levels(exact=False)[1]) > 0.99 * len(rows)
    return (
        is_distinct and not sample.is_numeric() and not sample.infer_date_format() and not sample.infer_unit()
    )


def _has_fractions(column: Column) -> bool:
    return column.values.dtype.kind == "f" and bool((column.parse_numbers() % 1 > 0).any())


def _fit_levels(column: Column, rows: IntArray, *, exact: bool) -> tuple[ColumnEncoder, Any]:
    """Keep the most frequent levels. If repeated levels cover at most a quarter of the rows, drop the column."""
    codes, levels = column.factorize_levels(exact=exact)
    counts, is_present = np.bincount(codes, minlength=len(levels)), levels != ""
    repeated = np.flatnonzero(counts > 1)
    kept = repeated[np.lexsort((levels[repeated].astype("U64"), -counts[repeated]))[:MAX_LEVELS]]
    is_key = KEY_COLUMN_NAME.search(column.name) and is_present.sum() > LOW_CARDINALITY
    if is_key or 4 * counts[kept[is_present[kept]]].sum() <= counts[is_present].sum():
        return ColumnEncoder(column.name, "unused"), None
    scale = BINARY_SCALE * 2**0.5  # Two levels are then as far apart as the two values of a binary column.
    coding = ColumnEncoder(column.name, "category", scale=scale, levels=levels[kept].tolist(), exact=exact)
    return coding, codes[rows, None] == kept


def _mixes_numeric_and_binary(sample: FloatArray) -> bool:
    """Return whether there are binary columns and a dense non-binary one, which word counts would lack."""
    is_binary = _find_binary_columns(sample)
    return bool((((sample != 0).mean(axis=0) > 0.9) & ~is_binary).any() and is_binary.any())


def _find_binary_columns(sample: FloatArray) -> BoolArray:
    return np.asarray(((sample == 0) | (sample == 1)).all(axis=0))


def _fit_scales(
    codings: list[ColumnEncoder], samples: list[Any], is_numeric: bool
) -> list[ColumnEncoder] | None:
    """Return the encoders with scales and weights, or None if an ``is_numeric`` table needs none."""
    numeric = np.flatnonzero([each.kind in ("number", "date") for each in codings])
    row_count = next(len(each) for each in samples if each is not None)
    sample = (
        np.array([samples[index] for index in numeric], dtype=np.float64).reshape(len(numeric), row_count).T
    )
    if is_numeric and (
        row_count < MIN_ROWS_FOR_SCALING
        or (
            np.mean(sample == 0) > 0.9
            and (len(numeric) > MAX_NARROW_COLUMNS or not _mixes_numeric_and_binary(sample))
        )
    ):
        return None

    is_binary = _find_binary_columns(sample)
    is_serial = np.array([codings[index].kind == "date" for index in numeric], dtype=bool)
    is_quantity, is_shared = ~is_binary & ~is_serial, np.zeros_like(is_binary)
    is_shared[is_quantity] = unit_detection.find_shared_unit_columns(sample[:, is_quantity])
    is_serial[is_quantity] = unit_detection.find_serial_columns(sample[:, is_quantity])
    candidates = numeric[is_serial].tolist() + [
        index
        for index, each in enumerate(codings)
        if len(each.levels) > LOW_CARDINALITY or (each.levels and KEY_COLUMN_NAME.search(each.name))
    ]
    others_share_unit = bool(not (is_shared & is_serial).any() and is_shared.sum() >= MIN_BLOCK_COLUMNS)
    down_weighted = _find_independent_columns(samples, candidates, others_share_unit)
    if down_weighted:
        is_quantity &= ~np.isin(numeric, down_weighted)
        is_shared[:] = False
        is_shared[is_quantity] = unit_detection.find_shared_unit_columns(sample[:, is_quantity])
    shared_scale = _compute_rms_std(unit_detection.winsorize_columns(sample[:, is_shared]))
    is_comparable = _is_comparable_to_binary(shared_scale, sample[:, is_binary])
    if is_numeric and not down_weighted and (is_shared | is_binary).all() and is_comparable:
        return None
    is_block = shared_scale > 0 and is_shared.sum() >= MIN_BLOCK_COLUMNS  # Fewer may be similar by chance.
    # In a block, a binary column may be a pixel that is rarely set.
    binary_scale = max(BINARY_SCALE, shared_scale) if is_comparable and is_block else BINARY_SCALE

    codings = list(codings)
    for index in down_weighted:
        codings[index] = replace(codings[index], weight=SERIAL_COLUMN_WEIGHT)
    for index, values, binary, shared in zip(numeric.tolist(), sample.T, is_binary, is_shared, strict=True):
        if shared and is_block:
            codings[index] = replace(codings[index], centre=float(np.median(values)), scale=shared_scale)
        elif binary:
            codings[index] = replace(codings[index], scale=binary_scale)
        else:
            codings[index] = _fit_robust_scale(codings[index], values)
    return codings


def _find_independent_columns(
    samples: list[Any], candidates: list[int], others_share_unit: bool
) -> list[int]:
    """Return the candidates that are independent of the other columns, if those are correlated or share a unit."""
    others = [each for index, each in enumerate(samples) if each is not None and index not in candidates]
    if not candidates or not others:
        return []

    def rank_columns(columns: list[Any]) -> FloatArray:
        matrix = np.column_stack(columns)
        return unit_detection.compute_unit_ranks(matrix[:, :: matrix.shape[1] // MAX_NARROW_COLUMNS + 1])

    # One level represents a category, because its levels are always correlated with each other.
    representatives = [each if each.ndim == 1 else each[:, 0] for each in others]
    if not (others_share_unit or unit_detection.are_mostly_dependent(rank_columns(representatives))):
        return []
    ranks = rank_columns(others)
    return [
        index for index in candidates if unit_detection.are_independent(rank_columns([samples[index]]), ranks)
    ]


def _compute_rms_std(sample: FloatArray) -> float:
    """Return the square root of the mean column variance, or 0 if there are no columns."""
    magnitude = float(np.abs(sample).max(initial=0))
    return magnitude and magnitude * float(np.sqrt((sample / magnitude).var(axis=0).mean()))


def _is_comparable_to_binary(scale: float, binary: FloatArray) -> bool:
    """Return whether columns of this ``scale`` can stay unscaled beside the ``binary`` ones."""
    is_similar = BINARY_SCALE / MAX_SIMILAR_RATIO**2 <= scale <= MAX_SIMILAR_RATIO
    return not scale or is_similar or not (binary.std(axis=0) > 0.2).any()


def _fit_robust_scale(coding: ColumnEncoder, values: FloatArray) -> ColumnEncoder:
    """Standardize after compressing the tails, so that outliers neither shrink the rest nor dominate distances."""
    median = float(np.median(values))
    deviations = np.abs(values - median)
    robust_std = (
        1.5 * float(np.median(deviations[deviations > 0])) if deviations.any() else max(abs(median), 1.0)
    )
    coding = replace(coding, centre=median, knee=KNEE_IN_ROBUST_STDS * robust_std, scale=robust_std)
    return replace(
        coding, scale=robust_std * (float(coding.scale_values(values).std()) / coding.weight or 1.0)
    )
