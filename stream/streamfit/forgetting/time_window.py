"""The last so much time, as panes that are aligned to the epoch and merged when they are read."""

import math

import numpy as np

from streamfit.arrays import Codes, Floats, Ints
from streamfit.families.family import DIGEST, WEIGHT, Family, RowReader, copy
from streamfit.forgetting.windowed import BODY, FRESH_UNTIL, SEEN, WindowFamily
from streamfit.state import State

PANES = 30

# The body: these; for each pane its count of records, and the start and size of its inner row if
# that has outgrown its home; the homes; and a heap for the rows that have left them.
NEWEST, TOO_LATE, HEAP_USED = BODY, BODY + 1, BODY + 2  # NEWEST counts panes from the epoch
COUNTS = BODY + 3
STARTS, SIZES, HOMES = COUNTS + PANES, COUNTS + 2 * PANES, COUNTS + 3 * PANES
_NO_PANE = -1


class TimeWindowFamily(WindowFamily):
    seconds: float
    of_panes: Family  # the inner family's `collector`

    def width(self) -> int:
        return self.heap_start() + self.inner.width()

    def heap_start(self) -> int:
        return HOMES + PANES * self.inner.width()

    def bounds(self, row: Floats, pane: int) -> tuple[int, int]:
        """Where a pane's inner row starts and ends."""
        if row[SIZES + pane]:
            return int(row[STARTS + pane]), int(row[STARTS + pane] + row[SIZES + pane])
        return HOMES + pane * self.inner.width(), HOMES + (pane + 1) * self.inner.width()

    def roll(self, row: Floats, number: int) -> None:
        """Make a pane the newest, unless a later one is, and empty those that fall out."""
        if row[SEEN] == 0:
            row[NEWEST] = number
        elif number > row[NEWEST]:
            for entering in range(max(int(row[NEWEST]), number - PANES) + 1, number + 1):
                pane = entering % PANES
                row[COUNTS + pane] = row[SIZES + pane] = 0
                start, end = self.bounds(row, pane)
                row[start:end].fill(0.0)
            row[NEWEST], row[FRESH_UNTIL] = number, 0

    def pane_for(self, row: Floats, x: Floats) -> int:
        """Roll on to a record's time, and return its pane."""
        number = math.floor(x[self.columns] * PANES / self.seconds)
        self.roll(row, number)
        return number % PANES if number > row[NEWEST] - PANES else _NO_PANE

    def room(self, row: Floats, x: Floats) -> int:
        pane = _NO_PANE if self.exact else self.pane_for(row, x)
        if pane == _NO_PANE:
            return len(row)
        start, end = self.bounds(row, pane)
        wanted = self.of_panes.room(row[start:end], x[: self.columns])
        heap_size = self.live_start(row) - self.heap_start()
        if wanted in (DIGEST, end - start) or row[HEAP_USED] + wanted <= heap_size:
            return DIGEST if wanted == DIGEST else len(row)
        for other in range(PANES):
            wanted += int(row[SIZES + other])
        return len(row) + max(2 * wanted - heap_size, 1)  # any new length makes `move` tidy up

    def move(self, row: Floats, roomier: Floats) -> None:
        copy(row[: self.heap_start()], roomier)
        self.move_ends(row, roomier)
        roomier[HEAP_USED] = 0
        for pane in range(PANES):
            if row[SIZES + pane]:
                start, end = self.bounds(row, pane)
                copy(row[start:end], roomier[self.rehouse(roomier, pane, end - start) :])

    def rehouse(self, row: Floats, pane: int, size: int) -> int:
        """Give a pane the next free part of the heap, and return where that starts."""
        start = self.heap_start() + int(row[HEAP_USED])
        row[STARTS + pane], row[SIZES + pane] = start, size
        row[HEAP_USED] += size
        return start

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        pane, record = self.pane_for(row, x), x[: self.columns]
        if pane == _NO_PANE:
            row[TOO_LATE] += 1
            return
        start, end = self.bounds(row, pane)
        inner_row = row[start:end]
        wanted = self.of_panes.room(inner_row, record)
        if wanted != len(inner_row):
            roomier = row[self.rehouse(row, pane, wanted) :][:wanted]
            self.inner.move(inner_row, roomier)
            inner_row = roomier
        self.inner.add(inner_row, record, weight)
        row[COUNTS + pane] += 1
        if self.exact and row[SEEN] < row[FRESH_UNTIL]:  # cheaper than merging the panes again
            self.inner.add(row[self.live_start(row) :], record, weight)
            row[FRESH_UNTIL] += 1
        self.count_in(row, x, weight)

    def catch_up(self, row: Floats, live: Floats) -> None:
        live.fill(0.0)
        for pane in range(PANES):
            if row[COUNTS + pane]:
                start, end = self.bounds(row, pane)
                self.inner.merge(live, row[start:end])

    def scale(self, row: Floats, factor: float) -> None:
        for pane in range(PANES):
            start, end = self.bounds(row, pane)
            self.inner.scale(row[start:end], factor)
        row[WEIGHT], row[FRESH_UNTIL] = row[WEIGHT] * factor, 0

    def relabel(self, row: Floats, codes: Codes) -> None:
        for pane in range(PANES):
            start, end = self.bounds(row, pane)
            self.inner.relabel(row[start:end], codes)
        row[FRESH_UNTIL] = 0

    def held(self, row: Floats) -> float:
        return float(row[COUNTS:STARTS].sum())

    def may_refuse(self, records: Floats, in_rows: RowReader) -> bool:
        def in_panes(index: int | Ints) -> Floats:
            panes = np.arange(PANES)
            homes = HOMES + panes * self.inner.width()
            starts = np.where(in_rows(SIZES + panes), in_rows(STARTS + panes), homes)
            return in_rows(starts.astype(np.int64) + index)

        return self.of_panes.may_refuse(records, in_panes)

    def digest(self, row: Floats, x: Floats) -> Floats:
        pane = self.pane_for(row, x)
        full = row[slice(*self.bounds(row, pane))]
        digested = self.of_panes.digest(full, x[: self.columns])
        if len(digested) == len(full):
            full[:] = digested
            return row
        panes = self._panes(row)
        panes[pane] = digested
        return self._built(row, panes)

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        if not (row[SEEN] and other[SEEN]):
            return row if row[SEEN] else other
        other = other.copy()
        self.roll(row, int(other[NEWEST]))
        self.roll(other, int(row[NEWEST]))
        panes, theirs = (State.of_rows(self.of_panes, self._panes(each)) for each in (row, other))
        panes.merge(theirs, np.arange(PANES, dtype=np.int32), consecutive)
        for total in (WEIGHT, SEEN, TOO_LATE, slice(COUNTS, STARTS)):
            row[total] += other[total]
        row[FRESH_UNTIL] = 0
        return self._built(row, list(panes))

    def unwrap(self, state: State) -> State:
        heap, starts, width = state.rows.heap, state.rows.starts[: len(state)], self.inner.width()
        whole, slots = state.blank(self.of_panes), np.arange(len(state), dtype=np.int32)
        for age in reversed(range(PANES)):
            pane: Ints = (heap[starts + NEWEST].astype(np.int64) - age) % PANES
            if heap[starts + COUNTS + pane].any():
                moved_to, sizes = (
                    heap[starts + at + pane].astype(np.int64) for at in (STARTS, SIZES)
                )
                at, sizes = (
                    np.where(sizes, moved_to, HOMES + pane * width),
                    np.where(sizes, sizes, width),
                )
                whole.merge(self.inner_view(state, at, sizes), slots, consecutive=True)
        whole.missing[:] = state.missing
        if self.of_panes is self.inner:
            return whole
        return whole.like(self.inner, whole.rows, len(whole)).with_rows(
            map(self.inner.refreshed, whole)
        )

    def own_params(self, state: State) -> dict[str, Floats]:
        heap, starts = state.rows.heap, state.rows.starts[: len(state)]
        panes_to_end = np.where(heap[starts + SEEN], heap[starts + NEWEST] + 1, np.nan)
        return {
            "window_start": (panes_to_end - PANES) * self.seconds / PANES,
            "window_end": panes_to_end * self.seconds / PANES,
            "too_late": heap[starts + TOO_LATE],
        }

    def _panes(self, row: Floats) -> list[Floats]:
        return [row[slice(*self.bounds(row, pane))] for pane in range(PANES)]

    def _built(self, row: Floats, panes: list[Floats]) -> Floats:
        """A row with the header and live row of `row`, and these panes."""
        width = self.inner.width()
        heap = np.zeros(sum(len(pane) for pane in panes if len(pane) != width))
        built = np.concatenate([row[: self.heap_start()], heap, row[self.live_start(row) :]])
        built[SIZES:HOMES] = built[HEAP_USED] = 0
        for pane, inner_row in enumerate(panes):
            if len(inner_row) != width:
                self.rehouse(built, pane, len(inner_row))
            built[slice(*self.bounds(built, pane))] = inner_row
        return built
