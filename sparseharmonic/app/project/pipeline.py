"""Prediction for rows outside the pool, streamed from the input in chunks."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import BoolArray
from sparseharmonic.app.embeddings import Encoder
from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.io.pool import Columns
from sparseharmonic.app.io.sources import is_matrix
from sparseharmonic.app.io.streams import Chunk, stream_pool
from sparseharmonic.app.io.text import fold_text, format_count
from sparseharmonic.app.project import embedding, image_files
from sparseharmonic.app.project.feature_files import conform_features, load_table_encoder
from sparseharmonic.app.project.feature_sources import SourceEncoder
from sparseharmonic.app.project.inputs import Inputs, get_text_columns, list_present_columns
from sparseharmonic.app.project.output_formats import INTERVAL_LEVEL, create_output_format
from sparseharmonic.graph import Graph, get_neighbor_index
from sparseharmonic.model.predictor import Prediction, Predictor
from sparseharmonic.preprocessing import is_frame

MAX_CHUNK_ROWS = 8192
MAX_CHUNK_VALUES = 4_000_000  # Of a chunk's features, and of its probabilities.
LOG_INTERVAL_SECONDS = 5


class _FeatureChunk(NamedTuple):
    ids: list[str]
    features: Any
    unreadable_rows: list[int]


@dataclass(frozen=True)
class Pipeline:
    """Everything that is needed to label new rows as a project would. It does not read the project's directory."""

    predictor: Predictor
    graph: Graph
    digest: str  # Of everything that the labels depend on.
    columns: dict[str, Any]
    encoder: Encoder | None
    sources: SourceEncoder | None
    codec: LabelCodec

    def iterate_labels(self, inputs: Inputs) -> Iterator[pd.DataFrame]:
        """Yield chunks of the table that ``Project.predict`` returns."""
        output, classes = create_output_format(self.codec), self.predictor.likelihood.names
        for chunk, prediction, is_known in self._iterate_predictions(inputs):
            interval = (
                self.predictor.conformal.compute_interval(prediction.distributions, INTERVAL_LEVEL)
                if output.interval_columns
                else ()
            )
            columns = output.build_columns(prediction.values, classes, is_known, interval)
            unfamiliar = np.array(prediction.unfamiliar)
            unfamiliar[chunk.unreadable_rows] = 1
            confidence = np.where(is_known & self.codec.has_error_rate, prediction.confidence, np.nan)
            yield pd.DataFrame(
                {"id": chunk.ids, "label": None, "confidence": confidence, "unfamiliar": unfamiliar} | columns
            )

    def iterate_probabilities(self, inputs: Inputs) -> Iterator[pd.DataFrame]:
        """Yield chunks of the table that ``Project.predict_proba`` returns."""
        for chunk, prediction, is_known in self._iterate_predictions(inputs):
            values = np.where(is_known[:, None], prediction.distributions, np.nan)
            yield pd.DataFrame(values, pd.Index(chunk.ids, name="id"), list(self.predictor.likelihood.names))

    def _iterate_predictions(self, inputs: Inputs) -> Iterator[tuple[_FeatureChunk, Prediction, BoolArray]]:
        """Yield each chunk with its prediction, and a mask of the rows that get a label."""
        row_count = unlabeled_count = unreadable_count = 0
        logged_at = time.monotonic()
        for chunk in self._iterate_features(inputs):
            prediction = self.predictor(get_neighbor_index(self.graph), chunk.features)
            is_known = prediction.reached.copy()
            is_known[chunk.unreadable_rows] = False
            yield chunk, prediction, is_known
            row_count += len(chunk.ids)
            unlabeled_count += int((~is_known).sum())
            unreadable_count += len(chunk.unreadable_rows)
            if time.monotonic() - logged_at > LOG_INTERVAL_SECONDS:
                logged_at = time.monotonic()
                log.info("labelling: %s done", format_count(row_count, "row"))
        if not row_count:
            raise ValueError(f"none of the images in {inputs.images} can be read")
        if unreadable_count:
            log.warning(
                "%s with no text that the encoder can read got no label",
                format_count(unreadable_count, "row"),
            )
        if unreached_count := unlabeled_count - unreadable_count:
            log.warning(
                "the labels give no information about %s, which got no label",
                format_count(unreached_count, "row"),
            )

    def _iterate_features(self, inputs: Inputs) -> Iterator[_FeatureChunk]:
        width = max(len(self.predictor.classes), 1 if self.columns["sparse"] else self.columns["width"])
        chunk_size, encoder = min(MAX_CHUNK_ROWS, MAX_CHUNK_VALUES // width + 1), self.encoder
        if encoder is None:
            for chunk in self._read_chunks(inputs, chunk_size):
                yield _FeatureChunk(chunk.ids, chunk.features, [])
        elif inputs.images is None:
            yield from self._embed_texts(
                encoder, self._read_chunks(inputs, min(chunk_size, encoder.chunk_size))
            )
        else:
            root = Path(inputs.images)
            ids = image_files.list_image_ids(root)
            for span in split_range(len(ids), encoder.chunk_size):
                result = encoder.embed(map(root.joinpath, ids[span]))
                if len(result.vectors):
                    yield _FeatureChunk(
                        [ids[span.start + index] for index in result.indices], result.vectors, []
                    )

    def _embed_texts(self, encoder: Encoder, chunks: Iterator[Chunk]) -> Iterator[_FeatureChunk]:
        truncated_count = 0
        for chunk in chunks:
            texts = list(chunk.text_columns.values())
            truncated_count += sum(map(encoder.count_truncated, texts))
            vectors = [encoder.embed(column).vectors for column in texts]
            features = (
                self.sources.encode_rows(vectors, texts, chunk.features) if self.sources else vectors[0]
            )
            unreadable_rows = embedding.find_unreadable_rows(encoder, texts) if chunk.features is None else []
            yield _FeatureChunk(chunk.ids, features, unreadable_rows)
        embedding.warn_of_truncation(encoder, truncated_count)

    def _read_chunks(self, inputs: Inputs, chunk_size: int) -> Iterator[Chunk]:
        stored, features, items = self.columns, inputs.features, inputs.items
        # The id column is optional if it has the default title, or if the input cannot hold one.
        is_text_list = (
            is_frame(items) and items.shape[1] == 1 and features is None and not _has_named_index(items)
        )
        has_no_ids = is_text_list or (items is None and is_matrix(features))
        id_column = None if has_no_ids or fold_text(stored["id"] or "id") == "id" else stored["id"]
        # The shown columns are not needed here, but must not be reported as unused features.
        shown = [title for title in stored["shown"] if title not in (stored["features"] or ())]
        shown = list_present_columns(features, shown, id_column, inputs.options)
        text = get_text_columns(stored) or None
        columns = Columns(
            id_column, shown, stored["features"], text=text, encoding=load_table_encoder(stored)
        )
        name = f"the rows of {features}" if isinstance(features, str | os.PathLike) else "the new rows"
        for chunk in stream_pool(features, items, columns, inputs.options, batch_size=chunk_size):
            yield (
                chunk
                if features is None
                else chunk._replace(features=conform_features(chunk.features, stored, name))
            )


def _has_named_index(frame: Any) -> bool:
    return hasattr(frame, "index") and any(frame.index.names)
