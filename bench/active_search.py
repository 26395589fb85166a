"""Labels needed to find 80% and 95% of a class that is reduced to 1% of the pool, and the time of a query.

python bench/active_search.py held-out --data-dir DIR [--pools letter mnist] [--rows 4000] [--searches 10]
python bench/active_search.py kitchenham --data-dir DIR
python bench/active_search.py speed --rows 1000000

`tuning` runs the pools that the search's constants were selected on, and `held-out` the others.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from timing import time_call, time_product

import sparseharmonic as sh
from sparseharmonic.app.benchmarks import datasets
from sparseharmonic.app.benchmarks.active_search import (
    SEARCH_BASELINES,
    build_svm_matrix,
    count_labels_to_recall,
    create_learner_selector,
    create_svm_selector,
    run_search,
)
from sparseharmonic.app.benchmarks.display import format_table
from sparseharmonic.app.benchmarks.inputs import LabeledPool, read_labeled_pool
from sparseharmonic.app.benchmarks.suite import parse_options, read_suite_file
from sparseharmonic.preprocessing import FeatureMatrix

RECALLS = 0.8, 0.95
POOLS = {
    "tuning": "splice magic phoneme sick har mushroom weather page-blocks trec snips biomedical banking77 mnist letter "
    "shuttle",
    "held-out": "banana connect-4 fars kr-vs-kp mammography mfeat-fourier outdoor spambase twonorm wilt atis sst2 "
    "googlenews_titles adult covertype isolet pendigits satimage usps clinc-domains",
}


def count_labels(selector, is_positive, seed):
    """Return the labels to each of RECALLS. Each batch adds a tenth to the labels."""
    rows = run_search(
        selector, is_positive, seed, len(is_positive), lambda label_count: 1 + label_count // 10
    )
    return [count_labels_to_recall(recall, is_positive, rows) for recall in RECALLS]


def format_mean(values, decimals=0):
    return " / ".join(f"{value:,.{decimals}f}" for value in np.exp(np.log(values).mean(axis=0)))


def search_pool(options, arguments):
    """Return the label counts, with shape (searches, our search and the SVM, recalls)."""
    pool = read_labeled_pool(parse_options(options)[0].resolve_paths(arguments.data_dir), "class")
    rng, sizes = np.random.default_rng(arguments.seed), np.bincount(pool.y)
    classes = rng.permutation(np.flatnonzero((sizes >= 20) & (len(pool.y) - sizes >= 1000)))
    counts = []
    for seed, rare in enumerate(np.resize(classes, arguments.searches), arguments.seed):
        negatives = rng.permutation(np.flatnonzero(pool.y != rare))[
            : min(arguments.rows * 99 // 100, 99 * sizes[rare])
        ]
        positives = rng.permutation(np.flatnonzero(pool.y == rare))[: round(len(negatives) / 99)]
        subset = pool.select_rows(rng.permutation(np.concatenate([negatives, positives])))
        is_positive = subset.y == rare
        learner = sh.ActiveLearner(sh.knn_graph(subset.features), random_state=seed)
        selectors = (
            create_learner_selector(learner, is_positive),
            create_svm_selector(build_svm_matrix(subset), is_positive, SEARCH_BASELINES["svm"]),
        )
        counts.append([count_labels(selector, is_positive, seed) for selector in selectors])
    return np.array(counts)


def compare_pools(arguments):
    suite, ratios = read_suite_file(Path(__file__).with_name("suite.toml")), []
    for name in arguments.pools or POOLS[arguments.part].split():
        own, svm = search_pool(suite[name], arguments).swapaxes(0, 1)
        ratios.extend(own / svm)
        print(
            f"{name:18} search {format_mean(own):14} SVM {format_mean(svm):14} ratio {format_mean(own / svm, 2)}"
        )
    print(f"geometric mean of the ratios: {format_mean(ratios, 2)}")


def compare_on_kitchenham(arguments):
    embeddings, y = datasets.load_arrays(arguments.data_dir / "kitchenham.npz")
    papers, is_positive = pd.read_csv(arguments.data_dir / "kitchenham.csv.gz").fillna(""), y == 1
    texts = list(papers["title"] + " " + papers["abstract"])
    both = FeatureMatrix.from_data({"embeddings": embeddings, "words": texts})
    inputs = {"embeddings and words": both, "words": {"words": texts}, "embeddings": embeddings}
    seeds, rows = range(arguments.seed, arguments.seed + arguments.searches), []
    for name, X in inputs.items():
        graph = sh.ActiveLearner(X).graph
        selectors = (
            create_learner_selector(sh.ActiveLearner(graph, random_state=seed), is_positive) for seed in seeds
        )
        counts = [
            count_labels(selector, is_positive, seed) for selector, seed in zip(selectors, seeds, strict=True)
        ]
        rows.append([f"search, on {name}", format_mean(counts)])
    svm = create_svm_selector(
        build_svm_matrix(LabeledPool(both, None, y)), is_positive, SEARCH_BASELINES["asreview"]
    )
    rows.append(
        ["ASReview's SVM, on words", format_mean([count_labels(svm, is_positive, seed) for seed in seeds])]
    )
    print(format_table(["method", "labels to 80 / 95%"], rows))


def time_queries(arguments):
    """Time single queries early and late in a search for a class of 0.1%."""
    X, y = datasets.generate_classification(arguments.rows, shares=[0.001, *[0.111] * 9])
    learner, is_positive = sh.ActiveLearner(X), y == 0
    product_seconds, select_rows = (
        time_product(learner.graph.weights),
        create_learner_selector(learner, is_positive),
    )
    rows, lines = [int(is_positive.argmax())], []
    for label_count in (count for count in (30, 100, 300, 1000, 2000) if count < arguments.rows / 2):
        while len(rows) < label_count:
            rows += select_rows(rows, min(1 + len(rows) // 10, label_count - len(rows))).tolist()
        found = f"{is_positive[rows].sum()} of {is_positive.sum()}"
        seconds = time_call(lambda rows=rows: rows.extend(select_rows(rows, 1).tolist()), 15)
        lines.append([label_count, found, f"{1000 * seconds:.0f}", f"{seconds / product_seconds:.1f}"])
    print(format_table(["labels", "found", "query + teach, ms", "sparse products"], lines))


def main():
    parts = dict.fromkeys(POOLS, compare_pools) | {"kitchenham": compare_on_kitchenham, "speed": time_queries}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--pools", nargs="+", help="names from suite.toml")
    parser.add_argument("--rows", type=int, default=4000, help="the maximum pool size")
    parser.add_argument("--searches", type=int, default=10, help="searches in each pool")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.part != "speed" and arguments.data_dir is None:
        parser.error(f"{arguments.part} needs --data-dir")
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
