"""Counts over a growing set of label tuples, in memory that follows the tuples seen.

The table is a trie. A cell is a parent cell plus one label, and holds the weight of the records
whose tuple starts that way, so a cell's parent holds the total that its count is a share of. Any
number of tries share one table: the top of each is the child of ROOT with that trie's number.

A table is the tail of a row: a header, the cells in order of arrival (parents before children),
and a hash index of twice as many places. `EMPTY` zeros are an empty table.
"""

from streamfit.arrays import Codes, Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch, segment
from streamfit.families.family import copy

USED, UNIT = 0, 1  # cells in use; the weight that a stored count of 1 stands for
EMPTY = 2
PARENT, LABEL, COUNT, CHILDREN = 0, 1, 2, 3
CELL = 4
ROOT, ABSENT = -1, -3
PER_CELL = CELL + 2  # with its two places in the index, each a cell's number plus 1, or 0
_LEAST_CAPACITY = 4


@helper()
def capacity(table: Floats) -> int:
    return (len(table) - EMPTY) // PER_CELL


@helper()
def used(table: Floats) -> int:
    return int(table[USED])


@helper()
def room(table: Floats, new_cells: int) -> int:
    """The length that the table needs to take so many more cells."""
    wanted, size = used(table) + new_cells, capacity(table)
    while size < wanted:
        size = max(2 * size, _LEAST_CAPACITY)
    return EMPTY + size * PER_CELL


@helper()
def find(table: Floats, parent: int, label: float) -> int:
    """The number of a cell, or ABSENT. The parent may be ABSENT too."""
    if table[USED] == 0:
        return ABSENT
    entry = table[_place(table, parent, label)]
    return int(entry) - 1 if entry else ABSENT


@helper()
def insert(table: Floats, parent: int, label: float) -> int:
    """The number of a cell, which is made if it is new. There must be room for it."""
    place = _place(table, parent, label)
    if table[place] == 0:
        at = EMPTY + CELL * used(table)
        table[at + PARENT], table[at + LABEL] = parent, label
        table[USED] += 1
        table[place] = table[USED]
        if parent != ROOT:
            table[EMPTY + CELL * parent + CHILDREN] += 1
    return int(table[place]) - 1


@helper()
def add(table: Floats, cell: int, weight: float) -> None:
    table[EMPTY + CELL * cell + COUNT] += weight / table[UNIT]


@helper()
def tally(table: Floats, parent: int, label: float, weight: float) -> int:
    """Add weight to a cell, which is made if it is new, and return its number."""
    cell = insert(table, parent, label)
    add(table, cell, weight)
    return cell


@helper()
def count(table: Floats, cell: int) -> float:
    return 0.0 if cell == ABSENT else float(table[EMPTY + CELL * cell + COUNT] * table[UNIT])


@helper()
def children(table: Floats, cell: int) -> int:
    return 0 if cell == ABSENT else int(table[EMPTY + CELL * cell + CHILDREN])


@helper()
def parent_of(table: Floats, cell: int) -> int:
    return int(table[EMPTY + CELL * cell + PARENT])


@helper()
def next_child(table: Floats, parent: int, after: int) -> int:
    """The first child of `parent` past a cell. There must be one."""
    cell = after + 1
    while parent_of(table, cell) != parent:
        cell += 1
    return cell


@helper()
def label_of(table: Floats, cell: int) -> float:
    return float(table[EMPTY + CELL * cell + LABEL])


@helper(inline=False)
def move(table: Floats, roomier: Floats) -> None:
    """Copy a table into a longer one of zeros."""
    copy(table[: EMPTY + CELL * used(table)], roomier)
    if table[USED] == 0:
        roomier[UNIT] = 1
    _index(roomier)


@helper(inline=False)
def lacking(table: Floats, other: Floats) -> int:
    """How many cells of `other` are not in `table`."""
    absent = 0
    for cell in range(used(other)):
        absent += _twin(table, other, cell, False) == ABSENT
    return absent


@helper()
def room_to_merge(table: Floats, other: Floats) -> int:
    return room(table, lacking(table, other))


@helper(inline=False)
def merge(table: Floats, other: Floats) -> None:
    for cell in range(used(other)):
        add(table, _twin(table, other, cell, True), count(other, cell))


@helper()
def scale(table: Floats, factor: float) -> None:
    """Only the unit changes, until it nears the end of the range of floats."""
    table[UNIT] *= factor
    if table[USED] and not 1e-100 < table[UNIT] < 1e100:
        for cell in range(used(table)):
            table[EMPTY + CELL * cell + COUNT] *= table[UNIT]
        table[UNIT] = 1
    elif capacity(table) and not table[USED]:
        table[UNIT] = 1


@helper(inline=False)
def relabel(table: Floats, codes: Codes) -> None:
    for cell in range(used(table)):
        label = label_of(table, cell)
        if parent_of(table, cell) != ROOT and label >= 0:
            table[EMPTY + CELL * cell + LABEL] = codes[int(label)]
    _index(table)


def cells(table: Floats) -> Floats:
    """A copy of the cells as [cell, column], with true counts. For Python only."""
    matrix = table[EMPTY : EMPTY + CELL * used(table)].reshape(-1, CELL).copy()
    matrix[:, COUNT] *= table[UNIT]
    return matrix


@helper(checked=False)
def _place(table: Floats, parent: int, label: float) -> int:
    """Where in the index a cell is, or belongs. Stored snapshots depend on this hash."""
    size = capacity(table)
    index_at, mask = EMPTY + CELL * size, 2 * size - 1
    place = ((parent + 4) * 2654435761 + (int(label) + 4) * 2246822519) >> 15 & mask
    while table[index_at + place]:
        cell = segment(table, EMPTY + CELL * (int(table[index_at + place]) - 1), CELL)
        if cell[LABEL] == label and cell[PARENT] == parent:
            break
        place = (place + 1) & mask
    return index_at + place


@helper()
def _index(table: Floats) -> None:
    table[EMPTY + CELL * capacity(table) :].fill(0.0)
    for cell in range(used(table)):
        table[_place(table, parent_of(table, cell), label_of(table, cell))] = cell + 1


@helper(inline=False)
def _twin(table: Floats, other: Floats, cell: int, make: bool) -> int:
    """The cell of `table` with the same path from the top as a cell of `other`."""
    depth, ancestor = 0, cell
    while ancestor != ROOT:
        depth, ancestor = depth + 1, parent_of(other, ancestor)
    path = scratch(depth)
    for step in range(depth - 1, -1, -1):
        path[step], cell = label_of(other, cell), parent_of(other, cell)
    twin = cell  # ROOT, by now
    for label in path:
        twin = insert(table, twin, label) if make else find(table, twin, label)
    return twin
