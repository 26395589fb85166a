"""Model change (Miller and Bertozzi)."""

from dataclasses import dataclass

import numpy as np

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy


@dataclass(frozen=True)
class ModelChange(Strategy):
    """How far the mean would move if the candidate got its predicted class: ‖F_k − e‖ ‖G_k‖ / G_kk."""

    def score(self, outlook: Outlook) -> FloatArray:
        predicted = np.eye(outlook.mean.shape[1])[outlook.mean.argmax(axis=1)]
        return np.linalg.norm(outlook.mean - predicted, axis=1) * np.sqrt(outlook.total(2))
