"""One record at a time, at the price of a call to a builtin.

numba's usual call unpacks each argument anew, which costs more than learning the record. Here the
family and its rows are unpacked once, into a context, and a kernel with CPython's "fast call"
signature becomes a builtin function bound to that context. It takes `(slot, weight, *record)` as
plain numbers, and returns None for whatever it cannot do, which the caller then does as an array.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from streamfit.arrays import Floats
from streamfit.compiled.cache import cache_for
from streamfit.compiled.jit import COMPILING, compile_options, helper, kernel
from streamfit.compiled.loops import DONE, Rows, add_record, is_valid
from streamfit.compiled.memory import scratch, segment
from streamfit.families.family import Family

Builtin = Callable[..., Any]

# CPython's stable interface. An object is its address.
_OBJECT = types.intp
_as_float = types.ExternalFunction("PyFloat_AsDouble", types.float64(_OBJECT))
_as_int = types.ExternalFunction("PyLong_AsSsize_t", types.intp(_OBJECT))
_new_float = types.ExternalFunction("PyFloat_FromDouble", _OBJECT(types.float64))
_new_bool = types.ExternalFunction("PyBool_FromLong", _OBJECT(types.long_))
_is_sequence = types.ExternalFunction("PySequence_Check", types.intc(_OBJECT))
_error_is_set = types.ExternalFunction("PyErr_Occurred", _OBJECT())
_clear_error = types.ExternalFunction("PyErr_Clear", types.void())
_FAST_CALL = 0x80
_SLOT, _WEIGHT, _RECORD = 0, 1, 2  # the arguments


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Context:
    """A family and its rows, unpacked. Keep it for as long as its builtins."""

    def __init__(self, family: Family, rows: Rows) -> None:
        self._contents = (family.packed, rows, family.record_size)  # keeps the arrays alive
        if COMPILING:
            self._type = typeof(self._contents)
            self._memory = np.zeros(_words(self._type))
            _unpack(self._contents, self._memory.ctypes.data)

    def builtin(self, operation: Callable[..., Any]) -> Builtin:
        """`add`, `logpdf` or `surprise`, bound to this context."""
        if not COMPILING:
            return lambda *_: None
        definition, _ = _compile(operation, self._type)
        function: Builtin = _new_builtin(definition, self._memory.ctypes.data, None)
        return function


def add(bound: Any, arguments: Any, count: int) -> Any:
    family, rows, columns = _context(bound)
    x, weight = scratch(columns), _number(arguments[_WEIGHT])
    if _read(family, arguments, count, x) and 0 <= weight < math.inf:  # noqa: SIM102
        if add_record(family, rows, _as_int(arguments[_SLOT]), x, weight) == DONE:
            return _new_bool(1)
    return _none()


def logpdf(bound: Any, arguments: Any, count: int) -> Any:
    family, rows, columns = _context(bound)
    x, slot = scratch(columns), _as_int(arguments[_SLOT])
    row = segment(rows.heap, rows.starts[slot], rows.sizes[slot])
    return _new_float(family.logpdf(row, x)) if _read(family, arguments, count, x) else _none()


def surprise(bound: Any, arguments: Any, count: int) -> Any:
    family, rows, columns = _context(bound)
    x, slot = scratch(columns), _as_int(arguments[_SLOT])
    row = segment(rows.heap, rows.starts[slot], rows.sizes[slot])
    return _new_float(family.surprise(row, x)) if _read(family, arguments, count, x) else _none()


@helper()
def _read(family: Family, arguments: Any, count: int, x: Floats) -> bool:
    """Fill in the record, and say whether it is valid."""
    if count < _RECORD + len(x):
        return False
    for i in range(len(x)):
        argument = arguments[_RECORD + i]
        x[i] = math.inf if _is_sequence(argument) else _number(argument)
    return is_valid(family, x)


@helper()
def _number(argument: int) -> float:
    """An object's value; infinite, and so invalid, if it is no number."""
    value: float = _as_float(argument)
    if value == -1 and _error_is_set():
        _clear_error()
        return math.inf
    return value


@cache
def _compile(operation: Callable[..., Any], context_type: Any) -> tuple[_MethodDefinition, Any]:
    # The first argument is the int that holds the context's address; its type names the context's.
    parameters = (types.CPointer(context_type), types.CPointer(_OBJECT), types.intp)
    options = compile_options(checked=False) | {"no_cfunc_wrapper": False}
    function = CFunc(operation, (parameters, _OBJECT), {}, options)
    function._cache = cache_for(operation, parameters)
    function.compile()
    return _MethodDefinition(operation.__name__.encode(), function.address, _FAST_CALL), function


def _words(numba_type: Any) -> int:
    """An upper bound on a value's size in memory."""
    if isinstance(numba_type, types.BaseTuple):
        return 1 + sum(map(_words, numba_type.types))
    return 5 + 2 * int(numba_type.ndim) if isinstance(numba_type, types.Array) else 2


@kernel()
def _unpack(contents: Any, address: int) -> None:
    _store(contents, address)


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, value: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[0], builder.inttoptr(arguments[1], arguments[0].type.as_pointer()))
        return context.get_dummy_value()

    return types.void(value, types.intp), build


@intrinsic  # type: ignore[untyped-decorator]
def _context(_: Any, bound: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = context.get_python_api(builder).long_as_voidptr(
            builder.bitcast(arguments[0], cgutils.voidptr_t)
        )
        pointer_type = ir.PointerType(context.get_value_type(bound.dtype))
        return builder.load(builder.bitcast(address, pointer_type))

    return bound.dtype(bound), build


@intrinsic  # type: ignore[untyped-decorator]
def _none(_: Any) -> Any:
    def build(context: Any, builder: Any, *_: Any) -> Any:
        return builder.ptrtoint(context.get_python_api(builder).make_none(), cgutils.intp_t)

    return _OBJECT(), build
