"""`Project.teach`: what is recorded, what is rejected, and the history."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given as given_examples
from hypothesis import settings
from hypothesis import strategies as st

from sparseharmonic.app.project import Project
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner
from tests.project.pools import generate_blobs, get_true_labels, read_given_labels, write_answers, write_csv


def create_project_with_ids(directory, ids):
    return Project.create(directory / "named", generate_blobs(len(ids))[1], items=pd.DataFrame({"id": ids}))


def test_ids_and_labels_round_trip(tmp_path):
    texts = ["007", "NA", "3.0", "café", "null", "1e5", "True"]
    project = create_project_with_ids(tmp_path, texts)
    answers = dict(zip(texts, reversed(texts), strict=True))
    project.teach(write_answers(tmp_path / "answers.csv", answers))
    assert read_given_labels(Project(project.path)) == answers


def test_unicode_normalization_forms_match(tmp_path):
    project = create_project_with_ids(tmp_path, ["cafe\u0301", "b", "c"])
    project.teach({"café": "thé", "b": "the\u0301"})
    assert read_given_labels(project) == {"cafe\u0301": "thé", "b": "thé"}


def test_empty_label_is_ignored_and_question_mark_skips(project, tmp_path):
    change = project.teach(write_answers(tmp_path / "a.csv", {"0000": "cat", "0001": " ", "0002": "?"}))
    assert (change.source, change.answers) == ("a.csv", {"0000": "cat", "0002": "?"})
    status = project.status()
    assert (status.labelled, status.skipped, status.classes) == (1, 1, {"cat": 1})


def test_teaching_a_file_twice_is_idempotent(project, tmp_path):
    path = write_answers(tmp_path / "a.csv", get_true_labels(range(6)) | {"0007": "?"})
    project.teach(path)
    before = (project.path / "project.sqlite").read_bytes()
    assert project.teach(path) is None
    assert (project.path / "project.sqlite").read_bytes() == before


def test_correction_is_logged_and_survives_the_old_file(project, tmp_path, caplog):
    old = write_answers(tmp_path / "old.csv", {"0000": "dog", "0001": "dog"})
    project.teach(old)
    project.teach(write_answers(tmp_path / "new.csv", {"0000": "cat"}))
    assert "line 2: id '0000' changes from 'dog' to 'cat'" in caplog.text
    assert project.teach(old) is None
    assert "has since been corrected to 'cat', which stays" in caplog.text
    assert project.teach(old, overrule=True).answers == {"0000": "dog"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("nobody", "cat")], "line 3: id 'nobody' is not in the project$"),
        ([("7", "dog")], "line 3: id '7' is not in the project, but '0007' is: .*stripped its zeros"),
        ([("1.23457E+15", "dog")], "line 3: .*rounded a long id"),
        ([("", "dog")], "line 3: the id is missing"),
        (
            [("0004", "dog"), ("0003", "owl")],
            "line 4: id '0003' is 'owl', which conflicts with 'cat' on line 2",
        ),
        ([("0003", "?")], "line 3: .*conflicts"),
        ([("0004", "Cat")], "line 3: label 'Cat' looks like the class 'cat'.*--new-class 'Cat'"),
        ([("0004", "barn  owl")], "line 3: label 'barn  owl' looks like the class 'barn owl'"),
        ([("0004", "barn\xa0owl")], "line 3: .*looks like the class 'barn owl'"),
        ([("0004", "03")], "line 3: label '03' looks like the class '3.0'"),
        ([("0004", "eel"), ("0005", "EEL")], "line 4: label 'EEL' looks like the class 'eel'"),
        ([("0004", "\x1b[31mred")], "line 3: .*control character"),
        ([(f"x{n}", "cat") for n in range(25)], "line 12: .*\n... and 15 more"),
    ],
)
def test_one_invalid_label_rejects_the_whole_file(project, tmp_path, rows, message):
    known = {"0000": "cat", "0001": "barn owl", "0002": "3.0"}
    project.teach(known)
    with pytest.raises(ValueError, match=message):
        project.teach(write_answers(tmp_path / "a.csv", [("0003", "cat"), *rows]))
    assert read_given_labels(project) == known


def test_duplicate_id_with_the_same_label_is_logged_and_counted_once(project, tmp_path, caplog):
    assert project.teach(write_answers(tmp_path / "a.csv", [("0000", "cat")] * 2)).answers == {"0000": "cat"}
    assert "line 3: id '0000' is repeated from line 2" in caplog.text


def test_new_classes_admits_a_similar_name(project):
    project.teach({"0000": "polish"})
    project.teach({"0001": "Polish"}, new_classes="Polish")
    project.teach({"0002": "Polish", "0003": " polish "})
    assert project.status().classes == {"polish": 2, "Polish": 2}


def test_stripped_zeros_are_detected_even_if_that_id_exists(tmp_path):
    project = create_project_with_ids(tmp_path, ["7", "007", "8"])
    project.next(3)
    project.release("7")
    path = write_answers(tmp_path / "a.csv", {"7": "cat"})
    with pytest.raises(
        ValueError, match=r"line 2: id '7' is not pending, but '007' is: .*stripped its zeros"
    ):
        project.teach(path)
    project.release("007")
    assert project.teach(path).answers == {"7": "cat"}


def test_id_column_may_keep_its_title(tmp_path):
    items = pd.DataFrame({"sku": ["a", "b", "c"]})
    project = Project.create(tmp_path / "job", np.eye(3), items=items, id_column="sku")
    project.teach(write_csv(tmp_path / "own.csv", [["id", "SKU", "label"], ["c", "a", "cat"]]))
    project.teach(pd.DataFrame({"id": ["b", "c"], "label": [1, None]}, dtype=object))
    assert read_given_labels(project) == {"a": "cat", "b": "1"}


def test_file_without_label_column_is_rejected(project, tmp_path):
    with pytest.raises(ValueError, match="no column 'label'; its header reads 'id', 'class'"):
        project.teach(write_csv(tmp_path / "a.csv", [["id", "class"], ["0000", "cat"]]))


def test_inferred_labels_are_rejected(project):
    project.teach(get_true_labels(range(3)))
    with pytest.raises(ValueError, match="row 4: this label was inferred"):
        project.teach(project.export())


@pytest.mark.parametrize(("count", "classes", "warned"), [(50, 26, True), (50, 25, False), (49, 49, False)])
def test_mostly_distinct_labels_log_a_warning(project, caplog, count, classes, warned):
    project.teach({f"{row:04d}": f"class {row % classes}" for row in range(count)})
    assert ("labels are distinct" in caplog.text) == warned


@pytest.mark.parametrize("classes", [["cat", "Cat"], ["cat", ""], ["?"], ["a\x07"]])
def test_invalid_class_names_cannot_be_declared(tmp_path, classes):
    with pytest.raises(ValueError, match=r"too alike|cannot be a class|control character"):
        Project.create(tmp_path / "job", np.eye(3), classes=classes)


def test_float_labels_are_rejected(project):
    with pytest.raises(ValueError, match="text or integers, got nan"):
        project.teach({"0000": float("nan")})


def test_earlier_change_can_be_undone_once(project):
    first = project.teach({"0000": "cat"})
    project.teach({"0001": "dog"})
    assert project.undo(first.number) == first
    assert read_given_labels(project) == {"0001": "dog"}
    with pytest.raises(ValueError, match="undone already"):
        project.undo(first.number)


def test_history_is_append_only(project):
    project.teach({"0000": "cat"})
    project.undo()
    assert project.undo() is None
    with closing(sqlite3.connect(project.path / "project.sqlite")) as database:
        assert database.execute("SELECT change, row, label FROM answers").fetchall() == [(1, 0, "cat")]
        assert database.execute("SELECT number, undoes FROM changes").fetchall() == [(1, None), (2, 1)]
        for statement in ("DELETE FROM answers", "UPDATE changes SET undoes = NULL"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(statement)


batches = st.dictionaries(st.sampled_from("012345"), st.sampled_from(["a", "b", "c", "?"]), max_size=3)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given_examples(steps=st.lists(st.none() | batches, min_size=3, max_size=8))
def test_teach_and_undo_match_a_stack_of_states(tmp_path_factory, steps):
    project = Project.create(tmp_path_factory.mktemp("job"), generate_blobs(12)[1])
    states = [{}]
    for batch in steps:
        if batch is None:
            assert (project.undo() is None) == (len(states) == 1)
            states = states[:-1] or [{}]
        elif project.teach(batch) is not None:
            states.append(states[-1] | batch)
        else:
            assert batch.items() <= states[-1].items()
        labels = {name: label for name, label in states[-1].items() if label != "?"}
        assert read_given_labels(project) == labels
        project.status(refresh=True)  # Updates this instance's cached history after each change.
    queries = [item.id for item in project.next(2)]
    project.release()
    assert [item.id for item in Project(project.path).next(2)] == queries
    if labels:
        pd.testing.assert_frame_equal(project.export(), Project(project.path).export(), atol=1e-3)


def test_invisible_character_creates_no_new_class(project):
    with pytest.raises(ValueError, match="looks like the class 'cat'"):
        project.teach({"0000": "cat", "0003": "cat\u200b"})


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (
            [(10, "cat")],
            "line 2: id '1000000000000010' is not pending, but '1000000000000011' is: .*15 of its",
        ),
        (
            [(20, ""), (20, "cat")],
            "line 3: id '1000000000000020' is repeated, and '1000000000000021' is missing",
        ),
        ([(40, "cat")], "line 2: .*rounded a long id"),
    ],
)
def test_id_rounded_to_15_digits_is_not_matched_to_another_row(tmp_path, returned, message):
    ids = [str(10**15 + number) for number in range(40)]
    project = create_project_with_ids(tmp_path, ids)
    project.next(40)
    project.release(set(ids) - {ids[11], ids[20], ids[21]})
    with pytest.raises(ValueError, match=message):
        project.teach(write_answers(tmp_path / "a.csv", [(10**15 + end, label) for end, label in returned]))
    whole = {ids[11]: "cat", ids[20]: "dog"}
    assert project.teach(write_answers(tmp_path / "b.csv", whole)).answers == whole


@pytest.mark.parametrize(
    ("known", "label"),
    [
        ("1-2", "02-Jan"),
        ("1-2", "01. Feb"),
        ("1/2", "1/2/2026"),
        ("10-20", "Oct-20"),
        ("3-4", "2026-03-04 00:00:00"),
        ("SEPT2", "2-Sep"),
    ],
)
def test_class_converted_to_a_date_is_rejected_unless_declared(project, tmp_path, known, label):
    project.add_classes(known)
    path = write_answers(tmp_path / "a.csv", {"0000": label})
    with pytest.raises(ValueError, match=r"line 2: label .* a spreadsheet's date for the class"):
        project.teach(path)
    assert project.teach(path, new_classes=label).answers == {"0000": label}


def test_other_dates_and_hashtags_are_classes_and_fullwidth_question_mark_skips(project, tmp_path, caplog):
    project.add_classes("1-2")
    labels = {"0000": "05-Mar", "0001": "2026-07-08", "0002": "#news", "0003": "1-3"}
    change = project.teach(write_answers(tmp_path / "a.csv", labels | {"0004": "？"}))
    assert change.answers == labels | {"0004": "?"}
    assert caplog.text.count("may be a spreadsheet's date") == 1


def test_float_formatted_class_stays_in_use(project):
    project.teach({"0000": "1.0"})
    assert project.teach(pd.DataFrame({"id": ["0001"], "label": [1.0]})).answers == {"0001": "1.0"}
    assert project.teach(pd.DataFrame({"id": ["0002"], "label": [2.0]})).answers == {"0002": "2"}


def test_weights_make_labels_soft(project, tmp_path):
    labels, weights = get_true_labels(range(12)) | {"0012": "owl", "0013": "dog"}, [*[""] * 12, 0.001, 0.5]
    rows = [["id", "label", "weight"], *zip(labels, labels.values(), weights, strict=True)]
    path = write_csv(tmp_path / "a.csv", rows)
    project.teach(path)
    assert project.teach(path) is None
    learner = ActiveLearner(knn_graph(generate_blobs(90)[1]))
    learner.teach(range(14), list(labels.values()), [weight or np.inf for weight in weights])
    table = Project(project.path).export()
    np.testing.assert_allclose(table["confidence"][12:], learner.predict_proba().max(axis=1)[12:], atol=1e-3)
    assert table[["label", "source"]][12:14].to_numpy().tolist() == [["cat", "inferred"], ["dog", "given"]]
    project.teach({"0012": "owl"})
    assert project.teach(path) is None
    assert project.export().iloc[12].tolist() == ["0012", "owl", 1.0, "given"]


def test_confidence_column_logs_a_warning(project, caplog):
    project.teach(pd.DataFrame({"id": ["0000"], "label": "cat", "confidence": 0.7}))
    assert "may be a machine's guesses" in caplog.text
