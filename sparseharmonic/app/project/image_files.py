"""A project's image files. They are not copied: a row's id is its file's path relative to a root directory."""

import os
from bisect import bisect_right
from pathlib import Path

from sparseharmonic._utils.logging import log
from sparseharmonic.app.io.text import format_count, has_controls, normalize_unicode
from sparseharmonic.app.storage.store import ProjectStore
from sparseharmonic.app.storage.transaction import Transaction

MAX_LOGGED_FILES = 10

type Roots = list[tuple[int, Path]]  # (first row, root directory)


def find_image_path(store: ProjectStore, row: int) -> Path | None:
    """Return the image file of ``row``, or None if the row or the file does not exist."""
    with store.open_transaction() as transaction:
        roots = _read_roots(transaction, store.directory)
        if not roots or not 0 <= row < transaction.count_rows():
            return None
        path = _build_path(transaction, roots, row)
    return path if path.is_file() else None


def add_root(transaction: Transaction, project_directory: Path, first_row: int, root: Path) -> None:
    """Store the root of the images from ``first_row`` on, both absolute and relative to the project."""
    directory = project_directory.resolve()
    relative = os.path.relpath(root, directory) if root.drive == directory.drive else root
    entry = {"first_row": first_row, "root": str(root), "relative": Path(relative).as_posix()}
    transaction.write_setting("pictures", [*(transaction.read_setting("pictures") or []), entry])


def list_image_ids(directory: Path) -> list[str]:
    """Return the ids of the images below ``directory``, and log the files that are skipped."""
    from sparseharmonic.app.embeddings import list_images

    names, skipped = list_images(directory)
    ids: dict[str, str] = {}
    for name in names:
        if has_controls(name) or name != name.strip():
            skipped[name] = "its name starts with a space or holds a control character; rename it"
        elif ids.setdefault(normalize_unicode(name), name) != name:
            skipped[name] = "another image's name differs only in Unicode normalization"
    for name in list(skipped)[:MAX_LOGGED_FILES]:
        log.warning("left out %s: %s", directory / name, skipped[name])
    if len(skipped) > MAX_LOGGED_FILES:
        remainder = format_count(len(skipped) - MAX_LOGGED_FILES, "other file")
        log.warning("also left out %s in %s", remainder, directory)
    if not ids:
        raise ValueError(f"{directory} holds no images whose names can serve as ids")
    return list(ids.values())


def list_new_images(store: ProjectStore, directory: Path) -> tuple[Path, list[str]]:
    """Return a root and, relative to it, the ids of the images in ``directory`` that the project lacks."""
    resolved = directory.resolve()
    paths = [resolved / id for id in list_image_ids(directory)]
    with store.open_transaction() as transaction:
        roots = _read_roots(transaction, store.directory)
        known_roots = sorted({root for _, root in roots}, reverse=True)  # A directory precedes its parents.

        def is_stored(path: Path) -> bool:
            ids = (path.relative_to(root).as_posix() for root in known_roots if path.is_relative_to(root))
            rows = (row for row in map(transaction.find_row, ids) if row is not None)
            return any(_build_path(transaction, roots, row) == path for row in rows)

        new_paths = [path for path in paths if not is_stored(path)]
        if not new_paths:
            raise ValueError(f"the project has all the images in {directory} already")
        if stored_count := len(paths) - len(new_paths):
            log.info("the project has %s in %s already", format_count(stored_count, "image"), directory)
        # If an id such as 001.jpg is taken, all new ids are prefixed with the directory's name.
        for root in [*filter(resolved.is_relative_to, known_roots), resolved, resolved.parent]:
            ids = [path.relative_to(root).as_posix() for path in new_paths]
            if all(transaction.find_row(id) is None for id in ids):
                break
    return root, ids


def _read_roots(transaction: Transaction, project_directory: Path) -> Roots:
    """Use a root's relative path if its absolute path is gone, as after moving the project with its images."""
    roots = []
    for entry in transaction.read_setting("pictures") or []:
        root = Path(entry["root"])
        root = root if root.is_dir() else (project_directory / entry["relative"]).resolve()
        roots.append((entry["first_row"], root))
    return roots


def _build_path(transaction: Transaction, roots: Roots, row: int) -> Path:
    _, root = roots[bisect_right(roots, row, key=lambda entry: entry[0]) - 1]
    return root / transaction.read_item(row)[0]
