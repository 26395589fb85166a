"""JSON tables. The standard library parses them, because it keeps long integers exact and allows mixed types."""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TextIO

from sparseharmonic.app.io import limits
from sparseharmonic.app.io.options import ReadOptions
from sparseharmonic.app.io.table import Batch, Projection, Table

MAX_BLOCK_CHARACTERS = 4_000_000
_ROW_FORMAT = 'each row is an object such as {"id": "a1", "text": "..."}, in an array or on a line of its own'


def parse_json(name: str, text: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise ValueError(f"{name}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply to be a table") from None


class JsonTable(Table):
    """An array of objects, or one object on each line. Any line may add a key, so lines are read twice."""

    unit = "line"

    def __init__(self, name: str, stream: TextIO, options: ReadOptions) -> None:
        self.name, self._stream, self._array = name, stream, None
        if stream.read(1000).lstrip("\ufeff \t\r\n").startswith("["):
            limits.check_memory(os.fstat(stream.fileno()).st_size, f"the objects in {name}")
            stream.seek(0)
            self.unit, self._array = "object", parse_json(name, stream.read())
        keys: dict[str, Any] = {}
        record_count = 0
        for _, records in self._iter_blocks(256):
            keys |= dict.fromkeys(chain.from_iterable(records))
            record_count += len(records)
        if not keys:
            raise ValueError(f"{name} is empty")
        if record_count == 1 and all(map(_is_column, records[0].values())):
            raise ValueError(
                f"{name} holds one object with the whole table in it; write an object for each row, "
                "as pandas does with to_json(orient='records')"
            )
        self._keys = list(keys)
        super().__init__(name, self._keys, options)

    def check_size(self, feature_count: int) -> None:
        if feature_count:  # A float64 takes at most 24 characters.
            limits.check_memory(os.fstat(self._stream.fileno()).st_size // 3, f"the features in {self.name}")

    def iter_batches(self, projection: Projection, batch_size: int) -> Iterator[Batch]:
        keys = {index: self._keys[index] for index in projection.indices}
        for numbers, records in self._iter_blocks(batch_size):
            yield Batch(
                numbers, {index: [record.get(key) for record in records] for index, key in keys.items()}
            )

    def _iter_blocks(self, size: int) -> Iterator[tuple[Sequence[int], list[dict[str, Any]]]]:
        if self._array is None:
            blocks: Any = (
                (numbers, self._parse_lines(numbers, lines)) for numbers, lines in self._iter_lines(size)
            )
        else:
            numbers = range(1, len(self._array) + 1)
            blocks = (
                (numbers[start : start + size], self._array[start : start + size])
                for start in range(0, len(numbers), size)
            )
        for numbers, records in blocks:
            if set(map(type, records)) != {dict}:
                number = next(
                    number for number, each in zip(numbers, records, strict=True) if type(each) is not dict
                )
                raise ValueError(f"{self.name}, {self.unit} {number}: not a JSON object; {_ROW_FORMAT}")
            yield numbers, records

    def _iter_lines(self, size: int) -> Iterator[tuple[list[int], list[str]]]:
        self._stream.seek(0)
        numbers, lines, character_count = [], [], 0
        for number, line in enumerate(self._stream, start=1):
            if line := line.strip("\ufeff \t\r\n"):
                numbers.append(number)
                lines.append(line)
                if (
                    len(lines) == size
                    or (character_count := character_count + len(line)) > MAX_BLOCK_CHARACTERS
                ):
                    yield numbers, lines
                    numbers, lines, character_count = [], [], 0
        if lines:
            yield numbers, lines

    def _parse_lines(self, numbers: list[int], lines: list[str]) -> list[Any]:
        """Parse the lines in one call, and bisect them to locate an error."""
        try:
            if len(records := json.loads(f"[{',\n'.join(lines)}]")) == len(lines):
                return list(records)
            cause = "several values"
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", str(error))
        if not (half := len(lines) // 2):
            raise ValueError(f"{self.name}, line {numbers[0]}: not valid JSON ({cause}); {_ROW_FORMAT}")
        return self._parse_lines(numbers[:half], lines[:half]) + self._parse_lines(
            numbers[half:], lines[half:]
        )


def _is_column(value: Any) -> bool:
    """Return whether a value is a column or a list of rows, rather than a cell, which may be a list of numbers."""
    if isinstance(value, list):
        return len(value) > 1 and not all(isinstance(each, int | float) for each in value)
    return isinstance(value, dict)
