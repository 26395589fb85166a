"""Features that come from several named sources, such as two embeddings and a table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.logging import log
from sparseharmonic.preprocessing.column_groups import ColumnGroup, group_unencoded_columns
from sparseharmonic.preprocessing.encoder_selection import fit_table_encoder
from sparseharmonic.preprocessing.frames import get_column_names, to_pandas
from sparseharmonic.preprocessing.table_encoder import TableEncoder
from sparseharmonic.preprocessing.unit_detection import winsorize_columns
from sparseharmonic.preprocessing.validation import Features, check_column_names, validate_features
from sparseharmonic.preprocessing.word_encoder import WordEncoder, is_text_sequence

SAMPLE_ROW_COUNT = 2048
# A sparse source with more columns than this is never converted to a dense array.
MAX_DENSIFIED_COLUMNS = 512


@dataclass(frozen=True)
class Source:
    """One source: its encoder, if any, and the factor that gives its features a total variance of 1."""

    name: str
    width: int
    scale: float
    is_sparse: bool
    encoder: TableEncoder | WordEncoder | None = None
    column_names: Sequence[str] | None = None
    is_encoded: bool = False  # Whether the caller applies ``encoder``, which then only describes the columns.

    def transform(self, X: Any) -> Features:
        with _name_source_in_errors(self.name):
            check_column_names(self.column_names, _get_text_column_names(X))
            features = self.encoder(X) if self.encoder and not self.is_encoded else validate_features(X)
            if features.shape[1] != self.width:
                raise ValueError(f"expected {self.width} columns, as in the pool, got {features.shape[1]}")
        if self.is_sparse != sparse.issparse(features):
            features = sparse.csr_array(features) if self.is_sparse else features.toarray()
        return features.astype(np.result_type(features.dtype, np.float32), copy=False) * self.scale


@dataclass(frozen=True)
class MultiSourceEncoder:
    """Encodes a dict of named arrays, frames or lists of texts as one matrix, with the sources side by side.

    If some sources are dense, the wide sparse ones are not in that matrix: `transform_sparse_sources` returns them.
    """

    sources: Sequence[Source]

    @classmethod
    def fit(cls, X: Mapping[str, Any], *, as_is: bool = False) -> "MultiSourceEncoder":
        """Choose each source's encoder (none if ``as_is``) and scale."""
        if not X or not all(isinstance(name, str) and name for name in X):
            raise ValueError(
                f"source names must be non-empty strings, and at least one, got {list(X)!r:.200}"
            )
        encoder = cls([_fit_source(name, to_pandas(data), as_is) for name, data in X.items()])
        log.info("%s", encoder)
        return encoder

    def with_encoded_source(self, name: str, encoder: TableEncoder | None) -> "MultiSourceEncoder":
        """Return a copy in which the source ``name``, which is passed already encoded, has ``encoder``'s groups."""
        return MultiSourceEncoder(
            [
                replace(each, encoder=encoder, is_encoded=True) if each.name == name else each
                for each in self.sources
            ]
        )

    @property
    def record(self) -> dict[str, Any]:
        """The JSON representation, which `load_encoder` reads."""
        return {
            "sources": [
                vars(each) | {"encoder": each.encoder and each.encoder.record} for each in self.sources
            ]
        }

    @property
    def stacked_sources(self) -> list[Source]:
        """The sources whose columns are in the matrix, in order."""
        return [source for source in self.sources if not source.is_sparse] or list(self.sources)

    @property
    def column_groups(self) -> list[ColumnGroup]:
        groups, offset = [], 0
        for source in self.stacked_sources:
            own = source.encoder.column_groups if source.encoder else group_unencoded_columns(source.width)
            groups += [group._replace(columns=group.columns + offset, source=source.name) for group in own]
            offset += source.width
        return groups

    def __call__(self, X: Any) -> Features:
        blocks = list(self._transform(X, self.stacked_sources).values())
        return sparse.hstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)

    def transform_sparse_sources(self, X: Any) -> dict[str, Features]:
        """Return the scaled CSR array of each source that is not in the matrix."""
        return self._transform(X, [source for source in self.sources if source not in self.stacked_sources])

    def _transform(self, X: Any, sources: list[Source]) -> dict[str, Features]:
        names = [source.name for source in self.sources]
        if not isinstance(X, Mapping) or set(X) != set(names):
            actual = f"the keys {list(X)!r:.200}" if isinstance(X, Mapping) else type(X).__name__
            raise ValueError(f"X must be a dict with the pool's sources {names}, got {actual}")
        blocks = {source.name: source.transform(X[source.name]) for source in sources}
        row_counts = {name: _count_rows(blocks.get(name, X[name])) for name in names}
        if len(set(row_counts.values())) > 1:
            raise ValueError(f"all sources must have the same number of rows, got {row_counts}")
        return blocks

    def __str__(self) -> str:
        return "; ".join(
            f"source {each.name!r}: {each.encoder or f'{each.width:,} numeric columns'}"
            + ("" if each in self.stacked_sources else " (sparse, not used for the graph)")
            for each in self.sources
        )


type Encoder = TableEncoder | WordEncoder | MultiSourceEncoder


def load_encoder(record: dict[str, Any]) -> Encoder:
    """Return the encoder whose ``record`` property was stored."""
    if "document_count" in record:
        return WordEncoder.from_record(record)
    if "sources" not in record:
        return TableEncoder.from_record(record)
    return MultiSourceEncoder(
        [
            Source(**each | {"encoder": each["encoder"] and load_encoder(each["encoder"])})
            for each in record["sources"]
        ]
    )


def _fit_source(name: str, X: Any, as_is: bool) -> Source:
    encoder: TableEncoder | WordEncoder | None
    with _name_source_in_errors(name):
        if is_text_sequence(X):
            encoder, features = WordEncoder.fit_transform(X)
        else:
            encoder = None if as_is else fit_table_encoder(X)
            features = encoder(X) if encoder else validate_features(X)
    sample = features[np.unique(np.linspace(0, features.shape[0] - 1, SAMPLE_ROW_COUNT, dtype=np.intp))]
    is_sparse = sparse.issparse(sample) and sample.shape[1] > MAX_DENSIFIED_COLUMNS
    sample = sample.astype(np.float64)
    if is_sparse:
        variance = (sample.power(2).mean(axis=0) - sample.mean(axis=0) ** 2).sum()
    else:
        sample = sample.toarray() if sparse.issparse(sample) else sample
        variance = winsorize_columns(sample).var(axis=0).sum() or sample.var(axis=0).sum()
    scale = float(variance**-0.5) if variance > 0 else 1.0
    column_names = None if encoder else _get_text_column_names(X)  # An encoder finds its columns by name.
    return Source(name, sample.shape[1], scale, is_sparse, encoder, column_names)


def _count_rows(X: Any) -> int:
    return X.shape[0] if sparse.issparse(X) else len(to_pandas(X))


def _get_text_column_names(X: Any) -> list[str] | None:
    names = get_column_names(X)
    return names and [str(name) for name in names]


@contextmanager
def _name_source_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise type(error)(f"source {name!r}: {error}") from None
