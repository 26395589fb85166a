import subprocess
import sys

import pytest

from sparseharmonic.backends import validate_device


def test_cpu_imports_neither_torch_nor_numba():
    script = (
        "import sys; from sparseharmonic.backends import validate_device; "
        "print(validate_device(), {'torch', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu set()\n"


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "cpu:1", "mps", None, 0])
def test_unknown_device_raises(device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or 'cuda:N'"):
        validate_device(device)


def test_missing_extra_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r"sparseharmonic\[gpu\]"):
        validate_device("cuda")


def test_missing_gpu_raises(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert [validate_device(torch.device(name)) for name in ("cuda", "cpu", "cpu:0")] == [
        "cuda",
        "cpu",
        "cpu:0",
    ]
    with pytest.raises(ValueError, match=r"'cuda:1' is not available.*finds 1 CUDA"):
        validate_device("cuda:1")
