"""Conversion of the data frames of any library to pandas, through narwhals."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np


def is_frame(X: Any) -> bool:
    """Return whether ``X`` is a data frame of pandas, Polars, Arrow or another library that narwhals supports."""
    return _is_pandas_frame(X) or _wrap_frame(X) is not None


def to_pandas(X: Any) -> Any:
    """Return a data frame of any library as a pandas frame, and any other object unchanged.

    Column names and categorical dtypes are preserved. A lazy frame is collected.
    """
    if _is_pandas_frame(X) or (frame := _wrap_frame(X)) is None:
        return X
    # An integer column with nulls would otherwise become float64, which merges large codes.
    return frame.collect().to_arrow().to_pandas(integer_object_nulls=True, date_as_object=False)


def get_column_names(X: Any) -> list[Any] | None:
    """Return the column names of a data frame of any library, or None for another object."""
    if _is_pandas_frame(X):
        return list(X.columns)
    return None if (frame := _wrap_frame(X)) is None else frame.collect_schema().names()


def get_frame_index(X: Any) -> Any:
    """Return the index of a pandas frame or series, or of the first one in a dict of sources, or else None."""
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    sources = X.values() if isinstance(X, Mapping) else [X]
    indexed = (source for source in sources if isinstance(source, pandas.DataFrame | pandas.Series))
    return next((source.index.to_flat_index() for source in indexed), None)


def _is_pandas_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


def _wrap_frame(X: Any) -> Any:
    """Return ``X`` as a narwhals LazyFrame, or None if it is not a frame."""
    if isinstance(X, np.ndarray | list | dict | str | os.PathLike | None) or hasattr(
        X, "toarray"
    ):  # Avoids the import.
        return None
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        return frame.lazy()
    is_record_batch = hasattr(X, "__arrow_c_stream__") and hasattr(X, "column_names")
    return nw.from_arrow(X, backend="pyarrow").lazy() if is_record_batch else None
