"""Label Studio's formats: https://labelstud.io/guide/task_format and /guide/predictions."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.app.io import label_studio
from sparseharmonic.app.io.labels import LabelRecord
from sparseharmonic.app.project import Item, Project

CLASSES = ["cat", 'R&D <"new">', "$item"]
ITEMS = [
    Item("0000", {"title": "<b>One</b>", "body": "Two"}, CLASSES[0], 0.75),
    Item("0001", {"title": "", "body": ""}, CLASSES[1], 0.5),
    Item("0002", {"title": "Three", "body": ""}, CLASSES[2], 1.0),
    Item("0003", {"title": "Four", "body": ""}, None, None),
]


@pytest.fixture
def project(tmp_path):
    items = pd.DataFrame({"id": [f"{row:04d}" for row in range(30)]})
    return Project.create(tmp_path / "job", np.random.default_rng(0).normal(size=(30, 2)), items=items)


def get_labels(project):
    return {each.id: each.label for each in project.answers() if each.label != "?"}


def create_annotation(*choices, control="label", cancelled=False, kind="choices", **fields):
    result = [{"from_name": control, "to_name": "item", "type": kind, "value": {kind: list(choices)}}]
    return {
        "id": 1,
        "completed_by": 1,
        "was_cancelled": cancelled,
        "result": result if choices else [],
    } | fields


def write_export(directory, *annotations):
    tasks = [
        {"id": 100 + row, "data": {"id": f"{row:04d}"}, "annotations": each, "predictions": [5]}
        for row, each in enumerate(annotations)
    ]
    (directory / "export.json").write_text(json.dumps(tasks), encoding="utf-8-sig")
    return directory / "export.json"


def test_tasks_have_the_documented_shape():
    first, second, _, last = label_studio.build_tasks(ITEMS)
    choice = {"from_name": "label", "to_name": "item", "type": "choices", "value": {"choices": ["cat"]}}
    assert first == {
        "data": {"id": "0000", "item": "<b>One</b>\n\nTwo", "title": "<b>One</b>", "body": "Two"},
        "predictions": [{"model_version": "sparseharmonic", "score": 0.75, "result": [choice]}],
    }
    assert second["data"]["item"] == "0001"
    assert "predictions" not in last


def test_class_names_are_escaped_in_the_configuration():
    choices = ElementTree.fromstring(label_studio.build_configuration(CLASSES)).findall("Choices/Choice")
    assert [choice.get("alias", choice.get("value")) for choice in choices] == CLASSES
    assert not any("$" in choice.get("value") for choice in choices)


def test_export_gives_labels_and_skips(project, tmp_path, caplog):
    with_another_control = create_annotation("owl")
    with_another_control["result"] += create_annotation("blurred", control="quality")["result"]
    path = write_export(
        tmp_path,
        [create_annotation("cat"), create_annotation("cat")],
        [create_annotation(cancelled=True), create_annotation("dog")],
        [with_another_control],
        [create_annotation("cat", cancelled=True)],
        [create_annotation()],
        [create_annotation("a comment", kind="textarea"), create_annotation("blurred", control="quality")],
        [],
    )
    assert project.teach(path).answers == {"0000": "cat", "0001": "dog", "0002": "owl", "0003": "?"}
    assert "task 6: it is annotated, but has no choice" in caplog.text
    assert project.teach(path) is None


def test_annotators_are_distinguished_and_ground_truth_overrides(project, tmp_path):
    annotations = [
        create_annotation("cat"),
        create_annotation("dog", completed_by={"id": 2}),
        create_annotation("dog", completed_by=3),
    ]
    project.teach(write_export(tmp_path, annotations, [create_annotation(cancelled=True)]))
    assert get_labels(project) == {"0000": "dog"}
    assert [each.id for each in project.answers(annotator="Label Studio 2")] == ["0000"]
    truth = create_annotation("owl", completed_by=4, ground_truth=True)
    project.teach(
        write_export(
            tmp_path, [*annotations, truth], [create_annotation(cancelled=True), create_annotation("cat")]
        )
    )
    assert get_labels(project) == {"0000": "owl", "0001": "cat"}


def test_single_choices_control_may_have_any_name(project, tmp_path):
    animal = [create_annotation("dog", control="animal")]
    for ambiguous in (
        [animal, [create_annotation("sharp", control="quality")]],
        [[create_annotation("dog", kind="taxonomy")]],
    ):
        with pytest.raises(ValueError, match="the only <Choices> tag"):
            project.teach(write_export(tmp_path, *ambiguous))
    assert project.teach(write_export(tmp_path, animal)).answers == {"0000": "dog"}


def test_predictions_are_not_labels(project, tmp_path):
    (tmp_path / "tasks.json").write_text(json.dumps(label_studio.build_tasks(ITEMS)))
    assert project.teach(tmp_path / "tasks.json") is None


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        (
            [create_annotation("cat"), create_annotation("dog")],
            "task 2: id '0001' is 'dog', which conflicts with 'cat'$",
        ),
        ([create_annotation("cat", "dog")], "task 2: .*must be one value.*--target tags"),
    ],
)
def test_ambiguous_annotations_are_refused(project, tmp_path, annotations, message):
    with pytest.raises(ValueError, match=message):
        project.teach(write_export(tmp_path, [create_annotation("cat")], annotations))
    assert get_labels(project) == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"id": 1, "label": "cat", "annotation_id": 1}]', "not JSON-MIN"),
        ("[3]", "object 1: not a JSON object"),
        ('[{"data": {"text": "a"}}]', "its data has no 'id'"),
        ('[{"data":\n', "line 2: not valid JSON"),
    ],
)
def test_other_json_is_refused(project, tmp_path, text, message):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        project.teach(tmp_path / "other.json")


def test_sdk_round_trip(project, tmp_path):
    sdk = pytest.importorskip("label_studio_sdk.label_interface")
    objects = pytest.importorskip("label_studio_sdk.label_interface.objects")
    interface = sdk.LabelInterface(label_studio.build_configuration(CLASSES))
    interface.validate()
    tasks = label_studio.build_tasks(ITEMS)
    for task in tasks:
        assert interface.validate_task({"data": task["data"]})
        for prediction in task.get("predictions", []):
            assert interface.validate_prediction(prediction, return_errors=True) == []
    answered = []
    for task, name in zip(tasks, CLASSES, strict=False):
        annotation = objects.AnnotationValue(
            completed_by=1, result=[interface.get_control("label").label([name])]
        )
        answered.append(objects.TaskValue(**task, annotations=[annotation]).model_dump())
    (tmp_path / "export.json").write_text(json.dumps(answered))
    assert list(project.teach(tmp_path / "export.json").answers.values()) == CLASSES


def test_skip_does_not_replace_a_label(project, tmp_path):
    project.teach({"0000": "cat"})
    export = write_export(tmp_path, [create_annotation(cancelled=True)])
    assert project.teach(export) is None
    project.teach(export, overrule=True)
    assert get_labels(project) == {}


def test_id_column_named_item_round_trips(tmp_path):
    tasks = [
        task | {"annotations": [create_annotation("cat")]} for task in label_studio.build_tasks(ITEMS[:1])
    ]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    assert label_studio.read_export(tmp_path / "export.json", "item").answers == [
        LabelRecord("task 1", "0000", "cat", "Label Studio 1")
    ]


def test_null_result_is_no_label(tmp_path):
    path = write_export(tmp_path, [create_annotation("cat")], [create_annotation(result=None)])
    assert [record.label for record in label_studio.read_export(path, "id").answers] == ["cat", ""]


@pytest.mark.parametrize("name", ["labels.json", "labels.json.gz"])
def test_a_json_table_with_the_pools_own_columns_gives_hard_labels(tmp_path, name):
    frame = pd.DataFrame({"id": list("abcdef"), "weight": [-1.0, 2, 3, 4, 5, 6]})
    project = Project.create(tmp_path / "job", frame)
    frame.assign(label=list("xxxyyy")).to_json(tmp_path / name, orient="records")
    project.teach(tmp_path / name)
    assert project.export()["label"].tolist() == list("xxxyyy")
