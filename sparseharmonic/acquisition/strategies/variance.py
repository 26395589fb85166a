"""V-optimality (Ji and Han, 2012)."""

from dataclasses import dataclass

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy


@dataclass(frozen=True)
class Variance(Strategy):
    """The reduction in total variance, ‖G_k‖² / G_kk. It ignores which classes the labels have."""

    min_classes = 1

    def score(self, outlook: Outlook) -> FloatArray:
        return outlook.variance * outlook.total(2)


@dataclass(frozen=True)
class TagVariance(Variance):
    """The same reduction, weighted by the uncertainty of the candidate's own tags."""

    def score(self, outlook: Outlook) -> FloatArray:
        return super().score(outlook) * (0.1 + (outlook.proba * (1 - outlook.proba)).sum(axis=1))
