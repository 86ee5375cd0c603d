"""Exponential forgetting: a record's weight halves with each half-life that passes."""

from datetime import timedelta

import numpy as np

from streamfit.arrays import Codes, Floats
from streamfit.compiled.jit import helper
from streamfit.estimator import Estimator
from streamfit.families.family import DIGEST, WEIGHT, Family, RowReader
from streamfit.forgetting.wrapper import Forgetful, WrapperFamily
from streamfit.state import State

# A row: WEIGHT, the time that the weights hold at (or the count of records), and the inner row.
LATEST, INNER = 1, 2
_FAINTEST = -332  # half-lives: about 1e-100, which counts for nothing and still divides safely


class DecayFamily(WrapperFamily):
    half_life: float
    per_record: float  # the fading of one step, when time is counted in records

    def width(self) -> int:
        return INNER + self.inner.width()

    def live(self, row: Floats) -> int:
        return INNER

    def is_stale(self, row: Floats) -> bool:
        return self.inner.is_stale(row[INNER:])

    def room(self, row: Floats, x: Floats) -> int:
        room = self.inner.room(row[INNER:], x[: self.columns])
        return DIGEST if room == DIGEST else INNER + room

    def room_to_merge(self, row: Floats, other: Floats) -> int:
        return INNER + self.inner.room_to_merge(row[INNER:], other[INNER:])

    def move(self, row: Floats, roomier: Floats) -> None:
        roomier[WEIGHT], roomier[LATEST] = row[WEIGHT], row[LATEST]
        self.inner.move(row[INNER:], roomier[INNER:])

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        now = x[self.columns] if self.timed else row[LATEST] + 1
        if row[WEIGHT] == 0:
            row[LATEST] = now
        elif now > row[LATEST]:
            self.scale(
                row, _fade(now - row[LATEST], self.half_life) if self.timed else self.per_record
            )
            row[LATEST] = now
        elif now < row[LATEST]:  # late, so it has faded already
            weight *= _fade(row[LATEST] - now, self.half_life)
        row[WEIGHT] += weight
        self.inner.add(row[INNER:], x[: self.columns], weight)

    def align(self, row: Floats, other: Floats) -> float:
        """Move `row` on to the later of the two times, and return how far `other` fades by then."""
        theirs = other[LATEST] if self.timed else row[LATEST] + other[LATEST]
        latest = max(row[LATEST], theirs) if row[WEIGHT] else theirs
        if row[WEIGHT]:
            self.scale(row, _fade(latest - row[LATEST], self.half_life))
        faded = _fade(latest - theirs, self.half_life)
        row[WEIGHT], row[LATEST] = row[WEIGHT] + faded * other[WEIGHT], latest
        return faded

    def combine(self, row: Floats, other: Floats, consecutive: bool) -> None:
        if other[WEIGHT]:
            faded = self.align(row, other)
            # row + faded · other, as faded · (row / faded + other), since `other` may not change.
            self.inner.scale(row[INNER:], 1 / faded)
            if consecutive:
                self.inner.join(row[INNER:], other[INNER:])
            else:
                self.inner.merge(row[INNER:], other[INNER:])
            self.inner.scale(row[INNER:], faded)

    def merge(self, row: Floats, other: Floats) -> None:
        self.combine(row, other, False)

    def join(self, row: Floats, other: Floats) -> None:
        self.combine(row, other, True)

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        self.inner.scale(row[INNER:], factor)

    def relabel(self, row: Floats, codes: Codes) -> None:
        self.inner.relabel(row[INNER:], codes)

    @property
    def grows(self) -> bool:
        return self.inner.grows

    @property
    def in_blocks(self) -> bool:
        return self.inner.in_blocks

    @property
    def must_settle(self) -> bool:
        return self.inner.must_settle or self.is_sequence  # whose `logpdf` starts a sequence anew

    @property
    def scores_lazily(self) -> bool:
        return self.inner.scores_lazily

    def refreshed(self, row: Floats) -> Floats:
        return np.append(row[:INNER], self.inner.refreshed(row[INNER:]))

    def quick_params(self, row: Floats) -> dict[str, float] | None:
        return self.inner.quick_params(row[INNER:])

    def may_refuse(self, records: Floats, in_rows: RowReader) -> bool:
        return self.inner.may_refuse(records, lambda i: in_rows(INNER + i))

    def digest(self, row: Floats, x: Floats) -> Floats:
        return np.append(row[:INNER], self.inner.digest(row[INNER:], x[: self.columns]))

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        other = other.copy()
        self.scale(other, self.align(row, other))
        return np.append(row[:INNER], self.inner.merged(row[INNER:], other[INNER:], consecutive))

    def unwrap(self, state: State) -> State:
        return self.inner_view(state, INNER, state.rows.sizes[: len(state)] - INNER)


@helper()
def _fade(age: float, half_life: float) -> float:
    return float(np.exp2(max(-age / half_life, _FAINTEST)))


class Decayed(Forgetful):
    """Any model, with old records fading: by count, or by time if `half_life` is a duration.

    Weights are those at the latest record. A late record gets the weight that its time deserves.

    >>> import streamfit as sf
    >>> recent = sf.Decayed(sf.Gaussian(), half_life="1h")
    >>> recent.update_many([10, 40], t=["2026-01-01 12:00", "2026-01-01 13:00"])
    >>> recent.n, recent.mean
    (1.5, 30.0)
    """

    name = "decayed"

    def __init__(self, model: Estimator, half_life: str | float | timedelta) -> None:
        super().__init__(model, "half_life", half_life)

    def _wrap(self, inner: Family, columns: int) -> DecayFamily:
        return DecayFamily(inner, columns, self._timed, self._length, _fade(1, self._length))
