"""The coordinates that the feature kernels act on. They are fitted to a sample of the pool, without labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparseharmonic._utils.jit import jit_kernel
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.neighbors.space import Points, compute_low_median, sample_evenly

SAMPLE_SIZE = 2048
QUANTILE_COUNT = 16
# A group of more columns is an embedding, whose columns have no individual meaning.
MAX_TABLE_GROUP = 128
# Coordinates are clipped at this multiple of the pool's standard deviation.
MAX_COORDINATE = 100.0
# Added to the eigenvalues of the correlation matrix, so that whitening does not amplify rounding errors.
WHITENING_RIDGE = 0.01


class FeatureSources(NamedTuple):
    """The features of some rows: at most one dense matrix, and any number of sparse ones."""

    dense: Points | None = None
    sparse: tuple[Points, ...] = ()


class Coordinates(NamedTuple):
    ranks: FloatArray  # (rows, table columns) float32; the mean L1 distance between rows is 1
    values: FloatArray  # (rows, dimensions); the total variance is 1
    sparse: tuple[Any, ...]  # CSR matrices; the total variance of each is 1

    def select(self, span: slice) -> "Coordinates":
        return Coordinates(self.ranks[span], self.values[span], tuple(source[span] for source in self.sparse))

    def as_columns(self, dtype: Any = None) -> "Coordinates":
        """Return the coordinates in column-major formats, so that transposing them needs no copy."""
        values = self.values.astype(dtype or self.values.dtype, copy=False)
        return Coordinates(
            np.asfortranarray(self.ranks), values, tuple(source.tocsc() for source in self.sparse)
        )


@dataclass(frozen=True, eq=False)
class CoordinateMap:
    """Maps table columns to ranks and to whitened values, and embeddings to weighted principal components."""

    center: FloatArray  # (columns,)
    projection: FloatArray  # (columns, dimensions)
    value_groups: IntArray  # (dimensions,) the column group of each dimension
    embedding_norms: (
        FloatArray  # (groups,) the length that an embedding's rows are scaled to; 0 for other groups
    )
    rank_columns: IntArray
    rank_groups: IntArray
    knots: FloatArray  # (QUANTILE_COUNT + 1, table columns)
    slopes: FloatArray  # (QUANTILE_COUNT, table columns) of the rank between two knots
    sparse_scales: FloatArray

    @classmethod
    def fit(
        cls, sources: FeatureSources, size: int, groups: IntArray, config: ModelConfig
    ) -> "CoordinateMap":
        """Fit the map to a pool of `size` rows. `groups` has the column group of each dense column."""
        rows = sample_evenly(size, SAMPLE_SIZE)
        center, sample = _center_sample(sources.dense.get_dense(rows) if sources.dense else np.zeros((1, 0)))
        total_std = np.sqrt(sample.var(axis=0).sum()) or 1.0
        sample /= total_std
        is_embedding = np.bincount(groups) > MAX_TABLE_GROUP
        table_columns = np.flatnonzero(~is_embedding[groups])
        blocks = [np.zeros((len(groups), len(table_columns)))]
        blocks[0][table_columns] = _fit_whitening(sample[:, table_columns], config.whitening)
        value_groups, norms = [groups[table_columns]], np.zeros(len(is_embedding))
        for group in np.flatnonzero(is_embedding):
            embedding = sample[:, groups == group]
            components = _fit_components(embedding, config.component_count, config.spectrum_power)
            blocks.append(np.zeros((len(groups), components.shape[1])))
            blocks[-1][groups == group] = components
            value_groups.append(np.full(components.shape[1], group))
            norms[group] = np.sqrt(embedding.var(axis=0).sum())
        knots, slopes = _fit_ranks(sample[:, table_columns])
        return cls(
            center,
            np.hstack(blocks) / total_std,
            np.concatenate(value_groups),
            norms,
            table_columns,
            groups[table_columns],
            knots * total_std,
            slopes / total_std,
            np.array([_fit_sparse_scale(source.get_sparse(rows)) for source in sources.sparse]),
        )

    def transform(self, sources: FeatureSources, rows: IntArray, dtype: Any = np.float64) -> Coordinates:
        """Return the coordinates of `rows`."""
        block = sources.dense.get_dense(rows) if sources.dense else np.zeros((len(rows), 0))
        block -= self.center
        ranks = _interpolate_ranks(block.take(self.rank_columns, axis=1), self.knots, self.slopes)
        values = block @ self.projection
        for group in np.flatnonzero(self.embedding_norms):
            start, stop = np.flatnonzero(self.value_groups == group)[[0, -1]]
            embedding = values[:, start : stop + 1]
            embedding *= self.embedding_norms[group] / (np.linalg.norm(embedding, axis=1)[:, None] + 1e-12)
        values = np.clip(values, -MAX_COORDINATE, MAX_COORDINATE, out=values).astype(dtype, copy=False)
        scaled = (
            source.get_sparse(rows) * scale
            for source, scale in zip(sources.sparse, self.sparse_scales, strict=True)
        )
        return Coordinates(ranks, values, tuple(scaled))


def _center_sample(sample: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean, and the centred sample. Extreme outliers are dropped from both."""
    median = compute_low_median(sample)
    offsets = sample - median
    lengths = np.linalg.norm(offsets, axis=1)
    offsets = offsets[lengths <= (MAX_COORDINATE * np.quantile(lengths, 0.9, method="lower") or np.inf)]
    return median + offsets.mean(axis=0), offsets - offsets.mean(axis=0)


def _fit_whitening(sample: FloatArray, strength: float) -> FloatArray:
    """Return the matrix that decorrelates the non-binary columns and keeps their variances (ZCA-cor)."""
    is_binary: BoolArray = ((sample == sample.min(axis=0)) | (sample == sample.max(axis=0))).all(axis=0)
    columns, matrix = np.flatnonzero(~is_binary & (sample.std(axis=0) > 1e-12)), np.eye(sample.shape[1])
    std = sample[:, columns].std(axis=0)
    standardized = sample[:, columns] / std
    values, vectors = np.linalg.eigh(standardized.T @ standardized / len(sample))
    mixing = vectors * (values + WHITENING_RIDGE) ** (-strength / 2) @ vectors.T
    matrix[np.ix_(columns, columns)] = mixing / (standardized @ mixing).std(axis=0) * std / std[:, None]
    return matrix


def _fit_components(sample: FloatArray, count: int, power: float) -> FloatArray:
    """Return the leading principal axes, each multiplied by its relative variance to the `power`."""
    from sklearn.utils.extmath import randomized_svd

    _, values, axes = randomized_svd(sample, min(count, *sample.shape), n_iter=2, random_state=0)
    return axes.T * (values / (values[0] or 1)) ** (2 * power)


def _fit_ranks(sample: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the knots and slopes of a piecewise linear approximation to each column's mid-ranks."""
    knots = np.sort(sample, axis=0)[np.linspace(0, len(sample) - 1, QUANTILE_COUNT + 1).astype(np.intp)]
    levels = np.array([np.sign(knot - sample).mean(axis=0) for knot in knots])
    widths = np.diff(knots, axis=0)
    slopes = np.divide(np.diff(levels, axis=0), widths, out=np.zeros(widths.shape), where=widths > 1e-100)
    ranks = np.sort(_interpolate_ranks(np.ascontiguousarray(sample), knots, slopes), axis=0)
    pair_weights = (4 * np.arange(len(ranks)) - 2 * len(ranks) + 2) / len(ranks) ** 2
    return knots, slopes / ((pair_weights @ ranks).sum() or 1)


def _fit_sparse_scale(sample: Any) -> float:
    variance = (sample * sample).sum() / sample.shape[0] - (sample.mean(axis=0) ** 2).sum()
    return float(variance) ** -0.5 if variance > 1e-12 else 1.0


@jit_kernel
def _interpolate_ranks(block: FloatArray, knots: FloatArray, slopes: FloatArray) -> FloatArray:
    ranks = np.zeros(block.shape, np.float32)
    for row in range(len(block)):
        for knot in range(len(slopes)):
            for column in range(block.shape[1]):
                low, high = knots[knot, column], knots[knot + 1, column]
                ranks[row, column] += (min(max(block[row, column], low), high) - low) * slopes[knot, column]
    return ranks
