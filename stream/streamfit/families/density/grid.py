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
from streamfit.compiled.memory import segment
from streamfit.families.density.cells import Cells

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
# The extra bins that lie below each share of the weight. They crowd about the quartiles, since an
# error in those is an error in the bandwidth, and so in the density everywhere.
_SHARES, _EXTRA_BINS = (0, 0.23, 0.27, 0.73, 0.77, 1), (0, 120, 240, 480, 600, 720)
_MOSTLY = 0.8  # the share of a bin that ties must have, to keep it to themselves
_LEFT_OFF = 1e-4  # the share of the weight at each end that the grid need not reach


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
    low, high = means[ranks.searchsorted([_LEFT_OFF * ranks[-1], (1 - _LEFT_OFF) * ranks[-1]])]
    start = max(low, median - step * _MOST_STEPS / 2)
    steps = int(min(_MOST_STEPS, max(high - start, 0) / step + 1))
    edges = np.arange(steps + 1)
    passed = means.searchsorted(start + step * edges)
    extra = np.interp(ranks[passed - 1] * (passed > 0) / ranks[-1], _SHARES, _EXTRA_BINS)
    firsts = edges + np.floor(extra - extra[0])
    # The last bin, which takes nothing, is all that lies off the grid.
    grid = np.zeros(HEADER + STEP * steps + BIN * (int(firsts[-1]) + 1))
    grid[START], grid[STEPS_PER_UNIT], grid[STEPS] = start, 1 / step, steps
    lines = grid[HEADER : HEADER + STEP * steps].reshape(steps, STEP)
    lines[:, SLOPE] = firsts[1:] - firsts[:-1]
    lines[:, INTERCEPT] = firsts[:-1] - lines[:, SLOPE] * edges[:-1]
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
    place = (x - ruler.start) * ruler.steps_per_unit
    return _bin_at(grid, ruler, place) if 0 <= place < ruler.steps else len(grid) - BIN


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
    sums[WEIGHT] += weight
    sums[SUM] += weight * gap
    sums[SQUARES] += weight * gap * gap
    return True


def as_cells(grid: Floats, record_weight: float) -> Cells:
    """The bins that hold records. Each is narrow enough for its mean to be its witness."""
    bins = grid[ruler_of(grid).bins_at :].reshape(-1, BIN)
    anchors, _, weights, sums, squares = bins.take(bins[:, WEIGHT].nonzero()[0], axis=0).T
    shifts = sums / weights
    cells = Cells.of_records((anchors + shifts)[:, None], weights)
    scatters = squares - sums * shifts
    cells.scatters[:, 0] = np.where(scatters > 1e-12 * squares, scatters, 0)  # or only rounding
    cells.witness_weights[:] = np.minimum(weights, record_weight)
    return cells


@helper(checked=False)
def _bin_at(grid: Floats, ruler: Ruler, place: float) -> int:
    """Where the bin at a place on the grid starts. Places are counted in steps."""
    step = segment(grid, HEADER + STEP * int(place), STEP)
    return ruler.bins_at + BIN * int(step[INTERCEPT] + step[SLOPE] * place)


@kernel(checked=False)
def _locate_all(grid: Floats, values: Floats, bins: Ints) -> None:
    ruler = ruler_of(grid)
    for i in range(len(values)):
        bins[i] = locate(grid, ruler, values[i])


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
