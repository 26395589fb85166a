"""Atomic writes: a crash leaves either the previous content or the complete replacement."""

import errno
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any


@contextmanager
def write_file_atomically(path: Path) -> Iterator[IO[Any]]:
    """Yield a binary stream whose content replaces ``path`` when the block ends without an error.

    The temporary file gets the permissions of ``path`` before any data is written.
    """
    temporary_path = _get_temporary_path(path)
    try:
        with open(
            temporary_path, "xb", opener=partial(os.open, mode=0o600 if path.exists() else 0o666)
        ) as stream:
            _copy_permissions(path, temporary_path)
            yield stream
            stream.flush()
            _sync_descriptor(stream.fileno())
        os.replace(temporary_path, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or f"cannot be written ({error})", str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a directory that is renamed to ``path`` when the block ends. ``path`` must be missing or empty."""
    path = path.resolve()
    temporary_path = _get_temporary_path(path)
    temporary_path.mkdir(parents=True)
    try:
        _copy_permissions(path, temporary_path)
        yield temporary_path
        _sync_directory(temporary_path)
        if path.exists():
            path.rmdir()
        os.rename(temporary_path, path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
    _sync_directory(path.parent)


def _get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}.partial")


def _copy_permissions(source: Path, target: Path) -> None:
    if os.name != "posix" or not source.exists():
        return
    status = source.stat()
    for owner in (status.st_uid, -1):  # Only root may assign a file to another user.
        with suppress(OSError):
            os.chown(target, owner, status.st_gid)
    mode = stat.S_IMODE(status.st_mode)
    with suppress(OSError):  # Some file systems have no permissions.
        os.chmod(target, mode if target.stat().st_gid == status.st_gid else mode & ~stat.S_IRWXG)


def _sync_descriptor(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # On macOS, fsync does not flush the drive's cache.
        import fcntl

        with suppress(OSError):  # Not every file system has this call.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _sync_directory(path: Path) -> None:
    if os.name == "posix":  # Windows cannot open a directory.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync_descriptor(descriptor)
        except OSError as error:
            if error.errno not in (
                errno.EINVAL,
                errno.ENOTSUP,
            ):  # Some network mounts cannot sync a directory.
                raise
        finally:
            os.close(descriptor)
