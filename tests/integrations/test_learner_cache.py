import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.integrations.learner_cache import LearnerCache, LearnerOptions
from sparseharmonic.integrations.optional import require_module
from tests.integrations.loops import INITIAL_ROWS, CountingBuilder, X, Y, create_learner

GRAPH = sh.knn_graph(X)


def create_cache(graph=None, prior="biharmonic", strategy="risk", tol=None):
    return LearnerCache(LearnerOptions(graph, prior, strategy, "auto", tol, 0))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(st.integers(0, 11), st.integers(0, 3), max_size=8), min_size=2, max_size=5))
def test_any_run_of_label_sets_ends_as_the_last_one_alone(label_sets):
    cache = create_cache(GRAPH, tol=1e-10)
    cache.set_pool(X)
    for labels in [*label_sets, last := {**label_sets[-1], 20: 0}]:
        learner = cache.set_labels(list(labels), list(labels.values()))
    fresh = create_learner(GRAPH, list(last), list(last.values()), tol=1e-10)
    assert learner.classes_.tolist() == fresh.classes_.tolist()
    np.testing.assert_allclose(learner.predict_proba(), fresh.predict_proba(), atol=1e-6)


def test_queries_on_a_pruned_pool_follow_the_order_in_which_labels_came():
    rng = np.random.default_rng(0)
    points = rng.random((1000, 2))
    labels = (points[:, 0] * 4).astype(int)
    graph, strategy = sh.knn_graph(points), sh.Risk(max_exhaustive=0)
    cache, learner = create_cache(graph, strategy=strategy), sh.ActiveLearner(graph, strategy=strategy)
    cache.set_pool(points)
    known = np.zeros(len(points), dtype=bool)
    for _ in range(5):
        rows = learner.query(2)
        assert cache.set_labels(np.flatnonzero(known), labels[known]).query(2).tolist() == rows.tolist()
        learner.teach(rows, labels[rows])
        known[rows] = True


def test_labels_may_turn_from_numbers_to_strings():
    cache = create_cache()
    cache.set_pool(X)
    cache.set_labels([0, 1], [0, 1])
    assert cache.set_labels([0, 1], ["a", "b"]).classes_.tolist() == ["a", "b"]


def test_refused_labels_leave_it_usable():
    cache = create_cache()
    cache.set_pool(X)
    cache.set_labels([0, 1], [0, 1])
    with pytest.raises(ValueError, match="all strings or all integers"):
        cache.set_labels([0, 1], [0, "b"])
    assert cache.set_labels([0, 1], [0, 1]).predict(rows=[0, 1]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "convert", [np.array, np.asfortranarray, pd.DataFrame, sparse.csr_matrix, sparse.coo_array]
)
def test_an_equal_pool_is_not_built_again(convert):
    cache = create_cache(builder := CountingBuilder())
    for _ in range(2):
        cache.set_pool(convert(X))
    assert builder.call_count == 1


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, X.size - 1), st.sampled_from([np.array, sparse.csr_array]))
def test_the_smallest_edit_in_place_is_detected(entry, convert):
    cache, pool = create_cache(builder := CountingBuilder()), convert(X)
    cache.set_pool(pool)
    values = pool.data if sparse.issparse(pool) else pool.reshape(-1)
    values[entry] = np.nextafter(values[entry], np.inf)
    cache.set_pool(pool)
    assert builder.call_count == 2


def test_an_edit_to_an_earlier_array_does_not_reach_the_learner():
    cache, earlier = create_cache(prior="rbf"), X.copy()
    cache.set_pool(earlier)
    earlier[:] = 0
    cache.set_pool(X)
    np.testing.assert_array_equal(
        cache.set_labels(INITIAL_ROWS, Y[INITIAL_ROWS]).predict_proba(),
        create_learner(X, INITIAL_ROWS, Y[INITIAL_ROWS], prior="rbf").predict_proba(),
    )


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_rows_appended_to_the_pool_are_added_to_the_same_learner(convert):
    cache = create_cache()
    cache.set_pool(convert(X[:120]))
    before = cache.set_labels(INITIAL_ROWS, Y[INITIAL_ROWS])
    cache.set_pool(convert(X))
    assert cache.set_labels([*INITIAL_ROWS, 149], Y[[*INITIAL_ROWS, 149]]) is before
    assert before.graph.n_points == 150
    cache.set_pool(convert(X[::-1]))
    assert cache.set_labels(INITIAL_ROWS, Y[INITIAL_ROWS]) is not before


def test_a_pickled_cache_keeps_its_graph_and_labels():
    cache = create_cache(CountingBuilder())
    cache.set_pool(X)
    queries = cache.set_labels(INITIAL_ROWS, Y[INITIAL_ROWS]).query(3)
    restored = pickle.loads(pickle.dumps(cache))
    restored.set_pool(X)
    assert restored.set_labels(INITIAL_ROWS, Y[INITIAL_ROWS]).query(3).tolist() == queries.tolist()
    assert restored.options.graph.call_count == 1


def test_a_wrong_graph_is_refused():
    with pytest.raises(ValueError, match=r"wrap a weight matrix in Graph\(W\)"):
        create_cache(GRAPH.weights)
    with pytest.raises(ValueError, match="100 rows, but the given graph has 150"):
        create_cache(GRAPH).set_pool(X[:100])
    with pytest.raises(ValueError, match="must return a Graph of 100 points"):
        create_cache(lambda features: GRAPH).set_pool(X[:100])


def test_an_adapter_without_its_framework_says_what_to_install():
    adapters = {
        "skactiveml": ("skactiveml", "scikit-activeml"),
        "small_text": ("small_text", "small-text"),
        "modal": ("modAL", "modAL-python"),
        "graphlearning": ("graphlearning", "graphlearning"),
    }
    hidden = [module for module, _ in adapters.values() if find_spec(module)]
    script = f"""import importlib, sys
sys.modules.update(dict.fromkeys({hidden}))
for name in {list(adapters)}:
    try:
        importlib.import_module("sparseharmonic.integrations." + name)
    except ModuleNotFoundError as error:
        print(error)"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    for line, (_, package) in zip(lines, adapters.values(), strict=True):
        assert f"pip install {package}" in line


def test_a_broken_framework_is_not_called_missing():
    with (
        pytest.raises(ModuleNotFoundError, match="No module named 'its_dependency'"),
        require_module("numpy", "numpy"),
    ):
        __import__("its_dependency")


def test_a_growing_pool_in_mixed_units_keeps_its_encoding():
    X = np.random.default_rng(0).random((80, 3)) * [1, 1e3, 1e6] + [5, 0, 0]
    cache = LearnerCache(LearnerOptions(None, "biharmonic", "risk", "auto", None, 0))
    cache.set_pool(X[:60])
    encoding = cache.learner.graph.encoding
    cache.set_pool(X)
    np.testing.assert_array_equal(cache.learner.graph.features, encoding(X))
