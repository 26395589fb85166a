"""The PyTorch backend. Tensor operations run on any device; on a GPU, ``cuda.py`` replaces the slowest."""

from collections.abc import Callable
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.backends.base import Array, Backend, Coefficients, Level, LinearMap, Operator, Smoother

# The reciprocal roots of the quadratic Chebyshev polynomial on [0.5, 2], the upper part of the spectrum of D⁻¹N.
# Triton passes scalars as float32, so other values would make the float64 cycle asymmetric.
JACOBI_WEIGHTS = [float(np.float32(1 / (1.25 + sign * 0.75 * 0.5**0.5))) for sign in (1, -1)]


class CsrMatrix:
    """A sparse matrix on a device. ``torch.sparse`` cannot multiply differences, nor fuse the vector updates."""

    def __init__(self, indptr: Array, indices: Array, data: Array) -> None:
        self.indptr, self.indices, self.data = indptr, indices, data

    def multiply(self, x: Array, out: Array, scale: float = 1.0, accumulate: bool = False) -> None:
        """Set or add to ``out`` the product ``scale × A x``."""
        terms = x.index_select(0, self.indices).mul_(scale * self.data[:, None])
        (out if accumulate else out.zero_()).index_add_(0, self._rows, terms)

    def apply_laplacian(
        self, shift: Array, x: Array, out: Array, b: Array = None, scale: float = 1.0, step: Array = None
    ) -> None:
        """With y = shift × x + Σ a (x − x_j), set ``out`` to y, to b − scale × y, or to x + scale × step × (b − y)."""
        terms = x.index_select(0, self._rows).sub_(x.index_select(0, self.indices)).mul_(self.data[:, None])
        product = (x * shift[:, None]).index_add_(0, self._rows, terms)
        if b is None:
            out.copy_(product)
        elif step is None:
            torch.sub(b, product, alpha=scale, out=out)
        else:
            torch.addcmul(x, step[:, None], b - product, value=scale, out=out)

    @cached_property
    def _rows(self) -> Array:
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.data))


class TorchOperator(Operator):
    def __init__(self, backend: "TorchBackend", level: Level, shift: FloatArray) -> None:
        self._backend, self._degrees = backend, backend.upload_cached(level.degrees)
        matrix = backend.upload_level(level)
        self.apply_laplacian = partial(matrix.apply_laplacian, backend.upload(shift, level.weights.dtype))

    def apply(self, x: Array, out: Array) -> None:
        self.apply_laplacian(x, out)

    def apply_with_dot(self, x: Array, out: Array) -> FloatArray:
        self.apply_laplacian(x, out)
        return self._backend.compute_dot(x, out, self._degrees)

    def compute_residual(self, b: Array, x: Array, out: Array, scale: float) -> None:
        self.apply_laplacian(x, out, b, scale)


class ChebyshevSmoother(Smoother):
    """Two weighted Jacobi steps, in which all rows are independent."""

    def __init__(self, backend: "TorchBackend", level: Level, coefficients: Coefficients) -> None:
        self._apply_laplacian = TorchOperator(backend, level, coefficients.shift).apply_laplacian
        self._inverse_diagonal = backend.upload(coefficients.inverse_diagonal)
        self._first_step = JACOBI_WEIGHTS[0] * self._inverse_diagonal[:, None]
        aggregates = backend.upload_cached(level.aggregates)  # They are sorted, so the −1 entries come first.
        rows = torch.arange(len(aggregates) + 1, device=backend.device)
        first_rows = torch.searchsorted(aggregates, rows[: int(level.aggregates[-1]) + 2].int())
        skipped = int(first_rows[0])
        self._restriction = backend.matrix_type(
            first_rows - skipped, rows[skipped:-1].int(), backend.upload(coefficients.restriction[skipped:])
        )
        self._prolongation = backend.matrix_type(
            (rows - skipped).clamp(min=0),
            aggregates[skipped:],
            backend.upload(coefficients.prolongation[skipped:]),
        )

    def presmooth(self, b: Array, x: Array, residual: Array) -> None:
        self._apply_laplacian(b * self._first_step, x, b, JACOBI_WEIGHTS[1], self._inverse_diagonal)
        self._apply_laplacian(x, residual, b)

    def restrict(self, residual: Array, coarse: Array) -> None:
        self._restriction.multiply(residual, coarse)

    def prolong(self, coarse: Array, x: Array, scale: float, accumulate: bool, scratch: Array) -> None:
        if scale:
            self._prolongation.multiply(coarse, x, scale, accumulate)

    def postsmooth(self, b: Array, x: Array, scratch: Array) -> None:
        self._apply_laplacian(x, scratch, b, JACOBI_WEIGHTS[1], self._inverse_diagonal)
        self._apply_laplacian(scratch, x, b, JACOBI_WEIGHTS[0], self._inverse_diagonal)


class TorchBackend(Backend):
    visit_cost, is_threaded = 5000, False
    matrix_type = CsrMatrix

    def __init__(self, device: str) -> None:
        self.device = torch.empty(0, device=device).device  # This resolves "cuda" to the current GPU.
        self._uploads: dict[int, tuple[Any, Array]] = {}

    def upload(self, array: Any, dtype: Any = None) -> Array:
        if not isinstance(array, torch.Tensor):
            array = np.require(array, requirements=["C", "W"])
            array = torch.from_numpy(array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array)
        return array.detach().to(self.device, _get_torch_dtype(dtype or array.dtype)).contiguous()

    def upload_cached(self, array: Any) -> Array:
        """Upload an immutable array once. The cache holds a reference to it, so its ``id`` stays unique."""
        if id(array) not in self._uploads:
            self._uploads[id(array)] = array, self.upload(array)
        return self._uploads[id(array)][1]

    def upload_level(self, level: Level) -> CsrMatrix:
        indptr, indices, weights = map(self.upload_cached, (level.indptr, level.indices, level.weights))
        return self.matrix_type(indptr, indices[: len(weights)], weights)

    def download(self, array: Array) -> Any:
        return array.numpy(force=True)

    def allocate(self, row_count: int, column_count: int, dtype: Any) -> Array:
        with torch.inference_mode(False):  # A workspace may be reused outside the caller's inference mode.
            return torch.zeros((row_count, column_count), dtype=_get_torch_dtype(dtype), device=self.device)

    def set_items(self, array: Array, key: Any, values: Any) -> None:
        array[key] = self.upload(values, array.dtype)

    def fill_zero(self, block: Array) -> None:
        block.zero_()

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
        values = source[:, source_columns or slice(None)]
        if rows is not None:
            values = values[rows]
        if column_scale is not None:
            values = values * self.upload(column_scale[: values.shape[1]], np.float64)
        if row_scale is not None:
            values = values * row_scale[:, None]
        target[:, target_start : target_start + values.shape[1]] = values

    def map_rows[Result](self, function: Callable[[slice], Result], row_count: int) -> list[Result]:
        return [function(slice(0, row_count))]

    def compute_dot(self, a: Array, b: Array, weights: Array) -> FloatArray:
        return self.download((a * weights[:, None]).mul_(b).sum(0))

    def compute_squared_norm(self, x: Array, weights: Array) -> FloatArray:
        return self.download((x * weights[:, None]).square_().sum(0))

    def compute_max_abs(self, x: Array) -> FloatArray:
        return self.download(x.abs().amax(0)).astype(float)

    def update_direction(self, beta: float | FloatArray, z: Array, p: Array) -> None:
        if isinstance(beta, np.ndarray):
            torch.addcmul(z, p, self.upload(beta, p.dtype), out=p)
        else:
            torch.add(z, p, alpha=beta, out=p)

    def update_solution(
        self, alpha: FloatArray, p: Array, q: Array, x: Array, r: Array, weights: Array
    ) -> None:
        step = self.upload(alpha, p.dtype)
        x.addcmul_(p, step)
        r.addcmul_(q, step, value=-1)

    def prepare_operator(self, level: Level, shift: FloatArray) -> Operator:
        return TorchOperator(self, level, shift)

    def prepare_smoother(self, level: Level, coefficients: Coefficients) -> Smoother:
        return ChebyshevSmoother(self, level, coefficients)

    def prepare_sparse_product(self, matrix: sparse.csr_array, accumulate: bool = False) -> LinearMap:
        arrays = (
            self.upload(matrix.indptr, np.int64),
            self.upload(matrix.indices, np.int32),
            self.upload(matrix.data),
        )
        return partial(self.matrix_type(*arrays).multiply, accumulate=accumulate)

    def prepare_dense_solve(self, upper: FloatArray, pivots: FloatArray, degrees: FloatArray) -> LinearMap:
        """The two inverse factors stay separate: their product would round away all but the weakest mode.

        The products are broadcast sums, because cuBLAS would allocate its workspace inside a CUDA graph's memory pool.
        """
        inverse = linalg.lapack.dtrtri(upper, unitdiag=True)[0]
        left, right = (self.upload(factor)[:, :, None] for factor in (inverse / pivots, inverse.T * degrees))
        return lambda b, x: x.copy_((left * (right * b).sum(1)).sum(1))


def create_torch_backend(device: str) -> TorchBackend:
    """PyTorch's CUDA wheels include Triton on Linux only."""
    if device.startswith("cuda") and find_spec("triton"):
        from sparseharmonic.backends.cuda import CudaBackend

        return CudaBackend(device)
    return TorchBackend(device)


def _get_torch_dtype(dtype: Any) -> torch.dtype:
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name)
