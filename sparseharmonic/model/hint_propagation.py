"""Class probabilities for the whole pool from weak labels or class prototypes, without any label."""

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.gp.config import ModelConfig

# The weak labels' noise model is fitted to at most this many rows.
SAMPLE_SIZE = 3000
PROPAGATION_STEPS = 16
MEAN_FIELD_STEPS = 3
SEED_COUNT = 10
# Added to probabilities before their logarithm is taken.
MIN_PROBABILITY = 0.01


def compute_transitions(weights: sparse.csr_array) -> sparse.csr_array:
    """Return the random walk D⁻¹W in float32."""
    scaled = weights / (weights.data.max(initial=0) or 1)
    data = scaled.data / np.maximum(np.repeat(scaled.sum(axis=1), np.diff(weights.indptr)), 1e-300)
    return sparse.csr_array((data.astype(np.float32), weights.indices, weights.indptr), weights.shape)


def diffuse_values(transitions: sparse.csr_array, values: FloatArray, step_count: int) -> FloatArray:
    for _ in range(step_count):
        values = transitions @ values
    return values


def compute_votes(transitions: sparse.csr_array, weak_labels: FloatArray) -> FloatArray:
    """Return the mean of the other rows' weak labels, one and two steps from each row."""
    one_step, return_probability = transitions @ weak_labels, transitions.multiply(transitions.T).sum(axis=1)
    return (
        np.maximum(one_step + 2 * (transitions @ one_step - return_probability[:, None] * weak_labels), 0) / 3
    )


def denoise_weak_labels(
    transitions: sparse.csr_array,
    weak_labels: FloatArray,
    votes: FloatArray,
    zero_shot: FloatArray | None,
    config: ModelConfig,
) -> FloatArray:
    """Return each row's posterior over the classes.

    A row's prior is proportional to votes^a × zero_shot^b. Its weak label is its class or, at a rate ε, a random one.
    a, b and ε maximise the likelihood of the weak labels. Rows without one then get the harmonic extension.
    """
    from scipy.optimize import minimize

    mass, (prior_mean, prior_std) = weak_labels.sum(axis=1, keepdims=True), config.weak_label_prior
    uniform = 1 / weak_labels.shape[1]
    rows = np.flatnonzero(mass)
    log_zero_shot = np.zeros_like(mass) if zero_shot is None else np.log(zero_shot + MIN_PROBABILITY)

    def compute_prior(
        exponents: FloatArray, some_votes: FloatArray, some_zero_shot: FloatArray
    ) -> FloatArray:
        by_votes = softmax(exponents[0] * np.log(some_votes + MIN_PROBABILITY), axis=1)
        by_votes += (1 - some_votes.max(axis=1, keepdims=True)) ** 2 * (
            uniform - by_votes
        )  # A split vote is weak.
        return softmax(np.log(by_votes) + exponents[1] * some_zero_shot, axis=1)

    sample = rows[:: len(rows) // SAMPLE_SIZE + 1]
    observed, sample_votes, sample_zero_shot = (
        weak_labels[sample] / mass[sample],
        votes[sample],
        log_zero_shot[sample],
    )

    def evaluate_objective(parameters: FloatArray) -> float:
        prior, rate = compute_prior(parameters, sample_votes, sample_zero_shot), expit(parameters[2])
        likelihood = (1 - rate) * (prior * observed).sum(axis=1) + rate * uniform
        return float(-np.log(likelihood).sum() + (((parameters - prior_mean) / prior_std) ** 2).sum() / 2)

    # There is one mode for mostly correct weak labels, and one for mostly random ones.
    starts, bounds = (prior_mean, (1, 1, 3)), [(0, 3), (0, 1), (-8, 8)]
    fits = (minimize(evaluate_objective, start, method="L-BFGS-B", bounds=bounds) for start in starts)
    parameters = min(fits, key=lambda fit: fit.fun).x
    rate, parameters = np.float32(expit(parameters[2])), parameters.astype(np.float32)
    posterior = compute_prior(parameters, votes[rows], log_zero_shot[rows]) * (
        (1 - rate) * weak_labels[rows] + (rate * mass[rows] + np.maximum(1 - mass[rows], 0)) * uniform
    )
    posterior /= posterior.sum(axis=1, keepdims=True)

    extension = np.zeros_like(weak_labels)
    extension[rows] = posterior
    if len(rows) < len(mass):
        for _ in range(PROPAGATION_STEPS):
            extension = transitions @ extension
            extension[rows] = posterior
        # A row has full confidence if its walk meets a weak label as often as it would if those were spread evenly.
        expected = 1 - (1 - len(rows) / len(mass)) ** (PROPAGATION_STEPS / 2)
        extension /= np.maximum(extension.sum(axis=1, keepdims=True), expected or 1)
        confidence = extension.sum(axis=1, keepdims=True) if zero_shot is None else 1
        extension = confidence * compute_prior(parameters, extension, log_zero_shot)
        extension[rows] = posterior
    return extension


def classify_by_prototypes(
    distances: FloatArray, displacement: float, weights: sparse.csr_array, config: ModelConfig
) -> FloatArray:
    """Return probabilities from the rows' squared `distances` to the classes, smoothed by mean-field steps.

    The Potts coupling grows with Cohen's κ between neighbours' nearest prototypes, and with the prototypes'
    `displacement` from their centroids. Prototypes at the centroids gain nothing from smoothing. The classes
    are also propagated from the SEED_COUNT rows nearest to each prototype, if that agrees with the distances.
    """
    scores, transitions, (row_count, class_count) = (
        _scale_distances(distances),
        compute_transitions(weights),
        distances.shape,
    )
    nearest = scores.argmax(axis=1)
    one_hot = sparse.csr_array(
        (np.ones(row_count, np.float32), nearest, np.arange(row_count + 1)), scores.shape
    )
    agreement = (transitions @ one_hot).multiply(one_hot).sum() / row_count
    expected_agreement = (np.bincount(nearest)[nearest].mean() - 1) / max(row_count - 1, 1)
    kappa = (agreement - expected_agreement) / max(1 - expected_agreement, 1e-9)
    displacement_ramp, kappa_ramp, seed_ramp = config.prototype_ramps
    strength = float(
        np.interp(displacement, displacement_ramp, (0, 1)) ** 2 * np.interp(kappa, kappa_ramp, (0, 1))
    )
    seed_count = min(SEED_COUNT, -(-row_count // (4 * class_count)))
    seeds = np.zeros_like(scores)
    np.put_along_axis(seeds, np.argpartition(distances, seed_count - 1, axis=0)[:seed_count], 1, axis=0)
    propagated = seeds
    for _ in range(PROPAGATION_STEPS):
        propagated = transitions @ propagated + seeds / PROPAGATION_STEPS
    propagated /= propagated.sum(axis=1, keepdims=True) + 1e-20
    smoothed = diffuse_values(transitions, scores, 3)
    seed_weight = np.interp(
        np.mean(propagated.argmax(axis=1) == smoothed.argmax(axis=1)), seed_ramp, (0, 0.5)
    )
    log_odds = unary = scores + strength * (
        smoothed / 2 + float(seed_weight) * config.prototype_smoothing * np.sqrt(propagated)
    )
    for _ in range(MEAN_FIELD_STEPS):
        probabilities = softmax(log_odds, axis=1)
        log_mass = np.log(class_count * probabilities.mean(axis=0) + MIN_PROBABILITY)
        log_odds = unary + strength * (
            config.prototype_smoothing * np.sqrt(diffuse_values(transitions, probabilities, 2)) - log_mass
        )
    return softmax(log_odds / (1 + strength), axis=1)


def _scale_distances(distances: FloatArray) -> FloatArray:
    """Return log odds in which a typical row's nearest class leads the second by 1."""
    nearest_two = np.sort(distances[:: len(distances) // 20_000 + 1], axis=1)[:, :2]
    gaps = nearest_two[:, -1] - nearest_two[:, 0]
    typical_gap = float(np.mean(np.minimum(gaps, np.quantile(gaps, 0.99)))) or 1.0
    return np.maximum((distances.min(axis=1, keepdims=True) - distances) / typical_gap, -50)
