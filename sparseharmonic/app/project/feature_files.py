"""The project's copy of the features: for each source, one file from ``init`` and one from each ``add``."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.atomic_write import write_file_atomically
from sparseharmonic.app.io.matrices import create_mmap_error
from sparseharmonic.app.io.text import format_count
from sparseharmonic.app.storage.transaction import Part
from sparseharmonic.preprocessing import TableEncoder

DIRECTORY_NAME = "features"
_CSR_ATTRIBUTES = "data", "indices", "indptr", "shape"


def write_parts(project_directory: Path, first_row: int, matrices: Mapping[str, Any]) -> list[Part]:
    """Write each source's features of the rows from ``first_row`` on. They take effect once the parts are committed."""
    (project_directory / DIRECTORY_NAME).mkdir(exist_ok=True)
    parts = []
    for source, matrix in matrices.items():
        stem = f"{first_row}.{source}" if source else first_row
        file = f"{DIRECTORY_NAME}/{stem}.{'npz' if sparse.issparse(matrix) else 'npy'}"
        _write_matrix(project_directory / file, matrix)
        parts.append(Part(first_row, file, _compute_checksum(project_directory / file), source))
    return parts


def load_table_encoder(columns: dict[str, Any]) -> TableEncoder | None:
    return TableEncoder.from_record(columns["encoding"]) if "encoding" in columns else None


def conform_features(features: Any, columns: dict[str, Any], name: str = "the new rows") -> Any:
    """Return new rows dense or sparse as the project's are. Raise ValueError if their width differs."""
    if (width := features.shape[1]) != columns["width"]:
        raise ValueError(f"{name} have {format_count(width, 'feature')} and the project {columns['width']:,}")
    if sparse.issparse(features) == columns["sparse"]:
        return features
    return sparse.csr_array(features) if columns["sparse"] else features.toarray()


def read_parts(project_directory: Path, parts: Sequence[Part]) -> Any:
    """Verify the checksums of one source's parts, and return their concatenation."""
    blocks = []
    for part in parts:
        path = project_directory / part.file
        if not path.is_file() or _compute_checksum(path) != part.sha256:
            raise ValueError(
                f"{path} is missing or damaged; restore it from a backup, "
                "or take the answers to a new project with `export --given`"
            )
        try:
            blocks.append(_map_matrix(path))
        except OSError as error:
            raise create_mmap_error(path, error) from None
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def map_parts(project_directory: Path, parts: Sequence[Part], cache_directory: Path) -> Any:
    """Return the same as ``read_parts`` from memory-mapped files, and verify the checksums only once.

    A single dense part is mapped in place. Otherwise the cache holds the concatenation, or its CSR arrays. It also
    holds the inode, size and time of each verified file.
    """
    stem, first_path = (
        ".".join(filter(None, ["features", parts[0].source])),
        project_directory / parts[0].file,
    )
    is_sparse, marker_path = first_path.suffix == ".npz", cache_directory / f"{stem}.checked"
    names = [f"{stem}.{name}" for name in _CSR_ATTRIBUTES] if is_sparse else [stem]
    paths = [cache_directory / f"{name}.npy" for name in names]
    if is_in_place := len(parts) == 1 and not is_sparse:
        paths = [first_path]

    def map_files() -> Any:
        if not is_sparse:
            return _map_matrix(paths[0])
        # Copy-on-write, because SciPy sorts indices in place.
        *arrays, shape = (np.asarray(np.load(path, mmap_mode="c")) for path in paths)
        return sparse.csr_array(tuple(arrays), tuple(shape))

    with suppress(OSError, ValueError):
        if marker_path.read_bytes() == _identify_files([first_path, *paths]):
            return map_files()
    features = read_parts(project_directory, parts)
    with suppress(OSError):  # An unwritable cache only costs time.
        cache_directory.mkdir(parents=True, exist_ok=True)
        if not is_in_place:
            arrays = (
                [np.asarray(getattr(features, name)) for name in _CSR_ATTRIBUTES] if is_sparse else [features]
            )
            for path, array in zip(paths, arrays, strict=True):
                _write_matrix(path, array)
            features = map_files()
        marker_path.write_bytes(_identify_files([first_path, *paths]))
    return features


def _write_matrix(path: Path, matrix: Any) -> None:
    with write_file_atomically(path) as stream:
        if sparse.issparse(matrix):
            sparse.save_npz(stream, matrix, compressed=False)
        else:
            # Given a real file, NumPy writes it in C and drops the errno of a failure, such as a full disk.
            np.lib.format.write_array(SimpleNamespace(write=stream.write), matrix, allow_pickle=False)


def _map_matrix(path: Path) -> Any:
    if path.suffix == ".npz":
        return sparse.csr_array(sparse.load_npz(path))
    return np.asarray(np.load(path, mmap_mode="r"))


def _identify_files(paths: Sequence[Path]) -> bytes:
    statuses = (path.stat() for path in paths)
    return b" ".join(b"%d %d %d" % (each.st_ino, each.st_size, each.st_mtime_ns) for each in statuses)


def _compute_checksum(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
