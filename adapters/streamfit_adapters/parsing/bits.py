"""Ways for compiled code to look at many bytes of text at once."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamfit.arrays import Bytes, Codes
from streamfit.compiled.jit import COMPILING, helper
from streamfit.compiled.memory import peek

WINDOW = 64  # bytes that are looked at together, one bit each
NO_BITS, ONE, ALL_BITS = np.uint64(0), np.uint64(1), ~np.uint64(0)
EACH_BYTE = np.uint64(0x0101010101010101)  # times a byte, gives that byte eight times
HIGH_BITS = EACH_BYTE * np.uint64(0x80)
FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)  # masks, by count


def codes_of(text: bytes | pa.Buffer) -> Bytes:
    return np.frombuffer(text, np.uint8)


def padded(text: bytes | pa.Buffer) -> pa.Buffer:
    """Text that is at least a window long, as the functions below need it to be."""
    return pa.py_buffer(text if len(text) >= WINDOW else bytes(text).ljust(WINDOW, b"\0"))


@helper(checked=False)
def word_at(text: Bytes, at: int) -> np.uint64:
    """Eight bytes as a number, the first lowest. Any that lie outside the text are arbitrary."""
    if np.uint64(np.int64(at)) <= np.uint64(len(text) - 8):  # a negative place looks huge
        return np.uint64(peek(text.ctypes.data + int(at), np.uint64))
    inside = 0 if at < 0 else len(text) - 8
    word, shift = peek(text.ctypes.data + inside, np.uint64), np.uint64(8 * (abs(at - inside) & 7))
    return np.uint64(word << shift if at < 0 else word >> shift)


@helper()
def lowest_bit(bits: np.uint64) -> int:
    """The place of the lowest bit that is set, or 64."""
    return count_bits(~bits & (bits - ONE))


@helper(checked=False)
def note_places(bits: np.uint64, start: int, places: Codes, count: int) -> int:
    """Add to so many `places` those of a window's bits, and return the new count.

    Several are written at a time, since to ask after each costs more, so leave room for a window.
    """
    at, count = count, count + count_bits(bits)
    while bits:
        for _ in range(8):
            places[np.uint64(at)] = start + lowest_bit(bits)
            bits, at = bits & bits - ONE, at + 1
    return count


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
