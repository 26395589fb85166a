"""Detection of a feature column that reproduces the labels."""

import numpy as np
import pandas as pd
import pytest

from sparseharmonic.preprocessing import FeatureMatrix, warn_of_label_leakage
from tests.preprocessing.tables import create_customers

TABLE, CLASSES = create_customers(200)
PRICES = np.random.default_rng(0).lognormal(12, 1, 200)
ROWS = np.arange(30)


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (CLASSES, CLASSES),
        (pd.factorize(CLASSES)[0], CLASSES),
        (PRICES, PRICES),
        (CLASSES == "firm", [("firm", "any") if each == "firm" else () for each in CLASSES]),
    ],
)
def test_leaking_column_is_named(caplog, column, labels):
    features = FeatureMatrix.fit(TABLE.drop(columns="plan").assign(target=column))
    assert warn_of_label_leakage(features, ROWS, labels[:30])
    assert "column 'target' reproduces all 30 labels" in caplog.text


def test_column_of_an_unscaled_frame_is_named(caplog):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=200), "target": rng.integers(0, 2, 200)})
    assert warn_of_label_leakage(FeatureMatrix.fit(frame), ROWS, frame["target"].to_numpy()[:30])
    assert "'target'" in caplog.text


def test_informative_columns_and_random_matches_are_not_reported():
    assert not warn_of_label_leakage(FeatureMatrix.fit(TABLE), ROWS, CLASSES[:30])
    rng = np.random.default_rng(0)
    features = FeatureMatrix.from_data(rng.random((200, 100)) < 0.05)
    for count in range(0, 200, 5):
        assert not warn_of_label_leakage(features, np.arange(count), rng.random(count) < 0.05)
