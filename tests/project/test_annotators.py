"""Several annotators in one project: votes, assignments and undo."""

import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from sparseharmonic.app.project import People, Project
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.storage.transaction import Transaction
from tests.project.pools import get_true_labels, read_given_labels, write_answers, write_csv


def get_ids(items):
    return [item.id for item in items]


def test_majority_wins_and_ties_are_audited(project):
    project.teach(get_true_labels(range(1, 10)))
    project.teach({"0000": "cat"}, annotator="ann")
    project.teach({"0000": "dog"}, annotator="bob")
    assert "0000" not in read_given_labels(project)
    assert project.status().people == People({"ann": 1, "bob": 1}, shared=1, agreement=0.0, tied=1)
    first, second = project.audit(2)
    assert (first.id, first.given, first.suggestion, first.doubt) == (
        "0000",
        "ann: cat | bob: dog",
        "cat",
        1,
    )
    assert second.doubt < 1
    assert [(each.id, each.label) for each in project.answers(disputed=True)] == [("0000", None)]
    assert project.export()["source"][0] == "inferred"
    assert sorted(get_ids(project.next(90))) == list(get_true_labels(range(10, 90)))
    project.teach({"0000": "dog"}, annotator="cy")
    assert read_given_labels(project)["0000"] == "dog"
    assert project.status().people.agreement == pytest.approx(1 / 3)
    assert project.answers(1)[0].answers == {"ann": "cat", "bob": "dog", "cy": "dog"}


@pytest.mark.parametrize("options", [{}, {"annotator": "ann", "settle": True}])
def test_adjudication_survives_teaching_the_old_file(project, tmp_path, options):
    rows = [["id", "label", "annotator"], ["0000", "cat", "ann"], ["0000", "dog", "bob"]]
    path = write_csv(tmp_path / "a.csv", rows)
    project.teach(path)
    assert get_ids(project.audit()) == ["0000"]
    project.teach(write_answers(tmp_path / "b.csv", {"0000": "cat"}), **options)
    assert project.teach(path) is None
    assert read_given_labels(project) == {"0000": "cat"}
    assert project.status().people == People({"ann": 1, "bob": 1}, shared=1, agreement=0.0, tied=0)


@pytest.mark.parametrize("options", [{}, {"annotator": "di", "settle": True}])
def test_adjudication_for_the_majority_ends_the_dispute(project, tmp_path, options, caplog):
    for name, label in {"ann": "cat", "bob": "cat", "cy": "dog"}.items():
        project.teach({"0000": label}, annotator=name)
    assert [(each.label, each.overruled) for each in project.answers(disputed=True)] == [("cat", ("cy",))]
    path = write_answers(tmp_path / "a.csv", {"0000": "cat"})
    assert project.teach(path, **options).answers == {"0000": "cat"}
    assert project.answers(disputed=True) == []
    assert "changes from" not in caplog.text
    assert project.teach(path, **options) is None


def test_adjudication_confirms_a_single_label(project):
    project.teach({"0000": "cat"})
    assert project.teach({"0000": "cat"}) is None
    project.teach({"0000": "cat"}, settle=True)
    assert project._workspace.read_history().state.labels[0].confirmed


def test_superseded_label_stays_overruled_after_a_new_tie(project):
    project.teach({"0000": "owl"}, annotator="ann")
    project.teach({"0000": "cat"}, annotator="bob", settle=True)
    project.teach({"0000": "dog"}, annotator="cy")
    assert [(each.label, each.overruled) for each in project.answers()] == [(None, ("ann",))]


def test_annotator_has_one_vote_and_a_skip_is_no_vote(project, tmp_path):
    for name, label in [("zoë", "dog"), (" zoe\u0308", "cat"), ("bob", "?")]:
        project.teach({"0000": label}, annotator=name)
    assert read_given_labels(project) == {"0000": "cat"}
    assert project.status().people == People({"bob": 0, "zoë": 1}, shared=0, agreement=None, tied=0)
    rows = [["id", "label", "annotator"], ["0001", "cat", "ann"], ["0001", "dog", ""]]
    with pytest.raises(ValueError, match="line 3: id '0001' is 'dog', which conflicts with 'cat'"):
        project.teach(write_csv(tmp_path / "a.csv", rows), annotator="ann")
    with pytest.raises(ValueError, match=r"name .* holds a control character"):
        project.teach({"0001": "cat"}, annotator="a\x1b")


def test_undo_reverts_only_own_changes(project):
    project.teach({"0002": "owl"})
    project.teach(pd.DataFrame({"id": ["0000"], "label": "cat", "annotator": "ann"}))
    other = project.teach({"0001": "dog"}, annotator="bob")
    assert get_ids(project.answers(annotator="ann")) == ["0000"]
    with pytest.raises(ValueError, match="latest change was made by 'bob'"):
        project.undo()
    with pytest.raises(ValueError, match="not made by 'ann'"):
        project.undo(other.number, annotator="ann")
    assert project.undo(annotator="ann").answers == {"0000": "cat"}
    assert project.undo(annotator="ann") is None
    assert project.undo(annotator="").answers == {"0002": "owl"}
    assert read_given_labels(project) == {"0001": "dog"}


def test_expired_assignments_can_be_reassigned(project, monkeypatch):
    ann_items = project.next(2, annotator="ann", expires_in=600)
    bob_items = project.next(2, annotator="bob")
    assert not set(get_ids(ann_items)) & set(get_ids(bob_items))
    assert (project.pending(annotator="ann"), ann_items[0].annotator) == (ann_items, "ann")
    assert project.release(get_ids(bob_items), annotator="ann") == 0
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert project.pending() == bob_items
    assert project.renew(ann_items[0].id, 600, annotator="ann") == ann_items[:1]
    rest = get_ids(project.next(90, annotator="cy"))
    assert (len(rest), ann_items[1].id in rest) == (87, True)
    assert project.renew(get_ids(ann_items), 600, annotator="ann") == ann_items[:1]
    assert project.release(annotator="cy") == 87
    with pytest.raises(ValueError, match="positive number of seconds"):
        project.next(1, expires_in=0)


def test_repeated_request_is_idempotent(project):
    first = project.teach({"0000": "cat"}, annotator="ann", request="a")
    project.teach({"0000": "dog"}, annotator="ann", request="b")
    assert Project(project.path).teach({"0000": "cat"}, annotator="ann", request="a") == first
    assert read_given_labels(project) == {"0000": "dog"}
    assert project.undo(annotator="ann", request="c") == project.undo(annotator="ann", request="c")
    assert read_given_labels(project) == {"0000": "cat"}


def test_threads_teach_through_one_instance_without_the_model(project, monkeypatch):
    monkeypatch.delattr(Workspace, "fit_model")
    monkeypatch.delattr(Transaction, "read_ids")
    with ThreadPoolExecutor(4) as threads:
        list(
            threads.map(lambda row: project.teach(get_true_labels([row]), annotator=f"p{row % 4}"), range(24))
        )
    assert (
        get_answer_labels(project) == get_answer_labels(Project(project.path)) == get_true_labels(range(24))
    )


def get_answer_labels(project):
    return {each.id: each.label for each in project.answers()}


def test_open_project_reads_only_new_changes(project, monkeypatch):
    project.teach(get_true_labels(range(9)))
    project.next(1)
    Project(project.path).teach(get_true_labels([9]))
    offsets, read_changes = [], Transaction._read_changes
    monkeypatch.setattr(
        Transaction, "_read_changes", lambda self, after: offsets.append(after) or read_changes(self, after)
    )
    pool = project._workspace._pool
    project.next(1)
    assert min(offsets) == 1
    assert project._workspace._pool is pool
