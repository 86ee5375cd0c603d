"""Dates and times as people write them.

Texts that differ only in their digits are laid out alike, and a column has few such patterns. So
each pattern is matched once, which says what each digit is worth to the year, the month and so on.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa

from streamfit.arrays import Codes, Floats
from streamfit.records.columns import plain_text

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# Hours east of Greenwich. Abbreviations with several meanings, such as CST and IST, are left out.
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_YEAR, _DAY = r"(?P<year>\d{4})", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH_NAME, _WEEKDAY = r"(?P<name>[a-z]{3})[a-z]*\.?", r"(?:[a-z]+,? +)?"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)"
    r"(?:[.,](?P<fraction>\d{1,9})\d*)?)?)?"
    r" ?(?P<half>[ap]m)? ?"
    r"(?P<zone>[a-z]*) ?(?:(?P<sign>[+-])(?P<east>\d\d?):?(?P<east_minutes>\d\d)?)?"
    r"(?: ?[\[(][ -~]*[\])])?"
)
_THEN_CLOCK = rf"(?:(?:,? +|[t_:]| at ){_CLOCK})?"
_FORMS = (
    rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_THEN_CLOCK}",  # 2026/1/31 9:05 pm
    rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)[t_ ]{_CLOCK}",  # 20260131T210500Z
    rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH_NAME}[-/, ]*{_YEAR}{_THEN_CLOCK}",  # Sat, 31 Jan 2026 21:05
    rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY},? +{_YEAR}{_THEN_CLOCK}",  # January 31st, 2026 9:05 pm
    rf"{_WEEKDAY}{_MONTH_NAME} +{_DAY} +{_CLOCK} +{_YEAR}",  # Sat Jan 31 21:05:00 UTC 2026
    rf"{_DAY}-{_MONTH_NAME}-(?P<year>\d\d){_THEN_CLOCK}",  # 31-Jan-26
)
# 01/02/2026 can mean two things. Which comes first is for the source of the records to say.
_NUMBERED = rf"(?P<%s>\d\d?)[-/.](?P<%s>\d\d?)[-/.](?P<year>\d{{4}}|\d\d){_THEN_CLOCK}"
_FORMS_BY_ORDER = {
    None: _FORMS,
    True: (_NUMBERED % ("day", "month"),),
    False: (_NUMBERED % ("month", "day"),),
}
# The fraction is in nanoseconds and east in minutes. The half is 1 for am, 2 for pm, or 0.
_PARTS = "year", "month", "day", "hour", "minute", "second", "fraction", "east", "half"
_AS_PATTERN = bytes.maketrans(b"123456789", b"0" * 9)
_LONGEST = 200  # bytes


def written_seconds(text: pa.Array, day_first: bool | None = None) -> Floats:
    """Seconds since the epoch; infinite where the text is no date.

    Given `day_first`, it reads dates such as 01/02/2026, and no others.

    >>> written_seconds(pa.array(["1970/1/2 12:01 AM", "2 Jan 1970 01:00 +0100", "1970-02-30"]))
    array([86460., 86400.,    inf])
    """
    if not len(text):
        return np.zeros(0)
    text = plain_text(text).fill_null("")
    _, offsets, data = text.buffers()
    buffers = [None, offsets, pa.py_buffer(bytes(data).translate(_AS_PATTERN))]
    patterns = pa.Array.from_buffers(pa.large_binary(), len(text), buffers, 0, text.offset)
    encoded = patterns.dictionary_encode()
    which = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
    order, counts = which.argsort(kind="stable"), np.bincount(which).tolist()
    codes = np.frombuffer(text.take(order).buffers()[2], np.uint8)
    parts, row = np.zeros((len(_PARTS), len(text))), 0
    for pattern, count in zip(encoded.dictionary.to_pylist(), counts, strict=True):
        alike, codes = np.split(codes, [count * len(pattern)])
        if len(pattern) <= _LONGEST and (layout := _layout(pattern, day_first)):
            worth, stated = layout
            parts[:, row : row + count] = worth @ (alike.reshape(count, -1) - ord("0")).T + stated
        row += count
    seconds = np.empty(len(text))
    seconds[order] = _seconds(parts.astype(np.int32))
    return seconds


@lru_cache(2**12)
def _layout(pattern: bytes, day_first: bool | None) -> tuple[Floats, Floats] | None:
    """For each part of a date, what each digit is worth, and what the pattern's words add."""
    forms = (rf"\s*{form}\s*".encode() for form in _FORMS_BY_ORDER[day_first])
    if not (match := next(filter(None, (re.fullmatch(f, pattern.lower()) for f in forms)), None)):
        return None
    words = {name: word.decode() for name, word in match.groupdict(b"").items()}
    if words.get("name", "jan") not in _MONTHS or words["zone"] not in _ZONES:
        return None

    def worth(group: str) -> Floats:
        start, end = match.span(group) if words.get(group) else (0, 0)
        places = np.zeros(len(pattern))
        places[start:end] = 10 ** np.arange(end - start)[::-1]
        return places

    worths = {part: worth(part) for part in _PARTS[:-1]}
    worths["fraction"] *= 10 ** (9 - len(words["fraction"]))
    worths["east"] = (60 * worths["east"] + worth("east_minutes")) * int(words["sign"] + "1")
    worths["half"] = np.zeros(len(pattern))
    stated = {
        "month": _MONTHS.index(words["name"]) + 1 if "name" in words else 0,
        "east": 60 * _ZONES[words["zone"]],
        "half": ["", "am", "pm"].index(words["half"]),
    }
    return np.array([*worths.values()]), np.array([[stated.get(part, 0)] for part in _PARTS])


def _seconds(parts: Codes) -> Floats:
    year, month, day, hour, minute, second, fraction, east, half = parts
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)  # as in POSIX
    months = (year - 1970) * 12 + month - 1
    every = np.arange(months.min(), months.max() + 2).astype("datetime64[M]")
    firsts = every.astype("datetime64[D]").view(np.int64)
    months -= months.min()
    days = firsts[months] + day - 1
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (days < firsts[months + 1])
    is_real &= (hour * 3600 + minute * 60 + second + (fraction > 0) <= 86400) & (minute < 60)
    is_real &= (second < 61) & (abs(east) <= 14 * 60) & ((half == 0) | (hour <= 12))
    hour = np.where(half == 0, hour, hour % 12 + 12 * (half - 1))
    whole = days * 86400 + hour * 3600 + (minute - east) * 60 + second
    return np.where(is_real, (whole * 1e6 + fraction / 1e3) / 1e6, np.inf)
