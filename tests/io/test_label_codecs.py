"""Parsing, storage and consensus of numeric and tag labels."""

import json
from statistics import median

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.app.io.label_codecs import NumberCodec, TagsCodec
from sparseharmonic.app.io.writers import write_chunks
from sparseharmonic.app.project import Project
from sparseharmonic.preprocessing import NumberFormat

X = np.random.default_rng(0).normal(size=(40, 3))


@pytest.fixture
def numbers(tmp_path):
    return Project.create(tmp_path / "job", X, target="number", tolerance=0.5)


@pytest.fixture
def tags(tmp_path):
    return Project.create(tmp_path / "job", X, target="tags", classes=["a", "b"])


def get_labels(project):
    return {each.id: each.label for each in project.answers()}


def teach_from_file(project, name, text, **options):
    (path := project.path.with_name(name)).write_text(text, encoding="utf-8")
    return project.teach(path, **options)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.floats(-1e149, 1e149))
def test_number_round_trips_through_its_label(number):
    codec = NumberCodec()
    label = codec.encode(number)
    assert codec.decode(label) == number
    assert codec.create_parser([label])(label) == label
    assert codec.create_parser([], NumberFormat(","))(label.replace(".", ",")) == label


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(-5, 5), min_size=1), st.lists(st.sets(st.sampled_from("abc")), min_size=1))
def test_consensus_is_the_median_or_the_majority_of_each_tag(numbers, sets):
    assert float(NumberCodec(10).elect({str(each): numbers.count(each) for each in numbers})) == median(
        numbers
    )
    codec, votes = TagsCodec(), {name: 2 * sum(name in each for each in sets) for name in "abc"}
    expected = None if len(sets) in votes.values() else codec.encode(n for n in votes if votes[n] > len(sets))
    assert codec.elect({codec.encode(each): sets.count(each) for each in sets}) == expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('0,"1,234"', "line 2.*ambiguous"),
        ('0,"3,5"\n1,1.234', "line 3.*ambiguous"),
        ("0,3,5\n1,4,25", "line 2"),
        *((f"0,{cell}", "line 2.*not a number") for cell in ("12 kg", "inf", "nan", "1e999", "1_0", "3-4")),
    ],
)
def test_invalid_number_is_refused(numbers, lines, message):
    with pytest.raises(ValueError, match=message):
        teach_from_file(numbers, "a.csv", f"id,label\n{lines}\n")
    assert get_labels(numbers) == {}


def test_typed_numbers_and_decimal_commas(numbers):
    teach_from_file(numbers, "a.csv", 'id,label\n0,"1,250"\n', decimal_comma=True)
    numbers.teach({1: 0.1, 2: np.float32(0.1), 3: 0, 4: np.nan, 5: 1e20})
    numbers.teach(pd.DataFrame({"id": [6, 7], "label": [2.5, None]}))
    assert get_labels(numbers) == {"0": "1.25", "1": "0.1", "2": "0.1", "3": "0", "5": "1e+20", "6": "2.5"}
    assert numbers.teach({1: "0.10"}) is None
    assert numbers.classes == []
    with pytest.raises(ValueError, match="no classes"):
        numbers.add_classes("a")


def test_annotators_agree_within_the_tolerance(numbers):
    numbers.teach({0: 3.1, 1: 3.5}, annotator="ann")
    numbers.teach({0: 3.3, 1: 35}, annotator="bob")
    assert get_labels(numbers) == {"0": "3.2", "1": None}
    assert [each.id for each in numbers.answers(disputed=True)] == ["1"]
    numbers.teach({1: 3.6}, annotator="eve")
    assert [(each.label, each.overruled) for each in numbers.answers(1)] == [("3.6", ("bob",))]
    numbers.undo(annotator="eve")
    numbers.set_tolerance(0.1)
    assert get_labels(numbers) == {"0": None, "1": None}


def test_tags_are_read_from_text_and_from_lists(tags, tmp_path):
    expected = {"0": "a;b", "1": "none", "2": "b", "3": "?"}
    frame = pd.DataFrame({"id": [0, 1, 2, 3, 4], "label": [["b", "a"], [], ["b"], ["?"], None]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "lists.csv", index=False)
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "arrays.csv", index=False)
    (tmp_path / "a.csv").write_text("id,label\n0,b; a;b;\n1,None\n2,b\n3,?\n4,\n")
    (tmp_path / "rows.csv").write_text("id,label\n0,b\n1,none\n0,a\n2,b\n3,?\n")
    files = (
        tmp_path / name for name in ("rows.csv", "a.parquet", "a.jsonl", "lists.csv", "arrays.csv", "a.csv")
    )
    for source in (frame, dict(frame.to_numpy()), *files):
        tags.teach(source)
        assert get_labels(tags) == expected, source
        tags.undo()


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ("a, b", "several tags"),
        ("a|b", "several tags"),
        ("a;none", "unclear"),
        ("-", "unclear"),
        ("A;b", "looks like"),
        (["a;b"], "semicolon"),
    ],
)
def test_ambiguous_tags_are_refused(tags, label, message):
    with pytest.raises(ValueError, match=message):
        tags.teach({0: label})


def test_class_edits_apply_to_each_tag(tags):
    tags.teach({0: ["a", "b"], 1: ["b", "c"], 2: []})
    tags.rename_class("a", "z")
    tags.teach({3: "a;c"})
    tags.merge_classes("c", "b")
    assert get_labels(tags) == {"0": "b;z", "1": "b", "2": "none", "3": "b;z"}
    assert tags.status().classes == {"z": 2, "b": 3}
    for _ in range(3):
        tags.undo()
    assert get_labels(tags) == {"0": "a;b", "1": "b;c", "2": "none"}
    with pytest.raises(ValueError, match="has answers"):
        tags.remove_classes("c")
    for name in ("x;y", "None"):
        with pytest.raises(ValueError, match="cannot be a tag"):
            tags.rename_class("a", name)


@pytest.mark.parametrize(
    ("target", "kind", "values", "expected"),
    [
        ("tags", "choices", [["b", "a"], None], ["a;b", "none"]),
        ("number", "number", [2.5, 0, None], ["2.5", "0"]),
    ],
)
def test_label_studio_export(tmp_path, target, kind, values, expected):
    project = Project.create(tmp_path / "job", X, target=target)
    results = [
        [] if each is None else [{"type": kind, "from_name": "label", "value": {kind: each}}]
        for each in values
    ]
    tasks = [{"data": {"id": index}, "annotations": [{"result": each}]} for index, each in enumerate(results)]
    teach_from_file(project, "a.json", json.dumps([*tasks, {"data": {"id": 9}, "annotations": []}]))
    assert list(get_labels(project).values()) == expected


@pytest.mark.parametrize(("label", "similar", "target"), [("3.5", "4.5", "number"), ("a;b", "a;c", "tags")])
def test_class_project_suggests_another_target(tmp_path, label, similar, target):
    project = Project.create(tmp_path / "job", X)
    for method in (project.teach, project.hint):
        with pytest.raises(ValueError, match=f"--target {target}"):
            method({0: label, 1: label})
    project.teach({0: label}, new_classes=label)
    project.teach({1: label, 2: similar})
    assert project.classes == [label, similar]


@pytest.mark.parametrize(
    ("target", "same", "other"), [("number", 2.0, 7.0), ("tags", [], ["a"]), ("tags", ["a"], ["b"])]
)
def test_first_labels_may_be_identical_or_tied(tmp_path, target, same, other):
    project = Project.create(tmp_path / "job", X, target=target)
    for rows in ([0], [1, 2]):
        project.teach(dict.fromkeys(rows, same), annotator="ann")
        assert len(project.next(2)) == 2
        assert project.export()["label"].tolist()[-1] == project.predict(X[:1] + 0.1)["label"][0] == same
        assert "Not measured" in project.report()
    project.teach({0: other, 3: other}, annotator="bob")
    tied, *suspects = project.audit()
    assert (tied.id, bool(tied.suggestion), len(suspects)) == ("0", True, 3)


def test_misplaced_decimal_point_is_audited(numbers):
    numbers.teach({row: (20 + X[row, 0]) * (10 if row == 7 else 1) for row in range(30)})
    (suspect,) = numbers.audit(1)
    assert suspect.id == "7"
    assert float(suspect.suggestion) == pytest.approx(20 + X[7, 0], abs=1)


@pytest.mark.parametrize(("target", "values"), [("number", [1e-7, -2.5]), ("tags", [["a", "b"], []])])
def test_workbook_round_trip(tmp_path, target, values):
    pytest.importorskip("openpyxl")
    project = Project.create(tmp_path / "job", X, target=target)
    write_chunks([pd.DataFrame({"id": ["0", "1"], "label": values})], tmp_path / "a.xlsx")
    project.teach(tmp_path / "a.xlsx")
    assert project.export(given=True)["label"].tolist() == values
