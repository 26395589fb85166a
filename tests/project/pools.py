"""Small pools whose right answers are known."""

import csv
from pathlib import Path

import numpy as np

CLASSES = ["cat", "dog", "owl"]


def generate_blobs(rows: int, first: int = 0, *, gap: float = 3.5) -> tuple[list[str], np.ndarray, list[str]]:
    """Return ids, features and labels of three touching clusters. Row i is of class i mod 3."""
    numbers = np.arange(first, first + rows)
    features = gap * np.eye(3)[numbers % 3] + np.random.default_rng(first).normal(size=(rows, 3))
    return [f"{number:04d}" for number in numbers], features.round(4), [CLASSES[n % 3] for n in numbers]


def get_true_label(name: str) -> str:
    return CLASSES[int(name) % 3]


def write_csv(path: Path, rows) -> Path:
    with open(path, "w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)
    return path


def write_pool(path: Path, rows: int, first: int = 0, **options) -> Path:
    ids, features, _ = generate_blobs(rows, first, **options)
    body = [[name, f"item {name}", *point] for name, point in zip(ids, features.tolist(), strict=True)]
    return write_csv(path, [["id", "text", "x", "y", "z"], *body])


def write_answers(path: Path, answers) -> Path:
    return write_csv(path, [["id", "label"], *(answers.items() if isinstance(answers, dict) else answers)])


def get_true_labels(numbers) -> dict[str, str]:
    return {f"{number:04d}": CLASSES[number % 3] for number in numbers}


def read_given_labels(project) -> dict[str, str]:
    table = project.export(given=True)
    return dict(zip(table["id"], table["label"], strict=True))
