"""A prior covariance matrix K."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray, IntArray


class Covariance(ABC):
    """The covariance matrix K of `size` points."""

    size: int
    #: For each point, the index of its group, whose mean has an improper flat prior. None if there are no such groups.
    flat_groups: IntArray | None = None
    #: Whether entries of K are exact and need no linear solve.
    explicit: ClassVar[bool] = False

    @abstractmethod
    def entries(self, columns: IntArray, rows: IntArray, tol: float) -> FloatArray:
        """Return ``K[columns, rows]``."""

    def product(self, columns: IntArray, coefficients: FloatArray, tol: float) -> FloatArray:
        """Return ``K[:, columns] @ coefficients``."""
        return self.entries(columns, np.arange(self.size), tol).T @ coefficients

    def diagonal(self, tol: float) -> FloatArray:
        """Return the diagonal of K. This default evaluates every column."""
        blocks = (np.arange(span.start, span.stop) for span in split_range(self.size, 256))
        return np.concatenate([self.entries(block, block, tol).diagonal() for block in blocks])


class DenseCovariance(Covariance):
    """A covariance that is stored as a dense matrix."""

    explicit = True

    def __init__(self, matrix: FloatArray, free: IntArray | None = None) -> None:
        self.matrix, self.flat_groups, self.size = matrix, free, len(matrix)

    def entries(self, columns: IntArray, rows: IntArray, tol: float) -> FloatArray:
        if len(rows) == self.size and (rows == np.arange(self.size)).all():
            return self.matrix[columns]
        return self.matrix[np.ix_(columns, rows)]

    def product(self, columns: IntArray, coefficients: FloatArray, tol: float) -> FloatArray:
        return (coefficients.T @ self.matrix[columns]).T

    def diagonal(self, tol: float) -> FloatArray:
        return self.matrix.diagonal()
