"""Where the lines of some text are."""

import numpy as np

from streamfit.arrays import Bytes, Codes
from streamfit.compiled.jit import kernel
from streamfit.errors import LimitError
from streamfit_adapters.parsing.bits import WINDOW, codes_of, equal_bits, note_places, padded

NEWLINE = ord("\n")
_MOST_BYTES = 2**30  # so that places fit in 32 bits


def line_breaks(text: bytes) -> Codes:
    """-1, and then the place of each newline. So line i lies between entries i and i + 1."""
    if len(text) > _MOST_BYTES:
        raise LimitError(f"a batch of records has over {_MOST_BYTES:,} bytes of text, the limit")
    breaks = np.empty(len(text) + WINDOW, np.int32)
    return breaks[: _find_breaks(codes_of(padded(text)), breaks)]


@kernel(checked=False)
def _find_breaks(text: Bytes, breaks: Codes) -> int:
    breaks[0], count = -1, 1
    for start in range(0, len(text), WINDOW):
        window = min(start, len(text) - WINDOW)
        newlines = equal_bits(text, window, NEWLINE) >> np.uint64(start - window)
        count = note_places(newlines, start, breaks, count)
    return count
