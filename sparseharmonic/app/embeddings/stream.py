"""Embedding any number of items into a file, with checkpoints so that an interrupted run can resume.

Each vector is cached in an SQLite file under a hash of the encoder and of the item's content. So a vector
can only be reused for the same item and the same model, and it is reused wherever in the input the item is.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from sparseharmonic._utils.logging import log
from sparseharmonic.app.embeddings.encoder import Embeddings, Encoder, log_omitted_item, validate_items
from sparseharmonic.app.embeddings.image_loading import InvalidImageError

_REPORT_INTERVAL_SECONDS = 5
# A chunk ends early if its items average more than this size, which bounds memory and the work between checkpoints.
_MAX_MEAN_ITEM_BYTES = {"text": 200, "image": 3_000_000}


def embed_to_file(
    encoder: Encoder, items: Iterable[Any], directory: str | os.PathLike[str], *, total: int | None = None
) -> Embeddings:
    """Embed ``items`` into ``vectors.npy`` in ``directory``, and return that file, mapped into memory.

    ``items`` is read once, a chunk at a time. What an earlier call with this directory finished is not
    computed again. The directory is the caller's to delete. ``total`` serves only to report progress.
    """
    path, width = Path(directory, "vectors.npy"), encoder.width
    progress = _Progress(len(items) if total is None and isinstance(items, Sized) else total)
    path.parent.mkdir(parents=True, exist_ok=True)
    all_errors: dict[int, str] = {}
    # After a failure the next call rewrites the temporary file from the cached vectors.
    temporary_path = path.with_suffix(".partial")
    with _open_vector_cache(path.with_name("finished.sqlite")) as cache:
        with open(temporary_path, "wb") as stream:
            _write_header(stream, 0, width)
            for chunk in _split_chunks(validate_items(items), encoder):
                rows, errors, computed = _embed_cached(encoder, chunk, cache)
                stream.write(b"".join(rows))
                for row, reason in sorted(errors.items()):
                    all_errors[progress.item_count + row] = reason
                    log_omitted_item(chunk[row], reason)
                progress.advance(len(chunk), computed)
            stream.seek(0)  # NumPy pads a header so that the number of rows can grow in place.
            _write_header(stream, progress.item_count - len(all_errors), width)
        os.replace(temporary_path, path)
        vectors = np.load(path, mmap_mode="r")
    reused = len(vectors) - progress.computed_count
    remark = f"; {reused:,} were repeats or finished earlier" if reused else ""
    log.info("embedded %s of %s items%s", f"{len(vectors):,}", f"{progress.item_count:,}", remark)
    return Embeddings(vectors, all_errors)


def _split_chunks(items: Iterable[Any], encoder: Encoder) -> Iterator[list[Any]]:
    chunk_size = encoder.chunk_size
    max_bytes = chunk_size * _MAX_MEAN_ITEM_BYTES[encoder.kind]
    remaining = iter(items)
    while True:
        chunk, size = [], 0
        for item in islice(remaining, chunk_size):
            chunk.append(item)
            size += len(item) if isinstance(item, str | bytes) else 0
            if size >= max_bytes:
                break
        if not chunk:
            return
        yield chunk


def _embed_cached(
    encoder: Encoder, chunk: list[Any], cache: sqlite3.Connection
) -> tuple[list[bytes], dict[int, str], int]:
    """Return the vectors of the valid items, the errors of the others, and how many vectors are new."""
    model, salt = encoder.model, f"{encoder.kind} {encoder.digest} {encoder.preprocessing_version}".encode()
    keys, errors = {}, {}
    for row, item in enumerate(chunk):
        try:
            keys[row] = hashlib.sha256(salt + model.compute_key(item)).digest()
        except InvalidImageError as error:
            errors[row] = error.reason
    vectors_by_key: dict[bytes, bytes] = {}
    for key in set(keys.values()):
        vectors_by_key.update(cache.execute("SELECT key, vector FROM vectors WHERE key = ?", (key,)))

    pending = {key: chunk[row] for row, key in keys.items() if key not in vectors_by_key}
    vectors, new_errors = encoder.embed_chunk(list(pending.values()))
    failed = {key: new_errors[index] for index, key in enumerate(pending) if index in new_errors}
    new = {
        key: vectors[index].astype("<f4").tobytes() for index, key in enumerate(pending) if key not in failed
    }
    with cache:
        cache.executemany("INSERT INTO vectors VALUES (?, ?)", new.items())

    vectors_by_key |= new
    errors |= {row: failed[key] for row, key in keys.items() if key in failed}
    return [vectors_by_key[key] for key in keys.values() if key in vectors_by_key], errors, len(new)


@contextmanager
def _open_vector_cache(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the cache of computed vectors, with an exclusive lock."""
    try:
        with closing(sqlite3.connect(path, timeout=0)) as cache:
            cache.executescript("""
                PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL);
                COMMIT;
            """)
            yield cache
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_BUSY:
            raise OSError(f"another process is embedding in {path.parent}; wait for it to end") from error
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise OSError(f"{path} is damaged; delete it to start again") from error
        raise OSError(f"{path}: {error}") from error


def _write_header(stream: IO[bytes], rows: int, width: int) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
    np.lib.format.write_array_header_1_0(stream, header)


class _Progress:
    """Counts items, and logs the count periodically."""

    def __init__(self, total: int | None) -> None:
        self.item_count = self.computed_count = 0
        self._total = total
        self._last_report_time = time.monotonic()
        self._start = self._last_report_time, 0  # The time and the count when the cached vectors ran out.

    def advance(self, items: int, computed: int) -> None:
        now = time.monotonic()
        self.item_count += items
        self.computed_count += computed
        if not self.computed_count:
            self._start = now, self.item_count
        if now - self._last_report_time < _REPORT_INTERVAL_SECONDS or self.item_count == self._total:
            return
        self._last_report_time = now
        count, estimate = f"{self.item_count:,}", ""
        if self._total is not None and self.item_count < self._total:
            count += f" of {self._total:,}"
            if self.computed_count:
                seconds = (
                    (self._total - self.item_count)
                    * (now - self._start[0])
                    / (self.item_count - self._start[1])
                )
                estimate = f", {seconds:.0f} s left" if seconds < 120 else f", {seconds / 60:.0f} min left"
        log.info("embedding: %s items done%s", count, estimate)
