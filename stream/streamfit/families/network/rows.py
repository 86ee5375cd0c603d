"""The layout of a network's row.

A row is a header and four parts:

- `counts`: a table with a trie for each node, by path. It holds what is *kept* for good: the paths
  that records showed in full, and the expected counts of the incomplete records let go so far.
- `side`: more numbers for each of those cells. GUESS is the expected count of the waiting records,
  as last fitted. With Gaussian nodes, the kept and the guessed moments follow.
- `domains`: a table of the labels that each node has shown, other than the declared ones.
- `waiting`: the incomplete records that EM may still revisit, each a weight and then its fields.

Every weight in the parts is in the unit of `counts`.
"""

from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import segment
from streamfit.families import gaussian, table
from streamfit.families.family import WEIGHT, copy
from streamfit.families.gaussian import GaussianFamily
from streamfit.families.network.net import Net

# The header, after WEIGHT.
ENTROPY = 1  # of the missing values behind the kept counts
STAGE = 2
ARRIVED = 3  # records that needed inference, ever
WAITING, WORK = 4, 5  # records that wait, and the numbers that their inference takes
FIT_WEIGHT, FIT_WAITING = 6, 7  # WEIGHT and WAITING, when EM last ran
COUNTS_GROWN, DOMAINS_GROWN = 8, 9  # each table's length beyond an empty one's
HEADER = 10
EMPTY = HEADER + 2 * table.EMPTY

# The stages. EM is COLD until some records have been let go, and may until then start afresh.
COLD, WARM, FROZEN = 0, 1, 2

GUESS, KEPT_MOMENTS, GUESSED_MOMENTS = 0, 1, 1 + gaussian.WIDTH
MOMENTS = GaussianFamily().packed


class Parts(NamedTuple):
    counts: Floats
    side: Floats
    domains: Floats
    waiting: Floats


@helper()
def side_width(net: Net) -> int:
    return GUESSED_MOMENTS + gaussian.WIDTH if net.has_gaussians else KEPT_MOMENTS


@helper()
def _starts(net: Net, counts: int, domains: int) -> tuple[int, int, int]:
    """Where the side, the domains and the waiting records start, given the tables' lengths."""
    side = (counts - table.EMPTY) // table.PER_CELL * side_width(net)
    return HEADER + counts, HEADER + counts + side, HEADER + counts + side + domains


@helper()
def _starts_in(net: Net, row: Floats) -> tuple[int, int, int]:
    return _starts(net, table.EMPTY + int(row[COUNTS_GROWN]), table.EMPTY + int(row[DOMAINS_GROWN]))


@helper()
def parts_of(net: Net, row: Floats) -> Parts:
    """For compiled code. Segments hold no reference, so any kind of caller may be given them."""
    side, domains, waiting = _starts_in(net, row)
    return Parts(
        segment(row, HEADER, side - HEADER),
        segment(row, side, domains - side),
        segment(row, domains, waiting - domains),
        segment(row, waiting, len(row) - waiting),
    )


def views_of(net: Net, row: Floats) -> Parts:
    """The same for Python."""
    side, domains, waiting = _starts_in(net, row)
    return Parts(row[HEADER:side], row[side:domains], row[domains:waiting], row[waiting:])


@helper()
def lengths(net: Net, row: Floats, cells: int, labels: int) -> tuple[int, int, int]:
    """The lengths of the two tables, and of the row, with room for more cells and labels."""
    side_at, domains_at, waiting_at = _starts_in(net, row)
    tops = 0 if row[COUNTS_GROWN] else len(net.nodes)
    counts = table.room(row[HEADER:side_at], tops + cells)
    domains = table.room(row[domains_at:waiting_at], tops + labels)
    return counts, domains, _starts(net, counts, domains)[2] + len(row) - waiting_at


@helper(inline=False)
def move(net: Net, row: Floats, roomier: Floats, cells: int, labels: int) -> None:
    """Copy a row into one of zeros, of the length that `lengths` gave."""
    counts, domains, _ = lengths(net, row, cells, labels)
    copy(row[:HEADER], roomier)
    roomier[COUNTS_GROWN], roomier[DOMAINS_GROWN] = counts - table.EMPTY, domains - table.EMPTY
    old, new = parts_of(net, row), parts_of(net, roomier)
    for source, target in ((old.counts, new.counts), (old.domains, new.domains)):
        table.move(source, target)
        for top in range(table.used(source), len(net.nodes)):
            table.insert(target, table.ROOT, float(top))
    copy(old.side, new.side)
    copy(old.waiting, new.waiting)


@helper(inline=False)
def reset_unit(net: Net, row: Floats) -> None:
    """Multiply every stored weight by the unit, which becomes 1."""
    counts, side, _, waiting = parts_of(net, row)
    unit, width = counts[table.UNIT], side_width(net)
    for cell in range(table.used(counts)):
        counts[table.EMPTY + table.CELL * cell + table.COUNT] *= unit
        side[cell * width + GUESS] *= unit
        for at in range(cell * width + KEPT_MOMENTS, (cell + 1) * width, gaussian.WIDTH):
            MOMENTS.scale(segment(side, at, gaussian.WIDTH), unit)
    for record in range(int(row[WAITING])):
        waiting[record * (1 + net.fields) + WEIGHT] *= unit
    counts[table.UNIT] = 1


def with_room(net: Net, row: Floats, cells: int = 0, labels: int = 0) -> Floats:
    """A copy of a row to work on, with a unit of 1 and room for more cells and labels."""
    roomier = np.zeros(lengths(net, row, cells, labels)[-1])
    _copy_to_work_on(net.packed, row, roomier, cells, labels)
    return roomier


def waiting_records(net: Net, row: Floats) -> Floats:
    """A view of the waiting records as [record, weight and fields]."""
    return views_of(net, row).waiting.reshape(-1, 1 + net.fields)[: int(row[WAITING])]


def with_waiting(net: Net, row: Floats, records: Floats, capacity: int) -> Floats:
    """A copy of a row in which these records wait, and `capacity` can before EM is due."""
    before = row[: len(row) - len(views_of(net, row).waiting)]
    spare = np.zeros(max(capacity - len(records), 0) * (1 + net.fields))
    changed = np.concatenate([before, records.reshape(-1), spare])
    changed[WAITING] = len(records)
    return changed


def side_matrix(net: Net, row: Floats) -> Floats:
    """A view of the side numbers as [cell, column]."""
    parts = views_of(net, row)
    return parts.side.reshape(-1, side_width(net))[: table.used(parts.counts)]


def clear_guess(net: Net, row: Floats) -> None:
    side = side_matrix(net, row)
    side[:, GUESS], side[:, GUESSED_MOMENTS:] = 0, 0


@kernel()
def _copy_to_work_on(net: Net, row: Floats, roomier: Floats, cells: int, labels: int) -> None:
    move(net, row, roomier, cells, labels)
    reset_unit(net, roomier)
