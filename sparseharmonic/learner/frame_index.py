"""Rejects pandas arguments whose index contradicts the positional meaning of rows."""

from typing import Any

import numpy as np

from sparseharmonic.graph import Graph, get_neighbor_index
from sparseharmonic.preprocessing.frames import get_frame_index


def get_pool_index(graph_or_X: Any) -> Any:
    """Return the pandas index of a pool's features, also if they were given to a ``Graph``."""
    if not isinstance(graph := graph_or_X, Graph):
        return get_frame_index(graph_or_X)
    if graph.node_features is not None:
        return graph.node_features.frame_index
    return None if graph.features is None else get_neighbor_index(graph).features.frame_index


def extend_frame_index(pool_index: Any, X_new: Any, old_count: int, new_count: int) -> Any:
    """Return the pool's index after ``X_new`` is appended. Rows without an index get their positions."""
    new_index = get_frame_index(X_new)
    if pool_index is None and new_index is None:
        return None
    import pandas as pd

    old_index = pd.RangeIndex(old_count) if pool_index is None else pool_index
    return old_index.append(pd.RangeIndex(old_count, new_count) if new_index is None else new_index)


def validate_positional(pool_index: Any, rows: Any, labels: Any = None, name: str = "rows") -> None:
    """Raise ValueError if ``rows`` can mean labels of ``pool_index``, or if ``labels`` is aligned with other rows."""
    if pool_index is None or isinstance(rows, set | frozenset) or np.ndim(rows) != 1 or not len(rows):
        return
    import pandas as pd

    values, label_index = pd.Index(rows).to_flat_index(), get_frame_index(labels)
    are_positions = values.dtype.kind in "iu" and values.min() >= 0 and values.max() < len(pool_index)
    selected = pool_index[np.asarray(values)] if are_positions else None
    if label_index is not None and selected is not None and label_index.equals(selected):
        return  # The labels were selected by position.
    comes_from_index = isinstance(rows, pd.Index) or not are_positions
    if label_index is not None and not comes_from_index:
        is_default = label_index.equals(pd.RangeIndex(len(label_index)))
        is_same_table = isinstance(rows, pd.Series) and rows.index.equals(label_index)
        comes_from_index = label_index.equals(values) or (
            not is_default and _is_permutation(label_index, values)
        )
        if not (is_default or is_same_table) and _is_permutation(label_index, selected):
            comes_from_index = comes_from_index and not values.equals(selected)
            if not comes_from_index:
                _raise_misaligned(label_index, selected, values)
    if (
        comes_from_index
        and values.dtype.kind != "b"
        and not values.equals(selected)
        and values.isin(pool_index).all()
    ):
        _raise_ambiguous(pool_index, values, selected, name)


def _is_permutation(one: Any, other: Any) -> bool:
    return len(one) == len(other) and set(one) == set(other)


def _find_first_difference(one: Any, other: Any) -> int:
    return next(index for index, pair in enumerate(zip(one, other, strict=True)) if pair[0] != pair[1])


def _raise_misaligned(label_index: Any, selected: Any, positions: Any) -> None:
    first = _find_first_difference(label_index, selected)
    raise ValueError(
        f"the labels are ambiguous: by position, entry {first} belongs to row {positions[first]} of the pool, whose "
        f"index label is {selected.tolist()[first]!r}, but its own index label is {label_index.tolist()[first]!r}. "
        "Pass labels.to_numpy() to match by position, or labels.loc[frame.index[rows]] to match by index label"
    )


def _raise_ambiguous(pool_index: Any, values: Any, selected: Any, name: str) -> None:
    first = 0 if selected is None else _find_first_difference(values, selected)
    value = values.tolist()[first]
    by_position = "no row" if selected is None else f"the row with index label {selected.tolist()[first]!r}"
    raise ValueError(
        f"{name} are positions, but the pool's data frame has a different pandas index. As an index label, {value!r} "
        f"is the row at position {pool_index.tolist().index(value)}; as a position, it is {by_position}. "
        f"For index labels, pass frame.index.get_indexer({name}); for positions, pass NumPy arrays instead of "
        "pandas objects"
    )
