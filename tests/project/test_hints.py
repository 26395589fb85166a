"""Hints in a project."""

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.app.project import Project
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner
from tests.project.pools import (
    CLASSES,
    generate_blobs,
    get_true_label,
    get_true_labels,
    read_given_labels,
    write_answers,
    write_pool,
)

HINTS = {name: "cat" if int(name) % 5 == 0 else label for name, label in get_true_labels(range(90)).items()}


def test_hints_label_the_pool_and_are_not_exported_as_given(project):
    assert project.hint(HINTS) == 90
    learner = ActiveLearner(knn_graph(generate_blobs(90)[1]))
    learner.hint(list(HINTS.values()))
    table = project.export()
    assert table["label"].tolist() == learner.predict().tolist()
    assert (set(table["source"]), read_given_labels(project)) == ({"inferred"}, {})
    status = Project(project.path).status()
    assert (status.labelled, status.unreached, status.classes) == (0, 0, dict.fromkeys(CLASSES, 0))
    assert status.estimate.error == pytest.approx(1 - table["confidence"].mean(), abs=0.01)
    project.teach({item.id: get_true_label(item.id) for item in project.next(30, check=True)})
    assert project.measure().checked == 30
    items = project.next(60)
    assert len(items) == 60
    assert all(item.suggestion for item in items)
    unchecked_id = min({item.id for item in items} - read_given_labels(project).keys())
    project.teach({unchecked_id: "eel"})
    assert project.export().set_index("id").loc[unchecked_id].tolist() == ["eel", 1.0, "given"]


def test_hints_can_be_replaced_renamed_and_removed(project):
    project.hint(HINTS)
    confidence = project.export()["confidence"].mean()
    project.hint(pd.DataFrame({"id": list(HINTS), "label": list(HINTS.values()), "confidence": 0.4}))
    assert project.export()["confidence"].mean() < confidence
    project.rename_class("cat", "tiger")
    assert set(project.export()["label"]) == {"tiger", "dog", "owl"}
    assert project.hint(None) == 0
    assert (project.status().unreached, project.status().estimate) == (90, None)
    with pytest.raises(ValueError, match="teach some first"):
        project.export()


def test_hints_reach_only_their_components(tmp_path, caplog):
    pool = write_pool(tmp_path / "pool.csv", 90, gap=100)
    project = Project.create(tmp_path / "job", pool, ignore="text", classes=CLASSES)
    project.hint({f"{row:04d}": ["Cat", "dog", None][row % 3] for row in range(90)})
    assert "took 'Cat' for 'cat'" in caplog.text
    assert project.export()["label"].fillna("").tolist() == ["cat", "dog", ""] * 30
    assert project.status().unreached == 30


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("0001", "eel"), ("1", "cat")], "line 3: id '1' is not in the project, but '0001' is"),
        ([("0001", "eel"), ("0001", "cat")], "line 3: id '0001' has another guess"),
        ([("0001", "")], "every label is empty"),
    ],
)
def test_invalid_hints_change_nothing(project, tmp_path, rows, message):
    project.hint(HINTS)
    with pytest.raises(ValueError, match=message):
        project.hint(write_answers(tmp_path / "guesses.csv", rows))
    assert (project.classes, project.status().unreached) == (CLASSES, 0)


@pytest.mark.parametrize("method", ["teach", "hint"])
def test_column_of_ids_is_rejected_as_labels(tmp_path, method):
    project = Project.create(tmp_path / "job", np.random.default_rng(0).random((5100, 2)))
    with pytest.raises(ValueError, match=r"5,050 classes for 5,100 rows|no guess names a class"):
        getattr(project, method)({row: f"item {row}" for row in range(5050)})
    assert (project.classes, project.undo()) == ([], None)
