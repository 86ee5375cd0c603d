"""The shape of variable elimination for one record: its gaps, its factors and their cost.

A missing node with no observed descendant is *barren*: it sums to 1 whatever the parameters, and
is left out. The other missing nodes are the record's gaps.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit import limits
from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import segment
from streamfit.families.network.counts import PATH, domain_size
from streamfit.families.network.net import ELIMINATED, MEMBERS, UPWARD, Net
from streamfit.families.network.rows import parts_of

# A factor: the node whose table it is, or the one whose elimination made it; its number of
# entries; the gap whose elimination uses it up; its first slot; then its stride along each gap.
OWNER, SIZE, USER, SLOT, STRIDES = 0, 1, 2, 3, 4
UNUSED = -1

# Notes on a record. By node: its number among the gaps. By table with a gap: its node. By gap, in
# the order of elimination: its node, and how many states that has.
_GAP, _TABLE_NODE, _GAP_NODE, _STATES = 0, 1, 2, 3
_KNOWN, _BARREN, _NEEDED = -1, -2, -3  # in place of a gap's number


class Shape(NamedTuple):
    """How one record's gaps are summed out. Gap `g` makes factor `len(factors) - gaps + g`."""

    factors: Ints
    gaps: int
    leaves: int
    sums: int
    reads: float  # of a factor's entry by a term; infinite past the limit


# Functions that allocate count references, which is slow. So they leave their loops to others.


@helper(allocates=True, checked=False)
def shape_of(net: Net, row: Floats, x: Floats) -> Shape:
    notes = np.zeros((len(net.nodes), _STATES + 1), np.int64)
    tables, gaps = _find_gaps(net, row, x, notes)
    factors = np.zeros((tables + gaps, STRIDES + gaps), np.int64)
    leaves, sums, reads = _eliminate(net, notes, factors, gaps)
    if max(reads, leaves) > limits.INFERENCE_TERMS:
        return Shape(factors, gaps, 0, 0, math.inf)
    return Shape(factors, gaps, leaves, sums, float(reads))


@helper(inline=False, checked=False)
def _find_gaps(net: Net, row: Floats, x: Floats, notes: Ints) -> tuple[int, int]:
    """Fill in the notes, and return how many tables have a gap, and how many gaps there are."""
    parts, tables, gaps = parts_of(net, row), 0, 0
    for node in range(len(notes)):
        notes[node, _GAP] = _BARREN if math.isnan(net.value(x, node)) else _KNOWN
    for i in range(len(notes)):
        node = net.nodes[i, UPWARD]
        if notes[node, _GAP] != _BARREN:
            uncertain = False
            for place in range(net.parents(node) + 1):
                member = net.nodes[node, MEMBERS + place]
                if notes[member, _GAP] != _KNOWN:
                    notes[member, _GAP], uncertain = _NEEDED, True
            notes[tables, _TABLE_NODE] = node
            tables += uncertain
    for i in range(len(notes)):
        node = net.nodes[i, ELIMINATED]
        if notes[node, _GAP] == _NEEDED:
            notes[node, _GAP], notes[gaps, _GAP_NODE] = gaps, node
            notes[gaps, _STATES] = max(domain_size(net, parts, node), 1)
            gaps += 1
    return tables, gaps


@helper(inline=False, checked=False)
def _eliminate(net: Net, notes: Ints, factors: Ints, gaps: int) -> tuple[int, int, int]:
    """Fill in the factors, and return the numbers of leaves, of sums and of reads."""
    tables, leaves, sums, reads = len(factors) - gaps, 0, 0, 0
    for f in range(len(factors)):
        summed, reads_each = f - tables, 0
        if summed < 0:
            owner = notes[f, _TABLE_NODE]
            for place in range(net.parents(owner) + 1):
                gap = notes[net.member(owner, place), _GAP]
                if gap != _KNOWN:
                    factors[f, STRIDES + gap] = 1
        else:
            owner = notes[summed, _GAP_NODE]
            for other in range(f):
                if factors[other, USER] == summed:
                    reads_each += notes[summed, _STATES]
                    for gap in range(summed + 1, gaps):
                        factors[f, STRIDES + gap] |= factors[other, STRIDES + gap]
        size, user = 1, UNUSED
        for gap in range(gaps - 1, -1, -1):
            if factors[f, STRIDES + gap]:
                factors[f, STRIDES + gap], user = size, gap
                size = min(size * notes[gap, _STATES], limits.INFERENCE_TERMS + 1)
        factors[f, OWNER], factors[f, SIZE], factors[f, USER] = owner, size, user
        factors[f, SLOT] = leaves if summed < 0 else sums
        leaves, sums = leaves + size * (summed < 0), sums + size * (summed >= 0)
        reads += size * reads_each
    return leaves, sums, reads


@helper(allocates=True)
def work_of(net: Net, row: Floats, x: Floats) -> float:
    """The numbers in a record's circuit; infinite past the limit."""
    shape = shape_of(net, row, x)
    return shape.reads + shape.leaves * (PATH + net.longest_path)


@kernel(allocates=True)
def works(net: Net, row: Floats, records: Floats) -> Floats:
    """`work_of` each record."""
    out = np.empty(len(records))
    for i in range(len(records)):
        out[i] = work_of(net, row, segment(records, i * records.shape[1], net.fields))
    return out
