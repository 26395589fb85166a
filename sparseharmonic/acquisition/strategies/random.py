"""Random choice, the baseline."""

from dataclasses import dataclass

import numpy as np

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy


@dataclass(frozen=True)
class Random(Strategy):
    """Every row scores the same, so rows come in the seeded order that breaks ties."""

    needs = "nothing"
    min_classes = 0

    def score(self, outlook: Outlook) -> FloatArray:
        return np.zeros(len(outlook.candidates))
