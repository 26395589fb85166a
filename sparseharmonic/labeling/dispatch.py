"""Sending label requests to a user's function: batching, concurrency, retries and outage detection."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tenacity

from sparseharmonic.labeling.events import Annotation, AnnotationKind
from sparseharmonic.labeling.replies import AsyncBridge, call_function, split_replies

# An outage is assumed once this many consecutive rows have received no label.
OUTAGE_ROW_COUNT = 30
# The delay before the first retry. It doubles with each retry, up to the maximum.
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60


class Request(NamedTuple):
    """A row to be labeled. ``key`` identifies it in a mapping of replies, and ``item`` is the interface's payload."""

    row: int
    key: Hashable
    item: Any = None


@dataclass(eq=False)
class Annotator:
    """A user's function, and its health during one run."""

    name: str
    function: Callable[[Any], Any]
    label_count: int = 0
    unlabeled_streak: int = 0
    # A None reply is a skip only if the function works, so it is stored once a label accompanies or follows it.
    unconfirmed_skips: list[Annotation] = field(default_factory=list)
    # Rows whose retries are exhausted. Never stored.
    failures: list[Annotation] = field(default_factory=list)
    last_error: BaseException | None = None

    @property
    def is_down(self) -> bool:
        return self.unlabeled_streak >= OUTAGE_ROW_COUNT


@dataclass(eq=False)
class Dispatcher:
    """Calls annotators, and passes each reply to ``record`` as it arrives. ``record`` is never called concurrently."""

    build_questions: Callable[[Sequence[Request]], Any]
    validate_result: Callable[[Sequence[Request], Any], None]
    parse_reply: Callable[[Any], Any]  # Returns an exception for a reply that counts as a failure.
    record: Callable[[Sequence[Annotation]], None]
    concurrency: int
    max_retries: int
    budget: float  # The number of requests left.
    request_count: int = 0
    skipped_rows: set[int] = field(default_factory=set)  # A repeated skip is no evidence of an outage.
    _lock: threading.RLock = field(default_factory=threading.RLock)
    _stopped: threading.Event = field(default_factory=threading.Event)
    _bridge: AsyncBridge = field(default_factory=AsyncBridge)

    def dispatch(
        self, annotator: Annotator, kind: AnnotationKind, batches: Sequence[Sequence[Request]]
    ) -> None:
        """Request all ``batches``. After an exception, calls in flight finish and are stored before it propagates."""
        if self.concurrency == 1:  # The function runs in the caller's thread, as input() and SQLite require.
            for batch in batches:
                self._request_batch(annotator, kind, batch)
            return
        with ThreadPoolExecutor(self.concurrency, "sparseharmonic-run") as executor:
            try:
                futures = [executor.submit(self._request_batch, annotator, kind, batch) for batch in batches]
                for future in as_completed(futures):
                    future.result()
            except KeyboardInterrupt:
                self._stopped.set()
                self._bridge.cancel()
                raise

    def confirm_skips(self, annotator: Annotator) -> None:
        with self._lock:
            if skips := annotator.unconfirmed_skips:
                annotator.unconfirmed_skips = []
                self.record(skips)

    def _request_batch(self, annotator: Annotator, kind: AnnotationKind, batch: Sequence[Request]) -> None:
        if annotator.is_down:
            return
        pending, initial_label_count = list(batch), annotator.label_count
        new_row_count = sum(request.row not in self.skipped_rows for request in batch)

        def attempt() -> bool:
            with self._lock:
                count = 0 if self._stopped.is_set() else int(min(len(pending), self.budget))
                self.budget -= count
                self.request_count += count
            if count:
                pending[:count] = self._call(annotator, kind, pending[:count])
            return bool(count and pending)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(bool),
            stop=tenacity.stop_after_attempt(self.max_retries + 1),
            wait=tenacity.wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS),
            sleep=self._sleep,
            retry_error_callback=lambda _: True,
        )
        try:
            retrying(attempt)
            with self._lock:
                if self.budget > 0:
                    annotator.failures += [
                        Annotation(each.row, None, annotator.name, kind=kind) for each in pending
                    ]
                if annotator.label_count > initial_label_count:
                    self.confirm_skips(annotator)
                elif self.budget > 0:
                    annotator.unlabeled_streak += new_row_count
        except BaseException:
            self._stopped.set()
            raise

    def _sleep(self, seconds: float) -> None:
        self._stopped.wait(seconds)

    def _call(self, annotator: Annotator, kind: AnnotationKind, requests: list[Request]) -> list[Request]:
        """Call the function once, and return the requests that failed."""
        result = call_function(annotator.function, self.build_questions(requests), self._bridge)
        self.validate_result(requests, result)
        failed, remaining = [], iter(requests)
        for replies in split_replies(result, [request.key for request in requests]):
            annotations = []
            for reply, request in zip(replies, remaining, strict=False):
                if isinstance(value := self.parse_reply(reply), BaseException):
                    annotator.last_error = value
                    failed.append(request)
                else:
                    annotations.append(
                        Annotation(request.row, value, annotator.name, None, kind, kind == "recheck")
                    )
            rejected_rows = self._store(annotator, annotations)
            failed += [request for request in requests if request.row in rejected_rows]
            if self._stopped.is_set():
                break
        return failed

    def _store(self, annotator: Annotator, annotations: list[Annotation]) -> set[int]:
        """Record the valid replies, and return the rows whose reply is an invalid text.

        Such a text, as a language model may return for a number, is a failure. An invalid object raises ValueError.
        """
        labels = {(each.row, each.kind): each for each in annotations if each.value is not None}
        skips = [each for each in annotations if each.value is None]
        with self._lock:
            self.skipped_rows.update(each.row for each in skips)
            annotator.unconfirmed_skips = [
                each for each in annotator.unconfirmed_skips + skips if (each.row, each.kind) not in labels
            ]
            errors = self._record_valid(list(labels.values())) if labels else []
            if stored_count := len(labels) - len(errors):
                annotator.label_count += stored_count
                annotator.unlabeled_streak = 0
                self.confirm_skips(annotator)
        for annotation, error in errors:
            if not isinstance(annotation.value, str):
                raise error
            annotator.last_error = error
        return {annotation.row for annotation, _ in errors}

    def _record_valid(self, annotations: list[Annotation]) -> list[tuple[Annotation, ValueError]]:
        """Record the valid annotations, and return each invalid one with its error."""
        try:
            self.record(annotations)
        except ValueError as error:
            if len(annotations) == 1:
                return [(annotations[0], error)]
            return [pair for each in annotations for pair in self._record_valid([each])]
        return []
