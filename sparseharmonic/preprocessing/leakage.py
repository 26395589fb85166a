"""Detection of a feature column that reproduces the labels."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import IntArray
from sparseharmonic.preprocessing.feature_matrix import FeatureMatrix
from sparseharmonic.preprocessing.table_encoder import to_dense

# The probability that any column matches randomly permuted labels.
SIGNIFICANCE_LEVEL = 1e-3
MAX_TESTED_ROWS = 1000
_SET_TYPES = (tuple, list, set, frozenset)


def warn_of_label_leakage(
    features: FeatureMatrix, rows: Any, labels: Any, column_names: Sequence[str] | None = None
) -> bool:
    """Log a warning if one input column determines the labels and vice versa, and return whether it did.

    Parameters
    ----------
    features : FeatureMatrix
        The pool. Embeddings are not tested.
    rows : array of int
        The labeled rows.
    labels : sequence
        For each row a class, a float, or a collection of tags, each of which is tested separately.
    column_names : sequence of str, optional
        The names of the columns of a matrix that has no encoder.
    """
    rows, labels = np.asarray(rows, dtype=np.intp)[:MAX_TESTED_ROWS], list(labels[:MAX_TESTED_ROWS])
    groups = [group for group in features.column_groups if group.kind != "embedding"]
    targets = list(_encode_targets(labels)) if groups else []
    min_log_odds = math.log(max(len(groups) * len(targets), 1) / SIGNIFICANCE_LEVEL)
    targets = [
        (codes, is_ordered)
        for codes, is_ordered in targets
        if _count_log_arrangements(codes, is_ordered) > min_log_odds
    ]
    if not targets:
        return False
    values, names = to_dense(features.matrix[rows]), column_names or features.names
    for group in groups:
        block = values[:, group.columns]
        keys = block[:, 0] if block.shape[1] == 1 else block @ np.arange(1, block.shape[1] + 1)
        is_known = keys != 0 if block.shape[1] > 1 else slice(None)  # Rare levels have no indicator.
        for codes, is_ordered in targets:
            if _is_equivalent(keys[is_known], codes[is_known], is_ordered, min_log_odds):
                is_index = (
                    group.name.isdecimal() and names and len(names) == values.shape[1] and not group.source
                )
                log.warning(
                    "the feature column %r reproduces all %d labels; if it holds the labels themselves, drop it "
                    "(or pass --ignore) and start again, because every accuracy estimate is otherwise too high",
                    names[group.columns[0]] if is_index and names else group.name,
                    len(labels),
                )
                return True
    return False


def _encode_targets(labels: list[Any]) -> Iterator[tuple[IntArray, bool]]:
    """Yield integer codes for the labels, and whether the codes are ranks. Each tag is a binary target too."""
    if labels and isinstance(labels[0], float | np.floating):
        yield np.unique(labels, return_inverse=True)[1], True
        return
    if labels and isinstance(labels[0], _SET_TYPES):
        labels = [frozenset(tags) for tags in labels]
        for tag in frozenset().union(*labels):
            yield np.array([tag in tags for tags in labels], dtype=np.intp), False
    code_of_label: dict[Any, int] = {}
    yield (
        np.array([code_of_label.setdefault(label, len(code_of_label)) for label in labels], dtype=np.intp),
        False,
    )


def _is_equivalent(keys: Any, codes: IntArray, is_ordered: bool, min_log_odds: float) -> bool:
    """Return whether a bijection maps ``keys`` to ``codes``, and is increasing if ``is_ordered``."""
    _, first_rows, ranks = np.unique(keys, return_index=True, return_inverse=True)
    mapped = codes[first_rows]
    is_injective = (np.diff(mapped if is_ordered else np.sort(mapped)) > 0).all()
    return bool(
        is_injective
        and (mapped[ranks] == codes).all()
        and _count_log_arrangements(codes, is_ordered) > min_log_odds
    )


def _count_log_arrangements(codes: IntArray, is_ordered: bool) -> float:
    """Return −log of the probability that a random permutation of ``codes`` is equivalent to them."""
    sizes = np.bincount(codes)
    symmetries = (
        [] if is_ordered else np.bincount(sizes)[1:].tolist()
    )  # Classes of equal size can be swapped.
    return math.lgamma(len(codes) + 1) - sum(math.lgamma(size + 1) for size in [*sizes.tolist(), *symmetries])
