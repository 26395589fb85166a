"""Size limits of a project."""

import os
from contextlib import suppress
from pathlib import Path

MAX_ROWS = 100_000_000
MAX_FEATURES = 100_000
MAX_SPARSE_FEATURES = 100_000_000
MAX_CELL_LENGTH = 100_000_000
MAX_SHEET_ROWS = 2**20 - 1  # An Excel worksheet, less its header.

# A lower bound for the graph, the solver and one block of vectors, so that no feasible job is refused.
_BYTES_PER_ROW = 1_000
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_pool(row_count: int, feature_count: int, feature_bytes: int, *, sparse: bool = False) -> None:
    """Refuse a pool that exceeds the limits or cannot fit in memory."""
    max_features = MAX_SPARSE_FEATURES if sparse else MAX_FEATURES
    if row_count > MAX_ROWS:
        raise ValueError(f"{row_count:,} rows exceed the limit of {MAX_ROWS:,}; label a sample of the pool")
    if feature_count > max_features:
        raise ValueError(
            f"{feature_count:,} features exceed the limit of {max_features:,}; "
            "check that each row is one item, or reduce the features first"
        )
    check_memory(
        feature_bytes + row_count * _BYTES_PER_ROW, f"about {row_count:,} rows of {feature_count:,} features"
    )


def check_classes(row_count: int, class_count: int) -> None:
    """Refuse more classes than the limit, or than there is memory to keep probabilities for."""
    from sparseharmonic.likelihoods.categorical import check_class_count  # Imports SciPy.

    check_class_count(class_count, row_count)
    check_memory(
        row_count * (_BYTES_PER_ROW + 8 * class_count), f"{row_count:,} rows in {class_count:,} classes"
    )


def check_sheet(row_count: int) -> None:
    if row_count > MAX_SHEET_ROWS:
        raise ValueError(f"a workbook holds at most {MAX_SHEET_ROWS:,} rows; write a CSV or Parquet file")


def check_memory(required: int, description: str) -> None:
    """Refuse the data in ``description`` if ``required`` bytes exceed the total memory."""
    total = get_total_memory()
    if total is not None and required > total:
        raise MemoryError(
            f"{description} need at least {required / 1e9:,.1f} GB of memory and this machine has "
            f"{total / 1e9:,.1f} GB; make the job smaller or use a larger machine"
        )


def get_total_memory() -> int | None:
    """Return the bytes of memory in this machine or container, or None if the system does not report it."""
    if not hasattr(os, "sysconf"):
        return None
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # No container, or one whose limit is "max".
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    return memory
