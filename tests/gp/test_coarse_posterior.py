"""The partition of a large pool, and the coarse process on it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.gp import partition as partition_module
from sparseharmonic.gp.dense_posterior import DensePosterior
from sparseharmonic.gp.partition import compute_centrality, create_singleton_partition, partition_graph
from sparseharmonic.gp.posterior import Observations
from sparseharmonic.gp.spectrum import estimate_nugget
from sparseharmonic.model import ModelConfig
from tests import reference
from tests.support import GRAPH_PRIORS, get_inference, run_queries, set_cluster_count


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    component_count=st.sampled_from([1, 4, 40]),
    scale=st.sampled_from([1e-200, 1, 1e200]),
)
def test_partition_covers_the_pool_and_sums_the_weights(seed, component_count, scale):
    weights = reference.random_weights(120, seed, component_count)
    graph = sh.Graph(weights * scale)
    partition = partition_graph(graph.weights, graph.components, seed, 12)
    members = np.eye(len(partition.volumes))[partition.cluster_index]
    assert sorted(partition.members) == list(range(120))
    assert (np.diff(partition.cluster_index[partition.members]) >= 0).all()
    np.testing.assert_array_equal(partition.components[partition.cluster_index], graph.components)
    summed = members.T @ weights @ members
    np.fill_diagonal(summed, 0)
    np.testing.assert_array_equal(partition.edges, np.nonzero(summed))
    assert np.allclose(partition.weights * summed.sum(), summed[summed > 0] * partition.weights.sum())
    np.testing.assert_allclose(
        partition.average_clusters(weights), members.T @ weights / partition.sizes[:, None]
    )
    available = np.arange(120) % 3 > 0
    by_cluster = (
        partition.members[partition.cluster_index[partition.members] == cluster]
        for cluster in range(len(partition.volumes))
    )
    assert partition.select_central_rows(available, 2).tolist() == [
        row for rows in by_cluster for row in rows[available[rows]][:2]
    ]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-200, 1, 1e200]))
def test_centrality_equals_the_dense_random_walk(seed, scale):
    weights, cluster_index = reference.random_weights(60, seed), np.arange(60) % 3
    degrees = weights.sum(axis=1)
    step = weights / degrees[:, None] * (cluster_index[:, None] == cluster_index)
    capped = [min(degrees[row], degrees[cluster_index == cluster_index[row]].mean()) for row in range(60)]
    expected = np.linalg.matrix_power(step, partition_module.WALK_LENGTH).sum(axis=1) * capped
    np.testing.assert_allclose(
        compute_centrality(sparse.csr_array(weights * scale), cluster_index, degrees), expected
    )


def test_representatives_of_wide_clusters_are_interior():
    """On a path with uneven weights, the row of the greatest degree can lie anywhere in its cluster."""
    edges = np.random.default_rng(0).uniform(1, 2, 2999)
    weights = sparse.diags_array([edges, edges], offsets=[-1, 1], format="csr")
    partition = partition_graph(weights, np.zeros(3000, int), 0, 150)
    boundaries = np.flatnonzero(np.diff(partition.cluster_index)) + 0.5
    representatives = partition.select_central_rows(np.full(3000, True), 1)[partition.sizes >= 12]
    assert len(representatives) > 50
    assert np.abs(representatives[:, None] - boundaries).min() > 2


@pytest.mark.parametrize("prior", GRAPH_PRIORS)
def test_pool_with_more_components_than_clusters_can_be_fully_labelled(monkeypatch, prior):
    set_cluster_count(monkeypatch, 8)
    monkeypatch.setattr(partition_module, "MAX_EXTRA_CLUSTERS", 4)
    graph = sh.Graph(reference.random_weights(90, 0, 30))
    learner = sh.ActiveLearner(graph, prior, sh.Risk(max_exhaustive=0))
    assert sorted(run_queries(learner, graph.components % 3, 9, batch=10)) == list(range(90))
    assert (learner.predict() == graph.components % 3).all()


@pytest.mark.parametrize("prior", GRAPH_PRIORS)
def test_merging_observations_of_a_cluster_is_exact(monkeypatch, prior):
    set_cluster_count(monkeypatch, 20)
    X, y = reference.blobs(300, spread=1)
    prior = sh.Biharmonic(reference.TAU) if prior == "biharmonic" else prior
    learner = sh.ActiveLearner(X, prior, sh.Risk(max_exhaustive=0))
    process = get_inference(learner).process
    observations = Observations(np.arange(70), np.eye(3)[y[:70]], np.tile([0, 0.3], 35))
    merged = process.condition_on_rows(observations)
    unmerged = DensePosterior(
        process.covariance,
        observations._replace(
            points=process.get_points(observations.points),
            noise=observations.noise + process.get_nugget(observations.points),
        ),
    )
    assert len(merged.observations.points) <= 20
    np.testing.assert_allclose(merged.mean, unmerged.mean, atol=1e-8)
    regression = process.fit_regression(observations)
    np.testing.assert_allclose(
        regression.predict_leave_one_out(observations.targets),
        unmerged.predict_leave_one_out(observations.targets),
        atol=1e-7,
    )
    np.testing.assert_allclose(
        process.compute_influence(regression, 99),
        unmerged.shares(process.partition.cluster_index[99]),
        atol=1e-8,
    )


def test_coarse_predictions_approximate_exact_ones(monkeypatch):
    set_cluster_count(monkeypatch, 300)
    X, y = reference.blobs(5000, 5, 6, spread=1.3)
    learner = sh.ActiveLearner(X)
    run_queries(learner, y, 4, batch=10)
    coarse = learner._model.suggest(np.arange(5000))
    assert np.mean(coarse.argmax(axis=1) == learner.predict()) > 0.85
    assert 0.9 < learner.risk_course()[1][-1] / (learner.risk() / 5000) < 1.4


def test_coarse_path_graph_keeps_the_spectral_gap():
    graph = sh.Graph(sparse.diags_array([np.ones(3999)] * 2, offsets=[1, -1]))
    spectral_gap = np.linalg.eigvalsh(
        partition_graph(graph.weights, graph.components, 0, 100).build_laplacian()
    )[1]
    assert spectral_gap == pytest.approx(1 - np.cos(np.pi / 3999), rel=0.3)


def test_nugget_bounds_the_variance_within_clusters():
    prior, nuggets = sh.Biharmonic(1e-3), []
    for dimension, max_ratio in [(2, 20), (4, 5), (20, 2)]:
        graph = sh.knn_graph(np.random.default_rng(0).standard_normal((1500, dimension)))
        nuggets.append(
            estimate_nugget(partition_graph(graph.weights, graph.components, 0, 30), prior.tau, ModelConfig())
        )
        values = np.linalg.eigvalsh(
            create_singleton_partition(graph.weights, graph.components).build_laplacian()
        )
        exact = np.mean((values[30:] + prior.tau) ** -2)
        assert exact < nuggets[-1] < max_ratio * exact
    assert nuggets == sorted(nuggets, reverse=True)


def test_interpolation_averages_neighbor_clusters():
    weights = sparse.block_diag([sparse.csr_array(reference.random_weights(200, 0)), [[0]]], format="csr")
    graph = sh.Graph(weights)
    partition = partition_graph(graph.weights, graph.components, 0, 20)
    values = np.random.default_rng(0).random((len(partition.volumes), 3))
    walk = graph.weights.toarray() + np.diag(graph.weights.sum(axis=1) == 0)
    expected, rows = (
        walk @ values[partition.cluster_index] / walk.sum(axis=1, keepdims=True),
        np.array([200, 7, 3, 7]),
    )
    np.testing.assert_allclose(partition.interpolate(graph.weights, rows, values), expected[rows])


def test_query_posterior_has_a_capped_nugget(monkeypatch):
    set_cluster_count(monkeypatch, 100)
    learner = sh.ActiveLearner(np.random.default_rng(0).standard_normal((30_000, 12)), sh.Biharmonic(0.02))
    learner.teach([0, 1], [0, 1])
    inference = get_inference(learner)
    cluster = inference.process.get_points(np.array([0]))[0]
    assert (
        inference.regression.posterior.mean[cluster, 0]
        < 0.4
        < 0.7
        < inference.for_queries.point_posterior.mean[cluster, 0]
    )
