import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from sparseharmonic.app.project import Project, ProjectService
from tests.embeddings.conftest import text_encoder  # noqa: F401
from tests.project.pools import (
    generate_blobs,
    get_true_label,
    get_true_labels,
    read_given_labels,
    write_answers,
    write_csv,
    write_pool,
)

COMMAND = [sys.executable, "-m", "sparseharmonic"]


@pytest.fixture
def labeled_job(run, job):
    write_answers(Path("answers.csv"), get_true_labels(range(12)))
    result = run("teach job answers.csv")
    assert result[:2] == (0, "")
    assert "recorded 12 labels\nnew classes: 'owl'\n" in result.err
    return job


def test_sheet_round_trip(run, labeled_job):
    rows = run("next job -n 5").rows
    assert list(rows[0]) == ["id", "text", "suggestion", "confidence", "label"]
    assert all(row["suggestion"] and 0 < float(row["confidence"]) <= 1 and not row["label"] for row in rows)
    assert run("pending job").rows == rows
    for row in rows[:3]:
        row["label"] = get_true_label(row["id"])
    write_csv(Path("sheet.csv"), [rows[0].keys(), *(row.values() for row in rows)])
    assert "recorded 3 labels" in run("teach job sheet.csv").err
    assert run("teach job sheet.csv") == (0, "", "sheet.csv holds no new answers; nothing changed\n")
    assert run(f"release job {rows[3]['id']}").err == "released 1 row\n"
    assert run("pending job").rows == rows[4:]
    assert "reverted 3 labels, recorded from sheet.csv" in run("undo job").err


def test_status_as_text_json_and_plot(run, labeled_job):
    status = json.loads(run("status job --json").out)
    estimate = status.pop("estimate")
    classes = {"cat": 4, "dog": 4, "owl": 4}
    assert status == {
        "rows": 90,
        "labelled": 12,
        "skipped": 0,
        "pending": 0,
        "unreached": 0,
        "classes": classes,
    }
    assert (estimate["current"], estimate["course"][-1]) == (True, [12, estimate["error"]])
    text = run("status job").out
    assert "   4  owl\n" in text
    assert "%" not in text
    Project(labeled_job).teach({"0020": r"$\notmaths$"})
    Project(labeled_job).teach(
        {item.id: get_true_label(item.id) for item in Project(labeled_job).next(30, check=True)}
    )
    assert "share of the pool by class" in run("status job --plot").out
    assert Path("status.png").read_bytes().startswith(b"\x89PNG")


def test_next_follows_goal_until_claim(run, labeled_job):
    assert "now needs labels" in run("goal job --max-error 0.2").out
    for _ in range(30):
        if (result := run("next job -n 20")).code:
            break
        write_answers(Path("sheet.csv"), {row["id"]: get_true_label(row["id"]) for row in result.rows})
        run("teach job sheet.csv")
    claim = run("goal job").out
    assert claim.startswith("With 95% confidence, at most")
    assert (result.code, result.err) == (4, claim)
    assert run("status job").out.endswith(claim)
    assert json.loads(run("status job --json").out)["goal"]["met"]
    assert "no goal" in run("goal job --clear").err
    assert len(run("next job -n 2").rows) == 2


def test_export_to_stdout_csv_and_parquet(run, labeled_job):
    result = run("export job")
    assert result.rows[0] == {"id": "0000", "label": "cat", "confidence": "1.0000", "source": "given"}
    assert [row["source"] for row in result.rows] == ["given"] * 12 + ["inferred"] * 78
    assert run("export job --out labels.csv")[:2] == run("export job --out labels.parquet")[:2] == (0, "")
    assert Path("labels.csv").read_text() == result.out
    assert pd.read_parquet("labels.parquet")["label"].tolist() == [row["label"] for row in result.rows]
    assert run("export job --given").rows == result.rows[:12]


def test_audit_sheet_can_be_taught(run, labeled_job):
    Project(labeled_job).teach(get_true_labels(range(30)) | {"0012": "owl"})
    rows = run("audit job -n 2").rows
    assert list(rows[0]) == ["id", "text", "given", "suggestion", "doubt", "label"]
    rows[0]["label"] = rows[0]["suggestion"]
    write_csv(Path("sheet.csv"), [rows[0].keys(), *(row.values() for row in rows)])
    assert "line 2: id '0012' changes from 'owl' to 'cat'" in run("teach job sheet.csv").err


def test_add_and_arrays_with_items(run):
    for name, first in (("pool", 0), ("more", 30)):
        ids, features, _ = generate_blobs(30, first)
        np.save(f"{name}.npy", features.astype(np.float32))
        write_csv(Path(f"{name}.csv"), [["id", "file"], *([name, f"{name}.jpg"] for name in ids)])
    assert run("init job --features pool.npy --items pool.csv --classes cat dog --metric cosine").code == 0
    assert "--items" in run("add job --features more.npy").err
    assert "added 30 rows" in run("add job --features more.npy --items more.csv").err
    assert {row["file"] for row in run("next job -n 60").rows} == {f"{n:04d}.jpg" for n in range(60)}


def test_label_studio_tasks(run, labeled_job):
    tasks = json.loads(run("next job -n 2 --format label-studio").out)
    run("pending job --out tasks.json")
    assert json.loads(Path("tasks.json").read_text()) == tasks
    assert [task["data"]["id"] for task in tasks] == [row["id"] for row in run("pending job").rows]
    assert '<Choice value="owl" />' in run("label-studio-config job").out


def test_formulas_are_escaped_and_round_trip(run):
    ids = ["=1+1", "+49", "@home", "-x", "'=quoted", "-5"]
    texts = ["=HYPERLINK(A1)", "a;=1+1", "\x1b]0;title\x07\x1b[2J", "one\rtwo", "\x9b31m", "é"]
    body = zip(ids, texts, range(6), strict=True)
    pd.DataFrame(body, columns=["id", "=text", "x"]).to_parquet("pool.parquet")
    run("init job --features pool.parquet --show =text")
    result = run("next job -n 6")
    assert {row["id"] for row in result.rows} == {"'=1+1", "'+49", "'@home", "'-x", "''=quoted", "-5"}
    assert not any(row["'=text"].startswith("=") for row in result.rows)
    assert '"a;=1+1"' in result.out
    assert not re.search("[\x1b\x07\x9b\r]", result.out)
    write_answers(Path("answers.csv"), {row["id"]: row["id"] for row in result.rows})
    assert run("teach job answers.csv").code == 0
    assert read_given_labels(Project("job")) == dict(zip(ids, ids, strict=True))
    assert all(row["id"] == row["label"] != "=1+1" for row in run("export job").rows)


def test_sheet_has_byte_order_mark_and_is_never_overwritten(run, job):
    assert run("next job -n 2 --out sheet.csv").code == 0
    assert Path("sheet.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    assert "may hold answers" in run("next job -n 2 --out sheet.csv").err
    assert len(run("pending job").rows) == 2


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("status nowhere", 1, "error: nowhere is not a project"),
        ("teach job nothing.csv", 1, "error: nothing.csv: No such file"),
        ("teach job job", 1, "error: job: Is a directory"),
        ("teach job pool.csv", 1, "no column 'label'"),
        ("init job --features pool.csv", 1, "a project already"),
        ("init other --features pool.csv --as-is", 1, "--show or --ignore"),
        ("init other --features pool.csv --seed -1", 1, "random_state must be"),
        ("add job --features pool.csv", 1, "line 2: id '0000' is in the project already"),
        ("release job \x1b[2J", 1, r"'\x1b[2J' is not in the project"),
        ("status \x1b[2J", 1, r"\x1b[2J is not a project"),
        ("next job --out nowhere/sheet.csv", 1, "no directory nowhere"),
        ("export job --out labels.ods", 1, "must end in"),
        ("export job", 1, "teach some first"),
        ("label job", 1, "needs a terminal"),
        ("undo job", 4, "nothing to undo"),
    ],
)
def test_invalid_input_gives_message_and_exit_code(run, job, line, code, message):
    result = run(line)
    assert result[:2] == (code, "")
    assert message in result.err
    assert not Path("other").exists()


@pytest.mark.parametrize(
    "line",
    [
        "",
        "hint job",
        "export job --max-error 5",
        "next job --check --recheck",
        "next job -n 0",
        "next job -n many",
        "init job",
        "classes job --merge cat",
    ],
)
def test_usage_error_exits_with_2(run, line):
    with pytest.raises(SystemExit, match="2"):
        run(line)


def test_exhausted_pool_exits_with_4(run, job):
    assert "only 90 rows left" in run("next job -n 100").err
    assert run("next job")[:2] == (4, "id,text,suggestion,confidence,label\n")


@pytest.mark.parametrize(("failure", "code"), [(KeyboardInterrupt, 130), (MemoryError, 3)])
def test_system_failure_exit_codes(run, job, monkeypatch, failure, code):
    def raise_failure(*_, **__):
        raise failure

    monkeypatch.setattr(ProjectService, "compute_status", raise_failure)
    monkeypatch.setattr(ProjectService, "refresh_metrics_if_cheap", raise_failure)
    assert run("status job").code == code
    write_answers(Path("answers.csv"), get_true_labels([0]))
    result = run("teach job answers.csv")
    assert (result.code, read_given_labels(Project(job))) == (0, get_true_labels([0]))
    assert "the change is saved, but" in result.err


def test_broken_pipe_releases_rows(job):
    read_end, write_end = os.pipe()
    os.close(read_end)
    result = subprocess.run([*COMMAND, "next", "job"], stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert result.returncode == 141
    assert "Error" not in result.stderr
    assert Project(job).pending() == []


def get_imported_modules(*arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True
    )
    assert result.returncode == 0
    return {line.split("|")[-1].strip() for line in result.stderr.decode().splitlines()}


def test_help_and_status_import_no_heavy_modules(labeled_job):
    assert get_imported_modules("--help").isdisjoint({"numpy", "numba", "pandas"})
    assert get_imported_modules("status", "job").isdisjoint({"scipy", "numba", "pandas"})


def test_data_is_utf8_in_any_locale(job):
    Project(job).teach({"0000": "émeu"})
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "émeu".encode() in subprocess.check_output([*COMMAND, "status", "job"], env=os.environ | locale)


def test_long_text_is_accepted(run):
    write_pool(Path("pool.csv"), 3).write_text(Path("pool.csv").read_text().replace("item", "a" * 200_000))
    assert run("init job --features pool.csv --show text").code == 0


@pytest.mark.parametrize("name", ["labels.csv", "labels.parquet"])
def test_export_overwrites_only_earlier_export(run, labeled_job, name):
    assert run(f"export job --out {name}").code == run(f"export job --out {name}").code == 0
    before = Path("answers.csv").read_bytes()
    assert "is not an earlier export" in run("export job --out answers.csv").err
    assert Path("answers.csv").read_bytes() == before


def test_messages_name_cause(run, job):
    run("next job --out sheet.csv")
    assert "every label is empty" in run("teach job sheet.csv").err
    Project(job).teach(get_true_labels(range(6)))
    assert "the name must end in" in run("audit job --out audit.json").err


def test_identical_rows_without_ids_are_not_added_twice(run):
    np.save("pool.npy", generate_blobs(30)[1])
    np.save("more.npy", generate_blobs(5, 30)[1])
    assert run("init job --features pool.npy").code == run("add job --features more.npy").code == 0
    assert "these very rows already" in run("add job --features more.npy").err
    assert Project("job").status().rows == 35


def test_tie_between_annotators_and_undo(run, labeled_job):
    ann_rows = run("next job -n 2 --annotator ann --expires 30").rows
    run("next job -n 3 --annotator bob")
    assert run("pending job --annotator ann").rows == ann_rows
    assert run("release job --annotator bob").err == "released 3 rows\n"
    for name, label in (("ann", "cat"), ("bob", "owl")):
        write_answers(Path("a.csv"), {"0012": label, "0013": "dog"})
        result = run(f"teach job a.csv --annotator {name}")
    assert "tied on 1 row" in result.err
    assert (
        "   2  bob\nagreement: 50.0%, on 2 rows that several labelled\ntied: 1 row" in run("status job").out
    )
    people = json.loads(run("status job --json").out)["people"]
    assert people == {"labels": {"ann": 2, "bob": 2}, "shared": 2, "agreement": 0.5, "tied": 1}
    assert run("audit job").rows[0]["given"] == "ann: cat | bob: owl"
    assert [run(f"undo job {option}").code for option in ("", "--annotator ann", "--annotator ann")] == [
        1,
        0,
        4,
    ]
    assert read_given_labels(Project(labeled_job))["0012"] == "owl"


def test_classes_are_listed_edited_and_restored(run, labeled_job):
    before = run("classes job").out
    assert before == " 4  cat\n 4  dog\n 4  owl\n"
    for edit in ("--add eel", "--rename cat tiger", "--merge dog owl tiger"):
        assert run(f"classes job {edit}")[:2] == (0, "")
    assert run("classes job").out == "12  tiger  (formerly cat, dog, owl)\n 0  eel\n"
    assert "no new answers" in run("teach job answers.csv").err
    assert "reverted the merger of 'dog' into 'tiger', the merger" in run("undo job").err
    assert run("undo job").code == run("undo job").code == 0
    assert run("classes job").out == before


def test_outdated_label_studio_interface_warns(run, labeled_job):
    run("label-studio-config job")
    assert "interface" not in run("next job --format label-studio").err
    run("classes job --rename cat tiger")
    assert "interface was written without 'tiger'" in run("pending job --out tasks.json").err
    run("label-studio-config job")
    assert "interface" not in run("pending job --format label-studio").err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option(run, encoding):
    Path("pool.csv").write_text("id,x\né,1\nb,2\nc,3\n", encoding=encoding)
    Path("more.csv").write_text("id,x\nü,4\n", encoding=encoding)
    Path("a.csv").write_text("id,label\né,thé\nü,€\n", encoding=encoding)
    for line in ("init job --features pool.csv", "add job --features more.csv", "teach job a.csv"):
        assert run(f"{line} --encoding {encoding}").code == 0
    assert read_given_labels(Project("job")) == {"é": "thé", "ü": "€"}


def test_workbook_round_trip(run, labeled_job):
    run("classes job --add 1-2")
    assert run("next job -n 2 --out sheet.xlsx").code == 0
    book = openpyxl.load_workbook("sheet.xlsx")
    assert {"owl", "1-2"} <= {cell for sheet in book.worksheets[1:] for row in sheet.values for cell in row}
    sheet = book.worksheets[0]
    sheet.cell(2, sheet.max_column, "1-2")
    book.save("sheet.xlsx")
    assert run("teach job sheet.xlsx").code == 0
    assert read_given_labels(Project(labeled_job))[sheet["A2"].value] == "1-2"


def test_checks_are_drawn_taught_and_reported(run, labeled_job):
    assert "measured error: none yet" in run("status job").out
    assert "nothing can be certified" in run("export job --max-error 0.1").err
    rows = run("next job -n 50 --check").rows
    assert not any(row["suggestion"] or row["confidence"] for row in rows)
    write_answers(Path("checks.csv"), {row["id"]: get_true_label(row["id"]) for row in rows})
    assert "recorded 50 checks" in run("teach job checks.csv").err
    assert "was not drawn as a check" in run("teach job answers.csv --check").err
    status = json.loads(run("status job --json").out)
    measured = status["measured"]
    assert (status["labelled"], status["checked"], measured["current"]) == (12, 50, True)
    assert f"95% interval {measured['low']:.1%} to {measured['high']:.1%}" in run("status job --plot").out
    assert json.loads(run("status job --json --level 0.9999").out)["measured"]["high"] > measured["high"]
    for _ in range(2):
        result = run("export job --max-error 0.1 --show --out labels.csv")
        assert result.code == run("report job").code == 0
    table = pd.read_csv("labels.csv")
    assert f"{table['certified'].sum()} of 90 rows" in result.err
    assert table["text"][7] == "item 0007"
    assert f"{measured['high']:.1%}" in Path("report.html").read_text(encoding="utf-8")
    Path("mine.html").write_text("<p>mine")
    assert "is not an earlier report" in run("report job --out mine.html").err


def test_hints_allow_export_without_labels(run, job):
    write_answers(Path("guesses.csv"), get_true_labels(range(90)))
    assert "30 of 90 guesses name no declared class" in run("hint job guesses.csv").err
    run("classes job --add owl")
    assert "recorded 90 guesses" in run("hint job guesses.csv").err
    assert {row["source"] for row in run("export job").rows} == {"inferred"}
    assert json.loads(run("status job --json").out)["estimate"]["labels"] == 0
    assert (
        run("status job --plot").code == run("next job --recheck").code == run("hint job --clear").code == 0
    )
    assert "teach some first" in run("export job").err


def test_reader_options(run):
    Path("pool.csv").write_text('Houses, March\nid;area;note\na;1.020;"big\nb;980;small\nc;990;small\n')
    Path("prices.csv").write_text("Prices\nid;label\na;262.500\n")
    options = "--skip-rows 1 --decimal-comma"
    assert run(f"init job --features pool.csv --target number {options} --quoting none").code == 0
    assert run(f"teach job prices.csv {options}").code == 0
    assert read_given_labels(Project("job")) == {"a": 262_500}
    assert run("teach job prices.csv --skip-rows 1 --decimal-point --overrule").code == 0
    assert read_given_labels(Project("job")) == {"a": 262.5}
    assert [(row["area"], row["note"]) for row in run("export job --given --show").rows] == [
        ("1.020", '"big')
    ]


def test_edges_with_node_features(run):
    write_pool(Path("nodes.csv"), 30)
    write_csv(
        Path("edges.csv"), [["source", "target"], *([f"{row:04d}", f"{row + 3:04d}"] for row in range(27))]
    )
    write_answers(Path("answers.csv"), get_true_labels(range(3)))
    assert run("init job --edges edges.csv --features nodes.csv --show text").code == 0
    assert run("teach job answers.csv").code == 0
    assert {row["id"]: row["label"] for row in run("export job").rows} == get_true_labels(range(30))


def test_device_option(run, labeled_job):
    assert run("export job --device cpu") == run("export job")
    for line in ("export job --device abacus", "init other --features pool.csv --device abacus"):
        result = run(line)
        assert (result.code, "abacus" in result.err) == (1, True)


def test_undo_of_numbered_change(run, labeled_job):
    number = re.search(r"undo --change (\d+)", run("classes job --rename cat tiger").err)[1]
    run("classes job --add eel")
    assert f"change {number}: the renaming of 'cat' to 'tiger'" in run("classes job").err
    assert run(f"undo job --change {number}").code == 0
    assert set(Project("job").classes) == {"cat", "dog", "owl", "eel"}


def test_several_text_columns_with_features(run, text_encoder):  # noqa: F811
    rows = [[row, f"parcel {row}", f"The parcel is {row} days late.", 10 * row] for row in range(20)]
    write_csv(Path("table.csv"), [["id", "title", "abstract", "amount"], *rows])
    assert run("init job --embed title,abstract --features table.csv").code == 0
    assert {"title", "abstract", "amount"} <= run("next job -n 1").rows[0].keys()
