"""The smallest eigenpairs of a Laplacian, by LOBPCG with the solver's preconditioner, for every backend.

The problem D N x = λ M x, with M = D or M = I, is solved for v = M^½ x. The null space is known, and is deflated.
The basis [X, P] stays orthonormal through its coefficients (Duersch, Shao, Yang and Gu, 2018), so an iteration needs
inner products only with the new directions W, and no product of the matrix with P.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.backends.base import MAX_WIDTH, Array
from sparseharmonic.linalg.base import ConvergenceError
from sparseharmonic.linalg.dirichlet import DirichletProblem
from sparseharmonic.linalg.null_space import NullSpace
from sparseharmonic.linalg.workspace import Workspace

MIN_GUARD_VECTORS = 2
# The dense solver is used for at most this many unknowns, or this many per vector of the block.
MAX_DENSE_SIZE, MIN_ROWS_PER_VECTOR = 200, 5
# The preconditioner's shift, relative to the median degree at first and then to the largest Ritz value.
INITIAL_SHIFT, RELATIVE_SHIFT = 1e-4, 0.02
# Where the eigenvalues are not small, a Chebyshev filter of at most this degree needs a third of the iterations that
# the multigrid cycle needs.
MAX_FILTER_DEGREE, FILTER_GAIN = 60, 1000
# A smaller eigenvalue of the normalised Gram matrix of W marks a linearly dependent direction.
MIN_GRAM_EIGENVALUE = 1e-12
# Beyond this amplification of rounding errors, W is orthonormalised explicitly as well as in its coefficients.
MAX_ERROR_GROWTH = 1e8
# Orthonormality is restored explicitly at this interval. Four intervals without progress end the iteration.
RESTART_ITERATIONS = 30
# Eigenvalues below ``tol`` would not be resolved by it, so residuals must also be this small relative to the largest.
RELATIVE_RESIDUAL, MIN_RESIDUAL = 0.1, 1e-12


def find_smallest_eigenpairs(
    get_problem: Callable[[FloatArray], DirichletProblem],
    shift: FloatArray,
    mass: FloatArray,
    k: int,
    tol: float,
) -> tuple[FloatArray, FloatArray]:
    """Return the eigenpairs of M^−½ (D − W + diag(shift)) M^−½ for M = diag(mass), in the caller's order.

    ``get_problem`` returns the problem for a shift. ``tol`` bounds the residual norms.
    """
    # A shift that is a multiple of M changes only the eigenvalues, but would reduce their relative gaps.
    offset = (shift / mass).min()
    shift = np.where(shift / mass <= offset + 1e-15 * abs(offset), 0, shift - offset * mass)
    problem = get_problem(shift)
    system, labels = problem.system, problem.singular_labels[problem.system.position]
    scale = system.edges.unit / float(np.median(mass))  # the unit of the eigenvalues
    mass = mass / np.median(mass)
    rows = np.flatnonzero(labels >= 0)
    entries = np.sqrt(mass[rows] / np.bincount(labels[rows], mass[rows])[labels[rows]])
    null_basis = sparse.csc_array((entries, (rows, labels[rows])), (problem.size, labels.max() + 1))
    null_count = min(null_basis.shape[1], k)
    values, vectors = np.zeros(k), np.empty((problem.size, k))
    vectors[:, :null_count] = null_basis[:, :null_count].toarray()
    if count := k - null_count:
        block_size = 4 * -(-(count + max(MIN_GUARD_VECTORS, count // 5)) // 4)
        if problem.size - null_count <= max(MAX_DENSE_SIZE, MIN_ROWS_PER_VECTOR * block_size):
            result = _solve_dense(problem, mass, null_basis, count)
        else:
            iteration = _Lobpcg(
                problem, lambda extra: get_problem(shift + extra * system.edges.unit * mass), mass, block_size
            )
            result = iteration.run(count, tol / scale)
        values[null_count:], vectors[:, null_count:], residual = result
        if not residual * scale <= tol:
            raise ConvergenceError(
                f"the eigenpairs did not converge: the largest residual is {residual * scale:.1e}, above {tol:.1e}. "
                "Increase tol, or AMGSolver(max_iterations=...)"
            )
        # A fixed random functional selects the signs, so that they do not depend on the device or the solver.
        functional = np.random.default_rng(0).random(problem.size) - 0.5
        vectors[:, null_count:] *= np.copysign(1, functional @ vectors[:, null_count:])
    return np.maximum(values, 0) * scale + offset, vectors


def _solve_dense(
    problem: DirichletProblem, mass: FloatArray, null_basis: sparse.csc_array, count: int
) -> tuple[FloatArray, FloatArray, float]:
    """Return the eigenpairs above the null space, and the largest residual norm."""
    system, edges = problem.system, problem.system.edges
    weights = sparse.csr_array((edges.data / edges.unit, edges.indices, edges.indptr), (problem.size,) * 2)
    diagonal = weights.sum(axis=1) + (problem.shift * system.degrees)[system.position]
    rows = np.flatnonzero(diagonal)  # This omits the isolated nodes, of which there may be many.
    root = np.sqrt(mass[rows])
    matrix = (np.diag(diagonal[rows]) - weights[rows][:, rows].toarray()) / root / root[:, None]
    deflation = 4 * matrix.max() * (null_basis[rows] @ null_basis[rows].T).toarray()
    values, subvectors = linalg.eigh(matrix + deflation, subset_by_index=(0, count - 1))
    vectors = np.zeros((problem.size, count))
    vectors[rows] = subvectors
    return values, vectors, np.linalg.norm(matrix @ subvectors - subvectors * values, axis=0).max()


class _Lobpcg:
    """The iteration for a block of ``block_size`` vectors, of which the last are guard vectors."""

    def __init__(
        self,
        problem: DirichletProblem,
        get_shifted_problem: Callable[[float], DirichletProblem],
        mass: FloatArray,
        block_size: int,
    ) -> None:
        backend, mass = problem.backend, mass[problem.system.order]
        self._problem, self._backend, self._get_shifted_problem = problem, backend, get_shifted_problem
        self._block_size, self._null_space = block_size, NullSpace(backend, problem.singular_labels, mass)
        self._root = backend.upload(np.sqrt(mass))
        self._inverse_root = 1 / self._root
        self._product_scale = problem.degrees * self._inverse_root
        self._residual_scale = 1 / self._product_scale
        self._basis = backend.allocate(problem.size, 3 * block_size, np.float64)  # [X, P, W]
        self._products = backend.allocate(problem.size, block_size, np.float64)  # A X, the residuals, or A W
        self._projection = np.zeros((0, 0))  # [X, P]ᵀ A [X, P]
        self._error_growth = 1.0  # of rounding errors in the basis and its projection
        self._workspaces: dict[int, Workspace] = {}
        # The filter applies N itself, so it requires M = D.
        self._upper_bound = (
            2 + problem.shift.max() if np.allclose(mass, problem.system.degrees, 1e-12, 0) else np.inf
        )
        self._set_preconditioner(INITIAL_SHIFT)

    def run(self, count: int, tol: float) -> tuple[FloatArray, FloatArray, float]:
        """Return the smallest ``count`` eigenpairs above the null space, and the largest residual norm."""
        problem, backend, size = self._problem, self._backend, self._block_size
        start = np.random.default_rng(0).random((problem.size, size), np.float32) - np.float32(0.5)
        backend.copy_columns(backend.upload(start), self._products)
        self._add_directions(0, np.ones(size))
        values, locked, history = self._update_basis(size, 0), 0, [np.inf] * 4
        for iteration in range(1, problem.system.max_iterations + 1):
            target = min(tol, max(RELATIVE_RESIDUAL * values[count - 1], MIN_RESIDUAL))
            norms = self._compute_residuals(values, locked)
            converged = int(np.argmin(np.append(norms <= target, False)))
            if locked + converged >= count or iteration % RESTART_ITERATIONS == 0:
                values, locked = self._restart(), 0
                norms = self._compute_residuals(values, 0)
                converged = int(np.argmin(np.append(norms <= target, False)))
                history.append(float(norms[:count].max()))
                if converged >= count or not history[-1] < 0.9 * history[-5]:
                    break
            if self._shift > 5 * RELATIVE_SHIFT * values[-1] > 0 or self._shift < 1e-6 * values[-1]:
                self._set_preconditioner(RELATIVE_SHIFT * values[-1])
            locked += converged
            self._add_directions(locked, norms[converged:], values)
            values = self._update_basis(size - locked, locked)
        else:
            values = self._restart()
            norms = self._compute_residuals(values, 0)
        vectors = backend.allocate(problem.size, count, np.float64)
        backend.copy_columns(self._basis, vectors, slice(count), rows=backend.upload(problem.system.position))
        return values[:count], backend.download(vectors), float(norms[:count].max())

    def _set_preconditioner(self, shift: float) -> None:
        self._shift, self._shifted = shift, self._get_shifted_problem(shift)
        self._cycles: dict[int, Any] = {}

    def _split_columns(self, start: int) -> list[tuple[slice, Workspace]]:
        """Split the columns from ``start`` into blocks. Each width has one workspace, whose padding is ignored."""
        blocks = []
        for span in split_range(self._block_size - start, MAX_WIDTH):
            width = Workspace(self._backend, 0, span.stop - span.start).width
            workspace = self._workspaces.setdefault(
                width, Workspace(self._backend, self._problem.size, width)
            )
            blocks.append((slice(start + span.start, start + span.stop), workspace))
        return blocks

    def _store_product(self, workspace: Workspace, x: Array, span: slice) -> None:
        product, columns = self._problem.multiply(workspace, x), slice(span.stop - span.start)
        self._backend.copy_columns(
            product, self._products, columns, span.start, row_scale=self._product_scale
        )

    def _multiply_basis(self, first: int, count: int, *, deflate: bool = False) -> None:
        """Store the products of ``count`` basis vectors from column ``first`` in the last columns of ``_products``."""
        offset = first - (self._block_size - count)
        for span, workspace in self._split_columns(self._block_size - count):
            x, columns = workspace.get_block("x", np.float64), slice(span.start + offset, span.stop + offset)
            self._backend.copy_columns(self._basis, x, columns, row_scale=self._inverse_root)
            if deflate:
                self._store_deflated(x, span, columns.start)
            self._store_product(workspace, x, span)

    def _store_deflated(self, x: Array, span: slice, first: int) -> None:
        self._null_space.project_out(x)
        self._backend.copy_columns(x, self._basis, slice(span.stop - span.start), first, row_scale=self._root)

    def _compute_residuals(self, values: FloatArray, start: int) -> FloatArray:
        """Store A X − X Λ for the columns from ``start``, and return their norms."""
        self._multiply_basis(start, self._block_size - start)
        columns, backend = slice(start, self._block_size), self._backend
        device_values = backend.upload(values[columns])

        def subtract_rows(rows: slice) -> FloatArray:
            residuals = self._products[rows, columns]
            residuals -= self._basis[rows, columns] * device_values
            return backend.download((residuals.T @ residuals).diagonal())

        return np.sqrt(np.sum(backend.map_rows(subtract_rows, self._problem.size), axis=0))

    def _add_directions(self, start: int, norms: FloatArray, values: FloatArray | None = None) -> None:
        """Append the preconditioned residuals from column ``start`` to the basis, and store their products."""
        backend, dtype = self._backend, self._shifted.dtype
        for span, workspace in self._split_columns(start):
            r, x = workspace.get_block("r", dtype), workspace.get_block("x", np.float64)
            scale = 1 / np.maximum(norms[span.start - start : span.stop - start], 1e-300)
            backend.copy_columns(self._products, r, span, row_scale=self._residual_scale, column_scale=scale)
            if values is not None and (degree := self._get_filter_degree(values[-1])) <= MAX_FILTER_DEGREE:
                z = self._apply_filter(
                    workspace, r, np.resize(values[span], workspace.width), values[-1], int(degree)
                )
            else:
                if workspace.width not in self._cycles:
                    self._cycles[workspace.width] = self._shifted.preconditioner.bind(workspace, dtype)
                self._cycles[workspace.width](r, z := workspace.get_block("z", dtype))
            backend.copy_columns(z, x)
            self._store_deflated(x, span, len(self._projection) + span.start - start)
            self._store_product(workspace, x, span)

    def _get_filter_degree(self, lower: float) -> float:
        """Return the degree at which the Chebyshev polynomial of [lower, upper] is FILTER_GAIN at zero."""
        if not 0 < lower < self._upper_bound / 2 < np.inf:
            return np.inf
        return np.ceil(np.arccosh(FILTER_GAIN) / (2 * np.arctanh(np.sqrt(lower / self._upper_bound))))

    def _apply_filter(
        self, workspace: Workspace, r: Array, values: FloatArray, lower: float, degree: int
    ) -> Array:
        """Return a multiple of C(N) x − C(λ) x for the Chebyshev polynomial C, from the residual r = N x − λ x.

        The recurrence is run on this difference, so float32 suffices. Step j is scaled by 1 ÷ C_j−1(λ).
        """
        problem, backend, dtype = self._problem, self._backend, self._shifted.dtype
        center, radius = (self._upper_bound + lower) / 2, (self._upper_bound - lower) / 2
        operator = backend.prepare_operator(problem.system.get_finest_level(dtype), problem.shift - center)
        scales = np.cosh(np.arange(degree)[:, None] * np.arccosh(np.maximum((center - values) / radius, 1)))
        scales = np.vstack([0 * values, scales[:1] / 2, scales[1:]])
        previous, current, product = (workspace.get_block(name, dtype) for name in ("p", "q", "z"))
        backend.copy_columns(r, current)
        for step in range(2, degree + 1):
            operator.apply(current, product)
            backend.update_direction(-scales[step - 2] / scales[step], r, previous)
            backend.update_direction(-2 / radius * scales[step - 1] / scales[step], previous, product)
            previous, current, product = current, product, previous
        return current

    def _restart(self) -> FloatArray:
        """Discard P, and repeat the Rayleigh–Ritz step on X with explicit inner products."""
        self._projection, self._error_growth = np.zeros((0, 0)), 1.0
        self._multiply_basis(0, self._block_size, deflate=True)
        return self._update_basis(self._block_size, 0)

    def _update_basis(self, new_count: int, locked: int) -> FloatArray:
        """Do a Rayleigh–Ritz step on [X, P, W], where W has ``new_count`` columns. Return the Ritz values."""
        size, old_count = self._block_size, len(self._projection)
        orthonormal, stiffness = self._orthonormalize_directions(new_count)
        if self._error_growth * _measure_growth(orthonormal[:old_count]) > MAX_ERROR_GROWTH:
            self._transform_basis(orthonormal, old_count)
            self._multiply_basis(old_count, orthonormal.shape[1], deflate=True)
            orthonormal, stiffness = self._orthonormalize_directions(orthonormal.shape[1])
        transform = np.hstack([np.eye(len(orthonormal), old_count), orthonormal])
        matrix = np.hstack([np.vstack([self._projection, stiffness[:old_count].T]), stiffness])
        matrix = transform.T @ ((matrix + matrix.T) / 2) @ transform
        values, vectors = np.linalg.eigh(matrix)
        # P spans the part of the previous active X that is orthogonal to the new X.
        directions = vectors[:, size:] @ np.linalg.qr(vectors[locked:size, size:].T)[0]
        vectors = np.hstack([vectors[:, :size], directions])
        self._projection = vectors.T @ matrix @ vectors
        self._transform_basis(coefficients := transform @ vectors, 0)
        self._error_growth *= _measure_growth(coefficients[:old_count])
        return values[:size]

    def _orthonormalize_directions(self, count: int) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients in S = [X, P, W] of an orthonormal complement of [X, P], and Sᵀ A W."""
        backend, old_count = self._backend, len(self._projection)
        basis = self._basis[:, : old_count + count]
        factors = basis[:, old_count:], self._products[:, self._block_size - count :]

        def multiply_rows(rows: slice) -> list[FloatArray]:
            return [backend.download(basis[rows].T @ factor[rows]) for factor in factors]

        gram, stiffness = np.sum(backend.map_rows(multiply_rows, len(basis)), axis=0)
        overlap, scale = gram[:old_count], 1 / np.sqrt(np.maximum(gram[old_count:].diagonal(), 1e-300))
        squares, rotation = np.linalg.eigh((gram[old_count:] - overlap.T @ overlap) * scale * scale[:, None])
        is_kept = (squares > MIN_GRAM_EIGENVALUE) | (old_count == 0)
        rotation = scale[:, None] * rotation[:, is_kept] / np.sqrt(np.maximum(squares[is_kept], 1e-16))
        return np.vstack([-overlap @ rotation, rotation]), stiffness

    def _transform_basis(self, coefficients: FloatArray, first: int) -> None:
        """Overwrite the basis from column ``first`` with its product with ``coefficients``."""
        (source_count, target_count), factor = coefficients.shape, self._backend.upload(coefficients)

        def transform_rows(rows: slice) -> None:
            self._basis[rows, first : first + target_count] = self._basis[rows, :source_count] @ factor

        self._backend.map_rows(transform_rows, self._problem.size)


def _measure_growth(coefficients: FloatArray) -> float:
    """Estimate the factor by which combining vectors with ``coefficients`` amplifies errors in their inner products."""
    return float(np.square(coefficients).sum(axis=0).max(initial=1))
