import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import sparseharmonic as sh
from sparseharmonic.learner.plotting import compute_layout

X, Y = make_blobs(120, n_features=5, centers=3, cluster_std=2.0, random_state=0)
GRAPH = sh.knn_graph(X)


def get_series(ax):
    ax.figure.draw_without_rendering()
    return {series.get_label().strip(): series.get_offsets() for series in ax.collections}


@pytest.mark.parametrize("cluster_size", [1, 2])
def test_the_layout_separates_the_classes(cluster_size):
    cluster_of_row = np.unique(Y * len(Y) + np.argsort(np.argsort(Y)) // cluster_size, return_inverse=True)[1]
    layout = compute_layout(GRAPH.weights, cluster_of_row, 0)
    assert cross_val_score(KNeighborsClassifier(3), layout, Y).mean() > 0.85


@pytest.mark.parametrize(
    ("target", "labels", "legend"),
    [
        ("class", np.array(["_a", "$5 or $\\x", "c"])[Y], {"_a", "$5 or $\\x", "c"}),
        ("tags", [[[], ["a"], ["a", "b"]][label] for label in Y], {"no tags", "a", "a, b"}),
        ("number", X[:, 0], set()),
    ],
)
def test_predictions_labels_and_queries_are_drawn(target, labels, legend):
    learner = sh.ActiveLearner(GRAPH, target=target)
    assert len(get_series(learner.plot_pool(Figure().add_subplot()))["no prediction"]) == len(X)
    learner.teach(range(20), labels[:20])
    expected_queries = learner.query(5)
    series = get_series(learner.plot_pool(Figure().add_subplot()))
    assert legend <= series.keys()
    assert (len(series["labelled"]), len(series["next"])) == (20, 5)
    assert learner.query(5).tolist() == expected_queries.tolist()


def test_a_project_is_drawn_without_assigning_rows(tmp_path):
    project = sh.Project.create(tmp_path / "job", X)
    project.teach({row: str(Y[row]) for row in range(10)})
    series = get_series(project.plot_pool(Figure().add_subplot()))
    assert (len(series["labelled"]), len(series["next"]), len(project.pending())) == (10, 5, 0)


@pytest.mark.parametrize("row_count", [2, 3, 4])
def test_a_tiny_pool_is_drawn(row_count):
    series = get_series(sh.ActiveLearner(X[:row_count]).plot_pool(Figure().add_subplot()))
    assert np.isfinite(series["no prediction"]).all(axis=1).sum() == row_count
