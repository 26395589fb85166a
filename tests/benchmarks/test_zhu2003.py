import numpy as np
import pytest
from sklearn.svm import SVC

from sparseharmonic.app.benchmarks.zhu2003.example import A, compute_first_example
from sparseharmonic.app.benchmarks.zhu2003.protocol import ZhuTask
from sparseharmonic.app.benchmarks.zhu2003.tasks import generate_chess_board, load_tasks
from tests.benchmarks.fixtures import generate_blobs, write_zhu2003

Y = np.arange(40) % 2
TASK = ZhuTask("blobs", "digits", generate_blobs(Y, spread=3), Y, queries=4, bandwidth=5)


@pytest.fixture(scope="module")
def trial():
    shared = TASK.prepare()
    TASK.run_trial(shared, 0)  # An earlier trial must not affect later ones.
    return TASK.run_trial(shared, 1)


def solve_harmonic(W, rows, labels):
    """Equation 3."""
    laplacian, f = np.diag(W.sum(axis=1)) - W, np.zeros(len(W))
    unlabeled = np.setdiff1d(np.arange(len(W)), rows)
    f[rows] = labels
    f[unlabeled] = np.linalg.solve(
        laplacian[np.ix_(unlabeled, unlabeled)], W[np.ix_(unlabeled, rows)] @ f[rows]
    )
    return f


def compute_risk(f):
    return np.minimum(f, 1 - f).sum()


@pytest.mark.parametrize("method", ["risk", "most uncertain"])
def test_a_trial_equals_retraining_from_scratch(trial, method):
    W, result = TASK.create_learner().graph.weights.toarray(), trial[method]
    for step in range(TASK.queries):
        rows = result["rows"][: step + 2]
        f, unlabeled = solve_harmonic(W, rows, Y[rows]), np.setdiff1d(np.arange(len(Y)), rows)
        after = [
            [compute_risk(solve_harmonic(W, [*rows, k], [*Y[rows], answer])) for k in unlabeled]
            for answer in (0, 1)
        ]
        scores = (
            (1 - f[unlabeled]) * after[0] + f[unlabeled] * after[1]
            if method == "risk"
            else abs(f[unlabeled] - 0.5)
        )
        assert result["rows"][step + 2] == unlabeled[scores.argmin()]
        assert result["risk"][step] == pytest.approx(compute_risk(f), abs=1e-4)
        assert result["accuracy"][step] == np.mean((f[unlabeled] > 0.5) == Y[unlabeled])


def test_the_svm_has_the_papers_kernel(trial):
    result = trial["SVM, most uncertain"]
    rows, unlabeled = result["rows"][:-1], np.setdiff1d(np.arange(len(Y)), result["rows"][:-1])
    svm = SVC(kernel="poly", degree=2, gamma=1, coef0=1).fit(TASK.X[rows], Y[rows])
    assert result["rows"][-1] == unlabeled[abs(svm.decision_function(TASK.X[unlabeled])).argmin()]
    assert result["accuracy"][-2] == svm.score(TASK.X[unlabeled], Y[unlabeled])


def test_methods_share_a_start_with_both_classes(trial):
    (start,) = {tuple(result["rows"][:2]) for result in trial.values()}
    assert Y[list(start)].tolist() == [0, 1]
    assert trial["SVM, random"]["rows"] == trial["random"]["rows"] != trial["risk"]["rows"]
    assert trial["SVM, risk's queries"]["rows"] == trial["risk"]["rows"]


def test_the_cluster_is_queried_though_the_lone_point_is_less_certain():
    example = compute_first_example()
    assert abs(example.f - 0.5).argmin() == A
    assert example.query > A
    assert example.expected_risk[example.query] == pytest.approx(example.expected_risk.min())


def test_the_board_alternates():
    squares = generate_chess_board().y.reshape(4, 5, 4, 5).mean(axis=(1, 3))
    np.testing.assert_array_equal(squares, np.add.outer(range(4), range(4)) % 2)


def test_digits_are_averaged_in_bins(tmp_path):
    write_zhu2003(tmp_path)
    with np.load(tmp_path / "usps.npz") as usps:
        image = usps["X"][usps["y"] == 1][0].reshape(16, 16)
    (pair,) = [task for task in load_tasks(tmp_path) if task.name == "digits 1/2"]
    assert pair.X[0].reshape(8, 8)[1, 3] == image[2:4, 6:8].mean()


def test_a_file_without_the_papers_classes_is_named(tmp_path):
    write_zhu2003(tmp_path)
    np.savez(tmp_path / "usps.npz", X=np.ones((4, 256)), y=[0, 0, 1, 1])
    with pytest.raises(ValueError, match=r"usps\.npz has fewer than two rows of class 2"):
        load_tasks(tmp_path)
