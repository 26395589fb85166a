"""The PyTorch backend on a GPU: fused, deterministic Triton kernels, and CUDA graphs for the multigrid cycle."""

import threading

import torch
import triton
import triton.language as tl

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.backends.base import Array, LinearMap
from sparseharmonic.backends.pytorch import CsrMatrix, TorchBackend

# The number of values that one Triton program processes at a time.
PRODUCT_TILE_SIZE, REDUCTION_TILE_SIZE = 512, 2048
MAX_TILE_ROWS, UNROLLED_EDGES = 128, 8
REDUCTION_PROGRAMS = 1024

_capture_lock = threading.Lock()  # PyTorch allows one capture at a time in a process.


# fmt: off
@triton.jit(do_not_specialize=["row_count"])
def _multiply_csr(  # type: ignore[no-untyped-def]  # Triton interprets annotations.
    indptr, indices, data, x, out, shift, b, step, scale, row_count,
    ACCUMULATE: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, EDGES: tl.constexpr,
):
    """Compute ``CsrMatrix.multiply`` if ``shift`` is None, and otherwise ``CsrMatrix.apply_laplacian``."""
    rows, lanes = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    is_row = rows < row_count
    offsets, mask = rows[:, None] * WIDTH + lanes[None, :], is_row[:, None]
    start = tl.load(indptr + rows, is_row, 0)
    lengths = (tl.load(indptr + rows + 1, is_row, 0) - start).to(tl.int32)
    if shift is not None:
        center = tl.load(x + offsets, mask, 0)
    total = tl.zeros((ROWS, WIDTH), x.dtype.element_ty)
    first, max_length = 0, tl.max(lengths)
    while first < max_length:
        for edge in tl.static_range(EDGES):
            is_entry = first + edge < lengths
            columns = tl.load(indices + start + first + edge, is_entry, 0).to(tl.int64)
            weights = tl.load(data + start + first + edge, is_entry, 0)
            values = tl.load(x + columns[:, None] * WIDTH + lanes[None, :], is_entry[:, None], 0)
            if shift is not None:
                values = center - values
            total += values * weights[:, None]
        first += EDGES
    if shift is None:
        total *= scale
        if ACCUMULATE:
            total += tl.load(out + offsets, mask, 0)
    else:
        total += center * tl.load(shift + rows, is_row, 0)[:, None]
        if step is not None:
            total = center + (tl.load(b + offsets, mask, 0) - total) * (tl.load(step + rows, is_row, 0) * scale)[:, None]
        elif b is not None:
            total = tl.load(b + offsets, mask, 0) - total * scale
    tl.store(out + offsets, total, mask)


@triton.jit(do_not_specialize=["row_count"])
def _reduce_columns(  # type: ignore[no-untyped-def]
    a, b, weights, results, row_count, WIDTH: tl.constexpr, ROWS: tl.constexpr,
):
    """Write each program's part of Σ weights a b; of Σ (weights a)² without ``b``; of max |a| without either."""
    lanes, total = tl.arange(0, WIDTH), tl.zeros((ROWS, WIDTH), tl.float64)
    first = tl.program_id(0).to(tl.int64) * ROWS
    while first < row_count:
        rows = first + tl.arange(0, ROWS)
        offsets, is_row = rows[:, None] * WIDTH + lanes[None, :], rows < row_count
        values = tl.load(a + offsets, is_row[:, None], 0).to(tl.float64)
        if weights is None:
            total = tl.maximum(total, tl.where(values == values, tl.abs(values), float("inf")))
        else:
            values *= tl.load(weights + rows, is_row, 0)[:, None]
            if b is None:
                total += values * values
            else:
                total += values * tl.load(b + offsets, is_row[:, None], 0).to(tl.float64)
        first += tl.num_programs(0) * ROWS
    if weights is None:
        tl.store(results + lanes * tl.num_programs(0) + tl.program_id(0), tl.max(total, 0))
    else:
        tl.store(results + lanes * tl.num_programs(0) + tl.program_id(0), tl.sum(total, 0))
# fmt: on


class TritonCsrMatrix(CsrMatrix):
    def multiply(self, x: Array, out: Array, scale: float = 1.0, accumulate: bool = False) -> None:
        self._launch(x, out, None, None, None, scale, accumulate)

    def apply_laplacian(
        self, shift: Array, x: Array, out: Array, b: Array = None, scale: float = 1.0, step: Array = None
    ) -> None:
        self._launch(x, out, shift, b, step, scale, False)

    def _launch(
        self, x: Array, out: Array, shift: Array, b: Array, step: Array, scale: float, accumulate: bool
    ) -> None:
        row_count, width = out.shape
        rows = min(MAX_TILE_ROWS, PRODUCT_TILE_SIZE // width)
        edges = 1 if len(self.data) <= row_count else UNROLLED_EDGES
        with torch.cuda.device_of(out):
            _multiply_csr[(triton.cdiv(row_count, rows),)](
                *(self.indptr, self.indices, self.data, x, out, shift, b, step, scale, row_count),
                *(accumulate, width, rows, edges),
                enable_fp_fusion=True,
            )


class CudaBackend(TorchBackend):
    visit_cost = 200_000
    matrix_type = TritonCsrMatrix

    def compute_dot(self, a: Array, b: Array, weights: Array) -> FloatArray:
        return self.download(self._reduce(a, b, weights).sum(1))

    def compute_squared_norm(self, x: Array, weights: Array) -> FloatArray:
        return self.download(self._reduce(x, None, weights).sum(1))

    def compute_max_abs(self, x: Array) -> FloatArray:
        return self.download(self._reduce(x, None, None).amax(1))

    def capture(self, function: LinearMap) -> LinearMap:
        """Replay a CUDA graph for each pair of buffers. Launch overhead would otherwise dominate the coarse levels."""
        graphs: dict[tuple[int, int], torch.cuda.CUDAGraph] = {}

        def replay(b: Array, x: Array) -> None:
            if (key := (b.data_ptr(), x.data_ptr())) in graphs:
                return graphs[key].replay()
            function(b, x)  # Kernels must be compiled and loaded before capture.
            # ``torch.cuda.graph`` first synchronizes the current device, and frees the memory pools of deleted graphs.
            # The tensors that PyTorch keeps for a capture must be writable outside the caller's inference mode.
            with _capture_lock, torch.cuda.device(self.device), torch.inference_mode(False):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    function(b, x)
            graphs[key] = graph

        return replay

    def _reduce(self, a: Array, b: Array, weights: Array) -> Array:
        row_count, width = a.shape
        program_count = min(REDUCTION_PROGRAMS, triton.cdiv(row_count * width, REDUCTION_TILE_SIZE))
        results = torch.empty((width, program_count), dtype=torch.float64, device=self.device)
        with torch.cuda.device_of(a):
            _reduce_columns[(program_count,)](
                a, b, weights, results, row_count, width, REDUCTION_TILE_SIZE // width, enable_fp_fusion=True
            )
        return results
