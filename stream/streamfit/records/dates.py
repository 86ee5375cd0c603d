"""Dates and times as people write them.

Texts that differ only in their digits are laid out alike, and a column has few such patterns. So
each pattern is matched once, and the digits are then read from the places that it gave.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa

from streamfit.arrays import Bytes, Codes, Floats, Ints, frozen
from streamfit.compiled.jit import kernel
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
_NUMBERS = "year", "month", "day", "hour", "minute", "second", "fraction", "east", "east_minutes"
_AS_PATTERN = bytes.maketrans(b"123456789", b"0" * 9)
_LONGEST = 200  # bytes
_NO_DATE = (0,) * (2 * len(_NUMBERS) + 5)  # has the month 0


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
    layouts = np.array([_layout(p[:_LONGEST], day_first) for p in encoded.dictionary.to_pylist()])
    which, numbers = encoded.indices.to_numpy(), np.empty((len(_NUMBERS), len(text)), np.int32)
    starts = np.frombuffer(offsets, np.int64)[text.offset :]
    _read_numbers(frozen(np.frombuffer(data, np.uint8)), frozen(starts), which, layouts, numbers)
    return _seconds(numbers, layouts[:, 2 * len(_NUMBERS) :].T.take(which, axis=1))


@lru_cache(2**14)
def _layout(pattern: bytes, day_first: bool | None) -> tuple[int, ...]:
    """The start and end of each number, and then the five things that `_seconds` calls `stated`."""
    for form in _FORMS_BY_ORDER[day_first] if len(pattern) < _LONGEST else ():
        if match := re.fullmatch(rf"\s*{form}\s*".encode(), pattern.lower()):
            words = {name: word.decode() for name, word in match.groupdict(b"").items()}
            name, zone = words.get("name"), words["zone"]
            if name not in (None, *_MONTHS) or zone not in _ZONES:
                break
            spans = (match.span(number) if number in words else (0, 0) for number in _NUMBERS)
            return (
                *(edge for span in spans for edge in span),
                _MONTHS.index(name) + 1 if name else 0,
                ["", "am", "pm"].index(words["half"]),
                _ZONES[zone],
                -1 if words["sign"] == "-" else 1,
                10 ** (9 - len(words["fraction"])),
            )
    return _NO_DATE


@kernel(checked=False)
def _read_numbers(text: Bytes, starts: Ints, which: Codes, layouts: Ints, numbers: Codes) -> None:
    for row in range(len(which)):
        layout, start = layouts[which[row]], starts[row]
        for part in range(len(numbers)):
            number = 0
            at, end = start + layout[2 * part], start + layout[2 * part + 1]
            while at < end:
                number, at = 10 * number + text[np.uint64(at)] - ord("0"), at + 1
            numbers[part, row] = number


def _seconds(numbers: Codes, stated: Ints) -> Floats:
    year, month, day, hour, minute, second, fraction, east_hours, east_minutes = numbers
    named_month, half, zone_hours, sign, nanoseconds = stated
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)  # as in POSIX
    month = month + named_month
    months = (year - 1970) * 12 + month - 1
    every = np.arange(months.min(), months.max() + 2).astype("datetime64[M]")
    firsts = every.astype("datetime64[D]").view(np.int64)
    months -= months.min()
    days = firsts[months] + day - 1
    east = sign * (east_hours * 60 + east_minutes) + zone_hours * 60
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (days < firsts[months + 1])
    is_real &= (hour * 3600 + minute * 60 + second + (fraction > 0) <= 86400) & (minute < 60)
    is_real &= (second < 61) & (abs(east) <= 14 * 60) & ((half == 0) | (hour <= 12))
    hour = np.where(half == 0, hour, hour % 12 + 12 * (half - 1))
    whole = days * 86400 + hour * 3600 + (minute - east) * 60 + second
    return np.where(is_real, (whole * 1e6 + fraction * nanoseconds / 1e3) / 1e6, np.inf)
