import numpy as np
import pytest
from sklearn.utils import estimator_checks

import sparseharmonic as sh
from tests.integrations.loops import X

CHECKS = [
    pytest.param(estimator, check, id=check.func.__name__)
    for estimator, check in estimator_checks.estimator_checks_generator(sh.HarmonicRegressor())
    if check.func.__name__ != "check_array_api_input"  # It needs SciPy's array API mode.
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_rows_with_nan_are_predicted_as_the_learner_does():
    y = 2 * X[:, 0] - X[:, 1]
    masked, learner = np.where(np.arange(len(y)) < 20, y, np.nan), sh.ActiveLearner(X, target="number")
    learner.teach(range(20), y[:20])
    model = sh.HarmonicRegressor().fit(X, masked)
    assert (model.transduction_ == learner.predict()).all()
    np.testing.assert_allclose(
        model.predict_interval(X + 0.1, 0.8), learner.predict_interval(X + 0.1, level=0.8)
    )
    assert min(model.score(X, y), model.score(X, masked)) > 0.95
