"""The rows that a caller passes to ``create``, ``add`` or ``predict``, and their validation against a project."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.sources import is_matrix, open_table
from sparseharmonic.app.io.text import fold_text
from sparseharmonic.app.storage.store import ProjectStore

# The columns that sheets, exports and Label Studio tasks have beside the shown ones.
_RESERVED_TITLES = {"id", "item", "label", "suggestion", "confidence", "given", "doubt", "source"}


class Inputs(NamedTuple):
    features: Any = None
    items: Any = None
    images: str | os.PathLike[str] | None = None
    encoder: Any = None  # A name, a path or an Encoder.
    options: ReadOptions = ReadOptions()
    edges: Any = None


def get_text_columns(columns: dict[str, Any]) -> list[str]:
    """Return the embedded columns in the setting ``columns``. Formats before 4 store one title as a string."""
    titles = columns.get("text", [])
    return [titles] if isinstance(titles, str) else titles


def build_output_titles(shown: Sequence[str]) -> list[str]:
    """Return the titles of the shown columns in our output. A reserved title gets the prefix "shown"."""
    taken = _RESERVED_TITLES | set(map(fold_text, shown))
    titles = []
    for title in shown:
        if fold_text(title) in _RESERVED_TITLES:
            while fold_text(title) in taken:
                title = f"shown {title}"
        titles.append(title)
    return titles


def validate_new_rows(store: ProjectStore, inputs: Inputs) -> Inputs:
    """Return ``inputs`` in canonical form, or raise ValueError if they are not of the project's kind."""
    if store.options.get("graph"):
        raise ValueError(
            "a project of a graph cannot take new rows, as they have no edges: start another from all the edges, "
            "and teach it the result of `export --given`"
        )
    has_table = store.columns.get("has_table", False)
    if has_table and inputs.features is None:
        if inputs.items is None or store.columns["features"] is None:
            raise ValueError(
                "this project combines texts with features, so new rows need both: give --features"
            )
        inputs = inputs._replace(features=inputs.items, items=None)
    elif store.encoder_kind == "text" and not has_table and inputs.items is None:
        inputs = inputs._replace(features=None, items=inputs.features)
    elif store.encoder_kind == "text" and not has_table and inputs.features is not None:
        raise ValueError(
            "this project has only texts, so it takes one table: give --items without --features"
        )
    return validate_inputs(inputs, store.encoder_kind, get_text_columns(store.columns))


def validate_inputs(inputs: Inputs, encoder_kind: str | None, text_columns: list[str]) -> Inputs:
    """Raise ValueError unless ``inputs`` suit a project with this encoder. A list of texts becomes a table."""
    features, items, images = inputs[:3]
    if encoder_kind == "image":
        if images is None or features is not None or items is not None:
            raise ValueError("a project of images takes a directory with --images, and no other rows")
        return inputs
    if images is not None:
        raise ValueError(f"a project of {'texts' if encoder_kind else 'features'} cannot take images")
    if encoder_kind is None:
        if features is None:
            raise ValueError("this project has no encoder, so it needs the rows' features: give --features")
        if inputs.encoder is not None:
            raise ValueError("--encoder is for a project that embeds its items, with --embed or --images")
        return inputs
    titles = ", ".join(map(repr, text_columns))
    if (table := features if items is None else items) is None:
        raise ValueError(f"a project of texts takes a table with the column {titles}: give --items")
    if len(text_columns) == 1 and _is_text_list(table):
        import pandas as pd

        return inputs._replace(
            features=None if items is None else features, items=pd.DataFrame({text_columns[0]: list(table)})
        )
    if is_matrix(table):
        raise ValueError(
            "a project of texts embeds them itself, and takes no vectors in their place, which another model may "
            f"have made; give a table with the column {titles} as --items"
        )
    return inputs


def _is_text_list(table: Any) -> bool:
    if not (isinstance(table, list | tuple) or (hasattr(table, "iloc") and table.ndim == 1)):
        return False
    import pandas as pd

    return all(isinstance(text, str) for text in pd.Series(table, dtype=object).dropna())


def list_present_columns(
    table: Any, titles: list[str], id_column: str | None, options: ReadOptions
) -> list[str]:
    """Return those of ``titles`` that are columns of ``table``."""
    if (
        not titles
        or table is None
        or is_matrix(table)
        or (isinstance(table, str | os.PathLike) and os.path.isdir(table))
    ):
        return []
    with open_table(table, [[id_column or "id", *titles]], options) as opened:
        return [title for title in titles if opened.find(title) is not None]
