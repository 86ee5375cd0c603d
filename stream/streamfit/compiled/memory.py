"""Memory for compiled code that may not allocate: the stack, and buffers known by address."""

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import np_cfarray

from streamfit.arrays import Floats
from streamfit.compiled.jit import COMPILING


def _array_at(context: Any, builder: Any, pointer: Any, size: Any) -> Any:
    signature = types.float64[::1](types.CPointer(types.float64), types.intp)
    return np_cfarray(context, builder, signature, (pointer, size))


def _scratch(_: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = builder.alloca(context.get_data_type(types.float64), size=arguments[0])
        return _array_at(context, builder, pointer, arguments[0])

    return types.float64[::1](types.intp), build


def _segment(_: Any, array: Any, start: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return _array_at(context, builder, builder.gep(data, [arguments[1]]), arguments[2])

    return types.float64[::1](array, types.intp, types.intp), build


def _peek(_: Any, address: Any, number_type: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer_type = context.get_data_type(signature.return_type).as_pointer()
        return builder.load(builder.inttoptr(arguments[0], pointer_type), align=1)

    return number_type.instance_type(types.intp, number_type), build


if TYPE_CHECKING or not COMPILING:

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

else:
    scratch, segment, peek = intrinsic(_scratch), intrinsic(_segment), intrinsic(_peek)
