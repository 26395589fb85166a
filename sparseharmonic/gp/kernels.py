"""The terms of the covariance that depend on the features."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparseharmonic._utils.cache import Arrays
from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.coordinates import CoordinateMap, Coordinates, FeatureSources

BLOCK_SIZE = 1 << 17  # kernel values per block
# Exponents are clipped here, because subnormal results are slow.
MAX_EXPONENT = 50


class KernelParameters(NamedTuple):
    """The variance of each term, and the factor on each coordinate."""

    constant: float
    laplacian: float
    gaussian: float
    linear: float
    sparse: FloatArray  # of the linear term on each sparse source
    rank_scales: FloatArray
    value_scales: FloatArray


@dataclass(frozen=True, eq=False)
class FeatureKernel:
    """k(x, x′) = constant + laplacian exp(−‖u − u′‖₁) + gaussian exp(−‖z − z′‖²/2) + linear z·z′ + Σ sparse s·s′.

    u are the scaled ranks, z the scaled values and s the sparse sources.
    """

    coordinate_map: CoordinateMap
    parameters: KernelParameters

    def transform(self, sources: FeatureSources, rows: IntArray, dtype: Any = np.float64) -> Coordinates:
        """Return the scaled coordinates of `rows`."""
        coordinates = self.coordinate_map.transform(sources, rows, dtype)
        coordinates.ranks[:] *= self.parameters.rank_scales
        coordinates.values[:] *= self.parameters.value_scales
        return coordinates

    def evaluate(self, first: Coordinates, second: Coordinates) -> FloatArray:
        """Return the kernel matrix between two sets of scaled coordinates."""
        parameters, products = self.parameters, first.values @ second.values.T
        matrix = parameters.linear * products
        matrix += parameters.constant
        if parameters.gaussian:
            matrix += parameters.gaussian * evaluate_gaussian(products, first.values, second.values)
        if parameters.laplacian:
            matrix += parameters.laplacian * evaluate_laplacian(first.ranks, second.ranks)
        for variance, left, right in zip(parameters.sparse, first.sparse, second.sparse, strict=True):
            matrix += variance * (left @ right.T).toarray()
        return matrix


class KernelExpansion(NamedTuple):
    """The function Σ k(x, support point) × coefficient."""

    kernel: FeatureKernel
    support: Coordinates
    coefficients: FloatArray  # (support points, outputs)

    def evaluate(self, sources: FeatureSources, rows: IntArray, dtype: Any = None) -> FloatArray:
        """Return the function at `rows`. By default a large result is computed in single precision."""
        kernel, (support_count, output_count) = self.kernel, self.coefficients.shape
        dtype = dtype or (np.float32 if len(rows) * support_count > 64 * BLOCK_SIZE else np.float64)
        out, coefficients = np.empty((len(rows), output_count), dtype), self.coefficients.astype(dtype)
        if sources == FeatureSources():
            out[:] = kernel.parameters.constant * self.coefficients.sum(axis=0)
            return out
        support = self.support.as_columns(dtype)

        def evaluate_block(span: slice) -> None:
            out[span] = kernel.evaluate(kernel.transform(sources, rows[span], dtype), support) @ coefficients

        thread_map(evaluate_block, split_range(len(rows), max(256, BLOCK_SIZE // max(support.values.shape))))
        return out

    def to_arrays(self) -> Arrays:
        coordinate_map = self.kernel.coordinate_map
        arrays = {field.name: getattr(coordinate_map, field.name) for field in fields(coordinate_map)}
        arrays |= self.kernel.parameters._asdict()
        arrays |= {
            "ranks": self.support.ranks,
            "values": self.support.values,
            "coefficients": self.coefficients,
        }
        for index, source in enumerate(self.support.sparse):
            arrays |= {
                f"{part}_{index}": getattr(source, part) for part in ("data", "indices", "indptr", "shape")
            }
        return {name: np.asarray(value) for name, value in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "KernelExpansion":
        kernel = FeatureKernel(
            CoordinateMap(**{field.name: arrays[field.name] for field in fields(CoordinateMap)}),
            read_parameters(arrays),
        )
        sources = tuple(
            sparse.csr_array(
                tuple(arrays[f"{part}_{index}"] for part in ("data", "indices", "indptr")),
                tuple(arrays[f"shape_{index}"]),
            )
            for index in range(len(kernel.parameters.sparse))
        )
        return cls(kernel, Coordinates(arrays["ranks"], arrays["values"], sources), arrays["coefficients"])


def read_parameters(arrays: Arrays) -> KernelParameters:
    """Return the parameters among `arrays`. Scalars become Python floats, which keep float32 blocks in float32."""
    return KernelParameters._make(
        arrays[name] if arrays[name].ndim else float(arrays[name]) for name in KernelParameters._fields
    )


def evaluate_gaussian(products: FloatArray, first: FloatArray, second: FloatArray) -> FloatArray:
    """Return exp(−‖x − x′‖²/2), given the inner `products` of the rows of `first` and `second`."""
    exponents = products - np.einsum("ij,ij->i", first, first)[:, None] / 2
    exponents -= np.einsum("ij,ij->i", second, second) / 2
    return np.exp(np.clip(exponents, -MAX_EXPONENT, 0, out=exponents), out=exponents)


def evaluate_laplacian(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return exp(−‖x − x′‖₁) in single precision."""
    exponents = _compute_negative_l1_distances(np.ascontiguousarray(first), np.ascontiguousarray(second.T))
    return np.exp(np.maximum(exponents, -MAX_EXPONENT, out=exponents), out=exponents)


@jit_kernel
def _compute_negative_l1_distances(rows: FloatArray, columns: FloatArray) -> FloatArray:
    out = np.zeros((len(rows), columns.shape[1]), np.float32)
    for row in range(len(rows)):
        for dimension in range(len(columns)):
            value = rows[row, dimension]
            for column in range(columns.shape[1]):
                out[row, column] -= abs(value - columns[dimension, column])
    return out
