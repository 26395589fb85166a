"""An open project: its storage, and the model of the stored data.

The model is never computed inside a transaction, so a slow command does not block writers. Its proposals are
validated under the write lock, and are recomputed if another process has invalidated them.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sparseharmonic.app.storage.store import ProjectStore, Snapshot
from sparseharmonic.app.storage.transaction import Part

if TYPE_CHECKING:
    from sparseharmonic.app.embeddings import Encoder
    from sparseharmonic.app.project.training_data import TrainingDataReader
    from sparseharmonic.model import GraphPool, Model, TrainingData


class Workspace(ProjectStore):
    """One thread at a time may use the model. It is imported lazily, so that recording a label loads no Numba."""

    def __init__(self, directory: Path, device: str = "cpu") -> None:
        super().__init__(directory)
        self.device = device
        self._pool: tuple[list[Part], GraphPool] | None = None
        # Migration leaves these flags for the steps that need the features or the graph.
        with self.open_transaction() as transaction:
            needs_recovery, needs_check = map(transaction.read_setting, ("recover_shown", "check_sample"))
        if needs_recovery:
            from sparseharmonic.app.project.table_recovery import recover_shown_columns

            recover_shown_columns(self)
        if needs_check:
            from sparseharmonic.app.project.leak_detection import check_migrated_sample

            # With damaged features there is no claim, and the answers must stay readable.
            with suppress(ValueError):
                check_migrated_sample(self, self.load_pool(self.read_snapshot().parts).graph)
        self.warn_if_sample_leaked()

    def load_pool(self, parts: Sequence[Part]) -> GraphPool:
        from sparseharmonic.app.project.pool_cache import open_pool

        if self._pool is None or self._pool[0] != parts:
            self._pool = list(parts), open_pool(self, parts, self.device)
        return self._pool[1]

    def build_training_data(self, snapshot: Snapshot, encoder: Encoder | None = None) -> TrainingData:
        """Return the model's input. Pass the project's ``encoder`` if it is open already."""
        return self._reader.read_training_data(snapshot, encoder)

    def fit_model(self, snapshot: Snapshot, search_class: str | None = None) -> Model:
        """Return the project's model, or the one for an active search for ``search_class``."""
        from sparseharmonic.model import fit

        data = self.build_training_data(snapshot)
        if search_class:
            data = self._reader.add_search_prototype(data, search_class)
        return fit(self.load_pool(snapshot.parts), data)

    def can_predict(self, snapshot: Snapshot) -> bool:
        """Return whether there are labels, hints or class prototypes to predict from."""
        may_have_hints = snapshot.revision or self.encoder_kind == "text"
        return bool(
            snapshot.history.counts.labeled or (may_have_hints and self.build_training_data(snapshot).hints)
        )

    def require_model(self, snapshot: Snapshot) -> Model:
        """Return the model, or raise ValueError if there is nothing to predict from."""
        if not self.can_predict(snapshot):
            raise ValueError("there are no labels to infer the others from; teach some first, or give hints")
        return self.fit_model(snapshot)

    @cached_property
    def _reader(self) -> TrainingDataReader:
        from sparseharmonic.app.project.training_data import TrainingDataReader

        return TrainingDataReader(self, self.device)
