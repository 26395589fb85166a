"""Edge-case pools work. Invalid input raises a specific error and changes nothing."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sparseharmonic as sh
from tests import reference
from tests.support import GRAPH_PRIORS, SOLVERS, run_queries

X, Y = reference.blobs(260)
EDGE_CASES = {
    "duplicates": lambda: np.repeat(X[:10], 26, axis=0),
    "all equal": lambda: np.ones((260, 2)),
    "components": lambda: X + 1e3 * (np.arange(260) % 5)[:, None],
    "outliers": lambda: np.vstack([X[:257], X[257:] * [[1e4], [1e9], [1e15]]]),
    "constant column": lambda: np.column_stack([X, np.full(260, 7)]),
    "huge": lambda: X * 1e30,
    "tiny": lambda: X * 1e-30,
    "integers": lambda: (10 * np.abs(X)).astype(np.uint8),
    "strided": lambda: np.repeat(X, 2, axis=1)[::-1, ::2],
    "frame": lambda: pd.DataFrame(X),
    "sparse": lambda: sparse.coo_matrix(X),
    "zero vectors": lambda: sh.knn_graph(X * (np.arange(260) % 9 > 0)[:, None], metric="cosine"),
    "isolated": lambda: sh.Graph(np.pad(reference.random_weights(250, 0), (0, 10))),
    "no edges": lambda: sh.Graph(np.zeros((260, 260))),
    "narrow Gaussian": lambda: sh.knn_graph(X, weights="gaussian", bandwidth=0.4),
    "Gaussian outlier": lambda: sh.knn_graph(
        np.vstack([X[1:], X.max(axis=0) + 6]), weights="gaussian", bandwidth=1
    ),
    "three points": lambda: X[:3],
    "one point": lambda: X[:1],
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("prior", GRAPH_PRIORS)
@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_pools(name, prior, solver):
    learner = sh.ActiveLearner(EDGE_CASES[name](), prior, solver=solver)
    size = learner.graph.n_points
    queried = run_queries(learner, Y, min(size, 4)) + run_queries(learner, Y, size > 20, batch=8)
    if size - 1 not in queried:
        queried.append(size - 1)
        learner.teach(size - 1, Y[size - 1])
    proba = learner.predict_proba()
    assert len(set(queried)) == len(queried)
    assert proba.min() >= 0
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    expected_proba = (
        np.unique(Y[queried], return_counts=True)[1] / len(queried)
        if prior == "biharmonic"
        else 1 / proba.shape[1]
    )
    np.testing.assert_allclose(proba[~learner.reached] - expected_proba, 0, atol=1e-12)
    assert learner.predict()[queried].tolist() == Y[queried].tolist()


@pytest.mark.parametrize("names", [[3, -70, 10**12], ["b", "é", "007"], [True, False, True], [2.0, 5.0, 9.0]])
def test_labels_keep_their_type_and_classes_can_be_added(names):
    learner, first_rows = sh.ActiveLearner(X), np.unique(Y, return_index=True)[1]
    for row, name in zip(first_rows, names, strict=True):
        learner.teach(row, name)
        learner.query()
    assert learner.classes_.tolist() == sorted(set(names))
    assert np.mean(learner.predict() == np.array(names)[Y]) > 0.9


INVALID_CALLS = [
    (lambda a: a.teach([5, 260], [0, 1]), "row 260 .* out of range"),
    (lambda a: a.teach([-1], [0]), "row -1 .* out of range"),
    (lambda a: a.teach([1.5], [0]), "integers"),
    (lambda a: a.teach(Y > 0, Y), "boolean mask"),
    (lambda a: a.teach([5, 6], [0]), "unequal lengths"),
    (lambda a: a.teach([5, 6], [0, None]), "row 6 is missing"),
    (lambda a: a.teach([5, 6], np.array([0, np.nan])), "row 6 is missing"),
    (lambda a: a.teach([5, 6], pd.array([0, None], dtype="Int64")), "row 6 is missing"),
    (lambda a: a.teach([5], [0.5]), "integers or strings"),
    (lambda a: a.teach([5], ["1"]), "all strings or all integers"),
    (lambda a: a.teach([5, 5], [0, 1]), "row 5 is given twice"),
    (lambda a: a.teach([5], [0], weight=0), "weight must be positive"),
    (lambda a: a.teach([5], [0], weight=np.nan), "weight must be positive"),
    (lambda a: a.teach([5], [0], weight=[1, 2]), "unequal lengths"),
    (lambda a: a.forget([0, 9]), "row 9 has no label"),
    (lambda a: a.query(259), "only 258 are left"),
    (lambda a: a.query(2, candidates=[0, 7]), "only 1 are left among the candidates"),
    (lambda a: a.query(pending=[999]), "pending is out of range"),
    (lambda a: a.query(-1), "n must be an integer of at least 0"),
    (lambda a: a.add([[0, 1, np.inf, 0]]), "row 0"),
    (lambda a: a.predict(np.ones((2, 3))), "3 features"),
    (lambda a: sh.ActiveLearner(X, strategy="rsik"), "unknown strategy 'rsik'.*risk"),
    (lambda a: sh.ActiveLearner(X, tol=0), "tol"),
    (lambda a: sh.ActiveLearner(X, device="gpu!"), "device"),
    (lambda a: sh.ActiveLearner(X).risk(), "no labels"),
    (lambda a: sh.ActiveLearner(sh.Graph(1 - np.eye(3)), "rbf"), "needs features"),
    (lambda a: sh.ActiveLearner(sh.Graph(1 - np.eye(3))).add([[1]]), "no features"),
]


@pytest.mark.parametrize(("call", "message"), INVALID_CALLS)
def test_invalid_input_raises_and_changes_nothing(call, message):
    learner = sh.ActiveLearner(X)
    learner.teach([0, 1], [0, 1])
    before = learner.predict_proba()
    with pytest.raises(ValueError, match=message):
        call(learner)
    np.testing.assert_array_equal(learner.predict_proba(), before)


def test_nonconvergence_raises():
    learner = sh.ActiveLearner(reference.blobs(1500)[0], solver=sh.AMGSolver(max_iterations=2))
    learner.teach([0, 1], [0, 1])
    with pytest.raises(sh.ConvergenceError, match="after 2 iterations"):
        learner.predict()


@pytest.mark.parametrize("prior", ["biharmonic", "rbf"])
def test_interrupt_at_any_line_leaves_the_learner_usable(prior):
    graph = sh.knn_graph(X[:40])

    def run_until_interrupt(stop_at):
        learner, lines = sh.ActiveLearner(graph, prior, "quire", "amg"), iter(range(10**9))
        learner.teach([0, 1], [0, 1])

        def trace(frame, event, _):
            if "sparseharmonic" not in frame.f_code.co_filename or "blas" in frame.f_code.co_filename:
                return None
            if event == "line" and next(lines) == stop_at:
                raise KeyboardInterrupt
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            learner.query()
            learner.teach(2, 1)
            learner.query(2)
        except KeyboardInterrupt:
            learner.teach(2, 1)
        finally:
            sys.settrace(previous)
        return learner.query(2).tolist(), next(lines)

    run_until_interrupt(None)  # Compile, and import.
    expected, total = run_until_interrupt(None)
    assert total > 300
    for stop_at in np.linspace(0, total - 1, 60).astype(int):
        assert run_until_interrupt(stop_at)[0] == expected


@pytest.mark.parametrize("prior", ["biharmonic", "rbf"])
def test_reordered_columns_and_mutated_features_are_rejected(prior):
    frame, array = pd.DataFrame(X, columns=list("abcd")), X.copy()
    from_frame, from_array = sh.ActiveLearner(frame, prior), sh.ActiveLearner(array, prior)
    for learner in (from_frame, from_array):
        learner.teach(range(9), Y[:9])
    from_frame.add(frame[:3] + 1)
    array *= 10
    for method in ("predict", "add"):
        with pytest.raises(ValueError, match="column 0 of the new points is 'd', but the pool's is 'a'"):
            getattr(from_frame, method)(frame[list("dcba")])
        with pytest.raises(ValueError, match="changed in place"):
            getattr(from_array, method)(X)
    assert (from_frame.predict(frame) == from_frame.predict(X)).all()


def test_should_stop_is_false_while_a_component_is_unlabeled():
    y = np.arange(300) % 3
    learner = sh.ActiveLearner(50 * np.eye(3)[y] + np.random.default_rng(0).standard_normal((300, 3)))
    rows = np.flatnonzero(y < 2)[:60]
    learner.teach(rows, y[rows])
    assert not learner.should_stop()
    assert learner.should_stop(min_gain=0.4)


def test_column_that_reproduces_the_labels_is_reported_once(caplog):
    learner = sh.ActiveLearner(pd.DataFrame(X, columns=list("abcd")).assign(target=Y))
    for rows in np.split(np.arange(90), 9):
        learner.teach(rows, Y[rows])
    assert caplog.text.count("'target'") == 1


def test_string_dtype_labels_are_accepted():
    learner, labels = sh.ActiveLearner(X), Y.astype(np.dtypes.StringDType())
    learner.teach(range(9), labels[:9])
    learner.hint(labels, np.unique(labels))
    learner.run(lambda rows: labels[rows], budget=10, classes=np.unique(labels))
    assert learner.classes_.tolist() == ["0", "1", "2"]
