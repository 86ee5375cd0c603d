"""What the run loop asks of a source of records: next batch, position, resume."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from streamfit.arrays import Ints
from streamfit.records.kinds import Kind

if TYPE_CHECKING:
    from streamfit.run.loop import Observer
    from streamfit.run.steps import Engine

ON_REQUEST = {b"streamfit": b"on request"}


@dataclass(frozen=True)
class Span:
    """The stretch of one file or partition that a state has counted.

    Snapshots store their spans. Two spans cover the same records if they have one `id` and their
    ranges overlap, and such snapshots refuse to merge.
    """

    id: str  # a fingerprint of the content, so that it outlives a rename
    name: str  # for messages; holds no secret
    start: int
    end: int  # exclusive, in the source's own unit: bytes, rows or offsets
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON that the source resumes from

    def follows(self, earlier: Span) -> bool:
        """Whether these records come straight after those of another span."""
        return not set(self.entries()).isdisjoint(earlier.exits())

    def entries(self) -> list[tuple[str, int | None]]:
        """Where this span takes over. At `details["follows"]` a file takes over from another."""
        other, end, start = self.details.get("follows", (None, None, None))
        return [(self.id, self.start), *([(other, end)] if start == self.start else [])]

    def exits(self) -> list[tuple[str, int | None]]:
        """Where this span stops. An archive is read whole, to an end that no plan knows."""
        return [(self.id, self.end), (self.id, None)]


@dataclass(frozen=True)
class Reject:
    """A bad record."""

    position: str  # such as "readings.csv:17" or "sensors/3@1200"
    reason: str
    record: str


@dataclass(frozen=True)
class Batch:
    """Consecutive records of one shard.

    `table` has a column for each field asked for, under the name asked for, null where a record
    has no such field. A column may be typed or text, and may change between batches: the core
    reads text, and rejects what is no number. Labels in text must be spelt as `label_text` does.
    """

    shard: str
    table: pa.Table
    span: Span  # all that has been read of this file or partition, this batch included
    locate: Callable[[Ints], Sequence[str]]  # the positions of some rows of `table`
    rejects: Sequence[Reject] = ()  # records that could not be parsed, so are not in `table`
    tombstones: int = 0  # how many of those only say that a key is deleted, which is no fault


class Wanted(dict[str, Kind]):
    """The fields to read. One that is read in two ways is asked for as a label, and is in `also`.

    A source that respells numbers or dates adds such a field again, respelt for the kind in `also`,
    under `respelt_name`.
    """

    def __init__(self, uses: Iterable[tuple[str, Kind]]) -> None:
        self.also: dict[str, Kind] = {}
        for name, kind in uses:
            if self.setdefault(name, kind) is not kind:
                self.also.setdefault(name, self[name] if kind is Kind.LABEL else kind)
                self[name] = Kind.LABEL


def respelt_name(name: str) -> str:
    return f"{name}\0"


class Shards(Protocol):
    """The run, as its source sees it. A shard is one series of checkpoints.

    Call these only inside `Source.read`, from its thread or while that thread waits.
    """

    def claim(self, shard: str, *, exclusive: bool = False) -> Mapping[str, Span]:
        """Load a shard's newest checkpoint, and return by id the spans that it has counted.

        An `exclusive` claim also takes the state folder's writer's lock.
        """

    def release(self, shard: str, *, save: bool) -> None:
        """Give a shard up, with a last checkpoint or, if another worker has it now, without."""


class Source(ABC):
    """A stream of records that can continue from a stored position."""

    name: str  # for messages; holds no secret
    endless: bool = False

    @abstractmethod
    def sample(self) -> Generator[pa.Table | None]:
        """Yield the first records, with every field, without using them up.

        Yield None about twice a second while waiting for them, and end with no table if there
        will be none. The run chooses default models from the sample, and checks field names.
        """

    @abstractmethod
    def read(self, fields: Mapping[str, Kind], shards: Shards) -> Generator[Batch | None]:
        """Claim shards, and yield the records that their spans do not cover yet.

        Each batch has been learned when the generator resumes. While there is nothing new, yield
        None about twice a second, so that the run can checkpoint and notice a request to stop.
        A run's `fields` are `Wanted`.
        """

    def checkpointed(self, shard: str, spans: Mapping[str, Span]) -> None:  # noqa: B027
        """Hear that a shard's checkpoint, which covers `spans`, is safely stored."""

    def progress(self) -> tuple[int, int] | None:
        """How much of this run's work is done, and of how much, if that is known."""
        return None

    def would_read(self, path: str) -> bool:
        """Whether a local file is, or once written would be, part of the input."""
        return False

    def lag(self) -> Mapping[str, int]:
        """By shard, how much is waiting to be read, in the source's own unit, if that is known."""
        return {}

    def observers(self) -> Sequence[Observer]:
        """What should watch every run over this kind of source."""
        return ()

    def identity(self) -> Any:
        """For a piece, JSON that says exactly which records it holds, if anything can."""
        return None

    def stored(self) -> Any:
        """For a piece, the JSON from which `Divisible.restored` makes it again."""
        return None

    def close(self) -> None:  # noqa: B027
        """Let go of files and connections. Comes after the last checkpoint."""


class Divisible(Source):
    """A source of one shard that, unless it is endless, can be cut into pieces for workers."""

    shard: str
    engine: Engine | None = None  # what fits the pieces; with none, a run reads straight through

    @abstractmethod
    def split(
        self, parts: int, counted: Mapping[str, Span] | None = None, again: bool = False
    ) -> Sequence[Source]:
        """Up to `parts` pieces of about equal size, which in order hold what is not `counted`.

        With `again` they hold what is counted as well, and it is an error if they cannot.
        A piece can be pickled, and read more than once.
        """

    def restored(self, stored: Sequence[Any]) -> Sequence[Source]:
        """The pieces whose `stored` gave these values; none if their records have changed."""
        return ()


def on_request(sample: pa.Table, names: Collection[str]) -> pa.Table:
    """Mark fields of a sample that a user may name, but that get no default model."""
    marked = [f.with_metadata(ON_REQUEST) if f.name in names else f for f in sample.schema]
    return pa.table(sample.columns, schema=pa.schema(marked))
