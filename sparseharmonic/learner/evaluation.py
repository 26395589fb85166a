"""The learner's methods for validation: sampling, measuring, certifying, and running to a goal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import BoolArray, IntArray
from sparseharmonic.evaluation.arguments import validate_integer
from sparseharmonic.evaluation.goal import Outcome
from sparseharmonic.evaluation.metrics import Measurement, compute_measurement
from sparseharmonic.labeling.run_loop import Ask, Request, RunOptions, run_to_goal
from sparseharmonic.learner import validation
from sparseharmonic.learner.frame_index import validate_positional
from sparseharmonic.learner.job import InMemoryJob
from sparseharmonic.likelihoods.kinds import check_kind
from sparseharmonic.model import Model, fit


class EvaluationMixin:
    _job: InMemoryJob
    _frame_index: Any  # The pandas index of the pool, or None if it was not a data frame.

    @property
    def _model(self) -> Model:
        return self._job.model

    def sample(self, n: int) -> IntArray:
        """Draw ``n`` rows uniformly from the whole pool, whose labels are to be passed to ``check``.

        Later calls extend the same sample. Labeled rows are drawn too: answer them without looking at their labels.

        After the draw, labels on rows that ``query`` selected keep the sample valid. Any other change to the labels
        or hints could depend on the sample. Its checks then become training labels, and a new sample is needed.
        """
        if not (n := validate_integer(n, "n", 0)):
            return np.zeros(0, dtype=np.intp)
        self._job.draw_sample(n)
        return np.array(self._job.state.sample.unseen[-n:], dtype=np.intp)

    def check(self, rows: Any, labels: Any) -> None:
        """Record the true ``labels`` of ``rows`` that ``sample`` drew. They evaluate the model, and do not train it.

        Checking a row again corrects it, and ``forget`` withdraws the check.
        """
        self._job.check(*self._validate_labeled_rows(rows, labels))

    def measure(self, level: float = 0.95, *, tolerance: float | None = None) -> Measurement:
        """Estimate the error rate of ``predict()`` from the checks, with an exact confidence interval.

        Parameters
        ----------
        level : float
            The confidence level.
        tolerance : float, optional
            A number is wrong if its absolute error exceeds this. By default it is the learner's.

        Returns
        -------
        Measurement
            A row of tags counts as wrong if any tag is wrong.

        Raises
        ------
        ValueError
            If the current round has no checks.
        """
        return compute_measurement(self._get_model(tolerance).assessment(), level)

    def certify(
        self, max_error: float = 0.05, level: float = 0.95, *, tolerance: float | None = None
    ) -> BoolArray:
        """Select the most confident rows, such that their error rate is at most ``max_error``.

        Parameters
        ----------
        max_error : float
            The largest allowed fraction of wrong labels among the selected rows.
        level, tolerance : float
            As for ``measure``.

        Returns
        -------
        ndarray of bool
            A mask over the pool. It always includes the checked rows. If it includes few others, a logged warning
            estimates how many more checks would help.
        """
        return self._get_model(tolerance).assessment().certify(max_error, level)

    def run(
        self,
        ask: Ask,
        max_error: float = 0.1,
        check: Ask | None = None,
        budget: int | None = None,
        level: float = 0.95,
        *,
        tolerance: float | None = None,
        batch_size: int | None = None,
        concurrency: int = 1,
        max_retries: int = 3,
        classes: Iterable[Any] | None = None,
    ) -> Outcome:
        """Request labels and checks until the error rate of ``predict()`` is shown to be at most ``max_error``.

        It ends early if the goal is out of reach, the budget is spent, or 30 consecutive rows get no label. Each
        reply is recorded as it arrives. If a function raises, the exception propagates and another call resumes.

        Parameters
        ----------
        ask : callable
            Takes an array of rows, and returns or yields a label for each. It may be ``async def``. None skips a
            row. An exception in place of a label is a failure, and the row is requested again.
        max_error : float
            The largest allowed fraction of wrong labels.
        check : callable, optional
            A more trusted function for the checks. The error is measured against its labels.
        budget : int, optional
            The maximum number of rows to request in this call, including checks and retries.
        level : float
            The confidence level of the claim.
        tolerance : float, optional
            The largest allowed absolute error of a number. It replaces the learner's.
        batch_size : int, optional
            The maximum number of rows in one call. By default it is at most 25.
        concurrency : int
            The maximum number of calls in flight. Above 1, a synchronous function is called from threads.
        max_retries : int
            How often a failed row is requested again, with exponential backoff from half a second.
        classes : list, optional
            The valid classes or tags. Replies are matched to them as guesses are, and any other is a failure.

        Returns
        -------
        Outcome
            Whether the goal is met, and the claim that the checks support.

        Examples
        --------
        >>> import numpy as np
        >>> from sparseharmonic import ActiveLearner
        >>> y = np.arange(300) % 2
        >>> X = np.random.default_rng(0).normal(8 * y[:, None], size=(300, 2))
        >>> ActiveLearner(X).run(lambda rows: y[rows], max_error=0.2).met
        True
        """
        options = RunOptions.create(
            ask, max_error, check, budget, level, batch_size, concurrency, max_retries, classes
        )
        self._get_model(tolerance).training_data.require_tolerance()
        if tolerance is not None:
            self._job.set_tolerance(float(tolerance))

        def validate_result(requests: Sequence[Request], result: Any) -> None:
            validate_positional(self._frame_index, self._job.build_questions(requests), result)

        return run_to_goal(self._job, options, validate_result)

    def _validate_rows(self, rows: Any, name: str = "rows", labels: Any = None) -> IntArray:
        validate_positional(self._frame_index, rows, labels, name)
        return validation.validate_rows(rows, self._job.row_count, name)

    def _validate_labeled_rows(self, rows: Any, labels: Any) -> tuple[IntArray, list[Any]]:
        positions = self._validate_rows(rows, labels=labels)
        return positions, validation.LABEL_VALIDATORS[self._job.target](labels, positions)

    def _get_model(self, tolerance: float | None) -> Model:
        """Return the model with this tolerance, or with the learner's if it is None."""
        check_kind(self._job.target, tolerance)
        if tolerance is None:
            return self._model
        return fit(self._model.pool, replace(self._model.training_data, tolerance=float(tolerance)))
