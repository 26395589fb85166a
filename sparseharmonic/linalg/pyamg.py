"""pyamg's aggregation multigrid as the preconditioner, for an independent check of ``AMGSolver``."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
from scipy import sparse

from sparseharmonic.linalg.base import Solver
from sparseharmonic.linalg.direct import DirectSystem, Factor


@dataclass(frozen=True)
class PyamgSolver(Solver):
    def __post_init__(self) -> None:
        try:
            import_module("pyamg")
        except ImportError as error:
            raise ImportError("solver='pyamg' needs pyamg: pip install 'sparseharmonic[pyamg]'") from error

    def prepare(self, weights: sparse.csr_array) -> DirectSystem:
        return _PyamgSystem(weights)


class _PyamgSystem(DirectSystem):
    max_penalty = 1.0

    def factorize(self, matrix: sparse.csc_array) -> Factor:
        from pyamg import smoothed_aggregation_solver

        # Prolongation smoothing would cause fill-in on kNN graphs, and uses NumPy's global random state.
        hierarchy = smoothed_aggregation_solver(
            sparse.csr_array(matrix),
            B=self.sqrt_degrees[:, None].copy(),
            smooth=None,
            strength=("classical", {"theta": 0.5}),
            improve_candidates=None,
            coarse_solver="splu",
            max_levels=30,
        )
        cycle = hierarchy.aspreconditioner()
        return lambda block: np.column_stack([cycle @ np.ascontiguousarray(column) for column in block.T])
