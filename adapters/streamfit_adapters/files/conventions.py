"""Numbers and dates that are written one way in one country and another way in the next.

Neither 1,234 nor 01/02/2026 says what it means, but 2,5 or 13/02/2026 in the same file does.
"""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl
import pyarrow as pa

from streamfit.errors import SourceError, UsageError
from streamfit.records.kinds import Kind
from streamfit.records.numbers import is_text
from streamfit.run.source import Wanted, respelt_name
from streamfit_adapters.files.options import FileOptions

log = logging.getLogger("streamfit")

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = "' \u00a0\u202f"  # which set thousands apart under either mark
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)(?:,? +|T|$)"
_SERIAL_DAY = r"^4\d{4}([.,]\d+)?$"  # 2009 to 2036
_EXCEL_EPOCH_DAYS = 25569
_FIELDS_OBSERVED = 100  # of a wide file; the others are judged when they are read
_REGIONAL = rf"{_DATE}|^[-+\d.]*[,{_SPACERS}]\d|^[-+\d]+\.\d{{3}}\."
_WHOLE_FILE = ""  # stands for a field in `Conventions.decimals`


def _grouped(mark: str) -> str:
    """The pattern of a number with thousands set apart, whose decimal mark is `mark`."""
    separator = f"[{_OTHER_MARK[mark]}{_SPACERS}]"
    return rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({re.escape(mark)}\d*)?$"


def _decimal(mark: str) -> str:
    return rf"^[+-]?\d*{re.escape(mark)}\d+([eE][+-]?\d+)?$"


class Conventions:
    """What one file has shown of how it writes each field."""

    def __init__(self, file_name: str, options: FileOptions, stored: Mapping[str, Any]) -> None:
        self._file_name, self._options = file_name, options
        self.decimals: dict[str, str] = dict(stored.get("decimals", {}))
        self.day_first: dict[str, bool] = dict(stored.get("day_first", {}))
        self._warned = False

    def details(self) -> dict[str, Any]:
        return {"decimals": dict(self.decimals), "day_first": dict(self.day_first)}

    def observe(self, table: pa.Table) -> None:
        """Note the decimal marks in a sample of every field, as text."""
        marks = {
            name: _decimal_mark(_text(table[name][:2000]))
            for name in table.column_names[:_FIELDS_OBSERVED]
        }
        found = {name: mark for name, mark in marks.items() if mark}
        if len(set(found.values())) == 1:
            found[_WHOLE_FILE] = next(iter(found.values()))
        self.decimals = found | self.decimals

    def kinds_to_parse(self, fields: Mapping[str, Kind]) -> dict[str, Kind]:
        """`fields`, but with text for the numbers in which a point is not a decimal point."""
        return {
            field: Kind.LABEL if kind is Kind.NUMBER and self._mark(field) == "," else kind
            for field, kind in fields.items()
        }

    def standardise(
        self,
        table: pa.Table,
        fields: Mapping[str, Kind],
        look_ahead: Callable[[str], Iterable[pa.ChunkedArray]],
    ) -> pa.Table:
        """Respell numbers and dates. `look_ahead` gives a field's text throughout the file."""
        for field, kind in fields.also.items() if isinstance(fields, Wanted) else ():
            twin = self.standardise(table.select([field]), {field: kind}, look_ahead)
            table = table.append_column(respelt_name(field), twin[field])
        for field, kind in fields.items():
            column = table[field]
            if kind is Kind.LABEL or not is_text(column.type) or not len(column):
                continue
            if kind is not Kind.TIME:
                if self._mark(field) != "," and not _has_separators(column):
                    continue
                respelt = self._numbers(field, _text(column), look_ahead)
            elif self._options.time_format or not _all_year_first(column):
                respelt = self._times(field, _text(column), look_ahead)
            else:
                continue
            table = table.set_column(table.column_names.index(field), field, _arrow(respelt))
        return table

    def _mark(self, field: str) -> str | None:
        return self._options.decimal or self.decimals.get(field) or self.decimals.get(_WHOLE_FILE)

    def _numbers(
        self, field: str, text: pl.Series, look_ahead: Callable[[str], Iterable[Any]]
    ) -> pl.Series:
        if not self._options.decimal and field not in self.decimals:
            mark = _decimal_mark(text)
            doubtful = text.filter(text.str.contains(_EITHER) & text.str.contains(","))
            if not (mark or self._mark(field)) and len(doubtful):
                marks = (_decimal_mark(_text(column)) for column in look_ahead(field))
                if not (mark := next(filter(None, marks), None)):
                    raise SourceError(
                        f"{self._file_name}: in {field!r}, the comma of {doubtful[0]} may be a "
                        "decimal comma or may set thousands apart; say which mark is the decimal "
                        "one with --decimal , or --decimal ."
                    )
            if mark:
                self.decimals[field] = mark
        return _standard_numbers(text, self._mark(field) or ".")

    def _times(
        self, field: str, text: pl.Series, look_ahead: Callable[[str], Iterable[Any]]
    ) -> pl.Series:
        if self._options.time_format == "excel":
            days = _standard_numbers(text, self._mark(field) or ".").cast(pl.Float64, strict=False)
            seconds = ((days - _EXCEL_EPOCH_DAYS) * 86400).round(3).cast(pl.String)
            return seconds.zip_with(days.is_not_null(), text)
        if self._options.time_format:
            return _formatted_times(text, self._options.time_format)
        if not text.str.contains(_DATE).any():
            if not self._warned and text.str.contains(_SERIAL_DAY).all():
                self._warned = True
                log.warning(
                    "%s: %r is read as seconds; if %s counts days, as spreadsheets do, say "
                    "--time-format excel",
                    self._file_name,
                    field,
                    text[0],
                )
            commas = self._mark(field) == ","  # epoch seconds have decimals too
            return _standard_numbers(text, ",") if commas else text
        day_first = self._options.day_first
        if day_first is None:
            if field not in self.day_first:
                self._settle_order(field, text, look_ahead)
            day_first = self.day_first.get(field, True)
        return _year_first(text, day_first)

    def _settle_order(
        self, field: str, text: pl.Series, look_ahead: Callable[[str], Iterable[Any]]
    ) -> None:
        order = _day_first(text)
        parts = _date_parts(text)
        doubtful = text.filter((parts["1"] != parts["2"]) & (parts["1"] <= 12) & (parts["2"] <= 12))
        if order is None and len(doubtful):
            orders = (_day_first(_text(column)) for column in look_ahead(field))
            if (order := next((order for order in orders if order is not None), None)) is None:
                raise SourceError(
                    f"{self._file_name}: in {field!r}, dates such as {doubtful[0]} may have the "
                    "day or the month first; say which with --day-first or --month-first"
                )
        if order is not None:
            self.day_first[field] = order


def standardise_sample(table: pa.Table) -> pa.Table:
    """A sample in which numbers and dates look like such, whatever their true value."""
    text = _text(pa.chunked_array(chunk for column in table.columns for chunk in column.chunks))
    if not text.str.contains(_REGIONAL).any():
        return table
    text = _standard_numbers(_standard_numbers(text, "."), ",")
    day_first = _date_parts(text)["2"].fill_null(0) <= 12
    cells = _arrow(_year_first(text, True).zip_with(day_first, _year_first(text, False)))
    rows = table.num_rows
    columns = [cells[start : start + rows] for start in range(0, len(cells), rows)]
    return pa.table(columns, table.column_names)


def _text(column: pa.ChunkedArray) -> pl.Series:
    return pl.Series(column).cast(pl.String).str.strip_chars()


def _arrow(column: pl.Series) -> pa.Array:
    return column.to_arrow(compat_level=pl.CompatLevel.newest())


def _has_separators(column: pa.ChunkedArray) -> bool:
    return pl.Series(column).cast(pl.String).str.contains_any([",", *_SPACERS]).any()


def _decimal_mark(text: pl.Series) -> str | None:
    """The mark of most of the numbers that leave no doubt."""
    text = text.filter(~text.str.contains(_EITHER))
    points, commas = (
        text.str.contains(f"{_decimal(mark)}|{_grouped(mark)}").sum() for mark in _OTHER_MARK
    )
    return None if points == commas else "." if points > commas else ","


def _standard_numbers(text: pl.Series, mark: str) -> pl.Series:
    grouped = text.str.contains(_grouped(mark)).fill_null(value=False)
    if grouped.any():
        text = text.str.replace_all(f"[^-0-9{mark}]", "").zip_with(grouped, text)
    return text.str.replace(",", ".", literal=True) if mark == "," else text


def _year_first(text: pl.Series, day_first: bool) -> pl.Series:
    month, day = ("${2}", "${1}") if day_first else ("${1}", "${2}")
    # As in POSIX, 69 is the first two-digit year of the twentieth century.
    for year, century in ((r"\d{4}", ""), (r"69|[7-9]\d", "19"), (r"\d\d", "20")):
        date = _DATE.replace(r"\d{4}|\d\d", year)
        text = text.str.replace(date, f"{century}${{3}}-{month}-{day} ")
    return text


def _all_year_first(column: pa.ChunkedArray) -> bool:
    """Whether a few times from all over a column are, which spares a look at the rest."""
    cells = (column[row].as_py() for row in range(0, len(column), len(column) // 16 + 1))
    return all(re.match(r"\d{4}-|1\d{9}(\d{3})*$", cell or "") for cell in cells)


def _date_parts(text: pl.Series) -> pl.DataFrame:
    return text.str.extract_groups(_DATE).struct.unnest().cast(pl.Int32)


def _day_first(text: pl.Series) -> bool | None:
    """Whether the day comes first in most of the dates that leave no doubt."""
    parts = _date_parts(text)
    first, second = ((parts[part] > 12).sum() for part in "12")
    if first == second:  # nobody writes the month first with dots
        return True if text.str.contains(r"^\d+\.\d+\.\d").any() else None
    return first > second


def _formatted_times(text: pl.Series, time_format: str) -> pl.Series:
    """ISO 8601 where the format fits. Elsewhere the text stays, to be read or rejected as it is."""
    try:
        times = text.str.to_datetime(
            time_format.replace(".%f", "%.f"), time_unit="us", time_zone="UTC", strict=False
        )
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"--time-format {time_format!r} cannot be used: {error}") from None
    return times.dt.to_string("%Y-%m-%dT%H:%M:%S%.6f").zip_with(times.is_not_null(), text)
