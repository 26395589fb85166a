"""Spread 100 labels over 1,500 handwritten digits in a Pipeline, and classify 297 more."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import sparseharmonic as sh

X, truth = load_digits(return_X_y=True)
y = np.full(1500, -1)
y[:100] = truth[:100]

model = make_pipeline(PCA(30), sh.HarmonicClassifier()).fit(X[:1500], y)

print(f"accuracy on the pool: {(model[-1].transduction_ == truth[:1500]).mean():.3f}")
print(f"accuracy on new points: {model.score(X[1500:], truth[1500:]):.3f}")
