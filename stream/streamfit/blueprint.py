"""What a model is, apart from what it has learned: its options, its family and its fields."""

import json
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Floats
from streamfit.errors import BadRecordError, LimitError, MismatchError, UsageError
from streamfit.families.family import Family
from streamfit.records.inputs import as_column, as_columns
from streamfit.records.kinds import Kind
from streamfit.records.reading import Reading, assemble
from streamfit.state import UNIT_WEIGHT, State


class Blueprint:
    """The half of an estimator that describes it, and that turns a user's values into records."""

    name: ClassVar[str]  # in model specs and snapshots
    dimension: int | None = 1  # how many fields a record has; None if the first one decides

    def __init__(self, **options: Any) -> None:
        """`options` are the subclass's own arguments, as JSON values or estimators."""
        self.options = _as_stored(options)
        self._state = State(self._family(self.dimension or 1))
        self._state.is_open = self.dimension is None
        for label in self._declared_labels():
            self._state.labels.code(label)

    def _family(self, dimension: int) -> Family:
        raise NotImplementedError

    def _declared_labels(self) -> Sequence[str]:
        """Labels known in advance. They get the first codes, in this order."""
        return ()

    def reading(self, *fields: str) -> Self:
        """Name the fields to take from dicts and data frames. Returns this estimator."""
        if not fields or (not self._state.is_open and len(fields) != len(self._state.family.kinds)):
            wanted = "one or more" if self._state.is_open else len(self._state.family.kinds)
            raise UsageError(f"{self.name} reads {wanted} field(s), not {len(fields)}")
        self._shape(len(fields), fields)
        return self

    @property
    def fields(self) -> tuple[str, ...] | None:
        return self._state.fields

    def describe(self) -> dict[str, Any]:
        """What this model is, apart from what it has learned, as JSON values."""
        nested = [name for name, value in self.options.items() if isinstance(value, Blueprint)]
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

    def _match(self, other: Blueprint) -> None:
        """Check that `other` is the same model, and take on its shape if this one has none yet."""
        if difference := _difference(self.describe(), other.describe()):
            raise MismatchError(f"cannot merge different models: {difference}")
        if not other._state.is_open and (self._state.is_open or not self.fields):
            self._shape(len(other._state.family.kinds), other.fields)

    def _in_order(self, names: Sequence[str]) -> Sequence[str]:
        """The order in which to take the fields of a first record that names them."""
        return names

    def _columns(self, values: Any) -> list[pa.Array]:
        """A column for each field. Until the shape is final, these records give it."""
        state = self._state
        columns, names = as_columns(values, None if state.is_open else state.fields)
        if not any(map(len, columns)):
            return [pa.nulls(0)] * len(state.family.kinds)
        if names and state.is_open:
            by_name, names = dict(zip(names, columns, strict=True)), tuple(self._in_order(names))
            columns = [by_name[name] for name in names]
        self._expect(len(columns), names)
        return columns

    def _expect(self, dimension: int, names: Sequence[str] | None) -> None:
        if self._state.is_open:
            self._shape(dimension, names, final=False)
        family = self._state.family
        if family.needs_names and not names:
            raise BadRecordError(f"give records as dicts or named columns of {self.fields}")
        if dimension != len(family.kinds):
            raise BadRecordError(f"expected {len(family.kinds)} field(s), not {dimension}")

    def _read(self, values: Any, t: Any, sequence: Any, learn: bool) -> tuple[Reading, Floats]:
        """Records from what a user gave, not yet checked."""
        state = self._state
        numeric = isinstance(values, np.ndarray) and values.dtype.kind in "fiub" and values.size
        if numeric and values.ndim in (1, 2) and Kind.LABEL not in state.family.kinds:
            self._expect(values.size // len(values), None)
            reading = Reading(len(values))
            parts = [np.ma.filled(values.astype(float, copy=False), np.nan)]  # masked is missing
        else:
            columns = self._columns(values)
            reading = Reading(len(columns[0]))
            described = zip(self._field_names(), columns, state.family.kinds, strict=True)
            parts = [reading.field(*field, state.labels, learn) for field in described]
        family = state.family
        if family.is_timed and learn and t is None and reading.count:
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

    def _field_names(self) -> Sequence[str]:
        count = len(self._state.family.kinds)
        return self.fields or (["value"] if count == 1 else [f"field {i}" for i in range(count)])


def _as_stored(options: dict[str, Any]) -> dict[str, Any]:
    """Options as they come back from a snapshot, so that equal ones compare equal."""
    return {
        name: value
        if isinstance(value, Blueprint)
        else json.loads(json.dumps(value, default=lambda array: array.tolist()))
        for name, value in options.items()
    }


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
