"""QUIRE (Huang, Jin and Zhou, 2010), in closed form."""

from dataclasses import dataclass

import numpy as np

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.acquisition.strategies.base import Strategy


@dataclass(frozen=True)
class Quire(Strategy):
    """Minus (1 + |m|)² / v, where m is the mean for labels ±1 and v the variance.

    That is the paper's min-max objective minus a term common to all candidates. With several
    classes, each is coded against the rest and the worst label counts: max_c ‖t_c − m‖² / 2v,
    where t_c is +1 at c and −1 elsewhere. For two classes the two are the same.
    """

    needs = "variance"
    min_classes = 1

    def score(self, outlook: Outlook) -> FloatArray:
        mean = outlook.mean
        if mean.shape[1] == 1:  # The other class exists, though it has not been seen.
            mean = np.column_stack([mean, np.zeros(len(mean))])
        signed = 2 * mean - mean.sum(axis=1, keepdims=True)
        worst = ((1 + signed) ** 2).sum(axis=1) / 2 - 2 * signed.min(axis=1)
        return np.divide(
            -worst, outlook.variance, out=np.full(len(worst), -np.inf), where=outlook.variance > 0
        )
