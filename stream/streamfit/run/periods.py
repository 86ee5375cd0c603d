"""Periods: where a stream is cut, and which period each record belongs to.

Cuts follow from the records alone (their count, or the latest event time), never from the edges of
batches, so a replay in the same order gives the same history. Only periods by the clock cannot.
"""

import math
import time
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamfit.arrays import Codes, Floats
from streamfit.records.times import parse_span, time_text
from streamfit.result import Fit, Period
from streamfit.run.parsed import Parsed

_SWEEPS = 8  # looks for idle keys in the time that it takes one to expire


class Periods:
    """Keeps the open periods of one fit, and expires its idle keys."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self._setup = fit, fit.setup
        self._length, self._timed = parse_span(fit.setup.every or 0, "--every")
        self._by_event = bool(self._length) and self._timed and fit.setup.time is not None
        self.by_clock = self._timed and not self._by_event

    def pieces(self, parsed: Parsed) -> Iterator[Parsed]:
        """Cut before each record that may close a period or expire a key."""
        cuts = [0, len(parsed)]
        if self._length and not self._timed:
            length = int(self._length)
            cuts += range(-self._fit.records % length, len(parsed), length)
        if parsed.times is not None and (self._by_event or self._setup.expire):
            latest = np.maximum(np.maximum.accumulate(parsed.times), self._latest)
            for ticks in self._ticks(latest):
                cuts += (np.flatnonzero(np.diff(ticks)) + 1).tolist()
        return (parsed[start:end] for start, end in pairwise(sorted(set(cuts))))

    def due(self, next_time: float = -math.inf) -> list[Period]:
        """The periods that are over, given the time of the record that is about to be learned."""
        if self._by_event:
            now = max(self._latest, next_time) - self._setup.lateness
        else:
            now = time.time() if self._timed else self._fit.records
        return sorted((p for p in self._fit.periods if p.end <= now), key=lambda p: p.end)

    def name(self, period: Period) -> str:
        """A file name that sorts by the period's end."""
        if self._timed:
            return time_text(math.ceil(period.end)).replace("-", "").replace(":", "")
        return f"{period.end:020.0f}"

    def expire(self, next_time: float) -> None:
        """Forget idle keys, if the record about to be learned starts a new sweep."""
        fit, idle = self._fit, self._setup.expire
        if idle is None or next_time <= self._latest:
            return
        if np.diff(self._ticks(np.array([self._latest, next_time]))[-1]).any():
            active = np.flatnonzero(fit.last_seen >= next_time - idle)
            if len(active) < len(fit.index):
                fit.tally.expired += len(fit.index) - len(active)
                fit.keep(active)

    def add(self, piece: Parsed, slots: Codes) -> None:
        """Give a piece's records to their periods, before the fit's tally has counted them."""
        fit = self._fit
        if self._setup.expire is not None and piece.times is not None:
            np.maximum.at(fit.last_seen, slots, piece.times)
        if not self._length:
            return
        if not self._by_event or piece.times is None:
            now = time.time() if self._timed else fit.records
            self._add_to(now // self._length, piece, slots)
            return
        numbers = piece.times // self._length
        first_open = self._ticks(np.array([max(self._latest, piece.times[0])]))[0][0]
        fit.tally.late += int(np.count_nonzero(numbers < first_open))
        for number in np.unique(numbers[numbers >= first_open]).tolist():
            chosen = np.flatnonzero(numbers == number)
            if len(chosen) == len(piece):
                self._add_to(number, piece, slots)
            else:
                self._add_to(number, piece[chosen], slots[chosen] if fit.by else slots)

    @property
    def _latest(self) -> float:
        return -math.inf if self._fit.tally.latest is None else self._fit.tally.latest

    def _ticks(self, latest: Floats) -> list[Floats]:
        """At each latest time, the number of the first open period, and that of the last sweep."""
        ticks = [np.floor((latest - self._setup.lateness) / self._length)] if self._by_event else []
        if self._setup.expire:
            ticks.append(np.floor(latest / self._setup.expire * _SWEEPS))
        return ticks

    def _add_to(self, number: float, piece: Parsed, slots: Codes) -> None:
        period = self._open(number * self._length)
        period.records += len(piece)
        for spec, keyed in period.models.items():
            family = keyed.state.family
            records = piece.records[spec][:, : len(family.kinds) + family.is_sequence]
            keyed.state.add(slots, np.ascontiguousarray(records), piece.weights)

    def _open(self, start: float) -> Period:
        fit = self._fit
        for period in fit.periods:
            if period.start == start:
                return period
        # A period's own models forget nothing.
        models = {spec: fit.period_model(spec, k.model.plain) for spec, k in fit.models.items()}
        fit.periods.append(Period(start, start + self._length, models))
        return fit.periods[-1]
