"""The paper's data: the chess board, three pairs of newsgroups and two digit tasks."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import normalize

from sparseharmonic.app.benchmarks.datasets import Array, compute_tfidf
from sparseharmonic.app.benchmarks.paper_data import find_class_rows, load_paper_data
from sparseharmonic.app.benchmarks.zhu2003.protocol import ZhuTask

# The groups' numbers, in alphabetical order of their names.
NEWSGROUPS = {"baseball/hockey": (9, 10), "PC/Mac": (3, 4), "religion/atheism": (19, 0)}
ROWS_PER_DIGIT = 400


def load_tasks(data_directory: Path) -> list[ZhuTask]:
    data = load_paper_data(data_directory, ["newsgroups20", "usps"])
    return [
        generate_chess_board(),
        *_build_text_tasks(*data["newsgroups20"]),
        *_build_digit_tasks(*data["usps"]),
    ]


def generate_chess_board() -> ZhuTask:
    """Return 4 × 4 squares of 5 × 5 points. The paper has no coordinates; gaps here are 1 and 3."""
    line = np.array([7 * square + point for square in range(4) for point in range(5)])
    X = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    y = (X // 7).sum(axis=1) % 2
    return ZhuTask(
        "chess board", "synthetic", X.astype(float), y, queries=20, bandwidth=2, neighbor_count=len(y)
    )


def _build_text_tasks(counts: Any, y: Array) -> list[ZhuTask]:
    tasks = []
    for name, groups in NEWSGROUPS.items():
        rows = find_class_rows(y, groups, "newsgroups20")
        X, second = normalize(compute_tfidf(counts[rows], log=False)), (y[rows] == groups[1]).astype(int)
        tasks.append(
            ZhuTask(name, "text", X, second, _limit_query_count(50, rows), bandwidth=0.03, svm_cost=5)
        )
    return tasks


def _build_digit_tasks(images: Any, y: Array) -> list[ZhuTask]:
    if sp.issparse(images) or images.shape[1] != 256:
        raise ValueError(f"usps.npz must hold X with 16 × 16 pixels a row, got shape {images.shape}")
    X = images.reshape(-1, 8, 2, 8, 2).mean(axis=(2, 4), dtype=float).reshape(-1, 64)
    rng = np.random.default_rng(0)
    pair = find_class_rows(y, (1, 2), "usps")
    sample = np.concatenate(
        [rng.permutation(find_class_rows(y, [digit], "usps"))[:ROWS_PER_DIGIT] for digit in range(10)]
    )
    return [
        ZhuTask(
            name,
            "digits",
            X[rows],
            (y[rows] % 2).astype(int),
            _limit_query_count(queries, rows),
            bandwidth=380,
        )
        for name, rows, queries in (("digits 1/2", pair, 50), ("digits odd/even", sample, 100))
    ]


def _limit_query_count(requested: int, rows: Array) -> int:
    """Leave a point unlabelled to measure accuracy on, should the files be smaller than the paper's."""
    return min(requested, len(rows) - 3)
