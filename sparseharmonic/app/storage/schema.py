"""The tables of each project format, and the migrations between formats."""

import json
import sqlite3
from collections.abc import Callable, Sequence
from itertools import groupby

APPLICATION_ID = int.from_bytes(b"SpHm")


def _build_append_only_triggers(*tables: str) -> list[str]:
    return [
        f"CREATE TRIGGER {table}_no_{action.lower()} BEFORE {action} ON {table} "
        "BEGIN SELECT RAISE(ABORT, 'the history is append-only'); END"
        for table in tables
        for action in ("UPDATE", "DELETE")
    ]


_TO_FORMAT_1 = [
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE parts (first_row INTEGER PRIMARY KEY, file TEXT NOT NULL, sha256 TEXT NOT NULL)",
    "CREATE TABLE items "
    "(row INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, id TEXT NOT NULL, shown TEXT NOT NULL)",
    "CREATE TABLE changes "
    "(number INTEGER PRIMARY KEY, time TEXT NOT NULL, source TEXT NOT NULL, undoes INTEGER UNIQUE)",
    "CREATE TABLE answers "
    "(change INTEGER NOT NULL, row INTEGER NOT NULL, label TEXT, PRIMARY KEY (change, row)) WITHOUT ROWID",
    "CREATE TABLE handouts "
    "(position INTEGER PRIMARY KEY, row INTEGER NOT NULL UNIQUE, suggestion TEXT, confidence REAL)",
    *_build_append_only_triggers("changes", "answers"),
]

_NEW_IN_2 = {
    "class_edits": "(change INTEGER NOT NULL, position INTEGER NOT NULL, action TEXT NOT NULL, "
    "name TEXT NOT NULL, target TEXT, PRIMARY KEY (change, position)) WITHOUT ROWID",
    "requests": "(key TEXT PRIMARY KEY, change INTEGER) WITHOUT ROWID",
    "draws": "(position INTEGER PRIMARY KEY, row INTEGER NOT NULL UNIQUE)",
    "looks": "(checksum INTEGER PRIMARY KEY)",
    "hints": "(row INTEGER PRIMARY KEY, label TEXT NOT NULL, confidence REAL)",
    "descriptions": "(name TEXT PRIMARY KEY, text TEXT NOT NULL, as_of INTEGER NOT NULL)",
}

_TO_FORMAT_2 = [
    "ALTER TABLE changes ADD COLUMN annotator TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE answers RENAME TO old_answers",
    "CREATE TABLE answers (change INTEGER NOT NULL, row INTEGER NOT NULL, label TEXT, "
    "annotator TEXT NOT NULL, weight REAL, kind TEXT NOT NULL, settles INTEGER NOT NULL, "
    "PRIMARY KEY (change, row, annotator)) WITHOUT ROWID",
    "INSERT INTO answers SELECT change, row, label, '', NULL, 'label', 0 FROM old_answers",
    "DROP TABLE old_answers",
    "ALTER TABLE handouts ADD COLUMN likeliest TEXT",
    "ALTER TABLE handouts ADD COLUMN annotator TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE handouts ADD COLUMN kind TEXT NOT NULL DEFAULT 'label'",
    "ALTER TABLE handouts ADD COLUMN expires REAL",
    "ALTER TABLE handouts ADD COLUMN as_of INTEGER NOT NULL DEFAULT 0",
    *(f"CREATE TABLE {name} {columns}" for name, columns in _NEW_IN_2.items()),
    *_build_append_only_triggers("answers", "class_edits", "requests", "draws", "looks"),
]

_TO_FORMAT_3 = [
    "ALTER TABLE handouts RENAME TO old_handouts",
    "CREATE TABLE handouts (position INTEGER PRIMARY KEY, row INTEGER NOT NULL UNIQUE, likeliest TEXT NOT NULL, "
    "annotator TEXT NOT NULL, kind TEXT NOT NULL, expires REAL, as_of INTEGER NOT NULL)",
    "INSERT INTO handouts SELECT position, row, "
    "ifnull(likeliest, CASE WHEN suggestion IS NULL THEN '[]' ELSE json_array(json_array(suggestion, confidence)) END), "
    "annotator, kind, expires, as_of FROM old_handouts",
    "DROP TABLE old_handouts",
    "ALTER TABLE draws RENAME TO old_draws",
    "CREATE TABLE draws (position INTEGER PRIMARY KEY, row INTEGER NOT NULL, round INTEGER NOT NULL, "
    "reach INTEGER NOT NULL, labels INTEGER NOT NULL, UNIQUE (round, row))",
    # Format 2 could measure after any check or label, so each draw becomes a batch that precedes all labels.
    "INSERT INTO draws SELECT position, row, 0, position, 0 FROM old_draws",
    "DROP TABLE old_draws",
    "DROP TABLE looks",
    "DELETE FROM settings WHERE name = 'measured'",
    "CREATE INDEX checks ON answers (change) WHERE kind = 'check'",
    "CREATE TABLE searches (row INTEGER PRIMARY KEY, name TEXT NOT NULL, as_of INTEGER NOT NULL)",
    "CREATE TABLE steering (change INTEGER PRIMARY KEY)",
    # A label counts as queried by the model only if its row in `handouts` still exists.
    "INSERT INTO steering SELECT change FROM class_edits "
    "WHERE action = 'merge' OR (SELECT json_extract(value, '$.kind') FROM settings WHERE name = 'encoder') = 'text' "
    "UNION SELECT change FROM answers WHERE kind = 'label' AND label IS NOT NULL AND NOT EXISTS "
    "(SELECT 1 FROM handouts WHERE handouts.row = answers.row AND handouts.kind = 'label' AND as_of < change) "
    "UNION SELECT number FROM changes WHERE undoes < (SELECT min(change) FROM answers WHERE kind = 'check')",
    *_build_append_only_triggers("draws", "steering"),
]


def _convert_draws(connection: sqlite3.Connection) -> None:
    """Fill ``sample_events`` and ``adaptive_changes`` so that replaying them gives the rounds of format 3.

    In format 3, a round started after the change ``draws.round``, its seed followed from the project's seed and
    the sizes of earlier rounds, and a change could end it only after its first check.
    """
    settings = {name: json.loads(value) for name, value in connection.execute("SELECT * FROM settings")}
    draws = connection.execute("SELECT round, reach, labels, row FROM draws ORDER BY position").fetchall()

    def follows_check(number: int) -> bool:
        query = (
            "SELECT 1 FROM answers WHERE kind = 'check' AND label IS NOT NULL AND change <= ?1 "
            "AND change > (SELECT ifnull(max(round), 0) FROM draws WHERE round < ?1)"
        )
        return connection.execute(query, [number]).fetchone() is not None

    events: list[tuple[int, str | None, int | None, int | None, str | None]] = []
    spent = 0
    for start, round_draws in groupby(draws, lambda draw: draw[0]):
        seed = str(settings["options"]["seed"]) + (f"/{spent}" if spent else "")
        batches = [
            (key, [draw[3] for draw in batch]) for key, batch in groupby(round_draws, lambda d: d[1:3])
        ]
        events += [(start, None, None, None, None)] if start else []
        events += [(start, seed, length, labels, json.dumps(rows)) for (length, labels), rows in batches]
        spent += max(prefix_length for (prefix_length, _), _ in batches)
    adaptive = [number for (number,) in connection.execute("SELECT * FROM steering") if follows_check(number)]
    # Hints, a new tolerance and a new validator in `run` end a round irreversibly.
    irreversible = connection.execute(
        "SELECT number FROM changes JOIN steering ON change = number WHERE undoes IS NULL "
        "AND number NOT IN (SELECT change FROM answers UNION SELECT change FROM class_edits "
        "UNION SELECT ifnull(undoes, 0) FROM changes) UNION SELECT ?",
        [(settings.get("hints") or {}).get("as_of", 0)],
    )
    ends = [(number, None, None, None, None) for (number,) in irreversible if follows_check(number)]
    ordered = sorted([*ends, *events], key=lambda event: event[0])
    connection.executemany("INSERT INTO sample_events VALUES (NULL, ?, ?, ?, ?, ?)", ordered)
    connection.executemany("INSERT INTO adaptive_changes VALUES (?)", ([number] for number in adaptive))


_TO_FORMAT_4: list[str | Callable[[sqlite3.Connection], None]] = [
    "CREATE TABLE sample_events (position INTEGER PRIMARY KEY, as_of INTEGER NOT NULL, seed TEXT, "
    "prefix_length INTEGER, label_count INTEGER, rows TEXT)",
    "CREATE TABLE adaptive_changes (change INTEGER PRIMARY KEY)",
    _convert_draws,
    "DROP TABLE draws",
    "DROP TABLE steering",
    "DROP INDEX checks",
    *_build_append_only_triggers("sample_events", "adaptive_changes"),
    "CREATE TABLE results (name TEXT PRIMARY KEY, digest TEXT NOT NULL, value TEXT NOT NULL)",
    "DELETE FROM settings WHERE name IN ('figures', 'measured', 'plan')",
    "ALTER TABLE handouts ADD COLUMN interval TEXT NOT NULL DEFAULT 'null'",
    "ALTER TABLE parts RENAME TO old_parts",
    "CREATE TABLE parts (first_row INTEGER NOT NULL, file TEXT NOT NULL, sha256 TEXT NOT NULL, "
    "source TEXT NOT NULL, PRIMARY KEY (first_row, source))",
    "INSERT INTO parts SELECT *, '' FROM old_parts",
    "DROP TABLE old_parts",
    # Earlier formats stored no text for a table's feature columns. `table_recovery` decodes it from the features.
    "INSERT INTO settings SELECT 'recover_shown', 'true' FROM settings WHERE name = 'columns' "
    "AND json_array_length(value, '$.shown') = 0 AND json_array_length(value, '$.features') > 0",
]

#: ``MIGRATIONS[v]`` converts format v to format v + 1. A new project runs all of them.
MIGRATIONS: list[Sequence[str | Callable[[sqlite3.Connection], None]]] = [
    _TO_FORMAT_1,
    _TO_FORMAT_2,
    _TO_FORMAT_3,
    _TO_FORMAT_4,
]
VERSION = len(MIGRATIONS)
#: Formats before this one drew validation samples with a seed that did not depend on the training data.
FIRST_INDEPENDENT_SAMPLE_VERSION = 4
