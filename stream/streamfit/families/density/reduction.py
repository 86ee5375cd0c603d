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
from streamfit.families.family import WEIGHT
from streamfit.families.multivariate import ORIGIN
from streamfit.families.triangles import triangle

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
        costs, groups = np.empty(count), np.empty(count, np.int64)
        _price(cells.table, 1 / resolution, partners, costs)
        if (is_vast := cells.weights > cells.weights.sum() / 4).any():  # only ties gather so much
            costs[is_vast | is_vast[partners]] = math.inf
        # Pairs overlap, so ask for more than are needed, but never reach into the dear ones.
        tried = min(2 * (count - capacity) + capacity // 16, count // 2)
        chosen = costs.argpartition(tried)[:tried]
        _pair(chosen[costs[chosen].argsort()], partners, groups)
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


@helper(simd=True)
def _to_harms(scatters: Floats, weights: Floats) -> None:
    """Replace each cell's scatter by its harm: its weight times the square root of its width.

    Cells then crowd as density^(2/3) in one field. With the usual squared width, a heavy tail
    would take them all from the peak; with no regard to width, the tails would get none.
    """
    for i in range(len(scatters)):
        scatters[i] = weights[i] * math.sqrt(math.sqrt(scatters[i] / weights[i]))


@kernel(checked=False)
def _price(table: Floats, scales: Floats, partners: Ints, costs: Floats) -> None:
    """The harm that merging each cell with its partner would add."""
    (count, width), d = table.shape, len(scales)
    scatters, merged, totals = scratch(count), scratch(count), scratch(count)
    for i in range(count):
        cell, scatters[i] = segment(table, i * width, width), 0.0
        for field in range(d):
            scatters[i] += cell[ORIGIN + 2 * d + triangle(field) + field] * scales[field] ** 2
    for i in range(count):
        cell, other = segment(table, i * width, width), segment(table, partners[i] * width, width)
        square, totals[i] = 0.0, cell[WEIGHT] + other[WEIGHT]
        for field in range(d):
            square += ((cell[ORIGIN + field] - other[ORIGIN + field]) * scales[field]) ** 2
        between = cell[WEIGHT] / totals[i] * other[WEIGHT] * square
        merged[i], costs[i] = scatters[i] + scatters[partners[i]] + between, cell[WEIGHT]
    _to_harms(scatters, costs)
    _to_harms(merged, totals)
    for i in range(count):
        costs[i] = merged[i] - scatters[i] - scatters[partners[i]]


@kernel(checked=False)
def _pair(chosen: Ints, partners: Ints, groups: Ints) -> None:
    """Group each chosen cell with its partner, if both are still free, and number the groups."""
    taken = scratch(len(groups))
    for i in range(len(groups)):
        taken[i], groups[i] = 0, i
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
