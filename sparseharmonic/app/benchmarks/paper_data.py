"""The papers' data files: their contents and sources."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sparseharmonic.app.benchmarks.datasets import Array, load_arrays

_UCI = "https://archive.ics.uci.edu/dataset"
_BOOK = "of Chapelle, Schölkopf and Zien's benchmarks, http://olivier.chapelle.cc/ssl-book/benchmarks.html"

SOURCES = {
    "newsgroups20": "term counts of 20news-18828.tar.gz, http://qwone.com/~jason/20Newsgroups/",
    "usps": "the 11,000 digits of usps_all.mat, https://cs.nyu.edu/~roweis/data.html",
    "australian": f"Statlog Australian credit approval, {_UCI}/143/statlog+australian+credit+approval",
    "digit1": f"set 1 {_BOOK}",
    "g241n": f"set 7 {_BOOK}",
    "isolet": f"ISOLET, {_UCI}/54/isolet",
    "tictactoe": f"tic-tac-toe endgames, {_UCI}/101/tic+tac+toe+endgame",
    "vehicle": f"Statlog vehicle silhouettes, {_UCI}/149/statlog+vehicle+silhouettes",
    "wdbc": f"Wisconsin diagnostic breast cancer, {_UCI}/17/breast+cancer+wisconsin+diagnostic",
    "letter": f"letter recognition, {_UCI}/59/letter+recognition",
}


def load_paper_data(directory: Path, names: Iterable[str]) -> dict[str, tuple[Any, Array]]:
    """Read these data sets from ``directory``, or name every missing file and its source."""
    paths = {name: directory / f"{name}.npz" for name in names}
    if missing := [f"  {path.name}: {SOURCES[name]}" for name, path in paths.items() if not path.is_file()]:
        raise FileNotFoundError(
            "\n".join([f"{directory} lacks these files (docs/papers.md gives their layout):", *missing])
        )
    return {name: load_arrays(path) for name, path in paths.items()}


def find_class_rows(y: Array, classes: Iterable[int], name: str) -> Array:
    """Return the rows in these classes of the data set ``name``, which must have two or more of each."""
    requested = list(classes)
    for label in requested:
        if np.sum(y == label) < 2:
            raise ValueError(
                f"{name}.npz has fewer than two rows of class {label}; it should be {SOURCES[name]}"
            )
    return np.flatnonzero(np.isin(y, requested))
