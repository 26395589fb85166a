"""Candidate screening, batches and the cold start."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.acquisition import batch as batch_module
from sparseharmonic.acquisition import lookahead
from sparseharmonic.acquisition.strategies import STRATEGIES
from sparseharmonic.app.benchmarks.datasets import generate_classification
from tests import reference
from tests.support import (
    GRAPH_PRIORS,
    SOLVERS,
    create_exact_learner,
    get_inference,
    run_queries,
    set_cluster_count,
)


@pytest.fixture(scope="module")
def pool():
    X, y = reference.blobs(3500, 6, 8, spread=1.3)
    return sh.knn_graph(X), y


@pytest.mark.parametrize("prior", [*GRAPH_PRIORS, "rbf"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_satisfies_the_query_contract(strategy, prior):
    X, y = reference.blobs(60)
    learner = sh.ActiveLearner(X, prior, strategy)
    queried = run_queries(learner, y, 2, batch=4) + run_queries(learner, y, 2)
    assert len(set(queried)) == 10
    unlabelled = np.setdiff1d(np.arange(60), queried)
    chosen = learner.query(5, candidates=np.append(unlabelled[:12], queried), pending=unlabelled[:3])
    assert len(set(chosen) & set(unlabelled[3:12])) == 5
    assert learner.query(3).tolist() == learner.query(3).tolist()
    assert sorted(learner.query(50)) == unlabelled.tolist()
    assert not np.isnan(learner.utilities(np.arange(60))).any()


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("prior", [*GRAPH_PRIORS, "rbf"])
def test_every_strategy_learns_on_a_large_pool(monkeypatch, pool, prior, strategy):
    set_cluster_count(monkeypatch, 400)
    graph, y = pool
    learner = sh.ActiveLearner(graph, prior, strategy)
    assert len(set(run_queries(learner, y, 1, batch=14) + run_queries(learner, y, 1, batch=2))) == 16
    assert np.mean(learner.predict() == y) > (0.5 if prior == "biharmonic" else 1 / 6)


def test_coarse_query_is_near_the_exact_optimum(pool):
    graph, y = pool
    learner, ratios = sh.ActiveLearner(graph), []
    run_queries(learner, y, 6)
    for _ in range(3):
        utilities = learner.utilities(np.append(learner.query(), np.arange(0, len(y), 20)))
        ratios.append(utilities[0] / utilities[1:].max())
        run_queries(learner, y, 4)
    assert np.median(ratios) > 0.95
    assert min(ratios) > 0.7


def test_queries_are_independent_of_earlier_calls(monkeypatch, pool):
    set_cluster_count(monkeypatch, 600)
    graph, y = pool
    used, fresh = sh.ActiveLearner(graph, solver="amg"), sh.ActiveLearner(graph, solver="amg")
    for step in range(6):
        used.query(3, pending=[step])
        (row,) = run_queries(used, y, 1)
        fresh.teach(row, y[row])
        used.predict()
    used.teach(17, 99)
    used.query()
    used.forget(17)
    try:
        sh.set_threads(1)
        assert fresh.query(4).tolist() == used.query(4).tolist()
    finally:
        sh.set_threads(None)


@pytest.mark.parametrize("solver", SOLVERS)
def test_copies_continue_with_the_same_queries(solver):
    X, y = reference.blobs(500)
    learner = sh.ActiveLearner(X, solver=solver)
    run_queries(learner, y, 5)
    copies = [pickle.loads(pickle.dumps(learner)), copy.deepcopy(learner)]
    expected = run_queries(learner, y, 3, batch=2)
    assert [run_queries(each, y, 3, batch=2) for each in copies] == [expected] * 2


@pytest.mark.parametrize("strategy", ["risk", "quire", "variance", "model-change"])
def test_batch_covers_distinct_clusters_and_accounts_for_pending_rows(strategy):
    X, cluster = reference.blobs(900, 9, 12, spread=6)
    learner = sh.ActiveLearner(X, strategy=strategy)
    first_rows = np.unique(cluster, return_index=True)[1]
    learner.teach(first_rows[:2], [0, 1])
    batch = learner.query(7)
    assert len(set(cluster[batch]) - {0, 1}) == 7
    assert cluster[learner.query(pending=batch[:6])] == cluster[batch[6]]


def test_cold_start_finds_rare_clusters_in_bounded_memory():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(5), [14_000, 5000, 940, 40, 20])
    X = 7 * np.eye(8)[y] + rng.standard_normal((len(y), 8))
    learner = sh.ActiveLearner(X, solver="amg")
    tracemalloc.start()
    run_queries(learner, y, 24)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(learner.classes_) == 5
    assert "laplacian" not in learner._model.pool.cache._entries
    assert peak < len(y) ** 2  # a byte a pair


def test_exploration_finds_classes_beside_confident_ones():
    X, y = generate_classification(2000)
    learner = sh.ActiveLearner(X)
    run_queries(learner, y, 40)
    assert len(learner.classes_) == 10


def test_restricted_query_is_near_the_exact_optimum(pool):
    graph, y = pool
    learner, ratios, random_scores = sh.ActiveLearner(graph, sh.Biharmonic(0.005)), [], []
    run_queries(learner, y, 10)
    for rows in np.split(np.setdiff1d(np.arange(200), learner._model.training_data.labels.rows)[:120], 5):
        utilities = learner.utilities(rows)
        ratios.append(utilities[rows == learner.query(candidates=rows)[0]][0] / utilities.max())
        random_scores.append(utilities.mean() / utilities.max())
    assert np.mean(ratios) > 0.75
    assert 1 - np.mean(ratios) < (1 - np.mean(random_scores)) / 2


@pytest.mark.parametrize("seed", range(4))
def test_dominant_row_is_selected_in_any_row_order(monkeypatch, seed):
    """Of 30,000 rows, only the centre of a star can label its 3,000 leaves at once."""
    set_cluster_count(monkeypatch, 256)
    X, y = reference.blobs(27_000, 2, 2, spread=20)
    star = sparse.lil_array((3000, 3000))
    star[0, 1:] = star[1:, 0] = 1
    order = np.random.default_rng(seed).permutation(30_000)
    weights = sparse.block_diag([sh.knn_graph(X).weights, star], format="csr")[order][:, order]
    learner, new_index = sh.ActiveLearner(sh.Graph(weights), random_state=seed), np.argsort(order)
    learner.teach(new_index[:200], y[:200])
    assert learner.query()[0] == new_index[27_000]


@pytest.mark.parametrize("seed", range(10))
def test_restricted_query_scores_the_whole_pool_without_side_effects(seed):
    X, y = reference.blobs(150, seed=seed, spread=1)
    used, fresh = (sh.ActiveLearner(X, strategy="two-step") for _ in range(2))
    for learner in (used, fresh):
        learner.teach(np.arange(8), y[:8])
    candidates = np.arange(20, 40)
    assert used.query(candidates=candidates)[0] == candidates[used.utilities(candidates).argmax()]
    assert used.query()[0] == fresh.query()[0]


def test_lazy_greedy_is_close_to_full_rescoring(monkeypatch):
    X, y = reference.blobs(400, 6, 8, spread=1.3)

    def compute_remaining_variance():
        learner = sh.ActiveLearner(X, sh.Biharmonic(0.01), "variance")
        learner.teach([0, 1], y[:2])
        run_queries(learner, y, 1, batch=20)
        return get_inference(learner).regression.posterior.variance.sum()

    lazy = compute_remaining_variance()
    monkeypatch.setattr(lookahead, "RESCORE_BLOCK_SIZE", 400)
    assert lazy < 1.03 * compute_remaining_variance()


def test_queries_need_no_solve_when_labels_outnumber_clusters(monkeypatch):
    set_cluster_count(monkeypatch, 256)
    X, y = reference.blobs(5000, spread=1)
    learner = sh.ActiveLearner(X)
    learner.teach(np.arange(2500), y[:2500])
    assert learner.query(3).min() >= 2500
    assert len(learner.suspects().rows) == 2500
    assert "laplacian" not in learner._model.pool.cache._entries


def test_first_query_depends_on_the_seed_and_needs_no_partition(pool):
    learners = [sh.ActiveLearner(pool[0], random_state=seed) for seed in (0, 0, 1)]
    first, again, other = (learner.query()[0] for learner in learners)
    assert first == again != other
    assert "clusters" not in learners[0]._model.pool.cache._entries


def test_nan_score_raises_with_the_strategy_name():
    class Broken(sh.Strategy):
        def score(self, outlook):
            return np.full(len(outlook.candidates), np.nan)

    learner = sh.ActiveLearner(reference.blobs(20)[0], strategy=Broken())
    learner.teach([0, 1], [0, 1])
    with pytest.raises(ValueError, match=r"Broken\.score returned NaN"):
        learner.query()


@pytest.mark.parametrize("cluster_count", [150, 2048])
def test_every_round_of_a_large_batch_beats_random(monkeypatch, cluster_count):
    set_cluster_count(monkeypatch, cluster_count)
    monkeypatch.setattr(batch_module, "MAX_ROUND_SIZE", 20)
    X, y = generate_classification(1500, shares=[1] * 80)
    learner = sh.ActiveLearner(X, strategy=sh.Risk(max_exhaustive=0))
    rows = learner.query(120, pending=range(30))
    assert len({*rows, *range(30)}) == 150
    random_scores = [
        len({*y[:30], *y[rows[:20]], *np.random.default_rng(seed).choice(y, 100)}) for seed in range(20)
    ]
    assert len({*y[:30], *y[rows]}) > np.mean(random_scores) + 3


def test_large_batch_beats_random_labels(monkeypatch):
    set_cluster_count(monkeypatch, 1000)
    X, y = generate_classification(3200, shares=[1 / 60] * 60)
    graph, accuracy = sh.knn_graph(X), {}
    for strategy in ("risk", "random"):
        learner = sh.ActiveLearner(graph, strategy=strategy)
        run_queries(learner, y, 1, batch=100)
        accuracy[strategy] = np.mean(learner.predict() == y)
    assert accuracy["risk"] > accuracy["random"] + 0.03


@pytest.mark.parametrize("prior", GRAPH_PRIORS)
def test_fantasy_labels_give_the_covariance_of_real_labels(prior):
    weights, all_rows = reference.random_weights(30, 0), np.arange(30)
    learner = create_exact_learner(weights, prior, [0, 1], [0, 1])
    inference = get_inference(learner)
    lookahead_state = batch_module._create_planner(
        inference, sh.Risk(), inference.process, inference.point_posterior
    )._create_lookahead(all_rows, all_rows)
    for row in (5, 9, 17):
        lookahead_state = lookahead_state.condition_on_fantasy(row, np.random.default_rng(0))
    green = reference.Field(weights, prior, [0, 1, 5, 9, 17], [0, 1, 0, 0, 0]).green
    np.testing.assert_allclose(lookahead_state._compute_covariance_rows(all_rows), green, atol=1e-7)
    np.testing.assert_allclose(lookahead_state._compute_variance(), green.diagonal(), atol=1e-7)


def test_row_dependent_score_is_maximised_over_all_rows(monkeypatch, pool):
    class Near(sh.Strategy):
        needs = "mean"

        def score(self, outlook):
            return -np.abs(outlook.candidates - 1234.2)

    set_cluster_count(monkeypatch, 200)
    learner = sh.ActiveLearner(pool[0], strategy=Near())
    learner.teach([0, 1], [0, 1])
    assert learner.query().tolist() == [1234]
    assert learner.query(3).tolist() == [1234, 1235, 1233]
