"""Running a model's network with ONNX Runtime or with PyTorch."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparseharmonic._utils.parallel import thread_map
from sparseharmonic.app.embeddings.model_files import ONNX_NAMES, Files, read_config
from sparseharmonic.app.embeddings.text_config import Pooling

type Vectors = NDArray[np.float32]

CPU_BATCH_TOKEN_COUNT = 1024
GPU_BATCH_TOKEN_COUNT = 65_536

# With these in config.json, transformers would load weights or compiled code from somewhere else.
_EXTERNAL_WEIGHT_KEYS = {"transformers_weights", "quantization_config"}
_EXTERNAL_KERNELS = re.compile(r'(attn|experts)_implementation(_internal)?": (?!null|"eager"|"sdpa")')


class OnnxNetwork:
    """A text network in ONNX form."""

    batch_token_count = CPU_BATCH_TOKEN_COUNT
    map_batches = staticmethod(thread_map)

    def __init__(self, files: Files) -> None:
        import onnxruntime

        if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
            onnxruntime.disable_telemetry_events()  # For Windows' own tracing, and after an earlier import.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Batches run in parallel, which needs no synchronization.
        options.log_severity_level = 4  # Errors arrive as exceptions, and need not also be printed.
        with _resolve_onnx_path(files) as path:
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        token_outputs = {"last_hidden_state", "token_embeddings"}
        self._outputs = [node.name for node in self._session.get_outputs() if node.name in token_outputs][:1]
        if not self._outputs:
            raise ValueError("its ONNX network has no output named last_hidden_state or token_embeddings")

    def embed_tokens(self, tokens: NDArray[np.int64], pooling: Pooling) -> Vectors:
        """Return a pooled vector for each row of ``tokens``, which has no padding."""
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
            "position_ids": np.indices(tokens.shape, np.int64)[1],
        }
        (states,) = self._session.run(self._outputs, {name: inputs[name] for name in self._inputs})
        return pooling(np, np.asarray(states, np.float32))


@contextmanager
def _resolve_onnx_path(files: Files) -> Iterator[str]:
    """Yield the network's path. ONNX Runtime rejects weights behind a symlink out of the directory, as on the Hub."""
    network = next(name for name in ONNX_NAMES if name in files)
    parts = [path for name, path in files.items() if name.startswith(network)]
    if len(parts) == 1 or not any(path.is_symlink() for path in parts):
        yield str(files[network])
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        for path in parts:
            try:
                os.link(path.resolve(), Path(directory, path.name))
            except OSError:  # The cache is on another file system.
                shutil.copyfile(path, Path(directory, path.name))
        yield str(Path(directory, files[network].name))


class TorchNetwork:
    """A network that transformers itself implements, with weights from safetensors files."""

    def __init__(self, files: Files, device: str) -> None:
        import torch
        from transformers import AutoModel
        from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES
        from transformers.utils.logging import set_tqdm_hook

        directory, config = files["config.json"].parent, read_config(files, "config.json")
        is_built_in = config.get("model_type") in CONFIG_MAPPING_NAMES
        if (
            not is_built_in
            or "AutoModel" in config.get("auto_map", {})
            or _EXTERNAL_KERNELS.search(json.dumps(config))
        ):
            raise ValueError("it needs code of its own, and code from a model's repository is never run")
        shards = set(read_config(files, "model.safetensors.index.json").get("weight_map", {}).values())
        is_adapter = (directory / "adapter_config.json").exists()
        if is_adapter or _EXTERNAL_WEIGHT_KEYS & config.keys() or shards - files.keys():
            raise ValueError("it is quantized, is an adapter, or has weights outside its safetensors files")

        hook = set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
        try:
            model, report = AutoModel.from_pretrained(
                directory,
                dtype=torch.float32,
                local_files_only=True,
                output_loading_info=True,
                trust_remote_code=False,
                use_safetensors=True,
            )
        finally:
            set_tqdm_hook(hook)
        # transformers fills missing weights with random numbers. Only the pooler is optional.
        missing = sorted(report["missing_keys"])
        if required := [key for key in missing if not key.startswith("pooler.")]:
            raise ValueError(f"its weights are incomplete: {required[0]} is missing")
        self._has_pooler = not missing
        self._device = torch.device(device)
        self._model: Any = model.eval().to(self._device)
        self.batch_token_count = (
            CPU_BATCH_TOKEN_COUNT if self._device.type == "cpu" else GPU_BATCH_TOKEN_COUNT
        )

    @staticmethod
    def map_batches(function: Callable[[Any], Vectors], batches: Iterable[Any]) -> list[Vectors]:
        return [function(batch) for batch in batches]  # PyTorch parallelizes each batch itself.

    def embed_tokens(self, tokens: NDArray[np.int64], pooling: Pooling) -> Vectors:
        """Return a pooled vector for each row of ``tokens``, which has no padding."""
        import torch

        with torch.inference_mode():
            ids = torch.from_numpy(tokens).to(self._device)
            states = self._model(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
            return pooling(torch, states).cpu().numpy()

    def embed_pixels(self, pixels: Vectors) -> Vectors:
        """Return the model's pooled output or, where it was trained without one, its class token."""
        import torch

        with torch.inference_mode():
            output = getattr(self._model, "vision_model", self._model)(
                pixel_values=torch.from_numpy(pixels).to(self._device)
            )
        if self._has_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1).cpu().numpy()
        if not any(name.endswith("cls_token") for name, _ in self._model.named_parameters()):
            raise ValueError("it has neither a pooled output nor a class token")
        return output.last_hidden_state[:, 0].cpu().numpy()


def normalize_rows(vectors: Vectors) -> Vectors:
    norms: Vectors = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.divide(vectors, np.maximum(norms, 1e-12), dtype=np.float32)
