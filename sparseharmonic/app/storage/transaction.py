"""The SQL statements on settings, items, events, hints and results. The rules of a job are in ``labeling``."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

from sparseharmonic.app.io.label_codecs import LabelCodec, create_codec
from sparseharmonic.app.io.labels import SKIP
from sparseharmonic.app.io.text import normalize_unicode
from sparseharmonic.app.records import Change
from sparseharmonic.app.storage.assignments import AssignmentTable
from sparseharmonic.app.storage.class_names import ClassEdit
from sparseharmonic.app.storage.history import History, StoredChange, StoredSampleEvent
from sparseharmonic.evaluation.goal import Goal
from sparseharmonic.labeling import (
    Annotation,
    ChangeUndone,
    LabelsRecorded,
    ModelInputChanged,
    RoundEnded,
    SampleDrawn,
    draw_sample,
    is_adaptive,
    is_sample_leaked,
)

TOLERANCE_SOURCE = "goal --tolerance"


class Part(NamedTuple):
    """A file with the features of consecutive rows. ``source`` is empty for the matrix that defines the graph."""

    first_row: int
    file: str
    sha256: str
    source: str = ""


class Hint(NamedTuple):
    row: int
    label: str
    confidence: float | None


class Result(NamedTuple):
    """A cached JSON value, with the digest of the inputs that it was computed from."""

    digest: str
    value: Any


class Transaction:
    """One SQLite transaction. Class names that it takes and returns are the current ones."""

    def __init__(self, connection: sqlite3.Connection, cached_history: History | None = None) -> None:
        self.connection = connection
        self.cached_history = cached_history

    @property
    def assignments(self) -> AssignmentTable:
        return AssignmentTable(self.connection, self.read_history())

    # Settings and results

    def read_setting(self, name: str) -> Any:
        record = self.connection.execute("SELECT value FROM settings WHERE name = ?", [name]).fetchone()
        return record and json.loads(record[0])

    def write_setting(self, name: str, value: Any) -> None:
        self.connection.execute("REPLACE INTO settings VALUES (?, ?)", [name, json.dumps(value)])

    def read_goal(self) -> Goal | None:
        goal = self.read_setting("goal")
        return goal and Goal(**goal)

    def read_results(self) -> dict[str, Result]:
        records = self.connection.execute("SELECT * FROM results")
        return {name: Result(digest, json.loads(value)) for name, digest, value in records}

    def write_result(self, name: str, result: Result) -> None:
        record = [name, result.digest, json.dumps(result.value)]
        self.connection.execute("REPLACE INTO results VALUES (?, ?, ?)", record)

    def read_codec(self) -> LabelCodec:
        options = self.read_setting("options") or {}
        tolerance = self.read_setting("tolerance") or options.get("tolerance")
        return create_codec(options.get("target", "class"), tolerance)

    def write_tolerance(self, tolerance: float | None) -> None:
        """Replacing a tolerance ends the validation round, as the new value could have been fitted to the checks."""
        history = self.read_history()
        if history.codec.tolerance is not None:
            self.end_round()
            if history.checked_rows:  # This change keeps a plain undo from reverting the checks in its place.
                self._append_change(TOLERANCE_SOURCE, "", adaptive=False)
        self.write_setting("tolerance", tolerance)
        self._increment_revision()

    def read_revision(self) -> int:
        """Return how often the hints, the descriptions or the tolerance were replaced."""
        return self.read_setting("revision") or 0

    def _increment_revision(self) -> None:
        self.write_setting("revision", self.read_revision() + 1)

    # Items

    def count_rows(self) -> int:
        return self.connection.execute("SELECT ifnull(max(row) + 1, 0) FROM items").fetchone()[0]

    def read_parts(self) -> list[Part]:
        return list(
            map(Part._make, self.connection.execute("SELECT * FROM parts ORDER BY first_row, source"))
        )

    def add_items(self, parts: Sequence[Part], ids: Sequence[str], columns: Sequence[Sequence[str]]) -> None:
        """Append rows with these ``ids``, feature files and shown ``columns``."""
        self.connection.executemany("INSERT INTO parts VALUES (?, ?, ?, ?)", parts)
        encode = json.JSONEncoder(ensure_ascii=False).encode
        records = enumerate(zip(ids, *columns, strict=True), start=parts[0].first_row)
        self.connection.executemany(
            "INSERT INTO items VALUES (?, ?, ?, ?)",
            ((row, normalize_unicode(id), id, encode(texts)) for row, (id, *texts) in records),
        )

    def write_shown_texts(self, first_row: int, columns: Sequence[Sequence[str]]) -> None:
        """Replace the shown texts of the rows from ``first_row`` on."""
        encode = json.JSONEncoder(ensure_ascii=False).encode
        records = enumerate(zip(*columns, strict=True), start=first_row)
        self.connection.executemany(
            "UPDATE items SET shown = ? WHERE row = ?", ((encode(texts), row) for row, texts in records)
        )

    def find_row(self, id: str) -> int | None:
        record = self.connection.execute(
            "SELECT row FROM items WHERE key = ?", [normalize_unicode(id)]
        ).fetchone()
        return record and record[0]

    def find_numeric_ids(self, number: float) -> list[str]:
        """Return a superset of the ids whose numeric value is ``number``. This scans all ids."""
        query = "SELECT id FROM items WHERE abs(CAST(id AS REAL) - ?1) <= 1e-12 * abs(?1)"
        return [id for (id,) in self.connection.execute(query, [number])]

    def read_item(self, row: int) -> tuple[str, list[str]]:
        """Return a row's id and its shown texts."""
        return self.read_items(int(row), 1)[0]

    def read_items(self, start: int, count: int) -> list[tuple[str, list[str]]]:
        """Return the id and the shown texts of up to ``count`` rows from ``start`` on."""
        query = "SELECT id, shown FROM items WHERE row >= ? ORDER BY row LIMIT ?"
        records = self.connection.execute(query, [start, count]).fetchall()
        texts = json.loads(f"[{','.join(shown for _, shown in records)}]")
        return [(id, shown) for (id, _), shown in zip(records, texts, strict=True)]

    def read_ids(self, count: int) -> list[str]:
        """Return the ids of the first ``count`` rows."""
        return [id for (id,) in self.connection.execute("SELECT id FROM items ORDER BY row LIMIT ?", [count])]

    # Events

    def read_history(self) -> History:
        """Return the history. If possible, only the events since the cached history are read."""
        codec, cached, history = self.read_codec(), self.cached_history, None
        if cached is not None and cached.codec == codec and self._contains_history(cached):
            changes = self._read_changes(cached.state.latest)
            history = cached.append_events(changes, self._read_sample_events(cached.sample_position))
        if history is None:
            changes, sample_events = self._read_changes(0), self._read_sample_events(0)
            history = History.replay_events(changes, sample_events, self.read_setting("classes"), codec)
        self.cached_history = history
        return history

    def _contains_history(self, history: History) -> bool:
        """Return False if the file lacks events of ``history``, as after a backup was restored."""
        time, position = self.connection.execute(
            "SELECT ifnull((SELECT time FROM changes WHERE number = ?), ''), "
            "(SELECT ifnull(max(position), 0) FROM sample_events)",
            [history.state.latest],
        ).fetchone()
        return time == history.latest_time and position >= history.sample_position

    def _read_changes(self, after: int) -> list[StoredChange]:
        execute = self.connection.execute
        records = execute(
            "SELECT number, time, source, annotator, undoes, change IS NOT NULL FROM changes "
            "LEFT JOIN adaptive_changes ON change = number WHERE number > ? ORDER BY number",
            [after],
        )
        changes = {record[0]: StoredChange._make((*record, [], [])) for record in records}
        for record in execute(
            "SELECT row, label, annotator, weight, kind, settles, change FROM answers "
            "WHERE change > ? ORDER BY change, row, annotator",
            [after],
        ):
            changes[record[-1]].annotations.append(Annotation._make(record))
        for number, *edit in execute(
            "SELECT change, action, name, target FROM class_edits WHERE change > ? ORDER BY change, position",
            [after],
        ):
            changes[number].edits.append(ClassEdit._make(edit))
        return list(changes.values())

    def _read_sample_events(self, after: int) -> list[StoredSampleEvent]:
        records = self.connection.execute(
            "SELECT * FROM sample_events WHERE position > ? ORDER BY 1", [after]
        )
        return [
            StoredSampleEvent(
                position,
                as_of,
                RoundEnded(as_of) if seed is None else SampleDrawn(seed, tuple(json.loads(rows)), *sizes),
            )
            for position, as_of, seed, *sizes, rows in records
        ]

    def find_active_change(self, number: int | None = None, annotator: str | None = None) -> int | None:
        """Return the latest change with this ``number`` and ``annotator`` that is neither an undo nor undone.

        A change also belongs to an annotator if all its answers do.
        """
        record = self.connection.execute(
            f"SELECT number FROM changes WHERE {'?1 IS NULL' if number is None else 'number = ?1'} "
            "AND (source = ?3 OR EXISTS (SELECT 1 FROM answers WHERE change = number) "
            "OR EXISTS (SELECT 1 FROM class_edits WHERE change = number)) "
            "AND NOT EXISTS (SELECT 1 FROM changes AS later WHERE later.undoes = changes.number) "
            "AND (annotator = ifnull(?2, annotator) "
            "OR (SELECT min(answers.annotator = ?2) FROM answers WHERE change = number)) "
            "ORDER BY number DESC LIMIT 1",
            [number, annotator, TOLERANCE_SOURCE],
        ).fetchone()
        return record and record[0]

    def read_change(self, number: int) -> Change:
        """Return a change as it was recorded."""
        execute = self.connection.execute
        time, source, annotator = execute(
            "SELECT time, source, annotator FROM changes WHERE number = ?", [number]
        ).fetchone()
        records = execute(
            "SELECT id, ifnull(label, ?), kind FROM answers JOIN items USING (row) WHERE change = ? ORDER BY row",
            [SKIP, number],
        ).fetchall()
        answers = {id: label for id, label, _ in records}
        checks = dict.fromkeys(id for id, _, kind in records if kind == "check")
        edits = execute(
            "SELECT action, name, target FROM class_edits WHERE change = ? ORDER BY position", [number]
        )
        return Change(number, time, source, answers, annotator or None, tuple(edits), tuple(checks))

    def append_annotations(self, source: str, annotator: str, annotations: Sequence[Annotation]) -> int:
        """Record annotations as one change, and return its number."""
        state = self.read_history().state
        queried = self.assignments.read_query_times(each.row for each in annotations)
        event = LabelsRecorded(state.latest + 1, annotations, queried, row_count=self.count_rows())
        number = self._append_change(source, annotator, is_adaptive(state, event))
        self.connection.executemany(
            "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", ((number, *each[:-1]) for each in annotations)
        )
        return number

    def append_class_edits(self, source: str, annotator: str, edits: Sequence[ClassEdit]) -> int:
        """Record class edits as one change, and return its number."""
        state = self.read_history().state
        event = ModelInputChanged(state.latest + 1, self._changes_model_input(edits))
        number = self._append_change(source, annotator, is_adaptive(state, event))
        self.connection.executemany(
            "INSERT INTO class_edits VALUES (?, ?, ?, ?, ?)",
            ((number, position, *edit) for position, edit in enumerate(edits)),
        )
        return number

    def append_undo(self, number: int, annotator: str) -> None:
        history = self.read_history()
        event = ChangeUndone(history.state.latest + 1, number)
        change = history.class_changes.get(number)
        changes_input = change is None or self._changes_model_input(change.edits)
        self._append_change("undo", annotator, changes_input and is_adaptive(history.state, event), number)

    def _changes_model_input(self, edits: Sequence[ClassEdit]) -> bool:
        """A text project embeds the class names, a merge relabels rows, and a removal drops the class's hints."""
        if (self.read_setting("encoder") or {}).get("kind") == "text":
            return True
        if removed := {edit.name for edit in edits if edit.action == "remove"}:
            history, as_of = self.read_history(), self._read_hint_change()
            records = self.connection.execute("SELECT DISTINCT label FROM hints")
            return not removed.isdisjoint(
                history.count_classes(history.resolve_label(label, as_of) for (label,) in records)
            )
        return any(edit.action == "merge" for edit in edits)

    def _append_change(self, source: str, annotator: str, adaptive: bool, undoes: int | None = None) -> int:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        source = source.encode(errors="replace").decode()  # A file name may contain surrogates.
        record = [time, source, undoes, annotator]
        number = self.connection.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?, ?)", record).lastrowid
        assert number is not None
        if adaptive:
            self.connection.execute("INSERT INTO adaptive_changes VALUES (?)", [number])
        return number

    def draw_sample_batch(self, count: int) -> None:
        """Add ``count`` rows to the validation sample, or start a new sample with them."""
        state = self.read_history().state
        context = "" if state.current_round else self._hash_model_inputs()
        batch = draw_sample(state, count, self.count_rows(), context)
        record = [state.latest, batch.seed, batch.prefix_length, batch.label_count, json.dumps(batch.rows)]
        self.connection.execute("INSERT INTO sample_events VALUES (NULL, ?, ?, ?, ?, ?)", record)
        self.connection.execute("DELETE FROM settings WHERE name = 'sample_leaked'")

    def _hash_model_inputs(self) -> str:
        """Return a hash of everything but the labels that the predictions depend on."""
        history = self.read_history()
        inputs = (
            self.read_setting("options"),
            [part.sha256 for part in self.read_parts()],
            history.codec.tolerance,
            history.names.declared,
            history.names.former,
            self.read_descriptions(),
            self.read_hints(),
        )
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def end_round(self) -> None:
        """End the validation round, so that undo cannot reopen it or an earlier one."""
        state = self.read_history().state
        if not all(each.is_final for each in state.rounds):
            self.connection.execute("INSERT INTO sample_events (as_of) VALUES (?)", [state.latest])

    def check_migrated_sample(self, other_rows: Collection[int]) -> None:
        """End the round if its sample overlaps the labels, the hints or ``other_rows`` beyond chance."""
        hints, counts = self.read_hints(), self.read_history().counts
        hinted_rows = [[hint.row for hint in hints], [hint.row for hint in hints if hint.confidence == 1]]
        covers_most_rows = 2 * max(len(hints), counts.labeled) > self.count_rows()
        if not self.end_round_if_leaked([*hinted_rows, other_rows]) and counts.checked and covers_most_rows:
            # `leak_detection` has a further test, which needs the graph.
            self.write_setting("check_sample", True)

    def end_round_if_leaked(self, row_sets: Iterable[Collection[int]]) -> bool:
        """End the round if its sample overlaps the labeled rows or one of ``row_sets`` beyond chance."""
        if is_leaked := is_sample_leaked(state := self.read_history().state, self.count_rows(), row_sets):
            self.end_round()
            self.write_setting("sample_leaked", state.current_round is not None)
        return is_leaked

    def find_request(self, key: str) -> tuple[int | None] | None:
        """Return ``(change,)`` for a request that has been served, or None for a new ``key``."""
        return self.connection.execute("SELECT change FROM requests WHERE key = ?", [key]).fetchone()

    def add_request(self, key: str, change: int | None) -> None:
        self.connection.execute("INSERT INTO requests VALUES (?, ?)", [key, change])

    # Hints and descriptions. Those of a removed class stay stored, so that undo restores them.

    def read_hints(self) -> list[Hint]:
        """Return the hints, ordered by row."""
        as_of, history = self._read_hint_change(), self.read_history()
        resolve = cache(lambda label: history.resolve_weak_label(label, as_of))
        records = self.connection.execute("SELECT * FROM hints ORDER BY row")
        return [
            Hint(row, label, confidence) for row, stored, confidence in records if (label := resolve(stored))
        ]

    def _read_hint_change(self) -> int:
        return (self.read_setting("hints") or {}).get("as_of", 0)

    def write_hints(self, hints: Iterable[Hint]) -> None:
        """Replace all hints."""
        self.connection.execute("DELETE FROM hints")
        self.connection.executemany("INSERT INTO hints VALUES (?, ?, ?)", hints)
        self.write_setting("hints", {"as_of": self.read_history().state.latest})
        self._increment_revision()

    def read_descriptions(self) -> dict[str, str]:
        """Return each class's description. A merged class has one line for each class that it was merged from."""
        names = self.read_history().names
        lines: dict[str, list[str]] = {}
        for name, text, as_of in self.connection.execute("SELECT * FROM descriptions ORDER BY rowid"):
            if not names.is_removed(name, as_of):
                lines.setdefault(names.resolve_name(name, as_of), []).append(text)
        return {name: "\n".join(texts) for name, texts in lines.items()}

    def add_descriptions(self, texts: Mapping[str, str]) -> None:
        latest = self.read_history().state.latest
        self.connection.executemany(
            "INSERT INTO descriptions VALUES (?, ?, ?)", ((*pair, latest) for pair in texts.items())
        )
        self._increment_revision()
