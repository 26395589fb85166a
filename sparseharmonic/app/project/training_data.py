"""Conversion of a project's stored labels, hints and class descriptions to the model's ``TrainingData``."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.cache import Cache, read_arrays, write_arrays
from sparseharmonic._utils.logging import log
from sparseharmonic.app.embeddings import Encoder, build_class_texts, reopen_encoder
from sparseharmonic.app.embeddings.class_names import build_class_text
from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.project.feature_sources import read_source_encoder
from sparseharmonic.app.storage.history import History
from sparseharmonic.app.storage.store import ProjectStore, Snapshot
from sparseharmonic.app.storage.transaction import Hint
from sparseharmonic.likelihoods.categorical import Categorical
from sparseharmonic.model import ClassPrototypes, LabelSet, TrainingData, WeakLabels


class TrainingDataReader:
    """Caches the hints and the class prototypes until something that they depend on changes."""

    def __init__(self, store: ProjectStore, device: str) -> None:
        self._store, self._device, self._cache = store, device, Cache()

    def read_training_data(self, snapshot: Snapshot, encoder: Encoder | None) -> TrainingData:
        history, codec, prototypes = snapshot.history, snapshot.history.codec, None
        version = snapshot.row_count, snapshot.revision, tuple(history.class_changes)
        weak_labels, descriptions, unreadable_rows = self._cache.get(
            "hints", lambda: self._read_hints(snapshot), version
        )
        if self._store.encoder_kind == "text" and codec.noun:
            texts = tuple(_list_class_texts(history, descriptions))
            prototypes = self._cache.get(
                "prototypes",
                lambda: self._embed_class_texts(texts, encoder, min_class_count=2),
                (texts, not encoder),
            )
        labels = LabelSet.from_state(history.state, snapshot.search_classes, codec.decode)
        sample = history.state.sample
        sample = replace(sample, labels={row: codec.decode(label) for row, label in sample.labels.items()})
        return TrainingData(
            labels, prototypes, weak_labels, sample, unreadable_rows, codec.kind, codec.tolerance
        )

    def add_search_prototype(self, data: TrainingData, name: str) -> TrainingData:
        """Return ``data`` with a prototype of the class ``name``, even if no other class has one."""
        if self._store.encoder_kind != "text" or (data.prototypes and name in data.prototypes.classes):
            return data
        with self._store.open_transaction() as transaction:
            text = build_class_text(name, transaction.read_descriptions().get(name, ""))
        texts = ((name, text),) if text else ()
        prototypes = self._cache.get(
            "search", lambda: self._embed_class_texts(texts, None, min_class_count=1), texts
        )
        return replace(data, prototypes=prototypes)

    def _read_hints(self, snapshot: Snapshot) -> tuple[WeakLabels | None, dict[str, str], frozenset[int]]:
        row_count = snapshot.row_count  # Another process may have added rows since the snapshot.
        with self._store.open_transaction() as transaction:
            hints, descriptions = transaction.read_hints(), transaction.read_descriptions()
            unreadable_rows = frozenset(
                row for row in transaction.read_setting("unread") or () if row < row_count
            )
        hints = [hint for hint in hints if hint.row < row_count]
        return _build_weak_labels(hints, row_count, snapshot.history.codec), descriptions, unreadable_rows

    def _embed_class_texts(
        self, texts: Sequence[tuple[str, str]], encoder: Encoder | None, *, min_class_count: int
    ) -> ClassPrototypes | None:
        """The vectors are cached on disk, so the encoder is loaded only for a new text."""
        with self._store.open_transaction() as transaction:
            record, source_encoder = transaction.read_setting("encoder"), read_source_encoder(transaction)
        path, vectors = self._store.directory / "cache" / "class-vectors.npz", dict[str, Any]()
        if cached := read_arrays(path, record["digest"]):
            vectors.update(zip(cached["texts"].tolist(), cached["vectors"], strict=True))
        if missing := sorted({text for _, text in texts} - vectors.keys()):
            try:
                encoder = encoder or reopen_encoder(record, device=self._device)
                vectors.update(zip(missing, encoder.embed(missing).vectors, strict=True))
            except (ImportError, OSError, ValueError) as error:  # Labeling can continue without the encoder.
                log.warning("the names of new classes cannot be embedded, so they are not used: %s", error)
            else:
                with suppress(OSError):
                    arrays = {"texts": np.array(list(vectors)), "vectors": np.stack(list(vectors.values()))}
                    write_arrays(path, record["digest"], arrays)
        names = [name for name, text in texts if text in vectors]
        if len(set(names)) < min_class_count:
            return None
        matrix = np.stack([vectors[text] for _, text in texts if text in vectors])
        return ClassPrototypes.from_vectors(
            names, source_encoder.encode_prototypes(matrix) if source_encoder else matrix
        )


def _build_weak_labels(hints: Sequence[Hint], row_count: int, codec: LabelCodec) -> WeakLabels | None:
    entries = [
        (row, name, 1.0 if confidence is None else confidence)
        for row, label, confidence in hints
        for name in codec.get_names(label)
    ]
    if not entries:
        return None
    rows, names, confidences = zip(*entries, strict=True)
    classes = Categorical.from_labels(names)
    coordinates = rows, classes.codes(names)
    return WeakLabels(
        classes.names,
        sparse.csr_array((np.array(confidences, np.float32), coordinates), (row_count, classes.width)),
    )


def _list_class_texts(history: History, descriptions: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return (class, text) pairs. A class also keeps the names of the classes that were merged into it.

    A class that occurs only in checks is omitted, because checks must not influence the model.
    """
    names = [*history.names.declared, *descriptions, *history.count_classes(history.label_counts)]
    classes = {name: name for name in names}
    for number, change in history.class_changes.items():
        for action, name, _ in change.edits:
            if action == "merge" and (current := history.names.resolve_name(name, number - 1)) in classes:
                classes.setdefault(name, current)
    return sorted((classes[name], text) for name, text in build_class_texts(classes, descriptions).items())
