"""Detection of a migrated validation sample that leaked through an export which covers most rows.

Such an export overlaps every sample, so the overlap test of the migration cannot detect it. But its checked rows
have their true labels, and its other rows have smooth predictions. So the rows that disagree with their neighbors
are concentrated in a leaked sample, whereas an independent sample contains its fair share of them.
"""

from collections.abc import Mapping

import numpy as np

from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.storage.store import ProjectStore
from sparseharmonic.graph import Graph


def check_migrated_sample(store: ProjectStore, graph: Graph) -> None:
    """End the round if its sample contains too many rows whose label or hint differs from their neighbors'."""
    with store.open_transaction() as transaction:
        history = transaction.read_history()
        labels = {hint.row: hint.label for hint in transaction.read_hints()}
    labels |= {row: label.value for row, label in history.state.labels.items()}
    outliers = _find_outliers(graph, labels, history.codec)
    try:
        with store.open_transaction(write=True) as transaction:
            transaction.end_round_if_leaked([outliers])
            transaction.write_setting("check_sample", False)
    except OSError:
        store.database.leak_test_rows = outliers


def _find_outliers(graph: Graph, labels: Mapping[int, str], codec: LabelCodec) -> list[int]:
    """Return the rows that most neighbors disagree with, or the half of the numbers farthest from their neighbors'."""
    rows = np.array(list(labels))
    edges = graph.weights[rows][:, rows].tocoo()
    if codec.noun:
        codes = np.unique(list(labels.values()), return_inverse=True)[1]
        votes = np.where(codes[edges.row] == codes[edges.col], edges.data, -edges.data)
        return rows[np.bincount(edges.row, votes, len(rows)) < 0].tolist()
    values = np.array(list(map(codec.decode, labels.values())))
    residuals = np.abs(
        np.bincount(edges.row, edges.data * (values[edges.row] - values[edges.col]), len(rows))
    )
    return rows[residuals > np.median(residuals)].tolist()
