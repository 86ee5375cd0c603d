"""The loops of Gaussian components over many records.

Records are transposed in chunks, so that vector code runs across them. Neighbours that lack the
same fields are a run, and share one solve.
"""

import math

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import helper
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.vector import centre_on, dot, minus
from streamfit.families.components.normal import FACTOR, LOG_DET, MEAN, fill_in, part
from streamfit.families.multivariate import ORIGIN, absorb
from streamfit.families.special import LOG_2PI
from streamfit.families.triangles import triangle

_CHUNK = 256


@helper(checked=False, inline=False)
def log_densities(params: Floats, records: Floats, d: int, diagonal: bool, out: Floats) -> None:
    (k, width), (n, columns) = params.shape, records.shape
    fields, gaps = scratch(d * _CHUNK), scratch(d * _CHUNK)
    absent, changes = scratch(_CHUNK), scratch(_CHUNK)
    for start in range(0, n, _CHUNK):
        count, complete = min(_CHUNK, n - start), True
        chunk = segment(records, start * columns, count * columns)
        for i in range(d):
            for t in range(count):
                fields[np.uint64(i * _CHUNK + t)] = chunk[np.uint64(t * columns + i)]
            complete &= not math.isnan(_total(segment(fields, i * _CHUNK, count)))
        if not complete:
            _find_runs(fields, d, segment(absent, 0, count), changes)
        for j in range(k):
            row, logs = segment(params, j * width, width), segment(out, j * n + start, count)
            _begin(row, fields, d, gaps, logs)
            if not complete:
                _marginalise(row, gaps, d, absent, changes, logs)
            if not _whiten(row, gaps, d, diagonal, logs):
                for t in range(count):
                    logs[t] = -math.inf if math.isnan(logs[t]) else logs[t]


@helper(simd=True)
def _begin(row: Floats, fields: Floats, d: int, gaps: Floats, logs: Floats) -> None:
    """A chunk's gaps from the mean, and the log-density at the mean."""
    logs.fill(-(d * LOG_2PI + row[LOG_DET]) / 2)
    for i in range(d):
        x, z = segment(fields, i * _CHUNK, len(logs)), segment(gaps, i * _CHUNK, len(logs))
        mean = row[MEAN + i]
        for t in range(len(logs)):
            z[t] = minus(x[t], mean)


@helper(checked=False, inline=False)
def _marginalise(
    row: Floats, gaps: Floats, d: int, absent: Floats, changes: Floats, logs: Floats
) -> None:
    """A marginal density is the whole one at the expected values, over their own density."""
    start = 0
    for last in range(len(logs)):
        if changes[last] and absent[last]:
            run, count = segment(gaps, start, len(gaps) - start), last + 1 - start
            log_det = row[LOG_DET] + fill_in(row, run, d, _CHUNK, count, segment(run, 0, 0))
            segment(logs, start, count).fill(-((d - absent[last]) * LOG_2PI + log_det) / 2)
        start = last + 1 if changes[last] else start


@helper(simd=True)
def _whiten(row: Floats, whitened: Floats, d: int, diagonal: bool, logs: Floats) -> bool:
    """Solve L z = gaps in place, and take z²/2 from `logs`. False if overflow left a NaN there."""
    count, factor = len(logs), part(row, d, FACTOR)
    for i in range(d):
        z, line = segment(whitened, i * _CHUNK, count), segment(factor, triangle(i), i + 1)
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
    chosen, offset = scratch(_CHUNK), scratch(d)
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
        if not complete:
            _expect_missing(row, fields, d, used, scatter)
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
def _expect_missing(row: Floats, gaps: Floats, d: int, weights: Floats, scatter: Floats) -> None:
    """Fill in a chunk's missing values, and add what stays unknown of them to the scatter."""
    absent, changes, unknown = scratch(len(weights)), scratch(len(weights)), scratch(triangle(d))
    _find_runs(gaps, d, absent, changes)
    start = 0
    for last in range(len(weights)):
        if changes[last] and absent[last]:
            run, count = segment(gaps, start, len(gaps) - start), last + 1 - start
            fill_in(row, run, d, _CHUNK, count, unknown)
            _add_multiple(scatter, _total(segment(weights, start, count)), unknown)
        start = last + 1 if changes[last] else start


@helper(simd=True)
def _add_multiple(values: Floats, factor: float, others: Floats) -> None:
    for i in range(len(values)):
        values[i] += factor * others[i]


@helper(simd=True)
def _find_runs(fields: Floats, d: int, absent: Floats, changes: Floats) -> None:
    """How many fields each record of a chunk lacks; and a mark where the next lacks others."""
    count = len(absent)
    absent.fill(0.0)
    changes.fill(0.0)
    for i in range(d):
        field, following = (
            segment(fields, i * _CHUNK, count),
            segment(fields, i * _CHUNK + 1, count),
        )
        for t in range(count):
            absent[t] += math.isnan(field[t])
        for t in range(count - 1):
            changes[t] += math.isnan(field[t]) != math.isnan(following[t])
    changes[count - 1] = 1
