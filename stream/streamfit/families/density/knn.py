"""The k-nearest-neighbour density estimate (Loftsgaarden and Quesenberry, 1965)."""

import math
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch, segment
from streamfit.errors import UsageError
from streamfit.estimator import Param
from streamfit.families.density import index
from streamfit.families.density.base import Density
from streamfit.families.density.cells import Cells
from streamfit.families.density.spread import Spread
from streamfit.families.density.summary import DensityFamily
from streamfit.families.family import Names

# A point of the index is a record, or one of the stand-ins for a cell: its position [d], its
# weight, and its credit, which is what it counts towards k. The index's setting is k.
_STAND_INS_IN_A_BALL = 16  # at least; fewer would measure their pattern rather than the density
_ROUNDING = 1e-9


class NeighbourFamily(DensityFamily):
    k: int  # 0 for the square root of n
    scaled: bool

    def log_mass(self, tree: Floats, z: Floats, own: float, rest: float) -> float:
        weight, square = _ball(tree, z, max(own, 0.0))
        half = self.d / 2
        log_volume = half * np.log(math.pi * square) - math.lgamma(half + 1)
        return float(np.log(weight) - log_volume)

    def neighbours(self, n: float) -> float:
        return float(self.k or np.maximum(np.rint(np.sqrt(n)), 1))

    def scales(self, spread: Spread) -> Floats:
        """What each field is divided by before distances are taken."""
        usable = (spread.robust > 0) & (spread.robust < math.inf)
        return np.where(usable & self.scaled, spread.robust, 1.0)

    def indexed(self, cells: Cells, spread: Spread, precise: bool) -> Floats:
        k = self.neighbours(spread.n)
        if k > spread.n * (1 + _ROUNDING):
            return index.UNDEFINED
        frame = index.Frame(spread.median, np.diag(1 / self.scales(spread)))
        is_point = np.asarray(~cells.scatters.any(axis=1))
        records, groups, pattern = cells[is_point], cells[~is_point], _pattern(self.d)
        offsets = pattern @ (frame.whitener @ groups.roots()).mT
        stand_ins = (frame(groups.means)[:, None] + offsets).reshape(-1, self.d)
        shares = (groups.weights / len(pattern)).repeat(len(pattern))
        credits = np.minimum(shares, k / _STAND_INS_IN_A_BALL)
        points = np.concatenate(
            [
                np.column_stack([frame(records.means), records.weights, records.weights]),
                np.column_stack([stand_ins, shares, credits]),
            ]
        )
        points = points.take(index.tree_order(points[:, : self.d]), axis=0)
        left_out = np.column_stack([cells.witness_weights * is_point, np.zeros(len(cells))])
        return index.build(cells, frame, k, points, np.zeros((len(points), 0)), left_out)

    def params(self, row: Floats, names: Names) -> dict[str, Any]:
        spread, exact = self.spread(row), self.is_exact(self.cells(row))
        scales = {"scales": self.scales(spread)} if self.d > 1 else {}
        return {"k": self.k or self.neighbours(spread.n), "exact": exact} | scales


@cache
def _pattern(d: int) -> Floats:
    """The stand-ins for a cell of mean 0 and covariance I, as [point, field]: they have both."""
    if d == 1:
        half = np.arange(1.0, 8, 2)[:, None]
    else:  # columns of the discrete cosine transform, which are orthogonal
        count = max(d, 4)
        half = np.cos(np.pi / count * np.outer(np.arange(count) + 0.5, np.arange(d) + 0.5))
    return np.asarray(np.concatenate([half, -half]) / np.sqrt(np.mean(half**2, axis=0)))


@helper(checked=False, inline=False)
def _ball(tree: Floats, z: Floats, left_out: float) -> tuple[float, float]:
    """The weight and the squared radius of the least ball about `z` that holds k records.

    If that many lie on `z` itself, the ball reaches half way to the nearest record that does not.
    """
    d, width, count = len(z), int(tree[index.POINT]), int(tree[index.POINTS])
    squares, weights, credits = scratch(count), scratch(count), scratch(count)  # nearest first
    stack, k = scratch(2 * index.DEPTH), tree[index.SETTING]
    stack[0], stack[1], height = 1, 0, 2
    found, credit, on_z, limit = 0, 0.0, -left_out, math.inf
    enough = k * (1 - _ROUNDING)
    while height:
        height -= 2
        node = int(stack[height])
        if stack[height + 1] > limit:
            continue
        if node < tree[index.LEAVES]:
            height = index.push_children(tree, node, z, stack, height)
            continue
        for number in range(index.first_point(tree, node), index.first_point(tree, node + 1)):
            point, square = segment(tree, int(tree[index.POINTS_AT]) + number * width, width), 0.0
            for i in range(d):
                square += (z[i] - point[i]) ** 2
            if square > limit:
                continue
            if square == 0:
                on_z += point[d]
            else:
                at = found
                while at and squares[at - 1] > square:
                    squares[at], weights[at] = squares[at - 1], weights[at - 1]
                    credits[at], at = credits[at - 1], at - 1
                squares[at], weights[at], credits[at] = square, point[d], point[d + 1]
                found, credit = found + 1, credit + point[d + 1]
            while found > 1 and on_z + credit - credits[found - 1] >= enough:
                found, credit = found - 1, credit - credits[found - 1]
            if found and on_z + credit >= enough:
                limit = squares[found - 1]
    if on_z >= enough or not found:
        return on_z, squares[0] / 4 if found else 0.0
    spare = max(on_z + credit - k, 0.0) / credits[found - 1]  # the share of the last not needed
    weight = on_z - spare * weights[found - 1]
    for i in range(found):
        weight += weights[i]
    return weight, squares[found - 1]


class KNNDensity(Density):
    """The density k / (n · volume of the least ball that holds k records), in bounded memory.

    `k` is the square root of n by default. Distances are Euclidean, after each field is divided
    by its robust spread, unless `scaled` is false.

    >>> knn = KNNDensity(k=2)
    >>> knn.update_many([0, 1, 2, 5])
    >>> round(float(knn.pdf(1.25)), 4)
    0.3333
    """

    name = "knn"
    k, scales = Param[float](), Param[Floats]()

    def __init__(self, k: int | None = None, scaled: bool = True) -> None:
        whole = isinstance(k, Integral) and not isinstance(k, bool)
        if k is not None and not (whole and 0 < k < 2**53):
            raise UsageError(f"k must be a positive whole number, not {k!r:.100}")
        if not isinstance(scaled, bool):
            raise UsageError(f"scaled must be true or false, not {scaled!r:.100}")
        super().__init__(k=k, scaled=scaled)

    def _family(self, dimension: int) -> NeighbourFamily:
        self._check_dimension(dimension)
        return NeighbourFamily(dimension, self.options["k"] or 0, self.options["scaled"])
