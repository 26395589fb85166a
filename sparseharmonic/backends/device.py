"""The ``device`` argument, and the backend that it selects."""

import re
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sparseharmonic.backends.base import Backend


def validate_device(device: Any = "cpu") -> str:
    """Check that ``device`` is available, and return its name.

    Parameters
    ----------
    device : str or torch.device
        ``"cpu"`` selects NumPy and Numba, and imports neither PyTorch nor Numba. ``"cuda"`` and ``"cuda:N"``
        select PyTorch on a GPU. ``"cpu:0"`` selects the same PyTorch code on CPU tensors, for tests.

    Returns
    -------
    str
        ``"cpu"``, or else a name that ``torch.device`` accepts.

    Raises
    ------
    ValueError
        If ``device`` is not one of these names, or PyTorch finds no such GPU.
    ImportError
        If ``device`` needs PyTorch, which is not installed.

    Examples
    --------
    >>> validate_device("cpu")
    'cpu'
    """
    name = str(device)
    if not re.fullmatch(r"cpu(:0)?|cuda(:(0|[1-9][0-9]*))?", name):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {device!r:.80}")
    if name == "cpu":
        return name
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"device={name!r} needs PyTorch: pip install 'sparseharmonic[gpu]'") from error
    if name.startswith("cuda") and int(name.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"device={name!r} is not available: PyTorch {torch.__version__} finds {count} CUDA GPU(s). "
            "Use device='cpu', or check the NVIDIA driver and that PyTorch is a CUDA build"
        )
    return name


def create_backend(device: str) -> "Backend":
    """Return a new backend for a device name that ``validate_device`` returned."""
    if device == "cpu":
        from sparseharmonic.backends.cpu import NumbaBackend

        return NumbaBackend()
    from sparseharmonic.backends.pytorch import create_torch_backend

    return create_torch_backend(device)


def is_tensor(value: Any) -> bool:
    """Return whether ``value`` is a PyTorch tensor, without importing PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
