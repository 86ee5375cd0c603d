"""Make kafka-python hand over whole record batches, in place of an object for each message.

Building those objects is nine tenths of the client's work, and it has no public way round them.
The library's own unpacking still runs, so checksums, transactions, compaction and the next offset
remain its business: it is only shown batches that look empty, and we keep their records.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import KafkaError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from streamfit.errors import SourceError

_MAGIC = MemoryRecords.MAGIC_OFFSET  # where a batch states its format


class RawBatch(NamedTuple):
    """The records of one batch, uncompressed and still encoded, and the header that reads them."""

    body: bytes | bytearray | memoryview
    records: int
    base_offset: int
    base_timestamp: int
    uses_timestamp_deltas: bool  # not if the broker stamped the whole batch with its own time


class Chunk(NamedTuple):
    """What one fetch brought for one partition: every committed message of a range of offsets."""

    partition: TopicPartition
    start: int
    end: int
    leader_epoch: int
    batches: list[RawBatch]  # the first may begin before `start`, and the last run past `end`

    @property
    def offset(self) -> int:
        """The library drops what lies before the offset that it asked for."""
        return self.start


class ChunkedRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Set as a fetcher's `PartitionRecords`, this makes `poll` return chunks."""

    def _unpack_records(
        self, partition: TopicPartition, records: MemoryRecords, *deserializers: None
    ) -> Iterator[Chunk]:
        batches = _Batches(records)
        try:
            # All that the library still finds is messages in the formats from before Kafka 0.11.
            for message in super()._unpack_records(partition, batches, *deserializers):
                batches.kept.append(_upgraded(message))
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

    def __init__(self, encoded: memoryview, kept: list[RawBatch]) -> None:
        super().__init__(encoded)
        self._kept = kept

    def __iter__(self) -> Iterator[Any]:
        self._kept.append(_raw(self))
        return iter(())


class _Batches:
    """Stands in for the library's `MemoryRecords`."""

    def __init__(self, records: MemoryRecords) -> None:
        self._records = records
        self.kept: list[RawBatch] = []

    def next_batch(self) -> Any:
        encoded = self._records._next_slice
        if encoded is None or len(encoded) <= _MAGIC or encoded[_MAGIC] < 2:
            return self._records.next_batch()
        self._records._cache_next()
        return _KeptBatch(encoded, self.kept)


def _raw(batch: DefaultRecordBatch) -> RawBatch:
    batch._maybe_uncompress()
    created = batch.timestamp_type == batch.CREATE_TIME
    timestamp = batch.first_timestamp if created else batch.max_timestamp
    body = memoryview(batch._buffer)[batch._pos :]
    return RawBatch(body, batch.records_count, batch.base_offset, timestamp, created)


def _upgraded(message: Any) -> RawBatch:
    """An old-format message as a batch of one."""
    no_producer = {"producer_id": -1, "producer_epoch": -1, "base_sequence": -1}
    builder = DefaultRecordBatchBuilder(2, 0, False, batch_size=0, **no_producer)
    timestamp = -1 if message.timestamp is None else message.timestamp
    builder.append(0, timestamp, message.key, message.value, [])
    return _raw(DefaultRecordBatch(builder.build()))._replace(base_offset=message.offset)
