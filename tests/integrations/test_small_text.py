import io

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from tests.integrations.loops import (
    CASES,
    INITIAL_ROWS,
    ROUND_COUNT,
    CountingBuilder,
    X,
    Y,
    create_learner,
    run_direct_loop,
)

pytest.importorskip("small_text")
import small_text
from sklearn.tree import DecisionTreeClassifier

from sparseharmonic.integrations.small_text import HarmonicSampling

pytestmark = pytest.mark.filterwarnings("ignore:The function get_flattened_unique_labels")


def create_framework_learner(start, pool=X, **options):
    factory = small_text.SklearnClassifierFactory(DecisionTreeClassifier(), 3)
    dataset = small_text.SklearnDataset(pool, np.full(len(Y), -1), target_labels=np.arange(3))
    learner = small_text.PoolBasedActiveLearner(factory, HarmonicSampling(**options), dataset)
    learner.initialize_data(np.array(start), Y[start], retrain=len(start) > 0)
    return learner


def run_loop(learner, batch, rounds=ROUND_COUNT, **arguments):
    batches = []
    for _ in range(rounds):
        rows = learner.query(batch, **arguments)
        learner.update(Y[rows])
        batches.append(rows.tolist())
    return batches


@pytest.mark.parametrize("case", CASES)
def test_queries_are_those_of_the_direct_api(case):
    options, start, batch = CASES[case]
    assert run_loop(create_framework_learner(start, **options), batch) == run_direct_loop(
        X, start, batch, **options
    )


def test_sparse_features_another_representation_and_a_prebuilt_graph():
    pool, graph = sparse.csr_matrix(X), sh.knn_graph(X, 5, "cosine")
    assert run_loop(create_framework_learner(INITIAL_ROWS, pool), 2) == run_direct_loop(pool, INITIAL_ROWS, 2)
    assert run_loop(create_framework_learner(INITIAL_ROWS), 2, representation=X[:, :2]) == run_direct_loop(
        X[:, :2], INITIAL_ROWS, 2
    )
    assert run_loop(create_framework_learner(INITIAL_ROWS, graph=graph), 2) == run_direct_loop(
        graph, INITIAL_ROWS, 2
    )


def test_a_skipped_row_is_neither_a_label_nor_a_candidate():
    learner = create_framework_learner(INITIAL_ROWS)
    answered, skipped = learner.query(2)
    learner.update(np.array([Y[answered], small_text.LABEL_IGNORED]))
    known = [*INITIAL_ROWS, answered]
    expected = create_learner(X, known, Y[known]).query(5, np.delete(np.arange(len(X)), skipped))
    assert learner.query(5).tolist() == expected.tolist()


def test_corrections_and_removals_keep_the_graph():
    learner = create_framework_learner(np.arange(8), graph=(builder := CountingBuilder()))
    before = learner.query(5).tolist()
    learner.update_label_at(1, (Y[1] + 1) % 3)
    learner.remove_label_at(0)
    assert before != learner.query(5).tolist() == create_learner(X, range(1, 8), learner.y).query(5).tolist()
    assert builder.call_count == 1


def test_a_saved_learner_continues_with_the_same_queries():
    learner, file = create_framework_learner(INITIAL_ROWS), io.BytesIO()
    first = run_loop(learner, 2, 2)
    learner.save(file)
    file.seek(0)
    assert first + run_loop(small_text.PoolBasedActiveLearner.load(file), 2, 2) == run_direct_loop(
        X, INITIAL_ROWS, 2
    )


def test_errors():
    with pytest.raises(small_text.PoolExhaustedException):
        create_framework_learner(INITIAL_ROWS).query(148)
    with pytest.raises(small_text.EmptyPoolException):
        create_framework_learner(np.arange(len(X))).query(1)


def test_multi_label_data_are_tags():
    marks, learner = X[:, :3] > np.median(X[:, :3], axis=0), sh.ActiveLearner(X, target="tags")
    labels = sparse.csr_matrix(1 * marks)
    factory = small_text.SklearnClassifierFactory(DecisionTreeClassifier(), 3, kwargs={"multi_label": True})
    dataset = small_text.SklearnDataset(
        X, sparse.csr_matrix(marks.shape, dtype=int), target_labels=np.arange(3)
    )
    theirs, rows = small_text.PoolBasedActiveLearner(factory, HarmonicSampling(), dataset), np.arange(12)
    theirs.initialize_data(rows, labels[rows])
    for _ in range(2):
        learner.teach(rows, marks[rows])
        rows = theirs.query(4)
        assert rows.tolist() == learner.query(4).tolist()
        theirs.update(labels[rows])
