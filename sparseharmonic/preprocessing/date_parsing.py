"""Parsing of dates written as text, with pandas."""

import re
from typing import Any

import numpy as np

from sparseharmonic._utils.typing import FloatArray

ISO_FORMAT = "ISO8601"
POSIX_FIRST_YEAR = 1969  # ``%y`` is read as a year from 1969 to 2068.
# The latest two-digit year of a column is placed in the century that starts here.
MIN_LAST_YEAR = 1950
MIN_DAY_COUNT = 20  # A field with fewer distinct values is not suspected of being the day.

_DATE_FORMATS = [
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y"),
    *("%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %b %y", "%d %B %Y", "%d%b%Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y", "%a, %d %b %Y", "%A, %B %d, %Y", "%b-%y", "%b %Y", "%B %Y"),
    *("%Y-%m-%d", "%Y/%m/%d", "%Y-%b-%d", "%d/%b/%Y", "%A, %d %B %Y", "%a %b %d %Y", "%m/%Y"),
]  # fmt: skip
TIME_FORMATS = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"]
_TIME_SUFFIXES = [
    "",
    *(f" {time}" for time in TIME_FORMATS),
    " %H:%M:%S.%f",
    " %H:%M:%S %z",
    " %I:%M:%S %p %z",
]
_FORMATS = [
    ISO_FORMAT,
    *(date + suffix for date in _DATE_FORMATS for suffix in _TIME_SUFFIXES),
    *(f"{date}, {time}" for date in _DATE_FORMATS for time in TIME_FORMATS),
    *("%a %b %d %H:%M:%S %z %Y", "%a %b %d %H:%M:%S %Y"),
    *TIME_FORMATS,
]
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PREFIX = re.compile(
    rf"\d{{4}}[-/.](\d|{_MONTH})|\d\d?([-/.])\d\d?[-/.]\d\d|\d\d?/\d{{4}}|\d\d?:\d\d"
    rf"|([a-z]+day, |[a-z]{{3}},? )?(\d\d?[-/ ]?)?{_MONTH}[-/ ]?\d"
)
# A time zone at the end of a time, such as EST or GMT+1.
_ZONE_NAME = re.compile(r"(?<=[\dM]) (UTC|[A-Z]{1,4}T)(?:([-+])(\d\d?):?(\d\d)?)?$")
_MERIDIEM = re.compile(r"(?<=\d)(?=[AP]M\b)")


def parse_dates(texts: Any, date_format: str, first_year: int = POSIX_FIRST_YEAR) -> FloatArray:
    """Return seconds since 1970, with NaN for texts that do not match ``date_format``.

    A two-digit year is placed in the century that starts with ``first_year``. A time zone's offset applies, but
    its name is ignored.
    """
    texts = list(map(_normalize_time, texts))
    times = _to_datetime64(np.array(texts, dtype=object), date_format)
    if "%y" in date_format:
        months = times.astype("datetime64[M]")
        years = np.where(np.isnat(months), 0, months.astype(np.int64)) // 12 + 1970
        times = months - (1200 * ((years - first_year) // 100)).astype("timedelta64[M]") + (times - months)
    return _to_seconds(times)


def convert_to_seconds(timestamps: Any) -> FloatArray:
    """Return timestamps as seconds since 1970. Those without a time zone are taken as UTC."""
    return _to_seconds(_to_datetime64(timestamps, None))


def parse_with_best_formats(texts: Any) -> dict[str, FloatArray]:
    """Return the seconds under each format that parses the most distinct lower-case ``texts``, and over half."""
    present = texts[texts != ""]
    sample = [text for text in present[:100] if _DATE_PREFIX.match(text)]
    if 2 * len(sample) <= len(present[:100]):
        return {}
    absent_punctuation = set("-/.,:") - set("".join(sample))
    results, counts = {}, {}
    for date_format in filter(absent_punctuation.isdisjoint, _FORMATS):
        if np.isfinite(parse_dates(sample, date_format)).any():
            results[date_format] = parse_dates(texts, date_format)
            counts[date_format] = np.isfinite(results[date_format]).sum()
            if date_format == ISO_FORMAT and counts[date_format] == len(present):
                break
    return {each: results[each] for each in counts if counts[each] == max(counts.values()) > len(present) / 2}


def has_several_zones(texts: Any) -> bool:
    """Return whether ``texts`` name several time zones. Names with one initial, such as EST and EDT, are one zone."""
    matches = (_ZONE_NAME.search(text.upper()) for text in texts if text[-1:].isalpha())
    return len({match[1].replace("GMT", "UTC")[0] for match in matches if match}) > 1


def may_start_with_year(texts: Any, date_format: str, seconds: FloatArray) -> bool:
    """Return whether the two-digit years are more probably days: many values from 01 to 31, after few first fields."""
    years = _list_years(seconds)
    if (
        not re.match("%d.%m", date_format)
        or len(years) < MIN_DAY_COUNT
        or years[0] < 2001
        or years[-1] > 2031
    ):
        return False
    swapped_format = date_format.replace("%y", "%d").replace("%d", "%y", 1)
    return 2 * len(_list_years(parse_dates(texts, swapped_format))) < len(years)


def infer_first_year(seconds: FloatArray) -> int | None:
    """Return the start of the century in which these two-digit years span the shortest period.

    Return None unless the gap before that period is at least twice as long as any gap within it.
    """
    years = _list_years(seconds)
    gaps = np.diff(years, append=years[0] + 100)
    if len(gaps) > 1 and gaps.max() < 2 * np.sort(gaps)[-2]:
        return None
    last_year = (years[gaps.argmax()] - MIN_LAST_YEAR) % 100 + MIN_LAST_YEAR
    return int(last_year + gaps.max() // 2 - 99)


def _list_years(seconds: FloatArray) -> Any:
    """Return the distinct years, in increasing order."""
    times = seconds[np.isfinite(seconds)].astype(np.int64).astype("datetime64[s]")
    return np.unique(times.astype("datetime64[Y]")).astype(np.int64) + 1970


def _normalize_time(text: str) -> str:
    """Return upper-case text with a space before AM or PM, and a time zone reduced to its offset, if any."""
    if not (text := text.upper())[-1:].isalpha() and "GMT" not in text and "UTC" not in text:
        return text
    text = _ZONE_NAME.sub(lambda zone: f" {zone[2]}{zone[3]:0>2}{zone[4] or '00'}" if zone[2] else "", text)
    return _MERIDIEM.sub(" ", text)


def _to_datetime64(values: Any, date_format: str | None) -> Any:
    import pandas as pd

    times = pd.DatetimeIndex(pd.to_datetime(values, format=date_format, errors="coerce", utc=True))
    return times.tz_localize(None).to_numpy("datetime64[us]")


def _to_seconds(times: Any) -> FloatArray:
    return np.asarray((times - np.datetime64(0, "us")) / np.timedelta64(1, "s"))
