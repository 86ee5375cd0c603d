"""The row of a density: a header, a grid, an index, the cells, and room for held records.

Records wait, in the grid or held as they came, until a digest works them into the cells. A *young*
row has no cells yet: when a digest is due it only counts its held records as seen, and makes room.
The index is of the records seen, and is built when a score first asks for it.
"""

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, view
from streamfit.compiled.memory import segment
from streamfit.families.density import grid, index
from streamfit.families.density.cells import Cells, cell_width
from streamfit.families.family import WEIGHT

# GRID, INDEX and CELLS are the lengths of those parts. HELD counts the held records, each its
# weight and its fields. Weights are stored times GAIN, so that scaling changes only the header.
# RECENT counts the records since the last digest; SEEN, those before it, and DIGESTED is their
# stored weight. The next digest comes at the stored weight DUE, which is 0 in a settled row, or
# with BLOCK records held, or when weights have faded by half.
GAIN, RECENT, HELD, SEEN, DIGESTED, DUE, BLOCK, GRID, INDEX, CELLS = range(1, 11)
HEADER = 11
LEAST_BLOCK, MOST_HELD = 8, 4096  # records
LONG_STREAM = 1024  # records


@helper(checked=False)
def index_at(row: Floats) -> int:
    return HEADER + int(row[GRID])


@helper(checked=False)
def held_at(row: Floats) -> int:
    return HEADER + int(row[GRID] + row[INDEX] + row[CELLS])


@view
def index_of(row: Floats) -> Floats:
    return segment(row, index_at(row), int(row[INDEX]))


@helper(checked=False)
def has_density(row: Floats) -> bool:
    return bool(row[INDEX] > len(index.UNDEFINED))


@helper()
def growth(seen: float, moving: bool) -> int:
    """The factor by which the weight may grow before the next digest.

    The more records a steady stream has shown, the less the next ones change its density. One that
    is `moving` has just filled a block with records that the grid did not expect.
    """
    return 2 if seen < 64 or moving else 4 if seen < LONG_STREAM else 8


@helper()
def young_block(held: float) -> int:
    """The records that a young row makes room for, those that it holds included."""
    return min(max(int(held) * growth(held, False), int(held) + LEAST_BLOCK), MOST_HELD)


@helper(checked=False)
def begin_block(row: Floats, weight: float, seen: float, block: int, factor: int) -> None:
    """Fill in the header of a new row, whose weights are true and whose records are all seen."""
    row[WEIGHT], row[GAIN], row[SEEN], row[DIGESTED] = weight, 1, seen, weight
    row[DUE], row[BLOCK] = factor * weight, block


@helper(checked=False)
def begin_young(row: Floats, weight: float, held: float) -> None:
    begin_block(row, weight, held, young_block(held), growth(held, False))
    row[HELD] = held


def held_in(row: Floats, d: int) -> Floats:
    """The held records, as [record, weight and fields]."""
    return row[held_at(row) :][: int(row[HELD]) * (d + 1)].reshape(-1, d + 1)


def cells_in(row: Floats, d: int) -> Cells:
    """The digested cells, with weights as stored: all of a settled row, as they truly are."""
    return Cells(row[index_at(row) + int(row[INDEX]) : held_at(row)].reshape(-1, cell_width(d)), d)


def undigested(row: Floats, d: int) -> Cells:
    """The records that are in no cell yet, with weights as stored."""
    held = held_in(row, d)
    if d == 1:  # records sort faster than cells, which then come as a few runs to merge
        held = held.take(held[:, 1].argsort(), axis=0)
    cells = Cells.of_records(held[:, 1:], held[:, 0])
    if row[RECENT] <= row[HELD]:
        return cells
    record_weight = (row[WEIGHT] * row[GAIN] - row[DIGESTED]) / row[RECENT]
    return cells + grid.as_cells(row[HEADER : index_at(row)], max(record_weight, 0))


def seen_in(row: Floats, d: int) -> Cells:
    """The records seen, in order, with the weights that they had at the last digest."""
    if row[CELLS]:
        return cells_in(row, d)
    held = held_in(row, d)[: int(row[SEEN])]
    return Cells.of_records(held[:, 1:], held[:, 0]).in_order()


def young_merger(rows: list[Floats], d: int) -> Floats | None:
    """The young row that holds the records of some young rows, if they fit in one."""
    count = sum(row[HELD] for row in rows)
    if count + LEAST_BLOCK > MOST_HELD or any(row[CELLS] or row[GAIN] != 1 for row in rows):
        return None
    room = np.zeros((young_block(count) - int(count)) * (d + 1))
    merger = np.concatenate([np.zeros(HEADER), *(held_in(row, d) for row in rows), room], axis=None)
    begin_young(merger, sum(row[WEIGHT] for row in rows), count)
    return merger
