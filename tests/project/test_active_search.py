"""Active search in a project."""

import pytest

from sparseharmonic.app.project import Project
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner
from tests.project.pools import generate_blobs, get_true_label


def test_search_matches_the_learner_and_ignores_the_goal(project):
    learner = ActiveLearner(knn_graph(generate_blobs(90)[1]))
    project.teach({"0002": "owl"})
    learner.teach([2], ["owl"])
    project.set_goal(0.1)
    for _ in range(4):
        queries = [item.id for item in Project(project.path).next(5, find="owl")]
        assert list(map(int, queries)) == learner.query(5, find="owl").tolist()
        project.teach({name: get_true_label(name) for name in queries})
        learner.teach(list(map(int, queries)), list(map(get_true_label, queries)))
    assert project.finds("owl") == learner.finds("owl")
    assert project.finds("owl").found >= 19

    project.teach({item.id: get_true_label(item.id) for item in project.next(40, check=True)})
    before = project.finds("owl")
    project.teach({item.id: get_true_label(item.id) for item in project.next(12, find="owl")})
    after = project.finds("owl")
    assert 30 - after.found <= after.most_left < before.most_left


def test_annotators_get_disjoint_rows_and_former_names_resolve(project):
    project.teach({"0002": "owl"})
    project.rename_class("owl", "bird")
    first, second = (project.next(4, find="owl", annotator=name) for name in "ab")
    assert len({item.id for item in first + second}) == 8
    assert {get_true_label(item.id) for item in first + second} == {"owl"}
    assert project.finds("owl").name == "bird"


def test_invalid_search_class_is_rejected(project):
    project.teach({"0000": "cat"})
    project.add_classes("fox")
    for name, message in {
        "Cat": "did you mean",
        "zebra": "label one example",
        "fox": "nothing to find",
    }.items():
        with pytest.raises(ValueError, match=message):
            project.next(find=name)
    with pytest.raises(ValueError, match="cannot be a search"):
        project.next(find="cat", check=True)
    assert not project.pending()
