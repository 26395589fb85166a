"""The files of a model: finding them in a directory or on the Hugging Face Hub, and hashing them."""

import errno
import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparseharmonic._utils.logging import log

type Files = dict[str, Path]  # Maps a name within the model's directory to a local path.
type Export = tuple[str, str]  # The repository and revision of an ONNX network.

ONNX_NAMES = ("onnx/model.onnx", "model.onnx")

# No other file is downloaded or read, so neither code nor a pickle is ever loaded.
_CONFIG_PATTERNS = {
    "text": [
        "config.json",
        "config_sentence_transformers.json",
        "modules.json",
        "sentence_bert_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "*_Pooling/config.json",
    ],
    "image": ["config.json", "preprocessor_config.json", "processor_config.json"],
}
_SAFETENSORS_PATTERNS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_EXTRA_MODULES = {
    "embed": ["huggingface_hub", "onnxruntime", "py3langid", "tokenizers"],
    "images": ["huggingface_hub", "torch", "transformers"],
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise ``ModuleNotFoundError`` with the install command unless the libraries of ``extra`` are installed."""
    if missing := [module for module in _EXTRA_MODULES[extra] if find_spec(module) is None]:
        raise ModuleNotFoundError(
            f"{purpose} needs {', '.join(missing)}: pip install 'sparseharmonic[{extra}]'", name=missing[0]
        )


def require_pytorch(name: str) -> None:
    require_extra("images", f"{name} has no onnx/model.onnx with its weights, so it runs on PyTorch, which")


def disable_telemetry() -> None:
    """Both libraries read these variables on import, and have no other option that disables all telemetry."""
    for variable in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        os.environ.setdefault(variable, "1")


def find_local_files(kind: str, directory: Path, recorded_files: Sequence[str] | None = None) -> Files:
    """Return the files in ``directory`` that determine the vectors, in the weight format of ``recorded_files``.

    Training writes new safetensors and leaves a stale ONNX export, so a new encoder uses that only if both agree.
    """
    if not directory.is_dir():
        raise FileNotFoundError(errno.ENOENT, "there is no model directory here", str(directory))
    if not (directory / "config.json").is_file():
        raise ValueError(f"{directory} is not a model directory: it has no config.json")
    onnx = _find_onnx_files(directory) if kind == "text" else {}
    safetensors = _match_files(directory, _SAFETENSORS_PATTERNS)
    if recorded_files is not None and safetensors and set(recorded_files).isdisjoint(ONNX_NAMES):
        onnx = {}
    elif recorded_files is None and onnx and safetensors and not _have_same_weights(onnx, safetensors):
        log.warning(
            "the ONNX network in %s has other weights than its safetensors, and is not used", directory
        )
        onnx = {}
    if not (weights := onnx or safetensors):
        raise _create_missing_weights_error(kind, str(directory))
    return _match_files(directory, _CONFIG_PATTERNS[kind]) | weights


def download_latest(kind: str, name: str, export: Export | None) -> tuple[str, Files]:
    """Return the latest revision of a model on the Hub and its files or, offline, the cached revision."""
    log.info("fetching %s, unless it is in the cache", name)
    uses_own_onnx = kind == "text" and not export
    onnx_patterns = [pattern for file in ONNX_NAMES for pattern in _get_onnx_patterns(file) if uses_own_onnx]
    directory = _download_snapshot(name, _CONFIG_PATTERNS[kind] + onnx_patterns)
    revision, weights = directory.name, _find_onnx_files(directory) if uses_own_onnx else {}
    if export:
        weights = download_revision(name, revision, ONNX_NAMES[:1], export)
    elif not weights:
        require_pytorch(name)
        weights = _find_safetensors(name, revision)
    if not weights:
        raise _create_missing_weights_error(kind, name)
    return revision, _match_files(directory, _CONFIG_PATTERNS[kind]) | weights


def download_revision(name: str, revision: str, file_names: Sequence[str], export: Export | None) -> Files:
    """Return known files of a known revision. Only those that are not cached are requested from the Hub."""
    from huggingface_hub import hf_hub_download

    files = {}
    with _translate_hub_errors(name):
        for file in file_names:
            repository, commit = export if export and file in ONNX_NAMES else (name, revision)
            files[file] = Path(
                hf_hub_download(repository, file, revision=commit, tqdm_class=_create_progress_bar())
            )
    return files


def replace_onnx_with_safetensors(files: Files, name: str, revision: str | None) -> Files:
    """Return ``files`` with the same weights in the format that PyTorch reads."""
    onnx = {file: path for file, path in files.items() if file.startswith(ONNX_NAMES)}
    safetensors = _find_safetensors(name, revision)
    if not (safetensors and _have_same_weights(onnx, safetensors)):
        raise ValueError(
            f"{name} has no model.safetensors with the weights of its ONNX file; use device='cpu'"
        )
    return {file: path for file, path in files.items() if file not in onnx} | safetensors


def hash_files(files: Files) -> str:
    """Return a SHA-256 hash of the names and contents of ``files``."""
    hashes = {}
    for name, path in files.items():
        status = path.stat()
        hashes[name] = _hash_content(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


def read_config(files: Files, name: str) -> Any:
    """Return the content of the model's JSON file ``name``, or an empty dictionary if there is none."""
    if name not in files:
        return {}
    try:
        return json.loads(files[name].read_bytes())
    except ValueError as error:
        raise ValueError(f"its {name} is not JSON ({error})") from error


@lru_cache(maxsize=64)
def _hash_content(path: Path, _cache_key: tuple[int, ...]) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _match_files(directory: Path, patterns: list[str]) -> Files:
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    return {path.relative_to(directory).as_posix(): path for path in paths}


def _get_onnx_patterns(name: str) -> list[str]:
    return [name, f"{name}?data"]  # A large network stores its weights in a second file.


def _find_onnx_files(directory: Path) -> Files:
    names = (name for name in ONNX_NAMES if (directory / name).is_file())
    return next((_match_files(directory, _get_onnx_patterns(name)) for name in names), {})


def _find_safetensors(name: str, revision: str | None) -> Files:
    directory = Path(name) if revision is None else _download_snapshot(name, _SAFETENSORS_PATTERNS, revision)
    return _match_files(directory, _SAFETENSORS_PATTERNS)


def _have_same_weights(onnx: Files, safetensors: Files) -> bool:
    """Return whether each float tensor of the safetensors files occurs in the ONNX files, possibly transposed."""
    from safetensors import SafetensorError, safe_open

    contents = [path.read_bytes() for path in onnx.values()]
    for path in (path for path in safetensors.values() if path.suffix == ".safetensors"):
        try:
            with safe_open(path, "numpy") as tensors:
                for name in tensors.offset_keys():
                    dtype = tensors.get_slice(name).get_dtype()
                    if "pooler." in name or dtype.startswith(("I", "U")):
                        continue
                    if dtype not in ("F32", "F16"):  # NumPy has no bfloat16 or float8.
                        return False
                    tensor = tensors.get_tensor(name).astype("<f4")
                    if not any(
                        layout.tobytes() in content for layout in (tensor, tensor.T) for content in contents
                    ):
                        return False
        except SafetensorError as error:
            raise ValueError(
                f"{path} is damaged; copy it again, or remove it to use the ONNX network"
            ) from error
    return True


def _create_missing_weights_error(kind: str, name: str) -> ValueError:
    expected = "onnx/model.onnx or model.safetensors" if kind == "text" else "model.safetensors"
    return ValueError(f"{name} has no {expected}; pickled weights, such as pytorch_model.bin, are not loaded")


def _download_snapshot(name: str, patterns: list[str], revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    with _translate_hub_errors(name):
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, tqdm_class=_create_progress_bar()
            )
        )


@contextmanager
def _translate_hub_errors(name: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError, HFValidationError

    try:
        yield
    except HFValidationError as error:
        raise ValueError(f"the encoder {name!r} is neither a directory nor the name of a model") from error
    except ImportError:
        raise
    except Exception as error:  # The Hub's client propagates the errors of its HTTP library.
        causes = error, error.__cause__
        if any(isinstance(cause, GatedRepoError) for cause in causes):
            raise ValueError(
                f"the encoder {name!r} is gated: accept its terms on its page of the Hugging Face Hub, "
                "and log in with `hf auth login`"
            ) from error
        if any(isinstance(cause, OverflowError) for cause in causes):
            variables = "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"
            settings = " or ".join(f"{key}={os.environ[key]}" for key in variables if key in os.environ)
            raise ConnectionError(
                f"{name} cannot be downloaded ({error}): set {settings} to a smaller number of seconds, such as 600"
            ) from error
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise ValueError(
                f"the encoder {name!r} is neither a directory nor a model that the Hugging Face Hub lets you "
                f"download (HTTP {status}); check its spelling and, if it is private, log in with `hf auth login`"
            ) from error
        message = " ".join(str(error).split()) or type(error).__name__
        raise ConnectionError(
            f"{name} is not in the cache and cannot be downloaded; go online once, or give the directory of a "
            f"copy as the encoder ({message})"
        ) from error


def _create_progress_bar() -> Any:
    """Return a tqdm class for downloads that is shown only on a terminal, and only if progress is logged."""
    from tqdm import tqdm

    class ProgressBar(tqdm):
        def __init__(self, *arguments: Any, name: str | None = None, **options: Any) -> None:
            options.update(leave=False, delay=1, disable=None if log.isEnabledFor(logging.INFO) else True)
            super().__init__(*arguments, **options)

    return ProgressBar
