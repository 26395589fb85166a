import numba
import numpy as np

from sparseharmonic._utils import simd


@numba.njit
def apply_all_operations(block, out, sums, width):
    total = simd.zeros(sums, width)
    for row in range(1, len(block)):
        simd.prefetch(block, row, width)
        a = simd.load(simd.select_array(row > 0, block, out), np.uint32(row), width)
        b = simd.load(simd.select_array(row < 0, out, block), row - 1, width)
        simd.store(out, row, simd.where_less(a, b, simd.maximum(a, b * 0.5) - a, simd.minimum(a + 1, b) / b))
        total = total + simd.widen(a) * simd.widen(b)
    simd.store(sums, 0, total)


def test_operations_match_numpy():
    block = np.random.default_rng(0).normal(size=(9, 16)).astype(np.float32)
    out, sums, a, b = np.zeros_like(block), np.zeros(16), block[1:], block[:-1]
    apply_all_operations(block, out, sums, simd.make_width(16))
    expected = np.where(a < b, np.maximum(a, b / 2) - a, np.minimum(a + 1, b) / b)
    np.testing.assert_allclose(out[1:], expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(sums, (a.astype(float) * b).sum(axis=0))
