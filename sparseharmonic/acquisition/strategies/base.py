"""The interface of an acquisition strategy."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

from sparseharmonic._utils.typing import FloatArray
from sparseharmonic.acquisition.context import Outlook
from sparseharmonic.likelihoods.base import Likelihood


class Strategy(ABC):
    """The base class of acquisition functions. The learner generates the candidates, and builds batches from the scores.

    Attributes
    ----------
    needs : {"nothing", "mean", "variance", "influence", "row_variance"}
        The most expensive field of the `Outlook` that `score` reads. Each includes the earlier ones.
    min_classes : int
        With fewer known classes, the learner reduces variance instead. A value above 1 excludes numbers and tags.
    max_exhaustive : int
        On a pool of at most this many rows, every row is a candidate.

    Examples
    --------
    >>> import numpy as np
    >>> import sparseharmonic as sh
    >>> class LeastConfident(sh.Strategy):
    ...     needs = "mean"
    ...
    ...     def score(self, outlook):
    ...         return 1 - outlook.proba.max(axis=1)
    >>> learner = sh.ActiveLearner(np.arange(21.0)[:, None], strategy=LeastConfident())
    >>> learner.teach([0, 20], ["low", "high"])
    >>> learner.query().tolist()
    [10]
    """

    needs: ClassVar[Literal["nothing", "mean", "variance", "influence", "row_variance"]] = "influence"
    min_classes: ClassVar[int] = 2
    max_exhaustive: int = 3000

    def serving(self, likelihood: Likelihood) -> "Strategy":
        """Return the variant of this strategy for a kind of label, or raise ValueError if there is none."""
        if self.min_classes > 1 and not likelihood.exclusive:
            raise ValueError(
                f"the strategy {type(self).__name__} needs one class for each row: use 'risk' for numbers and tags"
            )
        return self

    @abstractmethod
    def score(self, outlook: Outlook) -> FloatArray:
        """Score the candidates.

        Parameters
        ----------
        outlook : Outlook
            The posterior at a block of candidates.

        Returns
        -------
        ndarray of shape (candidates,)
            Higher is better.
        """
