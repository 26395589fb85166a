"""Active search: its queries against a dense reference, its sources, and its start from hints."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import sparseharmonic as sh
from sparseharmonic.acquisition import active_search
from sparseharmonic.gp.search_kernel import SearchKernel
from sparseharmonic.preprocessing import FeatureMatrix


def generate_rare_class(size=1000, count=30, seed=0):
    """Return Gaussian rows whose first ``count`` form a rare class of two clusters."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(size, 6)), np.where(np.arange(size) < count, "rare", "other")
    X[:count] = 0.25 * X[:count] + 2.5 * np.eye(6)[2 * np.arange(count) // count]
    return X, y


def run_search(learner, y, query_count, batch_size=1):
    queried = []
    for _ in range(query_count):
        rows = learner.query(batch_size, find="rare")
        learner.teach(rows, y[rows])
        queried += rows.tolist()
    return np.array(queried)


def compute_reference_scores(graph, X, words, rows, is_positive, background):
    """Return each row's z-score from the dense formulas."""
    config, X = active_search.CONFIG, X - X.mean(axis=0)
    X /= np.sqrt(X.var(axis=0).sum())

    def get_linear_variance(Z):
        variance = (Z @ Z.T)[~np.eye(len(Z), dtype=bool)].var()
        return np.clip(config.linear_variance_per_dimension / variance, *config.linear_variance_limits)

    linear_variance, positives = get_linear_variance(X), X[rows[is_positive]]
    count, pseudo_count = len(positives), config.relevance_pseudo_count
    variance = (count * positives.var(axis=0) + pseudo_count * X.var(axis=0)) / (count - 1 + pseudo_count)
    shift = positives.mean(axis=0) ** 2 * count / (count + pseudo_count)
    X = X * np.sqrt((variance + X.var(axis=0) + shift) / variance)
    X /= np.sqrt(X.var(axis=0).sum())
    Z, size, W = np.vstack([X, X[background]]), len(X), graph.weights.toarray()
    K = config.laplacian_variance * np.exp(-cdist(Z, Z)) + linear_variance * Z @ Z.T
    centered = words - words.mean(axis=0)
    edges = np.eye(size) + W / np.linalg.norm(W, axis=1, keepdims=True)
    K[:size, :size] += (
        config.edge_variance * edges @ edges.T / 2 + get_linear_variance(words) * centered @ centered.T
    )
    observed = np.r_[rows, size : len(Z)]
    noise = np.where(is_positive, config.positive_noise, config.negative_noise)
    noise = np.r_[noise, [config.background_noise] * len(background)]
    weights = np.linalg.solve(K[np.ix_(observed, observed)] + np.diag(noise), K[observed])
    mean, variance = is_positive @ weights[: len(rows)], K.diagonal() - (weights * K[observed]).sum(axis=0)
    return ((mean - config.threshold) / np.sqrt(variance))[:size]


def test_queries_match_the_dense_reference():
    X, y = generate_rare_class(250)
    words = sparse.random_array((250, 900), density=0.02, rng=0, format="csr")
    features = FeatureMatrix.from_data({"dense": X, "words": words})
    learner, rows = sh.ActiveLearner(features), np.r_[0:4, 100:190]
    learner.teach(rows, y[rows])
    background = learner._model.pool.order[: 250 // 8]
    scaled_words = features.sparse_sources["words"].toarray()
    scores = compute_reference_scores(learner.graph, X, scaled_words, rows, y[rows] == "rare", background)
    scores[rows] = -np.inf
    np.testing.assert_allclose(scores[learner.query(40, find="rare")], np.sort(scores)[:-41:-1], atol=2e-3)


@pytest.mark.parametrize("has_embeddings", [True, False])
def test_words_find_what_the_embeddings_miss(has_embeddings):
    rng, y = np.random.default_rng(0), np.where(np.arange(600) < 15, "rare", "other")
    texts = [
        " ".join(
            [
                *(f"word{index}" for index in rng.integers(3000, size=40)),
                *(["systematic review"] * (row < 15)),
            ]
        )
        for row in range(600)
    ]
    learner = sh.ActiveLearner(
        {"words": texts} | ({"noise": rng.normal(size=(600, 200))} if has_embeddings else {})
    )
    learner.teach([0], ["rare"])
    assert set(run_search(learner, y, 14, 3)) >= set(range(1, 15))


def test_node_features_find_positives_that_share_no_edge():
    X, y = generate_rare_class(400)
    unrelated = sh.knn_graph(np.random.default_rng(1).normal(size=(400, 3))).weights
    learner = sh.ActiveLearner(sh.Graph(unrelated, features=X))
    learner.teach([0], ["rare"])
    assert set(run_search(learner, y, 20, 3)) >= set(range(1, 15))


def test_one_relevant_column_among_noise_is_learned():
    X = np.random.default_rng(0).normal(size=(1500, 40))
    y = np.where(X[:, 0] > np.sort(X[:, 0])[-31], "rare", "other")
    learner, first = sh.ActiveLearner(X), np.flatnonzero(y == "rare")[:2]
    learner.teach(first, y[first])
    assert (y[run_search(learner, y, 25, 4)] == "rare").sum() >= 24


def test_extreme_outliers_do_not_affect_the_search():
    X, y = generate_rare_class(400)
    X[-3:] = 1e30
    learner = sh.ActiveLearner(X, as_is=True)
    learner.teach([0, 398, 399], ["rare", "other", "other"])
    assert set(run_search(learner, y, 10, 2)) >= set(range(1, 15))


@pytest.mark.parametrize("kind", ["dense", "sparse", "graph", "harmonic", "rbf"])
def test_one_example_leads_to_its_cluster(kind):
    X, y = generate_rare_class(400)
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((400, 300))], format="csr")
    data = {"sparse": wide, "graph": sh.Graph(sh.knn_graph(X).weights)}.get(kind, X)
    learner = sh.ActiveLearner(data, kind if kind in ("harmonic", "rbf") else "biharmonic")
    learner.teach([0], ["rare"])
    assert set(run_search(learner, y, 9, 2)) >= set(range(1, 15))


def test_the_work_for_a_query_is_bounded_in_a_large_pool(monkeypatch):
    limits = {
        "ENTRY_BUDGET": 256 * 120,
        "SHORTLIST_SIZE": 16,
        "MAX_LABELS_PER_CLASS": 12,
        "RESELECTION_INTERVAL": 4,
    }
    for name, value in limits.items():
        monkeypatch.setattr(active_search, name, value)
    X, y = generate_rare_class(3000)
    learner, row_counts, entries = sh.ActiveLearner(X), [], SearchKernel.entries
    monkeypatch.setattr(
        SearchKernel, "entries", lambda *args: row_counts.append(len(args[2])) or entries(*args)
    )
    for name in ("laplacian", "spectrum"):
        monkeypatch.delattr(f"sparseharmonic.model.pool.GraphPool.{name}")
    learner.teach([0, 15], ["rare"] * 2)
    rows = run_search(learner, y, 50)
    assert len(set(rows)) == 50
    assert (y[rows] == "rare").sum() == 28
    assert max(row_counts) <= active_search.CONFIG.background_count + 28


def test_an_unexpected_positive_leads_to_its_cluster():
    X, y = generate_rare_class()
    learner, neighbors = sh.ActiveLearner(X), np.argsort(cdist(X[[15]], X[30:])[0])[:25] + 30
    rows = np.union1d(np.r_[0:16, neighbors], 30 + np.argsort(cdist(X[[0]], X[30:])[0])[:25])
    learner.teach(rows, y[rows])
    assert set(run_search(learner, y, 18)) >= set(range(16, 30))


def test_a_search_starts_from_one_description_or_from_guesses():
    X, y = generate_rare_class()
    described, guessed = sh.ActiveLearner(X), sh.ActiveLearner(X)
    described.describe(["rare"], 3.5 * np.eye(6)[:1])
    guessed.hint(["rare" if row in (3, 500, 600) else None for row in range(len(X))], classes=["rare"])
    for learner in (described, guessed):
        assert set(run_search(learner, y, 22)) >= set(range(15))


def test_guesses_that_prove_wrong_lose_their_weight():
    X, y = generate_rare_class()
    learner = sh.ActiveLearner(X)
    learner.hint(["rare" if row >= 700 else None for row in range(len(X))], classes=["rare"])
    learner.teach([0], ["rare"])
    assert set(run_search(learner, y, 25)) >= set(range(1, 15))


def test_queries_respect_the_candidates_and_depend_only_on_the_labels():
    X, y = generate_rare_class(300)
    learner, fresh = sh.ActiveLearner(X), sh.ActiveLearner(X)
    learner.teach([0], ["rare"])
    for row in [0, *run_search(learner, y, 70)]:
        fresh.teach([row], y[[row]])
    rows = learner.query(5, find="rare")
    assert rows.tolist() == fresh.query(5, find="rare").tolist()
    assert learner.query(4, pending=rows[:1], find="rare").tolist() == rows[1:].tolist()
    assert learner.query(2, candidates=rows[3:], find="rare").tolist() == rows[3:].tolist()
    with pytest.raises(ValueError, match="only 229 are left"):
        learner.query(230, find="rare")


def test_a_tag_is_found_as_a_class_is():
    X, y = generate_rare_class(300)
    tags, classes, rows = sh.ActiveLearner(X, target="tags"), sh.ActiveLearner(X), np.r_[0:3, 100:110]
    tags.teach(rows, [["rare"] * (row < 30) + ["odd"] * (row % 2) for row in rows.tolist()])
    classes.teach(rows, y[rows])
    assert tags.query(9, find="rare").tolist() == classes.query(9, find="rare").tolist()
    assert tags.finds("rare") == classes.finds("rare")


def test_a_search_without_a_positive_or_a_hint_is_an_error():
    learner = sh.ActiveLearner(generate_rare_class(100)[0])
    learner.teach([0, 50], ["rare", "other"])
    with pytest.raises(ValueError, match="nothing to find 'rar' by"):
        learner.query(find="rar")
    learner = sh.ActiveLearner(np.eye(5), sh.RBF(precomputed=True))
    with pytest.raises(ValueError, match="precomputed"):
        learner.query(find=1)
    with pytest.raises(ValueError, match="is a number"):
        sh.ActiveLearner(np.eye(5), target="number").query(find=1)
