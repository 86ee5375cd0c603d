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
from streamfit.panes import PANES
from streamfit.records.times import parse_span
from streamfit.result import Fit, Period
from streamfit.run.parsed import Parsed

_SWEEPS = 8  # looks for idle keys in the time that it takes one to expire


class Periods:
    """Keeps the open periods of one fit, and expires its idle keys.

    Period number `i` runs from `i` to `i + 1` lengths: of time since the epoch, or of records.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, self._setup = fit, fit.setup
        self._length, self._timed = parse_span(fit.setup.every or 0, "--every")
        self.by_event = bool(self._length) and self._timed and fit.setup.time is not None
        self.by_clock = self._timed and not self.by_event
        self._clock = -math.inf

    def pieces(self, parsed: Parsed) -> Iterator[Parsed]:
        """Cut before each record that may close a period or expire a key."""
        cuts = [0, len(parsed)]
        if self._length and not self._timed:
            length = int(self._length)
            cuts += range(-self._fit.records % length, len(parsed), length)
        if parsed.times is not None and (self.by_event or self._setup.expire):
            latest = np.maximum(np.maximum.accumulate(parsed.times), self._latest)
            for ticks in self._ticks(latest):
                cuts += (np.flatnonzero(np.diff(ticks)) + 1).tolist()
        return (parsed[start:end] for start, end in pairwise(sorted(set(cuts))))

    def due(self, next_time: float = -math.inf) -> list[Period]:
        """The periods that are over, given the time of the record that is about to be learned."""
        if not self._fit.periods:
            return []
        # By number: the bounds are rounded, and might disagree with `add` about a record on one.
        first_open = self._first_open(next_time)
        over = (p for p in self._fit.periods if round(p.start / self._length) < first_open)
        return sorted(over, key=lambda period: period.start)

    def expire(self, next_time: float) -> None:
        """Forget idle keys, if the record about to be learned starts a new sweep.

        A key stays while an open period holds records of it, or the history would lose them.
        """
        fit, idle = self._fit, self._setup.expire
        if idle is None or next_time <= self._latest:
            return
        if np.diff(self._ticks(np.array([self._latest, next_time]))[-1]).any():
            active = fit.last_seen >= next_time - idle
            for keyed in (keyed for period in fit.periods for keyed in period.models.values()):
                active |= (keyed.state.weights() > 0) | (keyed.state.missing > 0)
            if not active.all():
                fit.tally.expired += int(np.count_nonzero(~active))
                fit.keep(np.flatnonzero(active))

    def add(self, piece: Parsed, slots: Codes) -> None:
        """Give a piece's records to their periods, before the fit's tally has counted them."""
        fit = self._fit
        if self._setup.expire is not None and piece.times is not None:
            np.maximum.at(fit.last_seen, slots, piece.times)
        if not self._length:
            return
        places = self._places(piece)
        first_open = -math.inf  # only event times can be late
        if self.by_event and piece.times is not None:
            first_open = self._first_open(piece.times[0])
        if first_open <= (number := math.floor(places.min())) == math.floor(places.max()):
            self._add_to(number, places, piece, slots)
            return
        numbers = np.floor(places)
        fit.tally.late += int(np.count_nonzero(numbers < first_open))
        for number in np.unique(numbers[numbers >= first_open]).tolist():
            chosen = np.flatnonzero(numbers == number)
            self._add_to(number, places[chosen], piece[chosen], slots[chosen] if fit.by else slots)

    @property
    def _latest(self) -> float:
        return -math.inf if self._fit.tally.latest is None else self._fit.tally.latest

    def _now(self) -> float:
        """The clock, held still while it is set back, so that no closed period opens again."""
        self._clock = max(self._clock, time.time())
        return self._clock

    def _first_open(self, next_time: float) -> float:
        if self.by_event:
            return float(self._ticks(np.array([max(self._latest, next_time)]))[0][0])
        return math.floor((self._now() if self._timed else self._fit.records) / self._length)

    def _places(self, piece: Parsed) -> Floats:
        """Where each record is, in periods: its period's number, and how far through that it is."""
        if self.by_event and piece.times is not None:
            return piece.times / self._length
        if self._timed:
            return np.array([self._now() / self._length])
        return np.arange(self._fit.records, self._fit.records + len(piece)) / self._length

    def _ticks(self, latest: Floats) -> list[Floats]:
        """At each latest time, the number of the first open period, and that of the last sweep."""
        ticks = [np.floor((latest - self._setup.lateness) / self._length)] if self.by_event else []
        if self._setup.expire:
            ticks.append(np.floor(latest / self._setup.expire * _SWEEPS))
        return ticks

    def _add_to(self, number: float, places: Floats, piece: Parsed, slots: Codes) -> None:
        period = self._open(number)
        period.records += len(piece)
        for spec, keyed in period.models.items():
            family = keyed.state.family
            records = piece.records[spec][:, : len(family.kinds) + family.is_sequence]
            keyed.state.add(slots, np.ascontiguousarray(records), piece.weights)
        # The nudge keeps a record that is on a pane's edge from being rounded into the one before.
        panes = np.minimum(((places - number) * PANES + 1e-6).astype(np.int64), PANES - 1)
        for (spec, _), kept in period.panes.items():
            kept.add(slots, panes, piece.records[spec], piece.weights)

    def _open(self, number: float) -> Period:
        fit, start = self._fit, number * self._length
        for period in fit.periods:
            if period.start == start:
                return period
        # A period's own models forget nothing.
        models = {spec: fit.period_model(spec, k.model.plain) for spec, k in fit.models.items()}
        fit.periods.append(Period(start, (number + 1) * self._length, models))
        return fit.periods[-1]
