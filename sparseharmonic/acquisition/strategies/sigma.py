"""Σ-optimality (Ma, Garnett and Schneider, 2013)."""

from dataclasses import dataclass

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy


@dataclass(frozen=True)
class Sigma(Strategy):
    """The reduction in the variance of the pool's sum, (1ᵀG_k)² / G_kk. It ignores which classes the labels have."""

    min_classes = 1

    def score(self, outlook: Outlook) -> FloatArray:
        return outlook.variance * outlook.total(1) ** 2
