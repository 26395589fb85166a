"""The thread count, and the one thread pool that all packages share."""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context
from functools import cache, lru_cache
from numbers import Integral

from sparseharmonic._utils.blas_threads import is_blas_limited, limit_blas_threads

_thread_count: int | None = None


def set_threads(count: int | None) -> None:
    """Set the number of threads for neighbour search, solves and scoring.

    Queries and the default graph do not depend on the thread count. During a call into the package,
    BLAS is limited to one thread.

    Parameters
    ----------
    count : int or None
        ``None`` restores the default, which is the number of CPUs that the process may use.

    Raises
    ------
    ValueError
        If ``count`` is neither a positive integer nor ``None``.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.set_threads(1)
    >>> sh.set_threads(None)
    """
    global _thread_count
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise ValueError(f"count, the number of threads, must be a positive integer or None, got {count!r}")
    _thread_count = None if count is None else int(count)


def get_threads() -> int:
    """Return the number of threads in use, including the calling thread."""
    return _thread_count or _count_cpus()


def submit_task(function: Callable[[], None]) -> Future[None]:
    """Queue ``function`` on the shared pool. The pool may be busy, so never wait for a task that has not started."""
    return _get_pool(max(get_threads() - 1, 1), os.getpid()).submit(copy_context().run, function)


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_threads: int = sys.maxsize
) -> list[Result]:
    """Return ``[function(item) for item in items]``, computed by the calling thread and the shared pool.

    Calls may be nested. No further item starts after an exception, and that of the first failed item is raised.
    """
    tasks = list(enumerate(items))
    worker_count = min(get_threads(), max_threads, len(tasks)) - 1
    if worker_count <= 0:
        return [function(item) for _, item in tasks]
    pending = tasks[::-1]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}
    blas_context = limit_blas_threads if is_blas_limited() else nullcontext

    def run_pending() -> None:
        while not errors:
            try:
                index, item = pending.pop()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as error:
                errors[index] = error

    def run_worker() -> None:
        with blas_context():
            run_pending()

    futures = [submit_task(run_worker) for _ in range(worker_count)]
    try:
        run_pending()
    finally:
        pending.clear()
        for future in futures:
            if not future.cancel():
                future.result()
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(tasks))]


def split_range(total: int, size: int) -> list[slice]:
    """Split ``range(total)`` into consecutive slices of at most ``size`` elements."""
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


@cache
def _count_cpus() -> int:
    """Count the CPUs within the affinity mask and the cgroup quota of the process."""
    from joblib import cpu_count

    return int(cpu_count())


@lru_cache(maxsize=1)
def _get_pool(worker_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return the pool, which is replaced after ``set_threads`` and after a fork. An evicted pool's threads exit."""
    return ThreadPoolExecutor(worker_count, thread_name_prefix="sparseharmonic")
