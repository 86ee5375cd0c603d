"""Mixtures of categoricals.

A model's label codes are shared by all its keys, and change when models merge. So each row numbers
its own labels, in order of arrival, as the cells of a table. Only the block holds shared codes.
"""

import math
from typing import Any

import numpy as np

from streamfit.arrays import Codes, Floats, Ints
from streamfit.compiled.jit import kernel, view
from streamfit.compiled.memory import segment
from streamfit.families import table
from streamfit.families.components.labels import FIRST
from streamfit.families.family import UNSEEN, Names
from streamfit.families.mixture import contents as at
from streamfit.families.mixture.contents import Contents, contents_of
from streamfit.families.mixture.family import MixtureFamily

_TOP = 0  # the table's first cell, so that a label's own code is its cell's number less 1


class LabelMixtureFamily(MixtureFamily):
    def translate(self, row: Floats, x: Floats, known: Floats) -> None:
        for i in range(len(known)):
            known[i] = x[i] if math.isnan(x[i]) else table.find(_labels(row), _TOP, x[i]) - 1

    def relabel(self, row: Floats, codes: Codes) -> None:
        if row[at.LABELS_END] > row[at.SCALES_END]:
            table.relabel(_labels(row), codes)
        columns = self.components.d + 1
        block = segment(row, int(row[at.BLOCK_START]), int(row[at.HELD]) * columns)
        for i in range(len(block)):
            if (i + 1) % columns and block[i] >= 0:
                block[i] = codes[int(block[i])]

    def opened(self, row: Floats) -> Contents:
        contents = contents_of(row, self.k, self.components.d, stats_width=0)
        self.learner.rescale(contents)
        contents.block = contents.block.copy()
        contents.block[:, :-1] = self.own_codes(contents, contents.block[:, :-1])
        return contents

    def closed(self, contents: Contents, room: int = 0) -> Floats:
        contents.block = _recoded(contents.block, shared_codes(contents))
        return contents.row(room)

    def align(self, contents: Contents, other: Contents) -> None:
        codes = self.own_codes(contents, shared_codes(other)).astype(np.int64)
        other.sample, other.block = _recoded(other.sample, codes), _recoded(other.block, codes)
        other.params, other.recent = (
            self._moved(rows, codes, len(shared_codes(contents)), is_params)
            for rows, is_params in ((other.params, True), (other.recent, False))
        )

    def translated(self, contents: Contents, records: Floats) -> Floats:
        own = np.array(records, order="C")
        _look_up(contents.labels, own.reshape(-1), False)
        return own

    def named(self, contents: Contents, names: Names) -> dict[str, Any]:
        labels = [names.labels[int(code)] for code in shared_codes(contents)]
        return super().named(contents, Names(names.fields, labels))

    def own_codes(self, contents: Contents, shared: Floats) -> Floats:
        """The row's own codes for shared ones. It takes on those that are new, and widens."""
        own, labels = np.array(shared, order="C"), contents.labels
        labels = labels if len(labels) else np.zeros(table.EMPTY)
        new = np.setdiff1d(own[own >= 0], shared_codes(contents))
        count = len(shared_codes(contents)) + len(new)
        self.components.widths(count)  # refuses too many
        contents.labels = np.zeros(table.room(labels, 1 + count - table.used(labels)))
        _move(labels, contents.labels)
        _look_up(contents.labels, own.reshape(-1), True)
        contents.params, contents.initial, contents.recent = (
            self.components.widened(rows, count, is_params) if rows.size else rows
            for rows, is_params in (
                (contents.params, True),
                (contents.initial, True),
                (contents.recent, False),
            )
        )
        return own

    def _moved(self, rows: Floats, codes: Ints, count: int, is_params: bool) -> Floats:
        """Statistics or parameters with each label at its new code, among `count`."""
        if not rows.size:
            return rows
        d = self.components.d
        moved = self.components.widened(rows[:, :FIRST], count, is_params).copy()
        moved[:, FIRST + (d * codes[:, None] + np.arange(d)).reshape(-1)] = rows[:, FIRST:]
        return moved


def shared_codes(contents: Contents) -> Floats:
    """The model's code for each of the row's own."""
    return table.cells(contents.labels)[1:, table.LABEL] if len(contents.labels) else np.zeros(0)


def _recoded(points: Floats, codes: Floats | Ints) -> Floats:
    points, present = points.copy(), ~np.isnan(points)
    present[:, -1] = False
    points[present] = codes[points[present].astype(np.int64)]
    return points


@view
def _labels(row: Floats) -> Floats:
    return segment(row, int(row[at.SCALES_END]), int(row[at.LABELS_END] - row[at.SCALES_END]))


@kernel()
def _move(labels: Floats, roomier: Floats) -> None:
    table.move(labels, roomier)
    table.insert(roomier, table.ROOT, 0.0)


@kernel()
def _look_up(labels: Floats, codes: Floats, learn: bool) -> None:
    for i in range(len(codes)):
        if codes[i] >= 0:
            cell = (
                table.insert(labels, _TOP, codes[i])
                if learn
                else table.find(labels, _TOP, codes[i])
            )
            codes[i] = UNSEEN if cell == table.ABSENT else cell - 1
