import sys
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sparseharmonic import knn_graph
from sparseharmonic._utils.parallel import set_threads
from sparseharmonic.neighbors import cluster_scan, code_scan, search
from sparseharmonic.neighbors.approximate import find_approximate_neighbors
from sparseharmonic.neighbors.beam_search import SearchGraph, run_beam_search
from sparseharmonic.neighbors.centering import CenteredFrame
from sparseharmonic.neighbors.intrinsics import decode_keys
from sparseharmonic.neighbors.kmeans import group_by_label
from sparseharmonic.neighbors.lists import NeighborLists
from sparseharmonic.neighbors.quantization import quantize_points
from sparseharmonic.neighbors.search import NeighborSearch
from sparseharmonic.neighbors.space import Points, Space
from tests.graph.reference import compute_squared_distances, find_reference_neighbors, make_gaussian_points

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def lower_thresholds(monkeypatch):
    monkeypatch.setattr(search, "MAX_EXACT_COST", 1e7)
    monkeypatch.setattr(search, "MIN_DEVICE_COST", 0)


@pytest.fixture(params=["cpu", "cpu:0"])
def device(request):
    """``"cpu:0"`` runs the PyTorch code on CPU tensors."""
    if request.param != "cpu":
        pytest.importorskip("torch")
    return request.param


def make_points(X):
    return Points(X, Space.from_features(X, "euclidean"))


def make_manifold(row_count, seed=0, column_count=24):
    """Return points on a six-dimensional manifold."""
    return np.tanh(
        make_gaussian_points(row_count, 6, seed) @ make_gaussian_points(6, column_count, seed=99) / 3
    )


def quantize_rows(X):
    return quantize_points(Points(X, Space("euclidean")), CenteredFrame(np.zeros(X.shape[1]), 1.0))


def compute_recalls(lists, pool):
    expected = NeighborSearch(0, "exact").find_all_neighbors(pool, lists.indices.shape[1])
    return (lists.indices[:, :, None] == expected.indices[:, None]).any(axis=2).mean(axis=1)


def assert_valid_lists(lists, pool):
    """Check that the lists are full heaps of other points, with distances accurate to 0.2% of the radius."""
    indices, squared_distances = lists
    assert (np.diff(np.sort(np.column_stack([indices, np.arange(len(pool))]))) > 0).all()
    assert (indices >= 0).all()
    assert (squared_distances[:, 1:] <= squared_distances[:, np.arange(indices.shape[1] - 1) // 2]).all()
    coordinates = pool.get_dense()
    expected = np.square(coordinates[indices] - coordinates[:, None]).sum(axis=2)
    assert (np.abs(squared_distances - expected) <= 2e-3 * expected[:, :1]).all()


MANIFOLD = make_manifold(3000)
GROUP_OFFSETS = np.outer(np.arange(3000) % 10, np.eye(1, 24))
POOLS = {
    "manifold": MANIFOLD,
    "wide with outliers": make_manifold(3000, column_count=300) - 999 * (np.arange(3000) < 30)[:, None],
    "heavy-tailed norms": MANIFOLD * np.exp(3 * make_gaussian_points(3000, 1, seed=5)),
    "distant groups": MANIFOLD + 1e4 * GROUP_OFFSETS,
    "groups with equal codes": MANIFOLD + 1e9 * GROUP_OFFSETS,
    "two halves with equal codes": MANIFOLD + 1e9 * (GROUP_OFFSETS > 4),
    "group smaller than a quantization step": np.vstack([MANIFOLD, 0.1 * make_manifold(2000, 1) - 1e4]),
    "dominant column": np.column_stack([MANIFOLD, 1e4 * np.random.default_rng(0).random(3000)]),
    "extreme scales": 1e-30
    * np.vstack([MANIFOLD + 1e4, make_manifold(900, 1) + 1e9, 1e30 * make_manifold(3, 2)]),
}


@pytest.mark.parametrize("name", POOLS)
def test_recall_and_distances(name, device):
    pool = make_points(POOLS[name])
    lists = NeighborSearch(0, device=device).find_all_neighbors(pool, 10)
    assert_valid_lists(lists, pool)
    assert compute_recalls(lists, pool).mean() >= 0.965


@pytest.mark.parametrize("offset", [1500, 3000, 6000])
def test_quantization_error_does_not_reorder_nearly_equal_distances(offset):
    X = np.column_stack([make_gaussian_points(1500, 100), offset * (np.arange(1500) % 3)])
    pool = make_points(X)
    assert compute_recalls(NeighborSearch(0).find_all_neighbors(pool, 10), pool).mean() >= 0.955


def test_no_edge_of_a_curve_is_lost_at_cluster_boundaries(device):
    pool = make_points(np.sin(np.outer(np.linspace(0, 1, 16_000), np.arange(1, 13))))
    lists = NeighborSearch(0, device=device).find_all_neighbors(pool, 2)
    np.testing.assert_array_equal(np.sort(lists.indices[1:-1]), np.arange(1, 15_999)[:, None] + [-1, 1])


@pytest.mark.parametrize("k", [1, 10, 41])
def test_result_is_independent_of_thread_count(k, device):
    pool, results = make_points(MANIFOLD), []
    try:
        for thread_count in (1, 5):
            set_threads(thread_count)
            results.append(NeighborSearch(0, device=device).find_all_neighbors(pool, k))
    finally:
        set_threads(None)
    np.testing.assert_array_equal(*results)
    assert_valid_lists(results[0], pool)
    assert compute_recalls(results[0], pool).mean() >= 0.96


@pytest.mark.parametrize("name", POOLS)
def test_exact_graph_is_equal_on_every_device(name):
    pytest.importorskip("torch")
    expected, actual = (
        knn_graph(POOLS[name][-1000:], search="exact", device=each) for each in ("cpu", "cpu:0")
    )
    assert (actual.weights != expected.weights).nnz == 0


def test_device_search_is_independent_of_block_size(monkeypatch):
    pytest.importorskip("torch")
    pool = make_points(MANIFOLD)
    expected = NeighborSearch(0, device="cpu:0").find_all_neighbors(pool, 10)
    monkeypatch.setattr("sparseharmonic.neighbors.torch_search.BLOCK_ELEMENTS", 20_000)
    monkeypatch.setattr("sparseharmonic.neighbors.torch_search.MAX_PENDING_GROUPS", 5000)
    actual = NeighborSearch(0, device="cpu:0").find_all_neighbors(pool, 10)
    np.testing.assert_array_equal(actual.indices, expected.indices)


def test_device_search_ignores_the_callers_torch_settings():
    """A tensor that is created without a device would be on ``meta``, and fail as a host tensor does on a GPU."""
    torch = pytest.importorskip("torch")
    pool = make_points(POOLS["wide with outliers"][:1500])
    expected = NeighborSearch(0, device="cpu:0").find_all_neighbors(pool, 10)
    with torch.device("meta"), torch.autocast("cpu", torch.bfloat16):
        actual = NeighborSearch(0, device="cpu:0").find_all_neighbors(pool, 10)
    np.testing.assert_array_equal(actual, expected)


def test_recall_includes_points_that_codes_cannot_resolve(monkeypatch):
    monkeypatch.setattr(NeighborSearch, "_search_locally", lambda *arguments: None)
    with pytest.warns(UserWarning, match=r"only about [56]\d% of the true neighbors"):
        NeighborSearch(0).find_all_neighbors(make_points(POOLS["group smaller than a quantization step"]), 10)


def test_local_searches_do_not_use_the_device(monkeypatch):
    torch_search = pytest.importorskip("sparseharmonic.neighbors.torch_search")
    monkeypatch.setattr(torch_search, "TorchIndex", spy := Mock(wraps=torch_search.TorchIndex))
    NeighborSearch(0, device="cpu:0").find_all_neighbors(make_points(POOLS["groups with equal codes"]), 10)
    assert spy.call_count == 1


def test_invalid_device_raises():
    with pytest.raises(ValueError, match=r"device must be .* got 'gpu'"):
        knn_graph(MANIFOLD[:20], device="gpu")


def test_pynndescent_has_high_recall_and_preserves_global_state():
    pytest.importorskip("pynndescent")
    pool, random_state = make_points(MANIFOLD), np.random.get_state()  # noqa: NPY002
    lists = NeighborSearch(0, "pynndescent").find_all_neighbors(pool, 10)
    assert_valid_lists(lists, pool)
    assert compute_recalls(lists, pool).mean() >= 0.97
    np.testing.assert_equal(np.random.get_state(), random_state)  # noqa: NPY002


def test_missing_pynndescent_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynndescent", None)
    with pytest.raises(ImportError, match=r"sparseharmonic\[pynndescent\]"):
        knn_graph(MANIFOLD[:20], search="pynndescent")


def test_low_recall_is_measured_and_causes_exact_search_or_warning(monkeypatch):
    X = make_gaussian_points(3000, 60)
    pool = make_points(X)
    monkeypatch.setattr(cluster_scan, "MAX_PROBE_COUNT", 8)
    lists, recall = find_approximate_neighbors(quantize_rows(X), 10, 0)
    assert recall < 0.8
    assert recall == pytest.approx(compute_recalls(lists, pool).mean(), abs=0.03)
    with pytest.warns(UserWarning, match=r"only about \d\d% of the true neighbors.*search='exact'"):
        NeighborSearch(0).find_all_neighbors(pool, 10)
    monkeypatch.setattr(search, "MAX_EXACT_COST", 3000**2 * 76 / 5)
    assert compute_recalls(NeighborSearch(0).find_all_neighbors(pool, 10), pool).min() == 1


@pytest.mark.parametrize("column_count", [1, 9, 16, 33, 700])
def test_code_scan_matches_reference(column_count):
    X = make_gaussian_points(203, column_count) * np.geomspace(1e-3, 1e3, 203)[:, None]
    points = quantize_rows(X)
    decoded = points.codes.view(np.int16)[:, :column_count] * points.terms[:, :1]
    assert (np.abs(decoded - X) <= 0.51 * points.terms[:, :1]).all()
    indices, squared_distances = decode_keys(
        code_scan.scan_all_targets(points.take_rows(np.arange(37)), points, 7)
    )
    expected = compute_squared_distances(decoded[:37], decoded)
    np.testing.assert_array_equal(indices, np.argsort(expected)[:, :7])
    np.testing.assert_allclose(squared_distances, np.sort(expected)[:, :7], rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_probe_scan_matches_reference(seed):
    rng = np.random.default_rng(seed)
    row_count, cluster_count, probe_count, k = (
        int(n) for n in rng.integers([30, 20, 1, 1], [300, 30, 20, 14])
    )
    ranking = np.argsort(rng.random((cluster_count, row_count)), axis=0)[:probe_count].astype(np.uint16)
    ranking[1:][rng.random((probe_count - 1, row_count)) < 0.3] = cluster_count
    order, bounds = group_by_label(ranking[0], cluster_count)
    points = quantize_rows(make_gaussian_points(row_count, 20, seed))
    indices, _ = decode_keys(cluster_scan._scan_probes(points, ranking, order, bounds, k)[:, :k])
    is_probed = (ranking[:, order, None] == ranking[0, order]).any(axis=0) & ~np.eye(row_count, dtype=bool)
    decoded = points.codes.view(np.int16) * points.terms[:, :1]
    distances = np.where(is_probed | is_probed.T, compute_squared_distances(decoded, decoded), np.inf)
    np.testing.assert_array_equal(
        indices, np.where(np.sort(distances) < np.inf, np.argsort(distances), -1)[:, :k]
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(arrays(np.int8, st.tuples(st.integers(5, 90), st.just(3)), elements=st.integers(-2, 2)))
def test_beam_search_on_complete_graph_is_exact(X):
    X, row_count = X.astype(np.float64), len(X)
    indptr, indices = (
        np.arange(row_count + 1, dtype=np.int32) * row_count,
        np.tile(np.arange(row_count, dtype=np.int32), row_count),
    )
    graph, lists = (
        SearchGraph(X, 1.0, False, indptr, indices, np.empty(0, dtype=bool)),
        NeighborLists.create_empty(row_count, 4),
    )
    run_beam_search(
        graph, X, np.tile(np.int32([0, 1, -1, 1]), (row_count, 1)), 4, lists, np.arange(row_count)
    )
    np.testing.assert_array_equal(lists.squared_distances, find_reference_neighbors(X, 4)[1])
    assert (np.diff(np.sort(lists.indices)) > 0).all()
