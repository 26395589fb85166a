"""The active learner: the package's main class."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sparseharmonic._utils.blas_threads import numerical_context
from sparseharmonic._utils.typing import BoolArray, FloatArray, IntArray, LabelArray
from sparseharmonic.acquisition import batch
from sparseharmonic.acquisition.strategies import STRATEGIES, Strategy
from sparseharmonic.evaluation.arguments import validate_integer
from sparseharmonic.evaluation.display import format_repr, render_fields
from sparseharmonic.evaluation.search_progress import Finds, summarize_search
from sparseharmonic.gp.priors import PRIORS, Prior
from sparseharmonic.graph import Graph, get_neighbor_index
from sparseharmonic.labeling import JobState, PluralityRules, count_rows
from sparseharmonic.learner import validation
from sparseharmonic.learner.evaluation import EvaluationMixin
from sparseharmonic.learner.frame_index import extend_frame_index, get_pool_index, validate_positional
from sparseharmonic.learner.job import InMemoryJob
from sparseharmonic.learner.pools import create_pool
from sparseharmonic.likelihoods.kinds import check_kind
from sparseharmonic.linalg import SOLVERS, Solver
from sparseharmonic.model import ModelConfig, Proportions, TrainingData, fit
from sparseharmonic.model.diagnostics import Explanation, Suspects
from sparseharmonic.model.predictor import Prediction

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEARNING_CURVE_POINT_COUNT = 20
MIN_TOL, MAX_TOL = 1e-14, 0.01


class ActiveLearner(EvaluationMixin):
    """Selects which rows of a pool to label, and predicts the labels of the rest.

    Rows are always positions, from 0. ``teach``, ``forget``, ``describe`` and ``hint`` only record their arguments;
    solves happen when a query or a prediction needs them.

    Parameters
    ----------
    graph_or_X : Graph, adjacency matrix, array or data frame
        The graph, or the features to build the default graph from. Numeric columns with a common unit are used
        unchanged. Other columns are encoded and scaled: see ``graph.encoding``.
    prior : {"biharmonic", "harmonic", "rbf"} or Prior
    strategy : str or Strategy
        One of ``"risk"``, ``"margin"``, ``"random"``, ``"quire"``, ``"variance"``, ``"sigma"``, ``"model-change"``
        and ``"two-step"``, or an instance.
    solver : {"auto", "amg", "cholmod"} or Solver
    tol : float, optional
        The relative tolerance of solves: by default 1e-4, or 1e-7 for the harmonic prior.
    random_state : int, Generator or None
        Seeds the graph, the first query, the coarsening of a large pool and, with the labels, the checks.
    class_proportions : dict or "labels", optional
        Rescales predictions by class mass normalization: to ``{class: proportion}``, or with ``"labels"`` to the
        label counts plus one. Queries do not change.
    as_is : bool
        Use the columns as features without encoding or scaling. The RBF prior always does.
    target : {"class", "number", "tags"}
        The type of a label. Tags are a list of any number of names.
    tolerance : float, optional
        A number is wrong if its absolute error exceeds this. ``measure``, ``certify`` and ``run`` require it, and
        also accept it.
    device : str
        Where to build the graph and solve: ``"cpu"``, or a PyTorch device such as ``"cuda"``.

    Examples
    --------
    >>> import numpy as np
    >>> y = np.arange(200) % 2
    >>> learner = ActiveLearner(np.random.default_rng(0).normal(8 * y[:, None], size=(200, 2)))
    >>> rows = learner.query(6)
    >>> learner.teach(rows, y[rows])
    >>> bool((learner.predict() == y).all())
    True
    """

    def __init__(
        self,
        graph_or_X: Any,
        prior: str | Prior = "biharmonic",
        strategy: str | Strategy = "risk",
        solver: str | Solver = "auto",
        tol: float | None = None,
        random_state: Any = 0,
        *,
        class_proportions: Proportions = None,
        as_is: bool = False,
        target: str = "class",
        tolerance: float | None = None,
        device: str = "cpu",
    ) -> None:
        check_kind(target, tolerance)
        prior = validation.resolve_choice(prior, PRIORS, Prior, "prior")
        strategy = validation.resolve_choice(strategy, STRATEGIES, Strategy, "strategy")
        solver = validation.resolve_choice(solver, SOLVERS, Solver, "solver")
        if tol is not None and not MIN_TOL <= tol <= MAX_TOL:
            raise ValueError(f"tol must be between {MIN_TOL:g} and {MAX_TOL:g}, got {tol!r}")
        seed = validation.validate_seed(random_state)
        data = TrainingData(kind=target, tolerance=tolerance and float(tolerance))
        strategy.serving(data.likelihood)
        if class_proportions is not None and not data.likelihood.exclusive:
            raise ValueError(f"only classes have proportions, and the target is {target!r}")
        config = ModelConfig.from_prior(
            prior,
            tol=tol,
            proportions=validation.validate_proportions(class_proportions),
            exhaustive=strategy.max_exhaustive,
            looks_ahead=strategy.needs in ("influence", "row_variance"),
        )
        pool = create_pool(graph_or_X, config, solver, seed, as_is, device)
        self._job = InMemoryJob(fit(pool, data), strategy, JobState(PluralityRules(data.tolerance)))
        self._frame_index = get_pool_index(graph_or_X)

    @property
    def graph(self) -> Graph | None:
        """The graph in use, or None if the RBF prior was given features."""
        return self._model.pool.graph

    @property
    def classes_(self) -> LabelArray:
        """The sorted classes or tags that occur in a label, a check, a description or a guess."""
        return np.array(self._model.training_data.classes)

    @property
    def reached(self) -> BoolArray:
        """For each row, whether its connected component has a label or a guess. Descriptions reach all rows.

        After a search that returned mostly positives, it is also false far from the labels.
        """
        return self._model.reached.copy()

    def query(
        self,
        n: int = 1,
        candidates: Any = None,
        pending: Any = None,
        *,
        recheck: bool = False,
        find: Any = None,
    ) -> IntArray:
        """Select the rows to label next. Nothing is reserved.

        The selection is independent of the checks, so it may include a sampled row, and its labels keep the sample
        valid. That does not hold with ``candidates``, which could depend on the checks.

        Parameters
        ----------
        n : int
            The number of rows.
        candidates : array of int, optional
            The rows to select from.
        pending : array of int, optional
            Rows that are being labeled. They are excluded, and the selection is conditioned on their likely labels.
        recheck : bool
            Also select labeled rows whose label is probably wrong. Pass the second label to ``teach`` even if it is
            the same, which confirms it.
        find : class or tag, optional
            Select the rows most likely to have it, for any prior and strategy. This requires one label of it, a
            description or guesses. ``finds`` reports the progress.

        Returns
        -------
        ndarray of int
            ``n`` distinct rows.

        Raises
        ------
        ValueError
            If fewer than ``n`` rows are available.
        """
        n, is_restricted = validate_integer(n, "n", 0), candidates is not None
        allowed = np.full(self._job.row_count, not is_restricted)
        if is_restricted:
            allowed[self._validate_rows(candidates, "candidates")] = True
        pending = self._validate_rows([] if pending is None else pending, "pending")
        try:
            return self._job.query(
                n, allowed, pending, recheck=recheck, find=find, is_restricted=is_restricted
            )
        except batch.TooFewRowsError as error:
            among = " among the candidates" if is_restricted else ""
            raise ValueError(
                f"asked for {n} rows, but only {error.left} are left{among} that are neither labelled nor pending"
            ) from None

    def teach(self, rows: Any, labels: Any, weight: Any = None) -> None:
        """Record training labels. Teaching a row again corrects or confirms it.

        Repeating all rows of an earlier call, as when a notebook cell is run twice, confirms none of them.

        Parameters
        ----------
        rows : array of int
            Positions in the pool.
        labels : array
            For each row, an integer or a string, a number, or a list of tags.
        weight : float or array, optional
            Makes a label soft, with this multiple of the row's degree as its weight. None or ``inf`` is a hard label.

        Raises
        ------
        ValueError
            If a row is an unanswered check, or if the pool was a data frame and a pandas index on ``rows`` or
            ``labels`` contradicts the positions.
        """
        positions, values = self._validate_labeled_rows(rows, labels)
        self._job.teach(positions, values, validation.validate_weights(weight, positions))

    def forget(self, rows: Any) -> None:
        """Remove the labels and checks of ``rows``, as if they had never been given."""
        self._job.forget(self._validate_rows(rows))

    def describe(self, classes: Any, vectors: Any = None) -> None:
        """Set class prototypes, such as the embeddings of the class names. The labels determine their weight.

        Parameters
        ----------
        classes : list or None
            The class of each vector; a class may have several. None removes the prototypes.
        vectors : array
            Points in feature space. They replace any earlier ones.
        """
        if classes is None:
            return self._job.set_hints(prototypes=None)
        self._require_discrete_target("describe")
        if vectors is None:
            raise ValueError(
                "describe needs a vector for each class; describe(None) removes the descriptions"
            )
        if (features := self._model.pool.comparable_features) is None:
            raise ValueError(
                "this pool has no features to compare the classes' vectors with: use hint() instead"
            )
        self._job.set_hints(prototypes=validation.build_prototypes(classes, vectors, features))

    def hint(self, guesses: Any, classes: Any = None) -> None:
        """Set weak labels, such as another model's predictions. The labels determine their weight.

        Parameters
        ----------
        guesses : array or None
            A guess or None for each row, or an n × c matrix of probabilities. For tags, a guess is a list, and each
            tag has its own probability. −1 is no guess unless it is a known class. They replace any earlier
            guesses, and None removes them.
        classes : list, optional
            The names of the matrix's columns, by default 0 to c − 1, or the only classes that a guess may name.
        """
        if guesses is None:
            return self._job.set_hints(weak_labels=None)
        self._require_discrete_target("hint")
        row_count, target = (
            self._job.row_count,
            replace(self._model.training_data, weak_labels=None).likelihood,
        )
        weak_labels = validation.build_weak_labels(
            guesses, classes, row_count, target.names, target.exclusive
        )
        validate_positional(self._frame_index, np.arange(row_count), guesses)
        self._job.set_hints(weak_labels=weak_labels if weak_labels.classes else None)

    def add(self, X_new: Any) -> IntArray:
        """Append points to the pool and return their rows. Labels and earlier rows do not change."""
        old_count = self._job.row_count
        self._job.extend_pool(X_new)
        self._frame_index = extend_frame_index(self._frame_index, X_new, old_count, self._job.row_count)
        return np.arange(old_count, self._job.row_count)

    def predict(self, X: Any = None, *, rows: Any = None) -> LabelArray:
        """Return the labels of the whole pool, of its ``rows``, or of the new points ``X``.

        A label is the most probable class, or a number. Tags are a boolean matrix, with columns as in ``classes_``.
        If a search has found the only known class, rows that are not ``reached`` get ``""``, or −1 for integers.
        """
        if X is not None:
            return self._predict_new(X, rows).values
        return self._model.predict(None if rows is None else self._validate_rows(rows))[0]

    def predict_proba(self, X: Any = None, *, rows: Any = None) -> FloatArray:
        """Return probabilities, with columns as in ``classes_``, for the pool, its ``rows``, or the new points ``X``.

        The first call after the labels change solves over the whole pool.
        """
        self._require_discrete_target("predict_proba")
        if X is not None:
            return self._predict_new(X, rows).distributions
        return self._model.predict_proba(None if rows is None else self._validate_rows(rows))

    def predict_interval(
        self, X: Any = None, *, rows: Any = None, level: float = 0.9
    ) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper prediction limits for the pool, its ``rows``, or the new points ``X``.

        The intervals cover about the fraction ``level`` of the true numbers. With enough checks, 50 for a level of
        0.9, the coverage is exact.
        """
        if not self._model.training_data.likelihood.continuous:
            raise ValueError("only numbers have intervals: create the learner with target='number'")
        if X is None:
            return self._model.predict_interval(level, None if rows is None else self._validate_rows(rows))
        if np.isscalar(X):
            raise ValueError(f"give the level by name, as in predict_interval(level={X!r})")
        return self._model.conformal.compute_interval(self._predict_new(X, rows).distributions, level)

    def unfamiliar(self, X: Any) -> FloatArray:
        """Return an out-of-distribution score for each new point: the fraction of the pool that is less outlying.

        It uses the mean distance to the three nearest rows and their local density, and needs no labels.
        """
        with numerical_context():
            if (graph := self._model.pool.neighbor_graph) is None:
                raise ValueError("a precomputed kernel has no features to find a point's neighbours by")
            return get_neighbor_index(graph).score_outliers(get_neighbor_index(graph).link_points(X))

    def risk(self) -> float:
        """Return the expected number of wrong labels in the pool: Σ (1 − the highest probability)."""
        return float((1 - self._model.predict()[1]).sum())

    def risk_course(self) -> tuple[IntArray, FloatArray]:
        """Return the learning curve: label counts up to the current one, and the estimated error rate at each.

        The estimates come from the coarse model, and need no solve. They are calibrated on the checks, if any.
        """
        count = len(self._model.training_data.labels)
        counts = np.unique(
            np.linspace(min(count, 1), count, LEARNING_CURVE_POINT_COUNT).round().astype(np.intp)
        )
        return counts, np.array(self._model.estimate_errors(counts.tolist()))

    def should_stop(self, min_gain: float = 0.01) -> bool:
        """Return whether the latest third of the labels changed the estimated error rate by less than ``min_gain``.

        The predictions for each class or tag must also have converged, however rare it is. The result is false with
        few labels or one class, after a new class has appeared, and while more than ``min_gain`` of the pool is not
        ``reached``.
        """
        return self._model.has_converged(min_gain)

    def finds(self, name: Any, recall: float = 0.9, level: float = 0.95) -> Finds:
        """Return the progress of the search for the class or tag ``name``.

        With checks, the result bounds the undiscovered rows. It also gives the number of checks that would prove
        ``recall`` at confidence ``level``.
        """
        self._require_discrete_target("finds")
        labels, checks = self._model.training_data.labels, self._model.training_data.checks
        row_count, is_searched = self._job.row_count, labels.get_search_mask([name])[:, 0]
        return summarize_search(
            name, labels.rows, labels.values, checks, row_count, recall, level, is_searched
        )

    def utilities(self, rows: Any) -> FloatArray:
        """Return the strategy's score of ``rows``, from the exact posterior over the whole pool. Higher is better."""
        return batch.compute_utilities(self._model, self._job.strategy, self._validate_rows(rows))

    def suspects(self) -> Suspects:
        """Rank the labels by how strongly the other labels, and any hints, contradict them."""
        return self._model.suspects()

    def explain(self, row: int, n: int | None = 5) -> Explanation:
        """Return the ``n`` labeled rows with the largest weight in the prediction for ``row``, or all for None."""
        (position,) = self._validate_rows([row])
        if n is not None and n < 0:
            raise ValueError(f"n must not be negative, got {n}")
        return self._model.explain(int(position), n)

    def plot_pool(self, ax: "Axes | None" = None, n: int = 5) -> "Axes":
        """Plot a spectral embedding of the pool, colored by prediction, and return the Matplotlib axes.

        The labeled rows and the next ``n`` queries are marked. The learner does not change.
        """
        from sparseharmonic.learner.plotting import plot_pool

        rows = self._job.select_rows(validate_integer(n, "n", 0), frozenset())
        return plot_pool(self._model, np.array(rows, dtype=np.intp), ax)

    def _predict_new(self, X: Any, rows: Any) -> Prediction:
        if rows is not None:
            raise ValueError("give new points or rows of the pool, not both")
        return self._model.predict_new(X)

    def _require_discrete_target(self, method: str) -> None:
        if self._model.training_data.likelihood.continuous:
            raise ValueError(f"{method} is for classes and tags, and the target is a number")

    def _summarize(self) -> dict[str, Any]:
        counts = count_rows(self._job.state)
        return {"rows": self._job.row_count, "labels": counts.labeled, "checks": counts.checked}

    def __copy__(self) -> Self:
        """Return a learner that shares the pool and the computed results, but whose labels change independently."""
        clone, job = object.__new__(type(self)), self._job
        job = replace(
            job, queried=dict(job.queried), requeried=set(job.requeried), searches=dict(job.searches)
        )
        vars(clone).update(vars(self), _job=job)
        return clone

    def __repr__(self) -> str:
        settings = {"prior": self._model.pool.config.prior, "strategy": self._job.strategy}
        return format_repr("ActiveLearner", self._summarize() | settings)

    def _repr_html_(self) -> str:
        names = self._model.training_data.classes
        fields = self._summarize() | {"target": self._job.target}
        if names:
            fields["classes"] = ", ".join(map(str, names[:20])) + (
                f", … ({len(names):,})" if len(names) > 20 else ""
            )
        settings = {"prior": self._model.pool.config.prior, "strategy": self._job.strategy}
        return render_fields("ActiveLearner", fields | settings)
