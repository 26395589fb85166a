"""The project directory: format versions, corruption and concurrent writers."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from sparseharmonic.app.project import Project, pool_cache
from sparseharmonic.app.storage import database as storage
from sparseharmonic.app.storage.transaction import Transaction
from sparseharmonic.graph import Graph
from tests.project.pools import get_true_labels, read_given_labels


def test_newer_format_is_rejected(project):
    with closing(sqlite3.connect(project.path / "project.sqlite")) as database:
        database.execute("PRAGMA user_version = 5")
    for attempt in (lambda: Project(project.path), lambda: project.teach({"0000": "cat"})):
        with pytest.raises(ValueError, match=r"format version 5 and this release reads up to 4; upgrade"):
            attempt()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_bits(path):
    data = bytearray(path.read_bytes())
    for position in range(len(data) // 3, 2 * len(data) // 3, 7):
        data[position] ^= 1
    path.write_bytes(data)


def clear_file(path):
    path.write_bytes(b"")


@pytest.mark.parametrize("corrupt", [truncate_file, flip_bits, clear_file])
@pytest.mark.parametrize("pattern", ["graph.npz", "arrays/*"])
def test_corrupt_cache_is_rebuilt_once_with_a_warning(project, caplog, pattern, corrupt):
    project.teach(get_true_labels(range(6)))
    queries = [item.id for item in project.next(3)]
    for path in project.path.glob(f"cache/*/{pattern}"):
        corrupt(path)
    for rebuilt in (True, False):
        caplog.clear()
        project.release()
        assert [item.id for item in Project(project.path).next(3)] == queries
        assert ("being rebuilt" in caplog.text) == rebuilt


def test_unwritable_cache_only_warns(project, caplog):
    shutil.rmtree(project.path / "cache")
    (project.path / "cache").touch()
    assert len(Project(project.path).next(2)) == 2
    assert "cache could not be written" in caplog.text


def test_corrupt_features_are_detected_and_labels_stay_readable(project):
    project.teach(get_true_labels(range(6)))
    shutil.rmtree(project.path / "cache")
    flip_bits(project.path / "features" / "0.npy")
    with pytest.raises(ValueError, match=r"0.npy is missing or damaged.*export --given"):
        Project(project.path).next(1)
    assert read_given_labels(Project(project.path)) == get_true_labels(range(6))


@pytest.mark.parametrize(
    "corrupt", [truncate_file, clear_file, lambda path: path.write_text("id,label\n" * 100)]
)
def test_corrupt_database_is_rejected_and_unchanged(project, corrupt):
    path = project.path / "project.sqlite"
    corrupt(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"damaged.*backup"):
        Project(project.path)
    assert path.read_bytes() == before


def test_lock_timeout_names_the_cause(project, monkeypatch):
    monkeypatch.setattr(storage, "LOCK_TIMEOUT_SECONDS", 0.01)
    with closing(sqlite3.connect(project.path / "project.sqlite")) as database:
        database.execute("BEGIN IMMEDIATE")
        with pytest.raises(TimeoutError, match="locked by another program"):
            project.teach({"0000": "cat"})


def test_project_directory_is_self_contained(project, tmp_path):
    project.teach(get_true_labels(range(6)))
    (tmp_path / "pool.csv").unlink()
    moved = project.path.rename(tmp_path / "50% #2? é")
    shutil.rmtree(moved / "cache")
    assert len(Project(moved).export()) == 90


def test_create_never_overwrites(project, tmp_path):
    project.teach({"0000": "cat"})
    for path in (project.path, tmp_path, tmp_path / "pool.csv"):
        with pytest.raises(FileExistsError, match=r"a project already|in use"):
            Project.create(path, np.eye(3))
    assert read_given_labels(project) == {"0000": "cat"}


def test_slower_concurrent_create_fails(tmp_path, monkeypatch):
    build = pool_cache.build_graph

    def run_concurrently(*arguments):
        monkeypatch.undo()
        Project.create(tmp_path / "job", np.eye(4))
        return build(*arguments)

    monkeypatch.setattr(pool_cache, "build_graph", run_concurrently)
    with pytest.raises(FileExistsError, match="a project already"):
        Project.create(tmp_path / "job", np.eye(3))
    assert Project(tmp_path / "job").status().rows == 4
    assert [path.name for path in tmp_path.iterdir()] == ["job"]


def test_slower_concurrent_add_retries(tmp_path, monkeypatch):
    project = Project.create(tmp_path / "job", np.eye(3))
    extended = Graph.extended

    def run_concurrently(self, features):
        graph = extended(self, features)
        monkeypatch.undo()
        Project(project.path).add(2 * np.eye(3))
        return graph

    monkeypatch.setattr(Graph, "extended", run_concurrently)
    assert project.add(3 * np.eye(3)) == ["6", "7", "8"]
    assert len(Project(project.path).next(20)) == 9


def test_other_directory_is_rejected_and_unchanged(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a project"):
        Project(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("file_uri", "uri"),
    [
        ("file://server/share/a%20b/p", "file:////server/share/a%20b/p"),
        ("file:///C:/job/p", "file:///C:/job/p"),
        ("file:///job/p%3F", "file:///job/p%3F"),
    ],
)
def test_uri_has_no_authority(file_uri, uri):
    assert storage.convert_file_uri(file_uri) == uri
    with pytest.raises(sqlite3.OperationalError, match="unable to open"):  # Not "invalid uri authority".
        sqlite3.connect(f"{uri}?mode=ro", uri=True)


def test_connections_use_keywords_and_full_fsync(project, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda database, **options: connect(database, **options))
    with project._workspace.open_transaction() as transaction:
        assert transaction.connection.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_directory_fsync_failure_does_not_fail_a_commit(project, monkeypatch):
    class NetworkMountConnection(sqlite3.Connection):
        def execute(self, statement, *values):
            result = super().execute(statement, *values)
            if statement == "COMMIT":
                error = sqlite3.OperationalError("disk I/O error")
                error.sqlite_errorcode = sqlite3.SQLITE_IOERR_DIR_FSYNC
                raise error
            return result

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=NetworkMountConnection))
    assert project.teach({"0000": "cat"}).answers == read_given_labels(project)


def test_later_next_reads_neither_features_nor_all_ids(project, monkeypatch):
    project.teach(get_true_labels(range(6)))
    project.next(2)
    monkeypatch.delattr("sparseharmonic.app.project.feature_files.read_parts")
    monkeypatch.delattr(Transaction, "read_ids")
    assert len(Project(project.path).next(16)) == 16
