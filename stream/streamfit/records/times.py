"""Times and durations, as seconds. Times count from the epoch, and are UTC unless they say."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit.arrays import Floats
from streamfit.errors import BadRecordError, UsageError
from streamfit.records.columns import cast_all, is_numeric, plain_text
from streamfit.records.dates import written_seconds
from streamfit.records.inputs import as_column
from streamfit.records.numbers import Parsed, parse_numbers

# Epoch seconds reach 1e11 in the year 5138, so a larger number is in a finer unit.
LATEST_SECONDS = 1e11
_PROBE = 32  # values from all over a column
_USUAL = pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.float64()  # of a whole column of text
# Such as 20260131 or 20260131235959, which as epoch times would be in 1970 or 2612.
_COMPACT = r"^(19\d\d|20\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{4}|\d{6})?$"
_UNITS = {"ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_TERM = re.compile(r"(\d+(?:\.\d+)?) ?(ms|min|s|m|h|d|w) ?")


def parse_times(column: pa.Array, missing: Sequence[str] = ()) -> Parsed:
    """Read timestamps, dates in text, and epoch seconds, milli-, micro- or nanoseconds."""
    is_typed = is_numeric(column.type) or _is_moment(column.type)
    seconds = (_from_typed if is_typed else _from_text)(column, missing)
    bad = np.abs(seconds) >= LATEST_SECONDS
    return Parsed(np.where(bad, np.nan, seconds), bad) if bad.any() else Parsed(seconds)


def seconds_of(time: Any) -> float:
    """One time, in any form that `parse_times` reads."""
    if isinstance(time, float | int) and abs(time) < LATEST_SECONDS:
        return float(time)
    if isinstance(time, str) and time[4:5] == time[7:8] == "-":
        with suppress(ValueError):
            time = datetime.fromisoformat(time)
    if isinstance(time, datetime) and time == time:  # pandas's NaT is not equal to itself
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    seconds = float(parse_times(as_column([time])).values[0])
    if math.isnan(seconds):
        raise BadRecordError(f"{time!r} is not a time; use ISO 8601 or epoch seconds")
    return seconds


def time_text(seconds: float) -> str:
    """A time in ISO 8601."""
    moment = datetime(1970, 1, 1) + timedelta(seconds=max(seconds, -62e9))  # not before year 1
    return moment.isoformat() + "Z"


def parse_span(span: str | float | timedelta, option: str) -> tuple[float, bool]:
    """A length of stream, and whether it is in seconds (True) or in records (False).

    >>> parse_span("1h30m", "--every"), parse_span("1000", "--every")
    ((5400.0, True), (1000.0, False))
    """
    text = str(span).strip().lower()
    length, timed = math.nan, True
    if isinstance(span, timedelta):
        length = span.total_seconds()
    elif "M" in str(span).replace("MS", "").replace("MIN", ""):
        raise UsageError(
            f"{option} {span!s:.100} is unclear: write 1m for a minute, 30d for a month or 1000000"
        )
    elif len(text) < 100 and text and not _TERM.sub("", text):
        length = sum(float(count) * _UNITS[unit] for count, unit in _TERM.findall(text))
    else:
        with suppress(ValueError):
            length, timed = float(text), False
    if not 0 <= length < 1e15:
        raise UsageError(
            f"{option} takes a count of records or a duration such as 30s, 10m, 6h or 7d, "
            f"not {str(span)[:100]!r}"
        )
    return length, timed


def _is_moment(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_date(arrow_type) or pa.types.is_timestamp(arrow_type))


def _from_typed(column: pa.Array, missing: Sequence[str]) -> Floats:
    if not _is_moment(column.type):
        return _epoch_seconds(parse_numbers(column, missing).values)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
    return parse_numbers(column.cast(pa.int64())).values / per_second


def _epoch_seconds(numbers: Floats) -> Floats:
    size = np.abs(numbers) / LATEST_SECONDS
    if not (size >= 1).any():
        return numbers.copy()
    per_second: Floats = np.select([size < 1, size < 1e3, size < 1e6], [1, 1e3, 1e6], 1e9)
    return numbers / per_second


def _matches(text: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(text, pattern).true_count)


def _from_text(column: pa.Array, missing: Sequence[str]) -> Floats:
    """Seconds; infinite where the text is not a time."""
    text = plain_text(column)
    if missing:
        text = pc.if_else(pc.is_in(text, pa.array(missing, text.type)), None, text)
    probe = text[:: len(text) // _PROBE + 1]
    if 2 * _matches(probe, _COMPACT) > _matches(probe, r"^\d"):
        text = pc.replace_substring_regex(text, _COMPACT, r"\1-\2-\3 \4")
    else:
        for usual in _USUAL:
            if (typed := cast_all(text, usual)) is not None:
                return _from_typed(typed, missing)
    seconds = written_seconds(text)
    if len(rest := np.flatnonzero(np.isinf(seconds))):
        numbers, others = parse_numbers(text.take(rest), missing)
        seconds[rest] = _epoch_seconds(numbers)
        if others is not None:
            seconds[rest[others]] = np.inf
    return seconds
