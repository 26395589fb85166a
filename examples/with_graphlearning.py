"""Label 1,797 handwritten digits from 40 answers, in GraphLearning's loop."""

import graphlearning as gl
import numpy as np
from sklearn.datasets import load_digits

from sparseharmonic.integrations.graphlearning import HarmonicAcquisition, HarmonicModel

X, truth = load_digits(return_X_y=True)
W = gl.weightmatrix.knn(X, 10, knn_data=gl.weightmatrix.knnsearch(X, 11, method="kdtree"))

model, none = HarmonicModel(W), np.array([], dtype=int)
learner = gl.active_learning.active_learner(model, HarmonicAcquisition, none, none, batch_size=5)
for _ in range(8):
    rows = learner.select_queries(batch_size=5)
    learner.update(rows, truth[rows])

print(f"accuracy: {(model.predict() == truth).mean():.3f}")
