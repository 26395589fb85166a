import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from sparseharmonic.integrations.row_index import RowIndex, UnknownRowError

FORMS = st.sampled_from([np.array, np.float32, sparse.csr_array])
NO_ROWS = np.zeros(0, dtype=int)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays(float, (12, 2), elements=st.sampled_from([0.0, -0.0, 1.5])), st.data(), FORMS, FORMS)
def test_any_split_of_a_pool_with_duplicates_is_found_again(pool, data, convert_pool, convert_query):
    order = np.array(data.draw(st.permutations(range(12))))
    training, rest = np.split(order, [data.draw(st.integers(0, 11))])
    index = RowIndex(convert_pool(pool))
    labeled = index.find_labeled(convert_query(pool[training] + 0.0), training)
    candidates = index.find_candidates(convert_query(pool[rest]), labeled, [NO_ROWS])
    assert labeled.tolist() == training.tolist()
    assert sorted(candidates) == sorted(rest)
    np.testing.assert_array_equal(pool[candidates], pool[rest])


def test_a_hypothesis_is_accepted_only_if_every_row_agrees():
    pool = np.arange(5000.0)[:, None]
    index, expected = RowIndex(pool), np.arange(4999)
    assert index.find_candidates(pool[expected], NO_ROWS, [expected]) is expected
    rows = np.delete(np.arange(5000), 4998)
    assert index.find_candidates(pool[rows], NO_ROWS, [expected]).tolist() == rows.tolist()


def test_more_duplicates_than_the_pool_holds():
    index = RowIndex(np.eye(2))
    assert index.find_labeled(np.eye(2)[[1, 0, 1]], NO_ROWS).tolist() == [1, 0, 1]
    with pytest.raises(UnknownRowError, match="row 2 of X_pool"):
        index.find_candidates(np.eye(2)[[1, 0, 1]], NO_ROWS, [])
