"""Statistical comparison of methods within a run, and of a run with an earlier one."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from sparseharmonic.app.benchmarks.baselines import BASELINES
from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.scoring import SCORINGS

#: The contents of a pool's results.json.
Result = dict[str, Any]
Trials = Sequence[Mapping[str, Any]]

SIGNIFICANCE_LEVEL = 0.05


class EffectSizes(NamedTuple):
    negligible: float  # A smaller difference is noise, even between deterministic trials.
    large: float  # A mean this far below every earlier trial is a regression, whatever the variance.


SCORE_EFFECTS = EffectSizes(0.005, 0.1)
LOG_COUNT_EFFECTS = EffectSizes(0.05, 0.7)


def exceeds_noise(
    higher: Array, lower: Array, effects: EffectSizes = SCORE_EFFECTS, test_count: int = 1
) -> bool:
    """Return whether the mean of ``higher`` exceeds that of ``lower`` in a one-sided two-sample t-test.

    The level has a Bonferroni correction for ``test_count`` tests. The difference must also exceed
    ``effects.negligible``, which is the only criterion for one trial against one.
    """
    threshold, degrees_of_freedom = effects.negligible, len(higher) + len(lower) - 2
    if degrees_of_freedom:
        variance = (len(higher) * higher.var() + len(lower) * lower.var()) / degrees_of_freedom
        standard_error = np.sqrt(variance * (1 / len(higher) + 1 / len(lower)))
        quantile = stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / test_count)
        threshold = max(threshold, quantile * standard_error)
    return bool(higher.mean() - lower.mean() > threshold)


class Change(NamedTuple):
    """One score in each trial of an earlier run and of the current one. Higher is better."""

    earlier: Array
    current: Array
    effects: EffectSizes
    description: str

    def is_regression(self, test_count: int) -> bool:
        """Return whether the decrease is large, or significant among ``test_count`` tests.

        The corrected test alone has too little power with three trials, above all if only some of them collapse.
        """
        if self.earlier.min() - self.current.mean() > self.effects.large:
            return True
        has_variance = len(self.earlier) + len(self.current) > 2
        return has_variance and exceeds_noise(self.earlier, self.current, self.effects, test_count)


def get_scores(trials: Trials, key: str) -> Array:
    """Return a metric as a (trials, label counts) array, with NaN where it is undefined."""
    return np.array([trial[key] for trial in trials], dtype=float)


def get_methods(result: Result) -> dict[str, Trials]:
    """Return the trials of each strategy and then of each baseline, by title."""
    baselines = BASELINES[result["settings"]["target"]]
    return {f"sparseharmonic, {name}": trials for name, trials in result["strategies"].items()} | {
        baselines[name].title: trials for name, trials in result.get("baselines", {}).items()
    }


def select_leader_and_rival(scores: Mapping[str, Array], strategy_count: int) -> list[str]:
    """Return the method with the highest mean, and the method to compare it with, if there is one.

    The first method is the one under evaluation, so it is always among the two. If it leads, its rival is the best
    baseline, or else the best of the other strategies.
    """
    names = list(scores)
    own, leader = names[0], max(names, key=lambda name: scores[name].mean())
    if leader != own:
        return [leader, own]
    return [own, *sorted(names[strategy_count:] or names[1:], key=lambda name: -scores[name].mean())[:1]]


def _describe_noise(higher: Array, lower: Array, effects: EffectSizes = SCORE_EFFECTS) -> str:
    """Return the end of a sentence that compares two methods."""
    if higher.mean() == lower.mean():
        return "."
    if len(higher) == 1:
        return ", but one trial cannot tell a difference from noise."
    if exceeds_noise(higher, lower, effects):
        return ", and the difference is beyond the noise."
    return f", but the difference is within the noise of {len(higher)} trials."


def _select_verb(higher: Array, lower: Array) -> str:
    return "ties" if higher.mean() == lower.mean() else "leads"


def describe_leader(result: Result, constant_trials: Trials) -> str:
    """State which method leads at the last label count, and whether it beats a constant prediction."""
    scoring, methods = SCORINGS[result["settings"]["target"]], get_methods(result)
    metric = scoring.metrics[0]
    scores = {name: get_scores(trials, metric.key)[:, -1] for name, trials in methods.items()}
    leader, *rivals = select_leader_and_rival(scores, len(result["strategies"]))
    text = f"At {result['labels'][-1]:,} labels, {_format_title(leader)} "
    if rivals:
        higher, lower = scores[leader], scores[rivals[0]]
        text += (
            f"{_select_verb(higher, lower)} in {metric.title} with {higher.mean():.1%}, against {lower.mean():.1%} "
            f"for {_format_title(rivals[0])}{_describe_noise(higher, lower)}"
        )
    else:
        text += f"has {metric.title} {scores[leader].mean():.1%}."
    for name in dict.fromkeys([leader, next(iter(methods))]):
        if methods[name] is constant_trials:
            continue
        for criterion in dict.fromkeys([scoring.unlabeled_metric, metric]):
            own, constant = (
                get_scores(trials, criterion.key)[:, -1] for trials in (methods[name], constant_trials)
            )
            if not np.isnan([own, constant]).any() and not exceeds_noise(own, constant):
                scope = "On the unlabelled rows, " if criterion is scoring.unlabeled_metric else "Overall, "
                text += (
                    f" {scope}{_format_title(name)} is no better than {scoring.constant_title}, within the noise: "
                    f"{criterion.title} is {own.mean():.1%} against {constant.mean():.1%}."
                )
                break
    return text


def describe_search_leader(result: Result, budget: int) -> str:
    """State which method needs the fewest labels for the highest recall that one reaches in every trial."""
    for index, recall in reversed(list(enumerate(result["recalls"]))):
        counts = {name: by_recall[index] for name, by_recall in result["answers"].items()}
        if all(None in trials for trials in counts.values()):
            continue
        scores = {name: -_compute_log_counts(trials, budget) for name, trials in counts.items()}
        # The sentence states arithmetic means, so the ranking uses the counts. The test uses their logarithms.
        negated_counts = {name: -np.exp(-score) for name, score in scores.items()}
        leader, *rivals = select_leader_and_rival(negated_counts, 1)
        text = f"To find {recall:.0%}, {_format_title(leader)} "
        if not rivals:
            return f"{text}needs {format_label_count(counts[leader], budget)} answers."
        higher, lower = scores[leader], scores[rivals[0]]
        return (
            f"{text}{_select_verb(higher, lower)} with {format_label_count(counts[leader], budget)} answers, against "
            f"{format_label_count(counts[rivals[0]], budget)} for {_format_title(rivals[0])}"
            f"{_describe_noise(higher, lower, LOG_COUNT_EFFECTS)}"
        )
    return f"No method finds {result['recalls'][0]:.0%} within {budget:,} answers in every trial."


def format_label_count(counts: Sequence[int | None], budget: int) -> str:
    """Format the mean of ``counts``, in which None stands for more than ``budget``."""
    mean = np.mean([budget if count is None else count for count in counts])
    return f"{'over ' * (None in counts)}{mean:,.0f}"


def list_changes(current: Result, earlier: Result) -> Iterator[Change]:
    """Yield the scores on which ``current`` is compared with ``earlier``.

    Scores are averaged over the label counts that both runs have. The random strategy is a control, and is
    compared only if there is no other. Raises ValueError if the runs are not comparable.
    """
    for option in ("target", "batch"):
        if (now := current["settings"][option]) != (before := earlier["settings"][option]):
            raise ValueError(f"{option} is {now!r}, and was {before!r} in the earlier run")
    if (now := current.get("find")) != (before := earlier.get("find")):
        raise ValueError(f"find is {now!r}, and was {before!r} in the earlier run")
    if "pool" in earlier and (now := current["pool"]["points"]) != (before := earlier["pool"]["points"]):
        raise ValueError(f"the pool has {now:,} rows, and had {before:,} in the earlier run")
    for option in ("edges", "features"):  # A single pool does not inherit these paths from the earlier run.
        if option in earlier.get("source", ()) and option not in current["source"]:
            raise ValueError(f"the earlier run had --{option} {earlier['source'][option]}")
    if "find" in current:
        yield from _list_search_changes(current, earlier)
        return
    strategies = [name for name in current["strategies"] if name in earlier["strategies"]]
    label_counts, *indices = np.intersect1d(current["labels"], earlier["labels"], return_indices=True)
    if not strategies or not len(label_counts):
        raise ValueError(
            f"the earlier run has none of these {'label counts' if strategies else 'strategies'}"
        )
    scoring = SCORINGS[current["settings"]["target"]]
    for name in [name for name in strategies if name != "random"] or strategies:
        for metric in dict.fromkeys([scoring.metrics[0], scoring.unlabeled_metric]):
            if metric.key not in earlier["strategies"][name][0]:
                continue
            now, before = (
                get_scores(run["strategies"][name], metric.key)[:, columns].mean(axis=1)
                for run, columns in zip((current, earlier), indices, strict=True)
            )
            description = f"{metric.title} of {name} fell from {before.mean():.1%} to {now.mean():.1%}"
            yield Change(before, now, SCORE_EFFECTS, description)


def _list_search_changes(current: Result, earlier: Result) -> Iterator[Change]:
    budget = min(run["settings"]["budget"] for run in (current, earlier))
    for recall, now, before in zip(
        current["recalls"], current["answers"]["find"], earlier["answers"]["find"], strict=True
    ):
        yield Change(
            -_compute_log_counts(before, budget),
            -_compute_log_counts(now, budget),
            LOG_COUNT_EFFECTS,
            f"answers to find {recall:.0%} rose from {format_label_count(before, budget)} "
            f"to {format_label_count(now, budget)}",
        )


def compare_results(
    results: Mapping[str, Result], earlier: Mapping[str, Result], failed: Collection[str], path: Path
) -> tuple[str, bool]:
    """Return a report on the pools that got worse than in ``earlier``, and whether the comparison passed."""
    problems = {name: "failed to run" for name in failed if name in earlier}
    changes = {}
    for name in (name for name in results if name in earlier):
        try:
            changes[name] = list(list_changes(results[name], earlier[name]))
        except ValueError as error:
            problems[name] = f"not comparable, as {error}"
    pool_count, test_count = len(problems) + len(changes), sum(map(len, changes.values()))
    inconclusive = {}
    for name, pool_changes in changes.items():
        decreases = [item for item in pool_changes if exceeds_noise(item.earlier, item.current, item.effects)]
        if regressions := [item for item in pool_changes if item.is_regression(test_count)]:
            problems[name] = "; ".join(item.description for item in regressions)
        elif decreases:
            inconclusive[name] = "; ".join(item.description for item in decreases)
    lines = []
    if inconclusive:
        lines.append(f"Lower, but possibly by chance among {test_count} scores; more --trials would tell:")
        lines += [*(f"- {name}: {text}" for name, text in inconclusive.items()), ""]
    if problems:
        lines.append(f"Worse than in {path}, beyond the noise ({len(problems)} of {pool_count} pools):")
        lines += [f"- {name}: {text}" for name, text in problems.items()]
    else:
        lines.append(f"No pool is worse than in {path} beyond the noise ({pool_count} compared).")
    return "\n".join(lines), not problems


def _compute_log_counts(counts: Sequence[int | None], budget: int) -> Array:
    return np.log([budget + 1 if count is None else min(count, budget + 1) for count in counts])


def _format_title(title: str) -> str:
    """Turn "extra trees, margin" into "extra trees (margin)" for use in a sentence."""
    method, _, sampling = title.partition(", ")
    return f"{method} ({sampling})" if sampling else "sparseharmonic" if title == "find" else title
