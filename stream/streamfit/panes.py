"""A period cut into panes, each with its own statistics: what drift tests and bands are made from.

How a parameter wanders from pane to pane shows how far it strays by chance, however the records
depend on one another. The panes are rows of the model's own family, so this needs no code of its.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamfit import registry
from streamfit.arrays import Codes, Floats, Ints
from streamfit.estimator import Estimator
from streamfit.keyed import Keyed
from streamfit.records.kinds import Kind
from streamfit.state import State

PANES = 24
_EMPTY = 0  # the row that stands for every pane with no records

Subject = tuple[str, str | None]  # a model's spec, and the field if the panes are of that alone


class Panes:
    """`rows[slot, pane]` is a row of `state`. Only a pane that has records has a row of its own."""

    def __init__(self, model: Estimator, like: State, columns: slice) -> None:
        """`model` reads these `columns` of the records of `like`, whose labels it shares."""
        self.model, self._columns = model.empty(), columns
        self.state = self.model._state
        self.state.labels = like.labels
        self._rows: Codes = np.zeros((0, PANES), np.int32)

    @classmethod
    def of(cls, models: Mapping[str, Keyed[Any]]) -> dict[Subject, Self]:
        """EM and density models cannot be fitted to a pane. Each of their fields stands in."""
        panes: dict[Subject, Self] = {}
        for spec, keyed in models.items():
            state = keyed.model._state
            if state.family.merges_exactly:
                columns = slice(len(state.family.kinds) + state.family.is_sequence)
                panes[spec, None] = cls(keyed.model, state, columns)
                continue
            fields = zip(state.names.fields, state.family.kinds, strict=True)
            for i, (field, kind) in enumerate(fields):
                name = "categorical" if kind is Kind.LABEL else "gaussian"
                stand_in = registry.estimator_class(name)().reading(field)
                panes[spec, field] = cls(stand_in, state, slice(i, i + 1))
        return panes

    def rows(self, keys: int) -> Codes:
        """The rows of the first so many keys."""
        if (known := len(self._rows)) < keys:
            self._rows = np.pad(self._rows, ((0, max(keys - known, known // 2)), (0, 0)))
        return self._rows[:keys]

    def add(self, slots: Codes, panes: Ints, records: Floats, weights: Floats) -> None:
        """`slots` and `panes` may each hold one value for all."""
        own = np.ascontiguousarray(records[:, self._columns])
        self.state.add(self._claim(slots, panes), own, weights)

    def merge(self, other: Panes, slots: Codes, consecutive: bool) -> None:
        """Merge the panes of the other's key `i` into those of key `slots[i]`."""
        theirs = other.rows(len(slots))
        keys, panes = np.nonzero(theirs)
        if len(keys):
            used = other.state.take(theirs[keys, panes])
            self.state.merge(used, self._claim(slots[keys], panes), consecutive)

    def keep(self, slots: Ints, keys: int) -> None:
        """Forget every key but these."""
        self._rows = self.rows(keys)[slots]

    def each(self, slots: Ints | Codes) -> Iterator[State]:
        """For each pane in turn, a state with a row for each of these keys."""
        return map(self.state.take, self.rows(int(slots.max(initial=0)) + 1)[slots].T)

    def column(self, keys: int) -> pa.Array:
        """For each key a list of its panes, and for each pane its row, or nothing."""
        rows = self.rows(keys).reshape(-1)
        numbers, offsets = self.state.packed(rows[rows != _EMPTY])
        offsets = offsets[np.append(0, np.cumsum(rows != _EMPTY))]
        by_pane = pa.LargeListArray.from_arrays(offsets, numbers.copy())
        return pa.LargeListArray.from_arrays(np.arange(keys + 1) * PANES, by_pane)

    def restore(self, column: pa.Array) -> None:
        by_pane, width = column.flatten(), self.state.family.width()
        sizes = np.asarray(by_pane.value_lengths()).reshape(len(column), PANES)
        used = sizes[sizes > 0]
        if not (used >= width if self.state.family.grows else used == width).all():
            raise ValueError("the rows of some panes have the wrong size")
        numbers = np.append(np.zeros(width), by_pane.flatten())
        offsets = np.cumsum(np.append([0, width], used))
        self.state = self.state.unpacked(numbers, offsets, np.zeros(len(used) + 1, np.int64))
        self._rows = np.zeros(sizes.shape, np.int32)
        self._rows[sizes > 0] = np.arange(1, len(used) + 1)

    def _claim(self, slots: Codes, panes: Ints) -> Codes:
        """The rows of these panes. One that had none gets a new one."""
        rows = self.rows(int(slots.max()) + 1).reshape(-1)
        places = slots * PANES + panes
        found: Codes = rows.take(places)
        if found.all():
            return found
        new = places[found == _EMPTY]
        rows[new] = numbers = np.arange(len(new), dtype=np.int32)
        new = new[rows[new] == numbers]  # each once, without sorting
        rows[new] = np.arange(len(self.state), len(self.state) + len(new))
        self.state.resize(len(self.state) + len(new))
        return rows.take(places)
