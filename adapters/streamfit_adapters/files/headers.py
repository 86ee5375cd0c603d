"""Which of a table's first rows is its header, among titles, comments and records."""

import re
from collections import Counter
from typing import NamedTuple

from streamfit.records.numbers import NO_NUMBER

_VALUE = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?$|\d+[-/.:]\d+[-/.:]\d", re.I)
_ROWS_ABOVE = 30  # how far down a header may be, among rows of about its width
_ROWS_JUDGED = 20


class Row(NamedTuple):
    line: int
    end: int  # the line after its last
    cells: list[str]  # trimmed, and without a comment's mark
    is_comment: bool
    is_spaced: bool  # has a space after a delimiter, as a sentence does

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Rows:
    """The first rows of a table, whose later half is taken to show what a record is like."""

    def __init__(self, rows: list[Row]) -> None:
        self.filled = [row for row in rows if row.filled]
        self.body = [row for row in self.filled if not row.is_comment]
        widths = Counter(len(row.cells) for row in self.body[len(self.body) // 2 :])
        first = len(self.body[0].cells)
        self.width = max(widths, key=lambda width: (widths[width], -abs(width - first)))
        self.usual = [row for row in self.body if len(row.cells) == self.width]
        records = self.usual[len(self.usual) // 2 :][-_ROWS_JUDGED:]
        columns = list(zip(*(row.cells for row in records), strict=True))
        self.numeric = [index for index, cells in enumerate(columns) if _are_values(cells)]
        self._used = sum(map(any, columns))
        self._spaced = any(row.is_spaced for row in records)
        self._blank_lines = {row.line for row in rows if not row.filled}

    def header(self, *, certain: bool) -> Row | None:
        """The row that names the columns. There may be none, unless that is `certain`."""
        wide = [row for row in self.filled if self._is_wide(row)]
        plain = [row for row in wide if not row.is_comment] or self.usual
        first = plain[0]
        for index, row in enumerate(plain[1:-1][:_ROWS_ABOVE], 2):
            if self._outranks(row, first, plain[index:]):
                first = row
        is_record = self.is_record(first)
        if is_record or (not self.numeric and self.width > 1):
            remarks = [row for row in wide if row.line < first.line and self._may_name_all(row)]
            if remarks:  # names come before units, but after a title
                is_unbroken = remarks[-1].end - remarks[0].line == len(remarks)
                return remarks[0] if is_unbroken else remarks[-1]
        if certain or not is_record:
            return first
        above = [row for row in self.body if row.line < first.line]
        return above[-1] if above and _are_words(above[-1].cells) else None

    def is_record(self, row: Row) -> bool:
        """Whether a row that might be the header is like the records below it."""
        numbered = [str(column) for column in range(self.width)]  # as pandas names columns
        if not self.numeric or len(row.cells) != self.width or (row.cells == numbered != ["0"]):
            return False
        has_fraction = any(re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in row.cells)
        if has_fraction and all(_VALUE.match(row.cells[column]) for column in self.numeric):
            return True
        return any(map(_VALUE.match, row.cells)) and self._is_familiar(row)

    def is_wordy(self, row: Row) -> bool:
        """Whether a row has words where the records have numbers."""
        cells = [row.cells[column] for column in self.numeric if column < len(row.cells)]
        return _are_words(cells or row.cells)

    def has_row_names(self, header: Row, delimiter: str) -> bool:
        """Whether the cell that a header lacks is the first, where R puts a name for each row."""
        records = [row.cells for row in self.usual if row.line > header.line]
        names = [cells[0] for cells in records]
        if len(header.cells) != self.width - 1 or len(set(names)) < len(names):
            return False
        if not any(cells[-1] for cells in records):
            return False
        # 20,5 under one name has a decimal comma, unless the whole parts count the rows.
        whole = (re.fullmatch(r"-?\d{1,18}", cell) for cells in records for cell in cells[:2])
        if delimiter != "," or not all(whole):
            return True
        numbers = [int(name) for name in names]
        if self.width > 2:
            return numbers == sorted(numbers)
        return len(numbers) > 3 and numbers == list(range(1, len(numbers) + 1))

    def _is_wide(self, row: Row) -> bool:
        """A title has fewer cells than the records, or leaves most of them empty."""
        names_all_but_an_index = not row.cells[0] and row.filled == self._used - 1
        is_full = 2 * row.filled > self._used or names_all_but_an_index
        return is_full and len(row.cells) >= min(self._used, self.width - 1)

    def _may_name_all(self, row: Row) -> bool:
        is_sentence = row.is_spaced and not self._spaced
        return row.is_comment and len(row.cells) == self.width and not is_sentence

    def _is_familiar(self, row: Row) -> bool:
        """Whether each word of a row comes again in its column."""
        return all(
            any(other.cells[column] == cell for other in self.usual if other is not row)
            for column, cell in enumerate(row.cells)
            if not (_VALUE.match(cell) or cell in ("", "NA", "NaN", "nan"))
        )

    def _outranks(self, row: Row, first: Row, later: list[Row]) -> bool:
        """Whether a row is the header, and the `first` only a title of about the same width."""
        is_wider = len(first.cells) != self.width == len(row.cells) and _are_words(row.cells)
        follows_sentence = first.is_spaced and not (self._spaced or row.is_spaced)
        is_set_apart = row.line - 1 in self._blank_lines and row.end not in self._blank_lines
        if not (is_wider or follows_sentence or (is_set_apart and self.numeric)):
            return False
        if not self.is_wordy(row) or row.cells == first.cells:
            return False
        names = set(row.cells) - {""}
        return all(names.isdisjoint(other.cells) for other in later)


def _are_values(cells: tuple[str, ...]) -> bool:
    """Whether most of the cells that are not missing are numbers or dates."""
    present = [cell for cell in cells if cell.lower() not in NO_NUMBER]
    return 2 * sum(1 for cell in present if _VALUE.match(cell)) > len(present)


def _are_words(cells: list[str]) -> bool:
    present = any(cell.lower() not in NO_NUMBER for cell in cells)
    return present and not any(map(_VALUE.match, cells))
