"""The tallies of a Markov chain of any order.

A record is counted under its context: the `order` labels before it, padded with START at the
beginning of a sequence. Initial tallies are therefore transitions like any other. Nothing is
counted under a context with a GAP in it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Codes, Floats, frozen
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.families import table
from streamfit.families.family import WEIGHT, Family, Names, copy
from streamfit.families.markov import choices
from streamfit.families.markov.choices import shares
from streamfit.families.special import log_or_minus_infinity
from streamfit.records.kinds import Kind
from streamfit.state import State

# A row: WEIGHT, its PHASE, the ids of its first and latest sequences, and how many records its head
# holds. Then the latest context [order], the head's labels [order] and weights [order], and a
# table. The head is the first records of the first sequence, which `join` counts again in context.
PHASE, FIRST_SEQUENCE, SEQUENCE, HELD, CONTEXT = 1, 2, 3, 4, 5
UNSTARTED, ALL_IN_HEAD, PAST_HEAD = 0, 1, 2
START, GAP = -1.0, -3.0  # in place of a label
LABELS, STEPS = 0, 1  # the tops of two tries, label and context → label; the table's first cells
_ROUNDING = 1e-12
_MATRIX_LABELS, _WORTH_A_MATRIX = 128, 20_000  # the most labels; the fewest records

Context = tuple[str, ...]
Counts = dict[str, float]
Tallies = dict[str, Counts]


class MarkovFamily(Family):
    """`x[0]` is the label and `x[1]` the sequence's id. Rows keep `spare` cells free for others."""

    order: int
    prior: float
    spare: int = 0

    is_sequence = True
    grows = True
    must_settle = True

    def table_at(self) -> int:
        return CONTEXT + 3 * self.order

    def width(self) -> int:
        return self.table_at() + table.EMPTY

    def skips(self, x: Floats) -> bool:
        return False

    def room(self, row: Floats, x: Floats) -> int:
        return self.table_at() + table.room(row[self.table_at() :], self.order + 4 + self.spare)

    def room_to_merge(self, row: Floats, other: Floats) -> int:
        at, for_head = self.table_at(), self.order * (self.order + 1)
        return at + table.room(row[at:], table.lacking(row[at:], other[at:]) + for_head + 2)

    def move(self, row: Floats, roomier: Floats) -> None:
        at = self.table_at()
        copy(row[:at], roomier)
        table.move(row[at:], roomier[at:])
        for top in range(STEPS + 1):
            table.insert(roomier[at:], table.ROOT, float(top))

    def add(self, row: Floats, x: Floats, weight: float) -> None:
        if not math.isnan(x[0]):
            counts = row[self.table_at() :]
            table.add(counts, LABELS, weight)
            table.tally(counts, LABELS, x[0], weight)
            row[WEIGHT] += weight
        _step(row, self.order, _or_gap(x[0]), x[1], weight)

    def advance(self, row: Floats, x: Floats) -> None:
        _step(row, self.order, _or_gap(x[0]), x[1], 0.0)

    def merge(self, row: Floats, other: Floats) -> None:
        _merge(row, other, self.order, False)

    def join(self, row: Floats, other: Floats) -> None:
        _merge(row, other, self.order, True)

    def scale(self, row: Floats, factor: float) -> None:
        row[WEIGHT] *= factor
        for at in range(CONTEXT + 2 * self.order, self.table_at()):
            row[at] *= factor
        table.scale(row[self.table_at() :], factor)

    def relabel(self, row: Floats, codes: Codes) -> None:
        if row[PHASE] != UNSTARTED:
            for at in range(CONTEXT, CONTEXT + self.order + int(row[HELD])):
                row[at] = codes[int(row[at])] if row[at] >= 0 else row[at]
        table.relabel(row[self.table_at() :], codes)

    def given(self, row: Floats, sequence: float) -> int:
        """The cell of the next record's context. After a gap, it is that of the overall counts."""
        counts, cell, continued = row[self.table_at() :], STEPS, continues(row, sequence)
        for at in range(CONTEXT, CONTEXT + self.order):
            if continued and row[at] == GAP:
                return LABELS
            cell = table.find(counts, cell, row[at] if continued else START)
        return cell

    def log_chance(self, row: Floats, x: Floats, predictive: bool) -> float:
        counts = row[self.table_at() :]
        if math.isnan(x[0]) or not table.used(counts):
            return math.nan
        given = self.given(row, x[1])
        return log_or_minus_infinity(
            choices.chance(counts, LABELS, given, x[0], self.prior, predictive)
        )

    def logpdf(self, row: Floats, x: Floats) -> float:
        return self.log_chance(row, x, False)

    def surprise(self, row: Floats, x: Floats) -> float:
        return -self.log_chance(row, x, True)

    def log_tail(self, row: Floats, x: Floats) -> float:
        counts = row[self.table_at() :]
        if math.isnan(x[0]) or not table.used(counts):
            return math.nan
        return choices.log_tail(counts, LABELS, self.given(row, x[1]), x[0], self.prior)

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return (Kind.LABEL,)

    def summarise(self, records: Floats) -> Floats | None:
        """A long sequence of few labels is counted in a matrix, whose pairs are then added."""
        if self.order > 1 or len(records) < _WORTH_A_MATRIX:
            return None
        pairs = np.zeros((_MATRIX_LABELS, _MATRIX_LABELS))
        if not _count_pairs(frozen(records), pairs):
            return None
        cells = int(np.count_nonzero(pairs)) + 2 * _MATRIX_LABELS + 8
        row = np.zeros(self.table_at() + table.room(np.zeros(table.EMPTY), cells))
        _add_pairs(self.packed, row, frozen(records), pairs)
        return row

    def settle(self, state: State) -> State:
        return state.with_rows(map(self.settled, state))

    def settled(self, row: Floats) -> Floats:
        """The row at the start of a sequence, since `logpdf` scores its records as a new one."""
        rewound = row.copy()
        rewound[PHASE] = UNSTARTED
        return rewound

    def tallies(self, row: Floats, names: Names) -> tuple[list[str], dict[Context, Counts]]:
        """The labels, and the counts after each context. Short ones begin a sequence."""
        counts, text = row[self.table_at() :], cache(names.labels.__getitem__)
        found: dict[tuple[int, ...], Counts] = defaultdict(dict)
        for path, count in choices.paths(counts, STEPS, self.order + 1).items():
            found[path[:-1]][text(path[-1])] = count
        named = {
            tuple(text(code) for code in context if code != START): dict(sorted(after.items()))
            for context, after in found.items()
        }
        labels = sorted(text(code) for (code,) in choices.paths(counts, LABELS, 1))
        return labels, dict(sorted(named.items()))

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        labels, tallies = self.tallies(row, names)
        first = tallies.pop((), {})
        counts: Tallies = {label: {} for label in labels} if self.order == 1 else {}
        counts |= {context_text(at): to for at, to in tallies.items() if len(at) == self.order}
        small = len(counts) * len(labels) <= limits.LISTED_CHANCES
        params = {
            "counts": counts,
            "transitions": {at: shares(to, labels, self.prior, small) for at, to in counts.items()},
            "initial_counts": first,
            "initial": shares(first, labels, self.prior, True),
        }
        if self.order > 1:
            early = {context_text(at): to for at, to in tallies.items() if len(at) < self.order}
            params["opening_counts"] = early
        return params

    def param_types(self) -> dict[str, pa.DataType]:
        by_label = pa.map_(pa.large_string(), pa.float64())
        nested = pa.map_(pa.large_string(), by_label)
        return dict.fromkeys(["counts", "transitions", "opening_counts"], nested) | dict.fromkeys(
            ["initial_counts", "initial"], by_label
        )


def context_text(labels: Sequence[str]) -> str:
    """A context as a key. Several labels are written as a line of CSV.

    >>> context_text(["a", "b"]), context_text(["1,5", "x"]), context_text(["1,5"])
    ('a,b', '"1,5",x', '1,5')
    """
    if len(labels) == 1:
        return labels[0]
    quoted = ('"' + text.replace('"', '""') + '"' for text in labels)
    return ",".join(q if {",", '"'} & set(t) else t for t, q in zip(labels, quoted, strict=True))


@kernel(checked=False)
def _count_pairs(records: Floats, pairs: Floats) -> bool:
    """False if a label is missing or past the matrix, or if the sequence changes."""
    for t in range(len(records)):
        if not (0 <= records[t, 0] < len(pairs) and records[t, 1] == records[0, 1]):
            return False
        if t:
            pairs[int(records[t - 1, 0]), int(records[t, 0])] += 1
    return True


@kernel()
def _add_pairs(of: MarkovFamily, row: Floats, records: Floats, pairs: Floats) -> None:
    of.move(row[: of.width()], row)
    x = scratch(2)
    copy(records[0, :2], x)
    of.add(row, x, 1.0)
    for origin in range(len(pairs)):
        for label in range(len(pairs)):
            if pairs[origin, label]:
                row[CONTEXT], x[0] = origin, label
                of.add(row, x, pairs[origin, label])
    row[CONTEXT] = records[-1, 0]


@helper()
def continues(row: Floats, sequence: float) -> bool:
    return bool(row[PHASE] != UNSTARTED and row[SEQUENCE] == sequence)


@helper()
def _or_gap(label: float) -> float:
    return GAP if math.isnan(label) else label


@helper(inline=False)
def _step(row: Floats, order: int, label: float, sequence: float, weight: float) -> None:
    """Count a label under the row's context, unless the weight is 0, and move the context on."""
    context, held = segment(row, CONTEXT, order), int(row[HELD])
    if not continues(row, sequence):
        context.fill(START)
        if row[PHASE] == UNSTARTED:
            row[FIRST_SEQUENCE] = sequence
        row[PHASE], row[SEQUENCE] = ALL_IN_HEAD if row[PHASE] == UNSTARTED else PAST_HEAD, sequence
    if row[PHASE] == ALL_IN_HEAD and held < order:
        row[CONTEXT + order + held], row[CONTEXT + 2 * order + held] = label, weight
        row[HELD] += 1
    else:
        row[PHASE] = PAST_HEAD
    _count(row[CONTEXT + 3 * order :], context, label, weight)


@helper()
def _count(counts: Floats, context: Floats, label: float, weight: float) -> None:
    """Add a weight to one transition, or take it back, and push the label into the context."""
    known = weight != 0 and label != GAP
    for earlier in context:
        known &= earlier != GAP
    if known:
        cell = STEPS
        for i in range(len(context) + 1):
            cell = table.tally(counts, cell, context[i] if i < len(context) else label, weight)
            if weight < 0 and table.count(counts, cell) < -weight * _ROUNDING:
                counts[table.EMPTY + table.CELL * cell + table.COUNT] = 0
    for i in range(len(context) - 1):
        context[i] = context[i + 1]
    context[len(context) - 1] = label


@helper(inline=False)
def _merge(row: Floats, other: Floats, order: int, consecutive: bool) -> None:
    if other[PHASE] == UNSTARTED:
        return
    table_at, sequence = CONTEXT + 3 * order, other[FIRST_SEQUENCE]
    table.merge(row[table_at:], other[table_at:])
    row[WEIGHT] += other[WEIGHT]
    if row[PHASE] == UNSTARTED:
        copy(other[PHASE:table_at], row[PHASE:])
        return
    if consecutive and continues(row, sequence):
        # The head of `other` was counted as the start of a sequence: move it to its true context.
        assumed = scratch(order)
        assumed.fill(START)
        for at in range(CONTEXT + order, CONTEXT + order + int(other[HELD])):
            _count(row[table_at:], assumed, other[at], -other[at + order])
            _step(row, order, other[at], sequence, other[at + order])
        if other[PHASE] == ALL_IN_HEAD:
            return
    row[PHASE], row[SEQUENCE] = PAST_HEAD, other[SEQUENCE]
    copy(other[CONTEXT : CONTEXT + order], row[CONTEXT:])
