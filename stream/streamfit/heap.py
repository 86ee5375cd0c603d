"""Rows of any length in one array, so that a million keys cost no million objects."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamfit import limits
from streamfit.arrays import Codes, Floats, Ints, grown
from streamfit.compiled import loops
from streamfit.compiled.loops import Rows
from streamfit.errors import LimitError


class Heap:
    """A sequence of rows. One that grows moves to the end; a full heap is packed into a larger."""

    rows: Rows
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, slot: int) -> Floats:
        start = self.rows.starts[slot]
        return self.rows.heap[start : start + self.rows.sizes[slot]]

    def __setitem__(self, slot: int, row: Floats) -> None:
        if len(row) > self.rows.sizes[slot]:
            self._reserve(len(row))
            self.rows.starts[slot] = self.rows.used[0]
            self.rows.used[0] += len(row)
        self.rows.sizes[slot] = len(row)
        self[slot][:] = row

    def __iter__(self) -> Iterator[Floats]:
        return map(self.__getitem__, range(self.count))

    @property
    def missing(self) -> Ints:
        return self.rows.missing[: self.count]

    def resize(self, count: int) -> None:
        """Append empty rows, or drop the last ones, until there are `count`."""
        if count == self.count:
            return
        if count < self.count:
            self.rows.sizes[count : self.count], self.count = 0, count
            return
        width = self._empty_width()
        self._reserve(width * (count - self.count))
        heap, used, starts, sizes, missing = self.rows
        if count > len(starts):
            starts, sizes, missing = (grown(array, count) for array in (starts, sizes, missing))
            self._hold(Rows(heap, used, starts, sizes, missing))
        end = used[0] + width * (count - self.count)
        starts[self.count : count] = np.arange(used[0], end, width)
        sizes[self.count : count], missing[self.count : count] = width, 0
        used[0], self.count = end, count

    def packed(self, slots: Sequence[int] | Ints | Codes | None = None) -> tuple[Floats, Ints]:
        """Some rows, or all, end to end (perhaps as a view), and the offsets between them."""
        chosen = slice(self.count) if slots is None else slots
        starts = self.rows.starts[chosen]
        first, offsets = starts[0] if len(starts) else 0, np.zeros(len(starts) + 1, np.int64)
        self.rows.sizes[chosen].cumsum(out=offsets[1:])
        if len(starts) < 2 or (starts - first == offsets[:-1]).all():
            return self.rows.heap[first : first + offsets[-1]], offsets
        numbers = np.empty(offsets[-1])
        loops.gather(self.rows.heap, starts, offsets, numbers)
        return numbers, offsets

    def _reserve(self, room: int) -> None:
        """Have `room` free numbers at the end of the heap, dropping outgrown rows if it is full."""
        heap, used, starts, sizes, missing = self.rows
        if used[0] + room <= len(heap):
            return
        numbers, offsets = self.packed()
        if (len(numbers) + room) * heap.itemsize > limits.STATE_BYTES:
            raise LimitError(
                f"one model's statistics would pass {limits.STATE_BYTES / 2**30:g} GiB, which is "
                f"the limit, with {self.count:,} keys so far; use fewer keys or a smaller model"
            )
        heap = np.zeros(len(numbers) * 3 // 2 + room)
        heap[: len(numbers)], starts[: self.count], used[0] = numbers, offsets[:-1], len(numbers)
        self._hold(Rows(heap, used, starts, sizes, missing))

    def _clear(self) -> None:
        none, self.count = np.zeros(0, np.int64), 0
        self._hold(Rows(np.zeros(0), np.zeros(1, np.int64), none, none, none))

    def _empty_width(self) -> int:
        raise NotImplementedError

    def _hold(self, rows: Rows) -> None:
        """Take on new arrays."""
        self.rows = rows
