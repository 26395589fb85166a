"""The features of a text project: one embedding for each text column, the texts' words, and any table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic.app.io.pool import Rows
from sparseharmonic.app.storage.transaction import Transaction
from sparseharmonic.preprocessing import FeatureMatrix, MultiSourceEncoder, load_encoder

SETTING = "sources"
TABLE, WORDS = "table", "words"
MEAN_SAMPLE_SIZE = 2048


class SourceEncoder(NamedTuple):
    """Combines the sources. ``vectors`` and ``texts`` have one element for each text column."""

    encoder: MultiSourceEncoder
    table_mean: list[float] | None  # The table's features of a class prototype. None without a dense table.

    @classmethod
    def fit_sources(
        cls, vectors: Sequence[Any], texts: Sequence[Sequence[str]], table: Rows | None
    ) -> SourceEncoder:
        sources = _name_sources(vectors, texts, None if table is None else table.features)
        encoder, table_mean = MultiSourceEncoder.fit(sources, as_is=True), None
        if table is not None:
            encoder = encoder.with_encoded_source(TABLE, table.encoding)
            if any(source.name == TABLE for source in encoder.stacked_sources):
                sample = table.features[:: max(table.features.shape[0] // MEAN_SAMPLE_SIZE, 1)]
                table_mean = np.ravel(sample.mean(axis=0)).tolist()
        return cls(encoder, table_mean)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> SourceEncoder:
        encoder = load_encoder(record["encoder"])
        assert isinstance(encoder, MultiSourceEncoder)
        return cls(encoder, record["table_mean"])

    @property
    def record(self) -> dict[str, Any]:
        return {"encoder": self.encoder.record, "table_mean": self.table_mean}

    def encode_rows(
        self, vectors: Sequence[Any], texts: Sequence[Sequence[str]], table: Any
    ) -> FeatureMatrix:
        sources = _name_sources(vectors, texts, table)
        return FeatureMatrix.from_encoded(
            self.encoder(sources), self.encoder, self.encoder.transform_sparse_sources(sources)
        )

    def encode_prototypes(self, vectors: Any) -> Any:
        """Return the features of rows that have these ``vectors`` in every text column, and average table values."""
        blocks = [
            source.transform(
                np.tile(self.table_mean or [], (len(vectors), 1)) if source.name == TABLE else vectors
            )
            for source in self.encoder.stacked_sources
        ]
        return np.hstack(blocks, dtype=np.float32)


def read_source_encoder(transaction: Transaction) -> SourceEncoder | None:
    """Return None for a project with one source, as all projects of formats before 4 are."""
    record = transaction.read_setting(SETTING)
    return None if record is None else SourceEncoder.from_record(record)


def _name_sources(vectors: Sequence[Any], texts: Sequence[Sequence[str]], table: Any) -> dict[str, Any]:
    sources = {f"embedding {number}": matrix for number, matrix in enumerate(vectors, start=1)}
    sources |= {} if table is None else {TABLE: table}
    return sources | {WORDS: [" ".join(row) for row in zip(*texts, strict=True)]}
