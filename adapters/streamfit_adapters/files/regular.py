"""A kernel that finds the cells of well-formed CSV, 64 bytes at a time.

The libraries' parsers take a block whole or not at all, and let a short or long row pass. This one
sets apart the lines that need care. The method is that of Langdale and Lemire, "Parsing
gigabytes of JSON per second" (2019).
"""

import numpy as np

from streamfit.arrays import Bytes, Codes, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit_adapters.parsing.bits import (
    ALL_BITS,
    NO_BITS,
    ONE,
    WINDOW,
    count_bits,
    equal_bits,
    note_places,
)

NEWLINE, RETURN, QUOTE, SPACE, TAB = b'\n\r" \t'

_TOP = np.uint64(WINDOW - 1)


@kernel(checked=False)
def find_cells(
    text: Bytes, delimiter: int, width: int, ends: Codes, firsts: Codes, odd: Ints
) -> tuple[int, int, int, bool]:
    """Fill in the `ends` and `firsts` of `Cells`, up to a space around a cell or a quote in one.

    A line that is empty, or has not `width` cells, gets a row of `odd`: its number, start and end.
    Returns the size of the lines that were read, how many are rows and how many odd, and `is_raw`.
    """
    ends[0], count = -1, 1
    first = rows = others = size = 0
    inside = closing = blanks = returns = raw = NO_BITS
    edges = ALL_BITS
    for start in range(0, len(text), WINDOW):
        window = min(start, len(text) - WINDOW)
        overlap = np.uint64(start - window)
        quotes = equal_bits(text, window, QUOTE) >> overlap
        newlines = equal_bits(text, window, NEWLINE) >> overlap
        between = equal_bits(text, window, delimiter) >> overlap
        were_edges, were_closing, were_blanks, were_returns = edges, closing, blanks, returns
        returns = equal_bits(text, window, RETURN) >> overlap
        blanks = (equal_bits(text, window, SPACE) | equal_bits(text, window, TAB)) >> overlap
        edges = between | newlines
        if quotes | returns | blanks | inside | were_closing | were_blanks | were_returns:
            inside = quotes ^ inside >> _TOP
            for power in range(6):  # a running exclusive or marks what lies between quotes
                inside ^= inside << np.uint64(1 << power)
            opening, closing = quotes & inside, quotes & ~inside
            edges, returns, blanks = edges & ~inside, returns & ~inside, blanks & ~inside & ~between
            starts_cell, raw = _after(edges, were_edges), raw | quotes | returns
            if (
                newlines & inside
                | opening & ~starts_cell
                | _after(closing, were_closing) & ~(edges | returns)
                | blanks & starts_cell
                | _after(blanks, were_blanks) & (edges | returns)
                | _after(returns, were_returns) & ~newlines
            ):
                break
        before, count = count, note_places(edges, start, ends, count)
        while newlines:
            last = before + count_bits(edges & ~newlines & newlines - ONE)
            end = ends[np.uint64(last)]
            is_empty = end - size <= width and (end - size < width or text[end - 1] == RETURN)
            if last - first == width and not is_empty:
                firsts[np.uint64(rows)], rows = first, rows + 1
            elif others == len(odd):
                return size, rows, others, raw != 0
            else:
                odd[others, 0], odd[others, 1], odd[others, 2] = rows + others, size, end + 1
                others += 1
            first, size, newlines = last, end + 1, newlines & newlines - ONE
    return size, rows, others, raw != 0


@helper()
def _after(bits: np.uint64, previous: np.uint64) -> np.uint64:
    """The places that follow those in `bits`, or follow the end of the `previous` window."""
    return bits << ONE | previous >> _TOP
