"""A project's status, as JSON, as text and as a plot."""

import json
from dataclasses import asdict
from pathlib import Path

from sparseharmonic.app.io.label_codecs import create_codec
from sparseharmonic.app.io.text import format_count
from sparseharmonic.app.project import TOLERANCE_ADVICE, Measured, People, Status
from sparseharmonic.evaluation.goal import round_bound_up
from sparseharmonic.evaluation.validation_sample import ROUND_RULE_MESSAGE

_MAX_BARS = 25


def serialize_status(status: Status) -> str:
    """Return the status as JSON, without the fields that do not apply to this project."""
    fields = asdict(status)
    for name in ("people", "suggestions", "goal", "tolerance"):
        if fields[name] is None:
            del fields[name]
    if status.target == "class":
        del fields["target"]
    if not status.checked:
        del fields["checked"], fields["measured"]
    return json.dumps(fields)


def format_status(status: Status) -> str:
    counts = {
        "rows": status.rows,
        "labelled": status.labelled,
        **({"checked": status.checked} if status.checked else {}),
        "skipped": status.skipped,
        "pending": status.pending,
        "unreached": status.unreached,
    }
    width = len(f"{status.rows:,}")
    lines = [f"{name:<10} {count:>{width},}" for name, count in counts.items()]
    if status.unreached and status.labelled:
        lines[-1] += "  (the labels give no information about these rows; go on labelling)"
    if status.classes:
        lines += ["", f"labels by {create_codec(status.target).noun}"]
        lines += [f"  {count:>{width},}  {name}" for name, count in sorted(status.classes.items())]
    if status.people is not None:
        lines += ["", *_format_annotators(status.people, width)]
    for section in (
        _format_model_progress(status),
        _format_measurement(status),
        _format_frequencies(status),
        status.goal and [status.goal.text],
    ):
        lines += ["", *section] if section else []
    return "\n".join(lines)


def _format_annotators(people: People, width: int) -> list[str]:
    lines = [
        "rows answered, by annotator",
        *(f"  {count:>{width},}  {name}" for name, count in people.labels.items()),
    ]
    if people.agreement is not None:
        lines.append(
            f"agreement: {people.agreement:.1%}, on {format_count(people.shared, 'row')} that several labelled"
        )
    if people.tied:
        lines.append(f"tied: {format_count(people.tied, 'row')}, which audit lists first")
    return lines


def _format_measurement(status: Status) -> list[str]:
    codec = create_codec(status.target, status.tolerance)
    if not codec.has_error_rate:
        return [f"measured error: none yet; {TOLERANCE_ADVICE}"]
    if (measured := status.measured) is None:
        advice = (
            "it needs a label or a hint" if status.checked else "next --check hands out rows to measure it on"
        )
        return [f"measured error: none yet; {advice}"]
    notes = (*filter(None, [codec.error_definition]), *measured.notes, ROUND_RULE_MESSAGE)
    return [f"measured error: {_format_interval(measured)}", *(f"  {note}" for note in notes)]


def _format_interval(measured: Measured) -> str:
    interval, checks = f"{100 * measured.level:g}% interval", format_count(measured.checked, "check")
    bounds = f"{measured.low:.1%} to {round_bound_up(measured.high):.1%}"
    if measured.error is None:
        return f"{bounds} ({interval}, from {checks})"
    return f"{measured.error:.1%} ({interval} {bounds}, from {checks})"


def _format_frequencies(status: Status) -> list[str]:
    if (measured := status.measured) is None or not measured.shares:
        return []
    lines = [
        f"share of the pool by {create_codec(status.target).noun}, with {100 * measured.level:g}% intervals"
    ]
    for name, share in sorted(measured.shares.items()):
        value = "" if share["value"] is None else f"{share['value']:.1%}"
        lines.append(f"  {value:>6}  {share['low']:>6.1%} to {share['high']:>6.1%}  {name}")
    return lines


def _format_model_progress(status: Status) -> list[str]:
    lines = []
    if (suggestions := status.suggestions) is not None:
        lines.append(
            f"the suggestion was right for {suggestions.right} of the latest {format_count(suggestions.latest, 'row')} "
            "handed out, which are chosen for being hard"
        )
    if status.estimate is not None and status.estimate.should_stop and status.estimate.current:
        lines.append("the model has levelled off: more labels will change little")
    return lines


def plot_status(status: Status, path: Path) -> None:
    """Plot the labels by class and any measured class frequencies. The suffix of ``path`` sets the format."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    if not create_codec(status.target).noun:
        raise ValueError("--plot draws the classes, and a project of numbers has none")
    largest = sorted(status.classes.items(), key=lambda pair: -pair[1])[:_MAX_BARS]
    plot_count = 1 + (status.measured is not None)
    figure = Figure(figsize=(10, max(4, 1 + len(largest) / 5)), layout="constrained")
    count_axes, *other_axes = figure.subplots(1, plot_count, sharey=True, squeeze=False)[0]
    count_axes.barh(range(len(largest)), [count for _, count in largest])
    count_axes.set_yticks(range(len(largest)), [name[:30] for name, _ in largest], parse_math=False)
    count_axes.invert_yaxis()
    subtitle = f" (largest {_MAX_BARS} of {len(status.classes):,})" if len(status.classes) > _MAX_BARS else ""
    count_axes.set(title=f"Labels by class{subtitle}", xlabel="labels")
    count_axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if (measured := status.measured) is not None:
        for index, (name, _) in enumerate(largest):
            if (share := measured.shares.get(name)) is not None:
                other_axes[0].hlines(index, share["low"], share["high"], color="C1", linewidth=4)
        title = f"Share of the pool\nerror: {_format_interval(measured)}"
        other_axes[0].set_title(title, fontsize="medium")
        other_axes[0].set_xlim(left=0)
        other_axes[0].xaxis.set_major_formatter(PercentFormatter(1.0))
    figure.savefig(path, dpi=120, format=path.suffix[1:].lower() or "png")
