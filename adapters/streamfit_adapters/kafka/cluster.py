"""What the brokers say about a run's topics, asked over a connection of its own.

On the reading connection, each question would wait behind a fetch that is waiting for messages.
"""

import logging
import time
from collections.abc import Collection, Generator, Mapping
from typing import Any

from kafka import TopicPartition, errors

from streamfit.errors import SourceError, unknown
from streamfit_adapters.kafka.client import ANSWER_MS, START_MS, Consumer, Topic
from streamfit_adapters.kafka.hook import Chunk
from streamfit_adapters.kafka.settings import Address

log = logging.getLogger("streamfit")

# A broker hears of a new topic a moment after the controller has made it.
_NEW_TOPIC_SECONDS = 2.0
_SAMPLING = {"fetch_max_wait_ms": 200, "max_partition_fetch_bytes": 2**16}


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

    def first_chunks(self, wait: bool) -> Generator[list[Chunk], None, None]:
        """Read from the topics' start, with a chunk of every partition in each list if possible.

        With `wait`, go on past their present end, and give an empty list after each empty poll.
        """
        ends = {partition: span.stop for partition, span in self.bounds().items() if span}
        self._client.assign(self.partitions)
        self._client.seek_to_beginning()
        try:
            while ends or wait:
                chunks: list[Chunk] = []
                while True:
                    polled = self._client.chunks()
                    chunks += polled
                    self._client.pause(*(chunk.partition for chunk in polled))
                    if not polled or self._client.paused() >= ends.keys():
                        break
                self._client.resume(*self._client.paused())
                for chunk in chunks:
                    if chunk.end >= ends.get(chunk.partition, 0):
                        ends.pop(chunk.partition, None)
                yield chunks
        finally:
            self._client.unsubscribe()

    def close(self) -> None:
        self._client.close(timeout_ms=ANSWER_MS)
