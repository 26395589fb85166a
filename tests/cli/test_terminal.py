"""``label``, driven through a real pseudo-terminal."""

import os
import queue
import re
import select
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from sparseharmonic.app.cli.terminal import assign_keys
from sparseharmonic.app.project import Project, ProjectService, session
from tests.project.pools import generate_blobs, get_true_label, get_true_labels, read_given_labels

termios = pytest.importorskip("termios")


class Terminal:
    def __init__(self, project, *options):
        master, self.slave = os.openpty()
        self._master = os.fdopen(master, "r+b", buffering=0)
        command = [sys.executable, "-m", "sparseharmonic", "label", project.path, *options]
        self.process = subprocess.Popen(command, stdin=self.slave, stdout=subprocess.PIPE, stderr=self.slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        self._master.close()
        os.close(self.slave)

    def hang_up(self):
        self._master.close()
        self.process.send_signal(signal.SIGHUP)

    def send_keys(self, keys, until="[q] quit\r\n"):
        """Send keys and return the output up to ``until``, by default the end of the next prompt."""
        self._master.write(keys.encode())
        screen = b""
        while until.encode() not in screen:
            assert select.select([self._master], [], [], 300)[0], screen
            screen += self._master.read(4096)
        return screen.decode()


def parse_item_id(screen):
    return re.search(r"--- (.*) ---", screen)[1]


@pytest.fixture
def project(tmp_path):
    ids, features, _ = generate_blobs(60)
    items = pd.DataFrame({"id": ids, "text": "\x1b[2Jhello\x07"})
    return Project.create(tmp_path / "job", features, items=items, classes=["cat", "dog"])


def test_keys_label_skip_undo_and_create_classes(project):
    with Terminal(project) as terminal:
        screen = terminal.send_keys("")
        assert r"text: \x1b[2Jhello\x07" in screen
        assert "[1] cat  [2] dog" in screen
        first = parse_item_id(screen)
        second = parse_item_id(terminal.send_keys("1"))
        assert read_given_labels(project) == {first: "cat"}
        assert parse_item_id(terminal.send_keys("u")) == first
        assert parse_item_id(terminal.send_keys("2")) == second
        third = parse_item_id(terminal.send_keys("s"))
        terminal.send_keys("n", until="go back): ")
        assert "Make 'émeu' a new class?" in terminal.send_keys("émeu\n", until="[n] no\r\n")
        screen = terminal.send_keys("y")
        assert "[3] émeu" in screen
        fourth = parse_item_id(screen)
        terminal.send_keys("n", until="go back): ")
        assert "Did you mean 'cat'?" in terminal.send_keys("CAT\n", until="another class\r\n")
        screen = terminal.send_keys("y")
        fifth, suggestion = parse_item_id(screen), re.search(r"\[Enter\] (\w+)", screen)[1]
        terminal.send_keys("\r")
        terminal.send_keys("q", until="recorded 5 answers")
        assert terminal.process.communicate() == (b"", None)
        assert terminal.process.returncode == 0
    assert read_given_labels(project) == {first: "dog", third: "émeu", fourth: "cat", fifth: suggestion}
    status = project.status()
    assert (status.skipped, status.pending, status.estimate.current) == (1, 0, True)


def test_search_shows_positives_and_progress(project):
    project.teach(get_true_labels([0, 1]))
    with Terminal(project, "--find", "dog") as terminal:
        screens = [terminal.send_keys(keys) for keys in ("", "2", "2", "2")]
        terminal.send_keys("q", until="recorded 3 answers")
    assert [get_true_label(parse_item_id(screen)) for screen in screens] == ["dog"] * 4
    assert "Found 4 of “dog”" in screens[-1]


def test_one_character_class_gets_its_key():
    keys = {"1": "cat"}
    assign_keys(keys, ["cat", "dog", "7", "2", "B", "1", "q"])
    assert keys == {"1": "cat", "7": "7", "2": "2", "b": "B", "3": "dog", "4": "1", "5": "q"}


def test_sigterm_releases_rows_and_restores_terminal(project):
    project.teach(get_true_labels(range(59)))
    with Terminal(project) as terminal:
        terminal.send_keys("")
        assert not termios.tcgetattr(terminal.slave)[3] & termios.ECHO
        assert "No row is left" in terminal.send_keys("3")
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.process.wait() == 130
        assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    assert project.undo().answers == get_true_labels([59])
    assert project.pending() == []


def test_sighup_releases_rows(project):
    with Terminal(project) as terminal:
        terminal.send_keys("")
        assert project.pending()
        terminal.hang_up()
        terminal.process.wait()
    assert project.pending() == []


def test_leases_expire_after_sigkill(project, monkeypatch):
    with Terminal(project) as terminal:
        terminal.send_keys("")
    assert project.pending()
    later = time.time() + session.LEASE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert project.pending() == []


def test_running_session_renews_leases(project, monkeypatch):
    service = ProjectService(project.path)
    clock, renewals, renew = [time.time()], queue.Queue(), service.renew
    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(session, "LEASE_SECONDS", 0.04)
    monkeypatch.setattr(
        service, "renew", lambda *args, **kwargs: renewals.put((clock[0], renew(*args, **kwargs)))
    )
    with session.LabelingSession(service) as labeling_session:
        item = labeling_session.get_current_item()
        clock[0] += 1000
        while (renewal := renewals.get(timeout=300))[0] != clock[0] or not renewal[1]:
            pass
        assert item.id in [pending.id for pending in project.pending()]


def test_many_classes_are_selected_by_probability_or_name(project):
    project.add_classes(["top_up_failed", "top_up_limits", *(f"class {number}" for number in range(73))])
    project.teach(get_true_labels(range(9)))
    with Terminal(project, "--annotator", "ann") as terminal:
        screen = terminal.send_keys("")
        top_classes = re.search(r"most likely: (\w+) \d+%, (\w+) \d+%", screen)
        assert f"[1] {top_classes[1]}  [2] {top_classes[2]}" in screen
        first, second = parse_item_id(screen), parse_item_id(terminal.send_keys("2"))
        terminal.send_keys("n", until="go back): ")
        assert "Did you mean 'top_up_failed'?" in terminal.send_keys("top_up_f\n", until="another class\r\n")
        terminal.send_keys("n", until="[n] no\r\n")
        assert parse_item_id(terminal.send_keys("n")) == second
        terminal.send_keys("/", until="go back): ")
        assert "[2] top_up_limits" in terminal.send_keys("top up\n", until="another class\r\n")
        terminal.send_keys("2")
        terminal.send_keys("q", until="recorded 2 answers")
    labels = {each.id: each.label for each in project.answers(annotator="ann")}
    assert (labels, len(project.classes)) == ({first: top_classes[2], second: "top_up_limits"}, 78)


def test_checks_have_no_suggestion_and_do_not_train(project):
    project.teach(get_true_labels(range(9)))
    with Terminal(project, "--check") as terminal:
        screen = terminal.send_keys("")
        assert "a random check" in screen
        assert not re.search("most likely|Enter|%", screen.partition("---")[2])
        terminal.send_keys("2")
        terminal.send_keys("q", until="on 1 check")
    latest = project.answers(1)[0]
    assert (latest.id, latest.label, latest.check) == (parse_item_id(screen), "dog", True)
    assert (project.status().labelled, project.pending()) == (9, [])


def test_number_entry(tmp_path):
    project = Project.create(tmp_path / "job", generate_blobs(60)[1], target="number")
    with Terminal(project) as terminal:
        first = parse_item_id(terminal.send_keys(""))
        assert "Not recorded" in terminal.send_keys("3 sq\n")
        terminal.send_keys("-2,7", until="-2,7")
        second = parse_item_id(terminal.send_keys("\x7f5\n"))
        terminal.send_keys("s")
        assert {each.id: each.label for each in project.answers()} == {first: "-2.5", second: "?"}
        assert parse_item_id(terminal.send_keys("u")) == second


def test_keys_toggle_tags(tmp_path):
    project = Project.create(tmp_path / "job", generate_blobs(60)[1], target="tags", classes=["cat", "dog"])
    with Terminal(project) as terminal:
        end = "then Enter.\r\n"
        first = parse_item_id(terminal.send_keys("", until=end))
        terminal.send_keys("121", until="Enter saves: dog\r\n")
        terminal.send_keys("n", until="go back): ")
        terminal.send_keys("emu\n", until="[n] no\r\n")
        terminal.send_keys("y", until="Enter saves: dog, emu\r\n")
        second = parse_item_id(terminal.send_keys("\n", until=end))
        terminal.send_keys("-", until=end)
        assert read_given_labels(project) == {first: ["dog", "emu"], second: []}


def test_table_columns_are_shown_and_outlier_needs_confirmation(tmp_path):
    houses = pd.DataFrame({"area": range(100, 160), "town": ["Ayr", "Ely"] * 30})
    project = Project.create(tmp_path / "job", houses, target="number")
    project.teach({row: 250_000 + 1000 * row + 30_000 * (row % 4) for row in range(0, 60, 7)})
    with Terminal(project, "--annotator", "ann") as terminal:
        id = parse_item_id(screen := terminal.send_keys(""))
        assert f"area: {100 + int(id)}\r\ntown: {houses['town'][int(id)]}" in screen
        assert "312.5 is far from the model's range" in terminal.send_keys("312.500\n", until="[n] no\r\n")
        assert parse_item_id(terminal.send_keys("n")) == id
        assert "Saved as 312,500." in terminal.send_keys("312,500\n")
        assert "[,] save 298500" in terminal.send_keys("298.500\n", until="[n] no\r\n")
        assert "Saved as 298,500." in terminal.send_keys(",")
    assert {row.label for row in project.answers(annotator="ann")} == {"312500", "298500"}
