"""Single operations for `simd` code, where the usual ones are unsafe or do not vectorise."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from streamfit.compiled.jit import helper
from streamfit.compiled.memory import replace_calls


@helper()
def minus(x: float, centre: float) -> float:
    """A subtraction that may not be reordered, as Σ (x − centre) could be into Σx − n·centre."""
    return x - centre


def least(a: float, b: float) -> float:
    """`min` of numbers that are known not to be NaN."""
    return min(a, b)


def greatest(a: float, b: float) -> float:
    """`max` of numbers that are known not to be NaN."""
    return max(a, b)


def power_of_two(exponent: float) -> float:
    """2 to a whole power between −1022 and 1023."""
    return float(2.0**exponent)


def _power_of_two(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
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
replace_calls(power_of_two, lambda exponent: types.float64(types.float64), _power_of_two)
