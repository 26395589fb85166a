"""Numbers and tags through the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.app.project import Project

X = np.random.default_rng(0).normal(size=(120, 3)).round(3)
TRUE_LABELS = {
    "number": [f"{1e-5 * x:.9f}" for x in X[:, 0]],
    "tags": [";".join(name for name, x in zip("abc", row, strict=True) if x > 0.5) or "none" for row in X],
}


def init_project(run, target):
    pd.DataFrame(X, columns=list("xyz")).rename_axis("id").to_csv("pool.csv")
    assert run(f"init job --features pool.csv --target {target}").code == 0


def label_sheet(run, target, options):
    sheet = pd.DataFrame(run(f"next job {options}").rows)
    sheet.assign(label=[TRUE_LABELS[target][int(name)] for name in sheet["id"]]).to_csv(
        "sheet.csv", index=False
    )
    assert run("teach job sheet.csv").code == 0
    return sheet


@pytest.mark.parametrize("target", ["number", "tags"])
def test_every_command_and_format(run, target):
    init_project(run, target)
    label_sheet(run, target, "-n 20")
    assert all(label_sheet(run, target, "-n 10")["suggestion"])
    label_sheet(run, target, "-n 30 --check")
    assert run("goal job --max-error 0.3" + " --tolerance 5e-6" * (target == "number")).code == 0
    assert "wrong if" in run("status job").out
    assert json.loads(run("status job --json").out)["measured"]["checked"] == 30
    assert len(run("audit job -n 3").rows) == 3
    assert run("report job").code == 0
    assert {"number": "Median", "tags": "By tag"}[target] in Path("report.html").read_text(encoding="utf-8")

    Path("new").mkdir()
    pd.read_csv("pool.csv").assign(id=lambda frame: frame["id"] + 500).to_parquet("new/0.parquet")
    assert run("predict job --features new --out predicted").code == 0
    predicted = pd.read_parquet("predicted/0.parquet")["label"]
    assert [np.asarray(label).tolist() for label in predicted] == Project("job").predict(X)["label"].tolist()
    assert run(f"init copy --features pool.csv --target {target}").code == 0
    for name in ("all.csv", "all.jsonl", "all.parquet"):
        assert [run(f"export job --given --out {name}").code for _ in range(2)] == [0, 0]
        assert run(f"teach copy {name}").code == 0
        assert Project("copy").export(given=True)["label"].equals(Project("job").export(given=True)["label"])
        run("undo copy")
    assert run("add job --features new/0.parquet").code == 0
    assert all(row["label"] for row in run("export job").rows)


def test_numeric_goal_requires_tolerance_and_changing_it_ends_round(run):
    init_project(run, "number")
    label_sheet(run, "number", "-n 10")
    label_sheet(run, "number", "-n 10 --check")
    for line in ("goal job --max-error 0.1", "export job --max-error 0.1"):
        assert (result := run(line)).code == 1
        assert "goal --tolerance" in result.err
    assert "goal --tolerance" in run("status job").out
    assert run("report job").code == 0
    assert all(row["low"] and not row["confidence"] for row in run("export job").rows)
    run("goal job --tolerance 1")
    assert Project("job").measure().error == 0
    assert "labels" in run("goal job --tolerance 2").err
    status = Project("job").status()
    assert (status.labelled, status.checked, status.tolerance) == (len(Project("job").answers()), 0, 2)


def test_goal_options_are_never_misread_or_ignored(run, capsys):
    init_project(run, "number")
    for options, message in (("--tolerance 1,250", "ambiguous"), ("--level 0.99", "needs --max-error")):
        with pytest.raises(SystemExit):
            run(f"goal job {options}")
        assert message in capsys.readouterr().err
    run("goal job --tolerance 1,25 --max-error 0.1")
    run("goal job --level 0.99")
    status = Project("job").status(refresh=True)
    assert (status.tolerance, status.goal.max_error, status.goal.level) == (1.25, 0.1, 0.99)


@pytest.mark.parametrize("target", ["number", "tags"])
def test_label_studio_accepts_the_interface_and_the_tasks(run, target):
    interface = pytest.importorskip("label_studio_sdk.label_interface").LabelInterface
    init_project(run, target)
    label_sheet(run, target, "-n 20")
    tasks = json.loads(run("next job --format label-studio").out)
    (parsed_interface := interface(run("label-studio-config job").out)).validate()
    assert all(parsed_interface.validate_prediction(task["predictions"][0]) for task in tasks)
