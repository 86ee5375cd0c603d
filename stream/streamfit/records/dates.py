"""Dates and times as people write them, in the forms that can mean only one thing.

01/02/2026 is not among them: whether the day comes first is for the source of the records to say.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Floats, Ints

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# Hours east of Greenwich. Abbreviations with several meanings, such as CST and IST, are left out.
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_YEAR, _DAY = r"(?P<year>\d{4})", r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_MONTH_NAME, _WEEKDAY = r"(?P<month>[a-z]{3})[a-z]*\.?", r"(?:[a-z]+,? +)?"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?P<half>[ap]m)? ?"
    r"(?P<zone>[a-z]*) ?(?:(?P<east>[+-]\d\d?):?(?P<east_minutes>\d\d)?)?(?: ?[\[(][ -~]*[\])])?"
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


def written_seconds(text: pa.Array) -> Floats:
    """Seconds since the epoch; infinite where the text is no date.

    >>> written_seconds(pa.array(["1970/1/2 12:01 AM", "2 Jan 1970 01:00 +0100", "1970-02-30"]))
    array([86460., 86400.,    inf])
    """
    import polars as pl  # its regular expressions capture several times faster than Arrow's

    seconds, rows = np.full(len(text), np.inf), np.arange(len(text))
    rest = pl.Series(text).str.strip_chars().str.to_lowercase()
    for form in _FORMS:
        parts = rest.str.extract_groups(f"(?-u)^{form}$").struct.unnest()
        fits = parts["year"].is_not_null()
        if fits.any():
            seconds[rows[fits.to_numpy()]] = _seconds(parts.filter(fits).to_arrow())
            rest, rows = rest.filter(~fits), rows[~fits.to_numpy()]
    return seconds


def _seconds(parts: pa.Table) -> Floats:
    def number(name: str) -> Floats:
        digits = pc.replace_substring(parts[name], ",", ".")
        return np.asarray(digits.cast(pa.float64()).fill_null(0))

    def place(name: str, words: list[str]) -> Ints:
        return np.asarray(pc.index_in(parts[name].fill_null(""), pa.array(words)).fill_null(-1))

    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)  # as in POSIX
    numbered = [form.format(month) for form in ("{}", "{:02}") for month in range(1, 13)]
    month = place("month", [*_MONTHS, *numbered])
    first = ((year - 1970) * 12 + month % 12).astype("datetime64[M]")
    start, end = (edge.astype("datetime64[D]").astype(float) for edge in (first, first + 1))
    half, zone = place("half", ["am", "pm"]), place("zone", list(_ZONES))
    east = number("east") + np.copysign(number("east_minutes") / 60, number("east"))
    east += np.array(list(_ZONES.values()))[zone]
    is_real = (month >= 0) & (day >= 1) & (day <= end - start) & (zone >= 0) & (abs(east) <= 14)
    is_real &= (hour * 3600 + minute * 60 + second <= 86400) & (minute < 60) & (second < 61)
    is_real &= (half < 0) | (hour <= 12)
    hour = np.where(half < 0, hour, hour % 12 + 12 * half)
    whole = (start + day - 1) * 86400 + hour * 3600 + minute * 60 - np.round(east * 3600)
    return np.where(is_real, whole + second, np.inf)
