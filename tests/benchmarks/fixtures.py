"""Tiny files with the layout of the papers' data."""

import numpy as np
import scipy.sparse as sp


def save_counts(path, counts, y):
    counts = sp.csr_array(counts)
    np.savez(path, data=counts.data, indices=counts.indices, indptr=counts.indptr, shape=counts.shape, y=y)


def generate_term_counts(y, seed=0):
    """Documents that draw on common terms and on six of their class's own."""
    rates = np.full((len(y), 6 * (y.max() + 1)), 0.1)
    rates[np.arange(len(y))[:, None], 6 * y[:, None] + np.arange(6)] = 1.5
    return np.random.default_rng(seed).poisson(rates).astype(np.uint16)


def generate_blobs(y, columns=4, spread=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return 2 * rng.normal(size=(y.max() + 1, columns))[y] + spread * rng.normal(size=(len(y), columns))


def write_zhu2003(directory):
    y = np.repeat([0, 3, 4, 9, 10, 19], 7)
    save_counts(directory / "newsgroups20.npz", generate_term_counts(y), y)
    y = np.repeat(np.arange(10), [2, 6, 6, 2, 2, 2, 2, 2, 2, 2])
    np.savez(
        directory / "usps.npz", X=np.clip(128 + 30 * generate_blobs(y, 256), 0, 255).astype(np.uint8), y=y
    )


def write_quire2010(directory):
    classes = {"isolet": 26, "letter": 26, "vehicle": 4}
    for name in ("australian", "digit1", "g241n", "isolet", "tictactoe", "vehicle", "wdbc", "letter"):
        y = np.repeat(np.arange(classes.get(name, 2)), 10)
        np.savez(directory / f"{name}.npz", X=np.round(generate_blobs(y)), y=y)


def save_graph(path, adjacency, **arrays):
    parts = {f"adj_{key}": getattr(adjacency, key) for key in ("data", "indices", "indptr", "shape")}
    np.savez(path, **parts, **arrays)
