"""Single operations for `simd` code, where the usual ones are unsafe or do not vectorise."""

from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamfit.compiled.jit import COMPILING, helper


@helper()
def minus(x: float, centre: float) -> float:
    """A subtraction that may not be reordered, as Σ (x − centre) could be into Σx − n·centre."""
    return x - centre


def _extreme(instruction: str) -> Any:
    def define(_: Any, a: Any, b: Any) -> Any:
        def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
            signature = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
            function = cgutils.get_or_insert_function(builder.module, signature, instruction)
            return builder.call(function, arguments, fastmath=("nnan", "nsz"))

        return types.float64(types.float64, types.float64), build

    return intrinsic(define)


if TYPE_CHECKING or not COMPILING:

    def least(a: float, b: float) -> float:
        """`min` of numbers that are known not to be NaN."""
        return min(a, b)

    def greatest(a: float, b: float) -> float:
        """`max` of numbers that are known not to be NaN."""
        return max(a, b)

else:
    least, greatest = _extreme("llvm.minnum.f64"), _extreme("llvm.maxnum.f64")
