"""Delimited text cut into cells: regular stretches as they stand, and the others once tidied."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Ints
from streamfit_adapters.files import scanning
from streamfit_adapters.files.dialect import Dialect
from streamfit_adapters.files.layouts import Block
from streamfit_adapters.files.regular import find_cells
from streamfit_adapters.files.scanning import END, GOOD, LINE, START, VERDICT
from streamfit_adapters.parsing.bits import WINDOW, codes_of, padded
from streamfit_adapters.parsing.cells import Cells
from streamfit_adapters.parsing.lines import line_breaks
from streamfit_adapters.parsing.records import BadLine

_BYTES_AN_ODD_LINE = 256  # where more are odd, all the lines are tidied
_FIRST_STEP = 4096  # bytes that are tidied after an untidy line; more if they keep coming


class Stretch(NamedTuple):
    """Some records. Lines count from the start of their block."""

    cells: Cells
    lines: Ints  # of each row
    bad: Sequence[BadLine] = ()
    joined: bytes = b""  # a record whose quotes join lines that each look like a record


class _Read(NamedTuple):
    size: int
    lines: int
    stretches: list[Stretch]


def cut_stretches(text: bytes, dialect: Dialect, final: bool) -> Block:
    """The whole records with which some lines begin. The block's notes are its stretches."""
    if not text.isascii():
        text.decode()  # raises unless it is UTF-8
    may_be_regular = not dialect.gap and dialect.width == dialect.kept
    start, line, end, step = 0, 0, 0, _FIRST_STEP
    stretches: list[Stretch] = []
    while end < len(text):
        if may_be_regular:
            size, lines, found = _regular(pa.py_buffer(text)[start:], line, dialect)
            start, line, stretches = start + size, line + lines, stretches + found
            step = _FIRST_STEP if size > 16 * _FIRST_STEP else step
        end = text.find(b"\n", start + step) + 1 or len(text)
        if start < end:
            numbers = line + np.arange(len(line_breaks(part := text[start:end])) - 1)
            size, lines, found = _tidied(part, numbers, dialect, final and end == len(text))
            start, line, stretches, step = start + size, line + lines, stretches + found, 4 * step
    return Block(start, line, text, stretches)


def _regular(text: pa.Buffer, line: int, dialect: Dialect) -> _Read:
    text, width = padded(text), dialect.kept
    ends, firsts = np.empty(len(text) + WINDOW, np.int32), np.empty(len(text) // width, np.int32)
    odd = np.empty((len(text) // _BYTES_AN_ODD_LINE + 1, 3), np.int64)
    size, rows, others, is_raw = find_cells(
        codes_of(text), ord(dialect.delimiter), width, ends, firsts, odd
    )
    numbers, odd, stretches = np.arange(line, line + rows + others), odd[:others], []
    if others:
        view = memoryview(text)
        joined = b"".join([view[start:end] for start, end in odd[:, 1:].tolist()])
        stretches = _tidied(joined, line + odd[:, 0], dialect, final=True).stretches
        numbers = np.delete(numbers, odd[:, 0])
    cells = Cells(text, ends, firsts[:rows], is_raw)
    return _Read(size, rows + others, [Stretch(cells, numbers), *stretches] if size else [])


def _tidied(text: bytes, numbers: Ints, dialect: Dialect, final: bool) -> _Read:
    """`numbers` are those of the text's lines."""
    out, notes = np.empty(len(text), np.uint8), np.empty((len(numbers), 4), np.int64)
    delimiter = scanning.NEWLINE if dialect.gap else ord(dialect.delimiter)
    size, lines, written, count = scanning.tidy(
        codes_of(text), delimiter, dialect.gap, dialect.kept, final, out, notes
    )
    out, notes = out[:written], notes[:count]
    spanning = notes[np.diff(notes[:, LINE], append=lines) > 1].tolist() if b'"' in text else []
    records = (text[note[START] : note[END]] for note in spanning)
    joined = next((record for record in records if _looks_joined(record, dialect)), b"")
    notes[:, LINE], good = numbers[notes[:, LINE]], notes[:, VERDICT] == GOOD
    bad = [_bad_line(text, note, dialect.kept) for note in notes[~good].tolist()]
    ends = np.append(-1, np.flatnonzero(out == scanning.CELL_END)).astype(np.int32)
    firsts = np.arange(0, len(ends) - 1, dialect.kept, dtype=np.int32)
    cells = Cells(padded(out.tobytes()), ends, firsts)
    return _Read(size, lines, [Stretch(cells, notes[:, LINE][good], bad, joined)])


def _looks_joined(record: bytes, dialect: Dialect) -> bool:
    """Two stray quotes can pass for one quoted cell, whose lines are then records."""
    lines, delimiter = record.splitlines(), dialect.delimiter.encode()
    return len(lines) > 1 and all(line.count(delimiter) >= dialect.kept - 1 for line in lines)


def _bad_line(text: bytes, note: list[int], width: int) -> BadLine:
    found = "1 field" if note[VERDICT] == 1 else f"{note[VERDICT]} fields"
    is_stray = note[VERDICT] == scanning.STRAY_QUOTE
    reason = "a stray quote" if is_stray else f"{found} where the header has {width}"
    record = text[note[START] : note[END]][: 4 * limits.REJECT_CHARACTERS]
    return BadLine(note[LINE], reason, record.decode(errors="ignore").rstrip())
