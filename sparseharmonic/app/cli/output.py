"""Writing sheets, Label Studio tasks, exports and reports to stdout or to a file."""

import json
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io import label_studio, writers
from sparseharmonic.app.io.label_codecs import CLASSES, LabelCodec
from sparseharmonic.app.io.sources import get_suffix, open_table
from sparseharmonic.app.io.workbook import import_openpyxl
from sparseharmonic.app.project import Item, Suspect

_SHEET_SUFFIXES = (*writers.CSV, ".xlsx")
_EXPORT_EXTRA_COLUMNS = ({"source"}, {"unfamiliar"}, {"source", "unfamiliar"})


def check_new_sheet(path: Path | None, *, allow_json: bool = True) -> None:
    """Raise if ``path`` cannot be written, or exists and so may hold answers."""
    _check_output_path(path, (*_SHEET_SUFFIXES, ".json") if allow_json else _SHEET_SUFFIXES)
    if path is not None and path.exists():
        raise FileExistsError(f"{path} exists and may hold answers; choose another name or remove it")


def check_export(path: Path | None, shown: Collection[str] = ()) -> None:
    """Raise unless ``path`` is new, empty, or an earlier output of ``export`` or ``predict``.

    Such an output may have the project's ``shown`` columns. Any other column is user data.
    """
    _check_output_path(path, writers.SUFFIXES)
    if path is not None and path.exists() and path.stat().st_size:
        with suppress(ValueError), open_table(path, [["id"], ["label"]]) as table:
            output_columns = [
                title
                for title in table.columns
                if title.removeprefix("shown ") not in shown and title not in shown
            ]
            extra_columns = set(output_columns[3:])
            if (
                output_columns[:3] == ["id", "label", "confidence"]
                and extra_columns - {"certified", "low", "high"} in _EXPORT_EXTRA_COLUMNS
            ):
                return
        raise FileExistsError(f"{path} exists and is not an earlier export; choose another name or remove it")


def check_report(path: Path) -> None:
    """Raise unless ``path`` is new, empty, or an earlier report."""
    from sparseharmonic.app.project.report import REPORT_PREFIX

    _check_output_path(path, (".html", ".htm"))
    if path.exists():
        with path.open("rb") as stream:
            if stream.read(len(REPORT_PREFIX)) not in (b"", REPORT_PREFIX.encode()):
                raise FileExistsError(
                    f"{path} exists and is not an earlier report; choose another name or remove it"
                )


def _check_output_path(path: Path | None, suffixes: Sequence[str]) -> None:
    if path is None:
        return
    if get_suffix(path) not in suffixes:
        raise ValueError(f"{path}: the name must end in one of {', '.join(filter(None, suffixes))}")
    if get_suffix(path) == ".xlsx":
        import_openpyxl()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no directory {path.parent}")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is not a regular file; omit --out to write to stdout")


def is_label_studio_format(file_format: str | None, path: Path | None) -> bool:
    return file_format == "label-studio" or (file_format is None and get_suffix(path) == ".json")


def write_items(
    items: Sequence[Item],
    shown: Sequence[str],
    file_format: str | None,
    path: Path | None,
    classes: Sequence[str] = (),
    codec: LabelCodec = CLASSES,
) -> None:
    if is_label_studio_format(file_format, path):
        if get_suffix(path) == ".xlsx":
            raise ValueError(f"{path}: Label Studio's tasks are JSON, so end the name in .json")
        write_text(json.dumps(label_studio.build_tasks(items, codec), indent=2) + "\n", path)
    else:
        rows = ([item.id, *item.shown.values(), item.suggestion, item.confidence, None] for item in items)
        _write_sheet(["id", *shown, "suggestion", "confidence", "label"], rows, path, classes)


def write_suspects(
    suspects: Sequence[Suspect], shown: Sequence[str], path: Path | None, classes: Sequence[str] = ()
) -> None:
    rows = (
        [suspect.id, *suspect.shown.values(), suspect.given, suspect.suggestion, suspect.doubt, None]
        for suspect in suspects
    )
    _write_sheet(["id", *shown, "given", "suggestion", "doubt", "label"], rows, path, classes)


def write_text(text: str, path: Path | None) -> None:
    with _open_destination(path, "utf-8") as stream:
        stream.write(text)


def write_labels(table: Any, path: Path | None) -> None:
    """Write a data frame to ``path``, or to stdout."""
    writers.write_chunks([table], sys.stdout if path is None else path)
    _finish_output(path)


def _write_sheet(
    header: Sequence[str], rows: writers.Rows, path: Path | None, classes: Sequence[str]
) -> None:
    if path is not None and get_suffix(path) == ".xlsx":
        with writers.open_output_file(path) as binary:
            writers.write_workbook(binary, header, rows, classes)
        _finish_output(path)
    else:
        # Excel needs the byte-order mark to detect UTF-8.
        with _open_destination(path, "utf-8-sig") as stream:
            writers.write_csv(stream, header, rows)


@contextmanager
def _open_destination(path: Path | None, encoding: str) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
    else:
        with writers.open_text_output(path, encoding) as stream:
            yield stream
    _finish_output(path)


def _finish_output(path: Path | None) -> None:
    if path is None:
        sys.stdout.flush()
    else:
        log.info("wrote %s", path)
