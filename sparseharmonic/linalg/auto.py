"""Selection of a solver from the graph."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sparseharmonic._utils.cache import Arrays
from sparseharmonic.linalg.base import Solver, System
from sparseharmonic.linalg.cholmod import CholmodSystem, is_cholmod_installed
from sparseharmonic.linalg.multigrid import AMGSolver

# A factor is faster than multigrid only if it has at most this many entries per entry of the matrix.
MAX_FILL_RATIO = 2.0
# The symbolic analysis can cost as much as a whole multigrid solve. It is tried only on graphs with at most
# MAX_SMALL_ENTRIES stored weights, and on nearly acyclic ones, whose factors are almost always small.
MAX_SMALL_ENTRIES, MAX_ENTRIES, MAX_MEAN_DEGREE = 5000, 100_000, 3
# With a larger ratio between weights, a factor loses the smallest ones to rounding.
MAX_WEIGHT_RATIO = 1e10


@dataclass(frozen=True)
class AutoSolver(Solver):
    """CHOLMOD if it is installed and both the graph and its factor are small, and otherwise multigrid."""

    def prepare(self, weights: sparse.csr_array) -> System:
        if (
            weights.nnz <= np.clip(MAX_MEAN_DEGREE * weights.shape[0], MAX_SMALL_ENTRIES, MAX_ENTRIES)
            and weights.data.min(initial=np.inf) >= weights.data.max(initial=0) / MAX_WEIGHT_RATIO
            and is_cholmod_installed()
        ):
            system, limit = CholmodSystem(weights, "amd"), MAX_FILL_RATIO * (weights.nnz + weights.shape[0])
            if system.count_factor_entries(limit) <= limit:
                return system
        return AMGSolver().prepare(weights)

    def restore(self, weights: sparse.csr_array, arrays: Arrays) -> System:
        return AMGSolver().restore(weights, arrays) if "order" in arrays else self.prepare(weights)
