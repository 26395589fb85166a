"""Inference of column kinds and scales, and the encoding of tables."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import sparseharmonic as sh
from sparseharmonic.preprocessing import FeatureMatrix, TableEncoder, fit_table_encoder
from tests.preprocessing.tables import create_customers

DIGITS, DIGIT = datasets.load_digits(return_X_y=True)
SCORES = PCA(20, svd_solver="full").fit_transform(DIGITS)
ROW_COUNT = len(DIGITS)


def compute_accuracy(features, y):
    return KNeighborsClassifier(1).fit(features[::2], y[::2]).score(features[1::2], y[1::2])


def fit_transform(X):
    return fit_table_encoder(X)(X)


def sample_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


SINGLE_UNIT_POOLS = {
    "pixels": lambda: DIGITS,
    "pixels in a frame": lambda: pd.DataFrame(DIGITS).add_prefix("pixel "),
    "sparse pixels": lambda: sparse.csr_array(DIGITS),
    "scores": lambda: SCORES,
    "scores of two classes": lambda: SCORES[DIGIT < 2],
    "steep scores": lambda: sample_normal(500, 12) * 0.4 ** np.arange(12),
    "an embedding with an offset": lambda: (
        sample_normal(300, 200) * np.linspace(0.3, 2, 200) + 9 * sample_normal(200)
    ),
    "distant clusters along one axis": lambda: (
        sample_normal(400, 6) + np.outer(np.arange(400) % 4, [0, 0, 40, 0, 0, 0])
    ),
    "one outlier": lambda: np.where(np.arange(2000).reshape(500, 4) == 7, 1e9, sample_normal(500, 4)),
    "standardized beside one-hot": lambda: np.c_[sample_normal(300, 3), np.eye(3)[np.arange(300) % 3]],
    "counts of words": lambda: np.random.default_rng(0).poisson(20 / np.arange(1, 2001), (200, 2000)),
    "iris": lambda: datasets.load_iris().data,
}


@pytest.mark.parametrize("name", SINGLE_UNIT_POOLS)
def test_single_unit_needs_no_encoder(name):
    assert fit_table_encoder(SINGLE_UNIT_POOLS[name]()) is None


def test_memory_map_with_single_unit_is_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", SCORES)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    graph = sh.ActiveLearner(X).graph
    assert graph.features is X
    assert graph.encoding is None


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer])
def test_mixed_units_are_standardized(load):
    X, y = load(return_X_y=True)
    np.testing.assert_allclose(fit_transform(X).std(axis=0), 1, rtol=1e-4)
    assert compute_accuracy(fit_transform(X), y) > compute_accuracy(X, y)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_features_are_invariant_to_affine_changes_of_units(seed):
    X, rng = datasets.load_wine().data, np.random.default_rng(seed)
    other = X * 10 ** rng.uniform(-4, 4, 13) + rng.normal(size=13) * 100
    np.testing.assert_allclose(fit_transform(other), fit_transform(X), atol=1e-4)


def create_serial_columns():
    rng = np.random.default_rng(1)
    days = pd.Timestamp("2023-06-01") + pd.to_timedelta(rng.integers(0, 500, ROW_COUNT), "D")
    return {
        "timestamp": 1.7e9 + 3e7 * rng.random(ROW_COUNT),
        "date": days.strftime("%Y%m%d").astype(int),
        "user": rng.integers(10**5, 10**6, 40)[rng.integers(0, 40, ROW_COUNT)],
        "small user": rng.integers(0, 300, ROW_COUNT),
        "row": np.arange(ROW_COUNT),
    }


@pytest.mark.parametrize("name", create_serial_columns())
@pytest.mark.parametrize("clean", [DIGITS, SCORES], ids=["pixels", "scores"])
def test_id_or_timestamp_column_does_not_reduce_accuracy(clean, name):
    features = fit_transform(np.c_[create_serial_columns()[name], clean])
    assert compute_accuracy(features, DIGIT) > compute_accuracy(clean, DIGIT) - 0.01
    np.testing.assert_allclose(  # The other columns keep their proportions.
        features[:, 1:].std(axis=0) / features[:, -1].std(), clean.std(axis=0) / clean[:, -1].std(), atol=1e-4
    )


def test_one_rescaled_column_is_standardized():
    X = DIGITS * np.where(np.arange(64) == 20, 1000, 1)
    assert (
        compute_accuracy(X, DIGIT) + 0.1
        < compute_accuracy(DIGITS, DIGIT)
        < compute_accuracy(fit_transform(X), DIGIT) + 0.01
    )


def test_large_integer_column_keeps_its_weight_among_independent_columns():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(20_000, 90_000, 600), rng.integers(18, 70, 600), rng.random((600, 2))]
    np.testing.assert_allclose(fit_transform(X).std(axis=0), 1, rtol=1e-4)


def test_outliers_do_not_shrink_other_values():
    X = sample_normal(1000, 3) * [1, 1000, 0.01]
    X[:10, 1] = 1e9
    assert fit_transform(X)[10:, 1].std() > 0.2


@pytest.mark.parametrize("width", [2, 10])
def test_outlier_does_not_shrink_numbers_beside_a_category(width):
    table = pd.DataFrame(sample_normal(1000, width)).assign(plan=["a", "b"] * 500)
    table.iloc[0, 0] = 1e9
    assert fit_transform(table)[1:, :width].std(axis=0).min() > 0.3


def test_one_hot_input_is_balanced_against_scaled_numbers():
    table, y = create_customers(600)
    X = pd.get_dummies(table[["income", "age", "plan"]].fillna(40)).to_numpy(float)
    np.testing.assert_array_equal(fit_transform(sparse.csr_array(X)), fit_transform(X))
    assert compute_accuracy(fit_transform(X), y) > 0.9 > compute_accuracy(X, y)


def test_column_kinds_are_inferred_and_logged(caplog):
    table, y = create_customers(300)
    encoding = fit_table_encoder(table.assign(label=y))
    assert {each.name: each.kind for each in encoding.codings} == {
        **dict.fromkeys(["income", "age", "member"], "number"),
        **dict.fromkeys(["customer_id", "email", "remark", "label"], "unused"),
        "plan": "category",
        "joined": "date",
    }
    assert caplog.messages == [str(encoding)]
    assert "free text: 'customer_id', 'email', 'remark', 'label'" in caplog.text
    assert "missing values imputed: 'age'" in caplog.text


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000))
def test_encoding_is_invariant_to_batch_dtype_and_serialization(seed):
    table, _ = create_customers(80, seed)
    encoding = fit_table_encoder(table)
    features, restored = encoding(table), TableEncoder.from_record(json.loads(json.dumps(encoding.record)))
    assert np.isfinite(features).all()
    for row in (0, seed % 80):
        np.testing.assert_array_equal(restored(table.iloc[[row], ::-1]), features[[row]])
    np.testing.assert_allclose(fit_transform(table.astype(str)), features, atol=1e-6)
    np.testing.assert_allclose(fit_transform(table.convert_dtypes()), features, atol=1e-6)
    np.testing.assert_allclose(restored(table.to_numpy()), features, atol=1e-6)


def test_unseen_level_is_equidistant_from_known_levels():
    table = pd.DataFrame({"plan": ["a", "b", "c"] * 5})
    encoding = fit_table_encoder(table)
    new = encoding(pd.DataFrame({"plan": ["z", None, " B"]}))
    distances = np.linalg.norm(new[:, None] - encoding(table)[:3], axis=2)
    np.testing.assert_allclose(distances, [[2**0.5] * 3, [2**0.5] * 3, [2, 0, 2]], rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$5", "€7.5", "-$4", "(3.50)", " n/a", "?"], [5, 7.5, -4, -3.5, np.nan, np.nan]),
        (["54,597.22", "1,200", "USD 7", "250 000"], [54597.22, 1200, 7, 250000]),
        ([f"{number / 2} kg" for number in range(30)], np.arange(30) / 2),
        (["40%", "0.4", "5 %", "0.9"], [0.4, 0.4, 0.05, 0.9]),
        (["01-Jan-23", "15-Feb-23", "03-Dec-24"], pd.to_datetime(["2023-01-01", "2023-02-15", "2024-12-03"])),
        (
            ["20/01/45", "20/01/69", "20/01/60", "20/01/80", "20/01/99"],
            pd.to_datetime([f"19{year}-01-20" for year in (45, 69, 60, 80, 99)]),
        ),
        (["31.12.98", "29.02.00", "01.06.05"], pd.to_datetime(["1998-12-31", "2000-02-29", "2005-06-01"])),
        ([f"2023-01-01 {hour}:00:00 UTC" for hour in (10, 11, 19)], pd.to_datetime([10, 11, 19], unit="h")),
        (
            ["2023-01-01 10:00 EST", "2023-01-01 11:00 EST", "2023-01-01 19:00 EDT"],
            pd.to_datetime([10, 11, 19], unit="h"),
        ),
        (
            [f"2023/01/01 {time}" for time in ("11:00:00 AM GMT+1", "3:00:00 AM GMT-8", "7:00:00 PM GMT+0")],
            pd.to_datetime([10, 11, 19], unit="h"),
        ),
        (
            ["1/13/2023 10:00am", "1/13/2023 11:00am", "1/13/2023 7:00pm"],
            pd.to_datetime([10, 11, 19], unit="h"),
        ),
        (["1 year", *(f"{number} years" for number in range(2, 30))], np.arange(1, 30)),
        (["9:30", "10:30", "18:30"], pd.to_datetime([9, 10, 18], unit="h")),
        (["Jan 2023", "Feb 2023", "Jul 2024"], pd.to_datetime(["2023-01-01", "2023-02-01", "2024-07-01"])),
        (["TRUE", "false", None], [True, False, np.nan]),
        (["13/02/2024", "01/03/2024", ""], pd.to_datetime(["2024-02-13", "2024-03-01", None])),
        (["2/13/2024 1:30 PM", "3/1/2024 1:30 AM"], pd.to_datetime(["2024-02-13 13:30", "2024-03-01 01:30"])),
        (
            ["5 Mar 2024", "7 Jan 2023", "1 May 2020"],
            pd.to_datetime(["2024-03-05", "2023-01-07", "2020-05-01"]),
        ),
        (["2024-01-01T02:00+02:00", "2024-01-02", "2024-01-05"], pd.to_datetime([0, 1, 4], unit="D")),
    ],
)
def test_text_is_encoded_like_typed_values(cells, expected):
    actual, typed = (fit_transform(pd.DataFrame({"x": each, "plan": "free"})) for each in (cells, expected))
    np.testing.assert_allclose(actual, typed, atol=1e-6)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(50), "twelve"], "row 50: feature 'x' is 'twelve'"),
        ([0, 1] * 40 + ["l"], "row 80: feature 'x' is 'l'"),
        ([*range(30), *["unknown"] * 60], r"row 30: .*'unknown'.*59 more"),
        ([f"{number},500" for number in range(30)], "row 0: .*decimal comma"),
        (["980", "1,020"], "row 1: .*ambiguous"),
        ([f"20/01/{year:02d}" for year in range(0, 100, 3)], "row 0: .*century is ambiguous"),
        (["2023-01-01 10:00:00 CST", "2023-01-02 10:00:00 PST"], "row 0: .*several time zones"),
        ([f"24/01/{day:02d}" for day in range(1, 29)], "row 0: .*day or the year"),
        ([*(f"{number} kg" for number in range(30)), "500 g"], "row 30: .*most values are in 'kg'"),
        ([1.0, np.inf], "row 1: .*finite"),
        (["2024-01-01", "2024-01-02", "soon"], "row 2: .*holds dates"),
        (["01/02/2024", "03/04/2024"], "row 0: .*day or the month"),
        ([[1, 2], [3, 4]], "row 0: .*column of its own"),
        ([f"name {number}" for number in range(30)], "no features"),
    ],
)
def test_ambiguous_value_is_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        sh.ActiveLearner(pd.DataFrame({"x": cells}))


def test_few_numbers_among_repeated_words_are_levels():
    (coding,) = fit_table_encoder(pd.DataFrame({"rooms": [1, "2", 2.0, "3+"] * 10})).codings
    assert sorted(coding.levels) == ["1", "2", "3+"]


@pytest.mark.parametrize(
    "levels",
    [
        ["09:00", "10:30", "all day"],
        ["Jan 2023", "Feb 2023", "unknown"],
        ["2010/11", "2011/12", "2012/13"],
        ["10:15", "20:30", "45:00"],
    ],
)
def test_few_dates_beside_frequent_other_values_are_levels(levels):
    (coding,) = fit_table_encoder(pd.DataFrame({"x": levels * 10})).codings
    assert sorted(coding.levels) == sorted(map(str.lower, levels))


def test_arrow_dtypes_are_encoded_like_numpy_dtypes():
    table = pa.table(
        {
            "version": pa.array(["3.1", "3.10"] * 15).dictionary_encode(),
            "mass": [f"{number} kg" for number in range(30)],
        }
    )
    features = fit_transform(table.to_pandas(types_mapper=pd.ArrowDtype))
    assert features.shape == (30, 3)
    np.testing.assert_array_equal(features, fit_transform(table))


def test_every_entry_point_encodes_new_rows(tmp_path):
    table, y = create_customers(260)
    pool, new = table[:200], table[200:]
    learner = sh.ActiveLearner(pool)
    encode = learner.graph.encoding
    reference = sh.ActiveLearner(sh.knn_graph(FeatureMatrix.from_encoded(encode(pool), encode)))
    for each, rows in ((learner, new[:3]), (reference, encode(new[:3]))):
        each.teach(range(40), y[:40])
        each.describe(y[200:203], rows)
    assert np.mean(learner.predict(new) == y[200:]) > 0.85
    expected = reference.predict_proba(encode(new))
    np.testing.assert_allclose(learner.predict_proba(new), expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(learner)).predict_proba(new), expected)
    np.testing.assert_allclose(learner.unfamiliar(new), reference.unfamiliar(encode(new)))
    learner.graph.save(tmp_path / "with_features")
    learner.graph.save(tmp_path / "without_features", features=False)
    for graph in (
        learner.graph,
        sh.Graph.load(tmp_path / "with_features"),
        sh.Graph.load(tmp_path / "without_features", pool),
    ):
        assert (graph.links(new) != reference.graph.links(encode(new))).nnz == 0
    learner.add(new[:30]), learner.add(new[30:])
    np.testing.assert_array_equal(learner.graph.features, encode(table))
    with pytest.raises(ValueError, match="need one column 'plan'"):
        learner.predict(new.drop(columns="plan"))


def test_classifier_accepts_a_table_and_as_is_disables_scaling():
    table, y = create_customers(260)
    assert sh.HarmonicClassifier().fit(table[:200], y[:200]).score(table[200:], y[200:]) > 0.85
    X = datasets.load_wine().data
    np.testing.assert_allclose(sh.ActiveLearner(X).graph.features.std(axis=0), 1, rtol=1e-4)
    assert sh.ActiveLearner(X, as_is=True).graph.features is X


def test_empty_new_rows_are_refused():
    table = pd.DataFrame({"plan": ["free", "pro"] * 10, "seats": range(20)})
    with pytest.raises(ValueError, match="empty"):
        sh.ActiveLearner(table).add(table[:0])


def test_stored_encoder_gives_the_features_of_its_release():
    stored = json.loads(Path(__file__).with_name("encoder_3efe61f.json").read_text(encoding="utf-8"))
    encoder, table = TableEncoder.from_record(stored["record"]), pd.DataFrame(stored["columns"])
    for X in (table, table.astype({"plan": "category", "code": "category"})):
        np.testing.assert_allclose(encoder(X), stored["features"], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["3.1", "3.10", "AA", "Aa", "None"] * 4),
        pd.Categorical([2**62, 2**62 + 1, 5, 7, 9] * 4),
        [str(2**62 + offset) for offset in range(5)] * 4,
    ],
)
def test_declared_levels_and_long_codes_are_not_merged(column):
    features = fit_transform(pd.DataFrame({"x": column}))
    assert (features.shape[1], len(np.unique(features, axis=0))) == (5, 5)


def test_declared_levels_match_their_float_and_boolean_spellings():
    table = pd.DataFrame({"size": pd.Categorical([1, 2] * 5), "member": pd.Categorical([True, False] * 5)})
    encoder, new_rows = (
        fit_table_encoder(table),
        pd.DataFrame({"size": ["1.0", 2.0], "member": ["TRUE", "false"]}),
    )
    np.testing.assert_array_equal(encoder(new_rows), encoder(table[:2]))


def test_arrays_are_encoded_like_frames():
    numbers = sample_normal(50, 3)
    numbers[7, 1] = np.nan
    np.testing.assert_array_equal(fit_transform(numbers), fit_transform(pd.DataFrame(numbers)))
    table = pd.DataFrame({"plan": ["a", "b", "c"] * 9, "seats": range(27)})
    for array in (
        table.to_numpy().astype(str).astype(np.dtypes.StringDType()),
        table.to_records(index=False),
    ):
        np.testing.assert_array_equal(fit_transform(array), fit_transform(table))


@pytest.mark.parametrize("extra_columns", [{}, {"id": 1}])
def test_new_rows_of_an_unscaled_pool_can_be_imputed(extra_columns):
    table = pd.DataFrame(sample_normal(50, 2), columns=["x", "y"]).assign(**extra_columns)
    features = FeatureMatrix.fit(table)
    imputed = features.transform(features.impute_missing(table[:1].assign(y=np.nan)))
    assert imputed.tolist() == [[table["x"][0], table["y"].median()]]


def test_inverse_transform_recovers_the_values():
    table = create_customers(100)[0]
    encoder = fit_table_encoder(table)
    recovered = encoder.inverse_transform(encoder(table))
    assert recovered["plan"] == table["plan"].tolist()
    assert recovered["joined"] == table["joined"].astype(str).tolist()
    assert recovered["age"] == ["" if np.isnan(age) else f"{age:.0f}" for age in table["age"]]
    np.testing.assert_allclose(np.array(recovered["income"], dtype=float), table["income"], rtol=1e-5)


def test_sampling_does_not_change_the_inferred_kinds():
    table = (
        create_customers(9000)[0]
        .astype(str)
        .assign(time=pd.date_range("2020", periods=9000, freq="h").astype(str))
    )
    large, small = (
        [coding.kind for coding in fit_table_encoder(rows).codings] for rows in (table, table[:300])
    )
    assert large == small
