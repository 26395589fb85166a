"""Linear systems and eigenpairs of graph Laplacians."""

from sparseharmonic.linalg.aggregation import normalize_degrees
from sparseharmonic.linalg.auto import AutoSolver
from sparseharmonic.linalg.base import ConvergenceError, Solver
from sparseharmonic.linalg.cholmod import CholmodSolver
from sparseharmonic.linalg.interpolation import Interpolator
from sparseharmonic.linalg.laplacian import Laplacian
from sparseharmonic.linalg.multigrid import AMGSolver
from sparseharmonic.linalg.validation import SOLVERS

__all__ = [
    "SOLVERS",
    "AMGSolver",
    "AutoSolver",
    "CholmodSolver",
    "ConvergenceError",
    "Interpolator",
    "Laplacian",
    "Solver",
    "normalize_degrees",
]
