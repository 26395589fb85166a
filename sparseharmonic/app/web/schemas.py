"""The JSON bodies of the page's requests. Unknown fields are ignored."""

from typing import Annotated

from msgspec import Meta, Struct, field

MAX_NAME_LENGTH = 200
MAX_LIST_LENGTH = 1000
MAX_LEASE_COUNT = 10

Text = Annotated[str, Meta(pattern=r"\S")]
Name = Annotated[str, Meta(pattern=r"\S", max_length=MAX_NAME_LENGTH)]
ChangeNumber = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Request(Struct, kw_only=True):
    """The fields of every request. ``request`` is an idempotency key, and ``project`` is the project's key."""

    request: Name
    project: str | None = None


class AnnotatorRequest(Request):
    annotator: Name


class QueueRequest(AnnotatorRequest):
    count: Annotated[int, Meta(ge=1, le=MAX_LEASE_COUNT)] = 1
    check: bool = False
    find: Text | None = None


class RowRequest(AnnotatorRequest):
    id: Text


class RowsRequest(AnnotatorRequest):
    ids: Annotated[list[str], Meta(max_length=MAX_LIST_LENGTH)]


class NumberBounds(Struct, frozen=True):
    """The ranges against which a typed number is validated."""

    interval: tuple[float, float] | None = None
    label_range: tuple[float, float] | None = None


class AnswerRequest(RowRequest):
    """With ``bounds``, ``label`` is the unparsed text of a number that was typed offline."""

    label: Text
    settle: bool = False
    allow_new_class: bool = field(default=False, name="new")
    as_of: ChangeNumber | None = None
    bounds: NumberBounds | None = None


class UndoRequest(RowRequest):
    original_request: Name = field(name="of")


class NumberRequest(Request):
    text: Name
    bounds: NumberBounds = NumberBounds()


class GoalRequest(Request):
    max_error: Annotated[float, Meta(gt=0, lt=1)] | None
    tolerance: float | None = None


class NewClassRequest(AnnotatorRequest):
    name: Name


class ClassRequest(AnnotatorRequest):
    name: Text


class RenameRequest(ClassRequest):
    target: Name


class MergeRequest(ClassRequest):
    target: Text


class ChangeRequest(AnnotatorRequest):
    change: ChangeNumber


class ListRequest(AnnotatorRequest):
    count: Annotated[int, Meta(ge=1, le=MAX_LIST_LENGTH)]


class BrowseRequest(ListRequest):
    query: Text


class SearchRequest(ListRequest):
    query: Name


class ExportRequest(Request):
    show: bool = False
    certify: bool = False
