"""Writing to a topic, and the sink for per-record scores."""

import zlib
from collections.abc import Mapping

import pyarrow as pa

from streamfit.errors import SourceError, UsageError
from streamfit.run.scores import ScoreSink
from streamfit_adapters.kafka.client import ANSWER_MS, explained, open_producer
from streamfit_adapters.kafka.settings import Address, Config, read_settings
from streamfit_adapters.scores import score_lines

_MOST_IN_FLIGHT = 50_000  # messages; the client itself sets no bound on its memory


class TopicWriter:
    """Sends in the background, through a broker's restart. A failure is raised by a later call."""

    def __init__(self, url: str, config: Config = None) -> None:
        self._address = Address.parse(url)
        if len(self._address.topics) > 1:
            raise UsageError(f"{self._address} names several topics, where one is to be written")
        self._topic = self._address.topics[0]
        self._failure: Exception | None = None
        self._in_flight = 0
        self._producer = open_producer(self._address.servers, read_settings(config))
        try:
            with explained(f"cannot write to {self._address}; does the topic exist?"):
                self._partitions = len(self._producer.partitions_for(self._topic))
        except BaseException:
            self.close()
            raise

    def send(self, key: bytes, value: bytes | None, in_order_with: str | None = None) -> None:
        """Messages that are `in_order_with` the same text go to one partition; others by key."""
        partition = None
        if in_order_with is not None:
            partition = zlib.crc32(in_order_with.encode()) % self._partitions
        with explained(f"cannot write to {self._address}"):
            self._producer.send(self._topic, value, key, partition=partition).add_errback(
                self._fail
            )
        self._in_flight += 1
        if self._in_flight >= _MOST_IN_FLIGHT or self._failure:
            self.flush()

    def flush(self) -> None:
        """Wait until the brokers have stored all that was sent."""
        if self._failure is None:
            with explained(f"cannot write to {self._address}"):
                self._producer.flush()
        if self._failure is not None:
            raise SourceError(f"cannot write to {self._address}: {self._failure}")
        self._in_flight = 0

    def close(self) -> None:
        self._producer.close(timeout=ANSWER_MS / 1000)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error


class KafkaScores(ScoreSink):
    """A JSON message for each score, keyed by its record's position.

    They are stored before the checkpoint that covers them. So none is lost, and after a crash
    some come again under the same keys.
    """

    def __init__(self, url: str, config: Config = None) -> None:
        self._writer = TopicWriter(url, config)

    def write(self, shard: str, scores: pa.Table) -> None:
        lines = score_lines(scores, as_csv=False, header=False).splitlines()
        for position, line in zip(scores["position"].to_pylist(), lines, strict=True):
            self._writer.send(position.encode(), line, shard)

    def commit(self, shard: str) -> Mapping[str, int]:
        self._writer.flush()
        return {}

    def close(self) -> None:
        self._writer.close()
