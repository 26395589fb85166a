"""The user's options for reading files."""

from dataclasses import dataclass
from typing import Literal

from sparseharmonic.preprocessing.number_parsing import NumberFormat


@dataclass(frozen=True)
class ReadOptions:
    """Properties of a file that cannot always be inferred from its content.

    Attributes
    ----------
    encoding : str, optional
        The text encoding. The default is UTF-8.
    decimal_comma, decimal_point : bool
        Declare the decimal mark, which resolves numbers such as ``1.020`` and ``1,020``.
    skip_rows : int, optional
        The number of lines above the header of a CSV file or a worksheet.
    quoting : {"standard", "none"}, optional
        Whether quotation marks in a CSV file enclose cells, or are ordinary characters.
    """

    encoding: str | None = None
    decimal_comma: bool = False
    decimal_point: bool = False
    skip_rows: int | None = None
    quoting: Literal["standard", "none"] | None = None

    def __post_init__(self) -> None:
        if self.decimal_comma and self.decimal_point:
            raise ValueError("decimal_comma and decimal_point are mutually exclusive")
        if self.skip_rows is not None and (not isinstance(self.skip_rows, int) or self.skip_rows < 0):
            raise ValueError(f"skip_rows must be a non-negative integer, got {self.skip_rows!r}")
        if self.quoting not in (None, "standard", "none"):
            raise ValueError(f"quoting must be 'standard' or 'none', got {self.quoting!r}")

    @property
    def number_format(self) -> NumberFormat:
        return NumberFormat("," if self.decimal_comma else "." if self.decimal_point else None)


DEFAULT_OPTIONS = ReadOptions()
