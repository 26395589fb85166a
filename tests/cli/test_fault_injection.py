"""No acknowledged answer is lost, and the project always opens."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.project.pools import get_true_labels, write_answers, write_pool

pytest.importorskip("resource")

COMMANDS = ["init", "teach", "add", "undo"]


@pytest.fixture(scope="module")
def interpreter():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)  # So that the new interpreter finds the module too.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield pool, importlib.import_module("fault_injection")


@pytest.fixture
def run_trial(interpreter, tmp_path):
    write_pool(tmp_path / "pool.csv", 60)
    write_pool(tmp_path / "more.csv", 20, 60)
    write_answers(tmp_path / "answers.csv", get_true_labels(range(12, 52)))
    pool, fault_injection = interpreter
    return lambda name, *arguments: pool.submit(getattr(fault_injection, name), tmp_path, *arguments).result()


@pytest.mark.parametrize("command", COMMANDS)
def test_command_is_atomic_under_sigkill(run_trial, command):
    outcomes = run_trial("kill_at_random", command, 50)
    assert outcomes["not applied"] > 0
    assert outcomes["applied"] > 0


@pytest.mark.parametrize("command", COMMANDS)
def test_command_is_atomic_on_full_disk(run_trial, command):
    outcomes = run_trial("run_with_full_disk", command)
    assert outcomes["not applied"] > 0
    assert outcomes["applied"] > 0


def test_concurrent_annotators_and_add_lose_nothing(run_trial):
    answered, (rows, answers) = run_trial("run_concurrently", 2, 8)
    assert len(set(answered)) == 2 * 8 * 2
    assert (rows, set(answers)) == (80, {*range(12), *answered})
