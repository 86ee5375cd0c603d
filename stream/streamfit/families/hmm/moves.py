"""Ways out of a local optimum, where two states share a regime and one covers two.

A state's records should be independent of all others. In one that covers two regimes they come in
runs, or go with the records before and after them, which shows both that it should be split and
how. A move does so, or gives a state to far outliers, and drops one that is little missed.
"""

import math
from collections.abc import Iterator
from itertools import accumulate, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats, Ints

_EVIDENCE = 3.0  # standard errors, besides those that the choice of a direction explains
_SUSPECTS, _DROPPED = 3, 2  # states tried in each part
_WINDOWS = (4, 32, 256)  # the lengths of run to look for
_FAR = 100.0  # nats below the usual log-density, in every state
_MULTIPLIED = 3  # fields


class _Split(NamedTuple):
    evidence: float
    state: int
    window: int  # over which to smooth the signal
    signal: Floats  # for each of the state's steps; high in one part and low in the other


def moves(
    shares: Floats, log_densities: Floats, points: Floats, rng: np.random.Generator
) -> Iterator[Ints]:
    """Paths that are one move from a fit's, given its arrays [k, n] and the steps as points."""
    k, logs = len(shares), np.maximum(log_densities, -1e6)
    # A drawn path, since the likeliest would tie a state's records to their neighbours.
    *bounds, total = accumulate(shares)
    path = np.less(bounds, total * rng.random(len(total))).sum(axis=0)
    # losses[i, j]: the log-likelihood lost if state j emitted the records of state i.
    losses = shares @ logs.T
    losses = losses.diagonal()[:, None] - losses + np.diag(np.full(k, np.inf))
    spare = np.argsort(losses.min(axis=1), kind="stable").tolist()
    for state, parted in _parts(path, logs, points.T.copy()):
        for dropped in [j for j in spare if j != state][:_DROPPED]:
            moved = np.where(path == dropped, losses[dropped].argmin(), path)
            moved[parted] = dropped
            yield moved


def _parts(path: Ints, logs: Floats, fields: Floats) -> Iterator[tuple[int, Ints]]:
    """Steps that may deserve a state of their own, and the state that has them, if one has all."""
    best = logs.max(axis=0)
    if len(strays := np.flatnonzero(best < best.mean() - _FAR)):
        yield -1, strays
    likeness = np.exp(logs - best)
    likeness = likeness[1:] / likeness.sum(axis=0)  # to each state; the first's follows from these
    owned, found = [np.flatnonzero(path == j) for j in range(len(logs))], []
    for j, own in enumerate(owned):
        if len(own) >= 4 * _WINDOWS[0]:
            signals = _signals(fields.take(own, 1), logs[j, own])
            company = np.vstack([likeness.take(own + side, 1, mode="clip") for side in (-1, 1)])
            splits = [*_by_runs(j, signals), _by_company(j, signals, company)]
            found.append(max(splits, key=lambda split: split.evidence))
    suspects = sorted((split for split in found if split.evidence > _EVIDENCE), reverse=True)
    for _, state, window, signal in suspects[:_SUSPECTS]:
        yield state, owned[state][_upper_part(np.convolve(signal, np.ones(window), "same"))]


def _signals(fields: Floats, logs: Floats) -> Floats:
    """The fields, the log-density, and some products, which show a change of shape."""
    absent = np.isnan(fields)
    means = np.nansum(fields, axis=1) / np.maximum((~absent).sum(axis=1), 1)
    fields = _whitened(np.where(absent, means[:, None], fields))
    products = [a * b for a, b in combinations_with_replacement(fields[-_MULTIPLIED:], 2)]
    return _whitened(np.array([*fields, logs, *products]))


def _by_runs(state: int, signals: Floats) -> Iterator[_Split]:
    """For each window, the blend of signals whose sums over it vary most."""
    count, n = signals.shape
    for window in (window for window in _WINDOWS if n >= 4 * window):
        sums = signals[:, : n - n % window].reshape(count, -1, window) @ np.ones(window)
        variances, axes = np.linalg.eigh(sums @ sums.T / n)
        evidence = (variances[-1] - 1) * math.sqrt(n / window / 2) - 2 * math.sqrt(count)
        yield _Split(evidence, state, window, axes[:, -1] @ signals)


def _by_company(state: int, signals: Floats, company: Floats) -> _Split:
    """The blend of signals that goes most with a blend of the company (canonical correlation)."""
    company, n = _whitened(company), signals.shape[1]
    own, correlations, theirs = np.linalg.svd(signals @ company.T / n)
    evidence = correlations[0] * math.sqrt(n) - math.sqrt(len(own)) - math.sqrt(len(theirs))
    return _Split(evidence, state, 1, own[:, 0] @ signals + theirs[0] @ company)


def _whitened(signals: Floats) -> Floats:
    """Rows that are uncorrelated, with variance 1 or else 0."""
    centred = signals - signals.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.abs(centred).max(axis=1, keepdims=True), 1e-300)
    variances, axes = np.linalg.eigh(centred @ centred.T / centred.shape[1])
    return np.asarray((axes / np.sqrt(np.maximum(variances, 1e-12))).T @ centred)


def _upper_part(values: Floats) -> Ints:
    """The indices above the cut that leaves the least variance in both parts (Otsu, 1979)."""
    order, below = np.argsort(values), np.arange(1, len(values))
    sums = np.cumsum(values[order] - values.mean())[:-1]
    return order[1 + np.argmax(np.abs(sums) / np.sqrt(below * below[::-1])) :]
