"""The base class of solvers that work on a SciPy matrix on the host."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.backends.base import Array, Backend, Level, LinearMap
from sparseharmonic.linalg.aggregation import Edges, build_hierarchy, normalize_degrees
from sparseharmonic.linalg.base import Preconditioner, System
from sparseharmonic.linalg.workspace import Workspace

Factor = Callable[[FloatArray], FloatArray]

# Keeps the matrix positive definite where a weight is lost in the rounding of a degree.
REGULARIZATION = 1e-15


class DirectSystem(System):
    """The system in its symmetric form D^½ N D^−½, whose entries are at most about 1."""

    def __init__(self, weights: sparse.csr_array) -> None:
        degrees, unit = normalize_degrees(weights)
        super().__init__(Edges.from_csr(weights, unit), np.arange(len(degrees), dtype=np.uint32), degrees)
        self.sqrt_degrees = root = np.sqrt(degrees)
        data = weights.data / unit / np.repeat(root, np.diff(weights.indptr)) / root[weights.indices]
        self._adjacency = sparse.csr_array((data, weights.indices, weights.indptr), weights.shape)
        self._diagonal = self._adjacency @ root / root

    def build_matrix(self, shift: float | FloatArray) -> sparse.csc_array:
        return sparse.csc_array(sparse.diags_array(self._diagonal + shift) - self._adjacency)

    def get_finest_level(self, dtype: Any) -> Level:
        return self._level

    def build_preconditioner(self, backend: Backend, shift: FloatArray) -> Preconditioner:
        return _FactorPreconditioner(
            self.factorize(self.build_matrix(shift + REGULARIZATION)), self.sqrt_degrees
        )

    @abstractmethod
    def factorize(self, matrix: sparse.csc_array) -> Factor:
        """Return a function that applies the exact or approximate inverse of a positive definite ``matrix``."""

    @cached_property
    def _level(self) -> Level:
        return build_hierarchy(self.edges, self.degrees, np.float64, np.inf)[1][0]


class _FactorPreconditioner(Preconditioner):
    def __init__(self, factor: Factor, sqrt_degrees: FloatArray) -> None:
        self._factor, self._scale, self._lock = factor, sqrt_degrees[:, None], Lock()

    def bind(self, workspace: Workspace, dtype: Any) -> LinearMap:
        backend, key = workspace.backend, np.s_[:, : workspace.column_count]

        def solve(b: Array, x: Array) -> None:
            with self._lock:  # A factor has its own working memory.
                backend.set_items(x, key, self._factor(backend.download(b)[key] * self._scale) / self._scale)

        return solve
