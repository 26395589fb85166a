"""Projects of earlier formats. Each fixture was written by its release, and must never be regenerated."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.app.project import Project, leak_detection
from sparseharmonic.app.storage import schema
from tests.project.pools import get_true_label, get_true_labels, read_given_labels, write_pool

# Exits without cleanup before every third statement in turn. A cache of one page makes SQLite write early.
CRASHING_SCRIPT = """
import os, sqlite3, sys
from sparseharmonic.app.project import Project
connect = sqlite3.connect
for last in range(1, 200, 3):
    if not (child := os.fork()):
        remaining = iter(range(last - 1))
        def connect_and_crash(*arguments, **options):
            database = connect(*arguments, **options)
            database.execute("PRAGMA cache_size = 1")
            database.set_trace_callback(lambda _: next(remaining, None) is None and os._exit(9))
            return database
        sqlite3.connect = connect_and_crash
        Project(f"{sys.argv[1]}/{last}").teach({"0008": "owl"}, annotator="ann")
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
print(last)
"""


def copy_fixture(path, name="format-1"):
    return shutil.copytree(Path(__file__).with_name(name), path)


def run_query(directory, statement):
    with closing(sqlite3.connect(directory / "project.sqlite")) as database:
        return database.execute(statement).fetchall()


def read_contents(project):
    return project.answers(), project.pending(), project.classes


def test_format_1_opens_and_accepts_changes(tmp_path):
    project = Project(copy_fixture(tmp_path / "job"))
    assert read_given_labels(project) == get_true_labels([0, 1, 2, 3, 4, 5, 31])
    status = project.status()
    assert (status.rows, status.skipped, status.pending) == (36, 1, 2)
    assert status.classes == {"cat": 2, "dog": 3, "owl": 2, "émeu": 0}
    assert [(item.id, item.suggestion) for item in project.pending()] == [("0022", "dog"), ("0017", "owl")]
    assert project.undo().answers == {"0031": "dog"}
    assert project.undo().answers == {"0003": "cat"}
    project.teach({"0003": "cat"})
    project.add(write_pool(tmp_path / "more.csv", 6, 36))
    project.teach({item.id: get_true_label(item.id) for item in project.next(4)})
    table = project.export()
    assert (table["label"] == table["id"].map(get_true_label)).mean() > 0.85


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-3"])
def test_migration_gives_the_current_schema_unless_read_only(project, tmp_path, monkeypatch, name):
    directory, connect = copy_fixture(tmp_path / "old", name), sqlite3.connect
    version = run_query(directory, "PRAGMA user_version")
    with monkeypatch.context() as patch:  # Root could write to a read-only directory.
        patch.setattr(
            sqlite3, "connect", lambda path, **options: connect(path.replace("=rw", "=ro"), **options)
        )
        before = read_contents(Project(directory))
        with pytest.raises(OSError, match="readonly"):
            Project(directory).release()
    assert run_query(directory, "PRAGMA user_version") == version
    old = Project(directory)
    assert run_query(old.path, "PRAGMA user_version") == [(schema.VERSION,)]
    assert read_contents(old) == before
    layout = "SELECT m.name, c.* FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c ORDER BY 1, cid"
    assert run_query(old.path, layout) == run_query(project.path, layout)


def test_crash_at_any_statement_leaves_a_consistent_project(tmp_path):
    before = read_contents(Project(copy_fixture(tmp_path / "0")))
    for last in range(1, 200, 3):
        copy_fixture(tmp_path / str(last))
    done = subprocess.run([sys.executable, "-c", CRASHING_SCRIPT, tmp_path], capture_output=True, check=True)
    statement_count = int(done.stdout)
    assert len(schema.MIGRATIONS[1]) < statement_count < 199
    assert list(tmp_path.glob("*/project.sqlite-journal"))
    for last in range(1, statement_count, 3):
        assert run_query(tmp_path / str(last), "PRAGMA user_version") in ([(1,)], [(schema.VERSION,)])
        assert read_contents(Project(tmp_path / str(last))) == before
    assert read_given_labels(Project(tmp_path / str(statement_count)))["0008"] == "owl"


def test_format_2_opens_with_all_contents(tmp_path):
    """`contents.json` has what the release returned."""
    project = Project(copy_fixture(tmp_path / "job", "format-2"))
    expected = json.loads((project.path / "contents.json").read_text(encoding="utf-8"))
    for name in ("answers", "pending"):
        actual = json.loads(json.dumps([*map(asdict, getattr(project, name)())]))
        assert [
            {key: new[key] for key in old} for new, old in zip(actual, expected[name], strict=True)
        ] == expected[name]
    assert project.classes == expected["classes"]
    table = project.export()
    assert table["source"].replace("checked", "given").tolist() == expected["source"]
    assert (table["label"] == expected["label"]).mean() > 0.9
    assert project.measure().checked == expected["checked"]
    assert "were not drawn" in "".join(project.measure().notes)  # That release never sampled labeled rows.
    assert project.undo(annotator="ann").classes == (("rename", "owl", "barn owl"),)


def test_format_1_with_caches_keeps_results_and_answered_assignments(tmp_path):
    """`export.csv` has the export of that release."""
    project = Project(shutil.copytree(Path(__file__).with_name("format-1-cached"), tmp_path / "job"))
    expected = pd.read_csv(project.path / "export.csv", dtype=str)
    project.release([])
    assert run_query(project.path, "PRAGMA user_version") == [(schema.VERSION,)]
    actual = project.export()
    assert actual[["id", "source"]].to_numpy().tolist() == expected[["id", "source"]].to_numpy().tolist()
    assert (actual["label"] == expected["label"]).mean() > 0.9
    assert [item.id for item in project.pending()] == ["0017", "0013"]
    assert project.undo().answers == get_true_labels([7, 15])
    assert [item.id for item in project.pending()] == ["0007", "0015", "0017", "0013"]
    assert len(project.next(36)) == 36 - 7 - 4


def read_expected(project):
    return json.loads((project.path / "contents.json").read_text(encoding="utf-8"))


def convert_records(records, keys):
    return [{key: record[key] for key in keys} for record in json.loads(json.dumps([*map(asdict, records)]))]


@pytest.mark.parametrize("name", ["format-3", "format-3-table"])
def test_format_3_opens_with_all_contents(tmp_path, name):
    project = Project(copy_fixture(tmp_path / "job", name))
    expected = read_expected(project)
    for method in ("answers", "pending"):
        keys = [key for record in expected[method][:1] for key in record if key != "shown"]
        assert convert_records(getattr(project, method)(), keys) == [
            {key: record[key] for key in keys} for record in expected[method]
        ]
    assert project.classes == expected["classes"]
    assert project.export()["source"].tolist() == expected["source"]
    status = json.loads(json.dumps(asdict(project.status(refresh=True))))
    for key in expected["status"].keys() - {"measured", "goal"}:
        assert status[key] == expected["status"][key], key
    assert status["measured"]["checked"] == expected["status"]["measured"]["checked"]


def test_format_3_keeps_its_sample_goal_hints_searches_and_requests(tmp_path):
    directory = copy_fixture(tmp_path / "job", "format-3")
    draws = run_query(directory, "SELECT row FROM draws WHERE round > 0 ORDER BY position")
    project = Project(directory)
    expected, snapshot = read_expected(project), project._workspace.read_snapshot()
    sample = snapshot.history.state.sample
    assert (sample.drawn, sample.spent) == (tuple(row for (row,) in draws), 8)
    assert sample.get_prefix(len(draws), snapshot.row_count).tolist() == list(sample.drawn)
    assert snapshot.goal == (0.2, 0.95)
    assert list(snapshot.search_classes.values()) == ["owl"] * 3
    assert project._workspace.build_training_data(snapshot).weak_labels.rows.tolist() == list(range(60, 75))
    assert project.finds("owl").found == expected["finds"]["found"]
    assert project.teach({"0101": "cat"}, request="settle-0101").answers == {"0101": "owl"}
    assert project.undo(annotator="bob").classes == (("rename", "émeu", "emu"),)
    merge = project.merge_classes("dog", "cat")
    assert project.status().checked == 0
    project.undo(merge.number)
    assert project.status().checked == 22
    for table in ("answers", "class_edits", "sample_events", "adaptive_changes"):
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            run_query(directory, f"DELETE FROM {table}")


def test_format_3_tolerance_change_stays_irreversible(tmp_path):
    project = Project(copy_fixture(tmp_path / "job", "format-3-table"))
    assert len(project.undo().checks) == 5
    with pytest.raises(ValueError, match="change 3 replaced the tolerance"):
        project.undo()
    assert len(project.undo(2).checks) == 6
    assert (project.status().checked, project.status().labelled, project.status().tolerance) == (0, 12, 30000)


def test_format_3_table_shows_its_recovered_columns(tmp_path):
    project = Project(copy_fixture(tmp_path / "job", "format-3-table"))
    original = pd.read_csv(project.path / "houses.csv", dtype=str, keep_default_na=False)
    assert project.shown == Project(project.path).shown == list(original)[1:]
    recovered = project.export(show=True)[list(original)]
    recovered["town"] = recovered["town"].str.title()  # Format 3 stores categories case-folded.
    assert recovered.drop(columns="lot").to_dict("list") == original.drop(columns="lot").to_dict("list")
    assert [text and float(text) for text in recovered["lot"]] == [
        text and float(text) for text in original["lot"]
    ]
    project.add(original[:1].assign(id="new"))
    assert project.export(show=True).iloc[-1]["town"] == original["town"][0]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_format_3_sample_that_overlaps_the_labels_makes_no_claim(tmp_path, monkeypatch, caplog, is_read_only):
    directory, connect = copy_fixture(tmp_path / "job", "format-3-contaminated"), sqlite3.connect
    if is_read_only:
        monkeypatch.setattr(
            sqlite3, "connect", lambda path, **options: connect(path.replace("=rw", "=ro"), **options)
        )
    project = Project(directory)
    assert "draw a new sample" in caplog.text
    expected, status = read_expected(project), project.status(refresh=True)
    assert expected["status"]["goal"]["met"]
    assert (status.goal.met, status.measured, status.checked, status.labelled) == (False, None, 0, 68)
    assert {each.id: each.label for each in project.answers()} == {
        each["id"]: each["label"] for each in expected["answers"]
    }
    if not is_read_only:
        items = project.next(60, check=True)
        assert len({item.id for item in items} & read_given_labels(project).keys()) < 30
        caplog.clear()
        assert len(Project(directory).pending()) == 60
        assert not caplog.records


def test_format_3_run_continues_after_a_stored_outage(tmp_path):
    project = Project(copy_fixture(tmp_path / "job", "format-3-outage"))
    assert project.status().skipped == 80
    assert project.run(lambda items: [get_true_label(item.id) for item in items], 0.3).met


@pytest.mark.parametrize(
    ("name", "check_count"), [("format-3-hinted", 100), ("format-3-hinted-contaminated", 0)]
)
def test_format_3_sample_is_ended_only_if_hints_for_every_row_contain_its_checks(
    tmp_path, monkeypatch, name, check_count
):
    """Both have the `id` and `label` of another project's export as hints. Only the second export had checks."""
    directory, connect = copy_fixture(tmp_path / "job", name), sqlite3.connect
    with monkeypatch.context() as patch:
        patch.setattr(
            sqlite3, "connect", lambda path, **options: connect(path.replace("=rw", "=ro"), **options)
        )
        assert Project(directory).status().checked == check_count
    assert Project(directory).status(refresh=True).checked == check_count
    assert run_query(directory, "SELECT value FROM settings WHERE name = 'check_sample'") == [("false",)]


@pytest.mark.parametrize("is_leaked", [False, True])
def test_exported_numbers_that_contain_the_checks_are_detected(tmp_path, is_leaked):
    """An export has smooth predictions, except for the noisy true values of its checked rows."""
    rng = np.random.default_rng(0)
    features = rng.random((300, 2))
    project = Project.create(tmp_path / "job", features, target="number", tolerance=1)
    sample = [int(item.id) for item in project.next(40, check=True)]
    values = features.sum(axis=1)
    values[sample if is_leaked else rng.choice(300, 40, replace=False)] += rng.choice([-2, 2], 40)
    graph = project._workspace.load_pool(project._workspace.read_snapshot().parts).graph
    labels = dict(enumerate(map(str, values)))
    with project._workspace.open_transaction(write=True) as transaction:
        outliers = leak_detection._find_outliers(graph, labels, transaction.read_codec())
        assert transaction.end_round_if_leaked([outliers]) == is_leaked
