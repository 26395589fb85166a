"""Assigning rows, adding rows, and the status."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparseharmonic.app.project import Project, ProjectService, assignments
from sparseharmonic.app.project.session import LabelingSession
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner
from tests.project.pools import (
    CLASSES,
    generate_blobs,
    get_true_label,
    get_true_labels,
    read_given_labels,
    write_csv,
    write_pool,
)


def get_ids(items):
    return [item.id for item in items]


def test_queries_and_predictions_match_the_learner(project):
    learner = ActiveLearner(knn_graph(generate_blobs(90)[1]))
    for _ in range(3):
        queries = get_ids(Project(project.path).next(4))
        assert [int(name) for name in queries] == learner.query(4).tolist()
        project.teach({name: get_true_label(name) for name in queries})
        learner.teach([int(name) for name in queries], [get_true_label(name) for name in queries])
    table = project.export()
    inferred = table["source"] == "inferred"
    assert (table["source"] == "given").sum() == 90 - inferred.sum() == 12
    assert (table["label"] == table["id"].map(get_true_label)).mean() > 0.9
    expected = learner.predict_proba().max(axis=1)[inferred]
    np.testing.assert_allclose(table["confidence"][inferred], expected, atol=1e-3)


def test_suggestions_start_with_the_second_class(project):
    project.teach({"0000": "cat"})
    first = project.next(1)[0]
    assert (first.shown, first.suggestion, first.confidence) == ({"text": f"item {first.id}"}, None, None)
    project.teach(get_true_labels(range(9)))
    table = project.export().set_index("id")
    for item in project.next(5):
        assert item.suggestion == table.loc[item.id, "label"]
        assert item.confidence == pytest.approx(table.loc[item.id, "confidence"], abs=1e-2)


def test_pending_rows_are_exclusive_listed_and_released(project):
    first, second = project.next(5), Project(project.path).next(5)
    assert len(set(get_ids(first + second))) == 10
    assert project.pending() == first + second
    assert project.release(get_ids(second)) == 5
    assert project.pending() == first
    with pytest.raises(ValueError, match="'nobody' is not in the project"):
        project.release([first[0].id, "nobody"])
    assert project.release() == 5
    assert project.next(5) == first


def test_answer_closes_an_assignment_and_undo_reopens_it(project):
    items = project.next(3)
    project.teach({items[0].id: "cat", items[1].id: None, items[2].id: "?"})
    assert project.pending() == [items[1]]
    project.undo()
    assert project.pending() == items


def test_skipped_rows_are_not_assigned_again(project):
    project.teach(dict.fromkeys(get_true_labels(range(3, 85)), "?") | get_true_labels(range(3)))
    assert sorted(get_ids(project.next(50))) == list(get_true_labels(range(85, 90)))
    assert project.next(1) == []
    project.release()
    assert sorted(get_ids(project.next(50))) == list(get_true_labels(range(85, 90)))
    assert project.export()["source"][3] == "inferred"


def test_selection_is_repeated_after_a_concurrent_assignment(project, monkeypatch):
    select_rows, other = assignments.select_rows, []

    def run_concurrently(workspace, snapshot, count, **options):
        rows = select_rows(workspace, snapshot, count, **options)
        monkeypatch.undo()
        other.extend(Project(project.path).next(count))
        assert rows.tolist() == [int(item.id) for item in other]
        return rows

    monkeypatch.setattr(assignments, "select_rows", run_concurrently)
    assert len(set(get_ids(project.next(4) + other))) == 8


def test_unreached_rows_are_counted_and_get_no_label(tmp_path):
    project = Project.create(tmp_path / "job", write_pool(tmp_path / "pool.csv", 90, gap=100), ignore="text")
    assert project.status().unreached == 90
    project.teach(get_true_labels(range(2)))
    assert project.status().unreached == project.status(refresh=True).unreached == 30
    owls = project.export()[2::3]
    assert set(owls["source"]) == {"unreached"}
    assert owls[["label", "confidence"]].isna().all(axis=None)
    assert {item.suggestion for item in project.next(88) if get_true_label(item.id) == "owl"} == {None}


def test_status_reports_the_cached_estimate_without_the_model(project, monkeypatch):
    assert project.status().estimate is None
    project.teach(get_true_labels(range(9)))
    project.next(2)
    expected = 1 - project.export()["confidence"].mean()
    monkeypatch.delattr(Workspace, "fit_model")
    status = Project(project.path).status()
    assert (status.rows, status.labelled, status.pending) == (90, 9, 2)
    assert status.classes == dict.fromkeys(CLASSES, 3)
    assert status.estimate.current
    assert status.estimate.error == pytest.approx(expected, abs=0.02)
    monkeypatch.undo()
    project.teach(get_true_labels([20]))
    stale = Project(project.path).status().estimate
    assert (stale.current, stale.labels) == (False, 9)


def test_audit_ranks_a_wrong_label_first(project):
    project.teach(get_true_labels(range(30)) | {"0012": "owl"})
    suspects = project.audit(3)
    assert (suspects[0].id, suspects[0].given, suspects[0].suggestion) == ("0012", "owl", "cat")
    assert suspects[0].doubt > suspects[1].doubt >= suspects[2].doubt


def test_methods_that_need_labels_raise_without_them(project):
    with pytest.raises(ValueError, match="teach some first"):
        project.export()
    with pytest.raises(ValueError, match="two classes"):
        project.audit()
    with pytest.raises(ValueError, match="at least 1, got 0"):
        project.next(0)


def test_add_keeps_labels_and_matches_columns_by_name(project, tmp_path):
    project.teach(get_true_labels(range(12)))
    pending, other = project.next(2), Project(project.path)
    other.export()
    more = pd.read_csv(write_pool(tmp_path / "more.csv", 30, 90), dtype=str)
    more[["z", "text", "x", "id", "y"]].rename(columns=str.upper).to_csv(tmp_path / "more.csv", index=False)
    assert project.add(tmp_path / "more.csv") == list(get_true_labels(range(90, 120)))
    table = other.export()
    assert (table["label"] == table["id"].map(get_true_label))[90:].mean() > 0.85
    assert (read_given_labels(other), other.pending()) == (get_true_labels(range(12)), pending)
    assert len(list((project.path / "cache").iterdir())) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["id", "text", "x", "y", "z"], ["new", "", 1, 2, 3], ["0005", "", 1, 2, 3]], "line 3: .*already"),
        ([["id", "text", "x", "y"], ["new", "", 1, 2]], "no column 'z'"),
        ([["text", "x", "y", "z"], ["", 1, 2, 3]], "no column 'id'"),
        ([["id", "text", "x", "y", "z"], ["new", "", 1, "", 3]], "line 2: feature 'y' is missing"),
    ],
)
def test_add_rejects_incompatible_rows(project, tmp_path, rows, message):
    with pytest.raises(ValueError, match=message):
        project.add(write_csv(tmp_path / "more.csv", rows))
    assert project.status().rows == 90


@pytest.mark.parametrize(("first", "then"), [(np.asarray, sparse.csr_array), (sparse.csr_array, np.asarray)])
def test_add_continues_row_numbers_as_ids(tmp_path, first, then):
    project = Project.create(tmp_path / "job", first(generate_blobs(30)[1]), metric="cosine")
    with pytest.raises(ValueError, match="have 2 features and the project 3"):
        project.add(np.eye(2))
    assert project.add(then(generate_blobs(2, 30)[1])) == ["30", "31"]
    assert project.add(first(generate_blobs(1, 32)[1])) == ["32"]
    project.teach({row: CLASSES[row % 3] for row in range(9)})
    assert project.export()["label"][30:].tolist() == CLASSES


def test_shown_columns_avoid_reserved_titles(tmp_path):
    items = pd.DataFrame({"key": list("abc"), "id": list("def"), "Label": list("ghi")})
    project = Project.create(tmp_path / "job", np.eye(3), items=items, id_column="key", show=["id", "label"])
    assert project.shown == ["shown id", "shown Label"]


def test_session_prefetches_the_next_item(project):
    with LabelingSession(ProjectService(project.path)) as session:
        first = session.get_current_item()
        session._prefetch.result()
        upcoming = project.pending()[1]
        session.record_answer("cat")
        assert read_given_labels(Project(project.path)) == {first.id: "cat"}
        assert session.get_current_item() == upcoming
    assert project.pending() == []


def test_session_undoes_only_its_own_answers(project):
    other = project.next(1)[0].id
    with LabelingSession(ProjectService(project.path)) as session:
        first = session.get_current_item()
        session.record_answer("cat")
        second = session.get_current_item()
        Project(project.path).teach({other: "dog"})
        assert [session.undo_last_answer(), session.undo_last_answer()] == [True, False]
        assert session.get_current_item() == first
        session.record_answer("?")
        assert session.get_current_item() == second
    assert read_given_labels(project) == {other: "dog"}


def test_learning_curve_is_computed_only_on_request(tmp_path):
    project = Project.create(tmp_path / "job", generate_blobs(300, gap=5)[1])
    learner = ActiveLearner(knn_graph(generate_blobs(300, gap=5)[1]))
    for rows in (range(20), range(20, 21), range(21, 60)):
        project.teach({row: CLASSES[row % 3] for row in rows})
        learner.teach(rows, [CLASSES[row % 3] for row in rows])
        estimate = project.status(refresh=True).estimate
        assert estimate.error == pytest.approx(learner.risk_course()[1][-1])
        assert estimate.should_stop == learner.should_stop() == (rows.stop == 60)
        assert estimate.course == []
    curve = project.status(course=True).estimate.course
    assert [count for count, _ in curve] == list(range(6, 61, 6))
    assert curve[-1][1] == pytest.approx(estimate.error)


def test_model_receives_labels_in_chronological_order(project):
    learner = ActiveLearner(knn_graph(generate_blobs(90)[1]))
    for row in [50, 7, 31, 9, 80, 2, 64]:
        project.teach(get_true_labels([row]))
        learner.teach([row], [CLASSES[row % 3]])
    project.teach({"0007": "owl"})
    project.status(refresh=True)
    project.undo()
    for opened in (project, Project(project.path)):
        model, (counts, errors) = (
            opened._workspace.fit_model(opened._workspace.read_snapshot()),
            learner.risk_course(),
        )
        np.testing.assert_allclose(model.estimate_errors(counts.tolist()), errors, atol=1e-3)
