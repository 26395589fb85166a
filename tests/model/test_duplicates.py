"""Duplicate rows, and rows that no label reaches."""

import numpy as np
import pytest
from scipy import sparse

import sparseharmonic as sh
from tests import reference


@pytest.mark.parametrize("minority_row", [0, 4, 9])
@pytest.mark.parametrize("other_count", [0, 100])
def test_duplicates_get_the_label_frequencies(minority_row, other_count):
    X = np.vstack([np.ones((72, 4)), np.random.default_rng(0).standard_normal((other_count, 4))])
    learner = sh.ActiveLearner(X)
    learner.teach(range(10), [int(row != minority_row) for row in range(10)])
    assert learner.predict(rows=[minority_row]).tolist() == [0]
    np.testing.assert_allclose(learner.predict_proba()[10:72, 1], 0.9, atol=0.03)
    np.testing.assert_allclose(learner.predict_proba(X[:1])[:, 1], 0.9, atol=0.03)


def test_label_on_any_duplicate_applies_to_all():
    X, y = reference.blobs(200, 2)
    learner = sh.ActiveLearner(np.vstack([X, np.repeat(X[:1], 300, axis=0)]))
    learner.teach([*range(1, 30), 450], [*y[1:30], 7])
    assert (learner.predict()[[0, *range(200, 500)]] == 7).all()


def test_unreached_rows_get_the_label_frequencies():
    learner = sh.ActiveLearner(
        sh.Graph(
            sparse.block_diag(
                [sparse.csr_array(reference.random_weights(30, 0)), reference.random_weights(5, 1), [[0]]]
            )
        )
    )
    learner.teach(range(10), ["a"] * 3 + ["b"] * 7)
    assert learner.predict()[30:].tolist() == ["b"] * 6
    np.testing.assert_allclose(learner.predict_proba()[30:], [[0.3, 0.7]] * 6)
