"""A validation sample is independent of the training data, by whichever route that reached the project."""

import shutil

import pandas as pd
import pytest

from sparseharmonic.app.project import Project
from tests.project.pools import get_true_label, get_true_labels, write_pool

ROW_COUNT, CHECK_COUNT = 600, 100


@pytest.fixture
def pool(tmp_path):
    return pd.read_csv(write_pool(tmp_path / "pool.csv", ROW_COUNT, gap=1.0), dtype={"id": str}).drop(
        columns="text"
    )


@pytest.fixture
def first_project(tmp_path, pool):
    project = Project.create(tmp_path / "first", pool)
    project.teach(get_true_labels(range(12)))
    return project


def answer_checks(project, count=CHECK_COUNT):
    labels = {item.id: get_true_label(item.id) for item in project.next(count, check=True)}
    project.teach(labels)
    return labels


def assert_new_sample_is_independent(project, leaked_ids):
    assert len(answer_checks(project).keys() & set(leaked_ids)) < CHECK_COUNT // 2
    table = project.export()
    assert (table["label"] != table["id"].map(get_true_label)).mean() <= project.measure().high


@pytest.mark.parametrize("method", ["teach", "hint", "hint with every row"])
def test_export_given_to_a_new_project(tmp_path, pool, first_project, method):
    checks = answer_checks(first_project)
    project = Project.create(tmp_path / "second", pool)
    project.teach(get_true_labels(range(12)))
    table = first_project.export(given=method != "hint with every row")[["id", "label"]]
    (project.teach if method == "teach" else project.hint)(table)
    assert_new_sample_is_independent(project, checks)


def test_export_used_as_a_feature(tmp_path, pool, first_project):
    checks = answer_checks(first_project)
    project = Project.create(tmp_path / "second", pool.assign(earlier=first_project.export()["label"]))
    project.teach(get_true_labels(range(12)))
    assert_new_sample_is_independent(project, checks)


@pytest.mark.parametrize("drawn_count", [0, 5])
@pytest.mark.parametrize("method", ["teach", "hint"])
def test_export_given_to_a_copy_of_the_directory(tmp_path, first_project, method, drawn_count):
    if drawn_count:
        first_project.next(drawn_count, check=True)
        first_project.release()
    project = Project(shutil.copytree(first_project.path, tmp_path / "copy"))
    checks = answer_checks(first_project)
    getattr(project, method)(first_project.export(given=True)[["id", "label"]])
    assert_new_sample_is_independent(project, checks)


def test_export_taught_before_the_other_rows_are_added(tmp_path, pool, first_project):
    checks = answer_checks(first_project)
    project, table = Project.create(tmp_path / "second", pool[:300]), first_project.export(given=True)
    project.teach(table[table["id"] < "0300"])
    project.add(pool[300:])
    project.teach(table)
    assert_new_sample_is_independent(project, checks)


def test_equal_inputs_give_equal_samples(tmp_path, pool, first_project):
    samples = []
    for seed in (0, 1):
        project = Project.create(tmp_path / str(seed), pool, random_state=seed)
        project.teach(get_true_labels(range(12)))
        samples.append(answer_checks(project, 10))
    assert samples[0] == answer_checks(first_project, 10) != samples[1]


def test_labeling_only_the_sampled_rows_of_a_large_sheet_ends_the_round(first_project):
    checks = answer_checks(first_project)
    assigned_ids = [item.id for item in first_project.next(200)]
    first_project.teach(get_true_labels(map(int, assigned_ids[:50])))
    assert first_project.status().checked == CHECK_COUNT
    first_project.teach({id: checks[id] for id in assigned_ids[50:] if id in checks})
    assert first_project.status().checked == 0
