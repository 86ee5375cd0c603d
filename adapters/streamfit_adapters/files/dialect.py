"""How a table is written: its delimiter, where its header is, and what its columns are called."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from streamfit import limits
from streamfit.errors import LimitError
from streamfit.records.numbers import NO_NUMBER
from streamfit_adapters.files.options import FileOptions

_LINES_SEEN = 400
_NUMBER = re.compile(r"[+-]?([.,]?\d[\d.,]*)(e[+-]?\d+)?", re.I)
_TIME = re.compile(r"\d+[-/.:]\d+[-/.:]\d")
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


class _Row(NamedTuple):
    line: int
    end: int  # the line after its last
    cells: list[str]  # trimmed, and without a comment's mark
    is_comment: bool
    is_spaced: bool  # has a space after a delimiter, as a sentence does

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def sniff(lines: list[str], options: FileOptions) -> Dialect | None:
    """The dialect that fits the first lines best; None if they are all blank or comments."""
    first = options.skip_lines or 0
    lines = lines[: first + _LINES_SEEN]
    chosen = options.delimiter or ("\t" if options.format == "tsv" else None)
    if hint := re.fullmatch(r"sep=(.)", lines[0].strip("\r\n")):  # as Excel reads and writes
        chosen, first = chosen or hint[1], max(first, 1)
    separators = [pair for pair in _SEPARATORS if chosen in (None, pair[0])] or [(str(chosen), 0)]
    fits = [_fit(_rows(lines, first, *pair), *pair, options) for pair in separators]
    found = [fit for fit in fits if fit]
    tables = [fit for fit in found if fit.dialect.width > 1 and (chosen or fit.score > 0)]
    # With a single column, any delimiter that the lines do not contain will do.
    columns = [fit for fit in found if fit.dialect.width == 1 and not fit.dialect.gap]
    best = max(tables or columns or found, key=lambda fit: fit.score, default=None)
    if best and best.dialect.width > limits.FILE_FIELDS:
        raise LimitError(f"it has over {limits.FILE_FIELDS:,} fields, the limit")
    return best.dialect if best else None


class _Fit(NamedTuple):
    score: float  # not positive if the lines are more likely a single column
    dialect: Dialect


def _rows(lines: list[str], first: int, delimiter: str, gap: int) -> list[_Row]:
    rows, line = [], first
    while line < len(lines):
        text, end = lines[line].strip(" \r\n"), line + 1
        is_comment = text.startswith("#")
        if is_comment and not text.startswith(f"#{delimiter}" if not gap else "\0"):
            text = text.lstrip("# ")
        if gap:
            cells = [cell.strip('"') for cell in _ALIGNED_CELL[gap].findall(text)]
        elif '"' not in text:
            cells = text.split(delimiter)
        else:
            more = () if is_comment else islice(lines, end, end + 20)
            cells, used = _quoted_cells([text + "\n", *more], delimiter)
            end = line + used
        is_spaced = not gap and f"{delimiter} " in text
        rows.append(_Row(line, end, [cell.strip() for cell in cells], is_comment, is_spaced))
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


def _fit(rows: list[_Row], delimiter: str, gap: int, options: FileOptions) -> _Fit | None:
    body = [row for row in rows if row.filled and not row.is_comment]
    if not body:
        return None
    widths = Counter(len(row.cells) for row in body[len(body) // 2 :])
    width = max(widths, key=lambda width: (widths[width], -abs(width - len(body[0].cells))))
    usual = [row for row in body if len(row.cells) == width]
    numeric = _numeric_columns(usual[len(usual) // 2 :])
    header = _header(rows, usual, numeric, options)
    if header is None:
        start = usual[0] if options.skip_lines is None else body[0]
        names = tuple(f"column_{column + 1}" for column in range(width))
        dialect = Dialect(delimiter, gap, names, width, start.line, has_header=False)
        under_a_name = start is not body[0] and delimiter in ", "
        return _Fit(0 if under_a_name or (gap and not numeric) else len(usual) / len(body), dialect)
    below = [row for row in body if row.line > header.line]
    records = [row for row in below if len(row.cells) == width]
    names = tuple(header.cells)
    if len(names) == width - 1 and _has_row_names(records, delimiter):
        names = ("", *names)
    score = 1 + (sum(_fits(row, names) for row in below) + 1) / (len(body) + header.is_comment)
    if (gap == 1 and below and not numeric) or (len(names) == 1 and width > 1):
        score = 0
    dialect = Dialect(delimiter, gap, names, max(width, len(names)), header.end)
    for row in rows:  # units and remarks that go with the header
        if row.line == dialect.skipped and row.is_comment and _is_wordy(row, numeric):
            dialect = replace(dialect, skipped=row.end) if numeric else dialect
    return _Fit(score, dialect)


def _fits(row: _Row, names: tuple[str, ...]) -> bool:
    """Whether a row has a cell for each name, and nothing more."""
    named = max(column + 1 for column, name in enumerate(names) if name)
    return len(row.cells) >= named and not any(row.cells[len(names) :])


def _numeric_columns(rows: list[_Row]) -> list[int]:
    columns = zip(*(row.cells for row in rows), strict=True)
    return [
        index
        for index, cells in enumerate(columns)
        if 2 * sum(map(_is_value, cells)) > sum(cell.lower() not in NO_NUMBER for cell in cells)
    ]


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _TIME.match(cell))


def _is_wordy(row: _Row, numeric: list[int]) -> bool:
    """Whether a row has words where the records have numbers."""
    cells = [row.cells[column] for column in numeric if column < len(row.cells)] or row.cells
    worded = any(cell.lower() not in NO_NUMBER for cell in cells)
    return worded and not any(map(_is_value, cells))


def _header(
    rows: list[_Row], usual: list[_Row], numeric: list[int], options: FileOptions
) -> _Row | None:
    filled = [row for row in rows if row.filled]
    if options.header is False:
        return None
    if options.skip_lines is not None:
        first = filled[0]
        return None if not options.header and _is_record(first, usual, numeric) else first
    # A title has fewer cells than the records, or leaves most of them empty, or is a sentence.
    used = sum(map(any, zip(*(row.cells for row in usual[len(usual) // 2 :]), strict=True)))
    width, spaced = len(usual[0].cells), any(row.is_spaced for row in usual[-20:][1:])
    wide = [row for row in filled if len(row.cells) >= min(used, width - 1)]
    wide = [row for row in wide if 2 * len(row.filled) > used or _is_indexed(row, used)]
    plain = [row for row in wide if not row.is_comment] or usual
    first = plain[0]
    for row in plain[1:30]:
        if _outranks(row, first, rows, plain, numeric, spaced):
            first = row
    is_record = _is_record(first, usual, numeric)
    if is_record or not numeric:
        remarks = [row for row in wide if row.is_comment and row.line < first.line]
        remarks = [row for row in remarks if len(row.cells) == width and row.is_spaced <= spaced]
        if remarks and (is_record or width > 1):
            return remarks[0] if _is_unbroken(remarks) else remarks[-1]
    if not is_record or options.header:
        return first
    above = [row for row in filled if row.line < first.line and not row.is_comment]
    return above[-1] if above and _is_wordy(above[-1], []) else None


def _is_indexed(row: _Row, used: int) -> bool:
    """Whether a row names every column but the first, as pandas writes a header."""
    return not row.cells[0] and len(row.filled) == used - 1


def _is_unbroken(rows: list[_Row]) -> bool:
    return rows[-1].end - rows[0].line == len(rows)


def _outranks(
    row: _Row, first: _Row, rows: list[_Row], plain: list[_Row], numeric: list[int], spaced: bool
) -> bool:
    """Whether a later row is the header, and the `first` only a title of about the same width."""
    if not _is_wordy(row, numeric) or row.cells == first.cells or row is plain[-1]:
        return False
    later = [other for other in plain if other.line > row.line]
    if any(cell and cell in other.cells for other in later for cell in row.cells):
        return False
    width = len(later[-1].cells)
    if len(first.cells) != width and len(row.cells) == width and not any(map(_is_value, row.cells)):
        return True
    if first.is_spaced and not spaced and not row.is_spaced:
        return True
    blanks = [other.line for other in rows if not other.filled and other.line < later[-1].line]
    set_apart = bool(blanks) and row.line - 1 in blanks and row.end not in blanks
    return set_apart and bool(numeric)


def _is_record(row: _Row, usual: list[_Row], numeric: list[int]) -> bool:
    """Whether a row that might be the header is like the records below it."""
    counted = [str(column) for column in range(len(row.cells))]
    if (
        not numeric
        or len(row.cells) != len(usual[0].cells)
        or (counted[1:] and row.cells == counted)
    ):
        return False
    others = [other.cells for other in usual if other is not row]
    words = [
        cell
        for column, cell in enumerate(row.cells)
        if not (_is_value(cell) or cell in ("", "NA", "NaN", "nan"))
        and all(cells[column] != cell for cells in others)
    ]
    decimals = any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in row.cells)
    all_values = all(_is_value(row.cells[column]) for column in numeric)
    return any(map(_is_value, row.cells)) and (not words or (all_values and decimals))


def _has_row_names(records: list[_Row], delimiter: str) -> bool:
    """Whether the cell that the header lacks is the first, where R puts a name for each row."""
    names = [row.cells[0] for row in records]
    if len(set(names)) < len(names) or not any(row.cells[-1] for row in records):
        return False
    # 20,5 under one name is a decimal comma, unless the whole parts count the rows.
    digits = all(re.fullmatch(r"-?\d+", cell) for row in records for cell in row.cells[:2])
    if delimiter == "," and digits:
        numbers = [int(name[:18]) for name in names]
        return numbers == sorted(numbers) and (len(records[0].cells) > 2 or _counts_up(numbers))
    return True


def _counts_up(numbers: list[int]) -> bool:
    return numbers == list(range(1, len(numbers) + 1)) and len(numbers) > 3
