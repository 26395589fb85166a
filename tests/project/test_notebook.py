"""Probabilities, explanations, plots and reprs of a project."""

import numpy as np
import pytest

from sparseharmonic.app.project import Project
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner
from tests.project.pools import CLASSES, generate_blobs, get_true_label, get_true_labels


@pytest.fixture
def learner(project):
    project.teach(get_true_labels(range(9)))
    learner = ActiveLearner(knn_graph(generate_blobs(90)[1]))
    learner.teach(range(9), CLASSES * 3)
    return learner


def test_probabilities_match_the_learner(project, learner):
    table, new_rows = project.predict_proba(), generate_blobs(6, 900)[1]
    assert (list(table), table.index.tolist()) == (CLASSES, generate_blobs(90)[0])
    np.testing.assert_allclose(table, learner.predict_proba(), atol=1e-3)
    np.testing.assert_allclose(project.predict_proba(new_rows), learner.predict_proba(new_rows), atol=1e-3)


def test_numbers_have_no_probabilities(tmp_path):
    with pytest.raises(ValueError, match="needs classes or tags"):
        Project.create(tmp_path / "job", np.eye(3), target="number").predict_proba()


def test_explanation_names_the_prediction_and_matches_the_learner(project, learner):
    explained, expected = project.explain("0040", 3), learner.explain(40, 3)
    assert (explained.label, explained.confidence) == tuple(project.export().loc[40, ["label", "confidence"]])
    assert [int(each.id) for each in explained.influences] == expected.rows.tolist()
    assert [each.label for each in explained.influences] == expected.labels.tolist()
    assert [each.share for each in explained.influences] == pytest.approx(expected.shares, abs=1e-3)
    with pytest.raises(ValueError, match="'nobody' is not in the project"):
        project.explain("nobody")


def test_reprs_are_short_and_their_html_is_escaped(project):
    project.teach({f"{row:04d}": f"<b>{get_true_label(row)}" for row in range(9)})
    project.teach({item.id: f"<b>{get_true_label(item.id)}" for item in project.next(30, check=True)})
    for value in (project, project.measure(), project.status(), project.explain("0040")):
        assert len(repr(value)) < 220
        assert "<table>" in value._repr_html_()
        assert "<b>" not in value._repr_html_()


def test_plot_assigns_no_row(project, learner):
    from matplotlib.figure import Figure

    axes = Figure().subplots()
    assert project.plot_pool(axes) is axes
    assert (project.pending(), [int(item.id) for item in project.next(5)]) == ([], learner.query(5).tolist())


def test_device_is_validated_and_not_stored(tmp_path):
    with pytest.raises(ValueError, match="device"):
        Project.create(tmp_path / "job", generate_blobs(90)[1], device="tpu")
    pytest.importorskip("torch")
    project = Project.create(tmp_path / "job", generate_blobs(90)[1], device="cpu:0")
    project.teach(dict(enumerate(CLASSES * 3)))
    assert Project(project.path).export()["label"].tolist() == project.export()["label"].tolist()
