"""Accuracy over the pool beside other active learning libraries, as a mean over 20, 50 and 100 labels.

    python bench/peers.py --data-dir DIR --work bench-results [--pools usps letter] [--methods risk Poisson]

Each trial runs on one thread and is appended to WORK/peers.jsonl. A second run resumes from that file.
"""

import argparse
import json
import signal
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pools
from peer_methods import LABEL_COUNTS, METHODS, NotApplicableError
from threadpoolctl import threadpool_limits

import sparseharmonic as sh


class TrialTimeout(BaseException):
    """Not an ``Exception``, because some peers catch those."""


def raise_timeout(*_: Any) -> None:
    raise TrialTimeout("timeout")


def run_trial(pool: pools.GraphDataset, method: str, seed: int, timeout: float) -> dict[str, Any]:
    """Return the accuracy at each of LABEL_COUNTS, or the reason why the method did not finish."""
    accuracies = []
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        for rows, predict in METHODS[method](pool, seed):
            if len(rows) in LABEL_COUNTS:
                scores = np.nan_to_num(predict())  # Some peers give NaN in components without a label.
                accuracies.append(float(np.mean(np.unique(pool.y[rows])[scores.argmax(axis=1)] == pool.y)))
            if len(rows) == LABEL_COUNTS[-1]:
                break
    except (NotApplicableError, TrialTimeout) as reason:
        return {"skipped": str(reason)}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return {"accuracy": accuracies}


def summarize_trials(trials: list[dict[str, Any]]) -> str:
    accuracies = [trial["accuracy"] for trial in trials if "accuracy" in trial]
    return f"{100 * np.mean(accuracies):.1f}" if accuracies else trials[0]["skipped"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--pools", nargs="+", default=pools.COMPARED_POOLS)
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--timeout", type=float, default=200, help="CPU seconds for a trial")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, raise_timeout)
    path = arguments.work / "peers.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    summaries: dict[str, dict[str, str]] = {}
    for name in arguments.pools:
        pool = pools.load_dataset(name, arguments.data_dir, arguments.work)
        sh.set_threads(1)
        for method in arguments.methods:
            trials = [record for record in records if (record["pool"], record["method"]) == (name, method)]
            while len(trials) < arguments.seeds and not any("skipped" in trial for trial in trials):
                with threadpool_limits(1):
                    result = run_trial(pool, method, len(trials), arguments.timeout)
                trials.append({"pool": name, "method": method, "seed": len(trials)} | result)
                with open(path, "a") as file:
                    file.write(json.dumps(trials[-1]) + "\n")
                print(trials[-1], flush=True)
            summaries.setdefault(name, {})[method] = summarize_trials(trials)
        sh.set_threads(None)
    print(pd.DataFrame(summaries).to_string())


if __name__ == "__main__":
    main()
