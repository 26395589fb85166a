"""The out-of-distribution score of new points."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import sparseharmonic as sh


def compute_reference_scores(pool, new, metric):
    """The definition, for a pool of more than ten distinct rows and no hubs."""
    if metric == "cosine":
        pool, new = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (pool, new))
    distinct = np.unique(pool, axis=0)
    radii = np.sort(cdist(distinct, distinct))[:, 10]

    def compute_distance_ratio(rows, first):
        distances = cdist(rows, distinct)
        local_radius = radii[np.argsort(distances)[:, first : first + 10]].mean(axis=1)
        return np.sort(distances)[:, first : first + 3].mean(axis=1) / np.cbrt(local_radius)

    return (compute_distance_ratio(pool, 1) < compute_distance_ratio(new, 0)[:, None]).mean(axis=1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    rows=st.integers(12, 80),
    copies=st.integers(0, 10),
    scale=st.sampled_from([1e-30, 1, 1e30]),
    metric=st.sampled_from(["euclidean", "cosine"]),
)
def test_score_equals_its_definition(seed, rows, copies, scale, metric):
    rng = np.random.default_rng(seed)
    pool, new = rng.normal(size=(rows, 3)), 1.5 * rng.normal(size=(20, 3))
    pool = np.vstack([pool[:copies], pool])
    learner = sh.ActiveLearner(sh.knn_graph(scale * pool, metric=metric))
    np.testing.assert_allclose(learner.unfamiliar(scale * new), compute_reference_scores(pool, new, metric))


def test_score_is_uniform_in_distribution():
    pool, new = np.split(np.random.default_rng(0).normal(size=(3000, 5)), 2)
    quantiles = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(
        np.quantile(sh.ActiveLearner(pool).unfamiliar(new), quantiles), quantiles, atol=0.04
    )


def test_score_is_relative_to_local_density():
    line = np.arange(100.0)[:, None] * [1, 0]
    pool = np.vstack([line, 0.05 * line - [100, 0]])
    loose, tight = sh.ActiveLearner(pool).unfamiliar([[50, 0.8], [-97.5, 0.8]])
    assert loose < 0.6 < 0.95 < tight


@pytest.mark.parametrize("pool", [np.ones((5, 2)), np.eye(2)])
def test_smallest_pools_give_finite_scores(pool):
    assert sh.ActiveLearner(pool).unfamiliar([pool[0], [9, 9]]).tolist() == [0, 1]
