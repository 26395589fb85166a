"""Column groups, several named sources, and the frames of other libraries."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

import sparseharmonic as sh
from sparseharmonic.preprocessing import FeatureMatrix, load_encoder
from tests.preprocessing.tables import create_customers


def create_sources(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "title": 50 * rng.normal(size=(row_count, 130)).astype(np.float32),
        "table": create_customers(row_count, seed)[0],
        "words": sparse.random_array((row_count, 3000), density=0.01, rng=rng, format="csr"),
    }


def test_column_groups_partition_the_features():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 200))).add_prefix("e")
    table.insert(7, "plan", ["a", "b", "c"] * 30)
    features = FeatureMatrix.fit(table)
    category, embedding = features.column_groups
    assert (category.name, category.kind, category.columns.tolist()) == ("plan", "category", [7, 8, 9])
    assert (embedding.kind, embedding.columns.tolist()) == ("embedding", [*range(7), *range(10, 203)])
    assert features.feature_groups.tolist() == [1] * 7 + [0] * 3 + [1] * 193


def test_each_source_has_unit_variance_and_stays_identifiable():
    features = FeatureMatrix.fit(create_sources(200))
    sources = np.array([group.source for group in features.column_groups])[features.feature_groups]
    assert sources.tolist() == ["title"] * 130 + ["table"] * 8
    blocks = [features.matrix[:, sources == name] for name in ("title", "table")]
    for block in [*blocks, features.sparse_sources["words"].toarray()]:
        assert block.var(axis=0).sum() == pytest.approx(1, abs=0.05)
    assert [group.kind for group in features.column_groups if group.source == "title"] == ["embedding"]


def test_new_rows_of_several_sources_are_encoded_as_the_pool():
    sources = create_sources(80)
    features = FeatureMatrix.fit(sources)
    new_rows = {name: sources[name][:5] for name in reversed(sources)}
    restored = load_encoder(json.loads(json.dumps(features.encoder.record)))
    np.testing.assert_array_equal(restored(new_rows), features.matrix[:5])
    extended = features.append_rows(new_rows)
    np.testing.assert_array_equal(extended.matrix[80:], features.matrix[:5])
    assert (extended.sparse_sources["words"][80:] != features.sparse_sources["words"][:5]).nnz == 0


def test_sources_that_are_all_sparse_are_stacked():
    words = create_sources(30)["words"]
    features = FeatureMatrix.fit({"title": words, "abstract": 9 * words})
    assert abs(features.matrix[:, :3000] - features.matrix[:, 3000:]).max() < 1e-12
    assert not features.sparse_sources


def test_mismatched_sources_are_refused():
    sources = create_sources(40)
    with pytest.raises(ValueError, match=r"same number of rows.*'words': 39"):
        FeatureMatrix.fit(sources | {"words": sources["words"][:39]})
    features = FeatureMatrix.fit(sources)
    with pytest.raises(ValueError, match="dict with the pool's sources"):
        features.transform(sources["title"])
    with pytest.raises(ValueError, match="source 'title': expected 130 columns"):
        features.transform(sources | {"title": sources["title"][:, :9]})


def test_the_learner_accepts_several_sources():
    table, y = create_customers(260)
    noise = np.random.default_rng(0).normal(size=(260, 200))
    learner = sh.ActiveLearner({"noise": noise[:200], "table": table[:200]})
    learner.teach(range(40), y[:40])
    assert np.mean(learner.predict({"noise": noise[200:], "table": table[200:]}) == y[200:]) > 0.85
    learner.add({"noise": noise[200:], "table": table[200:]})
    assert len(learner.predict()) == 260


@pytest.mark.parametrize("library", ["arrow table", "arrow batch", "polars", "polars lazy"])
def test_frames_of_other_libraries_keep_their_column_names(library):
    def convert(frame):
        if library.startswith("arrow"):
            return (pa.Table if library == "arrow table" else pa.RecordBatch).from_pandas(frame)
        converted = pytest.importorskip("polars").from_pandas(frame)
        return converted.lazy() if library == "polars lazy" else converted

    table, y = create_customers(100)
    table = table.assign(id=range(100), label=y)
    features = FeatureMatrix.fit(convert(table))
    np.testing.assert_array_equal(features.matrix, FeatureMatrix.fit(table).matrix)
    np.testing.assert_array_equal(features.transform(convert(table.iloc[:, ::-1])), features.matrix)
    numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=["x", "y"])
    with pytest.raises(ValueError, match="column 0 of the new points is 'y'"):
        FeatureMatrix.fit(convert(numbers)).transform(convert(numbers[["y", "x"]]))


def test_texts_become_a_sparse_tfidf_source():
    texts = ["Graph solvers", "sparse graph graph solvers", "active learning", None]
    features = FeatureMatrix.fit({"vectors": np.eye(4), "words": pd.Series(texts)})
    expected = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit_transform([*texts[:3], ""])
    words = features.sparse_sources["words"]
    gram = (words @ words.T).toarray()
    np.testing.assert_allclose(gram / gram[0, 0], (expected @ expected.T).toarray(), atol=1e-6)
    restored = load_encoder(json.loads(json.dumps(features.encoder.record)))
    new_rows = restored.transform_sparse_sources({"vectors": np.eye(4)[:1], "words": texts[1:2]})
    assert (new_rows["words"] != words[[1]]).nnz == 0
