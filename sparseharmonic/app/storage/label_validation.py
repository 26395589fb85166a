"""Validation of a sheet of labels against a project, before any of them is recorded."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sparseharmonic.app.io import limits, spreadsheet_coercion
from sparseharmonic.app.io.errors import InputErrors
from sparseharmonic.app.io.labels import SKIP, LabelRecord, LabelSheet
from sparseharmonic.app.io.text import escape_formula, list_spellings, parse_spreadsheet_number, quote_text
from sparseharmonic.app.storage.class_names import ClassIndex
from sparseharmonic.app.storage.history import format_value, normalize_annotator
from sparseharmonic.app.storage.transaction import Transaction
from sparseharmonic.labeling import Annotation, Consensus, compute_consensus, select_votes

MIN_LABELS_FOR_DISTINCT_WARNING = 50


class TeachOptions(NamedTuple):
    """How a sheet is recorded. ``Project.teach`` documents the first five fields."""

    new_classes: Collection[str] = ()
    overrule: bool = False
    annotator: str = ""
    settle: bool = False
    check: bool = False
    confirm: bool = False  # Also record the labels that change nothing.
    as_of: int | None = None  # With `settle`, the latest change to the rows that the annotator has seen.


class _Entry(NamedTuple):
    location: str  # Empty for a mapping.
    id: str
    annotation: Annotation


def validate_sheet(
    sheet: LabelSheet, transaction: Transaction, options: TeachOptions
) -> tuple[list[Annotation], list[str]]:
    """Return the annotations to record, and warnings. Raise ValueError with the location of each invalid label."""
    return _SheetValidator(sheet, transaction, options).validate_records()


def find_record_row(transaction: Transaction, id: str) -> int | None:
    """Return the row of an id from a file. In a file that we did not write, a leading apostrophe may be part of it."""
    rows = map(transaction.find_row, filter(None, (*list_spellings(id), escape_formula(id))))
    return next((row for row in rows if row is not None), None)


def describe_unknown_id(transaction: Transaction, id: str) -> str:
    """Return the error message for an id that no row has, with its probable cause."""
    if not id:
        return "the id is missing"
    message, advice = f"id {quote_text(id)} is not in the project", spreadsheet_coercion.KEEP_AS_TEXT
    if (number := parse_spreadsheet_number(id)) is None:
        return message
    for known_id in transaction.find_numeric_ids(float(number)):
        if parse_spreadsheet_number(known_id) == number:
            cause = spreadsheet_coercion.describe_reformatting(known_id, id)
            return f"{message}, but {quote_text(known_id)} is: {cause}; {advice}"
    if spreadsheet_coercion.is_probably_rounded(id):
        return f"{message}: a spreadsheet seems to have rounded a long id; {advice}"
    return message


def _format_label(label: Annotation | Consensus) -> str:
    weight = "" if label.weight is None else f" of weight {label.weight:g}"
    return quote_text(format_value(label.value)) + weight


def _is_same_label(one: Annotation | Consensus, other: Annotation | Consensus) -> bool:
    return (one.value, one.weight) == (other.value, other.weight)


def _is_repeat(annotation: Annotation, earlier: Iterable[Annotation]) -> bool:
    return any(
        each.annotator == annotation.annotator and _is_same_label(each, annotation) for each in earlier
    )


class _SheetValidator:
    def __init__(self, sheet: LabelSheet, transaction: Transaction, options: TeachOptions) -> None:
        self._sheet, self._transaction, self._options = sheet, transaction, options
        self._history = history = transaction.read_history()
        self._assignments = transaction.assignments
        self._errors, self._notes = InputErrors(sheet.name), InputErrors(sheet.name)
        self._parse_label = history.codec.create_parser(
            (each.label for each in sheet.answers), sheet.number_format
        )
        self._classes = ClassIndex([*history.classes, *options.new_classes], history.names.former)
        # Both are keyed by (row, annotator). The counts include records with an empty label.
        self._entries: dict[tuple[int, str], _Entry] = {}
        self._record_counts: Counter[tuple[int, str]] = Counter()

    def validate_records(self) -> tuple[list[Annotation], list[str]]:
        for record in self._sheet.answers:
            self._add_record(record)
        self._mark_rechecks()
        self._drop_stale_checks()
        changed = [
            entry
            for entry in self._entries.values()
            if self._options.confirm
            or self._is_requested_again(entry.annotation)
            or not self._is_no_op(entry.annotation)
        ]
        self._check_reformatted_ids(changed)
        for entry in changed if self._options.settle else ():
            self._check_concurrent_answers(entry)
        self._errors.raise_if_any()
        if len(self._classes.names) > len(self._history.classes):
            limits.check_classes(self._transaction.count_rows(), len(self._classes.names))
        annotations = [entry.annotation for entry in changed if self._should_record(entry)]
        warnings = [str(self._notes)] if self._notes.count else []
        counts = self._history.count_classes(entry.annotation.value for entry in self._entries.values())
        if counts.total() >= MIN_LABELS_FOR_DISTINCT_WARNING and 2 * len(counts) > counts.total():
            warnings.append(
                f"{self._sheet.name}: {len(counts):,} of the {counts.total():,} labels are distinct; "
                "if that column holds ids or free text and not classes, revert it with undo"
            )
        return annotations, warnings

    def _add_record(self, record: LabelRecord) -> None:
        location, id, errors = record.location, record.id, self._errors
        if (row := find_record_row(self._transaction, id)) is None:
            errors.add(location, "" if errors.is_full else describe_unknown_id(self._transaction, id))
            return
        try:
            annotator = normalize_annotator(record.annotator) or self._options.annotator
            value = self._resolve_label(record) if record.label not in ("", SKIP) else None
        except ValueError as error:
            errors.add(location, str(error))
            return
        self._record_counts[row, annotator] += 1
        if not record.label:
            return
        weight, is_check = None if value is None else record.weight, self._is_check(row)
        if self._options.check and not is_check:
            errors.add(
                location,
                f"id {quote_text(id)} was not drawn as a check, and only a random draw can measure the error; "
                "teach it without --check",
            )
        if is_check and weight is not None:
            message = (
                f"id {quote_text(id)} was drawn as a check, which takes no weight; this answer is left out"
            )
            self._notes.add(location, message)
            return
        annotation = Annotation(
            row, value, annotator, weight, "check" if is_check else "label", self._options.settle
        )
        entry = _Entry(location, id, annotation)
        first = self._entries.setdefault((row, annotator), entry)
        if first.annotation != annotation:
            other = _format_label(first.annotation) + (
                "" if first.location == location else f" on {first.location}"
            )
            errors.add(
                location, f"id {quote_text(id)} is {_format_label(annotation)}, which conflicts with {other}"
            )
        elif first is not entry:
            self._notes.add(
                location, f"id {quote_text(id)} is repeated from {first.location}, with the same label"
            )

    def _is_check(self, row: int) -> bool:
        """A sampled row can also be assigned for a training label, and its answer is then no check."""
        return row in self._history.state.sampled_rows and self._assignments.find_open_kind(row) in (
            None,
            "check",
        )

    def _resolve_label(self, record: LabelRecord) -> str:
        label = self._parse_label(record.label)
        return self._history.codec.rename_classes(
            label, lambda name: self._resolve_class(record.location, name)
        )

    def _resolve_class(self, location: str, name: str) -> str:
        """Return the class that ``name`` refers to. A new class is added unless it is probably a mistake."""
        classes = self._classes
        if known := next(filter(None, map(classes.find_exact, list_spellings(name))), None):
            return known
        problem = self._history.codec.diagnose_new_name(name, classes.spellings)
        if (known := classes.find_similar(name)) is not None:
            problem = f"looks like the class {quote_text(known)}; spell it that way"
        elif location and (known := spreadsheet_coercion.find_date_source(name, classes.spellings)):
            problem = (
                f"seems to be a spreadsheet's date for the class {quote_text(known)}; "
                f"{spreadsheet_coercion.KEEP_AS_TEXT}"
            )
        elif location and spreadsheet_coercion.is_short_date(name):
            self._notes.add(
                location,
                f"the new class {quote_text(name)} may be a spreadsheet's date for a name such as 1-2; "
                "if so, rename it with `sparseharmonic classes`",
            )
        if problem is not None:
            quoted = quote_text(name)
            raise ValueError(
                f"label {quoted} {problem}, or make it a class of its own with --new-class {quoted}"
            )
        return classes.add_class(name)

    def _mark_rechecks(self) -> None:
        """Mark the answers to rows that are assigned for a recheck, which are recorded even if they repeat a label.

        A file that also repeats labels of other rows predates the assignment, so its repeats are no rechecks.
        """
        history = self._history
        relabeled = {
            key: entry
            for key, entry in self._entries.items()
            if entry.annotation.kind == "label" and history.has_hard_label(key[0])
        }
        pending = self._assignments.list_pending() if relabeled else []
        if not (
            assigned := self._assignments.read_query_times(
                each.row for each in pending if each.kind == "recheck"
            )
        ):
            return
        repeats = {
            key
            for key, entry in relabeled.items()
            if _is_repeat(entry.annotation, history.get_annotations(key[0]))
        }
        is_stale = not self._options.overrule and any(
            row not in assigned and not history.state.is_annotated_since(row, min(assigned.values()))
            for row, _ in repeats
        )
        for key, entry in relabeled.items():
            if key[0] in assigned and is_stale and key in repeats:
                self._notes.add(
                    entry.location,
                    f"id {quote_text(entry.id)} stays out for a second look, as this file repeats older answers; "
                    "pass --overrule if it has had one",
                )
            elif key[0] in assigned:
                self._entries[key] = entry._replace(annotation=entry.annotation._replace(kind="recheck"))

    def _drop_stale_checks(self) -> None:
        """Drop the checks that repeat a training label, if the file also repeats labels outside the sample."""
        state = self._history.state
        repeats = {
            key: entry
            for key, entry in self._entries.items()
            if _is_repeat(entry.annotation, state.get_track(key[0], check=False))
        }
        if all(entry.annotation.kind == "check" for entry in repeats.values()):
            return
        for key, (location, id, annotation) in repeats.items():
            if annotation.kind == "check":
                del self._entries[key]
                if not state.get_track(annotation.row, check=True):
                    self._notes.add(
                        location,
                        f"id {quote_text(id)} still needs its check, as these answers repeat older labels; "
                        "teach the checks on their own",
                    )

    def _check_reformatted_ids(self, entries: list[_Entry]) -> None:
        """Detect an answer for id 7 when 007 was assigned, in a project that has both."""
        numeric = [(entry, parse_spreadsheet_number(entry.id)) for entry in entries if entry.location]
        if all(number is None for _, number in numeric):
            return
        pending = set(self._assignments.list_pending_rows())
        absent_rows = sorted(pending - {row for row, _ in self._record_counts})
        absent_ids = [self._transaction.read_item(row)[0] for row in absent_rows]
        originals = {
            number: id for id in absent_ids for number in spreadsheet_coercion.list_coerced_numbers(id)
        }
        for (location, id, annotation), number in numeric:
            is_pending = annotation.row in pending
            if number in originals and (
                not is_pending or self._record_counts[annotation.row, annotation.annotator] > 1
            ):
                original = quote_text(originals[number])
                problem = (
                    f"is repeated, and {original} is missing"
                    if is_pending
                    else f"is not pending, but {original} is"
                )
                self._errors.add(
                    location,
                    f"id {quote_text(id)} {problem}: {spreadsheet_coercion.describe_reformatting(originals[number], id)}; "
                    f"{spreadsheet_coercion.KEEP_AS_TEXT}; or release {original} if {quote_text(id)} is meant",
                )

    def _check_concurrent_answers(self, entry: _Entry) -> None:
        """Reject an adjudication that would discard another annotator's answer which its author has not seen.

        With ``as_of``, that is any later answer. A file has no such time, so it is any other adjudication.
        """
        annotation, as_of = entry.annotation, self._options.as_of
        for vote in reversed(select_votes(self._get_track(annotation)).values()):
            is_unseen = vote.settles and not self._options.overrule if as_of is None else vote.change > as_of
            if (
                is_unseen
                and vote.annotator != annotation.annotator
                and vote.value not in (None, annotation.value)
            ):
                author = quote_text(vote.annotator) if vote.annotator else "someone else"
                advice = "pass --overrule to replace that" if as_of is None else "look at it again"
                action = "settled" if vote.settles else "answered"
                self._errors.add(
                    entry.location,
                    f"{author} has {action} id {quote_text(entry.id)} as {_format_label(vote)}; {advice}",
                )
                return

    def _should_record(self, entry: _Entry) -> bool:
        """Return whether to record an answer that is not a no-op, and note a correction."""
        location, id, annotation = entry
        is_recheck = annotation.kind == "recheck"
        if (is_recheck and annotation.value is None) or self._is_no_op(annotation):
            return True
        track, replaced = self._get_track(annotation), self._find_replaced_label(annotation)
        if not (self._options.overrule or annotation.settles or is_recheck):
            if _is_repeat(annotation, track):
                current = replaced or compute_consensus(track, self._history.codec)
                if current.tied or not _is_same_label(current, annotation):
                    outcome = (
                        "disputed" if current.tied else f"corrected to {_format_label(current)}, which stays"
                    )
                    self._notes.add(
                        location,
                        f"{_format_label(annotation)} for id {quote_text(id)} was taught before and has since been "
                        f"{outcome}; pass --overrule to change it back",
                    )
                return False
            if annotation.value is None and replaced is not None and replaced.value is not None:
                self._notes.add(
                    location,
                    f"id {quote_text(id)} is skipped here but has the label {quote_text(replaced.value)}, "
                    "which stays; pass --overrule to take it away",
                )
                return False
        if replaced is not None and not _is_same_label(replaced, annotation):
            change = f"from {_format_label(replaced)} to {_format_label(annotation)}"
            self._notes.add(location, f"id {quote_text(id)} changes {change}")
        return True

    def _get_track(self, annotation: Annotation) -> list[Annotation]:
        return self._history.state.get_track(annotation.row, check=annotation.kind == "check")

    def _is_requested_again(self, annotation: Annotation) -> bool:
        """Return whether this answers an open recheck or check, so that it counts even if it is a repeat."""
        kind = annotation.kind
        return kind == "recheck" or (
            kind == "check" and self._assignments.find_open_kind(annotation.row) is not None
        )

    def _find_replaced_label(self, annotation: Annotation) -> Consensus | None:
        """Return the annotator's own label or, for an annotation that supersedes all others, the row's."""
        if not (track := self._get_track(annotation)):
            return None
        if annotation.settles or not annotation.annotator:
            consensus = compute_consensus(track, self._history.codec)
            return None if consensus.tied else consensus
        own = select_votes(track).get(annotation.annotator)
        return None if own is None else Consensus(own.value, own.weight)

    def _is_no_op(self, annotation: Annotation) -> bool:
        """Return whether an annotation changes nothing. One that resolves a disagreement is a change."""
        if (replaced := self._find_replaced_label(annotation)) is None or not _is_same_label(
            replaced, annotation
        ):
            return False
        if annotation.value is None or (annotation.annotator and not annotation.settles):
            return True
        track = self._get_track(annotation)
        is_unanimous = all(each.value in (annotation.value, None) for each in select_votes(track).values())
        return is_unanimous and (track[-1].settles or not annotation.settles)
