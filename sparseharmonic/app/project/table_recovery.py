"""Recovery of a table's columns from its stored features, for rows whose original text was not stored."""

from contextlib import suppress
from typing import Any

from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic.app.io.selection import MAX_SHOWN_FEATURES
from sparseharmonic.app.project.feature_files import load_table_encoder, read_parts
from sparseharmonic.app.project.inputs import build_output_titles
from sparseharmonic.app.storage.store import ProjectStore

ROWS_PER_CHUNK = 65_536


def decode_columns(features: Any, columns: dict[str, Any]) -> dict[str, list[str]]:
    """Return the text of each column that the encoded ``features`` hold, to the precision of their dtype."""
    features = features.toarray() if sparse.issparse(features) else features
    if (encoder := load_table_encoder(columns)) is not None:
        return encoder.inverse_transform(features)
    if len(titles := columns["features"] or ()) != features.shape[1]:  # A column of lists has many features.
        return {}
    return {
        title: [text.removesuffix(".0") for text in features[:, index].astype(str).tolist()]
        for index, title in enumerate(titles)
    }


def recover_shown_columns(store: ProjectStore) -> None:
    """Give a migrated project that showed no column the shown columns that a new project would have.

    If the project is read-only or its features are damaged, it stays as it is, and the next opening tries again.
    """
    with suppress(OSError, ValueError), store.open_transaction(write=True) as transaction:
        columns, titles = transaction.read_setting("columns"), list[str]()
        if transaction.read_setting("recover_shown") and len(columns["features"]) <= MAX_SHOWN_FEATURES:
            features = read_parts(store.directory, transaction.read_parts())
            for span in split_range(features.shape[0], ROWS_PER_CHUNK):
                texts = decode_columns(features[span], columns)
                if not (titles := [title for title in columns["features"] if title in texts]):
                    break
                transaction.write_shown_texts(span.start, [texts[title] for title in titles])
        if titles:
            columns |= {"shown": titles, "titles": build_output_titles(titles), "shown_by_default": True}
            transaction.write_setting("columns", columns)
        transaction.write_setting("recover_shown", False)
    with store.open_transaction() as transaction:
        store.columns = transaction.read_setting("columns")
