"""Validation of the learner's arguments, before any state changes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from sparseharmonic._utils.typing import FloatArray, IntArray
from sparseharmonic.labeling import Annotation
from sparseharmonic.labeling.replies import decode_indicator_matrix, is_indicator_matrix, is_missing
from sparseharmonic.likelihoods.categorical import Categorical
from sparseharmonic.likelihoods.label_matching import match_labels
from sparseharmonic.model import ClassPrototypes, Proportions, WeakLabels
from sparseharmonic.preprocessing import FeatureMatrix

MAX_MAGNITUDE = 1e150  # The square of a larger number overflows.


def resolve_choice[Part](choice: Any, registry: Mapping[str, type[Part]], interface: type, name: str) -> Part:
    """Return ``choice`` if it is an instance of ``interface``, or else a default instance of the type that it names."""
    if isinstance(choice, interface):
        return choice  # type: ignore[return-value]
    if not isinstance(choice, str) or choice not in registry:
        raise ValueError(
            f"unknown {name} {choice!r}: give one of {', '.join(registry)}, or a {interface.__name__} instance"
        )
    return registry[choice]()


def validate_seed(random_state: Any) -> int:
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(4), "little")
    if not isinstance(random_state, Integral) or random_state < 0:
        raise ValueError(
            f"random_state must be a non-negative integer, a generator or None, got {random_state!r}"
        )
    return int(random_state)


def validate_rows(rows: Any, row_count: int, name: str = "rows") -> IntArray:
    array = _convert_to_vector(sorted(rows) if isinstance(rows, set | frozenset) else rows, name)
    if array.dtype.kind == "b":
        raise ValueError(f"{name} must be row numbers, not a boolean mask: use numpy.flatnonzero(mask)")
    if len(array) and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must be integers, got {array.dtype} such as {array[:1].tolist()[0]!r}")
    if len(array) and (invalid := (array < 0) | (array >= row_count)).any():
        raise ValueError(
            f"row {array[invalid][0]} in {name} is out of range: the pool has rows 0 to {row_count - 1}"
        )
    return array.astype(np.intp)


def validate_labels(labels: Any, rows: IntArray) -> list[Any]:
    """Return one Python string, integer or boolean for each row."""
    values = _require_same_length(_convert_to_vector(labels, "labels", object).tolist(), rows)
    if set(map(type, values)) <= {str, int} and "" not in values:
        return values
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    for row, value in zip(rows, values, strict=True):
        if is_missing(value) or value == "":
            raise ValueError(f"the label for row {row} is missing ({value!r})")
        if not (isinstance(value, str | int) or (isinstance(value, float) and value.is_integer())):
            raise ValueError(
                f"labels must be integers or strings, but row {row} has {value!r}. "
                "For numbers or lists of names, create the learner with target='number' or target='tags'"
            )
    return values


def validate_numbers(labels: Any, rows: IntArray) -> list[Any]:
    values = _require_same_length(list(_convert_to_vector(labels, "labels", object)), rows)
    for row, value in zip(rows, values, strict=True):
        is_number = isinstance(value, Real | Decimal)
        if not (is_number and abs(value if isinstance(value, int) else float(value)) < MAX_MAGNITUDE):
            raise ValueError(f"labels must be finite numbers, but row {row} has {value!r}")
    return [float(value) for value in values]


def validate_tag_lists(labels: Any, rows: IntArray) -> list[Any]:
    """Return a sorted tuple of tags for each row, from lists of tags or from an indicator matrix."""
    if sparse.issparse(labels) or is_indicator_matrix(labels):
        labels = decode_indicator_matrix(labels.toarray() if sparse.issparse(labels) else labels)
    if not _is_collection(labels):
        raise ValueError(f"give a list of tags for each row, got {labels!r:.60}")
    labels = list(labels)
    if len(rows) == 1 and not any(map(_is_collection, labels)):  # The tags of a single row.
        labels = [labels]
    return [
        _validate_tags(tags, row) for row, tags in zip(rows, _require_same_length(labels, rows), strict=True)
    ]


#: The label validator of each target type.
LABEL_VALIDATORS: dict[str, Callable[[Any, IntArray], list[Any]]] = {
    "class": validate_labels,
    "number": validate_numbers,
    "tags": validate_tag_lists,
}


def validate_weights(weight: Any, rows: IntArray) -> FloatArray:
    values = [np.inf if value is None else value for value in _convert_to_vector(weight, "weights", object)]
    if np.ndim(weight) and len(values) != len(rows):
        raise ValueError(f"rows and weights have unequal lengths: {len(rows)} rows and {len(values)} weights")
    weights = np.broadcast_to(np.array(values, dtype=float), rows.shape)
    if (invalid := ~(weights > 0)).any():
        raise ValueError(f"a weight must be positive, but row {rows[invalid][0]} has {weights[invalid][0]}")
    return weights


def deduplicate_annotations(annotations: Iterable[Annotation]) -> list[Annotation]:
    by_row: dict[int, Annotation] = {}
    for annotation in annotations:
        if by_row.setdefault(annotation.row, annotation) != annotation:
            raise ValueError(f"row {annotation.row} is given twice, with different labels or weights")
    return list(by_row.values())


def validate_class_names(classes: Any) -> list[Any]:
    if isinstance(classes, str) or np.ndim(classes) != 1:
        raise ValueError(f"classes must be a list of the classes' names, got {classes!r}")
    return validate_labels(classes, np.arange(len(classes)))


def validate_proportions(proportions: Any) -> Proportions:
    if proportions is None or (isinstance(proportions, str) and proportions == "labels"):
        return proportions
    if not isinstance(proportions, Mapping) or not all(0 < value < np.inf for value in proportions.values()):
        raise ValueError(
            f"class_proportions must be None, 'labels', or a dict of each class's positive share, got {proportions!r}"
        )
    return dict(proportions)


def build_prototypes(classes: Any, vectors: Any, features: FeatureMatrix) -> ClassPrototypes:
    names, matrix = validate_class_names(classes), features.transform(vectors)
    if matrix.shape[0] != len(names):
        raise ValueError(
            f"describe needs a vector for each of the {len(names)} classes, got {matrix.shape[0]}"
        )
    return ClassPrototypes.from_vectors(names, matrix.copy())


def build_weak_labels(
    guesses: Any, classes: Any, row_count: int, known: Sequence[Any] = (), exclusive: bool = True
) -> WeakLabels:
    """Unless the classes are ``exclusive``, a guess is a list of tags, and only an array or a frame is a matrix."""
    if not exclusive and getattr(guesses, "ndim", 1) < 2:
        return _parse_guessed_tags(guesses, classes, row_count, known)
    if not sparse.issparse(guesses) and np.ndim(guesses) < 2:
        return WeakLabels(*_match_guesses(guesses, classes, row_count, known))
    if classes is None and hasattr(guesses, "columns"):
        classes = list(guesses.columns)
    try:
        matrix = sparse.csr_array(guesses if sparse.issparse(guesses) else np.asarray(guesses, np.float32))
    except (TypeError, ValueError) as error:
        raise ValueError(f"a matrix of guesses must hold probabilities: {error}") from None
    column_count = matrix.shape[1]
    names = list(range(column_count)) if classes is None else validate_class_names(classes)
    if matrix.shape != (row_count, len(names)) or len(set(names)) < len(names):
        raise ValueError(
            f"the guesses need a row for each of {row_count} points and a column for each of "
            f"{len(set(names))} distinct classes, but their shape is {matrix.shape}"
        )
    totals = matrix.sum(axis=1) if exclusive else matrix.max(axis=1).toarray().ravel()
    if (invalid := ~(totals <= 1.01) | ((matrix < 0).sum(axis=1) > 0)).any():
        raise ValueError(
            f"row {invalid.argmax()} of the guesses is not probabilities: they must be numbers from 0 "
            f"{'that sum to at most' if exclusive else 'to'} 1. Use zeros for a row with no guess"
        )
    sorted_names = Categorical.from_labels(names).names
    return WeakLabels(
        sorted_names, matrix[:, sorted(range(column_count), key=names.__getitem__)].astype(np.float32)
    )


def _convert_to_vector(values: Any, name: str, dtype: Any = None) -> np.ndarray[Any, Any]:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"some {name} are missing (masked)")
    array = np.atleast_1d(np.asarray(values, dtype=dtype))
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {array.shape}")
    return array


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _require_same_length(values: list[Any], rows: IntArray) -> list[Any]:
    if len(values) != len(rows):
        raise ValueError(f"rows and labels have unequal lengths: {len(rows)} rows and {len(values)} labels")
    return values


def _validate_tags(tags: Any, row: int) -> tuple[Any, ...]:
    if not _is_collection(tags):
        raise ValueError(
            f"the tags of row {row} must be a list of names, or [] for none, but are {tags!r:.60}"
        )
    tags = list(tags)
    if any(map(_is_collection, tags)):
        raise ValueError(f"a tag must be a string or an integer, but row {row} has {tags!r:.60}")
    names = validate_labels(tags, np.full(len(tags), row))
    if all(isinstance(name, bool) for name in names):
        return tuple(np.flatnonzero(names).tolist())
    if len(set(names)) < len(names) and set(names) <= {0, 1}:
        raise ValueError(
            f"row {row} has the tags {names!r:.60}: if these are indicators, give them as booleans"
        )
    return Categorical.from_labels(names).names


def _parse_guessed_tags(guesses: Any, classes: Any, row_count: int, known: Sequence[Any]) -> WeakLabels:
    """Match each guessed tag as a guessed class, and combine the tags of each row."""
    if not _is_collection(guesses) or len(guesses := list(guesses)) != row_count:
        raise ValueError(f"give a list of tags, or None, for each of the {row_count} rows")
    lists = [
        () if tags is None or tags is np.nan else _validate_tags(tags, row)
        for row, tags in enumerate(guesses)
    ]
    rows = np.repeat(np.arange(row_count), list(map(len, lists)))
    tags = [tag for tags in lists for tag in tags]
    names, indicator = _match_guesses(tags, classes, len(tags), known)
    membership = sparse.csr_array(
        (np.ones(len(tags), np.float32), (rows, np.arange(len(tags)))), (row_count, len(tags))
    )
    return WeakLabels(names, (membership @ indicator).minimum(1))


def _match_guesses(
    guesses: Any, classes: Any, row_count: int, known: Sequence[Any]
) -> tuple[tuple[Any, ...], sparse.csr_array]:
    """Return the sorted classes, and the indicator matrix of the guesses that match one."""
    import pandas as pd

    if np.ndim(guesses) != 1 or len(guesses) != row_count:
        raise ValueError(
            f"give a guess, or None, for each of the {row_count} rows; got shape {np.shape(guesses)}"
        )
    series = pd.Series(np.asarray(guesses, dtype=object), dtype=object)
    codes, uniques = pd.factorize(series.mask(series.isin([""])))
    rows = np.flatnonzero(codes >= 0)
    _, first, counts = np.unique(codes[rows], return_index=True, return_counts=True)
    distinct = validate_labels(uniques, rows[first])
    declared = None if classes is None else validate_class_names(classes)
    spellings = {name: name for name in (known if declared is None else declared)}
    matches = match_labels(dict(zip(distinct, counts.tolist(), strict=True)), spellings, declared is not None)
    names = Categorical.from_labels(list(matches.values()) if declared is None else declared).names
    indices = {name: index for index, name in enumerate(names)}
    columns = np.array([indices[matches[each]] if each in matches else -1 for each in distinct], np.intp)[
        codes[rows]
    ]
    rows, columns = rows[columns >= 0], columns[columns >= 0]
    return names, sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (row_count, len(names)))
