"""An encoder identifies one exact model. The model itself is loaded on first use, once in a process."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparseharmonic._utils.logging import log
from sparseharmonic._utils.parallel import split_range
from sparseharmonic.app.embeddings import model_files
from sparseharmonic.app.embeddings.image import ImageModel
from sparseharmonic.app.embeddings.image_loading import describe_source
from sparseharmonic.app.embeddings.networks import Vectors
from sparseharmonic.app.embeddings.text import TextModel
from sparseharmonic.backends import validate_device

DEFAULT_MODELS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PREPROCESSING_VERSION = 2
# Above this fraction of texts that the English model cannot read, the slower multilingual model is the default.
MAX_UNREADABLE_FRACTION = 0.02
LANGUAGE_SAMPLE_SIZE = 5000
GPU_CHUNK_FACTOR = 64  # A GPU needs larger batches, and so larger chunks, to be saturated.
# Mirrors of the default text model's repository may lack its ONNX file. This export has the network but
# not the configuration, so either name opens the two together.
_DEFAULT_EXPORT = ("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9")

_load_lock = threading.Lock()


class Embeddings(NamedTuple):
    """The vectors of the readable items, in the order of the items."""

    vectors: Vectors
    errors: dict[int, str]
    """The index of each other item, and why it was omitted. Texts are never omitted."""

    @property
    def indices(self) -> NDArray[np.intp]:
        """The index among the items of each row of ``vectors``."""
        return np.delete(np.arange(len(self.vectors) + len(self.errors)), list(self.errors))


@dataclass(frozen=True)
class Encoder:
    """One exact model, from :func:`open_encoder` or :func:`reopen_encoder`. It pickles without its weights."""

    kind: str
    name: str
    """The model's name on the Hugging Face Hub, or the absolute path of its directory."""
    revision: str | None
    """The commit on the Hub, or None for a directory."""
    export: model_files.Export | None
    files: tuple[str, ...]
    digest: str
    """A hash of the files that determine the vectors."""
    preprocessing_version: int = PREPROCESSING_VERSION
    """Version 1 truncates a text and crops an image. Version 2 averages over windows."""
    prompt: str | None = None
    """The prefix of each text, which overrides the model's own prompt."""
    device: str | None = None
    """The PyTorch device, or None for the default CPU runtime. It is not part of the record."""

    def __str__(self) -> str:
        revision = f"revision {self.revision[:10]}, " if self.revision else ""
        return f"{self.name} ({revision}hash {self.digest[:10]})"

    @property
    def record(self) -> dict[str, Any]:
        """What to store, as JSON, for :func:`reopen_encoder`."""
        record = vars(self) | {"export": self.export and list(self.export), "files": list(self.files)}
        record["recipe"] = record.pop("preprocessing_version")
        del record["device"]
        return record

    @property
    def model(self) -> TextModel | ImageModel:
        with _load_lock:
            return _load_model(self)

    @property
    def width(self) -> int:
        """The length of a vector."""
        return self.model.width

    @property
    def chunk_size(self) -> int:
        """The number of items to embed between two checkpoints."""
        return self.model.chunk_size * (GPU_CHUNK_FACTOR if (self.device or "").startswith("cuda") else 1)

    @property
    def max_tokens(self) -> int:
        """The number of tokens at which a text is truncated, or 0 for images."""
        return model.max_tokens if isinstance(model := self.model, TextModel) else 0

    def compute_key(self, item: Any) -> bytes:
        """Return a hash of the content that the vector of ``item`` depends on."""
        return self.model.compute_key(item)

    def find_unreadable(self, texts: Iterable[str]) -> list[int]:
        """Return the indices of the texts that are empty, or in a script or language that the model lacks."""
        if not isinstance(model := self.model, TextModel):
            return []
        return [index for index, text in enumerate(texts) if not model.language_filter.is_readable(text)]

    def count_truncated(self, texts: Iterable[str]) -> int:
        return sum(map(model.is_truncated, texts)) if isinstance(model := self.model, TextModel) else 0

    def embed(self, items: Iterable[Any]) -> Embeddings:
        """Embed strings, or images given as paths or as their files' bytes, in memory."""
        items = list(validate_items(items))
        vectors, errors = np.empty((len(items), self.width), np.float32), {}
        for span in split_range(len(items), self.chunk_size):
            vectors[span], chunk_errors = self.embed_chunk(items[span])
            for row, reason in chunk_errors.items():
                errors[span.start + row] = reason
                log_omitted_item(items[span.start + row], reason)
        return Embeddings(np.delete(vectors, list(errors), axis=0) if errors else vectors, errors)

    def embed_chunk(self, items: list[Any]) -> tuple[Vectors, dict[int, str]]:
        """Return a row for every item, and the errors of the items whose row is invalid."""
        vectors, errors = self.model.embed(items)
        if not np.isfinite(vectors).all():
            raise ValueError(f"the encoder {self.name} gives NaN or infinity; its weights may be damaged")
        return vectors, errors


def validate_items(items: Iterable[Any]) -> Iterable[Any]:
    if isinstance(items, str | bytes | os.PathLike):
        raise ValueError(f"items must be several items, got {items!r:.60}; put it in a list")
    return items


def log_omitted_item(item: Any, reason: str) -> None:
    log.warning("left out %s: %s", describe_source(item), reason)


def open_encoder(
    kind: str, name: str | os.PathLike[str] | None = None, *, prompt: str | None = None, device: Any = "cpu"
) -> Encoder:
    """Open a pretrained model that embeds texts or images.

    Parameters
    ----------
    kind : {"text", "image"}
        The type of the items.
    name : str or path, optional
        A model on the Hugging Face Hub, or a model directory. Each ``kind`` has a default.
    prompt : str, optional
        A prefix for each text, such as ``"query: "`` for the E5 models.
    device : str, default "cpu"
        ``"cuda"`` runs the model's safetensors weights on a GPU, in float32. It needs the ``images`` extra.

    Returns
    -------
    Encoder
        ``encoder.embed(items).vectors`` has a float32 row of unit length for each item.
        ``Project.create`` takes the result as its ``encoder``.

    Raises
    ------
    ValueError
        If the model does not exist, needs code from its repository, or has only pickled weights.
    ConnectionError
        If the model is not cached and cannot be downloaded.

    Notes
    -----
    A text model's length limit, default prompt, pooling (mean, max, first or last token), ``truncate_dim`` and
    lower-casing are applied. A model with further layers is refused, and one that states no pooling gets the mean and
    a warning. It runs on PyTorch if it has no ``onnx/model.onnx`` or ``model.onnx``, or if a directory's safetensors
    hold other weights than that file, as after fine-tuning. The default model's network is the ONNX export in
    ``Xenova/all-MiniLM-L6-v2``. An image's vector is the model's pooled output or, without one, its class token.

    ``set_threads`` applies to ONNX models and to image decoding. PyTorch keeps its own setting.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> sh.open_encoder("text").embed(["My parcel is late", "I was charged twice"]).vectors.shape
    (2, 384)
    """
    if prompt is not None and kind != "text":
        raise ValueError(f"prompt is a prefix for texts, but kind is {kind!r}")
    device = _get_device_name(device)
    encoder = replace(_find_encoder(kind, name), prompt=prompt, device=device)
    log.info("the encoder is %s, with vectors of length %d", encoder, encoder.width)
    return encoder


def select_text_encoder(texts: Sequence[str], device: Any = "cpu") -> Encoder:
    """Open the default text encoder, or the multilingual one if the default cannot read too many of ``texts``."""
    encoder = open_encoder("text", device=device)
    texts = [text for text in texts if text.strip()]
    sample = [
        texts[index] for index in np.random.default_rng(0).permutation(len(texts))[:LANGUAGE_SAMPLE_SIZE]
    ]
    fraction = len(encoder.find_unreadable(sample)) / max(len(sample), 1)
    if fraction <= MAX_UNREADABLE_FRACTION:
        return encoder
    cause = f"{fraction:.0%} of the texts do not seem to be English"
    try:
        encoder = open_encoder("text", MULTILINGUAL, device=device)
    except (ImportError, ConnectionError, ValueError) as error:
        raise type(error)(
            f"{cause}, and the multilingual encoder is unavailable ({error}); name another with --encoder, "
            f"or give --encoder {encoder.name} to leave those texts without an inferred label"
        ) from error
    log.warning("%s, so %s is used", cause, MULTILINGUAL)
    return encoder


def reopen_encoder(
    record: Mapping[str, Any], name: str | os.PathLike[str] | None = None, *, device: Any = "cpu"
) -> Encoder:
    """Open exactly the model of ``record``, without network access if it is cached. Any other is refused.

    ``name`` overrides its location, as for a directory that has moved.
    """
    try:
        export = record["export"] and (record["export"][0], record["export"][1])
        fields = {**record, "export": export, "files": tuple(record["files"])}
        version = fields.pop("recipe", 1)
        recorded = Encoder(**fields, preprocessing_version=version)
    except (LookupError, TypeError) as error:
        raise ValueError(f"the record of the encoder is damaged: {record!r:.200}") from error
    if version not in range(1, PREPROCESSING_VERSION + 1):
        raise ValueError("the stored vectors were made by a later version of sparseharmonic; upgrade it")
    if name is None or os.fspath(name) == recorded.name:
        encoder = recorded
        get_verified_files(encoder)
    elif (encoder := _find_encoder(recorded.kind, name, recorded.files)).digest != recorded.digest:
        raise ValueError(
            f"{encoder} is not the encoder that made the stored vectors, {recorded}; "
            "the vectors of two models cannot be mixed"
        )
    return replace(
        encoder, preprocessing_version=version, prompt=recorded.prompt, device=_get_device_name(device)
    )


def _get_device_name(device: Any) -> str | None:
    device = validate_device(device)
    return None if device == "cpu" else device


def _require_libraries(kind: str) -> None:
    if kind not in DEFAULT_MODELS:
        raise ValueError(f"kind must be 'text' or 'image', got {kind!r}")
    model_files.disable_telemetry()
    model_files.require_extra("embed" if kind == "text" else "images", f"embedding {kind}s")


def _find_encoder(
    kind: str, location: str | os.PathLike[str] | None, recorded_files: Sequence[str] | None = None
) -> Encoder:
    _require_libraries(kind)
    name = DEFAULT_MODELS[kind] if location is None else os.fspath(location)
    revision, export = None, None
    is_path = isinstance(location, os.PathLike) or os.path.isabs(name) or name.startswith((".", "~"))
    if location is not None and (is_path or os.path.isdir(name)):
        name = os.path.abspath(os.path.expanduser(name))
        files = model_files.find_local_files(kind, Path(name), recorded_files)
    else:
        repository = _DEFAULT_EXPORT[0]
        if kind == "text" and name in (DEFAULT_MODELS[kind], repository, repository.partition("/")[2]):
            name, export = DEFAULT_MODELS[kind], _DEFAULT_EXPORT
        revision, files = model_files.download_latest(kind, name, export)
    return Encoder(kind, name, revision, export, tuple(sorted(files)), model_files.hash_files(files))


def get_verified_files(encoder: Encoder) -> model_files.Files:
    """Return the files of ``encoder``, after checking them against its digest."""
    _require_libraries(encoder.kind)
    if encoder.revision is None:
        files = model_files.find_local_files(encoder.kind, Path(encoder.name), encoder.files)
    else:
        files = model_files.download_revision(encoder.name, encoder.revision, encoder.files, encoder.export)
    if (digest := model_files.hash_files(files)) != encoder.digest:
        raise ValueError(
            f"the files of the encoder {encoder} have changed since it made the stored vectors: their hash is "
            f"now {digest[:10]}. The vectors of two models cannot be mixed; restore the files, or start a new project"
        )
    return files


@lru_cache(maxsize=2)
def _load_model(encoder: Encoder) -> TextModel | ImageModel:
    files = get_verified_files(encoder)
    if not files.keys() & model_files.ONNX_NAMES:
        model_files.require_pytorch(encoder.name)
    elif encoder.device:
        model_files.require_extra("images", f"embedding on device={encoder.device!r}")
        files = model_files.replace_onnx_with_safetensors(files, encoder.name, encoder.revision)
    try:
        if encoder.kind == "text":
            return TextModel(files, encoder.preprocessing_version, encoder.prompt, encoder.device or "cpu")
        return ImageModel(files, encoder.preprocessing_version, encoder.device or "cpu")
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # tokenizers, ONNX Runtime and safetensors raise their own classes.
        raise ValueError(f"{encoder.name} cannot be used to embed {encoder.kind}s: {error}") from error
