"""A row's own numbering of its labels.

A model's label codes are shared by all its keys, and change when models merge. So a row with
categorical components numbers its own labels, in order of arrival, as the cells of a table:
`labels` below, which may also have no length.
"""

import math

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, kernel
from streamfit.families import table
from streamfit.families.components.labels import FIRST
from streamfit.families.components.protocol import Components
from streamfit.families.family import UNSEEN

_TOP = 0  # the table's first cell, so that a label's own code is its cell's number less 1


@helper()
def own_code(labels: Floats, shared: float) -> float:
    if math.isnan(shared):
        return shared
    cell = table.find(labels, _TOP, shared)
    return UNSEEN if cell == table.ABSENT else cell - 1


def shared_codes(labels: Floats) -> Floats:
    """The model's code for each of the row's own."""
    return table.cells(labels)[1:, table.LABEL] if len(labels) else np.zeros(0)


def looked_up(labels: Floats, shared: Floats) -> Floats:
    """The own codes for an array of shared ones."""
    own = np.array(shared, order="C")
    _look_up(labels, own.reshape(-1), False)
    return own


def taken_on(components: Components, labels: Floats, shared: Floats) -> tuple[Floats, Floats]:
    """The table with any new labels among `shared`, and their own codes."""
    own, known = np.array(shared, order="C"), shared_codes(labels)
    count = len(known) + len(np.setdiff1d(own[own >= 0], known))
    components.widths(count)  # refuses too many
    labels = labels if len(labels) else np.zeros(table.EMPTY)
    roomier = np.zeros(table.room(labels, 1 + count - table.used(labels)))
    _move(labels, roomier)
    _look_up(roomier, own.reshape(-1), True)
    return roomier, own


def has_met_new_labels(params: Floats, stats: Floats) -> bool:
    """Whether statistics count a label to which frozen parameters give no chance."""
    unknown = np.isnan(params)
    return bool(len(stats) and unknown.any() and stats[unknown].any())


def recoded(records: Floats, d: int, codes: Floats) -> Floats:
    """A copy of records with each code `c` in their first d columns as `codes[c]`."""
    records = records.copy()
    fields, present = records[:, :d], ~np.isnan(records[:, :d])
    fields[present] = codes[fields[present].astype(np.int64)]
    return records


def moved(
    components: Components, rows: Floats, codes: Floats, count: int, is_params: bool
) -> Floats:
    """Statistics or parameters with each label at its new code, among `count`."""
    d, wide = components.d, components.widened(rows[:, :FIRST], count, is_params).copy()
    places = d * codes.astype(np.int64)[:, None] + np.arange(d)
    wide[:, FIRST + places.reshape(-1)] = rows[:, FIRST:]
    return wide


@kernel()
def _move(labels: Floats, roomier: Floats) -> None:
    table.move(labels, roomier)
    table.insert(roomier, table.ROOT, 0.0)


@kernel()
def _look_up(labels: Floats, codes: Floats, learn: bool) -> None:
    for i in range(len(codes)):
        if codes[i] >= 0:
            if learn:
                table.insert(labels, _TOP, codes[i])
            codes[i] = own_code(labels, codes[i])
