"""One trial: split the data in half, let each method query one half, and test an SVM on the other."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.quire2010.methods import METHODS
from sparseharmonic.app.benchmarks.quire2010.training_set import TrainingSet
from sparseharmonic.app.benchmarks.svm import compute_decision_values
from sparseharmonic.app.benchmarks.trials import Trial


@dataclass(frozen=True, eq=False)
class BinaryTask:
    """A binary task. ``variant`` says how it departs from the main run on the paper's data set ``data``."""

    data: str
    X: Array
    y: Array
    variant: str = ""
    feature_range: tuple[int, int] | None = None  #: without one, features are standardised
    gamma_factor: float = 1.0  #: γ is this divided by the number of features
    methods: tuple[str, ...] = tuple(METHODS)
    percents: tuple[int, ...] = (1, 2, 3, 4, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 70, 80)

    @property
    def name(self) -> str:
        return f"{self.data}, {self.variant}" if self.variant else self.data

    @property
    def counts(self) -> list[int]:
        """The number of queries at each of ``percents``."""
        return [max(1, round(len(self.y) // 2 * percent / 100)) for percent in self.percents]

    def prepare(self) -> None:
        """Trials share nothing, as each has its own pool."""

    def run_trial(self, shared: None, seed: int) -> Trial:
        """Return each method's accuracy and AUC on the test half, at each of ``counts``."""
        order = np.random.default_rng([seed, 3]).permutation(len(self.y))
        X, y, half = self.X[order], self.y[order], len(order) // 2
        if y[half:].min() == y[half:].max():
            raise ValueError(f"{self.name} is too small: the test half of trial {seed} has only one class")
        scaler = StandardScaler() if self.feature_range is None else MinMaxScaler(self.feature_range)
        X = scaler.fit(X[:half]).transform(X)
        kernel = rbf_kernel(X[:half], X, gamma=self.gamma_factor / X.shape[1])
        pool = TrainingSet(X[:half], y[:half], np.ascontiguousarray(kernel[:, :half]), seed)
        results = {}
        for method in self.methods:
            rows = METHODS[method](pool, max(self.counts))
            values = [compute_decision_values(kernel, pool.y, rows[:count])[half:] for count in self.counts]
            results[method] = {
                "accuracy": [float(np.mean((item > 0) == y[half:])) for item in values],
                "auc": [_compute_auc(y[half:], item) for item in values],
            }
        return results


def _compute_auc(y: Array, values: Array) -> float:
    """Mann and Whitney's statistic. ``roc_auc_score`` gives the same, but takes longer than the SVM's fit."""
    positives = y.sum()
    return float((rankdata(values)[y == 1].mean() - (positives + 1) / 2) / (len(y) - positives))
