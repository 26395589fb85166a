"""Prediction for a directory of Parquet files, locally and on a Dask cluster of two processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import sleep

import pandas as pd
import pytest

from sparseharmonic.app.cli import main
from sparseharmonic.app.project import Project
from tests.embeddings.conftest import open_or_skip
from tests.project.pools import generate_blobs, get_true_labels

NAMES = ["a.parquet", "b.parquet", "c.parquet", "day=2/a.parquet", "day=2/b.parquet", "empty.parquet"]


def write_part(path, rows, first):
    ids, features, _ = generate_blobs(rows, first)
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(features, columns=list("xyz")).assign(id=ids).to_parquet(path)


@pytest.fixture
def input_directory(project, tmp_path):
    project.teach(get_true_labels(range(9)))
    for number, name in enumerate(NAMES):
        write_part(tmp_path / "big" / name, 0 if "empty" in name else 300, 300 * number)
    (tmp_path / "big/_SUCCESS").touch()
    return tmp_path / "big"


def read_output_tables(directory):
    """Return every file's table. Anything else in the directory is an error."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return {
        path.relative_to(directory).as_posix(): pd.read_parquet(path, partitioning=None).to_dict("list")
        for path in files
    }


def list_rewritten_files(out, run):
    def read_times():
        return {name: (out / name).stat().st_mtime_ns for name in NAMES if (out / name).exists()}

    before = read_times()
    run()
    return [name for name, state in read_times().items() if before.get(name) != state]


def test_each_file_gets_an_output_and_a_rerun_writes_only_stale_ones(project, input_directory, tmp_path):
    out = tmp_path / "labels"

    def run():
        assert (
            main(["predict", str(project.path), "--features", str(input_directory), "--out", str(out)]) == 0
        )

    assert list_rewritten_files(out, run) == NAMES
    assert read_output_tables(out)["b.parquet"] == project.predict(input_directory / "b.parquet").to_dict(
        "list"
    )
    assert list_rewritten_files(out, run) == []
    (out / "b.parquet").unlink()
    write_part(input_directory / "c.parquet", 20, 5000)
    assert list_rewritten_files(out, run) == ["b.parquet", "c.parquet"]
    project.teach(get_true_labels([20]))
    assert list_rewritten_files(out, run) == NAMES


def test_invalid_files_are_reported_and_the_others_are_written(project, input_directory, tmp_path):
    project.predict(input_directory, out=tmp_path / "labels")
    (input_directory / "a.parquet").write_bytes(b"PAR1 cut short")
    pd.DataFrame({"x": [1.0]}).to_parquet(input_directory / "b.parquet")
    project.teach(get_true_labels([20]))
    with pytest.raises(
        ValueError, match=r"(?s)a\.parquet is damaged.*b\.parquet has no column.*2 files of 6"
    ):
        project.predict(input_directory, out=tmp_path / "labels")
    assert list(read_output_tables(tmp_path / "labels")) == NAMES[2:]


def test_parquet_files_are_detected_with_any_suffix(project, input_directory, tmp_path, caplog):
    for name in ("000000_0", "part.snappy"):
        write_part(input_directory / name, 5, 0)
    (input_directory / "notes.txt").write_text("no data")
    project.predict(input_directory, out=tmp_path / "labels")
    assert set(read_output_tables(tmp_path / "labels")) == {*NAMES, "000000_0", "part.snappy"}
    assert "such as notes.txt" in caplog.text


def test_unrelated_files_are_not_overwritten(project, input_directory, tmp_path):
    write_part(tmp_path / "mine/b.parquet", 5, 0)
    before = read_output_tables(tmp_path / "mine")
    for out, message in {
        tmp_path / "mine": "does not hold earlier predictions",
        input_directory: "must lie outside",
        input_directory / "labels": "must lie outside",
        tmp_path / "labels.csv": "must be a directory",
        None: "must name a directory",
    }.items():
        with pytest.raises((ValueError, OSError), match=message):
            project.predict(input_directory, out=out)
    assert read_output_tables(tmp_path / "mine") == before


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path_factory.mktemp("dask")),
        memory_limit=0,
    )
    with distributed.Client(cluster, set_as_default=False) as client:
        yield client
    with suppress(TimeoutError):  # On a busy machine, Dask kills a worker that is slow to end, and says so.
        cluster.close()


def test_killed_worker_loses_and_repeats_no_file(project, input_directory, tmp_path, client):
    out, stalled, loads = tmp_path / "labels", tmp_path / "stalled", tmp_path / "loads"

    def patch_worker():
        """Log each load of the model, and block once in the middle of a file."""
        from sparseharmonic.app.project.pipeline import Pipeline
        from sparseharmonic.graph import Graph

        load, frames = Graph.load, Pipeline.iterate_labels

        def load_and_log(path):
            with open(loads, "a") as stream:
                print(os.getpid(), file=stream)
            return load(path)

        def iterate_and_block(self, inputs):
            for frame in frames(self, inputs):
                yield frame[:100]
                if str(inputs.features).endswith("c.parquet") and not stalled.is_symlink():
                    stalled.symlink_to(str(os.getpid()))
                    sleep(600)
                yield frame[100:]

        Graph.load, Pipeline.iterate_labels = load_and_log, iterate_and_block

    def run():
        line = [
            "predict",
            project.path,
            "--features",
            input_directory,
            "--out",
            out,
            "--scheduler",
            client.scheduler.address,
        ]
        assert main(list(map(str, line))) == 0

    project.predict(input_directory, out=tmp_path / "alone")
    client.run(patch_worker)
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(run)
        while not stalled.is_symlink() and not job.done():
            sleep(0.05)
        assert not job.done(), job.result()
        temporary_files = list(out.glob(".c.parquet*"))
        os.kill(int(os.readlink(stalled)), signal.SIGKILL)
        job.result()
    assert temporary_files
    found = read_output_tables(out)
    assert found == read_output_tables(tmp_path / "alone")
    assert [name for table in found.values() for name in table["id"]] == generate_blobs(1500)[0]
    workers = loads.read_text().split()
    assert len(workers) == len(set(workers)) > 0

    (out / "a.parquet").unlink()
    assert list_rewritten_files(out, run) == ["a.parquet"]
    assert read_output_tables(out) == found


def test_workers_embed_texts(tmp_path, client):
    open_or_skip("text")
    texts = [f"{count} {thing}" for count in range(2, 14) for thing in ("red apples", "diesel trucks")]
    project = Project.create(tmp_path / "job", items=texts, embed="text", classes=["fruit", "vehicles"])
    (tmp_path / "big").mkdir()
    for name, text in {"a": "a ripe pear", "b": "an old lorry"}.items():
        pd.DataFrame({"id": [name], "text": [text]}).to_parquet(tmp_path / f"big/{name}.parquet")
    project.predict(tmp_path / "big", out=tmp_path / "labels", scheduler=client)
    project.predict(items=tmp_path / "big", out=tmp_path / "alone")
    assert read_output_tables(tmp_path / "labels") == read_output_tables(tmp_path / "alone")
    assert pd.read_parquet(tmp_path / "labels")["label"].tolist() == ["fruit", "vehicles"]
