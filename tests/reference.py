"""Dense reference implementations, and generators of test data."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

TAU = 0.01


def random_weights(n, seed, parts=1, degree=4):
    """Return dense weights with exactly ``parts`` components, whose rows are interleaved."""
    rng = np.random.default_rng(seed)
    weights = np.zeros((n, n))
    for members in np.array_split(rng.permutation(n), parts):
        weights[members[:-1], members[1:]] = rng.uniform(0.1, 1, len(members) - 1)
        pairs = rng.choice(members, (2, degree * len(members) // 2))
        weights[pairs[0], pairs[1]] = rng.uniform(0.1, 1, pairs.shape[1])
    np.fill_diagonal(weights, 0)
    return weights + weights.T


def blobs(n, classes=3, dimension=4, seed=0, spread=3.0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    return spread * rng.standard_normal((classes, dimension))[y] + rng.standard_normal((n, dimension)), y


def some_labels(n, count, classes, seed):
    rng = np.random.default_rng(seed)
    return rng.choice(n, count, replace=False), np.arange(count) % classes


def to_dense(weights):
    return weights.toarray() if sparse.issparse(weights) else weights


def precision(weights, prior, tau=TAU):
    """Return the prior's precision and the degrees, with W in units of its mean weight."""
    weights = to_dense(weights)
    weights = weights / weights[weights > 0].mean()
    degrees = weights.sum(axis=1)
    laplacian = np.diag(degrees) - weights
    degrees = np.where(degrees > 0, degrees, np.median(degrees[degrees > 0]))
    if prior == "harmonic":
        return laplacian, degrees
    shifted = laplacian + tau * np.diag(degrees)
    return shifted @ (shifted / degrees[:, None]), degrees


def rbf_kernel(X, gamma=None):
    return np.exp(-(gamma or 1 / X.shape[1]) * cdist(X, X, "sqeuclidean"))


class Field:
    """The posterior from a dense solve: soft labels are dongles, and hard labels are boundary values."""

    def __init__(self, data, prior, rows, codes, weights=None, classes=None):
        self.data, self.prior = data, prior
        self.rows, self.codes = np.asarray(rows), np.asarray(codes)
        self.weights = np.full(len(rows), np.inf) if weights is None else np.asarray(weights, float)
        self.classes = classes or self.codes.max() + 1
        n = data.shape[0]
        if prior == "rbf":
            q, degrees = np.linalg.inv(rbf_kernel(data) + np.eye(n)), np.ones(n)
        else:
            q, degrees = precision(data, prior)
        hard, targets = np.isinf(self.weights), np.eye(self.classes)[self.codes]
        self.mean, rhs = np.zeros((n, self.classes)), np.zeros((n, self.classes))
        self.mean[self.rows[hard]] = targets[hard]
        for row, target, weight in zip(self.rows[~hard], targets[~hard], self.weights[~hard], strict=True):
            q[row, row] += weight * degrees[row]
            rhs[row] = weight * degrees[row] * target
        free = np.ones(n, bool)
        if prior == "harmonic":
            component = connected_components(sparse.csr_array(data))[1]
            free = np.isin(component, component[self.rows])
            self.mean[~free] = 1 / self.classes
        free[self.rows[hard]] = False
        self.green = np.zeros((n, n))
        self.green[np.ix_(free, free)] = np.linalg.inv(q[np.ix_(free, free)])
        self.mean[free] = self.green[np.ix_(free, free)] @ (rhs - q[:, ~free] @ self.mean[~free])[free]

    def add_label(self, row, code):
        rows, codes = np.append(self.rows, row), np.append(self.codes, code)
        return Field(self.data, self.prior, rows, codes, np.append(self.weights, np.inf), self.classes)

    @property
    def proba(self):
        clipped = np.array([np.maximum(row + max(1 - row.sum(), 0) / len(row), 0) for row in self.mean])
        return clipped / clipped.sum(axis=1, keepdims=True)

    @property
    def two_step_proba(self):
        signed = 2 * self.mean - self.mean.sum(axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            odds = 1 / (1 + np.exp(-2 * signed / self.green.diagonal()[:, None]))
        return odds / odds.sum(axis=1, keepdims=True)


def compute_risk_reduction(field, k, attribute):
    def compute_risk(state):
        return (1 - getattr(state, attribute).max(axis=1)).sum()

    probabilities = getattr(field, attribute)[k]
    return compute_risk(field) - sum(
        probability * compute_risk(field.add_label(k, code)) for code, probability in enumerate(probabilities)
    )


def compute_novelty_bonus(field, k, novelty):
    unlabelled = len(field.mean) - np.isinf(field.weights).sum()
    singleton_rate = np.mean(np.bincount(field.codes)[field.codes] == 1)
    return novelty * (1 - singleton_rate) ** 2 * unlabelled * (1 - field.proba[k] @ field.proba[k])


def compute_min_max(field, k):
    """QUIRE's objective: the worst label's minimum energy over the unlabelled values, minus the current energy."""
    n = len(field.mean)
    kernel = field.prior == "rbf"
    q = np.linalg.inv(rbf_kernel(field.data) + np.eye(n)) if kernel else precision(field.data, field.prior)[0]
    signs = 2 * np.eye(max(field.classes, 2)) - 1

    def compute_energy(rows, codes):
        values, unlabelled = np.zeros((n, len(signs))), np.setdiff1d(np.arange(n), rows)
        values[rows] = signs[codes]
        values[unlabelled] = np.linalg.solve(q[np.ix_(unlabelled, unlabelled)], -q[unlabelled] @ values)
        return np.trace(values.T @ q @ values) / 2

    rows = np.append(field.rows, k)
    worst = max(compute_energy(rows, np.append(field.codes, code)) for code in range(len(signs)))
    return worst - compute_energy(field.rows, field.codes)


CRITERIA = {
    "risk": lambda field, k: (
        compute_risk_reduction(field, k, "proba")
        + compute_novelty_bonus(field, k, 0.004 * (field.prior == "biharmonic"))
    ),
    "two-step": lambda field, k: compute_risk_reduction(field, k, "two_step_proba"),
    "margin": lambda field, k: 1 - np.diff(np.sort(field.proba[k]))[-1],
    "variance": lambda field, k: np.trace(field.green) - np.trace(field.add_label(k, 0).green),
    "sigma": lambda field, k: field.green.sum() - field.add_label(k, 0).green.sum(),
    "model-change": lambda field, k: np.linalg.norm(
        field.add_label(k, field.mean[k].argmax()).mean - field.mean
    ),
    "quire": lambda field, k: -compute_min_max(field, k),
}
