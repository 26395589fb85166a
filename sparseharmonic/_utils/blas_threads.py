"""Limit BLAS to one thread while the package's threads run, because idle BLAS threads spin on their cores.

A library's limit is either process-wide or, as with OpenMP, thread-local. In both cases threadpoolctl
lets only the thread that set a limit restore it. An owner thread therefore holds the process-wide limit
while any caller is active, and each caller also sets the thread-local limits that remain.
"""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

_lock = threading.Lock()
_process_limit = ExitStack()
_reference_count = 0
_thread_state = threading.local()


def is_blas_limited() -> bool:
    """Return whether the calling thread is inside ``limit_blas_threads``."""
    return getattr(_thread_state, "depth", 0) > 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread in the calling thread and in the workers of ``thread_map``."""
    global _reference_count
    with ExitStack() as stack:
        with _lock:
            _reference_count += 1
            _thread_state.depth = getattr(_thread_state, "depth", 0) + 1
            stack.callback(_release_reference)
            if _reference_count == 1 and _find_threaded_libraries():
                owner, limit = _process_limit.enter_context(ThreadPoolExecutor(1)), ExitStack()
                _process_limit.callback(lambda: owner.submit(limit.close).result())
                owner.submit(_apply_limit, limit).result()
            _apply_limit(stack)
        yield


@contextmanager
def numerical_context() -> Iterator[None]:
    """Make results independent of the BLAS thread count, and ignore floating-point underflow."""
    with limit_blas_threads(), np.errstate(under="ignore"):
        yield


def _release_reference() -> None:
    global _reference_count
    with _lock:
        _reference_count -= 1
        _thread_state.depth -= 1
        if _reference_count == 0:
            _process_limit.close()


def _apply_limit(stack: ExitStack) -> None:
    if paths := _find_threaded_libraries():
        stack.enter_context(_get_controller(len(sys.modules)).select(filepath=paths).limit(limits=1))


def _find_threaded_libraries() -> list[str]:
    """Return the paths of the libraries that would use several threads for a call from this thread."""
    libraries = _get_controller(len(sys.modules)).lib_controllers
    return [library.filepath for library in libraries if (library.num_threads or 1) > 1]


@lru_cache(maxsize=1)
def _get_controller(module_count: int) -> Any:
    """Library discovery takes milliseconds, so it is repeated only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _reset_after_fork() -> None:
    """Only the forking thread exists in the child process."""
    global _lock, _process_limit, _reference_count
    _lock, _process_limit = threading.Lock(), ExitStack()
    _reference_count = getattr(_thread_state, "depth", 0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
