"""The run: batches in, checkpoints out, until the source ends or someone says stop."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import pyarrow as pa

from streamfit.errors import SourceError, StoppedError, StreamfitError, UsageError
from streamfit.result import Fit
from streamfit.run.job import Job, actual_name
from streamfit.run.parsed import field_uses
from streamfit.run.shard import Handling, Shard
from streamfit.run.signals import on_first_signal
from streamfit.run.source import Batch, Reject, Source, Span, Wanted, respelt_name
from streamfit.snapshots.convert import fit_of, snapshot_of
from streamfit.snapshots.folder import merged
from streamfit.snapshots.snapshot import Snapshot

log = logging.getLogger("streamfit")

_WORK_PER_CHECKPOINT = 25  # so that checkpoints take at most 4% of a run
_LIVE_DELAY_SECONDS = 1.25
TELLING_REJECTS = 100  # fewer say little about the new part of a source that was good before
_TELLING_REJECTS_ENDLESS = 1000


class Observer:
    """Watches a run, from the run's own thread."""

    def on_tick(self, run: Run) -> None:
        """After each batch, and about twice a second while there is none."""

    def on_checkpoint(self, run: Run, shard: str, snapshot: Snapshot) -> None:
        """After a shard's checkpoint, which is only in memory if the run has no state folder."""

    def on_end(self, run: Run) -> None:
        """After the last checkpoint, however the run ended."""


class Run:
    """One pass over a source. `records` and `rejected` count what this run itself has read."""

    def __init__(
        self, source: Source, job: Job, handling: Handling, observers: Sequence[Observer] = ()
    ) -> None:
        if job.every is not None and handling.folder is None:
            raise UsageError("--every keeps its snapshots in the state folder, so it needs --state")
        if handling.keep is not None and (handling.keep < 1 or job.every is None):
            raise UsageError("--keep takes a number of snapshots, 1 or more, and needs --every")
        self.source, self.job, self.handling = source, job, handling
        self.observers = [*source.observers(), *observers]
        self.shards: dict[str, Shard] = {}
        self.records = self.rejected = self._tombstones = 0
        self.stop = threading.Event()  # set it to end the run after the current batch
        self.start: Fit | None = None  # what a shard with no checkpoint starts from a copy of
        self._released: dict[str, Fit] = {}
        self._first_reject: Reject | None = None
        self._resources, self._locked = ExitStack(), False
        # A live record may wait to be fetched, and then for a tick. It is stored in time even so.
        early = min(_LIVE_DELAY_SECONDS, handling.checkpoint_seconds / 2) if source.endless else 0
        self._checkpoint_period = handling.checkpoint_seconds - early
        self._next_checkpoint = time.monotonic() + self._checkpoint_period
        self._checkpoint_cost = 0.0

    def finish(self) -> Snapshot:
        """Read to the end, and return all that is known: with a state folder, its whole content."""
        self.read_to_end()
        return self._result()

    def read_to_end(self) -> None:
        with self._resources, on_first_signal(self._on_signal):
            self._resources.callback(self.source.close)
            if self.handling.scores:
                self._resources.callback(self.handling.scores.close)
            for observer in self.observers:
                self._resources.callback(observer.on_end, self)
            self._read(self._plan())
            if self._mostly_bad(TELLING_REJECTS):
                raise self._mostly_bad_error()
            self._checkpoint_all()
            if self.stop.is_set() and not self.source.endless:
                onward = "the same command continues" if self.handling.folder else "nothing is kept"
                raise StoppedError(f"stopped after {self.records:,} records; {onward}")

    def current(self) -> Fit | None:
        """A copy of what the shards of this run hold now."""
        fits = self._fits()
        return sum(fits[1:], self.start.empty().merge(fits[0])) if fits and self.start else None

    def share_done(self) -> float | None:
        """From 0 to 1, if that is known."""
        done, total = self.source.progress() or (0, 0)
        return done / total if total else None

    # What the source calls.

    def claim(self, shard: str, *, exclusive: bool = False) -> Mapping[str, Span]:
        folder = self.handling.folder
        assert self.start is not None
        if folder and exclusive and not self._locked:
            self._resources.enter_context(folder.locked())
            self._locked = True
        if stored := folder and folder.newest(shard):
            self.job.plan(None, stored.header, folder.location if folder else "")
            fit = fit_of(stored)
            fit.setup = self.start.setup  # which may have more missing tokens
        elif shard in self._released:
            fit = self._released.pop(shard)
        else:
            fit = self.start.empty().merge(self.start)
        self.shards[shard] = Shard(shard, fit, self.handling)
        self.shards[shard].unsaved = not stored
        return dict(self.shards[shard].spans)

    def release(self, shard: str, *, save: bool) -> None:
        if shard in self.shards:
            if save and not self._mostly_bad(_TELLING_REJECTS_ENDLESS):
                self._checkpoint(self.shards[shard])
            fit = self.shards.pop(shard).finished()
            if not self.handling.folder:
                self._released[shard] = fit

    # The steps.

    def _plan(self) -> dict[str, str]:
        """Settle the models. Returns the name that they use for each field of the source."""
        folder, sample = self.handling.folder, self._sample()
        stored = next(folder.checkpoints(), None) if folder else None
        if self.start is None:
            header, location = stored.header if stored else None, folder.location if folder else ""
            self.start = self.job.start(sample, header, location)
        names = {}
        for field in dict(field_uses(self.start)):
            try:
                actual = actual_name(field, sample.column_names) if sample is not None else field
            except UsageError:
                if stored is None:  # else the field has been seen, and may only be rare
                    raise
                actual = field
            names[field] = actual
        return names

    def _sample(self) -> pa.Table | None:
        with closing(self.source.sample()) as samples:
            for sample in samples:
                if sample is not None:
                    return sample
                if self.stop.is_set():
                    raise StoppedError("stopped while waiting for the first records")
        return None

    def _read(self, names: Mapping[str, str]) -> None:
        assert self.start is not None
        wanted = Wanted((names[field], kind) for field, kind in field_uses(self.start))
        with closing(self.source.read(wanted, self)) as batches:
            try:
                for batch in batches:
                    if batch is not None:
                        self._learn(replace(batch, table=_renamed(batch.table, names)))
                    self._tick()
                    if self.stop.is_set():
                        break
            except StreamfitError:
                with suppress(StreamfitError):  # the first failure is the one to report
                    self._checkpoint_all(only_if_read=True)
                raise

    def _learn(self, batch: Batch) -> None:
        shard = self.shards[batch.shard]
        kept = len(shard.fit.rejects)
        records, rejected = shard.learn(batch)
        self.records, self.rejected = self.records + records, self.rejected + rejected
        self._tombstones += batch.tombstones
        if len(shard.fit.rejects) > kept:
            self._note_reject(shard.fit.rejects[kept])
        if self.source.endless and self._mostly_bad(_TELLING_REJECTS_ENDLESS):
            raise self._mostly_bad_error()

    def _note_reject(self, reject: Reject) -> None:
        if self._first_reject is None:
            self._first_reject = reject
            log.warning("bad record at %s: %s", reject.position, reject.reason)

    def _tick(self) -> None:
        for shard in self.shards.values():
            if shard.periods.by_clock and (due := shard.periods.due()):
                # The clock cannot be replayed. After a crash, this checkpoint closes them alike.
                self._checkpoint(shard)
                shard.close(due)
        if (started := time.monotonic()) >= self._next_checkpoint:
            self._checkpoint_all(only_if_read=True)
            # The lesser of two, or one that had to compile or wait would hold up a live feed.
            before, self._checkpoint_cost = self._checkpoint_cost, time.monotonic() - started
            pause = _WORK_PER_CHECKPOINT * min(before, self._checkpoint_cost)
            self._next_checkpoint = time.monotonic() + max(self._checkpoint_period, pause)
        for observer in self.observers:
            observer.on_tick(self)

    def _checkpoint_all(self, only_if_read: bool = False) -> None:
        """A source that is mostly bad is left uncounted, to be read again once it is put right."""
        telling = _TELLING_REJECTS_ENDLESS if self.source.endless else TELLING_REJECTS
        if not self._mostly_bad(telling):
            for shard in list(self.shards.values()):
                if shard.spans or not only_if_read:
                    self._checkpoint(shard)

    def _checkpoint(self, shard: Shard) -> None:
        if not shard.unsaved or shard.torn:
            return
        if self.handling.folder or self.handling.scores or self._wants_snapshots():
            snapshot = shard.checkpoint()
            if self.handling.folder:
                self.source.checkpointed(shard.name, dict(shard.spans))
            for observer in self.observers:
                observer.on_checkpoint(self, shard.name, snapshot)

    def _wants_snapshots(self) -> bool:
        return any(type(o).on_checkpoint is not Observer.on_checkpoint for o in self.observers)

    def _mostly_bad(self, telling: int) -> bool:
        if (bad := self.rejected - self._tombstones) <= self.records:
            return False
        tallies = [shard.fit.tally for shard in self.shards.values()]
        all_along = sum(tally.rejected - tally.tombstones - tally.records for tally in tallies) > 0
        if self.source.endless:  # a bad patch must not stop a feed that was good before it
            return all_along and bad >= telling
        return all_along or bad >= telling

    def _mostly_bad_error(self) -> SourceError:
        for shard in self.shards.values():
            shard.withdraw_periods()
        first = self._first_reject
        example = f"; the first is at {first.position}: {first.reason}" if first else ""
        return SourceError(
            f"most records of {self.source.name} are bad ({self.rejected:,} of "
            f"{self.rejected + self.records:,}){example}. If that is a missing value, "
            "say so with --missing; labels need a model such as categorical, or family=categorical"
        )

    def _fits(self) -> list[Fit]:
        """What this run holds in memory: the shards that it gave up, and those at work."""
        return [*self._released.values(), *(shard.finished() for shard in self.shards.values())]

    def _result(self) -> Snapshot:
        assert self.start is not None
        if folder := self.handling.folder:
            return merged(folder.checkpoints()) or snapshot_of(self.start)
        fits = self._fits()
        total = fits[0] if fits else self.start
        for fit in fits[1:]:
            total.merge(fit)
        return snapshot_of(total)

    def _on_signal(self) -> None:
        self.stop.set()


def _renamed(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    """A source's table, under the names that the models use."""
    names = {**names, **{respelt_name(ours): respelt_name(name) for ours, name in names.items()}}
    present = set(table.column_names)
    return pa.table({ours: table[name] for ours, name in names.items() if name in present})
