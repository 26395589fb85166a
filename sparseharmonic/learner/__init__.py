"""The active learner."""

from sparseharmonic.learner.learner import ActiveLearner

__all__ = ["ActiveLearner"]
