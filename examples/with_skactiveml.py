"""Choose 40 of 1,797 handwritten digits to label, in scikit-activeml's loop."""

import numpy as np
from skactiveml.classifier import SklearnClassifier
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from sparseharmonic.integrations.skactiveml import HarmonicSampling

X, truth = load_digits(return_X_y=True)
y = np.full(len(X), np.nan)

strategy = HarmonicSampling()
for _ in range(8):
    rows = strategy.query(X, y, batch_size=5)
    y[rows] = truth[rows]

classifier = SklearnClassifier(KNeighborsClassifier(1), classes=range(10)).fit(X, y)
print(f"accuracy: {classifier.score(X, truth):.3f}")
