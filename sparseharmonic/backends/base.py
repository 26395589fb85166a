"""The interface between the solver's algorithms and a device.

A *block* is a row-major array of shape (rows, width) on the device, which holds up to 16 columns. Its padding
columns are zero. Reductions return a float64 NumPy array with one value for each of the ``width`` columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from scipy import sparse

from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray

#: A NumPy array or a PyTorch tensor. Shared code uses only the indexing and arithmetic that both support.
Array = Any
#: Reads its first argument, and overwrites its second.
LinearMap = Callable[[Array, Array], object]

MAX_WIDTH = 16


class Level(NamedTuple):
    """One graph of a multigrid hierarchy, on the host. An aggregate's rows are consecutive and in one row block."""

    indptr: IntArray
    lower_start: IntArray  # of each row's edges to earlier rows of its row block, which are stored last
    indices: IntArray  # padded at the end, for prefetching
    weights: FloatArray  # the transition matrix P: edge weight ÷ the row's degree
    row_sums: FloatArray  # of P
    is_boundary: BoolArray  # whether the row has an edge to another row block
    degrees: FloatArray  # the total degree of the nodes that the row represents
    aggregates: IntArray  # the row on the next level; −1 for a row without edges, and on the last level
    bounds: IntArray  # of the row blocks, which are the units of parallel work


class Coefficients(NamedTuple):
    """The per-row values of a level that depend on the shift, in the precision of the level."""

    shift: FloatArray
    inverse_diagonal: FloatArray
    restriction: FloatArray  # the row's weight in the coarse right-hand side of its aggregate
    prolongation: FloatArray  # the weight of its aggregate's correction


class Operator(ABC):
    """The matrix N = diag(row_sums + shift) − P of a level.

    It is applied to differences between neighbours, which keeps smooth vectors accurate in float32.
    """

    @abstractmethod
    def apply(self, x: Array, out: Array) -> None:
        """Set ``out = N x``."""

    @abstractmethod
    def apply_with_dot(self, x: Array, out: Array) -> FloatArray:
        """Set ``out = N x``, and return Σ degrees × x × out."""

    @abstractmethod
    def compute_residual(self, b: Array, x: Array, out: Array, scale: float) -> None:
        """Set ``out = b − scale × N x``."""


class Smoother(ABC):
    """The smoother of a level, and its transfers to and from the next. Postsmoothing is the adjoint of presmoothing."""

    @abstractmethod
    def presmooth(self, b: Array, x: Array, residual: Array) -> None:
        """Smooth N x = b from a zero initial guess, and set ``residual = b − N x``. It may be the block ``b``."""

    @abstractmethod
    def restrict(self, residual: Array, coarse: Array) -> None:
        """Set ``coarse`` to the weighted sum of ``residual`` over each aggregate."""

    @abstractmethod
    def prolong(self, coarse: Array, x: Array, scale: float, accumulate: bool, scratch: Array) -> None:
        """Set or add to ``x`` the interpolant of ``scale × coarse``, and prepare ``scratch`` for ``postsmooth``."""

    @abstractmethod
    def postsmooth(self, b: Array, x: Array, scratch: Array) -> None:
        """Smooth N x = b in place, directly after ``prolong``."""


class Backend(ABC):
    """Array operations on one device. An instance may cache device copies of the levels of one graph."""

    #: The fixed cost of visiting a level, in units of the cost of one edge.
    visit_cost: int
    #: Whether operations run on the package's threads. If not, workspaces are kept between calls for ``capture``.
    is_threaded: ClassVar[bool]

    @abstractmethod
    def upload(self, array: Any, dtype: Any = None) -> Array:
        """Return a C-contiguous device array, which may share memory with ``array``."""

    @abstractmethod
    def download(self, array: Array) -> Any:
        """Return a NumPy array, which may share memory with ``array``."""

    @abstractmethod
    def allocate(self, row_count: int, column_count: int, dtype: Any) -> Array:
        """Return a zero matrix."""

    @abstractmethod
    def set_items(self, array: Array, key: Any, values: Any) -> None:
        """Set ``array[key] = values``, converting ``values`` to the dtype and device of ``array``."""

    @abstractmethod
    def fill_zero(self, block: Array) -> None:
        """Set ``block`` to zero."""

    @abstractmethod
    def copy_columns(
        self,
        source: Array,
        target: Array,
        source_columns: slice | None = None,
        target_start: int = 0,
        *,
        rows: Array = None,
        row_scale: Array = None,
        column_scale: FloatArray | None = None,
    ) -> None:
        """Write ``source[rows, source_columns]`` times the scales into ``target``, from column ``target_start``.

        Both matrices are C-contiguous. They may be the same if ``rows`` is None.
        """

    @abstractmethod
    def map_rows[Result](self, function: Callable[[slice], Result], row_count: int) -> list[Result]:
        """Call ``function`` on the slices of a partition of the rows that depends only on ``row_count``."""

    @abstractmethod
    def compute_dot(self, a: Array, b: Array, weights: Array) -> FloatArray:
        """Return Σ weights × a × b."""

    @abstractmethod
    def compute_squared_norm(self, x: Array, weights: Array) -> FloatArray:
        """Return Σ (weights × x)²."""

    @abstractmethod
    def compute_max_abs(self, x: Array) -> FloatArray:
        """Return the maximum of ``|x|``, which is not finite if any entry of the column is not."""

    @abstractmethod
    def update_direction(self, beta: float | FloatArray, z: Array, p: Array) -> None:
        """Set ``p = z + beta × p``."""

    @abstractmethod
    def update_solution(
        self, alpha: FloatArray, p: Array, q: Array, x: Array, r: Array, weights: Array
    ) -> FloatArray | None:
        """Set ``x += alpha × p`` and ``r −= alpha × q``. Return Σ (weights × r)² if that costs no extra pass."""

    @abstractmethod
    def prepare_operator(self, level: Level, shift: FloatArray) -> Operator:
        """Return the operator of ``level``, for blocks in the level's precision."""

    @abstractmethod
    def prepare_smoother(self, level: Level, coefficients: Coefficients) -> Smoother:
        """Return the smoother of ``level``, for blocks in the level's precision."""

    @abstractmethod
    def prepare_sparse_product(self, matrix: sparse.csr_array, accumulate: bool = False) -> LinearMap:
        """Return a function that sets or adds to a block ``matrix`` times another, in the matrix's precision."""

    @abstractmethod
    def prepare_dense_solve(self, upper: FloatArray, pivots: FloatArray, degrees: FloatArray) -> LinearMap:
        """Return a function that solves Uᵀ diag(pivots) U x = degrees × b in float64, for a unit triangular U."""

    def capture(self, function: LinearMap) -> LinearMap:
        """Return an equivalent of ``function``, which must launch the same operations on every call."""
        return function
