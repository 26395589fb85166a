"""Active search: selecting the rows that are most likely to have one class or tag.

A Gaussian process regresses the indicator of the class. It has no label noise model, because an unexpected positive
is what the search is for. Rows are ranked by the probability that their latent value exceeds a threshold.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray
from sparseharmonic.acquisition.scoring import find_top_indices
from sparseharmonic.evaluation.search_progress import match_target_class
from sparseharmonic.gp.dense_posterior import DensePosterior
from sparseharmonic.gp.posterior import Observations
from sparseharmonic.gp.search_kernel import (
    PAIR_SAMPLE_SIZE,
    SearchConfig,
    SearchFeatures,
    SearchKernel,
    SparseLinearTerm,
    compute_cluster_correlation,
    select_linear_variance,
)
from sparseharmonic.graph import get_neighbor_index
from sparseharmonic.model import GraphPool, Model, Pool, TrainingData
from sparseharmonic.neighbors.space import sample_evenly

CONFIG = SearchConfig()
# The posterior uses at most this many positives and as many negatives, reselected every RESELECTION_INTERVAL labels.
MAX_LABELS_PER_CLASS, RESELECTION_INTERVAL = 1536, 256
# Column scales are refitted when the number of positives grows by this factor. In between, the factorization is reused.
REFIT_FACTOR = 1.4
# Kernel entries evaluated for each selected row, which bounds the number of candidates.
ENTRY_BUDGET = 1 << 21
# The number of candidates whose exact posterior variance is computed.
SHORTLIST_SIZE = 192


def select_search_rows(model: Model, name: Any, is_available: BoolArray, count: int) -> IntArray:
    """Return the ``count`` available rows most likely to be in the class ``name``, in decreasing order."""
    if model.training_data.likelihood.continuous:
        raise ValueError(f"find={name!r} needs a class or a tag, and the target is a number")
    pool, labels = _get_graph_pool(model.pool), model.training_data.labels
    is_positive = match_target_class(labels.values, name)
    hint_scores, hinted_rows = _get_hint_scores(pool, model.training_data, name)
    if not is_positive.any() and not len(hinted_rows):
        raise ValueError(
            f"there is nothing to find {name!r} by: label one example of it, or give it a description or a guess"
        )
    if not count:
        return labels.rows[:0]

    kernel = _get_weighted_kernel(pool, labels.rows[is_positive])
    subset = _select_training_subset(pool.graph.weights, labels.rows, is_positive)
    rows, is_positive = labels.rows[subset], is_positive[subset]
    hints = hint_scores[rows]
    hint_weight = min(
        float((hints @ is_positive + CONFIG.hint_weight) / (hints @ hints + 1)), CONFIG.hint_weight
    )
    noise = np.where(is_positive, CONFIG.positive_noise, CONFIG.negative_noise)
    background = np.arange(pool.size, kernel.size)
    points = np.concatenate([background, rows])
    residuals = np.concatenate([np.zeros(len(background)), is_positive - hint_weight * hints])
    noise = np.concatenate(
        [
            np.full(len(background), CONFIG.background_noise),
            noise + 1 / np.maximum(labels.weights[subset], 1e-9),
        ]
    )
    posterior = _update_posterior(pool, kernel, Observations(points, residuals[:, None], noise))

    max_count = max(count * ENTRY_BUDGET // max(len(points), 256), 2 * count)
    rng = np.random.default_rng([pool.seed, 6, len(labels)])
    candidates = _sample_candidates(pool, is_available, rows[is_positive], hinted_rows, max_count, rng)
    mean, variance = hint_weight * hint_scores[candidates].astype(float), kernel.compute_variance(candidates)
    coefficients = posterior.coefficients[:, 0].astype(np.float32)
    inverse_std = (kernel.compute_variance(points) + noise).astype(np.float32)[:, None] ** -0.5
    for span in split_range(len(candidates) * bool(len(rows)), ENTRY_BUDGET // max(len(points), 1)):
        block = kernel.entries(points, candidates[span], 0, np.float32)
        mean[span] += coefficients @ block
        block *= inverse_std
        # An upper bound, from the most informative observation alone.
        variance[span] -= block.max(axis=0) ** 2
    if not is_positive.any():  # Hints rank the rows, but their scale relative to the threshold is unknown.
        return candidates[find_top_indices(mean, count)]
    shortlist = find_top_indices(_compute_z_scores(mean, variance), SHORTLIST_SIZE + 4 * count)
    chunks = (candidates[shortlist[span]] for span in split_range(len(shortlist), 512))
    variance = np.concatenate([posterior.covariance(chunk, chunk).diagonal() for chunk in chunks])
    return candidates[shortlist[find_top_indices(_compute_z_scores(mean[shortlist], variance), count)]]


def _compute_z_scores(mean: FloatArray, variance: FloatArray) -> FloatArray:
    return (mean - CONFIG.threshold) / np.sqrt(np.maximum(variance, CONFIG.positive_noise))


def _select_training_subset(weights: sparse.csr_array, rows: IntArray, is_positive: BoolArray) -> IntArray:
    """Return the indices of the labels to condition on. If there are too many, prefer those with unlabeled neighbors."""
    cutoff = len(rows) // RESELECTION_INTERVAL * RESELECTION_INTERVAL
    if cutoff <= MAX_LABELS_PER_CLASS:
        return np.arange(len(rows))
    edges = weights[rows[:cutoff]]
    labeled_fraction = edges[:, rows[:cutoff]].sum(axis=1) / np.maximum(edges.sum(axis=1), 1e-300)
    order = np.lexsort((-np.arange(cutoff), labeled_fraction.round(6)))
    selected = [order[is_positive[order] == label][:MAX_LABELS_PER_CLASS] for label in (True, False)]
    return np.sort(np.concatenate([*selected, np.arange(cutoff, len(rows))]))


def _sample_candidates(
    pool: GraphPool,
    is_available: BoolArray,
    positive_rows: IntArray,
    hinted_rows: IntArray,
    max_count: int,
    rng: np.random.Generator,
) -> IntArray:
    """Return all available rows, or a sample if there are more than ``max_count``.

    Up to two thirds of the sample are within two edges of a positive, drawn by random-walk probability. Up to a sixth
    are the first of ``hinted_rows``, and the rest are uniform.
    """
    shuffled = pool.order[is_available[pool.order]]
    if len(shuffled) <= max_count:
        return shuffled
    first_rows, first_mass = _propagate_mass(pool.graph.weights, positive_rows, np.ones(len(positive_rows)))
    second_rows, second_mass = _propagate_mass(pool.graph.weights, first_rows, first_mass)
    nearby, inverse = np.unique(np.concatenate([first_rows, second_rows]), return_inverse=True)
    keys = np.bincount(inverse, np.concatenate([first_mass, second_mass / 4])) / rng.exponential(
        size=len(nearby)
    )
    nearby = nearby[is_available[nearby]][find_top_indices(keys[is_available[nearby]], 2 * max_count // 3)]
    hinted_rows = hinted_rows[is_available[hinted_rows]][: max_count // 6]
    indices = rng.integers(len(shuffled)) + np.arange(max_count - len(nearby) - len(hinted_rows))
    rows = np.unique(np.concatenate([nearby, hinted_rows, shuffled.take(indices, mode="wrap")]))
    return rows if len(rows) >= max_count // 2 else np.union1d(rows, shuffled[: max_count // 2])


def _propagate_mass(
    weights: sparse.csr_array, rows: IntArray, mass: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Apply one step of the random walk to the ``mass`` at ``rows``. Return the rows reached and their mass."""
    edges = weights[rows].tocoo()
    reached, inverse = np.unique(edges.col, return_inverse=True)
    flows = edges.data / np.bincount(edges.row, edges.data)[edges.row] * mass[edges.row]
    return reached, np.bincount(inverse, flows).astype(float)


def _get_hint_scores(pool: GraphPool, data: TrainingData, name: Any) -> tuple[FloatArray, IntArray]:
    """Return each row's score in [0, 1] under the class's hints, and the rows with a positive score, highest first.

    A prototype scores by similarity alone, so it needs no other class to compete with.
    """
    prototypes, weak_labels = data.prototypes, data.weak_labels

    def compute_scores() -> tuple[FloatArray, IntArray]:
        scores = np.zeros(pool.size, np.float32)
        if prototypes and name in prototypes.classes:
            features = _get_kernel(pool).features
            assert features is not None
            indices = np.flatnonzero(prototypes.class_index == prototypes.classes.index(name))
            scores = features.compute_similarity(prototypes.vectors[indices])
        if weak_labels and name in weak_labels.classes:
            probabilities = weak_labels.probabilities[:, [weak_labels.classes.index(name)]].toarray()[:, 0]
            scores[: len(probabilities)] += probabilities * (1 - scores[: len(probabilities)])
        rows = np.flatnonzero(scores)
        return scores, rows[find_top_indices(scores[rows], len(rows))]

    return pool.cache.get("search hints", compute_scores, (name, *(hint.digest for hint in data.hints)))


def _update_posterior(pool: GraphPool, kernel: SearchKernel, observations: Observations) -> DensePosterior:
    """Return the posterior, extending the Cholesky factor of the previous one where possible."""
    latest: dict[str, DensePosterior] = pool.cache.get("search posterior", dict)
    latest["posterior"] = DensePosterior(kernel, observations, None, latest.get("posterior"))
    return latest["posterior"]


def _get_weighted_kernel(pool: GraphPool, positive_rows: IntArray) -> SearchKernel:
    """Return the kernel whose column scales are fitted to the first ⌈REFIT_FACTOR^k⌉ of ``positive_rows``."""
    kernel = _get_kernel(pool)
    if (features := kernel.features) is None or features.points.is_sparse or len(positive_rows) < 2:
        return kernel
    rows = positive_rows[: math.ceil(REFIT_FACTOR ** int(math.log(len(positive_rows), REFIT_FACTOR)))]
    return pool.cache.get(
        "weighted search kernel",
        lambda: replace(kernel, features=features.weight_columns(rows, CONFIG.relevance_pseudo_count)),
        rows.tobytes(),
    )


def _get_kernel(pool: GraphPool) -> SearchKernel:
    return pool.cache.get("search kernel", lambda: _build_kernel(pool))


def _build_kernel(pool: GraphPool) -> SearchKernel:
    graph, clusters = pool.graph, None
    if graph.features is None:
        matrix, points = graph.node_features, pool.sources.dense  # Node features, smoothed along the edges.
        correlation = pool.cache.get_arrays(
            "search-correlation",
            lambda: {"K": compute_cluster_correlation(*pool.spectrum, CONFIG.cluster_tau)},
        )["K"]
        clusters = pool.partition.cluster_index, correlation
        if matrix is None or points is None:
            return SearchKernel(graph.weights, CONFIG, None, 0, (), clusters, np.zeros(0, np.intp))
    else:
        matrix, points = get_neighbor_index(graph).features, pool.points
    features, sample = SearchFeatures.fit(points), sample_evenly(pool.size, PAIR_SAMPLE_SIZE)
    # Sparse rows are nearly orthogonal, so a background point would suppress its own row and little else.
    background_count = 0 if points.is_sparse else min(CONFIG.background_count, pool.size // 8)
    return SearchKernel(
        graph.weights,
        CONFIG,
        features,
        select_linear_variance(features.transform(sample, np.float32), CONFIG),
        tuple(SparseLinearTerm.fit(source, CONFIG) for source in matrix.sparse_sources.values()),
        clusters,
        pool.order[:background_count],
    )


def _get_graph_pool(pool: Pool) -> GraphPool:
    if isinstance(pool, GraphPool):
        return pool
    if (graph := pool.neighbor_graph) is None:
        raise ValueError("find needs features or a graph, and a precomputed kernel is neither")
    return pool.cache.get("search pool", lambda: GraphPool(graph, seed=pool.seed))
