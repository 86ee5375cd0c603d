"""Delimited text cut into cells: regular stretches as they stand, and the others once tidied."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Bytes, Codes, Ints
from streamfit_adapters.files import regular, scanning
from streamfit_adapters.files.dialect import Dialect
from streamfit_adapters.files.scanning import END, GOOD, LINE, START, VERDICT
from streamfit_adapters.json_records import BadLine

_FIRST_STEP = 4096  # bytes that are tidied after an odd line; more if odd lines keep coming


class Cells(NamedTuple):
    """The records of a stretch of text. Lines count from the start of its block."""

    size: int  # how many bytes of the block the stretch takes
    end_line: int
    text: pa.Buffer
    ends: Codes  # of each cell, row after row
    is_raw: bool
    lines: Ints  # of each row
    bad: list[BadLine]
    joined: bytes = b""  # a record whose quotes join lines that each look like a record

    def column(self, index: int, width: int) -> pa.Array:
        """A column as text, null where it is empty."""
        views = np.empty(2 * len(self.lines), np.uint64)
        empty = regular.view_cells(_codes(self.text), self.ends, width, index, self.is_raw, views)
        filled = pa.py_buffer(np.packbits(views[::2] > 0, bitorder="little")) if empty else None
        buffers = [filled, pa.py_buffer(views), self.text]
        return pa.Array.from_buffers(pa.string_view(), len(self.lines), buffers, empty)

    def numbers(self, index: int, width: int) -> pa.Array:
        """A column as floats. Raises `ArrowInvalid` if a cell is neither empty nor a number."""
        numbers = np.empty(len(self.lines))
        if regular.read_decimals(_codes(self.text), self.ends, width, index, self.is_raw, numbers):
            return pa.array(numbers)
        return self.column(index, width).cast(pa.float64())


def cut_cells(text: bytes, dialect: Dialect, final: bool) -> Iterator[Cells]:
    """The whole records with which some lines begin."""
    if not text.isascii():
        text.decode()  # raises unless it is UTF-8
    may_be_regular = not dialect.gap and dialect.width == dialect.kept
    start, line, step = 0, 0, _FIRST_STEP
    while start < len(text):
        if may_be_regular and (cells := _regular(text, start, line, dialect)):
            yield cells
            start, line = start + cells.size, cells.end_line
            step = _FIRST_STEP if cells.size > 16 * _FIRST_STEP else step
        if start == len(text):
            return
        end = text.find(b"\n", start + step) + 1 or len(text)
        yield (cells := _tidied(text[start:end], line, dialect, final and end == len(text)))
        start, line, step = start + cells.size, cells.end_line, 4 * step
        if end == len(text):
            return


def _regular(text: bytes, start: int, line: int, dialect: Dialect) -> Cells | None:
    rest = (
        pa.py_buffer(text)[start:] if len(text) - start >= regular.WINDOW else _padded(text[start:])
    )
    ends = np.empty(len(rest), np.int32)
    count = regular.find_cells(_codes(rest), ord(dialect.delimiter), dialect.kept, ends)
    if not count:
        return None
    size = int(ends[count * dialect.kept - 1]) + 1
    return Cells(size, line + count, rest, ends, True, np.arange(line, line + count), [])


def _tidied(text: bytes, line: int, dialect: Dialect, final: bool) -> Cells:
    out, notes = np.empty(len(text), np.uint8), np.empty((text.count(b"\n"), 4), np.int64)
    delimiter = scanning.NEWLINE if dialect.gap else ord(dialect.delimiter)
    size, lines, written, count = scanning.tidy(
        _codes(text), delimiter, dialect.gap, dialect.kept, final, out, notes
    )
    out, notes = out[:written], notes[:count]
    ends = np.flatnonzero(out == scanning.CELL_END).astype(np.int32)
    good = notes[:, VERDICT] == GOOD
    bad = [_bad_line(text, line, note, dialect.kept) for note in notes[~good].tolist()]
    spanning = notes[np.diff(notes[:, LINE], append=lines) > 1].tolist() if b'"' in text else []
    records = (text[note[START] : note[END]] for note in spanning)
    joined = next((record for record in records if _looks_joined(record, dialect)), b"")
    rows = line + notes[:, LINE][good]
    return Cells(size, line + lines, _padded(out.tobytes()), ends, False, rows, bad, joined)


def _looks_joined(record: bytes, dialect: Dialect) -> bool:
    """Two stray quotes can pass for one quoted cell, whose lines are then records."""
    lines, delimiter = record.splitlines(), dialect.delimiter.encode()
    return len(lines) > 1 and all(line.count(delimiter) >= dialect.kept - 1 for line in lines)


def _bad_line(text: bytes, first_line: int, note: list[int], width: int) -> BadLine:
    found = "1 field" if note[VERDICT] == 1 else f"{note[VERDICT]} fields"
    is_stray = note[VERDICT] == scanning.STRAY_QUOTE
    reason = "a stray quote" if is_stray else f"{found} where the header has {width}"
    record = text[note[START] : note[END]][: 4 * limits.REJECT_CHARACTERS]
    return BadLine(first_line + note[LINE], reason, record.decode(errors="ignore").rstrip())


def _padded(text: bytes) -> pa.Buffer:
    return pa.py_buffer(text.ljust(regular.WINDOW, b"\0"))


def _codes(text: bytes | pa.Buffer) -> Bytes:
    return np.frombuffer(text, np.uint8)
