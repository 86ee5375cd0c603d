"""Expand a batch's records, up to a limit, which kafka-python's functions do not have."""

import pyarrow as pa
from kafka import codec

from streamfit import limits
from streamfit.errors import LimitError

# By number: the library's function, the most that the format can expand by, and Arrow's name for
# it. Arrow reads it a piece at a time, but takes longer to begin. It has no such way for Snappy.
CODECS = {
    1: (codec.gzip_decode, 1032, "gzip"),
    2: (codec.snappy_decode, 22, None),
    3: (codec.lz4_decode, 255, "lz4"),
    4: (codec.zstd_decode, 2**15, "zstd"),
}


def expanded(number: int, body: bytes | memoryview) -> bytes | memoryview:
    if not number:
        return body
    decode, ratio, name = CODECS[number]
    most = limits.KAFKA_BATCH_BYTES
    if name is None or len(body) * ratio <= most:
        records: bytes = decode(bytes(body))
    else:
        records = pa.CompressedInputStream(pa.BufferReader(body), name).read(most + 1)
    if len(records) > most:
        raise LimitError(f"expands to over {most:,} bytes, the limit")
    return records
