"""The tf-idf features of texts."""

import base64
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.preprocessing.column_groups import ColumnGroup, group_unencoded_columns

HASH_COLUMN_COUNT = 1 << 20


@dataclass(frozen=True, eq=False)
class WordEncoder:
    """Hashed lower-case word unigrams and bigrams, as sublinear tf × smoothed idf in rows of unit length.

    The idf is that of the texts passed to `fit_transform`, also for new rows.
    """

    document_count: int
    document_frequencies: IntArray

    @classmethod
    def fit_transform(cls, texts: Any) -> tuple["WordEncoder", sparse.csr_array]:
        counts = _count_terms(texts)
        encoder = cls(counts.shape[0], np.bincount(counts.indices, minlength=HASH_COLUMN_COUNT))
        return encoder, encoder._weight_counts(counts)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "WordEncoder":
        frequencies = np.frombuffer(zlib.decompress(base64.b64decode(record["document_frequencies"])), "<u4")
        return cls(record["document_count"], frequencies.astype(np.intp))

    @property
    def record(self) -> dict[str, Any]:
        compressed = zlib.compress(self.document_frequencies.astype("<u4").tobytes(), level=1)
        return {
            "document_count": self.document_count,
            "document_frequencies": base64.b64encode(compressed).decode(),
        }

    @property
    def column_groups(self) -> list[ColumnGroup]:
        return group_unencoded_columns(HASH_COLUMN_COUNT)

    def __call__(self, texts: Any) -> sparse.csr_array:
        return self._weight_counts(_count_terms(texts))

    def __str__(self) -> str:
        return "texts read as tf-idf of words"

    def _weight_counts(self, counts: sparse.csr_array) -> sparse.csr_array:
        from sklearn.preprocessing import normalize

        idf = 1 + np.log((1 + self.document_count) / (1 + self.document_frequencies))
        counts.data = ((1 + np.log(counts.data)) * idf[counts.indices]).astype(np.float32)
        return sparse.csr_array(normalize(counts, copy=False))


def is_text_sequence(X: Any) -> bool:
    """Return whether ``X`` is a one-dimensional list, array or series that contains a string."""
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return False
    return any(isinstance(value, str) for value in X)


def _count_terms(texts: Any) -> sparse.csr_array:
    import pandas as pd
    from sklearn.feature_extraction.text import HashingVectorizer

    if not is_text_sequence(texts):
        raise ValueError(f"expected a list of strings, got {texts!r:.80}")
    vectorizer = HashingVectorizer(
        ngram_range=(1, 2), n_features=HASH_COLUMN_COUNT, alternate_sign=False, norm=None, dtype=np.float32
    )
    return sparse.csr_array(vectorizer.transform("" if pd.isna(text) else str(text) for text in texts))
