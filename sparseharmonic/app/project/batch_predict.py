"""Prediction for a directory of Parquet files, with one output file for each, locally or on a Dask cluster.

An output file is written atomically, and holds a digest of the model and of its input file. So a task may run
any number of times, and the output directory itself records what is left to do.
"""

import json
import os
import shutil
import threading
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sparseharmonic._utils.cache import compute_source_digest, read_arrays, write_arrays
from sparseharmonic._utils.logging import log
from sparseharmonic.app.embeddings import Encoder
from sparseharmonic.app.io import writers
from sparseharmonic.app.io.errors import MAX_REPORTED_ERRORS
from sparseharmonic.app.io.label_codecs import LabelCodec
from sparseharmonic.app.io.sources import PARQUET, get_suffix, is_parquet
from sparseharmonic.app.io.text import format_count
from sparseharmonic.app.project.feature_sources import SourceEncoder
from sparseharmonic.app.project.inputs import Inputs
from sparseharmonic.app.project.output_formats import create_output_format
from sparseharmonic.app.project.pipeline import Pipeline
from sparseharmonic.graph import Graph
from sparseharmonic.model.predictor import Predictor

_METADATA_KEY = b"sparseharmonic"
_LABEL_TYPES = {"class": pa.string(), "number": pa.float64(), "tags": pa.list_(pa.string())}
_MODEL_DIRECTORY_PREFIX = ".sparseharmonic-model-"

_load_lock = threading.Lock()


class FileTask(NamedTuple):
    input_path: Path
    output_path: Path
    digest: bytes


class SharedModel(NamedTuple):
    """Tells a worker where the model is stored. Files, unlike data in the cluster, outlive every worker."""

    directory: Path
    digest: str
    source_digest: str
    columns: dict[str, Any]
    encoder: Encoder | None
    codec: LabelCodec


type TaskResults = Generator[tuple[FileTask, str | None]]  # Each task with its error message, if any.


def predict_directory(
    build_pipeline: Callable[[], Pipeline], directory: Path, output_directory: Path, scheduler: Any
) -> None:
    """Write the outputs that are missing or out of date. Invalid files are reported together at the end."""
    names = _list_input_files(directory)
    _check_output_directory(directory, output_directory)
    stored_digests = {name: _read_digest(output_directory / name) for name in names}
    errors, tasks = [], []
    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(_open_client(scheduler))
        pipeline = build_pipeline()
        for name in names:
            status = (directory / name).stat()
            digest = f"{pipeline.digest} {status.st_size} {status.st_mtime_ns}".encode()
            if digest != stored_digests[name]:
                tasks.append(
                    FileTask((directory / name).absolute(), (output_directory / name).absolute(), digest)
                )
                (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        if len(tasks) < len(names):
            log.info("up to date already: %s", format_count(len(names) - len(tasks), "file"))
        if client is None or not tasks:
            results: TaskResults = ((task, _predict_file(pipeline, task)) for task in tasks)
        else:
            results = stack.enter_context(
                closing(_run_on_cluster(client, pipeline, tasks, output_directory.absolute()))
            )
        for done_count, (task, error) in enumerate(results, start=1):
            if error is None:
                log.info("wrote %s (%s of %s)", task.output_path, f"{done_count:,}", f"{len(tasks):,}")
            else:
                # An earlier output would be mistaken for the result.
                task.output_path.unlink(missing_ok=True)
                log.warning("left out %s", task.input_path)
                errors.append(error)
    _clean_output_directory(output_directory, names)
    if errors:
        summary = f"{format_count(len(errors), 'file')} of {len(names):,} could not be labelled; the others are done"
        raise ValueError("\n".join([*sorted(errors)[:MAX_REPORTED_ERRORS], summary]))


def _list_input_files(directory: Path) -> list[Path]:
    """A file with no suffix, or with the suffix of a valid Parquet file, is an input even if it is damaged."""
    names = _list_data_files(directory)
    if not (suffixes := {get_suffix(name) for name in names if is_parquet(directory / name)}):
        raise ValueError(f"{directory} is a directory without Parquet files; for images, use --images")
    if others := [name for name in names if get_suffix(name) not in {"", *suffixes}]:
        log.warning(
            "left out %s in another format than Parquet, such as %s",
            format_count(len(others), "file"),
            others[0],
        )
    return sorted(set(names) - set(others))


def _list_data_files(directory: Path) -> list[Path]:
    """Return relative paths. As in Arrow and Spark, names that start with . or _ are not data."""

    def raise_error(error: OSError) -> None:
        raise error

    paths = []
    for parent, subdirectories, files in os.walk(directory, onerror=raise_error, followlinks=True):
        resolved = Path(parent).resolve()
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "_")) and not resolved.is_relative_to(Path(parent, name).resolve())
        ]
        paths += [Path(parent, name) for name in files if not name.startswith((".", "_"))]
    return sorted(path.relative_to(directory) for path in paths)


def _check_output_directory(directory: Path, output_directory: Path) -> None:
    if output_directory.resolve().is_relative_to(directory.resolve()):
        raise ValueError(
            f"{output_directory} must lie outside {directory}, or the labels would be taken for input"
        )
    has_file_suffix = get_suffix(output_directory) in set(writers.SUFFIXES) - {"", *PARQUET}
    if not output_directory.is_dir() and (output_directory.exists() or has_file_suffix):
        raise NotADirectoryError(
            f"{directory} gives one file of labels for each of its own, so {output_directory} must be a directory"
        )


def _read_digest(path: Path) -> bytes | None:
    if not path.exists() or not path.stat().st_size:
        return None
    with suppress(pa.ArrowException, OSError, KeyError):
        return (pq.read_schema(path).metadata or {})[_METADATA_KEY]
    raise FileExistsError(
        f"{path} exists and does not hold earlier predictions; choose another directory or remove it"
    )


def _clean_output_directory(directory: Path, names: list[Path]) -> None:
    """Delete the temporary files of killed processes, and log the outputs that have no input."""
    for parent in {(directory / name).parent for name in names}:
        for temporary_path in parent.glob(".*.????????.partial"):
            with suppress(OSError):
                temporary_path.unlink()
    for model_directory in directory.glob(f"{_MODEL_DIRECTORY_PREFIX}*"):
        shutil.rmtree(model_directory, ignore_errors=True)
    if others := sorted(set(_list_data_files(directory)) - set(names)):
        log.warning(
            "%s also holds %s with no input, such as %s",
            directory,
            format_count(len(others), "file"),
            others[0],
        )


def _predict_file(pipeline: Pipeline, task: FileTask) -> str | None:
    """Write one file's labels, or return an error message if the file is invalid."""
    has_features = pipeline.encoder is None or pipeline.columns.get("has_table")
    inputs = Inputs(features=task.input_path) if has_features else Inputs(items=task.input_path)
    if pipeline.encoder is not None:
        _ = pipeline.encoder.width  # Loads the model, whose errors are not errors of this file.
    try:
        row_count = pq.read_metadata(task.input_path).num_rows
    except (pa.ArrowException, OSError) as error:
        return (
            f"{task.input_path} is damaged or is not a readable Parquet file ({' '.join(str(error).split())})"
        )
    float_columns = ["confidence", "unfamiliar", *create_output_format(pipeline.codec).interval_columns]
    types = {
        "id": pa.string(),
        "label": _LABEL_TYPES[pipeline.codec.kind],
        **dict.fromkeys(float_columns, pa.float64()),
    }
    schema = pa.schema(types, {_METADATA_KEY: task.digest})
    try:
        with writers.open_output_file(task.output_path) as stream, pq.ParquetWriter(stream, schema) as writer:
            for frame in pipeline.iterate_labels(inputs) if row_count else ():
                writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))
    except ValueError as error:
        return str(error)
    return None


@contextmanager
def _open_client(scheduler: Any) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise ModuleNotFoundError("--scheduler needs Dask: pip install 'sparseharmonic[dask]'") from error
    if isinstance(scheduler, Client):
        yield scheduler
    elif scheduler == "":
        raise ValueError("scheduler must be an address or a client, got ''")
    else:
        with Client(scheduler, set_as_default=False) as client:
            yield client


def _run_on_cluster(
    client: Any, pipeline: Pipeline, tasks: list[FileTask], output_directory: Path
) -> TaskResults:
    """Yield results as they complete. Dask reschedules the task of a worker that died."""
    from distributed import KilledWorker, as_completed

    futures = {}
    directory = output_directory / f"{_MODEL_DIRECTORY_PREFIX}{uuid.uuid4().hex[:8]}"
    model = SharedModel(
        directory,
        pipeline.digest,
        compute_source_digest(),
        pipeline.columns,
        pipeline.encoder,
        pipeline.codec,
    )
    directory.mkdir()
    try:
        pipeline.graph.save(directory / "graph.npz")
        write_arrays(directory / "predictor.npz", pipeline.digest, pipeline.predictor.to_arrays())
        (directory / "sources.json").write_text(json.dumps(pipeline.sources and pipeline.sources.record))
        if not client.nthreads():
            log.info("waiting for a worker to join the cluster")
        function = _WorkerFunction(model)
        futures = {client.submit(function, *task, pure=False): task for task in tasks}
        for future in as_completed(futures, loop=client.loop):
            task = futures[future]
            try:
                yield task, future.result()
            except KilledWorker:
                yield task, f"several workers died on {task.input_path}; they may need more memory"
            except CancelledError as error:
                raise RuntimeError(
                    f"the cluster has dropped the job ({error}); the same command goes on where it stopped"
                ) from None
    finally:
        with suppress(Exception):  # The cluster may be gone, and this only frees its memory.
            client.cancel(list(futures))
            client.run(_unload_model)
        shutil.rmtree(directory, ignore_errors=True)


class _WorkerFunction:
    """The function that Dask calls. It is an object, so that Dask does not search ``model`` for tasks."""

    def __init__(self, model: SharedModel) -> None:
        self.model, self.__name__ = model, "sparseharmonic-predict"

    def __call__(self, input_path: Path, output_path: Path, digest: bytes) -> str | None:
        model = self.model
        if compute_source_digest() != model.source_digest:
            raise RuntimeError(
                f"a worker has sparseharmonic {compute_source_digest()}, and this machine {model.source_digest}"
            )
        if missing := [path for path in (model.directory.parent, input_path) if not path.exists()]:
            raise FileNotFoundError(
                f"a worker cannot see {missing[0]}; all need both directories, at the same paths"
            )
        with _load_lock:
            predictor, graph, sources = _load_model(model.directory, model.digest)
        pipeline = Pipeline(
            predictor, graph, model.digest, model.columns, model.encoder, sources, model.codec
        )
        return _predict_file(pipeline, FileTask(input_path, output_path, digest))


@lru_cache(maxsize=1)
def _load_model(directory: Path, digest: str) -> tuple[Predictor, Graph, SourceEncoder | None]:
    if (arrays := read_arrays(directory / "predictor.npz", digest)) is None:
        raise RuntimeError(f"a worker cannot read the model in {directory}")
    record = json.loads((directory / "sources.json").read_text())
    return (
        Predictor.from_arrays(arrays),
        Graph.load(directory / "graph.npz"),
        record and SourceEncoder.from_record(record),
    )


def _unload_model() -> None:
    _load_model.cache_clear()
