"""Four numbers in one register, for work that is too short for a vector loop.

A quad adds to and multiplies another, or a float. In plain Python it is an array of four.
"""

import operator
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from streamfit.arrays import Floats
from streamfit.compiled.memory import replace_calls

QUAD = 4
_VECTOR, _LANE = ir.VectorType(ir.DoubleType(), QUAD), ir.IntType(32)


def quad(array: Floats, at: int) -> Floats:
    """The numbers from a flat position of a contiguous array, with no checks."""
    return array.reshape(-1)[at : at + QUAD].copy()


def quad_of(a: float, b: float, c: float, d: float) -> Floats:
    return np.array([a, b, c, d])


def store(array: Floats, at: int, numbers: Floats) -> None:
    array.reshape(-1)[at : at + QUAD] = numbers


def sum_of(numbers: Floats) -> float:
    return float(numbers.sum())


class _Quad(types.Type):  # type: ignore[misc]
    pass


@register_model(_Quad)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, quad_type: Any) -> None:
        super().__init__(manager, quad_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _quad(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature, arguments), align=8)


def _quad_of(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    vector = _VECTOR(None)
    for lane, number in enumerate(arguments):
        vector = builder.insert_element(vector, number, _LANE(lane))
    return vector


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
    return context.get_dummy_value()


def _sum_of(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    a, b, c, d = (builder.extract_element(arguments[0], _LANE(i)) for i in range(QUAD))
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


def _arithmetic(instruction: str, _: Any, builder: Any, __: Any, arguments: Any) -> Any:
    left, right = arguments
    if right.type != _VECTOR:
        first = builder.insert_element(_VECTOR(None), right, _LANE(0))
        right = builder.shuffle_vector(first, first, ir.VectorType(_LANE, QUAD)(None))
    return getattr(builder, instruction)(left, right, flags=("contract",))


def _result_type(left: Any, right: Any) -> Any:
    return left if left == _QUAD and right in (_QUAD, types.float64) else None


_QUAD = _Quad("Quad")
replace_calls(quad, lambda array, at: _QUAD(array, types.intp), _quad)
replace_calls(quad_of, lambda a, b, c, d: _QUAD(*[types.float64] * QUAD), _quad_of)
replace_calls(store, lambda array, at, numbers: types.void(array, types.intp, _QUAD), _store)
replace_calls(sum_of, lambda numbers: types.float64(_QUAD), _sum_of)
for _operator, _instruction in ((operator.add, "fadd"), (operator.mul, "fmul")):
    type_callable(_operator)(lambda _: _result_type)
    lower_builtin(_operator, _Quad, types.Any)(partial(_arithmetic, _instruction))
