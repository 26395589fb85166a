"""Slow tasks, which run off the request threads. A single thread owns the model."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

_FIRST_POLL_TIMEOUT_SECONDS = 0.25
_POLL_TIMEOUT_SECONDS = 1.0
_JOB_EXPIRY_SECONDS = 60.0
_MAX_JOB_COUNT = 200


class _Job(NamedTuple):
    future: Future[Any]
    last_poll_time: float


class JobQueue:
    """The client polls a job under one key until its result is ready."""

    def __init__(self) -> None:
        self._model_executor = ThreadPoolExecutor(1, "model")
        self._background_executor = ThreadPoolExecutor(4, "background")
        self._lock = threading.Lock()
        self._jobs: dict[Hashable, _Job] = {}
        self._model_activity = ""

    def submit_model_task(self, activity: str, task: Callable[[], Any]) -> Future[Any]:
        """Queue ``task`` on the model's thread. ``activity``, such as "choosing items", is shown to waiting users."""

        def run_task() -> Any:
            self._model_activity = activity
            return task()

        return self._model_executor.submit(run_task)

    def poll_result(self, key: Hashable, activity: str, task: Callable[[], Any], *, uses_model: bool) -> Any:
        """Start ``task`` if ``key`` is new. Return its result, or ``{"waiting": message}`` after a timeout."""
        with self._lock:
            self._cancel_expired_jobs()
            if job := self._jobs.get(key):
                future = job.future
            elif len(self._jobs) >= _MAX_JOB_COUNT:
                raise TimeoutError(f"{_MAX_JOB_COUNT} requests are waiting already; try again in a minute")
            elif uses_model:
                future = self.submit_model_task(activity, task)
            else:
                future = self._background_executor.submit(task)
            self._jobs[key] = _Job(future, time.monotonic())
        if not wait([future], _POLL_TIMEOUT_SECONDS if job else _FIRST_POLL_TIMEOUT_SECONDS).done:
            if uses_model and not future.running():
                return {"waiting": f"Waiting for the model, which is {self._model_activity}…"}
            return {"waiting": f"{activity.capitalize()}…"}
        with self._lock:
            self._jobs.pop(key, None)
        return future.result()

    def shutdown(self, *, wait: bool = False) -> None:
        """Cancel the queued tasks. With ``wait``, block until the running ones have finished."""
        for executor in (self._model_executor, self._background_executor):
            executor.shutdown(wait=wait, cancel_futures=True)

    def _cancel_expired_jobs(self) -> None:
        for key, job in list(self._jobs.items()):
            if time.monotonic() - job.last_poll_time > _JOB_EXPIRY_SECONDS:
                job.future.cancel()
                del self._jobs[key]
