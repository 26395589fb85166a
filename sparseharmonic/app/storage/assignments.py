"""The ``handouts`` and ``searches`` tables: which rows were assigned to whom, and why."""

import json
import sqlite3
import time
from collections.abc import Iterable
from typing import NamedTuple

from sparseharmonic.app.storage.history import History
from sparseharmonic.labeling import AnnotationKind


class Assignment(NamedTuple):
    row: int
    kind: AnnotationKind = "label"
    probabilities: tuple[tuple[str, float], ...] = ()  # Suggested labels, the most probable first.
    interval: tuple[float, float] | None = None  # The prediction interval of a suggested number.
    annotator: str = ""
    expires: float | None = None  # In seconds since the epoch.


class AssignmentTable:
    """An assignment is *open* until its row is answered, and *pending* while it is open and has not expired.

    Answered assignments are kept: they record that the model selected the row, and undo reopens them.
    """

    def __init__(self, connection: sqlite3.Connection, history: History) -> None:
        self._connection, self._history = connection, history

    def list_pending(self, annotator: str | None = None) -> list[Assignment]:
        """Return the pending assignments of ``annotator``, or of anyone, the oldest first."""
        return [self.read_assignment(row) for row in self.list_pending_rows(annotator)]

    def list_pending_rows(self, annotator: str | None = None) -> list[int]:
        records = self._connection.execute(
            "SELECT row, as_of FROM handouts WHERE (expires IS NULL OR expires > ?) "
            "AND annotator = ifnull(?, annotator) ORDER BY position",
            [time.time(), annotator],
        )
        return [row for row, as_of in records if not self._history.state.is_annotated_since(row, as_of)]

    def find_open_kind(self, row: int) -> AnnotationKind | None:
        """Return the kind of the row's open assignment, even if it has expired."""
        record = self._connection.execute("SELECT kind, as_of FROM handouts WHERE row = ?", [row]).fetchone()
        return None if record is None or self._history.state.is_annotated_since(row, record[1]) else record[0]

    def read_query_times(self, rows: Iterable[int]) -> dict[int, int]:
        """Return the latest change at the time of assignment, for those ``rows`` that the user did not choose."""
        records = self._connection.execute(
            "SELECT row, kind, as_of FROM handouts WHERE row IN (SELECT value FROM json_each(?))",
            [json.dumps(list(rows))],
        )
        sampled_rows = self._history.state.sampled_rows
        return {row: as_of for row, kind, as_of in records if kind != "check" or row not in sampled_rows}

    def read_assignment(self, row: int) -> Assignment:
        kind, stored, interval, annotator, expires, as_of = self._connection.execute(
            "SELECT kind, likeliest, interval, annotator, expires, as_of FROM handouts WHERE row = ?", [row]
        ).fetchone()
        names = self._history.names
        probabilities: dict[str, float] = {}
        for name, probability in json.loads(stored):
            if not names.is_removed(name, as_of):
                name = names.resolve_name(name, as_of)
                probabilities[name] = min(probabilities.get(name, 0.0) + probability, 1.0)
        ranking = tuple(sorted(probabilities.items(), key=lambda pair: -pair[1]))
        bounds = json.loads(interval)
        return Assignment(row, kind, ranking, bounds and tuple(bounds), annotator, expires)

    def score_suggestions(self, count: int) -> list[bool]:
        """Return whether the suggestion was correct, for the latest ``count`` rows that were labeled after one."""
        state, codec = self._history.state, self._history.codec
        scores: list[bool] = []
        query = "SELECT row, as_of FROM handouts WHERE likeliest != '[]' ORDER BY position DESC"
        for row, as_of in self._connection.execute(query).fetchall():
            if len(scores) < count and row in state.labels and state.is_annotated_since(row, as_of):
                suggestion, _ = codec.get_suggestion(self.read_assignment(row).probabilities)
                scores.append(suggestion is not None and codec.agree(suggestion, state.labels[row].value))
        return scores

    def add_assignments(self, assignments: Iterable[Assignment]) -> None:
        """Store assignments. Each replaces an earlier assignment of its row."""
        self._connection.executemany(
            "REPLACE INTO handouts (row, kind, likeliest, interval, annotator, expires, as_of) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    row,
                    kind,
                    json.dumps(probabilities),
                    json.dumps(interval),
                    *lease,
                    self._history.state.latest,
                )
                for row, kind, probabilities, interval, *lease in assignments
            ),
        )

    def renew_rows(self, rows: Iterable[int], annotator: str, expires: float) -> None:
        """Set the expiry time of those ``rows`` that are still assigned to ``annotator``."""
        self._connection.executemany(
            "UPDATE handouts SET expires = ? WHERE row = ? AND annotator = ?",
            ((expires, row, annotator) for row in rows),
        )

    def release_rows(self, rows: Iterable[int], annotator: str | None) -> None:
        """Delete open assignments and expire answered ones: those of ``annotator``, or of anyone."""
        for row in rows:
            action = "DELETE FROM handouts" if self.find_open_kind(row) else "UPDATE handouts SET expires = 0"
            self._connection.execute(
                f"{action} WHERE row = ? AND annotator = ifnull(?, annotator)", [row, annotator]
            )

    def write_search_class(self, rows: Iterable[int], class_name: str | None) -> None:
        """Store the class whose active search selected ``rows``, or with None that no search did."""
        if class_name is None:
            self._connection.executemany("DELETE FROM searches WHERE row = ?", ([row] for row in rows))
        else:
            records = ((row, class_name, self._history.state.latest) for row in rows)
            self._connection.executemany("REPLACE INTO searches VALUES (?, ?, ?)", records)

    def read_search_classes(self) -> dict[int, str]:
        """Return the class or tag of the active search that selected each row."""
        records = self._connection.execute("SELECT * FROM searches")
        return {row: self._history.resolve_label(name, as_of) for row, name, as_of in records}
