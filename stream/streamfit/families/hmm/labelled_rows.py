"""The row of a model whose states are observed."""

from __future__ import annotations  # or numba would evaluate them

from typing import TYPE_CHECKING

from streamfit.arrays import Floats
from streamfit.compiled.jit import view
from streamfit.compiled.memory import segment

if TYPE_CHECKING:
    from streamfit.families.hmm.labelled import LabelledFamily

# A row: WEIGHT, how many STATES it has, its CAPACITY for them and the capacity WANTED at its next
# move. Then a block for each state in order of arrival, and the chain's row, which ends in a table.
STATES, CAPACITY, WANTED, IS_SETTLED, BLOCKS = 1, 2, 3, 4, 5
LABEL, BELIEF, OWN = 0, 1, 2  # a block; BELIEF is the state's chance at a record that lacked it


@view
def block_of(of: LabelledFamily, row: Floats, j: int) -> Floats:
    return segment(row, of.chain_at(j), OWN + of.emissions.width)


@view
def chain_row(of: LabelledFamily, row: Floats) -> Floats:
    at = of.chain_at(row[CAPACITY])
    return segment(row, at, len(row) - at)


@view
def counts_of(of: LabelledFamily, row: Floats) -> Floats:
    at = of.chain_at(row[CAPACITY]) + of.chain.table_at()
    return segment(row, at, len(row) - at)
