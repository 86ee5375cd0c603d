"""Memory for compiled code that may not allocate: the stack, and buffers known by address.

Each function is written in Python, and then again as the few instructions that replace its call.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import np_cfarray

from streamfit.arrays import Floats

_FLOATS = types.float64[::1]


def scratch(size: int) -> Floats:
    """Uninitialised numbers on the stack, until the function returns. Never call in a loop."""
    return np.empty(size)


def segment(array: Floats, start: int, size: int) -> Floats:
    """`size` numbers from flat position `start` of a contiguous array, with no checks."""
    return array.reshape(-1)[start : start + size]


def peek(address: int, number_type: Any) -> Any:
    """The number stored at an address, aligned or not."""
    stored = ctypes.string_at(int(address), np.dtype(number_type).itemsize)
    return np.frombuffer(stored, number_type)[0]


def prefetch(array: Any, index: Any) -> None:
    """Start to bring an element into the processor's cache."""


def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
    hints = [cgutils.int32_t(hint) for hint in (1, 3, 1)]  # for writing, every level, data
    function_type = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, *hints])
    return context.get_dummy_value()


def _scratch(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
    pointer = builder.alloca(context.get_data_type(types.float64), size=arguments[0])
    return _array_at(context, builder, pointer, arguments[0])


def _segment(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return _array_at(context, builder, builder.gep(data, [arguments[1]]), arguments[2])


def _peek(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer_type = context.get_data_type(signature.return_type).as_pointer()
    return builder.load(builder.inttoptr(arguments[0], pointer_type), align=1)


def _array_at(context: Any, builder: Any, pointer: Any, size: Any) -> Any:
    signature = _FLOATS(types.CPointer(types.float64), types.intp)
    return np_cfarray(context, builder, signature, (pointer, size))


def replace_calls(function: Any, signature_of: Any, build: Any) -> None:
    """Tell numba the signature of a call from its arguments' types, and how to build the call."""
    type_callable(function)(lambda _: signature_of)
    lower_builtin(function, types.VarArg(types.Any))(build)


replace_calls(scratch, lambda size: _FLOATS(types.intp), _scratch)
replace_calls(segment, lambda array, start, size: _FLOATS(array, types.intp, types.intp), _segment)
replace_calls(prefetch, lambda array, index: types.void(array, types.intp), _prefetch)
replace_calls(peek, lambda address, kind: kind.instance_type(types.intp, kind), _peek)
