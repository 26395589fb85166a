"""Texts per second on the GPU and on all cores. The variable ENCODER may name a model or its directory."""

import csv
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from sparseharmonic.app.embeddings import embed_to_file, open_encoder


def generate_texts(count: int, sentence_count: int) -> list[str]:
    """Return distinct texts, each a number followed by ``sentence_count`` of the example tickets."""
    with open(Path(__file__).parents[2] / "examples/tickets.csv", encoding="utf-8", newline="") as stream:
        sentences = [row["text"] for row in csv.DictReader(stream)]
    choices = np.random.default_rng(0).integers(len(sentences), size=(count, sentence_count)).tolist()
    return [
        " ".join([str(number), *(sentences[index] for index in row)]) for number, row in enumerate(choices)
    ]


def main(device: str = "cuda", scale: float = 1) -> None:
    cpu, gpu = (open_encoder("text", os.environ.get("ENCODER"), device=name) for name in ("cpu", device))
    for case, sentence_count, count in [("short", 1, 130_000), ("long", 10, 16_000)]:
        texts = generate_texts(int(count * scale), sentence_count)
        for method in ("in memory", "to a file"):
            rates, vectors = [], []
            for encoder, items in [(cpu, texts[: len(texts) // 16]), (gpu, texts)]:
                encoder.embed(items[: len(items) // 16])
                with tempfile.TemporaryDirectory() as directory:
                    start = time.perf_counter()
                    result = (
                        encoder.embed(items)
                        if method == "in memory"
                        else embed_to_file(encoder, items, directory)
                    )
                    rates.append(len(items) / (time.perf_counter() - start))
                    vectors.append(np.array(result.vectors[: len(texts) // 16]))
            difference = np.abs(vectors[0] - vectors[1]).max()
            assert difference < 1e-4, f"the devices' vectors differ by {difference}"
            print(
                f"{case} texts, {method}: {rates[0]:,.0f}/s on the CPU, {rates[1]:,.0f}/s on {device}, "
                f"{rates[1] / rates[0]:.1f}×; largest difference {difference:.0e}",
                flush=True,
            )
