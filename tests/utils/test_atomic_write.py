import errno
import fcntl
import os
import stat
import sys

import pytest

from sparseharmonic._utils.atomic_write import create_directory_atomically, write_file_atomically


def fail_directory_fsync(monkeypatch, code):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)


def test_unsupported_directory_fsync_is_ignored(tmp_path, monkeypatch):
    fail_directory_fsync(monkeypatch, errno.EINVAL)
    with (
        create_directory_atomically(tmp_path / "job") as directory,
        write_file_atomically(directory / ("x" * 255)) as stream,
    ):
        stream.write(b"data")
    assert (tmp_path / "job" / ("x" * 255)).read_bytes() == b"data"


def test_io_error_is_raised(tmp_path, monkeypatch):
    fail_directory_fsync(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"), write_file_atomically(tmp_path / "x") as stream:
        stream.write(b"lost")


@pytest.mark.parametrize("supported", [True, False])
def test_macos_uses_full_fsync(tmp_path, monkeypatch, supported):
    commands = []

    def mock_fcntl(descriptor, command):
        commands.append(command)
        if not supported:
            raise OSError(errno.ENOTSUP, "not supported")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", mock_fcntl)
        with write_file_atomically(tmp_path / "x") as stream:
            stream.write(b"data")
    assert commands == [51, 51]
    assert (tmp_path / "x").read_bytes() == b"data"


@pytest.mark.parametrize("mode", [0o700, 0o750, 0o777])
def test_temporary_paths_inherit_permissions(tmp_path, mode):
    (tmp_path / "file").touch()
    (tmp_path / "directory").mkdir()
    for path in tmp_path.iterdir():
        path.chmod(mode)
    with write_file_atomically(tmp_path / "file"), create_directory_atomically(tmp_path / "directory"):
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [mode] * 4
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [mode] * 2
