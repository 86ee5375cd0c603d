"""How a table is written: its delimiter, where its header is, and what its columns are called."""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from streamfit import limits
from streamfit.errors import LimitError
from streamfit_adapters.files.headers import Row, Rows
from streamfit_adapters.files.options import FileOptions

_LINES_SEEN = 150
# Each delimiter, with how many spaces separate aligned columns. The earlier wins a tie.
_SEPARATORS = (("\t", 0), (";", 0), (",", 0), ("|", 0), (" ", 2), (" ", 1))
_ALIGNED_CELL = {1: re.compile(r'"[^"]*"|\S+'), 2: re.compile(r'"[^"]*"(?!\s?\S)|\S+(?:\s\S+)*')}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    gap: int  # the least number of spaces between aligned columns; 0 if they are not aligned
    names: tuple[str, ...]  # empty for a column that has none
    width: int  # cells in a usual row, with any empty ones that end it
    skipped: int  # lines above the first record
    has_header: bool = True

    @cached_property
    def kept(self) -> int:
        """How many cells a record needs: those up to the last that has a name."""
        return max(column + 1 for column, name in enumerate(self.names) if name)


class _Fit(NamedTuple):
    score: float  # 0 if the lines are more likely a single column
    dialect: Dialect


def sniff(lines: list[str], options: FileOptions) -> Dialect | None:
    """The dialect that fits the first lines best; None if they are all blank or comments."""
    first = options.skip_lines or 0
    chosen = options.delimiter or ("\t" if options.format == "tsv" else None)
    if hint := re.fullmatch(r"sep=(.)", lines[0].strip("\r\n")):  # as Excel reads and writes
        chosen, first = chosen or hint[1], max(first, 1)
    remarks = list(takewhile(lambda line: line.startswith("#") or line.isspace(), lines[first:]))
    lines = lines[: first + len(remarks) + _LINES_SEEN]
    text = "".join(lines[first:])
    if chosen:
        separators = [pair for pair in _SEPARATORS if pair[0] == chosen] or [(chosen, 0)]
    else:
        separators = [(mark, gap) for mark, gap in _SEPARATORS if mark * (gap or 1) in text]
    fits = [fit for pair in separators if (fit := _fit(lines, first, *pair, options))]
    tables = [fit for fit in fits if fit.dialect.width > 1 and (chosen or fit.score)]
    # A single column has no delimiter; give it one that does no harm to its cells.
    unused = chosen or next((mark for mark in ";\t|" if mark not in text), "\x1d")
    best = max(tables, key=lambda fit: fit.score, default=None)
    best = best or _fit(lines, first, unused, 2 * (unused == " "), options)
    if best and best.dialect.width > limits.FILE_FIELDS:
        raise LimitError(f"it has over {limits.FILE_FIELDS:,} fields, the limit")
    return best.dialect if best else None


def _rows(lines: list[str], first: int, delimiter: str, gap: int) -> list[Row]:
    rows, line = [], first
    while line < len(lines):
        text, end = lines[line].strip(" \r\n"), line + 1
        is_comment = text.startswith("#")
        if is_comment and (gap or text[1:2] != delimiter):  # else # is a column's name
            text = text.lstrip("# ")
        if gap:
            cells = [cell.strip('"') for cell in _ALIGNED_CELL[gap].findall(text)]
        elif '"' not in text:
            cells = text.split(delimiter)
        else:
            more = () if is_comment else lines[end : end + 20]
            cells, used = _quoted_cells([text + "\n", *more], delimiter)
            end = line + used
        is_spaced = not gap and f"{delimiter} " in text
        rows.append(Row(line, end, [cell.strip() for cell in cells], is_comment, is_spaced))
        line = end
    return rows


def _quoted_cells(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    """The cells of the first record, and how many lines it has."""
    try:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return next(reader), reader.line_num
    except csv.Error:  # a stray quote, or spaces after a closing one
        cell = rf'(?:^|{re.escape(delimiter)}) *("[^"]*"|[^{re.escape(delimiter)}]*)'
        return [found.strip('"') for found in re.findall(cell, lines[0])], 1


def _fit(
    lines: list[str], first: int, delimiter: str, gap: int, options: FileOptions
) -> _Fit | None:
    """The dialect if this is the delimiter, scored by the share of rows that suit its header."""
    found = _rows(lines, first, delimiter, gap)
    if all(row.is_comment or not row.filled for row in found):
        return None
    rows, header = Rows(found), None
    if options.header is not False and options.skip_lines is None:
        header = rows.header(certain=bool(options.header))
    elif options.header or (options.header is None and not rows.is_record(rows.filled[0])):
        header = rows.filled[0]
    # Words with single spaces between them are one cell, unless some are numbers.
    is_prose = gap == 1 and not rows.numeric and rows.body[-1] is not header
    if header is None:
        start = rows.usual[0] if options.skip_lines is None else rows.body[0]
        names = tuple(f"column_{column + 1}" for column in range(rows.width))
        dialect = Dialect(delimiter, gap, names, rows.width, start.line, has_header=False)
        return _Fit(0 if is_prose else len(rows.usual) / len(rows.body), dialect)
    names = ("",) * rows.has_row_names(header, delimiter) + tuple(header.cells)
    below = [row.cells for row in rows.body if row.line > header.line]
    skipped = header.end
    for row in rows.filled:  # units and remarks that go with the header
        if row.line == skipped and row.is_comment and rows.numeric and rows.is_wordy(row):
            skipped = row.end
    dialect = Dialect(delimiter, gap, names, max(rows.width, len(names)), skipped)
    suited = sum(len(cells) >= dialect.kept and not any(cells[dialect.kept :]) for cells in below)
    score = 1 + (1 + suited) / (len(rows.body) + header.is_comment)
    return _Fit(0 if is_prose or len(names) == 1 else score, dialect)
