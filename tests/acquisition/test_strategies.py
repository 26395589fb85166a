"""Each strategy against its dense reference implementation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparseharmonic as sh
from tests import reference
from tests.support import GRAPH_PRIORS, SOLVERS, create_exact_learner, get_inference, get_mean


def assert_matches_reference(data, prior, strategy, rows, codes, weights=None, **options):
    field = reference.Field(data, prior, rows, codes, weights)
    learner = create_exact_learner(data, prior, rows, codes, weights, strategy=strategy, **options)
    unlabelled = np.setdiff1d(np.arange(len(data)), rows)
    expected = np.array([reference.CRITERIA[strategy](field, k) for k in unlabelled])
    np.testing.assert_allclose(learner.utilities(unlabelled), expected, rtol=1e-6, atol=1e-6)
    (selected,) = learner.query()
    assert expected[unlabelled == selected][0] >= expected.max() - 1e-6


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("prior", [*GRAPH_PRIORS, "rbf"])
@pytest.mark.parametrize("strategy", reference.CRITERIA)
def test_criterion_equals_its_definition(strategy, prior, classes):
    data = reference.blobs(37, seed=classes)[0] if prior == "rbf" else reference.random_weights(37, classes)
    assert_matches_reference(data, prior, strategy, *reference.some_labels(37, 7, classes, 1))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("solver", SOLVERS)
def test_paper_risk_equals_retraining(solver, classes, scale):
    weights = reference.random_weights(260, 3)  # Enough points for multigrid to have a second level.
    rows, codes = reference.some_labels(260, 9, classes, 2)
    field = reference.Field(weights, "harmonic", rows, codes)
    learner = create_exact_learner(weights * scale, "harmonic", rows, codes, solver=solver)
    np.testing.assert_allclose(learner.predict_proba(), field.mean, atol=1e-8)
    assert learner.risk() == pytest.approx((1 - field.mean.max(axis=1)).sum(), abs=1e-6)
    probes = np.setdiff1d(np.arange(0, 260, 65), rows)
    expected = [reference.CRITERIA["risk"](field, k) for k in probes]
    np.testing.assert_allclose(learner.utilities(probes), expected, atol=1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(8, 35),
    component_count=st.integers(1, 6),
    classes=st.integers(2, 4),
    prior=st.sampled_from(GRAPH_PRIORS),
    weights=st.lists(st.sampled_from([0.05, 1.0, 30.0, np.inf]), min_size=5, max_size=5),
)
def test_risk_with_soft_labels_and_unreached_components(seed, n, component_count, classes, prior, weights):
    data = reference.random_weights(n, seed, component_count)
    assert_matches_reference(data, prior, "risk", *reference.some_labels(n, 5, classes, seed), weights)


@pytest.mark.parametrize("classes", [2, 3])
def test_quire_equals_min_max_from_the_first_label(classes):
    X, y = reference.blobs(30, classes, seed=5, spread=1)
    learner = sh.ActiveLearner(X, prior="rbf", strategy="quire")
    on_kernel = sh.ActiveLearner(reference.rbf_kernel(X), sh.RBF(precomputed=True), "quire")
    rows = [3]
    for _ in range(12):
        for each in (learner, on_kernel):
            each.teach(rows[-1], y[rows[-1]])
        field = reference.Field(X, "rbf", rows, np.unique(y[rows], return_inverse=True)[1])
        rows.append(min(set(range(30)) - set(rows), key=lambda k: reference.compute_min_max(field, k)))
        assert learner.query()[0] == on_kernel.query()[0] == rows[-1]


def test_two_step_on_jun_and_nowaks_path():
    path = np.eye(18, k=1) + np.eye(18, k=-1)
    learner = create_exact_learner(7 * path, "harmonic", [0, 10], [1, 0])
    marginals = sh.TwoStep().compute_marginals(
        get_mean(learner)[11:], get_inference(learner).exact.variance[11:]
    )
    np.testing.assert_allclose(marginals[:, 0], [0.88, 0.73, 0.66, 0.62, 0.60, 0.58, 0.57], atol=0.005)


def test_novelty_is_an_option_under_any_prior():
    weights, (rows, codes) = reference.random_weights(30, 0), reference.some_labels(30, 12, 3, 0)
    k = np.setdiff1d(np.arange(30), rows)[0]
    for prior, novelty in (("biharmonic", 0), ("harmonic", 0.5)):
        field = reference.Field(weights, prior, rows, codes)
        learner = create_exact_learner(weights, prior, rows, codes, strategy=sh.Risk(novelty=novelty))
        bonus = reference.compute_novelty_bonus(field, k, novelty)
        assert learner.utilities([k])[0] == pytest.approx(
            reference.compute_risk_reduction(field, k, "proba") + bonus
        )
    with pytest.raises(ValueError, match="novelty"):
        sh.Risk(novelty=-1)
