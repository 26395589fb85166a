"""Finding a model, recording it, and refusing what must not be loaded."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from sparseharmonic.app.embeddings import model_files, open_encoder, reopen_encoder


def run_python(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_importing_loads_no_encoder_library():
    result = run_python("import sys, sparseharmonic.app.embeddings; print(*sys.modules)")
    libraries = {"huggingface_hub", "onnxruntime", "tokenizers", "torch", "transformers", "PIL"}
    assert "sparseharmonic.app.embeddings" in result.stdout
    assert not libraries & set(result.stdout.split())


def test_another_process_needs_only_the_record_and_no_network_or_pytorch(text_encoder):
    script = """
import json, sys
from sparseharmonic.app.embeddings import open_encoder, reopen_encoder
encoder = reopen_encoder(json.loads(sys.argv[1]))
assert open_encoder("text") == encoder
print(encoder.embed(["late"]).vectors.tolist())
assert "torch" not in sys.modules
"""
    result = run_python(script, json.dumps(text_encoder.record), HF_HUB_OFFLINE="1")
    assert (result.returncode, result.stderr) == (0, "")
    np.testing.assert_allclose(json.loads(result.stdout), text_encoder.embed(["late"]).vectors, atol=1e-6)


def test_without_a_network_or_a_cache_the_message_says_what_to_do(text_encoder, tmp_path):
    script = "from sparseharmonic.app.embeddings import open_encoder; open_encoder('text')"
    result = run_python(script, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert f"ConnectionError: {text_encoder.name} is not in the cache" in result.stderr


def test_embedding_leaves_no_device_id_and_sends_no_telemetry(text_encoder, tmp_path, monkeypatch):
    from huggingface_hub.constants import HF_HUB_CACHE

    script = """
from sparseharmonic.app.embeddings import open_encoder
open_encoder("text").embed(["late"])
from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
print(HF_HUB_DISABLE_TELEMETRY)
"""
    for variable in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.delenv(variable)
    home = str(tmp_path)
    result = run_python(script, HF_HUB_OFFLINE="1", HF_HUB_CACHE=HF_HUB_CACHE, HOME=home, XDG_CACHE_HOME=home)
    assert (result.stdout, list(tmp_path.iterdir())) == ("True\n", [])


def test_a_gated_model_is_named_as_such(text_encoder, monkeypatch):
    import huggingface_hub

    def refuse(*_, **__):
        raise huggingface_hub.errors.GatedRepoError.__new__(huggingface_hub.errors.GatedRepoError)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(ValueError, match="is gated: accept its terms"):
        open_encoder("text", "owner/model")


def test_a_timeout_that_overflows_is_named(text_encoder, monkeypatch):
    import huggingface_hub

    def overflow(*_, **__):
        raise OverflowError("timeout is too large")

    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", overflow)
    with pytest.raises(ConnectionError, match="set HF_HUB_ETAG_TIMEOUT=1500000000"):
        open_encoder("text", "owner/model")


def test_pytorch_gives_the_same_record_and_vectors(text_encoder, tickets):
    pytest.importorskip("transformers")
    encoder, texts = open_encoder("text", device="cpu:0"), [*tickets[:5], "word " * 300]
    assert reopen_encoder(text_encoder.record, device="cpu:0") == encoder
    assert encoder.record == text_encoder.record
    assert set(encoder.record) == {
        "kind",
        "name",
        "revision",
        "export",
        "files",
        "digest",
        "recipe",
        "prompt",
    }
    np.testing.assert_allclose(encoder.embed(texts).vectors, text_encoder.embed(texts).vectors, atol=1e-5)


def test_a_model_with_only_onnx_weights_is_refused_on_another_device(text_encoder, copy_model):
    pytest.importorskip("transformers")
    with pytest.raises(ValueError, match=r"has no model\.safetensors with the weights of its ONNX file"):
        open_encoder("text", copy_model(text_encoder), device="cpu:0")


def test_external_weights_are_found_behind_links(text_encoder, copy_model, tmp_path):
    import onnxruntime

    directory, options = copy_model(text_encoder), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(tmp_path / "model.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "model.onnx_data"
    )
    onnxruntime.InferenceSession(directory / "onnx/model.onnx", options, providers=["CPUExecutionProvider"])
    (directory / "onnx/model.onnx").unlink()
    for number, name in enumerate(["model.onnx", "model.onnx_data"]):
        (tmp_path / str(number)).mkdir()
        (directory / "onnx" / name).symlink_to((tmp_path / name).rename(tmp_path / str(number) / "blob"))
    actual = open_encoder("text", directory).embed(["late"]).vectors
    np.testing.assert_allclose(actual, text_encoder.embed(["late"]).vectors, atol=1e-5)


def test_an_encoder_pickles_without_its_weights(text_encoder):
    pickled = pickle.dumps(text_encoder)
    assert len(pickled) < 1000
    assert pickle.loads(pickled).model is text_encoder.model
    assert len(text_encoder.record["revision"]) == 40


@pytest.mark.parametrize(("kind", "extra"), [("text", "embed"), ("image", "images")])
def test_a_missing_library_gives_the_install_command(kind, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'sparseharmonic\[{extra}\]'"):
        open_encoder(kind)


def test_a_text_model_without_onnx_asks_for_pytorch(text_encoder, copy_model, monkeypatch):
    directory = copy_model(text_encoder)
    (directory / "onnx/model.onnx").rename(directory / "model.safetensors")
    monkeypatch.setattr(model_files, "find_spec", lambda name: None if name == "torch" else name)
    with pytest.raises(ModuleNotFoundError, match=r"has no onnx/model.onnx.*sparseharmonic\[images\]"):
        open_encoder("text", directory)


def test_a_model_is_known_by_its_content_at_any_path(text_encoder, copy_model):
    directory = copy_model(text_encoder)
    local = reopen_encoder(text_encoder.record, directory)
    assert (local.name, local.revision, local.digest) == (str(directory), None, text_encoder.digest)
    np.testing.assert_array_equal(local.embed(["late"]).vectors, text_encoder.embed(["late"]).vectors)

    moved = directory.rename(directory.with_name("moved"))
    with pytest.raises(FileNotFoundError, match="no model directory"):
        reopen_encoder(local.record)
    assert reopen_encoder(local.record, moved).digest == local.digest


def test_a_different_model_is_refused(text_encoder, copy_model):
    directory = copy_model(text_encoder)
    record = open_encoder("text", directory).record
    update_json(directory / "sentence_bert_config.json", max_seq_length=8)
    with pytest.raises(ValueError, match="have changed"):
        reopen_encoder(record)
    with pytest.raises(ValueError, match="is not the encoder that made the stored vectors"):
        reopen_encoder(text_encoder.record, directory)


@pytest.mark.parametrize("record", [{}, None, {"kind": "text", "export": None, "files": []}])
def test_a_damaged_record_is_refused(record):
    with pytest.raises(ValueError, match="record of the encoder is damaged"):
        reopen_encoder(record)


def test_wrong_names_are_refused(text_encoder, tmp_path):
    with pytest.raises(ValueError, match="'text' or 'image'"):
        open_encoder("sound")
    with pytest.raises(ValueError, match="neither a directory nor the name of a model"):
        open_encoder("text", "not a/valid/name")
    with pytest.raises(ValueError, match=r"has no config\.json"):
        open_encoder("text", tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("onnx/model.onnx", "version https://git-lfs", "cannot be used to embed texts"),
        ("sentence_bert_config.json", '{"processing_kwargs": {"text": {"own": 1}}}', "set own, which is not"),
        ("modules.json", "{", "modules.json is not JSON"),
        ("modules.json", '[{"type": "own.Layer"}]', "its modules are Layer"),
        ("1_Pooling/config.json", '{"pooling_mode": "weightedmean"}', "is 'weightedmean', not one of"),
    ],
)
def test_an_unusable_model_is_refused(file, content, message, text_encoder, copy_model):
    directory = copy_model(text_encoder)
    (directory / file).unlink()
    (directory / file).write_text(content)
    with pytest.raises(ValueError, match=message):
        open_encoder("text", directory)


def test_pickled_weights_are_not_read(text_encoder, copy_model):
    directory = copy_model(text_encoder)
    (directory / "onnx/model.onnx").rename(directory / "pytorch_model.bin")
    with pytest.raises(ValueError, match="pickled weights"):
        open_encoder("text", directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auto_map": {"AutoModel": "own.Model"}}, "never run"),
        ({"model_type": "own"}, "never run"),
        ({"attn_implementation": "own kernel"}, "never run"),
        ({"transformers_weights": "adapter_model.bin"}, "outside its safetensors files"),
        ({"num_hidden_layers": 13, "out_features": None, "out_indices": None}, "weights are incomplete"),
    ],
)
def test_a_model_that_needs_other_code_or_weights_is_refused(changes, message, image_encoder, copy_model):
    directory = copy_model(image_encoder)
    update_json(directory / "config.json", **changes)
    (directory / "own.py").write_text(f"open({str(directory / 'ran')!r}, 'w')")
    with pytest.raises(ValueError, match=message):
        open_encoder("image", directory)
    assert not (directory / "ran").exists()
