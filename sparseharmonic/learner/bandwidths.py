"""Learning Gaussian bandwidths by entropy minimization (Zhu, Ghahramani and Lafferty, 2003)."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from sparseharmonic._utils.parallel import split_range
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.graph import knn_graph
from sparseharmonic.labeling import Annotation
from sparseharmonic.learner import validation
from sparseharmonic.likelihoods.categorical import Categorical
from sparseharmonic.linalg import SOLVERS, Laplacian, Solver, normalize_degrees
from sparseharmonic.preprocessing import validate_features

# A bandwidth stays within this factor of its initial value.
MAX_SCALE_FACTOR = 30.0


class Bandwidths(NamedTuple):
    bandwidth: Any  #: a number, or one for each feature, to pass to ``knn_graph``
    entropies: FloatArray  #: the mean entropy of the unlabeled points: initially, and then after each step
    converged: bool  #: False if ``max_steps`` was reached


def learn_bandwidths(
    X: Any,
    rows: Any,
    labels: Any,
    *,
    n_neighbors: int = 10,
    per_feature: bool = True,
    smoothing: float = 0.01,
    max_steps: int = 30,
    solver: str | Solver = "auto",
) -> Bandwidths:
    """Fit the σ of the weights exp(−Σ (x − x′)²/σ²) by minimizing the entropy of the harmonic solution.

    The edges are those of the unweighted kNN graph, and σ starts at their root mean square length. Each step takes
    one solve and one adjoint solve, for any number of features.

    Parameters
    ----------
    X : array
        Dense features.
    rows, labels : array
        The labeled rows and their classes. At least two classes and one unlabeled row are required.
    n_neighbors : int
    per_feature : bool
        Fit one bandwidth for each feature, instead of a single one.
    smoothing : float
        The probability that the random walk jumps to a uniform row. It removes the degenerate minimum at σ → 0.
    max_steps : int
        The maximum number of L-BFGS iterations.
    solver : str or Solver

    Returns
    -------
    Bandwidths

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(60, 2))
    >>> learn_bandwidths(X, [0, 1], ["a", "b"], max_steps=2).bandwidth.shape
    (2,)
    """
    features = validate_features(X)
    if sparse.issparse(features):
        raise ValueError("learn_bandwidths needs dense features")
    if not 0 < smoothing < 1:
        raise ValueError(f"smoothing must be between 0 and 1, got {smoothing!r}")
    rows = validation.validate_rows(rows, len(features))
    annotations = validation.deduplicate_annotations(
        map(Annotation, rows, validation.validate_labels(labels, rows))
    )
    class_values = [annotation.value for annotation in annotations]
    classes = Categorical.from_labels(class_values)
    if classes.width < 2 or len(annotations) == len(features):
        raise ValueError("learn_bandwidths needs labels of at least two classes, and an unlabeled row")
    edges = knn_graph(features, n_neighbors, weights="unweighted").weights
    entropy = EntropyObjective(
        features,
        edges,
        np.array([annotation.row for annotation in annotations]),
        classes.encode(class_values),
        smoothing,
        validation.resolve_choice(solver, SOLVERS, Solver, "solver"),
    )
    initial = np.sqrt(entropy.compute_squared_lengths(np.ones(features.shape[1])).mean()) or 1.0

    entropies: list[float] = []

    def compute_objective(log_scales: FloatArray) -> tuple[float, FloatArray]:
        value, gradient = entropy(initial * np.exp(np.broadcast_to(log_scales, features.shape[1])))
        if not entropies:
            entropies.append(value)
        return value, gradient if per_feature else gradient.sum(keepdims=True)

    count = features.shape[1] if per_feature else 1
    result = minimize(
        compute_objective,
        np.zeros(count),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-np.log(MAX_SCALE_FACTOR), np.log(MAX_SCALE_FACTOR))] * count,
        callback=lambda intermediate_result: entropies.append(intermediate_result.fun),
        options={"maxiter": max_steps, "ftol": 1e-5},
    )
    bandwidth = initial * np.exp(result.x)
    return Bandwidths(
        bandwidth if per_feature else float(bandwidth[0]), np.array(entropies), bool(result.success)
    )


class EntropyObjective:
    """The mean entropy of the unlabeled points, and its gradient in log σ.

    With ε the smoothing, F_u = (1 − ε) (P F)_u + ε mean(F). The first term makes a Laplacian
    system shifted by ε/(1 − ε); the second has rank one, and is removed by one more column.
    """

    def __init__(
        self,
        features: Any,
        edges: sparse.csr_array,
        rows: IntArray,
        targets: FloatArray,
        smoothing: float,
        solver: Solver,
    ) -> None:
        self.features, self.edges, self.solver = features, edges, solver
        self.rows, self.targets = rows, targets
        self.tails = np.repeat(np.arange(len(features)), np.diff(edges.indptr))
        self.shift = smoothing / (1 - smoothing)
        self.unlabeled = ~np.isin(np.arange(len(features)), rows)
        self._blocks = split_range(edges.nnz, max(1, (1 << 20) // features.shape[1]))

    def compute_squared_lengths(self, bandwidth: FloatArray) -> FloatArray:
        return np.concatenate(
            [self._compute_squared_differences(block) @ bandwidth**-2.0 for block in self._blocks]
        )

    def __call__(self, bandwidth: FloatArray) -> tuple[float, FloatArray]:
        lengths = self.compute_squared_lengths(bandwidth)
        weights = self.edges.copy()
        weights.data = np.exp(-np.minimum(lengths - lengths.min(), 200))
        degrees, scale_factor = normalize_degrees(weights)
        row_count, unlabeled = len(self.unlabeled), self.unlabeled[:, None]
        weights.data /= scale_factor
        interpolator = Laplacian(weights, self.shift * degrees, self.solver).interpolator(self.rows)

        def solve(rhs: FloatArray, transposed: bool) -> FloatArray:
            """Solve with I − P + shift (I − 11ᵀ/n) on the unlabeled points, or with its transpose."""
            scale = degrees[:, None] if transposed else 1.0
            sources = unlabeled * np.column_stack([rhs, np.full(row_count, self.shift / row_count)]) / scale
            solutions = scale * interpolator.respond(sources, 1e-10)
            solution, rank_one_solution = solutions[:, :-1], solutions[:, -1:]
            return solution + rank_one_solution * solution.sum(axis=0) / (1 - rank_one_solution.sum())

        field = np.zeros((row_count, self.targets.shape[1]))
        field[self.rows] = self.targets
        field += solve(weights @ field / degrees[:, None] + self.shift * field.mean(axis=0), transposed=False)
        log_field = np.where(unlabeled, np.log(np.maximum(field, 1e-300)), 0.0)
        adjoint = solve(log_field / -unlabeled.sum(), transposed=True) / degrees[:, None]

        # ∂p_ij = (∂w_ij − p_ij Σ_m ∂w_im) / d_i, so an edge contributes its head's value less the tail's neighbor mean.
        neighbor_mean = weights @ field / degrees[:, None]
        gradient = np.zeros(len(bandwidth))
        for block in self._blocks:
            tails, heads = self.tails[block], weights.indices[block]
            effect = (
                np.einsum("ec,ec->e", adjoint[tails], field[heads] - neighbor_mean[tails])
                * weights.data[block]
            )
            gradient += 2 * effect @ self._compute_squared_differences(block) / bandwidth**2
        return float(-(field * log_field).sum() / unlabeled.sum()), gradient

    def _compute_squared_differences(self, block: slice) -> FloatArray:
        return (
            np.subtract(
                self.features[self.tails[block]], self.features[self.edges.indices[block]], dtype=float
            )
            ** 2
        )
