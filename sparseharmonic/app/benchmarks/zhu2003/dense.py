"""A dense Cholesky factor. The paper's pools are small, and its search needs every column of the inverse."""

from dataclasses import dataclass
from functools import partial

from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from sparseharmonic.linalg.base import Solver, System
from sparseharmonic.linalg.direct import DirectSystem, Factor


@dataclass(frozen=True)
class DenseSolver(Solver):
    def prepare(self, weights: sparse.csr_array) -> System:
        return _DenseSystem(weights)


class _DenseSystem(DirectSystem):
    def factorize(self, matrix: sparse.csc_array) -> Factor:
        return partial(cho_solve, cho_factor(matrix.toarray(), overwrite_a=True), check_finite=False)
