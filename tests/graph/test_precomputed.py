import numpy as np
import pytest

from sparseharmonic.graph import graph_from_neighbors, knn_graph
from tests.graph.reference import (
    assert_weights,
    assert_well_formed,
    compute_reference_weights,
    find_reference_neighbors,
    make_gaussian_points,
)

pytestmark = pytest.mark.filterwarnings("error")
X = 10 * make_gaussian_points(80)
INDICES, SQUARED = find_reference_neighbors(X, 6)
DISTANCES = np.sqrt(SQUARED)
WITH_SELF = np.column_stack([np.arange(80), INDICES])


def replace_entry(array, value):
    array = array.copy()
    array[3, 2] = value
    return array


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_exact_lists_match_knn_graph(scale):
    assert_weights(
        graph_from_neighbors(INDICES.astype(np.uint64), scale * DISTANCES), compute_reference_weights(X, 6)
    )


@pytest.mark.parametrize("features", [None, X])
def test_self_entries_padding_order_and_rounding_have_no_effect(features):
    indices = np.column_stack([WITH_SELF, np.full(80, -1)])
    squared = np.column_stack(
        [1e-4 * make_gaussian_points(80, 1), SQUARED, np.resize([3.4e38, -3.4e38, np.inf, np.nan], 80)]
    )
    order = np.argsort(make_gaussian_points(80, 8), axis=1)
    shuffled = [np.take_along_axis(array, order, axis=1) for array in (indices, squared)]
    assert_weights(
        graph_from_neighbors(*shuffled, squared=True, features=features), compute_reference_weights(X, 6)
    )


@pytest.mark.parametrize("features", [None, X])
def test_other_metrics_and_weights(features):
    options = {"weights": "gaussian", "bandwidth": 20}
    assert_weights(
        graph_from_neighbors(INDICES, DISTANCES, features=features, **options), knn_graph(X, 6, **options)
    )
    indices, squared = find_reference_neighbors(X, 6, "cosine")
    options = {"weights": "cosine", "metric": "cosine"}
    assert_weights(
        graph_from_neighbors(indices, squared / 2, features=features, **options), knn_graph(X, 6, **options)
    )


def test_a_point_in_no_list_is_isolated():
    graph = graph_from_neighbors([[1, 1], [0, -1], [-1, -1]], [[2, 2], [2, 0], [0, 0]])
    assert_weights(graph, np.exp(-4) * np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]))
    assert_weights(graph_from_neighbors([[0]], [[0.0]]), [[0]])


def test_extending_requires_features():
    indices, squared = find_reference_neighbors(X[:70], 6)
    graph = graph_from_neighbors(indices, squared, squared=True, features=X[:70])
    assert_weights(graph.extended(X[70:]), compute_reference_weights(X, 6))
    with pytest.raises(ValueError, match="no features"):
        graph_from_neighbors(INDICES, DISTANCES).links(X)


@pytest.mark.parametrize("with_features", [False, True])
def test_duplicates_that_list_only_each_other_stay_connected(with_features):
    data = np.vstack([X, np.tile(X[0] if not with_features else np.full(5, 100), (20, 1))])
    graph = graph_from_neighbors(
        *find_reference_neighbors(data, 6), squared=True, features=data if with_features else None
    )
    assert_well_formed(graph)
    assert not graph.components.any()
    np.testing.assert_array_equal(graph.first_copy, knn_graph(data).first_copy)


@pytest.mark.parametrize(
    ("indices", "distances", "options", "message"),
    [
        (DISTANCES, INDICES, {}, "indices come first"),
        (INDICES, DISTANCES[:, :3], {}, "one non-empty shape"),
        ([[1], [0, 1]], [[1], [1, 0]], {}, "pad short rows"),
        (replace_entry(INDICES, 80), DISTANCES, {}, r"indices\[3, 2\] is 80"),
        (replace_entry(INDICES, -2), DISTANCES, {}, r"indices\[3, 2\] is -2"),
        (INDICES, replace_entry(DISTANCES, np.nan), {}, r"finite, but distances\[3, 2\]"),
        (INDICES, replace_entry(DISTANCES, -5), {}, r"non-negative.*distances\[3, 2\]"),
        (INDICES, -DISTANCES, {}, "non-negative"),
        (INDICES, 1 / (1 + DISTANCES), {}, "similarities"),
        (WITH_SELF, np.column_stack([np.ones(80), 1 / (1 + DISTANCES)]), {}, "similarities"),
        (INDICES, SQUARED, {"features": X}, "check squared"),
        (INDICES, DISTANCES, {"features": X[:50]}, "50 rows"),
        (INDICES, DISTANCES, {"metric": "dot"}, "metric"),
        (INDICES, DISTANCES, {"metric": "cosine", "squared": True}, "does not apply"),
        (INDICES, DISTANCES, {"weights": "cosine"}, "needs metric='cosine'"),
        (INDICES, DISTANCES, {"weights": "gaussian", "bandwidth": [1] * 5}, "one number"),
    ],
)
def test_invalid_input_raises(indices, distances, options, message):
    with pytest.raises(ValueError, match=message):
        graph_from_neighbors(indices, distances, **options)
