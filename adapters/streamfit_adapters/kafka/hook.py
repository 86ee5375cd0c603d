"""Make kafka-python hand over whole record batches, in place of an object for each message.

Building those objects is nine tenths of the client's work, and it has no public way round them.
Ordinary batches are taken straight from the fetch. The rest (transactions, old formats, damage) go
through the library's own unpacking, where they look empty, and we keep those that it would read.
"""

import struct
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

from crc32c import crc32c
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import KafkaError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from streamfit.errors import LimitError, SourceError
from streamfit_adapters.kafka.compression import CODECS, expanded

_MAGIC = MemoryRecords.MAGIC_OFFSET  # where a batch states its format
_COUNTED_FROM, _CHECKED_FROM = MemoryRecords.LOG_OVERHEAD, DefaultRecordBatch.ATTRIBUTES_OFFSET
_HEADER = struct.Struct(">qiibIhiqq14xi")  # without the producer's id, epoch and sequence
_CODEC, _STAMPED = DefaultRecordBatch.CODEC_MASK, DefaultRecordBatch.TIMESTAMP_TYPE_MASK
_ORDINARY = {number | stamped for number in (0, *CODECS) for stamped in (0, _STAMPED)}  # flags
CHUNK_BYTES = 2**25  # once a chunk has expanded to this, the batches that follow are fetched again


class RawBatches:
    """Batches, uncompressed and still encoded. An object for each would keep the collector busy."""

    def __init__(self) -> None:
        self.data = bytearray()  # their records, end to end
        self.headers = array("q")  # for each, its size and the numbers given to `add`

    @property
    def is_full(self) -> bool:
        return len(self.data) >= CHUNK_BYTES

    def add(
        self, body: bytes | memoryview, count: int, offset: int, timestamp: int, created: bool
    ) -> None:
        """Unless `created`, the broker stamped the whole batch, and records' times are ignored."""
        self.data += body
        self.headers.extend((len(body), count, offset, timestamp, created))

    def add_parsed(self, batch: DefaultRecordBatch, offset: int) -> None:
        created = batch.timestamp_type == batch.CREATE_TIME
        timestamp = batch.first_timestamp if created else batch.max_timestamp
        body = expanded(batch.compression_type, batch._buffer[batch._pos :])
        self.add(body, batch.records_count, offset, timestamp, created)


class Chunk(NamedTuple):
    """What one fetch brought for one partition: every committed message of a range of offsets."""

    partition: TopicPartition
    start: int
    end: int
    leader_epoch: int
    batches: RawBatches  # the first may begin before `start`, and the last run past `end`

    @property
    def offset(self) -> int:
        """The library drops what lies before the offset that it asked for."""
        return self.start


class ChunkedRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Set as a fetcher's `PartitionRecords`, this makes `poll` return chunks."""

    def _unpack_records(
        self, partition: TopicPartition, records: MemoryRecords, *deserializers: None
    ) -> Iterator[Chunk]:
        batches = _Batches(records, self)
        try:
            # All that the library still finds is messages in the formats from before Kafka 0.11.
            for message in super()._unpack_records(partition, batches, *deserializers):
                batches.kept.add_parsed(_upgraded(message), message.offset)
            self.next_fetch_offset: int = max(self.next_fetch_offset, batches.end)
            if self.next_fetch_offset >= 2**63:
                raise OverflowError("an offset is out of range")
        except LimitError as error:
            where = f"{place(partition)} has a record batch at or after offset {self.fetch_offset}"
            raise LimitError(f"{where} that {error}") from None
        except Exception as error:  # each codec has errors of its own
            cause = error if isinstance(error, KafkaError) else f"{type(error).__name__}: {error}"
            raise damaged(partition, self.fetch_offset, cause) from error
        if self.next_fetch_offset > self.fetch_offset:
            start, end = self.fetch_offset, self.next_fetch_offset
            yield Chunk(partition, start, end, self.leader_epoch, batches.kept)

    def _contains_abort_marker(self, batch: DefaultRecordBatch) -> bool:
        # Compaction can leave a control batch with no marker in it, which the library trips on.
        return batch.records_count > 0 and bool(super()._contains_abort_marker(batch))


def place(partition: TopicPartition) -> str:
    """A partition's name in messages."""
    return f"{partition.topic}/{partition.partition}"


def damaged(partition: TopicPartition, offset: int, cause: object) -> SourceError:
    return SourceError(
        f"{place(partition)} has a damaged record batch at or after offset {offset}: {cause}"
    )


class _KeptBatch(DefaultRecordBatch):  # type: ignore[misc]
    """A batch that, asked for its messages, puts itself aside and gives none."""

    def __init__(self, encoded: memoryview, kept: RawBatches) -> None:
        super().__init__(encoded)
        self._kept = kept

    def __iter__(self) -> Iterator[Any]:
        self._kept.add_parsed(self, self.base_offset)
        return iter(())


class _Batches:
    """Stands in for the library's `MemoryRecords`, and keeps the ordinary batches from it."""

    def __init__(self, records: MemoryRecords, owner: ChunkedRecords) -> None:
        self._owner = owner
        self._data, self._at = memoryview(records._buffer), 0
        self.kept = RawBatches()
        self.end = 0  # the offset after the last ordinary batch

    def next_batch(self) -> Any:
        self._keep_ordinary()
        rest = MemoryRecords(self._data[self._at :])
        if (encoded := rest._next_slice) is None or self.kept.is_full:
            return None
        self._at += len(encoded)
        if len(encoded) > _MAGIC and encoded[_MAGIC] >= 2:
            return _KeptBatch(encoded, self.kept)
        return rest.next_batch()

    def _keep_ordinary(self) -> None:
        """Take whole, sound batches outside transactions. A slow feed has one for each message."""
        data, at, keep, read_header = self._data, self._at, self.kept.add, _HEADER.unpack_from
        while at + _HEADER.size <= len(data) and not self.kept.is_full:
            offset, length, epoch, magic, crc, flags, last, first_time, last_time, count = (
                read_header(data, at)
            )
            body, end = at + _HEADER.size, at + _COUNTED_FROM + length
            if magic != 2 or flags not in _ORDINARY or not body <= end <= len(data):
                break
            if crc32c(data[at + _CHECKED_FROM : end]) != crc:
                break
            records, created = expanded(flags & _CODEC, data[body:end]), not flags & _STAMPED
            keep(records, count, offset, first_time if created else last_time, created)
            at, self.end, self._owner.leader_epoch = end, offset + last + 1, epoch
        self._at = at


def _upgraded(message: Any) -> DefaultRecordBatch:
    """An old-format message as a batch of one."""
    no_producer = {"producer_id": -1, "producer_epoch": -1, "base_sequence": -1}
    builder = DefaultRecordBatchBuilder(2, 0, False, batch_size=0, **no_producer)
    timestamp = -1 if message.timestamp is None else message.timestamp
    builder.append(0, timestamp, message.key, message.value, [])
    return DefaultRecordBatch(builder.build())
