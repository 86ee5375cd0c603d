"""Kafka topics as a source of records, with one shard for each partition."""

import itertools
import logging
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa
from kafka import errors

from streamfit.records.kinds import Kind
from streamfit.run.loop import Observer
from streamfit.run.source import Batch, Shards, Source, Span, on_request
from streamfit_adapters.kafka.client import TICK_MS, explained
from streamfit_adapters.kafka.cluster import Cluster
from streamfit_adapters.kafka.decoding import ENVELOPE, Decoder
from streamfit_adapters.kafka.hook import CHUNK_BYTES, Chunk
from streamfit_adapters.kafka.messages import Messages, split
from streamfit_adapters.kafka.order import SplitKeyNotice
from streamfit_adapters.kafka.positions import partition_of, shard_name
from streamfit_adapters.kafka.reader import Reader
from streamfit_adapters.kafka.settings import Address, KafkaOptions, read_settings

log = logging.getLogger("streamfit")

_SAMPLE_MESSAGES = 2000
_HOPELESS = 100  # bad messages, with no good one, after which the sample stops waiting


class KafkaSource(Source):
    """The topics that some URLs name, such as `kafka://localhost:9092/readings`."""

    def __init__(self, urls: str | Sequence[str], options: KafkaOptions | None = None) -> None:
        self._address = Address.parse(urls)
        self._options = options or KafkaOptions()
        self._settings = read_settings(self._options.kafka_config)
        self._decoder = Decoder(self._options, self._settings)
        self._reader: Reader | None = None
        self.name = str(self._address)
        self.endless = not self._options.until_end

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._address, self._settings)

    def sample(self) -> Generator[pa.Table | None]:
        with explained(self.name):
            for attempt in itertools.count():
                messages = self._peek()
                names = self._decoder.field_names(messages)
                fields = dict.fromkeys([*names, *ENVELOPE], Kind.LABEL)
                decoded = list(self._decoder.rows(messages, fields))
                if names:
                    yield on_request(pa.concat_tables(rows.table for rows in decoded), ENVELOPE)
                    return
                rejects = [reject for rows in decoded for reject in rows.rejects]
                if not self.endless or len(rejects) >= _HOPELESS:
                    for first in rejects[:1]:
                        log.warning("found no record; %s is %s", first.position, first.reason)
                    return
                if attempt == 0:
                    log.info("waiting for the first records of %s", self.name)
                yield None
                time.sleep(TICK_MS / 1000)

    def _peek(self) -> Messages:
        chunks = []
        try:
            chunks = self._cluster.peek()
        except errors.KafkaError as error:
            if not self.endless:
                raise
            self._cluster.ride_out(error)
        if self.endless and not chunks:
            self._cluster.check()  # for added partitions
        return split(chunks).thinned(_SAMPLE_MESSAGES)

    def read(self, fields: Mapping[str, Kind], shards: Shards) -> Generator[Batch | None]:
        with explained(self.name):
            reader = self._reader = Reader(self._cluster, self._settings, self._options, shards)
            reader.begin()
            while not reader.finished():
                chunks = reader.poll()
                if not chunks:
                    yield None
                for group in _in_groups(chunks):
                    for chunk, rows in zip(
                        group, self._decoder.rows(split(group), fields), strict=True
                    ):
                        shard, span = shard_name(chunk.partition), reader.advance(chunk)
                        yield Batch(
                            shard, rows.table, span, rows.locate, rows.rejects, rows.tombstones
                        )

    def checkpointed(self, shard: str, spans: Mapping[str, Span]) -> None:
        if self._reader is not None:
            self._reader.stored(partition_of(shard), spans)

    def progress(self) -> tuple[int, int] | None:
        return self._reader.progress() if self._reader else None

    def lag(self) -> dict[str, int]:
        return self._reader.lag() if self._reader else {}

    def observers(self) -> list[Observer]:
        return [SplitKeyNotice()]

    def close(self) -> None:
        reader, self._reader = self._reader, None
        try:
            if reader is not None:
                reader.close()
        finally:
            if cluster := vars(self).pop("_cluster", None):
                cluster.close()


def _in_groups(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    """As many at a time as are worth parsing together."""
    group, size = [], 0
    for chunk in chunks:
        group.append(chunk)
        size += len(chunk.batches.data)
        if size >= CHUNK_BYTES or chunk is chunks[-1]:
            yield group
            group, size = [], 0
