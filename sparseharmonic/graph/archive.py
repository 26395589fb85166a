"""Uncompressed .npz archives that can be memory-mapped.

Reading and validating a large file would take longer than most commands. So its arrays are aligned, and its archive
comment holds its own inode and modification time. While they match, nothing has copied or modified the file, and it
is memory-mapped without validation.
"""

import math
import mmap
import os
import struct
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from sparseharmonic._utils.atomic_write import write_file_atomically

ALIGNMENT = 64
# The sizes in bytes of the fixed part of a zip entry's header and of its zip64 field.
ENTRY_HEADER_SIZE, ZIP64_FIELD_SIZE = 30, 20
PADDING_FIELD_ID = 0x7368  # An extra field that readers ignore.


def write_archive(path: Path, arrays: dict[str, Any], record_identity: bool) -> None:
    """Replace the file at ``path`` atomically. With ``record_identity``, it can later be memory-mapped."""
    timestamp = (
        int(time.time()) // 2 * 2 - 2
    )  # Every file system can represent it, and no later write has it.
    with write_file_atomically(path) as stream:
        with zipfile.ZipFile(stream, "w") as archive:
            for name, array in arrays.items():
                entry = zipfile.ZipInfo(f"{name}.npy")
                padding = (
                    -(stream.tell() + ENTRY_HEADER_SIZE + len(entry.filename) + ZIP64_FIELD_SIZE + 4)
                    % ALIGNMENT
                )
                entry.extra = struct.pack("<HH", PADDING_FIELD_ID, padding) + bytes(padding)
                with archive.open(entry, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
            if record_identity:
                archive.comment = _format_identity(os.fstat(stream.fileno()).st_ino, timestamp * 10**9)
        if record_identity:
            stream.flush()
            with suppress(OSError):  # The file is then validated on load.
                os.utime(stream.name, (timestamp, timestamp))


def has_recorded_identity(file: IO[bytes], archive: zipfile.ZipFile) -> bool:
    status = os.fstat(file.fileno())
    return archive.comment == _format_identity(status.st_ino, status.st_mtime_ns)


def map_arrays(file: IO[bytes], archive: zipfile.ZipFile) -> dict[str, Any]:
    """Return the arrays as copy-on-write memory maps."""
    memory, arrays = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), {}
    for entry in archive.infolist():
        lengths = struct.unpack_from("<HH", memory, entry.header_offset + ENTRY_HEADER_SIZE - 4)
        file.seek(entry.header_offset + ENTRY_HEADER_SIZE + sum(lengths))
        np.lib.format.read_magic(file)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        flat = np.frombuffer(memory, dtype, math.prod(shape), file.tell())
        arrays[entry.filename.removesuffix(".npy")] = flat.reshape(
            shape, order="F" if is_fortran_order else "C"
        )
    return arrays


def _format_identity(inode: int, modified_ns: int) -> bytes:
    return b"sealed %d %d" % (inode, modified_ns)
