"""Choose 40 of 1,797 handwritten digits to label, in small-text's loop. Rows of tf-idf work the same way."""

from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from small_text import LABEL_UNLABELED, PoolBasedActiveLearner, SklearnClassifierFactory, SklearnDataset

import sparseharmonic as sh
from sparseharmonic.integrations.small_text import HarmonicSampling

X, truth = load_digits(return_X_y=True)
dataset = SklearnDataset(X / 16, np.full(len(X), LABEL_UNLABELED), target_labels=np.arange(10))

strategy = HarmonicSampling(graph=partial(sh.knn_graph, metric="cosine"))
learner = PoolBasedActiveLearner(SklearnClassifierFactory(LogisticRegression(), 10), strategy, dataset)
learner.initialize_data(np.array([], dtype=int), np.array([], dtype=int), retrain=False)
for _ in range(4):
    rows = learner.query(10)
    learner.update(truth[rows])

print(f"accuracy: {(learner.classifier.predict(dataset) == truth).mean():.3f}")
