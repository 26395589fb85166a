"""Choose 40 of 1,797 handwritten digits to label, in modAL's loop."""

import numpy as np
from modAL.models import ActiveLearner
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from sparseharmonic.integrations.modal import HarmonicSampling

X, truth = load_digits(return_X_y=True)
X_pool, answers = X, truth

learner = ActiveLearner(KNeighborsClassifier(1), query_strategy=HarmonicSampling())
for _ in range(8):
    places, points = learner.query(X_pool, n_instances=5)
    learner.teach(points, answers[places])
    X_pool, answers = np.delete(X_pool, places, axis=0), np.delete(answers, places)

print(f"accuracy: {learner.score(X, truth):.3f}")
