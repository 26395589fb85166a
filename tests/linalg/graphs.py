"""Test graphs, dense reference implementations, and the solver configurations."""

from importlib.util import find_spec

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh


def requires(module):
    return pytest.mark.skipif(not find_spec(module), reason=f"needs {module}")


TORCH = "cpu:0"  # the PyTorch backend on CPU tensors
DEVICES = ["cpu", pytest.param(TORCH, marks=requires("torch"))]
CONFIGURATIONS = [
    pytest.param({"solver": "amg"}, id="amg"),
    pytest.param({"solver": "auto"}, id="auto"),
    pytest.param({"solver": "cholmod"}, id="cholmod", marks=requires("sksparse")),
    pytest.param({"solver": "pyamg"}, id="pyamg", marks=requires("pyamg")),
    pytest.param({"device": TORCH}, id="torch", marks=requires("torch")),
]


def make_subgraph(kind, size, rng):
    children = np.arange(1, size)
    endpoints = {
        "path": (children - 1, children),
        "star": (0 * children, children),
        "tree": (rng.integers(children), children),
        "hubs": (rng.integers(np.minimum(np.tile(children, 2), 9)), np.tile(children, 2)),
        "random": rng.integers(size, size=(2, 3 * size)),
        "forest": rng.integers(size, size=(2, size // 3)),
    }[kind]
    return sparse.coo_array((np.ones(len(endpoints[0])), tuple(endpoints)), (size, size))


def make_mixed_graph(seed, decades=2):
    """Return the dense weights of a disjoint union of several kinds of graph, with shuffled nodes."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["path", "star", "tree", "hubs", "random", "forest"], rng.integers(1, 4))
    weights = sparse.block_diag(
        [make_subgraph(kind, rng.choice([1, 2, 30, 200]), rng) for kind in kinds]
    ).toarray()
    weights = np.triu(weights + weights.T > 0, 1) * 10 ** (-decades * rng.random(weights.shape))
    order = rng.permutation(len(weights))
    return (weights + weights.T)[np.ix_(order, order)]


def make_connected_graph(size, seed=0):
    """Return the dense weights of a path with random further edges."""
    rng = np.random.default_rng(seed)
    edges = (make_subgraph("path", size, rng) + make_subgraph("random", size, rng)).toarray()
    weights = np.triu(edges + edges.T > 0, 1) * rng.uniform(0.1, 1, edges.shape)
    return weights + weights.T


def make_knn_graph(size, dimension):
    return sh.knn_graph(np.random.default_rng(0).standard_normal((size, dimension))).weights


def make_grid(side, decades=0):
    path = sparse.eye_array(side, k=1)
    edges = sparse.csr_array(sparse.kronsum(path, path))
    edges.eliminate_zeros()
    edges.data = 10 ** (decades * np.random.default_rng(0).random(edges.nnz))
    return edges + edges.T


def make_shift(size, rng):
    return [np.zeros(size), np.full(size, 1e-3), rng.random(size) * (rng.random(size) < 0.02)][
        rng.integers(3)
    ]


def build_dense_laplacian(weights, shift=0):
    return np.diag(weights.sum(axis=1) + shift) - weights


def compute_pseudoinverse(matrix):
    return np.linalg.pinv(matrix, rtol=1e-12, hermitian=True)


def compute_relative_residual(matrix, x, b):
    return np.linalg.norm(b - matrix @ x, axis=0) / np.linalg.norm(b, axis=0)
