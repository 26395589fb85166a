"""The parts of a multigrid hierarchy that depend on the shift.

Aggregates ignore the shift, so a row with a large shift would fix its whole aggregate. Each row therefore receives
only the fraction p = row_sum ÷ (row_sum + shift) of its aggregate's correction. The coarse shift is that of the
Galerkin operator, Σ degree × p × P(1 − p). Coarse weights omit the Galerkin factors pᵢpⱼ ≤ 1, so the coarse operator
is never smaller than the Galerkin one, and the cycle stays positive definite.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import Coefficients, Level
from sparseharmonic.backends.block_executor import Job, capture_call, fork_job, run_blocks
from sparseharmonic.backends.cpu_kernels import ONE

MIN_SHIFT = 1e-300


class CoarseOperators(NamedTuple):
    coefficients: list[Coefficients]  # of each level but the last
    shift: FloatArray  # of the last level
    upper: FloatArray | None  # with ``pivots``, the factors of the last level, or None if it is diagonal
    pivots: FloatArray
    min_eigenvalue: float  # an estimate, which is 0 or NaN if a weight has underflowed


def build_coarse_operators(levels: list[Level], shift: FloatArray) -> CoarseOperators:
    coefficients, minima = [], [1.0]
    for level, coarse in pairwise(levels):
        vectors = Coefficients(*np.empty((4, len(shift)), level.weights.dtype))
        complement, block_minima = np.empty(len(shift), level.weights.dtype), np.empty(len(level.bounds))
        arguments: tuple[Any, ...] = (
            level.row_sums,
            shift,
            vectors.shift,
            vectors.inverse_diagonal,
            vectors.prolongation,
        )
        run_blocks(_compute_diagonal, level.bounds, *arguments, complement, block_minima)
        shift = np.zeros(len(coarse.degrees))
        arguments = level.indptr, level.indices, level.weights, level.degrees, level.aggregates
        outputs = vectors.restriction, shift
        run_blocks(
            _restrict_shift,
            level.bounds,
            *arguments,
            coarse.degrees,
            vectors.prolongation,
            complement,
            *outputs,
        )
        coefficients.append(vectors)
        minima.append(block_minima[:-1].min())  # A diagonal entry is the Rayleigh quotient of an aggregate.
    last = levels[-1]
    if not len(last.weights):
        return CoarseOperators(coefficients, shift, None, shift, np.min([*minima, shift.min()]))
    upper, pivots, solution = np.zeros((len(shift),) * 2), last.degrees * shift, last.degrees.copy()
    _factorize_dense(last.indptr, last.indices, last.weights, last.degrees, upper, pivots, solution)
    return CoarseOperators(coefficients, shift, upper, pivots, np.min([*minima, 1 / solution.max()]))


# fmt: off
@jit_kernel
def _compute_diagonal(
    row_sums: FloatArray, shift: FloatArray, rounded_shift: FloatArray, inverse_diagonal: FloatArray,
    prolongation: FloatArray, complement: FloatArray, minima: FloatArray, job: Job,
) -> None:
    start, stop, block = fork_job(job, capture_call())
    minimum = 1.0
    for row in range(start, stop):
        diagonal = row_sums[row] + shift[row]
        inverse, minimum = 1 / diagonal, min(minimum, diagonal)
        rounded_shift[row], inverse_diagonal[row] = shift[row], inverse
        prolongation[row], complement[row] = row_sums[row] * inverse, shift[row] * inverse
    minima[block] = minimum


@jit_kernel
def _restrict_shift(
    indptr: IntArray, indices: IntArray, weights: FloatArray, degrees: FloatArray, aggregates: IntArray,
    coarse_degrees: FloatArray, prolongation: FloatArray, complement: FloatArray,
    restriction: FloatArray, coarse_shift: FloatArray, job: Job,
) -> None:
    start, stop, _ = fork_job(job, capture_call())
    for row in range(start, stop):
        restriction[row] = 0
        if aggregates[row] >= 0:
            total = 0.0
            for edge in range(indptr[row], indptr[row + ONE]):
                total += np.float64(weights[edge]) * complement[indices[edge]]
            weight = prolongation[row] * degrees[row] / coarse_degrees[aggregates[row]]
            restriction[row] = weight
            coarse_shift[aggregates[row]] += weight * total + MIN_SHIFT


@jit_kernel
def _factorize_dense(
    indptr: IntArray, indices: IntArray, weights: FloatArray, degrees: FloatArray,
    upper: FloatArray, pivots: FloatArray, solution: FloatArray,
) -> None:
    """Compute D N = Uᵀ diag(pivots) U, and overwrite ``solution`` with (D N)⁻¹ ``solution``.

    On entry ``pivots`` holds the row sums of D N. No step subtracts positive numbers, so the smallest weights keep
    their precision (Grassmann, Taksar and Heyman, 1985).
    """
    size = len(pivots)
    for row in range(size):
        for edge in range(indptr[row], indptr[row + 1]):
            upper[min(row, indices[edge]), max(row, indices[edge])] -= weights[edge] * degrees[row] / 2
    for row in range(size):
        row_sum = pivots[row]
        for column in range(row + 1, size):
            pivots[row] -= upper[row, column]
        for other in range(row + 1, size):
            if upper[row, other]:
                factor = upper[row, other] / pivots[row]
                for column in range(np.uint64(other + 1), np.uint64(size)):
                    upper[other, column] -= factor * upper[row, column]
                pivots[other] -= factor * row_sum
                solution[other] -= factor * solution[row]
                upper[row, other] = factor
        upper[row, row] = 1
    for row in range(size - 1, -1, -1):
        solution[row] /= pivots[row]
        for column in range(row + 1, size):
            solution[row] -= upper[row, column] * solution[column]
# fmt: on
