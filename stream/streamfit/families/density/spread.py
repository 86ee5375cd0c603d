"""Where the records lie and how widely, from their cells."""

import math
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import kernel
from streamfit.families.density.cells import Cells

_QUARTILES = np.array([0.25, 0.5, 0.75])
_NORMAL_IQR = 1.349  # in standard deviations


class Spread(NamedTuple):
    n: float
    median: Floats
    covariance: Floats  # divides by n − 1
    robust: Floats  # the lesser of the standard deviation and IQR/1.349, unless the IQR is 0

    @property
    def bandwidth(self) -> Floats:
        """Silverman's rule of thumb, for each field."""
        return np.asarray(0.9 * self.robust * self.n ** (-1 / (len(self.median) + 4)))


def measure(cells: Cells, precise: bool) -> Spread:
    """The spread of some cells, in order. It is exact if they are, whether `precise` or not."""
    weights, even = cells.weights.copy(), precise and not cells.is_exact
    quartiles, n = np.empty((cells.d, len(_QUARTILES))), float(weights.sum())
    for field, values in enumerate(cells.means.T.copy()):
        if even:
            reaches = np.sqrt(3 * cells.variances()[:, field])
            quartiles[field] = _even_quartiles(values - reaches, values + reaches, weights / n)
        else:
            order = values.argsort() if cells.d > 1 else slice(None)
            _quartiles(values[order], weights[order], n, quartiles[field])
    low, median, high = quartiles.T
    if cells.d > 1:
        high = np.where([_is_mostly_tied(field, weights) for field in cells.witnesses.T], low, high)
    gaps = cells.means - median
    gaps -= weights @ gaps / n
    scatter = (gaps.T * weights) @ gaps + cells.scatter()
    covariance = scatter / (n - 1 if n > 1 else math.nan)
    between = np.where((high > low) & (n > 1), (high - low) / _NORMAL_IQR, np.nan)
    robust = np.fmin(np.sqrt(covariance.diagonal()), between)  # whichever is defined
    return Spread(n, median, covariance, robust)


def _is_mostly_tied(witnesses: Floats, weights: Floats) -> bool:
    """Whether a field's quartiles are equal, which cells that mix ties with others cannot show."""
    order, quartiles = witnesses.argsort(), np.empty(len(_QUARTILES))
    _quartiles(witnesses[order], weights[order], float(weights.sum()), quartiles)
    return bool(quartiles[0] == quartiles[-1])


@kernel(checked=False)
def _quartiles(values: Floats, weights: Floats, n: float, quartiles: Floats) -> None:
    """As `numpy.quantile` gives them, of sorted values, with a weight as a number of repeats.

    A value holds from the middle of its first record to the middle of its last.
    """
    for which in range(len(_QUARTILES)):
        rank, i, start = 0.5 + _QUARTILES[which] * (n - 1), 0, 0.0
        while i < len(values) - 1 and start + weights[i] - min(weights[i], 1) / 2 < rank:
            i, start = i + 1, start + weights[i]
        first, quartiles[which] = start + min(weights[i], 1) / 2, values[i]
        if i and rank < first:
            between = (min(weights[i - 1], 1) + min(weights[i], 1)) / 2
            quartiles[which] -= (values[i] - values[i - 1]) * (first - rank) / between


def _even_quartiles(lows: Floats, highs: Floats, shares: Floats) -> Floats:
    """The quartiles of cells that overlap, each taken as an even spread from low to high."""
    ends = np.sort(np.concatenate([lows, highs]))
    return np.array([_even_quantile(lows, highs, shares, ends, level) for level in _QUARTILES])


@kernel(simd=True)
def _even_quantile(
    lows: Floats, highs: Floats, shares: Floats, ends: Floats, level: float
) -> float:
    """Bisect over the ends. Between two of them the distribution function is a straight line."""
    left, right, below, above = 0, len(ends) - 1, 0.0, 1.0
    while right - left > 1:
        middle, share = (left + right) // 2, 0.0
        x = ends[middle]
        for i in range(len(shares)):
            part = (x - lows[i]) / (highs[i] - lows[i])
            share += shares[i] * (1.0 if highs[i] <= x else part if lows[i] < x else 0.0)
        if share < level:
            left, below = middle, share
        else:
            right, above = middle, share
    for i in range(len(shares)):  # points on the right end make a step there, not a slope
        if lows[i] == highs[i] == ends[right]:
            above -= shares[i]
    if above <= level:
        return float(ends[right])
    return float(ends[left] + (ends[right] - ends[left]) * (level - below) / (above - below))
