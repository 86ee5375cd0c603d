"""Hold partitions, alone or as one member of a group, and fetch what follows their spans.

Exact counting does not rest on the group. A checkpoint is always the state of a true prefix of one
partition, so a worker that reads on after losing a partition only repeats another's work.
"""

import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors

from streamfit.run.source import Shards, Span
from streamfit_adapters.kafka import positions
from streamfit_adapters.kafka.client import ANSWER_MS, TICK_MS, Consumer, gathering
from streamfit_adapters.kafka.cluster import Cluster
from streamfit_adapters.kafka.hook import Chunk, RawBatches
from streamfit_adapters.kafka.positions import shard_name
from streamfit_adapters.kafka.settings import KafkaOptions

log = logging.getLogger("streamfit")

_IDLE_CHECK_SECONDS = 2.0
_SHORT_POLL_MS = 100  # with nothing to fetch: a poll does not end early for an assignment
# Committed with an offset, this tells other workers that --until-end stopped there.
_FINISHED = "end"
_REBALANCING = (
    errors.CommitFailedError,
    errors.IllegalGenerationError,
    errors.RebalanceInProgressError,
    errors.UnknownMemberIdError,
)


class Reader(ConsumerRebalanceListener):  # type: ignore[misc]
    """One worker's share of the partitions."""

    def __init__(
        self, cluster: Cluster, settings: Mapping[str, Any], options: KafkaOptions, shards: Shards
    ) -> None:
        self.spans: dict[TopicPartition, Span] = {}  # of the partitions being read
        self.bounds = cluster.bounds() if options.until_end else None
        self._cluster, self._options = cluster, options
        self._shards: Shards | None = shards
        self._waiting: set[TopicPartition] = set()  # ours, but with no position yet
        self._claimed: dict[TopicPartition, Mapping[str, Span]] = {}
        self._stored: dict[TopicPartition, OffsetAndMetadata] = {}
        self._commit_due = False
        self._joined = options.group is None
        self._failure: Exception | None = None
        waits = {} if options.until_end else gathering(settings)
        self._client = Consumer(cluster.address.servers, settings, group_id=options.group, **waits)

    def begin(self) -> None:
        if self._options.group is None:
            self._take_new_partitions()
        else:
            self._client.join(self._cluster.address.topics, self)

    def poll(self) -> list[Chunk]:
        """The next chunks, each of which starts where its partition's span ends."""
        if empty := self._start_waiting():
            return empty
        self._commit_in_background()
        chunks = self._fetch()
        if chunks or time.monotonic() - self._cluster.checked_at > _IDLE_CHECK_SECONDS:
            if not self._cluster.check():
                for chunk in chunks:
                    self._seek(chunk.partition, self.spans[chunk.partition])
                return []
            if self._options.group is None and self.bounds is None:
                self._take_new_partitions()
        return [c._replace(end=min(c.end, self._end(c.partition))) for c in chunks]

    def advance(self, chunk: Chunk) -> Span:
        """Count a chunk as read."""
        span = self.spans[chunk.partition]
        assert chunk.start == span.end, f"{span.name} jumped from {span.end} to {chunk.start}"
        span = self.spans[chunk.partition] = positions.extended(span, chunk)
        self._pause_at_end(chunk.partition)
        return span

    def finished(self) -> bool:
        """Whether --until-end is met: by this worker, and by the rest of its group."""
        if self.bounds is None or self._waiting or not self._joined:
            return False
        if any(span.end < self._end(partition) for partition, span in self.spans.items()):
            return False
        if not (others := self.bounds.keys() - self._client.assignment()):
            return True
        # Stay, to take over from a worker that dies and to see the whole result.
        for partition, span in list(self.spans.items()):
            self._release(partition, save=True)
            self._stored[partition] = OffsetAndMetadata(span.end, _FINISHED, -1)
        with suppress(errors.RetriableError, *_REBALANCING):
            self._client.commit(dict(self._stored), ANSWER_MS)
            return all(self._finished_by_another(partition) for partition in others)
        return False

    def progress(self) -> tuple[int, int] | None:
        """In offsets, of the partitions that this worker has."""
        if self.bounds is None:
            return None
        kept = [(self.bounds.get(p, range(0)), span.end) for p, span in self.spans.items()]
        return sum(len(range(r.start, end)) for r, end in kept), sum(len(r) for r, _ in kept)

    def lag(self) -> dict[str, int]:
        """By shard, how many offsets the broker has that are not read yet."""
        newest = ((p, self._client.highwater(p)) for p in self.spans)
        return {
            shard_name(p): max(end - self.spans[p].end, 0) for p, end in newest if end is not None
        }

    def stored(self, partition: TopicPartition, spans: Mapping[str, Span]) -> None:
        """Commit the offset of a stored checkpoint, for lag monitors. Nothing reads it back."""
        span = spans.get(positions.span_id(partition, self._cluster.topics[partition.topic].id))
        if span is not None and self._options.group is not None:
            self._stored[partition] = OffsetAndMetadata(span.end, "", -1)
            self._commit_due = True

    def close(self) -> None:
        self._shards = None  # leaving the group revokes the partitions, after the run has ended
        if self._stored:
            try:
                self._client.commit(dict(self._stored), ANSWER_MS)
            except errors.KafkaError as error:
                log.warning("the last offsets were not committed, which loses nothing: %s", error)
        self._client.close(timeout_ms=ANSWER_MS)

    # The client calls these three on its own thread, while ours waits in `poll`.

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._joined = True
        self._hold(assigned)
        names = ", ".join(map(shard_name, sorted(assigned))) or "no partition"
        log.info("group %s gave this worker %s", self._options.group, names)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._give_up(revoked, save=True)

    def on_partitions_lost(self, lost: Collection[TopicPartition]) -> None:
        if self._shards is not None:
            log.warning("group %s went on without this worker; rejoining", self._options.group)
        self._give_up(lost, save=False)

    def _give_up(self, partitions: Collection[TopicPartition], save: bool) -> None:
        self._joined = False
        self._waiting -= set(partitions)
        try:
            for partition in partitions:
                self._release(partition, save)
            self._commit_in_background()
        except Exception as error:  # the client would log it and raise one of its own
            self._failure = error
        self._stored.clear()

    def _release(self, partition: TopicPartition, save: bool) -> None:
        if self._shards is not None and partition in self._claimed:
            self._shards.release(shard_name(partition), save=save)
            del self._claimed[partition]
            self.spans.pop(partition, None)

    def _hold(self, partitions: Collection[TopicPartition]) -> None:
        """Keep partitions from being fetched until `start_waiting` has positioned them."""
        self._client.pause(*partitions)
        for partition in partitions:
            self._client.seek(partition, 0)  # or the client would look for a committed offset
        self._waiting.update(partitions)

    def _start_waiting(self) -> list[Chunk]:
        """Claim and position the partitions just assigned.

        A span that is new, or has jumped a gap, gets an empty chunk so that it is stored: without
        it, a later run could not tell what it had missed.
        """
        if not self._waiting or not self._cluster.check():
            return []
        try:
            firsts = self._cluster.first_offsets(self._waiting)
        except errors.KafkaError as error:
            self._cluster.ride_out(error)
            return []
        assert self._shards is not None
        changed = []
        for partition in sorted(self._waiting):
            if partition not in self._claimed:
                self._claimed[partition] = self._shards.claim(shard_name(partition))
            counted = dict(self._claimed[partition])
            if before := self.spans.get(partition):
                counted[before.id] = before
            topic_id = self._cluster.topics[partition.topic].id
            span = positions.resume(
                partition, topic_id, counted, firsts[partition], self._options.accept_gaps
            )
            if span == before:  # the broker refused our offset, and not for being too old
                raise positions.rolled_back(span)
            if span != counted.get(span.id):
                changed.append(Chunk(partition, span.end, span.end, -1, RawBatches()))
            if before is None:  # the last owner may have died between its checkpoint and its commit
                self.stored(partition, {span.id: span})
            self._seek(partition, span)
        self._waiting.clear()
        return changed

    def _take_new_partitions(self) -> None:
        partitions = list(self.bounds or self._cluster.partitions)
        if new := set(partitions) - self._client.assignment():
            self._client.assign(partitions)
            self._hold(new)

    def _fetch(self) -> list[Chunk]:
        chunks, all_paused = [], self._client.paused() == self._client.assignment()
        try:
            chunks = self._client.chunks(_SHORT_POLL_MS if all_paused else TICK_MS)
        except errors.OffsetOutOfRangeError as error:
            self._hold(error.args[0])
        except errors.LogTruncationError as error:
            if self._cluster.check():
                raise positions.rolled_back(self.spans[min(error.divergent_offsets)]) from None
            for partition in error.divergent_offsets:
                self._seek(partition, self.spans[partition])
        except errors.KafkaError as error:
            self._cluster.ride_out(error)
        if self._failure is not None:
            raise self._failure
        return chunks

    def _seek(self, partition: TopicPartition, span: Span) -> None:
        self.spans[partition] = span
        self._client.start_at(partition, span.end, positions.leader_epoch(span))
        self._pause_at_end(partition)

    def _end(self, partition: TopicPartition) -> int:
        return 2**63 if self.bounds is None else self.bounds.get(partition, range(0)).stop

    def _pause_at_end(self, partition: TopicPartition) -> None:
        if self.spans[partition].end >= self._end(partition):
            self._client.pause(partition)

    def _finished_by_another(self, partition: TopicPartition) -> bool:
        done = self._client.committed(partition, metadata=True, timeout_ms=ANSWER_MS)
        if done is None:
            return False
        return bool(done.offset >= self._end(partition) or done.metadata == _FINISHED)

    def _commit_in_background(self) -> None:
        def heard(_: object, answer: object) -> None:
            if isinstance(answer, errors.RetriableError):
                self._commit_due = True

        if self._commit_due and self._stored:
            self._commit_due = False
            self._client.commit_async(dict(self._stored), heard)
