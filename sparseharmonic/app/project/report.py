"""A self-contained HTML report on a project's labels. ``report.html.jinja`` holds the markup."""

import math
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.io.text import escape_controls, format_count
from sparseharmonic.app.project import evaluation, goals
from sparseharmonic.app.project.model_metrics import get_labeled_mask
from sparseharmonic.app.project.output_formats import INTERVAL_LEVEL, create_output_format
from sparseharmonic.app.project.status import build_status
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Measured
from sparseharmonic.evaluation.goal import round_bound_up
from sparseharmonic.evaluation.validation_sample import ROUND_RULE_MESSAGE

if TYPE_CHECKING:
    from sparseharmonic.evaluation.assessment import Assessment

#: Every report starts with this text, which distinguishes it from other HTML files.
REPORT_PREFIX = (
    '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="sparseharmonic">'
)

MAX_CONFUSIONS = 8
MAX_EXAMPLES = 3
TABULATED_ERRORS = (0.01, 0.02, 0.05, 0.1, 0.2)


def build_report(workspace: Workspace, level: float) -> str:
    snapshot = workspace.read_snapshot()
    model, codec = workspace.require_model(snapshot), snapshot.history.codec
    data, status = model.training_data, build_status(workspace, snapshot, level, refresh=True)
    output, values = create_output_format(codec), model.predict()[0]
    is_known = get_labeled_mask(model, snapshot)
    sources = {
        "the labelled rows": status.labelled,
        "guesses": data.weak_labels,
        "the classes' names": data.prototypes,
    }
    optional_counts = {
        codec.plural.capitalize(): len(status.classes),
        "Skipped": status.skipped,
        "Unreached": status.unreached,
    }
    context: dict[str, Any] = {
        "name": workspace.directory.resolve().name,
        "now": datetime.now(UTC),
        "codec": codec,
        "status": status,
        "measured": status.measured,
        "claim": snapshot.goal and goals.compute_outcome(workspace, snapshot, snapshot.goal).claim,
        "counts": {"Rows": status.rows, "Labelled": status.labelled, "Checked": status.checked}
        | {title: count for title, count in optional_counts.items() if count},
        "sources": [name for name, source in sources.items() if source],
        "round_rule": ROUND_RULE_MESSAGE,
        "certified": None,
        "quantiles": None,
    }
    if status.goal is not None and status.goal.step == "end":
        context["claim"] = status.goal.text  # It also says why the work has ended.
    if codec.noun:
        sizes = output.count_classes(values[is_known], data.classes)
        context["class_sizes"] = sorted(
            ((name, sizes[name]) for name in status.classes), key=lambda pair: (-pair[1], pair[0])
        )
    else:
        exported = output.build_columns(values, (), is_known, model.predict_interval(INTERVAL_LEVEL))["label"]
        samples: dict[str, Any] = {"In an export": exported[is_known], "Labelled": data.labels.values}
        context["quantiles"] = {
            title: np.percentile(sample, [0, 25, 50, 75, 100]) for title, sample in samples.items()
        }
    if status.measured is not None:
        assessment = evaluation.assess_model(model)
        context["certified"] = _summarize_certificates(assessment, status.measured)
        context |= _summarize_confusions(workspace, assessment, codec)
    # A directory name may contain surrogates.
    return _render_template(context).encode(errors="replace").decode()


def _render_template(context: dict[str, Any]) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_controls(value) if type(value) is str else value,
        trim_blocks=True,
    )
    environment.filters |= {
        "format_as": format,
        "integer": lambda value: f"{value:,}",
        "number": _format_number,
        "percent": lambda value, digits: f"{value:.{digits}%}",
        "count_of": format_count,
        "round_bound_up": round_bound_up,
    }
    return environment.get_template("report.html.jinja").render(context)


def _format_number(value: float) -> str:
    """Format with six significant digits and thousands separators. Only extreme values get an exponent."""
    return f"{float(f'{value:.6g}'):,.15g}"


def _summarize_certificates(assessment: Assessment, measured: Measured) -> dict[str, Any]:
    """Return the certified fraction of the rows as a function of the allowed error."""
    max_error = next((each for each in (0.1, 0.2, 0.5) if measured.high < each), 1.0)

    def compute_fraction(error: float) -> float:
        return float(assessment.select_certified(error, measured.level).mean())

    errors = np.linspace(0, max_error, 41)[1:].clip(max=0.99).tolist()
    return {
        "max_error": max_error,
        "curve": [(error / max_error, compute_fraction(error)) for error in errors],
        "table": {error: compute_fraction(error) for error in TABULATED_ERRORS if error <= max_error},
    }


def _summarize_confusions(workspace: Workspace, assessment: Assessment, codec: LabelCodec) -> dict[str, Any]:
    from sparseharmonic.evaluation.metrics import count_confusions

    confusions, format_label = count_confusions(assessment), codec.encode if codec.noun else _format_number
    if not codec.noun:
        confusions.sort(
            key=lambda each: -math.inf if each.predicted is None else -abs(each.predicted - each.answer)
        )
    with workspace.open_transaction() as transaction:
        summaries = [
            {
                "answer": format_label(answer),
                "predicted": None if predicted is None else format_label(predicted),
                "row_count": len(rows),
                "examples": [transaction.read_item(row) for row in rows[:MAX_EXAMPLES]],
            }
            for predicted, answer, rows in confusions[:MAX_CONFUSIONS]
        ]
    return {"confusions": summaries, "error_count": sum(len(each.rows) for each in confusions)}
