"""Embedding's throughput, as a ratio to that of the model's own library on the same items.

    python bench/embedding.py [--texts FILE.csv] [--out embedding.json]

Ours is `embed_to_file` into a new directory, so it includes hashing and saving. The peers keep their vectors in
memory. The two alternate, with the models loaded and on the same number of threads, and the median
is reported. No item is repeated, since we would embed it only once. It needs the `images` extra and
sentence-transformers, and takes about two minutes.
"""

import argparse
import csv
import json
import tempfile
import timeit
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from sentence_transformers import SentenceTransformer
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer
from transformers import AutoImageProcessor, AutoModel

from sparseharmonic._utils.parallel import get_threads, set_threads, split_range
from sparseharmonic.app.embeddings import embed_to_file, open_encoder

TICKETS = Path(__file__).parents[1] / "examples/tickets.csv"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BATCH_SIZE = 32


def load_onnx_runtime(encoder):
    """Padded batches of texts sorted by length, as sentence-transformers forms them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = get_threads()
    network = hf_hub_download(encoder.export[0], "onnx/model.onnx", revision=encoder.export[1])
    session = onnxruntime.InferenceSession(network, options)
    tokenizer = Tokenizer.from_file(hf_hub_download(encoder.name, "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()

    def embed(texts):
        order = np.argsort([len(text) for text in texts])
        vectors = np.empty((len(texts), encoder.width), np.float32)
        for span in split_range(len(texts), BATCH_SIZE):
            batch = tokenizer.encode_batch_fast([texts[row] for row in order[span]])
            ids, mask = np.array([e.ids for e in batch]), np.array([e.attention_mask for e in batch])
            (states,) = session.run(
                None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            )
            vectors[order[span]] = (mask[:, None].astype(np.float32) @ states)[:, 0]
        return vectors

    return embed


def load_sentence_transformers(encoder):
    return SentenceTransformer(encoder.name, device="cpu").encode


def load_transformers(encoder):
    processor = AutoImageProcessor.from_pretrained(encoder.name)
    model = AutoModel.from_pretrained(encoder.name)

    @torch.inference_mode()
    def embed(paths):
        batches = ([Image.open(path) for path in paths[span]] for span in split_range(len(paths), 8))
        options = {"size": {"height": 224, "width": 224}, "do_center_crop": False, "return_tensors": "pt"}
        return np.vstack([model(**processor(batch, **options)).pooler_output for batch in batches])

    return embed


def generate_texts(texts, count, min_count, max_count):
    """Return distinct texts, each a number followed by some of ``texts``."""
    rng = np.random.default_rng(0)
    return [
        f"{i} " + " ".join(rng.choice(texts, rng.integers(min_count, max_count + 1))) for i in range(count)
    ]


def write_photographs(directory, count):
    """Save distinct crops of scikit-learn's two photographs as 500 × 375 JPEGs."""
    photos = load_sample_images().images
    paths = [directory / f"{i}.jpg" for i in range(count)]
    for i, path in enumerate(paths):
        Image.fromarray(photos[i % 2][:375, i : i + 500]).save(path)
    return paths


def compare_throughput(encoder, library, items, directory, rounds):
    peer, results = library(encoder), {}

    def run_ours():
        results["ours"] = embed_to_file(encoder, items, tempfile.mkdtemp(dir=directory)).vectors

    def run_peer():
        results["theirs"] = peer(items)

    encoder.embed(items[:8])
    peer(items[:8])
    our_time, their_time = map(
        float,
        np.median(
            [[timeit.timeit(function, number=1) for function in (run_ours, run_peer)] for _ in range(rounds)],
            axis=0,
        ),
    )
    cosines = (results["ours"] * results["theirs"]).sum(axis=1) / np.linalg.norm(results["theirs"], axis=1)
    assert cosines.min() > 0.99, "the two computed different vectors"
    return {
        "peer": library.__name__.removeprefix("load_"),
        "items": len(items),
        "items_per_second": round(len(items) / our_time, 1),
        "peer_items_per_second": round(len(items) / their_time, 1),
        "ratio": round(their_time / our_time, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--texts", type=Path, default=TICKETS, help="a CSV with short texts in a column `text`"
    )
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    set_threads(args.threads)
    torch.set_num_threads(get_threads())
    with open(args.texts, encoding="utf-8", newline="") as stream:
        texts = np.array([row["text"] for row in csv.DictReader(stream)])

    libraries = ("onnxruntime", "sentence-transformers", "torch", "transformers")
    results = {"machine": {"threads": get_threads()} | {name: version(name) for name in libraries}}
    with tempfile.TemporaryDirectory() as directory:
        for case, encoder, library, items in [
            ("short texts", open_encoder("text"), load_onnx_runtime, generate_texts(texts, 600, 1, 1)),
            ("long texts", open_encoder("text"), load_onnx_runtime, generate_texts(texts, 64, 4, 10)),
            (
                "multilingual",
                open_encoder("text", MULTILINGUAL),
                load_sentence_transformers,
                generate_texts(texts, 192, 1, 2),
            ),
            ("images", open_encoder("image"), load_transformers, write_photographs(Path(directory), 16)),
        ]:
            results[case] = compare_throughput(encoder, library, items, directory, args.rounds)
            print(case, results[case], flush=True)
    if args.out:
        args.out.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
