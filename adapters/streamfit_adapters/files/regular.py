"""Kernels that find the cells of well-formed CSV, 64 bytes at a time, and give them to Arrow.

The libraries' parsers take a block whole or not at all, and let a short or long row pass. These
stop at the first line that needs care, and copy no cell. The method is that of Langdale and Lemire,
"Parsing gigabytes of JSON per second" (2019).
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamfit.arrays import Bytes, Codes, Floats
from streamfit.compiled.jit import COMPILING, helper, kernel
from streamfit.compiled.memory import peek

NEWLINE, RETURN, QUOTE, SPACE, TAB, MINUS, POINT, ZERO = b'\n\r" \t-.0'
WINDOW = 64  # bytes that are looked at together, one bit each; no text may be shorter

_NONE, _ONE, _TOP = np.uint64(0), np.uint64(1), np.uint64(WINDOW - 1)
_HALF = np.uint64(32)
_POWERS = np.array([10**power for power in range(16)], float)
_INLINE = 12  # bytes of text that an Arrow view holds itself


def _equal_bits(_: Any, text: Any, start: Any, code: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), WINDOW)
        data = context.make_array(text)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        first = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        codes = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WINDOW)(None))
        equal = builder.icmp_unsigned("==", builder.load(address, align=1), codes)
        return builder.bitcast(equal, ir.IntType(WINDOW))

    return types.uint64(text, types.intp, types.uint8), build


def _count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


if TYPE_CHECKING or not COMPILING:

    def equal_bits(text: Bytes, start: int, code: int) -> np.uint64:
        """Bit i tells whether text[start + i] is `code`."""
        packed = np.packbits(text[start : start + WINDOW] == code, bitorder="little")
        return np.uint64(int.from_bytes(packed.tobytes(), "little"))

    def count_bits(bits: np.uint64) -> int:
        return int(bits).bit_count()

else:
    equal_bits, count_bits = intrinsic(_equal_bits), intrinsic(_count_bits)


@helper()
def _after(bits: np.uint64, previous: np.uint64) -> np.uint64:
    """The places that follow those in `bits`, or follow the end of the `previous` window."""
    return bits << _ONE | previous >> _TOP


@kernel(checked=False)
def find_cells(text: Bytes, delimiter: int, width: int, ends: Codes) -> int:
    """Note where each cell ends, and return how many lines in a row are regular.

    Such a line is a record of `width` cells, with no space around them and no quote inside.
    """
    lines = count = line_start = 0
    inside = closing = blanks = returns = _NONE
    edges = ~_NONE
    for start in range(0, len(text), WINDOW):
        window = min(start, len(text) - WINDOW)
        overlap = np.uint64(start - window)
        quotes = equal_bits(text, window, QUOTE) >> overlap
        newlines = equal_bits(text, window, NEWLINE) >> overlap
        were_edges, were_closing, were_blanks, were_returns = edges, closing, blanks, returns
        inside = quotes ^ inside >> _TOP
        if inside:  # a running exclusive or marks what lies between quotes
            for power in range(6):
                inside ^= inside << np.uint64(1 << power)
        opening, closing = quotes & inside, quotes & ~inside
        between = equal_bits(text, window, delimiter) >> overlap & ~inside
        returns = equal_bits(text, window, RETURN) >> overlap & ~inside
        blanks = (equal_bits(text, window, SPACE) | equal_bits(text, window, TAB)) >> overlap
        blanks &= ~inside & ~between
        edges = rest = between | newlines
        starts_cell = _after(edges, were_edges)
        if (
            newlines & inside
            | opening & ~starts_cell
            | _after(closing, were_closing) & ~(edges | returns)
            | blanks & starts_cell
            | _after(blanks, were_blanks) & (edges | returns)
            | _after(returns, were_returns) & ~newlines
        ):
            break
        while rest:
            end = start + count_bits(~rest & (rest - _ONE))
            rest &= rest - _ONE
            ends[count] = end
            count += 1
            if text[end] == NEWLINE:
                is_empty = end - line_start - int(text[max(end - 1, 0)] == RETURN) < width
                if is_empty or count != (lines + 1) * width:
                    return lines
                lines, line_start = lines + 1, end + 1
    return lines


@kernel(checked=False)
def view_cells(
    text: Bytes, ends: Codes, width: int, column: int, is_raw: bool, views: NDArray[np.uint64]
) -> int:
    """Fill in a column's Arrow string views, and return how many are empty."""
    empty = 0
    for row in range(len(views) // 2):
        start, end = _bounds(text, ends, row * width + column, is_raw)
        size = end - start
        views[2 * row] = np.uint64(size) | _bytes_at(text, start, min(size, 4)) << _HALF
        is_inline = size <= _INLINE
        views[2 * row + 1] = (
            _bytes_at(text, start + 4, size - 4) if is_inline else np.uint64(start) << _HALF
        )
        empty += size == 0
    return empty


@kernel(checked=False)
def read_decimals(
    text: Bytes, ends: Codes, width: int, column: int, is_raw: bool, numbers: Floats
) -> bool:
    """Fill in a column of numbers, and tell whether each was empty or a short plain decimal.

    Its digits and its power of ten are both exact as floats, so their quotient rounds rightly.
    """
    for row in range(len(numbers)):
        start, end = _bounds(text, ends, row * width + column, is_raw)
        if start == end:
            numbers[row] = np.nan
            continue
        negative = text[start] == MINUS
        start += int(negative)
        digits, point = 0, end
        for at in range(start, end):
            digit = int(text[np.uint64(at)]) - ZERO
            if 0 <= digit <= 9:
                digits = 10 * digits + digit
            elif digit == POINT - ZERO and point == end:
                point = at
            else:
                return False
        if not 0 < end - start - int(point < end) < len(_POWERS):
            return False
        number = digits / _POWERS[max(end - point - 1, 0)]
        numbers[row] = -number if negative else number
    return True


@helper(checked=False)
def _bounds(text: Bytes, ends: Codes, cell: int, is_raw: bool) -> tuple[int, int]:
    """Where a cell is. A raw one may still have its quotes, or the return that ends its line."""
    start, end = int(ends[cell - 1]) + 1 if cell else 0, int(ends[cell])
    if is_raw and end > start:
        end -= int(text[end - 1] == RETURN)
        if text[start] == QUOTE:
            start, end = start + 1, end - 1
    return start, end


@helper(checked=False)
def _bytes_at(text: Bytes, start: int, size: int) -> np.uint64:
    """Up to eight bytes, as a number. They are read as the end of a word, or else its start."""
    if size <= 0:
        return _NONE
    first = max(start + size - 8, 0)
    word: np.uint64 = peek(text.ctypes.data + first, np.uint64)
    return word << np.uint64(8 * (first + 8 - start - size)) >> np.uint64(8 * (8 - size))
