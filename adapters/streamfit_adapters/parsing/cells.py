"""Text whose cells have been found, as Arrow columns. No cell is copied."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfit.arrays import Bytes, Codes, Floats, Ints, Mask
from streamfit.compiled.jit import helper, kernel
from streamfit.records.columns import INLINE, cast_all
from streamfit_adapters.parsing.bits import (
    EACH_BYTE,
    FIRST_BYTES,
    HIGH_BITS,
    ONE,
    codes_of,
    count_bits,
    word_at,
)

RETURN, QUOTE, MINUS, POINT, ZERO = b'\r"-.0'

_TILE = 128  # rows, which stay in the processor's cache while each of their columns is read
_HALF, _BYTE = np.uint64(32), np.uint64(8)
_POWERS = np.array([10**power for power in range(16)], float)
_SIGNS = np.array([1.0, -1.0])
_ZEROS, _POINTS = EACH_BYTE * np.uint64(ZERO), EACH_BYTE * np.uint64(POINT ^ ZERO)
_PAST_NINE = EACH_BYTE * np.uint64(0x80 - 10)  # added to a byte of 10 or more, sets its high bit


class Cells(NamedTuple):
    """Rows of cells, each of which starts one byte after the cell before it ends."""

    text: pa.Buffer  # padded
    ends: Codes
    firsts: Codes  # for each row, the entry of `ends` that comes before its first cell's
    is_raw: bool = False  # whether cells may still have quotes, or the return that ends a line
    step: int = 1  # 2 if what lies between two columns is a cell too

    def column(self, index: int) -> pa.Array:
        rows, ends = len(self.firsts), self.ends[index * self.step :]
        views = np.empty(2 * rows, np.uint64)
        empty = _view(codes_of(self.text), ends, self.firsts, self.is_raw, views)
        filled = pa.py_buffer(np.packbits(views[::2] > 0, bitorder="little")) if empty else None
        buffers = [filled, pa.py_buffer(views), self.text]
        return pa.Array.from_buffers(pa.string_view(), rows, buffers, empty)

    def numbers(self, indices: Sequence[int]) -> list[pa.Array | None]:
        numbers, are_read = np.empty((len(indices), len(self.firsts))), np.ones(len(indices), bool)
        cells = codes_of(self.text), self.ends, self.firsts, self.is_raw
        _read(*cells, self.step * np.array(indices, np.int64), numbers, are_read)
        return [
            pa.array(floats) if is_read else cast_all(self.column(index), pa.float64())
            for index, floats, is_read in zip(indices, numbers, are_read, strict=True)
        ]


@helper(checked=False)
def _bounds(text: Bytes, ends: Codes, cell: int, is_raw: bool) -> tuple[int, int]:
    """Where a cell is. Unsigned indices need no test for counting from the end."""
    start, end = int(ends[np.uint64(cell)]) + 1, int(ends[np.uint64(cell + 1)])
    if is_raw and end > start:
        end -= int(text[np.uint64(end - 1)] == RETURN)
        if text[np.uint64(start)] == QUOTE:
            start, end = start + 1, end - 1
    return start, end


@kernel(checked=False)
def _view(text: Bytes, ends: Codes, firsts: Codes, is_raw: bool, views: NDArray[np.uint64]) -> int:
    """Fill in the first column's Arrow string views, and return how many are empty."""
    empty = 0
    for row in range(len(views) // 2):
        start, end = _bounds(text, ends, firsts[row], is_raw)
        size = end - start
        head = word_at(text, start) & FIRST_BYTES[np.uint64(min(size, 4))]
        rest = word_at(text, start + 4) & FIRST_BYTES[np.uint64(min(max(size - 4, 0), 8))]
        views[2 * row] = np.uint64(size) | head << _HALF
        views[2 * row + 1] = rest if size <= INLINE else np.uint64(start) << _HALF
        empty += size == 0
    return empty


@kernel(checked=False)
def _read(
    text: Bytes,
    ends: Codes,
    firsts: Codes,
    is_raw: bool,
    columns: Ints,
    numbers: Floats,
    are_read: Mask,
) -> None:
    """Fill in some columns' numbers, and note in which each cell was empty or a short decimal."""
    for tile in range(0, len(firsts), _TILE):
        for index in range(len(columns)):
            row, end_row, column = tile, min(tile + _TILE, len(firsts)), columns[index]
            floats, is_read = numbers[index], are_read[index]
            while row < end_row and is_read:
                start, end = _bounds(text, ends, firsts[np.uint64(row)] + column, is_raw)
                floats[np.uint64(row)], is_read = _decimal(text, start, end)
                row += 1
            are_read[index] = is_read


@helper(checked=False)
def _decimal(text: Bytes, start: int, end: int) -> tuple[float, bool]:
    """Its digits and its power of ten are exact as floats, so their quotient rounds rightly."""
    if start == end:
        return np.nan, True
    negative = int(text[np.uint64(start)] == MINUS)
    size = end - start - negative
    digits, points, decimals = _digits(text, end, min(size, 8))
    if size > 8:
        upper, upper_points, upper_decimals = _digits(text, end - 8, min(size - 8, 8))
        digits += upper * (10**7 if points else 10**8)
        points, decimals = points + upper_points, decimals + upper_points * (upper_decimals + 8)
    if points > 1 or not points < size <= len(_POWERS):
        return np.nan, False
    return digits / _POWERS[np.uint64(decimals)] * _SIGNS[np.uint64(negative)], True


@helper(checked=False)
def _digits(text: Bytes, end: int, size: int) -> tuple[int, int, int]:
    """Up to eight bytes' digits as an integer, how many points they have, and how many decimals.

    Any other character counts as two points. All eight are worked on at once, with no branch.
    """
    word = (word_at(text, end - 8) ^ _ZEROS) & ~FIRST_BYTES[np.uint64(8 - size)]
    others = ((word + _PAST_NINE | word) & HIGH_BITS) >> np.uint64(7)
    point = others * np.uint64(0xFF)
    points = count_bits(others) + int((word ^ _POINTS) & point != 0)
    before = others - min(others, ONE)
    after = ~(before | point)
    word = (word & before) << _BYTE | word & after
    # Neighbours join into numbers of two digits, then four, then eight.
    word = (word * np.uint64(10) + (word >> _BYTE)) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    word = word * np.uint64(10_000 << 32 | 1) >> _HALF
    return int(np.int64(word)), points, count_bits(after) >> 3 & 7
