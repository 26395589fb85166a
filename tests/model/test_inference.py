"""The default model against a dense reference implementation, and its accuracy as labels are added."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import lsq_linear
from sklearn.metrics import log_loss

import sparseharmonic as sh
from sparseharmonic.gp.spectrum import estimate_nugget
from tests import reference
from tests.support import get_inference, run_queries, set_cluster_count

SIZE, LABEL_COUNT, CLASS_COUNT = 400, 60, 3


def compute_coarse_covariance(pool):
    """Return the covariance of the rows' clusters, and the nugget of each row, before normalisation."""
    partition, tau = pool.partition, pool.get_process().tau
    weights = np.zeros((len(partition.volumes),) * 2)
    weights[*partition.edges] = partition.weights
    shifted = np.diag(weights.sum(axis=1) + tau * partition.volumes) - weights
    K = np.linalg.inv(shifted @ (shifted / partition.volumes[:, None]))
    nugget = estimate_nugget(partition, tau, pool.config) * partition.within_variance
    return K[np.ix_(partition.cluster_index, partition.cluster_index)], nugget


def predict_leave_one_out(S, values):
    def predict_row(row):
        others = np.delete(np.arange(len(values)), row)
        return S[row, others] @ np.linalg.solve(S[np.ix_(others, others)], values[others])

    return np.array([predict_row(row) for row in range(len(values))])


@pytest.mark.parametrize("use_hints", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("cluster_count", [SIZE, 80])
def test_each_stage_equals_the_reference(monkeypatch, cluster_count, seed, use_hints):
    set_cluster_count(monkeypatch, cluster_count)
    (X, y), rng = reference.blobs(SIZE, CLASS_COUNT, seed=seed, spread=4), np.random.default_rng(seed)
    learner = sh.ActiveLearner(
        sh.Graph(sh.knn_graph(X).weights), strategy=sh.Risk(max_exhaustive=0), tol=1e-10
    )
    learner.teach(range(LABEL_COUNT), (y + (np.arange(SIZE) % 10 == 0))[:LABEL_COUNT] % CLASS_COUNT)
    learner.hint(np.where(rng.random(SIZE) < 0.2, rng.permutation(y), y) if use_hints else None)
    inference, weights, rows = get_inference(learner), learner.graph.weights.toarray(), np.arange(LABEL_COUNT)
    pool, Y, labelled = inference.pool, inference.raw_observations.targets, np.ix_(rows, rows)
    noise, constant = inference.process.noise, inference.process.kernel.parameters.constant

    K, nugget = compute_coarse_covariance(pool)
    variances = (K.diagonal() + nugget)[pool.partition.representatives]
    scales = np.sqrt(np.median(variances) / variances)[pool.partition.cluster_index]
    K, nugget = K * np.outer(scales, scales), nugget * scales**2
    S = K[labelled] + constant + np.diag(nugget[rows] + noise)
    M, leave_one_out = np.zeros((SIZE, CLASS_COUNT)), predict_leave_one_out(S, Y)
    if use_hints:
        sources = [source.values for source in inference.prior_mean.sources]
        residuals = np.array([source[rows] - predict_leave_one_out(S, source[rows]) for source in sources])
        design = np.vstack([(residuals - residuals.mean(axis=2, keepdims=True)).reshape(2, -1).T, np.eye(2)])
        response = [*(Y - leave_one_out).ravel(), pool.config.hint_weight, 0]
        hint_weights = lsq_linear(design, response, (0, np.inf), "bvls").x
        hint_weights /= max(hint_weights.sum() / pool.config.hint_weight, 1)
        M, leave_one_out = (
            np.tensordot(hint_weights, sources, 1),
            leave_one_out + np.tensordot(hint_weights, residuals, 1),
        )
    np.testing.assert_allclose(inference.leave_one_out.mean, leave_one_out, atol=2e-3)

    discounts = np.clip((inference.noise_model.compute_error_probabilities() - 0.15) / 0.7, 0, 1)
    Y = Y + discounts[:, None] * (leave_one_out - Y)
    coefficients = np.linalg.solve(S, Y - M[rows])
    M = M + constant * coefficients.sum(axis=0)
    graph_mean = K[:, rows] @ coefficients
    if cluster_count < SIZE:
        graph_mean = weights @ graph_mean / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(inference.predict_coarse(np.arange(SIZE)), M + graph_mean, atol=5e-3)

    K = np.linalg.inv(reference.precision(weights, "biharmonic", pool.get_process().tau)[0]) * np.outer(
        scales, scales
    )
    gain = np.linalg.solve(K[labelled] + np.diag(noise + pool.config.nugget_noise * nugget[rows]), K[rows]).T
    np.testing.assert_allclose(inference.exact.mean, M + gain @ (Y - M[rows]), atol=5e-3)
    np.testing.assert_allclose(inference.compute_influence(99, coarse=False), gain[99], atol=5e-3)


def generate_citation_graph(seed):
    """Return a sparse stochastic block model plus 60 components of two nodes, and the classes."""
    rng, y = np.random.default_rng(seed), np.arange(920) % 4
    sources = np.repeat(np.arange(800), 2)
    targets = np.where(
        rng.random(1600) < 0.75, 4 * rng.integers(200, size=1600) + y[sources], rng.integers(800, size=1600)
    )
    pairs = 800 + np.arange(120).reshape(15, 2, 4).transpose(1, 0, 2).reshape(2, -1)
    edges = sparse.coo_array((np.ones(1660), np.hstack([[sources, targets], pairs])), (920, 920))
    return (edges + edges.T).sign(), y


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_rises_on_a_graph_with_tiny_components(seed):
    weights, y = generate_citation_graph(seed)
    learner, baseline = (
        sh.ActiveLearner(sh.Graph(weights), strategy=each, random_state=seed) for each in ("risk", "random")
    )
    accuracy = []
    for steps in (2, 3, 3):
        run_queries(learner, y, steps, batch=10)
        accuracy.append(np.mean(learner.predict() == y))
    run_queries(baseline, y, 1, batch=80)
    assert min(np.diff(accuracy)) > -0.01
    assert accuracy[-1] > np.mean(baseline.predict() == y) - 0.015


@pytest.mark.parametrize("use_sparse", [False, True])
def test_node_features_improve_predictions_and_reach_every_component(use_sparse):
    (weights, y), rng = generate_citation_graph(0), np.random.default_rng(0)
    words = rng.random((920, 400)) < np.where(np.arange(400) % 4 == y[:, None], 0.06, 0.01)
    features = sparse.csr_array(1.0 * words) if use_sparse else np.eye(4)[y] + rng.normal(0, 0.5, (920, 4))
    with_features, without = (sh.ActiveLearner(sh.Graph(weights, features=each)) for each in (features, None))
    for learner in (with_features, without):
        learner.teach(range(24), y[:24])
    assert np.mean(with_features.predict() == y) > np.mean(without.predict() == y) + 0.1
    assert with_features.reached.all()


@pytest.mark.parametrize(("class_count", "dimension", "spread"), [(2, 10, 0.3), (5, 4, 1.5), (12, 30, 0.7)])
@pytest.mark.parametrize("seed", range(2))
def test_correct_labels_do_not_degrade_accuracy_or_log_loss(seed, class_count, dimension, spread):
    X, y = reference.blobs(700, class_count, dimension, seed, spread)
    learner, accuracy = sh.ActiveLearner(X, random_state=seed), []
    for steps in (3, 3, 6):
        run_queries(learner, y, steps, batch=10)
        accuracy.append(np.mean(learner.predict() == y))
    assert min(np.diff(accuracy)) > -0.02
    assert log_loss(y, learner.predict_proba()) < np.log(class_count)


def test_explanation_names_the_prediction_and_unpacks():
    X, y = reference.blobs(200)
    learner = sh.ActiveLearner(X)
    learner.teach(range(12), np.array(["<a>", "b", "c"])[y[:12]])
    row = int(np.flatnonzero(learner.predict() == "<a>")[-1])
    rows, labels, shares = explanation = learner.explain(row)
    assert explanation.prediction == labels[0] == "<a>"
    assert len(rows) == len(shares) == 5
    assert "<a>" in repr(explanation)
    assert "<a>" not in explanation._repr_html_()
