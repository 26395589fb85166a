"""Measurement of the model's error on a project's validation sample."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np

from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.io.text import quote_text
from sparseharmonic.app.project.output_formats import round_predictions
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Measured
from sparseharmonic.app.storage.store import Snapshot

if TYPE_CHECKING:
    from sparseharmonic.evaluation.assessment import Assessment
    from sparseharmonic.model import Model

CHECK_ADVICE = "`next --check` and `label --check` hand out rows to check"
TOLERANCE_ADVICE = "`goal --tolerance` says how far off a number may be"
MAX_LISTED_IDS = 5


def require_tolerance(codec: LabelCodec) -> None:
    if not codec.has_error_rate:
        raise ValueError(f"no number can be called wrong without a tolerance; {TOLERANCE_ADVICE}")


def assess_model(model: Model) -> Assessment:
    """Compare the checks with the labels of an export, in which numbers are rounded and an unreached row has none."""
    from sparseharmonic.evaluation.assessment import Assessment

    assessment = model.assessment(withheld=~model.reached)
    if (tolerance := model.training_data.tolerance) is None:
        return assessment
    predictions = assessment.predictions
    values = np.asarray(predictions.classes)  # One number for each row.
    rounded = round_predictions(values, tolerance)
    rounded[predictions.labeled_rows] = values[predictions.labeled_rows]
    return Assessment(
        assessment.checks, replace(predictions, classes=rounded.tolist()), len(model.training_data.labels)
    )


def get_cached_measurement(snapshot: Snapshot) -> Measured | None:
    """Return the latest measurement of the current validation round, which may be out of date."""
    result, sample = snapshot.results.get("measurement"), snapshot.history.state.sample
    if result is None or not sample.labels or result.value["seed"] != sample.seed:
        return None
    fields = result.value["fields"]
    return Measured(
        **fields | {"notes": tuple(fields["notes"]), "current": result.digest == snapshot.compute_digest()}
    )


def measure_error(workspace: Workspace, snapshot: Snapshot, level: float) -> Measured:
    """Return the current measurement, from the cache if possible."""
    from sparseharmonic.evaluation.metrics import compute_measurement

    sample = snapshot.history.state.sample
    require_tolerance(snapshot.history.codec)
    if not sample.labels:
        reason = ", as the last ones have become labels" if sample.spent else ""
        raise ValueError(f"there are no checks to measure the error by{reason}; {CHECK_ADVICE}")
    if (cached := get_cached_measurement(snapshot)) is not None and cached.current and cached.level == level:
        return cached
    measurement = compute_measurement(assess_model(workspace.require_model(snapshot)), level)
    precision, recall, shares = (
        {name: interval._asdict() for name, interval in intervals.items()}
        for intervals in (measurement.precision, measurement.recall, measurement.shares)
    )
    notes = measurement.notes
    if skipped := sorted(sample.skipped):
        with workspace.open_transaction() as transaction:
            ids = ", ".join(quote_text(transaction.read_item(row)[0]) for row in skipped[:MAX_LISTED_IDS])
        ending = ", ..." if len(skipped) > MAX_LISTED_IDS else "."
        notes += (f"Checks that were skipped, or on which people are tied: {ids}{ending}",)
    bounds = measurement.error, measurement.low, measurement.high
    measured = Measured(*bounds, level, measurement.checked, precision, recall, notes, True, shares)
    value = {"seed": sample.seed, "fields": asdict(measured)}
    workspace.save_result(snapshot, "measurement", snapshot.compute_digest(), value)
    return measured
