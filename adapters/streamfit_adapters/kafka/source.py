"""Kafka topics as a source of records, with one shard for each partition."""

from collections.abc import Generator, Mapping, Sequence
from functools import cached_property

import pyarrow as pa

from streamfit.records.kinds import Kind
from streamfit.run.source import Batch, Shards, Source, Span
from streamfit_adapters.kafka.client import explained
from streamfit_adapters.kafka.cluster import Cluster
from streamfit_adapters.kafka.decoding import ENVELOPE, Decoder
from streamfit_adapters.kafka.positions import partition_of, shard_name
from streamfit_adapters.kafka.reader import Reader
from streamfit_adapters.kafka.settings import Address, KafkaOptions, read_settings


class KafkaSource(Source):
    """The topics that some URLs name, such as `kafka://localhost:9092/readings`."""

    def __init__(self, urls: str | Sequence[str], options: KafkaOptions | None = None) -> None:
        self._address = Address.parse(urls)
        self._options = options or KafkaOptions()
        self._settings = read_settings(self._options.config)
        self._decoder = Decoder(self._options, self._settings)
        self._reader: Reader | None = None
        self.name = str(self._address)
        self.endless = not self._options.until_end

    @cached_property
    def _cluster(self) -> Cluster:
        return Cluster(self._address, self._settings)

    def sample(self) -> Generator[pa.Table | None, None, None]:
        with explained(self.name):
            for chunks in self._cluster.first_chunks(wait=self.endless):
                if names := self._decoder.field_names(chunks):
                    fields = dict.fromkeys([*names, *ENVELOPE], Kind.LABEL)
                    yield pa.concat_tables(r.table for r in self._decoder.rows(chunks, fields))
                    return
                yield None

    def read(
        self, fields: Mapping[str, Kind], shards: Shards
    ) -> Generator[Batch | None, None, None]:
        with explained(self.name):
            reader = self._reader = Reader(self._cluster, self._settings, self._options, shards)
            reader.begin()
            while not reader.finished():
                chunks = reader.poll()
                if not chunks:
                    yield None
                    continue
                for chunk, rows in zip(chunks, self._decoder.rows(chunks, fields), strict=True):
                    shard = shard_name(chunk.partition)
                    yield Batch(shard, rows.table, reader.advance(chunk), rows.locate, rows.rejects)

    def checkpointed(self, shard: str, spans: Mapping[str, Span]) -> None:
        if self._reader is not None:
            self._reader.stored(partition_of(shard), spans)

    def progress(self) -> tuple[int, int] | None:
        return self._reader.progress() if self._reader else None

    def lag(self) -> dict[str, int]:
        return self._reader.lag() if self._reader else {}

    def close(self) -> None:
        reader, self._reader = self._reader, None
        try:
            if reader is not None:
                reader.close()
        finally:
            if cluster := vars(self).pop("_cluster", None):
                cluster.close()
