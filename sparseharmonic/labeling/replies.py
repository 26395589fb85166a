"""Calling a user's labeling function, synchronous or asynchronous, and parsing its replies."""

import asyncio
import inspect
import math
import os
import re
import threading
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Sized,
)
from concurrent.futures import CancelledError, Future
from functools import cache
from typing import Any

import numpy as np

from sparseharmonic.likelihoods.label_matching import ClassMatcher

_EXHAUSTED = object()
_EMPHASIS = re.compile(r"\*\*([^*]+)\*\*|`([^`]+)`")


@cache
def _start_event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """Return this process's background loop. It outlives a run, because async clients bind to their first loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sparseharmonic-asyncio", daemon=True).start()
    return loop


class AsyncBridge:
    """Resolves awaitables from synchronous code, also while the calling thread runs an event loop."""

    def __init__(self) -> None:
        self._futures: set[Future[Any]] = set()
        self._is_cancelled = False

    def resolve(self, awaitable: Awaitable[Any]) -> Any:
        async def capture() -> tuple[Any, BaseException | None]:
            try:
                return await awaitable, None
            except (KeyboardInterrupt, SystemExit) as error:  # These would stop the event loop.
                return None, error

        future = asyncio.run_coroutine_threadsafe(capture(), _start_event_loop(os.getpid()))
        self._futures.add(future)
        try:
            if self._is_cancelled:
                raise CancelledError
            result, error = future.result()
        finally:
            future.cancel()
            self._futures.discard(future)
        if error is not None:
            raise error
        return result

    def iterate(self, replies: AsyncIterable[Any]) -> Iterator[Any]:
        iterator = aiter(replies)
        while (reply := self.resolve(anext(iterator, _EXHAUSTED))) is not _EXHAUSTED:
            yield reply

    def cancel(self) -> None:
        self._is_cancelled = True
        for future in self._futures.copy():
            future.cancel()


def call_function(function: Callable[[Any], Any], questions: Any, bridge: AsyncBridge) -> Any:
    """Return what ``function`` returns, awaited if necessary. An async generator becomes an iterator."""
    result = function(questions)
    if inspect.isawaitable(result):
        result = bridge.resolve(result)
    return bridge.iterate(result) if isinstance(result, AsyncIterable) else result


def split_replies(result: Any, keys: Sequence[Hashable]) -> Iterator[list[Any]]:
    """Yield the replies in order, with None for a skip: those of a list at once, those of an iterator one by one.

    A mapping holds the replies under the requests' ``keys``.
    """
    if is_indicator_matrix(result):
        result = decode_indicator_matrix(result)
    if isinstance(result, Mapping) and result.keys() <= set(keys):
        result = [result.get(key) for key in keys]
    if isinstance(result, str | bytes | Mapping | set) or not isinstance(result, Iterable):
        raise ValueError(
            f"expected a list with a label for each of {len(keys)} rows, in order, got {result!r:.60}"
        )
    count = len(result) if isinstance(result, Sized) else 0
    if count == len(keys):
        yield [_replace_missing(reply) for reply in result]
    elif not count:
        for count, reply in enumerate(result, start=1):
            if count <= len(keys):
                yield [_replace_missing(reply)]
    if count != len(keys):
        raise ValueError(
            f"requested the labels of {len(keys)} rows, but got {count}; give None to skip a row"
        )


def match_reply(reply: Any, classes: ClassMatcher, is_multilabel: bool) -> Any:
    """Return the declared class, or the list of declared tags, that ``reply`` names. Otherwise return an exception."""
    if not is_multilabel:
        names = [reply]
    elif isinstance(reply, str):
        is_empty = reply.strip().casefold() == "none" and classes.find_class(reply) is None
        names = [] if is_empty else reply.split(";")
    else:
        names = list(reply) if isinstance(reply, Iterable) else [reply]
    matches = [classes.find_class(name) if isinstance(name, Hashable) else None for name in names]
    if None in matches:
        return ValueError(f"the reply {reply!r:.80} is not one of the declared classes")
    return matches if is_multilabel else matches[0]


def strip_emphasis(reply: Any) -> Any:
    """Remove Markdown's bold or code markers around a label, or around each tag of a list."""
    if isinstance(reply, list):
        return list(map(strip_emphasis, reply))
    match = _EMPHASIS.fullmatch(reply.strip()) if isinstance(reply, str) else None
    return (match[1] or match[2]).strip() if match else reply


def is_indicator_matrix(labels: Any) -> bool:
    """Return whether ``labels`` is a two-dimensional array or data frame of zeros and ones."""
    return getattr(labels, "ndim", 0) == 2 and bool(np.isin(np.asarray(labels), (0, 1)).all())


def decode_indicator_matrix(matrix: Any) -> list[list[Any]]:
    """Return the column names, or column indices, of the nonzero entries of each row."""
    names = list(getattr(matrix, "columns", range(matrix.shape[1])))
    return [[names[column] for column in np.flatnonzero(row)] for row in np.asarray(matrix)]


def is_missing(value: Any) -> bool:
    """Return whether ``value`` is None, NaN or ``pandas.NA``, without importing pandas."""
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return is_nan or value is None or type(value).__name__ in ("NAType", "NaTType")


def _replace_missing(reply: Any) -> Any:
    return None if is_missing(reply) or (isinstance(reply, str) and not reply.strip()) else reply
