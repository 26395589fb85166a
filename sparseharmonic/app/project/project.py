"""The public interface of a project. Its methods validate their arguments and delegate."""

import math
import os
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO, TypedDict, Unpack

from sparseharmonic.app.io.label_codecs import create_codec
from sparseharmonic.app.io.labels import convert_to_text
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.project import active_search, assignments, evaluation, goals, model_metrics, review
from sparseharmonic.app.project.inputs import Inputs
from sparseharmonic.app.project.status import build_status
from sparseharmonic.app.project.workspace import Workspace
from sparseharmonic.app.records import Answered, Change, Explained, Item, Measured, Progress, Status, Suspect
from sparseharmonic.app.storage import annotators, class_names, mutations, weak_labels
from sparseharmonic.app.storage.history import History, normalize_annotator
from sparseharmonic.app.storage.label_validation import TeachOptions
from sparseharmonic.backends import validate_device
from sparseharmonic.evaluation.arguments import validate_fraction, validate_integer
from sparseharmonic.evaluation.display import render_fields
from sparseharmonic.evaluation.goal import DEFAULT_LEVEL, Goal, Outcome
from sparseharmonic.evaluation.search_progress import Finds

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

type PathLike = str | os.PathLike[str]


class ReadKeywords(TypedDict, total=False):
    """The fields of ``ReadOptions``."""

    encoding: str | None
    decimal_comma: bool
    decimal_point: bool
    skip_rows: int | None
    quoting: Any


class Project:
    """A directory that stores a pool, its graph and every answer.

    When a method returns, its changes are on disk. When it raises ValueError, nothing has changed. Any number of
    processes may open the same project, and each call sees what the others have committed.

    Parameters
    ----------
    path : str or path-like
        The directory of an existing project. `create` makes a new one.
    device : str, default "cpu"
        Where the encoder, the neighbor search and the solver run, such as ``"cuda"``. It is not stored.

    Raises
    ------
    FileNotFoundError
        If ``path`` is not a project.

    Notes
    -----
    Any thread may call `teach`, `hint`, `undo`, `answers`, `pending`, `release`, `renew`, ``next(check=True)``
    and the methods that edit classes. The other methods use the model, so only one thread at a time may call
    them on one instance.

    ``annotator`` is the name of a person or a model. ``request`` is an idempotency key: a call that repeats one
    changes nothing, and returns what the first call returned. A confidence ``level`` of None is that of the stored
    goal, or 0.95 without one.

    Methods that read files take these ``read_options``: ``encoding``, such as ``"cp1252"``; ``decimal_comma`` or
    ``decimal_point``, which say how ``1,250`` and ``1.250`` are read; ``skip_rows``, the number of lines above the
    header; and ``quoting``, which is ``"standard"`` or ``"none"``.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> X = np.repeat([[0.0, 0.0], [9.0, 9.0]], 20, axis=0) + np.random.default_rng(0).random((40, 2))
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     project = Project.create(f"{directory}/job", X)
    ...     change = project.teach({0: "near", 39: "far"})
    ...     project.export()["label"].tolist() == ["near"] * 20 + ["far"] * 20
    True
    """

    def __init__(self, path: PathLike, *, device: Any = "cpu") -> None:
        self.path = Path(path)
        self._workspace = Workspace(self.path, validate_device(device))

    @classmethod
    def create(
        cls,
        path: PathLike,
        features: Any = None,
        *,
        id_column: str | None = None,
        show: str | Iterable[str] | None = None,
        ignore: str | Iterable[str] = (),
        items: Any = None,
        edges: Any = None,
        embed: str | Iterable[str] | None = None,
        images: PathLike | None = None,
        encoder: PathLike | None = None,
        target: str = "class",
        tolerance: float | None = None,
        classes: Iterable[str] = (),
        descriptions: Any = None,
        metric: str | None = None,
        as_is: bool = False,
        random_state: int = 0,
        device: Any = "cpu",
        **read_options: Unpack[ReadKeywords],
    ) -> Self:
        """Create a project from ``features``, ``edges``, texts to ``embed``, or ``images``.

        ``features`` may be combined with ``edges`` or with ``embed``. If embedding is interrupted, the same call
        resumes it.

        Parameters
        ----------
        path : str or path-like
            The directory, which must not exist or must be empty.
        features : path, data frame, array or sparse matrix, optional
            A path names a table, or an ``.npy`` or ``.npz`` file. Numbers in one unit are used unchanged, and
            other columns are encoded and scaled. With ``edges``, it has one row for each node.
        id_column : str, optional
            The column of ids. The default is ``id``, and without that column the ids are row numbers.
        show : str or list of str, optional
            The columns to show when labeling, which are not used as features. By default, all columns of
            ``items`` are shown, or without ``items`` those of ``features``.
        ignore : str or list of str
            Columns that are neither features nor shown.
        items : path or data frame, optional
            A table of ids and columns to show. With ``embed``, it may be a list of texts.
        edges : path or data frame, optional
            A table with the columns ``source``, ``target`` and optionally ``weight``, as for
            ``Graph.from_edges``. ``features`` or ``items`` then lists the nodes.
        embed : str or list of str, optional
            The text columns of ``items``, or else of ``features``, to embed.
        images : path, optional
            A directory of images to embed. Their ids are their relative paths.
        encoder : str or path, optional
            A model's name on the Hugging Face Hub, or its directory, in place of the default.
        target : {"class", "number", "tags"}
            The type of a label.
        tolerance : float, optional
            See `set_tolerance`.
        classes : list of str
            Classes or tags to offer before any has been used. More can be added later.
        descriptions : dict, path or data frame, optional
            With ``embed``, ``{class: text}`` or a table with the columns ``class`` and ``description``. Without
            ``classes``, it also declares the classes.
        metric : {"euclidean", "cosine"}, optional
            The default is cosine if all features are embeddings, and otherwise Euclidean.
        as_is : bool
            Use the columns of ``features`` without encoding or scaling. The cosine metric implies it.
        random_state : int
            Seeds the graph, the queries and the validation samples.
        device : str
            See `Project`.
        **read_options
            See `Project`.

        Returns
        -------
        Project

        Raises
        ------
        FileExistsError
            If ``path`` is in use.
        ValueError
            If an argument or an input row is invalid.
        """
        # These import Numba, which recording a label does not need.
        from sparseharmonic.app.io.pool import Columns
        from sparseharmonic.app.project.creation import create_project

        declared = class_names.validate_class_names(_convert_to_texts(classes))
        codec = create_codec(target, tolerance)
        codec.check_names(declared)
        columns = Columns(
            id=id_column,
            shown=None if show is None else _convert_to_texts(show),
            ignored=_convert_to_texts(ignore),
            text=None if embed is None else _convert_to_texts(embed),
            choose=not as_is and metric != "cosine",
            show_features=show is None and items is None,
        )
        create_project(
            Path(path),
            Inputs(features, items, images, encoder, ReadOptions(**read_options), edges),
            columns,
            codec=codec,
            classes=declared,
            descriptions=descriptions,
            metric=metric,
            seed=validate_integer(random_state, "random_state", minimum=0),
            device=validate_device(device),
        )
        return cls(path, device=device)

    @property
    def shown(self) -> list[str]:
        """The titles of the columns that are shown with each item."""
        return list(self._workspace.columns["titles"])

    @property
    def classes(self) -> list[str]:
        """The declared classes, followed by the others in the order of their first use."""
        return list(self._workspace.read_history().classes)

    def next(
        self,
        n: int = 10,
        *,
        check: bool = False,
        recheck: bool = False,
        find: str | None = None,
        annotator: str | None = None,
        expires_in: float | None = None,
        refresh: bool = True,
    ) -> list[Item]:
        """Assign the most informative rows for labeling. They are pending until answered or released.

        With a goal, the rows are the labels or checks that it needs next, and there are none once it has ended.

        Parameters
        ----------
        n : int
            The maximum number of rows.
        check : bool
            Assign rows of the validation sample. Their answers measure the error, and do not train the model.
        recheck : bool
            Also assign a labeled row when confirming it is more informative than a new label.
        find : str, optional
            Assign the rows most likely to have this class or tag, whatever the goal. This needs a label or hints
            of that class or, in a text project, only its name.
        annotator : str, optional
            Who gets the rows.
        expires_in : float, optional
            The number of seconds after which the rows may be assigned again. By default they do not expire.
        refresh : bool
            Also update the cached error estimate.

        Returns
        -------
        list of Item
        """
        workspace, n = self._workspace, validate_integer(n, "n", minimum=1)
        lease = assignments.Lease(
            normalize_annotator(annotator), None if expires_in is None else _validate_duration(expires_in)
        )
        if check and (recheck or find is not None):
            other = "a second look (recheck)" if recheck else "a search (find)"
            raise ValueError(f"a check is drawn at random, so it cannot be {other}: ask for one of the two")
        if check:
            return assignments.assign_checks(workspace, n, lease)
        search_class = (
            None if find is None else active_search.resolve_search_class(workspace, convert_to_text(find))
        )
        if not recheck and find is None and (snapshot := workspace.read_snapshot()).goal is not None:
            step = goals.get_plan(workspace, snapshot, snapshot.goal).step
            items = assignments.assign_goal_step(workspace, snapshot, step, n, lease)
        else:
            items = assignments.assign_queries(
                workspace, n, lease, recheck=recheck, search_class=search_class
            )
        try:
            if refresh:
                model_metrics.refresh_metrics(workspace, workspace.read_snapshot())
        except BaseException:  # The caller will not receive the items.
            self.release(item.id for item in items)
            raise
        return items

    def finds(self, name: str, recall: float = 0.9, level: float | None = None) -> Finds:
        """Return the progress of the search for the class or tag ``name``. See ``ActiveLearner.finds``."""
        return active_search.compute_search_progress(
            self._workspace, convert_to_text(name), recall, self._resolve_level(level)
        )

    def set_goal(self, max_error: float | None, *, level: float | None = None) -> Progress | None:
        """Store an error goal, which `next` then follows.

        Parameters
        ----------
        max_error : float or None
            The fraction of all labels that may be wrong. None removes the goal.
        level : float, optional
            The confidence level at which that is to be shown.

        Returns
        -------
        Progress or None
        """
        goal = None if max_error is None else Goal.create(max_error, self._resolve_level(level))._asdict()
        if goal is not None:
            evaluation.require_tolerance(self._workspace.read_codec())
        with self._workspace.open_transaction(write=True) as transaction:
            transaction.write_setting("goal", goal)
        return goals.get_progress(self._workspace, self._workspace.read_snapshot(), refresh=True)

    def set_tolerance(self, tolerance: float) -> None:
        """Set the largest absolute error of a correct number, for checks, the goal and annotator agreement.

        Replacing a tolerance ends the validation round, because the new value could have been fitted to the checks.
        """
        mutations.set_tolerance(self._workspace, tolerance)

    def run(
        self,
        ask: Callable[[list[Item]], Any],
        max_error: float = 0.1,
        check: Callable[[list[Item]], Any] | None = None,
        budget: int | None = None,
        level: float = 0.95,
        *,
        batch_size: int | None = None,
        concurrency: int = 1,
        max_retries: int = 3,
        classes: Iterable[str] | None = None,
    ) -> Outcome:
        """Store a goal, and request labels and checks until it is met.

        The parameters are those of ``ActiveLearner.run``, but ``ask`` and ``check`` receive a list of `Item`, and
        ``classes`` defaults to the declared classes. Each reply is committed as it arrives, with the function's
        name as its annotator. After a crash or an outage, the same call continues the job.

        Returns
        -------
        Outcome

        Examples
        --------
        >>> import tempfile
        >>> import numpy as np
        >>> X = np.repeat([[0.0, 0.0], [9.0, 9.0]], 50, axis=0) + np.random.default_rng(0).random((100, 2))
        >>> def ask(items):
        ...     return ["near" if int(item.id) < 50 else "far" for item in items]
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     Project.create(f"{directory}/job", X).run(ask, max_error=0.2).met
        True
        """
        from sparseharmonic.app.project.run_job import run_project
        from sparseharmonic.labeling.run_loop import RunOptions

        options = RunOptions.create(
            ask, max_error, check, budget, level, batch_size, concurrency, max_retries, classes
        )
        return run_project(self._workspace, options)

    def pending(self, *, annotator: str | None = None) -> list[Item]:
        """Return the unanswered rows that are assigned to ``annotator``, or to anyone."""
        return assignments.list_pending_items(self._workspace, _normalize_filter(annotator))

    def release(self, ids: str | Iterable[str] | None = None, *, annotator: str | None = None) -> int:
        """Make pending rows available again, and return how many were pending.

        Parameters
        ----------
        ids : str or list of str, optional
            By default, all pending rows.
        annotator : str, optional
            Release only the rows that are assigned to this annotator.
        """
        ids = None if ids is None else _convert_to_texts(ids)
        return assignments.release_items(self._workspace, ids, _normalize_filter(annotator))

    def renew(
        self, ids: str | Iterable[str], expires_in: float, *, annotator: str | None = None
    ) -> list[Item]:
        """Keep an annotator's rows pending for ``expires_in`` seconds, and return those that still are."""
        annotator, seconds = normalize_annotator(annotator), _validate_duration(expires_in)
        return assignments.renew_items(self._workspace, _convert_to_texts(ids), annotator, seconds)

    def teach(
        self,
        answers: Any,
        *,
        new_classes: str | Iterable[str] = (),
        overrule: bool = False,
        annotator: str | None = None,
        settle: bool = False,
        check: bool = False,
        request: str | None = None,
        **read_options: Unpack[ReadKeywords],
    ) -> Change | None:
        """Record answers atomically.

        The answer to a row of the validation sample is recorded as a check. A label on a row that `next` did not
        assign ends the validation round, because the checks could have influenced the choice of that row.

        Parameters
        ----------
        answers : dict, path or data frame
            ``{id: label}``; a table with the columns ``id``, ``label`` and optionally ``annotator`` and
            ``weight``; or Label Studio's JSON export. An empty label is no answer, and ``"?"`` skips the row.
            Another label for a row corrects the same annotator's earlier one. Tags are a list, or are joined by
            ``;``. An empty list, or ``"none"``, means no tags.
        new_classes : str or list of str
            Labels that are new classes although they resemble a known one.
        overrule : bool
            Let a table restore an answer that was corrected since, skip a labeled row, or settle a row that
            another annotator has settled. A dict always overrules.
        annotator : str, optional
            The author of the answers that name none. Among several annotators, the majority counts.
        settle : bool
            Let these answers supersede everyone's earlier ones, as anonymous answers do.
        check : bool
            Reject answers to rows that are not in the validation sample.
        request : str, optional
            An idempotency key.
        **read_options
            See `Project`.

        Returns
        -------
        Change or None
            The answers that changed something, or None if there were none.

        Raises
        ------
        ValueError
            With the location of each invalid answer.
        """
        options = TeachOptions(
            _convert_to_texts(new_classes), overrule, normalize_annotator(annotator), settle, check
        )
        return mutations.teach_labels(self._workspace, answers, options, ReadOptions(**read_options), request)

    def hint(self, guesses: Any, **read_options: Unpack[ReadKeywords]) -> int:
        """Replace the project's weak labels, such as a language model's guesses.

        They are not answers: the model learns from the answers how far to trust them. A guess such as
        ``**Billing**`` counts for the class that it matches. If classes are declared, other guesses are dropped.
        Otherwise they add classes, which are removed again with them.

        Parameters
        ----------
        guesses : dict, path, data frame or None
            ``{id: label}``, or a table with the columns ``id``, ``label`` and optionally ``confidence``. None
            removes all guesses.
        **read_options
            See `Project`.

        Returns
        -------
        int
            The number of rows that have a guess.
        """
        return weak_labels.replace_hints(self._workspace, guesses, ReadOptions(**read_options))

    def undo(
        self, change: int | None = None, *, annotator: str | None = None, request: str | None = None
    ) -> Change | None:
        """Revert a change. The history keeps it, and its rows that were pending are pending again.

        Parameters
        ----------
        change : int, optional
            A ``Change.number``. By default, the latest change of ``annotator``.
        annotator : str, optional
            By default, the latest of all changes is reverted, and it must be anonymous.
        request : str, optional
            An idempotency key.

        Returns
        -------
        Change or None
            The reverted change, or None if there is none.

        Raises
        ------
        ValueError
            If the change is another annotator's, or is a class edit on which a later change depends.
        """
        return mutations.undo_change(self._workspace, change, _normalize_filter(annotator), request)

    def answers(
        self, n: int | None = None, *, annotator: str | None = None, disputed: bool = False
    ) -> list[Answered]:
        """Return up to ``n`` answered rows, the latest first: all, one annotator's, or those with a disagreement."""
        return self._list_answers(n, annotator, disputed=disputed, blind=False)

    def find_classes(self, text: str) -> list[str]:
        """Return the classes that match a partial, misspelled or former name, the best first."""
        history = self._workspace.read_history()
        return class_names.search_classes(text, history.classes, history.former_names)

    def add_classes(
        self, names: str | Iterable[str], *, annotator: str | None = None, request: str | None = None
    ) -> Change | None:
        """Declare more classes. Like every class edit, it returns a `Change` that `undo` reverts, or None."""
        texts = _convert_to_texts(names)
        return self._edit_classes(
            lambda history: class_names.plan_additions(list(history.classes), texts), annotator, request
        )

    def remove_classes(
        self, names: str | Iterable[str], *, annotator: str | None = None, request: str | None = None
    ) -> Change | None:
        """Remove classes that have no answer, with their guesses and descriptions. `undo` restores all of these."""
        texts = _convert_to_texts(names)
        return self._edit_classes(
            lambda history: class_names.plan_removals(list(history.classes), texts, history.used_classes),
            annotator,
            request,
        )

    def rename_class(
        self, old: str, new: str, *, annotator: str | None = None, request: str | None = None
    ) -> Change | None:
        """Rename a class. Later answers may use either name."""
        old, new = convert_to_text(old), convert_to_text(new)
        return self._edit_classes(
            lambda history: class_names.plan_rename(list(history.classes), old, new), annotator, request
        )

    def merge_classes(
        self,
        names: str | Iterable[str],
        into: str,
        *,
        annotator: str | None = None,
        request: str | None = None,
    ) -> Change | None:
        """Merge the classes ``names`` into the class ``into``. Later answers that name them count for that class."""
        texts, into = _convert_to_texts(names), convert_to_text(into)
        return self._edit_classes(
            lambda history: class_names.plan_merge(list(history.classes), texts, into), annotator, request
        )

    def add(
        self,
        features: Any = None,
        *,
        items: Any = None,
        images: PathLike | None = None,
        encoder: PathLike | None = None,
        **read_options: Unpack[ReadKeywords],
    ) -> list[str]:
        """Add rows to the pool.

        Parameters
        ----------
        features, items, images
            Rows of the kind, and with the columns, that `create` was given. Of a directory of ``images``, those
            that the project lacks are added.
        encoder : str or path, optional
            The location of the project's encoder, if it has moved. Another model is rejected.
        **read_options
            See `Project`.

        Returns
        -------
        list of str
            The ids of the new rows.
        """
        from sparseharmonic.app.project.extension import add_rows

        return add_rows(
            self._workspace, Inputs(features, items, images, encoder, ReadOptions(**read_options))
        )

    def predict(
        self,
        features: Any = None,
        *,
        items: Any = None,
        images: PathLike | None = None,
        id_column: str | None = None,
        out: PathLike | TextIO | None = None,
        scheduler: Any = None,
        encoder: PathLike | None = None,
        **read_options: Unpack[ReadKeywords],
    ) -> pd.DataFrame | None:
        """Predict the labels of new rows, without adding them.

        Parameters
        ----------
        features, items, images, encoder, **read_options
            As for `add`. ``features`` or ``items`` may also be a directory of Parquet files.
        id_column : str, optional
            The column of ids, if its title differs from the project's.
        out : path or text stream, optional
            A CSV, Parquet, JSON Lines or Excel file, or a stream for CSV, which is written in constant memory.
            For a directory of Parquet files it is a directory, which gets one file for each. A second call
            writes only the files that are missing or out of date.
        scheduler : str or distributed.Client, optional
            A Dask scheduler, whose workers share the files of a directory.

        Returns
        -------
        pandas.DataFrame or None
            None with ``out``. The columns are ``id``, ``label``, ``confidence`` and ``unfamiliar``, the fraction
            of the pool's rows that are nearer to their neighbors than this row is.
        """
        from sparseharmonic.app.project.prediction import predict_labels

        inputs = Inputs(features, items, images, encoder, ReadOptions(**read_options))
        return predict_labels(self._workspace, inputs, id_column, out, scheduler)

    def predict_proba(
        self,
        features: Any = None,
        *,
        items: Any = None,
        images: PathLike | None = None,
        id_column: str | None = None,
        encoder: PathLike | None = None,
        **read_options: Unpack[ReadKeywords],
    ) -> pd.DataFrame:
        """Return the probability of each class or tag, for the pool or, with the arguments of `predict`, for new rows.

        Returns
        -------
        pandas.DataFrame
            Indexed by id, with one column for each class or tag. A row that gets no label holds NaN.

        Raises
        ------
        ValueError
            If the labels are numbers, or there is nothing to predict from.
        """
        from sparseharmonic.app.project.export import export_probabilities
        from sparseharmonic.app.project.prediction import predict_probabilities

        if not self._workspace.read_codec().noun:
            raise ValueError(
                "predict_proba needs classes or tags; for numbers, export and predict give an interval"
            )
        if features is None and items is None and images is None:
            return export_probabilities(self._workspace)
        inputs = Inputs(features, items, images, encoder, ReadOptions(**read_options))
        return predict_probabilities(self._workspace, inputs, id_column)

    def explain(self, id: str, n: int = 5) -> Explained:
        """Return a row's prediction, and the labeled rows that have the most weight in it.

        Parameters
        ----------
        id : str
            A row of the pool.
        n : int
            The maximum number of labeled rows.

        Returns
        -------
        Explained
        """
        return review.explain_prediction(
            self._workspace, convert_to_text(id), validate_integer(n, "n", minimum=1)
        )

    def plot_pool(self, ax: Axes | None = None, n: int = 5) -> Axes:
        """Draw a spectral layout of the pool, colored by prediction. No row is assigned.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, new axes.
        n : int
            The number of next queries to mark, besides the labeled rows.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from sparseharmonic.learner.plotting import plot_pool

        snapshot = self._workspace.read_snapshot()
        rows = assignments.select_rows(self._workspace, snapshot, validate_integer(n, "n", minimum=0))
        return plot_pool(self._workspace.fit_model(snapshot), rows, ax)

    def status(self, *, refresh: bool = False, level: float | None = None, course: bool = False) -> Status:
        """Return the counts, and the latest cached metrics.

        Parameters
        ----------
        refresh : bool
            Update the estimate, the measurement and the goal, which takes a solve if there are checks. `next`,
            `audit`, `export` and `report` also update the estimate.
        level : float, optional
            The confidence level of an updated measurement.
        course : bool
            Also compute the learning curve, ``Status.estimate.course``.

        Returns
        -------
        Status
        """
        level = self._resolve_level(level)
        return build_status(
            self._workspace, self._workspace.read_snapshot(), level, refresh=refresh, curve=course
        )

    def measure(self, level: float | None = None) -> Measured:
        """Return the fraction of wrong labels in an export, with an exact confidence interval at ``level``.

        Raises
        ------
        ValueError
            If the current validation round has no checks.
        """
        return evaluation.measure_error(
            self._workspace, self._workspace.read_snapshot(), self._resolve_level(level)
        )

    def audit(self, n: int = 20) -> list[Suspect]:
        """Return up to ``n`` rows to review: ties between annotators, and then the most probable label errors."""
        return review.audit_labels(self._workspace, validate_integer(n, "n", minimum=1))

    def export(
        self,
        *,
        given: bool = False,
        show: bool = False,
        max_error: float | None = None,
        level: float | None = None,
    ) -> pd.DataFrame:
        """Return a label for each row, in the order of the pool.

        Parameters
        ----------
        given : bool
            Return only the answers, which needs neither the features nor the cache.
        show : bool
            Add the shown columns.
        max_error : float, optional
            Add the column ``certified``. With probability ``level``, at most this fraction of the certified rows
            is wrong.
        level : float, optional
            See ``max_error``.

        Returns
        -------
        pandas.DataFrame
            The columns are ``id``, ``label``, ``confidence`` and ``source``. The source is ``"checked"``,
            ``"given"`` for any other answer, ``"inferred"``, or ``"unreached"`` for a row that is connected to no
            label or guess, and so has no label. Tags are lists. Numbers come with ``low`` and ``high``, a 90%
            prediction interval, and inferred ones are rounded to about 1% of the tolerance, or else of its width.
        """
        from sparseharmonic.app.project.export import export_labels

        if max_error is not None and given:
            raise ValueError("given labels need no certificate: pass given or max_error, not both")
        max_error = None if max_error is None else validate_fraction(max_error, "max_error")
        level = self._resolve_level(level)
        return export_labels(self._workspace, given=given, show=show, max_error=max_error, level=level)

    def report(self, *, level: float | None = None) -> str:
        """Return a self-contained HTML page on the labels and their measured quality, at the confidence ``level``."""
        from sparseharmonic.app.project.report import build_report

        return build_report(self._workspace, self._resolve_level(level))

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    def _repr_html_(self) -> str:
        snapshot = self._workspace.read_snapshot()
        counts, codec = snapshot.history.counts, snapshot.history.codec
        fields = {"rows": snapshot.row_count, "labelled": counts.labeled, "checked": counts.checked}
        fields |= {codec.plural: len(snapshot.history.classes)} if codec.noun else {}
        return render_fields(
            repr(self), fields | {"skipped": counts.skipped, "pending": len(snapshot.pending_rows)}
        )

    def _resolve_level(self, level: float | None) -> float:
        if level is not None:
            return validate_fraction(level, "level")
        with self._workspace.open_transaction() as transaction:
            goal = transaction.read_goal()
        return DEFAULT_LEVEL if goal is None else goal.level

    def _list_answers(
        self, n: int | None, annotator: str | None, *, disputed: bool, blind: bool
    ) -> list[Answered]:
        count = None if n is None else validate_integer(n, "n", minimum=1)
        return annotators.list_answers(
            self._workspace, count, _normalize_filter(annotator), disputed=disputed, blind=blind
        )

    def _edit_classes(
        self,
        plan_edits: Callable[[History], list[class_names.ClassEdit]],
        annotator: str | None,
        request: str | None,
    ) -> Change | None:
        return mutations.edit_classes(self._workspace, plan_edits, normalize_annotator(annotator), request)


def _convert_to_texts(values: str | Iterable[Any]) -> list[str]:
    return [convert_to_text(value) for value in ([values] if isinstance(values, str | Integral) else values)]


def _normalize_filter(annotator: str | None) -> str | None:
    """Return None, which matches every annotator, or a name. The empty name matches anonymous answers."""
    return None if annotator is None else normalize_annotator(annotator)


def _validate_duration(value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"expires_in must be a positive number of seconds, got {value!r}")
    return float(value)
