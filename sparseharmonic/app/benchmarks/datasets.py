"""Generated pools, ``.npz`` arrays and feature transforms for benchmarks."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic.app.io.matrices import load_matrix

Array = np.ndarray[Any, Any]
FilePath = str | os.PathLike[str]

_CHUNK_VALUE_COUNT = 2**21
_LATENT_DIMENSION, _HIDDEN_DIMENSION, _FEATURE_COUNT, _CLASS_COUNT = 12, 128, 96, 10
_GEOMETRY_SEED = 2003


def load_arrays(path: FilePath, target: str = "class") -> tuple[Any, Array]:
    """Return the raw features and the labels ``y`` of an ``.npz`` file, with any ``divisor`` applied."""
    X = load_matrix(path)
    with np.load(path, allow_pickle=False) as archive:
        if "y" not in archive:
            raise ValueError(f"{path} must contain the labels as y; its arrays are {', '.join(archive)}")
        y = validate_labels(path, archive["y"], X.shape[0], target)
        return apply_divisor(path, X, archive["divisor"]) if "divisor" in archive else X, y


def apply_divisor(path: FilePath, X: Any, divisor: Array) -> Any:
    if divisor.size != 1 or divisor.dtype.kind not in "iuf" or not 0 < divisor.item() < np.inf:
        raise ValueError(f"{path}: divisor must be one positive number, got {divisor}")
    return X / float(divisor.item())


def assemble_csr(path: FilePath, arrays: Mapping[str, Array], prefix: str) -> sparse.csr_array:
    """Build the CSR matrix whose parts are the ``arrays`` with this key ``prefix``."""
    try:
        data, indices, indptr, shape = (
            arrays[prefix + key] for key in ("data", "indices", "indptr", "shape")
        )
        matrix = sparse.csr_array((data, indices, indptr), tuple(shape))
        matrix.check_format(full_check=True)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: the arrays {prefix}* are not a valid CSR matrix: {error}") from error
    return matrix


def validate_labels(path: FilePath, y: Array, row_count: int, target: str) -> Array:
    """Return ``y`` in the dtype for ``target``, or raise ValueError if it does not label ``row_count`` rows."""
    if target == "tags":
        if y.ndim != 2 or len(y) != row_count or not np.isin(y, (0, 1)).all():
            raise ValueError(f"{path}: y must be a 0/1 matrix with {row_count} rows, got shape {y.shape}")
        return y.astype(bool)
    if y.shape != (row_count,):
        raise ValueError(
            f"{path}: y must have one label for each of {row_count} rows, got shape {y.shape}"
            + "; for tags, pass --target tags" * (y.ndim == 2)
        )
    if target == "number":
        if y.dtype.kind not in "iuf" or not np.isfinite(y).all():
            raise ValueError(f"{path}: with --target number, y must contain only finite numbers")
        return y.astype(float)
    if y.dtype.kind == "f" and len(invalid := np.flatnonzero(~np.isfinite(y) | (y != np.round(y)))):
        raise ValueError(
            f"{path}: labels must be integers or strings, but row {invalid[0]} has {y[invalid[0]]}; "
            "for numbers, pass --target number"
        )
    return y.astype(np.int64) if y.dtype.kind == "f" else y


def compute_principal_components(X: Any, component_count: int) -> Array:
    """Project the centered rows on their leading principal axes, in float32.

    Dense input is processed in chunks, and sparse input is not densified.
    """
    row_count, column_count = X.shape
    max_count = min(X.shape) - sparse.issparse(X)
    if not 1 <= component_count <= max_count:
        raise ValueError(f"pca must be between 1 and {max_count}, got {component_count}")
    if sparse.issparse(X) or column_count > row_count:
        from sklearn.decomposition import PCA

        pca = PCA(component_count, svd_solver="arpack" if sparse.issparse(X) else "full", random_state=0)
        return np.asarray(pca.fit_transform(X.astype(float)), np.float32)
    mean = X.mean(axis=0, dtype=np.float64)
    chunks = _split_rows(row_count, column_count)
    scatter = np.zeros((column_count, column_count))
    for rows in chunks:
        centered = X[rows] - mean
        scatter += centered.T @ centered
    leading = (column_count - component_count, column_count - 1)
    axes = scipy.linalg.eigh(scatter, subset_by_index=leading)[1][:, ::-1]
    return np.concatenate([(X[rows] - mean) @ axes for rows in chunks], dtype=np.float32)


def compute_tfidf(counts: Any, *, log: bool) -> sparse.csr_array:
    """Multiply each count, or 1 + its logarithm if ``log``, by log(documents / document frequency)."""
    weighted = sparse.csr_array(counts, dtype=np.float64, copy=True)
    weighted.sum_duplicates()
    weighted.eliminate_zeros()
    if not (weighted.data >= 1).all():
        raise ValueError(f"term counts must be 0 or at least 1, got {weighted.data.min():g}")
    document_frequency = np.bincount(weighted.indices)[weighted.indices]
    term_frequency = 1 + np.log(weighted.data) if log else weighted.data
    weighted.data = term_frequency * np.log(weighted.shape[0] / document_frequency)
    weighted.eliminate_zeros()
    return weighted


def is_count_matrix(X: Any) -> bool:
    """Return whether ``X`` is sparse with non-negative integer entries, as term counts are."""
    return bool(sparse.issparse(X) and (X.data >= 0).all() and not (X.data % 1).any())


def generate_classification(
    row_count: int, seed: int = 0, shares: Sequence[float] | None = None
) -> tuple[Array, Array]:
    """Generate rows with 96 features and an intrinsic dimension of about 12, and their classes.

    Overlapping Gaussian classes in 12 dimensions pass through a smooth map. ``seed`` determines the rows only;
    the class centers and the map are fixed. ``shares`` are the class proportions, by default ten equal ones.
    Each class has at least one row.
    """
    rng = np.random.default_rng(seed)
    sizes = _allocate_rows(row_count, np.ones(_CLASS_COUNT) if shares is None else np.asarray(shares, float))
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    geometry = np.random.default_rng(_GEOMETRY_SEED)
    inner = geometry.normal(0, 0.5 / np.sqrt(_LATENT_DIMENSION), (_LATENT_DIMENSION, _HIDDEN_DIMENSION))
    outer = geometry.normal(0, 1 / np.sqrt(_HIDDEN_DIMENSION), (_HIDDEN_DIMENSION, _FEATURE_COUNT))
    centers = geometry.normal(0, 1.3, (len(sizes), _LATENT_DIMENSION)).astype(np.float32)
    X = np.empty((row_count, _FEATURE_COUNT), dtype=np.float32)
    for rows in _split_rows(row_count, _HIDDEN_DIMENSION):
        latent = centers[y[rows]]
        latent += rng.standard_normal(latent.shape, dtype=np.float32)
        X[rows] = np.tanh(latent @ inner.astype(np.float32)) @ outer.astype(np.float32)
    return X, y


def generate_pool(
    target: str, row_count: int, seed: int, shares: Sequence[float] | None = None
) -> tuple[Array, Array]:
    """Generate rows labeled with classes, with a smooth number, or with five tags of prevalence 1/4."""
    X, y = generate_classification(row_count, seed, shares)
    if target == "class":
        return X, y
    smooth = np.tanh(X[:, :5]) + X[:, 5:10] ** 2
    return X, smooth[:, 0].astype(float) if target == "number" else smooth > np.quantile(smooth, 0.75, axis=0)


def _allocate_rows(row_count: int, shares: Array) -> Array:
    if shares.ndim != 1 or not len(shares) or not (np.isfinite(shares) & (shares > 0)).all():
        raise ValueError(f"shares must be positive numbers, one for each class, got {shares}")
    if row_count < len(shares):
        raise ValueError(f"a pool with {len(shares)} classes needs at least as many rows, got {row_count}")
    expected = row_count * shares / shares.sum()
    sizes = np.maximum(np.round(expected), 1).astype(int)
    while excess := sizes.sum() - row_count:
        error = sizes - expected
        adjusted = np.where(sizes > 1, error, -np.inf).argmax() if excess > 0 else error.argmin()
        sizes[adjusted] -= np.sign(excess)
    return sizes


def _split_rows(row_count: int, column_count: int) -> list[slice]:
    return split_range(row_count, max(1, _CHUNK_VALUE_COUNT // column_count))
