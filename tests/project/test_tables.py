"""Projects of tables: shown columns, numeric output, and tables combined with edges or with texts."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.app.project import Project, ProjectService
from sparseharmonic.app.project.output_formats import round_to_scale
from tests.embeddings.conftest import open_or_skip


@pytest.fixture
def houses():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"h{row}" for row in range(120)],
            "area": [f"{area:.2f}" for area in rng.uniform(20, 300, 120)],
            "town": rng.choice(["Ash", "Elm"], 120),
            "notes": [f"a house with the key number {row}, near the station" for row in range(120)],
        }
    )


def compute_prices(houses):
    prices = houses["area"].astype(float) ** 2 * np.where(houses["town"] == "Ash", 11.37, 17.91)
    return dict(zip(houses["id"], prices.tolist(), strict=True))


def test_table_columns_are_shown_by_default_with_their_original_text(tmp_path, houses):
    houses.to_csv(tmp_path / "houses.csv", index=False)
    project = Project.create(tmp_path / "job", tmp_path / "houses.csv", target="number")
    assert project.shown == ["area", "town", "notes"]
    for item in project.next(3):
        assert item.shown == houses.set_index("id").loc[item.id].to_dict()
    assert Project.create(tmp_path / "hidden", tmp_path / "houses.csv", ignore="notes").shown == [
        "area",
        "town",
    ]
    assert Project.create(tmp_path / "chosen", tmp_path / "houses.csv", show="notes").shown == ["notes"]


def test_new_rows_may_omit_a_column_that_is_only_shown_by_default(tmp_path, houses):
    project = Project.create(tmp_path / "job", houses[:100], target="number")
    project.teach(compute_prices(houses[:20]))
    assert (
        len(project.predict(houses[100:])) == len(project.predict(houses[100:].drop(columns="notes"))) == 20
    )
    project.add(houses[100:110])
    project.add(houses[110:].drop(columns="notes"))
    table = project.export(show=True)
    assert table[["area", "town"]].to_dict("list") == houses[["area", "town"]].to_dict("list")
    assert table["notes"].tolist() == [*houses["notes"][:110], *[""] * 10]


def test_inferred_numbers_are_rounded_and_given_ones_are_exact(tmp_path, houses):
    project, prices = (
        Project.create(tmp_path / "job", houses, target="number", tolerance=50_000),
        compute_prices(houses),
    )
    project.teach(compute_prices(houses[:25]))
    table, predictions = project.export(), project.predict(houses[25:].assign(area="150.5"))
    assert table["label"][:25].tolist() == table["low"][:25].tolist() == list(prices.values())[:25]
    for numbers in (table[25:], predictions):
        assert (numbers[["label", "low", "high"]] % 1 == 0).all(axis=None)
        assert (
            (numbers["low"] >= 0)
            & (numbers["low"] <= numbers["label"])
            & (numbers["label"] <= numbers["high"])
        ).all()
    for item in project.next(5):
        assert 0 <= item.interval[0] <= float(item.suggestion) <= item.interval[1]
    assert project.pending()[-1] == item
    assert project.next(1, check=True)[0].interval is None
    project.teach({item.id: 10 * prices[item.id] for item in project.next(20, check=True)})
    report = project.report().partition("</style>")[2]
    assert "e+" not in report
    assert f"In an export</th><td>{float(f'{project.export()["label"].min():.6g}'):,.15g}<" in report
    assert re.search(r"taken for </span><bdi>[\d,]+00<", report)


@pytest.mark.parametrize(
    ("value", "scale", "expected"),
    [
        (262_513.37, 80_000, 262_500),
        (0.123456, 0.05, 0.1235),
        (-0.001, 5, 0),
        (1.2345678e-9, 1e-9, 1.23e-9),
        (1 / 3, 0, 1 / 3),
    ],
)
def test_round_to_scale(value, scale, expected):
    assert round_to_scale(np.array([value]), np.array([scale])).tolist() == [expected]


@pytest.mark.parametrize("has_ids", [True, False])
def test_node_features_label_a_graph_whose_edges_are_uninformative(tmp_path, has_ids):
    rng, classes = np.random.default_rng(0), np.arange(200) % 2
    ids = np.array([f"n{row}" if has_ids else str(row) for row in range(200)])
    edges = pd.DataFrame({"source": ids[:150], "target": ids[rng.integers(200, size=150)]})
    features = 4 * np.eye(2)[classes] + rng.normal(size=(200, 2))
    table = pd.DataFrame({"id": ids, "x": features[:, 0], "y": features[:, 1]}) if has_ids else features
    service = ProjectService.create(tmp_path / "job", table, edges=edges)
    assert service.get_row_indices(ids.tolist()) == list(range(200))
    service.teach(dict(zip(ids[:20].tolist(), classes[:20].tolist(), strict=True)))
    labels = service.export()["label"]
    assert (labels == classes.astype(str)).mean() > 0.8
    shutil.rmtree(service.path / "cache")
    assert Project(service.path).export()["label"].tolist() == labels.tolist()


def test_texts_and_a_table_decide_the_class_together(tmp_path):
    open_or_skip("text")
    rows = np.arange(72)
    topics, plans = np.array(["apples", "trucks"])[rows % 2], np.array(["free", "paid"])[rows // 2 % 2]
    table = pd.DataFrame(
        {
            "id": [f"t{row}" for row in rows],
            "title": [f"{row + 2} {topic}" for row, topic in enumerate(topics)],
            "abstract": [
                f"A note on the price of {topic} in the year {1950 + row}."
                for row, topic in enumerate(topics)
            ],
            "plan": plans,
        }
    )
    expected = [f"{plan} {topic}" for plan, topic in zip(plans, topics, strict=True)]
    table[:60].to_csv(tmp_path / "table.csv", index=False)
    service = ProjectService.create(tmp_path / "job", tmp_path / "table.csv", embed=["title", "abstract"])
    assert service.shown == ["title", "abstract", "plan"]
    service.teach(dict(zip(table["id"][:12], expected, strict=False)))
    assert service.export()["label"].tolist() == expected[:60]
    assert service.predict(table[60:])["label"].tolist() == expected[60:]
    assert service.add(items=table[60:]) == table["id"][60:].tolist()
    assert Project(service.path).export()["label"].tolist() == expected
    with pytest.raises(ValueError, match="no column 'plan'"):
        service.predict(table[60:].drop(columns="plan"))


def test_table_of_only_texts_may_be_given_as_features(tmp_path):
    open_or_skip("text")
    table = pd.DataFrame(
        {"text": [f"{count} {topic}" for count in range(2, 12) for topic in ("apples", "trucks")]}
    )
    project = Project.create(tmp_path / "job", table, embed="text", classes=["fruit", "vehicles"])
    assert project.export()["label"].tolist() == ["fruit", "vehicles"] * 10
    assert project.add(pd.DataFrame({"text": ["a ripe pear"]})) == ["20"]


def test_new_tolerance_ends_the_round_and_cannot_be_undone(tmp_path, houses):
    project, prices = (
        Project.create(tmp_path / "job", houses, target="number", tolerance=1000),
        compute_prices(houses),
    )
    checks = project.teach({item.id: prices[item.id] for item in project.next(10, check=True)})
    project.set_tolerance(1000)
    assert len(project.answers()) == ProjectService(project.path).get_overview().check_count == 10
    project.set_tolerance(2000)
    with pytest.raises(ValueError, match="replaced the tolerance"):
        project.undo()
    status = Project(project.path).status()
    assert (status.labelled, status.checked, status.tolerance) == (10, 0, 2000)
    assert project.undo(checks.number) == checks


def test_checks_measure_the_rounded_numbers(tmp_path, houses):
    project = Project.create(tmp_path / "job", houses, target="number", tolerance=50_000)
    project.teach(compute_prices(houses[:25]))
    exported = project.export().set_index("id")["label"]
    project.teach({item.id: exported[item.id] + 49_999.5 for item in project.next(60, check=True)})
    assert project.measure().error == 0


def test_columns_beside_the_texts_are_named_and_tested_for_leakage(tmp_path, caplog):
    open_or_skip("text")
    rows = np.random.default_rng(0).permutation(80)
    table = pd.DataFrame({"text": [f"note {row}" for row in range(80)], "answer": rows % 4})
    project = Project.create(tmp_path / "job", table, embed="text")
    assert "besides the texts, the features are 'answer'" in caplog.text
    project.run(lambda items: [int(item.shown["answer"]) for item in items], budget=60)
    assert "column 'answer' reproduces all" in caplog.text
    caplog.clear()
    project = Project.create(tmp_path / "items", items=table, embed="text")
    assert project._workspace.columns["features"] is None
    assert "besides the texts" not in caplog.text
