"""A pool's feature matrix, and the validation of new rows against it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import IntArray
from sparseharmonic.preprocessing.column_groups import ColumnGroup, group_unencoded_columns
from sparseharmonic.preprocessing.encoder_selection import MAX_SAMPLE_ROWS, fit_table_encoder
from sparseharmonic.preprocessing.frames import get_column_names, get_frame_index, to_pandas
from sparseharmonic.preprocessing.multi_source import Encoder, MultiSourceEncoder
from sparseharmonic.preprocessing.table_encoder import TableEncoder, to_dense
from sparseharmonic.preprocessing.validation import Features, check_column_names, has_nan, validate_features

FINGERPRINT_ROW_COUNT = 64


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """A reference to validated features, which detects most in-place changes to them.

    Attributes
    ----------
    matrix : ndarray or csr_array
        The matrix that the graph is built from.
    fingerprint : str
        The result of `compute_fingerprint` when the matrix was received.
    names : list or None
        The column names of a data frame that is used without an encoder.
    encoder : TableEncoder, MultiSourceEncoder or None
        The encoder that produced ``matrix``. It is applied to new rows.
    groups : list of ColumnGroup or None
        Overrides `column_groups`, for features that the caller has already encoded.
    sparse_sources : mapping of str to csr_array
        Wide sparse sources, such as tf-idf, that accompany dense ones and are not part of ``matrix``.
    frame_index : pandas.Index or None
        The index of the data frame that the rows came from.
    """

    matrix: Features
    fingerprint: str
    names: list[Any] | None = None
    encoder: Encoder | None = None
    groups: list[ColumnGroup] | None = None
    sparse_sources: Mapping[str, Features] = field(default_factory=dict)
    frame_index: Any = None

    @classmethod
    def from_data(cls, X: Any, encoding: Encoder | None = None) -> "FeatureMatrix":
        """Wrap ``X``, encoded by ``encoding`` if given. A dict of sources is scaled source by source."""
        if isinstance(X, FeatureMatrix):
            return X
        if encoding is None and isinstance(X, Mapping):
            encoding = MultiSourceEncoder.fit(X, as_is=True)
        values = encoding(X) if encoding else validate_features(X)
        return cls(
            values,
            compute_fingerprint(values),
            None if encoding else get_column_names(X),
            encoding,
            sparse_sources=_transform_sparse_sources(encoding, X),
            frame_index=get_frame_index(X),
        )

    @classmethod
    def fit(cls, X: Any) -> "FeatureMatrix":
        """Encode and scale the columns of an array, a frame or each source of a dict, unless they share a unit."""
        if isinstance(X, FeatureMatrix):
            return X
        X = to_pandas(X)
        return cls.from_data(X, MultiSourceEncoder.fit(X) if isinstance(X, Mapping) else fit_table_encoder(X))

    @classmethod
    def from_encoded(
        cls,
        values: Features,
        encoder: Encoder | None = None,
        sparse_sources: Mapping[str, Features] | None = None,
    ) -> "FeatureMatrix":
        """Wrap the output of ``encoder`` without validating or copying it. New rows must be encoded already too."""
        groups = encoder.column_groups if encoder else None
        return cls(values, compute_fingerprint(values), groups=groups, sparse_sources=sparse_sources or {})

    @property
    def values(self) -> Features:
        """``matrix``, after a check that it has not been modified."""
        if compute_fingerprint(self.matrix) != self.fingerprint:
            raise ValueError(
                "the features were changed in place after they were passed in; create a new graph or learner"
            )
        return self.matrix

    @cached_property
    def column_groups(self) -> list[ColumnGroup]:
        """A partition of the columns of ``matrix`` into numbers, categories and embeddings."""
        if self.groups is not None:
            return self.groups
        return self.encoder.column_groups if self.encoder else group_unencoded_columns(self.matrix.shape[1])

    @cached_property
    def feature_groups(self) -> IntArray:
        """The index into `column_groups` of each column of ``matrix``."""
        indices = np.empty(self.matrix.shape[1], dtype=np.intp)
        for index, group in enumerate(self.column_groups):
            indices[group.columns] = index
        return indices

    def transform(self, X: Any) -> Features:
        """Return the features of new rows, or raise a ValueError if their columns are not the pool's."""
        if isinstance(X, FeatureMatrix):
            return _validate_new_rows(self.values, X.matrix)
        check_column_names(self.names, get_column_names(X))
        return _validate_new_rows(self.values, self.encoder(X) if self.encoder else X)

    def impute_missing(self, X: Any) -> Any:
        """Return new rows for `like`, with the pool's column medians in place of NaN that no encoder would impute."""
        if isinstance(self.encoder, TableEncoder) and self.encoder.plain:
            values = validate_features(self.encoder.select_columns(X), allow_nan=True)
        elif self.encoder is None:
            check_column_names(self.names, get_column_names(X))
            values = validate_features(X, allow_nan=True)
        else:
            return X
        if sparse.issparse(values) or values.shape[1] != self.matrix.shape[1] or not has_nan(values):
            return X
        medians = np.median(to_dense(self.matrix[:: self.matrix.shape[0] // MAX_SAMPLE_ROWS + 1]), axis=0)
        return FeatureMatrix.from_data(np.where(np.isnan(values), medians, values))

    def transform_sparse_sources(self, X: Any) -> Mapping[str, Features]:
        """Return the ``sparse_sources`` of new rows."""
        return (
            X.sparse_sources if isinstance(X, FeatureMatrix) else _transform_sparse_sources(self.encoder, X)
        )

    def append_rows(self, X: Any) -> "FeatureMatrix":
        """Return a new matrix with the rows of ``X`` appended."""
        values, new_sources = stack_features(self.matrix, self.transform(X)), self.transform_sparse_sources(X)
        sources = {name: stack_features(old, new_sources[name]) for name, old in self.sparse_sources.items()}
        return replace(
            self,
            matrix=values,
            fingerprint=compute_fingerprint(values),
            sparse_sources=sources,
            frame_index=None,
        )


def _transform_sparse_sources(encoder: Encoder | None, X: Any) -> dict[str, Features]:
    return encoder.transform_sparse_sources(X) if isinstance(encoder, MultiSourceEncoder) else {}


def stack_features(old: Features, new: Any) -> Features:
    """Return a new matrix: the validated features ``old``, followed by the rows of ``new``.

    The result is sparse if ``old`` is. Its dtype is ``old``'s unless a new value needs a wider one.
    """
    new = _validate_new_rows(old, new)
    dtype = _find_lossless_dtype(old.dtype, new.data if sparse.issparse(new) else new)
    if sparse.issparse(old):
        dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # SciPy has no sparse float16.
        return sparse.vstack([old.astype(dtype, copy=False), sparse.csr_array(new.astype(dtype))], "csr")
    rows = new.toarray() if sparse.issparse(new) else new
    return np.concatenate([old, rows], dtype=dtype, casting="unsafe")


def compute_fingerprint(features: Features) -> str:
    """Return a digest of the shape and of a sample of rows, independent of dtype and layout.

    Graph files store this digest, so a change here is a change of their format.
    """
    rows = np.unique(
        np.arange(FINGERPRINT_ROW_COUNT) * (features.shape[0] - 1) // (FINGERPRINT_ROW_COUNT - 1)
    )
    sample = sparse.csr_array(features[rows].astype(np.float64))
    sample.eliminate_zeros()
    digest = hashlib.sha256(sample.data.astype("<f8").tobytes())
    for part in (features.shape, sample.indptr, sample.indices):
        digest.update(np.asarray(part, dtype="<i8").tobytes())
    return digest.hexdigest()


def _validate_new_rows(old: Features, X: Any) -> Features:
    new = validate_features(X)
    if new.shape[1] != old.shape[1]:
        raise ValueError(f"the new points have {new.shape[1]} features, but the pool has {old.shape[1]}")
    return new


def _find_lossless_dtype(dtype: np.dtype, values: Features) -> np.dtype:
    with np.errstate(all="ignore"):
        unchanged = np.array_equal(values.astype(dtype), values)
    return dtype if unchanged else np.result_type(dtype, values.dtype)
