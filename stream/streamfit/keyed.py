"""One model for each of up to millions of keys."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MethodType
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamfit.arrays import Codes, Floats
from streamfit.compiled import loops
from streamfit.errors import BadRecordError, MismatchError, UsageError
from streamfit.estimator import Estimator, listed
from streamfit.handover import Tabular
from streamfit.records.inputs import as_column, as_columns, is_scalar
from streamfit.records.keys import KeyIndex
from streamfit.records.reading import Reading
from streamfit.shortcut import shortcut
from streamfit.state import State


class Keyed[Model: Estimator](Tabular, Mapping[Any, Model]):
    """A mapping from keys to estimators, whose statistics lie together in arrays.

    `by` names the key's fields. A compound key is a tuple.

    >>> import streamfit as sf
    >>> sensors = sf.Keyed(sf.Gaussian())
    >>> sensors.update_many(["a", "b", "a"], [1.0, 5.0, 2.0])
    >>> sensors["a"].mean
    1.5
    """

    def __init__(self, model: Model, by: str | Sequence[str] | None = None) -> None:
        if not isinstance(model, Estimator):
            raise UsageError(f"Keyed takes an estimator such as Gaussian(), not {model!r:.80}")
        self.model = model.empty()  # its state holds the rows of all the keys
        self._state.reset(self._state.family, 0)
        self._index = (
            KeyIndex.unnamed(1) if by is None else KeyIndex([by] if isinstance(by, str) else by)
        )

    @classmethod
    def over(cls, index: KeyIndex, model: Model) -> Self:
        """The keyed form of a model whose state has, or will have, a row for each key."""
        keyed = object.__new__(cls)
        keyed.model, keyed._index = model, index
        return keyed

    @property
    def by(self) -> tuple[str, ...]:
        return self._index.fields

    @property
    def _state(self) -> State:
        return self.model._state

    @property
    def state(self) -> State:
        """The rows, one for each key. Models that share their keys may have added some."""
        self._state.resize(len(self._index))
        return self._state

    @shortcut
    def update(self, key: Any, x: Any, w: float = 1.0, t: Any = None, sequence: Any = None) -> None:
        """Learn one record under one key."""
        if not self._update_one(key, x, w, t, sequence):
            self.update_many([key], [x], [w], listed(t), listed(sequence))

    def update_many(
        self, keys: Any, values: Any, weights: Any = None, t: Any = None, sequence: Any = None
    ) -> None:
        """Learn many records, each under its key. If any is bad, none is learned."""
        reading, records = self.model._read(values, t, sequence, learn=True)
        columns = self._key_columns(reading, keys)
        checked_weights = self.model._check(reading, records, weights)
        if len(records):
            self._take_fields(len(columns))
            slots = self._index.slots(columns)
            self.state.add_all_or_none(slots, records, checked_weights)

    @shortcut
    def logpdf(self, keys: Any, values: Any) -> Any:
        """Each record's log-density under its key's model, which is empty if the key is new."""
        return self._score(keys, values, loops.logpdf)

    @shortcut
    def surprise(self, keys: Any, values: Any) -> Any:
        """Each record's surprise under its key's model, which is empty if the key is new."""
        return self._score(keys, values, loops.surprise)

    def merge(self, other: Keyed[Model], consecutive: bool = False) -> Self:
        """Learn, in place, what `other` has learned; `consecutive` if its records came next."""
        if not isinstance(other, Keyed):
            raise MismatchError(f"cannot merge a keyed model with {type(other).__name__}")
        self.model._match(other.model)
        if len(other):
            if not self and not self._index.is_named:
                self._index = KeyIndex(other.by, other._index.is_named)
            self._index.check_same(other._index)
            keys = other._index.columns()
            self.state.check_order(other.state, self._index.slots(keys, learn=False), consecutive)
            slots = self._index.slots(keys)
            self.state.merge(other.state, slots, consecutive)
        return self

    def table(self) -> pa.Table:
        """A row for each key: its fields, `n`, `missing` and the parameters."""
        params = self.state.param_columns()
        names = [f"key_{field}" if field in params else field for field in self.by]
        return pa.table([*self._index.columns(), *params.values()], [*names, *params])

    def copy(self) -> Self:
        state = self.state.take()
        state.labels = state.labels.copy()
        return self.over(self._index.copy(), self.model._view(state, 0))

    __copy__ = copy

    def __add__(self, other: Keyed[Model]) -> Self:
        return self.copy().merge(other) if isinstance(other, Keyed) else NotImplemented

    def __radd__(self, zero: int) -> Self:
        return self.copy() if isinstance(zero, int) and zero == 0 else NotImplemented  # for sum()

    def __getitem__(self, key: Any) -> Model:
        """One key's estimator. It is a view: updating it updates this object."""
        if (slot := self._index.slot(key, learn=False)) < 0:
            raise KeyError(key)
        view = self.model._view(self.state, slot)
        view._is_fleeting = True
        return view

    def __iter__(self) -> Iterator[Any]:
        columns = [column.to_pylist() for column in self._index.columns()]
        return iter(columns[0]) if len(columns) == 1 else zip(*columns, strict=True)

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return f"Keyed({type(self.model).__name__}, by={list(self.by)}, {len(self):,} keys)"

    def __getstate__(self) -> tuple[Model, State, KeyIndex]:
        return self.model.empty(), self.state, self._index

    def __setstate__(self, parts: tuple[Model, State, KeyIndex]) -> None:
        self.model, self._index = parts[0]._view(parts[1], 0), parts[2]

    def _update_one(self, key: Any, *record: Any) -> bool:
        state, index = self.state, self._index
        if (slot := index.slot(key, learn=False)) >= 0:
            return state.one("update", slot, *record) is None
        # A new key's first record goes to a spare row, so that a refused one leaves no key.
        slot = len(index)
        state.resize(slot + 1)
        try:
            return state.one("update", slot, *record) is None and index.slot(key) == slot
        finally:
            state.resize(len(index))

    def _shortcut(self, name: str, method: Callable[..., Any]) -> Callable[..., Any] | None:
        if not self and not self._index.is_named:  # the index may yet be replaced
            return None
        twin = MethodType(method, self.over(self._index, self.model))
        return self._state.builtin(name, twin, slot_of_key=self._index.remembered)

    def _key_columns(self, reading: Reading, keys: Any) -> list[pa.Array]:
        if (
            isinstance(keys, tuple)
            and keys
            and not any(isinstance(k, tuple) or is_scalar(k) for k in keys)
        ):
            columns = [as_column(column) for column in keys]  # an array for each field
        else:
            columns = as_columns(keys, self.by if self._index.is_named else None).arrays
        unfixed = not self and not self._index.is_named
        if reading.count and len(columns) != len(self.by) and not unfixed:
            raise BadRecordError(f"expected a key of {len(self.by)} field(s), not {len(columns)}")
        return [reading.keys("key", column) for column in columns]

    def _take_fields(self, count: int) -> None:
        """The first keys say how many fields an unnamed key has."""
        if count != len(self.by):
            self._index = KeyIndex.unnamed(count)

    def _score(self, keys: Any, values: Any, loop: Any) -> Any:
        if is_scalar(keys) or (isinstance(keys, tuple) and len(keys) == len(self.by) > 1):
            slot, name = self._index.slot(keys, learn=False), loop.__name__
            if slot >= 0 and (value := self.state.one(name, slot, values)) is not False:
                return value
            return getattr(self[keys] if slot >= 0 else self.model.empty(), name)(values)

        def score(records: Floats) -> Floats:
            reading = Reading(len(records))
            columns = self._key_columns(reading, keys)
            reading.raise_if_bad()
            slots = self._index.slots(columns, learn=False)
            if loop is loops.surprise:
                self.state.refresh(slots)
            state, slots = self._rows_for(slots)
            state = state.settled() if loop is loops.logpdf else state.unwrapped()
            return state.score(loop, slots, records)

        return self.model._score(values, score)

    def _rows_for(self, slots: Codes) -> tuple[State, Codes]:
        """A state of the rows in use, plus an empty one for new keys; and the slots in it."""
        used = np.flatnonzero(np.bincount(slots[slots >= 0], minlength=1))
        position = np.full(len(self) + 2, len(used), np.int32)  # negative slots land at the end
        position[used] = np.arange(len(used))
        state = self.state.take(used)
        state.resize(len(used) + 1)
        return state, position[slots]
