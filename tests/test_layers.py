"""Imports point one way, and the library leaves the process alone."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np

import sparseharmonic as sh

LAYERS = [
    "_utils",
    "backends",
    "preprocessing",
    "neighbors",
    "graph",
    "linalg",
    "gp",
    "likelihoods",
    "evaluation",
    "labeling",
    "model",
    "acquisition",
    "learner",
    "integrations",
    "app.records",
    "app.io",
    "app.embeddings",
    "app.storage",
    "app.project",
    "app.benchmarks",
    "app.web",
    "app.cli",
]
ROOT = Path(sh.__file__).parent


def find_layer(module):
    return next((name for name in LAYERS if f"{module}.".startswith(f"sparseharmonic.{name}.")), None)


def parse_sources():
    for path in ROOT.glob("*/**/*.py"):
        if layer := find_layer(".".join(path.relative_to(ROOT.parent).with_suffix("").parts)):
            yield path, layer, list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        else:
            assert path == ROOT / "app" / "__init__.py", f"{path} is in no layer"


def get_imported_names(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{each.name}" for each in node.names]
    return [each.name for each in node.names] if isinstance(node, ast.Import) else []


def test_each_layer_imports_only_from_those_below():
    for path, layer, nodes in parse_sources():
        for name in (name for node in nodes for name in get_imported_names(node)):
            if (other := find_layer(name)) not in (None, layer):
                assert LAYERS.index(other) < LAYERS.index(layer), f"{path} imports {name}"
                assert "._" not in name.removeprefix("sparseharmonic._utils"), (
                    f"{path} imports the private {name}"
                )


def test_no_file_touches_a_private_member_that_it_does_not_define():
    for path, _, nodes in parse_sources():
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)} | {
            "_replace",
            "_asdict",
            "_fields",
            "_make",
        }
        own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        for node in attributes:
            if node.attr.startswith("_") and not node.attr.endswith("__") and node.attr not in own:
                assert ast.unparse(node.value) in ("self", "cls", "super()"), (
                    f"{path}:{node.lineno} uses {node.attr}"
                )


def test_recording_an_answer_loads_no_numba(tmp_path):
    sh.Project.create(tmp_path / "job", np.random.default_rng(0).random((20, 2)))
    script = "import sys, sparseharmonic as sh; sh.Project(sys.argv[1]).teach({0: 'a'}); assert 'numba' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "job"]).returncode == 0


def test_every_public_name_resolves():
    assert all(getattr(sh, name).__name__ == name for name in sh.__all__)


def test_a_job_leaves_the_process_alone():
    script = """
import os, warnings, numpy as np, numba, scipy.linalg, scipy.optimize, scipy.spatial, threadpoolctl
def get_state():
    blas = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    return dict(os.environ), np.random.get_state()[1].tolist(), list(warnings.filters), blas
import sparseharmonic as sh
before = get_state()
learner = sh.ActiveLearner(np.random.default_rng(0).random((500, 20)), solver="amg")
learner.teach(learner.query(4), [0, 1, 0, 1])
learner.query(2), learner.predict()
assert get_state() == before
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
