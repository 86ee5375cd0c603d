"""What a column of text shows of how its numbers and dates are written, and their respelling."""

import logging
import re

import numpy as np
import polars as pl
import pyarrow as pa

from streamfit.errors import SourceError, UsageError
from streamfit.records.columns import whole
from streamfit.records.dates import written_seconds
from streamfit_adapters.files.conventions import DATE, SPACERS, Conventions, LookAhead

log = logging.getLogger("streamfit")

_OTHER_MARK = {".": ",", ",": "."}
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SERIAL_DAY = r"^4\d{4}([.,]\d+)?$"  # 2009 to 2036
_EXCEL_EPOCH_DAYS = 25569


def decimal_mark(column: pa.ChunkedArray) -> str | None:
    """The mark of most of the numbers that leave no doubt."""
    text = _text(column)
    text = text.filter(~text.str.contains(_EITHER))
    points, commas = (
        text.str.contains(f"{_decimal(mark)}|{_grouped(mark)}").sum() for mark in _OTHER_MARK
    )
    return None if points == commas else "." if points > commas else ","


def numbers(known: Conventions, field: str, column: pa.ChunkedArray, ahead: LookAhead) -> pa.Array:
    text = _text(column)
    if not known.options.decimal and field not in known.decimals:
        mark = decimal_mark(column)
        doubtful = text.filter(text.str.contains(_EITHER) & text.str.contains(","))
        if not (mark or known.mark(field)) and len(doubtful):
            mark = next(filter(None, map(decimal_mark, ahead(field))), None)
            if not mark:
                raise SourceError(
                    f"{known.file_name}: in {field!r}, the comma of {doubtful[0]} may be a "
                    "decimal comma or may set thousands apart; say which mark is the decimal "
                    "one with --decimal , or --decimal ."
                )
        if mark:
            known.decimals[field] = mark
    return _arrow(_standard_numbers(text, known.mark(field) or "."))


def times(known: Conventions, field: str, column: pa.ChunkedArray, ahead: LookAhead) -> pa.Array:
    text, options = _text(column), known.options
    if options.time_format == "excel":
        days = _standard_numbers(text, known.mark(field) or ".").cast(pl.Float64, strict=False)
        return _seconds_or_text(((days - _EXCEL_EPOCH_DAYS) * 86400).round(3), text)
    if options.time_format:
        return _seconds_or_text(_formatted_seconds(text, options.time_format), text)
    if not (text[:1].str.contains(DATE).any() or text.str.contains(DATE).any()):
        if not known.warned and text.str.contains(_SERIAL_DAY).all():
            known.warned = True
            log.warning(
                "%s: %r is read as seconds; if %s counts days, as spreadsheets do, say "
                "--time-format excel",
                known.file_name,
                field,
                text[0],
            )
        commas = known.mark(field) == ","  # epoch seconds have decimals too
        return _arrow(_standard_numbers(text, ",") if commas else text)
    day_first = options.day_first
    if day_first is None:
        if field not in known.day_first:
            _settle_order(known, field, text, ahead)
        day_first = known.day_first.get(field, True)
    seconds = written_seconds(whole(column), day_first)
    return _seconds_or_text(
        pl.Series(seconds).scatter(np.flatnonzero(np.isinf(seconds)), None), text
    )


def lookalikes(column: pa.ChunkedArray) -> pa.Array:
    """Text in which numbers and dates look like such, whatever their true value."""
    text = _standard_numbers(_standard_numbers(_text(column), "."), ",")
    return _arrow(text.str.replace(DATE, "2000-01-01 "))


def _settle_order(known: Conventions, field: str, text: pl.Series, ahead: LookAhead) -> None:
    order = _day_first(text)
    if order is None and len(doubtful := _doubtful_dates(text)):
        orders = (_day_first(_text(column)) for column in ahead(field))
        if (order := next((order for order in orders if order is not None), None)) is None:
            raise SourceError(
                f"{known.file_name}: in {field!r}, dates such as {doubtful[0]} may have the "
                "day or the month first; say which with --day-first or --month-first"
            )
    if order is not None:
        known.day_first[field] = order


def _doubtful_dates(text: pl.Series) -> pl.Series:
    first, second, _ = _date_parts(text)
    return text.filter((first != second) & (first <= 12) & (second <= 12))


def _grouped(mark: str) -> str:
    """The pattern of a number with thousands set apart, whose decimal mark is `mark`."""
    separator = f"[{_OTHER_MARK[mark]}{SPACERS}]"
    return rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({re.escape(mark)}\d*)?$"


def _decimal(mark: str) -> str:
    return rf"^[+-]?\d*{re.escape(mark)}\d+([eE][+-]?\d+)?$"


def _text(column: pa.ChunkedArray) -> pl.Series:
    return pl.Series(column).cast(pl.String).str.strip_chars()


def _arrow(column: pl.Series) -> pa.Array:
    return column.to_arrow(compat_level=pl.CompatLevel.newest())


def _standard_numbers(text: pl.Series, mark: str) -> pl.Series:
    grouped = text.str.contains(_grouped(mark)).fill_null(value=False)
    if grouped.any():
        text = text.str.replace_all(f"[^-0-9{mark}]", "").zip_with(grouped, text)
    return text.str.replace(",", ".", literal=True) if mark == "," else text


def _date_parts(text: pl.Series) -> pl.DataFrame:
    return text.str.extract_groups(DATE).struct.unnest().cast(pl.Int32)


def _day_first(text: pl.Series) -> bool | None:
    """Whether the day comes first in most of the dates that leave no doubt."""
    parts = _date_parts(text)
    first, second = ((parts[part] > 12).sum() for part in "12")
    if first == second:  # nobody writes the month first with dots
        return True if text.str.contains(r"^\d+\.\d+\.\d").any() else None
    return first > second


def _formatted_seconds(text: pl.Series, time_format: str) -> pl.Series:
    try:
        moments = text.str.to_datetime(
            time_format.replace(".%f", "%.f"), time_unit="us", time_zone="UTC", strict=False
        )
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"--time-format {time_format!r} cannot be used: {error}") from None
    return pl.Series(moments.dt.epoch("us").to_numpy() / 1e6, nan_to_null=True)


def _seconds_or_text(seconds: pl.Series, text: pl.Series) -> pa.Array:
    """Where there are no seconds the text stays, to be read or rejected as it is."""
    if seconds.null_count() > text.null_count():
        seconds = seconds.cast(pl.String).zip_with(seconds.is_not_null(), text)
    return _arrow(seconds)
