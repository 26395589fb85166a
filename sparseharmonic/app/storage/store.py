"""The storage of an existing project."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sparseharmonic import __version__
from sparseharmonic._utils.logging import log
from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.storage.database import FILE_NAME, Database
from sparseharmonic.app.storage.history import History
from sparseharmonic.app.storage.transaction import Part, Result, Transaction
from sparseharmonic.evaluation.goal import Goal
from sparseharmonic.labeling import describe_lost_sample, has_lost_sample

SAMPLE_LEAKED_WARNING = (
    "the stored validation sample overlaps the labels or hints far more than a random sample would, so its checks "
    "are labels now and the error is unknown; draw a new sample with `next --check`"
)


class Snapshot(NamedTuple):
    """The mutable contents of a project, as one transaction read them."""

    row_count: int
    parts: list[Part]
    history: History
    pending_rows: list[int]
    revision: int  # Of the hints, the descriptions and the tolerance.
    goal: Goal | None
    search_classes: dict[int, str]
    results: dict[str, Result]

    def compute_digest(self, *parameters: Any) -> str:
        """Return a digest of the pool, the labels, the checks, the hints and ``parameters``."""
        state = self.history.state
        # An undone change never becomes active again, so the count and the maximum identify the active ones.
        changes = len(state.changes), max(state.changes, default=0)
        return self.compute_round_digest(changes, len(state.sample.drawn), *parameters)

    def compute_round_digest(self, *parameters: Any) -> str:
        """Return a digest that stays the same while labels and checks are added within one validation round."""
        inputs = __version__, self.row_count, self.revision, self.history.state.sample.spent, parameters
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    def get_result(self, name: str, digest: str) -> Any:
        """Return the cached result ``name`` if it has this ``digest``, or else None."""
        result = self.results.get(name)
        return result.value if result is not None and result.digest == digest else None


class ProjectStore:
    """A project's database and its immutable settings. It is thread-safe."""

    def __init__(self, directory: Path) -> None:
        if not (directory / FILE_NAME).is_file():
            raise FileNotFoundError(f"{directory} is not a project, as it has no {FILE_NAME}; init makes one")
        self.database = Database(directory)
        self.open_transaction = self.database.open_transaction
        self.name = str(directory)
        self.directory = directory.absolute()
        with self.open_transaction() as transaction:
            self.columns: dict[str, Any] = transaction.read_setting("columns")
            self.options: dict[str, Any] = transaction.read_setting("options")
            #: "text", "image", or None for a project without an encoder.
            self.encoder_kind: str | None = (transaction.read_setting("encoder") or {}).get("kind")

    def warn_if_sample_leaked(self) -> None:
        with self.open_transaction() as transaction:
            if transaction.read_setting("sample_leaked"):
                log.warning("%s: %s", self.name, SAMPLE_LEAKED_WARNING)

    @contextmanager
    def open_change(self) -> Iterator[Transaction]:
        """Yield a write transaction, and log a warning after the commit if it ended the validation round."""
        with self.open_transaction(write=True) as transaction:
            before = transaction.read_history().state
            yield transaction
            has_ended = before.current_round and has_lost_sample(before, transaction.read_history().state)
        if has_ended:
            log.warning("%s", describe_lost_sample(before))

    def read_codec(self) -> LabelCodec:
        with self.open_transaction() as transaction:
            return transaction.read_codec()

    def read_history(self) -> History:
        with self.open_transaction() as transaction:
            return transaction.read_history()

    def read_snapshot(self) -> Snapshot:
        with self.open_transaction() as transaction:
            assignments = transaction.assignments
            return Snapshot(
                transaction.count_rows(),
                transaction.read_parts(),
                transaction.read_history(),
                assignments.list_pending_rows(),
                transaction.read_revision(),
                transaction.read_goal(),
                assignments.read_search_classes(),
                transaction.read_results(),
            )

    def save_result(self, snapshot: Snapshot, name: str, digest: str, value: Any) -> None:
        """Cache a JSON value in ``snapshot`` and, unless the disk is full or read-only, in the database."""
        snapshot.results[name] = result = Result(digest, value)
        with suppress(OSError), self.open_transaction(write=True) as transaction:
            transaction.write_result(name, result)

    def describe_row(self, transaction: Transaction, row: int) -> tuple[str, dict[str, str]]:
        """Return a row's id, and its shown texts by column title."""
        id, texts = transaction.read_item(row)
        return id, dict(zip(self.columns["titles"], texts, strict=True))
