"""One Gaussian component: its parameters, its M-step, and one record's density.

Statistics are a `MultivariateFamily` row without its factor. Parameters are WEIGHT, LOG_DET, the
mean [d] and three triangles: the covariance, its `cholesky` factor and its inverse.
"""

import math

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, view
from streamfit.compiled.memory import scratch, segment
from streamfit.families.family import WEIGHT, copy
from streamfit.families.multivariate import ORIGIN
from streamfit.families.special import LOG_2PI
from streamfit.families.triangles import cholesky, triangle, whitened_square

LOG_DET, MEAN = 1, 2
COVARIANCE, FACTOR, PRECISION = 0, 1, 2
FLOOR = 1e-6  # the least variance of a field given the earlier ones, as a share of its spread²
_CONDITION = 1e-12  # and as a share of its own variance, below which is rounding error


@view
def part(row: Floats, d: int, which: int) -> Floats:
    return segment(row, MEAN + d + which * triangle(d), triangle(d))


@helper(checked=False, inline=False)
def factorise(row: Floats, spread: Floats) -> None:
    """Raise the covariance to its floors, and fill in all that follows from it."""
    d, log_det = len(spread), 0.0
    covariance, factor = part(row, d, COVARIANCE), part(row, d, FACTOR)
    for i in range(d):
        line, variance = segment(factor, triangle(i), i + 1), covariance[triangle(i) + i]
        copy(segment(covariance, triangle(i), i), line)
        rest = variance - whitened_square(factor, segment(line, 0, i))
        floor = max(FLOOR * spread[i] ** 2 if spread[i] else 1.0, _CONDITION * variance, 1e-300)
        if not rest > floor:
            covariance[triangle(i) + i], rest = variance - rest + floor, floor
        line[i] = 1 / math.sqrt(rest)
        log_det += math.log(rest)
    row[LOG_DET] = log_det
    _invert(factor, part(row, d, PRECISION), d)


@helper(checked=False, inline=False)
def _invert(factor: Floats, inverse: Floats, size: int) -> None:
    """The inverse of L Lᵀ, from its last row up (Takahashi's recurrence)."""
    for j in range(size - 1, -1, -1):
        pivot = factor[triangle(j) + j]
        for i in range(size - 1, j - 1, -1):
            rest = pivot if i == j else 0.0
            for m in range(j + 1, size):
                rest -= factor[triangle(m) + j] * inverse[triangle(max(i, m)) + min(i, m)]
            inverse[triangle(i) + j] = rest * pivot


@helper(checked=False, inline=False)
def fill_in(row: Floats, gaps: Floats, d: int, stride: int, count: int, unknown: Floats) -> float:
    """In records that lack the same fields, put each one's expectation given the other fields.

    Field i of record t, less the mean, is `gaps[i * stride + t]`. With Λ the precision, the missing
    part M has mean −Λ_MM⁻¹ Λ_MO gaps_O and covariance Λ_MM⁻¹. That goes into the triangle
    `unknown`, whose other entries become 0. Returns log det Λ_MM.
    """
    precision, missing, pull, m = part(row, d, PRECISION), scratch(d), scratch(d), 0
    for i in range(d):
        missing[m] = i
        m += math.isnan(gaps[i * stride])
    if m == d:
        for i in range(d):
            segment(gaps, i * stride, count).fill(0.0)
        copy(segment(part(row, d, COVARIANCE), 0, len(unknown)), unknown)
        return float(-row[LOG_DET])
    lines, block, factor = scratch(m * d), scratch(triangle(m)), scratch(triangle(m))
    for a in range(m):
        i = int(missing[a])
        segment(gaps, i * stride, count).fill(0.0)
        for j in range(d):
            lines[np.uint64(a * d + j)] = precision[_entry(i, j)]
        for b in range(a + 1):
            block[_entry(a, b)] = precision[_entry(i, int(missing[b]))]
    log_det = cholesky(block, factor, m)
    _invert(factor, block, m)
    for t in range(count):
        for a in range(m):
            total = 0.0
            for j in range(d):
                total += lines[np.uint64(a * d + j)] * gaps[np.uint64(j * stride + t)]
            pull[np.uint64(a)] = total
        for a in range(m):
            total = 0.0
            for b in range(m):
                total -= block[_entry(a, b)] * pull[np.uint64(b)]
            gaps[np.uint64(int(missing[a]) * stride + t)] = total
    unknown.fill(0.0)
    for a in range(m if len(unknown) else 0):
        for b in range(a + 1):
            unknown[_entry(int(missing[a]), int(missing[b]))] = block[_entry(a, b)]
    return log_det


@helper()
def _entry(i: int, j: int) -> np.uint64:
    return np.uint64(triangle(max(i, j)) + min(i, j))


@helper(checked=False, inline=False)
def distance(row: Floats, x: Floats, d: int) -> tuple[float, float, int]:
    """The squared Mahalanobis distance, log det and number of the fields that are present."""
    gaps, absent, log_det = scratch(d), 0, row[LOG_DET]
    for i in range(d):
        gaps[i] = x[i] - row[MEAN + i]
        absent += math.isnan(gaps[i])
    if absent == d:
        return 0.0, 0.0, 0
    if absent:
        log_det += fill_in(row, gaps, d, 1, 1, segment(gaps, 0, 0))
    squared = whitened_square(part(row, d, FACTOR), gaps)
    return squared if squared < math.inf else math.inf, log_det, d - absent


@helper()
def logpdf(row: Floats, x: Floats, d: int) -> float:
    squared, log_det, present = distance(row, x, d)
    return -(present * LOG_2PI + log_det + squared) / 2


@helper(checked=False, inline=False)
def maximise(stats: Floats, spread: Floats, diagonal: bool, row: Floats) -> None:
    d, weight = len(spread), stats[WEIGHT]
    row[WEIGHT] = weight
    if weight > 0:
        covariance, scatter = part(row, d, COVARIANCE), segment(stats, ORIGIN + 2 * d, triangle(d))
        for i in range(d):
            row[MEAN + i] = stats[ORIGIN + i] + stats[ORIGIN + d + i]
            for j in range(i + 1):
                at = triangle(i) + j
                covariance[at] = 0.0 if diagonal and j < i else scatter[at] / weight
        factorise(row, spread)


@helper(checked=False, inline=False)
def prime(records: Floats, shares: Floats, spread: Floats, row: Floats) -> None:
    """Independent fields with the moments of the values present, if need be in other components."""
    d = len(spread)
    for i in range(d):
        weight = total = squares = 0.0
        origin, most = 0.0, -1.0
        for t in range(len(records)):
            if shares[t] > most and not math.isnan(records[t, i]):
                origin, most = records[t, i], shares[t]
        for t in range(len(records)):
            gap, share = records[t, i] - origin, shares[t] if most > 0 else 1.0
            if not math.isnan(gap):
                weight, total = weight + share, total + share * gap
                squares += share * gap * gap
        shift = total / weight if weight else 0.0
        row[MEAN + i] = origin + shift
        part(row, d, COVARIANCE)[triangle(i) + i] = squares / weight - shift**2 if weight else 0.0
    factorise(row, spread)
