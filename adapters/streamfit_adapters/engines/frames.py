"""What the data frames of Dask and of Spark share."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from streamfit.errors import UsageError
from streamfit.records.kinds import Kind
from streamfit.result import Fit
from streamfit.run.source import Shards, Source, Span
from streamfit.run.steps import Engine, MapStep
from streamfit_adapters.memory import MemorySource, check_counted


class DistributedFrame(MemorySource):
    """A data frame that its engine holds in partitions, of which only `heads` come here."""

    def __init__(self, heads: Iterator[Any], engine: Engine) -> None:
        super().__init__(heads, "the data frame")
        self.engine = engine

    def read(self, fields: Mapping[str, Kind], shards: Shards) -> NoReturn:
        raise UsageError(
            "a data frame of Dask or Spark is only fitted; score each partition itself"
        )

    def split(
        self, parts: int, counted: Mapping[str, Span] | None = None, again: bool = False
    ) -> Sequence[Source]:
        check_counted(counted, again)
        return [self]


def fit_partition(step: MapStep, records: Any, number: int) -> Fit:
    """The map step for a partition. Reading uses a source up, so each attempt makes its own."""
    return step.fit_piece(MemorySource(records, f"partition {number}"))
