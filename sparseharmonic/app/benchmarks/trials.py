"""Running an experiment's trials through joblib, and saving each result on completion."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import joblib

from sparseharmonic import __version__
from sparseharmonic._utils.logging import log

Trial = dict[str, Any]
Progress = Callable[[int, int], Any]

_worker = threading.local()  # Set-ups are not thread-safe, and Dask runs trials on threads.


class Experiment(Protocol):
    """Its attributes must hold all the data and settings that decide its trials."""

    @property
    def name(self) -> str: ...

    def prepare(self) -> Any:
        """Return the set-up that trials can share. It must not change their results."""

    def run_trial(self, shared: Any, seed: int) -> Trial:
        """Return one trial's results, ready for JSON."""


def run_trials(
    experiments: Sequence[Experiment], seeds: range, directory: Path, progress: Progress | None = None
) -> dict[str, list[Trial]]:
    """Return each experiment's trials, by name, running those that ``directory`` lacks.

    ``joblib.parallel_config`` decides where they run. Only the calling process accesses the directory,
    so workers need no shared disk. A file is named by a digest of the experiment and the package's
    version. ``progress`` is called with the completed and the total trial count.
    """
    if not seeds or seeds[0] < 0:
        raise ValueError(
            f"trials must be at least 1 and the seed at least 0, got {len(seeds)} and {seeds.start}"
        )
    directory.mkdir(parents=True, exist_ok=True)
    digests = {item.name: joblib.hash((__version__, item)) for item in experiments}

    def get_path(name: str, seed: int) -> Path:
        return directory / f"{digests[name]}-{seed}.json"

    stored = {
        (item.name, seed): _read_trial(get_path(item.name, seed)) for item in experiments for seed in seeds
    }
    done = {key: trial for key, trial in stored.items() if trial is not None}
    pending = [(item, seed) for item in experiments for seed in seeds if (item.name, seed) not in done]
    log.info("%d trials to run; %d are kept from an earlier run", len(pending), len(done))
    remaining = Counter(item.name for item, _ in pending)
    jobs = (joblib.delayed(_run_trial)(item, digests[item.name], seed) for item, seed in pending)
    try:
        for name, seed, text in joblib.Parallel(return_as="generator_unordered", batch_size=1)(jobs):
            get_path(name, seed).write_text(text, encoding="utf-8")
            done[name, seed] = json.loads(text)
            remaining[name] -= 1
            if not remaining[name]:
                log.info("%s: done", name)
            if progress is not None:
                progress(len(done), len(stored))
    finally:
        vars(_worker).clear()
    return {item.name: [done[item.name, seed] for seed in seeds] for item in experiments}


def _run_trial(experiment: Experiment, digest: str, seed: int) -> tuple[str, int, str]:
    # The set-up is cached again only after a successful trial.
    cached_digest, shared = vars(_worker).pop("cached_setup", (None, None))
    if cached_digest != digest:
        del shared
        shared = experiment.prepare()
    text = json.dumps(experiment.run_trial(shared, seed))
    _worker.cached_setup = digest, shared
    return experiment.name, seed, text


def _read_trial(path: Path) -> Trial | None:
    try:
        trial = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:  # A truncated file is never valid JSON.
        return None
    return trial if isinstance(trial, dict) else None
