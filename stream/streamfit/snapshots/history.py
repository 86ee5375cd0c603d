"""Looking back: the periodic snapshots of a state folder, with its shards merged.

A folder with one shard is read without compiling anything.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from streamfit.arrays import Ints
from streamfit.errors import BadRecordError, SnapshotError, UsageError
from streamfit.records.times import seconds_of
from streamfit.snapshots import storage
from streamfit.snapshots.bounds import bound_scalar, bounds, is_timed, period_name
from streamfit.snapshots.folder import StateFolder, merged
from streamfit.snapshots.header import StoredPeriod
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.summary import entries, key_order, totals


class _Series:
    """One shard's periods by name: those that have a snapshot, and those that are still open."""

    def __init__(self, folder: StateFolder, shard: str) -> None:
        self.newest = folder.newest(shard)  # first, so that a period that closes now is not missed
        self._paths = {Path(path).stem: path for path in folder.periodic(shard)}
        self._last: tuple[str, Snapshot] | None = None
        self.closed = sorted(self._paths)
        # After a crash the checkpoint may be behind the snapshots, and hold their periods as open.
        self.open: dict[str, StoredPeriod] = {}
        if self.newest:
            header, last = self.newest.header, max(self.closed, default="")
            named = {period_name(header.setup, period.end): period for period in header.periods}
            self.open = {name: period for name, period in named.items() if name > last}

    def read(self, name: str) -> Snapshot:
        if self._last is None or self._last[0] != name:
            try:
                self._last = name, Snapshot.read(self._paths[name])
            except FileNotFoundError:
                raise SnapshotError(
                    f"{self._paths[name]} was deleted while it was being read; try again"
                ) from None
        return self._last[1]

    def known_from(self) -> str:
        """The first name that this shard can answer for, since --keep may have deleted others."""
        trimmed = self.closed and self.read(self.closed[0]).header.tally.periods > 1
        return self.closed[0] if trimmed else ""

    def at(self, name: str) -> Snapshot | None:
        """The shard's state as of a period, holding that period alone or none."""
        if self.newest and any(other <= name for other in self.open):
            return _holding(self.newest, [self.open[name]] if name in self.open else [])
        if not (count := bisect_right(self.closed, name)):
            return None
        snapshot = self.read(self.closed[count - 1])
        return snapshot if name in self._paths else _holding(snapshot, [])


class History(Sequence[Snapshot]):
    """A snapshot for each period, oldest first: the cumulative state, and that one period."""

    def __init__(self, location: storage.Location) -> None:
        if not storage.is_folder(location):
            raise UsageError(f"{location} is not a state folder, which is where history is kept")
        self._folder = folder = StateFolder(location)
        self._shards = [_Series(folder, shard) for shard in folder.shards("snapshots")]
        shown = (s.newest or (s.closed and s.read(s.closed[0])) for s in self._shards)
        self.setup = (next(filter(None, shown), None) or folder.current()).header.setup
        first = max(s.known_from() for s in self._shards) if len(self._shards) > 1 else ""
        names = {name for shard in self._shards for name in (*shard.closed, *shard.open)}
        self._names = sorted(name for name in names if name >= first)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> Snapshot:  # type: ignore[override]
        name = self._names[index]
        snapshot = merged(filter(None, (shard.at(name) for shard in self._shards)))
        assert snapshot is not None
        return snapshot

    def closed(self) -> list[int]:
        """The positions of the periods that no shard holds open."""
        still_open = {name for shard in self._shards for name in shard.open}
        return [i for i, name in enumerate(self._names) if name not in still_open]

    def required(self) -> History:
        if self.setup.every is None:
            raise UsageError(
                f"{self._folder.location} keeps no history: it was made without --every"
            )
        return self

    def at(self, moment: Any) -> Snapshot:
        """The last period that ends by `moment`: a time, or a count of records."""
        timed = is_timed(self.required().setup)
        try:
            place = seconds_of(moment) if timed else float(moment)
            name = period_name(self.setup, math.floor(place))
        except BadRecordError, TypeError, ValueError, OverflowError, pa.ArrowException:
            wanted = "a time in ISO 8601 or epoch seconds" if timed else "a count of records"
            raise UsageError(f"--at takes {wanted} here, not {str(moment)[:100]!r}") from None
        if count := bisect_right(self._names, name):
            return self[count - 1]
        first = self and bounds(self.setup, self[0].header.periods[0])["end"]
        kept = f"the first that is kept ends at {first}" if self else "there is none yet"
        raise UsageError(f"no period ends by {moment}; {kept}")

    def rows(
        self, key: Sequence[Any], newest_first: bool = False
    ) -> Iterator[tuple[Snapshot, Ints]]:
        """Each period, with its rows in key order. Leaves out those that lack the `key`."""
        absent, found = None, False
        for snapshot in reversed(self) if newest_first else self:
            try:
                rows, found = key_order(snapshot, key), True
            except UsageError as error:
                absent = error
            else:
                yield snapshot, rows
        if absent and not found:
            raise absent


def history(location: storage.Location, key: Any = ()) -> pa.Table:
    """A state folder's parameters over time: a row for each period and key.

    The columns are named as in the snapshot files: `mean` is cumulative, and `period_mean` is that
    of the period alone. `period_open` marks the periods that may still get records.
    """
    parts = key if isinstance(key, list | tuple) else [key]
    tables = [_table(*period) for period in History(location).required().rows(parts)]
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})


def period_document(snapshot: Snapshot, rows: Ints) -> dict[str, Any]:
    """One entry of what `history --json` prints."""
    (period,) = snapshot.header.periods
    return bounds(snapshot.header.setup, period) | {
        "open": not period.closed,
        "period": {
            "records": period.records,
            "models": list(entries(snapshot, rows, period.models)),
        },
        "cumulative": totals(snapshot) | {"models": list(entries(snapshot, rows))},
    }


def _table(snapshot: Snapshot, rows: Ints) -> pa.Table:
    header, table = snapshot.header, snapshot.table
    (period,) = header.periods
    columns = {
        "period_start": pa.repeat(bound_scalar(header.setup, period.start), len(table)),
        "period_end": pa.repeat(bound_scalar(header.setup, period.end), len(table)),
        "period_open": pa.repeat(not period.closed, len(table)),
    } | dict(zip(header.by, snapshot.key_columns, strict=True))
    for whole, own in zip(header.models, period.models, strict=True):
        columns |= {column: table[column] for column in whole.columns.values()}
        for name, column in own.columns.items():
            columns[f"period_{whole.columns.get(name, name)}"] = table[column]
    return pa.table(columns).take(rows)


def _holding(snapshot: Snapshot, periods: list[StoredPeriod]) -> Snapshot:
    own = [msgspec.structs.replace(period, own=True) for period in periods]
    return Snapshot(msgspec.structs.replace(snapshot.header, periods=own), snapshot.table)
