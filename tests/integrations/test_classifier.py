import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelPropagation
from sklearn.utils import estimator_checks

import sparseharmonic as sh
from tests.integrations.loops import X, Y, create_frame, create_learner

LABELED_ROWS = np.arange(15)
PARTIAL = np.where(np.arange(len(Y)) < len(LABELED_ROWS), Y, -1)
NAMES = np.array(["ash", "beech", "cedar"])

EXCLUDED_CHECKS = {
    "check_classifiers_classes": "it uses -1 as a class, unless it knows the estimator's name",
    "check_array_api_input": "it needs SciPy's array API mode, and the classifier works on NumPy arrays only",
}
CHECKS = [
    pytest.param(estimator, check, id=check.func.__name__)
    for estimator, check in estimator_checks.estimator_checks_generator(sh.HarmonicClassifier())
    if check.func.__name__ not in EXCLUDED_CHECKS
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_check_of_classes_with_minus_one_as_marker_and_as_class():
    estimator_checks.check_classifiers_classes("LabelPropagation", sh.HarmonicClassifier())
    estimator_checks.check_classifiers_classes(
        "HarmonicClassifier", sh.HarmonicClassifier(missing_label=None)
    )


def test_column_names_are_checked():
    estimator_checks.check_dataframe_column_names_consistency("HarmonicClassifier", sh.HarmonicClassifier())


def test_the_harmonic_prior_is_the_limit_of_label_propagation():
    weights = sh.knn_graph(X).weights
    reference = LabelPropagation(lambda *_: weights.toarray(), max_iter=100_000, tol=1e-10).fit(X, PARTIAL)
    model = sh.HarmonicClassifier("harmonic", tol=1e-10).fit(X, PARTIAL)
    np.testing.assert_allclose(model.label_distributions_, reference.label_distributions_, atol=1e-6)
    np.testing.assert_array_equal(model.transduction_, reference.transduction_)
    np.testing.assert_array_equal(model.classes_, reference.classes_)


@pytest.mark.parametrize("convert", [np.array, sparse.csc_matrix])
@pytest.mark.parametrize("options", [{}, {"prior": "rbf"}, {"class_proportions": {0: 0.8, 1: 0.1, 2: 0.1}}])
def test_predictions_are_those_of_the_learner(convert, options):
    fitted = sh.HarmonicClassifier(n_neighbors=6, metric="cosine", **options).fit(
        convert(X[:120]), PARTIAL[:120]
    )
    learner = create_learner(sh.knn_graph(X[:120], 6, "cosine"), LABELED_ROWS, Y[LABELED_ROWS], **options)
    np.testing.assert_allclose(fitted.label_distributions_, learner.predict_proba(), atol=1e-3)
    np.testing.assert_allclose(
        fitted.predict_proba(convert(X[120:])), learner.predict_proba(X[120:]), atol=1e-3
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: values,
        lambda values: np.array(values, dtype=object),
        lambda values: np.array(values, dtype=str),
        pd.Series,
        lambda values: pd.Series(values, dtype=str),
        lambda values: pd.Series(values, dtype=str).astype("category"),
    ],
)
def test_string_labels_in_a_pipeline(convert):
    y = convert([-1 if label < 0 else str(NAMES[label]) for label in PARTIAL])
    named, numbered = (
        make_pipeline(StandardScaler(), sh.HarmonicClassifier()).fit(X, y) for y in (y, PARTIAL)
    )
    assert named.classes_.tolist() == NAMES.tolist()
    assert named[-1].transduction_.tolist() == NAMES[numbered[-1].transduction_].tolist()
    assert named.predict(X + 0.1).tolist() == NAMES[numbered.predict(X + 0.1)].tolist()


def test_a_soft_label_can_be_outvoted():
    y = Y.copy()
    y[0] = (Y[0] + 1) % 3
    assert sh.HarmonicClassifier("harmonic").fit(X, y).transduction_[0] == y[0]
    assert sh.HarmonicClassifier("harmonic", label_weight=0.1).fit(X, y).transduction_[0] == Y[0]


def test_labels_that_are_all_missing_are_refused():
    with pytest.raises(ValueError, match="y has no labels"):
        sh.HarmonicClassifier().fit(X, np.full(len(X), -1))


@pytest.mark.parametrize(
    ("classes", "convert"),
    [
        ([0, 1, 2], lambda values: np.array(values, dtype=float)),
        ([0, 1, 2], list),
        ([0, 1, 2], lambda values: pd.Series(values, dtype="Int64")),
        (NAMES.tolist(), list),
        (NAMES.tolist(), lambda values: [np.nan if value is None else value for value in values]),
        (NAMES.tolist(), lambda values: pd.Series(values, dtype="string")),
        (NAMES.tolist(), lambda values: pd.Series(values, dtype="category")),
        (NAMES.tolist(), lambda values: np.array(values, dtype=np.dtypes.StringDType(na_object=None))),
    ],
)
def test_a_missing_value_marks_an_unlabeled_row(classes, convert):
    y = convert([None if label < 0 else classes[label] for label in PARTIAL])
    model, expected = sh.HarmonicClassifier().fit(X, y), sh.HarmonicClassifier().fit(X, PARTIAL)
    assert model.classes_.tolist() == classes
    assert model.transduction_.tolist() == [classes[label] for label in expected.transduction_]
    assert model.score(X, y) == expected.score(X, PARTIAL)


@pytest.mark.parametrize("missing_count", [0, 100])
def test_minus_one_is_not_silently_dropped_as_a_class(missing_count):
    y = np.where(X[:, 0] > np.median(X[:, 0]), 1.0, -1.0)
    masked = np.where(np.arange(len(y)) < missing_count, np.nan, y)
    with pytest.raises(ValueError, match="pass missing_label=None if -1 is a class"):
        sh.HarmonicClassifier().fit(X, masked)
    assert sh.HarmonicClassifier(missing_label=-1).fit(X, masked).classes_.tolist() == [1]
    model = sh.HarmonicClassifier(missing_label=None).fit(X, masked)
    assert model.classes_.tolist() == [-1, 1]
    assert model.score(X, -y) == pytest.approx(np.mean(model.predict(X) == -y))


def test_missing_features_are_imputed_as_in_a_frame():
    features = np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)
    from_array, from_frame = (
        sh.HarmonicClassifier().fit(data, PARTIAL) for data in (features, pd.DataFrame(features))
    )
    np.testing.assert_allclose(
        from_array.predict_proba(features), from_frame.predict_proba(pd.DataFrame(features))
    )
    assert from_array.score(features, Y) > 0.7
    assert sh.HarmonicClassifier().fit(X, PARTIAL).score(features, Y) > 0.7


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "roc_auc"])
def test_model_selection_scores_only_labeled_rows(scoring):
    points, truth = make_blobs(400, centers=[[0, 0], [12, 0]], random_state=0)
    y = np.where(np.arange(400) % 10 == 0, truth, -1)
    pipeline, grid = (
        make_pipeline(StandardScaler(), sh.HarmonicClassifier()),
        {"harmonicclassifier__n_neighbors": [10]},
    )
    assert (
        GridSearchCV(pipeline, grid, scoring=sh.make_labeled_scorer(scoring), cv=2).fit(points, y).best_score_
        == 1
    )


def test_a_precomputed_kernel_is_cross_validated():
    on_kernel = cross_val_score(sh.HarmonicClassifier(sh.RBF(precomputed=True)), rbf_kernel(X), Y, cv=2)
    np.testing.assert_allclose(on_kernel, cross_val_score(sh.HarmonicClassifier("rbf"), X, Y, cv=2))


@pytest.mark.parametrize("kind", [int, str])
def test_only_labelled_rows_are_scored(kind):
    points, truth = make_blobs(400, centers=[[0, 0], [12, 0]], random_state=0)
    y = np.where(np.arange(400) % 10 == 0, truth, -1).astype(kind)
    assert cross_val_score(sh.HarmonicClassifier(), points, y, cv=3).tolist() == [1, 1, 1]
    model = sh.HarmonicClassifier().fit(points, y)
    given = np.array([truth[0], 1 - truth[1], -1]).astype(kind)
    assert model.score(points[:3], given, sample_weight=[3, 1, 50]) == 0.75
    with pytest.raises(ValueError, match="no labels"):
        model.score(points[1:3], y[1:3])


def test_an_arrow_record_batch_is_read_as_a_frame():
    frame = create_frame()
    batch = pa.RecordBatch.from_pandas(frame, preserve_index=False)
    model, expected = (sh.HarmonicClassifier().fit(data, PARTIAL) for data in (batch, frame))
    assert model.score(batch, Y) == expected.score(frame, Y)
