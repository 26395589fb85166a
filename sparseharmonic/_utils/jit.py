"""The decorators that compile all Numba kernels."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from numbers import Number
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.extending import is_jitted

from sparseharmonic._utils import simd


def jit_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile ``function`` on first use: serial, without the GIL, and cached on disk where possible.

    Kernels run concurrently on the shared thread pool. That keeps results independent of the thread count,
    and avoids Numba's built-in threading layers, none of which is both fork-safe and thread-safe.
    """
    return _compile_function(function)


def jit_reduction_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like ``jit_kernel``, but sums may be reassociated for vectorisation, so rounding depends on the CPU."""
    return _compile_function(function, fastmath={"reassoc", "contract"})


def _compile_function(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    # Numba names a cache file after the function, and invalidates it only if the function's own file changes.
    function.__qualname__ += f"_{_compute_cache_key(function)}"
    # The C wrapper is needed only to pass a kernel as a first-class function.
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable cache directory.
        return numba.njit(**options)(function)


def _compute_cache_key(function: Callable[..., Any]) -> str:
    """Return a digest of the kernel's file, of ``simd.py``, and of the kernels and constants in its globals."""
    paths = function.__code__.co_filename, simd.__file__
    parts = [*map(_hash_file, paths), *_find_dependencies(function.__globals__)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _find_dependencies(namespace: dict[str, Any], is_nested: bool = False) -> Iterator[Any]:
    """Yield the globals that Numba would compile into a kernel. A kernel's name includes its own cache key."""
    for name, value in namespace.items():
        if is_jitted(value):
            yield value.py_func.__qualname__
        elif name.isupper() and isinstance(value, Number | tuple):
            yield name, value
        elif not is_nested and isinstance(value, ModuleType) and value.__name__.startswith("sparseharmonic."):
            yield from _find_dependencies(vars(value), is_nested=True)


@cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest() if Path(path).is_file() else b""
