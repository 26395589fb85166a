"""Hints: class prototypes and weak labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

import sparseharmonic as sh
from tests import reference
from tests.support import get_inference, run_queries, set_cluster_count

NAMES = np.array(list("abcdefgh"))


@pytest.fixture(scope="module")
def pool():
    """Overlapping classes, and for each a point that is displaced from its centroid, as an embedded name does."""
    X, y = reference.blobs(1200, classes=8, dimension=10, spread=1.5)
    centers = np.array([X[y == code].mean(axis=0) for code in range(8)])
    return X, NAMES[y], centers + np.random.default_rng(1).normal(0, 1, centers.shape), sh.knn_graph(X)


def compute_accuracy(learner, y):
    return np.mean(learner.predict() == y)


def generate_clustered_errors(X, y):
    """Return weak labels in which the quarter of each class beyond a hyperplane has the next class."""
    side = X @ np.random.default_rng(0).normal(size=X.shape[1])
    wrong = np.zeros(len(y), bool)
    for name in NAMES:
        wrong |= (y == name) & (side > np.quantile(side[y == name], 0.75))
    return np.where(wrong, NAMES[(np.searchsorted(NAMES, y) + 1) % 8], y)


def test_prototypes_beat_the_nearest_prototype_rule(pool):
    X, y, vectors, graph = pool
    learner = sh.ActiveLearner(graph)
    learner.describe(NAMES[::-1], vectors[::-1])
    nearest = NAMES[((X[:, None] - vectors) ** 2).sum(axis=2).argmin(axis=1)]
    assert compute_accuracy(learner, y) > np.mean(nearest == y) + 0.02
    assert learner.classes_.tolist() == NAMES.tolist()
    assert np.mean(learner.predict(X[:200] + 0.01) == y[:200]) > np.mean(nearest == y)


@pytest.mark.parametrize("cluster_count", [2048, 300])
def test_weak_labels_and_labels_beat_either_alone(monkeypatch, pool, cluster_count):
    set_cluster_count(monkeypatch, cluster_count)
    X, y, _, graph = pool
    hinted, unhinted = (sh.ActiveLearner(graph, strategy=sh.Risk(max_exhaustive=0)) for _ in range(2))
    hinted.hint(generate_clustered_errors(X, y))
    for learner in (hinted, unhinted):
        run_queries(learner, y, 1, batch=5)
    assert compute_accuracy(hinted, y) > max(compute_accuracy(unhinted, y), 0.74)
    run_queries(hinted, y, 4, batch=10)
    assert compute_accuracy(hinted, y) > 0.9


def test_labels_weight_the_smoothed_source_if_errors_are_clustered(pool):
    _, y, _, graph = pool
    weak_labels, edges = y.copy(), graph.weights.tolil().rows
    for row in range(0, 1200, 25):
        weak_labels[[row, *edges[row][:6]]] = NAMES[row % 8]
    learner = sh.ActiveLearner(graph)
    learner.hint(weak_labels)
    learner.teach(range(100), y[:100])
    mean = get_inference(learner).prior_mean
    assert mean.sources[mean.weights.argmax()].name == "votes"
    assert np.mean(NAMES[mean.sources[1].values.argmax(axis=1)] == y) > np.mean(weak_labels == y) + 0.1


@pytest.mark.parametrize("kind", ["weak_labels", "descriptions"])
def test_labels_reduce_the_weight_of_wrong_hints(pool, kind):
    _, y, vectors, graph = pool
    hinted, unhinted = sh.ActiveLearner(graph), sh.ActiveLearner(graph)
    if kind == "weak_labels":
        hinted.hint(np.random.default_rng(0).permutation(y))
    else:
        hinted.describe(np.roll(NAMES, 1), vectors)
    for learner in (hinted, unhinted):
        learner.teach(np.arange(60), y[:60])
    assert compute_accuracy(hinted, y) > compute_accuracy(unhinted, y) - 0.01


@pytest.mark.parametrize("prior", ["biharmonic", "harmonic", "rbf"])
def test_weak_label_can_be_queried_and_overridden(prior):
    X, y = reference.blobs(60)
    learner = sh.ActiveLearner(X, prior)
    learner.hint(y)
    assert sorted(learner.query(60)) == list(range(60))
    assert learner.risk() > 1
    assert np.mean(learner.predict() == y) > 0.9
    learner.teach(0, (y[0] + 1) % 3)
    assert learner.predict()[0] == (y[0] + 1) % 3


def test_mean_is_the_prior_mean_plus_the_posterior_of_the_residuals():
    weights, (rows, codes) = reference.random_weights(50, 0), reference.some_labels(50, 6, 3, 0)
    learner = sh.ActiveLearner(sh.Graph(weights), sh.Biharmonic(reference.TAU), tol=1e-10)
    learner.hint(np.random.default_rng(0).dirichlet(np.ones(3), 50))
    learner.teach(rows, codes)
    inference, K = get_inference(learner), np.linalg.inv(reference.precision(weights, "biharmonic")[0])
    M = inference.prior_mean.evaluate()
    assert M.any()
    expected = M + K[:, rows] @ np.linalg.solve(K[np.ix_(rows, rows)], np.eye(3)[codes] - M[rows])
    np.testing.assert_allclose(inference.exact.mean, expected, atol=1e-6)


def test_every_weak_label_format_gives_equal_results(pool):
    _, y, _, graph = pool
    weak_labels = [name if row % 3 else None for row, name in enumerate(y)]
    matrix = 1.0 * (np.array(weak_labels)[:, None] == NAMES[::-1])
    results = []
    for form in (
        (weak_labels,),
        (pd.Series(weak_labels),),
        (matrix, NAMES[::-1]),
        (sparse.csr_array(matrix), NAMES[::-1]),
        (pd.DataFrame(matrix, columns=NAMES[::-1]),),
    ):
        learner = sh.ActiveLearner(graph)
        learner.hint(*form)
        results.append(learner.predict_proba())
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


def test_hints_can_be_replaced_removed_pickled_and_extended(pool):
    X, y, vectors, _ = pool
    learner, direct = sh.ActiveLearner(X[:1000]), sh.ActiveLearner(X[:1000])
    for each in (learner, direct):
        each.teach(np.arange(5), y[:5])
    unhinted = learner.predict_proba()
    learner.describe(["x", "y"], vectors[:2])
    learner.hint(["z"] * 1000)
    learner.query()
    for each in (learner, direct):
        each.describe(NAMES, vectors)
        each.hint(y[:1000])
    np.testing.assert_array_equal(learner.predict_proba(), direct.predict_proba())
    extended = pickle.loads(pickle.dumps(learner))
    np.testing.assert_allclose(extended.predict_proba(), direct.predict_proba(), atol=1e-6)
    added = extended.add(X[1000:])
    assert np.mean(extended.predict()[added] == y[added]) > 0.8
    learner.describe(None)
    learner.hint(None)
    np.testing.assert_allclose(learner.predict_proba(), unhinted, atol=1e-6)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda learner: learner.hint(["a"] * 29), "each of the 30 rows"),
        (lambda learner: learner.hint(np.full((30, 2), 0.9)), "row 0 of the guesses is not probabilities"),
        (lambda learner: learner.hint(np.full((30, 2), np.nan)), "row 0 of the guesses is not probabilities"),
        (lambda learner: learner.hint(np.eye(30, 2), ["a", "b", "c"]), "3 distinct classes"),
        (lambda learner: learner.hint(["c"] * 30, ["a", "b"]), "'c' is not one of the classes"),
        (lambda learner: learner.hint([1] * 30), "all strings or all integers"),
        (lambda learner: learner.describe(["a", "b"], np.zeros((2, 3))), "3 features, but the pool has 4"),
        (lambda learner: learner.describe(["a", "b"], np.full((2, 4), np.nan)), "NaN"),
        (lambda learner: learner.describe("ab", np.zeros((2, 4))), "a list of the classes' names"),
    ],
)
def test_invalid_hints_raise_and_change_nothing(invalid_call, message):
    learner = sh.ActiveLearner(reference.blobs(30)[0])
    learner.teach(0, "a")
    with pytest.raises(ValueError, match=message):
        invalid_call(learner)
    assert learner.classes_.tolist() == ["a"]


@pytest.mark.parametrize("prior", ["biharmonic", "rbf"])
def test_prototypes_with_reordered_columns_raise(prior):
    frame = pd.DataFrame(reference.blobs(30)[0], columns=list("wxyz"))
    with pytest.raises(ValueError, match="column"):
        sh.ActiveLearner(frame, prior).describe(["a", "b"], frame[list("zyxw")][:2])


def test_weak_labels_reach_new_points_through_a_precomputed_kernel():
    X, y = reference.blobs(80, spread=6)
    kernel = reference.rbf_kernel(X)
    learner = sh.ActiveLearner(kernel[:60, :60], sh.RBF(precomputed=True))
    learner.hint(y[:60])
    assert (learner.predict(kernel[60:, :60]) == y[60:]).all()


@pytest.mark.parametrize(("size", "classes"), [(2, 2), (6, 3), (40, 20), (300, 60), (300, 3)])
def test_perfect_weak_labels_are_kept(size, classes):
    X, y = reference.blobs(size, classes, 16, spread=1)
    y = np.arange(2) if size == 2 else y
    learner = sh.ActiveLearner(X)
    learner.hint(y)
    assert np.mean(learner.predict() == y) >= 0.98


@pytest.mark.parametrize("sizes", [[2] * 3, [4] * 3, [3] * 60, [300] * 3 + [3] * 4])
def test_prototypes_match_the_nearest_prototype_rule_on_small_classes(sizes):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    centers = rng.standard_normal((len(sizes), 32))
    X, names = (
        centers[y] + 0.9 * rng.standard_normal((len(y), 32)),
        centers + 0.7 * rng.standard_normal(centers.shape),
    )
    learner, small = sh.ActiveLearner(X), np.array(sizes)[y] < 10
    learner.describe(range(len(sizes)), names)
    nearest = np.linalg.norm(X[:, None] - names, axis=2).argmin(axis=1)
    assert np.mean((learner.predict() == y)[small]) >= np.mean((nearest == y)[small]) - 0.02


@pytest.mark.parametrize(("wrong", "shuffled"), [(1 / 8, False), (1 / 8, True), (1, False)])
def test_second_hint_source_does_not_reduce_accuracy(wrong, shuffled):
    (X, y), rng = reference.blobs(1500, 10, 16, spread=1), np.random.default_rng(0)
    weak_labels = np.where(rng.random(1500) < wrong, rng.integers(10, size=1500), y)
    names = np.array([X[y == name][:2].mean(axis=0) for name in range(10)])

    def compute_accuracy(use_weak_labels, use_prototypes):
        learner = sh.ActiveLearner(X)
        learner.hint(weak_labels if use_weak_labels else None)
        learner.describe(np.roll(np.arange(10), shuffled) if use_prototypes else None, names)
        return np.mean(learner.predict() == y)

    assert (
        compute_accuracy(True, True)
        >= max(compute_accuracy(True, False), compute_accuracy(False, True)) - 0.005
    )


@pytest.mark.parametrize("seed", range(2))
def test_correct_labels_do_not_degrade_correct_sparse_hints(seed):
    X, y = load_digits(return_X_y=True)
    X, y, rows = X[:900], y[:900], np.random.default_rng(seed).permutation(900)
    learner = sh.ActiveLearner(X)
    learner.hint(np.where(np.isin(np.arange(900), rows[:150]), y, -1))
    initial = compute_accuracy(learner, y)
    assert initial > 0.93
    for count in (1, 3, 10, 30):
        learner.teach(rows[-count:], y[rows[-count:]])
        assert compute_accuracy(learner, y) > initial - 0.015


def test_labelled_classes_do_not_override_hinted_classes_without_labels():
    X, y = load_digits(return_X_y=True)
    learner, hinted_rows = sh.ActiveLearner(X), np.random.default_rng(1).choice(len(y), 300, replace=False)
    learner.hint(np.where(np.isin(np.arange(len(y)), hinted_rows), y, -1))
    initial = compute_accuracy(learner, y)
    run_queries(learner, y, 7)
    assert compute_accuracy(learner, y) > initial - 0.03


@pytest.mark.parametrize("hinted_classes", ["a", "ab", "abcdefgh"])
def test_correct_hints_do_not_degrade_labels(pool, hinted_classes):
    _, y, _, graph = pool
    learner = sh.ActiveLearner(graph)
    learner.teach(range(40), y[:40])
    unhinted = compute_accuracy(learner, y)
    learner.hint([name if row % 5 == 0 and name in hinted_classes else None for row, name in enumerate(y)])
    assert compute_accuracy(learner, y) > unhinted - 0.015
