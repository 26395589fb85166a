import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone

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

pytest.importorskip("skactiveml")
from skactiveml.classifier import ParzenWindowClassifier
from skactiveml.exceptions import MappingError
from skactiveml.pool import GreedySamplingTarget, SubSamplingWrapper
from skactiveml.regressor import SklearnRegressor

from sparseharmonic.integrations.skactiveml import HarmonicSampling


def mask_labels(rows, labels=Y, missing=np.nan):
    return np.where(np.isin(np.arange(len(labels)), rows), labels, missing)


def run_loop(strategy, start, batch, pool=X, labels=Y):
    y, batches = mask_labels(start, labels, strategy.missing_label), []
    for _ in range(ROUND_COUNT):
        rows = strategy.query(pool, y, batch_size=batch, clf=ParzenWindowClassifier())
        y[rows] = labels[rows]
        batches.append(rows.tolist())
    return batches


@pytest.mark.parametrize("case", CASES)
def test_queries_are_those_of_the_direct_api(case):
    options, start, batch = CASES[case]
    assert run_loop(clone(HarmonicSampling(**options)), start, batch) == run_direct_loop(
        X, start, batch, **options
    )


@pytest.mark.parametrize(
    ("names", "missing"), [([5, 7, 9], -1), (["a", "b", "c"], "none"), (["a", "b", "c"], None)]
)
def test_other_markers_for_a_missing_label(names, missing):
    queries = run_loop(HarmonicSampling(missing_label=missing), NO_ROWS, 2, labels=np.array(names)[Y])
    assert queries == run_direct_loop(X, NO_ROWS, 2)


def test_sparse_features_and_a_prebuilt_graph():
    pool = sparse.csr_matrix(X)
    assert run_loop(HarmonicSampling(), INITIAL_ROWS, 2, pool) == run_direct_loop(pool, INITIAL_ROWS, 2)
    graph = sh.knn_graph(X, 5, "cosine")
    assert run_loop(HarmonicSampling(graph=graph), INITIAL_ROWS, 2, X.reshape(-1, 2, 2)) == run_direct_loop(
        graph, INITIAL_ROWS, 2
    )


def test_corrections_and_removals_keep_the_graph_and_an_edited_pool_does_not():
    strategy, pool, y = HarmonicSampling(graph=CountingBuilder()), X.copy(), mask_labels(range(8))
    before = strategy.query(pool, y, batch_size=5).tolist()
    y[0], y[1] = np.nan, 3
    after = strategy.query(pool, y, batch_size=5).tolist()
    assert before != after == create_learner(X, range(1, 8), y[1:8]).query(5).tolist()
    assert strategy.graph.call_count == 1
    pool[after[0]] += 50
    edited = strategy.query(pool, y, batch_size=5).tolist()
    assert after != edited == create_learner(pool, range(1, 8), y[1:8]).query(5).tolist()


def test_new_parameters_take_effect():
    strategy = HarmonicSampling(strategy="random")
    run_loop(strategy, INITIAL_ROWS, 1)
    assert run_loop(strategy.set_params(strategy="margin"), INITIAL_ROWS, 1) == run_direct_loop(
        X, INITIAL_ROWS, 1, strategy="margin"
    )


def test_equal_calls_give_equal_queries_with_a_generator_as_the_seed():
    strategy = HarmonicSampling(random_state=np.random.RandomState(3))
    queries = strategy.query(X, mask_labels(NO_ROWS), batch_size=3).tolist()
    assert clone(strategy).query(X, mask_labels(NO_ROWS), batch_size=3).tolist() == queries


def test_candidates():
    strategy, y, learner = (
        HarmonicSampling(),
        mask_labels(INITIAL_ROWS),
        create_learner(X, INITIAL_ROWS, Y[INITIAL_ROWS]),
    )
    rows = np.arange(100, 120)
    assert strategy.query(X, y, rows, 3).tolist() == learner.query(3, rows).tolist()
    with pytest.warns(UserWarning, match="larger than number of candidates"):
        assert sorted(strategy.query(X, y, rows[:2], 5)) == [100, 101]
    with pytest.raises(MappingError, match="row numbers"):
        strategy.query(X, y, X[rows])
    with pytest.raises(ValueError, match="candidate 0 has a label already"):
        strategy.query(X, y, [0, 100])


@pytest.mark.parametrize("start", [NO_ROWS, INITIAL_ROWS[:1], INITIAL_ROWS])
def test_each_row_of_utilities_is_highest_at_its_query(start):
    rows = np.arange(60, 150)
    queries, utilities = HarmonicSampling().query(X, mask_labels(start), rows, 3, return_utilities=True)
    assert np.nanargmax(utilities, axis=1).tolist() == queries.tolist()
    for count, row in enumerate(utilities):
        assert np.flatnonzero(np.isfinite(row)).tolist() == np.setdiff1d(rows, queries[:count]).tolist()


def test_utilities_are_the_strategys_unless_they_take_too_many_solves():
    free = np.setdiff1d(np.arange(len(X)), INITIAL_ROWS)
    exact = create_learner(X, INITIAL_ROWS, Y[INITIAL_ROWS]).utilities(free)
    _, (utilities,) = HarmonicSampling().query(X, mask_labels(INITIAL_ROWS), return_utilities=True)
    np.testing.assert_allclose(utilities[free], exact)

    strategy = HarmonicSampling(strategy=sh.Risk(max_exhaustive=50))
    (query,), (utilities,) = strategy.query(X, mask_labels(INITIAL_ROWS), return_utilities=True)
    np.testing.assert_allclose(utilities[free], np.where(free == query, exact, -np.inf), rtol=1e-3)


@pytest.mark.parametrize("exclude", [False, True])
def test_inside_the_subsampling_wrapper(exclude):
    wrapper = SubSamplingWrapper(HarmonicSampling(), 30, exclude_non_subsample=exclude, random_state=0)
    assert (
        len({*INITIAL_ROWS, *np.ravel(run_loop(wrapper, INITIAL_ROWS, 2))})
        == len(INITIAL_ROWS) + 2 * ROUND_COUNT
    )


def test_an_infinite_feature_is_refused():
    pool = X.copy()
    pool[17, 2] = np.inf
    with pytest.raises(ValueError, match="infinite"):
        HarmonicSampling().query(pool, mask_labels(INITIAL_ROWS))


def test_numbers_are_served_and_the_regressor_serves_other_strategies():
    numbers, learner = np.round(10 * X[:, 0]), sh.ActiveLearner(X, target="number")
    y = mask_labels(range(8), numbers)
    learner.teach(range(8), numbers[:8])
    queries, utilities = HarmonicSampling().query(X, y, batch_size=3, return_utilities=True, reg=object())
    assert queries.tolist() == np.nanargmax(utilities, axis=1).tolist() == learner.query(3).tolist()
    assert HarmonicSampling().query(X, y + 0.5, batch_size=3).tolist() == queries.tolist()
    assert GreedySamplingTarget().query(X, y, SklearnRegressor(sh.HarmonicRegressor()))[0] >= 8


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, lambda frame: pa.Table.from_pandas(frame, preserve_index=False)]
)
def test_a_frame_is_encoded_as_by_the_direct_api(convert):
    expected = run_direct_loop(create_frame().drop(columns="id"), INITIAL_ROWS, 2)
    assert run_loop(HarmonicSampling(), INITIAL_ROWS, 2, convert(create_frame())) == expected
