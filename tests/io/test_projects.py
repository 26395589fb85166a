"""Projects of mixed tables and of graphs."""

import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sparseharmonic as sh
from sparseharmonic.app.cli import main
from tests import reference
from tests.preprocessing.tables import create_customers

WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path, index=False),
    "t.csv.gz": lambda table, path: table.to_csv(path),
    "comma.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "t.parquet": lambda table, path: table.astype({"plan": "category"}).to_parquet(path),
    "t.jsonl.gz": lambda table, path: table.to_json(path, orient="records", lines=True, date_format="iso"),
    "t.xlsx": lambda table, path: table.to_excel(path, index=False),
    "frame": None,
}


def load_features(project):
    paths = sorted(project.path.glob("features/*.npy"), key=lambda path: int(path.stem))
    return np.concatenate([np.load(path) for path in paths])


@pytest.mark.parametrize("name", WRITERS)
def test_project_encodes_a_table_as_the_learner_does(tmp_path, name):
    table, y = create_customers(200)
    table = table.assign(label=y)
    table.loc[190, "plan"], table.loc[191, "income"] = "unseen", np.nan

    def save_table(rows):
        if name == "frame":
            return rows
        WRITERS[name](rows.reset_index(drop=True), tmp_path / name)
        return tmp_path / name

    options = {"decimal_comma": name == "comma.csv"}
    project, learner = (
        sh.Project.create(tmp_path / "job", save_table(table[:150]), **options),
        sh.ActiveLearner(table[:150]),
    )
    project = sh.Project(project.path)
    project.add(save_table(table[150:180].drop(columns=["email", "remark"]).iloc[:, ::-1]), **options)
    learner.add(table[150:180])
    np.testing.assert_array_equal(load_features(project), learner.graph.features)
    project.teach(dict(enumerate(y[:40].tolist())))
    learner.teach(range(40), y[:40])
    predictions = project.predict(save_table(table[180:]), id_column="email", **options)
    assert predictions["id"].tolist() == table["email"][180:].tolist()
    assert predictions["label"].tolist() == learner.predict(table[180:]).tolist()
    np.testing.assert_allclose(
        predictions["confidence"], learner.predict_proba(table[180:]).max(axis=1), atol=1e-6
    )


def test_directory_prediction_applies_the_encoder_and_ids(tmp_path):
    table, y = create_customers(120)
    project = sh.Project.create(tmp_path / "job", table[:100])
    project.teach(dict(enumerate(y[:30].tolist())))
    (tmp_path / "new").mkdir()
    table[100:].to_parquet(tmp_path / "new" / "a.parquet")
    for id_column in (None, "email"):
        project.predict(tmp_path / "new", out=tmp_path / "out", id_column=id_column)
        expected = project.predict(table[100:], id_column=id_column)
        assert pd.read_parquet(tmp_path / "out" / "a.parquet").to_dict() == expected.to_dict()


def test_embedding_beside_other_columns_keeps_its_proportions(tmp_path):
    table, vectors = (
        create_customers(100)[0],
        np.random.default_rng(0).normal(size=(100, 60)) * np.linspace(1, 2, 60),
    )
    project = sh.Project.create(tmp_path / "job", table.assign(vector=list(vectors)))
    spread = load_features(project)[:, -60:].std(axis=0) / vectors.std(axis=0)
    np.testing.assert_allclose(spread, spread[0], rtol=1e-5)


def test_array_in_mixed_units_is_scaled_unless_as_is(tmp_path):
    X = reference.blobs(120, 3)[0][:, :2] * [1, 1e4] + [50, 0]
    np.save(tmp_path / "X.npy", X[:100])
    for flags, expected in (([], sh.ActiveLearner(X[:100]).graph.encoding(X)), (["--as-is"], X)):
        directory = tmp_path / f"job{len(flags)}"
        assert main(["init", str(directory), "--features", str(tmp_path / "X.npy"), *flags]) == 0
        sh.Project(directory).add(X[100:])
        np.testing.assert_array_equal(load_features(sh.Project(directory)), expected)


def test_table_of_words_keeps_its_header_and_first_rows(tmp_path):
    (tmp_path / "t.csv").write_text(
        "cap,stalk\n" + "flat,long\nbell,short\n" * 2 + "flat,?\n" + "bell,long\n" * 3
    )
    assert sh.Project.create(tmp_path / "job", tmp_path / "t.csv").status().rows == 8


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("red,twelve", r"t\.csv, line 42: feature 'size' is 'twelve'"),
        ('red,"0,5"', "line 42: .*--decimal-comma"),
        ("red", "line 42: 1 cell under a header of 2"),
    ],
)
def test_invalid_cell_is_located_by_create_add_and_predict(tmp_path, last, message):
    path, lines = tmp_path / "t.csv", ["colour,size", *(f"{['red', 'blue'][n % 2]},{n}" for n in range(40))]
    path.write_text("\n".join(lines))
    project = sh.Project.create(tmp_path / "job", path)
    project.teach({0: "a", 1: "b"})
    path.write_text("\n".join([*lines, last]))
    for call in (lambda path: sh.Project.create(tmp_path / "other", path), project.add, project.predict):
        with pytest.raises(ValueError, match=message):
            call(path)


def test_truncated_gzip_file_is_refused(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(create_customers(200)[0].to_csv().encode())[:-200])
    with pytest.raises(ValueError, match="damaged"):
        sh.Project.create(tmp_path / "job", tmp_path / "t.csv.gz")


def create_edge_table():
    X, y = reference.blobs(120, 3)
    upper = sparse.triu(sh.knn_graph(X).weights).tocoo()
    return pd.DataFrame({"source": upper.col + 500, "target": upper.row + 500, "weight": upper.data}), y


@pytest.mark.parametrize("has_nodes", [False, True])
def test_project_of_edges_agrees_with_the_learner(tmp_path, has_nodes):
    edges, y = create_edge_table()
    nodes = [999, *range(619, 499, -1)] if has_nodes else None
    edges.to_csv(tmp_path / "edges.csv", index=False)
    pd.DataFrame({"id": nodes or [], "name": "someone"}).to_csv(tmp_path / "nodes.csv", index=False)
    items = ["--items", str(tmp_path / "nodes.csv")] * has_nodes
    assert main(["init", str(tmp_path / "job"), "--edges", str(tmp_path / "edges.csv"), *items]) == 0
    project, graph = (
        sh.Project(tmp_path / "job"),
        sh.Graph.from_edges(edges["source"], edges["target"], edges["weight"], nodes=nodes),
    )
    learner, true_labels = (
        sh.ActiveLearner(graph),
        {node: f"class {y[(node - 500) % 120]}" for node in graph.nodes},
    )
    rows, sheet = learner.query(9), project.next(9)
    assert [item.id for item in sheet] == [str(node) for node in graph.nodes[rows]]
    assert project.shown == ["name"] * has_nodes
    learner.teach(rows, [true_labels[node] for node in graph.nodes[rows]])
    project.teach({item.id: true_labels[int(item.id)] for item in sheet})
    exported = project.export()
    assert exported["label"][learner.reached].tolist() == learner.predict()[learner.reached].tolist()
    project.teach({item.id: true_labels[int(item.id)] for item in project.next(20, check=True)})
    assert project.measure().checked == 20
    assert "<html" in project.report()
    before = project.export()
    for path in project.path.glob("cache/*/graph.npz"):
        path.unlink()
    assert sh.Project(project.path).export().equals(before)
    for call in (project.add, project.predict):
        with pytest.raises(ValueError, match="project of a graph"):
            call(np.ones((2, 120)))


def test_edges_and_adjacency_are_not_read_as_features(tmp_path):
    edges, _ = create_edge_table()
    with pytest.raises(ValueError, match="--edges"):
        sh.Project.create(tmp_path / "job", edges)
    W = sh.Graph.from_edges(edges["source"], edges["target"]).weights
    with pytest.raises(ValueError, match="directed graph"):
        sh.Project.create(tmp_path / "job", sparse.triu(W))
    project = sh.Project.create(tmp_path / "job", W)
    assert [int(item.id) for item in project.next(5)] == sh.ActiveLearner(sh.Graph(W)).query(5).tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a,,1", "target is missing"),
        ("z,a,1", "source 'z' is not an id"),
        ("a,b,-2", "-2 is negative"),
        ("a,b,", "missing"),
    ],
)
def test_invalid_edge_is_located(tmp_path, line, message):
    (tmp_path / "e.csv").write_text(f"source,target,weight\na,b,1\n{line}\n")
    with pytest.raises(ValueError, match=f"line 3: .*{message}"):
        sh.Project.create(tmp_path / "job", edges=tmp_path / "e.csv", items=pd.DataFrame({"id": ["a", "b"]}))
