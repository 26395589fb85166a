"""Projection out of the null space of a Laplacian, which is spanned by the indicators of its singular components."""

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.backends.base import Array, Backend

# A component is summed in chunks of this many rows, so that one large component is summed in parallel.
CHUNK_ROWS = 1024


class NullSpace:
    """``labels`` numbers the singular components, and is −1 elsewhere. ``weights`` define the inner product."""

    def __init__(self, backend: Backend, labels: IntArray, weights: FloatArray | None = None) -> None:
        self._backend, self.dimension = backend, int(labels.max()) + 1
        if not self.dimension:
            return
        rows = np.flatnonzero(labels >= 0)
        members, weights = labels[rows], np.ones(len(rows)) if weights is None else weights[rows]
        scale = np.bincount(members, weights)[members] ** -0.5
        indptr = np.append(0, np.cumsum(labels >= 0))
        basis = sparse.csr_array((scale, members, indptr), (len(labels), self.dimension))
        adjoint = sparse.csr_array((scale * weights, members, indptr), basis.shape).T.tocsr()
        bounds = np.union1d(adjoint.indptr, np.arange(0, len(rows), CHUNK_ROWS))
        self._chunk_count = count = len(bounds) - 1
        chunks = sparse.csr_array((adjoint.data, adjoint.indices, bounds), (count, len(labels)))
        totals = sparse.csr_array((np.ones(count), np.arange(count), np.searchsorted(bounds, adjoint.indptr)))
        self._sum_chunks, self._sum_components = map(backend.prepare_sparse_product, (chunks, totals))
        self._subtract = backend.prepare_sparse_product(-basis, accumulate=True)

    def project_out(self, block: Array) -> FloatArray:
        """Subtract the mean on each singular component from a float64 block. Return the norm of what is removed."""
        backend, width = self._backend, block.shape[1]
        if not self.dimension:
            return np.zeros(width)
        sums, coordinates = (
            backend.allocate(size, width, np.float64) for size in (self._chunk_count, self.dimension)
        )
        self._sum_chunks(block, sums)
        self._sum_components(sums, coordinates)
        self._subtract(coordinates, block)
        return np.sqrt(backend.download((coordinates * coordinates).sum(0)))
