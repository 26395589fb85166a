"""Everything about a pool that is independent of the labels. Each part is computed on first use, and cached."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from sparseharmonic._utils.cache import Arrays, Cache
from sparseharmonic._utils.logging import log
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.gp import spectrum
from sparseharmonic.gp.coarse_posterior import CoarseProcess
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.gp.coordinates import CoordinateMap, FeatureSources
from sparseharmonic.gp.covariance import DenseCovariance
from sparseharmonic.gp.partition import Partition, create_singleton_partition, partition_graph
from sparseharmonic.gp.posterior import Observations, Posterior, ScaledPosterior
from sparseharmonic.gp.priors import RBF, Biharmonic, Prior
from sparseharmonic.gp.rbf_covariance import KernelCovariance
from sparseharmonic.gp.sparse_posterior import SparseField
from sparseharmonic.gp.spectrum import Spectrum
from sparseharmonic.graph import Graph, get_neighbor_index, knn_graph
from sparseharmonic.linalg import AutoSolver, Laplacian, Solver
from sparseharmonic.model.node_features import smooth_node_features
from sparseharmonic.neighbors.space import Points, Space
from sparseharmonic.preprocessing import FeatureMatrix

# A large pool is partitioned into this many clusters. The set-up time is cubic in it.
CLUSTER_COUNT = 2048
# Estimates over the pool use this many rows.
SAMPLE_SIZE = 4096
# Set-up steps are logged on a pool of more rows than this.
MIN_LOGGED_SIZE = 50_000

#: Returns an approximation of the posterior mean at some rows.
InitialGuess = Callable[[IntArray], FloatArray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(ABC):
    graph: Graph | None = field(kw_only=False)
    config: ModelConfig = field(default_factory=ModelConfig)
    seed: int = 0
    cache: Cache = field(default_factory=Cache)
    device: str = "cpu"

    @property
    def order(self) -> IntArray:
        """A seeded permutation of the rows."""
        return self.cache.get("order", lambda: np.random.default_rng([self.seed, 0]).permutation(self.size))

    @property
    def sample_rows(self) -> IntArray:
        """The sorted rows that represent the pool in estimates."""
        rng, count = np.random.default_rng([self.seed, 5]), min(self.size, SAMPLE_SIZE)
        return self.cache.get("sample", lambda: np.sort(rng.choice(self.size, count, replace=False)))

    @property
    def first_copy(self) -> IntArray:
        """For each row, the first row that is equal to it."""
        return self.cache.get(
            "first copy", lambda: self.graph.first_copy if self.graph else np.arange(self.size)
        )

    @property
    def is_small(self) -> bool:
        """Whether the coarse process can have a point for each row."""
        return self.size <= max(self.config.exhaustive, CLUSTER_COUNT)

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def neighbor_graph(self) -> Graph | None:
        """The graph that propagates hints and links new points. A precomputed kernel has none."""

    @property
    @abstractmethod
    def comparable_features(self) -> FeatureMatrix | None:
        """The features that new vectors can be compared with, if any."""

    @abstractmethod
    def get_process(self, short_range: bool = False) -> CoarseProcess:
        """Return the coarse process before any hyperparameter is fitted. `short_range` raises the default τ."""

    @abstractmethod
    def find_reached_rows(self, rows: IntArray) -> BoolArray:
        """Return a mask of the rows whose prediction can depend on labels at `rows`."""

    @abstractmethod
    def compute_label_noise(self, rows: IntArray, weights: FloatArray) -> FloatArray:
        """Return the noise variance of soft labels with these `weights`."""

    @abstractmethod
    def condition(
        self,
        process: CoarseProcess,
        observations: Observations,
        prior_mean: FloatArray | None,
        initial_guess: InitialGuess | None,
    ) -> Posterior:
        """Return the exact posterior. With an `initial_guess`, the solve stops once the argmax has converged."""

    @abstractmethod
    def extended(self, X: Any) -> "Pool":
        """Return the pool with the rows of `X` appended."""


@dataclass(frozen=True, eq=False)
class GraphPool(Pool):
    graph: Graph
    solver: Solver = field(default_factory=AutoSolver)

    @property
    def size(self) -> int:
        return self.graph.n_points

    @property
    def neighbor_graph(self) -> Graph:
        return self.graph

    @property
    def comparable_features(self) -> FeatureMatrix | None:
        return None if self.graph.features is None else get_neighbor_index(self.graph).features

    @property
    def laplacian(self) -> Laplacian:
        def set_up() -> Laplacian:
            if self.size > MIN_LOGGED_SIZE:
                log.info("setting up the solver for %d points", self.size)
            return Laplacian(self.graph, solver=self.solver, device=self.device)

        arrays = self.cache.get_arrays("solver", lambda: self.cache.get("laplacian", set_up).arrays())
        return self.cache.get(
            "laplacian", lambda: Laplacian(self.graph, solver=self.solver, device=self.device, arrays=arrays)
        )

    @property
    def partition(self) -> Partition:
        def build() -> Arrays:
            if self.size > MIN_LOGGED_SIZE:
                log.info("partitioning %d points into clusters", self.size)
            partition = partition_graph(self.graph.weights, self.graph.components, self.seed, CLUSTER_COUNT)
            return {each.name: getattr(partition, each.name) for each in fields(partition)}

        return self.cache.get("clusters", lambda: Partition(**self.cache.get_arrays("partition", build)))

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(
            **self.cache.get_arrays("spectrum", lambda: Spectrum.compute(self.partition)._asdict())
        )

    @property
    def points(self) -> Points:
        """The features that the graph was built from."""
        return self.cache.get("points", lambda: get_neighbor_index(self.graph).points)

    @property
    def sources(self) -> FeatureSources:
        """The inputs of the feature kernel."""
        return self._sources_and_groups[0]

    @property
    def coordinate_map(self) -> CoordinateMap:
        def build() -> Arrays:
            sources, groups = self._sources_and_groups
            return vars(CoordinateMap.fit(sources, self.size, groups, self.config))

        return CoordinateMap(**self.cache.get_arrays("coordinates", build))

    def get_process(self, short_range: bool = False) -> CoarseProcess:
        prior = self.config.prior
        if prior == Biharmonic():
            # A nearly constant graph term is harmless if there are other terms.
            has_features = self.graph.features is not None or self.graph.node_features is not None
            config = replace(self.config, min_modes=0) if has_features else self.config
            taus = self.cache.get_arrays(
                "tau", lambda: {"tau": self.spectrum.select_taus(self.partition, config)}
            )
            prior = Biharmonic(float(taus["tau"][int(short_range)]))
        return self.cache.get(f"process {prior}", lambda: self._build_process(prior))

    def find_reached_rows(self, rows: IntArray) -> BoolArray:
        components = self.graph.components
        has_node_features = self.config.fit_covariance and self.graph.node_features is not None
        if has_node_features or not self.cache.get("last component", components.max):
            return np.full(self.size, len(rows) > 0)
        return (np.bincount(components[rows], minlength=components.max() + 1) > 0)[components]

    def compute_label_noise(self, rows: IntArray, weights: FloatArray) -> FloatArray:
        """A weight is in units of the row's degree."""
        return _invert_weights(weights, self.partition.degrees[rows])

    def condition(
        self,
        process: CoarseProcess,
        observations: Observations,
        prior_mean: FloatArray | None,
        initial_guess: InitialGuess | None,
    ) -> Posterior:
        prior = self.config.prior if process.tau is None else Biharmonic(process.tau)
        exact = self.cache.get(
            "exact",
            lambda: SparseField(prior, self.laplacian, self.partition.degrees, self.config.tol),
            prior,
        )
        if process.scales is None:
            return exact.condition(observations, prior_mean, initial_guess)
        scales = process.scales[process.get_points(np.arange(self.size))]
        rows, targets, noise = observations
        unscaled = exact.condition(
            Observations(rows, targets / scales[rows, None], noise / scales[rows] ** 2),
            None if prior_mean is None else prior_mean / scales[:, None].astype(prior_mean.dtype),
            initial_guess and (lambda some: initial_guess(some) / scales[some, None]),
        )
        return ScaledPosterior(unscaled, observations, scales)

    def extended(self, X: Any) -> "GraphPool":
        return replace(self, graph=self.graph.extended(X), cache=Cache())

    @property
    def _sources_and_groups(self) -> tuple[FeatureSources, IntArray]:
        def build() -> tuple[FeatureSources, IntArray]:
            if (features := self.comparable_features) is not None:
                sources = create_sources(self.points, self.points.is_sparse, features.sparse_sources)
                groups = features.feature_groups if sources.dense else np.zeros(0, np.intp)
                # The cosine metric appends a column.
                return sources, np.append(groups, groups[-1:])[: self.points.width if sources.dense else 0]
            if (node_features := self.graph.node_features) is not None:
                arrays = self.cache.get_arrays(
                    "node-features", lambda: smooth_node_features(node_features, self.laplacian, self.config)
                )
                points = Points(arrays["values"], Space("euclidean"))
                return create_sources(points, False, node_features.sparse_sources), arrays["groups"]
            return FeatureSources(), np.zeros(0, np.intp)

        return self.cache.get("sources", build)

    def _build_process(self, prior: Prior) -> CoarseProcess:
        graph, is_small = self.graph, self.is_small
        partition = (
            create_singleton_partition(graph.weights, graph.components) if is_small else self.partition
        )
        if not isinstance(prior, Biharmonic):
            return CoarseProcess(
                spectrum.compute_harmonic_covariance(partition), None if is_small else partition, 1.0
            )
        tau = prior.tau
        assert tau is not None

        def build() -> Arrays:
            if is_small:
                return {"K": spectrum.compute_biharmonic_covariance(partition, tau)}
            return {"K": self.spectrum.compute_covariance(partition, tau)}

        process = CoarseProcess(
            DenseCovariance(
                self.cache.get_arrays(f"covariance-{len(partition.volumes)}-{tau!r}", build)["K"]
            ),
            None if is_small else partition,
            spectrum.estimate_nugget(partition, tau, self.config),
            tau,
        )
        return process.normalize_variance() if self.config.normalize_variance else process


@dataclass(frozen=True, eq=False)
class KernelPool(Pool):
    """A pool under the RBF prior, whose covariance needs no solve. It has a graph only if it was given one."""

    features: FeatureMatrix

    @property
    def size(self) -> int:
        return self.features.matrix.shape[0]

    @property
    def kernel(self) -> KernelCovariance:
        prior = self.config.prior
        assert isinstance(prior, RBF)
        return self.cache.get("kernel", lambda: KernelCovariance(prior, self.features.matrix))

    @property
    def neighbor_graph(self) -> Graph | None:
        if self.kernel.precomputed:
            return None
        return self.graph or self.cache.get(
            "graph", lambda: knn_graph(self.features.values, random_state=self.seed, device=self.device)
        )

    @property
    def comparable_features(self) -> FeatureMatrix | None:
        return None if self.kernel.precomputed else self.features

    def get_process(self, short_range: bool = False) -> CoarseProcess:
        def tabulate() -> CoarseProcess:
            rows = np.arange(self.size)
            return CoarseProcess(DenseCovariance(self.kernel.entries(rows, rows, 0)))

        if self.is_small and self.config.looks_ahead:
            return self.cache.get("tabulated process", tabulate)
        return self._lazy_process

    def find_reached_rows(self, rows: IntArray) -> BoolArray:
        return np.full(self.size, len(rows) > 0)

    def compute_label_noise(self, rows: IntArray, weights: FloatArray) -> FloatArray:
        return _invert_weights(weights, 1)

    def condition(
        self,
        process: CoarseProcess,
        observations: Observations,
        prior_mean: FloatArray | None,
        initial_guess: InitialGuess | None,
    ) -> Posterior:
        return self._lazy_process.condition_on_rows(observations, prior_mean)

    def extended(self, X: Any) -> "KernelPool":
        if self.kernel.precomputed:
            raise ValueError("a precomputed kernel cannot grow: make a new learner on the larger kernel")
        if self.graph is None:
            return replace(self, features=self.features.append_rows(X), cache=Cache())
        graph = self.graph.extended(X)
        return replace(self, features=get_neighbor_index(graph).features, graph=graph, cache=Cache())

    @property
    def _lazy_process(self) -> CoarseProcess:
        return self.cache.get("process", lambda: CoarseProcess(self.kernel))


def create_sources(points: Points, is_sparse: bool, sparse_sources: Mapping[str, Any]) -> FeatureSources:
    """Return the sources of rows with the main features `points`. `is_sparse` is the format of the pool's."""
    additional = tuple(Points(sparse_sources[name], Space("euclidean")) for name in sorted(sparse_sources))
    return FeatureSources(None, (points, *additional)) if is_sparse else FeatureSources(points, additional)


def _invert_weights(weights: FloatArray, unit: FloatArray | float) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.minimum(1 / weights / unit, 1e280)
