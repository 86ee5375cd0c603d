"""Kernels that find where records end, and which of them are not well formed.

The libraries that parse cells take a block whole or not at all, and let a short or long row pass.
These loops check a block first, and rewrite one that is untidy so that it can be parsed.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamfit.arrays import Bytes, Ints
from streamfit.compiled.jit import COMPILING, helper, kernel
from streamfit.limits import QUOTED_BYTES

NEWLINE, RETURN, QUOTE, SPACE, TAB, HASH, BACKSLASH = b'\n\r" \t#\\'
# Tidy text has ASCII's own separators after each cell and record, and so needs no quoting.
CELL_END, RECORD_END = 0x1F, 0x1E
WINDOW = 64  # bytes that `count_regular` looks at together, one bit each

# What `tidy` notes for each record. A verdict that is not negative is a wrong number of cells.
LINE, START, END, VERDICT = range(4)
GOOD, STRAY_QUOTE, CONTROL_CHARACTER, _EMPTY, _UNFINISHED = range(-1, -6, -1)

_NONE, _ONE, _TOP = np.uint64(0), np.uint64(1), np.uint64(WINDOW - 1)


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


@kernel()
def count_regular(text: Bytes, delimiter: int, width: int) -> int:
    """The number of lines, or -1 unless each is a record of `width` cells with no space around.

    Works on bit masks, after Langdale and Lemire, "Parsing gigabytes of JSON per second" (2019).
    `text` has at least WINDOW bytes.
    """
    lines = delimiters = line_start = 0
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
        edges = between | newlines
        starts_cell, after_closing = _after(edges, were_edges), _after(closing, were_closing)
        if (
            newlines & inside
            | opening & ~(starts_cell | after_closing)
            | after_closing & ~(edges | returns | opening)
            | blanks & starts_cell
            | _after(blanks, were_blanks) & (edges | returns)
            | _after(returns, were_returns) & ~newlines
        ):
            return -1
        while newlines:
            before = ~newlines & (newlines - _ONE)
            end = start + count_bits(before)
            is_empty = end - line_start - count_bits(returns & before & ~(before >> _ONE)) < width
            if is_empty or delimiters + count_bits(between & before) != width - 1:
                return -1
            lines, delimiters, line_start = lines + 1, 0, end + 1
            between &= ~before
            newlines &= newlines - _ONE
        delimiters += count_bits(between)
    return lines


@kernel(simd=True)  # unchecked: no step passes the last newline, or writes more than it has read
def tidy(
    text: Bytes, delimiter: int, gap: int, kept: int, final: bool, out: Bytes, notes: Ints
) -> tuple[int, int, int, int]:
    """Copy the first `kept` cells of each good record to `out`, unquoted and trimmed.

    With a `gap`, cells are aligned: that many spaces or more separate them. Empty rows and comments
    are dropped, and each other record gets a row of `notes`. Returns how many bytes and lines were
    used, and how many bytes and notes were written.
    """
    start = line = written = count = 0
    while start < len(text):
        end, out_end, verdict = _tidy_record(text, start, delimiter, gap, kept, out, written)
        if verdict == _UNFINISHED and not final and len(text) - start <= QUOTED_BYTES:
            break
        breaks = 0
        for at in range(start, end):
            breaks += text[at] == NEWLINE
        if verdict == _UNFINISHED or (
            breaks > 1 and (verdict != GOOD or end - start > QUOTED_BYTES)
        ):
            verdict = STRAY_QUOTE
        if verdict == STRAY_QUOTE:  # it costs its own line, and no other
            end, breaks = start + 1, 1
            while text[end - 1] != NEWLINE:
                end += 1
        if verdict == GOOD:
            written = out_end
        if verdict == GOOD or (verdict != _EMPTY and text[start] != HASH):
            notes[count, LINE], notes[count, VERDICT] = line, verdict
            notes[count, START], notes[count, END] = start, end
            count += 1
        start, line = end, line + breaks
    return start, line, written, count


@helper()
def _tidy_record(
    text: Bytes, at: int, delimiter: int, gap: int, kept: int, out: Bytes, written: int
) -> tuple[int, int, int]:
    """Where the record ends in `text`, which ends with a newline, and in `out`; and its verdict."""
    cells = last_filled = 0
    verdict = GOOD
    while True:
        while _is_blank(text[at], delimiter):
            at += 1
        cell_start = filled_end = written
        quoted = was_quoted = text[at] == QUOTE
        at += quoted
        while True:
            if at == len(text):
                return at, written, _UNFINISHED
            code = text[at]
            at += 1
            if quoted:
                if code == QUOTE:
                    quoted = text[at] == QUOTE
                    if not quoted:
                        continue
                    at += 1
                filled_end = written + 1
            elif code == NEWLINE or code == delimiter:  # noqa: PLR1714, RUF100, SIM109
                break
            elif not _is_blank(code, delimiter):
                if was_quoted:
                    return at, written, STRAY_QUOTE
                filled_end = written + 1
            elif gap == 1 or (gap == 2 and _is_blank(text[at], delimiter)):
                break
            if RECORD_END <= code <= CELL_END:
                verdict = CONTROL_CHARACTER
            out[written] = code
            written += 1
        filled = was_quoted or filled_end > cell_start
        cells += filled or not gap
        if filled:
            last_filled = cells
        written = cell_start
        if cells <= kept and (filled or not gap):
            out[filled_end] = RECORD_END if cells == kept else CELL_END
            written = filled_end + 1
        if code == NEWLINE:
            if cells < kept or last_filled > kept:
                verdict = cells
            return at, written, verdict if last_filled else _EMPTY


@helper()
def _is_blank(code: int, delimiter: int) -> bool:
    return (code == SPACE) | (code == RETURN) | ((code == TAB) & (delimiter != TAB))


@kernel()
def unwrap(text: Bytes, out: Bytes, lines: Ints) -> tuple[int, int, int, int]:
    """Copy the whole values in a stretch of a JSON array to `out`, one a line.

    Notes in `lines` where each began. Returns what `tidy` does.
    """
    used = used_lines = done = count = 0
    line = written = depth = 0
    quoted = escaped = False
    for at in range(len(text)):
        code = text[at]
        line += code == NEWLINE
        opens, closes = code | 0x20 == ord("{"), code | 0x20 == ord("}")  # or a square bracket
        ends_value = depth == 0 and not quoted and (code <= SPACE or code == ord(",") or closes)
        if written == done:
            if ends_value:
                continue
            lines[count] = line
        if not ends_value:
            out[written] = SPACE if code == NEWLINE else code
            written += 1
            if quoted:
                quoted = escaped or (code != QUOTE and code != NEWLINE)
                escaped = code == BACKSLASH and not escaped
                continue
            quoted = code == QUOTE
            depth += opens - closes
        if ends_value or (closes and depth == 0):
            out[written] = NEWLINE
            done = written = written + 1
            used, used_lines, count = at + 1, line, count + 1
    return used, used_lines, done, count
