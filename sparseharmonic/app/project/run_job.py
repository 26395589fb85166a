"""A project as the ``Job`` of the shared ``run`` loop."""

import time
from collections.abc import Sequence, Set
from itertools import groupby

import numpy as np

from sparseharmonic.app.io.labels import SKIP
from sparseharmonic.app.project import assignments, evaluation, model_metrics, session
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Item
from sparseharmonic.app.storage.assignments import Assignment
from sparseharmonic.app.storage.class_names import ClassIndex
from sparseharmonic.app.storage.label_validation import TeachOptions
from sparseharmonic.app.storage.mutations import teach_labels
from sparseharmonic.app.storage.weak_labels import has_declared_classes
from sparseharmonic.evaluation.assessment import Assessment
from sparseharmonic.evaluation.goal import Outcome
from sparseharmonic.labeling import Annotation, AnnotationKind, JobState
from sparseharmonic.labeling.run_loop import Request, RunOptions, run_to_goal


def run_project(workspace: Workspace, options: RunOptions) -> Outcome:
    """Store the goal, and run the loop. The rows of its annotators are released before and after it."""
    evaluation.require_tolerance(workspace.read_codec())
    with workspace.open_transaction(write=True) as transaction:
        transaction.write_setting("goal", options.goal._asdict())
    job = ProjectJob(workspace, {options.labeler, options.validator})
    job.release_rows()  # A run that was killed holds its rows until their leases expire.
    try:
        with session.renew_periodically(job.renew_leases):
            return run_to_goal(job, options, skip_marker=SKIP)
    finally:
        job.release_rows()


class ProjectJob:
    """Implements ``labeling.run_loop.Job`` for the run of these ``annotators``."""

    def __init__(self, workspace: Workspace, annotators: Set[str]) -> None:
        self._workspace, self._annotators = workspace, annotators
        self._items: dict[int, Item] = {}
        self._leased_rows: list[int] = []
        self._has_warned_of_leakage = False
        self.target = workspace.read_codec().kind

    @property
    def row_count(self) -> int:
        with self._workspace.open_transaction() as transaction:
            return transaction.count_rows()

    def get_state(self) -> JobState:
        return self._workspace.read_history().state

    def get_classes(self) -> dict[str, str] | None:
        with self._workspace.open_transaction() as transaction:
            history, is_declared = transaction.read_history(), has_declared_classes(transaction)
        return {name: name for name in history.classes} | history.former_names if is_declared else None

    def assess(self) -> Assessment:
        return evaluation.assess_model(self._workspace.fit_model(self._workspace.read_snapshot()))

    def end_round(self) -> None:
        with self._workspace.open_change() as transaction:
            transaction.end_round()

    def draw_sample(self, count: int) -> None:
        with self._workspace.open_transaction(write=True) as transaction:
            transaction.draw_sample_batch(count)

    def select_rows(self, count: int, excluded: Set[int]) -> list[int]:
        snapshot = self._workspace.read_snapshot()
        snapshot = snapshot._replace(
            pending_rows=[row for row in snapshot.pending_rows if row not in excluded]
        )
        if not self._has_warned_of_leakage:
            self._has_warned_of_leakage = model_metrics.warn_of_leaked_column(self._workspace, snapshot)
        return assignments.select_rows(self._workspace, snapshot, count, excluded_rows=excluded).tolist()

    def assign(self, rows: Sequence[int], kind: AnnotationKind, annotator: str) -> list[Request]:
        workspace = self._workspace
        if kind == "label":
            candidates = assignments.build_assignments(
                workspace, workspace.read_snapshot(), np.array(rows, np.intp)
            )
        else:
            candidates = [Assignment(row, kind) for row in rows]
        with workspace.open_transaction(write=True) as transaction:
            table = transaction.assignments
            held = {each.row for each in table.list_pending() if each.annotator not in self._annotators}
            available = [each for each in candidates if each.row not in held and each.kind == kind]
            table.write_search_class((each.row for each in available if each.kind == "label"), None)
            items = assignments.store_assignments(
                workspace, transaction, available, assignments.Lease(annotator, session.LEASE_SECONDS)
            )
        self._leased_rows = [each.row for each in available]
        self._items.update(zip(self._leased_rows, items, strict=True))
        return [Request(each.row, item.id) for each, item in zip(available, items, strict=True)]

    def build_questions(self, requests: Sequence[Request]) -> list[Item]:
        return [self._items[request.row] for request in requests]

    def record(self, annotations: Sequence[Annotation]) -> None:
        """A reply that differs from a class only in spelling counts as that class, as nobody can be asked."""
        history = self._workspace.read_history()
        codec, classes = history.codec, ClassIndex(history.classes, history.former_names)

        def format_reply(value: object) -> str:
            label = SKIP if value is None else codec.format_argument(value) or SKIP
            return codec.rename_classes(
                label, lambda name: classes.find_similar(name) or classes.add_class(name)
            )

        for (annotator, settles), group in groupby(annotations, lambda each: (each.annotator, each.settles)):
            labels = {self._items[each.row].id: format_reply(each.value) for each in group}
            teach_labels(self._workspace, labels, TeachOptions(annotator=annotator, settle=settles))

    def renew_leases(self) -> None:
        with self._workspace.open_transaction(write=True) as transaction:
            expires = time.time() + session.LEASE_SECONDS
            for annotator in self._annotators:
                transaction.assignments.renew_rows(self._leased_rows, annotator, expires)

    def release_rows(self) -> None:
        for annotator in self._annotators:
            assignments.release_items(self._workspace, None, annotator)
