"""One trial: from a random point of each class, the paper's method and its baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sparseharmonic.acquisition.strategies import Risk
from sparseharmonic.app.benchmarks.datasets import Array
from sparseharmonic.app.benchmarks.svm import argmin_unlabeled, compute_decision_values
from sparseharmonic.app.benchmarks.trials import Trial
from sparseharmonic.app.benchmarks.zhu2003.dense import DenseSolver
from sparseharmonic.graph import knn_graph
from sparseharmonic.learner import ActiveLearner


@dataclass(frozen=True, eq=False)
class ZhuTask:
    """A binary task. Text has unit rows, so that its products are cosines."""

    name: str
    kind: Literal["synthetic", "text", "digits"]
    X: Any
    y: Array
    queries: int
    bandwidth: float
    neighbor_count: int = 10
    svm_cost: float = 1.0

    def create_learner(self) -> ActiveLearner:
        """Return the paper's learner: the harmonic function, and the risk of every unlabelled point."""
        weights = "cosine" if self.kind == "text" else "gaussian"
        graph = knn_graph(self.X, self.neighbor_count, weights=weights, bandwidth=self.bandwidth)
        return ActiveLearner(graph, "harmonic", Risk(max_exhaustive=len(self.y)), DenseSolver())

    def prepare(self) -> tuple[ActiveLearner, Array | None]:
        if self.kind == "synthetic":
            return self.create_learner(), None
        products = self.X @ self.X.T
        return self.create_learner(), products.toarray() if self.kind == "text" else (1 + products) ** 2

    def run_trial(self, shared: tuple[ActiveLearner, Array | None], seed: int) -> Trial:
        """Return each method's rows, and its accuracy on the unlabelled points after 0, 1, … queries."""
        learner, kernel = shared
        rng = np.random.default_rng(seed)
        start = [int(rng.choice(np.flatnonzero(self.y == label))) for label in (0, 1)]
        shuffled = rng.permutation(len(self.y))
        results = {
            "risk": self._run_harmonic(learner, start, lambda f, rows: int(learner.query()[0])),
            "random": self._run_harmonic(learner, start, lambda f, rows: argmin_unlabeled(shuffled, rows)),
            "most uncertain": self._run_harmonic(
                learner, start, lambda f, rows: argmin_unlabeled(abs(f - 0.5), rows)
            ),
        }
        if kernel is not None:
            random, by_risk = results["random"]["rows"], results["risk"]["rows"]
            results |= {
                "SVM, random": self._run_svm(kernel, start, lambda values, rows: random[len(rows)]),
                "SVM, most uncertain": self._run_svm(
                    kernel, start, lambda values, rows: argmin_unlabeled(abs(values), rows)
                ),
                "SVM, risk's queries": self._run_svm(kernel, start, lambda values, rows: by_risk[len(rows)]),
            }
        return results

    def _run_harmonic(
        self, learner: ActiveLearner, start: list[int], select_row: Callable[[Array, list[int]], int]
    ) -> dict[str, Any]:
        rows, accuracy, risk = list(start), [], []
        learner.teach(rows, self.y[rows])
        for step in range(self.queries + 1):
            f = learner.predict_proba()[:, 1]
            accuracy.append(self._compute_accuracy(f > 0.5, rows))
            risk.append(float(np.minimum(f, 1 - f).sum()))
            if step < self.queries:
                rows.append(select_row(f, rows))
                learner.teach(rows[-1:], self.y[rows[-1:]])
        learner.forget(rows)
        return {"rows": rows, "accuracy": accuracy, "risk": risk}

    def _run_svm(
        self, kernel: Array, start: list[int], select_row: Callable[[Array, list[int]], int]
    ) -> dict[str, Any]:
        rows, accuracy = list(start), []
        for step in range(self.queries + 1):
            values = compute_decision_values(kernel, self.y, rows, self.svm_cost)
            accuracy.append(self._compute_accuracy(values > 0, rows))
            if step < self.queries:
                rows.append(select_row(values, rows))
        return {"rows": rows, "accuracy": accuracy}

    def _compute_accuracy(self, predicted: Array, labeled_rows: list[int]) -> float:
        return float(np.delete(predicted == self.y, labeled_rows).mean())
