"""The coverage of the intervals and certificates for several simulated users, over many validation samples.

    python bench/checks.py --data-dir DIR --work bench-results

Each user sees a sequence of states. A run fails if, in any of them, the interval misses the true error or the
certificate for any of 20 limits exceeds its limit. The predictions are the cached ones of ``goal.py``. The part
``transfer`` teaches one learner's labels and checks to a new learner, and measures that.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from goal import Trajectory, extend_sample
from scipy import stats

import sparseharmonic as sh
from sparseharmonic.evaluation import metrics
from sparseharmonic.evaluation.assessment import Assessment, Predictions
from sparseharmonic.evaluation.goal import Step
from sparseharmonic.evaluation.validation_sample import ValidationSample

LEVEL = 0.95
LIMITS = np.arange(1, 21) / 100

type States = Iterator[tuple[Assessment, Any]]  # Each state comes with the true classes.


def predict_after_400_labels(trajectory: Trajectory) -> Predictions:
    return trajectory.predict(trajectory.advance(0, Step("label", 400)))


def check_once(trajectory: Trajectory, seed: str) -> States:
    sample = extend_sample(ValidationSample(seed), 300, trajectory.y)
    yield Assessment(sample, predict_after_400_labels(trajectory)), trajectory.y


def label_every_row(trajectory: Trajectory, seed: str) -> States:
    classes, row_count = tuple(range(trajectory.y.max() + 1)), trajectory.row_count
    predictions = Predictions(classes, trajectory.noisy_y, np.ones(row_count), np.arange(row_count))
    yield Assessment(extend_sample(ValidationSample(seed), 300, trajectory.y), predictions), trajectory.y


def correct_failed_checks(trajectory: Trajectory, seed: str) -> States:
    """Merge the most confused classes, correct each failed check and its nearest row, and start a new round."""
    assessment, y = next(check_once(trajectory, seed))
    yield assessment, y
    merged, codes = np.arange(y.max() + 1), assessment.predictions.codes.copy()
    for predicted, true, _ in metrics.count_confusions(assessment)[:8]:
        merged[merged == merged[predicted]] = merged[true]
    nearest = np.argpartition(-trajectory.X[assessment.failed] @ trajectory.X.T, 2, axis=1)[:, :2]
    codes[nearest] = y[nearest]
    sample = extend_sample(ValidationSample(f"{seed}/300", spent=300), 300, merged[y])
    yield Assessment(sample, replace(assessment.predictions, codes=merged[codes])), merged[y]


def measure_after_each_check(trajectory: Trajectory, seed: str) -> States:
    """Draw 1,000 batches of one row. The bounds change only at the looks."""
    sample = extend_sample(ValidationSample(seed), 1000, trajectory.y)
    sample = replace(sample, batches=tuple((count, 0) for count in range(1, 1001)))
    for count, *_ in sample.looks:
        answers = {row: sample.labels[row] for row in sample.drawn[:count]}
        prefix = ValidationSample(seed, sample.drawn[:count], sample.batches[:count], answers)
        yield Assessment(prefix, predict_after_400_labels(trajectory)), trajectory.y


def measure_after_each_label_batch(trajectory: Trajectory, seed: str) -> States:
    """Check at about 300 labels, and then measure after each batch of labels up to 900."""
    count = trajectory.advance(trajectory.advance(0, Step("label", 279)), Step("label", 1))
    sample = extend_sample(ValidationSample(seed), 300, trajectory.y, count)
    yield Assessment(sample, trajectory.predict(count), count), trajectory.y
    while count < 900:
        count = trajectory.advance(count, Step("label", 1))
        yield Assessment(sample, trajectory.predict(count), count), trajectory.y


def skip_hard_checks(trajectory: Trajectory, seed: str) -> States:
    assessment, y = next(check_once(trajectory, seed))
    skipped = dict.fromkeys(np.flatnonzero(assessment.failed)[::2].tolist(), 1)
    answers = {row: label for row, label in assessment.checks.labels.items() if row not in skipped}
    yield Assessment(replace(assessment.checks, labels=answers, skipped=skipped), assessment.predictions), y


def add_rows(trajectory: Trajectory, seed: str) -> States:
    """Check half of the pool, add the other half with all predictions wrong, and then complete the sample."""
    half, y, predictions = (
        trajectory.row_count // 2,
        trajectory.y.copy(),
        predict_after_400_labels(trajectory),
    )
    y[half:] = (y[half:] + 1) % (y.max() + 1)
    yield (assessment := Assessment(extend_sample(ValidationSample(seed), 300, y[:half]), predictions)), y
    yield Assessment(extend_sample(assessment.checks, assessment.undrawn_count, y), predictions), y


def measure_failure_rates(
    user: Callable[[Trajectory, str], States], trajectory: Trajectory, run_count: int
) -> dict[str, float | None]:
    """Return the percentage of runs with a false claim, and the bias of the point estimate in percent."""
    failed, biases = np.zeros((run_count, 2), dtype=bool), []
    for seed in range(run_count):
        for assessment, y in user(trajectory, str(seed)):
            errors = (assessment.predictions.codes != y) & ~assessment.checked
            estimate, low, high = assessment.estimate_error(LEVEL)
            failed[seed, 0] |= not low <= errors.mean() <= high
            failed[seed, 1] |= any(
                errors[assessment.select_certified(limit, LEVEL)].mean() > limit
                for limit in LIMITS[high > LIMITS]
            )
        biases += [] if estimate is None else [estimate - errors.mean()]
    interval, certificate = 100 * failed.mean(axis=0)
    bias = 100 * np.mean(biases) if biases else None
    return {
        "interval": interval,
        "certificate": certificate,
        "either": 100 * failed.any(axis=1).mean(),
        "bias": bias,
    }


def measure_interval_widths(trajectory: Trajectory, run_count: int) -> dict[str, float]:
    """Return what one batch of 300 checks shows, in percent."""
    records, prevalences, covered = [], np.bincount(trajectory.y) / trajectory.row_count, []
    binomial_widths = np.array(
        [np.ptp(stats.binomtest(count, 300).proportion_ci(LEVEL)) for count in range(301)]
    )
    for seed in range(run_count):
        assessment, y = next(check_once(trajectory, str(seed)))
        measurement = metrics.compute_measurement(assessment, LEVEL)
        _, lows, highs = np.array(list(measurement.shares.values())).T
        covered.append((lows <= prevalences) & (prevalences <= highs))
        sample_counts = np.bincount(y[assessment.checked], minlength=len(prevalences))
        records.append(
            {
                "true error": np.mean((assessment.predictions.codes != y) & ~assessment.checked),
                "low": measurement.low,
                "high": measurement.high,
                **{
                    f"certified at {limit}": assessment.select_certified(limit, LEVEL).mean()
                    for limit in (0.05, 0.1)
                },
                "prevalence width": np.mean(highs - lows),
                "binomial width": binomial_widths[sample_counts].mean(),
            }
        )
    means = {key: 100 * np.mean([record[key] for record in records]) for key in records[0]}
    return means | {"minimum prevalence coverage": 100 * np.mean(covered, axis=0).min()}


def measure_transfer(data_directory: Path, run_count: int = 20) -> dict[str, float]:
    """On 3,000 rows of letter, teach 50 labels and 300 checks to a new learner with the same ``random_state``."""
    with np.load(data_directory / "letter.npz") as arrays:
        graph, y = sh.ActiveLearner(arrays["X"][:3000]).graph, arrays["y"][:3000]
    records = []
    for seed in range(run_count):
        first, second = (sh.ActiveLearner(graph, random_state=seed) for _ in range(2))
        first.teach(labeled := np.random.default_rng(seed).permutation(3000)[:50], y[labeled])
        transferred = np.union1d(labeled, first.sample(300))
        second.teach(transferred, y[transferred])
        second.check(rows := second.sample(300), y[rows])
        records.append((np.mean(second.predict() != y), second.measure().high))
    errors, highs = np.array(records).T
    return {"true error": errors.mean(), "high": highs.mean(), "false claims": int((errors > highs).sum())}


CLEAN_USERS = [
    check_once,
    correct_failed_checks,
    measure_after_each_check,
    measure_after_each_label_batch,
    skip_hard_checks,
    add_rows,
]
NOISY_USERS = [check_once, label_every_row]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", default=["users", "transfer", "banking77"], help="users, transfer or pools"
    )
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=300)
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part == "users":
            for noise, users in ((0, CLEAN_USERS), (1 / 8, NOISY_USERS)):
                trajectory = Trajectory("banking77-3000", arguments, noise)
                for user in users:
                    rates = measure_failure_rates(user, trajectory, arguments.runs)
                    print(json.dumps({f"{user.__name__}, noise {noise:g}": rates}), flush=True)
                    trajectory.save()
        elif part == "transfer":
            print(json.dumps({part: measure_transfer(arguments.data_dir)}), flush=True)
        else:
            trajectory = Trajectory(part, arguments)
            print(json.dumps({part: measure_interval_widths(trajectory, arguments.runs)}), flush=True)
            trajectory.save()


if __name__ == "__main__":
    main()
