import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from sparseharmonic import ActiveLearner
from sparseharmonic._utils import blas_threads, parallel

OVERLAPPING_CALLERS_SCRIPT = """
import sys, numpy
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from sparseharmonic._utils.blas_threads import limit_blas_threads
def get_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
with limit_blas_threads():
    assert "scipy.linalg" not in sys.modules
import scipy.linalg  # SciPy loads a second BLAS library.
with ThreadPoolExecutor(1) as executor:
    executor.submit(threadpool_limits, 2).result()
(a, first), (b, second) = [(ThreadPoolExecutor(1), limit_blas_threads()) for _ in range(2)]
for thread, step in [(a, first.__enter__), (b, second.__enter__),
                     (a, lambda: first.__exit__(None, None, None)), (b, lambda: second.__exit__(None, None, None))]:
    thread.submit(step).result()
    print(b.submit(get_counts).result(), end="")
"""


def test_limit_is_held_until_the_last_overlapping_caller_exits():
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    process = subprocess.run(
        [sys.executable, "-c", OVERLAPPING_CALLERS_SCRIPT], env=environment, capture_output=True, text=True
    )
    assert process.stdout == "{1}{1}{1}{2}", process.stderr


def test_concurrent_learners_restore_the_blas_thread_count():
    def run_learner(seed):
        learner = ActiveLearner(np.random.default_rng(seed).random((300, 3)))
        for step in range(8):
            learner.teach(learner.query(), [step % 2])

    run_learner(0)  # This loads every library.
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        list(pool.map(run_learner, range(4)))
        assert threadpool_info() == before


class ThreadLocalController(threading.local):
    """A mock controller of one library that is built on OpenMP."""

    filepath, num_threads = "openmp", 4

    @property
    def lib_controllers(self):
        return [self]

    def select(self, filepath):
        return self

    @contextmanager
    def limit(self, limits):
        before, self.num_threads = self.num_threads, limits
        yield
        self.num_threads = before


def test_thread_local_limit_applies_to_workers(monkeypatch):
    library = ThreadLocalController()
    monkeypatch.setattr(blas_threads, "_get_controller", lambda _: library)
    monkeypatch.setattr(parallel, "_thread_count", 2)
    with blas_threads.limit_blas_threads():
        assert library.num_threads == 1
        assert parallel.thread_map(lambda _: library.num_threads, range(4)) == [1] * 4
    assert library.num_threads == 4
    assert parallel.thread_map(lambda _: library.num_threads, range(4)) == [4] * 4
