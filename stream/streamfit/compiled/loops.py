"""The loops over records and rows, written once for every family.

`slots` says which row each record belongs to. It, and `weights`, may hold one value for all.
A loop that needs Python's help returns where it stopped and the room it wants, and is resumed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamfit.arrays import Codes, Floats, Ints, Mask
from streamfit.compiled import scoring
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import prefetch, segment
from streamfit.families.family import DIGEST, Family, copy, has_gap

DONE, REFRESH = 0, -2  # besides DIGEST, the answers that are not a length
_AHEAD, _ROW_END = 16, 5  # records to look ahead; where a short row ends, maybe on another line
SURPRISE, LOG_TAIL, BLAME, COMPONENT = 0, 1, 2, 3  # the scores of a record


class Rows(NamedTuple):
    """Rows of any length in one heap, which is all zeros past `used[0]`."""

    heap: Floats
    used: Ints
    starts: Ints
    sizes: Ints
    missing: Ints  # for each row, how many records had a missing value


@helper(checked=False)
def _entry(values: Any, i: int) -> Any:
    """Entry `i`, or else the last. An unsigned index needs no test for counting from the end."""
    return values[np.uint64(min(i, len(values) - 1))]


@helper(checked=False)
def _slot(slots: Codes, i: int) -> Any:
    return np.uint32(_entry(slots, i))


@helper(checked=False)
def _fetch_ahead(rows: Rows, slots: Codes, i: int) -> None:
    coming = rows.starts[_slot(slots, i + _AHEAD)]
    prefetch(rows.heap, coming)
    prefetch(rows.heap, coming + _ROW_END)


@helper()
def is_valid(family: Family, x: Floats) -> bool:
    infinite = False
    for i in range(len(x)):
        infinite |= math.isinf(x[i])
    return not infinite and family.accepts(x)


@helper()
def _make_room(family: Family, rows: Rows, slot: int, room: int) -> bool:
    """Move a row to the end of the heap, if there is space for its new length there."""
    end = rows.used[0]
    if room == DIGEST or end + room > len(rows.heap):
        return False
    row = segment(rows.heap, rows.starts[slot], rows.sizes[slot])
    family.move(row, segment(rows.heap, end, room))
    rows.starts[slot], rows.sizes[slot], rows.used[0] = end, room, end + room
    return True


@helper(checked=False)
def add_record(family: Family, rows: Rows, slot: int, x: Floats, weight: float) -> int:
    """Learn a valid record and return DONE, or change nothing and return the room wanted."""
    gap = has_gap(x)
    if weight > 0 and not (gap and family.skips(x)):
        row = segment(rows.heap, rows.starts[slot], rows.sizes[slot])
        room = family.room(row, x)
        if room != len(row):
            if not _make_room(family, rows, slot, room):
                return room
            row = segment(rows.heap, rows.starts[slot], room)
        family.add(row, x, weight)
    if gap:
        rows.missing[slot] += 1
    return DONE


@kernel(checked=False)
def add(
    family: Family, rows: Rows, slots: Codes, records: Floats, weights: Floats, first: int
) -> tuple[int, int]:
    count, columns = len(records), family.columns_in(records)
    for i in range(first, count):
        slot, weight = _slot(slots, i), _entry(weights, i)
        _fetch_ahead(rows, slots, i)
        room = add_record(family, rows, slot, segment(records, i * columns, columns), weight)
        if room != DONE:
            return i, room
    return count, DONE


@kernel(checked=False)
def score_and_add(
    family: Family,
    rows: Rows,
    slots: Codes,
    records: Floats,
    weights: Floats,
    scores: Floats,
    scored: Ints,
    learn: bool,
    first: int,
) -> tuple[int, int]:
    """`add`, scoring each record first. `scored[0]` counts the records that have their scores."""
    count, columns = len(records), family.columns_in(records)
    for i in range(first, count):
        slot, weight = _slot(slots, i), _entry(weights, i)
        _fetch_ahead(rows, slots, i)
        x = segment(records, i * columns, columns)
        if i == scored[0]:
            row = segment(rows.heap, rows.starts[slot], rows.sizes[slot])
            if family.is_stale(row):
                return i, REFRESH
            found = family.scores(row, x)
            scores[SURPRISE, i], scores[LOG_TAIL, i], scores[BLAME, i], scores[COMPONENT, i] = found
            scored[0] += 1
            if not learn:
                family.advance(row, x)
                continue
        room = add_record(family, rows, slot, x, weight)
        if room != DONE:
            return i, room
    return count, DONE


@kernel(checked=False)
def find_invalid(family: Family, records: Floats, invalid: Mask) -> None:
    count, columns = records.shape
    for i in range(count):
        invalid[i] = not is_valid(family, segment(records, i * columns, columns))


@kernel()
def merge(
    family: Family, rows: Rows, slots: Codes, others: Rows, consecutive: bool, first: int
) -> tuple[int, int]:
    for i in range(first, len(slots)):
        slot, other = slots[i], segment(others.heap, others.starts[i], others.sizes[i])
        room = family.room_to_merge(segment(rows.heap, rows.starts[slot], rows.sizes[slot]), other)
        if room != rows.sizes[slot] and not _make_room(family, rows, slot, room):
            return i, room
        row = segment(rows.heap, rows.starts[slot], room)
        if consecutive:
            family.join(row, other)
        else:
            family.merge(row, other)
    return len(slots), DONE


@kernel()
def scale(family: Family, rows: Rows, slots: Codes, factor: float) -> None:
    for slot in slots:
        family.scale(segment(rows.heap, rows.starts[slot], rows.sizes[slot]), factor)


@kernel()
def relabel(family: Family, rows: Rows, count: int, codes: Codes) -> None:
    for slot in range(count):
        family.relabel(segment(rows.heap, rows.starts[slot], rows.sizes[slot]), codes)


def _scoring_loop(score: scoring.Score) -> Callable[..., None]:
    @kernel()
    @scoring.named_after(score)
    def loop(family: Family, rows: Rows, slots: Codes, records: Floats, out: Floats) -> None:
        count, columns = records.shape
        for i in range(count):
            slot = _slot(slots, i)
            row = segment(rows.heap, rows.starts[slot], rows.sizes[slot])
            x = segment(records, i * columns, columns)
            out[i] = score(family, row, x)
            family.advance(row, x)

    return loop


logpdf, surprise = _scoring_loop(scoring.logpdf), _scoring_loop(scoring.surprise)


@kernel(checked=False)
def gather(heap: Floats, starts: Ints, offsets: Ints, packed: Floats) -> None:
    """Copy rows end to end: the one at `starts[i]` fills `offsets[i] : offsets[i + 1]`."""
    for i in range(len(starts)):
        size = offsets[i + 1] - offsets[i]
        copy(segment(heap, starts[i], size), segment(packed, offsets[i], size))
