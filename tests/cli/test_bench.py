import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparseharmonic as sh
from sparseharmonic.acquisition.strategies import STRATEGIES
from sparseharmonic.app.benchmarks.datasets import generate_classification
from sparseharmonic.app.cli.parser import build_parser
from sparseharmonic.gp.priors import PRIORS
from tests.benchmarks.dask_cluster import create_local_cluster
from tests.benchmarks.fixtures import (
    generate_blobs,
    generate_term_counts,
    save_counts,
    save_graph,
    write_quire2010,
    write_zhu2003,
)
from tests.embeddings.conftest import open_or_skip


def read_results(directory="bench-results"):
    return json.loads(Path(directory, "results.json").read_text())


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


def test_a_simulation_reports_what_the_learner_does(run):
    code, out, err = run("bench --synthetic 200 --budget 22 --batch 4 --trials 2 --seed 3 --baseline none")
    assert code == 0
    result = read_results()
    assert result["labels"] == [8, 12, 20, 22]
    assert list(result["strategies"]) == ["risk", "random"]
    X, y = generate_classification(200, seed=3)
    learner = sh.ActiveLearner(sh.knn_graph(X, random_state=3), random_state=4)
    first, second = result["strategies"]["risk"]
    for rows in (second["rows"][:4], second["rows"][4:8]):
        assert learner.query(4).tolist() == rows
        learner.teach(rows, y[rows])
    assert second["accuracy"][0] == np.mean(learner.predict() == y)
    assert len(set(second["rows"])) == 22
    assert f"| sparseharmonic, risk   | {50 * (first['accuracy'][-1] + second['accuracy'][-1]):.1f} ± " in out
    assert all(words in out for words in ("| graph", "risk: a trial's set-up and queries", "Peak memory"))
    assert "risk: trial 2 of 2" in err
    assert is_png("bench-results/curve.png")


@pytest.mark.parametrize("pca", ["", "--pca 4"])
def test_sparse_counts_are_weighted_by_tfidf(run, pca):
    y = np.arange(60) % 3
    save_counts("text.npz", generate_term_counts(y), y)
    code, out, _ = run(
        f"bench --data text.npz --strategy margin --budget 10 --trials 1 --baseline logistic --jobs 1 --out deep/er {pca}"
    )
    assert code == 0
    assert all(words in out for words in ("log tf-idf", "cosine distance"))
    assert ("4 principal components" in out) == bool(pca)
    assert read_results("deep/er")["strategies"]["margin"][0]["accuracy"][-1] > 0.8


def write_table(path, row_count=120):
    y = np.arange(row_count) % 3
    frame = pd.DataFrame(generate_blobs(y, spread=1.5), columns=list("abcd"))
    frame.assign(color=np.where(y == 1, "red", "blue"), label=np.array(["x", "y", "z"])[y]).to_csv(
        path, index=False
    )


def test_a_table_is_compared_with_every_baseline_by_default(run):
    write_table("pool.csv")
    code, out, _ = run("bench --data pool.csv --budget 12 --checkpoints 12 --jobs 1")
    result = read_results()
    assert code == 0
    assert list(result["baselines"]) == [
        "majority",
        *(
            f"{name}-{rule}"
            for name in ("logistic", "forest", "extra-trees")
            for rule in ("margin", "random")
        ),
    ]
    for trials in (result["strategies"] | result["baselines"]).values():
        assert [np.mean(trial["recall"][-1]) for trial in trials] == pytest.approx(
            [trial["balanced_accuracy"][-1] for trial in trials], abs=1e-4
        )
        assert len({tuple(trial["rows"]) for trial in trials}) > 1 or trials is result["strategies"]["risk"]
        assert len(trials) == 3
    assert result["pool"]["class_names"] == ["x", "y", "z"]
    assert out.strip().endswith(result["verdict"])
    assert "leads in accuracy" in result["verdict"]


@pytest.mark.parametrize(
    ("target", "baseline", "key"), [("number", "ridge", "r_squared"), ("tags", "logistic", "micro_f1")]
)
def test_numbers_and_tags_have_baselines(run, target, baseline, key):
    options = f"--target {target} --baseline {baseline} --budget 60 --batch 20 --trials 1 --jobs 1"
    assert run(f"bench --synthetic 200 --strategy risk {options}").code == 0
    assert [trial[key][-1] > 0.5 for (trial,) in read_results()["baselines"].values()] == [True, True]


def test_a_graph_is_labeled_along_its_edges(run):
    y = np.arange(80) % 2
    adjacency = sh.knn_graph(generate_blobs(y, spread=0.3)).weights
    save_graph("graph.npz", adjacency, X=np.random.default_rng(1).normal(size=(80, 3)), y=y)
    options = "--budget 10 --trials 1 --strategy risk --baseline logistic-random --jobs 1"
    code, out, _ = run(f"bench --data graph.npz --only graph {options}")
    assert (code, read_results()["strategies"]["risk"][0]["accuracy"]) == (0, [1])
    assert f"80 rows, {adjacency.nnz // 2} edges" in out
    assert f"3 features, {adjacency.nnz // 2} edges" in run(f"bench --data graph.npz {options}").out


def test_texts_are_embedded_beside_their_words(run):
    open_or_skip("text")
    topics = {"food": ["soup", "bread", "cheese", "pasta"], "sport": ["tennis", "rowing", "hockey", "golf"]}
    rows = [
        (word, f"Note {index} on {word}", topic)
        for topic in topics
        for word in topics[topic]
        for index in range(5)
    ]
    pd.DataFrame(rows, columns=["title", "body", "topic"]).to_csv("texts.csv", index=False)
    options = "--label-column topic --embed title,body --trials 1"
    assert run(f"bench --data texts.csv {options} --find sport").code == 0
    result = read_results()
    assert (result["pool"]["features"], result["pool"]["metric"], result["in_class"]) == (768, "cosine", 20)
    assert result["answers"]["find"][-1][0] < 30


def test_a_device_gives_the_same_accuracy_and_is_not_inherited(run):
    pytest.importorskip("torch")
    assert run("bench --synthetic 300 --quick --trials 1 --budget 20 --device cpu:0").code == 0
    assert read_results()["settings"]["device"] == "cpu:0"
    assert run("bench --synthetic 300 --compare bench-results/results.json").code == 0
    assert read_results()["settings"]["device"] == "cpu"


def test_a_goal_reports_its_labels_and_checks(run):
    write_table("pool.csv", 300)
    out = run("bench --data pool.csv --quick --trials 1 --budget 10 --max-error 0.2").out
    (goal,) = read_results()["goal"]
    assert goal["met"]
    assert goal["error"] <= goal["error_bound"] <= 0.2
    assert min(goal["labels"], goal["checks"]) > 0
    assert f"{goal['labels']} labels and {goal['checks']} checks" in out


@pytest.mark.parametrize("target", ["tags", "number --tolerance 0.5"])
def test_a_goal_for_tags_or_numbers_reports_the_true_error(run, target):
    run(f"bench --synthetic 150 --quick --trials 1 --budget 10 --max-error 0.4 --target {target}")
    (goal,) = read_results()["goal"]
    assert goal["error"] <= goal["error_bound"] <= 0.4


def test_a_search_is_compared_with_svms_and_with_an_earlier_run(run):
    write_table("pool.csv")
    code, out, _ = run("bench --data pool.csv --find z --batch 4 --trials 2")
    result = read_results()
    assert (code, list(result["answers"])) == (0, ["find", "linear SVM", "ASReview's SVM"])
    rows, count = result["rows"]["find"][0], result["answers"]["find"][1][0]
    assert [sum(row % 3 == 2 for row in rows[:stop]) for stop in (count - 1, count)] == [31, 32]
    assert "To find 95%" in out
    result["answers"]["find"][1] = [10, 10]
    Path("earlier.json").write_text(json.dumps(result))
    code, out, _ = run("bench --data pool.csv --compare earlier.json")
    assert code == 1
    assert "answers to find 80% rose from 10" in out


def test_a_directory_is_compared_with_an_earlier_run(run):
    Path("pools").mkdir()
    write_table("pools/first.csv")
    write_table("pools/second.csv", 90)
    Path("pools/notes.csv").write_text("a,b\n1,2\n")
    code, out, err = run(
        "bench --data pools --budget 20 --trials 2 --baseline majority --jobs 1 --strategy risk"
    )
    assert (code, list(read_results()["pools"])) == (0, ["first", "second"])
    assert "notes was not run" in err
    assert "leads the best other method on 2" in out
    assert "recall" in read_results("bench-results/first")["strategies"]["risk"][0]

    compare = "bench --data pools --jobs 1 --compare bench-results/results.json"
    code, out, _ = run(compare)
    assert code == 0
    assert "No pool is worse" in out
    assert (
        Path("bench-results/earlier-results.json").read_text()
        == Path("bench-results/results.json").read_text()
    )

    frame = pd.read_csv("pools/second.csv")
    frame.assign(label=np.random.default_rng(0).permutation(frame["label"])).to_csv(
        "pools/second.csv", index=False
    )
    code, out, _ = run(compare)
    assert code == 1
    assert "(1 of 2 pools):\n- second: accuracy of risk fell from" in out


def test_a_suite_file_sets_the_options_of_each_pool(run):
    write_table("first.csv")
    Path("suite.toml").write_text(
        'trials = 1\n[pools]\nsmall = { data = "first.csv", max_rows = 50, checkpoints = [10, 20] }\n'
        'invalid = { data = "first.csv", label_column = "absent" }\n'
    )
    code, _, err = run("bench --data . --suite suite.toml --baseline none --jobs 1")
    (result,) = read_results()["pools"].values()
    assert (result["pool"]["points"], result["labels"], len(result["strategies"]["risk"])) == (
        50,
        [10, 20],
        1,
    )
    assert code == 1
    assert "invalid was not run" in err
    assert "not a results.json" in run("bench --data . --compare suite.toml").err


def test_results_of_the_first_release_can_be_compared(run):
    settings = {
        "strategies": ["risk"],
        "prior": "biharmonic",
        "budget": 5,
        "batch": 1,
        "trials": 1,
        "seed": 0,
    }
    earlier = {
        "data": "synthetic pool",
        "settings": settings | {"pca": None, "target": "class"},
        "labels": [5],
        "strategies": {"risk": [{"accuracy": [0.99]}]},
    }
    Path("earlier.json").write_text(json.dumps(earlier))
    code, out, _ = run("bench --synthetic 100 --baseline none --compare earlier.json")
    assert code == 1
    assert "accuracy of risk fell from 99.0%" in out


def test_the_rbf_prior_needs_no_graph(run):
    y = np.arange(40) % 2
    np.savez("pool.npz", X=generate_blobs(y), y=np.array(["cat", "dog"])[y])
    assert run("bench --data pool.npz --prior rbf --strategy quire --budget 3 --baseline none").code == 0
    assert (read_results()["labels"], list(read_results()["seconds"])) == ([3], ["load", "features"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data absent.npz", "absent.npz"),
        ("--synthetic 50", "budget of 100 labels exceeds the pool's 50"),
        ("--synthetic 500 --strategy best", "no strategy 'best'"),
        ("--synthetic 500 --prior flat", "no prior 'flat'"),
        ("--synthetic 500 --batch 0", "batch must be at least 1"),
        ("--synthetic 500 --baseline svm", "no baseline 'svm'"),
        ("--synthetic 500 --max-error 5", "max_error must be in (0, 1), got 5"),
        ("--synthetic 500 --target number --max-error 0.1", "needs --tolerance"),
        ("--data .", "contains no table"),
        ("--synthetic 500 --pca 97", "between 1 and 96"),
        ("--paper zhu2003 --data-dir .", "usps.npz: the 11,000 digits of usps_all.mat, https://"),
        ("--paper quire2010 --data-dir .", "wdbc.npz: Wisconsin"),
    ],
)
def test_bad_input_is_explained(run, options, message):
    code, out, err = run(f"bench {options}")
    assert (code, out) == (1, "")
    assert message in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "one of the arguments"),
        ("--paper zhu2003", "needs --data-dir"),
        ("--paper zhu2003 --data-dir . --budget 5", "--budget cannot be used with --paper"),
        ("--synthetic 500 --edges edges.csv", "--edges cannot be used with --synthetic"),
        ("--data . --find 3", "need a file as --data"),
        ("--data pool.csv --pool a", "need a directory as --data"),
    ],
)
def test_conflicting_options_are_rejected(run, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        run(f"bench {options}")
    assert message in capsys.readouterr().err


def test_help_names_every_strategy_and_prior(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    with pytest.raises(SystemExit):
        build_parser().parse_args(["bench", "--help"])
    words = capsys.readouterr().out.replace(",", " ").replace(";", " ").split()
    assert {*STRATEGIES, *PRIORS} <= set(words)


def test_parsing_imports_nothing_heavy():
    code = (
        "import sys; from sparseharmonic.app.cli.parser import build_parser;"
        "build_parser().parse_args(['bench', '--synthetic', '9']); sys.exit('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_zhu2003_writes_its_report(run, tmp_path):
    write_zhu2003(tmp_path)
    code, out, _ = run("bench --paper zhu2003 --data-dir . --trials 2")
    assert code == 0
    directory = tmp_path / "bench-results" / "zhu2003"
    assert (directory / "report.md").read_text(encoding="utf-8") == out
    assert all(is_png(directory / f"{name}.png") for name in ("synthetic", "text", "digits"))
    board = np.mean([trial["risk"]["accuracy"] for trial in read_results(directory)["chess board"]], axis=0)
    assert board[-1] > 0.99
    assert ["chess", "board", "risk", *(f"{100 * board[n]:.1f}" for n in (5, 10, 20))] in [
        line.replace("|", "").split() for line in out.splitlines()
    ]


def test_quire2010_runs_on_a_dask_cluster(run, tmp_path):
    write_quire2010(tmp_path)
    with create_local_cluster(threads=2) as cluster:
        code, out, _ = run(
            f"bench --paper quire2010 --data-dir . --trials 2 --scheduler {cluster.scheduler_address}"
        )
        assert cluster.workers[0].state.executed_count >= 24
    assert code == 0
    directory = tmp_path / "bench-results" / "quire2010"
    digit1 = read_results(directory)["digit1"]
    auc = [trial["QUIRE"]["auc"][digit1["percents"].index(80)] for trial in digit1["trials"]]
    assert f"{np.mean(auc):.3f}±".removeprefix("0") in out
    assert all(published in out for published in ("(.976±.006)", "(234/176/10)"))
    assert is_png(directory / "accuracy.png")
