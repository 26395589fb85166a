import io
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.app.cli import main
from sparseharmonic.app.project import Project, pipeline
from sparseharmonic.labeling import sampling
from sparseharmonic.model.inference import Inference
from tests.project.pools import CLASSES, generate_blobs, get_true_labels, write_pool

NEW_IDS, NEW, NEW_CLASSES = generate_blobs(50, 900)


@pytest.fixture
def labeled_project(project):
    project.teach(get_true_labels(range(9)))
    return project


def create_reference_learner():
    learner = sh.ActiveLearner(generate_blobs(90)[1])
    learner.teach(range(9), CLASSES * 3)
    return learner


def assert_matches_learner(learner, table):
    assert list(table) == ["id", "label", "confidence", "unfamiliar"]
    assert table["label"].tolist() == learner.predict(NEW).tolist()
    np.testing.assert_allclose(table["confidence"], learner.predict_proba(NEW).max(axis=1), atol=1e-4)
    np.testing.assert_allclose(table["unfamiliar"], learner.unfamiliar(NEW))


def read_project_files(project):
    paths = (path for path in project.path.rglob("*") if path.is_file() and "cache" not in path.parts[-4:])
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize("rows", [7, 1000])
def test_predictions_match_the_learner_and_change_no_file(
    labeled_project, tmp_path, monkeypatch, caplog, rows
):
    monkeypatch.setattr(pipeline, "MAX_CHUNK_ROWS", rows)
    before = read_project_files(labeled_project)
    table = labeled_project.predict(write_pool(tmp_path / "new.csv", 50, 900))
    assert_matches_learner(create_reference_learner(), table)
    assert table["id"].tolist() == NEW_IDS
    assert np.mean(table["label"] == NEW_CLASSES) > 0.9
    assert read_project_files(labeled_project) == before
    assert not caplog.records


def test_ids_and_shown_columns_are_optional(labeled_project):
    frame = pd.DataFrame(NEW, columns=list("xyz"))[list("zxy")]
    for rows in (NEW, sparse.csr_array(NEW), frame):
        table = labeled_project.predict(rows)
        assert_matches_learner(create_reference_learner(), table)
        assert table["id"].tolist() == list(map(str, range(50)))


def test_row_numbers_as_ids_are_logged(labeled_project, caplog):
    caplog.set_level("INFO")
    labeled_project.predict(pd.DataFrame(NEW, columns=list("xyz")).assign(ticket_id=NEW_IDS))
    assert "the ids are row numbers" in caplog.text
    assert "column 'ticket_id' is not used as ids" in caplog.text


@pytest.mark.parametrize("ending", ["csv", "parquet", "xlsx"])
def test_output_follows_a_symlink_and_keeps_permissions(labeled_project, tmp_path, ending):
    real, link = tmp_path / f"real.{ending}", tmp_path / f"link.{ending}"
    real.touch(0o600)
    link.symlink_to(real)
    labeled_project.predict(NEW, out=link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, real.stat().st_size > 0) == (True, 0o600, True)


def test_distant_row_is_unfamiliar_and_has_low_confidence(labeled_project):
    near, far = labeled_project.predict(np.array([[3.5, 0, 0], [40, 0, 0]])).itertuples()
    assert (near.label, far.label, far.unfamiliar) == ("cat", "cat", 1)
    assert near.unfamiliar < 0.5
    assert far.confidence < 0.5 < 0.8 < near.confidence


def test_second_call_uses_the_cached_predictor(labeled_project, monkeypatch):
    first = labeled_project.predict(NEW)
    monkeypatch.delattr(Inference, "exact")
    monkeypatch.delattr("sparseharmonic.app.project.pool_cache.build_graph")
    pd.testing.assert_frame_equal(Project(labeled_project.path).predict(NEW), first)


def test_predictions_reflect_every_change(labeled_project, tmp_path):
    def predict_classes():
        return set(Project(labeled_project.path).predict(NEW)["label"]) | set(
            labeled_project.predict(NEW)["label"]
        )

    shutil.copy(labeled_project.path / "project.sqlite", tmp_path / "backup")
    assert predict_classes() == set(CLASSES)
    labeled_project.rename_class("cat", "lynx")
    assert predict_classes() == {"lynx", "dog", "owl"}
    shutil.copy(tmp_path / "backup", labeled_project.path / "project.sqlite")
    labeled_project = Project(labeled_project.path)
    labeled_project.merge_classes("cat", "dog")  # The same number as the renaming had.
    assert predict_classes() == {"dog", "owl"}
    labeled_project.undo()
    assert predict_classes() == set(CLASSES)
    far = np.array([[30.0, 0, 0]])
    assert labeled_project.predict(far)["unfamiliar"][0] == 1
    labeled_project.add(pd.DataFrame({"id": ["far"], "text": [""], "x": [30.0], "y": [0.0], "z": [0.0]}))
    assert labeled_project.predict(far)["unfamiliar"][0] < 1


def test_corrupt_predictor_cache_is_rebuilt(labeled_project, caplog):
    first = labeled_project.predict(NEW)
    (path,) = labeled_project.path.glob("cache/*/arrays/predictor.npz")
    path.write_bytes(path.read_bytes()[:-200])
    pd.testing.assert_frame_equal(Project(labeled_project.path).predict(NEW), first, atol=1e-6)
    assert "damaged" in caplog.text


def test_hints_reach_the_model_under_current_names(project):
    with pytest.raises(ValueError, match="no labels"):
        project.predict(NEW)
    project.add_classes(CLASSES)
    project.hint(get_true_labels(range(90)))
    learner = sh.ActiveLearner(generate_blobs(90)[1])
    learner.hint(CLASSES * 30)
    assert_matches_learner(learner, project.predict(NEW))
    project.merge_classes("cat", "dog")
    learner.hint(["dog", "dog", "owl"] * 30)
    assert_matches_learner(learner, project.predict(NEW))


def test_checks_calibrate_as_in_the_learner(labeled_project, monkeypatch):
    monkeypatch.setattr(sampling, "compute_seed", lambda *_: "seed")
    learner, before = create_reference_learner(), labeled_project.predict(NEW)
    rows = learner.sample(40).tolist()
    answers = [CLASSES[(row + row % 2) % 3] for row in rows]  # Half of them contradict the model.
    learner.check(rows, answers)
    items = labeled_project.next(40, check=True)
    labeled_project.teach({item.id: answer for item, answer in zip(items, answers, strict=True)})
    after = labeled_project.predict(NEW)
    assert_matches_learner(learner, after)
    assert after["confidence"].mean() < before["confidence"].mean() - 0.1


def test_unreached_row_gets_no_label(tmp_path, caplog):
    rng = np.random.default_rng(0)
    words = sparse.block_diag([sparse.coo_array(rng.random((40, 6))) for _ in range(2)], format="csr")
    project = Project.create(tmp_path / "job", words, metric="cosine")
    project.teach({0: "a", 1: "b"})
    table, export = project.predict(words[[5, 45]]), project.export().iloc[[5, 45]]
    assert export["source"].tolist() == ["inferred", "unreached"]
    assert table["label"].isna().tolist() == table["confidence"].isna().tolist() == [False, True]
    assert "no information about 1 row" in caplog.text


@pytest.mark.parametrize("ending", ["csv", "npy"])
def test_memory_does_not_grow_with_the_input(labeled_project, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(pipeline, "MAX_CHUNK_ROWS", 200)
    peaks = []
    for rows in (600, 600, 6000):  # The first run fills the caches.
        write_pool(tmp_path / "new.csv", rows)
        np.save(tmp_path / "new.npy", generate_blobs(rows)[1])
        tracemalloc.start()
        labeled_project.predict(tmp_path / f"new.{ending}", out=tmp_path / "labels.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(pd.read_csv(tmp_path / "labels.csv")) == 6000
    assert peaks[2] < 1.3 * peaks[1]


def test_invalid_input_is_reported_and_keeps_the_earlier_output(labeled_project, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_CHUNK_ROWS", 10)
    new, out = write_pool(tmp_path / "new.csv", 50), tmp_path / "labels.csv"
    labeled_project.predict(new, out=out)
    earlier = out.read_bytes()
    new.write_text(new.read_text() + "last,text,1,oops,3\n")
    for message, arguments in {
        "line 52": {"features": new},
        "2 features and the project 3": {"features": NEW[:, :2]},
        "no encoder": {"items": new},
        "cannot take images": {"images": tmp_path},
        "needs a directory": {"features": new, "scheduler": "tcp://127.0.0.1:1"},
    }.items():
        with pytest.raises(ValueError, match=message):
            labeled_project.predict(**arguments, out=out)
    with pytest.raises(FileExistsError, match="is the input"):
        labeled_project.predict(new, out=new)
    assert out.read_bytes() == earlier


def test_command_writes_to_stdout_or_its_own_file(labeled_project, tmp_path, capsys):
    new, out = write_pool(tmp_path / "new.csv", 50, 900), tmp_path / "labels.csv"
    command = ["predict", str(labeled_project.path), "--features", str(new)]
    assert main(command) == 0
    text = capsys.readouterr().out
    assert_matches_learner(
        create_reference_learner(),
        pd.read_csv(io.StringIO(text)).assign(unfamiliar=create_reference_learner().unfamiliar(NEW)),
    )
    assert main([*command, "--out", str(out)]) == main([*command, "--out", str(out)]) == 0
    assert out.read_text() == text
    assert main([*command, "--out", str(tmp_path / "pool.csv")]) == 1
    for wrong in (command[:2], ["init", "job", "--items", str(new)]):
        with pytest.raises(SystemExit, match="2"):
            main(wrong)


def test_float_formatted_id_is_not_added_twice(tmp_path):
    pool = pd.DataFrame(generate_blobs(30)[1], columns=list("xyz"))
    project = Project.create(tmp_path / "job", pool.assign(id=[f"{row}.0" for row in range(30)]))
    with pytest.raises(ValueError, match="in the project already"):
        project.add(pool[:2].assign(id=[29.0, 30.0]))
