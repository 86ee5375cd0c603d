"""Parameters on a topic: a message for each key of each shard, from which the whole is merged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any
from weakref import WeakSet

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from streamfit.errors import SnapshotError
from streamfit.result import Fit
from streamfit.run.loop import Observer, Run
from streamfit.run.shard import Shard
from streamfit.run.source import Span
from streamfit.snapshots.convert import fit_of
from streamfit.snapshots.header import FORMAT_VERSION, Header, Tally
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.summary import entries
from streamfit_adapters.kafka.client import explained
from streamfit_adapters.kafka.cluster import Cluster
from streamfit_adapters.kafka.messages import split
from streamfit_adapters.kafka.output import TopicWriter
from streamfit_adapters.kafka.settings import Address, Config, read_settings
from streamfit_adapters.tables import key_tuples

_STATISTIC = np.dtype("<f8")


class _State(Struct):
    """What merging needs, beside the parameters that people read."""

    statistics: list[bytes]  # for each model
    tally: Tally  # of the whole shard, as are the spans
    spans: list[Span]
    header: msgspec.Raw  # the same for all the keys of a checkpoint


class _Message(Struct):
    shard: str
    offset: int  # of two messages for one key and shard, the higher wins
    key: dict[str, str]
    models: list[dict[str, Any]]  # as `--json` prints them
    state: _State


class Publisher(Observer):
    """After each checkpoint, sends the keys that have changed."""

    def __init__(self, url: str, config: Config = None) -> None:
        self._writer = TopicWriter(url, config)
        self._sent: dict[str, dict[tuple[str, ...], int]] = {}  # a hash of each key's statistics
        self._announced: WeakSet[Shard] = WeakSet()

    def on_tick(self, run: Run) -> None:
        """Send a shard whole once it is claimed: its last owner may have died before sending."""
        for name, shard in run.shards.items():
            if shard not in self._announced and run.handling.folder:
                if stored := run.handling.folder.newest(name):
                    self.on_checkpoint(run, name, stored)
                self._announced.add(shard)

    def on_checkpoint(self, run: Run, shard: str, snapshot: Snapshot) -> None:
        before = self._sent.get(shard, {}) if run.shards[shard] in self._announced else {}
        keys, statistics = key_tuples(snapshot.key_columns), _statistics(snapshot)
        missing = [snapshot.params(m)["missing"].to_pylist() for m in snapshot.header.models]
        now = dict(zip(keys, map(hash, zip(statistics, *missing, strict=True)), strict=True))
        changed = [row for row, key in enumerate(keys) if before.get(key) != now[key]]
        for message in _messages(shard, snapshot, changed, statistics):
            self._writer.send(_name(shard, message.key.values()), msgspec.json.encode(message))
        for expired in before.keys() - now.keys():
            self._writer.send(_name(shard, expired), None)
        self._sent[shard] = now
        self._announced.add(run.shards[shard])

    def on_end(self, run: Run) -> None:
        with closing(self._writer):
            self._writer.flush()


def read_published(url: str, config: Config = None) -> Fit:
    """All that was published to a topic, merged."""
    with explained(Address.parse(url)):
        return merge_published(_read_all(Address.parse(url), config))


def merge_published(messages: Iterable[tuple[bytes, bytes | None]]) -> Fit:
    """Merge the newest of any published messages, given as (key, value) in the topic's order."""
    newest: dict[bytes, _Message] = {}
    try:
        for name, value in messages:
            if value is None:
                newest.pop(name, None)
            elif (message := msgspec.json.decode(value, type=_Message)).offset >= (
                newest.get(name, message).offset
            ):
                newest[name] = message
        by_checkpoint = defaultdict(list)
        for message in newest.values():
            by_checkpoint[message.shard, bytes(message.state.header)].append(message)
        fits = [fit_of(_snapshot(alike)) for alike in by_checkpoint.values()]
    except (msgspec.MsgspecError, pa.ArrowException, LookupError, ValueError) as error:
        raise SnapshotError(f"a message is not one that streamfit published: {error}") from error
    if not fits:
        raise SnapshotError("nothing has been published")
    total = fits[0]
    for fit in fits[1:]:
        total.merge(fit)
    furthest = {m.shard: m.state for m in sorted(newest.values(), key=lambda m: m.offset)}
    for state in furthest.values():
        total.tally.merge(state.tally)
        total.spans += state.spans
    return total


def _name(shard: str, key: Iterable[str]) -> bytes:
    return msgspec.json.encode([shard, *key])


def _statistics(snapshot: Snapshot) -> list[tuple[bytes, ...]]:
    """For each key, each model's row."""
    by_model = []
    for model in snapshot.header.models:
        rows = snapshot.table[model.statistics].combine_chunks()
        numbers = rows.values.to_numpy().astype(_STATISTIC).tobytes()
        bounds = (rows.offsets.to_numpy() * _STATISTIC.itemsize).tolist()
        by_model.append([numbers[start:end] for start, end in pairwise(bounds)])
    return list(zip(*by_model, strict=True))


def _messages(
    shard: str, snapshot: Snapshot, rows: list[int], statistics: list[tuple[bytes, ...]]
) -> Iterator[_Message]:
    whole, offset = snapshot.header, sum(span.end for span in snapshot.header.spans)
    nothing: dict[str, Any] = {"periods": [], "spans": [], "rejects": [], "outputs": {}}
    bare = msgspec.structs.replace(whole, tally=Tally(), last_seen=None, **nothing)
    header = msgspec.Raw(msgspec.json.encode(bare))
    by_model = [entries(snapshot, np.array(rows, np.int64), [model]) for model in whole.models]
    for row, *models in zip(rows, *by_model, strict=True):
        for model in models:
            key = model.pop("key")
        state = _State(list(statistics[row]), whole.tally, whole.spans, header)
        yield _Message(shard, offset, key, models, state)


def _snapshot(messages: list[_Message]) -> Snapshot:
    """The messages' keys as a snapshot, with no more columns than `fit_of` reads."""
    header = msgspec.json.decode(messages[0].state.header, type=Header)
    if header.format > FORMAT_VERSION:
        raise SnapshotError(f"a message has format version {header.format}; upgrade streamfit")
    columns = {f: pa.array([m.key[f] for m in messages], pa.large_string()) for f in header.by}
    for i, model in enumerate(header.models):
        rows = [np.frombuffer(m.state.statistics[i], _STATISTIC) for m in messages]
        columns[model.statistics] = pa.array(rows, pa.large_list(pa.float64()))
        columns[model.columns["missing"]] = pa.array([m.models[i]["missing"] for m in messages])
    return Snapshot(header, pa.table(columns))


def _read_all(address: Address, config: Config) -> Iterator[tuple[bytes, bytes | None]]:
    with closing(Cluster(address, read_settings(config))) as cluster:
        bounds = cluster.bounds()
        offsets = {partition: kept.start for partition, kept in bounds.items() if kept}
        while offsets:
            messages = split(cluster.chunks_at(offsets))
            yield from zip(messages.keys().to_pylist(), messages.values().to_pylist(), strict=True)
            offsets = {c.partition: c.end for c in messages.chunks if c.end in bounds[c.partition]}
