"""Platt scaling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax

from sparseharmonic.evaluation.platt import Platt, fit_platt


@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (0.4, -0.5), (2, 1)])
def test_fit_recovers_the_generating_parameters(slope, shift):
    rng = np.random.default_rng(0)
    confidence = expit(rng.normal(1, 2, 5000))
    truth = expit(slope * logit(confidence) + shift)
    assert np.abs(fit_platt(confidence, rng.random(5000) < truth)(confidence) - truth).mean() < 0.015


def test_prior_dominates_few_checks():
    confidence = np.array([0.6, 0.9])
    assert np.abs(fit_platt(np.array([0.9]), np.array([True]))(confidence) - confidence).max() < 0.1
    assert fit_platt(np.zeros(0), np.zeros(0, dtype=bool)) == Platt()


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(1, 12), st.floats(0.05, 4.5), st.floats(-4, 4), st.sampled_from([np.float32, np.float64]))
def test_calibration_preserves_normalization_and_argmax(class_count, slope, shift, dtype):
    scores = np.random.default_rng(class_count).normal(size=(300, class_count))
    scores[::2] = scores[::2].round()  # Ties.
    proba = softmax(scores * np.append(0, np.geomspace(1e-12, 1e3, 299))[:, None], axis=1).astype(dtype)
    calibration = Platt(slope, shift)
    mapped = calibration.calibrate_rows(proba)
    assert (mapped >= 0).all()
    np.testing.assert_allclose(mapped.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(mapped.argmax(axis=1), proba.argmax(axis=1))
    expected = calibration(proba.max(axis=1))
    unclipped = np.minimum(expected, proba.max(axis=1)) > 1 / class_count + 0.01
    np.testing.assert_allclose(mapped.max(axis=1)[unclipped], expected[unclipped], atol=1e-6)
