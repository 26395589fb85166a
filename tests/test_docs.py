"""The manual's examples work: its Python runs with its own assertions, and its commands exist as they are written."""

import doctest
import inspect
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import sparseharmonic as sh
from sparseharmonic.app.cli.parser import build_parser

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
# The modules that the extras install.
OPTIONAL_MODULES = {
    *("distributed", "flask", "openpyxl", "pyamg", "python_calamine", "pynndescent", "sksparse", "waitress"),
    *("huggingface_hub", "onnxruntime", "PIL", "tokenizers", "torch", "transformers"),
    *("graphlearning", "modAL", "skactiveml", "small_text"),
}


def find_code_blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def find_commands(page):
    return re.findall(
        r"(?:^|/bin/)sparseharmonic ([^>&\n]*)", "".join(find_code_blocks(page, "sh")), re.MULTILINE
    )


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "python")])
def test_the_python_of_a_page_runs_as_one_script(page, tmp_path):
    script = "\n".join(find_code_blocks(page, "python"))
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    missing = OPTIONAL_MODULES.intersection(re.findall(r"No module named '(\w+)", result.stderr))
    if result.returncode and any(find_spec(name) is None for name in missing):
        pytest.skip(f"the page needs {', '.join(sorted(missing))}")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)])
def test_the_commands_of_a_page_are_accepted(page):
    for command in find_commands(page):
        assert build_parser().parse_args(shlex.split(command, comments=True)).run


@pytest.mark.parametrize("name", sh.__all__)
def test_the_api_page_has_a_line_and_a_reference_for_each_public_name(name):
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert re.search(rf"^\|[^|]*`{name}\b", text, re.MULTILINE)
    assert f"::: sparseharmonic.{name}\n" in text


@pytest.mark.parametrize("name", sh.__all__)
def test_the_docstring_examples_of_a_public_name_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(sh, name)
    owners = [
        base for base in getattr(public, "__mro__", [public]) if base.__module__.startswith("sparseharmonic")
    ]
    examples = [
        test
        for owner in owners
        for test in doctest.DocTestFinder().find(owner, globs={name: public})
        if test.examples
    ]
    assert examples or not inspect.isfunction(public)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert [test.name for test in examples if runner.run(test).failed] == []
