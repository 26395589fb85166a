"""Dense reference implementations of the graphs."""

import numpy as np


def compute_squared_distances(A, B, metric="euclidean"):
    A, B = np.asarray(A, dtype=float), np.asarray(B, dtype=float)
    if metric == "cosine":
        lengths = np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=1))
        return 2 - 2 * (A @ B.T) / np.where(lengths == 0, 1, lengths)
    return ((A[:, None] - B[None]) ** 2).sum(axis=2)


def find_reference_neighbors(X, k, metric="euclidean"):
    """Return each row's k nearest other rows and their squared distances, nearest first."""
    D = compute_squared_distances(X, X, metric)
    np.fill_diagonal(D, np.inf)
    indices = np.argsort(D, axis=1, kind="stable")[:, : min(k, len(D) - 1)]
    return indices, np.take_along_axis(D, indices, axis=1)


def compute_reference_weights(X, k=10, metric="euclidean", weight=None):
    """Return the self-tuned graph, or the paper's with ``weight`` a function of the squared distance."""
    W = np.zeros((len(X), len(X)))
    for i, (others, squared) in enumerate(zip(*find_reference_neighbors(X, k, metric), strict=True)):
        for j, d2 in zip(others, squared, strict=True):
            if weight is None:
                W[i, j] += np.exp(-4 * d2 / squared[-1]) / 2
                W[j, i] += np.exp(-4 * d2 / squared[-1]) / 2
            else:
                W[i, j] = W[j, i] = weight(d2)
    return W


def make_gaussian_points(n, d=5, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


def make_sparse_rows(n, d=400, seed=0):
    """Return rows that are mostly zeros, and wide enough to be searched as a sparse matrix."""
    rng = np.random.default_rng(seed)
    return rng.random((n, d)) * (rng.random((n, d)) < 0.1)


def assert_well_formed(graph):
    W = graph.weights
    assert (W.format, W.dtype, W.indices.dtype, W.indptr.dtype) == ("csr", np.float64, np.int32, np.int32)
    assert all((np.diff(row) > 0).all() for row in np.split(W.indices, W.indptr[1:-1]))
    assert (W != W.T).nnz == 0
    assert np.isfinite(W.data).all()
    assert (W.data > 0).all()
    assert not W.diagonal().any()


def assert_weights(graph, expected, rtol=1e-9):
    assert_well_formed(graph)
    expected = expected.weights.toarray() if hasattr(expected, "weights") else expected
    np.testing.assert_allclose(graph.weights.toarray(), expected, rtol=rtol, atol=0)
