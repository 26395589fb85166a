"""Adding, renaming, merging and finding classes."""

import random
import shutil

import pandas as pd
import pytest
from hypothesis import given as given_examples
from hypothesis import settings
from hypothesis import strategies as st

from sparseharmonic.app.project import Project
from sparseharmonic.app.storage.class_names import search_classes
from tests.project.pools import generate_blobs, get_true_labels, read_given_labels, write_answers


def test_rename_applies_to_labels_suggestions_old_sheets_and_predictions(project, tmp_path):
    old = write_answers(tmp_path / "old.csv", get_true_labels(range(9)))
    project.teach(old)
    items, before = project.next(6), project.export()
    Project(project.path).rename_class("cat", "tiger")
    assert project.classes == ["tiger", "dog", "owl"]
    assert [item.suggestion for item in project.pending()] == [
        item.suggestion.replace("cat", "tiger") for item in items
    ]
    pd.testing.assert_frame_equal(project.export(), before.replace("cat", "tiger"), atol=1e-3)
    assert project.teach(old) is None
    assert project.teach({"0009": "cat"}).answers == {"0009": "tiger"}
    assert project.find_classes("ca") == ["tiger"]


def test_undo_of_rename_applies_to_later_labels(project):
    project.teach({"0000": "cat"})
    change = project.rename_class("cat", "tiger", annotator="ann")
    project.teach({"0003": "tiger"}, annotator="bob")
    assert project.undo(annotator="ann") == change
    assert read_given_labels(project) == {"0000": "cat", "0003": "cat"}


def test_merge_resolves_ties_sums_probabilities_and_can_be_undone(project):
    project.teach(get_true_labels(range(9)))
    project.teach({"0010": "dog"}, annotator="ann")
    project.teach({"0010": "owl"}, annotator="bob")
    before, probabilities = read_given_labels(project), dict(project.next(1)[0].likeliest)
    project.merge_classes("owl", "dog")
    assert project.status().classes == {"cat": 3, "dog": 7}
    assert dict(project.pending()[0].likeliest) == pytest.approx(
        {"cat": probabilities["cat"], "dog": 1 - probabilities["cat"]}
    )
    assert project.undo().classes == (("merge", "owl", "dog"),)
    assert read_given_labels(project) == before


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda project: project.rename_class("cat", "dog"), "to join the two, merge them"),
        (lambda project: project.rename_class("cat", "Dog"), "too alike"),
        (lambda project: project.rename_class("cat", "?"), "cannot be a class"),
        (lambda project: project.merge_classes("cats", "dog"), "no class 'cats'; did you mean 'cat'"),
        (lambda project: project.add_classes(["eel", "CAT"]), "too alike"),
    ],
)
def test_invalid_edit_changes_nothing(project, edit, message):
    project.add_classes(["cat", "dog"])
    with pytest.raises(ValueError, match=message):
        edit(project)
    assert project.classes == ["cat", "dog"]


def test_names_that_differ_only_in_separators_are_rejected(project):
    project.add_classes(["card_arrival", "tier_2", "A", "A-", "1-12", "11-2", "-1", "1"])
    for name in ("card arrival", "Card-Arrival", "cardarrival", "tier 2"):
        with pytest.raises(ValueError, match="too alike"):
            project.add_classes(name)


def test_undo_is_rejected_if_a_later_edit_depends_on_the_edit(project):
    project.teach(get_true_labels(range(3)))
    project.rename_class("cat", "pet", annotator="ann")
    project.rename_class("pet", "animal", annotator="bob")
    with pytest.raises(
        ValueError, match="'cat' to 'pet' cannot be undone, as the renaming of 'pet' to 'animal' by 'bob'"
    ):
        project.undo(annotator="ann")
    assert read_given_labels(project) == {"0000": "animal", "0001": "dog", "0002": "owl"}
    project.undo(annotator="bob")
    project.undo(annotator="ann")
    assert read_given_labels(project) == get_true_labels(range(3))


def test_undo_of_addition_is_rejected_while_the_class_has_labels(project):
    project.add_classes("eel", annotator="ann")
    project.teach({"0000": "eel"}, annotator="bob")
    with pytest.raises(
        ValueError, match="the new class 'eel' cannot be undone, as the answer 'eel' by 'bob'"
    ):
        project.undo(annotator="ann")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("top_up_f", ["top_up_failed"]),
        ("TOP UP", ["top_up", "top_up_failed", "pending_top_up"]),
        ("failed top", ["top_up_failed"]),
        ("pendnig", ["pending_top_up"]),
        ("emeu", ["émeu"]),
        ("zebra", []),
    ],
)
def test_class_search_tolerates_typos(text, found):
    ranked = search_classes(text, ["pending_top_up", "top_up_failed", "top_up", "émeu"])
    assert (ranked[: len(found)], bool(ranked)) == (found, bool(found))


names = st.sampled_from("abcd")
steps = st.none() | st.tuples(st.sampled_from(["teach", "move"]), names, names)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given_examples(steps=st.lists(steps, min_size=4, max_size=12))
def test_edits_and_undo_match_rewriting_the_labels(tmp_path_factory, steps):
    project = Project.create(tmp_path_factory.mktemp("job"), generate_blobs(12)[1])
    states = [{}]
    for row, step in enumerate(steps):
        labels = states[-1]
        if step is None:
            project.undo()
            states = states[:-1] or [{}]
        elif step[0] == "teach":
            project.teach({row: step[1]}, new_classes=step[1])
            states.append(labels | {str(row): step[1]})
        elif (old := step[1]) in labels.values() and old != (new := step[2]):
            (project.merge_classes if new in labels.values() else project.rename_class)(old, new)
            states.append({name: new if label == old else label for name, label in labels.items()})
        assert {each.id: each.label for each in project.answers()} == states[-1]
        assert set(project.classes) == set(states[-1].values())


def replay_reference(changes):
    """A reference in which a class is an integer that edits name or merge. Return the names and the labels."""
    names, merged, rows = dict(enumerate("abc")), {}, {}
    for action, subject, value in changes:
        if action == "name":
            names[subject] = value
        elif action == "merge":
            assert subject in names  # Undo has removed neither class.
            assert value in names
            merged[subject] = value
            del names[subject]
        else:
            assert value in names
            rows[subject] = value
        assert len(set(names.values())) == len(names)  # Nor has it given two classes one name.
    for row in rows:
        while rows[row] in merged:
            rows[row] = merged[rows[row]]
    return names, {row: names[number] for row, number in rows.items()}


def test_undo_in_any_order_reverts_only_that_change_or_is_rejected(project, tmp_path):
    project.add_classes(list("abc"))
    outcomes = {"undone": 0, "refused": 0}
    for seed in range(25):
        rng, changes = random.Random(seed), {}
        job = Project(shutil.copytree(project.path, tmp_path / str(seed)))
        for step in range(20):
            names, _ = replay_reference(changes.values())
            one, other = rng.choice(list(names)), rng.choice(list(names))
            free = [name for name in rng.sample("abcde", 5) if name not in names.values()]
            action = rng.choice(
                ["teach", "teach", "add", "rename", "rename", "merge", "undo", "undo", "undo"]
            )
            if action == "teach":
                changes[job.teach({f"{step:04d}": names[one]}).number] = ("teach", f"{step:04d}", one)
            elif action == "add" and free:
                changes[job.add_classes(free[0]).number] = ("name", 3 + step, free[0])
            elif action == "rename" and free:
                changes[job.rename_class(names[one], free[0]).number] = ("name", one, free[0])
            elif action == "merge" and one != other:
                changes[job.merge_classes(names[one], names[other]).number] = ("merge", one, other)
            elif action == "undo" and changes:
                number = rng.choice(list(changes))
                try:
                    job.undo(number)
                except ValueError:
                    assert number != max(changes)
                    outcomes["refused"] += 1
                else:
                    outcomes["undone"] += changes.pop(number)[0] != "teach"
            names, labels = replay_reference(changes.values())
            assert sorted(job.classes) == sorted(names.values()), (seed, step)
            assert {each.id: each.label for each in job.answers()} == labels, (seed, step)
    assert min(outcomes.values()) >= 10


def test_undo_of_an_edit_is_not_blocked_by_later_unrelated_edits(project):
    project.teach(get_true_labels(range(3)))
    rename = project.rename_class("cat", "pet", annotator="ann")
    project.add_classes("eel", annotator="ann")
    project.merge_classes("dog", "pet", annotator="bob")
    project.rename_class("owl", "bird", annotator="bob")
    project.undo(rename.number, annotator="ann")
    assert read_given_labels(project) == {"0000": "cat", "0001": "cat", "0002": "bird"}
    assert project.classes == ["eel", "cat", "bird"]


@pytest.mark.parametrize("options", [{"annotator": "ann"}, {"annotator": "bob", "settle": True}])
def test_class_whose_only_label_was_corrected_can_be_removed_or_undone(project, options):
    addition = project.add_classes("eel", annotator="ann")
    project.teach({"0000": "eel"}, annotator="ann")
    with pytest.raises(ValueError, match="has answers"):
        project.remove_classes("eel")
    project.teach({"0000": "cat"}, **options)
    removal = project.remove_classes("eel", request="removal")
    assert project.remove_classes("eel", request="removal") == removal
    assert project.classes == ["cat"]
    project.undo(removal.number)
    assert project.classes == ["eel", "cat"]
    project.undo(addition.number)
    assert project.classes == ["cat"]


def test_undo_of_a_removal_restores_hints_suggestions_and_checks(project):
    project.add_classes(["cat", "dog", "owl"])
    project.hint(get_true_labels(range(90)))
    items, before = project.next(9), project.export()
    project.teach({item.id: "cat" for item in project.next(5, check=True)})
    removal = project.remove_classes("owl")
    assert "owl" not in {*project.export()["label"], *(item.suggestion for item in project.pending())}
    assert project.status().checked == 0
    project.undo(removal.number)
    assert (project.pending(), project.status().checked) == (items, 5)
    table = Project(project.path).export()
    is_inferred = table["source"] == "inferred"
    assert table["label"][is_inferred].tolist() == before["label"][is_inferred].tolist()


def test_hints_of_a_removed_class_do_not_return_when_its_name_is_reused(project):
    project.hint(get_true_labels(range(90)))
    project.remove_classes("owl")
    project.add_classes("owl")
    assert set(project.export()["label"]) == {"cat", "dog"}


def test_edits_that_the_model_does_not_read_keep_the_round(project):
    project.add_classes(["cat", "dog", "owl", "eel"])
    project.hint(get_true_labels(range(90)))
    rename = project.rename_class("cat", "tiger")
    project.teach({item.id: "dog" for item in project.next(5, check=True)})
    project.undo(rename.number)
    project.remove_classes("eel")
    assert project.status().checked == 5
