"""EM on weighted points. `points` are [n, d + 1], with the weight last."""

import math
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats
from streamfit.compiled.jit import kernel
from streamfit.families.components.protocol import Components, combine
from streamfit.families.components.starts import start
from streamfit.families.components.steps import (
    IMPOSSIBLE,
    is_crawling,
    log_densities,
    overshoot,
    to_shares,
)
from streamfit.families.family import WEIGHT
from streamfit.families.special import log_or_minus_infinity

_CHUNK = 1024  # points whose shares stay in the cache
_LAST_DIGITS = 1e-14
_NO_DRAWS = np.zeros((0, 0, 0))


class Fits(NamedTuple):
    """Several mixtures, along the first axis."""

    params: Floats
    stats: Floats  # from the last E-step, which the M-step then made into `params`
    levels: Floats  # the mean log-likelihood in that E-step
    best: Floats  # each point's greatest joint log-density in it, for the last mixture alone


def climb(
    components: Components,
    points: Floats,
    spread: Floats,
    params: Floats,
    rounds: int,
    tolerance: float = 0.0,
    draws: Floats = _NO_DRAWS,
    finish: bool = False,
    hurry: bool = False,
) -> Fits:
    """Run EM from each of `params` [., k, .], and then from a fresh start for each of `draws`.

    A run ends early when a round gains less than `tolerance` in mean log-likelihood. One that is
    to `finish` goes on while its gains shrink fast, since the last digits are then cheap. One in a
    `hurry` takes momentum where it crawls, in all rounds but its last.
    """
    count, (_, k, width) = len(params) + len(draws), params.shape
    stats_width = width if components.is_nominal() else components.widths()[0]
    shapes = (count, k, width), (count, k, stats_width), (count,), (len(points),)
    fits = Fits(*(np.zeros(shape) for shape in shapes))
    fits.params[: len(params)] = params
    weights = points[:, -1].copy()
    arguments = components.packed, points, weights, spread, draws, *fits
    _climb(*arguments, rounds, tolerance, finish, hurry)
    return fits


def log_weights_of(params: Floats) -> Floats:
    shares = params[:, WEIGHT] / params[:, WEIGHT].sum()
    return np.array([log_or_minus_infinity(share) for share in shares.tolist()])


def responsibilities(components: Components, params: Floats, points: Floats) -> Floats:
    """Each component's chance of having made each point: [k, n]."""
    joint = log_densities(components, params, points) + log_weights_of(params)[:, None]
    joint = np.maximum(joint, IMPOSSIBLE)
    shares = np.exp(joint - joint.max(axis=0))
    return np.asarray(shares / shares.sum(axis=0))


@kernel(allocates=True, checked=False)
def _climb(
    components: Components,
    points: Floats,
    weights: Floats,
    spread: Floats,
    draws: Floats,
    all_params: Floats,
    all_stats: Floats,
    levels: Floats,
    best: Floats,
    rounds: int,
    tolerance: float,
    finish: bool,
    hurry: bool,
) -> None:
    (count, k, _), n = all_params.shape, len(points)
    log_weights, total = np.empty(k), 0.0
    whole, last = np.empty((k, min(n, _CHUNK))), np.empty((k, n % _CHUNK))
    last_shares = np.empty(k * n if hurry else 0)
    for t in range(n):
        total += weights[t]
    for run in range(count):
        params, stats, level, gain = all_params[run], all_stats[run], -math.inf, math.inf
        if run >= count - len(draws):
            start(components, points, weights, spread, draws[run - count], stats, params)
        crawled = 0
        for left in range(rounds - 1, -1, -1):
            before, level, mass = level, 0.0, 0.0
            for j in range(k):
                mass += params[j, WEIGHT]
            for j in range(k):
                share = params[j, WEIGHT] / mass
                log_weights[j] = math.log(share) if share > 0 else -math.inf
            stats.fill(0.0)
            for at in range(0, n, _CHUNK):
                end = at + _CHUNK
                chunk, shares = points[at:end], whole if end <= n else last
                components.log_densities(params, chunk, shares)
                level += to_shares(shares, log_weights, weights[at:end], best[at:end]) / total
                if crawled and left:
                    overshoot(shares, last_shares[k * at :], crawled)
                components.accumulate(params, chunk, shares, stats)
            components.maximise(stats, spread, params)
            gain, last_gain = level - before, gain
            goes_on = abs(gain) >= tolerance or (finish and _LAST_DIGITS < gain < 0.7 * last_gain)
            if not goes_on and crawled <= 1:
                break
            crawled = crawled + 1 if hurry and goes_on and is_crawling(gain, last_gain) else 0
        levels[run] = level


def added(components: Components, stats: Floats, others: Floats) -> Floats:
    """The statistics of both, row by row. Either may have no rows."""
    if not len(stats):
        return others
    stats = stats.copy()
    combine(components.packed, stats, 1.0, others)
    return stats


def scaled(components: Components, stats: Floats, factor: float) -> Floats:
    stats = stats.copy()
    combine(components.packed, stats, factor, stats[:0])
    return stats
