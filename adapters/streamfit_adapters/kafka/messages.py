"""Split record batches into columns: each message's offset, timestamp, key and value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamfit.arrays import Bytes, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit_adapters.kafka.hook import Chunk, damaged

# The columns of the table of batches.
BYTES, RECORDS, BASE_OFFSET, BASE_TIMESTAMP, USES_DELTAS, FIRST_WANTED, END_WANTED = range(7)
# The columns of the table of messages. A length of -1 stands for null.
OFFSET, TIMESTAMP, KEY_START, KEY_LENGTH, VALUE_START, VALUE_LENGTH = range(6)

SMALLEST_RECORD = 7  # bytes: one for each of its fields
TAB, NEWLINE, RETURN = b"\t\n\r"


@dataclass(frozen=True)
class Messages:
    """The messages of some chunks, in order. Those of chunk i are `bounds[i]:bounds[i + 1]`."""

    chunks: Sequence[Chunk]
    bounds: Ints
    _data: Bytes
    _table: Ints

    def __len__(self) -> int:
        return len(self._table)

    @property
    def offsets(self) -> Ints:
        return self._table[:, OFFSET]

    @property
    def value_lengths(self) -> Ints:
        """In bytes, and -1 for a tombstone."""
        return self._table[:, VALUE_LENGTH]

    def thinned(self, most: int) -> Messages:
        """No more than `most` of them, evenly spread."""
        step = len(self) // most + 1
        return Messages(
            self.chunks, -(-self.bounds // step), self._data, self._table[::step].copy()
        )

    def timestamps(self) -> pa.Array:
        milliseconds = self._table[:, TIMESTAMP]
        return pa.array(milliseconds, pa.timestamp("ms", "UTC"), mask=milliseconds == -1)

    def keys(self) -> pa.Array:
        return self._binary(KEY_START, KEY_LENGTH)

    def values(self) -> pa.Array:
        return self._binary(VALUE_START, VALUE_LENGTH)

    def value(self, index: int) -> bytes:
        start, length = self._table[index, VALUE_START : VALUE_LENGTH + 1].tolist()
        return self._data[start : start + max(length, 0)].tobytes()

    def value_lines(self) -> Bytes:
        """The values as text with exactly one line for each message, as `one_line` makes it."""
        return self._gather(VALUE_START, VALUE_LENGTH, as_lines=True)[0]

    def _binary(self, start: int, length: int) -> pa.Array:
        joined, ends = self._gather(start, length, as_lines=False)
        present = np.packbits(self._table[:, length] >= 0, bitorder="little")
        buffers = [pa.py_buffer(array) for array in (present, ends, joined)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def _gather(self, start: int, length: int, as_lines: bool) -> tuple[Bytes, Ints]:
        joined, ends = np.empty(len(self._data), np.uint8), np.zeros(len(self) + 1, np.int64)
        _join(self._data, self._table, start, length, as_lines, joined, ends)
        return joined[: ends[-1]], ends


def split(chunks: Sequence[Chunk]) -> Messages:
    """The messages that lie in each chunk's range of offsets."""
    data = np.frombuffer(b"".join(chunk.batches.data for chunk in chunks), np.uint8)
    headers = np.frombuffer(b"".join(chunk.batches.headers for chunk in chunks), np.int64)
    counts = [len(chunk.batches.headers) // FIRST_WANTED for chunk in chunks]
    wanted = np.array([(chunk.start, chunk.end) for chunk in chunks], np.int64).reshape(-1, 2)
    batches = np.hstack([headers.reshape(-1, FIRST_WANTED), wanted.repeat(counts, axis=0)])
    # A damaged count must not decide how much memory is taken.
    room = np.clip(batches[:, RECORDS], 0, batches[:, BYTES] // SMALLEST_RECORD).sum()
    table = np.empty((room, VALUE_LENGTH + 1), np.int64)
    found = np.zeros(len(batches) + 1, np.int64)
    sound = _split(data, batches, table, found)
    firsts = np.cumsum([0, *counts])
    if sound < len(batches):
        chunk = chunks[int(firsts.searchsorted(sound, "right")) - 1]
        raise damaged(chunk.partition, chunk.start, "its records do not fit its length")
    return Messages(chunks, found[firsts], data, table[: found[-1]])


def one_line(text: bytes) -> bytes:
    """JSON text as a line. To JSON a tab is as a line break: space, but an error in a string."""
    return text.replace(b"\n", b"\t").replace(b"\r", b"\t") + b"\n"


@helper()
def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """A zigzag-encoded integer and the position after it, which is past `end` if there is none."""
    bits, shift = np.uint64(0), 0
    while at < end and shift < 64:
        byte = data[np.uint64(at)]
        bits |= np.uint64(byte & 0x7F) << np.uint64(shift)
        at += 1
        if byte < 0x80:
            return int(np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1))), at
        shift += 7
    return 0, end + 1


@helper()
def _sized(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """The start and length of bytes that follow their length, and the position after them."""
    length, start = _varint(data, at, end)
    return start, length, start + max(length, 0) if -1 <= length <= end - start else end + 1


@kernel()
def _split(data: Bytes, batches: Ints, table: Ints, found: Ints) -> int:
    """Fill `table`, and `found[i]` with the count of messages before batch i.

    Returns how many batches were sound. A record is its length, then attributes, timestamp delta,
    offset delta, key, value and headers.
    """
    at, count = 0, 0
    for index in range(len(batches)):
        batch = batches[index]
        batch_end = at + batch[BYTES]
        if not 0 <= batch[RECORDS] <= batch[BYTES] // SMALLEST_RECORD:
            return index
        for _ in range(batch[RECORDS]):
            start, _, end = _sized(data, at, batch_end)
            if end > batch_end:
                return index
            timestamp_delta, at = _varint(data, start + 1, end)
            offset_delta, at = _varint(data, at, end)
            row = table[count]
            row[KEY_START], row[KEY_LENGTH], at = _sized(data, at, end)
            row[VALUE_START], row[VALUE_LENGTH], at = _sized(data, at, end)
            if at >= end:  # the count of headers comes last
                return index
            row[OFFSET] = batch[BASE_OFFSET] + offset_delta
            row[TIMESTAMP] = batch[BASE_TIMESTAMP] + batch[USES_DELTAS] * timestamp_delta
            if batch[FIRST_WANTED] <= row[OFFSET] < batch[END_WANTED]:
                count += 1
            at = end
        if at != batch_end:
            return index
        found[index + 1] = count
    return len(batches)


@kernel(simd=True)
def _join(
    data: Bytes, table: Ints, start: int, length: int, as_lines: bool, joined: Bytes, ends: Ints
) -> None:
    """Copy one part of every message. `_split` has checked the bounds."""
    at = 0
    for index in range(len(table)):
        size = max(table[index, length], 0)
        source, target = data[table[index, start] :], joined[at:]
        for i in range(size):
            byte = source[i]
            target[i] = TAB if as_lines & ((byte == NEWLINE) | (byte == RETURN)) else byte
        at += size
        if as_lines:
            joined[at] = NEWLINE
            at += 1
        ends[index + 1] = at
