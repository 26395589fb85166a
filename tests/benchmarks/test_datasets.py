import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from sparseharmonic.app.benchmarks import datasets
from sparseharmonic.app.benchmarks.datasets import (
    compute_principal_components,
    compute_tfidf,
    generate_classification,
    load_arrays,
)
from tests.benchmarks.fixtures import save_counts

X = np.array([[1, 0, 3], [2, 0, 0], [1, 5, 0]], dtype=np.uint8)
Y = np.array([0, 1, 1])


def test_both_layouts_load(tmp_path):
    np.savez(tmp_path / "dense.npz", X=X, y=["a", "b", "b"], divisor=10)
    save_counts(tmp_path / "sparse.npz", X, Y.astype(float))
    dense, names = load_arrays(tmp_path / "dense.npz")
    counts, y = load_arrays(tmp_path / "sparse.npz")
    np.testing.assert_array_equal(dense, X / 10)
    np.testing.assert_array_equal(counts.toarray(), X)
    assert (names.tolist(), y.tolist(), y.dtype.kind) == (["a", "b", "b"], [0, 1, 1], "i")


@pytest.mark.parametrize(
    ("shape", "kind"), [((60, 9), np.array), ((9, 60), np.array), ((60, 9), sp.csr_array)]
)
def test_principal_components_equal_the_svd(shape, kind, monkeypatch):
    monkeypatch.setattr(datasets, "_CHUNK_VALUE_COUNT", 100)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    left, lengths, _ = np.linalg.svd(pixels - pixels.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(
        abs(compute_principal_components(kind(pixels), 3)), abs(left * lengths)[:, :3], atol=1e-3
    )
    with pytest.raises(ValueError, match="between 1 and"):
        compute_principal_components(kind(pixels), 10)


def test_tfidf():
    expected = np.zeros((3, 3))
    expected[0, 2], expected[2, 1] = (1 + np.log([3, 5])) * np.log(3)
    weighted = compute_tfidf(sp.csr_array(X), log=True)
    np.testing.assert_allclose(weighted.toarray(), expected)
    expected[0, 2], expected[2, 1] = np.array([3, 5]) * np.log(3)
    np.testing.assert_allclose(compute_tfidf(sp.csr_array(X), log=False).toarray(), expected)


def test_synthetic_pools_share_their_geometry():
    (X1, y1), (X2, y2) = generate_classification(1000), generate_classification(300, seed=1)
    assert (X1.shape, X1.dtype) == ((1000, 96), np.float32)
    assert 0.8 < np.mean(y1[cdist(X2, X1).argmin(axis=1)] == y2) < 0.99
    np.testing.assert_array_equal(generate_classification(300, seed=1)[0], X2)


def test_synthetic_shares():
    assert np.bincount(generate_classification(100, shares=[6, 2, 1e-9])[1]).tolist() in (
        [74, 25, 1],
        [75, 24, 1],
    )
    with pytest.raises(ValueError, match="positive"):
        generate_classification(100, shares=[1, 0])
    with pytest.raises(ValueError, match="10 classes"):
        generate_classification(9)
