import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from tests.integrations.loops import CASES, INITIAL_ROWS, ROUND_COUNT, X, Y, create_learner, run_direct_loop

gl = pytest.importorskip("graphlearning")
from sparseharmonic.integrations.graphlearning import HarmonicAcquisition, HarmonicModel  # noqa: E402

GRAPH = sh.knn_graph(X)
W = sparse.csr_matrix(GRAPH.weights)


def create_framework_learner(model, start=INITIAL_ROWS, acquisition=HarmonicAcquisition, **arguments):
    return gl.active_learning.active_learner(model, acquisition, start, Y[start], **arguments)


def run_loop(learner, batch, rounds=ROUND_COUNT):
    batches = []
    for _ in range(rounds):
        rows = learner.select_queries(batch)
        learner.update(rows, Y[rows])
        batches.append(rows.tolist())
    return batches


@pytest.mark.parametrize("case", CASES)
def test_queries_are_those_of_the_direct_api(case):
    options, start, batch = CASES[case]
    learner = create_framework_learner(HarmonicModel(GRAPH, **options), start, batch_size=batch)
    assert run_loop(learner, batch) == run_direct_loop(GRAPH, start, batch, **options)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, gl.graph])
def test_a_cold_start_from_untyped_arrays_on_graphlearnings_own_inputs(convert):
    learner = gl.active_learning.active_learner(
        HarmonicModel(convert(W)), HarmonicAcquisition, *np.zeros((2, 0))
    )
    np.testing.assert_array_equal(learner.u, np.full((len(X), 2), 0.5))
    assert run_loop(learner, 1) == run_direct_loop(sh.Graph(W), INITIAL_ROWS[:0], 1)


def test_the_harmonic_model_is_graphlearnings_laplace_model():
    ours, theirs = HarmonicModel(W, prior="harmonic", tol=1e-10), gl.ssl.laplace(W, tol=1e-10)
    np.testing.assert_allclose(
        ours.fit(INITIAL_ROWS, Y[INITIAL_ROWS]), theirs.fit(INITIAL_ROWS, Y[INITIAL_ROWS]), atol=1e-6
    )
    np.testing.assert_array_equal(ours.predict(), theirs.predict())
    uncertainty = gl.active_learning.unc_sampling
    assert run_loop(create_framework_learner(ours, INITIAL_ROWS, uncertainty), 2) == run_loop(
        create_framework_learner(theirs, INITIAL_ROWS, uncertainty), 2
    )


def test_class_priors():
    shares = np.array([0.4, 0.3, 0.3])
    predicted = HarmonicModel(W, shares).fit_predict(np.arange(30), Y[:30])
    np.testing.assert_allclose(np.bincount(predicted) / len(X), shares, atol=0.01)


def test_selecting_queries_for_another_model():
    learner = create_framework_learner(gl.ssl.laplace(W), batch_size=2, picker=HarmonicModel(GRAPH))
    assert run_loop(learner, 2) == run_direct_loop(GRAPH, INITIAL_ROWS, 2)
    with pytest.raises(ValueError, match="pass picker="):
        create_framework_learner(gl.ssl.laplace(W)).select_queries()


def test_candidates_and_batches_beyond_the_plan():
    learner, expected = (
        create_framework_learner(HarmonicModel(GRAPH), batch_size=3),
        create_learner(GRAPH, INITIAL_ROWS, Y[INITIAL_ROWS]),
    )
    rows = np.arange(40)[::-1]
    queries = learner.select_queries(40 - len(INITIAL_ROWS), candidate_ind=rows)
    assert queries[:3].tolist() == expected.query(3, rows).tolist()
    assert sorted(queries) == np.setdiff1d(rows, INITIAL_ROWS).tolist()
    assert learner.select_queries(candidate_ind=np.array([0, 100])).tolist() == [100]


def test_columns_are_class_numbers_and_a_later_label_corrects():
    scores = HarmonicModel(W).fit([0, 1, 0], [1, 4, 2])
    assert scores.shape == (len(X), 5)
    np.testing.assert_allclose(scores[:2], np.eye(5)[[2, 4]], atol=1e-3)


def test_scores_keep_their_own_labels_when_read_after_a_later_fit():
    model = HarmonicModel(GRAPH)
    earlier = model.fit(INITIAL_ROWS, Y[INITIAL_ROWS])
    model.fit(np.arange(30), Y[:30])
    np.testing.assert_allclose(
        1 - earlier, 1 - create_learner(GRAPH, INITIAL_ROWS, Y[INITIAL_ROWS]).predict_proba(), atol=1e-3
    )


def test_the_solver_is_set_up_once_for_each_graph():
    @dataclass(frozen=True)
    class Counting(sh.AMGSolver):
        calls: list = field(default_factory=list)

        def prepare(self, weights):
            self.calls.append(weights.sum())
            return super().prepare(weights)

    weights, solver = W.copy(), Counting()
    learner = create_framework_learner(HarmonicModel(weights, solver=solver))

    def label_and_predict():
        run_loop(learner, 1)
        learner.model.predict()

    assert solver.calls == []
    label_and_predict()
    label_and_predict()
    assert len(solver.calls) == 1
    weights.data *= 2
    label_and_predict()
    learner.model.set_graph(GRAPH)
    label_and_predict()
    assert solver.calls == pytest.approx([W.sum(), 2 * W.sum(), W.sum()])


def test_a_pickled_learner_continues_with_the_same_queries():
    learner = create_framework_learner(HarmonicModel(GRAPH))
    first = run_loop(learner, 1, 2)
    assert first + run_loop(pickle.loads(pickle.dumps(learner)), 1, 2) == run_direct_loop(
        GRAPH, INITIAL_ROWS, 1
    )


@pytest.mark.parametrize("labels", [[0, -1], [0, 1.5], ["a", "b"], [0, np.nan]])
def test_labels_that_are_not_class_numbers_are_refused(labels):
    with pytest.raises(ValueError, match="labels must be non-negative integers"):
        HarmonicModel(W).fit([0, 1], labels)
