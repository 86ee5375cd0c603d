"""A run whose reading is shared among workers, or repeated for rounds of exact EM.

The state folder's own checkpoint moves on only when a whole pass is merged, in one atomic write,
and is the same as a plain run's. Until then each piece keeps its checkpoints in a workspace that
no reader merges. So whenever a job dies, and however it is run again, no record counts twice.
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from streamfit.errors import StoppedError, UsageError
from streamfit.result import Fit
from streamfit.run import rounds
from streamfit.run.job import Job
from streamfit.run.loop import TELLING_REJECTS, Observer, Run
from streamfit.run.shard import Handling, Shard
from streamfit.run.source import Divisible, Source
from streamfit.run.steps import PLAN, Engine, MapStep, digest, reduce_step
from streamfit.snapshots import storage

log = logging.getLogger("streamfit")

WORKSPACE = "_unfinished"  # the underscore hides it from readers of the folder around it


def divisible(source: Source) -> Divisible:
    if source.endless or not isinstance(source, Divisible):
        raise UsageError(
            f"{source.name} is read once, as it comes; --workers, --cluster and --rounds need "
            "files or a table with a known end (workers share a Kafka topic through --group)"
        )
    return source


def check_shardable(source: Source, job: Job, scored: bool) -> None:
    """Refuse what would not give the answer of one worker that reads in order."""
    divisible(source)
    for option, given in (("--scores", scored), ("--every", job.every), ("--expire", job.expire)):
        if given:
            raise UsageError(
                f"{option} depends on all the records before each one, so it cannot be sharded "
                "or go with --rounds"
            )


class ShardedRun(Run):
    """`records` and `rejected` count what its latest pass has read."""

    source: Divisible
    _share: float | None

    def __init__(
        self, source: Divisible, job: Job, handling: Handling, observers: Sequence[Observer] = ()
    ) -> None:
        super().__init__(source, job, handling, observers)
        self._engine = source.engine or Engine()
        self._engine.report, self._share = self._report, None
        self._resources.callback(self._engine.close)
        self._workspace = None
        if folder := handling.folder:  # a worker may have another working folder
            home = folder.location
            self._workspace = f"{home if storage.is_remote(home) else Path(home).absolute()}"
            self._workspace += f"/{WORKSPACE}"

    @property
    def _fit(self) -> Fit:
        return self.shards[self.source.shard].fit

    def share_done(self) -> float | None:
        """Of the latest pass."""
        return self._share

    def _report(self, share: float | None) -> None:
        self._share = share
        for observer in self.observers:
            observer.on_tick(self)

    def _read(self, names: Mapping[str, str]) -> None:
        assert self.start is not None
        self.claim(self.source.shard, exclusive=True)
        job, handling = replace(self.job, init=None), replace(self.handling, folder=None)
        step = MapStep(job, self.start, names, handling, self._workspace)
        if self.job.rounds:
            self._refine(step, self.job.rounds)
        else:
            if unfinished := self._unfinished(step):
                self._extend(step, unfinished)
            if pieces := self._split(self._engine.parts()):
                self._extend(step, pieces)
        self._clear()

    def _extend(self, step: MapStep, pieces: Sequence[Source]) -> None:
        """Add records that the state has not counted."""
        new = self._pass(step, pieces)
        self._commit(reduce_step([self._fit, new]) if self._fit.spans else new, new)

    def _refine(self, step: MapStep, count: int) -> None:
        """Rounds of EM over all the records, until the state has had `count` since it last grew."""
        rounds.check_refinable(step.start)
        has_grown = bool(self._fit.spans and self._split(1))
        objectives = () if has_grown else self._fit.tally.objectives
        if len(objectives) >= count or not (pieces := self._split(self._engine.parts(), True)):
            return
        if not (self._fit.spans or self.job.init is not None):
            self._extend(step, pieces)
        while len(objectives) < count and not self.stop.is_set():
            if self._fit.spans:
                step = replace(step, start=rounds.restarted(self._fit.empty(), self._fit, True))
            fit = self._pass(step, pieces)
            fit.tally.objectives = objectives = (*objectives, objective := rounds.objective(fit))
            fit.tally.approximate &= not rounds.adds_exactly(fit)
            self._commit(fit, fit)
            shown = "undefined" if objective is None else f"{objective:.6f}"
            log.info("round %d of %d: objective %s", len(objectives), count, shown)

    def _split(self, parts: int, again: bool = False) -> Sequence[Source]:
        return self.source.split(parts, {span.id: span for span in self._fit.spans}, again)

    def _pass(self, step: MapStep, pieces: Sequence[Source]) -> Fit:
        if self._workspace:
            step = replace(step, token=self._token(step))
            plan = {"token": step.token, "pieces": [piece.stored() for piece in pieces]}
            storage.write(f"{self._workspace}/{PLAN}", msgspec.json.encode(plan))
            present = set(storage.names(self._workspace))
            folders = filter(None, map(step.folder_of, pieces))
            if begun := sum(Path(folder.location).name in present for folder in folders):
                log.info("resuming %d of %d shards from their checkpoints", begun, len(pieces))
        return self._engine.run(step, pieces)

    def _commit(self, fit: Fit, new: Fit) -> None:
        """Make `fit` the state. `new` is the part of it that the last pass read."""
        shard = self.shards[self.source.shard] = Shard(self.source.shard, fit, self.handling)
        self.records, self.rejected, shard.unsaved = new.records, new.rejected, True
        if new.rejects:
            self._note_reject(new.rejects[0])
        if self._mostly_bad(TELLING_REJECTS):
            self._clear()
            raise self._mostly_bad_error()
        self._checkpoint(shard)
        self._clear()
        self._tick()

    def _unfinished(self, step: MapStep) -> Sequence[Source]:
        """The pieces of an interrupted pass, if it began where this one would."""
        with suppress(FileNotFoundError, LookupError, TypeError, msgspec.DecodeError):
            if self._workspace:
                plan = msgspec.json.decode(storage.read(f"{self._workspace}/{PLAN}"))
                is_same = plan["token"] == self._token(step)
                if pieces := is_same and self.source.restored(plan["pieces"]):
                    return pieces
                log.info("the job or its files have changed, so unfinished shards start afresh")
        return ()

    def _token(self, step: MapStep) -> str:
        """A digest of what the state has counted, and of what the pieces start from."""
        start, counted = step.start, sorted((span.id, span.end) for span in self._fit.spans)
        models = [
            (
                keyed.model.describe(),
                keyed.state.labels.array().to_pylist(),
                hashlib.sha256(keyed.state.packed()[0].tobytes()).hexdigest(),
            )
            for keyed in start.models.values()
        ]
        keys = [column.to_pylist() for column in start.index.columns()]
        return digest(
            [counted, list(start), models, start.by, keys, start.setup, self.job.rounds > 0]
        )

    def _clear(self) -> None:
        if self._workspace:
            storage.delete_folder(self._workspace)

    def _on_signal(self) -> None:
        """There is nothing to finish first: the pieces have their own checkpoints."""
        onward = "the same command continues" if self._workspace else "nothing is kept"
        raise StoppedError(f"stopped; {onward}")
