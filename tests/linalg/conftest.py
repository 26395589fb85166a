from importlib.util import find_spec

import pytest


@pytest.fixture(autouse=True)
def separate_device_memory(monkeypatch):
    """Make CPU tensors behave like CUDA tensors: NumPy cannot read them, and transfers share no memory."""
    if not find_spec("torch"):
        return
    import torch

    from sparseharmonic.backends.pytorch import TorchBackend

    upload, download = TorchBackend.upload, TorchBackend.download

    def upload_copy(backend, array, dtype=None):
        result = upload(backend, array, dtype)
        return result if isinstance(array, torch.Tensor) else result.clone()

    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("NumPy read a tensor"))
    monkeypatch.setattr(TorchBackend, "upload", upload_copy)
    monkeypatch.setattr(TorchBackend, "download", lambda backend, array: download(backend, array).copy())
