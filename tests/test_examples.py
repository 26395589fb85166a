import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
# The module that each example needs, and the accuracy that it must reach.
EXPECTED = {
    "with_graphlearning": ("graphlearning", 0.93),
    "with_modal": ("modAL", 0.8),
    "with_skactiveml": ("skactiveml", 0.8),
    "with_sklearn": ("sklearn", 0.85),
    "with_small_text": ("small_text", 0.7),
}


@pytest.mark.filterwarnings(
    "ignore:The function get_flattened_unique_labels", "ignore:'force_all_finite' was renamed"
)
@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_example(name, capsys):
    framework, min_accuracy = EXPECTED[name]
    pytest.importorskip(framework)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert (
        min(map(float, re.findall(r"^accuracy.*: (\S+)$", capsys.readouterr().out, re.MULTILINE)))
        >= min_accuracy
    )
