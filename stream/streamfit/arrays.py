"""Short names for the array types that run through the package."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]


def frozen[Element: np.generic](array: NDArray[Element]) -> NDArray[Element]:
    """A contiguous, read-only view. Arrow's arrays are both, so one compiled kernel serves all."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def grown[Element: np.generic](array: NDArray[Element], needed: int) -> NDArray[Element]:
    """`array` if it has `needed` elements, else a copy padded with zeros, with some to spare."""
    if needed <= len(array):
        return array
    larger = np.zeros(max(needed, len(array) * 3 // 2), array.dtype)
    larger[: len(array)] = array
    return larger
