"""A project's active search for one class or tag."""

from sparseharmonic.app.io.text import quote_text
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.storage.class_names import ClassIndex, search_classes, validate_class_names
from sparseharmonic.evaluation.search_progress import Finds, summarize_search


def resolve_search_class(workspace: Workspace, name: str) -> str:
    """Return the class whose current or former name is ``name``. In a text project it may also be a new class."""
    history = workspace.read_history()
    if history.codec.kind == "number":
        raise ValueError("only a class or a tag can be found, and this project's answers are numbers")
    if (known := ClassIndex(history.classes, history.former_names).find_exact(name)) is not None:
        return known
    if similar := search_classes(name, history.classes, history.former_names):
        raise ValueError(f"there is no {quote_text(name)} to find; did you mean {quote_text(similar[0])}?")
    if workspace.encoder_kind != "text":
        raise ValueError(f"there is no {quote_text(name)} to find; label one example of it first")
    return validate_class_names([name], history.classes)[0]


def compute_search_progress(workspace: Workspace, name: str, recall: float, level: float) -> Finds:
    name, snapshot = resolve_search_class(workspace, name), workspace.read_snapshot()
    data = workspace.build_training_data(snapshot)
    labels, is_searched = data.labels, data.labels.get_search_mask([name])[:, 0]
    return summarize_search(
        name, labels.rows, labels.values, data.checks, snapshot.row_count, recall, level, is_searched
    )
