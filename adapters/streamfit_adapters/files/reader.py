"""What a source asks of the reader of one file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streamfit.arrays import Ints
from streamfit.errors import SourceError
from streamfit.records.kinds import Kind
from streamfit.run.source import Batch, Reject, Span


class Extent(NamedTuple):
    """A stretch of a file: bytes of text, or rows of Parquet."""

    start: int = 0
    end: int | None = None  # None for as far as the file goes
    line: int = 0  # the number of the line at `start`, unless that is the file's start

    @classmethod
    def after(cls, span: Span | None, end: int | None = None) -> Extent:
        return cls(span.end, end, span.details.get("line", 0)) if span else cls(0, end)


class Part(NamedTuple):
    """A batch, before it is known whose it is."""

    table: pa.Table
    end: int
    details: Mapping[str, Any]
    locate: Callable[[Ints], Sequence[str]]
    rejects: Sequence[Reject] = ()

    def batch(self, shard: str, before: Span) -> Batch:
        """The batch that takes the span `before` on to this part's end."""
        details = {**before.details, **self.details}
        span = Span(before.id, before.name, before.start, self.end, details)
        return Batch(shard, self.table, span, self.locate, self.rejects)


class Reader(ABC):
    @abstractmethod
    def sample(self) -> pa.Table | None:
        """The first records, with every field, if there are any."""

    @abstractmethod
    def read(self, fields: Mapping[str, Kind], extent: Extent) -> Iterator[Part | None]:
        """The records of an extent, and None after a wait or some work that gave none."""

    @abstractmethod
    def extents(self, extent: Extent, size: int) -> Iterator[tuple[Extent, int]]:
        """Divide the rest of the file into extents of about `size` stored bytes, with sizes."""

    @abstractmethod
    def share(self, position: int) -> float:
        """About how much of the file lies before a position, from 0 to 1."""


def empty_batch(shard: str, fields: Iterable[str], span: Span) -> Batch:
    """A batch that only brings a span up to date."""
    nothing = pa.table({field: pa.array([], pa.string()) for field in fields})
    return Batch(shard, nothing, span, lambda _: [])


def matching_name(wanted: str, names: Collection[str]) -> str | None:
    """The name that is `wanted` exactly or, failing that, the only one in another letter case."""
    if wanted in names:
        return wanted
    similar = [name for name in names if name.casefold() == wanted.casefold()]
    return similar[0] if len(similar) == 1 else None


def required_name(wanted: str, names: Collection[str], file_name: str) -> str:
    if (name := matching_name(wanted, names)) is None:
        listed = ", ".join(list(names)[:20]) + (", ..." if len(names) > 20 else "")
        raise SourceError(f"{file_name} has no field {wanted!r}; its fields are {listed}")
    return name
