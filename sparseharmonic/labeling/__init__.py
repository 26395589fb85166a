"""The rules of a labeling job, shared by ``ActiveLearner`` and ``Project``. Importing it loads neither Numba nor SciPy."""

from sparseharmonic.labeling.consensus import (
    Consensus,
    PluralityRules,
    RowState,
    TrainingLabel,
    compute_consensus,
    select_votes,
)
from sparseharmonic.labeling.events import (
    Annotation,
    AnnotationKind,
    ChangeUndone,
    Event,
    LabelRules,
    LabelsRecorded,
    LabelsRemoved,
    ModelInputChanged,
    RoundEnded,
    SampleDrawn,
)
from sparseharmonic.labeling.reducer import (
    apply_event,
    apply_events,
    describe_lost_sample,
    has_lost_sample,
    is_adaptive,
)
from sparseharmonic.labeling.sampling import draw_sample, is_sample_leaked
from sparseharmonic.labeling.state import JobState, RowCounts, count_rows

__all__ = [
    "Annotation",
    "AnnotationKind",
    "ChangeUndone",
    "Consensus",
    "Event",
    "JobState",
    "LabelRules",
    "LabelsRecorded",
    "LabelsRemoved",
    "ModelInputChanged",
    "PluralityRules",
    "RoundEnded",
    "RowCounts",
    "RowState",
    "SampleDrawn",
    "TrainingLabel",
    "apply_event",
    "apply_events",
    "compute_consensus",
    "count_rows",
    "describe_lost_sample",
    "draw_sample",
    "has_lost_sample",
    "is_adaptive",
    "is_sample_leaked",
    "select_votes",
]
