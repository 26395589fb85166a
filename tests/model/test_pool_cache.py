"""A pool's cache on disk."""

import numpy as np
import pytest

import sparseharmonic as sh
from sparseharmonic._utils import cache
from sparseharmonic.acquisition import batch
from sparseharmonic.model import GraphPool, Label, LabelSet, TrainingData, fit
from tests import reference
from tests.support import set_cluster_count


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Return a function that uses a new pool, and gives its results and the names that it wrote."""
    set_cluster_count(monkeypatch, 200)
    X, y = reference.blobs(3100, dimension=2)
    graph, written, write = sh.knn_graph(X), set(), cache.write_arrays
    monkeypatch.setattr(
        cache, "write_arrays", lambda path, *arguments: written.add(path.stem) or write(path, *arguments)
    )

    def run(owner="one"):
        written.clear()
        pool = GraphPool(graph, sh.AMGSolver(), cache=cache.Cache(tmp_path, owner))
        model = fit(pool, TrainingData(LabelSet({row: Label(int(y[row])) for row in range(300)})))
        queried = batch.select_batch(
            model, sh.Risk(), 3, np.full(3100, True), np.zeros(0, int), recheck=False
        )
        return (queried.tolist(), model.predict()[0].tolist()), set(written)

    return run


def test_second_run_builds_nothing_and_a_damaged_file_is_rebuilt(run, tmp_path, caplog):
    expected, built = run()
    assert built > {"partition", "spectrum", "solver"}
    assert run() == (expected, set())
    content = bytearray((tmp_path / "partition.npz").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "partition.npz").write_bytes(content)
    assert run() == (expected, {"partition"})
    assert "damaged" in caplog.text


def test_arrays_of_another_owner_or_source_version_are_not_used(run, monkeypatch):
    first = run()
    assert run("another") == first
    monkeypatch.setattr(cache, "compute_source_digest", lambda: "other code")
    assert run("another") == first
