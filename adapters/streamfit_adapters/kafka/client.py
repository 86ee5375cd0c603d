"""kafka-python's consumer and producer, set up for exact counting and for prompt, clear errors."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.protocol.metadata import MetadataRequest

from streamfit.errors import SourceError, UsageError
from streamfit_adapters.kafka.hook import Chunk, ChunkedRecords

TICK_MS = 500  # the longest that a poll waits
ANSWER_MS = 3000  # the longest that a question to the brokers holds up the run
START_MS = 15_000  # or its start, when there is no second try

# Users' settings override these.
_CLIENT = {
    "client_id": "streamfit",
    "bootstrap_timeout_ms": 5000,
    "reconnect_backoff_max_ms": 2000,
    "metrics_enabled": False,
}
_CONSUMER = {
    "isolation_level": "read_committed",
    "fetch_max_bytes": 4 * 2**20,
    "max_partition_fetch_bytes": 4 * 2**20,
    "max_poll_records": 2**30,  # chunks
    "metadata_max_age_ms": 5000,  # a group notices added partitions this soon
    "session_timeout_ms": 10_000,  # and a dead worker this soon
    "heartbeat_interval_ms": 1000,
}
_PRODUCER = {"linger_ms": 20, "batch_size": 2**18, "max_block_ms": 10_000}
_TIMEOUTS = (errors.KafkaTimeoutError, errors.RequestTimedOutError)


class Topic(NamedTuple):
    id: str  # changes when the topic is deleted and made again
    partitions: int


class Consumer(KafkaConsumer):  # type: ignore[misc]
    """A consumer of chunks. It never moves to an offset, or commits one, of its own accord."""

    def __init__(self, servers: Sequence[str], settings: Mapping[str, Any], **ours: Any) -> None:
        fixed = {"enable_auto_commit": False, "auto_offset_reset": "none"}
        with _connecting(KafkaConsumer, servers, {**_CONSUMER, **ours, **settings}) as config:
            super().__init__(**config, **fixed)
        self._cluster.config["allow_auto_create_topics"] = False  # the library drops this setting
        self._fetcher.PartitionRecords = ChunkedRecords

    def join(self, topics: Sequence[str], listener: Any) -> None:
        """Subscribe, knowing the partitions first: or, as the leader, we might assign none."""
        self.subscribe(topics, listener=listener)
        self._net.run(self._manager.wait_for, self._cluster.request_update(), START_MS)

    def chunks(self, timeout_ms: int = TICK_MS) -> list[Chunk]:
        return [chunk for chunks in self.poll(timeout_ms).values() for chunk in chunks]

    def start_at(self, partition: TopicPartition, offset: int, leader_epoch: int = -1) -> None:
        """Read on from an offset. Given its epoch, the client notices a log that was rewritten."""
        self._subscription.seek(partition, OffsetAndMetadata(offset, "", leader_epoch))
        self.resume(partition)

    def describe(self, names: Sequence[str], timeout_ms: int) -> dict[str, Topic]:
        """Ask now, past the client's cache, about some topics. Unknown ones are left out."""
        asked = [MetadataRequest.MetadataRequestTopic(name=name) for name in names]
        request = MetadataRequest(topics=asked, allow_auto_topic_creation=False)

        async def ask() -> Any:
            return await self._manager.wait_for(self._manager.send(request), timeout_ms)

        answer, topics = self._net.run(ask), {}
        for topic in answer.topics:
            error = errors.for_code(topic.error_code)
            if error is errors.NoError:
                # Brokers older than Kafka 2.8 give their topics no id.
                identity = topic.topic_id or f"{answer.cluster_id}/{topic.name}"
                topics[topic.name] = Topic(str(identity), len(topic.partitions))
            elif error is not errors.UnknownTopicOrPartitionError:
                raise error(topic.name)
        return topics


def gathering(settings: Mapping[str, Any]) -> dict[str, int]:
    """Let the broker gather a live feed's messages for a moment, as each poll has a fixed cost."""
    merged = {**_CONSUMER, **settings}
    full = min(merged["fetch_max_bytes"], merged["max_partition_fetch_bytes"])
    # Well under a full fetch, or every fetch of a backlog would wait too.
    return {"fetch_min_bytes": full // 4, "fetch_max_wait_ms": TICK_MS - 100}


def open_producer(servers: Sequence[str], settings: Mapping[str, Any]) -> KafkaProducer:
    """A producer whose retries neither repeat nor reorder messages."""
    with _connecting(KafkaProducer, servers, {**_PRODUCER, **settings}) as config:
        return KafkaProducer(**config)


@contextmanager
def explained(name: object) -> Iterator[None]:
    """Raise the library's errors as ours."""
    try:
        yield
    except errors.KafkaError as error:
        raise SourceError(f"{name}: {error}") from error


class _LastFailure(logging.Handler):
    """The library reports every failure to connect as a timeout, and only logs the cause."""

    cause = "no answer"

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            # The deadline cuts the last try short, and that must not hide why the others failed.
            if isinstance(argument, Exception) and not isinstance(argument, _TIMEOUTS):
                self.cause = str(argument)


@contextmanager
def _connecting(
    kind: Any, servers: Sequence[str], settings: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Give the arguments for one kind of client, and explain and clear up if it fails."""
    started: list[KafkaNetClient] = []

    def start(**config: Any) -> KafkaNetClient:
        started.append(KafkaNetClient(**config))
        return started[0]

    merged = {**_CLIENT, **settings, "bootstrap_servers": list(servers), "kafka_client": start}
    failure, logger = _LastFailure(), logging.getLogger("kafka.net.manager")
    logger.addHandler(failure)
    try:
        yield {name: value for name, value in merged.items() if name in kind.DEFAULT_CONFIG}
    except (errors.KafkaError, ValueError) as error:
        for client in started:
            client.close()
        if isinstance(error, errors.KafkaConfigurationError | ValueError):
            raise UsageError(f"the Kafka settings are wrong: {error}") from None
        cause = failure.cause if isinstance(error, errors.RetriableError) else str(error)
        if "disconnected" in cause:  # which can overtake the broker's own explanation
            cause = "it hung up; check security.protocol, user and password in --kafka-config"
        raise SourceError(f"cannot connect to Kafka at {','.join(servers)}: {cause}") from None
    finally:
        logger.removeHandler(failure)
