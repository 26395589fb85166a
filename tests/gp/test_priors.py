"""Properties that all_rows prior has."""

import warnings

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from tests import reference
from tests.support import GRAPH_PRIORS, SOLVERS, create_exact_learner, get_covariance, get_mean, run_queries

PRIORS = [*GRAPH_PRIORS, "rbf"]


def generate_data(prior, n, component_count=1):
    return reference.blobs(n)[0] if prior == "rbf" else reference.random_weights(n, 0, component_count)


@pytest.mark.parametrize("prior", PRIORS)
def test_entries_product_and_diagonal_agree(prior):
    covariance = get_covariance(create_exact_learner(generate_data(prior, 50, 3), prior))
    all_rows, columns = np.arange(50), np.array([7, 2, 7, 40])
    matrix = covariance.entries(all_rows, all_rows, 1e-12)
    coefficients = np.random.default_rng(0).standard_normal((4, 3))
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-9)
    np.testing.assert_allclose(
        covariance.product(columns, coefficients, 1e-12), matrix[:, columns] @ coefficients, atol=1e-9
    )
    np.testing.assert_allclose(covariance.diagonal(1e-12), matrix.diagonal(), atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("prior", PRIORS)
def test_soft_labels_equal_the_dense_solution(prior, solver):
    data = generate_data(prior, 300, 4)
    rows, codes = reference.some_labels(300, 8, 3, 0)
    weights = [0.01, 0.5, 1, 20, np.inf, np.inf, 1e9, 1e-9]
    learner = create_exact_learner(data, prior, rows, codes, weights, solver=solver)
    np.testing.assert_allclose(
        get_mean(learner), reference.Field(data, prior, rows, codes, weights).mean, atol=1e-7
    )


@pytest.mark.parametrize("prior", PRIORS)
def test_only_soft_labels_can_be_overridden(prior):
    X = 0.1 * np.random.default_rng(0).standard_normal((40, 2))
    learner = sh.ActiveLearner(X, prior)
    learner.teach(np.arange(1, 20), ["a"] * 19)
    learner.teach(0, "b", weight=0.1)
    assert learner.predict()[0] == "a"
    learner.teach(0, "b")
    assert learner.predict_proba()[0].tolist() == [0, 1]


def test_tau_is_lowered_only_for_graphs_of_large_diameter():
    rng = np.random.default_rng(0)
    line_tau, cube_tau = (
        sh.ActiveLearner(rng.random((12_000, d)))._model.pool.get_process().tau for d in (1, 8)
    )
    assert line_tau < cube_tau / 8
    assert cube_tau == 0.005


def test_rbf_kernel_is_invariant_to_offset_and_sparse_input():
    X, y = reference.blobs(60)
    results = []
    for data in (X, X + 1e7, sparse.csr_array(X)):
        learner = sh.ActiveLearner(data, "rbf")
        learner.teach(np.arange(9), y[:9])
        results.append(learner.predict_proba())
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-7)


def test_invalid_kernels_and_parameters_raise():
    with pytest.raises(ValueError, match="square"):
        sh.ActiveLearner(np.ones((3, 4)), sh.RBF(precomputed=True))
    with pytest.raises(ValueError, match="symmetric"):
        sh.ActiveLearner(np.triu(np.ones((3, 3))), sh.RBF(precomputed=True))
    learner = sh.ActiveLearner(9 * (1 - np.eye(4)), sh.RBF(precomputed=True), "quire")
    learner.teach([0, 1], [0, 1])
    for method in (learner.query, learner.predict):
        with pytest.raises(ValueError, match="positive definite"):
            method()
    with pytest.raises(ValueError, match="gamma"):
        sh.RBF(gamma=0)
    with pytest.raises(ValueError, match="tau"):
        sh.Biharmonic(-1)


def test_too_narrow_rbf_kernel_warns():
    X = 255 * np.random.default_rng(0).random((200, 128))
    with pytest.warns(UserWarning, match="Scale the features"):
        sh.ActiveLearner(X, "rbf")
    with warnings.catch_warnings(action="error"):
        sh.ActiveLearner(X / X.std(), "rbf")
        sh.ActiveLearner(X, sh.RBF(gamma=1 / (X.shape[1] * X.var())))


@pytest.mark.parametrize("strategy", ["risk", "quire", "two-step"])
@pytest.mark.parametrize("prior", PRIORS)
def test_no_floating_point_errors_are_raised(prior, strategy):
    X, y = reference.blobs(120, spread=15)
    with np.errstate(all="raise"):
        learner = sh.ActiveLearner(X, prior, strategy)
        run_queries(learner, y, 3, batch=3)
        assert np.mean(learner.predict(X + 0.1) == y) > 0.9
        assert np.isfinite(learner.risk())
