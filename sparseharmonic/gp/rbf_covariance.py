"""QUIRE's prior: a kernel matrix plus λI."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.covariance import Covariance
from sparseharmonic.gp.priors import RBF
from sparseharmonic.preprocessing import Features

BLOCK_SIZE = 1 << 19  # values per block
MIN_KERNEL_VALUE = 1e-6  # Smaller kernel values are negligible beside the ridge.


class KernelCovariance(Covariance):
    explicit = True

    def __init__(self, prior: RBF, features: Features) -> None:
        self._prior, self._features, self.size = prior, features, features.shape[0]
        self._gamma = prior.gamma or 1 / features.shape[1]
        self.precomputed = prior.precomputed
        if prior.precomputed:
            _check_kernel(features)

    def warn_if_too_narrow(self) -> None:
        """Warn if the kernel between a typical row and its nearest neighbour is below MIN_KERNEL_VALUE."""
        if self.precomputed or self.size < 2:
            return
        rows = np.random.default_rng(0).permutation(self.size)[:1024]
        probes = rows[:64]
        kernel = self._evaluate(self._features[rows], probes)
        kernel[np.arange(len(probes)), np.arange(len(probes))] = 0
        if np.median(kernel.max(axis=0)) < MIN_KERNEL_VALUE:
            warnings.warn(
                f"with gamma={self._gamma:g} the RBF kernel is nearly zero between the rows, so "
                "predictions will be no better than chance. Scale the features to unit "
                "variance, as StandardScaler does, or lower gamma: RBF(gamma=1 / (X.shape[1] * X.var()))",
                stacklevel=4,
            )

    def entries(self, columns: IntArray, rows: IntArray, tol: float) -> FloatArray:
        if not len(columns) or not len(rows):
            return np.zeros((len(columns), len(rows)))
        spans = split_range(len(rows), self._get_block_size(columns))
        block = np.hstack([self._evaluate(self._features[rows[span]], columns).T for span in spans])
        block[columns[:, None] == rows] += self._prior.ridge
        return block

    def product(self, columns: IntArray, coefficients: FloatArray, tol: float) -> FloatArray:
        out = self.extend(self._features, columns, coefficients)
        np.add.at(out, columns, self._prior.ridge * coefficients)
        return out

    def extend(self, points: Features, columns: IntArray, coefficients: FloatArray) -> FloatArray:
        """Return ``kernel(points, pool[columns]) @ coefficients``."""
        if not len(columns):
            return np.zeros((points.shape[0], coefficients.shape[1]))
        spans = split_range(points.shape[0], self._get_block_size(columns))
        return np.vstack(thread_map(lambda span: self._evaluate(points[span], columns) @ coefficients, spans))

    def diagonal(self, tol: float) -> FloatArray:
        diagonal = self._features.diagonal().astype(float) if self.precomputed else np.ones(self.size)
        return diagonal + self._prior.ridge

    def _get_block_size(self, columns: IntArray) -> int:
        width = 0 if sparse.issparse(self._features) else self._features.shape[1]
        return max(256, BLOCK_SIZE // (len(columns) + width))

    def _evaluate(self, points: Any, columns: IntArray) -> FloatArray:
        if self.precomputed:
            return _to_dense(points[:, columns]).astype(float)
        centers: Any = self._features[columns].astype(float)
        if sparse.issparse(points) or sparse.issparse(centers):
            points = points.astype(float)
        else:  # Measure from the centers' median: an offset would cause cancellation below.
            origin = np.sort(centers, axis=0)[len(centers) // 2]
            points, centers = points - origin, centers - origin
        with np.errstate(over="ignore", invalid="ignore"):
            exponent = 2 * _to_dense(points @ centers.T)
            exponent -= _compute_squared_norms(points)[:, None]
            exponent -= _compute_squared_norms(centers)
            exponent *= self._gamma
        if np.isnan(exponent).any():
            raise ValueError("the features are too large to square: rescale them for the RBF prior")
        with np.errstate(under="ignore"):
            return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


def _compute_squared_norms(rows: Any) -> FloatArray:
    return (rows * rows).sum(axis=1) if sparse.issparse(rows) else np.einsum("ij,ij->i", rows, rows)


def _to_dense(block: Any) -> FloatArray:
    return block.toarray() if sparse.issparse(block) else np.asarray(block)


def _check_kernel(kernel: Any) -> None:
    if kernel.shape[0] != kernel.shape[1]:
        raise ValueError(f"a precomputed kernel must be square, got shape {kernel.shape}")
    scale = float(abs(kernel.diagonal()).max())
    for span in split_range(kernel.shape[0], 256):
        differences = np.abs(_to_dense(kernel[span]).astype(float) - _to_dense(kernel[:, span]).T)
        if differences.max() > 1e-5 * scale:
            row, column = np.unravel_index(differences.argmax(), differences.shape)
            raise ValueError(
                f"a precomputed kernel must be symmetric, but is not at ({span.start + row}, {column})"
            )
