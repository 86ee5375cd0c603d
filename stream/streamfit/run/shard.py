"""One shard at work: its fit, its place in the source, and its checkpoints."""

import math
from dataclasses import dataclass

from streamfit import limits
from streamfit.compiled.loops import LOG_TAIL
from streamfit.errors import BadRecordError
from streamfit.result import Fit, Period
from streamfit.run.parsed import Parsed, parse, rejects_of
from streamfit.run.periods import Periods
from streamfit.run.scores import ScoreSink, score_records, score_table
from streamfit.run.source import Batch
from streamfit.snapshots.bounds import period_name
from streamfit.snapshots.convert import snapshot_of
from streamfit.snapshots.folder import StateFolder
from streamfit.snapshots.snapshot import Snapshot


@dataclass(frozen=True)
class Handling:
    """The options of a run that are no part of its job, and may differ from one run to the next."""

    folder: StateFolder | None = None
    keep: int | None = None  # periodic snapshots
    strict: bool = False
    scores: ScoreSink | None = None
    threshold: float | None = None
    checkpoint_seconds: float = 5.0
    learn: bool = True  # False when records are only scored


class Shard:
    def __init__(self, name: str, fit: Fit, handling: Handling) -> None:
        self.name, self.fit, self._handling = name, fit, handling
        self.periods = Periods(fit)
        self.spans = {span.id: span for span in fit.spans}
        self.unsaved = False
        self.torn = False  # whether a failure left a batch half learned
        self._rejected_when_saved = 0
        self._periods_since_saved: list[str] = []
        self._keys_at_start = len(fit.index)
        if handling.scores:
            handling.scores.resume(name, fit.outputs)

    def learn(self, batch: Batch) -> tuple[int, int]:
        """Returns how many records were learned, and how many rejected."""
        fit = self.fit
        parsed, reading = parse(fit, batch.table, self._handling.learn)
        rejected = batch.table.num_rows - len(parsed) + len(batch.rejects)
        if rejected and self._handling.strict:
            first = rejects_of(batch, reading, 1)[0]
            raise BadRecordError(f"bad record at {first.position}: {first.reason}")
        self.torn = True
        # First, so that a periodic snapshot taken within the batch claims all that it has counted.
        self.unsaved |= self.spans.get(batch.span.id) != batch.span
        self.spans[batch.span.id] = batch.span
        learned = 0
        for piece in self.periods.pieces(parsed):
            if piece.times is not None and self.periods.by_event:
                self.close(self.periods.due(piece.times[0]), int(piece.rows[0]) - learned)
            if piece.times is not None:
                self.periods.expire(piece.times[0])
            self._learn(batch, piece)
            learned += len(piece)
            if not (self.periods.by_event or self.periods.by_clock):
                self.close(self.periods.due(), int(piece.rows[-1]) + 1 - learned)
        if rejected:
            fit.reject(rejects_of(batch, reading, limits.REJECTS_KEPT - len(fit.rejects)), rejected)
            fit.tally.tombstones += batch.tombstones
        self.torn = False
        return len(parsed), rejected

    def close(self, periods: list[Period], rejected: int = 0) -> None:
        """Write the snapshots of periods that are over. So many were `rejected` in this batch."""
        for period in periods:
            period.closed = period.own = True
            self.fit.tally.periods += 1
            if folder := self._handling.folder:
                snapshot = snapshot_of(self.finished(), [period])
                snapshot.header.tally.rejected += rejected
                snapshot.header.rejects = []  # the checkpoints keep them, once
                name = period_name(self.fit.setup, period.end)
                folder.save_periodic(self.name, name, snapshot, self._handling.keep)
                self._periods_since_saved.append(name)
            self.fit.periods.remove(period)
            self.unsaved = True

    def withdraw_periods(self) -> None:
        """Delete the periodic snapshots of records that no checkpoint is going to count."""
        while self._handling.folder and self._periods_since_saved:
            self._handling.folder.delete_periodic(self.name, self._periods_since_saved.pop())

    def finished(self) -> Fit:
        """The fit, with its account of what it covers brought up to date."""
        self.fit.spans = list(self.spans.values())
        return self.fit

    def checkpoint(self) -> Snapshot:
        """Commit the scores, and then store the state with its position."""
        folder, scores = self._handling.folder, self._handling.scores
        if scores:
            self.fit.outputs |= scores.commit(self.name)
        snapshot = snapshot_of(self.finished())
        if folder:
            # First, so that no crash leaves a checkpoint whose rejects are not on view.
            if self.fit.rejected != self._rejected_when_saved:
                folder.save_rejects(self.name, snapshot)
            folder.save_checkpoint(self.name, snapshot)
        self.unsaved, self._rejected_when_saved = False, self.fit.rejected
        self._periods_since_saved.clear()
        return snapshot

    def _learn(self, batch: Batch, piece: Parsed) -> None:
        fit, sink, learn = self.fit, self._handling.scores, self._handling.learn
        slots = fit.index.slots(piece.keys)
        if sink:
            scores = {
                spec: score_records(keyed.state, slots, piece.records[spec], piece.weights, learn)
                for spec, keyed in fit.models.items()
            }
            if fit.by and not learn:
                has_no_model = slots >= self._keys_at_start
                for values in scores.values():
                    values[: LOG_TAIL + 1, has_no_model] = math.nan
            sink.write(self.name, score_table(fit, batch, piece, scores, self._handling.threshold))
        else:
            for spec, keyed in fit.models.items():
                keyed.state.add(slots, piece.records[spec], piece.weights)
        self.periods.add(piece, slots)
        fit.tally.records += len(piece)
        if piece.times is not None:
            fit.tally.see(float(piece.times.min()), float(piece.times.max()))
