"""What every estimator can do. A subclass supplies a name, its options and its family."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from streamfit import limits, registry
from streamfit.arrays import Codes, Floats
from streamfit.compiled import loops
from streamfit.errors import BadRecordError, LimitError, MismatchError, UsageError
from streamfit.families.family import WEIGHT, Family
from streamfit.handover import Exportable
from streamfit.records.inputs import as_column, as_columns, is_one_record
from streamfit.records.kinds import Kind
from streamfit.records.reading import Reading, assemble
from streamfit.shortcut import SHORTCUTS, shortcut
from streamfit.state import UNIT_WEIGHT, State

Value = TypeVar("Value")
Seed = int | np.random.Generator | None


class Param(Generic[Value]):
    """An attribute that reads the entry of `params()` with its name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: "Estimator", owner: type | None = None) -> Value:
        if estimator is None:
            return self
        params = estimator.params()
        if self._name not in params:
            raise AttributeError(f"this {type(estimator).__name__} has no {self._name}")
        value: Value = params[self._name]
        return value


class Estimator(Exportable):
    """A model that learns from a stream, and merges with others of its kind.

    It is one row of a `State`. Inside `Keyed` the state has a row for every key, and the estimator
    of one key is a view of its row.
    """

    name: ClassVar[str]  # in model specs and snapshots
    dimension: int | None = 1  # how many fields a record has; None if the first one decides

    def __init_subclass__(cls) -> None:
        registry.subclasses.append(cls)

    def __init__(self, **options: Any) -> None:
        """`options` are the subclass's own arguments, as JSON values or estimators."""
        self.options = json_options(options)
        self._slot = 0
        self._state = State(self._family(self.dimension or 1))
        self._state.is_open = self.dimension is None
        self._settled_from: tuple[bytes, State] | None = None
        for label in self._declared_labels():
            self._state.labels.code(label)

    def _family(self, dimension: int) -> Family:
        raise NotImplementedError

    def _declared_labels(self) -> Sequence[str]:
        """Labels known in advance. They get the first codes, in this order."""
        return ()

    @classmethod
    def from_spec(cls, fields: Sequence[str], options: dict[str, Any]) -> "Estimator":
        """The estimator for `name(*fields, **options)` on the command line."""
        return cls(**options).reading(*fields)

    def reading(self, *fields: str) -> Self:
        """Name the fields to take from dicts and data frames. Returns this estimator."""
        if not fields or (not self._state.is_open and len(fields) != len(self._state.family.kinds)):
            wanted = "one or more" if self._state.is_open else len(self._state.family.kinds)
            raise UsageError(f"{self.name} reads {wanted} field(s), not {len(fields)}")
        self._shape(len(fields), fields)
        return self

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
            state.add(self._slots(), records, checked_weights)

    def merge(self, other: "Estimator", consecutive: bool = False) -> Self:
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

    def __add__(self, other: "Estimator") -> Self:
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
    def fields(self) -> tuple[str, ...] | None:
        return self._state.fields

    @property
    def plain(self) -> "Estimator":
        """The kind of model that this is, with any forgetting taken off."""
        return self

    def params(self) -> dict[str, Any]:
        """The fitted parameters by name; NaN where they are undefined."""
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

    def describe(self) -> dict[str, Any]:
        """What this model is, apart from what it has learned, as JSON values."""
        nested = [name for name, value in self.options.items() if isinstance(value, Estimator)]
        return {
            "type": self.name,
            "options": self.options | {name: self.options[name].describe() for name in nested},
            "nested": nested,
            "dimension": None if self._state.is_open else len(self._state.family.kinds),
            "fields": self.fields and list(self.fields),
        }

    def empty(self) -> Self:
        """The same model, with nothing learned."""
        twin = type(self)(**self.options)
        if not self._state.is_open:
            twin._shape(len(self._state.family.kinds), self.fields)
        return twin

    def copy(self) -> Self:
        state = self._state.take([self._slot])
        state.labels = state.labels.copy()
        return self._view(state, 0)

    __copy__ = copy

    def __getstate__(self) -> dict[str, Any]:
        return vars(
            self._view(self._state.take([self._slot]), 0)
        )  # a view leaves other keys behind

    # For subclasses, Keyed and Fit.

    def _view(self, state: State, slot: int) -> Self:
        view = object.__new__(type(self))
        vars(view).update(
            {name: item for name, item in vars(self).items() if name not in SHORTCUTS}
        )
        view._state, view._slot, view._settled_from = state, slot, None
        return view

    def _shortcut(self, name: str, method: Callable[..., Any]) -> Callable[..., Any] | None:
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

    def _row(self) -> Floats:
        """This estimator's settled row."""
        state, slot = self._settled()
        return state[slot]

    def _shape(self, dimension: int, fields: Sequence[str] | None, final: bool = True) -> None:
        """Say how many fields a record has, and their names if they are known."""
        state = self._state
        if dimension > limits.MODEL_FIELDS:
            raise LimitError(f"a model reads at most {limits.MODEL_FIELDS} fields, not {dimension}")
        if fields and len(set(fields)) < len(fields):
            raise UsageError(f"{self.name} names a field twice: {', '.join(fields)}")
        if state.is_open:
            state.reset(self._family(dimension), state.count)
            state.is_open = not final
        state.name_fields(fields)

    def _match(self, other: "Estimator") -> None:
        """Check that `other` is the same model, and take on its shape if this one has none yet."""
        if difference := _difference(self.describe(), other.describe()):
            raise MismatchError(f"cannot merge different models: {difference}")
        if not other._state.is_open and (self._state.is_open or not self.fields):
            self._shape(len(other._state.family.kinds), other.fields)

    def _read(self, values: Any, t: Any, sequence: Any, learn: bool) -> tuple[Reading, Floats]:
        """Records from what a user gave, not yet checked."""
        state = self._state
        plain = isinstance(values, np.ndarray) and values.dtype.kind in "fiub" and values.ndim
        if plain and values.ndim < 3 and Kind.LABEL not in state.family.kinds:
            columns, names, count = None, None, len(values)
            dimension = values.shape[1] if values.ndim == 2 else 1
        else:
            columns, names = as_columns(values, None if state.is_open else state.fields)
            count, dimension = len(columns[0]) if columns else 0, len(columns)
        if state.is_open and count:
            self._shape(dimension, names, final=False)
        family, reading = state.family, Reading(count)
        if not count:
            return reading, assemble(family, [np.zeros((0, len(family.kinds)))], None, None)
        if dimension != len(family.kinds):
            raise BadRecordError(f"expected {len(family.kinds)} field(s), not {dimension}")
        if columns is None:
            # A masked value is a missing one.
            parts = [np.ma.filled(values.astype(float, copy=False), np.nan)]
        else:
            described = zip(self._field_names(), columns, family.kinds, strict=True)
            parts = [reading.field(*field, state.labels, learn) for field in described]
        if family.is_timed and learn and t is None:
            raise BadRecordError("this model forgets by time, so each record needs its time: t=...")
        times = None if t is None else reading.times("t", as_column(t))
        ids = None if sequence is None else reading.sequences("sequence", as_column(sequence))
        return reading, assemble(family, parts, ids, times)

    def _check(self, reading: Reading, records: Floats, weights: Any) -> Floats:
        """Raise if any record is bad; else the model's shape is final. Returns the weights."""
        reading.check(self._state.family, self._field_names(), records)
        checked = UNIT_WEIGHT if weights is None else reading.weights("weight", as_column(weights))
        reading.raise_if_bad()
        self._state.is_open &= not len(records)
        return checked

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

    def _field_names(self) -> Sequence[str]:
        count = len(self._state.family.kinds)
        return self.fields or (["value"] if count == 1 else [f"field {i}" for i in range(count)])


def listed(value: Any) -> list[Any] | None:
    return None if value is None else [value]


def json_options(options: dict[str, Any]) -> dict[str, Any]:
    """Options as they come back from a snapshot, so that equal ones compare equal."""
    return {
        name: value
        if isinstance(value, Estimator)
        else json.loads(json.dumps(value, default=lambda array: array.tolist()))
        for name, value in options.items()
    }


def _native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic | np.ndarray) and not value.ndim else value


def _difference(mine: dict[str, Any], theirs: dict[str, Any]) -> str | None:
    """The first way in which two descriptions disagree. What one leaves unsaid agrees."""
    if mine["type"] != theirs["type"]:
        return f"{mine['type']} and {theirs['type']}"
    for name, value in mine["options"].items():
        other = theirs["options"].get(name)
        if name in mine["nested"] and name in theirs["nested"]:
            if difference := _difference(value, other):
                return difference
        elif value != other:
            return f"{name} is {value!r:.100} in one and {other!r:.100} in the other"
    for name in ("fields", "dimension"):
        if None not in (mine[name], theirs[name]) and mine[name] != theirs[name]:
            return f"{name} {mine[name]} and {theirs[name]}"
    return None
