"""Labels and weak labels, given in a table or as a mapping."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io import tag_layouts
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.label_codecs import CLASSES, SKIP, LabelCodec, TagsCodec
from sparseharmonic.app.io.options import DEFAULT_OPTIONS, ReadOptions
from sparseharmonic.app.io.sources import open_table
from sparseharmonic.app.io.table import Table
from sparseharmonic.app.io.text import (
    fold_text,
    format_count,
    is_error_value,
    parse_spreadsheet_number,
    quote_text,
    unescape_formula,
)
from sparseharmonic.app.io.values import convert_to_text
from sparseharmonic.preprocessing.number_parsing import (
    DEFAULT_FORMAT,
    NumberFormat,
    NumberFormatError,
    parse_both_marks,
    parse_number,
)

_EXPORTED_SOURCES = {"given", "checked", "unreached", ""}
_SPECIAL_LABELS = {"": "", "?": SKIP, "؟": SKIP}  # By folded text, in which the full-width ？ is ?.
_DECLINED_VERDICTS = {"reject", "ignore"}  # What Prodigy writes under `answer` unless the label is accepted.
_WRITTEN_SCORE = re.compile("[01][.,][0-9]{4}")


class LabelRecord(NamedTuple):
    location: str  # Such as "line 3".
    id: str
    label: str  # SKIP, or empty if the row is not labeled.
    annotator: str = ""
    weight: float | None = None  # None for a hard label.


class LabelSheet(NamedTuple):
    name: str
    answers: list[LabelRecord]
    warnings: Sequence[str] = ()
    number_format: NumberFormat = DEFAULT_FORMAT


type WeakLabelRecord = tuple[str, str, str, float | None]  # Location, id, label and confidence.


def read_label_table(
    source: Any,
    id_column: str,
    options: ReadOptions = DEFAULT_OPTIONS,
    *,
    pool_columns: Collection[str] = (),
    known_names: Collection[str] = (),
    codec: LabelCodec = CLASSES,
) -> LabelSheet:
    """Read ``id_column`` or ``id``, ``label``, and any ``annotator`` and ``weight``.

    ``pool_columns`` are the pool's feature and shown columns. They never describe a label, so a pool with a feature
    called ``weight`` can be taught from its own file. They are read as 0/1 tag columns only if in ``known_names``.
    """
    optional, pool_names = ["annotator", "weight", "source", "confidence"], set(map(fold_text, pool_columns))
    non_tags = pool_names - set(map(fold_text, known_names))
    table, locations, columns = _read_columns(source, id_column, options, optional, codec, non_tags)
    if "confidence" in columns and "inferred" in columns.get("source", ()):
        raise ValueError(
            f"{table.name}, {locations[columns['source'].index('inferred')]}: this label was inferred by the model, "
            "not given; delete such rows, or change their source to 'given' once they are checked"
        )
    columns = {
        name: texts for name, texts in columns.items() if name not in pool_names or name not in optional
    }
    requirement = "a positive number, or empty for a hard label"
    weights = _parse_optional_numbers(
        table, locations, columns, "weight", requirement, lambda x: 0 < x < math.inf
    )
    annotators = columns.get("annotator", [""] * len(locations))
    records = map(LabelRecord, locations, columns["id"], columns["label"], annotators, weights, strict=True)
    kept = [record for record in records if record.id or record.label]
    if isinstance(codec, TagsCodec):
        kept = tag_layouts.merge_tag_rows(kept)
    return LabelSheet(table.name, kept, _detect_predictions(table, columns), table.number_format)


def read_weak_label_table(
    source: Any, id_column: str, options: ReadOptions = DEFAULT_OPTIONS, codec: LabelCodec = CLASSES
) -> tuple[str, list[WeakLabelRecord]]:
    """Read ``id``, ``label`` and any ``confidence``. Return the table's name and the rows that have a label."""
    table, locations, columns = _read_columns(source, id_column, options, ["confidence"], codec, set())
    confidences = _parse_optional_numbers(
        table, locations, columns, "confidence", "a number from 0 to 1", lambda x: 0 <= x <= 1
    )
    rows = zip(locations, columns["id"], columns["label"], confidences, strict=True)
    records = [LabelRecord(location, key, label, "", confidence) for location, key, label, confidence in rows]
    if isinstance(codec, TagsCodec):
        records = tag_layouts.merge_tag_rows(records)
    return table.name, [
        (each.location, each.id, each.label, each.weight) for each in records if each.label not in ("", SKIP)
    ]


def read_label_mapping(
    labels: Mapping[Any, Any], codec: LabelCodec = CLASSES, options: ReadOptions = DEFAULT_OPTIONS
) -> LabelSheet:
    """Read ``{id: label}``, where None means that the row is not labeled."""
    locations = [""] * len(labels)
    texts = normalize_labels(
        "answers",
        locations,
        ["" if each is None else codec.format_argument(each) for each in labels.values()],
    )
    records = list(map(LabelRecord, locations, map(convert_to_text, labels), texts, strict=True))
    return LabelSheet("answers", records, (), options.number_format)


def normalize_labels(source: str, locations: Iterable[str], labels: Sequence[str]) -> list[str]:
    """Return labels with every form of ``?`` as SKIP and invisible ones as empty. Refuse spreadsheet errors."""
    normalized = {label: _SPECIAL_LABELS.get(fold_text(label), label) for label in set(labels)}
    errors, invalid = InputErrors(source), set(filter(is_error_value, normalized))
    for location, label in zip(locations, labels, strict=True) if invalid else ():
        if label in invalid:
            remedy = "format the column as text and enter the label again"
            errors.add(
                location, f"label {quote_text(label)} is a spreadsheet's error value, not a class; {remedy}"
            )
    errors.raise_if_any()
    return [normalized[label] for label in labels]


def _read_columns(
    source: Any,
    id_column: str,
    options: ReadOptions,
    optional: Sequence[str],
    codec: LabelCodec,
    non_tags: set[str],
) -> tuple[Table, list[str], dict[str, list[str]]]:
    """Return the table, each row's location, and the columns ``id``, ``label`` and those of ``optional`` that exist."""
    id_names, is_tags = list(dict.fromkeys([id_column, "id"])), isinstance(codec, TagsCodec)
    label_names = ["label", "tag", "tags", "labels"] if is_tags else ["label"]
    with open_table(source, [id_names, label_names], options) as table:
        indices, names = {"id": table.require(*id_names)}, list(map(fold_text, table.columns))
        # In a sheet or an export that we wrote, `answer` can only be a shown column.
        is_ours = "suggestion" in names or {"confidence", "source"} <= set(names)
        for name in optional if is_ours else [*optional, "answer"]:
            if (index := table.find(name)) is not None and index != indices["id"]:
                indices[name] = index
        indicators = []
        if is_tags and not set(label_names) & set(names):
            excluded = {"", *non_tags, names[indices["id"]], "annotator", "weight", "confidence"}
            indicators = [index for index, name in enumerate(names) if name not in excluded]
        if not indicators:
            indices["label"] = table.require(*label_names)
        keys = [indices[name] for name in ("id", "label", "annotator") if name in indices]
        scores = _find_score_columns(table) if "label" in indices else []
        selected = list(dict.fromkeys([*indices.values(), *scores, *indicators]))
        data = table.read(selected, keys=keys, key_formatters={indices.get("label", -1): codec.format_cell})
    locations = [f"{table.unit} {number}" for number in data.row_numbers]
    texts = dict(zip(selected, data.texts, strict=True))
    columns = {name: texts[index] for name, index in indices.items()}
    for index in scores:
        _check_alignment(table, locations, table.columns[index], texts[index], columns["label"], codec)
    if table.escapes_formulas:
        columns = {name: list(map(unescape_formula, column)) for name, column in columns.items()}
    if indicators:
        candidates = {table.columns[index]: texts[index] for index in indicators}
        columns["label"] = tag_layouts.join_indicator_columns(table.name, locations, candidates)
    verdicts = list(map(fold_text, columns.get("answer", ())))
    declined_count = sum(verdict in _DECLINED_VERDICTS for verdict in verdicts)
    if declined_count and set(verdicts) <= {"", "accept", *_DECLINED_VERDICTS}:
        log.info(
            "%s: left out %s whose answer is 'reject' or 'ignore'",
            table.name,
            format_count(declined_count, "row"),
        )
        pairs = zip(columns["label"], verdicts, strict=True)
        columns["label"] = ["" if verdict in _DECLINED_VERDICTS else label for label, verdict in pairs]
    columns["label"] = normalize_labels(table.name, locations, columns["label"])
    return table, locations, columns


def _find_score_columns(table: Table) -> list[int]:
    """Return the index of the numeric column between ``suggestion`` and ``label`` in a CSV sheet that we wrote."""
    names = list(map(fold_text, table.columns))
    layouts = (["suggestion", "confidence", "label"], ["suggestion", "doubt", "label"])
    return [
        index + 1
        for index in range(len(names))
        if table.escapes_formulas and names[index : index + 3] in layouts
    ]


def _check_alignment(
    table: Table,
    locations: list[str],
    score_name: str,
    scores: list[str],
    labels: list[str],
    codec: LabelCodec,
) -> None:
    """Refuse a row whose score has shifted into ``label``, although it has as many cells as the others."""
    errors = InputErrors(table.name)
    for location, score, label in zip(locations, scores, labels, strict=True):
        if not score or parse_spreadsheet_number(label) is None:
            continue
        if (number := parse_spreadsheet_number(score.rstrip("% "))) is None:
            is_shifted = True
        elif codec.get_names(label):
            is_shifted = number == int(number) and _WRITTEN_SCORE.fullmatch(label) is not None
        else:  # Any number is a valid label, so only the score can show a shift.
            is_shifted = "%" not in score and not 0 <= number <= 1
        if is_shifted:
            errors.add(
                location,
                f"the label is {quote_text(label)} and the {score_name} {quote_text(score)}, so the cells have moved "
                "to the right; put quotes around text that holds the delimiter",
            )
    errors.raise_if_any()


def _parse_optional_numbers(
    table: Table,
    locations: list[str],
    columns: dict[str, list[str]],
    name: str,
    requirement: str,
    is_valid: Callable[[float], bool],
) -> list[float | None]:
    """Return an optional column as numbers, with None where it is empty or the row has no label."""
    numbers: list[float | None] = [None] * len(locations)
    errors = InputErrors(table.name)
    for row, (text, label) in enumerate(zip(columns.get(name, ()), columns["label"], strict=False)):
        if not text or label in ("", SKIP):
            continue
        valid = {value for value in parse_both_marks(text) if value is not None and is_valid(value)}
        try:
            numbers[row] = (
                valid.pop() if len(valid) == 1 else parse_number(text, table.number_format.decimal_mark)
            )
        except NumberFormatError as error:
            errors.add(locations[row], f"{name} {error}; write it without a comma")
        except ValueError:
            numbers[row] = math.nan
        if (number := numbers[row]) is not None and not is_valid(number):
            errors.add(locations[row], f"{name} is {quote_text(text)}, but must be {requirement}")
    errors.raise_if_any()
    return numbers


def _detect_predictions(table: Table, columns: dict[str, list[str]]) -> list[str]:
    """Return a warning if labeled rows have a ``confidence`` or ``source`` that none of our files would have."""
    values = {
        name: {text for text, label in zip(columns[name], columns["label"], strict=True) if label}
        for name in ("confidence", "source")
        if name in columns
    }
    is_export = len(values) == 2 and values["source"] <= _EXPORTED_SOURCES
    is_sheet = "suggestion" in map(fold_text, table.columns)
    names = [name for name, texts in values.items() if any(texts) and not (is_sheet and name == "confidence")]
    if is_export or not names:
        return []
    return [
        f"{table.name} has a column {quote_text(names[0])}, so its labels may be a machine's guesses, but teach "
        "records them as answers; if they are guesses, undo this and give the file to `sparseharmonic hint`"
    ]
