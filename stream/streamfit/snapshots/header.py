"""The metadata of a snapshot. docs/snapshots.md describes the format."""

from typing import Any, Literal

from msgspec import Struct

from streamfit.run.source import Reject, Span

FORMAT_VERSION = 2


class Setup(Struct, frozen=True, kw_only=True):
    """How records are read and cut into periods. A state folder keeps one setup for good."""

    time: str | None = None
    weight: str | None = None
    sequence: str | None = None
    missing: tuple[str, ...] = ()
    every: str | None = None
    lateness: float = 0.0
    expire: float | None = None
    # Fields that got a default model while still empty. Text in one is missing rather than bad.
    guessed: tuple[str, ...] = ()


class Tally(Struct, kw_only=True):
    """What a state has been through."""

    records: int = 0
    rejected: int = 0
    tombstones: int = 0  # among the rejected
    late: int = 0  # records that came after their period had closed
    expired: int = 0  # keys
    periods: int = 0  # that have closed
    earliest: float | None = None  # event times
    latest: float | None = None
    approximate: bool = False  # whether it has been through a merge that is not exact
    objectives: tuple[float | None, ...] = ()  # of each round of exact EM over these very records

    def merge(self, other: Tally) -> None:
        self.records += other.records
        self.rejected += other.rejected
        self.tombstones += other.tombstones
        self.late += other.late
        self.expired += other.expired
        self.periods += other.periods
        self.approximate |= other.approximate
        self.objectives = ()
        if other.earliest is not None and other.latest is not None:
            self.see(other.earliest, other.latest)

    def see(self, earliest: float, latest: float) -> None:
        self.earliest = earliest if self.earliest is None else min(self.earliest, earliest)
        self.latest = latest if self.latest is None else max(self.latest, latest)


class StoredModel(Struct):
    spec: str
    description: dict[str, Any]  # from Estimator.describe
    columns: dict[str, str]  # the column of `n`, `missing` and each parameter
    statistics: str  # the column of rows
    labels: list[str]  # by code; a period's model has those of the whole one with its spec


class StoredPeriod(Struct):
    start: float  # seconds since the epoch, or a count of records
    end: float
    records: int
    models: list[StoredModel]
    closed: bool = False
    own: bool = False  # whether the snapshot stands for this period
    panes: list[str] = []  # their columns, in the order of `Panes.of`


class Header(Struct, kw_only=True):
    format: int = FORMAT_VERSION
    holds: Literal["estimator", "keyed", "fit"] = "fit"  # what `load` gives back
    by: list[str]  # the first columns
    by_is_named: bool = True  # False if those names are only stand-ins
    setup: Setup
    tally: Tally
    models: list[StoredModel]
    periods: list[StoredPeriod]  # the one that a periodic snapshot closes; a checkpoint's open ones
    last_seen: str | None = None  # the column of each key's latest time, under --expire
    spans: list[Span]
    rejects: list[Reject]
    outputs: dict[str, int] = {}  # for each file of scores, how many bytes are committed
