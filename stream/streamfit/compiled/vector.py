"""Small operations for `simd` code, where the usual ones are unsafe or do not vectorise."""

import math
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import replace_calls

_LOG_2 = math.log(2)


@helper()
def minus(x: float, centre: float) -> float:
    """A subtraction that may not be reordered, as Σ (x − centre) could be into Σx − n·centre."""
    return x - centre


@helper(simd=True)
def centre_on(values: Floats, centre: float) -> None:
    """Subtract `centre` in place."""
    for i in range(len(values)):
        values[i] = minus(values[i], centre)


@helper(simd=True)
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def least(a: float, b: float) -> float:
    """`min` of numbers that are known not to be NaN."""
    return min(a, b)


def greatest(a: float, b: float) -> float:
    """`max` of numbers that are known not to be NaN."""
    return max(a, b)


@helper(simd=True)
def exp_of_negative(x: float) -> float:
    """eˣ for x ≤ 0 to 13 digits, and 0 below −300, in a form that vectorises: 2ⁿ eʳ, r small."""
    bounded = x if x > -300 else -300.0
    n = np.rint(bounded * (1 / _LOG_2))
    r = bounded - n * _LOG_2
    # Taylor's series, in groups that do not wait for one another.
    r2 = r * r
    low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    value = (low + r2 * r2 * (middle + r2 * r2 * high)) * _power_of_two(n)
    return float(value) if x > -300 else 0.0


def _power_of_two(exponent: float) -> float:
    """2 to a whole power between −1022 and 1023."""
    return float(2.0**exponent)


def _shift_into_exponent(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    whole = builder.sext(builder.fptosi(arguments[0], ir.IntType(32)), ir.IntType(64))
    bits = builder.shl(builder.add(whole, whole.type(1023)), whole.type(52))
    return builder.bitcast(bits, ir.DoubleType())


def _extreme(instruction: str, _: Any, builder: Any, __: Any, arguments: Any) -> Any:
    signature = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
    function = cgutils.get_or_insert_function(builder.module, signature, instruction)
    return builder.call(function, arguments, fastmath=("nnan", "nsz"))


_OF_TWO_FLOATS = types.float64(types.float64, types.float64)
replace_calls(least, lambda a, b: _OF_TWO_FLOATS, partial(_extreme, "llvm.minnum.f64"))
replace_calls(greatest, lambda a, b: _OF_TWO_FLOATS, partial(_extreme, "llvm.maxnum.f64"))
replace_calls(_power_of_two, lambda exponent: types.float64(types.float64), _shift_into_exponent)
