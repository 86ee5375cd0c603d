"""Just enough of CPython's stable C interface to make a builtin function out of compiled code.

To compiled code, an object is its address.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc

from streamfit.compiled.cache import cache_for
from streamfit.compiled.jit import compile_options, helper
from streamfit.compiled.memory import peek, replace_calls

_OBJECT = types.intp
_HEADER = object.__basicsize__  # an object's type is the last word of it; a float's value follows
_FAST_CALL_WITH_KEYWORDS = 0x82


def _function(name: str, result: Any, *parameters: Any) -> Any:
    return types.ExternalFunction(name, result(*parameters))


as_int = _function("PyLong_AsSsize_t", types.intp, _OBJECT)
new_float = _function("PyFloat_FromDouble", _OBJECT, types.float64)
dict_item = _function("PyDict_GetItem", _OBJECT, _OBJECT, _OBJECT)  # 0 if absent
tuple_item = _function("PyTuple_GetItem", _OBJECT, _OBJECT, types.intp)
new_item = _function("PySequence_GetItem", _OBJECT, _OBJECT, types.intp)  # must be released
size_of = _function("PySequence_Size", types.intp, _OBJECT)
hold = _function("Py_IncRef", types.void, _OBJECT)
release = _function("Py_DecRef", types.void, _OBJECT)
clear_error = _function("PyErr_Clear", types.void)
call = _function(
    "PyObject_Vectorcall", _OBJECT, _OBJECT, types.CPointer(_OBJECT), types.intp, _OBJECT
)
_as_float = _function("PyFloat_AsDouble", types.float64, _OBJECT)
_is_sequence = _function("PySequence_Check", types.intc, _OBJECT)
_error_is_set = _function("PyErr_Occurred", _OBJECT)


@helper()
def type_of(item: int) -> int:
    address: int = peek(item + _HEADER - 8, np.int64)
    return address


@helper()
def number(item: int, float_type: int) -> float:
    """An object's value; infinite, and so invalid, if it is not one number."""
    if type_of(item) == float_type:
        value: float = peek(item + _HEADER, np.float64)
        return value
    value = math.inf if _is_sequence(item) else _as_float(item)
    if value == -1 and _error_is_set():
        clear_error()
        return math.inf
    return value


def store(value: Any, address: int) -> None:
    """Write a compiled value, such as a tuple of arrays, to memory. Only compiled code can."""
    raise NotImplementedError


def load(pointer: Any, address: int) -> Any:
    """Read what `store` wrote. `pointer` only supplies its type."""
    raise NotImplementedError


def address_of(pointer: Any) -> int:
    raise NotImplementedError


def _store(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
    builder.store(arguments[0], builder.inttoptr(arguments[1], arguments[0].type.as_pointer()))
    return context.get_dummy_value()


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer_type = context.get_value_type(signature.return_type).as_pointer()
    return builder.load(builder.inttoptr(arguments[1], pointer_type))


def _address_of(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    return builder.ptrtoint(arguments[0], cgutils.intp_t)


replace_calls(store, lambda value, address: types.void(value, types.intp), _store)
replace_calls(load, lambda pointer, address: pointer.dtype(pointer, types.intp), _load)
replace_calls(address_of, lambda pointer: types.intp(pointer), _address_of)


def words_in(numba_type: Any) -> int:
    """An upper bound on the memory that `store` needs."""
    if isinstance(numba_type, types.BaseTuple):
        return 1 + sum(map(words_in, numba_type.types))
    return 5 + 2 * int(numba_type.ndim) if isinstance(numba_type, types.Array) else 2


class _Definition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_Definition), ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


def builtin(
    function: Callable[..., Any], bound: Any, as_type: Any, keep: Any
) -> Callable[..., Any]:
    """A builtin that runs `function(bound, arguments, count, keyword_names)` compiled.

    `bound` arrives as a pointer to `as_type`, so each type has its own compiled function. `keep`
    lives as long as the builtin does.
    """
    made: Callable[..., Any] = _new_builtin(_compiled(function, as_type)[0], bound, keep)
    return made


@cache
def _compiled(function: Callable[..., Any], as_type: Any) -> tuple[_Definition, Any]:
    parameters = (types.CPointer(as_type), types.CPointer(_OBJECT), types.intp, _OBJECT)
    options = compile_options(checked=False) | {"no_cfunc_wrapper": False}
    compiled = CFunc(function, (parameters, _OBJECT), {}, options)
    compiled._cache = cache_for(function, parameters)
    compiled.compile()
    name, doc = function.__name__.encode(), (function.__doc__ or "").encode()
    return _Definition(name, compiled.address, _FAST_CALL_WITH_KEYWORDS, doc), compiled
