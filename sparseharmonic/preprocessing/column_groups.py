"""The grouping of encoded feature columns by the input column or block that they represent."""

from typing import Literal, NamedTuple

import numpy as np

from sparseharmonic._utils.typing import IntArray

# More numeric columns than this with one common scale form a single "embedding" group.
MAX_SEPARATE_COLUMNS = 128


class ColumnGroup(NamedTuple):
    """Feature columns that represent one input variable.

    Attributes
    ----------
    name : str
        The input column's name or index. It is empty for an embedding.
    kind : {"number", "category", "embedding"}
        A number or date has one column. A category has one indicator column for each level; the indicator of a
        number's missing values is a category of its own. An embedding is a wide block with a common scale.
    columns : ndarray of int
        Increasing indices into the feature matrix. The groups of a matrix partition its columns.
    source : str
        The name of the source, or "" if the features have only one.
    """

    name: str
    kind: Literal["number", "category", "embedding"]
    columns: IntArray
    source: str = ""


def group_unencoded_columns(column_count: int) -> list[ColumnGroup]:
    """Return the groups of a numeric matrix that is used without an encoder."""
    if column_count > MAX_SEPARATE_COLUMNS:
        return [ColumnGroup("", "embedding", np.arange(column_count))]
    return [ColumnGroup(str(index), "number", np.array([index])) for index in range(column_count)]
