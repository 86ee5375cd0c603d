"""The inner loops of Gaussian components.

Statistics are a `MultivariateFamily` row without its factor. Parameters are WEIGHT, LOG_DET, the
mean [d] and three triangles: the covariance, its `cholesky` factor and its inverse. Records are
transposed in chunks, so that vector code runs across them.
"""

import math

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper, view
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.vector import minus
from streamfit.families.family import WEIGHT, copy, has_gap
from streamfit.families.multivariate import ORIGIN, absorb, centre_on, dot
from streamfit.families.special import LOG_2PI
from streamfit.families.triangles import cholesky, triangle, whitened_square

LOG_DET, MEAN = 1, 2
COVARIANCE, FACTOR, PRECISION = 0, 1, 2
FLOOR = 1e-6  # the least variance of a field given the earlier ones, as a share of its spread²
_CONDITION = 1e-12  # and as a share of its own variance, below which is rounding error
_CHUNK = 256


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
def fill_in(row: Floats, gaps: Floats, share: float, scatter: Floats) -> tuple[int, float]:
    """Replace each NaN among a record's gaps from the mean by its expectation given the others.

    With Λ the precision, the missing part M has mean −Λ_MM⁻¹ Λ_MO gaps_O and covariance Λ_MM⁻¹,
    of which `share` is added to `scatter`. Returns the size of M and log det Λ_MM.
    """
    d, count = len(gaps), 0
    precision, missing, pull = part(row, d, PRECISION), scratch(d), scratch(d)
    for i in range(d):
        if math.isnan(gaps[i]):
            missing[count], gaps[i] = i, 0.0
            count += 1
    block, factor = scratch(triangle(count)), scratch(triangle(count))
    for a in range(count):
        i, pull[a] = int(missing[a]), 0.0
        for j in range(d):
            pull[a] += precision[triangle(max(i, j)) + min(i, j)] * gaps[j]
        for b in range(a + 1):
            block[triangle(a) + b] = precision[triangle(i) + int(missing[b])]
    log_det = cholesky(block, factor, count)
    _invert(factor, block, count)
    for a in range(count):
        for b in range(count):
            covariance = block[triangle(max(a, b)) + min(a, b)]
            gaps[int(missing[a])] -= covariance * pull[b]
            if share and b <= a:
                scatter[triangle(int(missing[a])) + int(missing[b])] += share * covariance
    return count, log_det


@helper(checked=False, inline=False)
def distance(row: Floats, x: Floats, d: int) -> tuple[float, float, int]:
    """The squared Mahalanobis distance, log det and number of the fields that are present."""
    gaps, absent, log_det = scratch(d), 0, 0.0
    for i in range(d):
        gaps[i] = x[i] - row[MEAN + i]
    if has_gap(gaps):
        absent, log_det = fill_in(row, gaps, 0.0, gaps)
    if absent == d:
        return 0.0, 0.0, 0
    squared = whitened_square(part(row, d, FACTOR), gaps)
    return squared if squared < math.inf else math.inf, row[LOG_DET] + log_det, d - absent


@helper()
def logpdf(row: Floats, x: Floats, d: int) -> float:
    squared, log_det, present = distance(row, x, d)
    return -(present * LOG_2PI + log_det + squared) / 2


@helper(checked=False, inline=False)
def log_densities(params: Floats, records: Floats, d: int, diagonal: bool, out: Floats) -> None:
    (k, width), (n, columns) = params.shape, records.shape
    fields, whitened = scratch(d * _CHUNK), scratch(d * _CHUNK)
    for start in range(0, n, _CHUNK):
        count = min(_CHUNK, n - start)
        chunk = segment(records, start * columns, count * columns)
        for i in range(d):
            for t in range(count):
                fields[np.uint64(i * _CHUNK + t)] = chunk[np.uint64(t * columns + i)]
        for j in range(k):
            row, logs = segment(params, j * width, width), segment(out, j * n + start, count)
            if not _chunk_log_densities(row, fields, d, diagonal, whitened, logs):
                for t in range(count):
                    if math.isnan(logs[t]):
                        logs[t] = logpdf(row, segment(chunk, t * columns, d), d)


@helper(simd=True)
def _chunk_log_densities(
    row: Floats, fields: Floats, d: int, diagonal: bool, whitened: Floats, logs: Floats
) -> bool:
    """Solve L z = x − mean for a chunk at once. False if a missing value left a NaN in `logs`."""
    count, factor = len(logs), part(row, d, FACTOR)
    logs.fill(-(d * LOG_2PI + row[LOG_DET]) / 2)
    for i in range(d):
        x, z = segment(fields, i * _CHUNK, count), segment(whitened, i * _CHUNK, count)
        line, mean = segment(factor, triangle(i), i + 1), row[MEAN + i]
        for t in range(count):
            z[t] = minus(x[t], mean)
        for j in range(i if diagonal else 0, i, 2):  # two at a time, to store half as often
            other = min(j + 1, i - 1)
            a, b = line[j], line[other] * (other - j)
            u, v = segment(whitened, j * _CHUNK, count), segment(whitened, other * _CHUNK, count)
            for t in range(count):
                z[t] -= a * u[t] + b * v[t]
        pivot = line[i]
        for t in range(count):
            value = z[t] * pivot
            z[t] = value
            logs[t] -= 0.5 * value * value
    return not math.isnan(_total(logs))


@helper(simd=True)
def _total(values: Floats) -> float:
    total = 0.0
    for t in range(len(values)):
        total += values[t]
    return total


@helper(checked=False, inline=False)
def accumulate(
    row: Floats, records: Floats, shares: Floats, d: int, diagonal: bool, stats: Floats
) -> None:
    """Add to one component's statistics the records that have a share in it."""
    n, columns = records.shape
    fields, weighted, weights = scratch(d * _CHUNK), scratch(_CHUNK), scratch(_CHUNK)
    chosen, gaps, offset = scratch(_CHUNK), scratch(d), scratch(d)
    mean, scatter = segment(row, MEAN, d), segment(stats, ORIGIN + 2 * d, triangle(d))
    at = 0
    while at < n:
        count = 0
        while at < n and count < _CHUNK - 32:  # the inner loop then has no branch to mispredict
            end = min(at + _CHUNK - count, n)
            for t in range(at, end):
                share = shares[np.uint64(t)]
                chosen[np.uint64(count)], weights[np.uint64(count)] = t * columns, share
                count += share > 0
            at = end
        used, complete = segment(weights, 0, count), True
        total = _total(used)
        if not total > 0:
            continue
        for i in range(d):
            field, values = segment(fields, i * _CHUNK, count), segment(records, i, n * columns - i)
            for t in range(count):
                field[t] = values[np.uint64(int(chosen[t]))]
            centre_on(field, mean[i])
            offset[i] = dot(used, field) / total
            complete &= not math.isnan(offset[i])
        for t in range(0 if complete else count):
            for i in range(d):
                gaps[i] = fields[i * _CHUNK + t]
            if has_gap(gaps):
                fill_in(row, gaps, weights[t], scatter)
                for i in range(d):
                    fields[i * _CHUNK + t] = gaps[i]
        for i in range(d):
            field = segment(fields, i * _CHUNK, count)
            offset[i] = offset[i] if complete else dot(used, field) / total
            centre_on(field, offset[i])
            for t in range(count):
                weighted[t] = weights[t] * field[t]
            for j in range(i if diagonal else 0, i + 1):
                scatter[triangle(i) + j] += dot(segment(fields, j * _CHUNK, count), weighted)
        absorb(stats, total, mean, offset)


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
