import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import KNeighborsClassifier

import sparseharmonic as sh
from tests.integrations.loops import (
    CASES,
    INITIAL_ROWS,
    NO_ROWS,
    ROUND_COUNT,
    CountingBuilder,
    X,
    Y,
    create_frame,
    create_learner,
    run_direct_loop,
)

pytest.importorskip("modAL")
from modAL.models import ActiveLearner, Committee

from sparseharmonic.integrations.modal import HarmonicSampling

pytestmark = pytest.mark.filterwarnings("ignore:'force_all_finite' was renamed")
ALL_ROWS = np.arange(len(X))


def create_framework_learner(start, data=X, labels=Y, **options):
    training = (data[start], labels[start]) if len(start) else ()
    return ActiveLearner(KNeighborsClassifier(1), HarmonicSampling(**options), *training)


def run_loop(learner, remaining, batch, data=X, labels=Y, rounds=ROUND_COUNT, delete=True):
    """Run modAL's usual loop over the ``remaining`` rows, and return the queries as rows of ``data``."""
    batches = []
    for _ in range(rounds):
        positions, points = learner.query(data[remaining], n_instances=batch)
        learner.teach(points, labels[remaining[positions]])
        batches.append(remaining[positions].tolist())
        remaining = np.delete(remaining, positions) if delete else remaining
    return batches


@pytest.mark.parametrize("case", CASES)
def test_queries_are_those_of_the_direct_api(case):
    options, start, batch = CASES[case]
    learner = create_framework_learner(start, pool=X if len(start) else None, **options)
    assert run_loop(learner, np.delete(ALL_ROWS, start), batch) == run_direct_loop(X, start, batch, **options)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_matrix])
def test_by_default_the_training_rows_follow_the_first_pool(convert):
    data, labels, last = convert(X), np.array(["a", "b", "c"])[Y], ALL_ROWS[-5:]
    assert run_loop(
        create_framework_learner(last, data, labels), ALL_ROWS[:-5], 2, data, labels
    ) == run_direct_loop(data, last, 2)


def test_a_loop_that_deletes_nothing():
    assert run_loop(create_framework_learner(INITIAL_ROWS), ALL_ROWS, 2, delete=False) == run_direct_loop(
        X, INITIAL_ROWS, 2
    )


def test_a_prebuilt_graph():
    graph = sh.knn_graph(X, 5, "cosine")
    assert run_loop(
        create_framework_learner(INITIAL_ROWS, pool=X, graph=graph), np.delete(ALL_ROWS, INITIAL_ROWS), 2
    ) == run_direct_loop(graph, INITIAL_ROWS, 2)
    with pytest.raises(ValueError, match="needs pool="):
        HarmonicSampling(graph=graph)


@pytest.mark.parametrize("delete", [True, False])
def test_repeated_rows_are_distinguished_until_the_pool_is_empty(delete):
    copies = np.random.default_rng(0).integers(8, size=30)
    data, labels = X[copies], Y[copies]
    queries = run_loop(create_framework_learner(NO_ROWS), np.arange(30), 3, data, labels, 10, delete)
    assert queries == run_direct_loop(data, NO_ROWS, 3, labels, 10)


def test_subsets_corrections_and_removals_keep_the_graph():
    learner = create_framework_learner(ALL_ROWS[:8], pool=X, graph=(builder := CountingBuilder()))
    rows = np.random.default_rng(0).permutation(ALL_ROWS[8:])[:40]
    before = rows[learner.query(X[rows], n_instances=5)[0]].tolist()
    assert before == create_learner(X, ALL_ROWS[:8], Y[:8]).query(5, rows).tolist()
    labels = [3, *Y[2:8]]
    learner.fit(X[1:8], labels)
    after = rows[learner.query(X[rows], n_instances=5)[0]].tolist()
    assert before != after == create_learner(X, ALL_ROWS[1:8], labels).query(5, rows).tolist()
    assert builder.call_count == 1


def test_an_edit_in_place_is_detected():
    data = X.copy()
    learner = create_framework_learner(INITIAL_ROWS, data)
    before = learner.query(data, n_instances=5)[0].tolist()
    data[before[0]] += 50
    after = learner.query(data, n_instances=5)[0].tolist()
    assert before != after == create_learner(data, INITIAL_ROWS, Y[INITIAL_ROWS]).query(5).tolist()


def test_a_pickled_learner_continues_with_the_same_queries():
    learner = create_framework_learner(INITIAL_ROWS)
    first = run_loop(learner, ALL_ROWS, 2, rounds=2, delete=False)
    restored = pickle.loads(pickle.dumps(learner))
    assert first + run_loop(restored, ALL_ROWS, 2, rounds=2, delete=False) == run_direct_loop(
        X, INITIAL_ROWS, 2
    )


def test_errors():
    with pytest.raises(ValueError, match="row 100 of X_pool is not in the pool"):
        create_framework_learner(INITIAL_ROWS, pool=X[:100]).query(X)
    with pytest.raises(ValueError, match="row 0 of X_training is not in the pool"):
        create_framework_learner(ALL_ROWS[-3:], pool=X[:100]).query(X[:100])
    with pytest.raises(ValueError, match="multi-label"):
        create_framework_learner(INITIAL_ROWS, labels=np.eye(3, dtype=int)[Y]).query(X)
    with pytest.raises(ValueError, match="not of a Committee"):
        Committee(
            [create_framework_learner(INITIAL_ROWS), create_framework_learner(INITIAL_ROWS)],
            HarmonicSampling(),
        ).query(X)


def test_a_frame_is_encoded_as_by_the_direct_api():
    frame = create_frame()
    learner = ActiveLearner(DummyClassifier(), HarmonicSampling(), frame[-5:], Y[-5:])
    expected = create_learner(frame.drop(columns="id"), ALL_ROWS[-5:], Y[-5:]).query(4)
    assert learner.query(frame[:-5], n_instances=4)[0].tolist() == expected.tolist()
