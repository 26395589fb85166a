"""Commands that are killed, run out of disk or run concurrently.

Each command is a fork of one warmed process, so that a trial costs milliseconds. The functions
here run in a fresh interpreter, as forking the test runner with its threads would not be safe.
"""

import os
import random
import resource
import select
import shutil
import signal
import sqlite3
import sys
import time
import traceback
from collections import Counter
from contextlib import chdir, closing
from pathlib import Path

from sparseharmonic.app.cli import main
from sparseharmonic.app.project import Project

CLASSES = ["cat", "dog", "owl"]
COMMAND_LINES = {
    "init": "init job --features pool.csv --show text",
    "teach": "teach job answers.csv",
    "add": "add job --features more.csv",
    "undo": "undo job",
}
RECOVERED_STATES = set()  # On-disk states from which work has already been resumed.
ACKNOWLEDGEMENTS = {"init": "created job", "teach": "recorded 40", "add": "added 20", "undo": "reverted 6"}


class ForkedProcess:
    """Runs ``work`` in a fork, with stdout and stderr in one pipe."""

    def __init__(self, work, max_file_size=resource.RLIM_INFINITY):
        self.pipe, write_end = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            code = 99
            try:
                sys.stdout = sys.stderr = open(write_end, "w", buffering=1)  # noqa: SIM115
                resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
                code = work() or 0
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stderr.flush()
                os._exit(code)
        os.close(write_end)

    def wait_for_result(self):
        with open(self.pipe, encoding="utf-8") as stream:
            text = stream.read()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]), text


def create_template():
    """Create the initial project, which also imports all the code."""
    project = Project.create("start", "pool.csv", show="text")
    for rows in (range(6), range(6, 12)):
        project.teach({f"{row:04d}": CLASSES[row % 3] for row in rows})
    project.next(2)
    Project(shutil.copytree("start", "job")).add("more.csv")
    Project("job").status(refresh=True)


def reset_project(command):
    shutil.rmtree("job", ignore_errors=True)
    if command != "init":
        shutil.copytree("start", "job")


def read_state():
    """Open the project as the next command would, and return its rows and answers."""
    if not Path("job").exists():
        return None
    project = Project("job")
    with closing(sqlite3.connect("job/project.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return project.status().rows, {int(row.id): row.label for row in project.answers()}


def measure_command(command):
    """Return the state before and after a command, and how long it takes."""
    reset_project(command)
    before, started = read_state(), time.perf_counter()
    code, text = ForkedProcess(lambda: main(COMMAND_LINES[command].split())).wait_for_result()
    seconds = time.perf_counter() - started
    assert code == 0, text
    assert ACKNOWLEDGEMENTS[command] in text
    return before, read_state(), seconds


def check_recovery(command, before, after, text):
    """Assert that the command was atomic and that work resumes without repair. Return whether it was applied."""
    actual = read_state()
    assert actual == after if ACKNOWLEDGEMENTS[command] in text else actual in (before, after), text

    def resume_work():
        return (actual == before and main(COMMAND_LINES[command].split())) or main(["next", "job", "-n", "1"])

    files = [(path, path.stat().st_size) for path in sorted(Path("job").rglob("*"))]
    if (signature := (command, actual == after, *files)) not in RECOVERED_STATES:
        code, output = ForkedProcess(resume_work).wait_for_result()
        assert code == 0, output
        assert "warning" not in output, output
        assert read_state() == after
        RECOVERED_STATES.add(signature)
    return "applied" if actual == after else "not applied"


def kill_at_random(directory, command, kills):
    rng, outcomes = random.Random(command), Counter()
    with chdir(directory):
        create_template()
        before, after, seconds = measure_command(command)
        while outcomes["killed"] < kills:
            reset_project(command)
            child = ForkedProcess(lambda: main(COMMAND_LINES[command].split()))
            select.select([], [], [], rng.uniform(0, seconds))
            os.kill(child.pid, signal.SIGKILL)
            code, text = child.wait_for_result()
            assert code in (0, -signal.SIGKILL), text
            outcomes["killed"] += code != 0
            outcomes[check_recovery(command, before, after, text)] += 1
            # Adapt to the machine's speed, so that the kills cover the whole run.
            seconds *= 1.03 if code else 0.85
    return outcomes


def run_with_full_disk(directory, command):
    """Run with increasing values of RLIMIT_FSIZE, under which writes fail as they do on a full disk."""
    outcomes = Counter()
    with chdir(directory):
        create_template()
        before, after, _ = measure_command(command)
        for max_file_size in [0, 600, 2_000, 6_000, 12_000, 20_000, 30_000, 45_000, 10_000_000]:
            reset_project(command)
            code, text = ForkedProcess(
                lambda: main(COMMAND_LINES[command].split()), max_file_size
            ).wait_for_result()
            outcome = check_recovery(command, before, after, text)
            assert (code, outcome) in [(0, "applied"), (3, "not applied")], text
            assert not list(Path().rglob("*.partial"))
            outcomes[outcome] += 1
    return outcomes


def run_concurrently(directory, annotator_count, round_count):
    """Return the ids that were acknowledged to the annotators, and the final state."""

    def label_rows():
        project = Project("job")
        for _ in range(round_count):
            change = project.teach({item.id: CLASSES[int(item.id) % 3] for item in project.next(2)})
            for name in change.answers:
                print("answered", name)

    with chdir(directory):
        create_template()
        reset_project("teach")
        children = [ForkedProcess(label_rows) for _ in range(annotator_count)] + [
            ForkedProcess(lambda: main(COMMAND_LINES["add"].split()))
        ]
        results = [child.wait_for_result() for child in children]
        assert [code for code, _ in results] == [0] * len(children), results
        lines = [line for _, text in results for line in text.splitlines()]
        return [int(line.split()[1]) for line in lines if line.startswith("answered")], read_state()
