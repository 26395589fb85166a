"""The link from the posterior mean to class probabilities."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sparseharmonic._utils.parallel import split_range, thread_map
from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.gp.config import ModelConfig
from sparseharmonic.likelihoods.label_noise import Z_GRID

BLOCK_SIZE = 1 << 17


def project_to_simplex(mean: FloatArray) -> FloatArray:
    """Return probabilities: each row's missing mass is split evenly, and negative entries are clipped.

    A row that is a distribution already, as every row of the harmonic mean is, is unchanged.
    """
    probabilities = mean + np.maximum(1 - mean.sum(axis=-1, keepdims=True), 0) / max(mean.shape[-1], 1)
    np.maximum(probabilities, 0, out=probabilities)
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return probabilities


class ClassLink(NamedTuple):
    """softmax(`inverse_temperature` × balanced mean), or `project_to_simplex` if that is None."""

    inverse_temperature: float | None = None
    balance_factors: FloatArray | None = None
    rescaling: FloatArray | None = None  # for class mass normalisation

    def __call__(self, mean: FloatArray) -> FloatArray:
        probabilities = np.empty(mean.shape)

        def evaluate_block(span: slice) -> None:
            block = self._evaluate(mean[span].astype(float))
            if self.rescaling is not None:
                block *= self.rescaling
                block /= block.sum(axis=1, keepdims=True)
            probabilities[span] = block

        thread_map(evaluate_block, split_range(len(mean), max(1, BLOCK_SIZE // mean.shape[1])))
        return probabilities

    def shrink(self, distributions: FloatArray, shrinkage: FloatArray) -> FloatArray:
        """The papers' priors keep the papers' probabilities."""
        if self.inverse_temperature is None:
            return distributions
        return distributions + shrinkage[:, None] * (1 / distributions.shape[1] - distributions)

    def _evaluate(self, mean: FloatArray) -> FloatArray:
        if self.inverse_temperature is None:
            return project_to_simplex(mean)
        ones = np.ones((mean.shape[1], 1))  # A product is faster than a sum along short rows.
        if (
            self.balance_factors is not None
        ):  # They redistribute a row's positive entries, and keep their sum.
            positive = np.maximum(mean, 0)
            balanced = positive * self.balance_factors
            mean += balanced * (positive @ ones / np.maximum(balanced @ ones, 1e-300)) - positive
        odds = np.exp(np.clip(self.inverse_temperature * mean, -300, 300))
        return odds / (odds @ ones)


def compute_balance_factors(sample_mean: FloatArray, label_count: int, overdispersion: float) -> FloatArray:
    """Return each class's predicted mass to a negative power.

    The power is 0 if every row is certain. It also tends to 0 once this mass, or all of them, deviate more than
    `label_count` draws from equal classes would, so that an imbalanced pool keeps its proportions.
    """
    positive, class_count = np.maximum(sample_mean, 0, dtype=float), sample_mean.shape[1]
    positive = positive[positive.sum(axis=1) > 1e-9]
    if class_count < 2 or not label_count or not len(positive):
        return np.ones(class_count)
    fractions = positive / positive.sum(axis=1, keepdims=True)
    mass = np.maximum(fractions.mean(axis=0), 1e-12)
    impurity = np.mean(1 - (fractions**2).sum(axis=1)) / max(1 - mass @ mass, 1e-12)
    chi_squares = label_count * class_count * (mass - 1 / class_count) ** 2
    dispersion = np.maximum(chi_squares, chi_squares.sum() / (class_count - 1))
    return (class_count * mass) ** -(np.clip(impurity, 0, 1) / np.maximum(dispersion / overdispersion, 1))


def _get_inverse_temperatures(z_scores: FloatArray, class_count: int, config: ModelConfig) -> FloatArray:
    """A class must outweigh all the others together, so the prior grows with the logarithm of their number."""
    return config.inverse_temperature.transform(z_scores) * np.log(2 * class_count)


def compute_label_probabilities(mean: FloatArray, codes: IntArray, config: ModelConfig) -> FloatArray:
    """Return the softmax probability of each row's class, with a row for each inverse temperature of the grid."""
    rows = np.arange(len(codes))
    return np.array(
        [
            softmax(beta * mean, axis=1)[rows, codes]
            for beta in _get_inverse_temperatures(Z_GRID, mean.shape[1], config)
        ]
    )


def fit_inverse_temperature(mean: FloatArray, codes: IntArray, config: ModelConfig) -> float:
    """Return the posterior mean on the log scale, given the leave-one-out `mean` at labels of the classes `codes`.

    It is divided by `optimism`, because the covariance was fitted to the same labels, and they are typical rows.
    That factor counts up to twice if there are few targets.
    """
    log_likelihood = np.log(compute_label_probabilities(mean, codes, config) + config.error_rate.median).sum(
        axis=1
    )
    z_score = softmax(log_likelihood - Z_GRID**2 / 2) @ Z_GRID
    factor, target_count = config.optimism
    optimism = factor ** (1 + target_count / max(mean.size - len(mean), target_count))
    return float(_get_inverse_temperatures(z_score, mean.shape[1], config)) / optimism
