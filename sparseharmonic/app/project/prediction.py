"""Labels and probabilities for rows that are not in the project. Only the project's cache changes."""

import os
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io import writers
from sparseharmonic.app.io.sources import is_matrix
from sparseharmonic.app.io.text import format_count
from sparseharmonic.app.project import embedding
from sparseharmonic.app.project.feature_sources import read_source_encoder
from sparseharmonic.app.project.inputs import Inputs, validate_new_rows
from sparseharmonic.app.project.pipeline import Pipeline
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.model import fit


def predict_labels(
    workspace: Workspace,
    inputs: Inputs,
    id_column: str | None,
    out: str | os.PathLike[str] | TextIO | None,
    scheduler: Any,
) -> pd.DataFrame | None:
    """See ``Project.predict``."""
    inputs, paths = _validate_inputs(workspace, inputs, id_column)
    output = Path(out) if isinstance(out, str | os.PathLike) else out
    if directories := [path for path in paths if path.is_dir()]:
        from sparseharmonic.app.project.batch_predict import predict_directory

        if inputs.features is not None and inputs.items is not None:
            raise ValueError("the files in a directory must hold their own ids, so omit --items")
        if not isinstance(output, Path):
            raise ValueError(
                f"{directories[0]} is a directory, so --out must name a directory for its files' labels"
            )
        predict_directory(
            lambda: _build_pipeline(workspace, inputs, id_column), directories[0], output, scheduler
        )
        return None
    if scheduler is not None:
        raise ValueError("--scheduler distributes whole files, so it needs a directory of Parquet files")
    if isinstance(output, Path) and output.exists() and any(map(output.samefile, paths)):
        raise FileExistsError(f"{output} is the input; choose another name for the labels")
    frames = _build_pipeline(workspace, inputs, id_column).iterate_labels(inputs)
    if output is None:
        return pd.concat(frames, ignore_index=True)
    row_count = writers.write_chunks(frames, output)
    if isinstance(output, Path):
        log.info("wrote %s, with %s", output, format_count(row_count, "row"))
    return None


def predict_probabilities(workspace: Workspace, inputs: Inputs, id_column: str | None) -> pd.DataFrame:
    inputs, _ = _validate_inputs(workspace, inputs, id_column)
    return pd.concat(_build_pipeline(workspace, inputs, id_column).iterate_probabilities(inputs))


def _validate_inputs(
    workspace: Workspace, inputs: Inputs, id_column: str | None
) -> tuple[Inputs, list[Path]]:
    """Return the canonical inputs and the paths of their tables. A missing file is reported before the solve."""
    inputs = validate_new_rows(workspace, inputs)
    if id_column is not None and is_matrix(inputs.features) and is_matrix(inputs.items):
        raise ValueError("--id-column names a column of a table, and these rows come without one")
    paths = [Path(each) for each in (inputs.features, inputs.items) if isinstance(each, str | os.PathLike)]
    for path in [*paths, *filter(None, [inputs.images])]:
        os.stat(path)
    return inputs, paths


def _build_pipeline(workspace: Workspace, inputs: Inputs, id_column: str | None) -> Pipeline:
    encoder = (
        None if workspace.encoder_kind is None else embedding.open_project_encoder(workspace, inputs.encoder)
    )
    snapshot = workspace.read_snapshot()
    data = workspace.build_training_data(snapshot, encoder)
    if not (snapshot.history.counts.labeled or data.hints):
        raise ValueError("there are no labels to infer others from; teach some first")
    if data.likelihood.exclusive and data.likelihood.width == 1:
        log.warning("all labels so far are of one class, so every inferred label is too")
    with workspace.open_transaction() as transaction:
        sources = read_source_encoder(transaction)
    pool = workspace.load_pool(snapshot.parts)
    digest, columns = pool.cache.compute_key(data.digest), workspace.columns
    if id_column is not None:
        digest, columns = f"{digest} {id_column}", columns | {"id": id_column}
    return Pipeline(
        fit(pool, data).predictor, pool.graph, digest, columns, encoder, sources, snapshot.history.codec
    )
