"""The posterior probability that a label is wrong, given its leave-one-out prediction."""

import numpy as np
from scipy.special import softmax

from sparseharmonic._utils.typing import BoolArray, FloatArray
from sparseharmonic.gp.config import ModelConfig

#: The quadrature nodes for a parameter with a normal prior.
Z_GRID = np.linspace(-3, 3, 13)


class NoiseModel:
    """Each label is correct, or wrong at an error rate that is integrated out.

    Parameters
    ----------
    testable : ndarray of bool, shape (l,)
        The labels that the others can contradict.
    correct, wrong : ndarray of shape (hypotheses, testable labels)
        The likelihoods of those labels if they are correct, and if they are wrong.
    log_prior : ndarray of shape (hypotheses,), or float
        The log prior probability of each hypothesis, which is also integrated out.
    """

    def __init__(
        self,
        testable: BoolArray,
        correct: FloatArray,
        wrong: FloatArray,
        config: ModelConfig,
        log_prior: FloatArray | float = 0,
    ) -> None:
        self.testable, self._min_probability = testable, config.min_error_probability
        odds = config.error_rate.transform(Z_GRID)
        self._rates = odds / (1 + odds)
        wrong = self._rates[:, None] * wrong[:, None]
        total = (1 - self._rates[:, None]) * correct[:, None] + wrong + 1e-300
        self._probabilities = wrong / total
        self._log_posterior = np.log(total).sum(axis=2) - Z_GRID**2 / 2 + np.reshape(log_prior, (-1, 1))

    def compute_error_probabilities(self, correction_count: int = 0) -> FloatArray:
        """Return each label's probability of being wrong. Corrected labels count towards the error rate."""
        weights = softmax(self._log_posterior + correction_count * np.log(self._rates))
        probabilities = np.zeros(len(self.testable))
        probabilities[self.testable] = np.tensordot(weights, self._probabilities, 2)
        return probabilities

    def compute_discounts(self) -> FloatArray:
        """Return the fraction by which each target is moved to its leave-one-out prediction."""
        bounds = self._min_probability, 1 - self._min_probability
        return np.interp(self.compute_error_probabilities(), bounds, (0, 1))
