"""The bound on the undiscovered positives, and the number of checks that proves a recall."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom

from sparseharmonic.evaluation.search_progress import summarize_search
from sparseharmonic.evaluation.validation_sample import ValidationSample
from tests.evaluation.pools import extend_sample


def summarize_prefix(count, y, checks, recall=0.9, level=0.95):
    """Summarize a search that has labeled the initial_count ``count`` rows."""
    return summarize_search(1, np.arange(count), y[:count].tolist(), checks, len(y), recall, level)


def test_rate_counts_the_latest_labels():
    y = 1 * (np.arange(1000) < 80)
    result = summarize_prefix(100, y, ValidationSample("0"))
    assert (result.found, result.recent, result.latest, result.most_left) == (80, 30, 50, None)
    assert result.labels_since_positive == 20
    assert summarize_prefix(10, 0 * y, ValidationSample("0")).labels_since_positive == 10
    assert result.text.startswith("Found 80 of “1”, 30 of them in the latest 50 labels. Showing that 90% are")
    tags = summarize_search(
        "a", np.arange(3), [("a", "b"), (), ("ab",)], ValidationSample("0"), 10, 0.9, 0.95
    )
    assert tags.found == 1
    with pytest.raises(ValueError, match="recall"):
        summarize_prefix(5, y, ValidationSample("0"), recall=90)


def test_bound_equals_the_hypergeometric_bound():
    y = 1 * (np.arange(2000) < 50)
    checks = extend_sample(ValidationSample("0"), 600, y)
    alpha = 0.05 * checks.looks[0].alpha_fraction / 2
    assert summarize_prefix(60, y, checks).most_left == max(
        m for m in range(99) if hypergeom.cdf(0, 2000, m, 600) > alpha
    )
    incomplete = replace(checks, labels=dict(list(checks.labels.items())[:300]))
    assert summarize_prefix(60, y, incomplete).most_left > 280
    assert summarize_prefix(60, y, incomplete).checks_needed > 300


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(100, 1500), st.integers(1, 90), st.integers(0, 60), st.sampled_from([0.5, 0.9, 0.99]))
def test_needed_check_count_is_minimal(size, count, initial_count, recall):
    y = 1 * (np.arange(size) < count)
    checks = extend_sample(ValidationSample(str(size)), initial_count, y)
    needed = summarize_prefix(count, y, checks, recall).checks_needed
    result = summarize_prefix(count, y, extend_sample(checks, needed, y), recall)
    assert result.checks_needed == 0
    assert count / (count + result.most_left) >= recall - 1e-9
    if 1 < needed < size - initial_count:
        assert summarize_prefix(count, y, extend_sample(checks, needed - 1, y), recall).checks_needed > 0


def test_bound_holds_throughout_the_search():
    y, failures, bounds = 1 * (np.arange(400) < 40), 0, []
    for seed in range(60):
        checks, failed = ValidationSample(str(seed)), False
        for batch in (200, 80):
            checks = extend_sample(checks, batch, y)
            for count in (32, 36, 38, 39):
                result = summarize_prefix(count, y, checks, level=0.4)
                failed |= result.found + result.most_left < 40
        failures += failed
        bounds.append(result.most_left)
    assert 0 < failures <= 0.6 * 60
    assert np.median(bounds) <= 4
