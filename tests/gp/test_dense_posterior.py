"""Conditioning through a Cholesky factor."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseharmonic.gp import dense_posterior
from sparseharmonic.gp.coarse_posterior import CoarseProcess
from sparseharmonic.gp.covariance import DenseCovariance
from sparseharmonic.gp.dense_posterior import DensePosterior
from sparseharmonic.gp.posterior import Observations


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), count=st.integers(2, 25))
def test_posterior_equals_the_dense_formula(seed, count):
    rng = np.random.default_rng(seed)
    root, points = rng.standard_normal((40, 30)), rng.choice(30, count, replace=False)
    K, M, Y = root.T @ root, rng.standard_normal((30, 2)), rng.standard_normal((count, 2))
    noise = rng.choice([0, 0.5], count)
    posterior = DensePosterior(DenseCovariance(K), Observations(points, Y, noise), M)
    gain = np.linalg.solve(K[np.ix_(points, points)] + np.diag(noise), K[points]).T
    np.testing.assert_allclose(posterior.mean, M + gain @ (Y - M[points]), atol=1e-9)
    np.testing.assert_allclose(posterior.variance, (K - gain @ K[points]).diagonal(), atol=1e-9)
    others = DensePosterior(DenseCovariance(K), Observations(points[1:], Y[1:], noise[1:]))
    np.testing.assert_allclose(posterior.predict_leave_one_out(Y)[0], others.mean[points[0]], atol=1e-9)


def test_extended_factor_equals_a_new_one_bitwise(monkeypatch):
    rng, built, build = np.random.default_rng(0), [], DensePosterior._factorize_block
    root = rng.standard_normal((400, 300))
    table, observations = (
        DenseCovariance(root.T @ root),
        Observations(rng.permutation(300), rng.random((300, 3)), np.zeros(300)),
    )
    monkeypatch.setattr(
        DensePosterior, "_factorize_block", lambda self, span: built.append(span) or build(self, span)
    )
    process = CoarseProcess(table)
    for count in (130, 260, 200, 201):
        built.clear()
        first = Observations(*(array[:count] for array in observations))
        posterior = process.condition_on_rows(first)
    assert built == [slice(201 - 201 % dense_posterior.BLOCK_SIZE, 201)]
    np.testing.assert_array_equal(posterior.mean, CoarseProcess(table).condition_on_rows(first).mean)
