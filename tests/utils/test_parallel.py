import multiprocessing
import threading

import numpy as np
import pytest

from sparseharmonic._utils import parallel
from sparseharmonic._utils.parallel import get_threads, set_threads, thread_map


@pytest.fixture(autouse=True)
def three_threads():
    set_threads(3)
    yield
    set_threads(None)


def map_on_all_threads(function):
    barrier = threading.Barrier(get_threads(), timeout=30)
    return thread_map(lambda _: (barrier.wait(), function())[1], range(get_threads()))


def test_default_thread_count_is_not_capped(monkeypatch):
    monkeypatch.setattr(parallel, "_count_cpus", lambda: 24)
    set_threads(None)
    assert len(set(map_on_all_threads(threading.current_thread))) == 24


def test_threads_persist_between_calls():
    assert set(map_on_all_threads(threading.current_thread)) == set(
        map_on_all_threads(threading.current_thread)
    )


def test_nested_calls_return_results_in_order():
    result = thread_map(lambda row: thread_map(lambda column: 7 * row + column, range(7)), range(9))
    np.testing.assert_array_equal(result, np.arange(63).reshape(9, 7))


def test_first_exception_is_raised_and_stops_remaining_items():
    started = []

    def fail_from_third(index):
        started.append(index)
        if index >= 2:
            raise KeyError(index)

    with pytest.raises(KeyError, match=r"^2$"):
        thread_map(fail_from_third, range(100))
    assert len(started) <= 5


def test_workers_inherit_numpy_error_state():
    with np.errstate(over="raise"):
        assert map_on_all_threads(lambda: np.geterr()["over"]) == ["raise"] * 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_process_gets_its_own_pool():
    map_on_all_threads(int)
    process = multiprocessing.get_context("fork").Process(target=map_on_all_threads, args=(int,))
    process.start()
    process.join(60)
    assert process.exitcode == 0


@pytest.mark.parametrize("count", [0, -1, 1.5, "2"])
def test_invalid_thread_count_raises(count):
    with pytest.raises(ValueError, match="positive integer"):
        set_threads(count)
