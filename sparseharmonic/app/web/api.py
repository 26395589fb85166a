"""The page's endpoints. Each takes a validated request, calls the project service, and returns JSON data or bytes."""

import io
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, Literal, NamedTuple, get_type_hints

import sparseharmonic.acquisition.batch  # noqa: F401  Imported eagerly, as concurrent imports of it can deadlock.
from sparseharmonic.app.io import writers
from sparseharmonic.app.project import Change, ProjectService, normalize_annotator, split_matches
from sparseharmonic.app.project.number_entry import parse_entry
from sparseharmonic.app.project.session import LEASE_SECONDS
from sparseharmonic.app.web import schemas
from sparseharmonic.app.web.jobs import JobQueue

MAX_SHOWN_LENGTH = 20_000
_PREDICTING = "working out every item's label"

type Json = dict[str, Any]
type Executor = Literal["model", "background"]


class Endpoint(NamedTuple):
    """An endpoint's handler. With an ``executor`` it runs as a job, whose ``activity`` the page displays."""

    handler: Callable[[Api, Any], Json | bytes]
    schema: type[schemas.Request]
    executor: Executor | None
    activity: str


ENDPOINTS: dict[str, Endpoint] = {}


def _register_endpoint[Handler: Callable[..., Any]](
    name: str, executor: Executor | None = None, activity: str = ""
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        ENDPOINTS[name] = Endpoint(handler, get_type_hints(handler)["body"], executor, activity)
        return handler

    return register


class Api:
    """Requests that use the model run on its single thread. Answers do not, so a solve never delays one."""

    def __init__(self, service: ProjectService) -> None:
        self._service = service
        overview = service.get_overview()
        self.project_key, self._has_images = overview.key, overview.has_images
        self.jobs = JobQueue()
        # If this fails, the first request that uses the model fails too, and reports the error.
        self.jobs.submit_model_task("loading the project", service.warm_up)

    def handle_request(self, name: str, body: schemas.Request) -> Json | bytes:
        """Run an endpoint. A JSON result also has the project's overview, unless it is ``{"waiting": message}``."""
        handler, _, executor, activity = ENDPOINTS[name]
        if name == "next" and isinstance(body, schemas.QueueRequest) and body.check:
            executor = "background"  # Checks are drawn without the model.

        def run_handler() -> Json | bytes:
            result = handler(self, body)
            if isinstance(result, bytes):
                return result
            return {**result, "project": {"timestamp": time.time(), **self._service.get_overview()._asdict()}}

        if executor is None:
            return run_handler()
        return self.jobs.poll_result(
            (name, body.request), activity, run_handler, uses_model=executor == "model"
        )

    def load_thumbnail(self, row: int) -> tuple[bytes, str] | None:
        """Return the data and the media type of a row's image, or None if it has none."""
        if (path := self._service.get_image_path(row)) is None:
            return None
        from sparseharmonic.app.embeddings.image_loading import create_thumbnail

        return create_thumbnail(path)

    @_register_endpoint("overview")
    def get_overview(self, body: schemas.Request) -> Json:
        return {}

    @_register_endpoint("validate_annotator")
    def validate_annotator(self, body: schemas.AnnotatorRequest) -> Json:
        return {"annotator": normalize_annotator(body.annotator)}

    @_register_endpoint("next", "model", "choosing items")
    def lease_items(self, body: schemas.QueueRequest) -> Json:
        items = self._service.next(
            body.count,
            check=body.check,
            find=body.find,
            annotator=body.annotator,
            expires_in=LEASE_SECONDS,
            refresh=False,
        )
        return {"items": self._serialize_rows(items)}

    @_register_endpoint("queue_progress", "model", "planning for the goal")
    def compute_queue_progress(self, body: schemas.QueueRequest) -> Json:
        if body.find is not None:
            return {"search": asdict(self._service.finds(body.find))}
        progress = self._service.compute_goal_progress()
        return {"goal": progress and asdict(progress)}

    @_register_endpoint("renew")
    def renew_leases(self, body: schemas.RowsRequest) -> Json:
        items = self._service.renew(body.ids, LEASE_SECONDS, annotator=body.annotator)
        return {"items": self._serialize_rows(items)}

    @_register_endpoint("release")
    def release_leases(self, body: schemas.RowsRequest) -> Json:
        return {"released_count": self._service.release(body.ids, annotator=body.annotator)}

    @_register_endpoint("parse_number")
    def parse_numeric_label(self, body: schemas.NumberRequest) -> Json:
        value, alternative, outlier = parse_entry(body.text, body.bounds.interval, body.bounds.label_range)
        format_label = self._service.get_codec().encode
        return {
            "label": format_label(value),
            "alternative": None if alternative is None else format_label(alternative),
            "outlier": outlier and outlier._asdict(),
        }

    @_register_endpoint("answer")
    def record_answer(self, body: schemas.AnswerRequest) -> Json:
        label = body.label
        if body.bounds is not None:
            entry = parse_entry(label, body.bounds.interval, body.bounds.label_range)
            if entry.needs_confirmation:
                raise ValueError(f"you typed “{label}” without a connection; enter it again to confirm it")
            label = self._service.get_codec().encode(entry.value)
        replaced_label = self._service.record_answer(
            body.id,
            label,
            annotator=body.annotator,
            request=body.request,
            settle=body.settle,
            allow_new_class=body.allow_new_class,
            as_of=body.as_of,
        )
        return {"replaced_label": replaced_label, "row_state": self._serialize_states([body.id])[0]}

    @_register_endpoint("undo")
    def undo_answer(self, body: schemas.UndoRequest) -> Json:
        undone = self._service.undo_request(
            body.original_request, annotator=body.annotator, request=body.request
        )
        return {"undone": undone, "row_state": self._serialize_states([body.id])[0]}

    @_register_endpoint("row_states")
    def get_row_states(self, body: schemas.RowsRequest) -> Json:
        return {"row_states": self._serialize_states(body.ids)}

    @_register_endpoint("explain", "model", "explaining a suggestion")
    def list_influential_rows(self, body: schemas.RowRequest) -> Json:
        return {"items": self._serialize_rows(self._service.list_influential_rows(body.id))}

    @_register_endpoint("validate_class")
    def validate_new_class(self, body: schemas.NewClassRequest) -> Json:
        self._service.validate_new_class(body.name)
        return {}

    @_register_endpoint("add_class")
    def add_class(self, body: schemas.NewClassRequest) -> Json:
        return _apply_edit(self._service.add_classes, body, body.name)

    @_register_endpoint("rename_class")
    def rename_class(self, body: schemas.RenameRequest) -> Json:
        return _apply_edit(self._service.rename_class, body, body.name, body.target)

    @_register_endpoint("merge_class")
    def merge_class(self, body: schemas.MergeRequest) -> Json:
        return _apply_edit(self._service.merge_classes, body, body.name, body.target)

    @_register_endpoint("remove_class")
    def remove_class(self, body: schemas.ClassRequest) -> Json:
        return _apply_edit(self._service.remove_classes, body, body.name)

    @_register_endpoint("undo_edit")
    def undo_edit(self, body: schemas.ChangeRequest) -> Json:
        return _apply_edit(self._service.undo, body, body.change)

    @_register_endpoint("history")
    def list_own_answers(self, body: schemas.ListRequest) -> Json:
        return self._serialize_listing(self._service.answers(body.count, annotator=body.annotator))

    @_register_endpoint("disputed")
    def list_disputed_rows(self, body: schemas.ListRequest) -> Json:
        return self._serialize_listing(self._service.answers(body.count, disputed=True))

    @_register_endpoint("doubtful", "model", "comparing the answers")
    def list_suspected_errors(self, body: schemas.ListRequest) -> Json:
        return self._serialize_listing(self._service.list_suspected_errors(body.count))

    @_register_endpoint("inferred", "model", _PREDICTING)
    def list_predicted_rows(self, body: schemas.BrowseRequest) -> Json:
        return self._serialize_listing(self._service.list_predicted_rows(body.query, body.count))

    @_register_endpoint("search", "background", "searching")
    def search_text(self, body: schemas.SearchRequest) -> Json:
        rows, match_count = self._service.search_text(body.query, body.count)
        listing = self._serialize_listing(rows)
        for item in listing["items"]:
            item["segments"] = [split_matches(text, body.query) for _, text in item["shown"]]
        return {"match_count": match_count, **listing}

    @_register_endpoint("progress", "model", "working out the error")
    def compute_progress(self, body: schemas.Request) -> Json:
        status = self._service.status(refresh=True)
        return {
            "status": asdict(status),
            "recommendation": self._service.recommend_next_step(status)._asdict(),
        }

    @_register_endpoint("set_goal", "model", "planning for the goal")
    def set_goal(self, body: schemas.GoalRequest) -> Json:
        if body.tolerance is not None:
            self._service.set_tolerance(body.tolerance)
        self._service.set_goal(body.max_error)
        return {}

    @_register_endpoint("export", "background", _PREDICTING)
    def export_labels(self, body: schemas.ExportRequest) -> bytes:
        def compute_table() -> Any:
            self._require_model()
            goal = self._service.get_goal() if body.certify else None
            return self._service.export(show=body.show, **(goal._asdict() if goal else {}))

        # The model's thread is free again while the CSV is written.
        table = self.jobs.submit_model_task(_PREDICTING, compute_table).result()
        stream = io.StringIO(newline="")
        writers.write_chunks([table], stream)
        return stream.getvalue().encode("utf-8-sig")  # Excel needs the byte-order mark to detect UTF-8.

    @_register_endpoint("report", "model", "writing the report")
    def build_report(self, body: schemas.Request) -> bytes:
        self._require_model()
        return self._service.report().encode()

    def _require_model(self) -> None:
        if not self._service.can_predict():
            raise ValueError("the model has nothing to go on yet; answer some items under Label first")

    def _serialize_states(self, ids: Sequence[str]) -> list[Json]:
        return [state._asdict() for state in self._service.get_row_states(ids)]

    def _serialize_listing(self, records: Sequence[Any]) -> Json:
        items = self._serialize_rows(records)
        states = self._serialize_states([item["id"] for item in items])
        return {"items": [item | {"row_state": state} for item, state in zip(items, states, strict=True)]}

    def _serialize_rows(self, records: Sequence[Any]) -> list[Json]:
        """Convert records to JSON. ``shown`` becomes a list of pairs, as JavaScript reorders numeric keys."""
        items = [asdict(record) if is_dataclass(type(record)) else record._asdict() for record in records]
        for item in items:
            item["shown"] = [(title, _truncate_text(text)) for title, text in item["shown"].items()]
        if self._has_images:
            for item, row in zip(
                items, self._service.get_row_indices([item["id"] for item in items]), strict=True
            ):
                item["image"] = f"image/{row}"
        return items


def _apply_edit(edit: Callable[..., Change | None], body: schemas.AnnotatorRequest, *arguments: Any) -> Json:
    return {"changed": edit(*arguments, annotator=body.annotator, request=body.request) is not None}


def _truncate_text(text: str) -> str:
    excess = len(text) - MAX_SHOWN_LENGTH
    return text if excess <= 0 else f"{text[:MAX_SHOWN_LENGTH]}… [{excess:,} more characters]"
