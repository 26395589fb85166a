"""An in-memory labeling job: it translates a learner's calls into events, and keeps the model in step with them."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from sparseharmonic._utils.cache import compute_digest
from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.acquisition import batch
from sparseharmonic.acquisition.strategies import Strategy
from sparseharmonic.evaluation.assessment import Assessment
from sparseharmonic.evaluation.validation_sample import ROUND_RULE_MESSAGE
from sparseharmonic.labeling import (
    Annotation,
    AnnotationKind,
    Event,
    JobState,
    LabelsRecorded,
    LabelsRemoved,
    ModelInputChanged,
    PluralityRules,
    RoundEnded,
    apply_event,
    describe_lost_sample,
    draw_sample,
    has_lost_sample,
)
from sparseharmonic.labeling.run_loop import Request
from sparseharmonic.learner import validation
from sparseharmonic.likelihoods.categorical import check_class_count
from sparseharmonic.model import Model, fit
from sparseharmonic.preprocessing import compute_fingerprint, warn_of_label_leakage

# The test for label leakage is repeated whenever the label count has grown by this factor.
LEAKAGE_TEST_GROWTH = 1.2


@dataclass(eq=False)
class InMemoryJob:
    """It implements ``labeling.run_loop.Job``. A method that raises leaves the job unchanged."""

    model: Model
    strategy: Strategy
    state: JobState
    # The latest event number when each row was selected.
    queried: dict[int, int] = field(default_factory=dict)
    requeried: set[int] = field(default_factory=set)  # Labeled rows that a query has selected again.
    # The ``find`` argument of each row's latest query.
    searches: dict[int, Any] = field(default_factory=dict)
    next_leakage_test: float = 1  # The label count at which to test for a column that reproduces the labels.

    @property
    def row_count(self) -> int:
        return self.model.pool.size

    @property
    def target(self) -> str:
        return self.model.training_data.kind

    def query(
        self,
        count: int,
        allowed: BoolArray,
        pending: IntArray,
        *,
        recheck: bool,
        find: Any,
        is_restricted: bool,
    ) -> IntArray:
        """Select ``count`` rows. A selection that ``is_restricted`` by the caller is not the model's own."""
        rows = batch.select_batch(
            self.model, self.strategy, count, allowed, pending, recheck=recheck, min_count=count, find=find
        )
        for row in rows.tolist():
            if row in self.state.labels:
                self.requeried.add(row)
            else:
                self.searches[row] = find
            if not is_restricted:
                self.queried[row] = self.state.latest
        return rows

    def teach(self, rows: IntArray, values: list[Any], weights: FloatArray) -> None:
        state, number = self.state, self.state.latest + 1
        entries = zip(
            rows.tolist(), values, np.where(np.isinf(weights), np.array(None), weights).tolist(), strict=True
        )
        annotations = validation.deduplicate_annotations(
            Annotation(row, value, "", weight, "label", True, number) for row, value, weight in entries
        )
        call_rows = set(rows.tolist())
        covers_change = cache(lambda number: call_rows.issuperset(state.changes[number]))

        def is_repeated(annotation: Annotation) -> bool:
            """Repeating a whole earlier call, as when a notebook cell is run twice, confirms nothing."""
            row = annotation.row
            if state.labels[row][:2] != (annotation.value, annotation.weight) or row in self.requeried:
                return False
            return covers_change(state.get_track(row, check=False)[-1].change)

        annotations = [each for each in annotations if each.row not in state.labels or not is_repeated(each)]
        unanswered = state.sampled_rows.difference(state.sample.labels, self.queried)
        if unanswered and (sampled := unanswered.intersection(each.row for each in annotations)):
            raise ValueError(
                f"row {min(sampled)} was drawn as a check, so give its label to check(), not teach(): "
                "training on validation rows biases the measured error"
            )
        self._record(annotations)
        self.requeried -= call_rows

    def check(self, rows: IntArray, values: list[Any]) -> None:
        state = self.state
        annotations = validation.deduplicate_annotations(
            [
                Annotation(row, value, "", None, "check", True)
                for row, value in zip(rows.tolist(), values, strict=True)
            ]
        )
        late_rows = {each.row for each in annotations} - state.sampled_rows
        drawn_rows = {row for each in state.rounds for row in each.rows} if late_rows else set()
        for row in sorted(late_rows):
            is_checked = row in state.rows and any(each.kind == "check" for each in state.rows[row].recorded)
            if is_checked or row not in drawn_rows:
                since = " since the last checks became labels" if state.sample.spent else ""
                raise ValueError(
                    f"row {row} was not drawn by sample(){since}, and only a uniform sample can measure the error: "
                    "teach() it instead"
                )
        self._record([each for each in annotations if state.sample.labels.get(each.row) != each.value])
        if late_rows:
            log.warning(
                "%d checks belong to a sample that has ended, and are recorded as labels", len(late_rows)
            )

    def forget(self, rows: IntArray) -> None:
        for row in rows.tolist():
            if row not in self.state.labels and row not in self.state.sample.labels:
                raise ValueError(f"row {row} has no label to forget")
        self._apply(LabelsRemoved(self.state.latest + 1, rows.tolist()))

    def set_hints(self, **hints: Any) -> None:
        """Replace the ``descriptions`` or the ``guesses``."""
        old = self.model.training_data
        if [each.digest for each in replace(old, **hints).hints] != [each.digest for each in old.hints]:
            self._apply(ModelInputChanged(self.state.latest + 1), **hints)

    def set_tolerance(self, tolerance: float) -> None:
        if tolerance != (old := self.model.training_data.tolerance):
            event = ModelInputChanged(self.state.latest + 1, old is not None, PluralityRules(tolerance))
            self._apply(event, tolerance=tolerance)

    def extend_pool(self, X_new: Any) -> None:
        self.model = fit(self.model.pool.extended(X_new), self.model.training_data)

    def get_state(self) -> JobState:
        return self.state

    def get_classes(self) -> None:
        return None

    def assess(self) -> Assessment:
        return self.model.assessment()

    def end_round(self) -> None:
        self._apply(RoundEnded(self.state.latest))

    def draw_sample(self, count: int) -> None:
        is_new_round = self.state.current_round is None
        self._apply(
            draw_sample(self.state, count, self.row_count, self._compute_context() if is_new_round else "")
        )
        if is_new_round:
            log.info("%s", ROUND_RULE_MESSAGE)

    def select_rows(self, count: int, excluded: Set[int]) -> list[int]:
        allowed = np.ones(self.row_count, dtype=bool)
        allowed[list(excluded)] = False
        return batch.select_batch(
            self.model, self.strategy, count, allowed, np.zeros(0, np.intp), recheck=False
        ).tolist()

    def assign(self, rows: Sequence[int], kind: AnnotationKind, annotator: str) -> list[Request]:
        if kind != "check":
            self.queried.update(dict.fromkeys(rows, self.state.latest))
        if kind == "label":
            self.searches.update(dict.fromkeys(rows))
        return [Request(row, row) for row in rows]

    def build_questions(self, requests: Sequence[Request]) -> IntArray:
        return np.array([request.row for request in requests], dtype=np.intp)

    def record(self, annotations: Sequence[Annotation]) -> None:
        labeled = [each for each in annotations if each.value is not None]
        rows = np.array([each.row for each in labeled], dtype=np.intp)
        values = iter(validation.LABEL_VALIDATORS[self.target]([each.value for each in labeled], rows))
        # A learner has a single user, so each annotation supersedes the earlier ones.
        self._record(
            [
                each._replace(value=None if each.value is None else next(values), settles=True)
                for each in annotations
            ]
        )

    def _record(self, annotations: list[Annotation]) -> None:
        if annotations:
            self._apply(
                LabelsRecorded(self.state.latest + 1, annotations, self.queried, row_count=self.row_count)
            )
            labels = self.model.training_data.labels
            if (
                len(labels) >= self.next_leakage_test
                and (features := self.model.pool.comparable_features) is not None
            ):
                has_warned = warn_of_label_leakage(features, labels.rows, labels.values)
                self.next_leakage_test = np.inf if has_warned else LEAKAGE_TEST_GROWTH * len(labels)

    def _apply(self, event: Event, **changes: Any) -> None:
        """Apply ``event``, and ``changes`` to the other fields of the training data, unless they are invalid."""
        before, after, pool = self.state, apply_event(self.state, event), self.model.pool
        labels = self.model.training_data.labels.update_from_state(before, after, self.searches)
        data = replace(self.model.training_data, labels=labels, checks=after.sample, **changes)
        check_class_count(len(data.classes), pool.size)
        proportions = pool.config.proportions
        if isinstance(proportions, Mapping) and (unknown := set(data.likelihood.names) - set(proportions)):
            raise ValueError(f"class_proportions has no share for class {unknown.pop()!r}")
        self.state, self.model = after, fit(pool, data)
        if has_lost_sample(before, after):
            log.warning("%s", describe_lost_sample(before))

    def _compute_context(self) -> str:
        """Return a digest of all inputs of the model besides the labels."""
        pool, data = self.model.pool, self.model.training_data
        if (features := pool.comparable_features) is not None:
            fingerprint = compute_fingerprint(features.values)
        else:
            fingerprint = compute_digest(pool.graph and pool.graph.weights)
        hints = [hint.digest for hint in data.hints]
        return compute_digest(
            pool.seed, fingerprint, str(pool.config.prior), pool.config.proportions, data.tolerance, hints
        )
