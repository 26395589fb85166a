"""Edge lists, graph objects and adjacency matrices as input."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import sparseharmonic as sh

POINTS = np.random.default_rng(0).normal(size=(30, 3))
W = sh.knn_graph(POINTS, 3).weights


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    edges=st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(0, 3)), min_size=1),
    name=st.sampled_from(
        [lambda n: 100 * n + 100, "node {}".format, lambda n: (n, "x"), lambda n: n if n % 2 else str(n)]
    ),
)
def test_repeated_edges_keep_the_maximum_weight(edges, name):
    edges = [(name(a), name(b), weight) for a, b, weight in edges]
    graph = sh.Graph.from_edges(*zip(*edges, strict=True))
    nodes = graph.nodes.tolist()
    assert sorted(map(repr, nodes)) == sorted({repr(node) for edge in edges for node in edge[:2]})
    expected = [
        [max((w for *ends, w in edges if set(ends) == {a, b} and a != b), default=0) for b in nodes]
        for a in nodes
    ]
    assert graph.weights.toarray().tolist() == expected
    assert graph.weights.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("nodes", [None, [30, 10, 99, 20], ["c", "a", "alone", "b"]])
def test_node_order_is_sorted_or_explicit_and_round_trips(tmp_path, nodes):
    a, b, c = "abc" if nodes and "a" in nodes else (10, 20, 30)
    graph = sh.Graph.from_edges(pd.Series([c, b], index=[7, 3]), np.array([b, a]), nodes=nodes)
    graph.save(tmp_path / "graph")
    for candidate in (graph, sh.Graph.load(tmp_path / "graph")):
        assert candidate.nodes.tolist() == (nodes or [10, 20, 30])
        assert candidate.weights.sum(axis=1).tolist() == ([1, 1, 0, 2] if nodes else [1, 2, 1])


@pytest.mark.parametrize(
    ("arguments", "nodes", "message"),
    [
        (([1, 2], [3]), None, "unequal lengths"),
        (([1, None], [3, 4]), None, "index 1 of source is missing"),
        (([1, 2], [3, 4], [1, -1]), None, "edge 1 has -1"),
        (([1, 2], [3, 4], [1, 2, 3]), None, "each of the 2 edges"),
        (([], []), None, "no edges"),
        (([1], [2]), [1, 3], "refers to 2, which is not in"),
        (([1], [2]), [1, 2, 1], "contains 1 more than once"),
    ],
)
def test_invalid_edges_raise(arguments, nodes, message):
    with pytest.raises(ValueError, match=message):
        sh.Graph.from_edges(*arguments, nodes=nodes)


@pytest.mark.parametrize(
    "convert",
    [
        sparse.coo_matrix,
        lambda W: W.toarray(),
        lambda W: pd.DataFrame(W.toarray()),
        lambda W: W.toarray().tolist(),
    ],
)
@pytest.mark.parametrize("matrix", [W, W > 0, W + sparse.eye_array(30)], ids=["weighted", "boolean", "loops"])
def test_learner_detects_adjacency_matrix(convert, matrix):
    graph = sh.ActiveLearner(convert(matrix)).graph
    assert graph.features is None
    assert (graph.weights != sh.Graph(matrix).weights).nnz == 0


@pytest.mark.parametrize(
    "matrix", [sparse.triu(W), np.triu(W.toarray()), cdist(POINTS, POINTS), np.exp(-cdist(POINTS, POINTS))]
)
def test_ambiguous_square_matrix_raises(matrix):
    with pytest.raises(ValueError, match=r"pass Graph\(W\) .* as_is=True"):
        sh.ActiveLearner(matrix)
    assert sh.ActiveLearner(matrix, as_is=True).graph.features.shape == (30, 30)


@pytest.mark.parametrize("X", [np.random.default_rng(0).random((30, 30)), np.eye(12), np.ones((12, 12))])
def test_other_square_matrices_are_features(X):
    assert sh.ActiveLearner(X).graph.features is X


def test_edge_table_as_features_raises():
    with pytest.raises(ValueError, match="from_edges"):
        sh.ActiveLearner(pd.DataFrame({"Source": [0, 1, 2], "Target": [1, 2, 0]}))


@pytest.mark.parametrize("offset", [2**53, 2**62])
@pytest.mark.parametrize("with_nodes", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, list, pd.Series])
def test_int64_and_uint64_ids_stay_distinct(tmp_path, offset, with_nodes, convert):
    ids = offset + np.arange(61)
    nodes = ids.astype(np.uint64) if with_nodes else None
    sh.Graph.from_edges(convert(ids[:-1]), convert(ids[1:].astype(np.uint64)), nodes=nodes).save(
        tmp_path / "graph"
    )
    graph = sh.Graph.load(tmp_path / "graph")
    assert graph.nodes.tolist() == ids.tolist()
    np.testing.assert_array_equal(graph.weights.toarray(), np.eye(61, k=1) + np.eye(61, k=-1))


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ([-1, 2**63 + 1], [2**63 + 2, -1], [-1, 2**63 + 1, 2**63 + 2]),
        ([2**60 + 1, 2.0], [2**60, 2], [2, 2**60, 2**60 + 1]),
        ([np.int64(2**60 + 1), np.uint64(2**60 + 2)], [5, 5], [5, 2**60 + 1, 2**60 + 2]),
        ([0, 3], [1, 4], [0, 1, 2, 3, 4]),
        ([0.0, 3.0], [1.0, 4.0], [0, 1, 2, 3, 4]),
        ([0, 0.5], [1, 3], [0, 0.5, 1, 3]),
        (range(100, 200), range(101, 201), list(range(100, 201))),
        ([1, 2], [2, 3], [1, 2, 3]),
        ([0, 500], [900, 0], [0, 500, 900]),
    ],
)
def test_default_nodes(tmp_path, source, target, expected):
    sh.Graph.from_edges(source, target).save(tmp_path / "graph")
    assert sh.Graph.load(tmp_path / "graph").nodes.tolist() == expected


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("isolated", [[0, 7], [3], [5, 6, 20]])
def test_edge_index_keeps_isolated_nodes(library, isolated):
    expected = (W > 0).toarray()
    expected[isolated] = expected[:, isolated] = False
    edge_index = pytest.importorskip(library).asarray(np.array(expected.nonzero()))
    nodes = range(30) if 0 in isolated else None
    for graph in (sh.Graph.from_edges(*edge_index, nodes=nodes), sh.ActiveLearner(edge_index).graph):
        np.testing.assert_array_equal(graph.weights.toarray(), expected)


def test_ids_with_gaps_and_without_zero_gain_no_nodes():
    with pytest.warns(UserWarning, match=r"from 1 to 5 with gaps.*nodes=range") as record:
        assert sh.Graph.from_edges([2, 3], [1, 5]).nodes.tolist() == [1, 2, 3, 5]
    assert record[0].filename == __file__


def test_weight_may_be_a_tensor_with_a_gradient():
    weight = pytest.importorskip("torch").tensor([2.0], requires_grad=True)
    assert sh.Graph.from_edges([0], [1], weight).weights[0, 1] == 2


def test_ambiguous_two_row_array_raises():
    array = np.array([[10, 500, 70], [3000, 10, 500]])
    with pytest.raises(ValueError, match=r"2 × 3 integer array.*from_edges.*as_is=True"):
        sh.ActiveLearner(array)
    assert sh.ActiveLearner(array, as_is=True).graph.n_points == 2


@pytest.mark.parametrize("graph_type", ["Graph", "MultiGraph"])
def test_networkx_graph_matches_its_laplacian(tmp_path, graph_type):
    networkx = pytest.importorskip("networkx")
    G = getattr(networkx, graph_type)(networkx.grid_2d_graph(3, 2))
    G.add_weighted_edges_from([((0, 0), (0, 1), 2.5), ("extra", (1, 1), 0.5), ("extra", "extra", 9)])
    G.add_node("isolated")
    sh.Graph(G).save(tmp_path / "graph")
    expected = networkx.laplacian_matrix(G).toarray()
    for graph in (sh.Graph.load(tmp_path / "graph"), sh.ActiveLearner(G).graph):
        assert graph.nodes.tolist() == list(G)
        np.testing.assert_allclose(np.diag(graph.weights.sum(axis=1)) - graph.weights, expected)
    b = np.arange(len(G), dtype=float)
    np.testing.assert_allclose(
        sh.Laplacian(G, 1).solve(b), np.linalg.solve(expected + np.eye(len(G)), b), rtol=1e-6
    )


@pytest.mark.parametrize("library", ["networkx", "igraph"])
def test_directed_graph_keeps_the_larger_weight(library):
    module, edges = pytest.importorskip(library), [("b", "a", 1.0), ("a", "b", 3.0), ("a", "c", 2.0)]
    if library == "igraph":
        G = module.Graph.TupleList(edges, directed=True, weights=True)
    else:
        G = module.DiGraph([(source, target, {"weight": weight}) for source, target, weight in edges])
    graph = sh.ActiveLearner(G).graph
    assert graph.nodes.tolist() == ["b", "a", "c"]
    assert graph.weights.toarray().tolist() == [[0, 3, 0], [3, 0, 2], [0, 2, 0]]


def test_igraph_graph_without_attributes():
    graph = sh.Graph(pytest.importorskip("igraph").Graph(4, [(2, 0), (0, 2)]))
    assert (graph.nodes.tolist(), graph.weights[0, 2], graph.weights.nnz) == ([0, 1, 2, 3], 2, 2)


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3)])
def test_features_of_permuted_integer_nodes_need_an_index(ids):
    a, b, c = ids
    G = pytest.importorskip("networkx").Graph([(c, a), (a, b)])
    with pytest.raises(ValueError, match="order of features is ambiguous"):
        sh.Graph(G, features=POINTS[:3])
    graph = sh.Graph(G, features=pd.DataFrame(POINTS[[1, 2, 0]], index=[b, c, a]))
    np.testing.assert_array_equal(graph.node_features.values, POINTS[[2, 0, 1]])


@pytest.mark.parametrize(
    ("index", "message"),
    [(["3", "1", "2"], "no row for the node 1"), ([3, 1, 1], "contains 1 more than once")],
)
def test_unusable_feature_index_raises(index, message):
    with pytest.raises(ValueError, match=message):
        sh.Graph.from_edges([1], [2], nodes=[1, 2, 3], features=pd.DataFrame(POINTS[:3], index=index))


def test_copy_keeps_node_features():
    np.testing.assert_array_equal(sh.Graph(sh.Graph(W, features=POINTS)).node_features.values, POINTS)


def test_node_features_define_the_rows():
    graph = sh.Graph.from_edges([1], [3], features=POINTS)
    assert (graph.n_points, graph.weights[1, 3], graph.features) == (30, 1, None)
    frame = pd.DataFrame(POINTS[:3], index=["c", "a", "b"])
    assert sh.Graph.from_edges(["a"], ["b"], features=frame).nodes.tolist() == ["c", "a", "b"]
    graph = sh.Graph.from_edges(["a"], ["b"], nodes=["a", "b", "c"], features=frame)
    np.testing.assert_array_equal(graph.node_features.values, POINTS[[1, 2, 0]])


def test_mismatched_node_features_raise():
    with pytest.raises(ValueError, match="features has 29 rows, but the graph has 30 nodes"):
        sh.Graph(W, features=POINTS[1:])
    with pytest.raises(ValueError, match=r"30 is not a row index of features.*nodes="):
        sh.Graph.from_edges([1], [30], features=POINTS)
    with pytest.raises(ValueError, match="index of features has no row for the node 'b'"):
        sh.Graph.from_edges(
            ["a"], ["b"], nodes=["a", "b"], features=pd.DataFrame(POINTS[:2], index=["z", "a"])
        )
    with pytest.raises(ValueError, match="cannot take new points"):
        sh.Graph(W, features=POINTS).links(POINTS)
