"""Short text and HTML representations of results."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from numbers import Integral, Real
from typing import Any

MAX_TABLE_ROWS = 30


def format_value(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return f"{value:,}" if isinstance(value, Integral) else f"{float(value):.4g}"


def format_interval(value: float | None, low: float | None, high: float | None) -> str:
    bounds = f"{low:.1%} to {high:.1%}"
    return bounds if value is None else f"{value:.1%} ({bounds})"


def format_repr(name: str, fields: Mapping[str, Any]) -> str:
    """Return ``name(field=value, ...)``, with floats rounded to four significant digits."""
    values = (f"{value:.4g}" if isinstance(value, float) else repr(value) for value in fields.values())
    return f"{name}({', '.join(map('='.join, zip(fields, values, strict=True)))})"


def render_fields(caption: str, fields: Mapping[str, Any]) -> str:
    """Return an HTML table with one row for each field. All text is escaped."""
    return render_table(caption, (), list(fields.items()))


def render_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Return an HTML table of the first ``MAX_TABLE_ROWS`` rows. All text is escaped."""
    lines = [_render_row("th", header)] if header else []
    lines += [_render_row("td", row) for row in rows[:MAX_TABLE_ROWS]]
    if len(rows) > MAX_TABLE_ROWS:
        lines.append(_render_row("td", [f"… {len(rows) - MAX_TABLE_ROWS:,} more rows"]))
    return f"<table><caption>{escape(caption)}</caption>{''.join(lines)}</table>"


def _render_row(tag: str, values: Iterable[Any]) -> str:
    cells = (f'<{tag} style="text-align: left">{escape(format_value(value))}</{tag}>' for value in values)
    return f"<tr>{''.join(cells)}</tr>"
