"""Working memory that is reused from one block of columns to the next."""

from collections.abc import Callable, Hashable
from typing import Any

from sparseharmonic.backends.base import MAX_WIDTH, Array, Backend

# Each width is compiled separately.
WIDTHS = 1, MAX_WIDTH // 4, MAX_WIDTH // 2, MAX_WIDTH


class Workspace:
    """The blocks, and the functions bound to them, for ``column_count`` columns. One thread uses it at a time."""

    def __init__(self, backend: Backend, row_count: int, column_count: int) -> None:
        self.backend, self.row_count, self.column_count = backend, row_count, column_count
        self.width = next(width for width in WIDTHS if width >= column_count)
        self._cache: dict[Hashable, Any] = {}

    def allocate_block(self, dtype: Any, row_count: int | None = None) -> Array:
        return self.backend.allocate(self.row_count if row_count is None else row_count, self.width, dtype)

    def get_block(self, name: str, dtype: Any, *, zero: bool = False) -> Array:
        """Return the block with this name and dtype. Unless ``zero`` is set, it keeps its previous content."""
        if zero and (name, dtype) in self._cache:
            self.backend.fill_zero(self._cache[name, dtype])
        return self.get_cached((name, dtype), lambda: self.allocate_block(dtype))

    def get_cached[Value](self, key: Hashable, build: Callable[[], Value]) -> Value:
        if key not in self._cache:
            self._cache[key] = build()
        return self._cache[key]
