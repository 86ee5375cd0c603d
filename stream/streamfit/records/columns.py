"""What Arrow columns of any type hold, and some of their rows."""

import numpy as np
import pyarrow as pa

from streamfit.arrays import Codes, Ints

TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()
INLINE = 12
_PROBE = 1024  # rows
_VIEW = np.dtype((np.void, 16))


def is_numeric(arrow_type: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(arrow_type) for test in tests) or pa.types.is_null(arrow_type)


def is_text(arrow_type: pa.DataType) -> bool:
    """Whether a column holds text, plain or dictionary-encoded."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return arrow_type in TEXT_TYPES


def plain_text(column: pa.Array) -> pa.Array:
    """Any column as `large_string`, the text type that every Arrow function takes."""
    if pa.types.is_dictionary(column.type):
        return plain_text(column.dictionary).take(column.indices)
    try:
        return column.cast(pa.large_string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # lists, structs, raw bytes
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        return pa.array(texts, pa.large_string())


def cast_all(text: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    """Text as another type; None unless all of it is that."""
    try:
        text[:_PROBE].cast(arrow_type)  # Arrow goes on after a failure, and slowly
        return text.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def view_lengths(text: pa.Array) -> Codes:
    """The lengths in a column of string views. A text of up to INLINE bytes is in its view."""
    return np.frombuffer(text.buffers()[1] or b"", np.int32)[4 * text.offset :: 4][: len(text)]


def holds_any(text: pa.Array, marks: str) -> bool:
    """Whether a column of text may have one of these printable characters in it."""
    is_inline = pa.types.is_string_view(text.type) and view_lengths(text).max(initial=0) <= INLINE
    held = bytes((text.buffers()[1] if is_inline else plain_text(text).buffers()[2]) or b"")
    # One byte is found far faster than several.
    return any(mark[0] in held and mark in held for mark in map(str.encode, marks))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in one piece, copied only if it has several."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def present_rows(column: pa.Array) -> Ints:
    return np.flatnonzero(np.asarray(column.is_valid()))


def taken(column: pa.Array, rows: Ints) -> pa.Array:
    """Arrow's `take`, which lacks a version for string views."""
    if not pa.types.is_string_view(column.type):
        return column.take(rows)
    _, views, *texts = column.buffers()
    chosen = np.frombuffer(views or b"", _VIEW)[column.offset :].take(rows)
    present = column.is_valid().take(rows).buffers()[1] if column.null_count else None
    return pa.Array.from_buffers(column.type, len(rows), [present, pa.py_buffer(chosen), *texts])
