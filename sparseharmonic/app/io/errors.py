"""The errors in one input, collected so that they are reported together."""

MAX_REPORTED_ERRORS = 10


class InputErrors:
    """Counts errors, and keeps the first `MAX_REPORTED_ERRORS` messages."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._messages: list[str] = []
        self.count = 0

    @property
    def is_full(self) -> bool:
        """Whether further errors will only be counted."""
        return self.count >= MAX_REPORTED_ERRORS

    def add(self, location: str, message: str) -> None:
        if not self.is_full:
            self._messages.append(f"{self._source}{', ' if location else ''}{location}: {message}")
        self.count += 1

    def __str__(self) -> str:
        omitted_count = self.count - len(self._messages)
        return "\n".join(self._messages + [f"... and {omitted_count:,} more"] * bool(omitted_count))

    def raise_if_any(self) -> None:
        """Raise ValueError if an error was added."""
        if self.count:
            raise ValueError(str(self))
