import numpy as np
import pytest
from scipy.spatial.distance import cdist

import sparseharmonic as sh
from sparseharmonic.learner.bandwidths import EntropyObjective
from tests import reference


def compute_dense_entropy(X, edges, rows, targets, smoothing, bandwidth):
    weights = edges * np.exp(-cdist(X / bandwidth, X / bandwidth, "sqeuclidean"))
    transitions = smoothing / len(X) + (1 - smoothing) * weights / weights.sum(axis=1, keepdims=True)
    unlabeled = np.setdiff1d(np.arange(len(X)), rows)
    field = np.linalg.solve(
        np.eye(len(unlabeled)) - transitions[np.ix_(unlabeled, unlabeled)],
        transitions[np.ix_(unlabeled, rows)] @ targets,
    )
    return -(field * np.log(field)).sum() / len(unlabeled)


@pytest.mark.parametrize("classes", [2, 3])
def test_entropy_and_adjoint_gradient_equal_finite_differences(classes):
    X, _ = reference.blobs(240, classes, 3, spread=1)
    rows, codes = reference.some_labels(240, 9, classes, 0)
    edges, bandwidth = sh.knn_graph(X, 6, weights="unweighted").weights, np.array([0.8, 1.5, 1.1])
    arguments = (X, edges.toarray(), rows, np.eye(classes)[codes], 0.02)
    value, gradient = EntropyObjective(X, edges, *arguments[2:], sh.AMGSolver())(bandwidth)
    steps = np.exp(1e-5 * np.eye(3))
    slopes = [
        (compute_dense_entropy(*arguments, bandwidth * s) - compute_dense_entropy(*arguments, bandwidth / s))
        / 2e-5
        for s in steps
    ]
    assert value == pytest.approx(compute_dense_entropy(*arguments, bandwidth), abs=1e-8)
    np.testing.assert_allclose(gradient, slopes, atol=1e-7)


def test_discriminative_feature_gets_the_smallest_bandwidth():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 2
    X = np.column_stack([y + 0.22 * rng.standard_normal(300), 3 * rng.standard_normal(300)])
    rows = np.arange(12)
    result = sh.learn_bandwidths(X, rows, y[rows])
    assert result.bandwidth[0] < result.bandwidth[1] / 2
    assert result.entropies[-1] < result.entropies[0]

    def compute_accuracy(bandwidth):
        learner = sh.ActiveLearner(sh.knn_graph(X, weights="gaussian", bandwidth=bandwidth), "harmonic")
        learner.teach(rows, y[rows])
        return np.mean(learner.predict() == y)

    assert compute_accuracy(result.bandwidth) > max(compute_accuracy(1.0), 0.95)
    assert isinstance(sh.learn_bandwidths(X, rows, y[rows], per_feature=False).bandwidth, float)
    assert not sh.learn_bandwidths(X, rows, y[rows], max_steps=1).converged


def test_one_class_is_rejected():
    with pytest.raises(ValueError, match="two classes"):
        sh.learn_bandwidths(reference.blobs(30)[0], [0, 1], [0, 0])
