"""Validation samples in a project: measurement, rounds and rechecks."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.acquisition import batch
from sparseharmonic.app.project import Project, ProjectService
from sparseharmonic.app.project.session import LabelingSession
from sparseharmonic.graph import knn_graph
from sparseharmonic.labeling import sampling
from sparseharmonic.learner import ActiveLearner
from sparseharmonic.model.inference import Inference
from tests.project.pools import (
    CLASSES,
    generate_blobs,
    get_true_label,
    get_true_labels,
    read_given_labels,
    write_answers,
    write_pool,
)


def get_ids(items):
    return [item.id for item in items]


def build_true_answers(items):
    return {item.id: get_true_label(item.id) for item in items}


@pytest.fixture
def labeled_project(tmp_path):
    project = Project.create(tmp_path / "job", write_pool(tmp_path / "pool.csv", 300, gap=2.5), show="text")
    project.teach(get_true_labels(range(12)))
    return project


def test_measurement_matches_the_learner_on_the_same_sample(labeled_project, monkeypatch):
    monkeypatch.setattr(sampling, "compute_seed", lambda *_: "seed")
    learner = ActiveLearner(knn_graph(generate_blobs(300, gap=2.5)[1]))
    learner.teach(range(12), list(get_true_labels(range(12)).values()))
    items = labeled_project.next(100, check=True) + Project(labeled_project.path).next(50, check=True)
    rows = np.append(learner.sample(100), learner.sample(50))
    assert [int(item.id) for item in items] == rows.tolist()
    assert {(item.kind, item.suggestion, item.likeliest) for item in labeled_project.pending()} == {
        ("check", None, ())
    }
    assert len(labeled_project.teach(build_true_answers(items)).checks) == 150
    learner.check(rows, [CLASSES[row % 3] for row in rows])
    measured, expected = labeled_project.measure(), learner.measure()
    assert (measured.error, measured.low, measured.high, measured.checked) == expected[:4]
    assert measured.recall["owl"] == expected.recall["owl"]._asdict()
    table = labeled_project.export(max_error=0.1, show=True)
    assert list(table) == ["id", "label", "confidence", "source", "certified", "text"]
    assert table["text"].tolist() == [f"item {name}" for name in table["id"]]
    assert table["label"].tolist() == learner.predict().tolist()
    assert table["certified"].tolist() == learner.certify(0.1).tolist()
    assert table["certified"].sum() > (table["source"] == "checked").sum() == 150
    np.testing.assert_allclose(table["confidence"], learner.predict_proba().max(axis=1), atol=1e-3)
    assert measured.low <= (table["label"] != table["id"].map(get_true_label)).mean() <= measured.high < 0.1


def test_checks_do_not_affect_predictions_or_queries(labeled_project):
    before, queries = labeled_project.export()["label"], get_ids(labeled_project.next(40))
    labeled_project.release()
    items = labeled_project.next(40, check=True)
    labeled_project.teach(dict.fromkeys(get_ids(items[:30]), "owl"))
    labeled_project.teach({items[0].id: "cat"})
    labeled_project.release()
    table = labeled_project.export().set_index("id")
    assert table.loc[items[0].id].tolist() == ["cat", 1.0, "checked"]
    inferred = (table["source"] == "inferred").to_numpy()
    assert table["label"][inferred].tolist() == before[inferred].tolist()
    status = labeled_project.status()
    assert (status.labelled, status.checked, status.classes) == (12, 30, dict.fromkeys(CLASSES, 4))
    assert get_ids(labeled_project.next(10, check=True)) == get_ids(items[30:])
    labeled_project.release()
    assert get_ids(labeled_project.next(40)) == queries


def test_only_sampled_rows_with_hard_labels_are_checks(labeled_project, caplog):
    drawn = labeled_project.next(1, check=True)[0].id
    other = labeled_project.next(1)[0].id
    with pytest.raises(ValueError, match=f"'{other}' was not drawn"):
        labeled_project.teach({drawn: "cat", other: "cat"}, check=True)
    assert labeled_project.teach(pd.DataFrame({"id": [drawn], "label": "cat", "weight": 2.0})) is None
    assert "takes no weight" in caplog.text
    with pytest.raises(ValueError, match="no checks"):
        labeled_project.measure()
    assert labeled_project.teach({drawn: "cat", other: "cat"}).checks == (drawn,)


def test_check_overrides_soft_label_and_skip(project):
    project.teach(pd.DataFrame({"id": list(get_true_labels(range(60))), "label": "eel", "weight": 0.1}))
    project.teach(dict.fromkeys(get_true_labels(range(60, 90)), "?"))
    project.teach(build_true_answers(project.next(90, check=True)))
    assert read_given_labels(project) == get_true_labels(range(90))
    assert project.export()["label"].tolist() == CLASSES * 30
    assert (project.measure().high, project.status().skipped) == (0, 0)


def test_skipped_tied_and_unanswered_checks_widen_the_interval_equally(labeled_project):
    first, *rest = labeled_project.next(60, check=True)
    labeled_project.teach(build_true_answers(rest))
    unanswered = labeled_project.measure()
    labeled_project.teach({first.id: "?"}, annotator="ann")
    skipped = labeled_project.measure()
    labeled_project.teach({first.id: get_true_label(first.id)}, annotator="ann")
    answered = labeled_project.measure()
    labeled_project.teach({first.id: "eel"}, annotator="bob")
    tied = labeled_project.measure()
    assert unanswered.error is skipped.error is tied.error is None
    assert unanswered.high == skipped.high == tied.high
    assert tied.high - tied.low > answered.high - answered.low
    assert all(first.id in "".join(each.notes) for each in (skipped, tied))
    assert (labeled_project.audit(1)[0].id, labeled_project.audit(1)[0].suggestion) == (first.id, "")
    labeled_project.teach({first.id: get_true_label(first.id)}, annotator="cy")
    assert (labeled_project.measure().high, labeled_project.measure().checked) == (answered.high, 60)


def test_added_rows_join_the_sample(labeled_project, tmp_path):
    labeled_project.teach(build_true_answers(labeled_project.next(60, check=True)))
    labeled_project.add(write_pool(tmp_path / "more.csv", 150, 300, gap=2.5))
    wide = labeled_project.measure()
    assert wide.error is None
    late = int(next(note for note in wide.notes if "added ones" in note).split(": ")[1].split(".")[0])
    items = labeled_project.next(late, check=True)
    assert late > 10
    assert min(get_ids(items)) >= "0300"
    labeled_project.teach(build_true_answers(items))
    assert labeled_project.measure().high < wide.high
    assert "added ones" not in "".join(labeled_project.measure().notes)


def test_cached_measurement_tracks_checks_across_processes_and_undo(labeled_project):
    labeled_project.teach(build_true_answers(labeled_project.next(30, check=True)))
    assert labeled_project.status().measured is None
    first = labeled_project.status(refresh=True).measured
    assert Project(labeled_project.path).status().measured == first
    labeled_project.teach(build_true_answers(items := labeled_project.next(60, check=True)))
    assert not labeled_project.status().measured.current
    assert Project(labeled_project.path).measure().high < first.high
    labeled_project.undo()
    assert (labeled_project.measure().high, labeled_project.pending()) == (first.high, items)
    labeled_project.undo()
    assert labeled_project.status(refresh=True).measured is None


def test_checks_follow_a_class_rename(labeled_project):
    items = labeled_project.next(80, check=True)
    labeled_project.teach(build_true_answers(items) | {items[0].id: "eel"})
    before = labeled_project.measure()
    assert "seen only in checks" in "".join(before.notes)
    labeled_project.rename_class("cat", "tiger")
    assert (labeled_project.measure().error, labeled_project.measure().recall["tiger"]) == (
        before.error,
        before.recall["cat"],
    )


def find_unanswered_id(project):
    return min(get_true_labels(range(300)).keys() - {each.id for each in project.answers()})


def find_unchecked_label_id(project):
    return min(each.id for each in project.answers() if not each.check)


ADAPTIVE_CHANGES = {
    "merge": lambda project: project.merge_classes("dog", "cat"),
    "unassigned row": lambda project: project.teach({find_unanswered_id(project): "cat"}),
    "correction": lambda project: project.teach({find_unchecked_label_id(project): "eel"}),
    "undo": lambda project: project.undo(1),
    "hint": lambda project: project.hint(get_true_labels(range(300))),
}


@pytest.mark.parametrize("change", ADAPTIVE_CHANGES)
def test_adaptive_change_converts_checks_to_labels(labeled_project, change, caplog):
    first = build_true_answers(labeled_project.next(40, check=True))
    labeled_project.teach(first)
    labeled_project.measure()
    ADAPTIVE_CHANGES[change](labeled_project)
    assert "they are labels now" in caplog.text
    for project in (labeled_project, Project(labeled_project.path)):
        status = project.status()
        assert (status.checked, status.measured) == (0, None)
        assert set(project.export().set_index("id").loc[list(first), "source"]) == {"given"}
    with pytest.raises(ValueError, match="have become labels"):
        labeled_project.measure()
    second = build_true_answers(labeled_project.next(40, check=True))
    assert len(second.keys() & first.keys()) < 15
    assert len(labeled_project.teach(second).checks) == labeled_project.measure().checked == 40


def test_undo_restores_a_round_until_a_later_round_has_a_response(labeled_project):
    labeled_project.teach(build_true_answers(labeled_project.next(40, check=True)))
    before = labeled_project.measure()
    labeled_project.merge_classes("dog", "cat")
    labeled_project.undo()
    assert labeled_project.measure() == before
    merge = labeled_project.merge_classes("dog", "cat")
    labeled_project.teach({find_unanswered_id(labeled_project): "owl"})
    labeled_project.undo(merge.number)
    assert labeled_project.status().checked == 0
    check = labeled_project.teach(build_true_answers(labeled_project.next(1, check=True)))
    labeled_project.undo(check.number)
    labeled_project.undo()
    assert (labeled_project.status().checked, labeled_project.status().labelled > 40) == (0, True)


def test_labels_on_assigned_rows_keep_the_round(labeled_project):
    labeled_project.hint(get_true_labels(range(300)))
    checks = build_true_answers(labeled_project.next(100, check=True))
    labeled_project.teach(checks)
    labeled_project.hint(get_true_labels(range(300)))
    labeled_project.add_classes("eel")
    queries = build_true_answers(labeled_project.next(30))
    assert queries.keys() & checks.keys()
    assert labeled_project.teach(queries).checks == ()
    with LabelingSession(ProjectService(labeled_project.path)) as session:
        session.get_current_item()
        session.record_answer("eel")
        session.undo_last_answer()
        session.record_answer(get_true_label(session.get_current_item().id))
    labeled_project.teach({min(queries.keys() - checks.keys()): "eel"})
    assert (labeled_project.measure().checked, labeled_project.status().labelled) == (100, 43)


def test_labeled_rows_are_sampled_and_repeated_labels_are_not_checks(project, caplog):
    noisy_labels = get_true_labels(range(90)) | {f"{row:04d}": "eel" for row in range(0, 90, 3)}
    project.teach(noisy_labels, annotator="model")
    assert not project.export(max_error=0.5)["certified"].any()
    items = project.next(40, check=True)
    assert project.teach(noisy_labels, annotator="model") is None
    assert "still needs its check" in caplog.text
    project.teach(build_true_answers(items), annotator="ann")
    assert project.teach(noisy_labels, annotator="model") is None
    measured, wrong = project.measure(), project.export()["label"] != CLASSES * 30
    assert 0 < measured.low <= wrong.mean() <= measured.high
    assert read_given_labels(project) == noisy_labels | build_true_answers(items)
    project.merge_classes("dog", "owl")
    assert read_given_labels(project) == {
        name: label.replace("dog", "owl")
        for name, label in (noisy_labels | build_true_answers(items)).items()
    }


def test_skipped_check_is_assigned_once_more_with_a_note(labeled_project):
    (item,) = labeled_project.next(1, check=True)
    labeled_project.teach({item.id: "?"})
    (again,) = labeled_project.next(1, check=True)
    assert (again.id, item.note) == (item.id, None)
    assert "counts as wrong" in again.note
    labeled_project.teach({item.id: "?"})
    assert labeled_project.pending() == []
    assert labeled_project.next(1, check=True)[0].id != item.id


def test_unreached_rows_count_as_errors_and_are_not_certified(tmp_path):
    project = Project.create(tmp_path / "job", write_pool(tmp_path / "pool.csv", 90, gap=100), ignore="text")
    project.teach(get_true_labels(range(2)) | {"0003": "cat"})
    project.teach(build_true_answers(project.next(45, check=True)))
    table, measured = project.export(max_error=0.9), project.measure()
    unreached = table["source"] == "unreached"
    assert 0 < measured.low <= unreached.mean() <= measured.high
    assert table["certified"].tolist() == (~unreached).tolist()
    assert (project.status().unreached, list(measured.recall)) == (unreached.sum(), CLASSES)
    assert "got no label" in project.report()


def test_labeling_needs_no_exact_solve(labeled_project, monkeypatch):
    monkeypatch.delattr(Inference, "exact")
    labeled_project.teach(build_true_answers(labeled_project.next(20, check=True)))
    for _ in range(4):
        labeled_project.teach(build_true_answers(labeled_project.next(8)))
    with LabelingSession(ProjectService(labeled_project.path), check=True) as session:
        session.record_answer(get_true_label(session.get_current_item().id))
    assert labeled_project.next(1)[0].suggestion in CLASSES
    assert (labeled_project.status().checked, labeled_project.status().estimate.current) == (21, True)


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text += data


def test_report_contains_the_measurement_and_escapes_text(tmp_path):
    items = pd.DataFrame({"text": [f"<img src=x> {row}" for row in range(150)]})
    project = Project.create(tmp_path / "a&b", generate_blobs(150, gap=2)[1], items=items)
    names = ["<script>a</script>", '"><a href=b>', "&amp;"]
    project.teach({row: names[row % 3] for row in range(9)}, annotator="<b>ann")
    assert "Not measured" in project.report()
    project.teach({item.id: names[int(item.id) % 3] for item in project.next(70, check=True)})
    page, measured = PageParser(project.report()), project.measure()
    assert page.names.isdisjoint({"script", "img", "a", "b", "link", "src", "href"})
    for text in (
        *names,
        "<b>ann",
        "<img src=x> ",
        "a&b",
        f"{measured.low:.1%} and {np.ceil(1000 * measured.high) / 1000:.1%}",
    ):
        assert text in page.text
    assert "polyline" in page.names


@pytest.fixture
def suspect_project(labeled_project, monkeypatch):
    """The model suspects rows 0 and 1 until they are confirmed."""

    def select_rechecks(model, allowed, count):
        return np.array(
            [row for row in (0, 1) if allowed[row] and not model.training_data.labels.by_row[row].confirmed],
            np.intp,
        )[:count]

    monkeypatch.setattr(batch, "_select_rechecks", select_rechecks)
    return labeled_project


def get_confirmed_and_corrected_rows(project):
    workspace = project._workspace
    found = workspace.build_training_data(workspace.read_snapshot()).labels.by_row
    return {row for row in found if found[row].confirmed}, {row for row in found if found[row].corrected}


def test_recheck_confirms_or_corrects_a_label(suspect_project, tmp_path):
    assert {item.kind for item in suspect_project.next(3)} == {"label"}
    items = suspect_project.next(3, recheck=True)
    assert sorted(get_ids(items[:2])) == ["0000", "0001"]
    assert [(item.kind, item.suggestion is None) for item in items] == [("recheck", True)] * 2 + [
        ("label", False)
    ]
    assert suspect_project.next(1, recheck=True)[0].kind == "label"
    sheet = write_answers(tmp_path / "a.csv", {"0000": "cat", "0001": "owl"})
    assert len(suspect_project.teach(sheet).answers) == 2
    assert suspect_project.teach(sheet) is None
    assert (
        get_confirmed_and_corrected_rows(suspect_project)
        == get_confirmed_and_corrected_rows(Project(suspect_project.path))
        == ({0}, {1})
    )
    suspect_project.undo()
    assert get_confirmed_and_corrected_rows(suspect_project) == (set(), set())
    assert items[0] in suspect_project.pending()


def test_stale_file_is_not_a_recheck_and_a_skip_keeps_the_label(suspect_project, tmp_path, caplog):
    suspect_project.teach(dict.fromkeys(get_true_labels(range(12, 300)), "?"))
    assert len(suspect_project.next(5, recheck=True)) == 2
    assert suspect_project.teach(write_answers(tmp_path / "old.csv", get_true_labels(range(12)))) is None
    assert "stays out for a second look" in caplog.text
    suspect_project.teach({"0000": "?", "0001": "?"})
    assert (read_given_labels(suspect_project), suspect_project.pending()) == (get_true_labels(range(12)), [])
    assert suspect_project.next(5, recheck=True) == []


def test_agreeing_annotators_confirm_a_label(labeled_project):
    for name, labels in (("ann", ["cat", "owl"]), ("bob", ["?", "dog"])):
        labeled_project.teach(dict(zip(["0000", "0001"], labels, strict=True)), annotator=name)
    assert get_confirmed_and_corrected_rows(labeled_project) == ({0, 1}, {1})


def test_wrong_labels_are_rechecked_until_confirmed(tmp_path):
    project = Project.create(tmp_path / "job", write_pool(tmp_path / "pool.csv", 300), show="text")
    wrong = {f"{row:04d}": get_true_label(f"{row + 1:04d}") for row in range(6)}
    project.teach(get_true_labels(range(90)) | wrong)
    again = [item.id for item in project.next(10, recheck=True) if item.kind == "recheck"]
    assert again
    assert set(again) <= set(wrong)
    project.teach({name: wrong[name] for name in again})
    assert set(again).isdisjoint(get_ids(Project(project.path).next(10, recheck=True)))
