"""Kernels that go through untidy text byte by byte, and rewrite it in a form that parses fast."""

from streamfit.arrays import Bytes, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.limits import QUOTED_BYTES

NEWLINE, RETURN, QUOTE, SPACE, TAB, HASH, BACKSLASH = b'\n\r" \t#\\'
CELL_END = 0xFF  # never part of UTF-8, so tidy text needs no quoting

# What `tidy` notes for each record. A verdict that is not negative is a wrong number of cells.
LINE, START, END, VERDICT = range(4)
GOOD, STRAY_QUOTE, _EMPTY, _UNFINISHED = range(-1, -5, -1)


@kernel()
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
            breaks += int(text[at] == NEWLINE)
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
    while True:
        while _is_blank(text[at], delimiter):
            at += 1
        cell_start = filled_end = written
        quoted = was_quoted = text[at] == QUOTE
        at += int(quoted)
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
            elif code == NEWLINE or code == delimiter:  # noqa: SIM109
                break
            elif not _is_blank(code, delimiter):
                if was_quoted:
                    return at, written, STRAY_QUOTE
                filled_end = written + 1
            elif gap == 1 or (gap == 2 and _is_blank(text[at], delimiter)):
                break
            out[written] = code
            written += 1
        filled = was_quoted or filled_end > cell_start
        cells += int(filled or not gap)
        if filled:
            last_filled = cells
        written = cell_start
        if cells <= kept and (filled or not gap):
            out[filled_end] = CELL_END
            written = filled_end + 1
        if code == NEWLINE:
            verdict = cells if cells < kept or last_filled > kept else GOOD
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
        line += int(code == NEWLINE)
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
            depth += int(opens) - int(closes)
        if ends_value or (closes and depth == 0):
            out[written] = NEWLINE
            done = written = written + 1
            used, used_lines, count = at + 1, line, count + 1
    return used, used_lines, done, count
