"""JSON lines that differ from a known good one only in their values, and so need no parsing.

A program that writes records gives most of them the same keys in the same order. The text between
the values is then compared, and each value is a cell, like those of CSV.
"""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from streamfit.arrays import Bytes, Codes, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.records.columns import holds_any, plain_text
from streamfit_adapters.parsing.bits import (
    EACH_BYTE,
    FIRST_BYTES,
    HIGH_BITS,
    codes_of,
    lowest_bit,
    padded,
    word_at,
)
from streamfit_adapters.parsing.cells import Cells
from streamfit_adapters.parsing.json_documents import STRING

QUOTE, BACKSLASH, SPACE, MINUS, PLUS, POINT, ZERO, EXPONENT = b'"\\ -+.0e'

_KEY_OR_VALUE = re.compile(rb"%b\s*:|(%b|[-+.\w]+)" % (STRING, STRING))
_NULL, _NAN, _TRUE, _FALSE = np.array([b"null", b"NaN", b"true", b"false"], "S8").view(np.uint64)
_ESCAPES = np.isin(np.arange(256), list(b'"\\/bfnrt'))
_HEXADECIMAL = np.isin(np.arange(256), list(b"0123456789abcdefABCDEF"))
# A shape has a step for each value: where the text before it ends, and its column or -1.
_FIXED_END, _COLUMN, _IS_LABEL = range(3)
_NO_VALUE = -1, -1, -1


class JsonCells(Cells):
    """Cells whose strings still have their escapes."""

    def column(self, index: int) -> pa.Array:
        text = super().column(index)
        if not holds_any(text, "\\"):
            return text
        encoded = plain_text(text).dictionary_encode()
        listed = '["' + '","'.join(encoded.dictionary.to_pylist()) + '"]'
        distinct = pa.array(msgspec.json.decode(listed), pa.large_string())
        return distinct.take(encoded.indices).cast(text.type)


class Shape(NamedTuple):
    fixed: Bytes  # a line without its values
    steps: Ints  # the last has no value
    columns: int

    @classmethod
    def of(
        cls, line: bytes, are_labels: Sequence[bool], find: Callable[[bytes], list[list[Any]]]
    ) -> Self | None:
        """The shape of a good line. `find` gives, for each column, the values a line has for it.

        There is none if a column holds a list or an object, or is in the line more than once.
        """
        bounds = [found.span(1) for found in _KEY_OR_VALUE.finditer(line) if found[1]]
        edges = [0, *(edge for pair in bounds for edge in pair), len(line)]
        pieces = [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        steps = np.array([(end, -1, 0) for end in accumulate(map(len, pieces))])
        numbered = b"".join(b"%b%d" % (piece, step) for step, piece in enumerate(pieces[:-1]))
        for column, values in enumerate(find(numbered + pieces[-1])):
            if [type(step) for step in values] not in ([], [int]):
                return None
            steps[values, _COLUMN], steps[values, _IS_LABEL] = column, are_labels[column]
        return cls(codes_of(padded(b"".join(pieces))), steps, len(are_labels))

    def match(self, text: pa.Buffer, breaks: Codes, lines: Ints) -> tuple[Cells, Ints, Ints]:
        """The cells of those of some lines that have this shape, their numbers, and the others'.

        Line i lies between `breaks[i]` and `breaks[i + 1]`.
        """
        ends = np.empty((len(lines), 2 * self.columns), np.int32)
        alike, others = np.empty_like(lines), np.empty_like(lines)
        rows = _match(codes_of(text), breaks, lines, self.fixed, self.steps, ends, alike, others)
        firsts = np.arange(rows, dtype=np.int32) * ends.shape[1]
        cells = JsonCells(text, ends.ravel(), firsts, step=2)
        return cells, alike[:rows], others[: len(lines) - rows]


@kernel(checked=False)
def _match(
    text: Bytes,
    breaks: Codes,
    lines: Ints,
    fixed: Bytes,
    steps: Ints,
    ends: Codes,
    alike: Ints,
    others: Ints,
) -> int:
    rows = 0
    for index in range(len(lines)):
        line, row = lines[index], ends[np.uint64(rows)]
        for column in range(len(row)):
            row[column] = (column & 1) - 1  # empty, unless the shape has it
        if _fits(text, breaks[line] + 1, breaks[line + 1], fixed, steps, row):
            alike[rows] = line
            rows += 1
        else:
            others[index - rows] = line
    return rows


@helper(checked=False)
def _fits(text: Bytes, at: int, line_end: int, fixed: Bytes, steps: Ints, row: Codes) -> bool:
    done = 0
    for step in range(len(steps)):
        while done < steps[step, _FIXED_END]:
            size = min(steps[step, _FIXED_END] - done, 8)
            if (word_at(text, at) ^ word_at(fixed, done)) & FIRST_BYTES[np.uint64(size)]:
                return False
            at, done = at + size, done + size
        if step == len(steps) - 1:
            break
        column = steps[step, _COLUMN]
        start, end, at = _value(text, at, steps[step, _IS_LABEL])
        if at < 0:
            return False
        if column >= 0:
            row[np.uint64(2 * column)], row[np.uint64(2 * column + 1)] = start - 1, end
    return at == line_end


@helper(checked=False)
def _value(text: Bytes, at: int, is_label: int) -> tuple[int, int, int]:
    """The start and end of a value's cell and the place after it, if it needs no decoder."""
    word = word_at(text, at)
    if word & FIRST_BYTES[1] == QUOTE:
        end = _string_end(text, at + 1)
        while _byte(text, end) == BACKSLASH and _is_escape(text, end + 1):
            end = _string_end(text, end + 2)
        return (at + 1, end, end + 1) if _byte(text, end) == QUOTE else _NO_VALUE
    first = at + int(word & FIRST_BYTES[1] == MINUS)
    end = whole_end = _digits_end(text, first)
    if end == first:
        if word & FIRST_BYTES[4] == _NULL:
            return at, at, at + 4
        if word & FIRST_BYTES[3] == _NAN:
            return at, at, at + 3
        size = 4 * int(word & FIRST_BYTES[4] == _TRUE) + 5 * int(word & FIRST_BYTES[5] == _FALSE)
        return (at, at + size, at + size) if size else _NO_VALUE
    if _byte(text, end) == POINT:
        end = _digits_end(text, end + 1)
    is_sound = end != whole_end + 1
    if _byte(text, end) | SPACE == EXPONENT:
        sign = _byte(text, end + 1)
        power = end + 1 + int(sign == PLUS) + int(sign == MINUS)
        end = _digits_end(text, power)
        is_sound &= power < end <= power + 2  # a longer one may be out of range
    if _byte(text, first) == ZERO:  # JSON has no 01, and -0 is 0
        is_sound &= whole_end == first + 1 and (first == at or end > whole_end)
    return (at, end, end) if is_sound and not (is_label and end > whole_end) else _NO_VALUE


@helper(checked=False)
def _byte(text: Bytes, at: int) -> int:
    """Every line ends with a newline, at which any value stops."""
    return int(text[np.uint64(at)])


@helper(checked=False)
def _string_end(text: Bytes, at: int) -> int:
    """The place of the next quote, backslash or control character."""
    while True:
        word = word_at(text, at)
        quotes, slashes = word ^ _each(QUOTE), word ^ _each(BACKSLASH)
        stops = _below(quotes, 1) | _below(slashes, 1) | _below(word, SPACE)
        if stops:
            return at + (lowest_bit(stops) >> 3)
        at += 8


@helper(checked=False)
def _is_escape(text: Bytes, at: int) -> bool:
    """Whether what follows a backslash is sound. Surrogates are left to the decoder."""
    if _byte(text, at) != ord("u"):
        return bool(_ESCAPES[text[at]])
    for digit in range(at + 1, at + 5):
        if not _HEXADECIMAL[text[digit]]:
            return False
    return _byte(text, at + 1) | SPACE != ord("d")


@helper(checked=False)
def _digits_end(text: Bytes, at: int) -> int:
    while 0 <= _byte(text, at) - ZERO <= 9:
        at += 1
    return at


@helper()
def _each(byte: int) -> np.uint64:
    return EACH_BYTE * np.uint64(byte)


@helper()
def _below(word: np.uint64, limit: int) -> np.uint64:
    """Sets the high bit of the first byte that is less than `limit`, and of none before it."""
    return word - _each(limit) & ~word & HIGH_BITS
