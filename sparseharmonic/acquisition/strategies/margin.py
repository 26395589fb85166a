"""Uncertainty sampling."""

from dataclasses import dataclass

import numpy as np

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy


@dataclass(frozen=True)
class Margin(Strategy):
    """One minus the difference between the two highest probabilities."""

    needs = "mean"

    def score(self, outlook: Outlook) -> FloatArray:
        ranked = np.sort(np.pad(outlook.proba, ((0, 0), (1, 0))), axis=1)
        return 1 - (ranked[:, -1] - ranked[:, -2])
