"""The public interface to linear systems and eigenpairs of a graph's Laplacian."""

import copy
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.cache import Arrays
from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.backends import create_backend, is_tensor, validate_device
from sparseharmonic.graph.graph import Graph, get_checksum
from sparseharmonic.linalg import solving, validation
from sparseharmonic.linalg.auto import AutoSolver
from sparseharmonic.linalg.base import Solver
from sparseharmonic.linalg.capacitance import CapacitanceInterpolator
from sparseharmonic.linalg.cg import Criterion, State
from sparseharmonic.linalg.dirichlet import DirichletProblem
from sparseharmonic.linalg.eigensolver import find_smallest_eigenpairs
from sparseharmonic.linalg.interpolation import Interpolator
from sparseharmonic.linalg.multigrid import AMGSolver
from sparseharmonic.linalg.resistance import compute_resistances
from sparseharmonic.linalg.splitting import split_matrix

# The relative size of the mean that remains when a vector is centered in float32, PyTorch's default dtype.
FLOAT32_CENTERING_ERROR = 4 * float(np.finfo(np.float32).eps)


class Solution(NamedTuple):
    """The result of ``Laplacian.solution``.

    Attributes
    ----------
    x : ndarray or torch.Tensor
    iterations : int
        The largest iteration count of any column.
    residual : float or ndarray
        ‖b − Lx‖ ÷ ‖b‖ for each column.
    """

    x: Any
    iterations: int
    residual: Any


class Laplacian(LinearOperator):
    """The matrix L = D − W + diag(shift) as a SciPy ``LinearOperator``, set up once for any number of solves.

    Parameters
    ----------
    W : Graph, matrix, or networkx or igraph graph
        Symmetric, non-negative weights, with the row sums D. Self-loops cancel in L, and are dropped.
        Later changes to ``W`` do not affect L.
    shift : float or array_like of shape (n,)
        Non-negative. L is singular on each connected component where it is zero.
    solver : {"auto", "amg", "cholmod", "pyamg"} or Solver
        The preconditioner. On a GPU, ``"auto"`` is ``"amg"``.
    device : str or torch.device
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``. The set-up runs on the CPU, and everything else on ``device``.
    arrays : mapping, optional
        The result of ``arrays()`` for the same graph and solver on any device, which replaces the set-up.

    Raises
    ------
    ValueError
        If an argument is invalid, or ``device`` is not available.
    ImportError
        If ``solver`` or ``device`` needs an extra that is not installed.

    Examples
    --------
    >>> import sparseharmonic as sh
    >>> L = sh.Laplacian([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    >>> L @ [1, 0, 0]
    array([ 1., -1.,  0.])
    """

    def __init__(
        self,
        W: Any,
        shift: Any = 0,
        solver: str | Solver = "auto",
        *,
        device: Any = "cpu",
        arrays: Arrays | None = None,
    ) -> None:
        self.device, self._solver = validate_device(device), validation.resolve_solver(solver)
        if self.device != "cpu" and isinstance(self._solver, AutoSolver):
            self._solver = AMGSolver()
        self._graph = _freeze_graph(W, is_shared=True) if isinstance(W, Graph) else _freeze_graph(Graph(W))
        weights = self._graph.weights
        super().__init__(np.float64, weights.shape)
        self.shift = validation.validate_shift(shift, self.shape[0])
        self._diagonal_error: FloatArray | None = None
        self._backend = create_backend(self.device)
        # Kernels do not check bounds, so the set-up of another graph must be rejected.
        if arrays is not None and str(arrays.get("graph")) != get_checksum(self._graph):
            raise ValueError("arrays is the set-up of another graph")
        with numerical_context():
            self._system = (
                self._solver.prepare(weights) if arrays is None else self._solver.restore(weights, arrays)
            )

    @classmethod
    def from_matrix(cls, A: Any, solver: str | Solver = "auto", *, device: Any = "cpu") -> "Laplacian":
        """Return the Laplacian that equals ``A``.

        A component on which all row sums are within the rounding error of the diagonal is treated as singular.
        The residuals of ``solve`` are always those of ``A``.

        Parameters
        ----------
        A : array_like or sparse array of shape (n, n)
            Symmetric and diagonally dominant, with no positive entry off the diagonal.
        solver, device
            As for ``Laplacian``.

        Raises
        ------
        ValueError
            If ``A`` is not such a matrix.

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Laplacian.from_matrix([[3, -1], [-1, 1]]).shift
        array([2., 0.])
        """
        graph, shift, diagonal_error = split_matrix(A)
        return cls(_freeze_graph(graph), 0, solver, device=device)._replace_diagonal(shift, diagonal_error)

    def shifted(self, shift: Any) -> "Laplacian":
        """Return the Laplacian of the same graph with ``shift`` instead of its own. Both share the set-up."""
        return self._replace_diagonal(validation.validate_shift(shift, self.shape[0]), None)

    def arrays(self) -> Arrays:
        """Return the set-up as a mapping for ``np.savez``. It depends neither on the shift nor on the device."""
        return {"graph": np.array(get_checksum(self._graph)), **self._system.to_arrays()}

    @property
    def graph(self) -> Graph:
        """The graph at the time of construction, with read-only weights."""
        return _freeze_graph(self._graph)

    @property
    def degrees(self) -> FloatArray:
        """The diagonal of D, without self-loops. An isolated node gets the median degree."""
        return self._system.degrees[self._system.position] * self._system.edges.unit

    def tocsr(self) -> sparse.csr_array:
        """Return L as a new SciPy CSR array.

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Laplacian([[0, 2], [2, 0]], shift=1).tocsr().toarray()
        array([[ 3., -2.],
               [-2.,  3.]])
        """
        weights, error = self._graph.weights, 0 if self._diagonal_error is None else self._diagonal_error
        return sparse.csr_array(sparse.diags_array(weights.sum(axis=1) + self.shift + error) - weights)

    def solve(self, b: Any, tol: float = 1e-8, x0: Any = None) -> Any:
        """Solve L x = b.

        Parameters
        ----------
        b : array_like or torch.Tensor of shape (n,), (n, m) or (..., n, m)
            It must sum to zero on each component where L is singular. Then x does too. In a float32 tensor,
            whose result is rounded anyway, a sum of the size of a rounding error is exempt from ``tol``.
        tol : float
            The bound on ‖b − Lx‖ ÷ ‖b‖ in each column, which is verified in float64.
        x0 : array_like or torch.Tensor, optional
            An initial guess with the shape of ``b``.

        Returns
        -------
        ndarray or torch.Tensor
            For a tensor ``b``, a tensor on its device, rounded to its dtype and differentiable in ``b``.

        Raises
        ------
        ValueError
            If the system has no solution.
        ConvergenceError
            If ``tol`` is not reached.

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Laplacian([[0, 1], [1, 0]]).solve([1, -1]).round(6)
        array([ 0.5, -0.5])
        """
        return self.solution(b, tol, x0).x

    @numerical_context()
    def solution(self, b: Any, tol: float = 1e-8, x0: Any = None) -> Solution:
        """Like ``solve``, but also return the iteration count and the relative residuals."""
        tol = validation.validate_tolerance(tol, "tol")
        columns, shape = self._validate_columns(b, "b")
        x0 = None if x0 is None else self._validate_columns(x0, "x0", shape)[0]
        if self._diagonal_error is None:
            null_tol = FLOAT32_CENTERING_ERROR if is_tensor(b) and str(b.dtype) == "torch.float32" else 0
            x, iterations, residuals = solving.solve_columns(
                self._problem, columns, tol, x0, null_tol=null_tol
            )
        else:
            x, iterations, residuals = solving.solve_perturbed(
                self._problem, self._diagonal_error, columns, tol, x0
            )

        @numerical_context()
        def apply_inverse(gradient: Any) -> Any:
            columns = self._validate_columns(gradient, "the gradient of x")[0]
            return validation.restore_shape(
                solving.solve_columns(self._problem, columns, tol, null_tol=1)[0], shape
            )

        residuals = validation.restore_shape(residuals[None], shape)
        x = self._convert_result(validation.restore_shape(x, shape), b, apply_inverse)
        return Solution(x, iterations, residuals.squeeze(max(residuals.ndim - 2, 0))[()])

    @numerical_context()
    def compute_eigenpairs(
        self, k: int, normalized: bool = False, tol: float = 1e-6
    ) -> tuple[FloatArray, FloatArray]:
        """Return the ``k`` smallest eigenvalues and their eigenvectors.

        Parameters
        ----------
        k : int
            Between 1 and n.
        normalized : bool
            Whether to use D^−½ L D^−½ instead of L.
        tol : float
            The bound on each residual ‖Lv − λv‖. Unless ``normalized``, it is multiplied by the median degree
            if that is below 1, and it must exceed the rounding error of about 1e-14 times the largest degree.

        Returns
        -------
        values : ndarray of shape (k,)
            In ascending order, with one exact zero for each component that has no shift.
        vectors : ndarray of shape (n, k)
            Orthonormal columns.

        Raises
        ------
        ConvergenceError
            If ``tol`` is not reached.

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Laplacian([[0, 1, 0], [1, 0, 1], [0, 1, 0]]).compute_eigenpairs(2)[0].round(6)
        array([0., 1.])
        """
        size, tol = self.shape[0], validation.validate_tolerance(tol, "tol", np.inf)
        if not isinstance(k, Integral) or not 1 <= k <= size:
            raise ValueError(f"k must be an integer between 1 and the number of nodes, {size}, got {k!r:.80}")
        if normalized not in (True, False):
            raise ValueError(f"normalized must be True or False, got {normalized!r:.80}")
        mass, tol = (
            (self.degrees, tol) if normalized else (np.ones(size), tol * min(self._system.edges.unit, 1))
        )
        return find_smallest_eigenpairs(self._build_problem, self.shift, mass, int(k), tol)

    @numerical_context()
    def green(self, columns: Any, tol: float = 1e-8) -> FloatArray:
        """Return columns of the inverse of L, or of its pseudo-inverse if it is singular.

        Parameters
        ----------
        columns : int or array_like of int
        tol : float
            Bounds the estimated error at every node, relative to the largest entry of the column.

        Returns
        -------
        ndarray of shape (n, *columns.shape)

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Laplacian([[0, 1], [1, 0]]).green(0).round(6)
        array([ 0.25, -0.25])
        """
        problem, columns = self._problem, validation.validate_nodes(columns, self.shape[0], "columns")
        criterion = Criterion(State.measure_error, validation.validate_tolerance(tol, "tol"))
        count = columns.size
        units = sparse.csc_array(
            (np.ones(count), columns.ravel(), np.arange(count + 1)), (problem.size, count)
        )
        result = solving.apply_pseudoinverse(
            problem, units, lambda workspace, b, x: problem.solve(workspace, x, criterion, b)
        )
        return result.reshape(problem.size, *columns.shape)

    @numerical_context()
    def resistance(self, first: Any, second: Any, *, rtol: float | None = None, seed: int = 0) -> Any:
        """Return effective resistances. A shift is a conductance from each node to a common ground.

        Parameters
        ----------
        first, second : int or array_like of int
            The two nodes of each pair. They are broadcast together.
        rtol : float, optional
            By default each pair takes one solve. With ``rtol``, any number of pairs share 8 ÷ rtol² solves
            (Spielman and Srivastava, 2011), and at least about 95% of the results have a relative error below it.
        seed : int
            The seed of the random projection.

        Returns
        -------
        float or ndarray
            Infinite where no current can flow.

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Laplacian([[0, 2, 0], [2, 0, 2], [0, 2, 0]]).resistance(0, [1, 2]).round(6)
        array([0.5, 1. ])
        """
        first, second = np.broadcast_arrays(
            validation.validate_nodes(first, self.shape[0], "first"),
            validation.validate_nodes(second, self.shape[0], "second"),
        )
        rtol = None if rtol is None else validation.validate_tolerance(rtol, "rtol")

        def get_problem(regularization: float) -> DirichletProblem:
            return (
                self._build_problem(self.shift, regularization=regularization)
                if regularization
                else self._problem
            )

        return compute_resistances(get_problem, first.ravel(), second.ravel(), rtol, seed).reshape(
            first.shape
        )[()]

    def interpolate(
        self,
        rows: Any,
        values: Any,
        tol: float = 1e-8,
        x0: Any = None,
        *,
        unreached: Literal["raise", "nan"] = "raise",
    ) -> FloatArray:
        """Return the harmonic function f, which has ``f[rows] = values`` and L f = 0 at all other nodes.

        Parameters
        ----------
        rows : array_like of int
        values : array_like of shape (len(rows),) or (len(rows), m)
        tol : float
            Bounds the estimated error at every node, relative to the largest value of the column.
        x0 : array_like, optional
            An initial guess with the shape of the result.
        unreached : {"raise", "nan"}
            Whether a component with no shift and none of ``rows`` raises ``ValueError`` or is filled with NaN.

        Returns
        -------
        ndarray of shape (n,) or (n, m)

        Examples
        --------
        >>> import sparseharmonic as sh
        >>> sh.Laplacian([[0, 1, 0], [1, 0, 3], [0, 3, 0]]).interpolate([0, 2], [0, 4]).round(6)
        array([0., 3., 4.])
        """
        if unreached not in ("raise", "nan"):
            raise ValueError(f"unreached must be 'raise' or 'nan', got {unreached!r:.80}")
        interpolator = self.interpolator(rows)
        if len(nodes := interpolator.unreached) and unreached == "raise":
            raise ValueError(
                f"{len(nodes)} of the nodes, such as node {nodes[0]}, have no path to any of the rows: "
                "give a value in each connected component, or pass unreached='nan'"
            )
        result = interpolator.extend(values, tol, x0)
        result.swapaxes(0, max(result.ndim - 2, 0))[nodes] = np.nan
        return result

    def interpolator(
        self, rows: Any, weights: Any = np.inf, power: int = 1, *, negligible: float = 0
    ) -> Interpolator:
        """Prepare the minimisation of fᵀ L f + Σ weights × degree × (f − values)² for many sets of values.

        Parameters
        ----------
        rows : array_like of int
            The nodes at which values are given.
        weights : float or array_like
            Positive penalty weights. An infinite weight fixes the value.
        power : {1, 2}
            With 2, L D⁻¹ L replaces L, which gives a smoother f. The shift must then be positive everywhere.
        negligible : float
            A cluster whose cut is below this fraction of its total degree gets arbitrary values instead of
            causing a ``ConvergenceError``.

        Returns
        -------
        Interpolator
        """
        if power not in (1, 2):
            raise ValueError(f"power must be 1 or 2, got {power!r:.80}")
        if power == 2 and not (self.shift > 0).all():
            raise ValueError("power=2 needs a positive shift at every node, such as 1e-4 times its degree")
        constraints = validation.validate_constraints(rows, weights, self.shape[0])
        problem = self._build_problem(self.shift, *constraints, power, negligible)
        if power == 2 and CapacitanceInterpolator.is_faster(problem):
            return CapacitanceInterpolator(problem, self._problem)
        return Interpolator(problem)

    @numerical_context()
    def aspreconditioner(self) -> LinearOperator:
        """Return a symmetric positive definite approximate inverse, as ``M`` for SciPy's iterative solvers."""
        apply_inverse = solving.build_approximate_inverse(self._problem)

        @numerical_context()
        def apply(b: Any) -> FloatArray:
            if np.iscomplexobj(b):
                return apply(b.real) + 1j * apply(b.imag)
            columns, shape = validation.validate_columns(b, self.shape[0], "the vector")
            return validation.restore_shape(apply_inverse(columns), shape)

        def apply_to_vectors(b: Any) -> FloatArray:
            return apply(b[..., None])[..., 0]

        return LinearOperator(self.shape, apply_to_vectors, apply_to_vectors, apply, float, apply)

    def dot(self, x: Any) -> Any:
        """Return L × ``x``. A tensor gives a differentiable tensor, and an operator or a scalar gives an operator."""
        if isinstance(x, LinearOperator) or np.isscalar(x):
            return super().dot(x)
        return self._convert_result(self._multiply(x), x, self._multiply)

    def __matmul__(self, x: Any) -> Any:
        return self.dot(x) if is_tensor(x) else super().__matmul__(x)

    def __rmatmul__(self, x: Any) -> Any:
        if not is_tensor(x):
            return super().__rmatmul__(x)
        return self.dot(x) if x.ndim < 2 else self.dot(x.mT).mT

    def __repr__(self) -> str:
        return f"Laplacian({self._graph!r}{'' if self.device == 'cpu' else f', device={self.device!r}'})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Factors, device memory and workspaces are not pickled, but rebuilt on demand."""
        state = {"shift": self.shift, "_diagonal_error": self._diagonal_error}
        return (
            partial(Laplacian, device=self.device, arrays=self.arrays()),
            (self._graph, 0, self._solver),
            state,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def _matmat(self, X: Any) -> Any:
        return self.dot(X)

    def _adjoint(self) -> "Laplacian":
        return self

    _transpose = _adjoint

    def _multiply(self, x: Any) -> Any:
        if not is_tensor(x) and np.iscomplexobj(x):
            return self.dot(np.real(x)) + 1j * self.dot(np.imag(x))
        columns, shape = self._validate_columns(x, "x")
        product = solving.multiply_columns(self._problem, columns)
        if self._diagonal_error is not None:
            product += self._backend.upload(self._diagonal_error[:, None] * columns)
        return validation.restore_shape(product, shape)

    def _validate_columns(self, values: Any, name: str, shape: Any = None) -> tuple[Any, tuple[int, ...]]:
        keep_tensor = self.device != "cpu" and self._diagonal_error is None
        return validation.validate_columns(values, self.shape[0], name, shape, keep_tensor=keep_tensor)

    def _convert_result(self, result: Any, argument: Any, apply_map: Any) -> Any:
        """Return ``result`` as an array of the same library as ``argument``."""
        if not is_tensor(argument):
            return result if isinstance(result, np.ndarray) else self._backend.download(result)
        from sparseharmonic.backends.autograd import attach_gradient

        return attach_gradient(result, argument, apply_map)

    def _replace_diagonal(self, shift: FloatArray, diagonal_error: FloatArray | None) -> "Laplacian":
        other = object.__new__(type(self))
        other.__dict__.update(vars(self), shift=np.broadcast_to(shift, self.shape[0]))
        other.__dict__.pop("_problem", None)
        other._diagonal_error = (
            diagonal_error if diagonal_error is not None and diagonal_error.any() else None
        )
        return other

    def _build_problem(self, *arguments: Any, **options: Any) -> DirichletProblem:
        return DirichletProblem(self._graph, self._system, self._backend, *arguments, **options)

    @cached_property
    def _problem(self) -> DirichletProblem:
        return self._build_problem(self.shift)


def _freeze_graph(graph: Graph, *, is_shared: bool = False) -> Graph:
    """Return a shallow copy with read-only weights. Writable arrays are copied if the caller can reach them."""

    def freeze_array(array: Any) -> Any:
        array = array.copy() if is_shared and array.flags.writeable else array.view()
        array.flags.writeable = False
        return array

    graph, weights = copy.copy(graph), copy.copy(graph.weights)
    arrays = weights.data, weights.indices, weights.indptr
    weights.data, weights.indices, weights.indptr = map(freeze_array, arrays)
    graph.weights = weights
    return graph
