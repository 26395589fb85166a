"""The one class through which the commands and the page use a project."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io import label_studio
from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.io.labels import SKIP
from sparseharmonic.app.io.text import quote_text
from sparseharmonic.app.project import (
    assignments,
    goals,
    image_files,
    model_metrics,
    review,
    status,
    text_search,
)
from sparseharmonic.app.project.project import Project
from sparseharmonic.app.project.views import Overview, Recommendation, RowState, RowSummary, SearchResult
from sparseharmonic.app.records import Answered, Progress, Status
from sparseharmonic.app.storage import annotators, mutations
from sparseharmonic.app.storage.class_names import ClassIndex, validate_class_names
from sparseharmonic.app.storage.label_validation import TeachOptions
from sparseharmonic.evaluation.goal import Goal
from sparseharmonic.labeling import JobState, select_votes

if TYPE_CHECKING:
    from sparseharmonic.graph import Graph


class ProjectService(Project):
    """A ``Project`` with the further operations that the commands and the page need. It is not public API.

    A method whose docstring says "Uses the model" must be called by one thread at a time. Any thread may call
    the others, and they do not import Numba.
    """

    def get_codec(self) -> LabelCodec:
        return self._workspace.read_codec()

    def get_state(self) -> JobState:
        return self._workspace.read_history().state

    def get_goal(self) -> Goal | None:
        with self._workspace.open_transaction() as transaction:
            return transaction.read_goal()

    def get_overview(self) -> Overview:
        with self._workspace.open_transaction() as transaction:
            history, row_count = transaction.read_history(), transaction.count_rows()
            checksum, goal = transaction.read_parts()[0].sha256, transaction.read_setting("goal")
        directory, counts, codec = self._workspace.directory.resolve(), history.counts, history.codec
        labels = () if codec.noun else (*history.label_counts, *history.state.sample.labels.values())
        numbers = list(map(codec.decode, labels))
        return Overview(
            name=directory.name,
            key=hashlib.sha256(bytes(directory) + checksum.encode()).hexdigest()[:16],
            row_count=row_count,
            labeled_count=counts.labeled,
            check_count=counts.checked,
            skipped_count=counts.skipped,
            tied_count=counts.tied,
            unanswered_count=row_count - counts.annotated - counts.skipped - counts.tied,
            classes=list(history.classes.items()),
            former_names=list(history.former_names.items()),
            class_edits=[
                (each.annotator, each.number, each.edits) for each in history.class_changes.values()
            ],
            validation_round=sum(each.has_checks for each in history.state.rounds if each.ended_by),
            has_texts=self._workspace.encoder_kind == "text",
            has_images=self._workspace.encoder_kind == "image",
            has_goal=goal is not None,
            target=codec.kind,
            tolerance=codec.tolerance,
            label_range=(min(numbers), max(numbers)) if numbers else None,
        )

    def get_row_indices(self, ids: Iterable[str]) -> list[int]:
        with self._workspace.open_transaction() as transaction:
            return assignments.resolve_ids(self._workspace, transaction, ids)

    def get_row_states(self, ids: Iterable[str]) -> list[RowState]:
        rows, history, states = self.get_row_indices(ids), self._workspace.read_history(), []
        for row in rows:
            answered = annotators.summarize_row(history, row, "", {}, 0, blind=True)
            latest = (history.get_annotations(row) or (None,))[-1]
            states.append(
                RowState(
                    label=answered.label,
                    answers=list(answered.answers.items()),
                    overruled=answered.overruled,
                    is_tied=answered.label is None and bool(answered.answers),
                    is_in_sample=row in history.state.sampled_rows,
                    is_checked=latest is not None and latest.kind == "check",
                    latest_change=history.state.rows[row].recorded[-1].change if latest else 0,
                )
            )
        return states

    def answers(
        self, n: int | None = None, *, annotator: str | None = None, disputed: bool = False
    ) -> list[Answered]:
        """As in ``Project``, but a row that awaits a check hides its labels."""
        return self._list_answers(n, annotator, disputed=disputed, blind=True)

    def get_image_path(self, row: int) -> Path | None:
        """Return the image file of a row, or None if the row or the file does not exist."""
        return image_files.find_image_path(self._workspace, row)

    def search_text(self, query: str, count: int) -> SearchResult:
        """Return up to ``count`` rows whose id and shown columns contain every word of ``query``."""
        rows, match_count = text_search.search_rows(self._workspace, query, count)
        return SearchResult(
            review.summarize_rows(self._workspace, self._workspace.read_history(), rows), match_count
        )

    def validate_new_class(self, name: str) -> None:
        """Raise ValueError if ``name`` is not a valid class name, or is too similar to an existing one."""
        history = self._workspace.read_history()
        history.codec.check_names([name])
        validate_class_names([name], history.classes)

    def record_answer(
        self,
        id: str,
        label: str,
        *,
        annotator: str,
        request: str,
        settle: bool = False,
        allow_new_class: bool = False,
        as_of: int | None = None,
    ) -> str | None:
        """Record one answer, and return the annotator's own label that it replaces, if any.

        A new class is not declared, so the model never sees its name if the answer is a check. An answer that
        settles is recorded even if it changes nothing, as it confirms the label. It raises ValueError if another
        annotator has answered differently after ``as_of``, the ``RowState.latest_change`` that was displayed.
        """
        with self._workspace.open_transaction() as transaction:
            (row,) = assignments.resolve_ids(self._workspace, transaction, [id])
            history, is_repeat = transaction.read_history(), transaction.find_request(request) is not None
        names, classes = history.codec.get_names(label), ClassIndex(history.classes, history.former_names)
        # A colleague's settlement may have removed the class's last label. The conflict is then the better error.
        is_outdated = settle and as_of is not None and history.state.is_annotated_since(row, as_of)
        unknown = [name for name in names if classes.find_exact(name) is None]
        if allow_new_class and not is_repeat:
            validate_class_names(names, history.classes)
        elif unknown and not (is_repeat or is_outdated):
            raise ValueError(
                f"there is no {history.codec.noun} {quote_text(unknown[0])} any more; choose another"
            )
        new_classes = names if allow_new_class else ()
        options = TeachOptions(new_classes, annotator=annotator, settle=settle, confirm=settle, as_of=as_of)
        try:
            change = mutations.teach_labels(self._workspace, {id: label}, options, request=request)
        except ValueError as error:  # A single answer has no source to name.
            raise ValueError(str(error).removeprefix("answers: ")) from None
        if change is None or label == SKIP:
            return None
        track = history.state.get_track(row, check=bool(change.checks))
        replaced = select_votes(each for each in track if each.change < change.number).get(annotator)
        return None if replaced is None else replaced.value

    def undo_request(self, original_request: str, *, annotator: str, request: str) -> bool:
        """Undo the change of ``original_request``. Return False if it made none, or that is undone already."""
        with self._workspace.open_transaction() as transaction:
            (change,) = transaction.find_request(original_request) or (None,)
            can_undo = change is not None and (
                transaction.find_request(request) or transaction.find_active_change(change)
            )
        return bool(can_undo and mutations.undo_change(self._workspace, change, annotator, request))

    def is_change_active(self, number: int) -> bool:
        """Return whether this change exists and has not been undone."""
        with self._workspace.open_transaction() as transaction:
            return transaction.find_active_change(number) is not None

    def build_label_studio_interface(self) -> str:
        """Return the Label Studio configuration for the current classes, and store which those are."""
        classes, codec = self.classes, self.get_codec()
        if codec.noun and not classes:
            log.warning(
                'the project has no classes yet; add a <Choice value="..."/> for each inside <Choices>'
            )
        # The project may be read-only.
        with suppress(OSError), self._workspace.open_transaction(write=True) as transaction:
            transaction.write_setting("label_studio", classes)
        return label_studio.build_configuration(classes, codec)

    def check_label_studio_interface(self) -> None:
        """Log a warning if the latest Label Studio configuration lacks a class."""
        with self._workspace.open_transaction() as transaction:
            offered, classes = transaction.read_setting("label_studio"), transaction.read_history().classes
        if offered is not None and (warning := label_studio.get_interface_warning(offered, classes)):
            log.warning("%s", warning)

    def recommend_next_step(self, project_status: Status) -> Recommendation:
        return status.recommend_next_step(self.get_overview(), project_status)

    def load_graph(self) -> Graph:
        """Return the project's graph, with its features. Uses the model."""
        return self._workspace.load_pool(self._workspace.read_snapshot().parts).graph

    def warm_up(self) -> None:
        """Compute and cache what the first ``next`` would have to. Uses the model."""
        snapshot = self._workspace.read_snapshot()
        assignments.build_assignments(
            self._workspace, snapshot, assignments.select_rows(self._workspace, snapshot, 2)
        )

    def can_predict(self) -> bool:
        """Return whether there are labels, hints or class descriptions to predict from. Uses the model."""
        return self._workspace.can_predict(self._workspace.read_snapshot())

    def compute_goal_progress(self) -> Progress | None:
        """Return the progress towards the goal, or None without a goal. Uses the model."""
        return goals.get_progress(self._workspace, self._workspace.read_snapshot(), refresh=True)

    def refresh_metrics_if_cheap(self) -> None:
        """Update the cached metrics, unless there are too many labels for that to be quick. Uses the model."""
        if model_metrics.is_refresh_cheap(snapshot := self._workspace.read_snapshot()):
            model_metrics.refresh_metrics(self._workspace, snapshot)

    def compute_status(self, level: float | None = None, *, course: bool = False) -> Status:
        """Return the status, after computing what ``refresh_metrics_if_cheap`` leaves out. Uses the model."""
        snapshot = self._workspace.read_snapshot()
        refresh = bool(
            snapshot.history.counts.checked or snapshot.goal
        ) or not model_metrics.is_refresh_cheap(snapshot)
        return self.status(refresh=refresh, level=level, course=course)

    def list_influential_rows(self, id: str) -> list[RowSummary]:
        """Return the labeled rows with the most weight in a row's suggestion; none for a check. Uses the model."""
        return review.list_influential_rows(self._workspace, id)

    def list_suspected_errors(self, count: int) -> list[RowSummary]:
        """Return up to ``count`` labels that the model contradicts, the most suspect first. Uses the model.

        ``confidence`` is the probability that the label is wrong. Settled rows and sampled rows are omitted.
        """
        return review.list_suspected_errors(self._workspace, count)

    def list_predicted_rows(self, class_name: str, count: int) -> list[RowSummary]:
        """Return up to ``count`` unanswered rows predicted to have this class or tag. Uses the model.

        ``confidence`` is the probability of that class or tag, and the lowest comes first.
        """
        return review.list_predicted_rows(self._workspace, class_name, count)
