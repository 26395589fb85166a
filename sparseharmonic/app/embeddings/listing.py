"""Finding the images in a directory and its subdirectories."""

import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from sparseharmonic.app.embeddings.image_loading import FORMATS

MAX_FILE_COUNT = 10_000_000

_SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}


class Listing(NamedTuple):
    """The contents of a directory. The image with the id ``name`` is at ``directory / name``."""

    ids: list[str]
    """The images' paths within the directory, with forward slashes, sorted."""
    skipped: dict[str, str]
    """Everything else that is not hidden, with the reason."""


def list_images(directory: str | os.PathLike[str]) -> Listing:
    """List the files under ``directory`` that have an image suffix. None of them is opened.

    Names that start with a dot are ignored. Links are followed, but no directory is listed twice.
    """
    ids, skipped, visited = [], {}, set()
    queue = deque([""])
    while queue:
        prefix = queue.popleft()
        real_path = os.path.realpath(Path(directory, prefix))
        if real_path in visited:
            skipped[prefix] = "it leads to a directory that is listed already"
            continue
        visited.add(real_path)
        subdirectories = []
        try:
            with os.scandir(Path(directory, prefix)) as entries:
                for entry in entries:
                    name = prefix + entry.name
                    if entry.name.startswith("."):
                        continue
                    if (readable := name.encode(errors="replace").decode()) != name:
                        skipped[readable] = "its name is not valid Unicode"
                    elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                        subdirectories.append((f"{name}/", entry.is_symlink()))
                    elif os.path.splitext(name)[1].lower() in _SUFFIXES:
                        ids.append(name)
                    else:
                        skipped[name] = "its suffix is not that of a supported image format"
                    if len(ids) + len(skipped) > MAX_FILE_COUNT:
                        raise ValueError(
                            f"{directory} is above the limit of {MAX_FILE_COUNT:,} files; use a sample"
                        )
        except OSError as error:
            if not prefix:
                raise
            skipped[prefix] = f"it cannot be read ({error.strerror})"
        for name, is_link in sorted(subdirectories):
            # Symlinks are visited last, so that an image's id is its real path where possible.
            (queue.append if is_link else queue.appendleft)(name)
    if not ids:
        example = f"; {min(skipped)} is not one" if skipped else ""
        raise ValueError(f"{directory} holds no images ({' '.join(sorted(_SUFFIXES))}){example}")
    return Listing(sorted(ids), dict(sorted(skipped.items())))
