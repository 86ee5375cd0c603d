"""The raw-batch hook and the compiled splitter, held to kafka-python's own decoder."""

import random
import struct
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import IsolationLevel, TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.util import calc_crc32c

from streamfit import limits
from streamfit.errors import LimitError, SourceError
from streamfit_adapters.kafka.hook import ChunkedRecords
from streamfit_adapters.kafka.messages import one_line, split

PARTITION = TopicPartition("readings", 3)
# Where a batch's header keeps its fields.
EPOCH, CRC, ATTRIBUTES, LAST_DELTA, COUNT, BODY = 12, 17, 21, 23, 57, 61
APPEND_TIME, CONTROL = 0x08, 0x20


def sealed(batch):
    struct.pack_into(">i", batch, 8, len(batch) - 12)
    struct.pack_into(">I", batch, CRC, calc_crc32c(bytes(batch[ATTRIBUTES:])))
    return bytes(batch)


def encode(base, records, codec=0, producer=-1, flags=0, last_delta=None):
    """A batch of (offset delta, timestamp, key, value, headers), as a broker stores it."""
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 2**30)
    for record in records:
        builder.append(*record)
    batch = builder.build()
    struct.pack_into(">q", batch, 0, base)
    struct.pack_into(">i", batch, EPOCH, 7)
    batch[ATTRIBUTES + 1] |= flags
    if last_delta is not None:
        struct.pack_into(">i", batch, LAST_DELTA, last_delta)
    return sealed(batch)


def marker(offset, producer, commit):
    record = (0, 0, struct.pack(">hh", 0, commit), bytes(6), [])
    return encode(offset, [record], producer=producer, flags=CONTROL)


def unpack(kind, data, start=0, aborted=(), check_crcs=True):
    records = kind(
        start,
        PARTITION,
        MemoryRecords(data),
        check_crcs=check_crcs,
        isolation_level=IsolationLevel.READ_COMMITTED,
        aborted_transactions=aborted,
    )
    return records.take(), records


def rows(messages):
    times = messages.timestamps().cast("int64").to_pylist()
    keys, values = messages.keys().to_pylist(), messages.values().to_pylist()
    return list(zip(messages.offsets.tolist(), times, keys, values, strict=True))


maybe_bytes = st.none() | st.binary(max_size=12) | st.sampled_from([b"a\r\nb" * 40, b"z" * 20_000])
headers = st.lists(st.tuples(st.text(max_size=3), maybe_bytes), max_size=2)
contents = st.lists(st.tuples(st.integers(0, 2**45), maybe_bytes, maybe_bytes, headers), max_size=5)


@st.composite
def logs(draw):
    """A partition's bytes, with transactions, compaction's gaps and old formats among them."""
    data, offset, opened, aborted = b"", draw(st.integers(0, 2**40)), {}, []
    first = offset
    for step in draw(st.lists(st.sampled_from("pppttmmo"), min_size=1, max_size=8)):
        producer = draw(st.integers(1, 2))
        if step == "m":
            commit = draw(st.booleans())
            if (begun := opened.pop(producer, None)) is not None and not commit:
                aborted.append(SimpleNamespace(producer_id=producer, first_offset=begun))
            data += marker(offset, producer, commit)
        elif step == "o":
            builder = LegacyRecordBatchBuilder(draw(st.integers(0, 1)), 0, 2**30)
            builder.append(offset, 5, draw(maybe_bytes), draw(maybe_bytes))
            data += bytes(builder.build())
        else:
            stride = draw(st.sampled_from([1, 1, 90]))
            records = [(i * stride, *content) for i, content in enumerate(draw(contents))]
            last_delta = max(len(records) - 1, 0) * stride + draw(st.integers(0, 2))
            if step == "t":
                opened.setdefault(producer, offset)
            codec, flags = draw(st.integers(0, 4)), draw(st.sampled_from([0, APPEND_TIME]))
            data += encode(
                offset, records, codec, producer if step == "t" else -1, flags, last_delta
            )
            offset += last_delta
        offset += 1
    partial = encode(offset, [(0, 0, None, b"cut short", [])])[: draw(st.integers(0, 70))]
    return data + partial, draw(st.integers(first, offset - 1)), aborted


@settings(max_examples=200, derandomize=True, deadline=None)
@given(logs())
def test_chunks_hold_what_the_library_reads(log):
    expected, theirs = unpack(Fetcher.PartitionRecords, *log)
    chunks, ours = unpack(ChunkedRecords, *log)
    messages = split(chunks * 2)
    assert rows(messages) == [(m.offset, m.timestamp, m.key, m.value) for m in expected] * 2
    assert messages.bounds.tolist() == [0, len(expected), 2 * len(expected)]
    lines = b"".join(one_line(message.value or b"") for message in expected)
    assert messages.value_lines().tobytes() == lines * 2
    assert [(c.start, c.end) for c in chunks] == [(log[1], theirs.next_fetch_offset)]
    assert chunks[0].leader_epoch == theirs.leader_epoch
    assert not ours  # drained, or the client would never fetch this partition again


def test_a_chunk_cut_short_leaves_out_later_messages():
    [chunk], _ = unpack(ChunkedRecords, encode(10, [(i, 0, None, b"x", []) for i in range(5)]), 11)
    assert split([chunk._replace(end=13)]).offsets.tolist() == [11, 12]


def test_a_control_batch_emptied_by_compaction_is_passed():
    data = encode(0, [], producer=1, flags=CONTROL) + encode(1, [(0, 9, b"k", b"v", [])])
    chunks, _ = unpack(ChunkedRecords, data)
    assert rows(split(chunks)) == [(1, 9, b"k", b"v")]


def test_a_flipped_bit_is_named_with_its_partition():
    batch = bytearray(encode(0, [(0, 0, None, b"20.5", [])]))
    batch[-2] ^= 1
    with pytest.raises(SourceError, match=r"readings/3 has a damaged record batch.*crc"):
        unpack(ChunkedRecords, bytes(batch))


def mutated(batch, rng):
    batch = bytearray(batch)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(batch))
        new = rng.choice([b"", b"\xff" * rng.randint(1, 11), b"\x7f\xff\xff\xff", rng.randbytes(1)])
        batch[at : at + rng.choice([len(new), 1])] = new
    # With a right checksum, the damage reaches the splitter.
    return sealed(batch) if len(batch) >= BODY and rng.random() < 0.9 else bytes(batch)


@pytest.mark.parametrize("codec", range(5))
def test_damaged_batches_give_an_error_or_what_the_library_reads(codec):
    rng, refused, agreed = random.Random(codec), 0, 0
    records = [(i, 1000 + i, b"k%d" % i, b'{"x": 1}' * i or None, [("h", b"v")]) for i in range(5)]
    sound = encode(0, records, codec)
    for _ in range(2000):
        data = mutated(sound, rng)
        try:
            chunks, _ = unpack(ChunkedRecords, data)
            messages = split(chunks)
        except SourceError:
            refused += 1
            continue
        assert messages.value_lines().tobytes().count(b"\n") == len(messages)
        if chunks and sound[:BODY].endswith(data[ATTRIBUTES:BODY]) and data[:8] == sound[:8]:
            expected, theirs = [], None
            with suppress(Exception):  # the library also reads the headers, which we skip
                expected, theirs = unpack(Fetcher.PartitionRecords, data)
            if theirs is not None and not theirs and all(0 <= m.offset < 5 for m in expected):
                assert [row[2:] for row in rows(messages)] == [(m.key, m.value) for m in expected]
                agreed += 1
    assert refused > 500
    assert agreed > 5


@pytest.mark.parametrize("producer", [-1, 1])
@pytest.mark.parametrize("codec", range(1, 5))
def test_a_batch_may_expand_only_up_to_the_limit(monkeypatch, codec, producer):
    monkeypatch.setattr(limits, "KAFKA_BATCH_BYTES", 50_000)
    under, over = (
        encode(0, [(0, 0, None, bytes(n), [])], codec, producer) for n in (49_900, 10**6)
    )
    assert rows(split(unpack(ChunkedRecords, under)[0])) == [(0, 0, None, bytes(49_900))]
    with pytest.raises(LimitError, match=r"readings/3 .* expands to over 50,000 bytes"):
        unpack(ChunkedRecords, over)


@pytest.mark.parametrize("producer", [-1, 1])
def test_a_fetch_that_expands_greatly_is_taken_in_parts(monkeypatch, producer):
    monkeypatch.setattr("streamfit_adapters.kafka.hook.CHUNK_BYTES", 2500)
    batches = [encode(i, [(0, 0, None, bytes(1000), [])], 4, producer) for i in range(7)]
    parts, offset = [], 0
    while offset < len(batches):
        [chunk], records = unpack(ChunkedRecords, b"".join(batches[offset:]), offset)
        parts.append(split([chunk]).offsets.tolist())
        offset = records.next_fetch_offset
    assert parts == [[0, 1, 2], [3, 4, 5], [6]]
