"""Matching weak labels to classes, in the learner and in projects."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparseharmonic as sh
from sparseharmonic.app.cli import main
from sparseharmonic.likelihoods.label_matching import match_labels
from tests import reference

NAMES = ["billing", "late_delivery", "returns"]
X, Y = reference.blobs(90, 3)
CLEAN = [NAMES[each] for each in Y]
DECORATIONS = [
    "{}.",
    "**{}**",
    '"{}"',
    "`{}`",
    "Label: {}",
    "- {}",
    " {} ",
    "[{}]",
    "**Category:** {}",
    "'{}'.",
]
FREE_TEXT = [
    "N/A",
    "-1",
    "I am sorry, but I cannot tell from this text.",
    "unknown",
    "first line\nsecond line",
]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    name=st.sampled_from([*NAMES, "A+", "A-", "A", "C++", "C", "7", "-1", "other (misc)", ".NET"]),
    decorations=st.lists(st.sampled_from(DECORATIONS[1:-1]), max_size=2),
    respell=st.sampled_from([str, str.upper, lambda name: name.replace("_", " ") + "."]),
)
def test_markup_does_not_change_the_class(name, decorations, respell):
    known, guess = (
        [*NAMES, "A+", "A-", "A", "C++", "C", "7", "-1", "other (misc)", ".NET", "NET"],
        respell(name),
    )
    for decoration in decorations:
        guess = decoration.format(guess)
    assert match_labels({guess: 1}, dict(zip(known, known, strict=True)), True) == {guess: name}


def test_rare_classes_are_kept_and_free_text_is_not():
    rare = {"common": 50, "rare": 1, "rarer one": 1, "a": 5, "A": 5}
    assert match_labels(rare, {}, False).keys() == rare.keys()
    singletons = {f"class {number}": 1 for number in range(77)}
    assert match_labels(singletons, {}, False).keys() == singletons.keys()
    assert match_labels({"common": 50} | {f"note {n}": 1 for n in range(2000)}, {}, False) == {
        "common": "common"
    }
    sentences = {"The card is lost.": 9, "The card came late.": 7}
    assert match_labels(sentences, {}, False).keys() == sentences.keys()


@pytest.mark.parametrize("classes", [None, NAMES])
def test_noisy_guesses_equal_clean_ones_in_both_interfaces(tmp_path, caplog, classes):
    decorated = [each.format(name) for each, name in zip(DECORATIONS, CLEAN[5:], strict=False)]
    noisy = [*FREE_TEXT, *decorated, *CLEAN[15:]]
    clean, learner = sh.ActiveLearner(X), sh.ActiveLearner(X)
    project = sh.Project.create(tmp_path / "job", X, classes=classes or ())
    clean.hint([None] * 5 + CLEAN[5:])
    learner.hint(noisy, classes)
    assert project.hint(dict(enumerate(noisy))) == 85
    assert caplog.text.count("5 of 90 guesses name no") == 2
    assert learner.classes_.tolist() == sorted(project.classes) == NAMES
    np.testing.assert_array_equal(learner.predict_proba(), clean.predict_proba())
    np.testing.assert_allclose(project.export()["confidence"], clean.predict_proba().max(axis=1))


def test_declared_classes_exclude_others(tmp_path):
    project, learner = sh.Project.create(tmp_path / "job", X, classes=NAMES[:2]), sh.ActiveLearner(X)
    assert project.hint(dict(enumerate(CLEAN))) == np.sum(Y < 2)
    learner.hint(CLEAN, NAMES[:2])
    assert project.classes == learner.classes_.tolist() == NAMES[:2]
    with pytest.raises(ValueError, match="'0' is not one of the classes"):
        project.hint({0: 0, 1: 1})
    assert set(project.export()["label"].dropna()) == set(NAMES[:2])


def test_minus_one_abstains_unless_it_is_a_class():
    learner, guesses = sh.ActiveLearner(X), np.where(Y == 0, -1, Y)
    learner.hint(guesses.astype(float))
    assert learner.classes_.tolist() == [1, 2]
    learner.hint(np.full(90, -1))
    assert learner.classes_.tolist() == []
    learner.hint(guesses, [-1, 1, 2])
    assert np.mean(learner.predict() == guesses) > 0.9
    learner.teach([np.argmin(Y)], [-1])
    declared = learner.predict_proba()
    learner.hint(guesses)
    np.testing.assert_array_equal(learner.predict_proba(), declared)


def test_class_from_guesses_is_removed_with_them(tmp_path):
    project = sh.Project.create(tmp_path / "job", X)
    project.hint({0: "a", 1: "b", 2: "c", 3: "d"})
    project.teach({0: "a"})
    project.rename_class("b", "bee")
    project.hint({2: "c", 4: "e"})
    assert project.classes == ["a", "bee", "c", "e"]
    assert main(["hint", str(project.path), "--clear"]) == 0
    assert project.classes == ["a", "bee"]
    assert set(project.export()["label"].dropna()) == {"a"}


def test_class_without_labels_can_be_removed(tmp_path, capsys):
    project = sh.Project.create(tmp_path / "job", X, classes=NAMES)
    project.hint(dict(enumerate(CLEAN)))
    project.teach({0: "billing"}, annotator="ann")
    project.teach({0: "late_delivery"}, annotator="bob")
    for name, message in (("billing", "has answers"), ("retruns", "did you mean 'returns'")):
        with pytest.raises(ValueError, match=message):
            project.remove_classes(["returns", name])
    assert "returns" in set(project.export()["label"])
    assert main(["classes", str(project.path), "--remove", "returns"]) == 0
    assert "the removal of 'returns'" in capsys.readouterr().err
    assert project.classes == NAMES[:2]
    assert "returns" not in set(project.export()["label"])
    project.undo()
    assert project.classes == NAMES
