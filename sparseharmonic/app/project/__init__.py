"""A labeling job that is stored in a directory: its pool, its graph and every answer."""

from sparseharmonic.app.project.evaluation import TOLERANCE_ADVICE
from sparseharmonic.app.project.project import Project
from sparseharmonic.app.project.service import ProjectService
from sparseharmonic.app.project.text_search import split_matches
from sparseharmonic.app.project.views import Overview, Recommendation, RowState, RowSummary, SearchResult
from sparseharmonic.app.records import (
    Answered,
    Change,
    Estimate,
    Explained,
    Influence,
    Item,
    Measured,
    People,
    Progress,
    Status,
    Suggestions,
    Suspect,
)
from sparseharmonic.app.storage.history import normalize_annotator

__all__ = [
    "TOLERANCE_ADVICE",
    "Answered",
    "Change",
    "Estimate",
    "Explained",
    "Influence",
    "Item",
    "Measured",
    "Overview",
    "People",
    "Progress",
    "Project",
    "ProjectService",
    "Recommendation",
    "RowState",
    "RowSummary",
    "SearchResult",
    "Status",
    "Suggestions",
    "Suspect",
    "normalize_annotator",
    "split_matches",
]
