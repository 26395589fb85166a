"""Connections to a project's SQLite file: locking, migration and error messages."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from sparseharmonic.app.storage import schema
from sparseharmonic.app.storage.history import History
from sparseharmonic.app.storage.transaction import Transaction

FILE_NAME = "project.sqlite"
LOCK_TIMEOUT_SECONDS = 120


def convert_file_uri(uri: str) -> str:
    """Return a file URI in the form that SQLite accepts, in which a UNC host is part of the path."""
    return uri if uri.startswith("file:///") else "file:////" + uri.removeprefix("file://")


class Database:
    """Opens one connection for each transaction, so that threads and processes can share a project."""

    def __init__(self, directory: Path) -> None:
        self._path = directory.absolute() / FILE_NAME
        self._display_path = directory / FILE_NAME
        self._history: History | None = None  # As of a committed transaction.
        # Each in-memory migration of a read-only file also tests its validation sample against these rows.
        self.leak_test_rows: list[int] = []

    def create_file(self) -> None:
        with self._open_connection("rwc") as connection:
            connection.execute("BEGIN")
            connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
            _run_migrations(connection, 0)
            _commit_transaction(connection)

    @contextmanager
    def open_transaction(self, *, write: bool = False) -> Iterator[Transaction]:
        """Yield a transaction with a consistent view and, with ``write``, the write lock. Commit on success.

        A file of an earlier format is migrated first. If it is read-only, an in-memory copy is migrated and read.
        """
        with self._open_connection("rw") as file_connection, ExitStack() as stack:
            connection, begin = file_connection, "BEGIN IMMEDIATE" if write else "BEGIN"
            connection.execute(begin)
            if self._read_version(connection) < schema.VERSION:
                connection.execute("ROLLBACK")
                try:
                    self._upgrade_format(connection)
                except sqlite3.OperationalError:
                    if write:
                        raise
                    file_connection.rollback()
                    connection = stack.enter_context(
                        closing(sqlite3.connect(":memory:", isolation_level=None))
                    )
                    file_connection.backup(connection)
                    self._upgrade_format(connection)
                connection.execute(begin)
            transaction = Transaction(connection, self._history)
            yield transaction
            _commit_transaction(connection)
            self._history = transaction.cached_history

    def _read_version(self, connection: sqlite3.Connection) -> int:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if connection.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID or version < 1:
            raise ValueError(
                f"{self._display_path} is damaged or is not a project's file; restore it from a backup"
            )
        if version > schema.VERSION:
            raise ValueError(
                f"{self._display_path} has format version {version} and this release reads up to "
                f"{schema.VERSION}; upgrade sparseharmonic"
            )
        return version

    def _upgrade_format(self, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN IMMEDIATE")
        version = self._read_version(connection)  # Another process may have migrated the file.
        _run_migrations(connection, version)
        if version < schema.FIRST_INDEPENDENT_SAMPLE_VERSION:
            Transaction(connection).check_migrated_sample(self.leak_test_rows)
        _commit_transaction(connection)

    @contextmanager
    def _open_connection(self, mode: str) -> Iterator[sqlite3.Connection]:
        uri = f"{convert_file_uri(self._path.as_uri())}?mode={mode}"
        try:
            connection = sqlite3.connect(uri, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=True)
            with closing(connection):
                # A commit deletes the journal, and only EXTRA makes that deletion survive a power failure.
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's cache.
                connection.execute("PRAGMA temp_store = MEMORY")
                yield connection
        except sqlite3.DatabaseError as error:
            raise self._translate_error(error) from error

    def _translate_error(self, error: sqlite3.DatabaseError) -> Exception:
        code, path = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF, self._display_path
        if code == sqlite3.SQLITE_BUSY:
            return TimeoutError(f"{path} is locked by another program; close that and try again")
        if code == sqlite3.SQLITE_FULL:
            return OSError(errno.ENOSPC, "the disk is full; free some space and try again", str(path))
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return ValueError(f"{path} is damaged ({error}); restore it from a backup")
        return OSError(f"{path}: {error}; check the free space and the directory's permissions")


def _commit_transaction(connection: sqlite3.Connection) -> None:
    try:
        connection.execute("COMMIT")
    except sqlite3.OperationalError as error:
        # Some network mounts cannot sync a directory. By then the data is synced and the journal is deleted.
        if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_DIR_FSYNC:
            raise


def _run_migrations(connection: sqlite3.Connection, version: int) -> None:
    for new_version, statements in enumerate(schema.MIGRATIONS[version:], start=version + 1):
        for statement in statements:  # `executescript` would commit first.
            if callable(statement):
                statement(connection)
            else:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {new_version}")
