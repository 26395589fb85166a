"""Sparse Cholesky factorisation by CHOLMOD, through scikit-sparse."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.typing import IntArray
from sparseharmonic.linalg.base import ConvergenceError, Solver
from sparseharmonic.linalg.direct import DirectSystem, Factor


def import_cholmod() -> Any:
    try:
        from sksparse import cholmod
    except ImportError as error:
        raise ImportError(
            "solver='cholmod' needs scikit-sparse: install SuiteSparse, then pip install 'sparseharmonic[cholmod]'"
        ) from error
    return cholmod


def is_cholmod_installed() -> bool:
    try:
        import_cholmod()
    except ImportError:
        return False
    return True


@dataclass(frozen=True)
class CholmodSolver(Solver):
    """Sparse Cholesky factorisation, whose size grows quickly with the intrinsic dimension of the data.

    Parameters
    ----------
    max_bytes : float
        A graph whose factor would be larger raises ``MemoryError`` before it is factorised.

    Raises
    ------
    ImportError
        If scikit-sparse is not installed.
    """

    max_bytes: float = 16e9

    def __post_init__(self) -> None:
        import_cholmod()

    def prepare(self, weights: sparse.csr_array) -> "CholmodSystem":
        system = CholmodSystem(weights, "default")
        if system.count_factor_entries(self.max_bytes / 8) > self.max_bytes / 8:
            raise MemoryError(
                f"the Cholesky factor of this graph exceeds max_bytes={self.max_bytes:g}: "
                "use solver='amg', or increase CholmodSolver(max_bytes=...)"
            )
        return system


class CholmodSystem(DirectSystem):
    """A symbolic factorisation, which is valid for every shift."""

    def __init__(self, weights: sparse.csr_array, ordering: str) -> None:
        super().__init__(weights)
        cholmod, self._pattern = import_cholmod(), self.build_matrix(1.0)
        try:
            self._symbolic = cholmod.CholeskyFactor(self._pattern, order=ordering)
        except (
            cholmod.CholmodError
        ) as error:  # The matrix is valid, so the cause is memory or index overflow.
            raise MemoryError(
                "the Cholesky factor of this graph is too large for CHOLMOD: use solver='amg'"
            ) from error
        self.permutation = np.array(self._symbolic.perm)

    def count_factor_entries(self, limit: float) -> int:
        """Return the number of entries in the factor, or any count above ``limit`` if there are more."""
        order = self.permutation
        return _count_fill(
            self._pattern.indptr, self._pattern.indices, order, np.argsort(order), float(limit)
        )

    def factorize(self, matrix: sparse.csc_array) -> Factor:
        """A unit diagonal keeps large penalty weights out of scikit-sparse's check of the condition number."""
        factor, scale = self._symbolic.copy(), matrix.diagonal()[:, None] ** -0.5
        data = matrix.data * scale[matrix.indices, 0] * np.repeat(scale, np.diff(matrix.indptr))
        try:
            factor.factorize(sparse.csc_array((data, matrix.indices, matrix.indptr), matrix.shape))
        except import_cholmod().CholmodNotPositiveDefiniteError as error:
            raise ConvergenceError(
                "CHOLMOD found the system singular because the graph is nearly disconnected: use solver='amg'"
            ) from error
        return lambda rhs: factor.solve(rhs * scale).reshape(rhs.shape) * scale


@jit_kernel
def _count_fill(
    indptr: IntArray, indices: IntArray, order: IntArray, position: IntArray, limit: float
) -> int:
    """Row i of the factor consists of the elimination tree's paths from the earlier neighbours of i up to i."""
    parent = np.full(len(order), -1)
    visited = np.full(len(order), -1)
    count = len(order)
    for i in range(len(order)):
        visited[i] = i
        for edge in range(indptr[order[i]], indptr[order[i] + 1]):
            j = position[indices[edge]]
            while j < i and visited[j] != i:
                visited[j] = i
                count += 1
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]
        if count > limit:
            break
    return count
