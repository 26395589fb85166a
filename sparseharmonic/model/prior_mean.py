"""The prior mean M: weak labels for rows, and prototypes for classes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.cache import Arrays, compute_digest
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.partition import Partition
from sparseharmonic.graph import get_neighbor_index
from sparseharmonic.likelihoods.base import Likelihood
from sparseharmonic.likelihoods.categorical import Categorical
from sparseharmonic.model import hint_propagation
from sparseharmonic.model.pool import Pool
from sparseharmonic.neighbors.space import Points
from sparseharmonic.preprocessing import Features


@dataclass(frozen=True, eq=False)
class HintSource:
    classes: tuple[Any, ...]
    values: FloatArray  # (n, classes) probabilities
    prior_weight: float  # its weight in M without labels
    name: str
    version: str


@dataclass(frozen=True, eq=False)
class PriorMean:
    """The weighted sum of the hint sources. Its methods return None for a mean of zero."""

    pool: Pool
    likelihood: Likelihood
    sources: list[HintSource]
    weights: FloatArray

    def evaluate(self, rows: IntArray | None = None) -> FloatArray | None:
        """Return M at `rows`, or at every row."""
        values = [source.values if rows is None else source.values[rows] for source in self.sources]
        return self._combine(values, self.pool.size if rows is None else len(rows))

    def average_clusters(self, partition: Partition) -> FloatArray | None:
        """Return the mean of M over each cluster."""
        values = [
            self.pool.cache.get(
                f"{source.name} by cluster",
                partial(partition.average_clusters, source.values),
                source.version,
            )
            for source in self.sources
        ]
        return self._combine(values, len(partition.volumes))

    def _combine(self, values: list[FloatArray], row_count: int) -> FloatArray | None:
        width = self.likelihood.width
        is_distribution = self.pool.config.distributions and self.likelihood.exclusive and width > 0
        if not values:
            return np.broadcast_to(1 / width, (row_count, width)) if is_distribution else None
        mean = np.zeros((row_count, width))
        for source, value, weight in zip(self.sources, values, self.weights, strict=True):
            mean += weight * self.likelihood.expand_columns(value, source.classes)
        return self.likelihood.clip_mean(mean) if is_distribution else mean


@dataclass(frozen=True, eq=False)
class Hint:
    classes: tuple[Any, ...]  # sorted

    @cached_property
    def digest(self) -> str:
        return compute_digest(*(getattr(self, field.name) for field in fields(self)))


@dataclass(frozen=True, eq=False)
class WeakLabels(Hint):
    probabilities: sparse.csr_array  # (rows, classes); rows that were added later have no weak label

    @cached_property
    def rows(self) -> IntArray:
        """The rows that have a weak label."""
        return np.flatnonzero(self.probabilities.sum(axis=1))


@dataclass(frozen=True, eq=False)
class ClassPrototypes(Hint):
    vectors: Features
    class_index: IntArray  # of each vector

    @classmethod
    def from_vectors(cls, names: Sequence[Any], vectors: Features) -> "ClassPrototypes":
        """`names` has the class of each vector."""
        likelihood = Categorical.from_labels(names)
        return cls(likelihood.names, vectors, likelihood.codes(names))

    def build_source(self, pool: Pool) -> HintSource:
        def build() -> Arrays:
            graph = pool.neighbor_graph
            assert graph is not None
            distances, displacement = self._compute_distances(get_neighbor_index(graph).points)
            return {
                "values": hint_propagation.classify_by_prototypes(
                    distances, displacement, graph.weights, pool.config
                )
            }

        values = pool.cache.get_arrays("prototypes", build, self.digest)["values"]
        return HintSource(self.classes, values, pool.config.hint_weight, "prototypes", self.digest)

    def _compute_distances(self, points: Points) -> tuple[FloatArray, float]:
        """Return each row's squared distance to each class's nearest vector, and the vectors' displacement.

        That is their squared distance from the centroids of their nearest rows, relative to that from each other.
        """
        order = np.argsort(self.class_index, kind="stable")
        vectors, class_index = points.space.transform_dense(self.vectors)[order], self.class_index[order]
        origin = 0 if points.is_sparse else vectors.mean(axis=0)  # An offset would cause cancellation below.
        vectors, starts = vectors - origin, np.unique(class_index, return_index=True)[1]
        norms, sums, counts = (vectors**2).sum(axis=1), np.zeros(vectors.shape), np.zeros(len(vectors))
        distances = np.empty((len(points), len(self.classes)), np.float32)
        for span in points.split_blocks():
            block = points.get_sparse(span) if points.is_sparse else points.get_dense(span) - origin
            squares = (block * block).sum(axis=1)[:, None] - 2 * (block @ vectors.T) + norms
            distances[span] = np.minimum(np.minimum.reduceat(squares, starts, axis=1), 1e30)
            assignment = sparse.eye_array(len(vectors), format="csc")[:, squares.argmin(axis=1)]
            sums, counts = sums + assignment @ block, counts + assignment.sum(axis=1)
        shifts = ((sums / np.maximum(counts, 1)[:, None] - vectors) ** 2).sum(axis=1)
        pairwise = norms[:, None] - 2 * vectors @ vectors.T + norms
        separations = np.where(class_index[:, None] == class_index, pairwise.max(), pairwise).min(axis=1)
        return distances, float(counts @ shifts / max(counts @ separations, 1e-30))


def build_hint_sources(
    pool: Pool, prototypes: ClassPrototypes | None, weak_labels: WeakLabels | None, exclusive: bool
) -> list[HintSource]:
    """Return the sources of M. With weak labels, only their denoised form has a prior weight."""
    prototype_source = prototypes.build_source(pool) if prototypes else None
    if weak_labels is None:
        return [prototype_source] if prototype_source else []
    version = compute_digest(weak_labels.digest, prototypes and prototypes.digest, exclusive)
    likelihood = Categorical.from_labels([*weak_labels.classes, *(prototypes.classes if prototypes else ())])

    def build() -> Arrays:
        values = np.zeros((pool.size, len(weak_labels.classes)), np.float32)
        weak_labels.probabilities.astype(values.dtype).toarray(
            out=values[: weak_labels.probabilities.shape[0]]
        )
        values = likelihood.expand_columns(values, weak_labels.classes)
        if (graph := pool.neighbor_graph) is None:
            return {"weak labels": values}
        transitions = hint_propagation.compute_transitions(graph.weights)
        votes = hint_propagation.compute_votes(transitions, values)
        if not exclusive or likelihood.width < 2:
            return {"weak labels": values, "votes": votes}
        zero_shot = None
        if prototype_source is not None:
            zero_shot = likelihood.expand_columns(prototype_source.values, prototype_source.classes)
        denoised = hint_propagation.denoise_weak_labels(transitions, values, votes, zero_shot, pool.config)
        return {"weak labels": denoised, "votes": hint_propagation.diffuse_values(transitions, denoised, 4)}

    sources = [
        HintSource(likelihood.names, values, pool.config.hint_weight * (name == "weak labels"), name, version)
        for name, values in pool.cache.get_arrays("weak-labels", build, version).items()
    ]
    return [*sources, replace(prototype_source, prior_weight=0)] if prototype_source else sources
