"""The cache for expensive derived values, in memory and on disk."""

import hashlib
import time
import zipfile
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.atomic_write import write_file_atomically
from sparseharmonic._utils.logging import log

Arrays = Mapping[str, np.ndarray[Any, Any]]

# The exceptions that reading a corrupt .npz file can raise.
_READ_ERRORS = (zipfile.BadZipFile, ValueError, KeyError, EOFError, OSError, RuntimeError)
_STALE_FILE_SECONDS = 3600  # An older temporary file is assumed to belong to a killed process.


class Cache:
    """Stores one value for each name, with a version that identifies the value's inputs.

    Requesting another version replaces the entry. Every value can be rebuilt, so a cache never changes a result.
    With a ``directory``, arrays are also stored for later processes with the same source code and the same ``owner``.
    """

    def __init__(self, directory: Path | None = None, owner: Hashable = None) -> None:
        self._directory, self._owner = directory, owner
        self._entries: dict[str, tuple[Hashable, Any]] = {}

    def get[Value](self, name: str, build: Callable[[], Value], version: Hashable = None) -> Value:
        """Return the value from memory, or else call ``build``."""
        if name not in self._entries or self._entries[name][0] != version:
            self._entries[name] = version, build()
        return self._entries[name][1]

    def get_arrays(self, name: str, build: Callable[[], Arrays], version: Hashable = None) -> Arrays:
        """Like ``get``, but look in the directory before calling ``build``."""
        return self.get(name, lambda: self._load_or_build(name, build, version), version)

    def compute_key(self, version: Hashable) -> str:
        """Return the cache key: a digest of the source code, ``owner`` and ``version``."""
        return compute_digest(compute_source_digest(), self._owner, version)

    def _load_or_build(self, name: str, build: Callable[[], Arrays], version: Hashable) -> Arrays:
        if self._directory is None:
            return build()
        path, key = self._directory / f"{name}.npz", self.compute_key(version)
        if (arrays := read_arrays(path, key)) is None:
            arrays = build()
            try:
                write_arrays(path, key, arrays)
            except OSError as error:
                log.warning("the cache could not be written, so the next command will be slower (%s)", error)
        return arrays

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, because entries may be large or unpicklable."""
        return Cache, (self._directory, self._owner)


def read_arrays(path: Path, key: str) -> Arrays | None:
    """Return what ``write_arrays`` wrote, unless the file is missing, corrupt or has another ``key``."""
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            if str(file["stamp"]) == key:
                return {
                    name: file[name] for name in file.files if name != "stamp"
                }  # Reading verifies the CRC.
    except (FileNotFoundError, NotADirectoryError):
        pass
    except _READ_ERRORS as error:
        log.warning("the cached file %s is damaged, so it is being rebuilt (%s)", path, error)
    return None


def write_arrays(path: Path, key: str, arrays: Arrays) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    for temporary_path in path.parent.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - temporary_path.stat().st_mtime > _STALE_FILE_SECONDS:
                temporary_path.unlink()
    with write_file_atomically(path) as stream:
        np.savez(stream, stamp=np.array(key), **arrays)  # type: ignore[arg-type]


def compute_digest(*parts: Any) -> str:
    """Return a hash of arrays, sparse matrices and values whose ``repr`` identifies them."""
    digest = hashlib.sha256()
    for part in parts:
        if sparse.issparse(part):
            part = compute_digest(part.shape, part.indptr, part.indices, part.data)
        elif isinstance(part, np.ndarray):
            digest.update(np.ascontiguousarray(part).data)
            part = part.shape, part.dtype.str
        digest.update(repr(part).encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()


@cache
def compute_source_digest() -> str:
    """Return a hash of the library's source, which changes whenever the results for an input may change."""
    package = Path(__file__).parents[1]
    files = sorted(path for path in package.glob("*/*.py") if path.parent.name != "app")
    return compute_digest(*(path.read_text(encoding="utf-8") for path in files))[:16]
