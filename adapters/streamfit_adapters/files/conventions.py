"""Numbers and dates that are written one way in one country and another way in the next.

Neither 1,234 nor 01/02/2026 says what it means, but 2,5 or 13/02/2026 in the same file does.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamfit.records.columns import holds_any, is_text, plain_text, whole
from streamfit.records.kinds import Kind
from streamfit.run.source import Wanted, respelt_name
from streamfit_adapters.files.options import FileOptions

LookAhead = Callable[[str], Iterable[pa.ChunkedArray]]  # gives a field's text throughout the file

SPACERS = "' \u00a0\u202f"  # which set thousands apart under either mark
DATE = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)(?:,? +|T|$)"
_FIELDS_OBSERVED = 100  # of a wide file; the others are judged when they are read
_REGIONAL = rf"^\s*({DATE[1:]}|[-+\d.]*[,{SPACERS}]\d|[-+\d]+\.\d{{3}}\.)"
_WHOLE_FILE = ""  # stands for a field in `Conventions.decimals`


class Conventions:
    """What one file has shown of how it writes each field.

    Only a file that needs `respelling` pays for importing it.
    """

    def __init__(self, file_name: str, options: FileOptions, stored: Mapping[str, Any]) -> None:
        self.file_name, self.options = file_name, options
        self.decimals: dict[str, str] = dict(stored.get("decimals", {}))
        self.day_first: dict[str, bool] = dict(stored.get("day_first", {}))
        self.warned = False

    def details(self) -> dict[str, Any]:
        return {"decimals": dict(self.decimals), "day_first": dict(self.day_first)}

    def observe(self, table: pa.Table) -> None:
        """Note the decimal marks in a sample of every field, as text."""
        from streamfit_adapters.files.respelling import decimal_mark

        names = table.column_names[:_FIELDS_OBSERVED]
        marks = {name: decimal_mark(table[name][:2000]) for name in names}
        found = {name: mark for name, mark in marks.items() if mark}
        if len(set(found.values())) == 1:
            found[_WHOLE_FILE] = next(iter(found.values()))
        self.decimals = found | self.decimals

    def kinds_to_parse(self, fields: Mapping[str, Kind]) -> dict[str, Kind]:
        """`fields`, but with text for the numbers in which a point is not a decimal point."""
        return {
            field: Kind.LABEL if kind is Kind.NUMBER and self.mark(field) == "," else kind
            for field, kind in fields.items()
        }

    def standardise(
        self, table: pa.Table, fields: Mapping[str, Kind], ahead: LookAhead
    ) -> pa.Table:
        """Respell numbers and dates."""
        for field, kind in fields.also.items() if isinstance(fields, Wanted) else ():
            twin = self.standardise(table.select([field]), {field: kind}, ahead)
            table = table.append_column(respelt_name(field), twin[field])
        for field, kind in fields.items():
            if self._needs_respelling(field, kind, table[field]):
                from streamfit_adapters.files import respelling

                respell = respelling.times if kind is Kind.TIME else respelling.numbers
                column = respell(self, field, table[field], ahead)
                table = table.set_column(table.column_names.index(field), field, column)
        return table

    def mark(self, field: str) -> str | None:
        return self.options.decimal or self.decimals.get(field) or self.decimals.get(_WHOLE_FILE)

    def _needs_respelling(self, field: str, kind: Kind, column: pa.ChunkedArray) -> bool:
        if kind is Kind.LABEL or not is_text(column.type) or not len(column):
            return False
        if kind is Kind.TIME:
            return bool(self.options.time_format) or not _all_year_first(column)
        return self.mark(field) == "," or holds_any(whole(column), f",{SPACERS}")


def standardise_sample(table: pa.Table) -> pa.Table:
    """A sample in which numbers and dates look like such, whatever their true value."""
    if not table.num_rows:
        return table
    text = pa.chunked_array(chunk for column in table.columns for chunk in column.chunks)
    if not pc.match_substring_regex(plain_text(whole(text)), _REGIONAL).true_count:
        return table
    from streamfit_adapters.files.respelling import lookalikes

    cells, rows = lookalikes(text), table.num_rows
    columns = [cells[start : start + rows] for start in range(0, len(cells), rows)]
    return pa.table(columns, table.column_names)


def _all_year_first(column: pa.ChunkedArray) -> bool:
    """Whether a few times from all over a column are, which spares a look at the rest."""
    cells = (column[row].as_py() for row in range(0, len(column), len(column) // 16 + 1))
    return all(re.match(r"\d{4}-|1\d{9}(\d{3})*$", cell or "") for cell in cells)
