"""The last so many records. They are kept, and the inner model is fitted to them on a read."""

import numpy as np

from streamfit.arrays import Codes, Floats, Ints
from streamfit.families.family import WEIGHT, copy
from streamfit.forgetting.windowed import BODY, FRESH_UNTIL, SEEN, WindowFamily
from streamfit.state import State

# The body: these, then a ring of CAPACITY records, each followed by its weight. An exact window
# then has the two stacks that make a score cost a few steps, however long the window is: one inner
# row for the records from SPLIT up to CAUGHT_UP, and some for those from FRONT + i up to SPLIT.
CAPACITY, FRONT, SPLIT, CAUGHT_UP = BODY, BODY + 1, BODY + 2, BODY + 3
RING = BODY + 4
_LEAST_CAPACITY = 4


class CountWindowFamily(WindowFamily):
    size: int
    label_columns: Ints

    merges_exactly = True

    def width(self) -> int:
        return self.length_for(0)

    def suffixes(self, capacity: int) -> int:
        """How many rows the front stack has: as many as take the space of the ring."""
        return min(capacity * (self.columns + 1) // self.inner.width() + 1, capacity)

    def length_for(self, capacity: int) -> int:
        stacks = 1 + self.suffixes(capacity) if self.exact else 0
        return RING + capacity * (self.columns + 1) + (stacks + 1) * self.inner.width()

    def next_capacity(self, row: Floats) -> int:
        return min(max(2 * int(row[CAPACITY]), _LEAST_CAPACITY), self.size)

    def place(self, row: Floats, record: int) -> int:
        return RING + record % int(row[CAPACITY]) * (self.columns + 1)

    def room(self, row: Floats, x: Floats) -> int:
        if row[SEEN] < row[CAPACITY] or row[CAPACITY] == self.size:
            return len(row)
        return (
            len(row)
            - self.length_for(int(row[CAPACITY]))
            + self.length_for(self.next_capacity(row))
        )

    def move(self, row: Floats, roomier: Floats) -> None:
        self.move_ends(row, roomier)
        copy(row[RING : RING + int(row[SEEN]) * (self.columns + 1)], roomier[RING:])
        roomier[CAPACITY] = self.next_capacity(row)

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        at = self.place(row, int(row[SEEN]))
        copy(x, row[at:])
        row[at + self.columns] = weight
        self.count_in(row, x, weight)

    def learn_held(self, inner_row: Floats, row: Floats, record: int) -> None:
        at = self.place(row, record)
        self.inner.add(inner_row, row[at : at + self.columns], row[at + self.columns])

    def catch_up(self, row: Floats, live: Floats) -> None:
        seen, capacity, width = int(row[SEEN]), int(row[CAPACITY]), self.inner.width()
        oldest, stacks = max(seen - self.size, 0), row[RING + capacity * (self.columns + 1) :]
        back, suffixes = stacks[:width], self.suffixes(capacity)
        if oldest >= min(row[FRONT] + suffixes, row[SPLIT]):
            stacks.fill(0.0)
            for record in range(seen - 1, oldest - 1, -1):
                self.learn_held(live, row, record)
                if record - oldest < suffixes:
                    copy(live, stacks[(1 + record - oldest) * width :])
            row[FRONT], row[SPLIT] = oldest, seen
        else:
            for record in range(int(row[CAUGHT_UP]), seen):
                self.learn_held(back, row, record)
            copy(stacks[(1 + oldest - int(row[FRONT])) * width :][:width], live)
            self.inner.merge(live, back)
        row[CAUGHT_UP] = seen

    def scale(self, row: Floats, factor: float) -> None:
        for record in range(int(row[CAPACITY])):
            row[self.place(row, record) + self.columns] *= factor
        row[WEIGHT] *= factor
        row[FRESH_UNTIL] = row[SPLIT] = 0

    def relabel(self, row: Floats, codes: Codes) -> None:
        for record in range(int(min(row[SEEN], row[CAPACITY]))):
            for column in self.label_columns:
                at = self.place(row, record) + column
                row[at] = codes[int(row[at])] if row[at] >= 0 else row[at]
        row[FRESH_UNTIL] = row[SPLIT] = 0

    def held(self, row: Floats) -> float:
        return float(min(row[SEEN], self.size))

    def merged(self, row: Floats, other: Floats, consecutive: bool) -> Floats:
        kept = self._records(State.of_rows(self, [row, other]))[1][-self.size :]
        joined = np.zeros(self.length_for(len(kept)))
        joined[WEIGHT], joined[SEEN], joined[CAPACITY] = kept[:, -1].sum(), len(kept), len(kept)
        joined[RING : RING + kept.size] = kept.ravel()
        return joined

    def unwrap(self, state: State) -> State:
        slots, records = self._records(state)
        inner = state.blank(self.inner)
        inner.add(slots, np.ascontiguousarray(records[:, :-1]), records[:, -1])
        inner.missing[:] = state.missing
        return inner

    def _records(self, state: State) -> tuple[Codes, Floats]:
        """Every row's records with their weights, oldest first, and the slot of each."""
        heap, starts, stride = state.rows.heap, state.rows.starts[: len(state)], self.columns + 1
        seen, capacity = (heap[starts + at].astype(np.int64) for at in (SEEN, CAPACITY))
        held = np.minimum(seen, capacity)
        slots = np.repeat(np.arange(len(state), dtype=np.int32), held)
        numbers = np.arange(len(slots)) + (seen - np.cumsum(held))[slots]
        places = starts[slots] + RING + numbers % capacity[slots] * stride
        return slots, heap[places[:, None] + np.arange(stride)]
