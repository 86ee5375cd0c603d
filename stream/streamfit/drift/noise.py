"""How far a parameter strays by chance, judged from how it wanders within a period.

Its values in a period's panes are taken to be white noise plus a slow part, whose correlation dies
away exponentially. Two dozen values cannot say how slow, or how much of each, so nothing is plugged
in: every result is averaged over a grid of such processes, each weighted by its likelihood.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax, stdtr, stdtrit

from streamfit.arrays import Floats, Ints, Mask
from streamfit.panes import PANES

# Each process is a correlation time, in panes, and the slow part's share of a pane's variance, with
# its prior weight. A faint part that is as slow as the period is long counts as drift, not noise.
_PROCESSES: dict[tuple[float, float], float] = {
    (1.0, 0.0): 14.0,  # white noise alone
    **{(time, 1.0): 3.0 for time in (0.25, 0.5, 1, 2, 4, 8, 16)},
    **{(time, 0.9): 1.0 for time in (1, 2, 4, 8, 16)},
    **{(time, 0.6): 1.0 for time in (0.5, 1, 2, 4)},
    **{(time, 0.3): 1.0 for time in (1, 2, 4)},
}
_PRIOR = np.array(list(_PROCESSES.values())) / sum(_PROCESSES.values())
_PRIOR_KEYS = 2.0  # the prior counts as this many keys, beside those that are being compared
_POOLED, _POOLING_ROUNDS = 2000, 1000
_TAIL, _BISECTIONS = 0.025, 10


class Noise(NamedTuple):
    """What the panes say of each of some estimates, under each process."""

    variances: Floats  # of the estimate: [estimate, process]
    log_likelihoods: Floats  # [estimate, process]
    freedom: Floats
    lumpiness: Floats  # from 0, to 1 if all the variation is in one pane or there is none
    panes: Ints

    def of(self, chosen: Mask) -> Noise:
        return Noise._make(part[chosen] for part in self)

    def groups(self, names: Any, wanted: Mask | bool = True) -> Iterator[Mask]:
        """The known estimates of each name: the keys' means wander alike, and their variances."""
        known = wanted & ~np.isnan(self.variances[:, 0])
        return (known & (names == name) for name in np.unique(names[known]))


def noise_of(values: Floats, panes: Ints) -> Noise:
    """The first `panes[i]` of `values[i]` are estimate i's pseudo-values; at least two."""
    variances, log_likelihoods = np.zeros((2, len(values), len(_PROCESSES)))
    kurtosis = np.zeros(len(values))
    for count in np.unique(panes).tolist():
        chosen = panes == count
        series = values[chosen, :count] - values[chosen, :count].mean(axis=1, keepdims=True)
        size = np.abs(series).max(axis=1, keepdims=True)
        series /= np.where(size > 0, size, 1)
        precisions, log_determinants, mean_variances = _forms(count)
        squares = np.column_stack([((series @ p) * series).sum(axis=1) for p in precisions])
        variances[chosen] = size**2 * squares / (count - 1) * mean_variances
        with np.errstate(all="ignore"):  # the restricted likelihood, with the scale integrated out
            fits = -(log_determinants + (count - 1) * np.log(squares)) / 2
            kurtosis[chosen] = count * (series**4).sum(axis=1) / (series**2).sum(axis=1) ** 2
        log_likelihoods[chosen] = np.where(size > 0, fits, 0)
    # A label that sticks, or one burst, leaves most panes alike: they are few events, not many.
    lumpiness = np.nan_to_num(np.clip((kurtosis - 2 - panes / 4) / (panes / 4), 0, 1), nan=1)
    freedom = np.maximum((panes - 1) * (1 - lumpiness), np.minimum(panes - 1, 2))
    return Noise(variances, log_likelihoods * (1 - lumpiness[:, None]), freedom, lumpiness, panes)


def p_values(change: Floats, sides: Sequence[Noise], independent: bool) -> tuple[Floats, Floats]:
    """The chance of so large a change between two periods, and its 95% margin. Welch's t test."""
    weights = _weights(sides, independent)
    used = np.flatnonzero(weights.max(axis=0, initial=0) > 0)
    weights, parts = weights[:, used], []
    for side in sides:
        # Where events are few, one more pane might well have been at the other period's level.
        unseen = 0 if independent else side.lumpiness * (change / side.panes) ** 2
        variances = side.variances[:, used] + np.outer(unseen, _inflations()[used])
        parts.append((variances, side.freedom[:, None]))
    total = sum(variance for variance, _ in parts)
    with np.errstate(all="ignore"):
        freedom = 1 / sum((variance / total) ** 2 / freedom for variance, freedom in parts)
    return _tails(np.abs(change), weights, np.sqrt(total), np.nan_to_num(freedom, nan=1))


def margins(noise: Noise) -> Floats:
    """Half the width of each estimate's 95% band."""
    weights, errors = _weights([noise], independent=False), np.sqrt(noise.variances)
    return _margins(weights, errors, noise.freedom[:, None])


def _tails(size: Floats, weights: Floats, errors: Floats, freedom: Floats) -> tuple[Floats, Floats]:
    with np.errstate(all="ignore"):
        tails = 2 * (weights * stdtr(freedom, -size[:, None] / errors)).sum(axis=1)
    return np.where(size > 0, np.minimum(tails, 1), 1.0), _margins(weights, errors, freedom)


def _margins(weights: Floats, errors: Floats, freedom: Floats) -> Floats:
    """The 95% point of the mixture of errors, by bisection; Student's t widens it at the end."""
    low, high = errors.min(axis=1), errors.max(axis=1)
    with np.errstate(all="ignore"):
        for _ in range(_BISECTIONS):
            middle = np.sqrt(low * high)
            tails = (weights * ndtr(ndtri(_TAIL) * middle[:, None] / errors)).sum(axis=1)
            low, high = np.where(tails > _TAIL, (middle, high), (low, middle))
    return np.asarray(high * -stdtrit((weights * freedom).sum(axis=1), _TAIL))


def _weights(sides: Sequence[Noise], independent: bool) -> Floats:
    """Each estimate's posterior over the processes. The other keys shape its prior."""
    log_likelihoods = np.sum([side.log_likelihoods for side in sides], axis=0)
    if independent:
        return np.eye(1, len(_PROCESSES)).repeat(len(log_likelihoods), axis=0)
    likelihoods = softmax(log_likelihoods, axis=1) + 1e-300
    pooled, prior = likelihoods[:: len(likelihoods) // _POOLED + 1], _PRIOR
    for _ in range(_POOLING_ROUNDS):  # EM for the share of the keys that follow each process
        counts = prior * ((1 / (pooled @ prior)) @ pooled) + _PRIOR_KEYS * _PRIOR
        prior = counts / counts.sum()
    others = np.maximum(counts - _normalised(likelihoods * prior), _PRIOR_KEYS * _PRIOR)
    return _normalised(likelihoods * others)


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


@cache
def _inflations() -> Floats:
    """How much more a period's mean varies than white noise would, for the same lone jump."""
    precisions, _, mean_variances = _forms(PANES)
    costs = precisions[:, 0, 0] * mean_variances
    return np.asarray(costs / costs[0] - 1)


@cache
def _forms(count: int) -> tuple[Floats, Floats, Floats]:
    """For each process: the precision of the contrasts of `count` panes, the log-determinant of
    their covariance, and the variance of the panes' mean."""
    lags = np.abs(np.subtract.outer(np.arange(count), np.arange(count)))
    covariances = []
    for time, share in _PROCESSES:
        # Of an Ornstein-Uhlenbeck process, averaged over each pane.
        fade = np.exp(-1 / time)
        slow = (1 - fade) ** 2 * fade ** (lags - 1.0) / (2 * (1 / time - 1 + fade))
        covariances.append(np.where(lags == 0, 1.0, share * slow))
    inverses = np.linalg.inv(covariances)
    sums, totals = inverses.sum(axis=1), inverses.sum(axis=(1, 2))
    precisions = inverses - sums[:, :, None] * sums[:, None, :] / totals[:, None, None]
    log_determinants = np.linalg.slogdet(covariances).logabsdet + np.log(totals)
    return precisions, log_determinants, np.mean(covariances, axis=(1, 2))
