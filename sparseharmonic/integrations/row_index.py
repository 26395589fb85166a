"""Finding rows in a pool by their values, for a framework that keeps no row indices."""

from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import IntArray
from sparseharmonic.integrations.learner_cache import are_pools_equal
from sparseharmonic.preprocessing import Features, is_frame

BLOCK_ROW_COUNT = 2048


class UnknownRowError(ValueError):
    """A row is not in the pool."""


class RowIndex:
    """A hash index of a pool's rows. Its inputs come from ``convert_pool``, and nothing may write to ``pool``."""

    def __init__(self, pool: Any) -> None:
        self._keys = _convert_to_keys(pool)
        self._rows_by_hash = self._group_rows(self._keys)

    def find_labeled(self, X: Any, preferred: IntArray) -> IntArray:
        """Return a pool row for each row of ``X``. Among duplicates, those in ``preferred`` come first, in its order.

        A row that ``X`` repeats more often than the pool gets the same index again.
        """
        rank = {row: position for position, row in reversed(list(enumerate(preferred.tolist())))}
        rows = np.empty(X.shape[0], dtype=np.intp)
        for key, positions in self._group_rows(_convert_to_keys(X)).items():
            if key not in self._rows_by_hash:
                raise UnknownRowError(f"row {positions[0]} of X_training is not in the pool")
            duplicates = sorted(self._rows_by_hash[key], key=lambda row: rank.get(row, len(preferred)))
            rows[positions] = (duplicates + duplicates[-1:] * len(positions))[: len(positions)]
        return rows

    def find_candidates(self, X: Any, labeled: IntArray, hypotheses: list[IntArray]) -> IntArray:
        """Return distinct pool rows for the rows of ``X``, preferring those that are not ``labeled``.

        If one of the ``hypotheses`` is the result, that takes one comparison and no hashing.
        """
        keys = _convert_to_keys(X)
        for hypothesis in hypotheses:
            blocks = split_range(len(hypothesis), BLOCK_ROW_COUNT)
            if len(hypothesis) == keys.shape[0] and all(
                are_pools_equal(self._keys[hypothesis[block]], keys[block]) for block in blocks
            ):
                return hypothesis
        labeled_rows = set(labeled.tolist())
        rows = [0] * keys.shape[0]
        for key, positions in self._group_rows(keys).items():
            duplicates = self._rows_by_hash.get(key, [])
            if len(positions) > len(duplicates):
                raise UnknownRowError(f"row {positions[len(duplicates)]} of X_pool is not in the pool")
            selected = sorted(sorted(duplicates, key=labeled_rows.__contains__)[: len(positions)])
            for position, row in zip(positions, selected, strict=True):
                rows[position] = row
        return np.array(rows, dtype=np.intp)

    def contains_rows(self, X: Any) -> bool:
        return self._group_rows(_convert_to_keys(X)).keys() <= self._rows_by_hash.keys()

    def _group_rows(self, keys: Features) -> dict[bytes, list[int]]:
        groups = defaultdict(list)
        for position, content in enumerate(_serialize_rows(keys, sparse.issparse(self._keys))):
            groups[blake2b(content, digest_size=16).digest()].append(position)
        return dict(groups)


def _convert_to_keys(X: Any) -> Features:
    """Return a numeric matrix. A frame's non-numeric cells become 53-bit hashes, which float64 holds exactly."""
    if not is_frame(X):
        return X
    return np.column_stack(
        [
            column.to_numpy(np.float64, na_value=np.nan)
            if column.dtype.kind in "biuf"
            else pd.util.hash_pandas_object(column, index=False).to_numpy() >> 11
            for _, column in X.items()
        ]
    )


def _serialize_rows(X: Features, as_sparse: bool) -> Iterator[bytes]:
    """Yield bytes that are equal for equal rows, whatever their dtype, storage or signs of zero."""
    for span in split_range(X.shape[0], BLOCK_ROW_COUNT):
        block = X[span].astype(np.float64)
        if as_sparse:
            block = sparse.csr_array(block)
            block.eliminate_zeros()
            entries = np.column_stack([block.indices, block.data])
            yield from (entries[start:stop].tobytes() for start, stop in pairwise(block.indptr))
        else:
            yield from (row.tobytes() for row in (block.toarray() if sparse.issparse(block) else block) + 0.0)
