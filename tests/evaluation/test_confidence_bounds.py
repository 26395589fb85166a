"""The distribution, the bounds and the band, against reference implementations and exact sums."""

import itertools
from fractions import Fraction
from math import comb

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sparseharmonic.evaluation import certification, confidence_bounds, validation_sample

fast_settings = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def compute_pmf(observed, positives, sample_size, population):
    return Fraction(
        comb(positives, observed) * comb(population - positives, sample_size - observed),
        comb(population, sample_size),
    )


def test_sort_keys_equal_splitmix64():
    state, expected = 0x386FC8FF66EBEC5F, []  # SHA-256 of "0" starts with these bytes
    for _ in range(50):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(z ^ z >> 31)
    assert validation_sample.compute_sort_keys("0", 50).tolist() == expected


def test_permutations_are_uniform():
    orders = [np.argsort(validation_sample.compute_sort_keys(str(seed), 4)) for seed in range(4800)]
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize("population", [1, 7, 500, 10**6])
def test_hypergeometric_cdf_equals_scipy(population):
    rng = np.random.default_rng(population)
    positives, sample_size = (
        rng.integers(population + 1, size=100),
        rng.integers(1, min(population, 5000) + 1, size=100),
    )
    observed = np.round(
        positives * sample_size / population + rng.normal(size=100) * np.sqrt(sample_size) / 2
    ).astype(int)
    expected = stats.hypergeom.cdf(observed, population, positives, sample_size)
    np.testing.assert_allclose(
        confidence_bounds.compute_hypergeometric_cdf(observed, positives, sample_size, population),
        expected,
        rtol=1e-6,
        atol=1e-12,
    )


@fast_settings
@given(st.lists(st.integers(0, 40), min_size=3, max_size=3), st.sampled_from([0.0013, 0.0251, 0.2003]))
def test_upper_bound_is_the_largest_accepted_count(numbers, alpha):
    observed, sample_size, population = sorted(numbers)
    accepted = [
        positives
        for positives in range(population + 1)
        if sum(compute_pmf(k, positives, sample_size, population) for k in range(observed + 1)) > alpha
    ]
    assert confidence_bounds.compute_upper_bound(observed, sample_size, population, alpha) == max(accepted)


@pytest.mark.parametrize("unanswered", ["none", "wrong", "right"])
def test_bounds_cover_every_count_under_selective_responses(unanswered):
    population, sample_size, worst = 80, 25, 0
    for positives in range(population + 1):
        sampled_positives = np.arange(
            max(0, sample_size + positives - population), min(sample_size, positives) + 1
        )
        unanswered_count = {
            "none": 0,
            "wrong": np.minimum(sampled_positives, 3),
            "right": np.minimum(sample_size - sampled_positives, 3),
        }[unanswered]
        observed = sampled_positives - unanswered_count if unanswered == "wrong" else sampled_positives
        low = confidence_bounds.compute_lower_bound(observed, sample_size, population, 0.05)
        high = confidence_bounds.compute_upper_bound(
            observed + unanswered_count, sample_size, population, 0.05
        )
        probabilities = np.array(
            [float(compute_pmf(k, positives, sample_size, population)) for k in sampled_positives.tolist()]
        )
        worst = max(worst, probabilities @ (positives < low), probabilities @ (positives > high))
    assert 0.04 < worst <= 0.05


def test_large_population_gives_the_clopper_pearson_interval():
    bounds = [
        bound(30, 300, 10**8, 0.025) / 10**8
        for bound in (confidence_bounds.compute_lower_bound, confidence_bounds.compute_upper_bound)
    ]
    assert bounds == pytest.approx(stats.binomtest(30, 300).proportion_ci(), abs=1e-5)


@fast_settings
@given(st.integers(1, 6), st.lists(st.integers(0, 10), min_size=1, max_size=4))
def test_crossing_probability_equals_enumeration(sample_size, limits):
    limits = np.sort(limits)[:sample_size]
    samples = np.array(list(itertools.combinations(range(12), sample_size)))
    crossing = (samples[:, : len(limits)] > limits).any(axis=1).mean()
    assert certification.compute_crossing_probability(limits, sample_size, 12) == pytest.approx(
        crossing, abs=1e-9
    )


@pytest.mark.parametrize(("sample_size", "population"), [(1, 50), (40, 50), (300, 3000), (1500, 10**6)])
def test_band_has_nominal_simultaneous_coverage(sample_size, population):
    rng, limits = np.random.default_rng(0), certification.compute_band(sample_size, population, 0.1)
    failed = [
        (np.sort(rng.choice(population, sample_size, replace=False)) > limits[:-1]).any() for _ in range(2000)
    ]
    assert 0.06 * (sample_size >= 300) <= np.mean(failed) <= 0.115
