import shutil
import subprocess
import sys
from pathlib import Path

import sparseharmonic

CALLER = """
from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.middle import callee
@jit_kernel
def caller():
    return callee()
"""
CALLEE = """
from sparseharmonic._utils import (
    constants,
)
from sparseharmonic._utils.jit import jit_kernel
@jit_kernel
def callee():
    return constants.VALUE
"""
SCRIPT = "from sparseharmonic._utils.top import caller; print(caller(), len(caller.stats.cache_hits))"


def test_cache_is_invalidated_only_by_a_kernel_dependency(tmp_path):
    package = tmp_path / "sparseharmonic" / "_utils"
    shutil.copytree(Path(sparseharmonic.__file__).with_name("_utils"), package)
    for name, text in {"../__init__": "", "top": CALLER, "middle": CALLEE}.items():
        (package / f"{name}.py").write_text(text)
    outputs = []
    for name, line in [
        ("constants", "VALUE = 1"),
        ("constants", "def no_kernel(): pass"),
        ("constants", "VALUE = 20"),
        ("simd", "# A new version."),
    ]:
        with open(package / f"{name}.py", "a") as file:
            print(line, file=file)
        process = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
        outputs.append(process.stdout or process.stderr)
    assert outputs == ["1 0\n", "1 1\n", "20 0\n", "20 0\n"]
