import numpy as np
import pytest
from scipy.optimize import check_grad
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sparseharmonic import knn_graph
from sparseharmonic.app.benchmarks.quire2010 import dual
from sparseharmonic.app.benchmarks.quire2010.methods import METHODS
from sparseharmonic.app.benchmarks.quire2010.protocol import BinaryTask
from sparseharmonic.app.benchmarks.quire2010.report import PUBLISHED, classify_deviation, compare_paired
from sparseharmonic.app.benchmarks.quire2010.training_set import TrainingSet
from tests.benchmarks.fixtures import generate_blobs


def create_training_set(X, y, seed=0):
    return TrainingSet(X, y, rbf_kernel(X), seed)


Y = np.arange(50) % 2
POOL = create_training_set(generate_blobs(Y, spread=2) / 2, Y)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_can_exhaust_a_pool_with_duplicates(method):
    pool = create_training_set(np.repeat(POOL.X[:8], 2, axis=0), np.repeat(Y[:8], 2))
    assert sorted(METHODS[method](pool, 16)) == list(range(16))


@pytest.mark.parametrize("method", METHODS)
def test_a_method_reads_only_the_labels_that_it_queried(method):
    rows = METHODS[method](POOL, 12)
    flipped = 1 - Y
    flipped[rows] = Y[rows]
    assert METHODS[method](POOL._replace(y=flipped), 12) == rows


def compute_deformed_kernel():
    """Sindhwani, Niyogi and Belkin's form: K − K (I + LK)⁻¹ L K."""
    W, K = knn_graph(POOL.X).weights.toarray(), POOL.kernel
    L = np.eye(len(W)) - W / np.sqrt(np.outer(W.sum(axis=1), W.sum(axis=1)))
    return K - K @ np.linalg.solve(np.eye(len(W)) + L @ K, L @ K)


@pytest.mark.parametrize("method", ["margin", "IDE"])
def test_svm_methods_equal_refitting_at_every_query(method):
    K = POOL.kernel if method == "margin" else compute_deformed_kernel()
    rows = METHODS[method](POOL, 45)
    for count in range(len(POOL.select_initial_rows(45)), 45):
        known = rows[:count]
        svm = SVC(kernel="precomputed").fit(K[np.ix_(known, known)], Y[known])
        scores = abs(svm.decision_function(K[:, known])) + K.diagonal() / 2
        assert scores[rows[count]] < np.delete(scores, known).min() + 2e-3  # LIBSVM's tolerance is 1e-3.


def test_quire_minimises_the_papers_objective():
    rows = METHODS["QUIRE"](POOL, 6)
    prior = POOL.kernel + np.eye(len(Y))

    def compute_objective(known, row):
        inverse = np.linalg.inv(prior[np.ix_([*known, row], [*known, row])])
        return max(y @ inverse @ y for y in (np.append(2 * Y[known] - 1, sign) for sign in (1, -1)))

    for count in range(1, 6):
        unlabeled = set(range(len(Y))) - set(rows[:count])
        assert rows[count] == min(unlabeled, key=lambda row: compute_objective(rows[:count], row))


def test_cluster_sampling_favors_the_impure_cluster():
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], 100)
    y = np.where(group == 2, rng.integers(2, size=300), group)
    X = np.array([[0, 0], [0, 30], [100, 0]])[group] + rng.normal(size=(300, 2))
    shares = [
        np.mean(group[METHODS["cluster"](create_training_set(X, y, seed), 90)[30:]] == 2) for seed in range(5)
    ]
    assert np.mean(shares) > 0.45  # Random choice gives a third.


def test_dual_starts_where_the_pool_is_dense():
    density = dual._fit_mixture(POOL)[2]
    start = len(POOL.select_initial_rows(50))
    assert density[METHODS["DUAL"](POOL, start + 4)[start:]].min() > np.median(density)


def test_dual_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(5, 3)), rng.dirichlet(np.ones(5), 8), rng.choice([-1.0, 1.0], 8)
    value, gradient = (
        (lambda w: dual._compute_loss(w, *arguments)[0]),
        (lambda w: dual._compute_loss(w, *arguments)[1]),
    )
    assert check_grad(value, gradient, rng.normal(size=3)) < 1e-5


def test_a_trial_equals_a_scikit_learn_pipeline():
    X = POOL.X * [1, 10, 100, 1000]
    result = BinaryTask("blobs", X, Y, methods=("random",), percents=(4, 100)).run_trial(None, 7)["random"]
    pool, test = np.split(np.random.default_rng([7, 3]).permutation(50), 2)
    model = make_pipeline(StandardScaler(), SVC(gamma="auto")).fit(X[pool], Y[pool])
    assert result["auc"] == pytest.approx([0.5, roc_auc_score(Y[test], model.decision_function(X[test]))])
    assert result["accuracy"][1] == model.score(X[test], Y[test])


def test_comparisons_are_paired_t_tests():
    rng = np.random.default_rng(0)
    pairs = [(rng.normal(shift, size=10), rng.normal(size=10)) for shift in np.linspace(-2, 2, 60)]
    tests = [ttest_rel(*pair) for pair in pairs]
    assert [compare_paired(*pair) for pair in pairs] == [
        np.sign(item.statistic) * (item.pvalue < 0.05) for item in tests
    ]
    assert compare_paired(np.ones(10), np.ones(10)) == 0


def test_deviations_are_classified():
    assert [classify_deviation(mean, [0.9, 0.01]) for mean in (0.87, 0.885, 0.93)] == [-1, 0, 1]
    assert [classify_deviation(mean, [1, 0]) for mean in (0.994, 0.996)] == [-1, 0]


def test_the_published_counts_add_up_to_the_papers_totals():
    counts = np.array(list(PUBLISHED["wins_ties_losses"].values()))
    assert (counts.sum(axis=2) == len(PUBLISHED["auc"])).all()
    assert counts.sum(axis=(0, 1)).tolist() == [234, 176, 10]
