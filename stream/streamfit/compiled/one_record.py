"""One record at a time, at the price of a call to a builtin.

A Python frame costs more than learning a record does, and numba's usual call several times more.
So the family and its rows are unpacked once, into a `Context`, and `update` and the scores are
compiled as builtins that read the usual kinds of argument themselves. They pass any other call on,
unchanged, to a Python function.
"""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numba import typeof

from streamfit import limits
from streamfit.arrays import Floats, Mask
from streamfit.compiled import cpython, scoring
from streamfit.compiled.cpython import dict_item, number, type_of
from streamfit.compiled.jit import COMPILING, helper, kernel
from streamfit.compiled.loops import DONE, Rows, add_record, is_valid
from streamfit.compiled.memory import peek, scratch, segment
from streamfit.families.family import Family
from streamfit.records.kinds import Kind
from streamfit.records.times import LATEST_SECONDS

Builtin = Callable[..., Any]


class Encoded(list[float]):
    """A whole record as a family reads it: label codes, sequence id and time included."""


class _Binding(NamedTuple):
    """What a builtin is bound to. It gets these as the words of a `bytes` object."""

    context: int
    fallback: int
    slot: int  # or _FROM_CALL, if the first argument is a slot or a key
    slot_of_key: int  # a dict; 0 if that argument is the slot itself


_FROM_CALL = -1
_BYTES_DATA = bytes.__basicsize__ - 1
_FALLBACK, _SLOT, _SLOT_OF_KEY = (_BYTES_DATA + 8 * word for word in (1, 2, 3))
_KNOWN = (None, *map(sys.intern, "wt"), float, int, str, dict, list, tuple, np.ndarray, Encoded)
_NONE, _W, _T, _FLOAT, _INT, _STR, _DICT, _LIST, _TUPLE, _ARRAY, _ENCODED = range(len(_KNOWN))


class _Layout(NamedTuple):
    """How to read a record from objects."""

    known: tuple[int, ...]  # the addresses of _KNOWN
    fields: int  # a tuple of names, or 0
    code_of_label: int  # a dict
    is_label: Mask
    is_sequence: bool
    is_timed: bool
    needs_names: bool


class Context:
    """A family and its rows, unpacked at an address that stays the same when they are replaced."""

    def __init__(self, *contents: Any) -> None:
        self._memory = np.zeros(0)
        self.fill(*contents)

    def fill(self, family: Family, rows: Rows, fields: Any, codes: Mapping[Any, int]) -> None:
        is_label = np.array([kind is Kind.LABEL for kind in family.kinds])
        objects = tuple(map(id, _KNOWN)), id(fields) if fields else 0, id(codes)
        layout = _Layout(
            *objects, is_label, family.is_sequence, family.is_timed, family.needs_names
        )
        self._contents, self._in_use = (family.packed, rows, layout), (fields, codes)
        if COMPILING:
            if not len(self._memory):
                self._type = typeof(self._contents)
                self._memory = np.zeros(cpython.words_in(self._type))
            _unpack(self._contents, self._memory.ctypes.data)

    def builtin(
        self, operation: Builtin, fallback: Builtin, slot: int = _FROM_CALL, slot_of_key: Any = None
    ) -> Builtin:
        """`update` or one of the scores, for one slot or for the one that each call gives."""
        if not COMPILING:
            return fallback
        keys = 0 if slot_of_key is None else id(slot_of_key)
        binding = np.array(_Binding(self._memory.ctypes.data, id(fallback), slot, keys)).tobytes()
        return cpython.builtin(operation, binding, self._type, (self, fallback, slot_of_key))


def update(bound: Any, arguments: Any, count: int, keywords: int) -> Any:
    """update(x, w=1.0, t=None, sequence=None): learn one record. `Keyed` takes its key first."""
    family, rows, layout = _context(bound)
    x = scratch(len(layout.is_label) + layout.is_sequence + layout.is_timed)
    slot, weight = _read(cpython.address_of(bound), rows, layout, arguments, count, keywords, x)
    lacks_time = layout.is_timed and math.isnan(x[-1])
    usable = slot >= 0 and 0 <= weight <= limits.WEIGHT and not lacks_time
    if usable and is_valid(family, x) and add_record(family, rows, slot, x, weight) == DONE:
        cpython.hold(layout.known[_NONE])
        return layout.known[_NONE]
    return _pass_on(bound, arguments, count, keywords)


def _scoring_builtin(score: scoring.Score) -> Builtin:
    @scoring.named_after(score)
    def builtin(bound: Any, arguments: Any, count: int, keywords: int) -> Any:
        family, rows, layout = _context(bound)
        x = scratch(len(layout.is_label) + layout.is_sequence + layout.is_timed)
        slot, _ = _read(cpython.address_of(bound), rows, layout, arguments, count, keywords, x)
        if slot >= 0 and is_valid(family, x):
            row = segment(rows.heap, rows.starts[slot], rows.sizes[slot])
            if not family.is_stale(row):
                return cpython.new_float(score(family, row, x))
        return _pass_on(bound, arguments, count, keywords)

    return builtin


logpdf, surprise, log_tail, component = map(
    _scoring_builtin, (scoring.logpdf, scoring.surprise, scoring.log_tail, scoring.component)
)


@helper()
def _context(bound: Any) -> Any:
    return cpython.load(bound, peek(cpython.address_of(bound) + _BYTES_DATA, np.int64))


@helper()
def _pass_on(bound: Any, arguments: Any, count: int, keywords: int) -> Any:
    fallback = peek(cpython.address_of(bound) + _FALLBACK, np.int64)
    return cpython.call(fallback, arguments, count, keywords)


@helper(checked=False)
def _read(
    binding: int, rows: Rows, layout: _Layout, arguments: Any, count: int, keywords: int, x: Floats
) -> tuple[int, float]:
    """Fill in `x` from `([key], x, [w], [t])`. Returns the slot (-1 to give up) and weight."""
    known, slot, slot_of_key = (
        layout.known,
        peek(binding + _SLOT, np.int64),
        peek(binding + _SLOT_OF_KEY, np.int64),
    )
    first = 1 if slot == _FROM_CALL else 0
    if not first < count <= first + 3:
        return -1, 0.0
    if first:
        key = arguments[0]
        slot = _slot_of(slot_of_key, key, known) if slot_of_key else cpython.as_int(key)
    time = arguments[first + 2] if count == first + 3 else known[_NONE]
    weight = arguments[first + 1] if count > first + 1 else 0
    for i in range(cpython.size_of(keywords) if keywords else 0):
        name = cpython.tuple_item(keywords, i)
        if name == known[_T] and count < first + 3:
            time = arguments[count + i]
        elif name == known[_W] and count < first + 2:
            weight = arguments[count + i]
        else:
            return -1, 0.0
    if layout.is_sequence:
        x[len(layout.is_label)] = 0.0
    if layout.is_timed:
        seconds = _value(time, False, layout)
        x[-1] = math.inf if abs(seconds) >= LATEST_SECONDS else seconds  # in a finer unit, perhaps
    record = arguments[first]
    if (
        len(layout.is_label) == 1
        and type_of(record) != known[_DICT]
        and type_of(record) != known[_ENCODED]
    ):
        x[0] = _value(record, layout.is_label[0], layout)
    elif not _read_fields(record, layout, x):
        return -1, 0.0
    if not (0 <= slot < len(rows.sizes) and rows.sizes[slot]):
        return -1, 0.0
    return slot, number(weight, known[_FLOAT]) if weight else 1.0


@helper(checked=False, inline=False)
def _read_fields(record: int, layout: _Layout, x: Floats) -> bool:
    known, kind, dimension = layout.known, type_of(record), len(layout.is_label)
    if kind == known[_DICT] and layout.fields:
        found = False
        for i in range(dimension):
            item = dict_item(record, cpython.tuple_item(layout.fields, i))
            x[i] = _value(item, layout.is_label[i], layout) if item else math.nan
            found |= item != 0
        return found
    encoded = kind == known[_ENCODED]
    positional = kind in (known[_LIST], known[_TUPLE], known[_ARRAY]) and not layout.needs_names
    if not (encoded or positional):
        return False
    size = cpython.size_of(record)
    if size != (len(x) if encoded else dimension):
        cpython.clear_error()  # an array with no axes has no size
        return False
    for i in range(size):
        item = cpython.new_item(record, i)
        x[i] = _value(item, not encoded and layout.is_label[i], layout)
        cpython.release(item)
    return True


@helper()
def _value(item: int, is_label: bool, layout: _Layout) -> float:
    """A number or a label's code; NaN if it is missing; infinite if Python has to read it."""
    if item == layout.known[_NONE]:
        return math.nan
    if not is_label:
        return number(item, layout.known[_FLOAT])
    code = dict_item(layout.code_of_label, item) if _is_plain(item, layout.known) else 0
    return float(cpython.as_int(code)) if code else math.inf


@helper()
def _slot_of(slot_of_key: int, key: int, known: tuple[int, ...]) -> int:
    plain = _is_plain(key, known)
    if type_of(key) == known[_TUPLE]:
        plain = True
        for i in range(cpython.size_of(key)):
            plain &= _is_plain(cpython.tuple_item(key, i), known)
    slot = dict_item(slot_of_key, key) if plain else 0
    return cpython.as_int(slot) if slot else -1


@helper()
def _is_plain(item: int, known: tuple[int, ...]) -> bool:
    """Whether it is a str or an int. Other types equal values of another text, as True does 1."""
    return type_of(item) == known[_STR] or type_of(item) == known[_INT]


@kernel()
def _unpack(contents: Any, address: int) -> None:
    cpython.store(contents, address)
