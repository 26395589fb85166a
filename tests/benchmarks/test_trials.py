from dataclasses import dataclass, replace

import joblib
import numpy as np
import pytest

from sparseharmonic.app.benchmarks.trials import run_trials
from sparseharmonic.app.benchmarks.zhu2003.protocol import ZhuTask
from tests.benchmarks.dask_cluster import create_local_cluster
from tests.benchmarks.fixtures import generate_blobs


@dataclass(frozen=True)
class Sum:
    values: np.ndarray
    factor: int = 1
    name = "sum"

    def prepare(self):
        return {"uses": 0}

    def run_trial(self, shared, seed):
        shared["uses"] += 1
        return {"value": self.factor * int(self.values.sum()) + seed, "uses": shared["uses"]}


def run_experiment(experiment, directory, progress=None):
    """Return the values, and how many trials had used each one's set-up."""
    trials = run_trials([experiment], range(4), directory, progress)["sum"]
    return [trial["value"] for trial in trials], [trial["uses"] for trial in trials]


def test_an_interrupted_run_keeps_its_finished_trials(tmp_path):
    def raise_interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_experiment(Sum(np.arange(5)), tmp_path, raise_interrupt)
    seen = []
    assert run_experiment(Sum(np.arange(5)), tmp_path, lambda *counts: seen.append(counts)) == (
        [10, 11, 12, 13],
        [1, 2, 1, 2],
    )
    assert seen == [(3, 4), (4, 4)]


def test_other_data_or_settings_reuse_nothing(tmp_path):
    assert run_experiment(Sum(np.arange(5)), tmp_path)[0][0] == 10
    assert run_experiment(Sum(np.arange(1, 6)), tmp_path)[0][0] == 15
    assert run_experiment(Sum(np.arange(5), factor=2), tmp_path)[0][0] == 20


def test_a_truncated_file_is_run_again(tmp_path):
    run_experiment(Sum(np.arange(5)), tmp_path)
    (path,) = tmp_path.glob("*-2.json")
    path.write_bytes(path.read_bytes()[:-1])
    assert run_experiment(Sum(np.arange(5)), tmp_path) == ([10, 11, 12, 13], [1, 2, 1, 4])


def test_no_trials_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="trials must be at least 1"):
        run_trials([Sum(np.arange(5))], range(0), tmp_path)


def test_a_dask_cluster_gives_the_same_trials(tmp_path):
    y = np.arange(40) % 2
    task = ZhuTask("first", "digits", generate_blobs(y, spread=3), y, queries=3, bandwidth=5)
    tasks = [task, replace(task, name="second", bandwidth=3)]
    expected = run_trials(tasks, range(3), tmp_path / "here")
    cluster = create_local_cluster(threads=2)
    with cluster, cluster.get_client() as client, joblib.parallel_config(backend="dask", n_jobs=-1):
        stored = run_trials(tasks, range(3), tmp_path / "there")
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 6
    for name, trials in expected.items():
        for ours, reference in zip(trials, stored[name], strict=True):
            assert ours["risk"]["rows"] == reference["risk"]["rows"]
            assert ours["risk"]["risk"] == pytest.approx(reference["risk"]["risk"], abs=1e-4)
