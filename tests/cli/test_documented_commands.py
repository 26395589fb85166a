"""The shell examples of the README and of the tutorial, run as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli import oracle
from tests.embeddings.conftest import text_encoder  # noqa: F401
from tests.test_docs import ROOT, find_code_blocks

pytestmark = pytest.mark.usefixtures("text_encoder")


def run_script(script, directory):
    """Run the script, with an oracle that fills in each sheet and replaces the page."""
    oracle_command = f'"{sys.executable}" "{oracle.__file__}"'
    script = re.sub(r"(?m)^sparseharmonic teach job (\S+)", rf"{oracle_command} \1\n\g<0>", script)
    script = script.replace("sparseharmonic serve", oracle_command)
    shutil.copytree(ROOT / "examples", directory / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def compute_error_rate(directory):
    labels = oracle.read_rows(directory / "labels.csv")
    assert len(labels) == 60
    return sum(row["label"] != oracle.get_true_label(row["id"]) for row in labels) / 60


def test_readme_commands_label_the_texts(tmp_path):
    _install_and_test, *examples = find_code_blocks("README.md", "sh")
    run_script("".join(examples), tmp_path)
    assert compute_error_rate(tmp_path) <= 0.25


def test_tutorial_commands_give_true_claim(tmp_path):
    printed = run_script("".join(find_code_blocks("docs/tutorial.md", "sh")), tmp_path)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    claimed = re.search(r"With 95% confidence, at most ([\d.]+)% of the 60 labels are wrong", report)
    assert compute_error_rate(tmp_path) <= float(claimed[1]) / 100 <= 0.2
    assert re.search(r"^N1,delivery,", printed, re.MULTILINE)
