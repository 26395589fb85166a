"""The acquisition strategies."""

from sparseharmonic.acquisition.strategies.base import Strategy
from sparseharmonic.acquisition.strategies.margin import Margin
from sparseharmonic.acquisition.strategies.model_change import ModelChange
from sparseharmonic.acquisition.strategies.quire import Quire
from sparseharmonic.acquisition.strategies.random import Random
from sparseharmonic.acquisition.strategies.risk import Risk
from sparseharmonic.acquisition.strategies.sigma import Sigma
from sparseharmonic.acquisition.strategies.two_step import TwoStep
from sparseharmonic.acquisition.strategies.variance import Variance

STRATEGIES: dict[str, type[Strategy]] = {
    "risk": Risk,
    "margin": Margin,
    "random": Random,
    "quire": Quire,
    "variance": Variance,
    "sigma": Sigma,
    "model-change": ModelChange,
    "two-step": TwoStep,
}

__all__ = [
    "STRATEGIES",
    "Margin",
    "ModelChange",
    "Quire",
    "Random",
    "Risk",
    "Sigma",
    "Strategy",
    "TwoStep",
    "Variance",
]
