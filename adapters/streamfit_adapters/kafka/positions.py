"""A partition's place in the state folder, and where reading it resumes."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from kafka import TopicPartition

from streamfit.errors import SourceError
from streamfit.run.source import Span
from streamfit_adapters.kafka.hook import Chunk, place

log = logging.getLogger("streamfit")


def shard_name(partition: TopicPartition) -> str:
    """The name that Kafka gives the partition's own folder."""
    return f"{partition.topic}-{partition.partition}"


def partition_of(shard: str) -> TopicPartition:
    topic, _, number = shard.rpartition("-")
    return TopicPartition(topic, int(number))


def span_id(partition: TopicPartition, topic_id: str) -> str:
    return f"kafka:{topic_id}:{partition.partition}"


def resume(
    partition: TopicPartition,
    topic_id: str,
    counted: Mapping[str, Span],
    first_offset: int,
    accept_gaps: bool,
) -> Span:
    """The span to read on from, given those already counted and the oldest offset still kept."""
    name, identity = place(partition), span_id(partition, topic_id)
    span = counted.get(identity)
    if span is None:
        if counted:
            _lost(
                f"{name} is not the partition that this state read up to offset "
                f"{max(old.end for old in counted.values())}: the topic was deleted and "
                "recreated, or is on another cluster, and any messages from there on are lost",
                accept_gaps,
            )
        details = {"recreated_after": sorted(counted)} if counted else {}
        return Span(identity, name, first_offset, first_offset, details)
    if first_offset <= span.end:
        return span
    _lost(
        f"{name} has a gap: offsets {span.end} to {first_offset - 1} were deleted, by retention "
        "or by hand, before they were read",
        accept_gaps,
    )
    gaps = [*span.details.get("gaps", []), [span.end, first_offset]]
    return replace(span, end=first_offset, details={**span.details, "gaps": gaps, "epoch": -1})


def extended(span: Span, chunk: Chunk) -> Span:
    return replace(span, end=chunk.end, details={**span.details, "epoch": chunk.leader_epoch})


def leader_epoch(span: Span) -> int:
    """Of the last batch counted, or -1."""
    return int(span.details.get("epoch", -1))


def rolled_back(span: Span) -> SourceError:
    return SourceError(
        f"{span.name} no longer holds all the messages before offset {span.end} that this state "
        "has counted: the broker lost the end of its log. Use a new --state folder"
    )


def _lost(what: str, accept_gaps: bool) -> None:
    if not accept_gaps:
        raise SourceError(f"{what}. Use a new --state folder, or go on with --accept-gaps")
    log.warning("%s; going on, with the gap recorded in the state", what)
