"""The fast way in for records of one field: bins that are found by arithmetic, not by a search.

The line is cut into even steps, a fraction of a bandwidth wide, and each step into even bins: the
more of them, the more weight it has had. A bin takes only about as much weight as the cells so far
predict for it. Records beyond that, or off the grid, are news, and are held exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats, Ints, Mask
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.quads import quad, quad_of, store
from streamfit.compiled.vector import least
from streamfit.families.density.cells import Cells, cell_width, write_narrow

# A grid is a header, its steps and its bins; or no numbers at all. A step is the straight line from
# a place to the number of its bin. While the cells are exact, TIES_ONLY keeps them so: a bin then
# takes only records equal to its anchor. So does a bin whose allowance is negated, which keeps a
# common value pure: whether the quartiles are equal decides the bandwidth. Sums are about the
# anchor.
START, STEPS_PER_UNIT, STEPS, TIES_ONLY = range(4)
HEADER = 4
INTERCEPT, SLOPE = range(2)
STEP = 2
ANCHOR, ALLOWANCE, WEIGHT, SUM, SQUARES = range(5)
BIN = 5
_STEPS_PER_BANDWIDTH = 3
_MOST_STEPS = 4096
# Extra bins, spread evenly from one share of the weight to another. They crowd about the quartiles,
# since an error in those is an error in the bandwidth, and so in the density everywhere.
_EXTRA_BINS = ((0.0, 1.0, 520.0), (0.23, 0.27, 100.0), (0.73, 0.77, 100.0))
_MOSTLY = 0.8  # the share of a bin that ties must have, to keep it to themselves
_REACHED = (1e-4, 1 - 1e-4)  # the shares of the weight between which the grid lies


class Ruler(NamedTuple):
    """A grid's header, in variables that a loop need not read again after each count."""

    start: float
    steps_per_unit: float
    steps: float
    bins_at: int
    ties_only: bool


def laid_over(cells: Cells, median: float, bandwidth: float) -> Floats:
    """An empty grid for some cells, which are in order. It takes nothing until told to `expect`."""
    step = bandwidth / _STEPS_PER_BANDWIDTH
    means, ranks = cells.means[:, 0].copy(), cells.weights.cumsum()
    low, high = (means[ranks.searchsorted(share * ranks[-1])] for share in _REACHED)
    start = max(low, median - step * _MOST_STEPS / 2)
    steps = int(min(_MOST_STEPS, max(high - start, 0) / step + 1))
    lines = np.empty((steps, STEP))
    bins = _draw_lines(means, ranks, start, step, lines) + 1  # the last is all that is off the grid
    grid = np.concatenate([np.zeros(HEADER), lines, np.zeros(BIN * bins)], axis=None)
    grid[START], grid[STEPS_PER_UNIT], grid[STEPS] = start, 1 / step, steps
    return grid


def expect(grid: Floats, cells: Cells, times: float) -> None:
    """Let an empty grid take so many times the weight of these cells, where they lie."""
    grid[TIES_ONLY] = cells.is_exact
    variances = cells.scatters[:, 0] / cells.weights
    _allow(grid, times * cells.weights, cells.means[:, 0].copy(), variances, cells.are_ties)


def pooled_by_bin(grid: Floats, cells: Cells) -> Cells:
    """Pool the cells, which are in order, of each bin. Ties and cells off the grid stay apart."""
    bins = np.empty(len(cells), np.int64)
    _locate_all(grid, cells.means[:, 0].copy(), bins)
    may_pool = (bins != len(grid) - BIN) & ~cells.are_ties
    return cells.pooled_runs((bins[1:] == bins[:-1]) & may_pool[1:] & may_pool[:-1])


@helper(checked=False)
def ruler_of(grid: Floats) -> Ruler:
    bins_at = HEADER + STEP * int(grid[STEPS])
    return Ruler(grid[START], grid[STEPS_PER_UNIT], grid[STEPS], bins_at, grid[TIES_ONLY] != 0)


@helper(checked=False)
def locate(grid: Floats, ruler: Ruler, x: float) -> int:
    """Where in the grid the bin of a value starts."""
    return _bin_at(grid, ruler, _place_of(ruler, x))


@helper(checked=False, inline=False)
def locate_all(grid: Floats, ruler: Ruler, values: Floats, bins: Ints) -> None:
    """`locate` many values. The first loop, which reads no step, vectorises."""
    places = scratch(len(values))
    for i in range(len(values)):
        places[i] = _place_of(ruler, values[i])
        bins[i] = _step_at(ruler, places[i])
    for i in range(len(values)):
        bins[i] = _bin_in(grid, ruler, bins[i], places[i])


@helper(checked=False)
def take(grid: Floats, ruler: Ruler, at: int, x: float, weight: float) -> bool:
    """Count a record in the bin that `locate` gave, or return False."""
    sums = segment(grid, at, BIN)
    gap = x - sums[ANCHOR]
    if sums[WEIGHT] >= sums[ALLOWANCE]:
        if gap != 0 or sums[WEIGHT] >= -sums[ALLOWANCE]:
            return False
    elif ruler.ties_only and gap != 0:
        return False
    added = quad_of(0.0, weight, weight * gap, weight * gap * gap)  # one store, in place of three
    store(sums, ALLOWANCE, quad(sums, ALLOWANCE) + added)
    return True


def as_cells(grid: Floats, record_weight: float) -> Cells:
    """The bins that hold records. Each is narrow enough for its mean to be its witness."""
    bins = grid[ruler_of(grid).bins_at :].reshape(-1, BIN)
    table = np.zeros((len(bins), cell_width(1)))
    return Cells(table[: _write_cells(bins, record_weight, table)], 1)


@kernel(checked=False)
def _write_cells(bins: Floats, record_weight: float, table: Floats) -> int:
    count = 0
    for i in range(len(bins)):
        weight = bins[i, WEIGHT]
        if weight > 0:
            shift = bins[i, SUM] / weight
            scatter = bins[i, SQUARES] - bins[i, SUM] * shift
            scatter = scatter if scatter > 1e-12 * bins[i, SQUARES] else 0.0  # or only rounding
            mean = bins[i, ANCHOR] + shift
            cell = segment(table, count * table.shape[1], table.shape[1])
            write_narrow(cell, weight, mean, scatter, min(weight, record_weight))
            count += 1
    return count


@kernel(checked=False)
def _draw_lines(means: Floats, ranks: Floats, start: float, step: float, lines: Floats) -> int:
    """Give each step one bin and its share of the extra ones. Returns how many that makes."""
    passed, first, left_off = 0, 0, 0.0
    for edge in range(len(lines) + 1):
        while passed < len(means) and means[passed] < start + step * edge:
            passed += 1
        extra = _extra_bins(ranks[passed - 1] / ranks[-1] if passed else 0.0)
        if edge == 0:
            left_off = extra
            continue
        count = edge + int(extra - left_off) - first
        lines[edge - 1, INTERCEPT], lines[edge - 1, SLOPE] = first - count * (edge - 1), count
        first += count
    return first


@helper()
def _extra_bins(share: float) -> float:
    """Those below a share of the weight."""
    extra = 0.0
    for low, high, count in _EXTRA_BINS:
        extra += count * min(max((share - low) / (high - low), 0.0), 1.0)
    return extra


@helper()
def _place_of(ruler: Ruler, x: float) -> float:
    """In steps. All that lies off the grid is put at its end, where the last bin starts."""
    place = (x - ruler.start) * ruler.steps_per_unit
    return place if (place >= 0) & (place < ruler.steps) else ruler.steps


@helper()
def _step_at(ruler: Ruler, place: float) -> int:
    return HEADER + STEP * int(np.int32(least(place, ruler.steps - 1)))


@helper(checked=False)
def _bin_in(grid: Floats, ruler: Ruler, step_at: int, place: float) -> int:
    step = segment(grid, step_at, STEP)
    return ruler.bins_at + BIN * int(step[INTERCEPT] + step[SLOPE] * place)


@helper(checked=False)
def _bin_at(grid: Floats, ruler: Ruler, place: float) -> int:
    return _bin_in(grid, ruler, _step_at(ruler, place), place)


@kernel(checked=False)
def _locate_all(grid: Floats, values: Floats, bins: Ints) -> None:
    locate_all(grid, ruler_of(grid), values, bins)


@kernel(checked=False)
def _allow(
    grid: Floats, allowances: Floats, means: Floats, variances: Floats, are_ties: Mask
) -> None:
    """Share each cell's allowance among the bins that it covers, and anchor them."""
    ruler, end = ruler_of(grid), grid[STEPS] - 1e-6
    for i in range(len(means)):
        place = (means[i] - grid[START]) * grid[STEPS_PER_UNIT]
        reach = 2 * math.sqrt(variances[i]) * grid[STEPS_PER_UNIT]
        if not (0 <= place < end and reach < _MOST_STEPS):
            continue
        first = _bin_at(grid, ruler, max(place - reach, 0.0))
        last = _bin_at(grid, ruler, min(place + reach, end))
        allowance = allowances[i] * BIN / (last - first + BIN)
        for at in range(first, last + BIN, BIN):
            sums = segment(grid, at, BIN)
            if allowance > sums[ALLOWANCE]:
                sums[ANCHOR] = means[i]
            sums[ALLOWANCE] += allowance
    for i in range(len(means)):
        if are_ties[i]:
            sums = segment(grid, locate(grid, ruler, means[i]), BIN)
            if allowances[i] > _MOSTLY * sums[ALLOWANCE] > 0:
                sums[ANCHOR], sums[ALLOWANCE] = means[i], -sums[ALLOWANCE]
