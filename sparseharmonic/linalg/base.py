"""The interface of a solver, which supplies the preconditioner for conjugate gradients.

With W the weights, D the degrees and P = D⁻¹W the transition matrix, every system in this package has the form

    N X = B,    N = I − P + diag(shift),    equivalent to    (D − W + diag(shift) D) X = D B.

N does not depend on the scale of W, and is self-adjoint in the inner product that D weights.
An isolated node has a zero row in I − P. Rows are in the solver's order.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from scipy import sparse

from sparseharmonic._utils.cache import Arrays
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import Array, Backend, Level, LinearMap
from sparseharmonic.linalg.aggregation import Edges, invert_permutation
from sparseharmonic.linalg.workspace import Workspace


class ConvergenceError(RuntimeError):
    """An iterative method did not reach its tolerance."""


class Preconditioner(ABC):
    """A linear, self-adjoint, positive definite approximation of N⁻¹."""

    #: An estimate of the smallest eigenvalue of N, or 0 if blocks must be float64.
    min_eigenvalue: float = 0.0

    @abstractmethod
    def bind(self, workspace: Workspace, dtype: Any) -> LinearMap:
        """Return the preconditioner as a function on the blocks of ``workspace``."""

    def bind_squared(self, workspace: Workspace, dtype: Any, scratch: Array) -> LinearMap:
        """Return an approximation of N⁻², which may overwrite the block ``scratch``."""
        apply = self.bind(workspace, dtype)
        return lambda b, x: (apply(b, scratch), apply(scratch, x))


class System(ABC):
    """A solver's set-up for one graph. It depends neither on the shift nor on the device."""

    #: Whether several threads may apply a preconditioner concurrently.
    is_concurrent: ClassVar[bool] = False
    #: The largest penalty weight that the preconditioner treats as a shift.
    max_penalty: ClassVar[float] = 1e9
    max_iterations = 1000

    def __init__(self, edges: Edges, order: IntArray, degrees: FloatArray) -> None:
        self.edges, self.order, self.position, self.degrees = edges, order, invert_permutation(order), degrees

    @abstractmethod
    def get_finest_level(self, dtype: Any) -> Level:
        """Return the graph in this system's order, with weights of type ``dtype``."""

    @abstractmethod
    def build_preconditioner(self, backend: Backend, shift: FloatArray) -> Preconditioner:
        """Return a preconditioner for ``shift``, which is positive on at least one node of each component."""

    def to_arrays(self) -> Arrays:
        """Return the arrays from which ``Solver.restore`` rebuilds this set-up."""
        return {}


class Solver(ABC):
    """A preconditioning method and its parameters. It has no state that depends on a graph."""

    @abstractmethod
    def prepare(self, weights: sparse.csr_array) -> System:
        """Return the set-up for symmetric, non-negative ``weights``."""

    def restore(self, weights: sparse.csr_array, arrays: Arrays) -> System:
        """Return the result of ``prepare``, given its ``to_arrays()``."""
        return self.prepare(weights)
