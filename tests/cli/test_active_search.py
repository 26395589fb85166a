"""``--find`` in the commands."""

import json
from pathlib import Path

from tests.project.pools import get_true_label, write_answers


def test_next_and_status_report_search_progress(run, job):
    write_answers(Path("first.csv"), {"0001": "dog"})
    run("teach job first.csv")
    result = run("next job --find dog -n 6")
    assert [get_true_label(row["id"]) for row in result.rows] == ["dog"] * 6
    assert "Found 1 of “dog”" in result.err
    assert "random checks" in run("status job --find dog").out
    assert json.loads(run("status job --find dog --json").out)["found"] == 1
    assert run("next job --find dgo").code == 1
