"""The scale of each field, and parameters from which to start EM."""

import math

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.families.components.normal import FLOOR
from streamfit.families.components.protocol import Components

DRAWS = 4  # uniform numbers that `start` takes for each component
_RUNGS, _NOISE = 4, 1000  # so many equal gaps show rounding, and those so much smaller are noise
_BLUR = 0.3  # of a record's weight, shared by all components, so that no label starts impossible


def scales_of(records: Floats, d: int) -> Floats:
    """Each field's spread and grain, as [2, d], from the gaps between its distinct values.

    The spread is the width of the range that the values occupy, about σ for a Gaussian: the number
    of gaps times their upper quartile, over 5. So neither outliers, ties nor the space between
    clusters count. The grain is the step of any rounding. Both are 0 for a field with no values.
    """
    spread, grain = scales = np.zeros((2, d))
    for i in range(d if len(records) else 0):
        values = np.sort(records[:, i])
        gaps = values[1:] - values[:-1]
        gaps = np.sort(gaps[gaps > 0])
        if len(gaps):
            spread[i], grain[i] = len(gaps) * gaps[3 * (len(gaps) - 1) // 4] / 5, _grain(gaps)
        elif not math.isnan(values[0]):
            spread[i] = min(abs(values[0]), 1.0) or 1.0
    return scales


def _grain(gaps: Floats) -> float:
    """The least of some sorted gaps; but where several equal ones dwarf the smaller, those."""
    before, first, later = gaps[:-_RUNGS], gaps[1 : 1 - _RUNGS], gaps[_RUNGS:]
    steps = first[(first > _NOISE * before) & (later < 1.01 * first)]
    return float(steps[-1] if len(steps) else gaps[0])


def blunt_spread(scales: Floats, count: float = math.inf) -> Floats:
    """A spread whose floors leave nothing to gain from a spike, for starts to compete under.

    One on a handful of `count` records, or on one value of a rounded field, has a high
    likelihood and no meaning. At a deviation of 0.4 grains, a density is at most 1 / grain.
    """
    spread, grain = scales
    least = np.maximum(2 * spread / count, 0.4 * grain)
    return np.asarray(np.maximum(spread, least / math.sqrt(FLOOR)))


def joint_spread(one: Floats, other: Floats) -> Floats:
    """The spread for two parts of a stream: the lesser, since too high a floor spoils a fit."""
    return np.where((one > 0) & (other > 0), np.minimum(one, other), one + other)


@helper(allocates=True, checked=False)
def start(
    components: Components,
    records: Floats,
    weights: Floats,
    spread: Floats,
    draws: Floats,
    stats: Floats,
    params: Floats,
) -> None:
    """Overwrite `stats` and `params` with a fit to k-means clusters. `draws` is [k, DRAWS]."""
    shares = clusters(records, weights, spread, components.is_nominal(), draws)
    stats.fill(0.0)
    params.fill(0.0)
    components.prime(records, shares, spread, params)
    components.accumulate(params, records, shares, stats)
    components.maximise(stats, spread, params)


@helper(allocates=True, checked=False)
def clusters(
    records: Floats, weights: Floats, spread: Floats, nominal: bool, draws: Floats
) -> Floats:
    """Shares [k, n] from greedy k-means++ (Arthur and Vassilvitskii, 2007) and Lloyd's steps."""
    k, n, d = len(draws), len(records), len(spread)
    fields = _standardised(records, weights, spread, nominal, draws[0, 1] < 0.5)
    centres, nearest, trial = np.empty((k, d)), np.empty(n), np.empty(n)
    nearest.fill(1.0)
    owner = np.zeros(n, np.int64)
    for j in range(k):
        total, least, best = _capped_sum(nearest, nearest, weights), math.inf, 0
        for attempt in range(DRAWS if j else 1):
            t, rest = 0, draws[j, attempt] * total - nearest[0] * weights[0]
            while rest >= 0 and t < n - 1:
                t += 1
                rest -= nearest[t] * weights[t]
            for i in range(d):
                centres[j, i] = fields[i, t]
            _distances(fields, centres[j], nominal, trial)
            cost = _capped_sum(trial, nearest, weights)
            if cost < least:
                least, best = cost, t
        for i in range(d):
            centres[j, i] = fields[i, best]
        _claim(fields, centres[j], nominal, j, trial, nearest, owner)
    for _ in range(0 if nominal else 2):
        _recentre(fields, weights, owner, centres)
        for j in range(k):
            _claim(fields, centres[j], nominal, j, trial, nearest, owner)
    shares, blur = np.empty((k, n)), _BLUR if nominal else 0.0
    for j in range(k):
        for t in range(n):
            shares[j, t] = weights[t] * ((1 - blur) * (owner[t] == j) + blur / k)
    return shares


@helper(allocates=True, checked=False)
def _standardised(
    records: Floats, weights: Floats, spread: Floats, nominal: bool, robust: bool
) -> Floats:
    """Fields [d, n] in units of their spread or deviation. A missing number is at the mean."""
    fields = np.empty((len(spread), len(records)))
    for i in range(len(spread)):
        origin, weight, total, squares = math.inf, 1e-300, 0.0, 0.0
        for t in range(len(records)):  # subtracting the value nearest 0 costs no other its digits
            origin = records[t, i] if abs(records[t, i]) < abs(origin) else origin
        for t in range(len(records)):
            if not math.isnan(records[t, i]):
                gap = records[t, i] - origin
                weight, total = weight + weights[t], total + weights[t] * gap
                squares += weights[t] * gap * gap
        shift = total / weight
        scale = spread[i] if robust else math.sqrt(max(squares / weight - shift * shift, 0.0))
        inverse = 1 / scale if scale > 0 else 1.0
        for t in range(len(records)):
            value = records[t, i] if nominal else (records[t, i] - origin) * inverse
            fields[i, t] = (-1.0 if nominal else shift * inverse) if math.isnan(value) else value
    return fields


@helper(simd=True)
def _distances(fields: Floats, centre: Floats, nominal: bool, out: Floats) -> None:
    """Squared distances; between labels, 1 for each field that differs."""
    out.fill(0.0)
    most = 1.0 if nominal else 1e200
    for i in range(len(fields)):
        field, middle = fields[i], centre[i]
        for t in range(len(out)):
            squared = (field[t] - middle) * (field[t] - middle)
            out[t] += squared if squared < most else most


@helper(simd=True)
def _capped_sum(values: Floats, caps: Floats, weights: Floats) -> float:
    total = 0.0
    for t in range(len(values)):
        total += weights[t] * (values[t] if values[t] < caps[t] else caps[t])
    return total


@helper(checked=False, inline=False)
def _claim(
    fields: Floats,
    centre: Floats,
    nominal: bool,
    j: int,
    trial: Floats,
    nearest: Floats,
    owner: np.ndarray,
) -> None:
    """Give centre j the records that are nearer to it than to the earlier centres."""
    _distances(fields, centre, nominal, trial)
    for t in range(len(trial)):
        nearer = (j == 0) | (trial[t] < nearest[t])
        nearest[t], owner[t] = trial[t] if nearer else nearest[t], j if nearer else owner[t]


@helper(allocates=True, checked=False)
def _recentre(fields: Floats, weights: Floats, owner: np.ndarray, centres: Floats) -> None:
    k, d = centres.shape
    sums = np.zeros((k, d + 1))
    for t in range(len(owner)):
        sums[owner[t], d] += weights[t]
        for i in range(d):
            sums[owner[t], i] += weights[t] * fields[i, t]
    for j in range(k):
        for i in range(d if sums[j, d] > 0 else 0):
            centres[j, i] = sums[j, i] / sums[j, d]
