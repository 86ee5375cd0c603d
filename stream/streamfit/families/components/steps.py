"""What rounds of EM share, log-densities for Python, and the order of components."""

import math

import numpy as np

from streamfit.arrays import Floats, Ints
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import scratch, segment
from streamfit.compiled.vector import exp_of_negative
from streamfit.families.components.protocol import Components
from streamfit.families.family import WEIGHT

IMPOSSIBLE = -1e30  # stands in for a log-density of −∞, so that sums and differences stay defined
_NEGLIGIBLE = -24.0  # a component this far behind the best gets no share, and so costs no work
_UNLIKE = 0.3  # an overlap (Bhattacharyya coefficient) that says nothing of identity
_LOG_2 = math.log(2)


@helper(simd=True)
def to_shares(logs: Floats, log_weights: Floats, weights: Floats, best: Floats) -> float:
    """Turn log-densities [k, n] into a mixture's shares, and return its weighted log-likelihood.

    `best` gets each record's greatest joint log-density. A record that is IMPOSSIBLE in every
    component is shared equally. Keep n to a few thousand.
    """
    k, n = logs.shape
    totals, log_likelihood = scratch(n), 0.0
    best.fill(IMPOSSIBLE)
    totals.fill(0.0)
    for j in range(k):
        line, log_weight = logs[j], log_weights[j]
        for t in range(n):
            joint = line[t] + log_weight
            joint = joint if joint > IMPOSSIBLE else IMPOSSIBLE
            line[t], best[t] = joint, joint if joint > best[t] else best[t]
    for j in range(k):
        line = logs[j]
        for t in range(n):
            behind = line[t] - best[t]
            share = exp_of_negative(behind if behind > _NEGLIGIBLE else -300.0)
            line[t], totals[t] = share, totals[t] + share
    for t in range(n):
        log_likelihood += weights[t] * (best[t] + _log_of_total(totals[t]))
        totals[t] = weights[t] / totals[t]
    for j in range(k):
        line = logs[j]
        for t in range(n):
            line[t] *= totals[t]
    return log_likelihood


@helper(simd=True)
def _log_of_total(total: float) -> float:
    """log x for 1 ≤ x ≤ 1024, in a form that vectorises: halvings, then the series of atanh."""
    halvings = 0.0
    for step, power in ((32.0, 5.0), (8.0, 3.0), (2.0, 1.0), (2.0, 1.0)):
        large = total >= step * 0.7
        total, halvings = total * (1 / step if large else 1.0), halvings + (power if large else 0.0)
    z, series = (total - 1) / (total + 1), 0.0
    for odd in (17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0):
        series = series * (z * z) + 1 / odd
    return 2 * z * series + halvings * _LOG_2


@helper(simd=True)
def overshoot(values: Floats, last: Floats, crawled: int) -> None:
    """Carry an E-step's results on past their change from the `last`, but not below their half.

    Where components overlap, EM crawls. This is Nesterov's momentum, which grows with the rounds
    that have `crawled` in a row; the first only fills in `last`. Shares that are carried on still
    give valid parameters, whatever the family.
    """
    flat, momentum = segment(values, 0, values.size), (crawled - 1) / (crawled + 1)
    for i in range(len(flat)):
        value = flat[i]
        beyond = value + momentum * (value - last[i]) if crawled > 1 else value
        flat[i], last[i] = beyond if beyond > value / 2 else value / 2, value


@helper()
def is_crawling(gain: float, last_gain: float) -> bool:
    return gain > max(0.3 * last_gain, 0.0)


@kernel()
def _log_densities(components: Components, params: Floats, records: Floats, out: Floats) -> None:
    components.log_densities(params, records, out)


def log_densities(components: Components, params: Floats, records: Floats) -> Floats:
    """[k, n], for Python."""
    out = np.empty((len(params), len(records)))
    _log_densities(
        components.packed, np.array(params, order="C"), np.array(records, order="C"), out
    )
    return out


@kernel(checked=False)
def _accumulate(
    components: Components, params: Floats, records: Floats, shares: Floats, stats: Floats
) -> None:
    components.accumulate(params, records, shares, stats)


def accumulated(components: Components, params: Floats, records: Floats, shares: Floats) -> Floats:
    """The statistics of records of numbers, for Python."""
    stats = np.zeros((len(params), components.widths()[0]))
    params, records, shares = map(np.ascontiguousarray, (params, records, shares))
    _accumulate(components.packed, params, records, shares, stats)
    return stats


def distances(components: Components, params: Floats, others: Floats, records: Floats) -> Floats:
    """The Bhattacharyya distance [i, j] from `params[i]` to `others[j]`.

    It is estimated on records, which should cover both, so it needs only log-densities. Components
    that lie far from them all meet in one imagined record, and so are like only each other.
    """
    logs = log_densities(components, np.concatenate([params, others]), records)
    behind = np.maximum(logs - logs.max(axis=0, initial=-1e300), -600)
    roots = np.exp(np.column_stack([behind, np.full(len(logs), -200)]) / 2)
    products = roots @ roots.T
    k, lengths = len(params), np.sqrt(products.diagonal())
    return np.asarray(-np.log(products[:k, k:] / lengths[:k, None] / lengths[k:]))


def matching(components: Components, params: Floats, others: Floats, records: Floats) -> Ints:
    """The order in which `others[order]` lines up with `params`, so that most weight stays put.

    Those that are like none of `params` take the places left in `rising` order, and not by chance.
    """
    costs = distances(components, params, others, records)
    nearest = costs.argmin(axis=1)
    if len(set(nearest.tolist())) == len(nearest):
        return np.asarray(nearest)
    from scipy.optimize import linear_sum_assignment

    shares = params[:, WEIGHT, None] / params[:, WEIGHT].sum() + 1e-3
    kept = shares * np.maximum(np.exp(-costs) - _UNLIKE, 0)
    in_order = np.outer(np.arange(len(params)), rising(components, others, records).argsort())
    return np.asarray(linear_sum_assignment(kept + 1e-9 * in_order, maximize=True)[1], np.int64)


def rising(components: Components, params: Floats, records: Floats) -> Ints:
    """The order in which components have rising values of the first field."""
    owners = log_densities(components, params, records).argmax(axis=0)
    present = ~np.isnan(records[:, 0])
    totals = np.bincount(owners[present], records[present, 0], len(params))
    with np.errstate(invalid="ignore"):
        means = totals / np.bincount(owners[present], minlength=len(params))
    return np.argsort(means, kind="stable")
