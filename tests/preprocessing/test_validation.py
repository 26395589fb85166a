"""Validation, stacking and fingerprints of feature matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparseharmonic.preprocessing import compute_fingerprint, stack_features, validate_features, validation
from sparseharmonic.preprocessing.table_encoder import to_dense

X = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.float16, np.float32, np.longdouble])
def test_numeric_arrays_keep_their_dtype_and_memory(dtype):
    data = np.asfortranarray(X.astype(dtype))[::2]
    assert validate_features(data) is data


def test_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert validate_features(mapped) is mapped


@pytest.mark.parametrize(
    "data",
    [
        X.tolist(),
        X.astype(object),
        np.ma.masked_array(X),
        pd.DataFrame(X),
        pd.DataFrame(X).astype({0: "Int64", 1: object, 2: np.float32}),
        sparse.coo_matrix(X),
        sparse.lil_array(X),
        sparse.dok_array(X),
        sparse.csc_array(X),
    ],
    ids=lambda data: type(data).__name__,
)
def test_containers_give_equal_values(data):
    features = validate_features(data)
    assert type(features) in (np.ndarray, sparse.csr_array)
    assert features.dtype.kind == "f"
    np.testing.assert_array_equal(to_dense(features), X)


def test_frame_of_booleans_and_numbers_is_numeric():
    features = validate_features(pd.DataFrame({"a": [True, False], "b": [0.5, 2.0]}))
    assert features.dtype == np.float64
    assert features.tolist() == [[1, 0.5], [0, 2]]


def test_duplicate_sparse_entries_are_summed_in_a_copy():
    data = sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), (1, 3))
    assert validate_features(data).data.tolist() == [2, 5]
    assert data.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csc_array, np.ndarray.tolist])
@pytest.mark.parametrize(("value", "description"), [(np.nan, "NaN"), (-np.inf, "an infinite")])
def test_non_finite_value_is_located(container, value, description, monkeypatch):
    monkeypatch.setattr(validation, "BLOCK_VALUE_COUNT", 6)
    invalid = X.copy()
    invalid[3, 1] = value
    with pytest.raises(ValueError, match=f"row 3 has {description}.* column 1"):
        validate_features(container(invalid))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[0], "2-D.*reshape"),
        (X[None], "2-D"),
        (None, "2-D"),
        (X[:0], "empty"),
        (X[:, :0], "empty"),
        (sparse.csr_array((0, 3)), "empty"),
        (X + 1j, "complex"),
        (sparse.csr_array(X + 1j), "complex"),
        (pd.DataFrame(X + 1j), "complex"),
        ([[1, 2], [3]], "same number of values"),
        ([[1, 2], [3, "x"]], "column 1 is not numeric: row 1"),
        ([[1, 2], [3, None]], "row 1 has NaN"),
        (np.ma.masked_equal(X, 7), "masked value in row 2, column 1"),
        (pd.DataFrame({"a": [1, 2], "name": ["007", "x"]}), "column 'name' is not numeric"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), "column 'day' is not numeric"),
        (pd.DataFrame({"a": pd.array([1, None], dtype="Int64")}), "row 1 has NaN"),
        (np.zeros((2, 2), dtype="datetime64[ns]"), "dates"),
        ("pool.npy", "file name"),
    ],
)
def test_errors_name_the_cause(data, message):
    with pytest.raises(ValueError, match=message):
        validate_features(data)


@pytest.mark.parametrize("old_form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("new_form", [np.asarray, sparse.coo_matrix])
@pytest.mark.parametrize(
    ("dtype", "row", "widened"),
    [
        (np.uint8, [1.0, 0, 255], False),
        (np.uint8, [-1, 0, 256], True),
        (np.int64, [0.5, 0, 1e300], True),
        (np.float32, [0.5, 0, 3], False),
        (np.float32, [0.1, 0, 1e300], True),
    ],
)
def test_stacking_is_lossless_and_widens_only_when_required(old_form, new_form, dtype, row, widened):
    old = old_form(X.astype(dtype))
    stacked = stack_features(old, new_form(np.array([row])))
    assert type(stacked) is type(old)
    assert (stacked.dtype != dtype) == widened
    assert to_dense(stacked).tolist() == [*X.tolist(), row]


def test_stacking_validates_new_rows():
    with pytest.raises(ValueError, match="2 features, but the pool has 3"):
        stack_features(X, [[1, 2]])
    with pytest.raises(ValueError, match="row 0 has NaN"):
        stack_features(X, [[1, 2, np.nan]])


def test_fingerprint_depends_on_values_and_shape_but_not_storage():
    same = [X, np.asfortranarray(X), X.astype(np.uint8), X.astype(np.float16), sparse.csr_array(X)]
    assert len({compute_fingerprint(matrix) for matrix in same}) == 1
    different = [X, X[::-1], X + 1, X[:3], np.column_stack([X, np.zeros(4)])]
    assert len({compute_fingerprint(matrix) for matrix in different}) == 5
