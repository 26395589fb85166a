"""Labeling one item at a time, while the next item is selected in the background."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Self

from sparseharmonic.app.project.service import ProjectService
from sparseharmonic.app.records import Item, Progress

LEASE_SECONDS = 120.0


@contextmanager
def renew_periodically(renew_leases: Callable[[], None]) -> Iterator[None]:
    """Call ``renew_leases`` from a thread, four times per ``LEASE_SECONDS``, until the block ends."""
    closed = threading.Event()

    def renew_until_closed() -> None:
        while not closed.wait(LEASE_SECONDS / 4):
            with suppress(OSError, ValueError):  # The next answer reports a persistent error.
                renew_leases()

    thread = threading.Thread(target=renew_until_closed, daemon=True)
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()


class LabelingSession:
    """A context manager that commits each answer before it returns the next item.

    The item after the current one is selected on another thread, from all answers but the current one. Both are
    assigned to the annotator until the session ends. If the process is killed, their leases expire.
    """

    def __init__(
        self,
        service: ProjectService,
        annotator: str | None = None,
        *,
        check: bool = False,
        recheck: bool = False,
        find: str | None = None,
    ) -> None:
        self.goal: Progress | None = None  # As of the latest selection.
        self._service, self._annotator = service, annotator or ""
        self._assign_items = partial(
            service.next,
            annotator=self._annotator,
            expires_in=LEASE_SECONDS,
            refresh=False,
            check=check,
            recheck=recheck,
            find=find,
        )
        self._follows_goal = not (check or recheck or find)
        self._executor = ThreadPoolExecutor(1)
        self._prefetch: Future[None] | None = None
        self._queue: deque[Item] = deque()
        self._assigned_ids: list[str] = []
        self._undo_stack: list[tuple[Item, int | None]] = []
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.callback(self._service.release, self._assigned_ids, annotator=self._annotator)
        self._exit_stack.enter_context(renew_periodically(self._renew_leases))
        self._exit_stack.enter_context(self._executor)
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def answer_count(self) -> int:
        return len(self._undo_stack)

    def get_current_item(self) -> Item | None:
        """Return the item to show, or None if no row is left."""
        if self._prefetch is not None and (self._prefetch.done() or not self._queue):
            prefetch, self._prefetch = self._prefetch, None
            prefetch.result()
        if not self._queue:
            self._fetch_item()
        if len(self._queue) == 1 and self._prefetch is None:
            self._prefetch = self._executor.submit(self._fetch_item)
        return self._queue[0] if self._queue else None

    def record_answer(self, label: str, *, new_classes: Iterable[str] = ()) -> None:
        """Record a label, or ``"?"``, for the current item."""
        change = self._service.teach(
            {self._queue[0].id: label}, new_classes=new_classes, annotator=self._annotator
        )
        self._undo_stack.append((self._queue.popleft(), change.number if change else None))

    def undo_last_answer(self) -> bool:
        """Undo this session's last answer and make its item the current one. Return False if there is none."""
        if not self._undo_stack:
            return False
        item, change = self._undo_stack[-1]
        if change is not None and self._service.is_change_active(change):
            self._service.undo(change, annotator=self._annotator)
        self._undo_stack.pop()
        self._queue.appendleft(item)
        self._renew_leases()
        return True

    def _renew_leases(self) -> None:
        self._service.renew(
            [item.id for item in self._queue.copy()], LEASE_SECONDS, annotator=self._annotator
        )

    def _fetch_item(self) -> None:
        for item in self._assign_items(1):
            self._assigned_ids.append(item.id)
            self._queue.append(item)
        if self._follows_goal:
            self.goal = self._service.compute_goal_progress()
