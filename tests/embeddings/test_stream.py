import json
import logging
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from sparseharmonic.app.embeddings import embed_to_file, open_encoder, stream
from sparseharmonic.app.embeddings.text import TextModel

TEXTS = [f"order {number}" for number in range(25)]


@pytest.fixture
def computed(monkeypatch):
    """The texts that reach the model, in chunks of ten."""
    seen, embed = [], TextModel.embed
    monkeypatch.setattr(TextModel, "chunk_size", 10)
    monkeypatch.setattr(TextModel, "embed", lambda self, texts: seen.extend(texts) or embed(self, texts))
    return seen


@pytest.mark.parametrize("texts", [[], [*TEXTS, "", "", *TEXTS[::-1]]])
def test_the_file_holds_what_embed_gives_and_repeats_are_computed_once(
    texts, text_encoder, computed, tmp_path
):
    result = embed_to_file(text_encoder, iter(texts), tmp_path)
    assert sorted(computed) == sorted(set(texts))
    np.testing.assert_allclose(result.vectors, text_encoder.embed(texts).vectors, atol=1e-6)
    np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy"), result.vectors)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_an_interrupted_run_resumes(signal_name, text_encoder, computed, tmp_path):
    script = f"""
import json, signal, sys
from sparseharmonic.app.embeddings import embed_to_file, reopen_encoder
signal.signal(signal.SIGINT, signal.default_int_handler)
encoder = reopen_encoder(json.loads(sys.argv[1]))
encoder.model.chunk_size = 10
def texts():
    yield from {TEXTS[:23]}
    signal.raise_signal(signal.{signal_name})
embed_to_file(encoder, texts(), sys.argv[2])
"""
    command = [sys.executable, "-c", script, json.dumps(text_encoder.record), tmp_path]
    assert subprocess.run(command, capture_output=True).returncode == -getattr(signal, signal_name)
    assert not (tmp_path / "vectors.npy").exists()
    result = embed_to_file(text_encoder, TEXTS, tmp_path)
    assert computed == TEXTS[20:]
    np.testing.assert_allclose(result.vectors, text_encoder.embed(TEXTS).vectors, atol=1e-6)


def test_cached_vectors_serve_only_the_same_text_and_model(text_encoder, computed, copy_model, tmp_path):
    embed_to_file(text_encoder, ["a late parcel", "a bill"], tmp_path)
    embed_to_file(text_encoder, ["new", "a late parcel"], tmp_path)
    directory = copy_model(text_encoder)
    (directory / "1_Pooling/config.json").write_text('{"pooling_mode": "cls"}')
    embed_to_file(open_encoder("text", directory), ["a bill"], tmp_path)
    assert computed == ["a late parcel", "a bill", "new", "a bill"]


def test_memory_does_not_grow_with_the_items(text_encoder, tmp_path):
    def measure_peak(count):
        tracemalloc.start()
        try:
            assert (
                len(embed_to_file(text_encoder, (TEXTS[i % 5] for i in range(count)), tmp_path).vectors)
                == count
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert 1.2 * measure_peak(3000) > measure_peak(30_000)


def test_progress_is_logged(text_encoder, computed, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(stream, "_REPORT_INTERVAL_SECONDS", 0)
    embed_to_file(text_encoder, TEXTS[:10], tmp_path)
    with caplog.at_level(logging.INFO, "sparseharmonic"):
        embed_to_file(text_encoder, TEXTS, tmp_path)
    first, second, last = caplog.messages
    assert first == "embedding: 10 of 25 items done"
    assert second.startswith("embedding: 20 of 25 items done, ")
    assert last == "embedded 25 of 25 items; 10 were repeats or finished earlier"


def test_two_runs_cannot_share_a_directory(text_encoder, tmp_path):
    def texts():
        with pytest.raises(OSError, match="another process is embedding"):
            embed_to_file(text_encoder, ["second"], tmp_path)
        yield "first"

    result = embed_to_file(text_encoder, texts(), tmp_path)
    np.testing.assert_array_equal(result.vectors, text_encoder.embed(["first"]).vectors)


def test_a_damaged_cache_is_named(text_encoder, tmp_path):
    (tmp_path / "finished.sqlite").write_text("damaged " * 100)
    with pytest.raises(OSError, match=r"finished\.sqlite is damaged; delete it"):
        embed_to_file(text_encoder, TEXTS, tmp_path)
