"""Importing a framework that may not be installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_module(module: str, requirement: str) -> Iterator[None]:
    """Add the install command to the error if the imports in this block cannot find ``module``."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module:
            raise
        raise ModuleNotFoundError(
            f"this adapter needs {module}, which is not installed: pip install {requirement}", name=module
        ) from error
