"""What the brokers say about a run's topics, asked over a connection of its own.

On the reading connection, each question would wait behind a fetch that is waiting for messages.
"""

import logging
import time
from collections.abc import Collection, Mapping
from typing import Any

from kafka import TopicPartition, errors

from streamfit.errors import SourceError, unknown
from streamfit_adapters.kafka.client import ANSWER_MS, START_MS, Consumer, Topic
from streamfit_adapters.kafka.hook import Chunk
from streamfit_adapters.kafka.settings import Address

log = logging.getLogger("streamfit")

# A broker hears of a new topic a moment after the controller has made it.
_NEW_TOPIC_SECONDS = 2.0
_SAMPLING = {"fetch_max_wait_ms": 0, "max_partition_fetch_bytes": 2**16}
_NEWEST = 100  # offsets


class Cluster:
    """The topics as they were when the run began, and whether they still are."""

    def __init__(self, address: Address, settings: Mapping[str, Any]) -> None:
        self.address = address
        self.checked_at = time.monotonic()
        self._unreachable = False
        self._missing_since: float | None = None
        self._client = Consumer(address.servers, {**settings, **_SAMPLING})
        try:
            self.topics = self._find_topics()
        except BaseException:
            self.close()
            raise

    def _find_topics(self) -> dict[str, Topic]:
        deadline = time.monotonic() + _NEW_TOPIC_SECONDS
        while True:
            topics = self._client.describe(self.address.topics, START_MS)
            if not (absent := [name for name in self.address.topics if name not in topics]):
                return topics
            if time.monotonic() > deadline:
                known = sorted(self._client.topics())
                raise SourceError(f"{self.address}: {unknown('topic', absent[0], known)}")
            time.sleep(0.2)

    @property
    def partitions(self) -> list[TopicPartition]:
        return [
            TopicPartition(name, number)
            for name, topic in self.topics.items()
            for number in range(topic.partitions)
        ]

    def first_offsets(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(self._client.beginning_offsets(partitions, ANSWER_MS))

    def bounds(self) -> dict[TopicPartition, range]:
        """Each partition's offsets. They end before any transaction that is still open."""
        firsts = self._client.beginning_offsets(self.partitions, START_MS)
        ends = self._client.end_offsets(self.partitions, START_MS)
        return {partition: range(firsts[partition], ends[partition]) for partition in firsts}

    def check(self) -> bool:
        """Whether the topics are known to be the same ones still. Raises if they are not.

        Messages are fetched by the topic's name, so only a check that follows a fetch shows that
        they came from the topic whose offsets we hold.
        """
        self.checked_at = time.monotonic()
        try:
            topics = self._client.describe(self.address.topics, ANSWER_MS)
        except errors.KafkaError as error:
            self.ride_out(error)
            return False
        if self._unreachable:
            log.warning("%s answers again", self.address)
            self._unreachable = False
        for name, before in self.topics.items():
            if name not in topics:
                self._missing_since = self._missing_since or self.checked_at
                if self.checked_at - self._missing_since > _NEW_TOPIC_SECONDS:
                    raise SourceError(f"the topic {name} was deleted while it was being read")
                return False
            if topics[name].id != before.id:
                raise SourceError(
                    f"the topic {name} was deleted and recreated while it was being read, so its "
                    "offsets start anew. Use a new --state folder, or add the new topic's "
                    "messages to this one with --accept-gaps"
                )
        self.topics, self._missing_since = topics, None
        return True

    def ride_out(self, error: errors.KafkaError) -> None:
        """Say once that the brokers are away, or raise an error that waiting will not mend."""
        if not isinstance(error, errors.RetriableError):
            raise error
        if not self._unreachable:
            log.warning("%s does not answer (%s); retrying", self.address, error)
            self._unreachable = True

    def peek(self) -> list[Chunk]:
        """The oldest and the newest messages of each partition, since fields come and go."""
        bounds = self.bounds()
        oldest = self.chunks_at({p: kept.start for p, kept in bounds.items() if kept})
        newest = {c.partition: max(c.end, bounds[c.partition].stop - _NEWEST) for c in oldest}
        return oldest + self.chunks_at({p: at for p, at in newest.items() if at in bounds[p]})

    def chunks_at(self, offsets: Mapping[TopicPartition, int]) -> list[Chunk]:
        """One chunk from each of some offsets, which must lie before their partitions' ends."""
        chunks: list[Chunk] = []
        self._client.assign(list(offsets))
        for partition, offset in offsets.items():
            self._client.start_at(partition, offset)
        while len(chunks) < len(offsets):
            if not (polled := self._client.chunks(START_MS)):
                raise errors.KafkaTimeoutError("no answer to a fetch")
            self._client.pause(*(chunk.partition for chunk in polled))
            chunks += polled
        return chunks

    def close(self) -> None:
        self._client.close(timeout_ms=ANSWER_MS)
