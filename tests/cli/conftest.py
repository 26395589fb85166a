import csv
import io
from typing import NamedTuple

import pytest

from sparseharmonic.app.cli import main
from tests.project.pools import write_pool


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        return Result(main(line.split()), *capsys.readouterr())

    return run_command


@pytest.fixture
def job(run, tmp_path):
    write_pool(tmp_path / "pool.csv", 90)
    assert run("init job --features pool.csv --id-column id --show text --classes cat,dog")[:2] == (0, "")
    return tmp_path / "job"
