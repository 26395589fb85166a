"""Tags that are given as one indicator column for each tag, or as one row for each tag."""

from collections import defaultdict
from typing import TYPE_CHECKING

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.label_codecs import NO_TAGS, SKIP, TagsCodec
from sparseharmonic.app.io.text import fold_text, quote_text

if TYPE_CHECKING:
    from sparseharmonic.app.io.labels import LabelRecord

_TRUE_VALUES, _FALSE_VALUES = {"1", "1.0", "true", "yes", "y", "x"}, {"0", "0.0", "false", "no", "n"}


def join_indicator_columns(source: str, locations: list[str], candidates: dict[str, list[str]]) -> list[str]:
    """Return each row's label from those ``candidates`` that hold mostly 0 and 1. A row without either is unlabeled."""
    columns = {}
    for name, texts in candidates.items():
        cells = [text.lower() for text in texts]
        if 2 * sum(cell in _TRUE_VALUES or cell in _FALSE_VALUES for cell in cells) > sum(map(bool, cells)):
            columns[name] = cells
    if not columns:
        raise ValueError(f"{source} has no column 'label', and no column of 0 and 1 for each tag")
    TagsCodec().check_names(columns)
    log.info("%s: tags are read from the columns %s", source, ", ".join(map(quote_text, columns)))
    errors, labels = InputErrors(source), []
    for location, row in zip(locations, zip(*columns.values(), strict=True), strict=True):
        # An empty cell means 0 only in a row that has no explicit 0.
        allowed = _TRUE_VALUES | (_FALSE_VALUES if _FALSE_VALUES.intersection(row) else {""})
        for name, cell in zip(columns, row, strict=True):
            if cell not in allowed:
                errors.add(
                    location, f"the tag column {quote_text(name)} is {quote_text(cell)}, but must be 0 or 1"
                )
        tags = [name for name, cell in zip(columns, row, strict=True) if cell in _TRUE_VALUES]
        labels.append(TagsCodec().encode(tags) if any(row) else "")
    errors.raise_if_any()
    return labels


def merge_tag_rows(records: list[LabelRecord]) -> list[LabelRecord]:
    """Merge the records of each id, annotator and weight, if no record in the table has several tags.

    Otherwise a record is a complete set of tags, and a repeated id is a conflict that the caller reports.
    """
    if any(";" in record.label or record.label.startswith("[") for record in records):
        return records
    groups = defaultdict(list)
    for index, record in enumerate(records):
        is_tag = fold_text(record.label) not in ("", SKIP, NO_TAGS)
        groups[(record.id, record.annotator, record.weight) if is_tag else index].append(record)
    return [group[0]._replace(label=";".join(each.label for each in group)) for group in groups.values()]
