"""The public results of `ActiveLearner.suspects` and `ActiveLearner.explain`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparseharmonic._utils.typing import FloatArray, IntArray, LabelArray
from sparseharmonic.evaluation.display import format_repr, render_table

REPR_ROWS = 5


class Suspects(NamedTuple):
    """The labelled rows, sorted by decreasing evidence of a label error.

    Attributes
    ----------
    rows : ndarray of int
        The labelled rows.
    scores : ndarray of float
        How strongly the other labels favour another value over the given one, from −1 to 1.
    suggested : ndarray
        The prediction of the other labels at each row.

    Examples
    --------
    >>> import numpy as np
    >>> import sparseharmonic as sh
    >>> learner = sh.ActiveLearner(np.arange(40.0)[:, None])
    >>> learner.teach([0, 2, 4, 6, 8, 30, 32, 34], list("aabaabbb"))
    >>> suspects = learner.suspects()
    >>> suspects.rows[0].item(), suspects.suggested[0].item()
    (4, 'a')
    """

    rows: IntArray
    scores: FloatArray
    suggested: LabelArray

    def __repr__(self) -> str:
        return format_repr(
            "Suspects", {"count": len(self.rows), "first_rows": self.rows[:REPR_ROWS].tolist()}
        )

    def _repr_html_(self) -> str:
        rows = list(zip(*(column.tolist() for column in self), strict=True))
        return render_table("Suspected label errors", ("row", "score", "suggested"), rows)


@dataclass(frozen=True, eq=False)
class Explanation:
    """The labelled rows behind one prediction, sorted by decreasing influence. It unpacks as ``rows, labels, shares``.

    Attributes
    ----------
    rows : ndarray of int
        The labelled rows.
    labels : ndarray
        Their labels.
    shares : ndarray of float
        The weight of each label in the posterior mean. Without hints or discounted labels, the weights of a class
        sum to about its mean.
    prediction : object
        The predicted class or number, or the tuple of predicted tags.

    Examples
    --------
    >>> import numpy as np
    >>> import sparseharmonic as sh
    >>> learner = sh.ActiveLearner(np.arange(40.0)[:, None])
    >>> learner.teach([0, 39], ["low", "high"])
    >>> explanation = learner.explain(3)
    >>> explanation.prediction, explanation.rows[0].item()
    ('low', 0)
    """

    rows: IntArray
    labels: LabelArray
    shares: FloatArray
    prediction: Any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.rows, self.labels, self.shares))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        rows, labels, shares = (column[:REPR_ROWS] for column in self)
        fields = {"rows": rows.tolist(), "labels": labels.tolist(), "shares": shares.round(3).tolist()}
        return format_repr("Explanation", {"prediction": self.prediction, **fields})

    def _repr_html_(self) -> str:
        rows = list(zip(*(column.tolist() for column in self), strict=True))
        return render_table(
            f"Labels behind the prediction {self.prediction!r}", ("row", "label", "share"), rows
        )
