"""The map step, which fits one piece of a source, and the reduce step, which merges fits.

Neither changes its arguments, so an engine may repeat or lose a task without harm.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import msgspec

from streamfit.errors import SnapshotError
from streamfit.result import Fit
from streamfit.run.job import Job
from streamfit.run.loop import Observer, Run
from streamfit.run.overlap import joined_spans
from streamfit.run.shard import Handling
from streamfit.run.source import Reject, Source
from streamfit.snapshots import storage
from streamfit.snapshots.folder import StateFolder

PLAN = "plan.json"

Report = Callable[[float | None], None]  # hears what share of some work is done, if that is known


@dataclass(frozen=True, repr=False)  # engines log their tasks, and a folder's URL may hold a secret
class MapStep:
    """All that a worker must know, apart from its piece. It can be pickled."""

    job: Job
    start: Fit  # what each piece starts from a copy of
    names: Mapping[str, str]  # the source's name for each field that the models read
    handling: Handling
    workspace: str | None = None  # the folder where pieces keep their checkpoints
    token: str = ""  # tells this pass from any other

    def fit_piece(self, piece: Source, report: Report | None = None) -> Fit:
        if folder := self.folder_of(piece):
            try:
                storage.read(f"{self.workspace}/{PLAN}")
            except FileNotFoundError:
                raise SnapshotError(
                    f"a worker cannot see {self.workspace}: the state folder must be on storage "
                    "that all the workers share, and no other run may use it meanwhile"
                ) from None
        run = _PieceRun(piece, self.job, replace(self.handling, folder=folder))
        run.observers += [_Reporter(report)] if report else []
        run.start = self.start
        return run.fitted(self.names)

    def folder_of(self, piece: Source) -> StateFolder | None:
        """Named by what the piece reads and starts from, so it never holds another's records."""
        if self.workspace is None or (identity := piece.identity()) is None:
            return None
        return StateFolder(f"{self.workspace}/{digest([self.token, identity])}")


def reduce_step(fits: Iterable[Fit]) -> Fit:
    """The merger of one or more fits whose records came one after another."""
    remaining = iter(fits)
    first = next(remaining)
    total, spans = first.empty(), []
    for fit in chain([first], remaining):
        total.pool(fit, consecutive=True)
        spans += fit.spans
    total.spans = joined_spans(spans)
    return total


class Engine:
    """What runs the two steps. This one takes the pieces in turn, in its own process."""

    report: Report | None = None  # to be called, from the run's thread, as a pass goes on

    def parts(self) -> int:
        """How many pieces it would like."""
        return 1

    def run(self, step: MapStep, pieces: Sequence[Source]) -> Fit:
        return reduce_step(step.fit_piece(piece, self.report) for piece in pieces)

    def close(self) -> None:
        """Let go of the workers, whatever they are doing."""


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


@dataclass
class _Reporter(Observer):
    report: Report

    def on_tick(self, run: Run) -> None:
        self.report(run.share_done())


class _PieceRun(Run):
    """A run that leaves it to the whole job to settle the models and to judge the bad records."""

    def fitted(self, names: Mapping[str, str]) -> Fit:
        with self._resources:
            self._read(names)
            self._checkpoint_all(only_if_read=True)
        (shard,) = self.shards.values()
        return shard.finished()

    def _mostly_bad(self, telling: int) -> bool:
        return False

    def _note_reject(self, reject: Reject) -> None:
        pass
