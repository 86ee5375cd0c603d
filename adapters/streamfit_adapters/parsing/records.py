"""What parsing some lines gives."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streamfit.arrays import Ints
from streamfit.records.columns import taken
from streamfit.records.kinds import Kind


class BadLine(NamedTuple):
    line: int  # counted from 0
    reason: str
    text: str


class Records(NamedTuple):
    """The records of a buffer. A blank line gives neither a row nor a `BadLine`."""

    table: pa.Table
    lines: Ints  # the line of each row, counted from 0
    bad: list[BadLine]


class Rows(Protocol):
    """Some records of a buffer, whose columns can be read in two ways."""

    def column(self, index: int) -> pa.Array:
        """A column as text, null where it has no value."""

    def numbers(self, indices: Sequence[int]) -> list[pa.Array | None]:
        """Some columns as floats; None for one that has any value but a number."""


def gathered(
    parts: Sequence[tuple[Rows, Ints]], indices: Sequence[int], kinds: Iterable[Kind]
) -> tuple[list[pa.Array], Ints]:
    """Columns over all the parts, which come with their lines, in the order of those lines.

    A column of numbers is floats if it can be. Any other is text.
    """
    rows, numbers = zip(*([part for part in parts if len(part[1])] or parts[:1]), strict=True)
    numeric = [place for place, kind in enumerate(kinds) if kind is Kind.NUMBER]
    floats = [part.numbers([indices[place] for place in numeric]) for part in rows if numeric]
    as_floats, columns = dict(zip(numeric, zip(*floats, strict=True), strict=True)), []
    for place, index in enumerate(indices):
        pieces = as_floats.get(place, (None,))
        if any(piece is None for piece in pieces):
            pieces = tuple(part.column(index) for part in rows)
        columns.append(pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces))
    lines = numbers[0] if len(rows) == 1 else np.concatenate(numbers)
    if all(earlier[-1] < later[0] for earlier, later in pairwise(numbers)):
        return columns, lines
    order = lines.argsort(kind="stable")
    return [taken(column, order) for column in columns], lines[order]
