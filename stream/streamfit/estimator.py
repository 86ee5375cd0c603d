"""What every estimator can do. A subclass supplies a name, its options and its family."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any, Self

import numpy as np

from streamfit import registry
from streamfit.arrays import Codes, Floats
from streamfit.blueprint import Blueprint
from streamfit.compiled import loops
from streamfit.errors import UsageError
from streamfit.families.family import WEIGHT, Family
from streamfit.handover import Exportable
from streamfit.records.inputs import is_one_record
from streamfit.shortcut import SHORTCUTS, shortcut
from streamfit.state import UNIT_WEIGHT, State

Seed = int | np.random.Generator | None


class Param[Value]:
    """An attribute that reads the entry of `params()` with its name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Estimator, owner: type | None = None) -> Value:
        if estimator is None:
            return self
        params = estimator.params()
        if self._name not in params:
            raise AttributeError(f"this {type(estimator).__name__} has no {self._name}")
        value: Value = params[self._name]
        return value


class Estimator(Blueprint, Exportable):
    """A model that learns from a stream, and merges with others of its kind.

    It is one row of a `State`. Inside `Keyed` the state has a row for every key, and the estimator
    of one key is a view of its row.
    """

    _slot = 0
    _is_fleeting = False  # most views of a key serve one call, which does not repay a builtin
    _settled_from: tuple[bytes, State] | None = None  # a row, and what it settled to

    def __init_subclass__(cls) -> None:
        registry.subclasses.append(cls)

    @classmethod
    def from_spec(cls, fields: Sequence[str], options: dict[str, Any]) -> Estimator:
        """The estimator for `name(*fields, **options)` on the command line."""
        return cls(**options).reading(*fields)

    # Learning.

    @shortcut
    def update(self, x: Any, w: float = 1.0, t: Any = None, sequence: Any = None) -> None:
        """Learn one record of weight `w`; `t` is its time and `sequence` its sequence's id."""
        if self._state.one("update", self._slot, x, w, t, sequence) is False:
            self.update_many([x], [w], listed(t), listed(sequence))

    def update_many(
        self, values: Any, weights: Any = None, t: Any = None, sequence: Any = None
    ) -> None:
        """Learn a list, array or data frame of records. If any is bad, none is learned."""
        reading, records = self._read(values, t, sequence, learn=True)
        state = self._state
        if weights is not None or reading.bad is not None or not self._add_summary(records):
            checked_weights = self._check(reading, records, weights)
            state.add_all_or_none(self._slots(), records, checked_weights)

    def merge(self, other: Estimator, consecutive: bool = False) -> Self:
        """Learn, in place, what `other` has learned; `consecutive` if its records came next."""
        self._match(other)
        if not other._state.is_open:
            row = other._state.take([other._slot])
            self._state.check_order(row, self._slots(), consecutive)
            self._state.merge(row, self._slots(), consecutive)
        return self

    def scale(self, factor: float) -> Self:
        """Multiply, in place, the weight of every record seen."""
        if not 0 < factor < math.inf:
            raise UsageError(f"the factor must be positive and finite, not {factor}")
        self._state.scale(self._slots(), factor)
        return self

    def __add__(self, other: Estimator) -> Self:
        return self.copy().merge(other) if isinstance(other, Estimator) else NotImplemented

    def __radd__(self, zero: int) -> Self:
        return self.copy() if isinstance(zero, int) and zero == 0 else NotImplemented  # for sum()

    # Reading.

    @property
    def n(self) -> float:
        """The total weight of the records learned."""
        return float(self._row()[WEIGHT])

    @property
    def missing(self) -> int:
        """How many records had a missing value."""
        return int(self._state.missing[self._slot])

    @property
    def plain(self) -> Estimator:
        """The kind of model that this is, with any forgetting taken off."""
        return self

    def params(self) -> dict[str, Any]:
        """The fitted parameters by name; NaN where they are undefined."""
        if quick := self._quick_params():
            return quick
        state, slot = self._settled()
        with np.errstate(all="ignore"):
            params = state.family.params(state[slot], state.names)
        return {name: _native(value) for name, value in params.items()}

    @shortcut
    def logpdf(self, x: Any) -> Any:
        """The log-density under the fitted parameters, of one record or of each of many."""
        if (value := self._state.one("logpdf", self._slot, x)) is not False:
            return value
        state, slot = self._settled()
        return self._score(x, partial(state.score, loops.logpdf, np.array([slot], np.int32)))

    @shortcut
    def surprise(self, x: Any) -> Any:
        """Minus the log posterior-predictive density, of one record or of each of many."""
        if (value := self._state.one("surprise", self._slot, x)) is not False:
            return value
        return self._score(x, partial(self._state.score, loops.surprise, self._slots()))

    def plot(self, ax: Any = None) -> Any:
        """Draw the model on matplotlib axes, and return them. Needs the `plot` extra."""
        from streamfit.run.api import adapter

        return adapter("plot")(self, ax)

    @shortcut
    def log_tail(self, x: Any) -> Any:
        """The log of the predictive chance of a record at least this extreme, as in `--scores`."""
        if (value := self._state.one("log_tail", self._slot, x)) is not False:
            return value
        return self._live_score(loops.LOG_TAIL, x)

    def live_component(self, x: Any) -> Any:
        """The likeliest component or hidden state by the running fit, as in `--scores`; or -1."""
        if (value := self._state.one("component", self._slot, x)) is not False:
            return int(value)
        return _native(np.nan_to_num(self._live_score(loops.COMPONENT, x), nan=-1).astype(int))

    def __repr__(self) -> str:
        from streamfit.text import short

        shown = {"n": self.n, **self.params()}
        return f"{type(self).__name__}({', '.join(f'{k}={short(v)}' for k, v in shown.items())})"

    # Copies.

    def copy(self) -> Self:
        state = self._state.take([self._slot])
        state.labels = state.labels.copy()
        return self._view(state, 0)

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        """A key's view leaves the other keys behind."""
        return vars(self._view(self._state.take([self._slot]), 0))

    # For subclasses, Keyed and Fit.

    def _view(self, state: State, slot: int) -> Self:
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        for name in SHORTCUTS:
            vars(view).pop(name, None)
        view._state, view._slot, view._settled_from = state, slot, None
        return view

    def _shortcut(self, name: str, method: Callable[..., Any]) -> Callable[..., Any] | None:
        if self._is_fleeting:
            self._is_fleeting = False
            return None
        twin = self._view(self._state, self._slot)  # the builtin holding `self` would be a cycle
        return self._state.builtin(name, MethodType(method, twin), slot=self._slot)

    def _slots(self) -> Codes:
        return np.array([self._slot], np.int32)

    def _settled(self) -> tuple[State, int]:
        """The state and slot to read from. Settling can be costly, so the last result is kept."""
        state = self._state
        if type(state.family).settle is Family.settle and not state.family.in_blocks:
            return state, self._slot
        row = state[self._slot].tobytes()
        if self._settled_from is None or self._settled_from[0] != row or state.is_open:
            self._settled_from = row, state.take([self._slot]).settled()
        return self._settled_from[1], 0

    def _quick_params(self) -> dict[str, float] | None:
        return self._state.family.quick_params(self._state[self._slot])

    def _row(self) -> Floats:
        """This estimator's settled row."""
        state, slot = self._settled()
        return state[slot]

    def _add_summary(self, records: Floats) -> bool:
        added = self._state.add_summary(self._slot, records)
        self._state.is_open &= not added
        return added

    def _score(self, x: Any, score: Any, sequence: Any = None) -> Any:
        """Apply `score` to the records of `x`, and return one result if `x` is one record."""
        dimension = len(self._state.family.kinds) + self._state.is_open
        single = is_one_record(x, dimension)
        reader = self.empty() if self._state.is_open else self  # reading must not fix the shape
        values, ids = ([x], listed(sequence)) if single else (x, sequence)
        reading, records = reader._read(values, None, ids, learn=False)
        reading.check(reader._state.family, reader._field_names(), records)
        reading.raise_if_bad()
        scores = score(records) if reader is self else np.full(len(records), np.nan)
        return _native(scores[0]) if single else scores

    def _live_score(self, which: int, x: Any) -> Any:
        """One of the scores that a run gives, from the row as it learns: no fit is made for it."""
        from streamfit.run.scores import score_records

        state, slots = self._state, self._slots()
        if state.family.is_sequence:  # scoring moves it on
            state, slots = state.take(slots), np.zeros(1, np.int32)
        return self._score(
            x, lambda many: score_records(state, slots, many, UNIT_WEIGHT, False)[which]
        )


def listed(value: Any) -> list[Any] | None:
    return None if value is None else [value]


def _native(value: Any) -> Any:
    if isinstance(value, float):  # the usual case, for which `item` is ten times slower
        return float(value)
    return value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value
