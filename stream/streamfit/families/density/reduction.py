"""Bring cells down to a fixed number, by the mergers that blur the density least.

Lengths are measured in `resolution`, about one bandwidth for each field.
"""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.vector import least
from streamfit.families.density.cells import GOLDEN, Cells

_SEEDS = 256  # records of a block that start cells of their own


def reduced(cells: Cells, capacity: int, resolution: Floats) -> Cells:
    """At most `capacity` cells. With one field they must come in order, and stay so."""
    while len(cells) > capacity:
        count = len(cells)
        if cells.d == 1:
            partners = np.arange(1, count + 1)
            partners[-1] = count - 2
        else:
            positions = _positions(cells, cells, resolution)
            partners, _ = _nearest(positions, positions, True)
        costs, variances = np.empty(count), cells.variances() @ resolution**-2
        _price(cells.weights.copy(), cells.means / resolution, variances, partners, costs)
        # Pairs overlap, so ask for more than are needed, but never reach into the dear ones.
        tried = min(2 * (count - capacity) + capacity // 16, count // 2)
        groups = np.arange(count)
        _pair(np.argsort(costs)[:tried], partners, groups)
        cells = cells.pooled(groups)
    return cells


def gathered(cells: Cells, records: Cells, resolution: Floats) -> Cells:
    """Put each record in the nearest cell, once a few far ones have started cells of their own.

    For several fields, this is much less work than leaving all the records to `reduced`.
    """
    if len(records) <= _SEEDS or not len(cells):
        return cells + records
    positions = _positions(records, cells, resolution)
    groups, squares = _nearest(positions, _positions(cells, cells, resolution), False)
    # Seeds are drawn in proportion to weight × distance², as in k-means++, but all at once.
    draws = np.arange(1, len(records) + 1) * GOLDEN % 1
    seeds = np.argsort(-records.weights * squares / draws)[:_SEEDS]
    nearest_seed, seed_squares = _nearest(positions, positions.take(seeds, axis=1), False)
    groups = np.where(seed_squares < squares, len(cells) + nearest_seed, groups)
    _, groups = np.unique(np.append(np.arange(len(cells)), groups), return_inverse=True)
    return (cells + records).pooled(groups)


def _positions(cells: Cells, about: Cells, resolution: Floats) -> Floats:
    """As [field, cell], from the mean of a heavy cell."""
    centre = about.means[about.weights.argmax()]
    return np.ascontiguousarray(((cells.means - centre) / resolution).T)


def _nearest(points: Floats, centres: Floats, same: bool) -> tuple[Ints, Floats]:
    """Each point's nearest centre, not itself if they are the `same`, and the squared distance."""
    nearest, squares = np.empty(points.shape[1], np.int64), np.empty(points.shape[1])
    _find_nearest(points, centres, same, nearest, squares)
    return nearest, squares


@kernel(simd=True)
def _find_nearest(
    points: Floats, centres: Floats, same: bool, nearest: Ints, squares: Floats
) -> None:
    d, count = centres.shape
    distances = scratch(count)
    for i in range(len(nearest)):
        distances.fill(0.0)
        for field in range(d):
            x, line = points[field, i], segment(centres, field * count, count)
            for j in range(count):
                distances[j] += (line[j] - x) * (line[j] - x)
        if same:
            distances[i] = math.inf
        shortest, at = math.inf, 0
        for j in range(count):
            shortest = least(shortest, distances[j])
        for j in range(count):
            at = max(at, j if distances[j] == shortest else 0)
        nearest[i], squares[i] = at, shortest


@helper()
def _blur(variance: float) -> float:
    """The harm, for each record, of a cell of this variance: the square root of its width.

    Cells then crowd as density^(2/3) in one field. With the usual squared width, a heavy tail
    would take them all from the peak; with no regard to width, the tails would get none.
    """
    return math.sqrt(math.sqrt(variance))


@kernel(checked=False)
def _price(
    weights: Floats, means: Floats, variances: Floats, partners: Ints, costs: Floats
) -> None:
    """The harm that merging each cell with its partner would add."""
    for i in range(len(weights)):
        j, square = partners[i], 0.0
        for field in range(means.shape[1]):
            square += (means[i, field] - means[j, field]) ** 2
        total = weights[i] + weights[j]
        mine, theirs = weights[i] / total, weights[j] / total
        merged = mine * variances[i] + theirs * variances[j] + mine * theirs * square
        before = mine * _blur(variances[i]) + theirs * _blur(variances[j])
        costs[i] = total * (_blur(merged) - before)


@kernel(checked=False)
def _pair(chosen: Ints, partners: Ints, groups: Ints) -> None:
    """Group each chosen cell with its partner, if both are still free, and number the groups."""
    taken = scratch(len(groups))
    taken.fill(0.0)
    for i in chosen:
        j = partners[i]
        if i != j and not (taken[i] or taken[j]):  # a cell infinitely far from all is its own
            taken[i] = taken[j] = 1
            groups[max(i, j)] = min(i, j)
    count = 0
    for i in range(len(groups)):
        if groups[i] == i:
            groups[i], count = count, count + 1
        else:
            groups[i] = groups[groups[i]]
