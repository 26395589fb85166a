import csv
import os
from pathlib import Path

import pytest

from sparseharmonic.app.embeddings import open_encoder
from sparseharmonic.app.embeddings.encoder import get_verified_files


def open_or_skip(kind, name=None):
    try:
        return open_encoder(kind, name)
    except (ModuleNotFoundError, ConnectionError) as error:
        pytest.skip(str(error))
    except ValueError as error:
        if "HTTP 403" not in str(error):  # This is how a proxy refuses a download.
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def text_encoder():
    return open_or_skip("text")


@pytest.fixture(scope="session")
def multilingual_encoder():
    pytest.importorskip("torch")
    return open_or_skip("text", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")


@pytest.fixture(scope="session")
def image_encoder():
    return open_or_skip("image")


@pytest.fixture(scope="session")
def tickets():
    """The example texts, whose classes cycle through billing, delivery and returns."""
    with open(Path(__file__).parents[2] / "examples/tickets.csv", encoding="utf-8", newline="") as stream:
        return [row["text"] for row in csv.DictReader(stream)]


@pytest.fixture
def copy_model(tmp_path):
    """Return a function that copies an encoder's files to a directory. The weights are symlinks, and must not be edited."""

    def copy(encoder, name="model"):
        for file, path in get_verified_files(encoder).items():
            target = tmp_path / name / file
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.endswith(".json"):
                target.write_bytes(path.read_bytes())
            else:
                os.symlink(path, target)
        return tmp_path / name

    return copy
