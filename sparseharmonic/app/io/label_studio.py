"""Label Studio: tasks and a labelling configuration for it, and labels from its JSON export."""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from xml.etree import ElementTree

from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.json_table import parse_json
from sparseharmonic.app.io.label_codecs import CLASSES, SKIP, LabelCodec
from sparseharmonic.app.io.labels import LabelRecord, LabelSheet, normalize_labels, read_label_table
from sparseharmonic.app.io.options import DEFAULT_OPTIONS, ReadOptions
from sparseharmonic.app.io.sources import open_text
from sparseharmonic.app.io.text import fold_text, quote_text
from sparseharmonic.app.io.values import convert_to_text
from sparseharmonic.app.records import Item

_CONTROL_NAME = "label"
_OBJECT_NAME = "item"


class _Control(NamedTuple):
    """How Label Studio asks for one kind of label."""

    tag: str  # In lower case, it is the type of a result, and the key of its value.
    attributes: dict[str, str]
    value: Callable[[Any], Any]  # Converts an exported label to the value of a result.


_CONTROLS = {
    "class": _Control("Choices", {"choice": "single"}, lambda name: [name]),
    "tags": _Control("Choices", {"choice": "multiple"}, list),
    "number": _Control("Number", {}, float),
}


def build_tasks(items: Iterable[Item], codec: LabelCodec = CLASSES) -> list[dict[str, Any]]:
    """Return one task for each item, with its suggestion as a prediction."""
    return [_build_task(item, codec) for item in items]


def _build_task(item: Item, codec: LabelCodec) -> dict[str, Any]:
    text = "\n\n".join(filter(None, item.shown.values())) or item.id
    task: dict[str, Any] = {"data": {"id": item.id, _OBJECT_NAME: text, **item.shown}}
    if item.suggestion is not None:
        control = _CONTROLS[codec.kind]
        kind, value = control.tag.lower(), control.value(codec.to_export(item.suggestion))
        result = {"from_name": _CONTROL_NAME, "to_name": _OBJECT_NAME, "type": kind, "value": {kind: value}}
        score = {} if item.confidence is None else {"score": item.confidence}
        task["predictions"] = [
            {"model_version": "sparseharmonic", **score, "result": [] if value == [] else [result]}
        ]
    return task


def build_configuration(classes: Iterable[str], codec: LabelCodec = CLASSES) -> str:
    """Return the XML of a labelling interface that fits `build_tasks`."""
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Text", name=_OBJECT_NAME, value=f"${_OBJECT_NAME}")
    control = _CONTROLS[codec.kind]
    choices = ElementTree.SubElement(
        view, control.tag, {"name": _CONTROL_NAME, "toName": _OBJECT_NAME, **control.attributes}
    )
    for name in classes:
        # In a value, $ starts the name of a variable. An alias is taken literally, and is what gets exported.
        spelling = {"value": name.replace("$", "＄"), "alias": name} if "$" in name else {"value": name}
        ElementTree.SubElement(choices, "Choice", spelling)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode")


def get_interface_warning(interface_classes: Iterable[str], classes: Iterable[str]) -> str | None:
    """Return a warning if the project has ``classes`` that it lacked when the interface was written."""
    offered = set(interface_classes)
    if not (new := [name for name in classes if name not in offered]):
        return None
    names = ", ".join(map(quote_text, new[:10])) + (", ..." if len(new) > 10 else "")
    return (
        f"the Label Studio interface was written without {names}, and Label Studio can reject a whole import "
        "that suggests a class it lacks; run label-studio-config again and paste the result before importing"
    )


def read_export(
    path: str | os.PathLike[str],
    id_column: str,
    options: ReadOptions = DEFAULT_OPTIONS,
    codec: LabelCodec = CLASSES,
    **table_options: Any,
) -> LabelSheet:
    """Read the labels in an export of type JSON. A task counts as skipped if nobody chose a class for it.

    Other JSON, such as pandas writes, is passed to `read_label_table` with ``table_options``.
    """
    with open_text(path, options.encoding) as stream:
        text = stream.read()
    try:
        exported = parse_json(str(path), text)
    except ValueError:
        exported = {}  # The table reader accepts JSON Lines, and locates a syntax error.
    tasks = exported if isinstance(exported, list) else [exported]
    keys = {fold_text(key) for task in tasks if isinstance(task, dict) for key in task}
    # JSON-MIN has the form of a table, but has Label Studio's own ids in place of ours.
    if (
        tasks
        and keys.isdisjoint(["annotations", "annotation_id", "lead_time"])
        and ("data" not in keys or "label" in keys)
    ):
        return read_label_table(path, id_column, options, codec=codec, **table_options)
    try:
        return _parse_tasks(str(path), tasks, id_column, codec)
    except KeyError, TypeError, AttributeError:
        raise ValueError(
            f"{path} holds neither Label Studio tasks with data and annotations, nor objects with an id and a "
            "label; from Label Studio, export as JSON, not JSON-MIN"
        ) from None


def _parse_tasks(source: str, tasks: list[Any], id_column: str, codec: LabelCodec) -> LabelSheet:
    control = _find_control_name(source, tasks, _CONTROLS[codec.kind].tag)
    errors, warnings, records = InputErrors(source), InputErrors(source), []
    for number, task in enumerate(tasks, start=1):
        location, data = f"task {number}", task["data"]
        try:
            key = (
                id_column if id_column in data and not (id_column == _OBJECT_NAME and "id" in data) else "id"
            )
            if key not in data:
                raise ValueError("its data has no 'id'; import the tasks that `next` writes")
            votes = _collect_votes(annotations := task.get("annotations") or [], control, codec)
            if votes == [("", "")] and any(each.get("result") for each in annotations):
                warnings.add(
                    location,
                    f"it is annotated, but has no choice under {quote_text(control)}, so it is not labeled",
                )
            records += [LabelRecord(location, convert_to_text(data[key]), *vote) for vote in votes]
        except ValueError as error:
            errors.add(location, str(error))
    errors.raise_if_any()
    labels = normalize_labels(source, (each.location for each in records), [each.label for each in records])
    records = [each._replace(label=label) for each, label in zip(records, labels, strict=True)]
    return LabelSheet(source, records, [str(warnings)] if warnings.count else [])


def _find_control_name(source: str, tasks: list[Any], tag: str) -> str:
    """Return the name of the tag that holds the labels. Others may ask about anything else."""
    results = [
        result
        for task in tasks
        for each in task.get("annotations") or []
        for result in each.get("result") or []
    ]
    names = {result["from_name"] for result in results if result["type"] == tag.lower()}
    if _CONTROL_NAME in names or all(result["type"] == "textarea" for result in results):
        return _CONTROL_NAME
    if len(names) != 1:
        raise ValueError(
            f"{source}: the labels must be in the only <{tag}> tag, or in one named {_CONTROL_NAME!r}"
        )
    return str(names.pop())


def _collect_votes(
    annotations: list[dict[str, Any]], control: str, codec: LabelCodec
) -> list[tuple[str, str]]:
    """Return the distinct labels of one task, each with its annotator.

    The ground truth stands alone and has no name, so that it replaces everyone's earlier labels.
    """
    submitted = [each for each in annotations if not each.get("was_cancelled")]
    labelled = [
        (label, each)
        for each in submitted
        if (label := _extract_label(each.get("result") or [], control, codec))
    ]
    truths = [(label, "") for label, each in labelled if each.get("ground_truth")]
    votes = truths or [(label, _format_annotator(each.get("completed_by"))) for label, each in labelled]
    return list(dict.fromkeys(votes)) or [(SKIP if len(submitted) < len(annotations) else "", "")]


def _format_annotator(user: Any) -> str:
    """Some exports give a user's number alone and others a record, so only the number is the same in all."""
    number = user.get("id", user.get("email")) if isinstance(user, dict) else user
    return "" if number is None else f"Label Studio {number}"


def _extract_label(results: list[dict[str, Any]], control: str, codec: LabelCodec) -> str:
    kind = _CONTROLS[codec.kind].tag.lower()
    values = [
        each["value"][kind] for each in results if each["type"] == kind and each["from_name"] == control
    ]
    chosen = [each for value in values for each in (value if isinstance(value, list) else [value])]
    try:
        return codec.format_cell(chosen)
    except ValueError as error:
        raise ValueError(f"the annotation {error}") from None
