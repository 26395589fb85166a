"""The loop behind ``ActiveLearner.run`` and ``Project.run``."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from itertools import batched
from typing import Any, Protocol

import numpy as np

from sparseharmonic._utils.logging import log
from sparseharmonic.evaluation import planning
from sparseharmonic.evaluation.arguments import validate_integer
from sparseharmonic.evaluation.assessment import Assessment
from sparseharmonic.evaluation.goal import Goal, Outcome, Step, build_outcome
from sparseharmonic.evaluation.validation_sample import MAX_SKIP_COUNT
from sparseharmonic.labeling.dispatch import Annotator, Dispatcher, Request
from sparseharmonic.labeling.events import Annotation, AnnotationKind, LabelsRecorded
from sparseharmonic.labeling.reducer import apply_event
from sparseharmonic.labeling.replies import match_reply, strip_emphasis
from sparseharmonic.labeling.state import JobState
from sparseharmonic.likelihoods.label_matching import ClassMatcher

__all__ = ["Ask", "Job", "Request", "RunOptions", "run_to_goal"]

type Ask = Callable[[Any], Any]
type ResultValidator = Callable[[Sequence[Request], Any], None]

# A call that raises loses the replies that it had not returned yet, so default batches are small.
MAX_DEFAULT_BATCH_SIZE = 25


class Job(Protocol):
    """What ``run_to_goal`` needs from an interface. Only ``record`` and ``build_questions`` run in worker threads."""

    @property
    def row_count(self) -> int: ...

    @property
    def target(self) -> str:
        """One of ``"class"``, ``"number"`` and ``"tags"``."""

    def get_state(self) -> JobState: ...

    def get_classes(self) -> Iterable[Any] | None:
        """Return the declared classes, or a mapping from their current and former names; None if there are none."""

    def assess(self) -> Assessment: ...

    def end_round(self) -> None: ...

    def draw_sample(self, count: int) -> None: ...

    def select_rows(self, count: int, excluded: Set[int]) -> list[int]:
        """Query the model for up to ``count`` unlabeled rows that are not in ``excluded``."""

    def assign(self, rows: Sequence[int], kind: AnnotationKind, annotator: str) -> list[Request]:
        """Return a request for each of ``rows`` that no other annotator holds."""

    def build_questions(self, requests: Sequence[Request]) -> Any:
        """Return the argument for the user's function."""

    def record(self, annotations: Sequence[Annotation]) -> None:
        """Store all annotations durably, or raise ValueError and store none. The values are raw replies."""


@dataclass(frozen=True)
class RunOptions:
    """The validated arguments of ``run``. ``labeler`` and ``validator`` are the annotator names of the functions."""

    goal: Goal
    ask: Ask
    check: Ask
    labeler: str
    validator: str
    budget: float
    batch_size: int | None
    concurrency: int
    max_retries: int
    classes: tuple[Any, ...] | None

    @classmethod
    def create(
        cls,
        ask: Ask,
        max_error: float = 0.1,
        check: Ask | None = None,
        budget: int | None = None,
        level: float = 0.95,
        batch_size: int | None = None,
        concurrency: int = 1,
        max_retries: int = 3,
        classes: Iterable[Any] | None = None,
    ) -> "RunOptions":
        check = ask if check is None else check
        labeler, validator = _get_function_name(ask, "ask"), _get_function_name(check, "check")
        if check == ask:
            validator = labeler
        elif labeler == validator:
            labeler, validator = "ask", "check"
        return cls(
            Goal.create(max_error, level),
            ask,
            check,
            labeler,
            validator,
            math.inf if budget is None else validate_integer(budget, "budget", 0),
            None if batch_size is None else validate_integer(batch_size, "batch_size", 1),
            validate_integer(concurrency, "concurrency", 1),
            validate_integer(max_retries, "max_retries", 0),
            None if classes is None else _validate_classes(classes),
        )


def run_to_goal(
    job: Job,
    options: RunOptions,
    validate_result: ResultValidator = lambda *_: None,
    skip_marker: str | None = None,
) -> Outcome:
    """Request labels and checks until the goal is met, is out of reach, or a function stops returning labels.

    ``validate_result`` may reject what a function returned for some requests, by raising ValueError. A reply that
    equals ``skip_marker`` counts as None.
    """
    outcome = _Run(job, options, validate_result, skip_marker).execute()
    log.log(logging.INFO if outcome.met else logging.WARNING, "%s", outcome.claim)
    return outcome


class _Run:
    def __init__(
        self, job: Job, options: RunOptions, validate_result: ResultValidator, skip_marker: str | None
    ) -> None:
        self._job, self._options = job, options
        self._labeler = self._validator = Annotator(options.labeler, options.ask)
        if options.validator != options.labeler:
            self._validator = Annotator(options.validator, options.check)
        self._annotators = list(dict.fromkeys([self._labeler, self._validator]))
        self._requested_rows: set[int] = set()
        self._dispatcher = Dispatcher(
            job.build_questions,
            validate_result,
            _create_reply_parser(options.classes or job.get_classes(), job.target, skip_marker),
            job.record,
            options.concurrency,
            options.max_retries,
            options.budget,
        )

    def execute(self) -> Outcome:
        job = self._job
        if self._validator is not self._labeler and self._labeler.name in job.get_state().validators:
            job.end_round()  # Those checks measure only the agreement with ``ask``.
        self._dispatcher.skipped_rows.update(job.get_state().sample.skipped)
        while (step := self._plan_step()).kind != "end":
            request_count = self._dispatcher.request_count
            self._execute_step(step)
            if self._dispatcher.request_count == request_count:
                step = Step("end", reason="other annotators hold the rows that it needs")
                break
        if not step.reason:
            for annotator in self._annotators:
                self._dispatcher.confirm_skips(annotator)
        reason = step.reason
        for annotator in self._annotators:
            if annotator.failures:
                failure = f"{annotator.name} failed on {len(annotator.failures):,} rows"
                log.warning("%s after %s retries; they are not stored", failure, self._options.max_retries)
                reason += f" ({failure}, last with {annotator.last_error!r:.200})"
        state = job.get_state()
        assessment = job.assess() if state.labels and state.sample.labels else None
        return build_outcome(
            self._options.goal, assessment, reason, state.validators, self._dispatcher.request_count
        )

    def _get_state(self) -> JobState:
        """Return the job's state, with this run's failures and unconfirmed skips applied as skips."""
        state = self._job.get_state()
        skips = [
            skip
            for each in self._annotators
            for skip in each.unconfirmed_skips + MAX_SKIP_COUNT * each.failures
        ]
        return apply_event(state, LabelsRecorded(state.latest + 1, skips, adaptive=False)) if skips else state

    def _plan_step(self) -> Step:
        for each in self._annotators:
            if each.is_down:
                reason = f"{each.name} returned no label for {each.unlabeled_streak:,} consecutive rows"
                return Step("end", reason=f"{reason}; the next run will request them again")
        state, budget = self._get_state(), self._dispatcher.budget

        @cache
        def assess() -> Assessment:
            stored = self._job.assess()  # Its labels are decoded, whereas those of the state may be text.
            sample = replace(state.sample, labels=stored.checks.labels)
            return Assessment(sample, stored.predictions, len(state.labels))

        step = planning.plan_next_step(
            self._options.goal, state.get_progress(self._job.row_count), assess, budget
        )
        # Stored skips can come from an earlier outage, so each run requests them once more before it gives up.
        if step.reason == planning.TOO_MANY_SKIPPED_CHECKS:
            step = self._plan_retry("check", state.sample.skipped) or step
        elif step.reason == planning.TOO_MANY_SKIPPED_ROWS:
            step = self._plan_retry("label", sorted(state.declined_rows)) or step
        if step.kind != "end":
            forecast = "" if step.remaining is None else f"; about {step.remaining:,} answers to go"
            progress = f"{len(state.labels):,} labels and {len(state.sample.labels):,} checks so far"
            log.info("%s; next: %s %s rows%s", progress, step.kind, step.size, forecast)
        return step

    def _plan_retry(self, kind: AnnotationKind, skipped_rows: Iterable[int]) -> Step | None:
        rows = tuple(row for row in skipped_rows if row not in self._requested_rows)
        return Step(kind, len(rows), rows) if rows and self._dispatcher.budget else None

    def _execute_step(self, step: Step) -> None:
        assert step.kind != "end"
        if step.rows:
            self._request(step.kind, step.rows)
        elif step.kind == "check":
            self._job.draw_sample(step.size)
            self._request("check", self._get_state().sample.pending_rows)
        else:
            remaining = step.size
            while remaining > 0 and self._dispatcher.budget and not self._labeler.is_down:
                if not (count := self._request("label", self._select_rows(remaining))):
                    break
                remaining -= count

    def _select_rows(self, remaining: int) -> list[int]:
        """Return the next batch of rows to label, enlarged if necessary to keep all workers busy."""
        state, options = self._get_state(), self._options
        capacity = min(options.concurrency * (options.batch_size or 1), remaining)
        count = int(
            min(max(planning.choose_batch_size(len(state.labels)), capacity), self._dispatcher.budget)
        )
        if not self._labeler.unlabeled_streak:
            return self._job.select_rows(count, state.declined_rows)
        # The model may prefer rows that cannot be labeled. Random rows distinguish that case from an outage.
        available = np.setdiff1d(np.arange(self._job.row_count), [*state.labels, *state.declined_rows])
        return np.random.default_rng(state.latest).permutation(available)[:count].tolist()

    def _request(self, kind: AnnotationKind, rows: Sequence[int]) -> int:
        """Request these rows, and return how many could be assigned."""
        annotator, options = self._labeler if kind == "label" else self._validator, self._options
        if requests := self._job.assign(rows, kind, annotator.name) if rows else []:
            self._requested_rows.update(rows)
            size = options.batch_size or min(
                math.ceil(len(requests) / options.concurrency), MAX_DEFAULT_BATCH_SIZE
            )
            self._dispatcher.dispatch(annotator, kind, list(batched(requests, size)))
        return len(requests)


def _create_reply_parser(
    classes: Iterable[Any] | None, target: str, skip_marker: str | None
) -> Callable[[Any], Any]:
    if classes and target == "number":
        raise ValueError("classes must be None when target is 'number'")
    index = ClassMatcher(classes if isinstance(classes, Mapping) else {name: name for name in classes or ()})

    def parse_reply(reply: Any) -> Any:
        if reply is None or (isinstance(reply, str) and reply.strip() == skip_marker):
            return None
        if isinstance(reply, BaseException):
            return reply
        return match_reply(reply, index, target == "tags") if classes else strip_emphasis(reply)

    return parse_reply


def _get_function_name(function: Any, parameter: str) -> str:
    if not callable(function):
        raise ValueError(
            f"{parameter} must be a function that returns a label for each row, got {function!r}"
        )
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() and not name.startswith("_") else parameter


def _validate_classes(classes: Any) -> tuple[Any, ...]:
    is_list = isinstance(classes, Iterable) and not isinstance(classes, str | bytes)
    names = [name.item() if isinstance(name, np.generic) else name for name in classes] if is_list else []
    if not names or not all(isinstance(name, str | int | float) and name != "" for name in names):
        raise ValueError(f"classes must be a non-empty list of strings or integers, got {classes!r:.80}")
    return tuple(names)
