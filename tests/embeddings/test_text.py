import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.app.embeddings import build_class_texts, open_encoder, reopen_encoder

UNUSUAL_TEXTS = [
    "",
    " \n\t",
    "word " * 100,
    "x" * 300,
    "Où est ma commande ?",
    "荷物が届かない 📦",
    "a\0b",
    "[SEP] [CLS]",
]


def embed_with_sentence_transformers(name, texts):
    library = pytest.importorskip("sentence_transformers")
    return library.SentenceTransformer(str(name), device="cpu").encode(texts, normalize_embeddings=True)


@pytest.mark.parametrize("fixture_name", ["text_encoder", "multilingual_encoder"])
def test_vectors_are_those_of_sentence_transformers(fixture_name, request, tickets):
    encoder, texts = request.getfixturevalue(fixture_name), tickets[:10] + UNUSUAL_TEXTS
    result = encoder.embed(texts)
    assert (result.vectors.dtype, result.errors, result.indices.tolist()) == (
        np.float32,
        {},
        list(range(len(texts))),
    )
    np.testing.assert_allclose(
        result.vectors, embed_with_sentence_transformers(encoder.name, texts), atol=1e-5
    )


@pytest.mark.parametrize(
    "pooling",
    [
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False, "include_prompt": True},
        {"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": False},
        {"pooling_mode": "lasttoken"},
    ],
)
def test_a_models_own_pooling_prompt_and_length_are_followed(pooling, text_encoder, copy_model, tickets):
    from huggingface_hub import hf_hub_download

    pytest.importorskip("sentence_transformers")
    directory = copy_model(text_encoder)
    (directory / "model.safetensors").symlink_to(hf_hub_download(text_encoder.name, "model.safetensors"))
    for name, content in {
        "1_Pooling/config.json": {"word_embedding_dimension": 384} | pooling,
        "config_sentence_transformers.json": {
            "prompts": {"query": "query: "},
            "default_prompt_name": "query",
        },
        "sentence_bert_config.json": {"max_seq_length": 200},
    }.items():
        (directory / name).write_text(json.dumps(content))
    vectors = open_encoder("text", directory).embed(tickets[:5]).vectors
    np.testing.assert_allclose(vectors, embed_with_sentence_transformers(directory, tickets[:5]), atol=1e-5)


def test_class_names_alone_classify_most_of_the_example(text_encoder, tickets):
    names = text_encoder.embed(build_class_texts(["billing", "delivery", "returns"]).values()).vectors
    nearest = (text_encoder.embed(tickets).vectors @ names.T).argmax(axis=1)
    assert np.mean(nearest == np.arange(len(tickets)) % 3) >= 0.75


def test_a_multilingual_model_matches_translations(multilingual_encoder):
    english = ["My parcel has not arrived", "I was charged twice", "I want to return the shoes"]
    others = ["Mein Paket ist nicht angekommen", "Me han cobrado dos veces", "我想退掉这双鞋"]
    similar = multilingual_encoder.embed(others).vectors @ multilingual_encoder.embed(english).vectors.T
    assert similar.argmax(axis=1).tolist() == [0, 1, 2]
    assert similar.diagonal().min() > 0.7


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.text(st.characters(), max_size=20) | st.sampled_from(["", "late", "\ud83d"]), max_size=8))
def test_a_vector_does_not_depend_on_the_other_texts(text_encoder, texts):
    together = text_encoder.embed(texts).vectors
    assert together.shape == (len(texts), 384)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    for text, vector in zip(texts, together, strict=True):
        np.testing.assert_allclose(vector, text_encoder.embed([text]).vectors[0], atol=1e-6)


@pytest.mark.parametrize("prompt", [None, "query: "])
def test_a_long_text_gets_the_mean_of_its_windows(text_encoder, prompt):
    encoder = replace(text_encoder, prompt=prompt)
    parts = ["The parcel is late. " * 40, "I was charged twice. " * 40, "These shoes are small. " * 40]
    whole, *windows = encoder.embed(["".join(parts), *parts]).vectors
    np.testing.assert_allclose(whole, sum(windows) / np.linalg.norm(sum(windows)), atol=1e-5)
    np.testing.assert_allclose(
        windows[0], text_encoder.embed([(prompt or "") + parts[0]]).vectors[0], atol=1e-5
    )


def test_only_tokens_past_the_limit_are_ignored(text_encoder):
    texts = ["word " * count + end for count in (8000, 8200) for end in ("late", "refund")]
    vectors = text_encoder.embed(texts).vectors
    assert np.abs(vectors[0] - vectors[1]).max() > 1e-4 > np.abs(vectors[2] - vectors[3]).max()
    assert [text_encoder.count_truncated([text]) for text in texts] == [0, 0, 1, 1]


def test_a_record_without_a_preprocessing_version_reads_only_the_start(text_encoder, copy_model):
    record = {key: value for key, value in text_encoder.record.items() if key not in ("recipe", "prompt")}
    start = "word " * 254
    for encoder in (reopen_encoder(record), reopen_encoder(record, copy_model(text_encoder))):
        actual = reopen_encoder(encoder.record).embed([start + "late " * 300]).vectors
        np.testing.assert_allclose(actual, text_encoder.embed([start]).vectors, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "english", "multilingual"),
    [
        ("The café charged me twice 📦", True, True),
        ("Où est ma commande ? 📦", False, True),
        ("Mein Paket ist noch nicht angekommen", False, True),
        ("No puedo pagar con mi tarjeta", False, True),
        ("NullPointerException in UserService", True, True),
        ("nginx returns 502 on login", True, True),
        ("?", True, True),
        ("พัสดุยังไม่มาถึง", False, True),
        ("我的包裹还没有到 (order 12)", False, True),
        ("Моя посылка не пришла", False, True),
        ("😍!", False, True),
        ("ᏣᎳᎩ ᎦᏬᏂᎯᏍᏗ", False, False),
        (" ", False, False),
    ],
)
def test_unreadable_texts_are_detected(text_encoder, multilingual_encoder, text, english, multilingual):
    assert [not encoder.find_unreadable([text]) for encoder in (text_encoder, multilingual_encoder)] == [
        english,
        multilingual,
    ]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("config_sentence_transformers.json", {"truncate_dim": 64}),
        ("tokenizer_config.json", {"do_lower_case": False}),
        (
            "sentence_bert_config.json",
            {"max_seq_length": 8, "processing_kwargs": {"text": {"max_length": 99}}},
        ),
    ],
)
def test_further_settings_are_followed(name, changes, text_encoder, copy_model, tickets):
    from huggingface_hub import hf_hub_download

    pytest.importorskip("sentence_transformers")
    directory = copy_model(text_encoder)
    (directory / name).write_text(json.dumps(json.loads((directory / name).read_text()) | changes))
    vectors = open_encoder("text", directory).embed(tickets[:5]).vectors
    (directory / "model.safetensors").symlink_to(hf_hub_download(text_encoder.name, "model.safetensors"))
    np.testing.assert_allclose(vectors, embed_with_sentence_transformers(directory, tickets[:5]), atol=1e-5)


def test_an_outdated_onnx_export_is_replaced_by_the_trained_weights(text_encoder, copy_model):
    from huggingface_hub import hf_hub_download

    pytest.importorskip("sentence_transformers")
    tensors = pytest.importorskip("safetensors.numpy")
    directory, weights = (
        copy_model(text_encoder),
        tensors.load_file(hf_hub_download(text_encoder.name, "model.safetensors")),
    )
    tensors.save_file(weights, directory / "model.safetensors", {"format": "pt"})
    before_training = open_encoder("text", directory)
    assert "onnx/model.onnx" in before_training.files
    weights["encoder.layer.0.attention.self.value.weight"][1:] *= 2
    tensors.save_file(weights, directory / "model.safetensors", {"format": "pt"})
    vectors = reopen_encoder(open_encoder("text", directory).record).embed(["late"]).vectors
    np.testing.assert_allclose(vectors, embed_with_sentence_transformers(directory, ["late"]), atol=1e-5)
    assert np.abs(reopen_encoder(before_training.record).embed(["late"]).vectors - vectors).max() > 1e-3


@pytest.mark.parametrize(
    ("items", "message"),
    [([None], "not None"), ([np.nan], "not nan"), ([b"x"], "strings"), ("one", "in a list")],
)
def test_items_other_than_a_list_of_strings_are_refused(text_encoder, items, message):
    with pytest.raises(ValueError, match=message):
        text_encoder.embed(items)
